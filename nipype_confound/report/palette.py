"""The colours of figures and tables, in light and in dark. Nothing here imports matplotlib."""

from collections.abc import Sequence
from itertools import cycle

from nipype_confound.options.strategies import STRATEGIES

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
IN_THE_DARK = {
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


def looks(names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each name's colour and marker. A declared strategy always has its own; others take what is left."""
    taken = {STRATEGIES[name].place for name in names if name in STRATEGIES}
    spare = cycle([place for place in range(len(_PALETTE)) if place not in taken] or [0])
    places = {name: STRATEGIES[name].place if name in STRATEGIES else next(spare) for name in names}
    return {n: (_PALETTE[at % len(_PALETTE)], _MARKERS[at % len(_MARKERS)]) for n, at in places.items()}
