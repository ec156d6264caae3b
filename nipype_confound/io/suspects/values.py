"""Suspect cells of a column: codes for a missing value, zeros for an absent region, and remote numbers."""

import re
from collections.abc import Iterator

import numpy as np

from nipype_confound.io.suspects.base import (
    FEWEST_VALUES,
    Gravity,
    Suspect,
    gap_to,
    ordinary_part,
    span,
    spelled,
)
from nipype_confound.methods.sample.cohort import Array

_NEGATIVE_CODES = (*range(-11, 0), -66, -77, -88, -97, -98, -99, -121, -818)
_HIGH_CODES = (9, 77, 88, 97, 98, 99, 555, 666, 777, 888, 995, 996, 997, 998, 999, 7777, 8888, 9998, 9999)
CODES = frozenset(_NEGATIVE_CODES + _HIGH_CODES)
_THICKNESS = re.compile(r"thick(?!.{0,4}(std|sd|var))", re.IGNORECASE)
_REMOTE, _REMOTE_IN_LOGS = 10, 4
"""Gaps, in standard deviations of the other values. A skewed measure's tail passes the first only."""
DECISIVE, ALWAYS_DECISIVE = 20, 100
_FEW = 0.05


def in_variable(name: str, values: Array, subjects: Array) -> list[Suspect]:
    """The suspects in a target or a confound that is a quantity."""
    return list(_Column(name, values, subjects, n_features=0).suspects())


def in_features(names: Array, values: Array, subjects: Array) -> list[Suspect]:
    """The suspects among subject x feature values."""
    return [
        suspect
        for name, column in zip(names, values.T, strict=True)
        for suspect in _Column(str(name), column, subjects, len(names)).suspects()
    ]


def is_thickness(name: str) -> bool:
    return bool(_THICKNESS.search(name))


class _Column:
    """`n_features` is 0 for a target or a confound, which has no others to dilute it."""

    def __init__(self, name: str, values: Array, subjects: Array, n_features: int) -> None:
        self.name, self.values, self.subjects, self.n_features = name, values, subjects, n_features

    def suspects(self) -> Iterator[Suspect]:
        distinct = np.unique(self.values[np.isfinite(self.values)]).astype(float)
        if len(distinct) < 3:
            return
        codes = self._codes(distinct)
        measured = distinct[~np.isin(distinct, list(codes))] if codes else distinct
        ordinary = ordinary_part(measured, _is_remote)
        remote = measured[(measured < ordinary[0]) | (measured > ordinary[-1])]
        if ordinary[0] == 0 and self._is_absence(ordinary[1:]):
            ordinary, remote = ordinary[1:], np.append(remote, 0)
        if not codes and not len(remote):
            return
        usual = self.values[(self.values >= ordinary[0]) & (self.values <= ordinary[-1])]
        n_remote = int(np.isin(self.values, remote).sum())
        is_coded = np.isin(self.values, [code for code, is_clear in codes.items() if is_clear])
        # Codes that hold half of a variable's variance decide its result, however near they lie.
        codes_decide = not self.n_features and np.append(usual, self.values[is_coded]).var() > 2 * usual.var()
        for code, is_clear in codes.items():
            decides = is_clear and (codes_decide or self._decides(code, ordinary, 1))
            gravity = Gravity.DECISIVE if decides else Gravity.IMPOSSIBLE if is_clear else Gravity.UNUSUAL
            yield self._suspect(code, ordinary, gravity, is_code=True)
        for value in remote:
            if self._decides(value, ordinary, n_remote):
                yield self._suspect(value, ordinary, Gravity.DECISIVE, is_code=value == 0)
            elif value <= 0 < ordinary[0] and (value == 0 or is_thickness(self.name)):
                yield self._suspect(value, ordinary, Gravity.IMPOSSIBLE, is_code=value == 0)
            elif self._are_few(n_remote):
                yield self._suspect(value, ordinary, Gravity.UNUSUAL)

    def _codes(self, distinct: Array) -> dict[float, bool]:
        """The customary codes at either end, and for each whether it could hardly be a real value."""
        negative = distinct[distinct < 0] if distinct[0] in CODES else distinct[:0]
        if len(negative) > 4 or not CODES.issuperset(negative):
            negative = negative[:0]
        rest = distinct[len(negative) :]
        codes = {}
        n_high = next((n for n in range(len(rest)) if rest[-1 - n] not in _HIGH_CODES), len(rest))
        for size in range(max(len(rest) - n_high, 2), len(rest)):
            gap, below = rest[size] - rest[size - 1], rest[:size]
            is_clear = gap > max(np.ptp(below), 3)
            if is_clear or (not self.n_features and gap > max(2 * below.std(), 3)):
                is_scale = (below % 1 == 0).all()
                if rest[size] > 9 or (is_scale and not self.n_features):
                    codes = {code: bool(is_clear and (code > 9 or size <= 2)) for code in rest[size:]}
                    rest = below
                    break
        if len(negative) and len(rest) >= 2:
            is_run = bool((np.diff([*negative, rest[0]]) <= 1).all())
            is_clear = bool(rest[0] >= 1 or (not is_run and len(rest) <= 2))
            # A scale such as -2 ... 2 runs on into the other values, and reaches about as far both ways.
            if is_clear or (not self.n_features and rest[-1] >= (5 if is_run else 2) * -negative[0]):
                codes |= dict.fromkeys(negative, is_clear and rest[0] - negative[-1] > np.diff(rest).min())
        return dict(sorted(codes.items()))

    def _is_absence(self, positive: Array) -> bool:
        """Whether zero stands for no measurement, as FreeSurfer's tables have it for a missing region."""
        if len(positive) < FEWEST_VALUES or (self.values == 0).mean() > 0.25:
            return False
        gap = gap_to(0, positive)
        return gap > (1.5 if not self.n_features or is_thickness(self.name) else 4) and positive[0] > 2 * (
            np.diff(positive).max() if not self.n_features else 0
        )

    def _are_few(self, n_held: int) -> bool:
        return n_held <= max(2, _FEW * len(self.values))

    def _decides(self, value: float, ordinary: Array, n_held: int) -> bool:
        """A test value z deviations out, in one of p features, adds about z^2 / np to the relative error.

        More than a few such values are taken for a second population, unless they are absurdly remote.
        """
        reach = np.sqrt(len(self.values) * max(self.n_features, 1) / n_held)
        needed = np.clip(reach, DECISIVE, ALWAYS_DECISIVE) if self._are_few(n_held) else ALWAYS_DECISIVE
        return bool(gap_to(value, ordinary) > needed)

    def _suspect(self, value: float, ordinary: Array, gravity: Gravity, is_code: bool = False) -> Suspect:
        return Suspect(
            tuple(self.subjects[self.values == value]),
            f"'{self.name}' is {spelled(value)}",
            f"its other values run from {span(ordinary)}",
            gravity,
            value if is_code else None,
        )


def _is_remote(value: float, rest: Array) -> bool:
    """Above a positive measure, such as a ventricle's volume, a value must be remote as a ratio too."""
    if gap_to(value, rest) <= _REMOTE:
        return False
    if value < rest[0] or rest[0] < 0:
        return True
    return gap_to(np.log(value), np.log(rest[rest > 0])) > _REMOTE_IN_LOGS
