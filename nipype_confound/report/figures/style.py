"""What the figures share: colours, axes, and text that stays text."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import binned
from nipype_confound.options.strategies import STRATEGIES
from nipype_confound.report.wording import printable

_PALETTE = (
    *("#222222", "#CC6677", "#882255", "#44AA99", "#AA4499", "#DDCC77", "#88CCEE", "#117733", "#999933"),
    *("#332288", "#EE7733", "#0077BB", "#CC3311", "#777777"),
)
"""Black, then Paul Tol's muted and vibrant schemes, which are made for colour-blind readers."""
COLOURS, MARKERS = (
    {name: styles[strategy.place % len(styles)] for name, strategy in STRATEGIES.items()}
    for styles in (_PALETTE, "os^DvX<P>h*pd")
)
LEVEL_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's colours, for whatever is not a strategy."""
GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
MOST_ROWS = 30
MOST_POINTS, _EXTREMES = 1500, 5


def axes(ax: Axes | None, height: float = 3.6) -> Axes:
    """The caller's axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot  # only here, because it chooses a backend

        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def height_of(n_rows: float) -> float:
    """Inches for a figure of labelled rows."""
    return 1.1 + 0.26 * max(n_rows, 3)


def literal(text: object, longest: int = 40) -> str:
    """A user's text as a label: not read as mathematics, and short enough to leave room for the data."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def axis_name(text: object) -> str:
    """A user's text, short enough for the axis of a small panel."""
    return literal(text, 20)


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name the rows 0, 1, 2 and so on, from the top down."""
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend(ax: Axes, handles: Sequence[Artist], *, above: bool = False) -> Axes:
    """A legend outside the axes, where it hides nothing. Two or three short entries fit `above`."""
    place: dict[str, Any] = (
        {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": len(handles), "borderaxespad": 0}
        if above
        else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    )
    labels = [str(handle.get_label()) for handle in handles]
    ax.legend(handles, labels, frameon=False, fontsize="small", handletextpad=0.4, columnspacing=1, **place)
    return ax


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
        dots(ax, x[codes == code], y[codes == code], label=literal(f"{confound.name} {level}"), **style)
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
