"""Who takes part: the rows of the participants table, narrowed step by step with a reason for each loss."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.subjects import match_subjects
from nipype_confound.io.tables.cells import Column, count, fold, natural, quoted, texts
from nipype_confound.io.tables.expressions import select
from nipype_confound.io.tables.table import ROW_NUMBER, Table, is_unnamed, unknown_column
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.options.inputs import ParticipantOptions


def with_sessions(people: Array, table: Table) -> Array | None:
    """IDs such as ``sub-01_ses-2``, if the table has a column of sessions."""
    if table.session_column is None:
        return None
    sessions = [re.sub("^ses-", "", session) for session in table.column(table.session_column).text]
    pairs = zip(people, sessions, strict=True)
    return np.array([f"{who}_ses-{when}" if who and when else who for who, when in pairs], dtype=object)


class Roster:
    """The entries still in use, in the order of their IDs. Each is one row of the table and one scan."""

    def __init__(self, table: Table, options: ParticipantOptions) -> None:
        self.table = table
        self.excluded: list[tuple[str, str]] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        ids = table.column(options.id_column or table.id_columns[0])
        self.id_column = ids.name
        self.repeats = options.repeated_scans or fold(options.groups) == fold(ids.name)
        self._people, self._visits = ids.text, with_sessions(ids.text, table)
        names = self._visits if self.repeats and self._visits is not None else self._people
        self._lenders: list[tuple[Table, int]] = []
        self._entries = pd.DataFrame({"row": range(len(table)), "id": names, "person": self._people})
        self._sort()
        self.drop(self.ids == "", f"no ID in column '{ids.name}'")
        if options.query:
            self.drop(~self.satisfying(options.query, "--query"), "not selected by --query")

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def ids(self) -> Array:
        return self._entries["id"].to_numpy(object)

    @property
    def people(self) -> Array:
        return self._entries["person"].to_numpy(object)

    def positions(self, link: int) -> Array:
        """Each entry's position among the labels of a linked source, or -1."""
        return self._entries[link].to_numpy()

    def has(self, name: str) -> bool:
        return any(table.find(name) is not None for table, _ in self._homes())

    def column(self, name: str) -> Column:
        """A column of the participants table, or else of the feature tables."""
        homes = [(table, rows) for table, rows in self._homes() if table.find(name) is not None]
        if not homes:
            raise unknown_column(name, [table for table, _ in self._homes()])
        columns = [table.column(name).take(rows) for table, rows in homes]
        return columns[0] if homes[0][0] is self.table else reduce(Column.filled_from, columns)

    def satisfying(self, expression: str, option: str) -> Array:
        chosen, notes = select(expression, self.column, option)
        self.notes += notes
        if not chosen.any():
            raise InputError(f'{option} "{expression}" selects nobody. {" ".join(notes)}'.strip())
        return chosen

    def drop(self, unwanted: Array, reason: str | Sequence[str]) -> None:
        """Leave entries out, for one reason or each for its own."""
        lost = self._entries[unwanted]
        reasons = [reason] * len(lost) if isinstance(reason, str) else reason
        names = [
            name or f"row {row + 1} of {self.table.name}"
            for name, row in zip(lost["id"], lost["row"], strict=True)
        ]
        self.excluded += zip(names, reasons, strict=True)
        self._entries = self._entries[~unwanted]
        if not len(self):
            tally = pd.Series([why for _, why in self.excluded]).value_counts()
            raise InputError(
                f"No subject is left: {listing((f'{why} ({n})' for why, n in tally.items()), 4)}."
            )

    def drop_missing(self, names: Sequence[str]) -> None:
        """Leave out those who lack a value, in the columns that are at hand."""
        for name in filter(self.has, names):
            column = self.column(name)
            self.drop(column.missing, f"no value for '{column.name}'")

    def matches_any(self, labels: Sequence[str], source: str) -> bool:
        return any(match_subjects(self._people, labels, source))

    def link(
        self, labels: Sequence[str], source: str, *, names: Sequence[str], shown: Sequence[str] = ()
    ) -> int:
        """Find each entry among a source's labels, and return the link's number for `positions`.

        `names` serve as the IDs of repeated scans and of strangers. `shown` are the paths, for files.
        """
        keys, owners = self._owners(labels, source)
        held = defaultdict(list)
        for position, owner in enumerate(owners):
            held[owner].append(position)
        strangers, choices = held.pop(None, []), []
        may_repeat = self.repeats and not self._n_links
        for name, row in zip(self.ids, self._entries["row"], strict=True):
            found = held.get(keys[row], [-1])
            if len(found) > 1 and not (shown or may_repeat) and name in (labels[i] for i in found):
                strangers += [i for i in found if labels[i] != name]
                found = [i for i in found if labels[i] == name]
            if len(found) > 1 and not (may_repeat and len({names[i] for i in found}) == len(found)):
                raise self._too_many(name, source, [(shown or labels)[i] for i in found], bool(shown))
            choices.append(found)
        self._list_strangers([names[i] or f"row {i + 1} of {source}" for i in strangers])
        link = self._add_link(choices, names)
        self._note_respelling(link, source, names)
        return link

    def refuse_row_numbers(self, source: str, has_ids: bool = True) -> None:
        """Row numbers match row numbers; against IDs 1, 2, 3 they would shift everyone by one."""
        if has_ids == (self.id_column == ROW_NUMBER):
            raise InputError(
                f"{(self.table.name if has_ids else source).capitalize()} have only row numbers for IDs. "
                "Index the DataFrame by subject, and name the index."
            )

    def lend(self, table: Table, link: int) -> None:
        """Let a linked table's columns serve as the target or confounds."""
        self._lenders.append((table, link))

    def link_to_itself(self) -> int:
        return self._add_link([[row] for row in self._entries["row"]], ())

    def refuse_duplicates(self) -> None:
        twice = self._entries["id"][self._entries["id"].duplicated()].unique()
        if len(twice):
            remedy = "add a session_id column and pass" if self._visits is None else "pass"
            raise InputError(
                f"{self.table.name}: column '{self.id_column}' holds {listing(quoted(twice))} "
                f"more than once. Keep one row each with --query, or {remedy} --repeated-scans."
            )

    @property
    def _n_links(self) -> int:
        return sum(isinstance(name, int) for name in self._entries.columns)

    def _homes(self) -> list[tuple[Table, Array]]:
        lenders = [(table, self.positions(link)) for table, link in self._lenders]
        return [(self.table, self._entries["row"].to_numpy()), *lenders]

    def _sort(self) -> None:
        keys = [natural(name) for name in self.ids]
        self._entries = self._entries.iloc[sorted(range(len(keys)), key=keys.__getitem__)]

    def _owners(self, labels: Sequence[str], source: str) -> tuple[Array, list[str | None]]:
        """Match against every row, used or not, so that nobody inherits the scan of someone left out."""
        for keys in (self._visits, self._people):
            if keys is not None and any(owners := match_subjects(keys, labels, source)):
                return keys, owners
        raise InputError(
            f"No subject of {self.table.name} is in {source}: column '{self.id_column}' holds "
            f"{listing(quoted(self._people), 3)}, against {listing(quoted(labels), 3)}. "
            + self._better_column(labels)
        )

    def _better_column(self, labels: Sequence[str]) -> str:
        for name, cells in self.table.frame.iloc[:, :50].items():
            try:
                matched = set(match_subjects(texts(cells), labels[:200], "")) - {None}
            except InputError:
                continue
            is_own = not is_unnamed(str(name)) and name not in self.table.extras
            if is_own and 2 * len(matched) > min(len(labels), len(cells), 200):
                return f"Try --id-column '{name}'."
        return "Name the column of IDs with --id-column."

    def _note_respelling(self, link: int, source: str, names: Sequence[str]) -> None:
        pairs = zip(self.ids, self.positions(link), strict=True)
        for own, other in ((own, names[i]) for own, i in pairs if i >= 0 and names[i] != own):
            self.notes.append(f"IDs are spelled differently in {source}: '{own}' is matched to '{other}'.")
            break

    def _list_strangers(self, names: Sequence[str]) -> None:
        listed = {name for name, _ in self.excluded}
        self.excluded += [(name, f"not in {self.table.name}") for name in names if name not in listed]

    def _add_link(self, choices: Sequence[Sequence[int]], names: Sequence[str]) -> int:
        link, sizes = self._n_links, np.array([len(found) for found in choices])
        entries = self._entries.iloc[np.repeat(np.arange(len(self)), sizes)].copy()
        entries[link] = [position for found in choices for position in found]
        if (sizes > 1).any():
            scans = zip(entries["id"], entries[link], np.repeat(sizes > 1, sizes), strict=True)
            entries["id"] = [names[position] if repeated else name for name, position, repeated in scans]
        self._entries = entries
        if (sizes > 1).any():
            self._sort()
        return link

    def _too_many(self, name: str, source: str, choices: Sequence[str], are_files: bool) -> InputError:
        repeats = "" if self.repeats else ", or pass --repeated-scans if they are different sessions"
        if are_files:
            lines = "".join(f"\n  {choice}" for choice in choices[:8])
            return InputError(
                f"'{name}' has {count(len(choices), 'image')}. Select one kind{repeats}:{lines}"
            )
        return InputError(
            f"{source} has {len(choices)} rows for '{name}' ({listing(quoted(choices), 4)}). "
            f"Keep one{repeats}."
        )
