"""What a suspect value is, and the test that they share: a gap that nothing else in the sample bridges."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from nipype_confound.data.cohort import Array

FEWEST_VALUES = 8
"""The distinct values that it takes to say what is ordinary."""
_LARGEST_MINORITY = 0.45


class Gravity(IntEnum):
    UNUSUAL = 1
    """Could be real. It is named, and always used."""
    IMPOSSIBLE = 2
    """No measurement, and so a missing value: its subject is left out, unless the outliers are kept."""
    DECISIVE = 3
    """Would decide the result, or may as well be missing as real, so the user must choose."""


@dataclass(frozen=True, eq=False)
class Suspect:
    """One oddity, of one or more subjects."""

    subjects: tuple[str, ...]
    what: str
    """Such as ``'age' is 1965``."""
    why: str
    """Such as ``its other values run from 21 to 80``."""
    gravity: Gravity
    code: float | None = None
    """The value, if it may stand for a missing one."""


def spelled(number: float) -> str:
    """
    >>> spelled(1965.0), spelled(2.47613), spelled(4.3e15)
    ('1965', '2.476', '4.3e+15')
    """
    return f"{number:.0f}" if 1000 <= abs(number) < 1e9 else f"{number:z.4g}"


def span(values: Array) -> str:
    return f"{spelled(values.min())} to {spelled(values.max())}"


def ordinary_part(distinct: Array, is_apart: Callable[[float, Array], bool]) -> Array:
    """Of sorted distinct values, the majority in the middle, up to the first gap on either side.

    ``is_apart(value, rest)`` judges a gap. Counting each value once keeps a ceiling, or a measure that
    is mostly zero, from making its other values look remote.
    """
    size, gaps = len(distinct), np.diff(distinct)
    if size <= FEWEST_VALUES:
        return distinct
    half = size // 2
    narrowest = (distinct[half:] - distinct[: size - half]).min()
    cuts = np.flatnonzero(gaps > narrowest) + 1
    most = min(int(_LARGEST_MINORITY * size), size - FEWEST_VALUES)
    lows, highs = cuts[cuts <= most], cuts[cuts >= size - most]

    def high_end(start: int) -> int:
        return next((cut for cut in highs if _is_cut(distinct[cut], distinct[start:cut], is_apart)), size)

    def low_end(stop: int) -> int:
        return next(
            (cut for cut in lows[::-1] if _is_cut(distinct[cut - 1], distinct[cut:stop], is_apart)), 0
        )

    # Remote values on one side would hide those on the other, so the first look leaves out a whole tail.
    start = low_end(high_end(lows[-1] if len(lows) else 0))
    start = low_end(high_end(start))
    return distinct[start : high_end(start)]


def _is_cut(value: float, rest: Array, is_apart: Callable[[float, Array], bool]) -> bool:
    return len(rest) >= FEWEST_VALUES and is_apart(value, rest)


def gap_to(value: float, rest: Array) -> float:
    """How far a value lies beyond the sorted `rest`, in their standard deviations."""
    return float(max(value - rest[-1], rest[0] - value) / rest.std())
