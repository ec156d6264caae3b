"""A block of numbers in a text file, with or without names along its top and its side."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nipype_confound.io.files import BadFile, text_of
from nipype_confound.io.tables.cells import MISSING, Notation, tidy
from nipype_confound.methods.sample.cohort import Array

_FEWEST_NUMBERED = 4


@dataclass(frozen=True, eq=False)
class Block:
    values: Array
    columns: tuple[str, ...] | None = None
    rows: tuple[str, ...] | None = None


def read_block(path: str) -> Block:
    """Names are text, or rising whole numbers such as an atlas's codes. A comment may hold the columns'."""
    lines = [line for line in text_of(Path(path)).splitlines() if line.strip()]
    comments = [line for line in lines if line.startswith("#")]
    lines = [line for line in lines if not line.startswith("#")]
    if len(lines) < 2 or "\0" in lines[0]:
        raise BadFile(path, "is not rows of numbers as text, nor a .npy or CIFTI file")
    separator = next((mark for mark in "\t;," if mark in lines[-1].strip()), " ")
    if all(line.endswith(separator) for line in lines):
        lines = [line[:-1] for line in lines]
    notation = Notation("," if separator != "," and "," in lines[-1].partition(separator)[2] else ".")
    first, last = _cells(lines[0], separator), _cells(lines[-1], separator)
    is_header = _are_names(first[1:], notation) or len(first) == len(last) - 1
    header = first if is_header else None
    if not is_header and comments:
        commented = [cell.lstrip("#") for cell in _cells(comments[-1].lstrip("# "), separator)]
        header = commented if len(commented) == len(last) else None
    has_corner = (
        not first[0] or len(first) < len(last) or (_is_text(first[0], notation) and first[-1].isdecimal())
    )
    has_side = _is_text(last[0], notation) or (is_header and has_corner)
    frame = _parsed(path, lines[is_header:], separator, notation, has_side)
    if header and len(header) not in (frame.shape[1], frame.shape[1] - has_side):
        raise BadFile(path, f"has {len(header)} names in its header and {frame.shape[1]} cells in a row")
    values = _numbers(path, frame.iloc[:, int(has_side) :], notation)
    rows = tuple(map(tidy, frame[0])) if has_side else None
    return Block(values, tuple(header[-values.shape[1] :]) if header else None, rows)


def _cells(line: str, separator: str) -> list[str]:
    (cells,) = csv.reader(
        [line.strip() if separator == " " else line], delimiter=separator, skipinitialspace=True
    )
    return [tidy(cell) for cell in cells]


def _is_text(cell: str, notation: Notation) -> bool:
    return bool(np.isinf(notation.numbers(pd.Series([cell]))[0])) and cell.casefold().lstrip("+-") != "inf"


def _are_names(cells: list[str], notation: Notation) -> bool:
    if len(cells) >= _FEWEST_NUMBERED - 1 and all(map(str.isdecimal, cells)):
        return bool((np.diff([int(cell) for cell in cells]) > 0).all())
    return sum(_is_text(cell, notation) for cell in cells[:5]) > len(cells[:5]) / 2


def _parsed(path: str, lines: list[str], separator: str, notation: Notation, has_side: bool) -> pd.DataFrame:
    def width(line: str) -> int:
        if '"' in line:
            return len(_cells(line, separator))
        return len(line.split()) if separator == " " else line.count(separator) + 1

    if len(widths := set(map(width, lines))) > 1:
        raise BadFile(path, f"has rows of {min(widths)} to {max(widths)} cells, so it may be cut short")
    try:
        return pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            decimal=notation.decimal,
            skipinitialspace=True,
            converters={0: str} if has_side else None,
            na_values=list(MISSING),
            low_memory=False,
        )
    except pd.errors.ParserError:
        raise BadFile(path, "has a quotation mark that is opened and never closed") from None


def _numbers(path: str, frame: pd.DataFrame, notation: Notation) -> Array:
    for name, cells in frame.select_dtypes(exclude="number").items():
        if odd := [cell for cell in map(tidy, cells) if _is_text(cell, notation)]:
            raise BadFile(path, f"holds '{odd[0]}', which is not a number")
        frame = frame.copy()
        frame[name] = notation.numbers(cells)
    return frame.to_numpy(float)
