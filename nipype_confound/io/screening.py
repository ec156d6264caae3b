"""What becomes of subjects with suspect values: they are refused, dropped or kept, and always named."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.people.narrowing import without
from nipype_confound.io.suspects import scans, values
from nipype_confound.io.suspects.base import Gravity, Suspect, spelled
from nipype_confound.io.tables.cells import count, quoted
from nipype_confound.options.table import ParticipantOptions
from nipype_confound.store.features import FeatureFile

KEPT = "--outliers keep uses values that look like mistakes"
_MOST_REFUSED, _MOST_NOTED = 12, 4


class SuspectValuesError(InputError):
    """The refusal of values that ``--outliers`` must rule on."""


@dataclass(frozen=True)
class Ruling:
    dropped: dict[str, str]
    """The reason for each subject who is left out."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def rule_on(suspects: Sequence[Suspect], outliers: str | None) -> Ruling:
    """Decide what becomes of the subjects who have suspect values.

    Parameters
    ----------
    suspects : sequence of Suspect
        What the screening found.
    outliers : {'drop', 'keep'} or None
        By default a value that is no measurement is missing, and one that decides the result is refused.

    Returns
    -------
    Ruling
        Who is left out, and what to say.
    """
    unusual, impossible, decisive = ([s for s in suspects if s.gravity is gravity] for gravity in Gravity)
    if decisive and outliers is None:
        raise _refusal(decisive)
    dropped: dict[str, str] = {}
    notes, warnings = [], []
    if outliers == "keep":
        warnings += [f"{KEPT}: {_listed(decisive + impossible)}."] if decisive or impossible else []
    else:
        if impossible:
            dropped |= {who: f"no measurement: {s.what}" for s in impossible[::-1] for who in s.subjects}
            notes.append(
                f"Left out {count(len(dropped), 'subject')} with values that are no measurements: "
                f"{_listed(impossible)}. To drop a feature instead, pass --exclude-columns. "
                "If the values are real, pass --outliers keep."
            )
        if decisive:
            wrong = {who: f"--outliers drop: {s.what}" for s in decisive[::-1] for who in s.subjects}
            notes.append(f"--outliers drop left out {count(len(wrong), 'subject')}: {_listed(decisive)}.")
            dropped |= wrong
    if unusual := [suspect for suspect in unusual if set(suspect.subjects) - set(dropped)]:
        codes = _codes(unusual)
        advice = f" If that means missing, pass --na-values {codes}." if codes else ""
        notes.append(f"Unusual, but possible, and so used: {_listed(unusual)}.{advice}")
    return Ruling(dropped, tuple(notes), tuple(warnings))


def screened(cohort: Cohort, suspects: Sequence[Suspect], outliers: str | None) -> Cohort:
    """The cohort that ``--outliers`` leaves, with what there is to say about it."""
    ruling = rule_on(suspects, outliers)
    noted = replace(cohort, notes=cohort.notes + ruling.notes, warnings=cohort.warnings + ruling.warnings)
    return without(noted, ruling.dropped)


def screen_extracted(cohort: Cohort, features: FeatureFile, options: ParticipantOptions) -> Cohort:
    """Screen features that are on disk. The file may hold other subjects, and in any order."""
    own = FeatureFile(features.path, cohort.scans)
    suspects = _by_block(
        own.space,
        lambda part, columns: own.rows(columns) if part.bounds_test_values else own.read(columns),
        cohort.subjects,
    )
    return screened(cohort, suspects, options.outliers)


def suspects_among(space: FeatureSpace, table: Array, subjects: Array) -> list[Suspect]:
    return _by_block(space, lambda _, columns: table[:, columns], subjects)


def _by_block(
    space: FeatureSpace, read: Callable[[FeatureSpace, slice], Any], subjects: Array
) -> list[Suspect]:
    """Voxels, vertices and edges are judged a scan at a time, and other features one by one as well."""
    return [
        suspect
        for _, part, columns in space.placed_parts()
        for suspect in (
            scans.Sketches(read(part, columns)).suspects(subjects, part.row_noun)
            if part.bounds_test_values
            else suspects_in_table(part.names, read(part, columns), subjects)
        )
    ]


def suspects_in_table(names: Array, table: Array, subjects: Array) -> list[Suspect]:
    whole = scans.in_rows(table[:, :: 1 + len(names) // 2000], subjects, "the row of features")
    named = [suspect.subjects[0] for suspect in whole if suspect.gravity is Gravity.DECISIVE]
    others = ~np.isin(subjects, named) if named else slice(None)
    return whole + values.in_features(names, table[others], subjects[others])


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
