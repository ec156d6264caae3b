"""What the figures share: colours, axes, and text that stays text."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter, MaxNLocator

from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import binned
from nipype_confound.report.palette import COLOURS as COLOURS
from nipype_confound.report.palette import LEVEL_COLOURS as LEVEL_COLOURS
from nipype_confound.report.wording import printable

GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
CHANCE: dict[str, Any] = {**GUIDE, "linestyle": (0, (4, 2)), "linewidth": 1}
MOST_ROWS = 30
OVERHANG = 12
"""Points by which a tick label may pass the end of its axis."""
SMALL = 8
"""Points, for legends and notes. Nothing is smaller."""
MOST_POINTS, _EXTREMES = 1500, 5


def axes(ax: Axes | None, height: float = 3.6) -> Axes:
    """The caller's axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot  # only here, because it chooses a backend

        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.isDefault_majloc:
            axis.set(major_locator=_Uncrowded(), major_formatter=_Numbers())
    return ax


def text_width(text: str, font: FontProperties) -> float:
    """In points, with no renderer at hand."""
    return (
        sum(map(_letter_width, text))
        * font.get_size_in_points()
        * (1.13 if font.get_weight() == "bold" else 1)
    )


@cache
def _letter_width(letter: str) -> float:
    """As a share of the font's size. Scripts that the font lacks are square."""
    if ord(letter) >= 0x2E80:
        return 1.0
    font = FontProperties(family="DejaVu Sans", size=1)
    between, ends = (
        text_to_path.get_text_width_height_descent(t, font, False)[0] for t in (f"|{letter}|", "||")
    )
    return between - ends


class _Numbers(Formatter):
    """Each label is the whole number, with no offset or factor to be found in a corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        spellings = f"{x:,.12g}", np.format_float_scientific(x, 11, trim="-", exp_digits=1).replace("+", "")
        return self.fix_minus(spellings[1] if abs(x) >= 1e6 else spellings[0])

    def format_ticks(self, values: Any) -> list[str]:
        step = abs(values[1] - values[0]) if len(values) > 1 else 0
        if not 1e-5 < step < 1e6:
            return [self(value) for value in values]
        decimals = len(f"{step:.8f}".rstrip("0").partition(".")[2])
        return [self.fix_minus(f"{round(value, decimals) + 0:,.{decimals}f}") for value in values]


class _Uncrowded(MaxNLocator):
    """As many round ticks as leave a gap between their labels, however long those are."""

    def __init__(self) -> None:
        super().__init__(steps=[1, 2, 2.5, 5, 10])

    def __call__(self) -> Any:
        axis: Any = self.axis
        (start, end), is_x = axis.get_view_interval(), axis.axis_name == "x"
        length = axis.axes.bbox.size[0 if is_x else 1] * 72 / axis.axes.figure.dpi
        font = axis.majorTicks[0].label1.get_fontproperties()
        size = font.get_size_in_points()
        self.set_params(nbins=int(np.clip(length / (3 * size), 2, 6)))
        ticks = self.tick_values(start, end)
        labels = axis.get_major_formatter().format_ticks(ticks)
        needed = max(text_width(label, font) for label in labels) if is_x else size
        places, inset = (ticks - start) / (end - start) * length, max(needed / 2 - OVERHANG, -1e-6)
        inside = ticks[(inset <= places) & (places <= length - inset)]
        if not len(inside):
            return ticks[np.abs(places - length / 2).argmin(keepdims=True)]
        stride = int((needed + size) // abs(places[1] - places[0])) + 1
        return inside[np.abs(inside).argmin() % stride :: stride]  # 0 stays, if it is there


def height_of(n_rows: float) -> float:
    """Inches for a figure of labelled rows."""
    return 0.7 + 0.2 * max(n_rows, 3)


def literal(text: object, longest: int = 40) -> str:
    """A user's text as a label: not read as mathematics, and short enough to leave room for the data."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def row_name(text: object) -> str:
    """A user's text, short enough to stand beside a row."""
    return literal(text, 26)


def axis_name(text: object) -> str:
    """A user's text, short enough for the axis of a small panel."""
    return literal(text, 20)


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the rows 0, 1, 2 and so on, from the top down."""
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend(ax: Axes, handles: Sequence[Artist], *, above: bool = True) -> Axes:
    """A legend `above` the axes, where it hides nothing, in as many columns as fit; or else at top left."""
    labels, font = [str(handle.get_label()) for handle in handles], FontProperties(size=SMALL)
    widths = np.array([text_width(label, font) + 3 * SMALL for label in labels])
    room = ax.bbox.width * 72 / ax.figure.dpi
    fitting = (
        n for n in range(len(labels), 1, -1) if sum(map(max, np.array_split(widths, n))) <= room + SMALL
    )
    place: dict[str, Any] = {"loc": "upper left"}
    if above:
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": next(fitting, 1), "borderaxespad": 0}
    place |= {"handlelength": 1.6, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.3}
    ax.legend(handles, labels, frameon=False, fontsize=SMALL, **place)
    if above and ax.get_title():
        rows = -(-len(labels) // place["ncols"])
        ax.set_title(ax.get_title(), pad=8 + 1.4 * SMALL * rows)
    return ax


def label_columns(ax: Axes, labels: Sequence[str]) -> None:
    """Name the columns 0, 1, 2 and so on, at a slant if they would touch."""
    font = ax.xaxis.majorTicks[0].label1.get_fontproperties()
    room = 0.8 * ax.bbox.width * 72 / ax.figure.dpi / len(labels)
    is_crowded = max(text_width(label, font) for label in labels) > room
    slant: dict[str, Any] = {
        "rotation": 45 if room > 16 else 90,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    ax.set_xticks(range(len(labels)), labels, **slant if is_crowded else {})


def level_styles() -> Iterator[dict[str, Any]]:
    """Markers differ as well as colours, so that a figure survives printing in grey."""
    pairs = zip(cycle(LEVEL_COLOURS), cycle("os^DvPX"))
    return ({"color": colour, "marker": marker, "markersize": 4} for colour, marker in pairs)


def dots(ax: Axes, x: Array, y: Array, **style: Any) -> Artist:
    """A scatter of subjects, thinned where there are thousands."""
    kept = _thinned(y)
    style = {**style, "markersize": 3.5, "markeredgewidth": 0, "alpha": 0.65}
    return ax.plot(x[kept], y[kept], linestyle="none", **style)[0]


def dots_by_level(ax: Axes, x: Array, y: Array, confound: Variable, rows: Array, colour: str) -> list[Artist]:
    """Dots coloured by the `rows`' levels of a confound; in one `colour` if it has too many to tell apart."""
    levels, kept = binned(confound, 2), _thinned(y)
    x, y, codes = x[kept], y[kept], levels.codes[rows[kept]]
    if len(levels.levels) > len(LEVEL_COLOURS):
        dots(ax, x, y, color=colour, marker="o")
        return []
    return [
        dots(ax, x[codes == code], y[codes == code], label=literal(f"{confound.name} {level}", 24), **style)
        for (code, level), style in zip(enumerate(levels.levels), level_styles(), strict=False)
    ]


def largest_levels(confound: Variable) -> Array:
    """The codes of the levels that a figure has room for, in their own order."""
    counts = np.bincount(confound.codes, minlength=len(confound.levels))
    return np.sort(np.argsort(-counts, kind="stable")[:MOST_ROWS])


def _thinned(values: Array) -> Array:
    """The positions of a random sample, and of the extremes, which a sample would hide."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    order = np.argsort(values)
    sample = np.random.default_rng(0).choice(order, MOST_POINTS - 2 * _EXTREMES, replace=False)
    return np.union1d(sample, np.r_[order[:_EXTREMES], order[-_EXTREMES:]])
