"""Figures that compare the strategies' scores. A strategy has one row, or one colour and marker."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from nipype_confound import queries
from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.encoding import binned
from nipype_confound.evaluation.metrics import AUC, HIGHER, LOWER, MSE, Metric
from nipype_confound.plotting import style
from nipype_confound.plotting.style import HIGHLIGHT, strategy_styles
from nipype_confound.results import Results
from nipype_confound.wording import number, p_text

_DIFFERENCE = {"difference": "value", "difference_low": "low", "difference_high": "high"}

_MOST_STRETCH, _YARDSTICK_STRETCH = 3, 1.5
_ESTIMATE = ["value", "low", "high"]


def plot_scores(results: Results, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each strategy's score in the population, beside its score on the test subjects as sampled.

    Lines are 95% intervals, and shading marks the recommended strategy. A score far from the rest becomes an
    arrow with its value.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    metric = queries.headline(results)
    shown = (
        {"population": metric, "as sampled": metric.plain} if metric.as_sampled else {"as sampled": metric}
    )
    series = {title: queries.scores(results, each, condition) for title, each in shown.items()}
    return _strategy_forest(
        results, ax, series, _metric_label(results, metric.plain), _chance(results, metric, condition)
    )


def plot_confounding_penalty(results: Results, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each strategy's score after biased and after unbiased training, in a bias experiment.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    metric : str, optional
        A name in the ``metrics`` table. By default, the headline metric in the population.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    chosen = queries.metric_named(results, metric)
    series = {f"{name} training": queries.scores(results, chosen, name) for name in ("biased", "unbiased")}
    return _strategy_forest(
        results, ax, series, _metric_label(results, chosen), _chance(results, chosen, "biased")
    )


def plot_differences(
    results: Results, metric: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each strategy's paired difference from the baseline, with its interval.

    The baseline is usually ``images-only``. An interval that crosses 0 decides nothing. It is of 95%, or as
    much wider as a verdict needed to allow for the other strategies.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    metric : str, optional
        A name in the ``metrics`` table. By default, the headline metric in the population.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    chosen = queries.metric_named(results, metric)
    queries.one_of("strategy", results.baseline, queries.strategies(results))
    rows = queries.judged_differences(results, chosen, condition)
    rows = rows[list(_DIFFERENCE)].rename(columns=_DIFFERENCE)
    rows.loc[results.baseline, "value"] = 0.0
    return _strategy_forest(
        results, ax, {"": rows}, f"Difference in {_metric_label(results, chosen)}", (0, "")
    )


def plot_signed_differences(
    results: Results,
    confound: str | None = None,
    *,
    level: str | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one level's MSE less the other levels', for low and for high targets (Rao's Figs. 7 and 10).

    A model that leans on the confound pushes the two apart.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    confound : str, optional
        By default, the one most associated with the target.
    level : str, optional
        The confound's level. By default, the first in the ``strata`` table.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    References
    ----------
    Rao et al. (2017). Predictive modelling using neuroimaging data in the presence of confounds. NeuroImage,
    150, 23-49.
    """
    name = queries.confound_named(results, confound).name
    table = queries.rows_of(results, "strata", condition, metric="signed_difference_mse", confound=name)
    level = queries.one_of("signed differences for level", level, list(table["level"].unique()))
    series = {
        f"{part} targets": rows.set_index("strategy")
        for part, rows in table[table["level"] == level].groupby("target_range", sort=False)
    }
    label = f"MSE for {style.short_label(name)} {style.short_label(level)} minus the rest"
    return _strategy_forest(results, ax, series, label, (0, ""))


def plot_nulls(
    results: Results, metric: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each strategy's permutation null as a histogram, with its true score and its p-value.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    metric : str, optional
        A name in the ``metrics`` table. By default, the headline metric in the population.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    chosen = queries.metric_named(results, metric)
    nulls = queries.rows_of(results, "nulls", condition, metric=chosen.name).dropna(subset="value")
    true = queries.scores(results, chosen, condition)
    ax, styles = style.prepare_axes(ax, style.rows_height(1.5 * len(true))), strategy_styles(list(true.index))
    shuffled = {name: values.to_numpy() for name, values in nulls.groupby("strategy")["value"]}
    each = [np.r_[row["value"], shuffled.get(name, [])] for name, row in true.iterrows()]
    ranges = np.array([[values[0], values.min(), values.max()] for values in each])
    span = _axis_limits(ranges, ranges[true.index.isin(queries.chosen_strategies(results))].ravel())
    edges = np.histogram_bin_edges(span or [], 70)
    for place, (name, row) in enumerate(true.iterrows()):
        counts = np.histogram(shuffled.get(name, []), edges)[0]
        base, colour = place + 0.3, styles[str(name)][0]
        tops = base - 0.7 * counts / max(counts.max(), 1)
        ax.fill_between(edges, base, np.r_[tops, base], step="post", color=colour, alpha=0.45, linewidth=0)
        ax.plot(row["value"], place, "D", color=colour, markersize=5)
        text, across = f"p = {p_text(row['p_value'])}", ax.get_yaxis_transform()
        ax.annotate(text, (1, place), (5, 0), across, "offset points", va="center", size=style.SMALL)
    fit_axis(ax, span)
    _mark_off_axis(ax, ranges[:, 0], np.arange(len(true)), [colour for colour, _ in styles.values()])
    style.label_rows(ax, [style.row_label(name) for name in true.index])
    ax.set_xlabel(_metric_label(results, chosen))
    return ax


def plot_repeats(results: Results, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each strategy's score in each repeat of the cross-validation, with their mean.

    Parameters
    ----------
    results : Results
        Of a run with ``repeats``.
    metric : str, optional
        A name in the ``metrics`` table. By default, the headline metric in the population.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    chosen, styles = queries.metric_named(results, metric), strategy_styles(queries.strategies(results))
    table = queries.rows_of(results, "repeat_metrics", metric=chosen.name)
    ax = style.prepare_axes(ax, style.rows_height(len(styles)))
    for place, (name, (colour, _)) in enumerate(styles.items()):
        values = table.loc[table["strategy"] == name, "value"]
        ax.plot(values, np.full(len(values), place), "o", color=colour, markersize=4, alpha=0.5, mew=0)
        ax.plot(values.mean(), place, "|", color=colour, markersize=13, mew=1.5)
    style.label_rows(ax, [style.row_label(name) for name in styles])
    ax.set_xlabel(_metric_label(results, chosen))
    one = Line2D([], [], color="0.3", ls="", marker="o", markersize=4, alpha=0.5, mew=0, label="one repeat")
    mean = Line2D([], [], color="0.3", ls="", marker="|", markersize=10, mew=1.5, label="mean")
    return style.legend_above(ax, [one, mean])


def plot_learning_curve(results: Results, *, ax: Axes | None = None) -> Axes:
    """Plot the headline's population score against the training size, with the forecast for more subjects.

    Parameters
    ----------
    results : Results
        Of a run with ``learning_curve``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    table, ax = queries.filled_table(results, "learning_curve"), style.prepare_axes(ax)
    metric, name = queries.metric_named(results, table["metric"].iloc[0]), table["strategy"].iloc[0]
    colour, marker = strategy_styles(queries.strategies(results))[name]
    known = table[~table["is_forecast"]]
    ahead = table.iloc[len(known) - 1 :]
    ax.vlines(known["n_train"], known["low"], known["high"], color=colour, linewidth=1)
    ax.fill_between(ahead["n_train"], ahead["low"], ahead["high"], color=colour, alpha=0.15, linewidth=0)
    handles: list[Artist] = [
        *ax.plot(known["n_train"], known["value"], marker, color=colour, markersize=4, label="measured"),
        *ax.plot(known["n_train"], known["fitted"], color=colour, label="fitted"),
        *ax.plot(ahead["n_train"], ahead["fitted"], "--", color=colour, label="forecast"),
    ]
    if guide := _chance(results, metric, None):
        handles.append(ax.axhline(guide[0], label=guide[1], **style.CHANCE))
    ax.set(xlabel="Training subjects", xlim=(0, None), ylabel=metric.label[0].upper() + metric.label[1:])
    return style.legend_above(ax, handles)


def _chance(results: Results, metric: Metric, condition: str | None) -> tuple[float, str] | None:
    """Return the score of predicting the mean, and what to call it."""
    if metric.plain is AUC:
        return 0.5, "chance"
    if results.baselines.empty:
        return None
    rows = queries.rows_of(results, "baselines", condition, baseline="mean", metric=metric.name)
    return (rows["value"].iloc[0], "predicting the mean") if len(rows) else None


def _strategy_forest(
    results: Results,
    ax: Axes | None,
    series: Mapping[str, pd.DataFrame],
    label: str,
    guide: tuple[float, str] | None,
) -> Axes:
    essential, highlight = queries.chosen_strategies(results), queries.recommended_strategy(results)
    yardsticks = [name for name, model in results.traits.items() if not model.uses_features]
    return _forest_plot(ax, series, label, essential, yardsticks, guide, highlight)


def plot_scores_by_level(
    results: Results,
    confound: str | None = None,
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the score within each level of a confound, such as each site, with its interval and chance.

    The scores are also written beside the panel. Only the 30 largest levels are drawn. A continuous confound
    is cut into bins.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    confound : str, optional
        By default, the one most associated with the target.
    strategies : sequence of str, optional
        By default, the baseline and the recommended one. The last sorts the levels.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    variable = binned(queries.confound_named(results, confound), results.provenance["options"].get("bins", 2))
    metric, names = queries.headline(results).plain, queries.chosen_strategies(results, strategies)
    table = queries.rows_of(results, "strata", condition, metric=metric.name, confound=variable.name)
    table = table[table["target_range"].isna()].set_index("level")
    tested = _test_subjects(results, variable, names[0], condition)
    levels = [variable.levels[code] for code in style.largest_levels(variable)]
    shown = {name: table[table["strategy"] == name].reindex(levels)[_ESTIMATE] for name in names}
    levels = list((-metric.direction * shown[names[-1]]["value"]).sort_values(kind="stable").index)
    sizes = tested.groupby("level")["row"].nunique().reindex(levels, fill_value=0)
    levels = [level for level in levels if sizes[level]]
    ax, styles = (
        style.prepare_axes(ax, levels_height(len(levels), len(names)) + 0.5),
        strategy_styles(queries.strategies(results)),
    )
    handles: list[Artist] = []
    for index, name in enumerate(names):
        rows, (colour, marker) = shown[name].loc[levels], styles[name]
        places = np.arange(len(levels)) + 0.7 * ((index + 0.5) / len(names) - 0.5)
        ax.hlines(places, rows["low"], rows["high"], color=colour, linewidth=1)
        handles += ax.plot(rows["value"], places, marker, color=colour, ms=4, label=style.row_label(name))
    handles += _mark_chance(ax, metric, tested, levels)
    for index, name in enumerate(names):
        _write_scores(ax, shown[name].loc[levels, "value"], index, *styles[name])
    for place in np.flatnonzero(shown[names[-1]].loc[levels, "value"].isna()).tolist():
        ax.text(0.02, place, "not defined", transform=ax.get_yaxis_transform(), va="center", size=style.SMALL)
    between = np.arange(1, len(levels)) - 0.5
    ax.hlines(between, 0, 1, transform=ax.get_yaxis_transform(), color="0.9", linewidth=0.5, zorder=-1)
    style.label_rows(ax, [f"{style.plain_label(level, 18)} (n = {sizes[level]:,})" for level in levels])
    ax.set(xlabel=_metric_label(results, metric), ylabel=style.short_label(variable.name))
    return style.legend_above(ax, handles)


def _write_scores(ax: Axes, scores: pd.Series, column: int, colour: str, marker: str) -> None:
    """Write one strategy's scores in a column to the right of the panel, under its marker."""
    figure, inches = ax.get_figure(), 0.42 * (column + 1)
    assert figure is not None
    beside = ax.get_yaxis_transform() + ScaledTranslation(inches, 0, figure.dpi_scale_trans)
    for place, score in enumerate(scores):
        text = "" if pd.isna(score) else number(score, 2) if abs(score) < 1e4 else f"{score:.1e}"
        ax.text(
            1, place, text.replace("e+0", "e"), transform=beside, ha="right", va="center", size=style.SMALL
        )
    above = ax.transAxes + ScaledTranslation(inches - 0.1, 0.03, figure.dpi_scale_trans)
    ax.add_artist(Line2D([1], [1], marker=marker, color=colour, ms=4, transform=above, clip_on=False))


def levels_height(n_levels: int, n_strategies: int) -> float:
    """Find the height that `plot_scores_by_level` needs.

    Parameters
    ----------
    n_levels, n_strategies : int
        How many of each there are to draw.

    Returns
    -------
    float
        Inches.
    """
    return style.rows_height(min(n_levels, style.MOST_ROWS) * max(0.55 * n_strategies, 1))


def _test_subjects(
    results: Results, variable: Variable, strategy: str, condition: str | None
) -> pd.DataFrame:
    table = queries.scored_predictions(results, condition, strategy=strategy)
    rows = queries.positions(results, table)
    levels = np.array(variable.levels, object)[variable.codes[rows]]
    return pd.DataFrame({"row": rows, "level": levels, "observed": table["observed"].to_numpy()})


def _mark_chance(ax: Axes, metric: Metric, tested: pd.DataFrame, levels: list[str]) -> list[Artist]:
    """Draw chance: an AUC of 0.5, or each level's error if everyone were given the test subjects' mean."""
    if metric is AUC:
        return [ax.axvline(0.5, label="chance", **style.CHANCE)]
    if metric is not MSE:
        return []
    errors = ((tested["observed"] - tested["observed"].mean()) ** 2).groupby(tested["level"]).mean()[levels]
    ax.set_xlim(0, max(ax.get_xlim()[1], 1.05 * errors.max()))
    look: dict[str, Any] = {"color": "0.6", "markersize": 11, "markeredgewidth": 1.5, "zorder": 0}
    return [*ax.plot(errors.to_numpy(), np.arange(len(levels)), "|", label="predicting the mean", **look)]


def _axis_limits(rows: Array, essential: Array) -> tuple[float, float] | None:
    """The range for some (value, low, high) `rows`, or None if there is nothing to show.

    It holds the `essential` numbers and the half of the rows that lie nearest to them. Each other row joins
    unless it would make the range more than three times as long.

    >>> rows = np.array([[1, 0, 2], [2, 1, 3], [4, 3, 5], [90, 80, 100]])
    >>> _axis_limits(rows, rows[0])
    (0.0, 5.0)
    """
    rows, essential = rows[np.isfinite(rows[:, 0])].astype(float), essential[np.isfinite(essential)]
    if not len(rows):
        return None
    centre = np.median(essential if essential.size else rows[:, 0])
    rows = rows[np.argsort(np.abs(rows[:, 0] - centre), kind="stable")]
    rows = np.where(np.isfinite(rows), rows, rows[:, :1])
    core = np.r_[essential, rows[: len(rows) // 2 + 1].ravel()]
    if len(rows) == 2:  # one cannot be far from the others
        core = np.r_[core, rows.ravel()]
    longest, shown = _MOST_STRETCH * np.ptp(core), core
    for row in rows:
        if np.ptp(wider := np.r_[shown, row]) <= longest or np.ptp(shown) < 1e-9 * np.abs(row).max():
            shown = wider
    return float(shown.min()), float(shown.max())


def fit_axis(ax: Axes, span: tuple[float, float] | None) -> None:
    """Set the x axis to a range, with a margin. Limits set before, as by a shared axis, are only widened.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    span : tuple of float or None
        The lowest and highest values to show. None leaves the axis alone.
    """
    if span and span[1] > span[0]:
        margin = 0.06 * (span[1] - span[0])
        ends = [span[0] - margin, span[1] + margin, *(() if ax.get_autoscalex_on() else ax.get_xlim())]
        ax.set_xlim(min(ends), max(ends))


def _mark_off_axis(ax: Axes, values: Array, places: Array, colours: Sequence[str]) -> None:
    """Draw an arrow at the edge, with the number, for each value that is off the axis."""
    low, high = ax.get_xlim()
    for value, place, colour in zip(values, places, colours, strict=True):
        if value < low or value > high:
            edge, arrow, side = (0.985, ">", "right") if value > high else (0.015, "<", "left")
            across = ax.get_yaxis_transform()
            ax.plot(edge, place, arrow, color=colour, markersize=5, transform=across, clip_on=False)
            text = number(value).replace("-", "\N{MINUS SIGN}")
            inside = 0.5 + 0.94 * (edge - 0.5)
            hiding = {"color": HIGHLIGHT, "linewidth": 0, "pad": 1}  # any guide that passes behind it
            ax.text(
                inside, place, text, transform=across, ha=side, va="center", size=style.SMALL, bbox=hiding
            )


def _forest_plot(
    ax: Axes | None,
    series: Mapping[str, pd.DataFrame],
    label: str,
    essential: Sequence[str] = (),
    yardsticks: Sequence[str] = (),
    guide: tuple[float, str] | None = None,
    highlight: str | None = None,
) -> Axes:
    """One or two tables of value, low and high by strategy. The second is hollow; titles make a legend.

    The `essential` strategies are never off the axis. A `guide` is a line at a value; it is drawn if it is
    near enough, and always if it has no name.
    """
    names = list(next(iter(series.values())).index)
    ax, colours = (
        style.prepare_axes(ax, style.rows_height(1.5 * len(names)) + 0.6),
        [c for c, _ in strategy_styles(names).values()],
    )
    tables = [table.reindex(names)[_ESTIMATE].astype(float) for table in series.values()]
    # A strategy is near or far as a whole.
    wholes = np.c_[tables[0]["value"], pd.concat(tables, axis=1).agg(["min", "max"], axis=1)]
    musts = wholes[np.isin(names, essential)].ravel()
    is_rival = np.array([name not in yardsticks or name in essential for name in names])
    span = _axis_limits(wholes[is_rival], np.r_[musts, guide[0]] if guide and not guide[1] else musts)
    for row in wholes[~is_rival]:  # the confounds alone are only a yardstick, and get less room
        if span and np.ptp([*span, *row]) <= _YARDSTICK_STRETCH * np.ptp(span):
            span = min(span[0], *row), max(span[1], *row)
    if span and guide and np.ptp([*span, guide[0]]) <= 2 * np.ptp(span):
        span = min(span[0], guide[0]), max(span[1], guide[0])
    handles: list[Artist] = []
    places = [np.arange(len(names)) + 0.36 * (i - (len(series) - 1) / 2) for i in range(len(series))]
    for index, (title, rows, at) in enumerate(zip(series, tables, places, strict=True)):
        ax.hlines(at, rows["low"], rows["high"], colors=colours, linewidth=0.9 if index else 2)
        faces, size = ("white", 18) if index else (colours, 30)
        ax.scatter(rows["value"], at, size, faces, edgecolors=colours, linewidths=0.9, zorder=3)
        look: dict[str, Any] = {"marker": "o", "markersize": 5, "mfc": "white" if index else "0.3"}
        handles += [Line2D([], [], color="0.3", label=title, **look)] if title else []
    fit_axis(ax, span)
    for rows, at in zip(tables, places, strict=True):
        _mark_off_axis(ax, rows["value"].to_numpy(), at, colours)
    if guide and ax.get_xlim()[0] <= guide[0] <= ax.get_xlim()[1]:
        line = ax.axvline(guide[0], label=guide[1], **style.CHANCE if guide[1] else style.GUIDE)
        handles += [line] if guide[1] else []
    style.label_rows(ax, [style.row_label(name) for name in names])
    if highlight in names:
        row = names.index(highlight)
        ax.axhspan(row - 0.5, row + 0.5, color=HIGHLIGHT, linewidth=0, zorder=-1)
    ax.set_xlabel(label)
    return style.legend_above(ax, handles) if handles else ax


def _metric_label(results: Results, metric: Metric) -> str:
    units = metric.units.format(style.short_label(results.cohort.target.name))
    better = {HIGHER: "higher is better", LOWER: "lower is better"}.get(metric.direction)
    aside = "; ".join(filter(None, [units, better]))
    return f"{metric.label} ({aside})" if aside else metric.label
