"""Screening subjects for suspect values, and refusing, dropping or keeping them as ``--outliers`` asks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nipype_confound.data.cohort import Array, Cause, Cohort, Reason, Variable, is_among
from nipype_confound.data.missing import LACKS_MANY, Gaps, lacks_many, with_medians
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.roster import without
from nipype_confound.io.suspects import (
    ALWAYS_DECISIVE,
    CODES,
    DECISIVE,
    FAR_OUT,
    FEWEST_FEATURES,
    OTHER_UNITS,
    UNLIKE,
    ScanSamples,
    Severity,
    Suspect,
    Zero,
    in_features,
    in_rows,
    other_units,
    spelled,
    unlike,
)
from nipype_confound.io.tables.cells import count, quoted
from nipype_confound.models.model import FittedModel
from nipype_confound.models.study import block_width
from nipype_confound.options.table import ParticipantOptions
from nipype_confound.store.features import FeatureFile

KEPT = "--outliers keep uses values that look like mistakes"
_MOST_REFUSED, _MOST_NOTED = 12, 4


class SuspectValuesError(InputError):
    """The refusal of values that ``--outliers`` must rule on."""


@dataclass(frozen=True)
class ScreeningOutcome:
    """What ``--outliers`` makes of the suspects: who is left out, and what to tell the user."""

    dropped: dict[str, Reason]
    """The reason for each subject who is left out."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def apply_outlier_policy(suspects: Sequence[Suspect], outliers: str | None) -> ScreeningOutcome:
    """Decide what becomes of the subjects who have suspect values.

    Parameters
    ----------
    suspects : sequence of Suspect
        What the screening found.
    outliers : {'drop', 'keep'} or None
        By default a value that is no measurement is missing, and one that decides the result is refused.

    Returns
    -------
    ScreeningOutcome
        Who is left out, and what to say.
    """
    unusual, impossible, decisive = ([s for s in suspects if s.severity is severity] for severity in Severity)
    if decisive and outliers is None:
        raise _refusal(decisive)
    dropped: dict[str, Reason] = {}
    notes, warnings = [], []
    if outliers == "keep":
        warnings += [f"{KEPT}: {_listed(decisive + impossible)}."] if decisive or impossible else []
    else:
        if impossible:
            dropped |= _reasons("no measurement", impossible)
            notes.append(
                f"Left out {count(len(dropped), 'subject')} with values that are no measurements: "
                f"{_listed(impossible)}. To drop a feature instead, pass --exclude-columns. "
                "If the values are real, pass --outliers keep."
            )
        if decisive:
            wrong = _reasons("--outliers drop", decisive)
            notes.append(f"--outliers drop left out {count(len(wrong), 'subject')}: {_listed(decisive)}.")
            dropped |= wrong
    if unusual := [suspect for suspect in unusual if set(suspect.subjects) - set(dropped)]:
        codes = _codes(unusual)
        advice = f" If that means missing, pass --na-values {codes}." if codes else ""
        notes.append(f"Unusual, but possible, and so used: {_listed(unusual)}.{advice}")
    return ScreeningOutcome(dropped, tuple(notes), tuple(warnings))


def _reasons(ruling: str, suspects: Sequence[Suspect]) -> dict[str, Reason]:
    """Each subject's reason. One fault, such as a thickness of 0, is one reason in however many columns."""
    by_fault = defaultdict(list)
    for suspect in suspects:
        by_fault[suspect.fault or suspect.what].append(suspect)
    reasons: dict[str, Reason] = {}
    for fault, own in by_fault.items():
        text = own[0].what if len({suspect.what for suspect in own}) == 1 else fault
        named = (who for suspect in own for who in suspect.subjects)
        reasons = dict.fromkeys(named, Reason(Cause.IMPLAUSIBLE, f"{ruling}: {text}")) | reasons
    return reasons


def screened(cohort: Cohort, suspects: Sequence[Suspect], outliers: str | None) -> Cohort:
    """Return the cohort that ``--outliers`` leaves, with notes on the suspects."""
    ruling = apply_outlier_policy(suspects, outliers)
    noted = replace(cohort, notes=cohort.notes + ruling.notes, warnings=cohort.warnings + ruling.warnings)
    return without(noted, ruling.dropped)


def screen_extracted(cohort: Cohort, features: FeatureFile, options: ParticipantOptions) -> Cohort:
    """Screen features that are on disk. The file may hold other subjects, and in any order."""
    own = FeatureFile(features.path, cohort.scans)
    if own.may_have_gaps:
        parts = [columns for _, _, columns in own.space.placed_parts()]
        counts = [Gaps.of(own.blocks(block_width(len(cohort)), part), len(cohort)) for part in parts]
        is_scarce = np.any([lacks_many(gaps.by_subject, len(gaps.by_feature)) for gaps in counts], axis=0)
        cohort = without(cohort, dict.fromkeys(cohort.subjects[is_scarce], LACKS_MANY))
        own = FeatureFile(features.path, cohort.scans)
    suspects = _by_block(
        own.space,
        lambda part, columns: own.rows(columns) if part.bounds_test_values else own.read(columns),
        cohort.subjects,
    )
    return screened(cohort, suspects, options.outliers)


def suspects_among(space: FeatureSpace, table: Array, subjects: Array) -> list[Suspect]:
    """Find the suspect values and scans among subject x feature values, one block at a time."""
    return _by_block(space, lambda _, columns: table[:, columns], subjects)


def _by_block(
    space: FeatureSpace, read: Callable[[FeatureSpace, slice], Any], subjects: Array
) -> list[Suspect]:
    """Voxels, vertices and edges are judged a scan at a time, and other features one by one as well."""
    return [
        suspect
        for _, part, columns in space.placed_parts()
        for suspect in (
            ScanSamples(read(part, columns)).suspects(subjects, part.row_noun)
            if part.bounds_test_values
            else suspects_in_table(part.names, read(part, columns), subjects)
        )
    ]


def suspects_in_table(names: Array, table: Array, subjects: Array) -> list[Suspect]:
    """Find suspect rows of named measures, and then suspect cells in the other rows."""
    whole = in_rows(with_medians(table[:, :: 1 + len(names) // 2000]), subjects, "the row of features")
    named = [suspect.subjects[0] for suspect in whole if suspect.severity is Severity.DECISIVE]
    others = ~is_among(subjects, named) if named else slice(None)
    return whole + in_features(names, table[others], subjects[others])


def _refusal(suspects: Sequence[Suspect]) -> InputError:
    lines = [f"{_named(suspect)}; {suspect.why}." for suspect in suspects[:_MOST_REFUSED]]
    lines += [f"and {len(suspects) - len(lines):,} more."] if len(suspects) > len(lines) else []
    return SuspectValuesError(
        "Values that look like mistakes would decide the result:"
        + "".join(f"\n  {line}" for line in lines)
        + f"\nCorrect them, or leave those subjects out with --outliers drop{_or_na_values(suspects)}. "
        "If the values are real, pass --outliers keep."
    )


def _named(suspect: Suspect) -> str:
    who = listing(quoted(suspect.subjects), 3)
    n_held = len(suspect.subjects)
    return f"{suspect.what} for {who if n_held == 1 else f'{n_held:,} subjects ({who})'}"


def _listed(suspects: Sequence[Suspect]) -> str:
    """The first few with their reasons, and then whom the others concern."""
    shown, others = suspects[:_MOST_NOTED], suspects[_MOST_NOTED:]
    parts = [f"{_named(suspect)} ({suspect.why})" for suspect in shown]
    if others:
        concerned = dict.fromkeys(who for suspect in others for who in suspect.subjects)
        parts.append(f"and {len(others):,} more, for {listing(quoted(concerned), 12)}")
    return "; ".join(parts)


def _codes(suspects: Sequence[Suspect]) -> str:
    """Zero is left out, since --na-values applies to every column and zero is real in many."""
    return " ".join(spelled(code) for code in sorted({suspect.code for suspect in suspects if suspect.code}))


def _or_na_values(suspects: Sequence[Suspect]) -> str:
    return f" or --na-values {codes}" if (codes := _codes(suspects)) else ""


_REMOTE_IN_LOGS = 7
_FAR_FOR_A_CODE = 4
_FAR_FOR_A_ZERO = {Zero.IMPOSSIBLE: 1, Zero.UNLIKELY: 2.5, Zero.UNKNOWN: 4.5, Zero.REAL: np.inf}
"""How many standard deviations above 0 the training mean must lie, for one 0 to be no measurement."""
_BY_CHANCE = 1e-3


def in_new_subjects(
    model: FittedModel,
    values: Array,
    confounds: Sequence[Variable],
    subjects: Array,
    harmonised: Array | None = None,
) -> Iterator[Suspect]:
    """`confounds` are coded by `FittedModel.recoded`. `harmonised` are the values at an adapted site.

    Each block is judged apart. Single voxels, vertices and edges are not judged, as the model bounds them.
    """
    found: list[Suspect] = []
    for confound, (_, coding) in zip(confounds, model.uses, strict=True):
        if not confound.is_categorical:
            trained = _Trained(confound.name, coding.mean[0], coding.spread[0])
            distances = np.abs(confound.values - trained.mean) / trained.spread
            # A study may well be of nine-year-olds, or of people without symptoms.
            may_be_code = confound.values[0] <= 0 and distances[0] > 2
            n_subjects = len(subjects) if may_be_code else 0
            found += trained.suspects(confound.values, distances, subjects, DECISIVE, n_subjects, _BY_CHANCE)
    yield from {(suspect.subjects, suspect.what): suspect for suspect in found}.values()
    if model.feature_map is None:
        return
    # A wrong confound makes every adjusted feature look wrong too.
    named = [who for suspect in found if suspect.severity is Severity.DECISIVE for who in suspect.subjects]
    rows = np.flatnonzero(~is_among(subjects, named))
    standardised = model.standardised(values if harmonised is None else harmonised, confounds)
    for _, part, columns in model.space.placed_parts():
        used = columns.start + np.flatnonzero(model.feature_map.inverse_sd[columns] > 0)
        mean, spread = model.feature_map.mean[used], 1 / model.feature_map.inverse_sd[used]
        wholes = {
            row: _as_a_whole(
                subjects[row], part.row_noun, values[row, used], standardised[row, used], mean, spread
            )
            for row in rows
        }
        yield from filter(None, wholes.values())
        others = [row for row, whole in wholes.items() if not whole or whole.severity < Severity.DECISIVE]
        if others and not part.bounds_test_values:
            cells = np.ix_(others, used)
            trained_columns = list(map(_Trained, part.names[used - columns.start], mean, spread))
            is_named = np.array([wholes[row] is not None for row in others])
            for suspect in _in_columns(trained_columns, values[cells], standardised[cells], subjects[others]):
                # A subject who is unlike the others throughout is named once, not for each feature.
                if suspect.severity is Severity.DECISIVE or not set(suspect.subjects) <= set(
                    subjects[others][is_named]
                ):
                    yield suspect


def _as_a_whole(
    subject: str, noun: str, row: Array, scores: Array, mean: Array, spread: Array
) -> Suspect | None:
    row, scores, mean, spread = [each[~np.isnan(row)] for each in (row, scores, mean, spread)]
    distance = np.median(np.abs(scores)) if len(row) >= FEWEST_FEATURES else 0
    has_level = np.abs(mean) > 2 * spread
    ratio = np.median(np.abs(row[has_level] / mean[has_level])) if has_level.sum() >= FEWEST_FEATURES else 1
    if distance > 1 and not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
        return other_units(subject, noun, ratio)
    return unlike(subject, noun, distance) if distance > 2 * UNLIKE else None


def _in_columns(
    columns: Sequence["_Trained"], values: Array, scores: Array, subjects: Array
) -> Iterator[Suspect]:
    reach = np.clip(10 * np.sqrt(len(columns)), DECISIVE, ALWAYS_DECISIVE)
    n_distinct = len(np.unique(values, axis=0))
    for trained, own, distances in zip(columns, values.T, np.abs(scores).T, strict=True):
        if (known := ~np.isnan(own)).any():
            n_known, chance = min(n_distinct, known.sum()), _BY_CHANCE / len(columns)
            yield from trained.suspects(own[known], distances[known], subjects[known], reach, n_known, chance)


@dataclass(frozen=True)
class _Trained:
    """What a model of any format knows of a feature or a confound."""

    name: str
    mean: float
    spread: float

    def suspects(
        self, values: Array, distances: Array, subjects: Array, reach: float, n_distinct: int, chance: float
    ) -> Iterator[Suspect]:
        """A code for a missing value decides a prediction, as does a value `reach` deviations out."""
        if np.ptp(values) == 0 and self._rules_out(values[0], n_distinct, chance):
            why = (
                f"it varied in training, around {spelled(self.mean)}. If it cannot be measured, train a "
                "model without it"
            )
            yield Suspect(tuple(subjects), f"'{self.name}' is {spelled(values[0])}", why, Severity.DECISIVE)
            return
        is_far = distances > _FAR_FOR_A_CODE
        for value in np.unique(values[is_far | (values <= 0) & (self.mean > self.spread)]):
            is_held = values == value
            distance = distances[is_held].max()
            is_missing = self._is_missing(value, distance)
            if is_missing or (distance > 10 and not self._is_real(value, distance)):
                yield Suspect(
                    tuple(subjects[is_held]),
                    f"'{self.name}' is {spelled(value)}",
                    f"{spelled(round(distance))} standard deviations out; "
                    f"the training mean is {spelled(self.mean)}",
                    Severity.DECISIVE if is_missing or distance > reach else Severity.UNUSUAL,
                    fault=f"a value is {spelled(value)}" if is_missing else FAR_OUT,
                )

    def _rules_out(self, value: float, n_subjects: int, chance: float) -> bool:
        """Whether so many subjects cannot all have one value.

        By Cantelli's inequality, no distribution has more than 1 / (1 + z^2) at z deviations from its mean.
        Within one deviation, 0 may be most people's value, and within two, so may any value but a code.
        """
        z = abs(value - self.mean) / self.spread
        if value == 0 and Zero.of(self.name) is Zero.REAL:
            return False
        nearest = 0 if value in CODES or value == 0 > self.mean else 1 if value == 0 else 2
        return bool(
            z > nearest and not self._may_be_a_flag(value) and n_subjects * np.log1p(z**2) > -np.log(chance)
        )

    def _is_missing(self, value: float, distance: float) -> bool:
        is_beyond = value < 0 < self.mean or value > 2 * self.mean + 9
        if value in CODES and is_beyond and distance > _FAR_FOR_A_CODE:
            return True
        zero = Zero.of(self.name)
        is_none = value == 0 or (value < 0 and (value in CODES or zero is Zero.IMPOSSIBLE))
        return is_none and self.mean > _FAR_FOR_A_ZERO[zero] * self.spread and not self._may_be_a_flag(value)

    def _is_real(self, value: float, distance: float) -> bool:
        if value == 0:
            return Zero.of(self.name) is Zero.REAL
        return _is_in_a_skewed_tail(value, self.mean, abs(value - self.mean) / distance)

    def _may_be_a_flag(self, value: float) -> bool:
        """Whether the mean and the variance are about those of zeros and ones."""
        return (
            value in (0, 1)
            and 0 < self.mean < 1
            and 0.5 < self.spread**2 / (self.mean * (1 - self.mean)) < 1.2
        )


def _is_in_a_skewed_tail(value: float, mean: float, spread: float) -> bool:
    """Whether a log-normal measure of that mean and spread could reach the value."""
    if not 0 < mean < value or spread > 30 * mean or value > mean + 10 * ALWAYS_DECISIVE * spread:
        return False
    sigma = np.sqrt(np.log1p((spread / mean) ** 2))
    return bool(np.log(value / mean) / sigma + sigma / 2 < _REMOTE_IN_LOGS)
