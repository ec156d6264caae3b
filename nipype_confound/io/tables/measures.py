"""Several tables of region measures, joined by subject into one array."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand, flatten
from nipype_confound.io.people.roster import Roster, with_sessions
from nipype_confound.io.tables import freesurfer
from nipype_confound.io.tables.cells import (
    count,
    fold,
    missing_codes,
    not_a_number,
    quoted,
    refuse_missing_codes,
    tidy,
)
from nipype_confound.io.tables.table import ROW_NUMBER, Table, is_unnamed
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.options.base import nearest
from nipype_confound.options.inputs import FeatureOptions
from nipype_confound.spaces import FeatureSpace, TableSpace

_ROUNDING = 1e-4
_NAMES_AN_ID = re.compile(r"[\W_]id$", re.IGNORECASE)


class Linked(NamedTuple):
    """A feature table, and how its rows are found in the roster."""

    table: Table
    link: int
    id_column: str


class _Part(NamedTuple):
    """One table's column of a feature."""

    source: Linked
    name: str
    cells: pd.Series

    def __str__(self) -> str:
        return f"{self.source.table.name}: column '{self.name}'"


def table_sources(options: FeatureOptions) -> tuple[list[object], list[str]]:
    """The tables that the options name, and the FreeSurfer stats files."""
    sources = [
        source
        for item in flatten(options.features)
        for source in (expand(item) if isinstance(item, str | os.PathLike) else [item])
    ]
    stats = [source for source in sources if isinstance(source, str) and source.endswith(".stats")]
    tables = [source for source in sources if not (isinstance(source, str) and source.endswith(".stats"))]
    return tables, stats + (freesurfer.find_stats(options.freesurfer, options) if options.freesurfer else [])


def link_tables(roster: Roster, tables: Sequence[Table]) -> list[Linked]:
    """Find the roster's subjects in each table, and leave out those who are in none."""
    linked = [_link(roster, table) for table in tables]
    absent = np.all([roster.positions(source.link) < 0 for source in linked], axis=0)
    roster.drop(absent, f"not in {listing((table.name for table in tables), 2)}")
    return linked


def read_features(
    roster: Roster, linked: Sequence[Linked], options: FeatureOptions, reserved: Sequence[str]
) -> tuple[FeatureSpace, Array]:
    """The features of the subjects who have them all. The `reserved` columns are never features."""
    features = _chosen(_parts(linked), options)
    for source in linked:
        _note_unnamed(roster, source.table)
    withheld = [name for name in features if fold(name) in map(fold, reserved)]
    variables = [roster.column(name).numbers for name in reserved]
    values = np.empty((len(roster), len(features)), order="F")
    names: list[str] = []
    unusable = []
    for name, parts in features.items():
        if name in withheld:
            continue
        column = _joined(roster, parts, strict=True)
        if np.isnan(column).all():
            unusable.append(name)
        elif any(_is_copy(column, variable) for variable in variables):
            withheld.append(name)
        else:
            values[:, len(names)] = column
            names.append(parts[0].name)
    if not names:
        raise InputError(f"{linked[0].table.name} has no column of numbers that could be a feature.")
    withheld += [
        name for source in linked for name in _other_labels(source) if name not in source.table.extras
    ]
    _explain(roster, names, list(dict.fromkeys(withheld)), unusable, was_chosen=bool(options.columns))
    complete = _keep_complete(roster, linked, names, values[:, : len(names)])
    return TableSpace(np.array(names, dtype=object)), complete


def read_all_columns(roster: Roster, linked: Sequence[Linked]) -> tuple[FeatureSpace, Array]:
    """Every column, with NaN for what is no measurement. A saved model will choose among them."""
    features = _parts(linked)
    values = np.empty((len(roster), len(features)), order="F")
    for i, parts in enumerate(features.values()):
        values[:, i] = _joined(roster, parts, strict=False)
    return TableSpace(np.array([parts[0].name for parts in features.values()], dtype=object)), values


def _link(roster: Roster, table: Table) -> Linked:
    if table is roster.table:
        return Linked(table, roster.link_to_itself(), roster.id_column)
    candidates = [name for name in (table.find(roster.id_column), *table.id_columns) if name is not None]
    matching = (name for name in candidates if roster.matches_any(list(table.column(name).text), table.name))
    id_column = next(matching, candidates[0]) if len(set(candidates)) > 1 else candidates[0]
    roster.refuse_row_numbers(table.name, has_ids=id_column != ROW_NUMBER)
    people = table.column(id_column).text
    visits = with_sessions(people, table)
    labels = list(people if visits is None else visits)
    link = roster.link(labels, table.name, names=labels)
    roster.lend(table, link)
    return Linked(table, link, id_column)


def _parts(linked: Sequence[Linked]) -> dict[str, list[_Part]]:
    """The columns that hold each feature, which may be repeated or spread over each site's table."""
    features = defaultdict(list)
    for source in linked:
        labels = {source.id_column, *_other_labels(source)}
        for name, cells in source.table.frame.items():
            if name not in labels and not is_unnamed(str(name)):
                features[freesurfer.current_name(str(name))].append(_Part(source, str(name), cells))
    return features


def _other_labels(source: Linked) -> list[str]:
    """The columns that identify something, apart from the one that is matched on."""
    table = source.table
    labels = {table.session_column, *table.id_columns, *filter(_NAMES_AN_ID.search, table.frame.columns)}
    return [name for name in table.frame.columns if name in labels - {source.id_column}]


def _chosen(features: dict[str, list[_Part]], options: FeatureOptions) -> dict[str, list[_Part]]:
    def matching(patterns: Sequence[str], option: str) -> Iterator[str]:
        for pattern in patterns:
            folded = fold(freesurfer.current_name(pattern))
            found = [
                name for name in features if fold(name) == folded or fnmatch.fnmatchcase(fold(name), folded)
            ]
            if not found:
                raise InputError(
                    f"{option}: no column matches '{pattern}'. Nearest: {nearest(pattern, features)}."
                )
            yield from found

    usual = {name for name, parts in features.items() if parts[0].name not in parts[0].source.table.extras}
    wanted = set(matching(options.columns, "--columns")) or usual
    wanted -= set(matching(options.exclude_columns, "--exclude-columns"))
    return {name: parts for name, parts in features.items() if name in wanted}


def _joined(roster: Roster, parts: Sequence[_Part], strict: bool) -> Array:
    first, *others = parts
    values = _numbers(roster, first, strict)
    for part in others:
        more = _numbers(roster, part, strict)
        differs = np.abs(more - values) > _ROUNDING * np.abs(values)
        if strict and differs.any():
            raise InputError(
                f"{first} and {part} disagree, for example about '{roster.ids[differs][0]}'. "
                f"Rename one, or pass --exclude-columns '{first.name}'."
            )
        values = np.where(differs, np.nan, np.where(np.isnan(values), more, values))
    return values


def _numbers(roster: Roster, part: _Part, strict: bool) -> Array:
    rows = roster.positions(part.source.link)
    values = np.append(part.source.table.notation.numbers(part.cells), np.nan)[rows]
    unread = np.isinf(values)
    if strict and unread.any():
        cells = [tidy(cell) for cell in part.cells.iloc[rows[unread]]]
        if np.isfinite(values).any() or all(cell.lstrip("+-$'")[:1].isdigit() for cell in cells):
            advice = f"If it is not a feature, pass --exclude-columns '{part.name}'."
            raise not_a_number(str(part), cells, advice)
    values[unread] = np.nan
    if strict:
        refuse_missing_codes(str(part), values)
    else:
        values[np.isin(values, missing_codes(values))] = np.nan
    return values


def _is_copy(column: Array, variable: Array) -> bool:
    """Whether a column is the target or a confound under another name."""
    known = ~np.isnan(column)
    spread = np.ptp(column[known])
    return bool(spread > 0 and (np.abs(column - variable)[known] <= _ROUNDING * spread).all())


def _explain(
    roster: Roster, names: list[str], withheld: list[str], unusable: list[str], was_chosen: bool
) -> None:
    if withheld:
        roster.notes.append(f"Not used as features, since they describe the subjects: {listing(withheld)}.")
    if unusable:
        roster.notes.append(f"Not used as features, since they hold no numbers: {listing(unusable)}.")
    own = set(map(fold, roster.table.frame.columns))
    shared = [name for name in names if fold(name) in own]
    if shared and not was_chosen:
        roster.notes.append(
            f"Used as features: {count(len(shared), 'column')} of {roster.table.name} ({listing(shared)}). "
            "If some are not brain measures, choose with --columns or --exclude-columns."
        )


def _note_unnamed(roster: Roster, table: Table) -> None:
    for position, (name, cells) in enumerate(table.frame.items()):
        if position and is_unnamed(str(name)) and np.isfinite(table.notation.numbers(cells)).any():
            roster.notes.append(f"{table.name}: column {position + 1} has no name, so it is not a feature.")


def _keep_complete(roster: Roster, linked: Sequence[Linked], names: list[str], values: Array) -> Array:
    """Leave out the subjects who lack a feature, and those whose failed preprocessing left only zeros."""
    missing = np.isnan(values)
    is_blank: Array = np.asarray(~values.any(axis=1) & (len(names) >= 5))
    unwanted: Array = missing.any(axis=1) | is_blank
    absent = {source.table.name: roster.positions(source.link) < 0 for source in linked}

    def reason(row: int) -> str:
        if is_blank[row]:
            return "every feature is zero"
        lacking = [name for name, rows in absent.items() if rows[row]]
        columns = listing(quoted(names[i] for i in np.flatnonzero(missing[row])), 2)
        return f"not in {listing(lacking, 2)}" if lacking else f"no value for {columns}"

    if missing.any():
        worst = missing.sum(axis=0).argmax()
        roster.notes.append(
            f"Left out {count(int(missing.any(axis=1).sum()), 'subject')} with missing features; "
            f"'{names[worst]}' is missing for {missing[:, worst].sum():,}. "
            "To drop columns instead, pass --exclude-columns."
        )
    roster.drop(unwanted, [reason(row) for row in np.flatnonzero(unwanted).tolist()])
    return values[~unwanted] if unwanted.any() else values
