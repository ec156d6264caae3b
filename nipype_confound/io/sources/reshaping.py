"""Measures that do not come as a row for each scan: long tables, and a small file for each subject.

- In a long table, such as pyAFQ's, a feature is named by its keys and its column: ``ARC_L_0_dti_fa``. A key
  is a column that is named as such, or text with five or more levels that most subjects have. For any other,
  rename it ``region``. Sessions stay rows.
- A subject's file holds a header and one row, a name and a number on each line, numbers alone, or a long
  table. The ID is taken from its path, unless the file holds it. A hemisphere or a measure in the file's name
  joins the feature's: ``lh_CA1-body``.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import BadFile, text_of, why_unreadable
from nipype_confound.io.participants.ids import is_spelled, match_subjects
from nipype_confound.io.sources.freesurfer import is_whole_brain, one_stream_of_files
from nipype_confound.io.sources.matrices import by_run
from nipype_confound.io.sources.matrix_files import MEAN_FD, count_volumes, mean_displacements, side_files
from nipype_confound.io.sources.scans import Scan, find_scans, hemisphere, stem
from nipype_confound.io.tables import table as naming
from nipype_confound.io.tables.cells import Notation, count, fold, quoted, tidy
from nipype_confound.io.tables.formats import read_text, reader_for, sniff, split
from nipype_confound.io.tables.table import Table

_NAMES_A_FEATURE = re.compile(
    r"(tract|bundle|node|region|roi|parcel|struct(ure)?|label|seg(ment)?|network|edge|source|target|atlas|name"
    r"|lobe|gyrus|tissue|band|channel|component"
    r"|hemi(sphere)?|side|measure|metric|scalar|feature|variable|position|point|index)(id|name|label|index|[12])?"
)
_OF_SCAN = re.compile(r"run|scan|task|acq|cond|seq|proto", re.IGNORECASE)
_MANY_LEVELS = 5


def widened(table: Table, id_column: str, session_column: str | None = None, is_long: bool = False) -> Table:
    """Give a long table a row for each scan, and a column for each feature. Any other stays as it is.

    Parameters
    ----------
    table : Table
        It is long if each scan's rows are told apart by keys, such as a tract and a node, that the other
        scans have too. A key is named as such, or is text with many levels.
    id_column : str
    session_column : str, optional
        By default, any that is named as sessions are.
    is_long : bool, default=False
        Whether it is known to be, so that any text may be a key.

    Returns
    -------
    Table
        A feature is named by its keys and its column, as in ``ARC_L_0_dti_fa``. The keys become coordinates.
    """
    ids = table.column(id_column).text
    is_doubtful = len(set(ids)) == 1 or _names_a_feature(id_column)
    if (
        table.stored
        or len(set(ids)) == len(ids)
        or (is_doubtful and not naming.names_an_identifier(id_column))
    ):
        return table
    names = _named_columns(table)
    asked = [name for name in names if fold(name) == fold(session_column or "")]
    sessions = asked or naming.named(names, naming.SESSIONS) or list(filter(naming.hints_at_a_session, names))
    others = [name for name in names if name not in (id_column, *sessions)]
    scans = _codes(table, [id_column, *sessions])
    keys = _keys(table, scans, others, is_long)
    if not keys:
        return table
    features = _codes(table, keys)
    if (is_repeated := pd.Index(scans * len(table) + features).duplicated()).any():
        if _n_pairs(scans, features) < 3 * (scans.max() + 1) and not is_long:
            return table
        subject, *place = (table.column(name).text[is_repeated][0] for name in (id_column, *keys))
        raise InputError(
            f"{table.name} is long, with a row for each {listing(quoted(keys))}, but '{subject}' has several "
            f"for {listing(quoted(place))}. Keep one, or name the column of visits with --session-column."
        )
    first_of_scan, first_of_feature = (np.unique(own, return_index=True)[1] for own in (scans, features))
    levels = {key: table.column(key).text[first_of_feature] for key in keys}
    labels = ["_".join(own) for own in zip(*levels.values(), strict=True)]
    # pyAFQ calls the session 'unknown' in a study that has none.
    carried = [id_column, *(name for name in sessions if set(table.column(name).text) != {"unknown"})]
    measures = {}
    for name in (name for name in others if name not in keys):
        column = table.column(name)
        if not _varies(table.frame[name], scans):
            carried.append(name)
        elif np.isfinite(column.numbers).sum() > np.isinf(column.numbers).sum() and (
            len(first_of_scan) < 3 or _varies(table.frame[name], features)
        ):
            cells = column.numbers if column.is_numeric else table.frame[name].to_numpy(object)
            values = np.full((len(first_of_scan), len(labels)), np.nan, cells.dtype)
            values[scans, features] = cells
            suffix = "" if fold(name) in ("value", "0") else f"_{name}"
            measures[name] = pd.DataFrame(values, columns=[label + suffix for label in labels])
    described = table.frame[carried].groupby(scans).first().reset_index(drop=True)
    wide = table.changed(
        pd.concat([described, *measures.values()], axis=1),
        f"each scan has a row for each {listing(quoted(keys))}, so {listing(quoted(measures)) or 'the rows'} "
        f"give {count(len(labels) * len(measures), 'column')}.",
    )
    coordinates = {
        key: {name: level for part in measures.values() for name, level in zip(part, own, strict=True)}
        for key, own in levels.items()
    }
    return replace(
        wide,
        id_columns=tuple(dict.fromkeys(own for own in (id_column, *table.id_columns) if own in carried)),
        extras=table.extras.intersection(carried),
        feature_coordinates=coordinates if len(keys) * len(measures) > 1 else {},
    )


def _named_columns(table: Table) -> list[str]:
    return [name for name in table.frame.columns.drop_duplicates(keep=False) if not naming.is_unnamed(name)]


def _codes(table: Table, names: Sequence[str]) -> Array:
    """Number the combinations of some columns' values, as they first appear."""
    frame = pd.DataFrame({name: table.column(name).text for name in names})
    return frame.groupby(list(frame), sort=False).ngroup().to_numpy()


def _names_a_feature(name: str) -> bool:
    return bool(_NAMES_A_FEATURE.fullmatch(naming.squeezed(name)))


def _names_a_scan(name: str) -> bool:
    return (
        naming.names_an_identifier(name) or naming.names_something_else(name) or bool(_OF_SCAN.search(name))
    )


def _n_pairs(first: Array, second: Array) -> int:
    return len(pd.unique(first * len(first) + second))


def _varies(cells: pd.Series, groups: Array) -> bool:
    return bool((cells.groupby(groups).nunique() > 1).any())


def _keys(table: Table, scans: Array, names: Sequence[str], is_long: bool) -> list[str]:
    """The fewest columns that tell a scan's rows apart, with names in preference to numbers."""
    keys = []
    for name in names:
        is_named = _names_a_feature(name)
        if not is_named and pd.api.types.is_numeric_dtype(table.frame[name]):
            continue
        numbers = table.column(name).numbers
        is_text = np.isinf(numbers).sum() > np.isfinite(numbers).sum()
        if is_named and (is_text or not np.nan_to_num(numbers % 1).any()):
            fewest = 1.5
        elif is_text and not _names_a_scan(name):
            fewest = 1.5 if is_long else _MANY_LEVELS
        else:
            continue
        levels = _codes(table, [name])
        if _n_pairs(scans, levels) / (scans.max() + 1) >= max(fewest, 0.6 * (levels.max() + 1)):
            keys.append(name)
    n_told_apart = _n_pairs(scans, _codes(table, keys)) if keys else 0
    for name in sorted(keys, key=lambda own: (not table.column(own).is_numeric, -names.index(own))):
        if (rest := [own for own in keys if own != name]) and _n_pairs(
            scans, _codes(table, rest)
        ) == n_told_apart:
            keys = rest
    return sorted(keys, key=lambda own: table.column(own).is_numeric)


MEASURES = (
    r"v?(gm|wm|csf|wmh)|gr[ae]y|white|thick(ness)?|area|volume|meancurv|gyrification|depth|fractaldimension"
    r"|fa|md|rd|f?alff|reho"
)
"""A regular expression for the words by which files' names tell their measures."""
_LARGEST_LIST = 2**18
"""In bytes."""
_ID = "participant_id"
_SUBJECT_ENTITY = re.compile(r"(?<![^\W_])sub-[^\W_]")
_KIND_OF_FILE = re.compile(rf"[._-]([lr]h([._-].*)?|{MEASURES})$", re.IGNORECASE)
_NAMES_A_SIDE = re.compile(r"(?<![^\W_])([lr]h|left|right)(?![^\W_])", re.IGNORECASE)
_NO_NAME = re.compile(r"^sub-\d|\s-?\d+[.,]\d")
"""The start of a line of a table of subjects."""
_SCAN_ENTITIES = re.compile(r"_(ses|acq|run|dir)-[^_.]+")


def read_list(item: Any, na_values: tuple[str, ...] = ()) -> Table | None:
    """Read a file that has no header, but a name and a number on each line, or numbers alone.

    Parameters
    ----------
    item : object
        Any source of a table.
    na_values : tuple of str
        Further marks of a missing value.

    Returns
    -------
    Table or None
        One row, with no column of IDs. None for any other source.
    """
    if not isinstance(item, str) or why_unreadable(item) or os.path.getsize(item) > _LARGEST_LIST:
        return None
    if item.lower().endswith((".nc", ".nc4")) or reader_for(Path(item)) is not read_text:
        return None
    lines = [line.strip() for line in text_of(Path(item)).splitlines() if line.strip() and line[0] != "#"]
    if not lines or "\0" in lines[0]:
        return None
    separator, notation = sniff(lines)
    notation = replace(notation, na_values=na_values)
    if separator != " " and separator in lines[0]:
        rows = list(split(lines, separator))
    else:
        rows = [lines[0].split()] if len(lines) == 1 else [line.rsplit(maxsplit=1) for line in lines]
    if len(rows) == 1 and not np.isinf(notation.numbers(pd.Series(rows[0]))).any():
        rows = [[cell] for cell in rows[0]]
    if set(map(len, rows)) not in ({1}, {2}):
        return None
    names = [tidy(row[0]).rstrip(":") if row[1:] else f"region-{i + 1}" for i, row in enumerate(rows)]
    values = notation.numbers(pd.Series([row[-1] for row in rows]))
    is_whole = [row[-1].strip().isdecimal() for row in rows]
    has_header = (
        np.isinf(values[0]) or naming.names_an_identifier(names[0]) or (is_whole[0] and sum(is_whole) == 1)
    )
    are_names = all(re.search(r"[^\W\d]", name) and not _NO_NAME.search(name) for name in names)
    if has_header or not are_names or len(set(names)) < len(names) or (all(is_whole) and len(rows[0]) == 1):
        return None
    if np.isinf(values).any():
        raise BadFile(item, f"holds '{rows[np.isinf(values).argmax()][-1]}', which is not a number")
    return Table(os.path.basename(item), pd.DataFrame([values], columns=names), ())


@dataclass(frozen=True)
class SubjectFiles:
    """Tells the files that are one subject's, whose ID is in the path, and makes tables of them.

    Attributes
    ----------
    known : sequence of str
        The participants' IDs. Without them, only ``sub-`` shows that a path or a cell names somebody.
    id_columns : sequence of str
        Any that the user named.
    wants_motion : bool
        Whether to add the head motion that XCP-D recorded beside the files.
    """

    known: Sequence[str] = ()
    id_columns: Sequence[str] = ()
    wants_motion: bool = False

    def id_column(self, table: Table) -> str:
        """Return a table's likeliest column of IDs."""
        asked = filter(None, map(table.find, self.id_columns))
        names = _named_columns(table)
        column = next(chain(asked, filter(naming.names_a_person, names), table.id_columns))
        if _names_a_feature(column) and len(set(table.column(column).text)) < len(table):
            others = (own for own in names if not (_names_a_feature(own) or table.column(own).is_numeric))
            return next(others, column)
        return column

    def among(self, tables: Sequence[tuple[Any, Table]]) -> dict[str, Table]:
        """Return, of some sources and their tables, the paths and tables of those that are one subject's."""
        files = {path: table for path, table in tables if isinstance(path, str) and not table.stored}
        found = {path: table for path, table in files.items() if not table.id_columns}
        files = {
            path: table
            for path, table in files.items()
            if table.id_columns and not self._lists_people(table) and not _is_matrix(table)
        }
        tails = ["/".join(PurePath(path).parts[-3:]) for path in files]
        cells = [table.column(self.id_column(table)).text[0] for table in files.values()]
        headers = [(re.sub(r"\d", "", stem(path)), *table.frame.columns) for path, table in files.items()]
        n_alike, n_same = Counter(headers), Counter(zip(headers, cells, strict=True))
        evidence = zip(files.items(), headers, cells, self._owners(tails), self._owners(cells), strict=True)
        for (path, table), header, cell, (is_owned, is_spelt), (_, is_id) in evidence:
            column = self.id_column(table)
            is_shared = n_same[header, cell] > max(n_alike[header] / 2, 1 + is_id)
            if len(table) == 1:
                is_measure = not _is_label(table, column) and not cell.isdecimal()
                is_own = is_measure or is_shared or (is_owned and not is_id)
            else:
                is_feature = _names_a_feature(column) and is_shared
                is_own = not is_id and (is_spelt or is_feature) and _has_keys(table)
            if is_own:
                found[path] = table
        return found

    def _lists_people(self, table: Table) -> bool:
        column = self.id_column(table)
        is_named = naming.names_a_person(column) or fold(column) in map(fold, self.id_columns)
        return is_named and table.frame[column].nunique() > 1

    def _owners(self, labels: Sequence[str]) -> list[tuple[bool, bool]]:
        """Whether each label may hold an ID, and whether it surely does."""
        if self.known and labels:
            with suppress(InputError):  # the join will say what is ambiguous
                pairs = zip(match_subjects(self.known, labels, ""), labels, strict=True)
                return [
                    (bool(own), own == label or bool(own and is_spelled(own, label))) for own, label in pairs
                ]
        return [(bool(_SUBJECT_ENTITY.search(label)),) * 2 for label in labels]

    def tables(self, files: dict[str, Table]) -> list[Table]:
        """Make a table of each kind of file, such as each hemisphere's, with a row for each scan."""
        paths, on_streams = one_stream_of_files(list(files))
        n_named = Counter(map(os.path.basename, paths))
        kinds: dict[tuple[str, ...], dict[str, Table]] = defaultdict(dict)
        for path in paths:
            pattern = _pattern_of(os.path.basename(path), n_named)
            content = "" if pattern.startswith(("*/", "sub-")) else files[path].frame.columns[-1]
            kinds[pattern, hemisphere(path), _measure(path), content][path] = files[path]
        tables = [
            self._table(f"{side.lower()}h {pattern}" if side and content else pattern, own)
            for (pattern, side, _, content), own in kinds.items()
        ]
        return [table.changed(table.frame, on_streams) if on_streams else table for table in tables]

    def _table(self, name: str, files: dict[str, Table]) -> Table:
        first = next(iter(files))
        frame = pd.concat([self._cells(path, table) for path, table in files.items()], keys=list(files))
        frame = frame.copy().droplevel(1).reset_index(names=_ID)
        notation = Notation(na_values=files[first].notation.na_values)
        table = Table(name, frame, (_ID,), notation, form=f"{count(len(files), 'file')} identified by path")
        table = widened(table, _ID, is_long=True)
        runs = by_run(list(files))
        scans = find_scans(list(runs), may_pair=False)
        frame = table.frame.set_index(_ID)
        if n_several := sum(len(paths) > 1 for paths in runs.values()):
            frame = pd.DataFrame([_mean_of_runs(frame.loc[paths]) for paths in runs.values()])
            note = f"the runs of {count(n_several, 'scan')} are averaged, by their volumes if known."
            table = table.changed(frame, note)
        else:
            frame = frame.loc[[paths[0] for paths in runs.values()]]
        side, measure = hemisphere(first), _measure(first)
        prefix, suffix = f"{side.lower()}h_" if side else "", f"_{measure}" if measure else ""
        names = {
            own: ("" if _NAMES_A_SIDE.search(own) else prefix) + own.removesuffix(suffix) + suffix
            for own in frame.columns
            if not naming.named([own], naming.SESSIONS)
        }
        columns: dict[str, Any] = {_ID: self._labels(scans)}
        if self.wants_motion and side_files(files, "motion"):
            columns[MEAN_FD] = mean_displacements([Scan(tuple(paths), "", "") for paths in runs.values()])
        coordinates = {
            key: {names[own]: level for own, level in levels.items() if own in names}
            for key, levels in table.feature_coordinates.items()
        }
        frame = pd.concat([pd.DataFrame(columns), frame.rename(columns=names).reset_index(drop=True)], axis=1)
        if whole := list(filter(is_whole_brain, frame.columns)):
            table = table.changed(frame, f"{listing(quoted(whole))} can be a confound, and is no feature.")
        extras = frozenset({MEAN_FD, *whole})
        return replace(table, frame=frame, extras=extras, feature_coordinates=coordinates)

    def _cells(self, path: str, table: Table) -> pd.DataFrame:
        """A file's numbers, whatever its notation, and its text. A cell that names the image is dropped."""
        frame = table.frame.loc[:, [not naming.is_unnamed(name) for name in table.frame.columns]]
        if frame.columns.has_duplicates:
            raise BadFile(path, f"has several columns named '{frame.columns[frame.columns.duplicated()][0]}'")
        labels = [name for name in table.id_columns if _is_label(table, name) and frame[name].nunique() < 2]
        frame = frame.drop(columns=[*labels, _ID], errors="ignore")
        for name in frame.select_dtypes(exclude="number"):
            if table.column(name).is_numeric:
                frame[name] = table.column(name).numbers
        return frame

    def _labels(self, scans: Sequence[Scan]) -> list[str]:
        """What to match to the participants or, without any, what to call the scans."""
        names = [
            scan.label if "ses-" in scan.label and "ses-" not in scan.name else scan.name for scan in scans
        ]
        if self.known:
            return names if len(scans) > 1 or _SUBJECT_ENTITY.match(names[0]) else [scans[0].label]
        if len(scans) == 1 and not _SUBJECT_ENTITY.match(names[0]):
            folder = Path(scans[0].files[0]).parent
            if folder.name in ("stats", "mri") or _SUBJECT_ENTITY.match(folder.name):
                return [folder.parent.name if folder.name in ("stats", "mri") else folder.name]
        return [_KIND_OF_FILE.sub("", name) for name in names]


def _pattern_of(name: str, n_named: Counter[str]) -> str:
    """A glob for the files of one kind, from the name of one and how often each name occurs."""
    if name.startswith("sub-"):
        return re.sub(r"^sub-[^_.]+", "sub-*", _SCAN_ENTITIES.sub("", name))
    if n_named[name] > 1 or name.startswith(("lh.", "rh.")):
        return f"*/{name}"
    ending = re.search(r"\d.*?((_[^\W\d_]+)?\.\w+(\.gz)?)$", name)
    return "*" + (ending[1] if ending else os.path.splitext(name)[1])


def _is_label(table: Table, name: str) -> bool:
    return naming.names_an_identifier(name) or not table.column(name).is_numeric


def _is_matrix(table: Table) -> bool:
    return len(table) == table.frame.shape[1] - 1 > 1 and set(table.frame.iloc[:, 0]) == set(
        table.frame.columns[1:]
    )


def _has_keys(table: Table) -> bool:
    return bool(_keys(table, np.zeros(len(table), int), _named_columns(table), is_long=True))


def _measure(path: str) -> str:
    """What a file's name says that it measures, as XCP-D's ``stat-reho`` and ``desc-thickness_morph`` do."""
    found = re.search(
        rf"(?i)_stat-(?!mean_)([^\W_]+)|_desc-([^\W_]+)_morph$|(?<=[._])({MEASURES})$", stem(path)
    )
    return (found[1] or found[2] or found[3]) if found else ""


def _mean_of_runs(runs: pd.DataFrame) -> pd.Series:
    """Each measure's mean over the runs that have it. The index holds their paths."""
    lengths = np.array([count_volumes(path) for path in runs.index])
    numbers = runs.select_dtypes("number")
    weights = numbers.notna().mul(lengths if lengths.all() else 1, axis=0)
    return (numbers * weights).sum() / weights.sum()
