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
_CHANGE = re.compile(r"change|delta|diff(?!us)|slope|laterality|handedness", re.IGNORECASE)
_REMOTE, _REMOTE_IN_LOGS = 10, 4
"""Gaps, in standard deviations of the other values. A skewed measure's tail passes the first only."""
DECISIVE, ALWAYS_DECISIVE = 20, 100
_FEW = 0.05
_ENOUGH_TO_FILL_GAPS = 40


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
        """The customary codes at either end, and for each whether it could hardly be a real value.

        Of a feature only the clear ones are given, as among many columns some would have a doubtful one.
        """
        high = self._high_codes(distinct[distinct >= 0]) if distinct[-1] in _HIGH_CODES else {}
        low = self._negative_codes(distinct[: len(distinct) - len(high)]) if distinct[0] < 0 else {}
        return {code: is_clear for code, is_clear in (low | high).items() if is_clear or not self.n_features}

    def _high_codes(self, distinct: Array) -> dict[float, bool]:
        """Such as 99 above 12 to 20, or 9 above 1 and 2."""
        n_codes = next(
            (n for n, value in enumerate(distinct[::-1]) if value not in _HIGH_CODES), len(distinct)
        )
        for size in range(max(len(distinct) - n_codes, 2), len(distinct)):
            below, first = distinct[:size], distinct[size]
            gap, is_rating = first - below[-1], not self.n_features and (below % 1 == 0).all()
            if gap > max(2 * below.std(), 3) and (first > 9 or is_rating):
                is_clear = gap > (4 if self.n_features else 2) * np.ptp(below)
                return dict.fromkeys(distinct[size:], bool(is_clear))
        return {}

    def _negative_codes(self, distinct: Array) -> dict[float, bool]:
        """Such as UK Biobank's -1 and -3. A change score, or a scale of -2 to 2, runs on into the rest."""
        negative, rest = distinct[distinct < 0], distinct[distinct >= 0]
        if len(negative) > 4 or len(rest) < 2 or not CODES.issuperset(negative) or _CHANGE.search(self.name):
            return {}
        spread = self.values[(self.values >= 0) & (self.values <= rest[-1])].std()
        is_large = len(self.values) >= _ENOUGH_TO_FILL_GAPS
        gaps = np.where(rest[0] - negative > np.diff(rest).min(), (rest[0] - negative) / spread, 0)
        if gaps[-1] > (2 if is_large and not self.n_features else 3.5) or gaps[0] > _REMOTE:
            return dict.fromkeys(negative, True)
        is_run = bool((np.diff([*negative, rest[0]]) <= 1).all())
        is_lopsided = rest[-1] >= (6 if is_run else 3) * -negative[0] or (len(rest) <= 2 and not is_run)
        return dict.fromkeys(negative, False) if is_large and is_lopsided else {}

    def _is_absence(self, positive: Array) -> bool:
        """Whether zero stands for no measurement, as FreeSurfer's tables have it for a missing region."""
        if len(positive) < FEWEST_VALUES or (self.values == 0).mean() > 0.25:
            return False
        is_rating = positive[-1] <= 40 and (positive % 1 == 0).all()
        return gap_to(0, positive) > (
            5 if is_rating else 2 if self.n_features and not is_thickness(self.name) else 1.5
        )

    def _are_few(self, n_held: int) -> bool:
        return n_held <= max(2, _FEW * len(self.values))

    def _decides(self, value: float, ordinary: Array, n_held: int) -> bool:
        """A test value z deviations out, in one of p features, adds about z^2 / np to the relative error.

        More than a few such values are taken for a second population, unless they are absurdly remote.
        """
        reach = np.sqrt(len(self.values) * max(self.n_features, 1) / n_held)
        needed = np.clip(reach, DECISIVE, ALWAYS_DECISIVE) if self._are_few(n_held) else ALWAYS_DECISIVE
        # A real lesion or ventricle can be some tens of times the next largest, but not a hundred.
        may_be_real = self.n_features and 0 <= ordinary[0] < value < 100 * ordinary[-1]
        if may_be_real and not _is_remote(value, ordinary, 2 * _REMOTE_IN_LOGS):
            return False
        return bool(gap_to(value, ordinary) > needed)

    def _suspect(self, value: float, ordinary: Array, gravity: Gravity, is_code: bool = False) -> Suspect:
        return Suspect(
            tuple(self.subjects[self.values == value]),
            f"'{self.name}' is {spelled(value)}",
            f"its other values run from {span(ordinary)}",
            gravity,
            value if is_code else None,
        )


def _is_remote(value: float, rest: Array, in_logs: float = _REMOTE_IN_LOGS) -> bool:
    """Above a positive measure, such as a ventricle's volume, a value must be remote as a ratio too."""
    if gap_to(value, rest) <= _REMOTE:
        return False
    if value < rest[0] or rest[0] < 0:
        return True
    logs = np.log(rest[rest > 0])
    return value > 100 * rest[-1] or (len(logs) > 1 and gap_to(np.log(value), logs) > in_logs)
