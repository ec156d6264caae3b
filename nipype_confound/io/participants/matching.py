"""Matching participants to a source's rows or files: which columns hold the IDs, and whose each scan is.

Without ``--id-column`` and ``--feature-id-column``, every column that could hold IDs is tried: those with a
customary name, the first, and others with distinct values.

- If they give people different scans, whole IDs such as ``sub-007`` win over a row counter, and a more
  customary name wins if it matches at least as exactly. Any other disagreement is refused.
- A match on row numbers alone, or on the 1 of ``LH_Vis_1``, is refused until an option names the column. Two
  tables' row numbers serve only if they are the same, in the same order.
- A label that fits two IDs is refused, as is a subject with two rows or two images.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.ids import has_foreign_words, is_spelled, match_subjects
from nipype_confound.io.participants.visits import find_session, session_key, sessions_in, with_sessions
from nipype_confound.io.tables import table as naming
from nipype_confound.io.tables.cells import DATE, Column, fold, quoted, texts
from nipype_confound.io.tables.table import ROW_NUMBER, Table

_MOST_CANDIDATES = 8
_LEADING = 10


class IdEvidence(IntEnum):
    """How strongly a column's name or place says that it holds the subjects' IDs."""

    NONE = 0
    SOME_ID = 1
    PERSON = 2
    OPTION = 3


@dataclass(frozen=True, eq=False)
class IdColumn:
    """A column that may hold the IDs, or the labels of files."""

    source: str
    column: str | None
    labels: Array
    evidence: IdEvidence
    is_index: bool = False
    with_sessions: Array | None = None
    """The labels with their sessions, for a table whose IDs spell both."""
    option: str | None = "--feature-id-column"
    """What names it, in a source. Without an option, only its header can."""

    def __str__(self) -> str:
        return f"column '{self.column}' of {self.source}" if self.column else self.source

    @cached_property
    def numbers(self) -> list[int] | None:
        """The distinct labels as sorted integers, or None unless all are whole numbers."""
        held = set(self.labels) - {""}
        return sorted(map(int, held)) if held and all(label.isdecimal() for label in held) else None

    @property
    def is_counter(self) -> bool:
        """Whether it counts from 0 or 1, under a name that does not make the numbers people's."""
        numbers = self.numbers
        return bool(
            numbers
            and self.evidence < IdEvidence.PERSON
            and numbers[0] <= 1
            and numbers[-1] < 1.25 * len(numbers)
        )

    @property
    def counts_rows(self) -> bool:
        """Whether it is a counter under a name that is given to row numbers."""
        return self.is_counter and not self.is_index and naming.names_a_row_number(self.column or "id")

    @property
    def is_position(self) -> bool:
        """Whether it counts rows under a name that software gives, unlike 'No', which may number people."""
        return self.counts_rows and not re.search("no|nr|num", naming.squeezed(self.column or ""))

    @property
    def is_unnamed_index(self) -> bool:
        """Whether it is a DataFrame's index of integers, which has no name."""
        return self.is_index and self.column in (ROW_NUMBER, "index") and self.numbers is not None


def candidates(table: Table, asked: str | None = None, session: str | None = None) -> list[IdColumn]:
    """List the columns of a table that could hold the subjects' IDs, likeliest first."""

    def side(name: str, evidence: IdEvidence) -> IdColumn:
        column = table.column(name)
        found = find_session(table, column.name, session)
        visits = with_sessions(column.text, table.column(found).text) if found else None
        return IdColumn(table.name, column.name, column.text, evidence, column.name in table.extras, visits)

    if asked is not None:
        return [side(asked, IdEvidence.OPTION)]
    evidence = {
        name: _evidence_of(name) or IdEvidence.SOME_ID
        for name in table.id_columns
        if _could_lead(table, name)
    }
    further = {name: _evidence_of(name) for name in _other_candidates(table) if name not in table.id_columns}
    evidence |= dict(sorted(further.items(), key=lambda item: -item[1])[:_MOST_CANDIDATES])
    if not any(evidence.values()):
        evidence = {table.id_columns[0]: IdEvidence.SOME_ID, **evidence}
    return [side(*item) for item in evidence.items()]


def _evidence_of(name: str) -> IdEvidence:
    if naming.names_a_person(name):
        return IdEvidence.PERSON
    return IdEvidence.SOME_ID if naming.names_an_identifier(name) else IdEvidence.NONE


def _could_lead(table: Table, name: str) -> bool:
    """A first column may as well be the study, the site or a measurement."""
    column = table.column(name)
    if naming.squeezed(name) in naming.CUSTOMARY_IDS or name in table.extras:
        return True
    if naming.names_an_identifier(name) and naming.names_something_else(name):
        return False
    has_fractions = column.is_numeric and (column.numbers % 1 > 0).any()
    return (
        not has_fractions
        and 8 * len(set(column.text)) > len(table)
        and len(set(column.text)) >= min(2, len(table))
    )


def _other_candidates(table: Table) -> Iterator[str]:
    frame = table.frame
    for position, (name, dtype) in enumerate(frame.dtypes[~frame.columns.duplicated(keep=False)].items()):
        is_text = not pd.api.types.is_numeric_dtype(dtype)
        is_named = naming.names_an_identifier(str(name))
        if not (is_named or is_text or position < _LEADING) or name == ROW_NUMBER:
            continue
        sample = [cell for cell in texts(frame[name].iloc[:20]) if cell]
        is_unfit = any(
            DATE.match(cell) or re.fullmatch(r"[+-]?[\d.,]*[.,]\d+(e.\d+)?|-\d+", cell) for cell in sample
        )
        if is_unfit or naming.is_unnamed(str(name)) or naming.names_something_else(str(name)):
            continue
        if not is_named and position >= _LEADING and all(cell.isdecimal() for cell in sample):
            continue
        held = [cell for cell in table.column(str(name)).text if cell]
        share = len(set(held)) / max(len(held), 1)
        is_repeated = (
            is_text and share > 1 / 8 and len(set(held)) >= 10 and bool(re.search(r"\D.*\d", held[0]))
        )
        if len(set(held)) >= min(2, len(table)) and (share > (1 / 8 if is_named else 0.9) or is_repeated):
            yield str(name)


@dataclass(frozen=True, eq=False)
class IdMatch:
    """One way to join the participants to a source: a column of IDs on each side, and who is who."""

    people: IdColumn
    source: IdColumn
    labels: Array
    owners: Sequence[str | None]

    @cached_property
    def pairs(self) -> set[tuple[int, int]]:
        """A row of the participants, and a position in the source."""
        rows = defaultdict(list)
        for row, name in enumerate(self.people.labels):
            rows[name].append(row)
        return {(row, i) for i, owner in enumerate(self.owners) if owner for row in rows[owner]}

    @cached_property
    def examples(self) -> list[tuple[str, str]]:
        """Each matched label, after the ID of its subject."""
        return [(owner, label) for owner, label in zip(self.owners, self.labels, strict=True) if owner]

    @cached_property
    def is_spelled(self) -> bool:
        """Whether more than a number is the same on both sides."""
        return bool(np.mean([is_spelled(*pair) for pair in self.examples[:200]]) > 0.5)

    @property
    def strength(self) -> int:
        """2 if more than a number matches, 1 if the numbers are spelt alike, and otherwise 0."""
        return 2 if self.is_spelled else int(all(owner == label for owner, label in self.examples))

    @property
    def sides(self) -> tuple[IdColumn, IdColumn]:
        """The participants' column and the source's."""
        return self.people, self.source

    def disagrees_with(self, other: "IdMatch") -> bool:
        """Whether the two give some participant different scans, or some scan different participants."""
        shared = self.pairs & other.pairs
        return any(
            ({pair[end] for pair in self.pairs} & {pair[end] for pair in other.pairs})
            - {pair[end] for pair in shared}
            for end in (0, 1)
        )

    def beats(self, other: "IdMatch") -> bool:
        """Whether this match has evidence that the other lacks, and lacks none that it has."""
        differing = [(own, its) for own, its in zip(self.sides, other.sides, strict=True) if own is not its]
        if self.is_spelled and not other.is_spelled and any(side.is_counter for side in other.sides):
            # Whole IDs may be a relative's, and the numbers the subjects' own, so a name must settle it.
            return self._has_one_name or all(
                own.evidence >= IdEvidence.PERSON or its.is_position for own, its in differing
            )
        if any(own.is_counter for own, _ in differing):
            return False
        is_personal = all(own.evidence >= IdEvidence.PERSON for own, _ in differing)
        if is_personal and all(side.is_counter for side in other.sides):
            return True
        is_chance = not other.is_spelled and any(its.evidence is IdEvidence.NONE for _, its in differing)
        # Of two names such as participant_id and subject, the one that both tables use is the better.
        margin = 0 if self._has_one_name and not other._has_one_name else 1
        is_better_named = all(
            own.evidence >= its.evidence + (margin if own.evidence >= IdEvidence.PERSON else 1)
            for own, its in differing
        )
        return is_better_named and (self.strength >= other.strength or is_chance)

    @property
    def _has_one_name(self) -> bool:
        return fold(self.people.column) == fold(self.source.column)

    def __str__(self) -> str:
        owner, label = self.examples[0]
        return f"{self.people} with {self.source} ('{owner}' is '{label}'; {len(self.examples):,} match)"


def choose_id_match(people: Sequence[IdColumn], sources: Sequence[IdColumn]) -> IdMatch | None:
    """Choose the columns to join by, having tried every pair.

    Parameters
    ----------
    people, sources : sequence of IdColumn
        The candidates in the participants table, and in the source.

    Returns
    -------
    IdMatch or None
        None if no pair matches anyone.

    Raises
    ------
    InputError
        If two pairs that are as good would give subjects different scans, or the only one is a guess.
    """
    id_matches = [id_match for own in people for its in sources if (id_match := _read(own, its)) is not None]
    most = max((len(id_match.examples) for id_match in id_matches), default=0)
    id_matches = [
        id_match
        for id_match in id_matches
        if len(id_match.examples) >= (0.5 if not id_match.is_spelled else 0.1) * most
        or min(side.evidence for side in id_match.sides) >= IdEvidence.PERSON
    ]
    if not any(
        id_match.people.evidence and (id_match.source.evidence or id_match.is_spelled)
        for id_match in id_matches
    ):
        return None
    rivals = {
        one: [other for other in id_matches if other is not one and one.disagrees_with(other)]
        for one in id_matches
    }
    winners = [one for one in id_matches if all(map(one.beats, rivals[one]))]
    if not winners:
        first = next(
            one
            for one in id_matches
            if not any(other.beats(one) for other in rivals[one]) or one is id_matches[-1]
        )
        raise _ambiguity(first, next(other for other in rivals[first] if not first.beats(other)))
    doubts = {one: _doubt(one, people, sources, winners) for one in winners}
    if all(doubts.values()):
        raise InputError(doubts[winners[0]])
    sure = [one for one in winners if not doubts[one]]
    return next(one for one in sure if len(one.examples) >= 0.9 * max(len(each.examples) for each in sure))


def refuse_unlike_row_numbers(id_match: IdMatch) -> None:
    """Refuse a join by row numbers, unless both tables number their rows alike.

    A filtered or sorted DataFrame keeps its old numbers, and one that is made from an array counts anew.

    Parameters
    ----------
    id_match : IdMatch
        The join that would be made.
    """
    people, source = id_match.sides
    if min(people.evidence, source.evidence) is IdEvidence.OPTION or np.array_equal(
        people.labels, source.labels
    ):
        return
    if not all(side.is_unnamed_index or side.counts_rows for side in id_match.sides):
        return
    # Numbers that start well above 0, or are the same on both sides and lack 0, were not made by counting.
    starts = [side.numbers[0] / len(side.numbers) for side in id_match.sides if side.numbers]
    are_ids = min(starts, default=1) > 0.1 or (min(starts) > 0 and people.numbers == source.numbers)
    if people.counts_rows or not are_ids:
        raise InputError(
            f"There are only row numbers for IDs in {people.source} and {source.source}, and the two number "
            "their rows differently, so subjects could get the wrong brains. Give both a column or an index "
            "of IDs. If equal numbers do mean the same subject, name them participant_id in both, "
            "as rename_axis('participant_id') does for a DataFrame."
        )


def no_match(people: IdColumn, source: IdColumn, table: Table) -> InputError:
    """Make the error for a source that holds none of the subjects, suggesting a better column."""
    return InputError(
        f"No subject of {people.source} is in {source.source}: column '{people.column}' holds "
        f"{listing(quoted(people.labels), 3)}, against {listing(quoted(source.labels), 3)}. "
        + _better_column(table, source)
    )


def _better_column(table: Table, source: IdColumn) -> str:
    labels = list(source.labels[:200])
    for name, cells in table.frame.iloc[:, :50].items():
        try:
            matched = set(match_subjects(texts(cells), labels, "")) - {None}
        except InputError:
            continue
        is_own = not naming.is_unnamed(str(name)) and name not in table.extras
        if is_own and 2 * len(matched) > min(len(labels), len(cells), 200):
            return f"Try --id-column '{name}'."
    return f"Name the column of IDs with --id-column{f' and {_naming(source)}' if source.column else ''}."


def _naming(source: IdColumn) -> str:
    return source.option or f"the header participant_id in {source.source}"


def _read(people: IdColumn, source: IdColumn) -> IdMatch | None:
    if (people.column == ROW_NUMBER) != (source.column == ROW_NUMBER):
        return None
    visits = (
        {} if people.with_sessions is None else dict(zip(people.with_sessions, people.labels, strict=True))
    )
    whose = {name: name for name in people.labels} | (visits if source.with_sessions is None else {})
    for labels in (source.labels, source.with_sessions):
        try:
            found = [] if labels is None else match_subjects(whose, list(labels), source.source)
        except InputError:
            if min(people.evidence, source.evidence) >= IdEvidence.PERSON:
                raise
            return None
        if labels is not None and any(found):
            return IdMatch(people, source, labels, [whose[key] if key else None for key in found])
    return None


def _doubt(
    id_match: IdMatch, people: Sequence[IdColumn], sources: Sequence[IdColumn], agreeing: Sequence[IdMatch]
) -> str:
    """Why a match that has no rival still cannot be trusted; empty if it can."""
    if id_match.is_spelled:
        return ""
    for side, others, option in (
        (id_match.people, people, "--id-column"),
        (id_match.source, sources, id_match.source.option),
    ):
        unused = [
            other
            for other in others
            if not any(other in each.sides for each in agreeing)
            and (other.evidence or (not other.numbers and re.search(r"\d", "".join(other.labels[:20]))))
        ]
        is_shifted = side.is_counter and (side.numbers or [1])[0] == 0 and not id_match.strength
        are_both_rows = all(each.counts_rows for each in id_match.sides) and not unused
        if side.evidence is IdEvidence.NONE or is_shifted or (side.counts_rows and not are_both_rows):
            cause = "may only number the rows"
        elif side.is_counter and unused and not id_match.strength:
            cause = f"may only count the records, and column '{unused[0].column}' matches nobody"
        elif side is id_match.source and side.evidence < IdEvidence.PERSON and _is_stray_number(id_match):
            cause = "may not name subjects at all: only a small number in each label fits"
        else:
            continue
        remedy = f"pass {option} '{side.column}'" if option else "rename it participant_id"
        return (
            f"The only match is {id_match}, but '{side.column}' {cause}. If it does hold the subjects' IDs, "
            f"{remedy}; otherwise spell the IDs alike on both sides."
        )
    return ""


def _is_stray_number(id_match: IdMatch) -> bool:
    return all(
        has_foreign_words(label) and not re.search(r"\d{3}", label) for _, label in id_match.examples[:9]
    )


def _ambiguity(first: IdMatch, second: IdMatch) -> InputError:
    options = ["--id-column"] * (first.people is not second.people)
    options += [_naming(first.source)] * (first.source is not second.source)
    return InputError(
        f"The subjects can be matched in two ways, which give them different brains:\n  {first}\n  {second}\n"
        f"Name the right column with {' and '.join(options)}."
    )


@dataclass(frozen=True, eq=False)
class ScanMatches:
    """Which of a source's scans belong to each row of the participants table.

    Every row is matched, used or not, so that nobody inherits the scan of someone left out.
    """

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
    id_match: IdMatch,
    own_sessions: Column | None,
    its_sessions: Column | None = None,
    names: Sequence[str] = (),
    paths: Sequence[str] = (),
) -> ScanMatches:
    """Give each row of the participants table the person's scans at that row's session.

    Parameters
    ----------
    id_match : IdMatch
        Whose each scan is.
    own_sessions : Column or None
        The participants' sessions.
    its_sessions : Column, optional
        The source's. By default they are looked for in its labels.
    names, paths : sequence of str, optional
        What to call each scan, and its file.

    Returns
    -------
    ScanMatches
    """
    labels, source = list(id_match.labels), id_match.source.source
    if not names:
        names = (
            labels if its_sessions is None else list(with_sessions(id_match.source.labels, its_sessions.text))
        )
    notes: list[str] = []
    warnings: list[str] = []
    pairs = sorted(id_match.pairs)
    if own_sessions is not None:
        own = [session_key(session) for session in own_sessions.text]
        its = _in_labels(id_match, own_sessions) if its_sessions is None else list(its_sessions.text)
        keys = [session_key(session) for session in its]
        if any(own[row] and own[row] == keys[i] for row, i in pairs):
            pairs = [(row, i) for row, i in pairs if own[row] in ("", keys[i])]
            notes.append(f"Rows are matched to {source} by '{own_sessions.name}' as well as by ID.")
        elif any(own[row] and keys[i] for row, i in pairs):
            warnings.append(_unmatched_sessions(pairs, own_sessions, its, its_sessions, source))
    by_row = defaultdict(list)
    for row, position in pairs:
        by_row[row].append(position)
    unowned = [i for i, owner in enumerate(id_match.owners) if not owner]
    rows = {row for row, _ in id_match.pairs}
    return ScanMatches(source, labels, names, paths, dict(by_row), rows, unowned, notes, warnings)


def _in_labels(id_match: IdMatch, own: Column) -> list[str]:
    """The session that each label spells, as ``OAS2_0001_MR2`` and ``sub-01_ses-2`` do."""
    people, labels = id_match.people.labels, list(id_match.labels)
    sessions = dict.fromkeys(people, "") | {
        visit: session
        for visit, session in zip(with_sessions(people, own.text), own.text, strict=True)
        if session
    }
    found = match_subjects(sessions, labels, id_match.source.source)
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
