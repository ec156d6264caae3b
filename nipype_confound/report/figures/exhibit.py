"""A report's figure, and how it becomes an SVG file. Each is drawn by one call on the results alone."""

import io
import json
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure

from nipype_confound.report.figures import layout

_LOOK = {
    "font.family": "DejaVu Sans",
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
_FONTS = "Arial, Helvetica, sans-serif"
"""What journals ask for. They are narrower than matplotlib's own font, by which the text was placed."""
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_TEXT = re.compile(r"(?<=>)([^<]*)(?=</text>)")
_NUMBERED_ID = re.compile(r' id="[A-Za-z][\w.]*_\d+"')
_SMOOTH = re.compile(r'<image [^>]*id="smooth-[^>]*>')
"""A picture, unlike a heat map, must not be drawn as blocks."""
_LONG_DECIMALS = re.compile(r"(\d\d\.\d\d)\d+")

Plot = Callable[..., Axes]


@dataclass(frozen=True)
class Exhibit:
    """A figure of one or more panels, each drawn by ``plot(results, ax=ax)``."""

    name: str
    caption: str
    """Its first sentence serves as the title."""
    plots: Sequence[Plot]
    row_height: float
    """In inches."""
    columns: int = 2
    shared: str = "y"
    """The axes that the panels have in common."""

    def draw(self, results: Any, figure: Figure) -> list[layout.Panel]:
        columns = min(self.columns, len(self.plots))
        panels = layout.empty_panels(figure, len(self.plots), columns, self.row_height, self.shared)
        for index, (plot, ax) in enumerate(zip(self.plots, panels, strict=True)):
            plot(results, ax=ax)
            ax.set_gid(f"{self.name}-panel{index}")
            ax.yaxis.set_gid(f"{self.name}-rows{index}")
        return layout.arrange(figure, panels, columns, "y" in self.shared, RendererSVG(1, 1, io.StringIO()))

    def svg(self, results: Any) -> bytes:
        return _svg(self.name, lambda figure: self.draw(results, figure))


@dataclass(frozen=True)
class Drawing:
    """A figure that lays itself out: ``draw(results, figure)`` fills an empty one of `size` inches."""

    name: str
    caption: str
    draw: Callable[[Any, Figure], object]
    size: tuple[float, float]

    def svg(self, results: Any) -> bytes:
        def whole(figure: Figure) -> list[layout.Panel]:
            figure.set_size_inches(self.size)
            self.draw(results, figure)
            return []

        return _svg(self.name, whole)


def _svg(name: str, draw: Callable[[Figure], list[layout.Panel]]) -> bytes:
    """Drawn alike whatever the user's matplotlib settings, and with IDs that no other figure has."""
    with matplotlib.style.context(["default", _LOOK, {"svg.hashsalt": name}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        canvas = FigureCanvasSVG(Figure(dpi=72))
        panels = draw(canvas.figure)
        canvas.print_svg(file := io.StringIO(), metadata=_NO_METADATA)
        is_interactive = matplotlib.is_interactive()
    # nilearn may have started a notebook's backend in there. Undoing its setting would hide later figures.
    matplotlib.interactive(is_interactive)
    text = file.getvalue()
    pieces = _TEXT.split(text[text.index("<svg") :])
    pieces[::2] = map(_tidied, pieces[::2])
    places = json.dumps([astuple(panel) for panel in panels]) if len(panels) > 1 else "[]"
    return "".join(pieces).replace("<svg", f'<svg data-panels="{_tidied(places)}"', 1).encode()


def _tidied(markup: str) -> str:
    """Without the indentation, IDs and digits that nothing needs, which are a third of the file."""
    markup = _LONG_DECIMALS.sub(r"\1", _NUMBERED_ID.sub("", markup))
    markup = _SMOOTH.sub(lambda found: re.sub(r' (id|style)="[^"]*"', "", found[0]), markup)
    return re.sub(r" *\n *", " ", markup).replace("> <", ">\n<").replace("'DejaVu Sans'", _FONTS)
