"""Finding the table in a text file or a sheet: its separator, its header and its decimal mark."""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.tables.cells import MISSING, tidy

_SAMPLE_LINES = 200
_NUMERIC = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

Rows = Sequence[Sequence[str]]


def read_text(
    path: Path, is_text: Callable[[int, str], bool], na_values: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    """Read a delimited file, and give its decimal mark.

    The columns for which ``is_text(position, name)`` holds keep their spelling; pandas parses the others.
    """
    try:
        with path.open(encoding="utf-8-sig") as stream:
            lines = list(itertools.islice(stream, _SAMPLE_LINES))
        if any("\0" in line for line in lines):
            raise UnicodeError
        return _read(path, lines, is_text, na_values)
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except (csv.Error, pd.errors.ParserError):
        raise InputError(f"{path.name}: a quotation mark is opened and never closed.") from None


def read_sheet(path: Path) -> tuple[pd.DataFrame, str]:
    """Read a workbook's first sheet, and give the decimal mark of numbers that it stores as text."""
    try:
        cells = pd.read_excel(path, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    except Exception as error:  # openpyxl has no common base for what a damaged workbook raises
        raise InputError(f"{path.name} is not a readable .xlsx workbook. Save it as .xlsx or CSV.") from error
    sample = cells.head(_SAMPLE_LINES).to_numpy()
    rows = [[tidy(cell) for cell in row] for row in sample]
    header = _header_row(path, rows)
    typed = [[cell.strip() for cell in row if isinstance(cell, str)] for row in sample[header + 1 :]]
    return cells.iloc[header + 1 :].set_axis(rows[header], axis=1), _decimal_mark(typed, "")


def _read(
    path: Path, lines: list[str], is_text: Callable[[int, str], bool], na_values: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    separator = _separator(lines)
    reader = _split(lines, separator)
    numbered = [([tidy(cell) for cell in row], reader.line_num) for row in reader]
    rows = [row for row, _ in numbered]
    header = _header_row(path, rows)
    names, skipped = _names(rows[header], rows[header + 1 :]), numbered[header][1]
    decimal = _decimal_mark(rows[header + 1 :], separator)
    text = {i for i, name in enumerate(names) if is_text(i, name)}
    with path.open(encoding="utf-8-sig") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)
        for _ in range(skipped):
            stream.readline()
        try:
            frame = pd.read_csv(
                stream,
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                names=range(len(names)),
                index_col=False,
                skipinitialspace=True,
                dtype=dict.fromkeys(text, object),
                keep_default_na=False,
                na_values={i: [""] if i in text else [*MISSING, *na_values] for i in range(len(names))},
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            _refuse_ragged(path, separator, skipped, names)
            raise pd.errors.ParserError from None
    if frame.iloc[:, -1].isna().any():
        _refuse_ragged(path, separator, skipped, names)
    return frame.set_axis(names, axis=1), decimal


def _split(lines: Iterable[str], separator: str) -> Any:
    stripped = (line.strip() for line in lines) if separator == " " else lines
    return csv.reader(stripped, delimiter=separator, skipinitialspace=True)


def _usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def _separator(lines: list[str]) -> str:
    """The one that splits most lines alike. A comma loses a tie, as it may be a decimal mark."""
    agreeing = {separator: _usual_width(_split(lines, separator))[1] for separator in "\t;|, "}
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


def _decimal_mark(rows: Rows, separator: str) -> str:
    """The mark that more cells prove. '1,234' proves nothing, and is a fraction only between semicolons."""
    fractions = [match for row in rows for match in map(_FRACTION.fullmatch, row) if match]
    proofs = Counter(match[1] for match in fractions if not _MAY_BE_THOUSANDS.fullmatch(match[0]))
    if not proofs and separator == ";":
        return "," if {match[1] for match in fractions} == {","} else "."
    return "," if proofs[","] > proofs["."] else "."


def _refuse_ragged(path: Path, separator: str, skipped: int, names: Sequence[str]) -> None:
    """A row with a cell too many or too few would put values under the wrong names."""
    named = max(i for i, name in enumerate(names, start=1) if name or i == 1)
    with path.open(encoding="utf-8-sig") as stream:
        reader = _split(itertools.islice(stream, skipped, None), separator)
        for row in reader:
            if not named <= len(row) <= len(names) and any(map(str.strip, row[1:])):
                raise InputError(
                    f"{path.name}: line {skipped + reader.line_num} has {len(row)} cells and the header has "
                    f"{len(names)}. Look for a missing cell, or a separator inside a value."
                )
