"""Suspect subjects as a whole: a scan or a row in other units, or one that resembles no other."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.io.suspects.base import FEWEST_VALUES, Gravity, Suspect, gap_to, ordinary_part, spelled

FEWEST_FEATURES = 5
OTHER_UNITS = 5
"""A ratio to the usual values that no brain reaches."""
UNLIKE, WHOLLY_UNLIKE = 3, 10
"""A subject's median distance from the usual values, in standard deviations. It is ordinarily 0.7."""
_SKETCHED = 4096
_APART_IN_LOGS = 3
_WILD_VOXEL = _TWO_SCALES = 20


class Sketches:
    """Enough of each scan to compare it with the others: a fixed sample of its values, and its peak."""

    def __init__(self, scans: Iterable[Array] = ()) -> None:
        self._samples: list[Array] = []
        self._peaks: list[float] = []
        for values in scans:
            self.add(values)

    def __len__(self) -> int:
        return len(self._peaks)

    def add(self, values: Array) -> Array:
        """Sketch a scan, and hand it on."""
        self._samples.append(values.take(_sketched(len(values))).astype(np.float32))
        self._peaks.append(max(np.fmax.reduce(values), -np.fmin.reduce(values)))
        return values

    def suspects(self, subjects: Array, noun: str = "the image") -> list[Suspect]:
        if len(subjects) <= FEWEST_VALUES:
            return []
        samples = np.array(self._samples)
        samples = samples[:, np.isfinite(samples).all(axis=0)]
        levels = np.median(np.abs(samples), axis=0)
        found = in_rows(samples[:, levels > 0.1 * levels.max(initial=0)], subjects, noun)
        named = {suspect.subjects for suspect in found}
        peaks = np.array(self._peaks, float)
        usual = np.median(peaks)
        return found + [
            Suspect(
                (subjects[row],),
                f"{noun} reaches {spelled(peaks[row])}",
                f"the others peak near {spelled(usual)}",
                Gravity.UNUSUAL,
            )
            for row in np.flatnonzero(_stands_apart(peaks) & (peaks > _WILD_VOXEL * usual))
            if (subjects[row],) not in named
        ]


def in_rows(values: Array, subjects: Array, noun: str) -> list[Suspect]:
    """The subjects who are odd in most of their features. `noun` is what to call a row."""
    centre = np.median(values, axis=0)
    deviations = np.abs(values - centre)
    spread, level = 1.4826 * np.median(deviations, axis=0), np.median(np.abs(values), axis=0)
    varies = (spread > 0) & (level > 0)
    if varies.sum() < FEWEST_FEATURES or len(values) <= FEWEST_VALUES:
        return []
    ratios = np.median(np.abs(values[:, varies]) / level[varies], axis=1).astype(float)
    distances = np.median(deviations[:, varies] / spread[varies], axis=1).astype(float)
    # Among few features that are centred on zero, all of one subject's can be small by chance.
    has_level = np.median(level[varies] / spread[varies]) > 1.5 or varies.sum() >= 100
    is_scaled = _stands_apart(ratios) & ((ratios > OTHER_UNITS) | (has_level & (ratios < 1 / OTHER_UNITS)))
    if (is_minority := _smaller_of_two_scales(ratios)).any():
        is_scaled, ratios = is_scaled | is_minority, ratios / np.median(ratios[~is_minority])
    is_unlike = _stands_apart(distances) & (distances > UNLIKE)
    if is_unlike.sum() > max(2, 0.05 * len(values)):  # a site of their own, which is for the audit to find
        is_unlike &= distances > 10 * WHOLLY_UNLIKE
    return [
        other_units(subjects[row], noun, ratios[row])
        if is_scaled[row]
        else unlike(subjects[row], noun, distances[row])
        for row in np.flatnonzero(is_scaled | is_unlike)
    ]


def other_units(subject: str, noun: str, ratio: float) -> Suspect:
    what = f"{noun} holds about {spelled(float(f'{ratio:.2g}'))} times the usual values"
    return Suspect((subject,), what, "it may be in other units", Gravity.DECISIVE)


def unlike(subject: str, noun: str, distance: float) -> Suspect:
    what = f"{noun} is typically {spelled(round(distance))} standard deviations from the usual values"
    gravity = Gravity.DECISIVE if distance > WHOLLY_UNLIKE else Gravity.UNUSUAL
    return Suspect((subject,), what, "it may be another measure, or processed otherwise", gravity)


def _smaller_of_two_scales(ratios: Array) -> Array:
    """Where as much as half of a cohort is in other units, nobody stands apart from a majority."""
    logs = np.sort(np.log(np.clip(ratios, 1e-30, 1e300)))
    cut = int(np.diff(logs).argmax()) + 1
    gap, widest = logs[cut] - logs[cut - 1], max(np.ptp(logs[:cut]), np.ptp(logs[cut:]))
    if min(cut, len(logs) - cut) < len(logs) / 4 or gap < max(np.log(_TWO_SCALES), 2 * widest):
        return np.zeros(len(ratios), bool)
    is_above = ratios > np.exp(logs[cut] - gap / 2)
    return is_above if 2 * cut >= len(logs) else ~is_above


def _stands_apart(sizes: Array) -> Array:
    logs = np.log(np.clip(sizes, 1e-30, 1e300))
    ordinary = ordinary_part(np.unique(logs), lambda value, rest: gap_to(value, rest) > _APART_IN_LOGS)
    return (logs < ordinary[0]) | (logs > ordinary[-1])


@cache
def _sketched(size: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(size, min(size, _SKETCHED), replace=False))
