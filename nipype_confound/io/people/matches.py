"""Which of a source's scans belong to each row of the participants table: the person's, at that session."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nipype_confound.errors import InputError, listing
from nipype_confound.io.people.identity import Reading
from nipype_confound.io.people.visits import session_key, sessions_in, with_sessions
from nipype_confound.io.subjects import match_subjects
from nipype_confound.io.tables.cells import Column, fold, quoted


@dataclass(frozen=True, eq=False)
class Matches:
    """Every row is matched, used or not, so that nobody inherits the scan of someone left out."""

    source: str
    labels: Sequence[str]
    names: Sequence[str]
    """What to call repeated scans and strangers."""
    paths: Sequence[str]
    """Empty unless the scans are files."""
    by_row: Mapping[int, list[int]]
    rows_of_people: set[int]
    """The rows whose person has a scan, at whichever session."""
    unowned: list[int]
    notes: list[str]
    warnings: list[str]


def match_scans(
    reading: Reading,
    own_sessions: Column | None,
    its_sessions: Column | None = None,
    names: Sequence[str] = (),
    paths: Sequence[str] = (),
) -> Matches:
    """`its_sessions` is the source's column of sessions; without one they are looked for in the labels."""
    labels, source = list(reading.labels), reading.source.source
    if not names:
        names = (
            labels if its_sessions is None else list(with_sessions(reading.source.labels, its_sessions.text))
        )
    notes: list[str] = []
    warnings: list[str] = []
    pairs = sorted(reading.pairs)
    if own_sessions is not None:
        own = [session_key(session) for session in own_sessions.text]
        its = _in_labels(reading, own_sessions) if its_sessions is None else list(its_sessions.text)
        keys = [session_key(session) for session in its]
        if any(own[row] and own[row] == keys[i] for row, i in pairs):
            pairs = [(row, i) for row, i in pairs if own[row] in ("", keys[i])]
            notes.append(f"Rows are matched to {source} by '{own_sessions.name}' as well as by ID.")
        elif any(own[row] and keys[i] for row, i in pairs):
            warnings.append(_unmatched_sessions(pairs, own_sessions, its, its_sessions, source))
    by_row = defaultdict(list)
    for row, position in pairs:
        by_row[row].append(position)
    unowned = [i for i, owner in enumerate(reading.owners) if not owner]
    rows = {row for row, _ in reading.pairs}
    return Matches(source, labels, names, paths, dict(by_row), rows, unowned, notes, warnings)


def _in_labels(reading: Reading, own: Column) -> list[str]:
    """The session that each label spells, as ``OAS2_0001_MR2`` and ``sub-01_ses-2`` do."""
    people, labels = reading.people.labels, list(reading.labels)
    sessions = dict.fromkeys(people, "") | {
        visit: session
        for visit, session in zip(with_sessions(people, own.text), own.text, strict=True)
        if session
    }
    found = match_subjects(sessions, labels, reading.source.source)
    spelled = [sessions[key] if key else "" for key in found]
    return [session or entity for session, entity in zip(spelled, sessions_in(labels), strict=True)]


def _unmatched_sessions(
    pairs: Sequence[tuple[int, int]], own: Column, its: Sequence[str], its_column: Column | None, source: str
) -> str:
    """Both sides have sessions, and no subject's agree. That passes only as two spellings of one visit."""
    ours, theirs = sorted(set(own.text) - {""}), sorted(set(its) - {""})
    fault = (
        f"No subject has the same session in both files: {own} holds {listing(quoted(ours), 3)}, "
        f"against {listing(quoted(theirs), 3)} in {source}."
    )
    forms = [{re.sub(r"\d+", "9", session_key(session)) for session in side} for side in (ours, theirs)]
    are_alike = forms[0] & forms[1] or (its_column is not None and fold(its_column.name) == fold(own.name))
    is_one_each = len({row for row, _ in pairs}) == len({i for _, i in pairs}) == len(pairs)
    if are_alike or not is_one_each:
        raise InputError(
            f"{fault} Spell them alike, or pass --session-column none to join different sessions on purpose."
        )
    return f"{fault} They are joined by ID alone. If that is meant, pass --session-column none."
