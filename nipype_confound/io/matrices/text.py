"""A block of numbers in a text file, with or without names along its top and its side."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.io.files import BadFile, text_of, why_unreadable
from nipype_confound.io.tables.cells import MISSING, Notation, tidy
from nipype_confound.io.tables.delimited import sniff, split

_CHANCE = 1e-3
"""How unlikely it must be that a row of values looks like codes."""


@dataclass(frozen=True, eq=False)
class Block:
    """Numbers in two dimensions, with the names of their columns and rows where these are known."""

    values: Array
    columns: tuple[str, ...] | None = None
    rows: tuple[str, ...] | None = None


def read_block(path: str) -> Block:
    """Read a matrix or time series from delimited text.

    Parameters
    ----------
    path : str
        Its first row and its first column may hold names: text, or an atlas's codes in any notation.
        The columns' names may also be in the last comment.

    Returns
    -------
    Block
    """
    if reason := why_unreadable(path):
        raise BadFile(path, reason)
    lines = [line for line in text_of(Path(path)).splitlines() if line.strip(" ")]
    comments = [line for line in lines if line.startswith("#")]
    lines = [line for line in lines if not line.startswith("#")]
    if len(lines) < 2 or "\0" in lines[0]:
        raise BadFile(path, "is not rows of numbers as text, nor a .npy or CIFTI file")
    separator, notation = sniff(lines)
    first, frame = _parsed(path, lines, separator, notation)
    leading = [first[0], *frame.pop(0)]
    top, side = (notation.numbers(pd.Series(cells)) for cells in (first, leading))
    for name, cells in frame.select_dtypes(exclude="number").items():
        _refuse_text(path, cells, numbers := notation.numbers(cells))
        frame[name] = numbers
    core = frame.to_numpy(float)
    has_header, has_side = _margins(first[0], top, side, core)
    if not has_header:
        _refuse_text(path, first[has_side:], top[has_side:])
    if not has_side:
        _refuse_text(path, leading[has_header:], side[has_header:])
    values = np.vstack([top, np.column_stack([side[1:], core])])[int(has_header) :, int(has_side) :]
    columns = _names(first, top) if has_header else _commented(comments, separator, len(top))
    rows = _names(leading, side)[has_header:] if has_side else None
    return Block(values, columns and columns[has_side:], rows)


def _parsed(
    path: str, lines: list[str], separator: str, notation: Notation
) -> tuple[list[str], pd.DataFrame]:
    """The first row, with the corner that R leaves out, and the other rows with their first cell as text."""

    def width(line: str) -> int:
        if '"' in line:
            return len(next(split([line], separator)))
        return len(line.split()) if separator == " " else line.count(separator) + 1

    lines = [line for line in lines if line.strip() or width(line) == width(lines[0])]
    if all(line.endswith(separator) for line in lines):
        lines = [line[:-1] for line in lines]
    first = (
        lines[0].split() if separator == " " and '"' not in lines[0] else next(split(lines[:1], separator))
    )
    if len(widths := set(map(width, lines[1:])) or {0}) > 1:
        raise BadFile(path, f"has rows of {min(widths)} to {max(widths)} cells, so it may be cut short")
    if (n_lacking := max(widths) - len(first)) not in (0, 1):
        raise BadFile(path, f"has {len(first)} cells in its first row and {max(widths)} in the others")
    try:
        return [""] * n_lacking + first, pd.read_csv(
            io.StringIO("\n".join(lines[1:])),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            decimal=notation.decimal,
            skipinitialspace=True,
            converters={0: str},
            na_values=list(MISSING),
            low_memory=False,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError):
        raise BadFile(path, "has no values, or a quotation mark that is opened and never closed") from None


def _refuse_text(path: str, cells: Sequence[str] | pd.Series, numbers: Array) -> None:
    for cell in map(tidy, np.array(cells, object)[np.isinf(numbers)]):
        if cell.casefold().lstrip("+-") != "inf":
            raise BadFile(path, f"holds '{cell}', which is not a number")


def _margins(corner: str, top: Array, side: Array, core: Array) -> tuple[bool, bool]:
    """Whether the first row holds names, and whether the first column does. Text is infinite in both."""
    if not core.size:
        return bool(np.isinf(top[0])), False
    is_top_text, is_side_text = (bool(2 * np.isinf(own[1:]).sum() > len(own[1:])) for own in (top, side))
    is_empty = not corner.strip()
    if is_top_text:
        return True, is_side_text or is_empty
    is_square = core.shape[0] == core.shape[1]
    if not np.isfinite(top[0]) or (is_square and set(top[1:]) == set(side[1:])):
        is_title = np.isinf(top[0]) and not is_side_text and corner.strip().casefold() != "inf"
        # An empty corner may also be a blank diagonal.
        is_bare = not is_side_text and np.isnan(np.diag(core)).all() and not (np.diff(top[1:]) > 0).all()
        is_marked = is_title or (is_empty and not is_bare)
        has_codes = _are_distinct_and_whole(top[1:]) and (is_marked or _stand_out(top[1:], core))
        return bool(has_codes), bool(is_side_text or has_codes)
    if _are_codes(top, np.column_stack([side[1:], core])):
        return True, False
    return False, _are_codes(side, np.vstack([top[1:], core]).T)


def _are_distinct_and_whole(values: Array) -> bool:
    is_whole = np.isfinite(values).all() and (values >= 0).all() and (values == values.round()).all()
    return bool(is_whole) and len(set(values)) == len(values) > 1


def _stand_out(codes: Array, rest: Array) -> bool:
    """Whether the other rows have too many fractions, or too little order, for the codes to be values."""
    filled = rest[np.isfinite(rest) & (rest != 0)]
    if filled.size and np.mean(filled == filled.round()) ** len(codes) < _CHANCE:
        return True
    rises = (np.diff(codes) > 0).all() and not (np.diff(rest) > 0).all(axis=1).any()
    return bool(rises) and math.factorial(len(codes)) > 1 / _CHANCE


def _are_codes(first: Array, rest: Array) -> bool:
    """Whether a row holds codes. Among whole values, it may lie above a matrix or far from a signal."""
    if not _are_distinct_and_whole(first):
        return False
    if _stand_out(first, rest) or np.array_equal(rest, rest.T, equal_nan=True):
        return True
    counts = len(first) > 2 and (np.diff(first) == 1).all() and first[0] <= 1
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    is_remote = (first < low / 2) | (first > 2 * high)
    return bool(counts or (len(rest) > len(first) and low.min() > 0 and is_remote.mean() > 0.5))


def _names(cells: Sequence[str], numbers: Array) -> tuple[str, ...]:
    """Codes are spelt alike, whether the file has 2001, 2001.0 or 2.001e+03."""
    are_codes = _are_distinct_and_whole(numbers[1:])
    return tuple(
        tidy(number if are_codes and np.isfinite(number) and not cell.isdecimal() else cell)
        for cell, number in zip(cells, numbers, strict=True)
    )


def _commented(comments: Sequence[str], separator: str, width: int) -> tuple[str, ...] | None:
    last = comments[-1].lstrip("# ").rstrip() if comments else ""
    names = tuple(tidy(cell).strip('#"') for cell in last.split(separator.strip(" ") or None))
    return names if len(names) == width else None
