"""Tables in and out: files, DataFrames and xarray objects all become a `Table`."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.io.files import refuse_unreadable
from nipype_confound.io.tables import delimited
from nipype_confound.io.tables.cells import Column, Notation, fold, texts, tidy
from nipype_confound.options.base import nearest
from nipype_confound.store import netcdf

ROW_NUMBER = "row number"
"""The ID column of a DataFrame that has only pandas' default index."""
_ID_NAMES = (
    *("participantid", "subjectid", "subject", "participant", "subjid", "subid", "sub", "eid", "id"),
    *("scanid", "fileid", "imageid", "ptid", "rid"),
)
_SESSION_NAMES = ("sessionid", "session", "ses", "visit", "timepoint")
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells, under tidied names."""

    name: str
    frame: pd.DataFrame
    id_columns: tuple[str, ...]
    """The columns that may hold the subjects' IDs, likeliest first."""
    notation: Notation = Notation()
    extras: frozenset[str] = frozenset()
    """Columns that describe the subjects, and are features only on request."""
    _read: dict[str, Column] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    def find(self, name: str) -> str | None:
        """The table's own spelling of a column's name."""
        names = list(self.frame.columns)
        found = [own for own in names if own == name] or [own for own in names if fold(own) == fold(name)]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named '{name}'. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str) -> Column:
        own = self.find(name)
        if own is None:
            raise unknown_column(name, [self])
        if own not in self._read:
            cells = self.frame[own]
            cells = cells.astype(object) if pd.api.types.is_bool_dtype(cells) else cells
            is_coded = isinstance(cells.dtype, pd.CategoricalDtype)
            self._read[own] = Column(self.name, own, texts(cells), self.notation.numbers(cells), is_coded)
        return self._read[own]

    @property
    def session_column(self) -> str | None:
        return next(iter(_named(self.frame.columns, _SESSION_NAMES)), None)


def unknown_column(name: str, tables: Sequence[Table]) -> InputError:
    known = [own for table in tables for own in table.frame.columns if own]
    return InputError(f"{tables[0].name} has no column '{name}'. Nearest: {nearest(name, known)}.")


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def read_table(source: Any, role: str, na_values: Sequence[str] = (), as_text: Iterable[str] = ()) -> Table:
    """Read a file, a DataFrame or an xarray object. `role` names it in messages if it has no file name.

    Columns of IDs and those named in `as_text` keep their spelling, such as leading zeros.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source, role, Notation(na_values=tuple(na_values)))
    path, kept = Path(source), {fold(name) for name in as_text}
    refuse_unreadable([str(path)])

    def is_text(position: int, name: str) -> bool:
        return position < 2 or fold(name) in kept or _squeezed(name) in _ID_NAMES + _SESSION_NAMES

    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        frame, decimal = delimited.read_sheet(path)
    else:
        frame, decimal = delimited.read_text(path, is_text, na_values)
    frame = _without_padding(frame)
    if frame.empty:
        raise InputError(f"{path.name} has no rows below its header.")
    first = next((i for i, name in enumerate(frame.columns) if not _counts_rows(name, frame.iloc[:, i])), 0)
    frame.columns = [name or ("ID column" if i == first else "") for i, name in enumerate(frame.columns)]
    id_columns = _named(frame.columns, _ID_NAMES)
    leading = frame.columns[first]
    if leading not in id_columns and (not id_columns or _holds_text(frame.iloc[:, first])):
        id_columns.append(leading)
    return Table(path.name, frame, tuple(id_columns), Notation(decimal, tuple(na_values)))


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


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _named(names: Iterable[str], customary: Sequence[str]) -> list[str]:
    """Those of the names that are customary ones, in the customary order."""
    found = dict.fromkeys(name for name in names if _squeezed(name) in customary)
    return sorted(found, key=lambda name: customary.index(_squeezed(name)))


def _without_padding(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop blank rows, and the headers that joining files leaves among the rows."""
    suspects = np.arange(len(frame))
    for name, cells in frame.items():
        text = texts(cells.iloc[suspects])
        suspects = suspects[(text == "") | (text == name)]
        if not len(suspects):
            return frame.reset_index(drop=True)
    return frame.drop(frame.index[suspects]).reset_index(drop=True)


def _counts_rows(name: str, cells: pd.Series) -> bool:
    """Whether a column is blank or holds the row numbers that pandas and R save, which identify nobody."""
    return is_unnamed(name) and all(re.fullmatch(r"(0|[1-9]\d*)?", cell) for cell in texts(cells))


def _holds_text(cells: pd.Series) -> bool:
    return bool(np.isinf(Notation().numbers(cells)).all())


def _from_memory(source: Any, role: str, notation: Notation) -> Table:
    extras: frozenset[str] = frozenset()
    if isinstance(source, xr.DataArray | xr.Dataset):
        source, extras = _flattened(source, role)
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if not isinstance(source, pd.DataFrame):
        kind = type(source).__name__
        raise InputError(
            f"The {role} must be a file, or a DataFrame or xarray object indexed by subject, not {kind}."
        )
    if source.empty:
        raise InputError(f"The table of {role} is empty.")
    names = [tidy("_".join(map(str, name)) if isinstance(name, tuple) else name) for name in source.columns]
    frame = source.set_axis(names, axis=1).reset_index(drop=True)
    id_columns = _named(names, _ID_NAMES)
    index = source.index.to_frame(index=False)
    is_unlabelled = source.index.names == [None] and pd.api.types.is_integer_dtype(source.index)
    unnamed = ROW_NUMBER if is_unlabelled and 0 in source.index else "index"
    index.columns = [tidy(name or f"{unnamed} {i or ''}") for i, name in enumerate(source.index.names)]
    if not is_unlabelled:
        id_columns.insert(0, index.columns[0])
    elif not id_columns:
        leads = _holds_text(frame.iloc[:, 0]) and frame.iloc[:, 0].is_unique
        id_columns = [names[0] if leads else index.columns[0]]
    added = index.drop(columns=names, errors="ignore")
    frame = pd.concat([added, frame], axis=1)
    return Table(
        f"the {role}", frame, tuple(dict.fromkeys(id_columns)), notation, extras | set(added.columns)
    )


def _flattened(source: xr.DataArray | xr.Dataset, role: str) -> tuple[pd.DataFrame, frozenset[str]]:
    """One column for each variable or feature, and the names of those that were coordinates."""
    dataset = source.to_dataset(name=source.name or "value") if isinstance(source, xr.DataArray) else source
    dims = [str(dim) for dim in source.dims]
    subject = next(iter(_named(dims, _ID_NAMES) or dims), None)
    if subject not in dataset.indexes or any(array.ndim > 2 for array in dataset.data_vars.values()):
        raise InputError(
            f"The {role} must have a 'subject' coordinate of IDs, and at most one other dimension."
        )
    names = [str(name) for name in dataset.variables if name != subject and subject in dataset[name].dims]
    parts = [dataset[name].transpose(subject, ...).to_pandas() for name in names]
    named = [part.rename(name) if part.ndim == 1 else part for name, part in zip(names, parts, strict=True)]
    return pd.concat(named, axis=1), frozenset(names) & frozenset(map(str, dataset.coords))
