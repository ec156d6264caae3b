"""Figures of the sample: how the target and the confounds are related, and what weighting does to that."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.plotting import style
from nipype_confound.plotting.style import LEVEL_COLOURS, literal
from nipype_confound.report import reading
from nipype_confound.results import ResultData

_BALANCED = 0.1


def plot_target_by_confound(
    results: ResultData, confound: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """The target against a confound (Rao Figs. 3-5): in the cohort, or in a `condition`'s training sets."""
    variable, target = reading.confound_named(results, confound), results.cohort.target
    ax, shown = style.axes(ax, style.height_of(n_rows_for(variable, target))), variable
    if condition is not None:
        rows = reading.positions(results, reading.rows_of(results, "splits", condition, role="train"))
        shown, target = variable.take(rows), target.take(rows)
    pairing_of(variable, target).draw(
        ax, shown, target, style.largest_levels(variable) if variable.levels else None
    )
    return ax


@dataclass(frozen=True)
class Pairing:
    """How a confound is drawn against a target, each of which has levels or numbers."""

    draw: Callable[[Axes, Variable, Variable, Any], None]
    """From the axes, the confound, the target and the codes of the confound's levels that have room."""
    note: str = ""


def pairing_of(confound: Variable, target: Variable) -> Pairing:
    boxes = "Marks show the median, the quartiles and the central 90%."
    return {
        (True, True): Pairing(_shares, "A line marks the share over all levels."),
        (True, False): Pairing(_boxes, boxes),
        (False, True): Pairing(lambda ax, c, y, _: _boxes(ax, y, c, np.arange(len(y.levels))), boxes),
        (False, False): Pairing(_scatter),
    }[bool(confound.levels), bool(target.levels)]


def n_rows_for(confound: Variable, target: Variable) -> int:
    """The height of `plot_target_by_confound`, in rows."""
    return min(len(confound.levels), style.MOST_ROWS) or len(target.levels) or 7


def plot_balance(results: ResultData, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """The target-confound association in each training set, before and after weighting (Rao Figs. 6, 9)."""
    table = reading.rows_of(results, "balance", condition)
    sizes = table[["before", "after"]].abs()
    contrasts = sizes.groupby([table["confound"], table["level"].fillna("(r)")], sort=False)
    means, numbers = contrasts.mean(), contrasts.ngroup().to_numpy()
    kept = np.sort(np.argsort(-means["before"].to_numpy(), kind="stable")[: style.MOST_ROWS])
    ax, shown, handles = style.axes(ax, style.height_of(len(kept))), np.isin(numbers, kept), []
    for (column, shift), look in zip(
        {"before": -0.14, "after": 0.14}.items(), style.level_styles(), strict=False
    ):
        places = np.searchsorted(kept, numbers[shown]) + shift
        ax.plot(sizes[column][shown], places, "|", color=look["color"], alpha=0.4, markersize=5)
        look |= {"markersize": 6, "linestyle": "none", "label": f"{column} weighting"}
        handles += ax.plot(means[column].iloc[kept], np.arange(len(kept)) + shift, **look)
    ax.axvline(_BALANCED, **style.GUIDE)
    style.label_rows(ax, [style.row_name(" ".join(names)) for names in means.index[kept]])
    ax.axvline(0, **style.GUIDE, linestyle=":")
    ax.set_xlabel("Absolute standardised difference of the target")
    return style.legend(ax, handles)


def plot_weights(
    results: ResultData, confound: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """The instance weights of the first training set, against the target (Rao Fig. A.15)."""
    table, target = reading.rows_of(results, "weights", condition), results.cohort.target
    table = table[table["split"] == table["split"].iloc[0]]
    ax, rows = style.axes(ax), reading.positions(results, table)
    values, variable = target.values[rows].astype(float), reading.confound_named(results, confound)
    if target.levels:
        values += np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        style.label_columns(ax, [literal(level, 18) for level in target.levels])
    weights = table["weight"].to_numpy()
    handles = style.dots_by_level(ax, values, weights, variable, rows, style.COLOURS["weighted"])
    ax.axhline(1, **style.GUIDE)
    ax.set(xlabel=style.axis_name(target.name), ylabel="Weight", ylim=(0, 1.08 * weights.max()))
    return style.legend(ax, handles) if handles else ax


def _scatter(ax: Axes, confound: Variable, target: Variable, codes: None) -> None:
    style.dots(ax, target.values, confound.values, color=LEVEL_COLOURS[0], marker="o")
    ax.set(xlabel=style.axis_name(target.name), ylabel=style.axis_name(confound.name))


def _boxes(ax: Axes, groups: Variable, numbers: Variable, codes: Array) -> None:
    """Each group's median, quartiles and central 90%."""
    grouped = pd.Series(numbers.values, dtype=float).groupby(groups.codes)
    quantiles = grouped.quantile(np.array([0.05, 0.25, 0.5, 0.75, 0.95])).unstack().reindex(codes)
    lowest, lower, median, upper, highest = quantiles.to_numpy().T
    places = np.arange(len(codes))
    ax.hlines(places, lowest, highest, color=LEVEL_COLOURS[0], linewidth=1)
    ax.hlines(places, lower, upper, color=LEVEL_COLOURS[0], linewidth=8)
    ax.plot(median, places, "o", color=LEVEL_COLOURS[0], markerfacecolor="white", markersize=6)
    _label_levels(ax, groups, codes)
    ax.set_xlabel(style.axis_name(numbers.name))


def _shares(ax: Axes, groups: Variable, classes: Variable, codes: Array) -> None:
    """Bars from the last class to the second, end to end. The first class is the rest."""
    start, overall, handles = np.zeros(len(codes)), 0.0, []
    for code, colour in zip(range(len(classes.levels) - 1, 0, -1), cycle(LEVEL_COLOURS)):
        is_member = pd.Series(classes.codes == code, dtype=float)
        end = start + is_member.groupby(groups.codes).mean().reindex(codes).to_numpy()
        label = style.axis_name(classes.levels[code])
        handles.append(ax.hlines(np.arange(len(codes)), start, end, color=colour, linewidth=7, label=label))
        start, overall = end, overall + is_member.mean()
        ax.axvline(overall, color="0.2", linewidth=0.8)
    _label_levels(ax, groups, codes)
    if len(handles) > 1:
        style.legend(ax, handles).set_xlabel(f"Share; the rest are {style.axis_name(classes.levels[0])}")
    else:
        ax.set_xlabel(f"Share with {style.axis_name(f'{classes.name} {classes.levels[1]}')}")
    ax.set_xlim(0, 1)


def _label_levels(ax: Axes, groups: Variable, codes: Array) -> None:
    style.label_rows(ax, [style.row_name(groups.levels[code]) for code in codes])
    ax.set_ylabel(style.axis_name(groups.name))
