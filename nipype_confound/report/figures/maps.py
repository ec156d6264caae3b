"""Activation patterns and weight maps: as brain slices, as a table of regions, or along the vertices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import nibabel as nib
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.results import ResultData
from nipype_confound.spaces import FeatureSpace, SurfaceSpace

KINDS = {"pattern": "Correlation with the model's score", "weight": "Weight, as a share of the largest"}
MOST_REGIONS = 20
_MOST_RUNS = 400
_DIVERGING = colormaps["RdBu_r"]
_GAP_MM = 12


@dataclass(frozen=True, eq=False)
class _Maps:
    space: FeatureSpace
    strategies: list[str]
    values: Array
    """(strategies, features)"""
    salience: Array
    """Each feature's largest absolute pattern, which places every panel's slices or regions alike."""
    norm: Normalize
    """One colour scale for all the strategies and conditions."""
    label: str

    @classmethod
    def of(
        cls, results: ResultData, kind: str, strategies: Sequence[str] | None, condition: str | None
    ) -> "_Maps":
        known = reading.mapped_strategies(results)
        if not known or results.space is None:
            raise InputError("These results have no maps: no strategy fitted a map of the features.")
        names = [reading.one_of("map for", name, known) for name in strategies or known]
        condition = reading.one_of("condition", condition, reading.conditions(results))
        maps = results.maps[f"{reading.one_of('kind of map', kind, list(KINDS))}_map"]
        values = np.nan_to_num(maps.sel(condition=condition, strategy=names).to_numpy())
        patterns = np.abs(np.nan_to_num(results.maps["pattern_map"].sel(strategy=names).to_numpy()))
        limit = float(patterns.max()) or 1.0
        if kind == "weight":
            limit = 1.0
            values /= np.maximum(np.abs(values).max(axis=1, keepdims=True), np.finfo(values.dtype).tiny)
        return cls(
            results.space, names, values, patterns[0].max(axis=0), Normalize(-limit, limit), KINDS[kind]
        )


def plot_slices(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A ``"pattern"`` or ``"weight"`` map for each strategy, on the cohort's mean image (Rao Figs. 8, 11).

    The sagittal, coronal and axial slices pass where the patterns are strongest. Left is on the left.
    """
    maps = _Maps.of(results, kind, strategies, condition)
    ax, n_rows = style.axes(ax, 1.2 + 1.8 * len(maps.strategies)), len(maps.strategies)
    features, labels = _mosaic(maps.space, maps.salience)
    ramp = np.linspace(-1, 1, 255)
    fading = ListedColormap(np.c_[_DIVERGING((ramp + 1) / 2)[:, :3], np.clip(3 * np.abs(ramp) - 0.4, 0, 1)])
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
    return _with_colour_bar(ax, ScalarMappable(maps.norm, fading), maps.label)


def plot_regions(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ``"pattern"`` or ``"weight"`` of the twenty named features with the strongest patterns."""
    maps = _Maps.of(results, kind, strategies, condition)
    top = np.argsort(-maps.salience, kind="stable")[:MOST_REGIONS]
    ax = style.axes(ax, style.height_of(len(top)) + 1)
    image = ax.imshow(maps.values[:, top].T, _DIVERGING, maps.norm, aspect="auto", interpolation="none")
    ax.set_xticks(
        range(len(maps.strategies)), maps.strategies, rotation=45, ha="left", rotation_mode="anchor"
    )
    ax.tick_params(axis="x", top=True, bottom=False, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    style.label_rows(ax, [style.literal(name) for name in maps.space.labels[top]])
    return _with_colour_bar(ax, image, maps.label)


def plot_vertices(
    results: ResultData,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A surface ``"pattern"`` or ``"weight"`` map in the order of its vertices, since the mesh is unknown.

    Each stripe shows the most extreme value in a run of vertices.
    """
    maps = _Maps.of(results, kind, strategies, condition)
    if not isinstance(maps.space, SurfaceSpace):
        raise InputError("These features did not come from surface maps.")
    ax, mesh = style.axes(ax, style.height_of(2 * len(maps.strategies))), maps.space.layout
    run = -(-mesh.size // _MOST_RUNS)
    vertices = np.zeros((len(maps.strategies), -(-mesh.size // run) * run))
    vertices[:, maps.space.labels] = maps.values
    runs = vertices.reshape(len(vertices), -1, run)
    extremes = np.take_along_axis(runs, np.abs(runs).argmax(axis=2, keepdims=True), axis=2)[..., 0]
    extent = (0, vertices.shape[1], len(vertices) - 0.5, -0.5)
    image = ax.imshow(extremes, _DIVERGING, maps.norm, aspect="auto", interpolation="none", extent=extent)
    ends, sides = np.cumsum(mesh.sizes), {"L": "left", "R": "right", "": "all"}
    ax.vlines(ends[:-1], -0.5, len(vertices) - 0.5, color="black", linewidth=1)
    ax.set_xticks(ends - np.array(mesh.sizes) / 2, [f"{sides[side]} vertices" for side in mesh.sides])
    ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    style.label_rows(ax, maps.strategies)
    return _with_colour_bar(ax, image, maps.label)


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


def _with_colour_bar(ax: Axes, colours: ScalarMappable, label: str) -> Axes:
    """The bar is a child of the axes, a fixed distance below them, so it goes wherever they are laid out."""
    figure = ax.get_figure()
    assert figure is not None
    in_inches = figure.dpi_scale_trans + ScaledTranslation(0.5, 0, ax.transAxes)  # type: ignore[arg-type]
    bar = ax.inset_axes((-1.1, -0.2, 2.2, 0.1), transform=in_inches)
    figure.colorbar(
        colours, cax=bar, orientation="horizontal", label=label, ticks=MaxNLocator(4, symmetric=True)
    )
    return ax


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
}
