"""One reader for each kind of table file, chosen by its extension."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import Notation, fold, quoted, tidy
from nipype_confound.io.tables.delimited import Cells, Request, find_table, read_text

Reader = Callable[[Path, Request], Cells]
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAVE = "Save the table as CSV."
_NOT_TABLES = {
    ".xml": "is XML. CAT12's files of regions are read by --features; save any other table as CSV.",
    **dict.fromkeys((".rds", ".rda", ".rdata"), f"is in R's own format. {_SAVE}"),
    **dict.fromkeys((".npy", ".npz", ".pkl", ".pickle"), f"is in a format of Python's. {_SAVE}"),
    **dict.fromkeys((".parquet", ".feather", ".h5", ".hdf5", ".nc"), f"is a binary store. {_SAVE}"),
    **dict.fromkeys((".zip", ".tar", ".7z"), "is an archive. Unpack it, and give the table."),
    **dict.fromkeys((".nii", ".mgh", ".mgz", ".gii", ".img"), "is an image. Give images with --images."),
    ".mat": f"is in MATLAB's own format. {_SAVE}",
    ".json": f"is JSON. {_SAVE}",
}


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _WORKBOOKS


def reader_for(path: Path) -> Reader:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _NOT_TABLES:
        raise InputError(f"{path.name} {_NOT_TABLES[suffix]}")
    return _READERS.get(suffix, read_text)


def read_workbook(path: Path, request: Request) -> Cells:
    """The sheet asked for, or else the first table that has most of the wanted columns."""
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, keep_default_na=False, engine="calamine"
        )
    except Exception as error:  # there is no common base for what a damaged workbook raises
        raise InputError(f"{path.name} is not a readable workbook. Save it as .xlsx or CSV.") from error
    if request.sheet is not None:
        chosen = next((name for name in sheets if fold(name) == fold(request.sheet)), None)
        if chosen is None:
            raise InputError(f"{path.name} has no sheet '{request.sheet}', only {listing(quoted(sheets))}.")
        return Cells(*find_table(path, sheets[chosen]), f"sheet '{chosen}'")
    tables = {}
    for name, cells in sheets.items():
        try:
            tables[name] = find_table(path, cells)
        except InputError:
            if name == list(sheets)[-1] and not tables:
                raise
    chosen = max(tables, key=lambda name: _promise(*tables[name], request))
    others = [name for name in sheets if name != chosen and not sheets[name].empty]
    note = (
        f"{path.name}: sheet '{chosen}' is read, and not {listing(quoted(others))}. "
        f"Choose with {request.sheet_option}."
    )
    return Cells(*tables[chosen], f"sheet '{chosen}'", (note,) if others else ())


def _promise(frame: pd.DataFrame, notation: Notation, request: Request) -> tuple[int, bool]:
    """How many of the wanted columns a sheet has, and whether it is a table with a column of numbers."""
    columns = (notation.numbers(cells) for _, cells in frame.iloc[:200, 1:].items())
    has_numbers = any(2 * (abs(numbers) < float("inf")).sum() > len(numbers) for numbers in columns)
    return len(set(map(fold, frame.columns)) & set(map(fold, request.wanted))), has_numbers


def _labelled(kind: str, function: str) -> Reader:
    """A reader of a statistics package's files. A column gets its value labels if every value has one."""

    def read(path: Path, request: Request) -> Cells:
        import pyreadstat

        try:
            frame, meta = getattr(pyreadstat, function)(str(path))
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise InputError(f"{path.name} is not a readable {kind} file. {_SAVE}") from error
        for name, labels in meta.variable_value_labels.items():
            is_quantity = fold(name) in map(fold, request.as_numbers)
            if not is_quantity and frame[name].dropna().isin(list(labels)).all():
                frame[name] = frame[name].map(labels).astype("category")
        return Cells(frame.rename(columns=tidy), Notation(), kind)

    return read


_READERS: dict[str, Reader] = {
    **dict.fromkeys(_WORKBOOKS, read_workbook),
    **dict.fromkeys((".sav", ".zsav"), _labelled("SPSS", "read_sav")),
    ".dta": _labelled("Stata", "read_dta"),
    ".sas7bdat": _labelled("SAS", "read_sas7bdat"),
    ".xpt": _labelled("SAS", "read_xport"),
}
