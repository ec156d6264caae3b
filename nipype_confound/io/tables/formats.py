"""Table files: delimited text, workbooks and the formats of statistics packages.

- Text may be gzipped, and in UTF-8 or what Excel writes: Windows-1252, or UTF-16 with a BOM. Tabs, commas,
  semicolons, bars or spaces part its cells. A row with a cell too many or too few is refused.
- Workbooks are ``.xlsx``, ``.xlsm``, ``.xlsb``, ``.xls`` and ``.ods``. The participants' sheet is the one
  with most of the target and confound columns, and the features' is the one with numbers. Where several fit,
  ``--sheet`` or ``--feature-sheets`` chooses.
- In ``.sav``, ``.dta``, ``.sas7bdat`` and ``.xpt``, a column whose values all have labels is read as those
  labels, unless it is ``--continuous``.
- Titles above the header, descriptions under it, repeated headers, row numbers, blank rows, rows such as
  ``Mean`` and rows with no ID are skipped. Column names ignore case and stray spaces.
"""

import csv
import io
import itertools
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import text_of
from nipype_confound.io.tables.cells import MISSING, Notation, fold, quoted, tidy
from nipype_confound.io.tables.table import SESSIONS, names_an_identifier, squeezed

_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 2**19
_FEWEST_LINES = 10
_MOST_PROOFS = 10_000
_WIDE = 2000
"""With so many columns, reading a few rows at a time only multiplies the work."""
_NUMERIC = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

_TWO_MARKS = {
    decimal: re.compile(rf"[+-]?[1-9]\d{{0,2}}(([{group}]\d{{3}})+[{decimal}]\d+|([{group}]\d{{3}}){{2,}})")
    for decimal, group in (".,", ",.")
}
_SPACED = re.compile(r"(?<=\d)[ '\u2019](?=\d{3})")
_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}

Rows = Sequence[Sequence[str]]

# Under a wrong separator a whole line is one cell, and that of a wide table is past the usual limit.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Request:
    """What the options tell a reader of table files."""

    na_values: tuple[str, ...] = ()
    as_text: tuple[str, ...] = ()
    """Columns that keep their spelling, such as leading zeros, as those of IDs and sessions always do."""
    wanted: tuple[str, ...] = ()
    """Columns by which to recognise the right sheet."""
    as_numbers: tuple[str, ...] = ()
    """Columns that keep their numbers, though these have labels."""
    sheet: str | None = None
    sheet_option: str | None = None
    """The option that chooses this table's sheet, if one does."""

    def is_text(self, position: int, name: str) -> bool:
        """Whether a column must be read as text, so that an ID such as '007' keeps its zeros."""
        is_label = names_an_identifier(name) or squeezed(name) in SESSIONS
        return position < 2 or is_label or fold(name) in map(fold, self.as_text)


@dataclass(frozen=True, eq=False)
class Cells:
    """What a reader finds in a file."""

    frame: pd.DataFrame
    notation: Notation
    form: str
    notes: tuple[str, ...] = ()


def read_text(path: Path, request: Request) -> Cells:
    """Read delimited text, finding its separator, its header and its decimal mark."""
    text = text_of(path)
    if "\0" in text:
        raise InputError(f"{path.name} holds NUL bytes, so it is not UTF-8 text. Save it as CSV.")
    try:
        return _read(path, text.encode(), request)
    except (csv.Error, pd.errors.ParserError):
        raise InputError(f"{path.name}: a quotation mark is opened and never closed.") from None


def _find_table(path: Path, cells: pd.DataFrame) -> tuple[pd.DataFrame, Notation]:
    """The table in a sheet, and the notation of numbers that it stores as text."""
    sample = cells.head(_SAMPLE_LINES).to_numpy()
    rows = [[tidy(cell) for cell in row] for row in sample]
    header = _header_row(path, rows)
    typed = [[cell.strip() for cell in row if isinstance(cell, str)] for row in sample[header + 1 :]]
    return cells.iloc[header + 1 :].set_axis(rows[header], axis=1), _notation(typed, "")


def sniff(lines: Sequence[str]) -> tuple[str, Notation]:
    """Find the separator and the decimal mark of delimited text, whether or not it has a header.

    Parameters
    ----------
    lines : sequence of str
        One row each. The longest few decide, since the others may be empty or all zeros.

    Returns
    -------
    separator : str
    notation : Notation
    """
    longest = [line.strip() for line in sorted(lines, key=len)[-3:]]
    separator = _separator(longest)
    return separator, _notation([row[:100] + row[-100:] for row in split(longest, separator)], separator)


def _sample(content: bytes) -> list[str]:
    """The first lines, of which a wide table needs only a few."""
    stream = _lines(content)
    first = list(itertools.islice(stream, _FEWEST_LINES))
    return (first + stream.readlines(_SAMPLE_CHARACTERS))[:_SAMPLE_LINES]


def _lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _read(path: Path, content: bytes, request: Request) -> Cells:
    lines = _sample(content)
    separator = _separator(lines)
    reader = split(lines, separator)
    numbered = [([tidy(cell) for cell in row], reader.line_num) for row in reader]
    rows = [row for row, _ in numbered]
    header = _header_row(path, rows)
    names, skipped = _names(rows[header], rows[header + 1 :]), numbered[header][1]
    notation = _notation(rows[header + 1 :], separator)
    text = {i for i, name in enumerate(names) if request.is_text(i, name)}
    with _lines(content) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)
        for _ in range(skipped):
            stream.readline()
        try:
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if separator == " " else separator,
                decimal=notation.decimal,
                names=range(len(names)),
                index_col=False,
                skipinitialspace=True,
                converters=dict.fromkeys(text, lambda cell: cell or math.nan),
                keep_default_na=False,
                na_values=[*MISSING, *request.na_values],
                low_memory=len(names) < _WIDE,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            _refuse_ragged(path, content, separator, skipped, names)
            raise pd.errors.ParserError from None
    if frame.iloc[:, -1].isna().any():
        _refuse_ragged(path, content, separator, skipped, names)
    form = f"{_SEPARATORS[separator]}-separated" + (" with decimal commas" if notation.decimal == "," else "")
    return Cells(
        frame.set_axis(names, axis=1), notation, form, _on_thousands(path, rows[header + 1 :], notation)
    )


def split(lines: Iterable[str], separator: str) -> Any:
    """Split lines into cells.

    Parameters
    ----------
    lines : iterable of str
    separator : str
        A space stands for any run of spaces.

    Returns
    -------
    csv.reader
    """
    stripped = (line.strip() for line in lines) if separator == " " else lines
    return csv.reader(stripped, delimiter=separator, skipinitialspace=True)


def _usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _separator(lines: list[str]) -> str:
    """The one that splits most lines alike. A comma loses a tie, as it may be a decimal mark."""
    agreeing = {separator: _usual_width(split(lines, separator))[1] for separator in "\t;|, "}
    best = max("\t;|,", key=agreeing.__getitem__)
    return " " if agreeing[" "] > max(2 * agreeing[best], sum(map(bool, map(str.strip, lines))) / 2) else best


def _header_row(path: Path, rows: Rows) -> int:
    """The first row that names most columns, unless a fuller row of names follows it."""
    width, _ = _usual_width(rows)
    filled = [sum(map(bool, row[1:] if width > 1 else row)) for row in rows]
    candidates = [
        i for i, row in enumerate(rows) if any(row) and len(row) >= width - 1 and 2 * filled[i] >= max(filled)
    ]
    if not candidates:
        raise InputError(f"{path.name} is empty.")
    header = candidates[0]
    for i in candidates[1:]:
        if filled[i] <= filled[header] or any(map(_NUMERIC.fullmatch, rows[i])):
            break
        header = i
    if 2 * sum(bool(_FRACTION.fullmatch(cell)) for cell in rows[header]) >= len(rows[header]):
        raise InputError(f"{path.name} starts with numbers. It needs a header row that names the columns.")
    return header


def _names(header: Sequence[str], body: Rows) -> list[str]:
    """Name the one column that a header may leave out: R's row names, or what follows a last separator."""
    rows = [row for row in body if any(row)]
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return list(header)
    if not any(row[-1] for row in rows):
        return [*header, ""]
    # Unquoted decimal commas also add a cell; then the first column is still the one that the header names.
    return list(header) if all(row[-1].isdigit() for row in rows) else ["", *header]


def _notation(rows: Rows, separator: str) -> Notation:
    """The decimal mark that more cells prove. If none contradicts it, the other separates thousands.

    '1,234' proves nothing, and without proof is a fraction only between semicolons.
    """
    marked = list(dict.fromkeys(cell for row in rows for cell in row if "," in cell or "." in cell))
    cells = [_SPACED.sub("", cell) for cell in marked[:: 1 + len(marked) // _MOST_PROOFS]]
    fractions = [match for match in map(_FRACTION.fullmatch, cells) if match]
    proofs = Counter(match[1] for match in fractions if not _MAY_BE_THOUSANDS.fullmatch(match[0]))
    proofs.update(mark for mark, pattern in _TWO_MARKS.items() for cell in cells if pattern.fullmatch(cell))
    if not proofs and separator == ";":
        return Notation("," if {match[1] for match in fractions} == {","} else ".")
    return Notation("," if proofs[","] > proofs["."] else ".", is_grouped=len(proofs) == 1)


def _on_thousands(path: Path, rows: Rows, notation: Notation) -> tuple[str, ...]:
    """A note, where only other cells show that '4.601' is a whole number."""
    cells = [cell for row in rows for cell in row if notation.decimal not in cell]
    example = next(filter(_MAY_BE_THOUSANDS.fullmatch, cells), None) if notation.is_grouped else None
    if example is None:
        return ()
    whole = re.sub("[.,]", "", example)
    return (f"{path.name}: the decimal mark is '{notation.decimal}', so '{example}' is read as {whole}.",)


def _refuse_ragged(path: Path, content: bytes, separator: str, skipped: int, names: Sequence[str]) -> None:
    """A row with a cell too many or too few would put values under the wrong names."""
    named = max(i for i, name in enumerate(names, start=1) if name or i == 1)
    with _lines(content) as stream:
        reader = split(itertools.islice(stream, skipped, None), separator)
        for row in reader:
            if not named <= len(row) <= len(names) and any(map(str.strip, row[1:])):
                raise InputError(
                    f"{path.name}: line {skipped + reader.line_num} has {len(row)} cells and the header has "
                    f"{len(names)}. Look for a missing cell, or a separator inside a value."
                )


Reader = Callable[[Path, Request], Cells]
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAVE = "Save the table as CSV."
_NOT_TABLES = {
    ".xml": "is XML. CAT12's files of regions are read by --features; save any other table as CSV.",
    **dict.fromkeys((".rds", ".rda", ".rdata"), f"is in R's own format. {_SAVE}"),
    **dict.fromkeys((".pkl", ".pickle"), f"is in a format of Python's. {_SAVE}"),
    **dict.fromkeys(
        (".mat", ".npy", ".npz"), "holds arrays. Give edges with --matrices, and a table as CSV."
    ),
    **dict.fromkeys((".parquet", ".feather", ".h5", ".hdf5", ".nc"), f"is a binary store. {_SAVE}"),
    **dict.fromkeys((".zip", ".tar", ".7z"), "is an archive. Unpack it, and give the table."),
    **dict.fromkeys((".nii", ".mgh", ".mgz", ".gii", ".img"), "is an image. Give images with --images."),
    ".json": f"is JSON. {_SAVE}",
}


def is_workbook(path: Path) -> bool:
    """Whether a file's extension is that of a spreadsheet."""
    return path.suffix.lower() in _WORKBOOKS


def reader_for(path: Path) -> Reader:
    """Return the reader for a file's extension. Formats that hold no table are refused, with advice."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _NOT_TABLES:
        raise InputError(f"{path.name} {_NOT_TABLES[suffix]}")
    return _READERS.get(suffix, read_text)


def _read_workbook(path: Path, request: Request) -> Cells:
    """Read the sheet asked for, or else the one that fits best. Sheets that fit equally are refused."""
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
        return Cells(*_find_table(path, sheets[chosen]), f"sheet '{chosen}'")
    tables = {}
    for name, cells in sheets.items():
        try:
            tables[name] = _find_table(path, cells)
        except InputError:
            if name == list(sheets)[-1] and not tables:
                raise
    chosen, *rivals = _best_sheets(tables, request)
    option = request.sheet_option
    advice = f"Choose with {option}." if option else "Save the right one as a file of its own."
    if rivals:
        raise InputError(
            f"{path.name}: the sheets {listing(quoted([chosen, *rivals]))} fit equally well. {advice}"
        )
    others = [name for name in sheets if name != chosen and not sheets[name].empty]
    note = f"{path.name}: sheet '{chosen}' is read, and not {listing(quoted(others))}. {advice}"
    return Cells(*tables[chosen], f"sheet '{chosen}'", (note,) if others else ())


def _best_sheets(tables: dict[str, tuple[pd.DataFrame, Notation]], request: Request) -> list[str]:
    """The sheets that fit best, apart from those that only describe another's columns."""
    fits = {name: _fit(*table, request) for name, table in tables.items()}
    best = {name: tables[name][0] for name, fit in fits.items() if fit == max(fits.values())}
    data = [
        name
        for name, frame in best.items()
        if not any(_describes(frame, other) for other in best.values() if other is not frame)
    ]
    return data or list(best)


def _describes(frame: pd.DataFrame, other: pd.DataFrame) -> bool:
    """Whether a leading column mostly names the other's columns, as in a codebook or a summary."""
    names = set(map(fold, other.columns))
    listed = ({fold(tidy(cell)) for cell in cells} - {""} for _, cells in frame.iloc[:, :3].items())
    return any(2 * len(own & names) > len(own) and not all(map(_NUMERIC.fullmatch, own)) for own in listed)


def _fit(frame: pd.DataFrame, notation: Notation, request: Request) -> tuple[int, bool, bool]:
    """How many of the wanted columns a sheet has, whether it has a column of numbers, and any rows."""
    columns = (notation.numbers(cells) for _, cells in frame.iloc[:200, 1:].items())
    has_numbers = any(2 * (abs(numbers) < float("inf")).sum() > len(numbers) for numbers in columns)
    return len(set(map(fold, frame.columns)) & set(map(fold, request.wanted))), has_numbers, not frame.empty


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
    **dict.fromkeys(_WORKBOOKS, _read_workbook),
    **dict.fromkeys((".sav", ".zsav"), _labelled("SPSS", "read_sav")),
    ".dta": _labelled("Stata", "read_dta"),
    ".sas7bdat": _labelled("SAS", "read_sas7bdat"),
    ".xpt": _labelled("SAS", "read_xport"),
}
