"""What the figures share: colours in light and dark, axes, legends, and text that stays text."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.encoding import binned
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.wording import printable

_PALETTE = (
    *("#222222", "#CC6677", "#882255", "#44AA99", "#AA4499", "#DDCC77", "#88CCEE", "#117733", "#999933"),
    *("#332288", "#EE7733", "#0077BB", "#CC3311", "#777777"),
)
"""Black, then Paul Tol's muted and vibrant schemes, which are made for colour-blind readers."""
_MARKERS = "os^DvX<P>h*pd"
COLOURS = {name: _PALETTE[strategy.place % len(_PALETTE)] for name, strategy in STRATEGIES.items()}
LEVEL_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's colours, for whatever is not a strategy."""
HIGHLIGHT = "#EDF2F7"
"""Behind the recommended strategy's row."""
DARK_MODE = {
    "#ffffff": "#16181c",
    "#000000": "#e4e6ea",
    "#222222": "#e4e6ea",
    "#333333": "#d0d3d8",
    "#4c4c4c": "#b9bdc4",
    "#e6e6e6": "#33373e",
    "#edf2f7": "#252c36",
    "#882255": "#e07aae",
    "#aa4499": "#d583c8",
    "#117733": "#4cc173",
    "#332288": "#9d8ff0",
    "#0072b2": "#4aaae6",
    "#0077bb": "#4aaae6",
}
"""What a dark page shows in place of the colours that would vanish on it, or glare."""

GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
CHANCE: dict[str, Any] = {**GUIDE, "linestyle": (0, (4, 2)), "linewidth": 1}
MOST_ROWS = 30
SMALL = 8
"""Points, for legends and notes. Nothing is smaller."""
MOST_POINTS, _EXTREMES = 1500, 5
_MOST_BINS = 5
_DIGIT = 0.64
"""The width of a digit in the widest of the usual fonts, as a share of the font's size."""
_CHARACTER = 5.0
"""Points. The usual width of a character in a label."""


def strategy_styles(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Give each strategy or model its colour and marker.

    Parameters
    ----------
    names : sequence of str
        A declared strategy always has the same ones, and other names take what is left.

    Returns
    -------
    dict
        From each name to its colour and marker.
    """
    taken = {STRATEGIES[name].place for name in names if name in STRATEGIES}
    spare = cycle([place for place in range(len(_PALETTE)) if place not in taken] or [0])
    places = {name: STRATEGIES[name].place if name in STRATEGIES else next(spare) for name in names}
    return {n: (_PALETTE[at % len(_PALETTE)], _MARKERS[at % len(_MARKERS)]) for n, at in places.items()}


def prepare_axes(ax: Axes | None, height: float = 3.6) -> Axes:
    """Give a panel the frame and ticks that all our figures have.

    Parameters
    ----------
    ax : matplotlib.axes.Axes or None
        The caller's axes, or None for those of a new pyplot figure.
    height : float, default=3.6
        The new figure's height in inches.

    Returns
    -------
    matplotlib.axes.Axes
        The panel.
    """
    if ax is None:
        from matplotlib import pyplot  # only here, because it chooses a backend

        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if axis.isDefault_majloc:
            axis.set_major_locator(_SpacedLocator(_MOST_BINS, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(_TickFormatter())
    return ax


class _SpacedLocator(MaxNLocator):
    """Place round ticks within the view: on an x axis, only as many as leave a gap between their labels."""

    def __call__(self) -> Any:
        axis: Any = self.axis
        start, end = sorted(axis.get_view_interval())
        if axis.axis_name == "y":
            return self._within(start, end)
        size = axis.majorTicks[0].label1.get_fontsize()
        width = axis.axes.bbox.width * 72 / axis.axes.figure.dpi
        self.set_params(nbins=min(max(int(1 + width / (5.5 * size)), 2), _MOST_BINS))
        if len(ticks := self._within(start, end)) < 2:
            return ticks
        longest = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
        spacing = width * (ticks[1] - ticks[0]) / (end - start)
        stride = int(_DIGIT * size * (longest + 1) / spacing) + 1
        return ticks[np.abs(ticks).argmin() % stride :: stride]  # 0 stays, if it is there

    def _within(self, start: float, end: float) -> Array:
        ticks, slack = np.asarray(self.tick_values(start, end)), 1e-9 * (end - start)
        return ticks[(start - slack <= ticks) & (ticks <= end + slack)]


class _TickFormatter(ScalarFormatter):
    """Write a power of ten in each tick's label, since in the corner it would run into the axis label."""

    def __init__(self) -> None:
        super().__init__(useOffset=False, useMathText=False)
        self.set_powerlimits((-4, 5))

    def __call__(self, x: float, pos: int | None = None) -> str:
        power = super().get_offset().removeprefix("1")
        return "0" if power and x == 0 else super().__call__(x, pos) + power

    def format_ticks(self, values: Any) -> list[str]:
        """A lone 0 says nothing of the scale, and would get as many decimals as the view needs."""
        return ["0"] if list(values) == [0] else super().format_ticks(values)

    def get_offset(self) -> str:
        return ""


def characters_across(ax: Axes) -> int:
    """Estimate, before the figure is laid out, how many characters will fit across a panel.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel, whose row labels will take some of its width.

    Returns
    -------
    int
        At least 12.
    """
    labels = ax.yaxis.get_major_formatter().format_ticks(list(ax.get_yticks()))
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    n_sharing = len(ax.get_shared_y_axes().get_siblings(ax))
    return max(int(ax.bbox.width * 72 / ax.figure.dpi / _CHARACTER - longest / n_sharing), 12)


def legend_height(ax: Axes) -> float:
    """Measure a panel's legend.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.

    Returns
    -------
    float
        The height in points, or 0 without a legend.
    """
    drawn = ax.get_legend()
    return drawn.get_window_extent().height * 72 / ax.figure.dpi if drawn else 0.0


def rows_height(n_rows: float) -> float:
    """Find the height of a figure of labelled rows.

    Parameters
    ----------
    n_rows : float
        The number of rows.

    Returns
    -------
    float
        Inches.
    """
    return 0.7 + 0.2 * max(n_rows, 3)


def plain_label(text: object, longest: int = 40) -> str:
    """Make the user's text a label that is not read as mathematics, and leaves room for the data.

    Parameters
    ----------
    text : object
        A name from the user's data.
    longest : int, default=40
        Beyond this many characters, the middle is cut out.

    Returns
    -------
    str
        The label.
    """
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def row_label(text: object) -> str:
    """Make a `plain_label` short enough to stand beside a row.

    Parameters
    ----------
    text : object
        A name from the user's data.

    Returns
    -------
    str
        The label.
    """
    return plain_label(text, 26)


def short_label(text: object) -> str:
    """Make a `plain_label` short enough for the axis of a small panel.

    Parameters
    ----------
    text : object
        A name from the user's data.

    Returns
    -------
    str
        The label.
    """
    return plain_label(text, 20)


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the rows 0, 1, 2 and so on, from the top down.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    labels : sequence of str
        One for each row.
    """
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend_above(ax: Axes, handles: Sequence[Artist]) -> Axes:
    """Add a legend above a panel, where it hides nothing, in as many columns as fit.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    handles : sequence of matplotlib.artist.Artist
        The entries, each with its label.

    Returns
    -------
    matplotlib.axes.Axes
        The panel.
    """
    labels = [str(handle.get_label()) for handle in handles]
    widths, room = np.array([0.85 * len(label) + 4.5 for label in labels]), characters_across(ax)
    fitting = (n for n in range(len(labels), 1, -1) if sum(map(max, np.array_split(widths, n))) <= room)
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    place |= {"handlelength": 1.6, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.3}
    ax.legend(handles, labels, ncols=next(fitting, 1), frameon=False, fontsize=SMALL, **place)
    if ax.get_title():
        ax.set_title(ax.get_title(), pad=legend_height(ax) + 6)
    return ax


def label_columns(ax: Axes, labels: Sequence[str]) -> None:
    """Name the columns 0, 1, 2 and so on, at a slant if the names would touch.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    labels : sequence of str
        One for each column.
    """
    room = characters_across(ax) / len(labels)
    ax.set_xticks(range(len(labels)), labels)
    if max(map(len, labels)) + 1 > room:
        for label in ax.get_xticklabels():
            label.set(rotation=45 if room > 3 else 90, ha="right", va="center", rotation_mode="anchor")


def level_styles() -> Iterator[dict[str, Any]]:
    """Cycle through styles for levels. Markers differ as well as colours, for printing in grey.

    Returns
    -------
    iterator of dict
        Keywords for `matplotlib.axes.Axes.plot`, without end.
    """
    pairs = zip(cycle(LEVEL_COLOURS), cycle("os^DvPX"))
    return ({"color": colour, "marker": marker, "markersize": 4} for colour, marker in pairs)


def scatter_subjects(ax: Axes, x: Array, y: Array, **style: Any) -> Artist:
    """Draw a dot for each subject or, beyond `MOST_POINTS`, for a random sample and the extremes of `y`.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    x, y : ndarray of shape (n_subjects,)
        The dots' places.
    **style : object
        Keywords for `matplotlib.axes.Axes.plot`.

    Returns
    -------
    matplotlib.artist.Artist
        The dots, for a legend.
    """
    kept = _thinned(y)
    style = {**style, "markersize": 3.5, "markeredgewidth": 0, "alpha": 0.65}
    return ax.plot(x[kept], y[kept], linestyle="none", **style)[0]


def scatter_by_level(
    ax: Axes, x: Array, y: Array, confound: Variable, rows: Array, colour: str
) -> list[Artist]:
    """Draw subjects as `scatter_subjects` does, coloured by their level of a confound.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The panel.
    x, y : ndarray of shape (n_subjects,)
        The dots' places.
    confound : Variable
        Of the whole cohort. A continuous one is cut in two.
    rows : ndarray of shape (n_subjects,)
        Each dot's row in the cohort.
    colour : str
        For all the dots, if the levels are too many to tell apart.

    Returns
    -------
    list of matplotlib.artist.Artist
        An entry of a legend for each level, or none with one colour.
    """
    levels, kept = binned(confound, 2), _thinned(y)
    x, y, codes = x[kept], y[kept], levels.codes[rows[kept]]
    if len(levels.levels) > len(LEVEL_COLOURS):
        scatter_subjects(ax, x, y, color=colour, marker="o")
        return []
    return [
        scatter_subjects(
            ax, x[codes == code], y[codes == code], label=plain_label(f"{confound.name} {level}", 24), **style
        )
        for (code, level), style in zip(enumerate(levels.levels), level_styles(), strict=False)
    ]


def largest_levels(confound: Variable) -> Array:
    """Choose the levels that a figure has room for.

    Parameters
    ----------
    confound : Variable
        A categorical variable.

    Returns
    -------
    ndarray of int
        The codes of its `MOST_ROWS` largest levels, in their own order.
    """
    counts = np.bincount(confound.codes, minlength=len(confound.levels))
    return np.sort(np.argsort(-counts, kind="stable")[:MOST_ROWS])


def _thinned(values: Array) -> Array:
    """The positions of a random sample, and of the extremes, which a sample would hide."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    order = np.argsort(values)
    sample = np.random.default_rng(0).choice(order, MOST_POINTS - 2 * _EXTREMES, replace=False)
    return np.union1d(sample, np.r_[order[:_EXTREMES], order[-_EXTREMES:]])
