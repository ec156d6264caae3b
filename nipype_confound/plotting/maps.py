"""Patterns and weights of named features, vertices and edges.

Where the features are in blocks, each figure shows one `block`: by default the first that it suits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection

from nipype_confound import queries
from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import CiftiSpace, FeatureSpace, MatrixSpace, SurfaceSpace
from nipype_confound.errors import InputError
from nipype_confound.plotting import style
from nipype_confound.plotting.brains import plot_slices
from nipype_confound.plotting.map_values import ALPHA, DIVERGING, Maps, add_colour_bar
from nipype_confound.results import Results

_PATTERN, _PARTIAL = "#222222", "#D55E00"

MOST_REGIONS = 20
_MOST_RUNS = 400

_MOST_LINES = 40
_MOST_NAMED = 16
_MOST_CELLS = 128
_PROJECTIONS = ((1, 2, "P", "A"), (0, 2, "L", "R"), (0, 1, "L", "R"))
"""From the side, from behind and from above: the axes that run across and up, and the ends of the first."""


def plot_pattern(
    results: Results,
    strategy: str | None = None,
    *,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the twenty named features or edges with the strongest pattern in one model.

    Each has its 95% interval, and its partial correlation with the target given the confounds.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    strategy : str, optional
        By default the headline model.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    block : str, optional
        Where the features are in blocks, the one to show. By default, the first that suits the figure.
    level : str, optional
        With several classes, the one to show against the rest. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    maps = Maps.of(results, "regions", "pattern", [strategy] if strategy else None, condition, block, level)
    if not len(maps.space.names):
        raise InputError("These features have no names. See plot_brain, and the table of peaks.")
    top = maps.strongest(MOST_REGIONS)
    ax, rows = style.prepare_axes(ax, style.rows_height(len(top))), np.arange(len(top))
    ax.axvline(0, **style.GUIDE)
    low, high, partial, p_fwe = map(
        maps.companion_map, ("pattern_low", "pattern_high", "partial_map", "p_fwe_map")
    )
    if low is not None and high is not None:
        ax.hlines(rows, low[top], high[top], color=_PATTERN, linewidth=1)
    handles: list[Artist] = [
        *ax.plot(maps.values[0, top], rows, "o", color=_PATTERN, markersize=4, label="pattern")
    ]
    if partial is not None:
        is_found = np.zeros(len(top), bool) if p_fwe is None else p_fwe[top] <= ALPHA
        others = "partial" if p_fwe is None else f"partial, p > {ALPHA}"
        for chosen, face, label in (
            (is_found, _PARTIAL, f"partial, p ≤ {ALPHA}"),
            (~is_found, "none", others),
        ):
            if chosen.any():
                look = {"color": _PARTIAL, "markerfacecolor": face, "markersize": 4, "label": label}
                handles += ax.plot(partial[top][chosen], rows[chosen], "D", **look)  # type: ignore[arg-type]
    style.label_rows(ax, _feature_labels(maps.space, top))
    ax.set_xlabel("Correlation")
    return style.legend_above(ax, handles)


def plot_regions(
    results: Results,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot twenty named features or edges, with a mark for each strategy.

    They are those with the strongest pattern in the first of the `strategies`.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    kind : {"pattern", "weight"}, default="pattern"
        Each feature's correlation with the model's score, or its weight as a share of the largest.
    strategies : sequence of str, optional
        By default, all whose maps differ, with the leading one first.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    block : str, optional
        Where the features are in blocks, the one to show. By default, the first that suits the figure.
    level : str, optional
        With several classes, the one to show against the rest. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    maps = Maps.of(results, "regions", kind, strategies, condition, block, level)
    top = maps.strongest(MOST_REGIONS)
    ax = style.prepare_axes(ax, style.rows_height(len(top)) + 1)
    styles, rows = style.strategy_styles(queries.strategies(results)), np.arange(len(top))
    ax.hlines(rows, 0, 1, transform=ax.get_yaxis_transform(), color="0.9", linewidth=0.5, zorder=-1)
    ax.axvline(0, **style.GUIDE)
    handles: list[Artist] = []
    for place, (name, label, values) in enumerate(zip(maps.names, maps.strategies, maps.values, strict=True)):
        colour, marker = styles[name]
        look: dict[str, Any] = {"color": colour, "markerfacecolor": "none" if place else colour}
        handles += ax.plot(values[top], rows, marker, markersize=4, markeredgewidth=0.8, label=label, **look)
    style.label_rows(ax, _feature_labels(maps.space, top))
    ax.set_xlabel(maps.label)
    return style.legend_above(ax, handles)


def plot_vertices(
    results: Results,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each strategy's surface map as a band, in the order of its vertices, whatever the mesh.

    The band runs from the lowest to the highest value in each run of vertices, about a line at 0.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    kind : {"pattern", "weight"}, default="pattern"
        Each feature's correlation with the model's score, or its weight as a share of the largest.
    strategies : sequence of str, optional
        By default, all whose maps differ, with the leading one first.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    block : str, optional
        Where the features are in blocks, the one to show. By default, the first that suits the figure.
    level : str, optional
        With several classes, the one to show against the rest. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    maps = Maps.of(results, "vertices", kind, strategies, condition, block, level)
    if not isinstance(maps.space, SurfaceSpace | CiftiSpace):
        raise InputError("These features did not come from surface maps.")
    ax, mesh = style.prepare_axes(ax, style.rows_height(2 * len(maps.strategies))), maps.space.layout
    run = -(-mesh.size // _MOST_RUNS)
    vertices = np.full((len(maps.strategies), -(-mesh.size // run) * run), np.nan)
    vertices[:, maps.space.labels] = maps.values
    runs = vertices.reshape(len(vertices), -1, run)
    starts, scale = run * np.arange(runs.shape[1]), 0.45 / (maps.norm.vmax or 1)
    styles = style.strategy_styles(queries.strategies(results))
    for row, (name, own) in enumerate(zip(maps.names, runs, strict=True)):
        low, high = (row - scale * extreme.reduce(own, axis=1) for extreme in (np.fmin, np.fmax))
        ax.fill_between(starts, low, high, step="post", color=styles[name][0], linewidth=0.5)
        ax.axhline(row, **style.GUIDE)
    sides = {"CORTEX_LEFT": "left vertices", "CORTEX_RIGHT": "right vertices", "CORTEX": "all vertices"}
    runs_of = groupby(mesh.structures(), lambda structure: sides.get(structure[0], "subcortex"))
    names, sizes = zip(*((name, sum(size for _, size in own)) for name, own in runs_of), strict=True)
    ends = np.cumsum(sizes)
    ax.vlines(ends[:-1], -0.5, len(vertices) - 0.5, color="black", linewidth=1)
    ax.set_xticks(ends - np.array(sizes) / 2, names)
    ax.tick_params(axis="x", length=0)
    style.label_rows(ax, maps.stacked_labels)
    ax.set(xlim=(0, mesh.size), xlabel=f"{maps.label} (each row spans ±{maps.norm.vmax:.2g})")
    return ax


def _feature_labels(space: FeatureSpace, chosen: Array) -> list[str]:
    """Shorten features' names. An edge keeps both its ends, less a first word that all regions share."""
    if not isinstance(space, MatrixSpace):
        return [style.plain_label(name) for name in space.labels[chosen]]
    shared = space.regions[0].partition("_")[0] + "_"
    start = len(shared) if all(name.startswith(shared) for name in space.regions) else 0
    names = [style.plain_label(name[start:], 22) for name in space.regions]
    joint = " \N{RIGHTWARDS ARROW} " if space.geometry["directed"] else " \N{EN DASH} "
    return [names[row] + joint + names[column] for row, column in np.transpose(space.ends)[chosen]]


def plot_matrix(
    results: Results,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each strategy's map of edges as a matrix, with its regions ordered by network.

    Edges that were left out are grey. Beyond 128 regions, a cell shows the mean of a few neighbours.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    kind : {"pattern", "weight"}, default="pattern"
        Each feature's correlation with the model's score, or its weight as a share of the largest.
    strategies : sequence of str, optional
        By default, all whose maps differ, with the leading one first.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    block : str, optional
        Where the features are in blocks, the one to show. By default, the first that suits the figure.
    level : str, optional
        With several classes, the one to show against the rest. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    maps = Maps.of(results, "matrix", kind, strategies, condition, block, level)
    space = _matrix_space(maps)
    ax, size = style.prepare_axes(ax, 1.2 + 3 * len(maps.strategies)), len(space.regions)
    codes, networks = pd.factorize(space.networks)
    order, step = np.argsort(codes, kind="stable"), 1.14 * size
    ends = np.cumsum(np.bincount(codes))
    places, names = _ticks(space.regions[order], networks, ends)
    tops, colours = step * np.arange(len(maps.strategies)), DIVERGING.with_extremes(bad="0.8")
    for top, strategy, values in zip(tops, maps.strategies, maps.values, strict=True):
        matrix = _downsampled(space.to_matrix(values)[np.ix_(order, order)])
        image = ax.imshow(matrix, colours, maps.norm, extent=(0, size, top + size, top), interpolation="none")
        ax.hlines(top + np.r_[0, ends], 0, size, color="0.25", linewidth=0.4, clip_on=False)
        ax.vlines(np.r_[0, ends], top, top + size, color="0.25", linewidth=0.4, clip_on=False)
        ax.text(size / 2, top - 0.015 * size, strategy, ha="center", va="bottom")
    ax.set_yticks((tops[:, None] + places).ravel(), names * len(tops), fontsize=style.SMALL)
    ax.set(xlim=(0, size), ylim=(tops[-1] + size, size - step), xticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return add_colour_bar(ax, image, maps.label)


def plot_connectome(
    results: Results,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each strategy's forty strongest edges, seen from the side, from behind and from above.

    It needs the regions' coordinates, from ``--regions``. Left is on the left.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    kind : {"pattern", "weight"}, default="pattern"
        Each feature's correlation with the model's score, or its weight as a share of the largest.
    strategies : sequence of str, optional
        By default, all whose maps differ, with the leading one first.
    condition : str, optional
        In a bias experiment, ``"biased"`` (the default) or ``"unbiased"``.
    block : str, optional
        Where the features are in blocks, the one to show. By default, the first that suits the figure.
    level : str, optional
        With several classes, the one to show against the rest. By default, the first.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    maps = Maps.of(results, "connectome", kind, strategies, condition, block, level)
    space = _matrix_space(maps)
    if "connectome" not in space.views:
        raise InputError("The regions' coordinates are unknown. Give their x, y and z with --regions.")
    ax, positions = (
        style.prepare_axes(ax, 1.2 + 1.8 * len(maps.strategies)),
        np.array(space.geometry["positions"]),
    )
    extents = np.ptp(positions, axis=0)
    unit = 1.15 * extents.max() or 1.0
    centred, left = (positions - positions.min(axis=0) - extents / 2) / unit, 0.0
    for across, up, first, last in _PROJECTIONS:
        width = extents[across] / unit + 0.2
        for row, values in enumerate(maps.values):
            points = np.c_[left + width / 2 + centred[:, across], row - centred[:, up]]
            shown = np.argsort(np.abs(values), kind="stable")[-_MOST_LINES:]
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
    return add_colour_bar(ax, ScalarMappable(maps.norm, DIVERGING), maps.label)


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
    return places[kept], [style.short_label(names[position]) for position in kept]


def _downsampled(matrix: Array) -> Array:
    """Average neighbouring cells of a matrix that has more than a page can show."""
    if len(matrix) <= _MOST_CELLS:
        return matrix
    starts = np.arange(0, len(matrix), -(-len(matrix) // _MOST_CELLS))
    total, count = (
        np.add.reduceat(np.add.reduceat(values, starts, axis=0), starts, axis=1)
        for values in (np.nan_to_num(matrix), np.isfinite(matrix).astype(float))
    )
    return np.divide(total, count, out=np.full_like(count, np.nan), where=count > 0)


@dataclass(frozen=True)
class View:
    """One way in which a report shows a map.

    Attributes
    ----------
    plot : callable
        One of the ``plot_`` functions of maps.
    height : callable
        From the numbers of maps and of features to the height in inches.
    note : str
        Sentences for the caption.
    shared : str, default=""
        The axes that its panels of patterns and of weights have in common.
    """

    plot: Callable[..., Axes]
    height: Callable[[int, int], float]
    note: str
    shared: str = ""


VIEWS = {
    "slices": View(
        plot_slices,
        lambda n_maps, _: 0.7 + 1.3 * n_maps,
        "Slices of the cohort's mean image, in mm; L is left, R right, P posterior and A anterior.",
    ),
    "regions": View(
        plot_regions,
        lambda _, n_features: 0.9 + 0.17 * min(n_features, MOST_REGIONS),
        "The features with the strongest patterns in the model of the filled marks.",
        shared="y",
    ),
    "vertices": View(
        plot_vertices,
        lambda n_maps, _: 0.6 + 0.6 * n_maps,
        "Each band has the range of values along the vertices, in the order of their files, with positive "
        "ones above the line. The maps in group/ open on your own mesh.",
    ),
    "matrix": View(
        plot_matrix,
        lambda n_maps, _: 1 + 2.7 * n_maps,
        "The columns follow the rows, which are ordered by network where that is known. Grey was left out. "
        "Beyond 128 regions, neighbouring cells are averaged.",
    ),
    "edges": View(
        plot_regions,
        lambda _, n_features: 0.9 + 0.17 * min(n_features, MOST_REGIONS),
        "The edges with the strongest patterns in the model of the filled marks.",
        shared="y",
    ),
    "connectome": View(
        plot_connectome,
        lambda n_maps, _: 1.3 + 1.1 * n_maps,
        f"Each map's {_MOST_LINES} strongest edges; L is left, R right, P posterior and A anterior.",
    ),
}
