"""Patterns and weights of several strategies side by side, in the views that each kind of feature has.

Where the features are in blocks, each figure shows one `block`: by default the first that it suits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report.figures import style
from nipype_confound.report.figures.brains import plot_slices
from nipype_confound.report.figures.map_values import DIVERGING, KINDS, Maps, with_colour_bar
from nipype_confound.report.figures.matrices import MOST_LINES, plot_connectome, plot_matrix
from nipype_confound.results import ResultData
from nipype_confound.spaces import CiftiSpace, FeatureSpace, MatrixSpace, SurfaceSpace

__all__ = ["KINDS", "VIEWS", "plot_connectome", "plot_matrix", "plot_regions", "plot_slices", "plot_vertices"]

MOST_REGIONS = 20
_MOST_RUNS = 400


def plot_regions(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ``"pattern"`` or ``"weight"`` of the twenty named features or edges.

    They are those with the strongest pattern in the first of the `strategies`, by default the leading one.
    """
    maps = Maps.of(results, "regions", kind, strategies, condition, block, level)
    top = maps.strongest(MOST_REGIONS)
    ax = style.axes(ax, style.height_of(len(top)) + 1)
    image = ax.imshow(maps.values[:, top].T, DIVERGING, maps.norm, aspect="auto", interpolation="none")
    ax.set_xticks(
        range(len(maps.strategies)), maps.strategies, rotation=45, ha="left", rotation_mode="anchor"
    )
    ax.tick_params(axis="x", top=True, bottom=False, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    style.label_rows(ax, feature_names(maps.space, top))
    return with_colour_bar(ax, image, maps.label)


def plot_vertices(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A surface ``"pattern"`` or ``"weight"`` map in the order of its vertices, whatever the mesh.

    Each stripe shows the most extreme value in a run of vertices.
    """
    maps = Maps.of(results, "vertices", kind, strategies, condition, block, level)
    if not isinstance(maps.space, SurfaceSpace | CiftiSpace):
        raise InputError("These features did not come from surface maps.")
    ax, mesh = style.axes(ax, style.height_of(2 * len(maps.strategies))), maps.space.layout
    run = -(-mesh.size // _MOST_RUNS)
    vertices = np.zeros((len(maps.strategies), -(-mesh.size // run) * run))
    vertices[:, maps.space.labels] = maps.values
    runs = vertices.reshape(len(vertices), -1, run)
    extremes = np.take_along_axis(runs, np.abs(runs).argmax(axis=2, keepdims=True), axis=2)[..., 0]
    extent = (0, vertices.shape[1], len(vertices) - 0.5, -0.5)
    image = ax.imshow(extremes, DIVERGING, maps.norm, aspect="auto", interpolation="none", extent=extent)
    sides = {"CORTEX_LEFT": "left vertices", "CORTEX_RIGHT": "right vertices", "CORTEX": "all vertices"}
    runs_of = groupby(mesh.structures(), lambda structure: sides.get(structure[0], "subcortex"))
    names, sizes = zip(*((name, sum(size for _, size in own)) for name, own in runs_of), strict=True)
    ends = np.cumsum(sizes)
    ax.vlines(ends[:-1], -0.5, len(vertices) - 0.5, color="black", linewidth=1)
    ax.set_xticks(ends - np.array(sizes) / 2, names)
    ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    style.label_rows(ax, maps.stacked_labels)
    return with_colour_bar(ax, image, maps.label)


def feature_names(space: FeatureSpace, chosen: Array) -> list[str]:
    """Shortening must leave both ends of an edge, and a word that all regions start with says nothing."""
    if not isinstance(space, MatrixSpace):
        return [style.literal(name) for name in space.labels[chosen]]
    shared = space.regions[0].partition("_")[0] + "_"
    start = len(shared) * all(name.startswith(shared) for name in space.regions)
    names = [style.literal(name[start:], 22) for name in space.regions]
    joint = " \N{RIGHTWARDS ARROW} " if space.geometry["directed"] else " \N{EN DASH} "
    return [names[row] + joint + names[column] for row, column in np.transpose(space.ends)[chosen]]


@dataclass(frozen=True)
class View:
    """One way to show a map."""

    plot: Callable[..., Axes]
    height: Callable[[int, int], float]
    """Inches, from the numbers of maps and of features."""
    note: str
    shared: str = ""
    """The axes that its panels of patterns and of weights have in common."""


VIEWS = {
    "slices": View(
        plot_slices,
        lambda n_maps, _: 0.7 + 1.3 * n_maps,
        "Slices of the cohort's mean image, in mm; L is left, R right, P posterior and A anterior.",
    ),
    "regions": View(
        plot_regions,
        lambda _, n_features: 1.8 + 0.17 * min(n_features, MOST_REGIONS),
        "The features with the strongest patterns in the first column's model.",
        shared="y",
    ),
    "vertices": View(
        plot_vertices,
        lambda n_maps, _: 1.3 + 0.4 * n_maps,
        "Vertices in the order of their files. The maps in group/ open on your own mesh.",
    ),
    "matrix": View(
        plot_matrix,
        lambda n_maps, _: 1 + 2.7 * n_maps,
        "The columns follow the rows, which are ordered by network where that is known. Grey was left out. "
        "Beyond 128 regions, neighbouring cells are averaged.",
    ),
    "edges": View(
        plot_regions,
        lambda _, n_features: 1.8 + 0.17 * min(n_features, MOST_REGIONS),
        "The edges with the strongest patterns in the first column's model.",
        shared="y",
    ),
    "connectome": View(
        plot_connectome,
        lambda n_maps, _: 1.3 + 1.1 * n_maps,
        f"Each map's {MOST_LINES} strongest edges; L is left, R right, P posterior and A anterior.",
    ),
}
