"""Pictures of maps on the inflated cortex, from the outer and the inner side of each hemisphere.

nilearn takes a quarter of a second to draw a view. So it draws each only once, with every triangle's number
as its colour, and any number of maps are then painted from that picture.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from nipype_confound.io.anatomy import fsaverage
from nipype_confound.io.anatomy.placing import OnCortex
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report.figures.map_values import DIVERGING

_PIXELS = 440
"""The side of nilearn's canvas, which gives a view about 300 dpi when four share 115 mm."""
_GAP = 6
_UNCOLOURED, _BORDER = 0.78, 0.6


@dataclass(frozen=True, eq=False)
class _View:
    """The arrays after `inside` have a row for each of its pixels."""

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


class Cortex:
    """Paints maps of one placement, each as a row of views."""

    colours = DIVERGING

    def __init__(self, placement: OnCortex) -> None:
        order = [("L", "lateral"), ("L", "medial"), ("R", "medial"), ("R", "lateral")]
        shown = [(side, name) for side, name in order if side in placement.features]
        views = [_view(side, name) for side, name in shown]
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
def _view(side: str, name: str) -> _View:
    from mpl_toolkits.mplot3d import proj3d
    from nilearn.plotting import plot_surf

    points, triangles = fsaverage.surface("infl", side)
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
    in_sulcus = np.clip(fsaverage.surface("sulc", side)[0], 0, 1)
    light = ((0.62 + 0.38 * np.clip(facing, 0, 1) ** 0.7) * (1 - 0.1 * in_sulcus))[corners]
    inside = (seen >= 0)[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return _View(inside, corners, shares, np.round((light * shares).sum(axis=1) * 48) / 48)
