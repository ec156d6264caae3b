"""Activation patterns and weight maps: as brain slices, as a table of regions, or along the vertices.

Where the features are in blocks, each figure shows one `block`: by default the first that it suits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report.figures import style
from nipype_confound.report.figures.map_values import DIVERGING, KINDS, Maps, with_colour_bar
from nipype_confound.report.figures.matrices import MOST_LINES, plot_connectome, plot_matrix
from nipype_confound.results import ResultData
from nipype_confound.spaces import CiftiSpace, FeatureSpace, MatrixSpace, SurfaceSpace

__all__ = ["KINDS", "VIEWS", "plot_connectome", "plot_matrix", "plot_regions", "plot_slices", "plot_vertices"]

MOST_REGIONS = 20
_MOST_RUNS = 400
_GAP_MM = 12


def plot_slices(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A ``"pattern"`` or ``"weight"`` map for each strategy, on the cohort's mean image (Rao Figs. 8, 11).

    The sagittal, coronal and axial slices pass where the patterns are strongest. Left is on the left.
    """
    maps = Maps.of(results, "slices", kind, strategies, condition, block, level)
    ax, n_rows = style.axes(ax, 1.2 + 1.8 * len(maps.strategies)), len(maps.strategies)
    features, labels = _mosaic(maps.space, maps.salience)
    ramp = np.linspace(-1, 1, 255)
    fading = ListedColormap(np.c_[DIVERGING((ramp + 1) / 2)[:, :3], np.clip(3 * np.abs(ramp) - 0.4, 0, 1)])
    mean = maps.space.arrays["mean"]
    grey = 0.93 - 0.33 * np.clip(Normalize(*np.quantile(mean, [0, 0.98]))(mean), 0, 1)
    overlay = fading(maps.norm(np.concatenate([values[features] for values in maps.values])))
    under, opacity = np.tile(grey[features], (n_rows, 1))[..., None], overlay[..., 3:]
    picture = opacity * overlay[..., :3] + (1 - opacity) * np.asarray(under)
    picture[np.tile(features < 0, (n_rows, 1))] = 1
    height, width = features.shape
    ax.imshow(picture, extent=(0, width / height, n_rows - 0.5, -0.5), interpolation="none")
    ax.set_xticks([])
    for place, label in labels.items():
        ax.text(place / height, -0.5, label, ha="center", va="bottom", fontsize="small")
    ax.spines[:].set_visible(False)
    style.label_rows(ax, maps.strategies)
    return with_colour_bar(ax, ScalarMappable(maps.norm, fading), maps.label)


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
    """The ``"pattern"`` or ``"weight"`` of the twenty named features or edges with the strongest patterns."""
    maps = Maps.of(results, "regions", kind, strategies, condition, block, level)
    top = maps.strongest(MOST_REGIONS)
    ax = style.axes(ax, style.height_of(len(top)) + 1)
    image = ax.imshow(maps.values[:, top].T, DIVERGING, maps.norm, aspect="auto", interpolation="none")
    ax.set_xticks(
        range(len(maps.strategies)), maps.strategies, rotation=45, ha="left", rotation_mode="anchor"
    )
    ax.tick_params(axis="x", top=True, bottom=False, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    style.label_rows(ax, _feature_names(maps.space, top))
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
    """A surface ``"pattern"`` or ``"weight"`` map in the order of its vertices, since the mesh is unknown.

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
    style.label_rows(ax, maps.strategies)
    return with_colour_bar(ax, image, maps.label)


def _feature_names(space: FeatureSpace, chosen: Array) -> list[str]:
    """Shortening must leave both ends of an edge, and a word that all regions start with says nothing."""
    if not isinstance(space, MatrixSpace):
        return [style.literal(name) for name in space.labels[chosen]]
    shared = space.regions[0].partition("_")[0] + "_"
    start = len(shared) * all(name.startswith(shared) for name in space.regions)
    names = [style.literal(name[start:], 22) for name in space.regions]
    joint = " \N{RIGHTWARDS ARROW} " if space.geometry["directed"] else " \N{EN DASH} "
    return [names[row] + joint + names[column] for row, column in np.transpose(space.ends)[chosen]]


def _mosaic(space: FeatureSpace, salience: Array) -> tuple[Array, dict[float, str]]:
    """Three slices side by side, as each square pixel's feature or -1, and labels for some columns."""
    image = nib.as_closest_canonical(space.to_volume(np.arange(1, len(salience) + 1)))
    volume = np.asarray(image.dataobj).astype(np.intp) - 1
    sizes, filled = nib.affines.voxel_sizes(image.affine), np.nonzero(volume >= 0)
    strength, pixel = salience[volume[filled]] ** 4, sizes.min()
    peak = [int(np.bincount(indices, strength + 1e-30).argmax()) for indices in filled]
    samples = [
        np.arange(indices.min(), indices.max() + 0.999, pixel / size).astype(np.intp)
        for indices, size in zip(filled, sizes, strict=True)
    ]
    gap = int(np.ceil(_GAP_MM / pixel))
    height, position = max(map(len, samples[1:])) + gap, nib.affines.apply_affine(image.affine, peak)
    panels: list[Array] = []
    labels: dict[float, str] = {}
    for axis, (first, last) in enumerate([("P", "A"), ("L", "R"), ("L", "R")]):
        plane = np.moveaxis(volume, axis, 0)[peak[axis]][np.ix_(*samples[:axis], *samples[axis + 1 :])].T[
            ::-1
        ]
        spare, start = height - len(plane), sum(panel.shape[1] for panel in panels)
        panels.append(np.pad(plane, ((spare // 2, spare - spare // 2), (gap, gap)), constant_values=-1))
        places = start + gap + plane.shape[1] * np.array([0.02, 0.5, 0.98])
        labels.update(zip(places, (first, f"{'xyz'[axis]} = {round(position[axis])}", last), strict=True))
    return np.hstack(panels), labels


@dataclass(frozen=True)
class View:
    """One way to show a map."""

    plot: Callable[..., Axes]
    height: Callable[[int, int], float]
    """Inches, from the numbers of maps and of features."""
    note: str


VIEWS = {
    "slices": View(
        plot_slices,
        lambda n_maps, _: 1.3 + 1.3 * n_maps,
        "Slices of the cohort's mean image, in mm; L is left, R right, P posterior and A anterior.",
    ),
    "regions": View(
        plot_regions,
        lambda _, n_features: 2 + 0.2 * min(n_features, MOST_REGIONS),
        "The features with the strongest patterns.",
    ),
    "vertices": View(
        plot_vertices,
        lambda n_maps, _: 1.3 + 0.4 * n_maps,
        "Vertices in the order of their files. To see the anatomy, open the maps in group/ on your mesh.",
    ),
    "matrix": View(
        plot_matrix,
        lambda n_maps, _: 1 + 2.7 * n_maps,
        "The columns follow the rows, which are ordered by network where that is known. Grey was left out. "
        "Beyond 128 regions, neighbouring cells are averaged.",
    ),
    "edges": View(
        plot_regions,
        lambda _, n_features: 2 + 0.2 * min(n_features, MOST_REGIONS),
        "The edges with the strongest patterns.",
    ),
    "connectome": View(
        plot_connectome,
        lambda n_maps, _: 1.3 + 1.1 * n_maps,
        f"Each map's {MOST_LINES} strongest edges; L is left, R right, P posterior and A anterior.",
    ),
}
