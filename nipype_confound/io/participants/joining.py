"""Joining the participants to their sources of features, and checking that the join is right."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cause, Reason
from nipype_confound.errors import InputError
from nipype_confound.io.participants.ids import is_spelled, match_subjects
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
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.participants.visits import (
    NO_SESSIONS,
    find_session,
    session_key,
    sessions_in,
    shared_session,
    with_events_merged,
)
from nipype_confound.io.tables.cells import Column, count, fold
from nipype_confound.io.tables.expressions import columns_of, names_in
from nipype_confound.io.tables.table import (
    ROW_NUMBER,
    SESSIONS,
    Table,
    hints_at_a_session,
    named,
    unknown_column,
)
from nipype_confound.options.table import ParticipantOptions


def contradictions(people: Table, rows: Array, table: Table, its_rows: Array) -> Iterator[str]:
    """Check that the joined rows of two tables agree about sex and site, which a wrong join would break.

    Disagreement is refused, unless a site mostly agrees: some people are recruited and scanned at two.
    """
    for name in named(table.frame.columns, ("sex", "gender", "site", "siteid")):
        if people.find(name) is None:
            continue
        own, its = people.column(name).take(rows), table.column(name).take(its_rows)
        known = ~own.missing & ~its.missing
        if known.sum() < 10:
            continue
        # The two may code the levels differently, so each level stands for the one that it mostly meets.
        counts = pd.crosstab(own.levels()[known], its.levels()[known])
        n_odd = known.sum() - max(counts.max(axis=0).sum(), counts.max(axis=1).sum())
        by_chance = known.sum() - max(counts.sum(axis=0).max(), counts.sum(axis=1).max())
        if n_odd <= max(2, min(0.1 * known.sum(), by_chance / 2)):
            continue
        fault = (
            f"{people.name} and {table.name} disagree about '{name}' for at least {n_odd:,} "
            f"of {known.sum():,} subjects. Check that their IDs mean the same people."
        )
        if n_odd > by_chance / 2 or not fold(name).startswith("site"):
            raise InputError(f"{fault} If they do, remove or rename the column in {table.name}.")
        yield fault


def _other_occasions(roster: Roster, table: Table, session_column: str | None) -> Iterator[str]:
    """A column that is not surely a session, but says that the two tables are of different occasions."""
    for name in filter(hints_at_a_session, table.frame.columns):
        if name != session_column and roster.table.find(name):
            own, its = (set(each.column(name).levels()) - {""} for each in (roster.table, table))
            if len(own) == len(its) == 1 and fold(min(own)) != fold(min(its)):
                yield (
                    f"'{name}' is '{min(own)}' in {roster.table.name} and '{min(its)}' in "
                    f"{table.name}. They are joined by ID alone. "
                    "If that is meant, pass --session-column none."
                )


@dataclass(frozen=True, eq=False)
class LinkedTable:
    """A feature table, and how its rows are found in the roster."""

    table: Table
    link: int
    id_column: str
    session_column: str | None


@dataclass(frozen=True, eq=False)
class LinkedScans:
    """A source's scans, and how they are found in the roster."""

    source: str
    link: int
    labels: Sequence[str]
    """What it calls each of them."""


@dataclass(frozen=True, eq=False)
class Joined:
    """The roster of participants, with the sources that are linked to it."""

    roster: Roster
    tables: list[LinkedTable] = field(default_factory=list)
    first_rows: LinkedScans | None = None
    """Those of the first table that is not the participants' own."""
    scans: list[LinkedScans] = field(default_factory=list)
    """The sources whose scans are not a table's rows."""

    def account(self) -> list[str]:
        """Describe each table in a line, and show a few of the matched pairs."""
        roster = self.roster
        lines = [*roster.table.account, described(roster.table, roster.id_column, roster.session_column)]
        others = [source for source in self.tables if source.table is not roster.table]
        lines += [described(source.table, source.id_column, source.session_column) for source in others[:8]]
        lines += [f"and {count(len(others) - 8, 'more table')}."] if len(others) > 8 else []
        for own in (shown := [*filter(None, [self.first_rows]), *self.scans]):
            positions, where = roster.positions(own.link), f" in {own.source}" * (len(shown) > 1)
            found = np.flatnonzero(positions >= 0)
            rows = found[np.unique(np.linspace(0, len(found) - 1, 3).astype(int))] if len(found) else []
            pairs = (f"{roster.ids[row]} = {own.labels[positions[row]]}" for row in rows)
            lines.append(f"Matched{where}, for example: {'; '.join(pairs)}")
        return lines


def join_nothing(table: Table, options: ParticipantOptions, needed: Sequence[str]) -> Joined:
    """Make the roster of a participants table alone, where there are no features."""
    _refuse_unknown_session(options, [table])
    table = _with_events_merged(table, options, needed)
    return Joined(_roster(table, options, needed, candidates(table, options.id_column)[0], ()))


def join_scans(
    table: Table,
    options: ParticipantOptions,
    needed: Sequence[str],
    source: str,
    labels: Sequence[str],
    names: Sequence[str] = (),
    paths: Sequence[str] = (),
) -> Joined:
    """Join the participants to scans that have one label each, such as a file's name.

    Parameters
    ----------
    table : Table
        The participants.
    options : ParticipantOptions
    needed : sequence of str
        The columns in which every participant must have a value.
    source : str
        What messages call the scans.
    labels : sequence of str
        For each scan, the text in which to look for an ID.
    names, paths : sequence of str, optional
        What to call each scan, and its file.

    Returns
    -------
    Joined
        Without those who have no scan.
    """
    _refuse_unknown_session(options, [table])
    table = _with_events_merged(table, options, needed)
    scans = IdColumn(source, None, np.array(labels, dtype=object), IdEvidence.PERSON)
    id_match = _id_match(table, candidates(table, options.id_column, options.session_column), [scans])
    roster = _roster(table, options, needed, id_match.people, sessions_in(labels))
    link = roster.link(match_scans(id_match, _sessions(table, roster.session_column), None, names, paths))
    roster.drop_absent([link], source)
    return Joined(roster, scans=[LinkedScans(source, link, _shortened(paths) or names or labels)])


def join_further(
    joined: Joined,
    options: ParticipantOptions,
    source: str,
    labels: Sequence[str],
    names: Sequence[str],
    paths: Sequence[str],
) -> Joined:
    """Join one more source of scans, and leave out those who are not in it."""
    roster, table = joined.roster, joined.roster.table
    asked = options.id_column if options.id_column and table.find(options.id_column) else None
    scans = IdColumn(source, None, np.array(labels, dtype=object), IdEvidence.PERSON)
    id_match = _id_match(table, candidates(table, asked, roster.session_column), [scans])
    link = roster.link(match_scans(id_match, _sessions(table, roster.session_column), None, names, paths))
    roster.drop_absent([link], source)
    if fold(options.session_column or "") != NO_SESSIONS:
        _keep_to_one_session(joined, LinkedScans(source, link, names))
    return replace(joined, scans=[*joined.scans, LinkedScans(source, link, _shortened(paths) or names)])


def _keep_to_one_session(joined: Joined, later: LinkedScans) -> None:
    """Where the participants have no sessions, those of two sources may still tell that they differ."""
    roster, first = joined.roster, joined.first_rows or next(iter(joined.scans), None)
    if first is None:
        return
    ours, theirs = (
        np.array([*map(session_key, sessions_in(own.labels)), ""])[roster.positions(own.link)]
        for own in (first, later)
    )
    differs = (ours != "") & (theirs != "") & (ours != theirs)
    if differs.any() and roster.repeats:
        roster.drop(differs, Reason(Cause.UNMATCHED, f"in {later.source} only at other sessions"))
    elif differs.any():
        raise InputError(
            f"For {count(int(differs.sum()), 'subject')}, such as '{roster.ids[differs][0]}', "
            f"{first.source} and {later.source} are of different sessions. "
            "Give the same session of each or, if that is meant, pass --session-column none."
        )


def join_tables(
    table: Table,
    tables: Sequence[Table],
    options: ParticipantOptions,
    needed: Sequence[str],
    id_column: str | None,
) -> Joined:
    """Join the participants to tables of features.

    Parameters
    ----------
    table : Table
        The participants. It may also be among `tables`.
    tables : sequence of Table
    options : ParticipantOptions
    needed : sequence of str
        The columns in which every participant must have a value. Any of the tables may hold them.
    id_column : str or None
        That of the feature tables, if the user named it.

    Returns
    -------
    Joined
        Without those who are in none of `tables`.
    """
    _refuse_unknown_session(options, [table, *tables])
    merged = _with_events_merged(table, options, needed)
    table, tables = merged, [merged if each is table else each for each in tables]
    is_features = any(each is table for each in tables)
    own_id = options.id_column or (id_column if is_features and id_column and table.find(id_column) else None)
    people = candidates(table, own_id, options.session_column)
    if id_column and not any(each.find(id_column) for each in tables):
        raise unknown_column(id_column, tables)
    id_matches = {
        each: _id_match(table, people, _candidates_among(each, options, id_column, people), each)
        for each in tables
        if each is not table
    }
    first = next(iter(id_matches.values()), None)
    if options.session_column is None:
        shared = (
            shared_session(table, id_match.people.column or "", each, id_match.source.column or "")
            for each, id_match in id_matches.items()
        )
        options = replace(options, session_column=next(filter(None, shared), None))
    known = [
        session
        for each, id_match in id_matches.items()
        if (name := find_session(each, id_match.source.column or "", options.session_column))
        for session in set(each.column(name).text)
    ]
    known += sessions_in(list(first.labels)) if first else []
    roster = _roster(table, options, needed, people[0] if is_features or not first else first.people, known)
    own_sessions = _sessions(table, roster.session_column)
    linked, labels = [], []
    for each in tables:
        if each is table:
            linked.append(
                LinkedTable(table, roster.link_to_itself(), roster.id_column, roster.session_column)
            )
            continue
        column = id_matches[each].source.column or ""
        asked = options.session_column or roster.session_column
        session = find_session(each, column, asked, () if own_sessions is None else set(own_sessions.text))
        roster.notes += each.notes
        matches = match_scans(id_matches[each], own_sessions, _sessions(each, session))
        linked.append(LinkedTable(each, roster.link(matches), column, session))
        roster.lend(each, linked[-1].link)
        roster.warnings += contradictions(roster.table, roster.rows, each, roster.positions(linked[-1].link))
        if options.session_column is None:
            roster.warnings += _other_occasions(roster, each, session)
        labels.append(LinkedScans(each.name, linked[-1].link, matches.names))
    names = [each.name for each in tables]
    sources = " or ".join(names) if len(names) <= 2 else "the feature tables"
    roster.drop_absent([source.link for source in linked], sources)
    roster.drop_missing(needed)
    return Joined(roster, linked, labels[0] if labels else None)


def _with_events_merged(table: Table, options: ParticipantOptions, needed: Sequence[str]) -> Table:
    asked = names_in(options.selections)
    needed = [own for name in needed for own in (columns_of(name) or [name])]
    return with_events_merged(table, candidates(table, options.id_column)[0].column or "", needed, asked)


def _roster(
    table: Table, options: ParticipantOptions, needed: Sequence[str], ids: IdColumn, sessions: Sequence[str]
) -> Roster:
    column = ids.column or ""
    roster = Roster(table, options, column, find_session(table, column, options.session_column, sessions))
    if options.id_column is None and column != table.id_columns[0]:
        roster.notes.append(
            f"{table.name}: the IDs are taken from '{column}', not '{table.id_columns[0]}'. "
            "Change that with --id-column."
        )
    roster.find_namesakes(needed)
    roster.drop_missing(needed)
    return roster


def _candidates_among(
    table: Table, options: ParticipantOptions, asked: str | None, people: Sequence[IdColumn]
) -> list[IdColumn]:
    """A feature table's candidates. The column that --id-column names counts too, if it matches anyone."""
    if asked and table.find(asked):
        return candidates(table, asked, options.session_column)
    if options.id_column and table.find(options.id_column):
        same = candidates(table, options.id_column, options.session_column)
        if any(match_subjects(people[0].labels, list(same[0].labels), table.name)):
            return same
    return sorted(
        candidates(table, None, options.session_column),
        key=lambda side: fold(side.column) != fold(people[0].column),
    )


def _id_match(
    table: Table, people: Sequence[IdColumn], sources: Sequence[IdColumn], features: Table | None = None
) -> IdMatch:
    try:
        id_match = choose_id_match(people, sources)
    except InputError:
        _refuse_other_shapes(people, features)
        raise
    if id_match is not None:
        refuse_unlike_row_numbers(id_match)
        return id_match
    _refuse_other_shapes(people, features)
    if (people[0].column == ROW_NUMBER) != (sources[0].column == ROW_NUMBER):
        numbered = people[0] if people[0].column == ROW_NUMBER else sources[0]
        raise InputError(
            f"{numbered.source.capitalize()} have only row numbers for IDs. "
            "Index the DataFrame by subject, and name the index."
        )
    match_subjects(people[0].labels, list(sources[0].labels), sources[0].source)  # it may name a better cause
    raise no_match(people[0], sources[0], table)


def _refuse_other_shapes(people: Sequence[IdColumn], features: Table | None) -> None:
    """Name the true cause, where a table's rows are not subjects."""
    if features is None:
        return
    ids, columns = people[0].labels, list(features.frame.columns)
    try:
        (owner,) = match_subjects(ids, [features.name.partition(".")[0]], "")
        across = zip(match_subjects(ids, columns, ""), columns, strict=True)
    except InputError:
        return
    is_matrix = list(features.frame.iloc[:, 0]) == columns[1:]
    if owner and (len(features) == 1 or is_matrix or is_spelled(owner, features.name)):
        advice = "Give time series with --timeseries, or put a name before each row's values."
        raise InputError(
            f"{features.name} is one subject's file ('{owner}'), but no list of named measures. "
            f"{'Give matrices with --matrices.' if is_matrix else advice}"
        )
    named_across = {who for who, name in across if who and (who == name or is_spelled(who, name))}
    if len(named_across) > max(2, len(columns) / 2):
        raise InputError(
            f"{features.name} has a column for each subject, and needs a row for each. Transpose it."
        )


def _refuse_unknown_session(options: ParticipantOptions, tables: Sequence[Table]) -> None:
    name = options.session_column
    if name and fold(name) != NO_SESSIONS and not any(table.find(name) for table in tables):
        raise unknown_column(name, tables)


def _shortened(paths: Sequence[str]) -> list[str]:
    shared = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
    return [path.removeprefix(shared).lstrip(os.sep) for path in paths]


def _sessions(table: Table, name: str | None) -> Column | None:
    return None if name is None else table.column(name)


def described(table: Table, id_column: str, session_column: str | None) -> str:
    """Say in a line how a table was read."""
    size = ", ".join(filter(None, [table.form, count(len(table), "row")]))
    passed_over = named(table.frame.columns, SESSIONS)
    sessions = f"; sessions in '{session_column}'" if session_column else ""
    sessions = sessions or (f"; '{passed_over[0]}' is not read as a session" if passed_over else "")
    name = re.sub("^the ", "The ", table.name)
    return f"{name} ({size}): IDs in '{id_column}'{sessions}"
