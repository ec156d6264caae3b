"""Options for the confounding power of Ferrari et al. (2019)."""

from dataclasses import dataclass

from nipype_confound.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class PowerOptions(Options):
    """confounding power"""

    compare: tuple[str, ...] = option(
        (),
        "the two levels or ranges to compare, as in site=NYU,UM_1 or age=:12,20: "
        "(default: the best-filled pair of levels; the lowest and highest thirds)",
        metavar="COL=A,B",
    )
    intervals: tuple[str, ...] = option(
        (),
        "two intervals of a continuous confound: the first one's start, their width and the gap between them",
        metavar="COL=START,WIDTH,DISTANCE",
    )
    balance_on: tuple[str, ...] = option(
        (), "confounds to match the compared subjects on, so that age is not mistaken for site", metavar="COL"
    )
    min_cell_size: int = option(
        10,
        "refuse a comparison if one class has fewer subjects than this at one level",
        kind=int,
        low=6,
        metavar="N",
    )
    max_cell_size: int = option(
        50, "the most subjects to draw for one class at one level", kind=int, low=6, metavar="N"
    )
    max_levels: int = option(
        5, "compare every pair among this many of the largest levels", kind=int, low=2, metavar="N"
    )
    draws: int = option(60, "random draws of the cells to average over", kind=int, low=10, metavar="N")
