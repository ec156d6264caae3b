"""Tables of region measures as a source of features: read, joined by subject, and made one array.

- A column that two tables repeat is kept once, and refused if its copies disagree.
- Tables that are named for different measures, such as ``ROI_Vgm.csv`` and ``ROI_Vwm.csv``, may share column
  names: the features become ``Vgm_lHip`` and ``Vwm_lHip``. For other files, pass ``--label-by-file``.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cause, Reason
from nipype_confound.data.missing import lacks_many
from nipype_confound.data.spaces import BlockSpace, FeatureSpace, TableSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand_all
from nipype_confound.io.participants.cohort import request_of
from nipype_confound.io.participants.joining import Joined, LinkedTable, join_tables
from nipype_confound.io.participants.merging import is_only_table
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.sources import cat12, freesurfer
from nipype_confound.io.sources.base import (
    LoadedFeatures,
    Source,
    SourceRequest,
    participants_table,
    without_many_gaps,
)
from nipype_confound.io.sources.blocks import NamedValues
from nipype_confound.io.sources.columns import ColumnSelector
from nipype_confound.io.sources.matrix_files import MEAN_FD
from nipype_confound.io.sources.reshaping import MEASURES, SubjectFiles, read_list, widened
from nipype_confound.io.tables.cells import (
    fold,
    is_malformed_number,
    missing_codes,
    not_a_number,
    refuse_missing_codes,
    tidy,
)
from nipype_confound.io.tables.expressions import names_in
from nipype_confound.io.tables.reading import (
    names_a_workbook,
    read_table,
    refuse_unused_sheet,
    with_named_features,
)
from nipype_confound.io.tables.table import Table, is_unnamed, subjects_only
from nipype_confound.options.base import Need
from nipype_confound.options.table import FeatureOptions, ParticipantOptions

_ROUNDING = 1e-4
_COLUMNS_AT_ONCE = 64
_MEASURE = re.compile(rf"(?<![a-z])({MEASURES}|[lr]h|left|right)(?![a-z])", re.IGNORECASE)


class _Part(NamedTuple):
    """One table's column of a feature."""

    source: LinkedTable
    name: str
    cells: pd.Series
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.source.table.name}: column '{self.name}'"

    @property
    def label(self) -> str:
        return self.prefix + self.name


Parts = dict[str, list[_Part]]
"""The columns that hold each feature, which may be repeated or spread over each site's table."""


class TableFormat(NamedTuple):
    """A tool's own files of named measures, which are made into tables with a row for each scan.

    They are then treated as any other table: ``--columns`` chooses among them, and one may be a confound.

    Attributes
    ----------
    accepts : callable
        Says whether a path or an object that was given as ``--features`` is of this format.
    read : callable
        From all those that it accepts, and the `FeatureOptions`, makes the tables.
    """

    accepts: Callable[[Any], bool]
    read: Callable[[list[Any], FeatureOptions], list[Table]]


def _is_stats(item: Any) -> bool:
    return isinstance(item, str) and item.endswith(".stats")


def _read_stats(paths: list[str], options: FeatureOptions) -> list[Table]:
    table = freesurfer.one_stream(freesurfer.read_stats(paths, options))
    return [replace(table, block="freesurfer") if options.freesurfer else table]


TABLE_FORMATS = [
    TableFormat(cat12.is_region_file, lambda paths, _: cat12.read_region_files(paths)),
    TableFormat(_is_stats, _read_stats),
]
"""What none of these accepts is an ordinary table, for `read_table`."""


def table_sources(options: FeatureOptions) -> list[Any]:
    """Return the paths and objects that ``--features`` names, then the stats files of ``--freesurfer``."""
    stats = freesurfer.find_stats(options.freesurfer, options) if options.freesurfer else []
    items = expand_all(options.features)
    paths = (item for item in items if isinstance(item, str) and not item.endswith(".json"))
    sidecars = {str(Path(path).with_suffix(".json")) for path in paths}
    return [*(item for item in items if not (isinstance(item, str) and item in sidecars)), *stats]


class TableSource(Source):
    """All the tables of features together, since one feature may be spread over several.

    Without a participants table, the first of them serves as one.
    """

    def __init__(self, request: SourceRequest) -> None:
        self._options, self._items = request.features, table_sources(request.features)
        self.meets = (Need.TABLES, Need.SHEETS, *([Need.STATS] if any(map(_is_stats, self._items)) else []))
        self._reserved, self._target = request.needed, request.participants.target

    @classmethod
    def find(cls, request: SourceRequest) -> list["TableSource"]:
        return [cls(request)] if request.features.features or request.features.freesurfer else []

    def join(self, joined: Joined | None, people: ParticipantOptions, needed: list[str]) -> Joined:
        assert joined is None, "tables come first, since they may hold the participants"
        own = participants_table(people, needed, ()) if people.participants else None
        own, tables = self._tables(people, own)
        is_chosen_from = bool(self._options.columns or self._options.exclude_columns)
        if len(tables) > 1 or is_chosen_from:
            tables = [with_named_features(table) for table in tables]
        if is_chosen_from and all(table.stored for table in tables):
            raise InputError(f"{tables[0].name} does not hold a table, so --columns cannot choose from it.")
        own = tables[0] if own is None else own
        if own in tables:
            place = tables.index(own)
            own = tables[place] = subjects_only(own, is_lone=True)
        return join_tables(own, tables, people, needed, self._options.feature_id_column)

    def load(self, joined: Joined, for_training: bool) -> Iterator[tuple[str, LoadedFeatures]]:
        roster, names = joined.roster, []

        def loaded(space: FeatureSpace, values: Array) -> LoadedFeatures:
            return without_many_gaps(roster, space, values) if for_training else LoadedFeatures(space, values)

        stored = {source: source.table.stored for source in joined.tables if source.table.stored is not None}
        if len(joined.tables) > 1:
            for source in stored:
                roster.drop_absent([source.link], source.table.name)
        if linked := [source for source in joined.tables if source not in stored]:
            name, space, values = (
                _chosen_columns(roster, linked, self._options, self._reserved, self._target)
                if for_training
                else _all_columns(roster, linked, self._options)
            )
            names.append(name)
            yield name, loaded(space, values)
        for source, file in stored.items():
            values = file.read()[roster.positions(source.link)]
            values = _measured(roster, [source], file.space, values)
            name = Path(file.path).stem
            name = file.space.kind if name == "features" else name  # as every node calls its file
            names.append(f"{name}-{len(names) + 1}" if name in names else name)
            yield names[-1], loaded(file.space, values)

    def files(self, roster: Roster) -> list[str]:
        return [item for item in self._items if isinstance(item, str)]

    def _tables(self, people: ParticipantOptions, own: Table | None) -> tuple[Table | None, list[Table]]:
        """The participants; and the ordinary tables in the user's order, then those of subjects' files."""
        by_format: dict[TableFormat | None, list[Any]] = defaultdict(list)
        for item in self._items:
            by_format[next((each for each in TABLE_FORMATS if each.accepts(item)), None)].append(item)
        options, ordinary = self._options, by_format[None]
        sheets = options.feature_sheets or (people.sheet if own is None else None,)
        refuse_unused_sheet(sheets[0], ordinary, "--feature-sheets" if options.feature_sheets else "--sheet")
        request = request_of(people, None, "--feature-sheets")
        as_text = (*request.as_text, options.feature_id_column or "")
        request = replace(request, as_text=as_text, wanted=request.wanted if own is None else ())
        read = [
            (item, own)
            if own is not None and is_only_table(item, people) and sheet in (None, people.sheet)
            else (
                item,
                read_list(item, request.na_values)
                or read_table(item, "features", replace(request, sheet=sheet)),
            )
            for item in ordinary
            for sheet in (sheets if names_a_workbook(item) else (None,))
        ]
        asked = [name for name in (options.feature_id_column, people.id_column) if name]
        wanted = (fold(name) for each in (*self._reserved, people.selections) for name in names_in(each))
        subjects = SubjectFiles((), asked, wants_motion=MEAN_FD in wanted)
        if own is not None:
            subjects = replace(subjects, known=list(own.column(subjects.id_column(own)).text))
        files = subjects.among([(item, table) for item, table in read if table is not own])
        wide = {
            table: widened(table, subjects.id_column(table), people.session_column)
            for item, table in read
            if not (isinstance(item, str) and item in files)
        }
        tables = [each if table is own else freesurfer.one_stream(each) for table, each in wide.items()]
        tables += subjects.tables(files)
        for each in TABLE_FORMATS:
            if by_format[each]:
                tables += each.read(by_format[each], options)
        return (None if own is None else wide.get(own, own)), tables


def _chosen_columns(
    roster: Roster,
    linked: Sequence[LinkedTable],
    options: FeatureOptions,
    reserved: Sequence[str],
    target: str | None,
) -> NamedValues:
    """The features of the subjects who were measured. The `reserved` columns are never features."""
    blocks = list(dict.fromkeys(source.table.block for source in linked))
    features = _parts(roster, sorted(linked, key=lambda source: blocks.index(source.table.block)), options)
    choice = ColumnSelector(roster, linked, options, reserved, target)
    wanted = choice.wanted({key: (parts[0].name, parts[0].source.table) for key, parts in features.items()})
    values = np.empty((len(roster), len(wanted)), order="F")
    used: list[list[_Part]] = []
    for start in range(0, len(wanted), _COLUMNS_AT_ONCE):
        batch = [features[key] for key in wanted[start : start + _COLUMNS_AT_ONCE]]
        columns = np.array([_joined(roster, parts, strict=True) for parts in batch])
        for parts, column, is_plain in zip(batch, columns, choice.plainly_admits(columns.T), strict=True):
            if is_plain or choice.admits(parts[0].label, column, parts[0].source.table):
                values[:, len(used)] = column
                used.append(parts)
    if withheld := choice.near_copies([parts[0].label for parts in used]):
        kept = [i for i, parts in enumerate(used) if parts[0].label not in withheld]
        used, values = [used[i] for i in kept], values[:, kept]
    choice.explain([parts[0].label for parts in used])
    _account_for_unused(roster, linked, {part.source.table for parts in used for part in parts}, reserved)
    by_block = groupby(used, lambda parts: parts[0].source.table.block)
    space = BlockSpace.of({block: _space(list(own)) for block, own in by_block})
    values = _measured(roster, linked, space, values[:, : len(used)])
    return used[0][0].source.table.block, space, values


def _all_columns(roster: Roster, linked: Sequence[LinkedTable], options: FeatureOptions) -> NamedValues:
    """Every column, for a saved model to choose among. A cell that is neither sound nor empty is infinite."""
    features = _parts(roster, linked, options)
    values = np.empty((len(roster), len(features)), order="F")
    for i, parts in enumerate(features.values()):
        values[:, i] = _joined(roster, parts, strict=False)
    return Table.block, _space(list(features.values())), values


def subject_coordinates(roster: Roster, linked: Sequence[LinkedTable]) -> dict[str, Array]:
    """Return the user's own coordinates along the subjects, from the first table that has a value."""
    found: dict[str, pd.Series] = {}
    for source in linked:
        for name in source.table.subject_coordinates:
            own = source.table.frame[name].reindex(roster.positions(source.link)).reset_index(drop=True)
            found[name] = found[name].where(found[name].notna(), own) if name in found else own
    return {name: _filled(values) for name, values in found.items()}


def _measured(roster: Roster, linked: Sequence[LinkedTable], space: FeatureSpace, values: Array) -> Array:
    """Leave out those whose failed preprocessing left only zeros, or who lack much for want of a table."""
    missing = ~np.isfinite(values)
    is_blank = ~values.any(axis=1, where=~missing) & ((~missing).sum(axis=1) >= 5)
    absent = {source.table.name: roster.positions(source.link) < 0 for source in linked}
    by_block = [
        lacks_many(missing[:, own].sum(axis=1), len(part.labels)) for _, part, own in space.placed_parts()
    ]
    unwanted = is_blank | (np.any(by_block, axis=0) & np.any(list(absent.values()), axis=0))

    def reason(row: int) -> Reason:
        if is_blank[row]:
            return Reason(Cause.EMPTY, "every feature is zero")
        return Reason(Cause.UNMATCHED, f"not in {listing((name for name in absent if absent[name][row]), 2)}")

    roster.drop(unwanted, [reason(row) for row in np.flatnonzero(unwanted).tolist()])
    return values[~unwanted] if unwanted.any() else values


def _account_for_unused(
    roster: Roster, linked: Sequence[LinkedTable], used: set[Table], reserved: Sequence[str]
) -> None:
    """A table may give no feature if it describes the subjects, or if its columns were left out by choice."""
    variables = {fold(own) for name in reserved for own in (name, *roster.columns_behind(name))}
    for source in linked:
        table = source.table
        if table in used or variables.intersection(map(fold, table.frame.columns)):
            continue
        if table.frame.drop(columns=source.id_column).isna().all(axis=None):
            raise InputError(f"{table.name} holds nothing but IDs. Fill it in, or leave it out.")
        roster.notes.append(f"No column of {table.name} is among the features.")


def _space(features: Sequence[Sequence[_Part]]) -> FeatureSpace:
    own: dict[str, dict[int, object]] = defaultdict(dict)
    for position, parts in enumerate(features):
        for part in parts:
            for name, by_column in part.source.table.feature_coordinates.items():
                if part.name in by_column:
                    own[name].setdefault(position, by_column[part.name])
    coordinates = {name: _filled(pd.Series(held).reindex(range(len(features)))) for name, held in own.items()}
    labels = np.array([parts[0].label for parts in features], dtype=object)
    return TableSpace(labels, own_coordinates=coordinates)


def _filled(values: pd.Series) -> Array:
    """Text has no NaN, so a table that lacks a coordinate leaves it empty."""
    return values.to_numpy() if values.dtype.kind in "biufmM" else values.astype(object).fillna("").to_numpy()


def _parts(roster: Roster, linked: Sequence[LinkedTable], options: FeatureOptions) -> Parts:
    """Tables that give different measures the same column names are told apart by their own names."""
    if options.label_by_file:
        return _by_name(linked, {source.table: _stem(source.table) for source in linked})
    tags = {
        source.table: "_".join(found[0] for found in _MEASURE.finditer(source.table.name))
        for source in linked
    }
    if len(set(tags.values()) - {""}) < 2:
        return _by_name(linked, {})
    by_tag = {
        tag: _by_name([source for source in linked if tags[source.table] == tag], {})
        for tag in sorted(set(tags.values()) - {""})
    }
    clashing = {
        tag
        for pair in combinations(by_tag, 2)
        if _clash(roster, *map(by_tag.__getitem__, pair))
        for tag in pair
    }
    if clashing:
        roster.notes.append(
            "The tables give different measures the same column names, so each feature is named by its "
            f"file too: {listing(f'{tag}_{next(iter(by_tag[tag]))}' for tag in sorted(clashing))}."
        )
    return _by_name(linked, {table: tag for table, tag in tags.items() if tag in clashing})


def _stem(table: Table) -> str:
    return re.sub(r"\W+", "_", re.sub(r"\.\w+(\.gz)?(?= \[|$)", "", table.name)).strip("_")


def _by_name(linked: Sequence[LinkedTable], tags: dict[Table, str]) -> Parts:
    features = defaultdict(list)
    for source in linked:
        prefix = f"{tags[source.table]}_" if source.table in tags else ""
        for name, cells in source.table.frame.items():
            if name not in (source.id_column, source.session_column) and not is_unnamed(str(name)):
                part = _Part(source, str(name), cells, prefix)
                features[freesurfer.current_name(part.label)].append(part)
    return features


def _clash(roster: Roster, first: Parts, second: Parts) -> bool:
    """Whether two sets of tables share most of their names, and disagree about most of those."""
    shared = [name for name in first if name in second]
    if 2 * len(shared) <= min(len(first), len(second)):
        return False
    sample = shared[:: 1 + len(shared) // 20]
    values = ((_joined(roster, first[name], False), _joined(roster, second[name], False)) for name in sample)
    return bool(np.mean([_differ(*pair).any() for pair in values]) > 0.5)


def _differ(first: Array, second: Array) -> Array:
    return ~np.isclose(second, first, _ROUNDING, 0) & ~np.isnan(first) & ~np.isnan(second)


def _joined(roster: Roster, parts: Sequence[_Part], strict: bool) -> Array:
    first, *others = parts
    values = _numbers(roster, first, strict)
    for part in others:
        more = _numbers(roster, part, strict)
        differs = _differ(values, more)
        if strict and differs.any():
            raise _disagreement(first, part, roster.ids[differs][0])
        values = np.where(differs, np.inf, np.where(np.isnan(values), more, values))
    return values


def _disagreement(first: _Part, second: _Part, subject: str) -> InputError:
    fault = f"{first} and {second} disagree, for example about '{subject}'."
    own, its = (set(part.source.table.frame.columns) for part in (first, second))
    if first.source is second.source or 2 * len(own & its) <= min(len(own), len(its)):
        return InputError(f"{fault} Rename one, or pass --exclude-columns '{first.name}'.")
    return InputError(
        f"{fault} If the two tables hold different measures under the same names, pass --label-by-file. "
        "If they hold different people or visits under the same IDs, give each an ID or a session of its own."
    )


def _numbers(roster: Roster, part: _Part, strict: bool) -> Array:
    rows = roster.positions(part.source.link)
    values = np.append(part.source.table.notation.numbers(part.cells), np.nan)[rows]
    unread = np.isinf(values)
    if strict and unread.any():
        cells = [tidy(cell) for cell in part.cells.iloc[rows[unread]]]
        if np.isfinite(values).any() or all(map(is_malformed_number, cells)):
            advice = f"If it is not a feature, pass --exclude-columns '{part.name}'."
            raise not_a_number(str(part), cells, advice)
    if strict:
        values[unread] = np.nan
        refuse_missing_codes(str(part), values, roster.ids)
    else:
        values[np.isin(values, missing_codes(values))] = np.inf
    return values
