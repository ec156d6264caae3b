"""A table, whatever it was read from: its columns, what their names suggest, and which rows are subjects."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import Column, Notation, count, fold, quoted, texts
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
    origins: Mapping[str, str] = field(default_factory=dict)
    """Of several tables that were joined: the name of the one that each column comes from."""
    account: tuple[str, ...] = ()
    """How each of those was read and matched."""
    warnings: tuple[str, ...] = ()
    _read: dict[str, Column] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def by_folded_name(self) -> dict[str, list[str]]:
        """The columns' names, under their folded forms."""
        names = defaultdict(list)
        for name in self.frame.columns:
            names[fold(name)].append(name)
        return names

    def find(self, name: str) -> str | None:
        """Return the table's own spelling of a column's name, or None if it has no such column."""
        alike = self.by_folded_name.get(fold(name), [])
        found = [own for own in alike if own == name] or alike
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named '{name}'. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str) -> Column:
        """Return a column by its name, whatever the case. An unknown name is refused."""
        own = name if name in self._read else self.find(name)
        if own is None:
            raise unknown_column(name, [self])
        if own not in self._read:
            cells = self.frame[own]
            cells = cells.astype(object) if pd.api.types.is_bool_dtype(cells) else cells
            is_coded = isinstance(cells.dtype, pd.CategoricalDtype)
            source = self.origins.get(own, self.name)
            numbers = self.notation.numbers(cells)
            column = Column(source, own, texts(cells), numbers, is_coded, own in self.with_levels)
            self._read[own] = column.without_marks().with_bounds(self.notation)
        return self._read[own]

    def changed(self, frame: pd.DataFrame, note: str) -> "Table":
        """Return the table with other cells, and a note on why."""
        return replace(self, frame=frame.reset_index(drop=True), notes=(*self.notes, f"{self.name}: {note}"))


class UnknownColumnError(InputError):
    """No table has a column that was asked for."""

    column = ""


def unknown_column(name: str, tables: Sequence[Table]) -> InputError:
    """Make the error for a column that none of the tables has, with the nearest names."""
    known = [own for table in tables for own in table.frame.columns if own]
    error = UnknownColumnError(f"{tables[0].name} has no column '{name}'. Nearest: {nearest(name, known)}.")
    error.column = name
    return error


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


CUSTOMARY_IDS = (
    *("participantid", "subjectid", "subject", "participant", "subjid", "subid", "sub", "eid", "id"),
    *("scanid", "fileid", "imageid", "ptid", "rid"),
)
SESSIONS = (
    *(
        "sessionid",
        "session",
        "ses",
        "visit",
        "timepoint",
        "eventname",
        "redcapeventname",
        "viscode2",
        "viscode",
    ),
    *("visitid", "visitcode", "visitname", "visitlabel", "visitnumber", "visitno", "sessionlabel", "sessid"),
    *("sessionnumber", "eventid", "event", "wave", "instance", "tp"),
)
_PERSON = re.compile(r"(src)?(participant|subj?|subject|patient)(id|key|code|label)?|eid|ptid|rid|patno|iid")
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(g?u?u?id|no|nr|mrn)|(record|scan|image|series|study|subj|subject|patient|mri?|fam|family)"
    r"[\W_]?(u?id|num|number|code|key)|^([fi]id|fsid|record|accession.*))$|([a-z\d]|(?<!FL)U)ID$"
)
_ROW_NUMBER = re.compile(r"(index|idx|row|line|serial|s|sl|sr)?(no|nr|num|number)?|[xn]1?|v1|obs|level0")
_NOT_OWN_ID = re.compile(
    r"twin|sib|mother|father|parent|spouse|partner|match|pair|fam|^fid$|rater|examiner|operator|site|scanner"
    r"|collection|dataset|date|time|order|rank|^age|score"
)
_OCCASION = re.compile(r"visit|sess|event|timep|^time$|wave|follow|occasion|phase|assessment|round$")
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


def squeezed(name: str) -> str:
    """Return a name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


def named(names: Iterable[str], customary: Sequence[str]) -> list[str]:
    """Return those of the names that are customary ones, in the customary order."""
    found = dict.fromkeys(name for name in names if squeezed(name) in customary)
    return sorted(found, key=lambda name: customary.index(squeezed(name)))


def is_unnamed(name: str) -> bool:
    """Whether a column's name is empty, or is pandas' 'Unnamed: 0'."""
    return bool(_UNNAMED.fullmatch(name))


def names_a_person(name: str) -> bool:
    """Whether a column is named for people's IDs, as 'participant_id' and 'PTID' are."""
    return bool(_PERSON.fullmatch(squeezed(name)))


def names_an_identifier(name: str) -> bool:
    """Whether a column is named for IDs of any kind: of people, scans, records or families.

    >>> [names_an_identifier(name) for name in ("IMAGEUID", "record_id", "FID", "choroid", "CC_Mid")]
    [True, True, True, False, False]
    """
    return bool(_IDENTIFIER.search(name)) or names_a_person(name) or squeezed(name) in CUSTOMARY_IDS


def names_a_row_number(name: str) -> bool:
    """Whether a column is named as counters of rows are, such as 'index', 'X' or 'No'."""
    return bool(_ROW_NUMBER.fullmatch(squeezed(name)))


def hints_at_a_session(name: str) -> bool:
    """Whether a column's name suggests a visit or a time point."""
    return bool(_OCCASION.search(squeezed(name)))


def names_something_else(name: str) -> bool:
    """Whether the column could resemble the subjects' own IDs without being them, as a twin's ID does."""
    return bool(_NOT_OWN_ID.search(squeezed(name))) or squeezed(name) in SESSIONS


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
    """Drop blank rows, rules such as '---', and the headers that joining files leaves among the rows."""
    suspects = np.arange(len(frame))
    for name, cells in frame.items():
        text = texts(cells.iloc[suspects])
        suspects = suspects[[cell == name or not any(map(str.isalnum, cell)) for cell in text]]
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
    """Reduce a label to its pattern, with '9' for each word that has a digit and 'a' for the others.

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
