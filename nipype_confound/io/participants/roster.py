"""Who takes part: the rows of the participants table, with the reason for each exclusion."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import (
    Array,
    Cause,
    Cohort,
    Population,
    Reason,
    Variable,
    by_appearance,
    is_among,
)
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.matching import ScanMatches
from nipype_confound.io.participants.visits import (
    session_key,
    sessions_in,
    with_sessions,
)
from nipype_confound.io.tables.cells import Column, count, fold, natural, quoted
from nipype_confound.io.tables.expressions import as_argument, classes_of, columns_of, evaluate
from nipype_confound.io.tables.table import Table, unknown_column
from nipype_confound.options.base import flag
from nipype_confound.options.table import ParticipantOptions

LARGE_SHARE = 0.2
"""Of the subjects who are in both the table and the features: losing this many is a warning."""


def without(cohort: Cohort, reasons: Mapping[str, Reason]) -> Cohort:
    """Leave out the subjects in `reasons`, and then the levels and confounds that nobody is left to have."""
    if not reasons:
        return cohort
    left = cohort.take(np.flatnonzero(~is_among(cohort.subjects, reasons)))
    _refuse_unfit(left, f"Without {listing(quoted(reasons), 4)}")
    is_large = len(reasons) >= LARGE_SHARE * len(cohort)
    kind = "missing" if all(why.cause is Cause.MISSING for why in reasons.values()) else "suspect"
    warning = f"{len(reasons):,} of {len(cohort):,} subjects were left out for {kind} values."
    left = replace(
        _without_unused_levels(left),
        groups=None if left.groups is None else by_appearance(left.groups),
        excluded=(*left.excluded, *sorted(reasons.items())),
        excluded_levels=_with_levels_of(cohort, sorted(reasons)),
        warnings=(*left.warnings, warning) if is_large else left.warnings,
    )
    return left if np.isnan(left.target.values).all() else varying_only(left)


def varying_only(cohort: Cohort) -> Cohort:
    """Drop the confounds that are the same for every subject, and say so."""
    is_constant = [np.ptp(confound.values) == 0 for confound in cohort.confounds]
    notes = [
        f"'{confound.name}' is the same for every subject, so it is dropped from the confounds."
        for confound, constant in zip(cohort.confounds, is_constant, strict=True)
        if constant
    ]
    return cohort.with_confounds([i for i, constant in enumerate(is_constant) if not constant], notes)


def _with_levels_of(cohort: Cohort, lost: Sequence[str]) -> dict[str, Sequence[str]]:
    """The cohort's `excluded_levels`, and those of the subjects who are about to be left out."""
    levels: dict[str, Sequence[str]] = {}
    for variable in (cohort.target, *cohort.confounds):
        if variable.is_categorical:
            own = dict(zip(cohort.subjects, np.array(variable.levels, object)[variable.codes], strict=True))
            earlier = cohort.excluded_levels.get(variable.name, [""] * len(cohort.excluded))
            levels[variable.name] = [*earlier, *(own.get(subject, "") for subject in lost)]
    return levels


def _refuse_unfit(left: Cohort, opening: str) -> None:
    if not len(left):
        raise InputError(f"{opening}, no subject is left.")
    if np.ptp(left.target.values) == 0:
        raise InputError(f"{opening}, '{left.target.name}' has one value, so there is nothing to predict.")
    if left.in_training is not None and (left.in_training.all() or not left.in_training.any()):
        raise InputError(f"{opening}, --split-column leaves nobody to train on or nobody to test.")
    for option, role in left.roles.items():
        if not isinstance(role, tuple) and not role.any():
            raise InputError(f"{opening}, {flag(option)} selects nobody.")


def _without_unused_levels(cohort: Cohort) -> Cohort:
    """Members of the population who have such a level go with it, as nothing can be said of them."""

    def recoded(variable: Variable, own: Variable) -> Variable:
        if not own.is_categorical:
            return variable
        used = np.unique(own.codes)
        codes = np.where(np.isin(variable.codes, used), np.searchsorted(used, variable.codes), np.nan)
        return replace(variable, values=codes, levels=tuple(own.levels[code] for code in used))

    population = cohort.population
    if population is not None:
        confounds = list(map(recoded, population.confounds, cohort.confounds))
        known = np.flatnonzero(
            ~np.isnan([population.target.values, *(c.values for c in confounds)]).any(axis=0)
        )
        if not len(known):
            raise InputError("No row of --population has the levels of the subjects who are left.")
        population = Population(population.target.take(known), tuple(c.take(known) for c in confounds))
    own = tuple(recoded(confound, confound) for confound in cohort.confounds)
    return replace(cohort, confounds=own, population=population)


_RESPELLED = "IDs are spelled differently"


class Roster:
    """The participants who are still in use, in the order of their IDs, and why the others are not.

    An entry is one row of the table with one scan in each linked source.

    Parameters
    ----------
    table : Table
        The participants.
    options : ParticipantOptions
        Its `query` is applied at once.
    id_column : str
    session_column : str or None
    """

    def __init__(
        self, table: Table, options: ParticipantOptions, id_column: str, session_column: str | None
    ) -> None:
        self.table, self.id_column, self.session_column = table, id_column, session_column
        self.excluded: list[tuple[str, Reason]] = []
        self._excluded_rows: dict[int, int] = {}  # by place in `excluded`, since IDs there may repeat
        self.notes: list[str] = list(table.notes)
        self.warnings: list[str] = list(table.warnings)
        self.repeats = options.repeated_scans or fold(options.groups) == fold(id_column)
        people = table.column(id_column).text
        visits = with_sessions(people, table.column(session_column).text) if session_column else people
        names = visits if self.repeats else people
        # One visit of a person may be left out while another is used, so the list must say which.
        self._row_names = np.where(pd.Index(people).duplicated(keep=False), visits, names)
        self._lenders: list[tuple[Table, int]] = []
        self._n_links = 0
        self._scan_labels: dict[int, Array] = {}
        self._first_sessions: Array = np.full(len(table), "")  # of each scan of the first link
        self._entries = pd.DataFrame({"row": range(len(table)), "id": names, "person": people})
        self._arrays: dict[str | int, tuple[pd.DataFrame | None, Array]] = {}
        self._sort()
        self._losses: dict[str, Reason] = {}
        self._note_rows_without_ids(str(table.column(id_column)), np.flatnonzero(people == "").tolist())
        self._entries = self._entries[self.ids != ""]
        if not len(self):
            raise InputError(f"{table.column(id_column)} is empty. Name the column of IDs with --id-column.")
        if options.query:
            self.select(options.query)
        self._selected = set(self.people)
        self._scanned: set[str] | None = None
        self._scanned_in: dict[int, set[str]] = {}
        self._strangers: set[str] = set()
        self._namesakes: set[str] = set()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def ids(self) -> Array:
        """Each entry's ID, which includes the session where a person's scans may repeat."""
        return self._array("id")

    @property
    def people(self) -> Array:
        """Each entry's person, as the table's column of IDs has it."""
        return self._array("person")

    @property
    def rows(self) -> Array:
        """Each entry's row in the table."""
        return self._array("row")

    def positions(self, link: int) -> Array:
        """Return each entry's position among the labels of a linked source, or -1."""
        return self._array(link)

    def scan_labels(self) -> list[Array]:
        """Return, for each linked source, the path or the label of each entry's scan, or ''."""
        return [labels[self.positions(link)] for link, labels in self._scan_labels.items()]

    def column_names(self) -> list[str]:
        """List the columns of the participants and of the linked tables, apart from ambiguous names."""
        found = [Counter(map(fold, table.frame.columns)) for table, _ in self._homes()]
        twice = {name for counts in found for name, n in counts.items() if n > 1}
        names = dict.fromkeys(name for table, _ in self._homes() for name in table.frame.columns)
        return [name for name in names if fold(name) not in twice]

    def has(self, name: str) -> bool:
        """Whether some table has a column, or all the columns of a condition."""
        return all(any(table.find(own) for table, _ in self._homes()) for own in self.columns_behind(name))

    def columns_behind(self, name: str) -> list[str]:
        """List the columns of a condition such as ``CDR > 0``, unless a column really has that name."""
        is_column = any(table.find(name) for table, _ in self._homes())
        return [name] if is_column else columns_of(name) or [name]

    def column(self, name: str) -> Column:
        """Return a column of the participants, or else of the feature tables, or else a condition."""
        homes = [(table, rows) for table, rows in self._homes() if table.find(name) is not None]
        if not homes and columns_of(name):
            classes, notes = classes_of(name, self.column)
            self.notes += [note for note in notes if note not in self.notes]
            return classes
        if not homes:
            raise unknown_column(name, [table for table, _ in self._homes()])
        columns = [table.column(name).take(rows) for table, rows in homes]
        return columns[0] if homes[0][0] is self.table else reduce(Column.filled_from, columns)

    def truth_of(self, expression: str, option: str) -> pd.arrays.BooleanArray:
        """Evaluate a condition that some entry must satisfy.

        Parameters
        ----------
        expression : str
            The condition.
        option : str
            The option that gave it.

        Returns
        -------
        pandas.arrays.BooleanArray
            NA for each entry whose missing value leaves the condition unknown.
        """
        truth, notes = evaluate(expression, self.column, option)
        if n_unknown := int(truth.isna().sum()):
            notes.append(
                f'{option} "{expression}" is unknown for {count(n_unknown, "subject")} with a missing value, '
                "who are not selected. To ask for missing values, use .isna()."
            )
        self.notes += notes
        if not truth.any():
            raise InputError(f'{option} "{expression}" selects nobody. {" ".join(notes)}'.strip())
        return truth

    def satisfying(self, expression: str, option: str) -> Array:
        """Mark the entries for which a condition is true, and not false or unknown."""
        return self.truth_of(expression, option).to_numpy(bool, na_value=False)

    def select(self, query: str) -> None:
        """Leave out the entries that do not satisfy ``--query``."""
        self.drop(~self.satisfying(query, "--query"), Reason(Cause.NOT_SELECTED, "not selected by --query"))

    def drop(self, unwanted: Array, reason: Reason | list[Reason]) -> None:
        """Leave entries out, for one reason or each for its own."""
        lost = self._entries[unwanted]
        reasons = [reason] * len(lost) if isinstance(reason, Reason) else reason
        names = lost["id"] if self.repeats else self._row_names[lost["row"].to_numpy()]
        self._excluded_rows |= enumerate(lost["row"], len(self.excluded))
        self.excluded += zip(names, reasons, strict=True)
        self._losses |= zip(lost["person"], reasons, strict=True)
        self._entries = self._entries[~unwanted]
        if not len(self):
            raise InputError(f"No subject is left: {_tally([why.text for _, why in self.excluded])}.")

    def levels_of_excluded(self, name: str) -> list[str]:
        """Return what a column of the participants table, or a condition, says of those left out."""
        if not self._excluded_rows or not all(map(self.table.find, self.columns_behind(name))):
            return [""] * len(self.excluded)
        table = self.table
        column = table.column(name) if table.find(name) else classes_of(name, table.column)[0]
        levels, rows = column.levels(), self._excluded_rows
        return [levels[rows[place]] if place in rows else "" for place in range(len(self.excluded))]

    def drop_missing(self, names: Sequence[str]) -> None:
        """Leave out those who lack a value, in the columns that are at hand."""
        for name in filter(self.has, names):
            column = self.column(name)
            self.drop(column.missing, Reason(Cause.MISSING, f"no value for '{column.name}'"))

    def drop_absent(self, links: Sequence[int], source: str) -> None:
        """Leave out those who are in none of the linked sources."""
        absent = np.all([self.positions(link) < 0 for link in links], axis=0)
        scanned = set().union(*(self._scanned_in.get(link, ()) for link in links))
        reasons = [
            f"in {source} only at other sessions" if person in scanned else f"not in {source}"
            for person in self.people[absent]
        ]
        self.drop(absent, [Reason(Cause.UNMATCHED, text) for text in reasons])
        if namesakes := sorted(self._namesakes.intersection(self.ids), key=natural):
            raise self._repeated_ids(namesakes)
        if self.repeats and (shared := self._entries.duplicated(list(links), keep=False).to_numpy()).any():
            self.warnings.append(
                f"{shared.sum():,} visits share their scan with another, such as '{self.ids[shared][0]}', "
                f"since no session is found in {source}."
            )

    def link(self, matches: ScanMatches) -> int:
        """Give each entry its scan in a source, and return the link's number for `positions`."""
        labels, names = matches.labels, matches.names
        taken = {position for found in matches.by_row.values() for position in found}
        choices, sessions = [], np.array([*map(session_key, sessions_in(names)), ""])
        may_repeat, passed_over = self.repeats and not self._n_links, set()
        earlier = (
            self._first_sessions[self.positions(0)] if self.repeats and self._n_links else [""] * len(self)
        )
        for name, row, session in zip(self.ids, self._entries["row"], earlier, strict=True):
            found = matches.by_row.get(row, [-1])
            own = [i for i in found if session and sessions[i] == session]
            own = own or [i for i in found if not (matches.paths or may_repeat) and names[i] == name]
            if len(found) > 1 and own:
                passed_over.update(found)
                found = own
            if len(found) > 1 and not (may_repeat and len({names[i] for i in found}) == len(found)):
                raise self._too_many(name, matches, found)
            choices.append(found)
        taken -= passed_over.difference(*choices)
        strangers = [i for i in range(len(labels)) if i not in taken]
        self._first_sessions = self._first_sessions if self._n_links else sessions
        people = self.table.column(self.id_column).text
        self._scanned_in[self._n_links] = set(people[list(matches.rows_of_people)])
        self._scanned = (self._scanned or set()) | self._scanned_in[self._n_links]
        self._strangers |= {labels[i] for i in matches.unowned if labels[i]}
        listed = {name for name, _ in self.excluded}
        reason = Reason(Cause.UNMATCHED, f"not in {self.table.name}")
        self.excluded += [(names[i], reason) for i in strangers if names[i] and names[i] not in listed]
        self._note_rows_without_ids(matches.source, [i for i in strangers if not names[i]])
        link = self._add_link(choices, names)
        self._scan_labels[link] = np.array([*(matches.paths or labels), ""], object)
        if not any(note.startswith(_RESPELLED) for note in self.notes):
            self._note_respelling(link, matches)
        self.notes += matches.notes
        self.warnings += matches.warnings
        return link

    def lend(self, table: Table, link: int) -> None:
        """Let a linked table's columns serve as the target or confounds."""
        self._lenders.append((table, link))

    def link_to_itself(self) -> int:
        """Link the participants table as a source of features, and return the link's number."""
        self._scanned, self._namesakes = set(self._selected), set()
        return self._add_link([[row] for row in self._entries["row"]], ())

    def find_namesakes(self, needed: Sequence[str]) -> None:
        """Remember IDs that two people share, which stay ambiguous when one of them is left out."""
        if self.session_column is None and not self._entries["id"].is_unique:
            for column in map(self.column, filter(self.has, needed)):
                known = ~column.missing
                n_values = pd.Series(column.levels()[known]).groupby(self.ids[known]).nunique()
                self._namesakes.update(n_values.index[n_values > 1])

    def refuse_duplicates(self) -> None:
        """Refuse an ID that more than one entry has."""
        if twice := list(self._entries["id"][self._entries["id"].duplicated()].unique()):
            raise self._repeated_ids(twice)

    def refuse_shared_scans(self) -> None:
        """Refuse visits that have no scan of their own in any source: all but one would get another's."""
        if (
            self._n_links
            and (shared := self._entries.duplicated(list(range(self._n_links)), keep=False)).any()
        ):
            raise InputError(
                f"{shared.sum():,} visits share their scan with another, such as '{self.ids[shared][0]}', "
                "since the scans name no session. Keep one visit with --query, or give the features theirs."
            )

    def large_losses(self) -> list[str]:
        """Return warnings if many of those who were matched are left out, or many were not matched."""
        matched = self._selected if self._scanned is None else self._selected & self._scanned
        lost, warnings = matched - set(self.people), []
        many = max(3, LARGE_SHARE * len(matched))
        if len(lost) >= many:
            warnings.append(
                f"Only {len(matched) - len(lost):,} of the {len(matched):,} matched subjects are used. "
                f"Left out: {_tally([self._losses[person].text for person in sorted(lost)])}."
            )
        unmatched = self._selected - matched
        if min(len(unmatched), len(self._strangers)) >= many:
            warnings.append(
                f"Only {len(matched):,} subjects match. {len(unmatched):,} in {self.table.name} have no "
                f"features, such as '{min(unmatched, key=natural)}', and {len(self._strangers):,} with "
                f"features are not in it, such as '{min(self._strangers, key=natural)}'. "
                "Check that the IDs are spelled alike."
            )
        return warnings

    def _array(self, name: str | int) -> Array:
        """A column of the entries. It is kept while they stand, since each feature asks for it."""
        entries, values = self._arrays.get(name, (None, np.empty(0)))
        if entries is not self._entries:
            values = self._entries[name].to_numpy()
            self._arrays[name] = self._entries, values
        return values

    def _homes(self) -> list[tuple[Table, Array]]:
        lenders = [(table, self.positions(link)) for table, link in self._lenders]
        return [(self.table, self.rows), *lenders]

    def _sort(self) -> None:
        keys = [natural(name) for name in self.ids]
        self._entries = self._entries.iloc[sorted(range(len(keys)), key=keys.__getitem__)]

    def _note_rows_without_ids(self, source: str, rows: Sequence[int]) -> None:
        """They are nobody, so they are not counted among the subjects who are left out."""
        if rows:
            numbers = listing((row + 1 for row in rows), 4)
            self.notes.append(
                f"{source} has no ID in {count(len(rows), 'row')} ({numbers}), which are skipped."
            )

    def _note_respelling(self, link: int, matches: ScanMatches) -> None:
        entries = zip(self.ids, self.people, self.positions(link), strict=True)
        for own, person, i in entries:
            if i >= 0 and matches.names[i] != own and matches.labels[i] != person:
                self.notes.append(f"{_RESPELLED} in {matches.source}, and are matched all the same.")
                break

    def _add_link(self, choices: Sequence[Sequence[int]], names: Sequence[str]) -> int:
        link, sizes = self._n_links, np.array([len(found) for found in choices])
        entries = self._entries.iloc[np.repeat(np.arange(len(self)), sizes)].copy()
        entries[link] = [position for found in choices for position in found]
        if (sizes > 1).any():
            scans = zip(entries["id"], entries[link], np.repeat(sizes > 1, sizes), strict=True)
            entries["id"] = [names[position] if repeated else name for name, position, repeated in scans]
        self._entries, self._n_links = entries, link + 1
        if (sizes > 1).any():
            self._sort()
        return link

    def _too_many(self, name: str, matches: ScanMatches, found: Sequence[int]) -> InputError:
        names = [matches.names[i] for i in found]
        repeats = ""
        if len(set(names)) < len(names) and not matches.paths:
            repeats = (
                ", or, if a column tells visits apart, pass it as --session-column with --repeated-scans"
            )
        elif len(set(names)) == len(names) and not (self.repeats or self._n_links):
            repeats = ", or pass --repeated-scans if they are different sessions"
        if matches.paths:
            noun = "image" if matches.source == "the images" else "file"
            lines = "".join(f"\n  {matches.paths[i]}" for i in found[:8])
            return InputError(f"'{name}' has {count(len(found), noun)}. Select one kind{repeats}:{lines}")
        return InputError(
            f"{matches.source} has {len(found)} rows for '{name}' ({listing(quoted(names), 4)}). "
            f"Keep one{repeats}."
        )

    def _repeated_ids(self, twice: Sequence[str]) -> InputError:
        """Offer only the ways out that these rows allow."""
        others = f", like {count(len(twice) - 1, 'other ID')}" if len(twice) > 1 else ""
        fault = f"{self.table.name}: column '{self.id_column}' holds '{twice[0]}' more than once{others}"
        telling = self._telling_column()
        if telling is None:
            return InputError(
                f"{fault}, and no column of visits tells the rows apart. Remove the repeated rows or, if "
                "they are different people, give each an ID of their own in every file."
            )
        is_session = telling.name == self.session_column
        commonest = Counter(filter(None, telling.levels())).most_common(1)[0][0]
        advice = f"Keep one row each with --query {as_argument('{} == {}', telling.name, commonest)}"
        if not self._n_links or not self._entries.duplicated(list(range(self._n_links))).any():
            naming = "" if is_session else f" --session-column '{telling.name}'"
            advice += f", or use them all with{naming} --repeated-scans"
        if is_session:
            return InputError(f"{fault}, for the sessions in '{telling.name}'. {advice}.")
        return InputError(
            f"{fault}: once for each '{telling.name}'. If those are different people, give each an ID of "
            f"their own in every file. Otherwise: {advice}."
        )

    def _telling_column(self) -> Column | None:
        """The sessions, or else the column of fewest levels, if it tells every person's rows apart."""
        frame = self.table.frame
        n_levels = frame.loc[:, ~frame.columns.duplicated(keep=False)].iloc[:, :50].nunique()
        few = n_levels[n_levels.between(2, max(2, len(frame) / 4))].sort_values(kind="stable")
        rows = np.flatnonzero(is_among(self.table.column(self.id_column).text, self._namesakes))
        rows = np.union1d(rows, self.rows)
        people = self.table.column(self.id_column).text[rows]
        for name in filter(None, (self.session_column, *few.index)):
            column = self.table.column(name).take(rows)
            if len(set(zip(people, column.levels(), strict=True))) == len(rows) and not column.missing.all():
                return column
        return None


def _tally(reasons: Sequence[str], most: int = 4) -> str:
    """List the commonest reasons, each with its count.

    >>> _tally(["no scan", "no age", "no age"])
    'no age (2), no scan (1)'
    """
    return listing((f"{why} ({n:,})" for why, n in Counter(reasons).most_common()), most)
