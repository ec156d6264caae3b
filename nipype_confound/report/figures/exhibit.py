"""A report's figure, and how it becomes an SVG file."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

_WIDE, _NARROW = 9.6, 6.8
_LOOK = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.titleweight": "bold",
    "svg.fonttype": "none",  # text stays text: quick to write, editable, and in any script
    "svg.hashsalt": "nipype_confound",
}

Plot = Callable[..., Axes]


@dataclass(frozen=True)
class Exhibit:
    """A figure of one or more panels, each drawn by ``plot(results, ax=ax)``."""

    name: str
    caption: str
    plots: Sequence[Plot]
    row_height: float
    columns: int = 2
    shared: str = "y"
    """The axes that the panels have in common."""

    def figure(self, results: Any) -> Figure:
        columns = min(self.columns, len(self.plots))
        rows = -(-len(self.plots) // columns)
        figure = Figure((_WIDE if columns > 1 else _NARROW, rows * self.row_height), dpi=72)
        FigureCanvasSVG(figure)
        grid = figure.subplots(
            rows, columns, sharex="x" in self.shared, sharey="y" in self.shared, squeeze=False
        )
        for index, ax in enumerate(grid.flat):
            if index >= len(self.plots):
                ax.remove()
                continue
            self.plots[index](results, ax=ax)
            if "x" in self.shared:
                ax.tick_params(labelbottom=True)
            if index % columns:
                ax.set_ylabel("")
                ax.tick_params(labelleft=False)
        figure.tight_layout()
        return figure

    def svg(self, results: Any) -> bytes:
        return _svg(lambda: self.figure(results))


@dataclass(frozen=True)
class Drawing:
    """A figure that lays itself out: ``draw(results, figure)`` fills an empty one of `size` inches."""

    name: str
    caption: str
    draw: Callable[[Any, Figure], object]
    size: tuple[float, float]

    def figure(self, results: Any) -> Figure:
        figure = Figure(self.size, dpi=72)
        FigureCanvasSVG(figure)
        self.draw(results, figure)
        return figure

    def svg(self, results: Any) -> bytes:
        return _svg(lambda: self.figure(results))


def _svg(figure: Callable[[], Figure]) -> bytes:
    """Drawn alike whatever the user's matplotlib settings."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        FigureCanvasSVG(figure()).print_svg(file := io.BytesIO(), metadata={"Date": None})
    return file.getvalue()
