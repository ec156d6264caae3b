"""The columns of a table that could hold the subjects' IDs, and what speaks for each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.io.people.visits import find_session, with_sessions
from nipype_confound.io.tables import names as naming
from nipype_confound.io.tables.cells import DATE, texts
from nipype_confound.io.tables.table import ROW_NUMBER, Table

_MOST_CANDIDATES = 8
_LEADING = 10


class Claim(IntEnum):
    """How strongly a column's name or place says that it holds the subjects' IDs."""

    NONE = 0
    SOME_ID = 1
    PERSON = 2
    OPTION = 3


@dataclass(frozen=True, eq=False)
class Side:
    """A column that may hold the IDs, or the labels of files."""

    source: str
    column: str | None
    labels: Array
    claim: Claim
    is_index: bool = False
    with_sessions: Array | None = None
    """The labels with their sessions, for a table whose IDs spell both."""

    def __str__(self) -> str:
        return f"column '{self.column}' of {self.source}" if self.column else self.source

    @cached_property
    def numbers(self) -> list[int] | None:
        held = set(self.labels) - {""}
        return sorted(map(int, held)) if held and all(label.isdecimal() for label in held) else None

    @property
    def is_counter(self) -> bool:
        """Whether it counts from 0 or 1, under a name that does not make the numbers people's."""
        numbers = self.numbers
        return bool(
            numbers and self.claim < Claim.PERSON and numbers[0] <= 1 and numbers[-1] < 1.25 * len(numbers)
        )

    @property
    def counts_rows(self) -> bool:
        return self.is_counter and not self.is_index and naming.names_a_row_number(self.column or "id")

    @property
    def is_position(self) -> bool:
        """Whether it counts rows under a name that software gives, unlike 'No', which may number people."""
        return self.counts_rows and not re.search("no|nr|num", naming.squeezed(self.column or ""))

    @property
    def is_unnamed_index(self) -> bool:
        return self.is_index and self.column in (ROW_NUMBER, "index") and self.numbers is not None


def candidates(table: Table, asked: str | None = None, session: str | None = None) -> list[Side]:
    """The columns of a table that could hold the subjects' IDs, likeliest first."""

    def side(name: str, claim: Claim) -> Side:
        column = table.column(name)
        found = find_session(table, column.name, session)
        visits = with_sessions(column.text, table.column(found).text) if found else None
        return Side(table.name, column.name, column.text, claim, column.name in table.extras, visits)

    if asked is not None:
        return [side(asked, Claim.OPTION)]
    claims = {name: _claim(name) or Claim.SOME_ID for name in table.id_columns if _could_lead(table, name)}
    further = {name: _claim(name) for name in _other_candidates(table) if name not in table.id_columns}
    claims |= dict(sorted(further.items(), key=lambda item: -item[1])[:_MOST_CANDIDATES])
    if not any(claims.values()):
        claims = {table.id_columns[0]: Claim.SOME_ID, **claims}
    return [side(*item) for item in claims.items()]


def _claim(name: str) -> Claim:
    if naming.names_a_person(name):
        return Claim.PERSON
    return Claim.SOME_ID if naming.names_an_identifier(name) else Claim.NONE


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
