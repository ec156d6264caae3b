"""Several tables of people, such as participants.tsv and MRIQC's, read as one.

They are joined by ID, and by session where they have sessions. ``--sheet`` is for the first workbook.

- A later table's other columns are added. If it has all of the target and the confounds, as a table for each
  site does, its people and visits are added too.
- A column that an earlier table has fills its gaps. If it is in use and the two disagree, they are refused;
  but a number for each session replaces the person's own.
- Several rows for one scan, as MRIQC has for runs, are refused, with a ``--query`` that keeps one.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand_all
from nipype_confound.io.participants.cohort import request_of
from nipype_confound.io.participants.joining import contradictions, described
from nipype_confound.io.participants.matching import (
    IdColumn,
    IdEvidence,
    IdMatch,
    candidates,
    choose_id_match,
    match_scans,
    no_match,
    refuse_unlike_row_numbers,
)
from nipype_confound.io.participants.visits import (
    NO_SESSIONS,
    find_session,
    session_key,
    sessions_in,
    shared_session,
)
from nipype_confound.io.tables.cells import Column, count, fold, level_keys, quoted
from nipype_confound.io.tables.expressions import as_argument, columns_of, names_in
from nipype_confound.io.tables.reading import names_a_workbook, read_table, refuse_unused_sheet
from nipype_confound.io.tables.table import ROW_NUMBER, Table, is_unnamed
from nipype_confound.options.table import ParticipantOptions

_SESSION = "session_id"
_ROUNDING = 1e-4


def read_participants(options: ParticipantOptions, needed: Sequence[str]) -> Table:
    """Read the tables of ``--participants``, and join them by ID and by any sessions.

    A table adds its columns to the people of the others. One that has all of their `needed` columns, as
    each site's own table would, adds its people too.

    Parameters
    ----------
    options : ParticipantOptions
    needed : sequence of str
        The columns, or conditions, in which every participant must have a value.

    Returns
    -------
    Table
        With a row for each person, or for each visit if any of the tables has visits.

    Examples
    --------
    >>> people = pd.DataFrame({"participant_id": ["sub-1", "sub-2"], "age": [31, 42]})
    >>> quality = pd.DataFrame({"bids_name": ["sub-2_T1w", "sub-1_T1w"], "cjv": [0.4, 0.3]})
    >>> table = read_participants(ParticipantOptions(participants=[people, quality]), ["age", "cjv"])
    >>> table.column("cjv").numbers.tolist()
    [0.3, 0.4]
    """
    sources = expand_all(options.participants)
    refuse_unused_sheet(options.sheet, sources, "--sheet")
    workbook = next(filter(names_a_workbook, sources), None)
    tables = [
        read_table(
            source,
            f"participants' table {place}" if len(sources) > 1 else "participants",
            request_of(options, options.sheet) if source is workbook else request_of(options, None, None),
        )
        for place, source in enumerate(sources, start=1)
    ]
    if len(tables) == 1:
        return tables[0]
    # The IDs are spelt as in the first table that names its column for people, unlike MRIQC's 'bids_name'.
    merged, *others = sorted(
        _told_apart(tables, sources), key=lambda table: -_ids(table, options)[0].evidence
    )
    columns = {fold(own) for name in needed for own in (name, *columns_of(name))}
    for other in others:
        merged = _Merger.of(merged, other, options, columns).table()
    return merged


def is_only_table(source: Any, options: ParticipantOptions) -> bool:
    """Return whether a path, or an object in memory, is all that ``--participants`` gives."""
    own, *others = options.participants or (None,)
    if isinstance(source, str) and isinstance(own, str):
        return not others and os.path.realpath(source) == os.path.realpath(own)
    return not others and source is own


def _told_apart(tables: Sequence[Table], sources: Sequence[Any]) -> Iterator[Table]:
    """Each site's folder may hold a participants.tsv, so those are named by their paths."""
    n_named = Counter(table.name for table in tables)
    for table, source in zip(tables, sources, strict=True):
        yield replace(table, name=source) if n_named[table.name] > 1 else table


def _ids(table: Table, options: ParticipantOptions) -> list[IdColumn]:
    asked = options.id_column if options.id_column and table.find(options.id_column) else None
    return candidates(table, asked, options.session_column)


@dataclass(frozen=True, eq=False)
class _Side:
    """One of two tables that are joined."""

    table: Table
    ids: IdColumn
    session_column: str | None

    @property
    def sessions(self) -> Column | None:
        return self.table.column(self.session_column) if self.session_column else None

    @property
    def account(self) -> tuple[str, ...]:
        return self.table.account or (described(self.table, self.ids.column or "", self.session_column),)


@dataclass(frozen=True, eq=False)
class _Merger:
    """Two tables, and for each row of their join a row of either, or -1."""

    first: _Side
    second: _Side
    rows: Array
    its_rows: Array
    options: ParticipantOptions
    needed: Collection[str]
    owners: Sequence[str | None]
    """For each row of the second table, its person as the first spells them."""
    warnings: Sequence[str]

    @classmethod
    def of(cls, table: Table, other: Table, options: ParticipantOptions, needed: set[str]) -> "_Merger":
        held, offered = (set(map(fold, each.frame.columns)) for each in (table, other))
        adds_people = (held & needed or held) <= offered
        people = _ids(table, options)[: 1 if adds_people else None]
        theirs = [replace(side, option=None) for side in _ids(other, options)]
        if people[0].evidence >= IdEvidence.PERSON:
            theirs = [side for side in theirs if fold(side.column) == fold(people[0].column)] or theirs
        # Either table's IDs may hold the other's, as 'sub-01_T1w' does 'sub-01'.
        match = choose_id_match(people, theirs) or choose_id_match(theirs, people)
        if match is None and not (adds_people and offered & needed <= held):
            raise no_match(people[0], theirs[0], table)
        match = match or IdMatch(people[0], theirs[0], theirs[0].labels, [None] * len(other))
        refuse_unlike_row_numbers(match)
        is_reversed = match.people in theirs
        own_ids, its_ids = match.sides[::-1] if is_reversed else match.sides
        asked = options.session_column or shared_session(
            table, own_ids.column or "", other, its_ids.column or ""
        )
        session = find_session(table, own_ids.column or "", asked, sessions_in(list(its_ids.labels)))
        known = set(table.column(session).text) if session else sessions_in(list(own_ids.labels))
        first = _Side(table, own_ids, session)
        second = _Side(other, its_ids, find_session(other, its_ids.column or "", asked or session, known))
        pairs, warnings = _pairs(match, *((second, first) if is_reversed else (first, second)), adds_people)
        found = defaultdict(list)
        for pair in pairs:
            found[pair[is_reversed]].append(pair[not is_reversed])
        joined = [(row, its) for row in range(len(table)) for its in found.get(row, [-1])]
        if adds_people:
            joined += [(-1, its) for its in sorted(set(range(len(other))).difference(*found.values()))]
        rows, its_rows = np.array(joined).T
        owners = [None] * len(other) if is_reversed else match.owners
        return cls(first, second, rows, its_rows, options, needed, owners, warnings)

    def table(self) -> Table:
        """Return the joined table. A column that both have is filled in from the second."""
        own, its = self.first.table, self.second.table
        frame = own.frame.reindex(self.rows).reset_index(drop=True)
        added = _in_notation_of(own, its).reindex(self.its_rows).reset_index(drop=True)
        shared, notes = self._shared_names(), list[str]()
        warnings = [*own.warnings, *self.warnings, *contradictions(own, self.rows, its, self.its_rows)]
        for name, its_name in shared.items():
            takes = self._takes_second(name, its_name, notes)
            if takes.any():
                cells = frame[name].astype(object).mask(takes, added[its_name].astype(object))
                is_coded = own.column(name).is_coded and its.column(its_name).is_coded
                frame[name] = cells.astype("category") if is_coded else cells
        if (is_new := self.rows < 0).any():
            labels = [
                owner or label for owner, label in zip(self.owners, self.second.ids.labels, strict=True)
            ]
            ids = frame[self.first.ids.column].astype(object)
            frame[self.first.ids.column] = ids.mask(is_new, np.array(labels, object)[self.its_rows])
        taken = {*shared.values(), ROW_NUMBER, *filter(is_unnamed, added.columns)}
        added = added.drop(columns=list(taken), errors="ignore")
        if (sessions := self._sessions_in_labels()) is not None and not own.find(_SESSION):
            added[_SESSION] = sessions
        merged = Table(
            f"{own.name} + {its.name}",
            pd.concat([frame, added], axis=1),
            own.id_columns,
            own.notation,
            extras=own.extras,
            form="joined",
            notes=(*own.notes, *its.notes, *notes),
            with_levels=own.with_levels | its.with_levels.intersection(added.columns),
            origins={name: own.origins.get(name, own.name) for name in frame if name not in shared}
            | dict.fromkeys(added.columns, its.name),
            account=(*self.first.account, *self.second.account, *self._examples()),
            warnings=tuple(warnings),
        )
        self._refuse_several_rows(merged, list(added.columns))
        return merged

    def _shared_names(self) -> dict[str, str]:
        """The second table's name for each column that both have once."""
        own, its = self.first.table.by_folded_name, self.second.table.by_folded_name
        shared = {
            own[key][0]: its[key][0] for key in own if key and len(own[key]) == len(its.get(key, ())) == 1
        }
        if self.first.session_column and self.second.session_column:
            shared[self.first.session_column] = self.second.session_column
        return shared

    def _takes_second(self, name: str, its_name: str, notes: list[str]) -> Array:
        """Which cells of a shared column come from the second table. A column in use must agree."""
        own = self.first.table.column(name).take(self.rows)
        its = self.second.table.column(its_name).take(self.its_rows)
        fills = own.missing & ~its.missing
        is_key = name in (self.first.ids.column, self.first.session_column)
        if is_key or its_name == self.second.ids.column:
            return fills & (self.rows < 0)
        differs = _differ(own, its) if fold(name) in self._in_use() else np.zeros_like(fills)
        if not differs.any():
            return fills
        if _is_recoded(own, its):
            return np.zeros_like(fills)
        has_visits = [side.session_column is not None for side in (self.first, self.second)]
        if own.is_numeric and its.is_numeric and has_visits[0] != has_visits[1]:
            source = (its if has_visits[1] else own).source
            notes.append(f"'{name}' is taken from {source}, which has it for each session.")
            return ~its.missing if has_visits[1] else fills
        row = int(differs.argmax())
        raise InputError(
            f"{own.source} and {its.source} disagree about '{name}' for "
            f"{count(int(differs.sum()), 'subject')}, such as '{self.first.ids.labels[self.rows[row]]}' "
            f"({own.text[row]} and {its.text[row]}). Rename the column in one of them or, if these are "
            "different people or visits, give each an ID or a session of its own."
        )

    def _in_use(self) -> set[str]:
        options = self.options
        named = (*names_in(options.selections), options.site_column or "")
        return {*self.needed, *map(fold, named)}

    def _sessions_in_labels(self) -> Array | None:
        """Those that the second table's IDs spell, where nothing else tells a person's rows apart."""
        labels = self.second.ids.labels
        is_off = fold(self.options.session_column or "") == NO_SESSIONS
        if is_off or self.first.session_column or self.second.session_column:
            return None
        sessions = [own and f"ses-{own}" for own in sessions_in(list(labels))]
        is_news = any(sessions) and not any(sessions_in(list(self.first.ids.labels)))
        return np.array([*sessions, ""], object)[self.its_rows] if is_news else None

    def _examples(self) -> list[str]:
        both = np.flatnonzero((self.rows >= 0) & (self.its_rows >= 0))
        if not len(both):
            return []
        shown = both[np.unique(np.linspace(0, len(both) - 1, 3).astype(int))]
        pairs = zip(
            self.first.ids.labels[self.rows[shown]], self.second.ids.labels[self.its_rows[shown]], strict=True
        )
        return [f"Matched in {self.second.table.name}, for example: {'; '.join(map(' = '.join, pairs))}"]

    def _refuse_several_rows(self, merged: Table, added: Sequence[str]) -> None:
        """MRIQC has a row for each run. An option that names one of its columns may yet choose among them."""
        if set(map(fold, added)) & set(map(fold, names_in(self.options.query or ""))):
            return
        session = self.second.session_column
        visits = self.second.table.column(session).text[self.its_rows] if session else None
        keys = pd.DataFrame(
            {"row": self.rows, "visit": self._sessions_in_labels() if visits is None else visits}
        )
        is_extra = keys.duplicated().to_numpy() & (self.rows >= 0)
        if not is_extra.any():
            return
        row, labels = self.rows[is_extra][0], self.second.ids.labels[self.its_rows]
        words = [set(re.findall(r"[^\W_]+(?:-[^\W_]+)?", label)) for label in labels]
        kept = set().union(*(own for own, extra in zip(words, is_extra, strict=True) if not extra))
        marks = [own - kept for own, extra in zip(words, is_extra, strict=True) if extra]
        advice = "Keep one for each or, if they are visits, name their --session-column."
        if all(marks) and self.second.ids.column and self.second.ids.column in added:
            pattern = "|".join(sorted({min(own) for own in marks}))
            query = as_argument("not {}.str.contains({})", self.second.ids.column, pattern)
            advice = f"Keep one for each, as with --query {query}."
        raise InputError(
            f"{self.second.table.name} has several rows for '{self.first.ids.labels[row]}' "
            f"({listing(quoted(labels[self.rows == row]), 4)}). {advice}"
        )


def _pairs(
    match: IdMatch, people: _Side, source: _Side, adds_people: bool
) -> tuple[list[tuple[int, int]], list[str]]:
    """The rows that are of one person at one session, and any warnings."""
    own, its = people.sessions, source.sessions
    if adds_people and own and its:  # each wave may have a table, and then no session is in both
        return [
            (a, b) for a, b in sorted(match.pairs) if session_key(own.text[a]) == session_key(its.text[b])
        ], []
    matches = match_scans(match, own, its)
    return [(row, i) for row, found in matches.by_row.items() for i in found], matches.warnings


def _in_notation_of(table: Table, other: Table) -> pd.DataFrame:
    """The other table's cells, with numbers in the place of text that `table` would read otherwise."""
    frame = other.frame.copy(deep=False)
    for position, (_, cells) in enumerate(other.frame.items() if other.notation != table.notation else ()):
        if not pd.api.types.is_numeric_dtype(cells):
            numbers = other.notation.numbers(cells)
            is_misread = np.isfinite(numbers) & (numbers != table.notation.numbers(cells))
            if is_misread.any():
                frame.isetitem(position, cells.astype(object).mask(is_misread, numbers).to_numpy())
    return frame


def _differ(own: Column, its: Column) -> Array:
    known = ~own.missing & ~its.missing
    if own.is_numeric and its.is_numeric:
        return known & ~np.isclose(own.numbers, its.numbers, rtol=_ROUNDING, atol=0)
    spellings = own.spellings(), its.spellings()
    keys = level_keys({*spellings[0], *spellings[1]}, own.name)
    return known & np.array([keys[first] != keys[second] for first, second in zip(*spellings, strict=True)])


def _is_recoded(own: Column, its: Column) -> bool:
    """Whether one column's numbers stand for the other's words, as 1 and 2 may for M and F."""
    known = ~own.missing & ~its.missing
    pairs = set(zip(own.levels()[known], its.levels()[known], strict=True))
    n_levels = {len(set(side)) for side in zip(*pairs, strict=True)}
    return own.is_numeric != its.is_numeric and n_levels == {len(pairs)} and 2 * len(pairs) <= known.sum()
