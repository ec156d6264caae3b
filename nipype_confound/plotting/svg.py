"""A report's figure, and how it becomes an SVG file. Each is drawn by one call on the results alone."""

import io
import json
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any
from xml.sax.saxutils import quoteattr

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, Bbox

from nipype_confound.plotting import style

_ONE_COLUMN, _FULL_WIDTH = 115 / 25.4, 180 / 25.4
"""Inches. These are the widths that journals ask for."""
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_RC_PARAMS = {
    "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "axes.titley": 1,
    "axes.linewidth": 0.6,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 3,
    "ytick.major.size": 3,
    "lines.linewidth": 1.3,
    "svg.fonttype": "none",  # text stays text: quick to write, editable, and in any script
}

Plot = Callable[..., Axes]


@dataclass(frozen=True)
class Panel:
    """The part of a figure that shows one panel by itself, as on a phone. Lengths are in points.

    Attributes
    ----------
    left, top, width, height : float
        The panel's box, from the figure's top left corner.
    labels_from : int or None
        The panel whose y axis this one needs, if it has no labels of its own.
    shift : float
        How far that axis must move to the right.
    """

    left: float
    top: float
    width: float
    height: float
    labels_from: int | None
    shift: float


class _AxisRoom(Artist):
    """Stand in for a panel's two axes in the layout, with the room that their labels were measured to need.

    That room does not change with the panel's size. Left to itself, matplotlib would place and measure every
    tick again for each spine, each axis label and each pass of the layout, which takes as long as drawing.
    """

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.set_clip_on(False)
        ax.apply_aspect()
        ax.spines[:].set_in_layout(False)
        self._frame, renderer = ax.bbox, RendererSVG(1, 1, io.StringIO())
        self._reach = np.zeros(4)
        """How far the labels lie beyond the frame: left, below, right and above."""
        for side, axis in enumerate((ax.yaxis, ax.xaxis)):
            labels = axis.get_ticklabels()
            if any(text.get_rotation() for text in labels):
                continue  # how far a slanted label juts out depends on the panel's width
            boxes = [text.get_window_extent(renderer) for text in labels]
            reach = np.abs(np.subtract(Bbox.union([ax.bbox, *boxes]).extents, ax.bbox.extents))
            if axis is ax.xaxis and boxes and isinstance(axis.get_major_locator(), MaxNLocator):
                reach[2] = max(box.width for box in boxes) / 2  # a tick may yet move to the very end
            gap = reach[side] + axis.labelpad
            (x, y), offset = ((0.5, 0.0), (0, -gap)) if axis is ax.xaxis else ((0.0, 0.5), (-gap, 0))
            axis.set_label_coords(x, y, ax.transAxes + Affine2D().translate(*offset))
            if axis.label.get_text():
                reach[side] += axis.labelpad + axis.label.get_window_extent(renderer).size[side]
            self._reach = np.maximum(self._reach, reach)
            axis.set_in_layout(False)

    def get_window_extent(self, renderer: Any = None) -> Bbox:
        return Bbox.from_extents(*self._frame.extents + self._reach * [-1, -1, 1, 1])


@dataclass(frozen=True)
class FigureSpec:
    """A figure of one or more panels, described but not yet drawn.

    Attributes
    ----------
    name : str
        The stem of its file.
    caption : str
        Its first sentence serves as the title.
    plots : sequence of callable
        One for each panel, called as ``plot(results, ax=ax)``.
    row_height : float
        The height of a row of panels in inches, without titles and legends.
    columns : int, default=2
        The most panels in a row.
    shared : {"y", "xy", ""}, default="y"
        The axes that the panels have in common.
    """

    name: str
    caption: str
    plots: Sequence[Plot]
    row_height: float
    columns: int = 2
    shared: str = "y"

    def svg(self, results: Any) -> bytes:
        """Draw the figure, in the same style whatever the user's matplotlib settings.

        Parameters
        ----------
        results : Results or Adaptation
            What each of the `plots` is called with.

        Returns
        -------
        bytes
            An SVG file that can also stand in a page. Its ``data-panels`` lists each of several `Panel`.
        """
        settings: list[Any] = ["default", _RC_PARAMS, {"svg.hashsalt": self.name}]
        with matplotlib.style.context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
            figure = FigureCanvasSVG(Figure(dpi=72)).figure
            panels = self._draw(results, figure)
            for ax in panels:
                if ax.axison:
                    ax.add_artist(_AxisRoom(ax))
            # Once, here: a figure that has its own engine is drawn twice when it is saved.
            ConstrainedLayoutEngine(w_pad=0.06, h_pad=0.06, wspace=0.04, compress=True).execute(figure)
            boxes = [self._box(panels, index) for index in range(len(panels))] if len(panels) > 1 else []
            figure.savefig(file := io.StringIO(), format="svg", metadata=_NO_METADATA)
            is_interactive = matplotlib.is_interactive()
        # nilearn may have started a notebook's backend in there. Undoing that would hide later figures.
        matplotlib.interactive(is_interactive)
        places = quoteattr(json.dumps([asdict(box) for box in boxes]))
        return f"<svg data-panels={places}{file.getvalue().partition('<svg')[2]}".encode()

    def _draw(self, results: Any, figure: Figure) -> list[Axes]:
        """Draw the panels on a grid, and make the figure tall enough for their titles and legends."""
        columns = min(self.columns, len(self.plots))
        rows = -(-len(self.plots) // columns)
        figure.set_size_inches(_FULL_WIDTH if columns > 1 else _ONE_COLUMN, rows * self.row_height)
        grid = figure.add_gridspec(rows, columns, left=0.05, right=1, wspace=0.15)
        panels: list[Axes] = []
        for index in range(len(self.plots)):
            sharing = {f"share{axis}": panels[0] for axis in self.shared if panels}
            panels.append(figure.add_subplot(grid[index], **sharing))
        for index, (plot, ax) in enumerate(zip(self.plots, panels, strict=True)):
            plot(results, ax=ax)
            ax.set_gid(f"{self.name}-panel{index}")
            ax.yaxis.set_gid(f"{self.name}-rows{index}")
            if self._borrows_labels(index):
                ax.set_ylabel("")
                ax.tick_params(labelleft=False)
        across = style.characters_across(panels[0])
        for ax in panels:
            ax.set_xlabel(_wrapped(ax.get_xlabel(), across))
            ax.set_ylabel(_wrapped(ax.get_ylabel(), round(13 * self.row_height)))
        for first in range(0, len(panels), columns):
            row = panels[first : first + columns]
            legend = max(map(style.legend_height, row))
            for ax in row:
                ax.set_title(ax.get_title(), pad=legend + 6)
            lines = max(bool(ax.get_title()) + ax.get_xlabel().count("\n") for ax in row)
            figure.set_figheight(figure.get_figheight() + (legend + 13 * lines) / 72)
        return panels

    def _borrows_labels(self, index: int) -> bool:
        """Return whether a panel leaves the labels of its y axis to the first in its row."""
        return "y" in self.shared and index % self.columns > 0

    def _box(self, panels: Sequence[Axes], index: int) -> Panel:
        """Measure a panel, with room on its left for any labels that it borrows."""
        renderer, ax = RendererSVG(1, 1, io.StringIO()), panels[index]
        box, lender, shift = ax.get_tightbbox(renderer, for_layout_only=True), None, 0.0
        assert box is not None
        texts = [text for text in (ax.title, ax.xaxis.label, ax.yaxis.label) if text.get_text()]
        box = Bbox.union([box, *(text.get_window_extent(renderer) for text in texts)])
        if self._borrows_labels(index):
            lender = index - index % self.columns
            shift = ax.bbox.x0 - panels[lender].bbox.x0
            box = Bbox.union([box, Bbox.from_bounds(shift, box.y0, 0, 0)])
        box = box.padded(3)
        lengths = box.x0, ax.figure.bbox.height - box.y1, box.width, box.height
        left, top, width, height = (round(length, 1) for length in lengths)
        return Panel(left, top, width, height, lender, round(shift, 2))


def _wrapped(label: str, width: int) -> str:
    """Break a label that is longer than `width` characters, first before a bracket."""
    if len(label) <= width:
        return label
    return "\n".join(textwrap.fill(part, width) for part in label.replace(" (", "\n(", 1).splitlines())
