"""A table, whatever it was read from, and the one way in which tables are written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.tables.cells import Column, Notation, fold, texts
from nipype_confound.options.base import nearest
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile

ROW_NUMBER = "row number"
"""The ID column of a DataFrame that has only pandas' default index."""
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells, under tidied names."""

    name: str
    frame: pd.DataFrame
    id_columns: tuple[str, ...]
    """The columns whose name or place says that they hold the subjects' IDs, likeliest first."""
    notation: Notation = Notation()
    extras: frozenset[str] = frozenset()
    """Columns that describe the subjects, and are features only on request."""
    form: str = ""
    """How it was stored, such as 'tab-separated'."""
    notes: tuple[str, ...] = ()
    with_levels: frozenset[str] = frozenset()
    """The columns for which a BIDS sidecar lists Levels."""
    subject_coordinates: tuple[str, ...] = ()
    """The columns that were the user's own xarray coordinates."""
    feature_coordinates: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The user's own coordinates along the features: for each, its value by column."""
    stored: FeatureFile | None = None
    """Voxels, vertices, edges or atlas regions, which keep their own space and are not among the columns."""
    block: str = "features"
    """The tables of one block share a kernel."""
    _read: dict[str, Column] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column's name."""
        names, folded = list(self.frame.columns), fold(name)
        found = [own for own in names if own == name] or [own for own in names if fold(own) == folded]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named '{name}'. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str) -> Column:
        own = name if name in self._read else self.find(name)
        if own is None:
            raise unknown_column(name, [self])
        if own not in self._read:
            cells = self.frame[own]
            cells = cells.astype(object) if pd.api.types.is_bool_dtype(cells) else cells
            is_coded = isinstance(cells.dtype, pd.CategoricalDtype)
            self._read[own] = Column(
                self.name, own, texts(cells), self.notation.numbers(cells), is_coded, own in self.with_levels
            ).without_marks()
        return self._read[own]

    def changed(self, frame: pd.DataFrame, note: str) -> "Table":
        """The table with other cells, and a note on why."""
        return replace(self, frame=frame.reset_index(drop=True), notes=(*self.notes, f"{self.name}: {note}"))


def unknown_column(name: str, tables: Sequence[Table]) -> InputError:
    known = [own for table in tables for own in table.frame.columns if own]
    return InputError(f"{tables[0].name} has no column '{name}'. Nearest: {nearest(name, known)}.")


def write_tsv(table: pd.DataFrame, path: netcdf.StrPath) -> None:
    """Write a BIDS table at full precision. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = table.copy(deep=False)
    for position, (_, cells) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(cells):
            codes, distinct = pd.factorize(cells)
            safe.isetitem(position, np.array([*map(_inert, distinct), None], dtype=object)[codes])
    header = [_inert(str(name)) for name in table.columns]
    with netcdf.replacing(path) as partial:
        safe.to_csv(partial, sep="\t", na_rep="n/a", index=False, header=header, lineterminator="\n")


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not re.fullmatch(r"[+-]\d*\.?\d+", cell)
    return f"'{cell}" if is_formula else cell
