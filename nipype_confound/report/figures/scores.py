"""Figures that compare the strategies' scores. A strategy has one row, or one colour and marker."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nipype_confound.methods.evidence.metrics import AUC, Metric
from nipype_confound.report import reading
from nipype_confound.report.figures import forest, style
from nipype_confound.report.figures.forest import axis_label
from nipype_confound.report.palette import looks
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
    return _rows(results, ax, series, axis_label(results, metric.plain), _chance(results, metric, condition))


def plot_confounding_penalty(
    results: ResultData, metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """In a bias experiment, each strategy's score after biased and after unbiased training."""
    chosen = reading.metric_named(results, metric)
    series = {f"{name} training": reading.scores(results, chosen, name) for name in ("biased", "unbiased")}
    return _rows(results, ax, series, axis_label(results, chosen), _chance(results, chosen, "biased"))


def plot_differences(
    results: ResultData, metric: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each strategy's paired difference from images-only. An interval that crosses 0 decides nothing."""
    chosen = reading.metric_named(results, metric)
    reading.one_of("strategy", results.baseline, reading.strategies(results))
    rows = reading.scores(results, chosen, condition)[list(_DIFFERENCE)].rename(columns=_DIFFERENCE)
    rows.loc[results.baseline, "value"] = 0.0
    return _rows(results, ax, {"": rows}, f"Difference in {axis_label(results, chosen)}", (0, ""))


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
    label = f"MSE for {style.axis_name(name)} {style.axis_name(level)} minus the rest"
    return _rows(results, ax, series, label, (0, ""))


def plot_nulls(
    results: ResultData, metric: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each strategy's scores under the restricted shuffles, as a histogram, and its true score."""
    chosen = reading.metric_named(results, metric)
    nulls = reading.rows_of(results, "nulls", condition, metric=chosen.name).dropna(subset="value")
    true = reading.scores(results, chosen, condition)
    ax, styles = style.axes(ax, style.height_of(1.5 * len(true))), looks(list(true.index))
    shuffled = {name: values.to_numpy() for name, values in nulls.groupby("strategy")["value"]}
    each = [np.r_[row["value"], shuffled.get(name, [])] for name, row in true.iterrows()]
    ranges = np.array([[values[0], values.min(), values.max()] for values in each])
    span = forest.limits(ranges, ranges[true.index.isin(reading.chosen_strategies(results))].ravel())
    edges = np.histogram_bin_edges(span or [], 70)
    for place, (name, row) in enumerate(true.iterrows()):
        counts = np.histogram(shuffled.get(name, []), edges)[0]
        base, colour = place + 0.3, styles[str(name)][0]
        tops = base - 0.7 * counts / max(counts.max(), 1)
        ax.fill_between(edges, base, np.r_[tops, base], step="post", color=colour, alpha=0.45, linewidth=0)
        ax.plot(row["value"], place, "D", color=colour, markersize=5)
        text, across = f"p = {p_text(row['p_value'])}", ax.get_yaxis_transform()
        ax.annotate(text, (1, place), (5, 0), across, "offset points", va="center", size=style.SMALL)
    forest.fit_axis(ax, span)
    forest.mark_the_far(ax, ranges[:, 0], np.arange(len(true)), [colour for colour, _ in styles.values()])
    style.label_rows(ax, [style.row_name(name) for name in true.index])
    ax.set_xlabel(axis_label(results, chosen))
    return ax


def _chance(results: ResultData, metric: Metric, condition: str | None) -> tuple[float, str] | None:
    """The score of predicting the mean, and what to call it."""
    if metric.plain is AUC:
        return 0.5, "chance"
    if results.baselines.empty:
        return None
    rows = reading.rows_of(results, "baselines", condition, baseline="mean", metric=metric.name)
    return (rows["value"].iloc[0], "predicting the mean") if len(rows) else None


def _rows(
    results: ResultData,
    ax: Axes | None,
    series: Mapping[str, pd.DataFrame],
    label: str,
    guide: tuple[float, str] | None,
) -> Axes:
    essential, highlight = reading.chosen_strategies(results), reading.recommended_strategy(results)
    return forest.strategy_rows(ax, series, label, essential, guide, highlight)
