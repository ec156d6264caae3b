"""Finding values that are probably mistakes: missing-value codes, outliers, and scans in other units.

A value's gap is how many standard deviations it lies beyond the nearest ordinary value, counting each
distinct value once. With fewer than nine distinct values or scans, none is measured.

- A code such as -1, 99 or 777 is missing if it stands far apart. It is refused if it makes up half of a
  target's or a confound's variance, or is remote.
- A 0 is missing for a thickness, a main ventricle, a structure's size, an age or an IQ, and never for a
  lesion, a count, a dose or a change. Under any other name, a gap above 2 makes it missing in a feature, and
  refused in a target or a confound.
- A value is named if its gap exceeds 10. It is refused beyond the square root of subjects x features, kept
  between 20 and 100. A high value of a positive measure must be remote on the log scale too, which spares
  skewed volumes.
- A scan or a row is refused if it holds over 5 times or under a fifth of the usual values, or if its features
  are typically over 10 standard deviations out. One wild voxel or edge is only named.

New subjects are judged by the training sample's standard deviations, and there a code or an impossible 0 is
refused.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cache

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.missing import lacks_many, with_medians

FEWEST_VALUES = 8
"""The distinct values that it takes to say what is ordinary."""
FAR_OUT = "a value lies far from all others"
_LARGEST_MINORITY = 0.45


class Severity(IntEnum):
    """How much a suspect value matters, which decides what ``--outliers`` does with it."""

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
    severity: Severity
    code: float | None = None
    """The value, if it may stand for a missing one."""
    fault: str = ""
    """What it shares with others of its kind, in whichever column, such as ``a feature is 0``."""


def spelled(number: float) -> str:
    """Format a number for a message, to about four significant digits.

    >>> spelled(1965.0), spelled(2.47613), spelled(4.3e15)
    ('1965', '2.476', '4.3e+15')
    """
    return f"{number:.0f}" if 1000 <= abs(number) < 1e9 else f"{number:z.4g}"


def span(values: Array) -> str:
    """Format the range of some values, as '21 to 80'."""
    return f"{spelled(np.nanmin(values))} to {spelled(np.nanmax(values))}"


def _ordinary_part(distinct: Array, is_apart: Callable[[float, Array], bool]) -> Array:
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


def _gap_to(value: float, rest: Array) -> float:
    """How far a value lies beyond the sorted `rest`, in their standard deviations."""
    return float(max(value - rest[-1], rest[0] - value) / rest.std())


_NEGATIVE_CODES = (*range(-11, 0), -66, -77, -88, -97, -98, -99, -121, -818)
_HIGH_CODES = (9, 77, 88, 97, 98, 99, 555, 666, 777, 888, 995, 996, 997, 998, 999, 7777, 8888, 9998, 9999)
CODES = frozenset(_NEGATIVE_CODES + _HIGH_CODES)
_NEVER_ZERO = re.compile(r"thick(?!.{0,4}(std|sd|var))|(lateral|3rd|4th|third|fourth).?vent", re.IGNORECASE)
_CHANGE = re.compile(r"change|delta|diff(?!us)|slope|laterality|handedness|asym|resid", re.IGNORECASE)
_SIZE = re.compile(
    r"^[lr]h[\W_].*(area|volume)$|surfarea|grayvol|surfavg|hippo|amyg|thal|putamen|caudate|pallid|accumb"
    r"|brain.?(stem|seg|vol)|cerebell|cortex|^cc_|callos|intra.?cranial"
    r"|(?<![a-z])([es]?tiv|icv|fa|md|[fvp]?s?iq|age|bmi|height|weight)(?![a-z])",
    re.IGNORECASE,
)
_AMOUNT = re.compile(
    r"lesion|wmh|hyp(o|er).?int|(5th|fifth).?vent|vessel|holes|infarct|tumou?r|o?edema|bleed|lacun|damage"
    r"|burden|streamline|dos(e|age)|duration"
    r"|(?<![a-z])(n|num(ber)?|counts?|load|pack.?years|cigarettes|drinks|since)(?![a-z])",
    re.IGNORECASE,
)
_REMOTE, _REMOTE_IN_LOGS = 10, 4
"""Gaps, in standard deviations of the other values. A skewed measure's tail passes the first only."""
DECISIVE, ALWAYS_DECISIVE = 20, 100
_FEW = 0.05
_HEAP = 3
_ENOUGH_TO_FILL_GAPS = 40


def in_variable(name: str, values: Array, subjects: Array) -> list[Suspect]:
    """Find the suspect values of a target or a confound that is a quantity."""
    return list(_Column(name, values, subjects, n_features=0).suspects())


def in_features(names: Array, values: Array, subjects: Array) -> list[Suspect]:
    """Find suspect values, one feature at a time.

    Parameters
    ----------
    names : ndarray of shape (n_features,)
        A name tells whether 0 can be a measurement.
    values : ndarray of shape (n_subjects, n_features)
    subjects : ndarray of shape (n_subjects,)

    Returns
    -------
    list of Suspect
        Missing-value codes, zeros for an absent region, and values that a wide gap parts from the rest.
    """
    is_signed = bool(((values < 0) & (values % 1 != 0)).any(axis=0).mean() > 0.25) if values.size else False
    return [
        suspect
        for name, column in zip(names, values.T, strict=True)
        for suspect in _Column(str(name), column, subjects, len(names), is_signed).suspects()
    ]


class Zero(Enum):
    """What a 0 is, by the name of its measure."""

    IMPOSSIBLE = auto()
    """Of a thickness, or of a ventricle that everyone has."""
    UNLIKELY = auto()
    """Of a structure's size or an IQ, though a lesion's load may go by a structure's name too."""
    UNKNOWN = auto()
    REAL = auto()
    """Of a lesion, a count, a dose or a change."""

    @classmethod
    def of(cls, name: str) -> "Zero":
        """Judge a measure by its name.

        Parameters
        ----------
        name : str
            That of a feature, a target or a confound.

        Returns
        -------
        Zero

        Examples
        --------
        >>> [Zero.of(name).name for name in ("lh_insula_thickness", "Left-Putamen", "5th-Ventricle", "roi1")]
        ['IMPOSSIBLE', 'UNLIKELY', 'REAL', 'UNKNOWN']
        """
        if _AMOUNT.search(name) or _CHANGE.search(name):
            return cls.REAL
        return (
            cls.IMPOSSIBLE
            if _NEVER_ZERO.search(name)
            else cls.UNLIKELY
            if _SIZE.search(name)
            else cls.UNKNOWN
        )


@dataclass(frozen=True, eq=False)
class _Column:
    name: str
    values: Array
    subjects: Array
    n_features: int
    """0 for a target or a confound, which has no others to dilute it."""
    is_signed: bool = False
    """Whether its fellow features run below zero, as correlations do."""

    def suspects(self) -> Iterator[Suspect]:
        distinct = np.unique(self.values[np.isfinite(self.values)]).astype(float)
        if len(distinct) < 3:
            return
        codes = self._codes(distinct)
        measured = distinct[~np.isin(distinct, list(codes))] if codes else distinct
        for value, severity in self._absences(measured).items() if measured[0] <= 0 else ():
            yield self._suspect(value, measured[measured > 0], severity, is_code=value == 0)
            measured = measured[measured != value]
        ordinary = _ordinary_part(measured, _is_remote)
        remote = measured[(measured < ordinary[0]) | (measured > ordinary[-1])]
        if Zero.of(self.name) is Zero.REAL:
            remote = remote[remote != 0]
        if not codes and not len(remote):
            return
        usual = self.values[(self.values >= ordinary[0]) & (self.values <= ordinary[-1])]
        n_remote = int(np.isin(self.values, remote).sum())
        is_coded = np.isin(self.values, [code for code, is_clear in codes.items() if is_clear])
        # Codes that hold half of a variable's variance decide its result, however near they lie.
        codes_decide = not self.n_features and np.append(usual, self.values[is_coded]).var() > 2 * usual.var()
        for code, is_clear in codes.items():
            decides = (
                (codes_decide or self._decides(code, ordinary, 1))
                if is_clear
                else self._is_heaped(code, ordinary)
            )
            severity = Severity.DECISIVE if decides else Severity.IMPOSSIBLE if is_clear else Severity.UNUSUAL
            yield self._suspect(code, ordinary, severity, is_code=True)
        for value in remote:
            if self._decides(value, ordinary, n_remote):
                yield self._suspect(value, ordinary, Severity.DECISIVE)
            elif self._are_few(n_remote):
                yield self._suspect(value, ordinary, Severity.UNUSUAL)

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

    def _is_heaped(self, code: float, ordinary: Array) -> bool:
        """One age of 99 may be real, but hardly three, with nobody near."""
        is_alone = np.abs(ordinary - code).min() > 2 * np.diff(ordinary).min(initial=1)
        return bool(is_alone and (self.values == code).sum() >= _HEAP)

    def _absences(self, measured: Array) -> dict[float, Severity]:
        """The values that stand for no measurement, as 0 does in FreeSurfer's tables for a missing region."""
        zero, positive, below = Zero.of(self.name), measured[measured > 0], measured[measured <= 0]
        if zero is Zero.REAL or len(positive) < 2 or (measured[0] < 0 and zero is not Zero.IMPOSSIBLE):
            return {}
        held = self.values[(self.values > 0) & (self.values <= positive[-1])]
        low, middle, high = np.quantile(held, [0.1, 0.5, 0.9])
        # A thickness that was centred, or a lesion's load, runs on down to zero. A size does not.
        is_size = low > 0.4 * middle and len(below) <= max(2, _FEW * len(positive))
        if zero is Zero.IMPOSSIBLE and is_size:
            return dict.fromkeys(below, Severity.IMPOSSIBLE)
        if measured[0] < 0 or len(positive) < FEWEST_VALUES:
            return {}
        is_rare, is_many = (self.values == 0).mean() <= 0.25, len(positive) >= 2 * FEWEST_VALUES
        if zero is Zero.UNLIKELY and is_size and (is_rare or (is_many and low > high - low)):
            return {0: Severity.IMPOSSIBLE}
        is_count = positive[-1] <= 40 and (positive % 1 == 0).all()
        if self.is_signed or (is_count and self.n_features):
            return {}
        gap = _gap_to(0, _ordinary_part(positive, _is_remote))
        if is_rare and gap > (5 if is_count else 2):
            return {0: Severity.IMPOSSIBLE if self.n_features else Severity.DECISIVE}
        return {0: Severity.DECISIVE} if not is_rare and is_many and gap > 3 and not is_count else {}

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
        return bool(_gap_to(value, ordinary) > needed)

    def _suspect(self, value: float, ordinary: Array, severity: Severity, is_code: bool = False) -> Suspect:
        return Suspect(
            tuple(self.subjects[self.values == value]),
            f"'{self.name}' is {spelled(value)}",
            f"its other values run from {span(ordinary)}",
            severity,
            value if is_code else None,
            f"{'a feature' if self.n_features else 'a value'} is {spelled(value)}" if is_code else FAR_OUT,
        )


def _is_remote(value: float, rest: Array, in_logs: float = _REMOTE_IN_LOGS) -> bool:
    """Above a positive measure, such as a ventricle's volume, a value must be remote as a ratio too."""
    if _gap_to(value, rest) <= _REMOTE:
        return False
    if value < rest[0] or rest[0] < 0:
        return True
    logs = np.log(rest[rest > 0])
    return value > 100 * rest[-1] or (len(logs) > 1 and _gap_to(np.log(value), logs) > in_logs)


FEWEST_FEATURES = 5
OTHER_UNITS = 5
"""A ratio to the usual values that no brain reaches."""
UNLIKE, WHOLLY_UNLIKE = 3, 10
"""A subject's median distance from the usual values, in standard deviations. It is ordinarily 0.7."""
_SKETCHED = 4096
_APART_IN_LOGS = 3
_WILD_VOXEL = _TWO_SCALES = 20


class ScanSamples:
    """Enough of each scan to compare it with the others: a fixed sample of its values, and its peak."""

    def __init__(self, scans: Iterable[Array] = ()) -> None:
        self._samples: list[Array] = []
        self._peaks: list[float] = []
        for values in scans:
            self.add(values)

    def __len__(self) -> int:
        return len(self._peaks)

    def add(self, values: Array) -> Array:
        """Keep a sample of a scan's values, and return the scan unchanged."""
        self._samples.append(values.take(_sketched(len(values))).astype(np.float32))
        self._peaks.append(max(np.fmax.reduce(values), -np.fmin.reduce(values)))
        return values

    def suspects(self, subjects: Array, noun: str = "the image") -> list[Suspect]:
        """Find the scans that are in other units, are unlike the rest, or have an extreme peak."""
        if len(subjects) <= FEWEST_VALUES:
            return []
        samples = np.array(self._samples)
        is_scarce = lacks_many(np.isnan(samples).sum(axis=0), len(samples))
        samples = with_medians(samples[:, ~is_scarce & ~np.isinf(samples).any(axis=0)])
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
                Severity.UNUSUAL,
            )
            for row in np.flatnonzero(_stands_apart(peaks) & (peaks > _WILD_VOXEL * usual))
            if (subjects[row],) not in named
        ]


def in_rows(values: Array, subjects: Array, noun: str) -> list[Suspect]:
    """Find the subjects who are odd in most of their features. `noun` is what to call a row."""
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
    """Describe a subject whose values are `ratio` times the usual ones."""
    what = f"{noun} holds about {spelled(float(f'{ratio:.2g}'))} times the usual values"
    fault = f"{noun} may be in other units"
    return Suspect((subject,), what, "it may be in other units", Severity.DECISIVE, fault=fault)


def unlike(subject: str, noun: str, distance: float) -> Suspect:
    """Describe a subject whose values lie `distance` standard deviations from the usual ones."""
    what = f"{noun} is typically {spelled(round(distance))} standard deviations from the usual values"
    severity = Severity.DECISIVE if distance > WHOLLY_UNLIKE else Severity.UNUSUAL
    why = "it may be another measure, or processed otherwise"
    return Suspect((subject,), what, why, severity, fault=f"{noun} is unlike all others")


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
    ordinary = _ordinary_part(np.unique(logs), lambda value, rest: _gap_to(value, rest) > _APART_IN_LOGS)
    return (logs < ordinary[0]) | (logs > ordinary[-1])


@cache
def _sketched(size: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(size, min(size, _SKETCHED), replace=False))
