"""Figures of the sample: how the target and the confounds are related, and what weighting does to that."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nipype_confound import queries
from nipype_confound.data.cohort import Array, Variable
from nipype_confound.plotting import style
from nipype_confound.plotting.style import LEVEL_COLOURS, plain_label
from nipype_confound.results import Results

_BALANCED = 0.1


def plot_target_by_confound(
    results: Results, confound: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the target against a confound, as shares, boxes or a scatter (Rao's Figs. 3-5).

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    confound : str, optional
        By default, the one most associated with the target.
    condition : str, optional
        Show this condition's training sets. By default, the whole cohort is shown.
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
    variable, target = queries.confound_named(results, confound), results.cohort.target
    ax, shown = style.prepare_axes(ax, style.rows_height(pair_plot_rows(variable, target))), variable
    if condition is not None:
        rows = queries.positions(results, queries.rows_of(results, "splits", condition, role="train"))
        shown, target = variable.take(rows), target.take(rows)
    pair_plot(variable, target).draw(
        ax, shown, target, style.largest_levels(variable) if variable.levels else None
    )
    return ax


@dataclass(frozen=True)
class PairPlot:
    """A way to draw a confound against a target, each of which has levels or numbers.

    Attributes
    ----------
    draw : callable
        Takes the axes, the confound, the target and the codes of the confound's levels that have room.
    note : str
        A sentence for the caption.
    """

    draw: Callable[[Axes, Variable, Variable, Any], None]
    note: str = ""


def pair_plot(confound: Variable, target: Variable) -> PairPlot:
    """Choose how to draw a confound against a target.

    Parameters
    ----------
    confound, target : Variable
        The two variables.

    Returns
    -------
    PairPlot
        Shares if both have levels, boxes if one has, and otherwise a scatter.
    """
    boxes = "Marks show the median, the quartiles and the central 90%."
    return {
        (True, True): PairPlot(_shares, "A line marks the share over all levels."),
        (True, False): PairPlot(_boxes, boxes),
        (False, True): PairPlot(lambda ax, c, y, _: _boxes(ax, y, c, np.arange(len(y.levels))), boxes),
        (False, False): PairPlot(_scatter),
    }[bool(confound.levels), bool(target.levels)]


def pair_plot_rows(confound: Variable, target: Variable) -> int:
    """Find the height that `plot_target_by_confound` needs.

    Parameters
    ----------
    confound, target : Variable
        The two variables.

    Returns
    -------
    int
        A number of rows, for `style.rows_height`.
    """
    return min(len(confound.levels), style.MOST_ROWS) or len(target.levels) or 7


def plot_balance(results: Results, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the target's association with each confound, before and after weighting (Rao's Figs. 6 and 9).

    Each tick is one training set, and the marker is their mean.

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

    References
    ----------
    Rao et al. (2017). Predictive modelling using neuroimaging data in the presence of confounds. NeuroImage,
    150, 23-49.
    """
    table = queries.rows_of(results, "balance", condition)
    sizes = table[["before", "after"]].abs()
    contrasts = sizes.groupby([table["confound"], table["level"].fillna("(r)")], sort=False)
    means, numbers = contrasts.mean(), contrasts.ngroup().to_numpy()
    kept = np.sort(np.argsort(-means["before"].to_numpy(), kind="stable")[: style.MOST_ROWS])
    ax, shown, handles = style.prepare_axes(ax, style.rows_height(len(kept))), np.isin(numbers, kept), []
    for (column, shift), look in zip(
        {"before": -0.14, "after": 0.14}.items(), style.level_styles(), strict=False
    ):
        places = np.searchsorted(kept, numbers[shown]) + shift
        ax.plot(sizes[column][shown], places, "|", color=look["color"], alpha=0.4, markersize=5)
        look |= {"markersize": 6, "linestyle": "none", "label": f"{column} weighting"}
        handles += ax.plot(means[column].iloc[kept], np.arange(len(kept)) + shift, **look)
    ax.axvline(_BALANCED, **style.GUIDE)
    style.label_rows(ax, [style.row_label(" ".join(names)) for names in means.index[kept]])
    ax.axvline(0, **style.GUIDE, linestyle=":")
    ax.set_xlabel("Absolute standardised difference of the target")
    return style.legend_above(ax, handles)


def plot_weights(
    results: Results, confound: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the first training set's instance weights against the target (Rao's Fig. A.15).

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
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

    References
    ----------
    Rao et al. (2017). Predictive modelling using neuroimaging data in the presence of confounds. NeuroImage,
    150, 23-49.
    """
    table, target = queries.rows_of(results, "weights", condition), results.cohort.target
    table = table[table["split"] == table["split"].iloc[0]]
    ax, rows = style.prepare_axes(ax), queries.positions(results, table)
    values, variable = target.values[rows].astype(float), queries.confound_named(results, confound)
    if target.levels:
        values += np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
        style.label_columns(ax, [plain_label(level, 18) for level in target.levels])
    weights = table["weight"].to_numpy()
    handles = style.scatter_by_level(ax, values, weights, variable, rows, style.COLOURS["weighted"])
    ax.axhline(1, **style.GUIDE)
    ax.set(xlabel=style.short_label(target.name), ylabel="Weight", ylim=(0, 1.08 * weights.max()))
    return style.legend_above(ax, handles) if handles else ax


def _scatter(ax: Axes, confound: Variable, target: Variable, codes: None) -> None:
    style.scatter_subjects(ax, target.values, confound.values, color=LEVEL_COLOURS[0], marker="o")
    ax.set(xlabel=style.short_label(target.name), ylabel=style.short_label(confound.name))


def _boxes(ax: Axes, groups: Variable, numbers: Variable, codes: Array) -> None:
    """Draw each group's median, quartiles and central 90%."""
    grouped = pd.Series(numbers.values, dtype=float).groupby(groups.codes)
    quantiles = grouped.quantile(np.array([0.05, 0.25, 0.5, 0.75, 0.95])).unstack().reindex(codes)
    lowest, lower, median, upper, highest = quantiles.to_numpy().T
    places = np.arange(len(codes))
    ax.hlines(places, lowest, highest, color=LEVEL_COLOURS[0], linewidth=1)
    ax.hlines(places, lower, upper, color=LEVEL_COLOURS[0], linewidth=8)
    ax.plot(median, places, "o", color=LEVEL_COLOURS[0], markerfacecolor="white", markersize=6)
    _label_levels(ax, groups, codes)
    ax.set_xlabel(style.short_label(numbers.name))


def _shares(ax: Axes, groups: Variable, classes: Variable, codes: Array) -> None:
    """Draw each group's shares of the classes end to end, from last to second. The first is the rest."""
    start, overall, handles = np.zeros(len(codes)), 0.0, []
    for code, colour in zip(range(len(classes.levels) - 1, 0, -1), cycle(LEVEL_COLOURS)):
        is_member = pd.Series(classes.codes == code, dtype=float)
        end = start + is_member.groupby(groups.codes).mean().reindex(codes).to_numpy()
        label = style.short_label(classes.levels[code])
        handles.append(ax.hlines(np.arange(len(codes)), start, end, color=colour, linewidth=7, label=label))
        start, overall = end, overall + is_member.mean()
        ax.axvline(overall, color="0.2", linewidth=0.8)
    _label_levels(ax, groups, codes)
    if len(handles) > 1:
        style.legend_above(ax, handles).set_xlabel(
            f"Share; the rest are {style.short_label(classes.levels[0])}"
        )
    else:
        ax.set_xlabel(f"Share with {style.short_label(f'{classes.name} {classes.levels[1]}')}")
    ax.set_xlim(0, 1)


def _label_levels(ax: Axes, groups: Variable, codes: Array) -> None:
    style.label_rows(ax, [style.row_label(groups.levels[code]) for code in codes])
    ax.set_ylabel(style.short_label(groups.name))
