"""Maps on a brain: on the inflated cortex, or on slices. nilearn is imported only when one is drawn."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure

from nipype_confound import queries
from nipype_confound.anatomy import fsaverage
from nipype_confound.anatomy.atlas_lookup import (
    Anatomy,
    AtlasSources,
    Placement,
    SurfacePlacement,
    VolumePlacement,
    locate_features,
)
from nipype_confound.anatomy.atlases import check_annot
from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError
from nipype_confound.options.table import AnatomyOptions
from nipype_confound.plotting import style
from nipype_confound.plotting.map_values import ALPHA, DIVERGING, Maps, add_colour_bar, distinct_maps
from nipype_confound.results import Results

_PIXELS = 440
"""The side of nilearn's canvas, which gives a view about 300 dpi when four share 115 mm."""
_GAP = 6
_UNCOLOURED, _BORDER = 0.78, 0.6

_RAMP = np.linspace(-1, 1, 255)
_FADING = ListedColormap(np.c_[DIVERGING((_RAMP + 1) / 2)[:, :3], np.clip(3 * np.abs(_RAMP) - 0.4, 0, 1)])
"""Weak values let the anatomy show through."""
_TISSUE = LinearSegmentedColormap.from_list("tissue", ["0.93", "0.6"])
_T1 = LinearSegmentedColormap.from_list("T1", ["0.25", "0.85"])
_SIZE = (1350, 620)
_OFFSET = 2
"""nilearn takes 0 for no data, so values are drawn from 1 to 3."""

_TITLE, _MARKS = 0.06, 0.04
"""The room above a row and below it, as shares of its width."""


@dataclass(frozen=True, eq=False)
class _View:
    """One side of a hemisphere as pixels. The arrays after `inside` have a row for each pixel in it."""

    inside: Array
    corners: Array
    """The vertices of the triangle that is seen there."""
    shares: Array
    """How near the pixel is to each."""
    light: Array

    def nearest(self, labels: Array) -> Array:
        """The label with most weight at each pixel, which gives smoother borders than whole triangles do."""
        own = labels[self.corners]
        support = ((own[:, :, None] == own[:, None]) * self.shares[:, None]).sum(axis=2)
        return np.take_along_axis(own, support.argmax(axis=1)[:, None], axis=1)[:, 0]


class _SurfacePainter:
    """Paints maps of one placement, each as a row of views."""

    colours = DIVERGING

    def __init__(self, placement: SurfacePlacement) -> None:
        order = [("L", "lateral"), ("L", "medial"), ("R", "medial"), ("R", "lateral")]
        shown = [(side, name) for side, name in order if side in placement.features]
        views = [_view(side, name, placement.mesh) for side, name in shown]
        height, widths = (
            max(len(view.inside) for view in views),
            [view.inside.shape[1] + _GAP for view in views],
        )
        self._features, self._light = np.full((height, sum(widths)), -1), np.zeros((height, sum(widths)))
        regions, self.marks = np.full((height, sum(widths)), -2), {}
        for (side, name), view, end, width in zip(shown, views, np.cumsum(widths), widths, strict=True):
            rows, columns = np.nonzero(view.inside)
            pixels = rows + (height - len(view.inside)) // 2, columns + end - width + _GAP // 2
            self._features[pixels], self._light[pixels] = view.nearest(placement.features[side]), view.light
            regions[pixels] = view.nearest(placement.regions[side]) if placement.regions else 0
            self.marks[(end - width / 2) / sum(widths)] = f"{side} {name}"
        is_border = (regions != np.roll(regions, 1, axis=0)) | (regions != np.roll(regions, 1, axis=1))
        self._light[is_border] *= _BORDER

    def picture(self, values: Array, norm: Normalize) -> Array:
        """RGBA bytes. A feature whose value is NaN is grey, like the cortex that has none."""
        colours = np.vstack([DIVERGING(norm(values))[:, :3], np.zeros(3)])
        colours[np.append(np.isnan(values), True)] = _UNCOLOURED
        shaded = colours[self._features] * self._light[..., None]
        return (255 * np.dstack([shaded, self._light > 0])).astype(np.uint8)


@cache
def _view(side: str, name: str, mesh: str) -> _View:
    """Render one side of a hemisphere, with every triangle's number as its colour.

    nilearn takes a quarter of a second to draw a view. So it draws each only once, and any number of maps are
    painted from that picture.
    """
    from mpl_toolkits.mplot3d import proj3d
    from nilearn.plotting import plot_surf

    points, triangles = fsaverage.surface("infl", side, mesh)
    points = points - points.mean(axis=0)
    normals = np.zeros_like(points)
    first, second, third = points[triangles.T]
    np.add.at(normals, triangles, np.cross(second - first, third - first)[:, None])
    towards_viewer = -1 if (side == "L") == (name == "lateral") else 1
    facing = towards_viewer * normals[:, 0] / np.linalg.norm(normals, axis=1)
    triangles = triangles[facing[triangles].max(axis=1) > -0.05]  # the far side would double the time

    canvas = FigureCanvasAgg(Figure((1, 1), dpi=_PIXELS, facecolor="black"))
    ax: Any = canvas.figure.add_axes((0, 0, 1, 1), projection="3d", proj_type="ortho", facecolor="black")
    plot_surf((points.copy(), triangles), hemi=fsaverage.SIDES[side], view=name, axes=ax, colorbar=False)
    numbers = 1 + np.arange(len(triangles))
    ax.collections[0].set(facecolor=np.c_[numbers // 256, numbers % 256, 0 * numbers] / 255, linewidth=0)
    canvas.draw()
    seen = np.asarray(canvas.buffer_rgba())[..., :2] @ [256, 1] - 1

    rows, columns = np.nonzero(seen >= 0)
    corners = triangles[seen[rows, columns]]
    on_canvas = ax.transData.transform(np.column_stack(proj3d.proj_transform(*points.T, ax.get_proj())[:2]))
    offsets = on_canvas[corners] - np.c_[columns + 0.5, _PIXELS - rows - 0.5][:, None]
    ahead, behind = np.roll(offsets, -1, axis=1), np.roll(offsets, 1, axis=1)
    areas = np.abs(ahead[..., 0] * behind[..., 1] - ahead[..., 1] * behind[..., 0]) + 1e-9
    shares = areas / areas.sum(axis=1, keepdims=True)
    in_sulcus = np.clip(fsaverage.surface("sulc", side)[0], 0, 1)[fsaverage.nearest_on_fsaverage(side, mesh)]
    light = ((0.62 + 0.38 * np.clip(facing, 0, 1) ** 0.7) * (1 - 0.1 * in_sulcus))[corners]
    inside = (seen >= 0)[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return _View(inside, corners, shares, np.round((light * shares).sum(axis=1) * 48) / 48)


class _SlicePainter:
    """Paints maps of one placement, each as a row of the same slices.

    Unless the placement has its own, they cross at the largest `salience`.
    """

    def __init__(self, placement: VolumePlacement, salience: Array, fades: bool = True) -> None:
        from nilearn.image import reorder_img
        from nilearn.plotting import plot_img

        features, anatomy = (
            reorder_img(image, resample="nearest", copy_header=True) for image in placement.images()
        )
        features, anatomy = _cropped(features), _cropped(anatomy)
        self._features, self._affine = np.asarray(features.dataobj).astype(np.intp) - 1, features.affine
        self.colours = _FADING if fades and not placement.cuts else DIVERGING
        cuts = list(placement.cuts) or self._centre_of(int(salience.argmax()))
        grey = anatomy.get_fdata(dtype=np.float32)
        low, high = np.quantile(grey[grey != 0], [0, 0.98])
        grey = np.where(grey != 0, 1 + np.clip((grey - low) / (high - low or 1), 0, 1), 0).astype(np.float32)

        self._canvas = FigureCanvasAgg(Figure((_SIZE[0] / 100, _SIZE[1] / 100), dpi=100, facecolor="none"))
        self._display = plot_img(
            nib.Nifti1Image(grey, anatomy.affine),
            cut_coords=cuts,
            display_mode="y" if placement.cuts else "ortho",
            axes=self._canvas.figure.add_axes((0, 0, 1, 1)),
            annotate=False,
            draw_cross=False,
            colorbar=False,
            threshold=0.5,
            vmin=1,
            vmax=2,
            cmap=_T1 if placement.cuts else _TISSUE,
        )
        self._panels = [cut.ax for cut in self._display.axes.values()]
        self._limits = [(ax.get_xlim(), ax.get_ylim()) for ax in self._panels]
        self._cuts = [(cut.direction, cut.coord) for cut in self._display.axes.values()]
        for ax in self._canvas.figure.axes:
            ax.set_axis_off()
        self.marks: dict[float, str] = {}
        """Labels by their share of the picture's width, once there is a picture."""

    def picture(self, values: Array, norm: Normalize) -> Array:
        """RGBA bytes. A feature whose value is NaN shows only the anatomy."""
        shifted = np.nan_to_num(_OFFSET + np.clip(values / norm.vmax, -1, 1))
        volume = np.pad(shifted, (0, 1)).astype(np.float32)[self._features]
        if volume.any():
            image = nib.Nifti1Image(volume, self._affine)
            self._display.add_overlay(image, threshold=0.5, cmap=self.colours, vmin=1, vmax=3)
        for ax, (across, up) in zip(self._panels, self._limits, strict=True):
            ax.set(xlim=across, ylim=up)
        self._canvas.draw()
        for overlay in [image for ax in self._panels for image in ax.images[1:]]:
            overlay.remove()

        frames = [ax.get_window_extent() for ax in self._panels]
        for frame, (direction, place) in zip(frames, self._cuts, strict=True):
            first, last = "PA" if direction == "x" else "LR"
            places = (frame.x0 + frame.width * np.array([0.1, 0.5, 0.9])) / _SIZE[0]
            self.marks.update(zip(places, (first, f"{direction} = {round(place)}", last), strict=True))
        picture = np.array(self._canvas.buffer_rgba())
        filled = np.flatnonzero(picture[..., 3].any(axis=1))
        return picture[filled[0] : filled[-1] + 1]

    def _centre_of(self, feature: int) -> list[float]:
        """In mm: the feature's voxel, or the one nearest to the middle of its region."""
        voxels = np.argwhere(self._features == feature)
        voxels = voxels if len(voxels) else np.argwhere(self._features >= 0)  # lost from an oblique image
        middle = voxels[np.linalg.norm(voxels - voxels.mean(axis=0), axis=1).argmin()]
        return nib.affines.apply_affine(self._affine, middle).tolist()


def _cropped(image: Any) -> Any:
    """To what is not zero, with a margin of one voxel."""
    volume = np.asarray(image.dataobj)
    filled = [np.flatnonzero(volume.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    starts = np.array([indices[0] for indices in filled])
    box = volume[tuple(slice(indices[0], indices[-1] + 1) for indices in filled)]
    return nib.Nifti1Image(np.pad(box, 1), image.affine @ nib.affines.from_matvec(np.eye(3), starts - 1))


@dataclass(frozen=True, eq=False)
class _Row:
    title: str
    values: Array
    painter: _SurfacePainter | _SlicePainter


def plot_brain(
    results: Results,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    measure: str | None = None,
    annot: str | os.PathLike[str] | Sequence[str] | None = None,
    with_partial: bool = True,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a map on the inflated cortex or on slices.

    Regions of a known atlas are found by their names. Under the patterns comes the partial correlation,
    coloured where ``p_fwe`` is at most 0.05.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    kind : {"pattern", "weight"}, default="pattern"
        Each feature's correlation with the model's score, or its weight as a share of the largest.
    strategies : sequence of str, optional
        A row is drawn for each. By default, the leading one.
    measure : str, optional
        Where a table has several, one such as ``"thickness"`` or ``"subcortex"``. By default, the first.
    annot : path or sequence of str, optional
        Labels on fsaverage, as for ``--annot``. By default, those that the run was given.
    with_partial : bool, default=True
        Whether to add the partial correlation to a figure of patterns.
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
    given = AnatomyOptions(annot=annot).annot  # type: ignore[arg-type]
    check_annot(given)
    parts = results.space.parts() if results.space else {}
    blocks = list(parts) if block is None else [queries.one_of("block", block, list(parts))]
    anatomies = {name: block_anatomy(results, parts[name], given) for name in blocks}
    placed = {
        each.measure: (name, each) for name in blocks[::-1] for each in anatomies[name].placements[::-1]
    }
    if not placed:
        notes = [note for anatomy in anatomies.values() for note in anatomy.notes]
        raise InputError(
            " ".join(notes) or "These features are not voxels, vertices or regions of a known atlas."
        )
    measures = dict.fromkeys(each.measure for name in blocks for each in anatomies[name].placements)
    block, placement = placed[queries.one_of("measure", measure, list(measures))]

    maps = Maps.of(results, "", kind, strategies or list(distinct_maps(results))[:1], condition, block, level)
    painter, norm, label = _painter(placement, maps.salience), maps.norm, maps.label
    titles = [f"{kind.capitalize()} of {name}" for name in maps.strategies]
    rows = [_Row(title, values, painter) for title, values in zip(titles, maps.values, strict=True)]
    if kind == "pattern" and with_partial and (partial := maps.companion_map("partial_map")) is not None:
        rows.append(_partial_row(partial, maps.companion_map("p_fwe_map"), placement, painter))
        limit = max(norm.vmax or 0, np.abs(partial).max())
        norm, label = Normalize(-limit, limit), "Correlation"
    return _draw(style.prepare_axes(ax, brain_height(placement, len(rows), 7.5)), rows, norm, label)


def plot_slices(
    results: Results,
    kind: str = "pattern",
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each strategy's map on slices of the cohort's mean image (Rao's Figs. 8 and 11).

    The sagittal, coronal and axial slices cross where the first strategy's pattern is strongest.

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

    References
    ----------
    Rao et al. (2017). Predictive modelling using neuroimaging data in the presence of confounds. NeuroImage,
    150, 23-49.
    """
    maps = Maps.of(results, "slices", kind, strategies, condition, block, level)
    if "slices" not in maps.space.views:
        raise InputError("These features did not come from volumes, so they cannot be put into one.")
    (placement,) = block_anatomy(results, maps.space).placements
    painter = _painter(placement, maps.salience)
    rows = [_Row(title, values, painter) for title, values in zip(maps.strategies, maps.values, strict=True)]
    return _draw(style.prepare_axes(ax, brain_height(placement, len(rows), 6)), rows, maps.norm, maps.label)


def block_anatomy(results: Results, part: FeatureSpace, annot: Sequence[str] = ()) -> Anatomy:
    """Locate one block of the results' features in the brain.

    Parameters
    ----------
    results : Results
        From `run_analysis` or `load_results`.
    part : FeatureSpace
        The block.
    annot : sequence of str, optional
        Files of labels, in place of those that the run was given.

    Returns
    -------
    Anatomy
        Where the features can be drawn, and why any cannot.
    """
    options = results.provenance["options"]
    return locate_features(part, AtlasSources(annot or options.get("annot", ()), options.get("freesurfer")))


def brain_height(placement: Placement, n_rows: int, width: float) -> float:
    """Find the height that a figure of brains needs.

    Parameters
    ----------
    placement : SurfacePlacement or VolumePlacement
        What is drawn.
    n_rows : int
        The number of maps.
    width : float
        The figure's width in inches.

    Returns
    -------
    float
        Inches.
    """
    row = (
        0.36 / len(placement.features)
        if isinstance(placement, SurfacePlacement)
        else 0.36
        if placement.cuts
        else 0.46
    )
    return 0.75 + n_rows * width * (row + _TITLE)


def _painter(placement: Placement, salience: Array) -> _SurfacePainter | _SlicePainter:
    return (
        _SurfacePainter(placement)
        if isinstance(placement, SurfacePlacement)
        else _SlicePainter(placement, salience)
    )


def _partial_row(
    partial: Array, p_fwe: Array | None, placement: Placement, painter: _SurfacePainter | _SlicePainter
) -> _Row:
    """Make the partial correlation's row. Slices move to its peak: the pattern's may be a confound's."""
    if isinstance(placement, VolumePlacement) and not placement.cuts:
        painter = _SlicePainter(placement, np.abs(partial), fades=p_fwe is None)
    if p_fwe is None:
        return _Row("Partial correlation, given the confounds", partial, painter)
    found = np.where(p_fwe <= ALPHA, partial, np.nan)
    where = f"{'none with' if np.isnan(found[placement.shown]).all() else 'where'} corrected p ≤ {ALPHA}"
    return _Row(f"Partial correlation, {where}", found, painter)


def _draw(ax: Axes, rows: Sequence[_Row], norm: Normalize, label: str) -> Axes:
    """Stack the pictures, in units of their width. Rows that share their views share labels."""
    top = 0.0
    for number, row in enumerate(rows):
        picture, top = row.painter.picture(row.values, norm), top + _TITLE
        ax.text(
            0,
            top - 0.008,
            style.plain_label(row.title, 60),
            va="bottom",
            fontweight="bold",
            fontsize=style.SMALL,
        )
        extent = (0, 1, top + len(picture) / picture.shape[1], top)
        ax.imshow(picture, extent=extent, interpolation="none", gid=f"smooth-{number}")
        top = extent[2]
        if row is rows[-1] or rows[number + 1].painter is not row.painter:
            for place, mark in row.painter.marks.items():
                ax.text(place, top + 0.008, mark, ha="center", va="top", fontsize=style.SMALL)
            top += _MARKS
    ax.set(xlim=(0, 1), ylim=(top, 0))
    ax.set_axis_off()
    return add_colour_bar(ax, ScalarMappable(norm, rows[-1].painter.colours), label)
