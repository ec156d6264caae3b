"""Figures of single subjects' predictions: their accuracy, calibration, age gap and adaptation."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.special import ndtri, stdtrit

from nipype_confound import queries
from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError
from nipype_confound.evaluation.brain_age import groups_of
from nipype_confound.evaluation.metrics import AUC, Folds, auc, roc
from nipype_confound.numerics import mean_of_defined
from nipype_confound.plotting import style
from nipype_confound.plotting.scores import fit_axis
from nipype_confound.plotting.style import strategy_styles
from nipype_confound.results import Results

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)

_MOST_BINS = 10

_COLOURS = {"unadapted": style.LEVEL_COLOURS[1], "adapted": style.LEVEL_COLOURS[0]}


def plot_predictions(
    results: Results,
    strategy: str | None = None,
    *,
    confound: str | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot predicted against observed values, coloured by a confound.

    A subject who was tested several times is drawn at their mean prediction.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    strategy : str, optional
        By default the headline model.
    confound : str, optional
        By default, the one most associated with the target.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    strategy = queries.one_of(
        "strategy", strategy or queries.leading_strategy(results), queries.strategies(results)
    )
    table, target = (
        queries.scored_predictions(results, condition, strategy=strategy),
        results.cohort.target,
    )
    if target.output_levels:
        raise InputError(f"{target.name} is {target.noun}, which have no order. Use plot_confusion.")
    means = table["predicted"].groupby(queries.positions(results, table)).mean()
    ax, rows, variable = (
        style.prepare_axes(ax),
        means.index.to_numpy(),
        queries.confound_named(results, confound),
    )
    colour = strategy_styles(queries.strategies(results))[strategy][0]
    handles = style.scatter_by_level(ax, target.values[rows], means.to_numpy(), variable, rows, colour)
    ax.plot(*[[target.values[rows].min(), target.values[rows].max()]] * 2, **style.GUIDE)
    ax.set(
        xlabel=f"Observed {style.short_label(target.name)}",
        ylabel="Predicted",
        title=style.row_label(strategy),
    )
    return style.legend_above(ax, handles) if handles else ax


def plot_confusion(
    results: Results, strategy: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the confusion matrix of the test subjects as sampled, with the observed classes in its rows.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    strategy : str, optional
        By default the headline model.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    strategy = queries.one_of(
        "strategy", strategy or queries.leading_strategy(results), queries.strategies(results)
    )
    table, levels = (
        queries.rows_of(results, "confusion", condition, strategy=strategy),
        results.cohort.target.levels,
    )
    shares, counts = (table[column].to_numpy().reshape(len(levels), -1) for column in ("share", "n"))
    ax, labels = style.prepare_axes(ax), [style.plain_label(level, 18) for level in levels]
    ax.pcolormesh(*[np.arange(len(levels))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "#fefefe" if shares[row, column] > 0.6 else "#010101"  # a dark page swaps white and black
        ax.text(column, row, f"{count:,.0f}", ha="center", va="center", color=colour, fontsize=style.SMALL)
    style.label_rows(ax, labels)
    style.label_columns(ax, labels)
    ax.set(xlabel="Predicted", ylabel=f"Observed {style.short_label(results.cohort.target.name)}")
    ax.set_title(style.row_label(strategy))
    return ax


def plot_roc(results: Results, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each strategy's ROC curve on the test subjects as sampled.

    The curves use the pairs of subjects that the AUC compares. For several classes, a curve is the mean of
    each one's against the rest.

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
    if AUC.name not in set(results.metrics["metric"]):
        raise InputError("ROC curves need predictions for test subjects of at least two classes.")
    table = queries.scored_predictions(results, condition, every_repeat=True)
    ax, apart = style.prepare_axes(ax, 4.5), "split" if queries.is_bias_experiment(results) else "repeat"
    handles: list[Artist] = []
    styles = strategy_styles(queries.strategies(results))
    for name, rows in table.groupby("strategy", sort=False):
        test_sets = [part for _, part in rows.groupby(apart)] if apart in rows else [rows]
        curves, areas = zip(*(_roc(results, part) for part in test_sets), strict=True)
        curve = np.nanmean(curves, axis=0)
        colour, marker = styles[str(name)]
        look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.1}
        label = f"{style.plain_label(name, 22)} (AUC {np.nanmean(areas):.2f})"
        marks = (40 + 8 * len(handles), 100)
        handles += ax.plot(
            np.r_[0, _FALSE_POSITIVE_RATES], np.r_[0, curve], label=label, markevery=marks, **look
        )
    ax.plot([0, 1], [0, 1], **style.CHANCE)
    ax.set(xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01))
    return style.legend_above(ax, handles)


def _roc(results: Results, table: pd.DataFrame) -> tuple[Array, float]:
    """Return the sensitivity at each false positive rate, and the AUC."""
    folds = np.unique(table["split"], return_inverse=True)[1]
    by_site = results.provenance["design"] == "leave-one-site-out"
    target, curves, areas = results.cohort.target, [], []
    predicted = target.predictions_in(table).reshape(len(table), -1)
    observed = table["observed"].to_numpy()
    models = Folds(folds, observed, by_site)
    for classes, probability in zip(target.columns(observed).T[:, None], predicted.T[:, None], strict=True):
        scores, blocks = models.comparable(classes, probability)
        curves.append(roc(classes[0], scores[0], blocks, _FALSE_POSITIVE_RATES))
        areas.append(auc(classes, scores, np.ones_like(classes), blocks))
    return mean_of_defined(np.array(curves)), mean_of_defined(np.array(areas))[0]


def plot_calibration(
    results: Results,
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean outcome against the mean prediction, in up to ten groups of like predictions.

    The subjects are as sampled. Several classes have a line each, against the rest.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    strategies : sequence of str, optional
        By default, the baseline and the recommended one; with several classes, the latter alone.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    target, names = results.cohort.target, queries.chosen_strategies(results, strategies)
    if target.output_levels and strategies is None:
        names = names[-1:]
    ax, styles, by_level = (
        style.prepare_axes(ax, 4.5),
        strategy_styles(queries.strategies(results)),
        style.level_styles(),
    )
    handles: list[Artist] = []
    reached: list[float] = []
    for name, (column, level) in product(names, enumerate(target.output_levels or [""])):
        table = queries.scored_predictions(results, condition, strategy=name)
        predicted = target.predictions_in(table).reshape(len(table), -1)[:, column]
        observed = table["observed"].to_numpy(float)
        units = results.cohort.units[queries.positions(results, table)]
        bins = calibration_bins(
            predicted, (observed == column) * 1.0 if level else observed, units, target.gives_probabilities
        )
        reached += bins.to_numpy().ravel().tolist()
        look: dict[str, Any] = (
            next(by_level) if level else {"color": styles[name][0], "marker": styles[name][1]}
        )
        label = f"{name}: {level}" if level and len(names) > 1 else level or name
        ax.vlines(bins["predicted"], bins["low"], bins["high"], color=look["color"], linewidth=0.8)
        look |= {"markersize": 4, "linewidth": 1, "label": style.row_label(label)}
        handles += ax.plot(bins["predicted"], bins["observed"], **look)
    fit_axis(ax, (np.nanmin(reached), np.nanmax(reached)))
    ends = ax.get_xlim()
    handles.append(ax.axline((ends[0], ends[0]), slope=1, label="ideal", **style.CHANCE))
    what = style.short_label(target.name)
    labels = f"Mean predicted {what}", f"Mean observed {what}"
    if target.gives_probabilities:
        which = f"{what} {style.short_label(target.contrast[0])}" if target.has_two_classes else "the class"
        labels = "Mean predicted probability", f"Share with {which}"
    ax.set(xlim=ends, ylim=ends, xlabel=labels[0], ylabel=labels[1])
    return style.legend_above(ax, handles)


def calibration_bins(predicted: Array, observed: Array, units: Array, is_share: bool) -> pd.DataFrame:
    """Group subjects by quantiles of their predictions, and average each group. Ties stay together.

    Parameters
    ----------
    predicted, observed : ndarray of shape (n_predictions,)
        The predictions and the outcomes.
    units : ndarray of shape (n_predictions,)
        The subject or family of each. The intervals count each unit once.
    is_share : bool
        Whether the outcomes are 0 or 1, which gives Wilson's interval in place of Student's.

    Returns
    -------
    pandas.DataFrame
        A row for each group: the mean ``predicted`` and ``observed``, and the latter's 95% interval, ``low``
        to ``high``.
    """
    n_bins = int(np.clip(round(len(np.unique(units)) ** 0.5 / 4), 2, _MOST_BINS))
    codes = np.searchsorted(np.quantile(predicted, np.arange(1, n_bins) / n_bins), predicted)
    groups = pd.DataFrame({"predicted": predicted, "observed": observed, "unit": units}).groupby(codes)
    bins, n = groups[["predicted", "observed"]].mean(), groups["unit"].nunique()
    centre = bins["observed"]
    if is_share:
        added = ndtri(0.975) ** 2 / n
        margin = np.sqrt(added * (centre * (1 - centre) + added / 4)) / (1 + added)
        centre = (centre + added / 2) / (1 + added)
    else:
        margin = stdtrit(n - 1, 0.975) * groups["observed"].std() / np.sqrt(n)
    return bins.assign(low=centre - margin, high=centre + margin)


def plot_gap(
    results: Results, strategy: str | None = None, *, corrected: bool = True, ax: Axes | None = None
) -> Axes:
    """Plot each test subject's brain-age gap against their age, with a line for each of the largest groups.

    Parameters
    ----------
    results : Results
        Of a run with ``gap=True``.
    strategy : str, optional
        By default, the one that the report's words are about.
    corrected : bool, default=True
        Whether to draw the gap after its correction for age.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if (default := queries.gap_strategy(results)) is None:
        raise InputError("These results have no gap. Run the analysis with --gap.")
    strategy = queries.one_of("strategy", strategy or default, queries.strategies(results))
    table = queries.first_repeat(queries.rows_of(results, "predictions", strategy=strategy))
    groups = groups_of(results.cohort)
    ages, gaps = table["observed"].to_numpy(), table["corrected_gap" if corrected else "gap"].to_numpy()
    members, groups = {"": np.ones(len(table), bool)}, groups if groups and groups.levels else None
    if groups:
        codes = groups.codes[queries.positions(results, table)]
        members = {level: codes == code for code, level in enumerate(groups.levels) if code in codes}
    ax, handles = style.prepare_axes(ax), []
    largest = sorted(members, key=lambda level: -members[level].sum())[: len(style.LEVEL_COLOURS)]
    for level, look in zip(filter(largest.__contains__, members), style.level_styles(), strict=False):
        x, y = ages[members[level]], gaps[members[level]]
        handles.append(style.scatter_subjects(ax, x, y, label=style.short_label(level), **look))
        if np.ptp(x) > 0:
            ends = np.array([x.min(), x.max()])
            ax.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color=look["color"], zorder=3)
    ax.axhline(0, **style.GUIDE)
    ax.set(
        xlabel=f"True {style.short_label(results.cohort.target.name)}",
        ylabel="Predicted less true",
        title="Corrected gap" if corrected else "Gap",
    )
    return style.legend_above(ax, handles) if groups and corrected else ax


def plot_gap_association(results: Results, strategy: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the corrected brain-age gap against a quantity, with its slope given age and the confounds.

    Parameters
    ----------
    results : Results
        Of a run with ``gap=True``, and a quantity as ``gap_by``.
    strategy : str, optional
        By default, the one that the report's words are about.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    by, default = results.cohort.gap_groups, queries.gap_strategy(results)
    if by is None or by.is_categorical or default is None:
        raise InputError("These results do not set the gap against a quantity. Name one with --gap-by.")
    strategy = queries.one_of("strategy", strategy or default, queries.strategies(results))
    table = queries.first_repeat(queries.rows_of(results, "predictions", strategy=strategy))
    x, y = by.values[queries.positions(results, table)], table["corrected_gap"].to_numpy()
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    ax, look = style.prepare_axes(ax), next(iter(style.level_styles()))
    style.scatter_subjects(ax, x, y, **look)
    for slope in results.group_gaps.query("strategy == @strategy")["difference"].dropna():
        ends = np.array([x.min(), x.max()])
        ax.plot(ends, y.mean() + slope * (ends - x.mean()), color=look["color"], zorder=3)
    ax.axhline(0, **style.GUIDE)
    ax.set(xlabel=style.short_label(by.name), ylabel="Corrected gap")
    return ax


def plot_local_predictions(done: Any, ax: Axes | None = None) -> Axes:
    """Plot each local subject's prediction before adapting, and after adapting to the others.

    Parameters
    ----------
    done : Adaptation
        From `adapt`, with a target.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax, table = style.prepare_axes(ax), done.predictions
    handles = [
        style.scatter_subjects(
            ax,
            rows["observed"].to_numpy(),
            rows["predicted"].to_numpy(),
            label=name,
            color=_COLOURS[name],
            marker=marker,
        )
        for (name, rows), marker in zip(table.groupby("model", sort=False), "so", strict=True)
    ]
    ax.axline((table["observed"].mean(),) * 2, slope=1, **style.GUIDE)
    ax.set(xlabel="Observed", ylabel="Predicted")
    return style.legend_above(ax, handles)


def plot_local_curve(done: Any, ax: Axes | None = None) -> Axes:
    """Plot the adapted model's error against the number of local subjects that it was adapted to.

    Several sites' errors are averaged, as far as the smallest site allows.

    Parameters
    ----------
    done : Adaptation
        From `adapt`, with a target.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax, by_size = style.prepare_axes(ax), done.curve.groupby("n_local")
    curve = by_size.mean(numeric_only=True)[by_size.size() == by_size.size().max()].reset_index()
    handles = [
        *ax.plot(
            curve["n_local"], curve["mae"], "o-", color=_COLOURS["adapted"], markersize=4, label="model"
        ),
        *ax.plot(
            curve["n_local"], curve["local_mean_mae"], "s--", color="0.5", markersize=4, label="local mean"
        ),
    ]
    ax.locator_params("x", integer=True)
    ax.set(xlabel="Local subjects", ylabel="Mean absolute error", ylim=(0, 1.1 * ax.get_ylim()[1]))
    return style.legend_above(ax, handles)
