"""Figures that compare the strategies' scores. A strategy has one row, or one colour and marker."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nipype_confound.methods.evidence.metrics import HIGHER, LOWER, Metric
from nipype_confound.methods.sample.encoding import binned
from nipype_confound.options.strategies import BASELINE
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.report.figures.style import COLOURS, literal
from nipype_confound.report.wording import p_text
from nipype_confound.results import ResultData

_DIFFERENCE = {"difference": "value", "difference_low": "low", "difference_high": "high"}


def plot_scores(results: ResultData, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Each strategy's score in the population, beside its score on the test subjects as sampled."""
    metric = reading.headline(results)
    shown = (
        {"population": metric, "as sampled": metric.plain} if metric.as_sampled else {"as sampled": metric}
    )
    series = {title: reading.scores(results, each, condition) for title, each in shown.items()}
    return _intervals(ax, series, _axis_label(results, metric.plain))


def plot_confounding_penalty(
    results: ResultData, metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """In a bias experiment, each strategy's score after biased and after unbiased training."""
    chosen = reading.metric_named(results, metric)
    series = {f"{name} training": reading.scores(results, chosen, name) for name in ("biased", "unbiased")}
    return _intervals(ax, series, _axis_label(results, chosen))


def plot_differences(
    results: ResultData, metric: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each strategy's paired difference from images-only. An interval that crosses 0 decides nothing."""
    chosen = reading.metric_named(results, metric)
    reading.one_of("strategy", BASELINE, reading.strategies(results))
    rows = reading.scores(results, chosen, condition)[list(_DIFFERENCE)].rename(columns=_DIFFERENCE)
    rows.loc[BASELINE, "value"] = 0.0
    ax = _intervals(ax, {"": rows}, f"Change in {_axis_label(results, chosen)}")
    ax.axvline(0, **style.GUIDE)
    return ax


def plot_signed_differences(
    results: ResultData,
    confound: str | None = None,
    *,
    level: str | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One level's MSE less the other levels', for low and for high targets (Rao Figs. 7, 10)."""
    name = reading.confound_named(results, confound).name
    table = reading.rows_of(results, "strata", condition, metric="signed_difference_mse", confound=name)
    level = reading.one_of("signed differences for level", level, list(table["level"].unique()))
    series = {
        f"{part} targets": rows.set_index("strategy")
        for part, rows in table[table["level"] == level].groupby("target_range", sort=False)
    }
    ax = _intervals(ax, series, f"MSE for {style.axis_name(name)} {style.axis_name(level)} minus the rest")
    ax.axvline(0, **style.GUIDE)
    return ax


def plot_scores_by_level(
    results: ResultData, confound: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each strategy's plain score within each level of a confound, such as each site."""
    variable = binned(reading.confound_named(results, confound), results.provenance["options"].get("bins", 2))
    metric = reading.headline(results).plain
    table = reading.rows_of(results, "strata", condition, metric=metric.name, confound=variable.name)
    levels = [variable.levels[code] for code in style.largest_levels(variable)]
    names = reading.strategies(results)
    grid = table[table["target_range"].isna()].pivot(index="level", columns="strategy", values="value")
    grid = grid.reindex(index=levels, columns=names)
    ax, handles = style.axes(ax, style.height_of(max(len(levels), len(names)))), []
    for index, name in enumerate(names):
        places = np.arange(len(levels)) + 0.6 * ((index + 0.5) / len(names) - 0.5)
        handles += ax.plot(grid[name], places, style.MARKERS[name], color=COLOURS[name], ms=4, label=name)
    ax.hlines(np.arange(1, len(levels)) - 0.5, 0, 1, transform=ax.get_yaxis_transform(), color="0.9", lw=0.6)
    style.label_rows(ax, [literal(level) for level in levels])
    ax.set(xlabel=_axis_label(results, metric), ylabel=style.axis_name(variable.name))
    return style.legend(ax, handles)


def plot_nulls(
    results: ResultData, metric: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each strategy's scores under the restricted shuffles, as a histogram, and its true score."""
    chosen = reading.metric_named(results, metric)
    nulls = reading.rows_of(results, "nulls", condition, metric=chosen.name).dropna(subset="value")
    true = reading.scores(results, chosen, condition)
    ax = style.axes(ax, style.height_of(1.3 * len(true)))
    edges = np.histogram_bin_edges(np.r_[nulls["value"], true["value"].dropna()], 100)
    for place, (name, row) in enumerate(true.iterrows()):
        counts = np.histogram(nulls["value"][nulls["strategy"] == name], edges)[0]
        base, colour = place + 0.3, COLOURS[str(name)]
        tops = base - 0.7 * counts / max(counts.max(), 1)
        ax.fill_between(edges, base, np.r_[tops, base], step="post", color=colour, alpha=0.45, linewidth=0)
        ax.plot(row["value"], place, "D", color=colour, markersize=6)
        ax.text(1.01, place, f"p = {p_text(row['p_value'])}", transform=ax.get_yaxis_transform(), va="center")
    style.label_rows(ax, list(true.index))
    ax.set_xlabel(_axis_label(results, chosen))
    return ax


def _intervals(ax: Axes | None, series: Mapping[str, pd.DataFrame], label: str) -> Axes:
    """One or two tables of value, low and high by strategy. The second is hollow; titles make a legend."""
    names = list(next(iter(series.values())).index)
    ax, colours, handles = (
        style.axes(ax, style.height_of(1.3 * len(names))),
        [COLOURS[name] for name in names],
        [],
    )
    for index, (title, table) in enumerate(series.items()):
        rows, places = table.reindex(names), np.arange(len(names)) + 0.32 * (index - (len(series) - 1) / 2)
        ax.hlines(places, rows["low"], rows["high"], colors=colours, linewidth=1 if index else 2)
        ax.scatter(rows["value"], places, 32, "white" if index else colours, edgecolors=colours, zorder=3)
        face = "white" if index else "0.3"
        handles.append(Line2D([], [], color="0.3", marker="o", markerfacecolor=face, label=title))
    style.label_rows(ax, names)
    ax.set_xlabel(label)
    return style.legend(ax, handles, above=True) if all(series) else ax


def _axis_label(results: ResultData, metric: Metric) -> str:
    units = metric.units.format(style.axis_name(results.cohort.target.name))
    better = {HIGHER: "higher is better", LOWER: "lower is better"}.get(metric.direction)
    aside = "; ".join(filter(None, [units, better]))
    return f"{metric.label} ({aside})" if aside else metric.label
