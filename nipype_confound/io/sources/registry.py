"""The sources of features that the options name, each linked to the one roster and then read in turn."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.participants.cohort import request_of
from nipype_confound.io.participants.joining import (
    Joined,
    join_further,
    join_nothing,
    join_scans,
    join_tables,
)
from nipype_confound.io.sources import cat12, freesurfer
from nipype_confound.io.sources import tables as measures
from nipype_confound.io.sources.blocks import NamedValues
from nipype_confound.io.sources.edges import edge_features
from nipype_confound.io.sources.freesurfer import one_stream
from nipype_confound.io.sources.images import ImageSource
from nipype_confound.io.sources.matrices import MatrixSource, from_array, matrix_sources
from nipype_confound.io.sources.matrix_files import MEAN_FD, mean_displacements, side_files
from nipype_confound.io.sources.scans import Scan, scan_names
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.expressions import columns_of, names_in
from nipype_confound.io.tables.formats import is_workbook
from nipype_confound.io.tables.reading import read_table, unbundled, with_named_features
from nipype_confound.io.tables.table import Table, subjects_only
from nipype_confound.options.base import flag
from nipype_confound.options.table import MATRIX_OPTIONS, FeatureOptions, MaskOptions, ParticipantOptions

_FOR_TABLES = (
    "columns",
    "exclude_columns",
    "regions_only",
    "feature_id_column",
    "feature_sheets",
    "label_by_file",
)


@dataclass(frozen=True, eq=False)
class Sources:
    options: FeatureOptions
    """With a Dataset's variables as tables of their own."""
    matrices: list[MatrixSource]
    images: ImageSource | None

    @classmethod
    def of(cls, options: FeatureOptions, masking: MaskOptions, need_features: bool) -> "Sources":
        options, arrays = unbundled(options)
        has_matrices = bool(arrays or options.matrices or options.timeseries)
        _refuse_unused_options(options, masking, has_matrices, need_features)
        matrices = [*(from_array(name, array) for name, array in arrays.items()), *matrix_sources(options)]
        return cls(options, matrices, ImageSource.of(options) if options.images else None)

    @property
    def scanned(self) -> list[MatrixSource | ImageSource]:
        """Those that are not tables, in the order of `Joined.scans`."""
        return [*self.matrices, *filter(None, [self.images])]

    def join(self, people: ParticipantOptions, needed: list[str]) -> tuple[Joined, list[str]]:
        """The participants who are in every source, and the files of the tables."""
        moving = next((own for own in self.matrices if side_files(own.files, "motion")), None)
        late_query = people.query if moving and _names_motion(people.query) else None
        first = replace(people, query=None) if late_query else people
        at_hand = [name for name in needed if not (moving and _names_motion(name))]
        paths: list[str] = []
        further = self.scanned
        if self.options.features or self.options.freesurfer:
            joined, paths = _join_tables(first, self.options, at_hand)
        elif further:
            source, *further = further
            joined = join_labels(first, at_hand, str(source), *_labels(source.scans, people))
        else:
            joined = join_nothing(participants_table(people, needed, ()), people, needed)
        for source in further:
            joined = join_further(joined, people, str(source), *_labels(source.scans, people))
        joined.roster.notes += self.images.notes if self.images else []
        if moving and not joined.roster.has(MEAN_FD):
            is_wanted = any(map(_names_motion, (*needed, people.selections)))
            paths += self._offer_motion(joined, moving, is_wanted, is_training=people.target is not None)
        if late_query:
            joined.roster.drop(~joined.roster.satisfying(late_query, "--query"), "not selected by --query")
        joined.roster.drop_missing(needed)
        return joined, paths

    def positions(self, joined: Joined, source: MatrixSource | ImageSource) -> list[int]:
        """Where each entry of the roster is among a source's scans."""
        return joined.roster.positions(joined.scans[self.scanned.index(source)].link).tolist()

    def read(self, joined: Joined, reserved: Sequence[str] | None, target: str | None) -> list[NamedValues]:
        """The tables and the matrices, for the subjects who are whole in all of them.

        With None for `reserved`, a saved model will choose among the features.
        """
        roster, read = joined.roster, []
        stored = [source for source in joined.tables if source.table.stored is not None]
        for source in stored if len(joined.tables) > 1 else ():
            roster.drop_absent([source.link], source.table.name)
        if linked := [source for source in joined.tables if source not in stored]:
            name, space, values = (
                measures.read_all_columns(roster, linked, self.options)
                if reserved is None
                else measures.read_features(roster, linked, self.options, reserved, target)
            )
            read.append((name, space, values, roster.ids))
        for source in stored:
            file = source.table.stored
            assert file is not None
            values = measures.keep_complete(
                roster, [source], file.space.labels, file.read()[roster.positions(source.link)]
            )
            name = Path(file.path).stem
            name = file.space.kind if name == "features" else name  # as every node calls its file
            name += f"-{len(read) + 1}" * any(name == other for other, *_ in read)
            read.append((name, file.space, values, roster.ids))
        for matrices in self.matrices:
            edges = edge_features(
                matrices, self.positions(joined, matrices), self.options, reserved is not None
            )
            roster.notes += edges.notes
            roster.drop(
                np.isin(range(len(roster)), list(edges.losses)),
                [edges.losses[row] for row in sorted(edges.losses)],
            )
            read.append((matrices.name, edges.space, edges.values, roster.ids))
        return [
            (name, space, values if len(ids) == len(roster) else values[np.isin(ids, roster.ids)])
            for name, space, values, ids in read
        ]

    def _offer_motion(
        self, joined: Joined, source: MatrixSource, is_wanted: bool, is_training: bool
    ) -> list[str]:
        """Lend the column of head motion, and give the files that it is read from."""
        roster, link = joined.roster, joined.scans[self.scanned.index(source)].link
        if not is_wanted:
            offer = f"Head motion is recorded beside {source}. To allow for it, add {MEAN_FD} to --confounds."
            roster.notes += [offer] * is_training
            return []
        used, means = sorted(set(roster.positions(link))), np.full(len(source.scans), np.nan)
        means[used] = mean_displacements([source.scans[position] for position in used])
        roster.lend(Table("the motion files", pd.DataFrame({MEAN_FD: means}), ()), link)
        roster.notes.append(
            f"'{MEAN_FD}' is the mean framewise displacement in mm, over all the volumes of a scan's runs. "
            "Where XCP-D filtered the motion, it is the filtered one."
        )
        return side_files((path for position in used for path in source.scans[position].files), "motion")


def _names_motion(expression: str | None) -> bool:
    return MEAN_FD in map(fold, names_in(expression or ""))


def _labels(scans: Sequence[Scan], people: ParticipantOptions) -> tuple[list[str], list[str], list[str]]:
    """The text in which to look for each scan's subject, what to call it, and its first file."""
    paths = [path for scan in scans for path in scan.files[:1]]
    if people.participants is None:
        return scan_names(scans), scan_names(scans), paths
    return [scan.label for scan in scans], [scan.name for scan in scans], paths


def _refuse_unused_options(
    options: FeatureOptions, masking: MaskOptions, has_matrices: bool, need_features: bool
) -> None:
    has_tables, usual = bool(options.features or options.freesurfer), FeatureOptions()
    if need_features and not (has_tables or has_matrices or options.images):
        raise InputError(
            "Give the brain measures with --features, --images, --freesurfer, --matrices or --timeseries."
        )
    if not options.images and (unused := list(masking.values())):
        advice = (
            " Describe a matrix's regions with --regions." if has_matrices and "atlas" in unused[0] else ""
        )
        others = (
            "not to tables" if has_tables else "not to matrices" if has_matrices else "and none are given"
        )
        raise InputError(f"{flag(unused[0])} applies to --images, {others}.{advice}")
    for names, is_given, what in (
        (_FOR_TABLES, has_tables, "tables"),
        (("connectivity",), options.timeseries, "--timeseries"),
        (MATRIX_OPTIONS, has_matrices, "--matrices and --timeseries"),
    ):
        if not is_given and (unused := [n for n in names if getattr(options, n) != getattr(usual, n)]):
            raise InputError(f"{flag(unused[0])} applies to {what}, and none are given.")


def participants_table(options: ParticipantOptions, needed: Sequence[str], names: Sequence[str]) -> Table:
    """The participants table, or one of the subjects `names` if there is none."""
    if options.participants is not None:
        _refuse_unused_sheet(options.sheet, [options.participants], "--sheet")
        return read_table(options.participants, "participants", request_of(options, options.sheet))
    if needed or options.query or not names:
        raise InputError("Give the table of subjects with --participants.")
    return Table("the files' names", pd.DataFrame({"participant_id": names}), ("participant_id",))


def join_labels(
    options: ParticipantOptions,
    needed: Sequence[str],
    source: str,
    labels: Sequence[str],
    names: Sequence[str] = (),
    paths: Sequence[str] = (),
) -> Joined:
    """Join the participants to scans that have one label each."""
    table = participants_table(options, needed, names or labels)
    for name in needed:
        for own in [name] if table.find(name) else columns_of(name) or [name]:
            table.column(own)
    if options.participants is None:
        options = replace(options, id_column=None, session_column=None)
    return join_scans(table, options, needed, source, labels, names, paths)


def _join_tables(
    options: ParticipantOptions, features: FeatureOptions, needed: list[str]
) -> tuple[Joined, list[str]]:
    """Without a participants table, the first table of features serves as one."""
    given, stats = measures.table_sources(features)
    sources = [source for source in given if not cat12.is_region_file(source)]
    own = None if options.participants is None else participants_table(options, needed, ())
    sheets = features.feature_sheets or (options.sheet if own is None else None,)
    _refuse_unused_sheet(sheets[0], sources, "--feature-sheets" if features.feature_sheets else "--sheet")
    request = request_of(options, None, "--feature-sheets")
    as_text = (*request.as_text, features.feature_id_column or "")
    request = replace(request, as_text=as_text, wanted=request.wanted if own is None else ())
    tables = [
        own
        if own is not None and _is_same(source, options.participants) and sheet in (None, options.sheet)
        else one_stream(read_table(source, "features", replace(request, sheet=sheet)))
        for source in sources
        for sheet in (sheets if _is_workbook(source) else (None,))
    ]
    tables += cat12.read_region_files([str(source) for source in given if cat12.is_region_file(source)])
    if stats:
        table = one_stream(freesurfer.read_stats(stats, features))
        tables.append(replace(table, block="freesurfer") if features.freesurfer else table)
    is_chosen_from = bool(features.columns or features.exclude_columns)
    if len(tables) > 1 or is_chosen_from:
        tables = [with_named_features(table) for table in tables]
    if is_chosen_from and all(table.stored for table in tables):
        raise InputError(f"{tables[0].name} does not hold a table, so --columns cannot choose from it.")
    people = tables[0] if own is None else own
    if people in tables:
        place = tables.index(people)
        people = tables[place] = subjects_only(people, is_lone=True)
    joined = join_tables(people, tables, options, needed, features.feature_id_column)
    return joined, [source for source in given if isinstance(source, str)] + stats


def _is_workbook(source: Any) -> bool:
    return isinstance(source, str) and is_workbook(Path(source))


def _refuse_unused_sheet(sheet: object, sources: Sequence[Any], option: str) -> None:
    if sheet and not any(map(_is_workbook, sources)):
        raise InputError(
            f"{option} chooses from a workbook, such as an .xlsx file, and none is given for it."
        )


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return os.path.realpath(first) == os.path.realpath(second)
    return first is second
