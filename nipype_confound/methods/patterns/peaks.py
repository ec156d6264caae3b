"""The places where a map is strongest, one for each hill."""

from collections.abc import Callable

import numpy as np

from nipype_confound.methods.sample.cohort import Array

_MOST_CANDIDATES = 20_000
APART_MM = 8


def strongest(values: Array, most: int) -> Array:
    """The positions of the largest absolute values, largest first. Zero and NaN never count."""
    strength = np.nan_to_num(np.abs(values))
    kept = np.flatnonzero(strength)
    if len(kept) > most:
        kept = kept[strength[kept] >= np.partition(strength[kept], -most)[-most]]
    return kept[np.argsort(-strength[kept], kind="stable")[:most]]


def local_peaks(
    values: Array, neighbours: Callable[[Array], Array], places: Callable[[Array], Array], most: int
) -> Array:
    """The positions of the strongest maxima and minima, each at least 8 mm from any stronger one of its sign.

    For some positions, `neighbours` gives a row of those that touch each, with -1 for none, and `places`
    gives their coordinates.
    """
    candidates = strongest(values, _MOST_CANDIDATES)
    around, signs = neighbours(candidates), np.sign(values[candidates])
    is_higher = (around >= 0) & (values[around] * signs[:, None] > np.abs(values[candidates])[:, None])
    is_peak = ~is_higher.any(axis=1)
    candidates, signs = candidates[is_peak], signs[is_peak]
    millimetres, peaks = places(candidates), list[int]()
    while len(candidates) and len(peaks) < most:
        peaks.append(candidates[0])
        is_apart = (np.linalg.norm(millimetres - millimetres[0], axis=1) >= APART_MM) | (signs != signs[0])
        candidates, millimetres, signs = candidates[is_apart], millimetres[is_apart], signs[is_apart]
    return np.array(peaks, int)
