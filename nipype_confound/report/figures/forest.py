"""Rows of estimates with their intervals, on an axis that one far row cannot stretch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nipype_confound.methods.evidence.comparison import uses_features
from nipype_confound.methods.evidence.metrics import HIGHER, LOWER, Metric
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report.figures import style
from nipype_confound.report.palette import HIGHLIGHT, looks
from nipype_confound.report.wording import number
from nipype_confound.results import ResultData

_MOST_STRETCH, _YARDSTICK_STRETCH = 3, 1.5
ENDS = ["value", "low", "high"]


def limits(rows: Array, essential: Array) -> tuple[float, float] | None:
    """The range for some (value, low, high) `rows`, or None if there is nothing to show.

    It holds the `essential` numbers and the half of the rows that lie nearest to them. Each other row joins
    unless it would make the range more than three times as long.

    >>> rows = np.array([[1, 0, 2], [2, 1, 3], [4, 3, 5], [90, 80, 100]])
    >>> limits(rows, rows[0])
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
    """Limits that were set before, as by a panel that shares the axis, are only widened."""
    if span and span[1] > span[0]:
        margin = 0.06 * (span[1] - span[0])
        ends = [span[0] - margin, span[1] + margin, *(() if ax.get_autoscalex_on() else ax.get_xlim())]
        ax.set_xlim(min(ends), max(ends))


def mark_the_far(ax: Axes, values: Array, places: Array, colours: Sequence[str]) -> None:
    """An arrow at the edge, with the number, for each value that is off the axis."""
    low, high = ax.get_xlim()
    for value, place, colour in zip(values, places, colours, strict=True):
        if value < low or value > high:
            edge, arrow, side = (0.985, ">", "right") if value > high else (0.015, "<", "left")
            across = ax.get_yaxis_transform()
            ax.plot(edge, place, arrow, color=colour, markersize=5, transform=across, clip_on=False)
            text = number(value).replace("-", "\N{MINUS SIGN}")
            inside = 0.5 + 0.94 * (edge - 0.5)
            ax.text(inside, place, text, transform=across, ha=side, va="center", size=style.SMALL)


def strategy_rows(
    ax: Axes | None,
    series: Mapping[str, pd.DataFrame],
    label: str,
    essential: Sequence[str] = (),
    guide: tuple[float, str] | None = None,
    highlight: str | None = None,
) -> Axes:
    """One or two tables of value, low and high by strategy. The second is hollow; titles make a legend.

    The `essential` strategies are never off the axis. A `guide` is a line at a value; it is drawn if it is
    near enough, and always if it has no name.
    """
    names = list(next(iter(series.values())).index)
    ax, colours = (
        style.axes(ax, style.height_of(1.5 * len(names)) + 0.6),
        [c for c, _ in looks(names).values()],
    )
    tables = [table.reindex(names)[ENDS].astype(float) for table in series.values()]
    # A strategy is near or far as a whole.
    wholes = np.c_[tables[0]["value"], pd.concat(tables, axis=1).agg(["min", "max"], axis=1)]
    musts = wholes[np.isin(names, essential)].ravel()
    is_rival = np.array([uses_features(name) or name in essential for name in names])
    span = limits(wholes[is_rival], np.r_[musts, guide[0]] if guide and not guide[1] else musts)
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
        mark_the_far(ax, rows["value"].to_numpy(), at, colours)
    if guide and ax.get_xlim()[0] <= guide[0] <= ax.get_xlim()[1]:
        line = ax.axvline(guide[0], label=guide[1], **style.CHANCE if guide[1] else style.GUIDE)
        handles += [line] if guide[1] else []
    style.label_rows(ax, [style.row_name(name) for name in names])
    if highlight in names:
        row = names.index(highlight)
        ax.axhspan(row - 0.5, row + 0.5, color=HIGHLIGHT, linewidth=0, zorder=-1)
    ax.set_xlabel(label)
    return style.legend(ax, handles) if handles else ax


def axis_label(results: ResultData, metric: Metric) -> str:
    units = metric.units.format(style.axis_name(results.cohort.target.name))
    better = {HIGHER: "higher is better", LOWER: "lower is better"}.get(metric.direction)
    aside = "; ".join(filter(None, [units, better]))
    return f"{metric.label} ({aside})" if aside else metric.label
