"""Maps of edges: as matrices ordered by network, and as a connectome."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report.figures import style
from nipype_confound.report.figures.map_values import DIVERGING, Maps, with_colour_bar
from nipype_confound.results import ResultData
from nipype_confound.spaces import MatrixSpace

MOST_LINES = 40
_MOST_NAMED = 16
_MOST_CELLS = 128
_PROJECTIONS = ((1, 2, "P", "A"), (0, 2, "L", "R"), (0, 1, "L", "R"))
"""From the side, from behind and from above: the axes that run across and up, and the ends of the first."""


def plot_matrix(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each strategy's ``"pattern"`` or ``"weight"`` map as a matrix, with its regions ordered by network.

    Edges that were left out are grey. Beyond 128 regions, a cell shows the mean of a few neighbours.
    """
    maps = Maps.of(results, "matrix", kind, strategies, condition, block, level)
    space = _matrix_space(maps)
    ax, size = style.axes(ax, 1.2 + 3 * len(maps.strategies)), len(space.regions)
    codes, networks = pd.factorize(space.networks)
    order, step = np.argsort(codes, kind="stable"), 1.14 * size
    ends = np.cumsum(np.bincount(codes))
    places, names = _ticks(space.regions[order], networks, ends)
    tops, colours = step * np.arange(len(maps.strategies)), DIVERGING.with_extremes(bad="0.8")
    for top, strategy, values in zip(tops, maps.strategies, maps.values, strict=True):
        matrix = _coarser(space.to_matrix(values)[np.ix_(order, order)])
        image = ax.imshow(matrix, colours, maps.norm, extent=(0, size, top + size, top), interpolation="none")
        ax.hlines(top + np.r_[0, ends], 0, size, color="0.25", linewidth=0.4, clip_on=False)
        ax.vlines(np.r_[0, ends], top, top + size, color="0.25", linewidth=0.4, clip_on=False)
        ax.text(size / 2, top - 0.015 * size, strategy, ha="center", va="bottom")
    ax.set_yticks((tops[:, None] + places).ravel(), names * len(tops), fontsize=style.SMALL)
    ax.set(xlim=(0, size), ylim=(tops[-1] + size, size - step), xticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return with_colour_bar(ax, image, maps.label)


def plot_connectome(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each strategy's forty strongest edges, seen from the side, from behind and from above.

    It needs the regions' coordinates. Left is on the left.
    """
    maps = Maps.of(results, "connectome", kind, strategies, condition, block, level)
    space = _matrix_space(maps)
    if "connectome" not in space.views:
        raise InputError("The regions' coordinates are unknown. Give their x, y and z with --regions.")
    ax, positions = style.axes(ax, 1.2 + 1.8 * len(maps.strategies)), np.array(space.geometry["positions"])
    extents = np.ptp(positions, axis=0)
    unit = 1.15 * extents.max() or 1.0
    centred, left = (positions - positions.min(axis=0) - extents / 2) / unit, 0.0
    for across, up, first, last in _PROJECTIONS:
        width = extents[across] / unit + 0.2
        for row, values in enumerate(maps.values):
            points = np.c_[left + width / 2 + centred[:, across], row - centred[:, up]]
            shown = np.argsort(np.abs(values), kind="stable")[-MOST_LINES:]
            segments = np.stack([points[end[shown]] for end in space.ends], axis=1)
            ax.plot(*points.T, "o", color="0.75", markersize=1.6, markeredgewidth=0, zorder=1)
            ax.add_collection(
                LineCollection(list(segments), colors=DIVERGING(maps.norm(values[shown])), linewidths=0.9)
            )
        for place, label in ((left + 0.15, first), (left + width - 0.15, last)):
            ax.text(place, -0.5, label, ha="center", va="bottom", fontsize=style.SMALL)
        left += width
    ax.set(xlim=(0, left), xticks=[], aspect="equal")
    ax.spines[:].set_visible(False)
    style.label_rows(ax, maps.stacked_labels)
    return with_colour_bar(ax, ScalarMappable(maps.norm, DIVERGING), maps.label)


def _matrix_space(maps: Maps) -> MatrixSpace:
    if not isinstance(maps.space, MatrixSpace):
        raise InputError("These features did not come from matrices.")
    return maps.space


def _ticks(regions: Array, networks: Array, ends: Array) -> tuple[Array, list[str]]:
    """The names of as many networks as fit, or else of a few regions."""
    if len(networks) > 1:
        places, names = ends - np.diff(ends, prepend=0) / 2, [name or "other" for name in networks]
    else:
        places, names = np.linspace(0.5, len(regions) - 0.5, len(regions)), list(regions)
    kept = [0]
    for position, place in enumerate(places):
        if place - places[kept[-1]] >= len(regions) / _MOST_NAMED:
            kept.append(position)
    return places[kept], [style.axis_name(names[position]) for position in kept]


def _coarser(matrix: Array) -> Array:
    """A page cannot show more cells, and would only grow heavy with them."""
    if len(matrix) <= _MOST_CELLS:
        return matrix
    starts = np.arange(0, len(matrix), -(-len(matrix) // _MOST_CELLS))
    total, count = (
        np.add.reduceat(np.add.reduceat(values, starts, axis=0), starts, axis=1)
        for values in (np.nan_to_num(matrix), np.isfinite(matrix).astype(float))
    )
    return np.divide(total, count, out=np.full_like(count, np.nan), where=count > 0)
