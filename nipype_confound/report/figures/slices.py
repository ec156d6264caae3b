"""Pictures of maps on slices of a volume, drawn by nilearn. Left is on the left."""

from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure

from nipype_confound.io.anatomy.placing import InVolume
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report.figures.map_values import DIVERGING

_RAMP = np.linspace(-1, 1, 255)
FADING = ListedColormap(np.c_[DIVERGING((_RAMP + 1) / 2)[:, :3], np.clip(3 * np.abs(_RAMP) - 0.4, 0, 1)])
"""Weak values let the anatomy show through."""
_TISSUE = LinearSegmentedColormap.from_list("tissue", ["0.93", "0.6"])
_T1 = LinearSegmentedColormap.from_list("T1", ["0.25", "0.85"])
_SIZE = (1350, 620)
_OFFSET = 2
"""nilearn takes 0 for no data, so values are drawn from 1 to 3."""


class Slices:
    """Paints maps of one placement, each as a row of the same slices.

    Unless the placement has its own, they cross at the largest `salience`.
    """

    def __init__(self, placement: InVolume, salience: Array, fades: bool = True) -> None:
        from nilearn.image import reorder_img
        from nilearn.plotting import plot_img

        features, anatomy = (
            reorder_img(image, resample="nearest", copy_header=True) for image in placement.images()
        )
        features, anatomy = _cropped(features), _cropped(anatomy)
        self._features, self._affine = np.asarray(features.dataobj).astype(np.intp) - 1, features.affine
        self.colours = FADING if fades and not placement.cuts else DIVERGING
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
        volume = np.append(shifted, 0).astype(np.float32)[self._features]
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
