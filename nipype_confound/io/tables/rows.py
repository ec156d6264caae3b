"""Rows that are no subjects: padding, descriptions under the header, and summaries such as a mean."""

import re
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import listing
from nipype_confound.io.tables.cells import count, quoted, texts
from nipype_confound.io.tables.table import Table

_SUMMARY = re.compile(
    r"(?<![^\W_])(means?|averages?|avg|median|sd|std|st\.?dev(iation)?|standard.(deviation|error)|sem?|var|variance"
    r"|min|max|minimum|maximum|range|iqr|(sub|grand)?totals?|sum|count|n|overall|\d\d%"
    r"|mittelwert|summe|gesamt|moyenne|media|promedio|gemiddelde)(?![^\W_])",
    re.IGNORECASE,
)
_STATISTICS = (
    np.nanmean,
    np.nanmedian,
    np.nanstd,
    partial(np.nanstd, ddof=1),
    np.nansum,
    np.nanmin,
    np.nanmax,
)
_MOST_DESCRIPTIONS = 3
_MOST_COLUMNS = 40


def without_padding(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop blank rows, and the headers that joining files leaves among the rows."""
    suspects = np.arange(len(frame))
    for name, cells in frame.items():
        text = texts(cells.iloc[suspects])
        suspects = suspects[(text == "") | (text == name)]
        if not len(suspects):
            return frame.reset_index(drop=True)
    return frame.drop(frame.index[suspects]).reset_index(drop=True)


def subjects_only(table: Table, is_lone: bool = False) -> Table:
    """Skip, with a note, the rows whose label is unlike any ID and whose cells show what they are.

    Parameters
    ----------
    table : Table
        As it was read.
    is_lone : bool, default=False
        Whether it holds both the participants and their features. No join then leaves out a row that is
        nobody, so one that holds a statistic of the others is skipped too.

    Returns
    -------
    Table
        Without descriptions under the header and summary rows.
    """
    ids = table.column(table.id_columns[0]).text
    shapes = [shape(label) for label in ids]
    tally = Counter(shapes)
    is_odd = np.array([tally[own] <= max(1, len(ids) // 4) for own in shapes])
    is_named = np.array([_names_a_summary(label) for label in ids])
    has_digit = np.array(["9" in own for own in shapes])
    if len(ids) < 4 or not (is_odd | is_named).any():
        return table
    numbers = np.column_stack(
        [table.notation.numbers(c) for _, c in table.frame.iloc[:, :_MOST_COLUMNS].items()]
    )
    ordinary = (
        numbers[~(is_odd | is_named)] if not (is_odd | is_named).all() else numbers[_MOST_DESCRIPTIONS:]
    )
    is_measure = np.isfinite(ordinary).sum(axis=0) > 2 * np.isinf(ordinary).sum(axis=0)
    n_described = _n_descriptions(numbers[:, is_measure], is_odd)

    # Where IDs are initials, 'SD' may be somebody, so the name alone counts only among numbered IDs.
    is_summary = is_named & (has_digit[~is_named].mean() > 0.9 if not is_named.all() else False)
    if is_lone:
        doubtful = (is_named | (is_odd & ~has_digit & (ids != ""))) & ~is_summary
        others = numbers[n_described:][~(doubtful | is_summary)[n_described:]][:, is_measure]
        is_summary[doubtful] = _are_statistics(numbers[doubtful][:, is_measure], others)
    is_summary[:n_described] = False

    skipped = [f"{count(n_described, 'row')} of descriptions under the header"] if n_described else []
    skipped += [f"the summary rows {listing(quoted(ids[is_summary]))}"] if is_summary.any() else []
    kept = table.frame[~is_summary].iloc[n_described:]
    return table.changed(kept, f"skipped {' and '.join(skipped)}.") if skipped else table


def shape(label: str) -> str:
    """
    >>> shape("sub-01"), shape("NDAR_INV0A1"), shape("Group mean")
    ('a-9', 'a_9', 'a a')
    """
    return re.sub(r"[^\W_]+", lambda word: "9" if re.search(r"\d", word[0]) else "a", label)


def _names_a_summary(label: str) -> bool:
    """'Mean', 'Total (n=40)' or '25%', but not the subject 'SD_012'."""
    bare = re.sub(r"\(.*\)|\bn ?= ?\d+", "", label, flags=re.IGNORECASE)
    return bool(_SUMMARY.search(bare)) and not re.search(r"\d(?!\d?%)", bare)


def _n_descriptions(measures: Array, is_odd: Array) -> int:
    """The leading rows that have words where the others have numbers."""
    for row in range(_MOST_DESCRIPTIONS):
        n_words, n_numbers = np.isinf(measures[row]).sum(), np.isfinite(measures[row]).sum()
        if not is_odd[row] or n_numbers or 2 * n_words < max(measures.shape[1], 1):
            return row
    return _MOST_DESCRIPTIONS


def _are_statistics(rows: Array, others: Array) -> Array:
    """Which rows hold one statistic of the other rows, in all of three or more columns."""
    found = np.zeros(len(rows), bool)
    if not len(rows) or len(others) < 4:
        return found
    others, is_filled = np.where(np.isinf(others), np.nan, others), np.isfinite(rows)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        tolerance = 0.02 * np.nanstd(others, axis=0)
        is_telling = is_filled & (np.array([len(np.unique(column)) for column in others.T]) > len(others) / 2)
        for statistic in _STATISTICS:
            agrees = np.abs(rows - statistic(others, axis=0)) <= tolerance
            found |= (is_telling.sum(axis=1) >= 3) & (agrees | ~is_telling).all(axis=1)
    return found
