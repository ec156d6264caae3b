"""Everything that an analysis reads, found and checked before the long work starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.images.masking import Sampler, select_features
from nipype_confound.io.images.reader import common_layout
from nipype_confound.io.images.scans import find_scans, listed_files, scan_names
from nipype_confound.io.images.shards import sample_scans
from nipype_confound.io.images.stacks import Stack, open_stack
from nipype_confound.io.longitudinal import one_stream, one_stream_of_files
from nipype_confound.io.people.joining import Joined, join_nothing, join_scans, join_tables
from nipype_confound.io.people.participants import make_cohort, needed_columns, request_of, screen_variables
from nipype_confound.io.screening import screen_extracted, screened, suspects_among
from nipype_confound.io.suspects.base import Suspect
from nipype_confound.io.tables import freesurfer, measures
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.expressions import columns_of
from nipype_confound.io.tables.formats import is_workbook
from nipype_confound.io.tables.leaks import leak_warnings
from nipype_confound.io.tables.sources import read_table, with_named_features
from nipype_confound.io.tables.table import Table
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.options.base import flag
from nipype_confound.options.inputs import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.spaces import FeatureSpace
from nipype_confound.store.features import FeatureFile

_FOR_TABLES = ("regions_only", "feature_id_column", "feature_sheets", "label_by_file")


@dataclass(frozen=True, eq=False)
class Inputs:
    """A cohort with its features, or with the images from which they will be extracted."""

    cohort: Cohort
    table: tuple[FeatureSpace, Array] | None = None
    """Subject x feature values in the cohort's order, from tables or from a stack of images."""
    images: list[list[str]] | None = None
    """Each subject's volume, or surface maps with the left one first."""
    n_features: int = 0
    """Exact for a table, and an estimate for images."""
    sources: list[str] = field(default_factory=list)
    """The files that are read."""
    stack: Stack | None = None
    """In place of `table` for a stack of new subjects, whose features a saved model will choose."""
    regions: Sequence[str] = ()
    """The names of the atlas's regions, if the images are to be averaged over them."""
    account: list[str] = field(default_factory=list)
    """How each file was read, and a few of the matched pairs."""
    suspects: list[Suspect] = field(default_factory=list)
    """What the screening found, whatever became of it."""

    def screened(self, suspects: Sequence[Suspect], outliers: str | None) -> "Inputs":
        """The inputs that ``--outliers`` leaves."""
        cohort = screened(self.cohort, suspects, outliers)
        left = replace(self, cohort=cohort, suspects=[*self.suspects, *suspects])
        if len(cohort) == len(self.cohort):
            return left
        rows = np.flatnonzero(np.isin(self.cohort.subjects, cohort.subjects)).tolist()
        return replace(
            left,
            table=self.table and (self.table[0], self.table[1][rows]),
            images=self.images and [self.images[row] for row in rows],
            stack=self.stack and replace(self.stack, frames=[self.stack.frames[row] for row in rows]),
        )


def gather(
    participants: ParticipantOptions,
    features: FeatureOptions,
    masking: MaskOptions,
    *,
    need_target: bool = True,
    need_features: bool = True,
) -> Inputs:
    """Read the tables, match subjects to their features, and check the images' headers.

    Without `need_target` the subjects are to be predicted: the participants table is optional, the
    target is NaN, and `read_like` gives their features. Without `need_features` there may be none.
    Images are screened later, once they are extracted.
    """
    needed = needed_columns(participants, need_target)
    _refuse_mixed_sources(features, masking, need_features)
    if features.images:
        inputs = _from_images(participants, features, masking, needed, need_target)
    elif features.features or features.freesurfer:
        inputs = _from_tables(participants, features, needed, need_target)
    else:
        joined = join_nothing(_participants(participants, needed, ()), participants, needed)
        inputs = _without_features(joined, participants, need_target)
    if need_target and inputs.table is not None:
        inputs = inputs.screened(suspects_among(*inputs.table, inputs.cohort.subjects), participants.outliers)
    files = (
        participants.participants,
        participants.population,
        masking.mask,
        masking.atlas,
        masking.atlas_labels,
    )
    sources = [path for path in files if isinstance(path, str)] + inputs.sources
    sources += getattr(participants.participants, "attrs", {}).get("sources", [])
    return replace(inputs, sources=list(dict.fromkeys(sources)))


def cohort_for(features: FeatureFile, options: ParticipantOptions) -> Cohort:
    """The cohort of the participants who are in a features file."""
    need_target = options.target is not None
    needed, labels = needed_columns(options, need_target), list(features.subjects)
    behind = [*needed, *columns_of(options.target or "")]
    if leaked := set(map(fold, behind)) & set(map(fold, features.space.names)):
        raise InputError(
            f"'{min(leaked)}' is also among the features. Leave it out of them with exclude_columns."
        )
    joined = _join_scans(options, needed, "the features", labels)
    cohort = _without_features(joined, options, need_target).cohort
    rows = joined.roster.positions(joined.link)
    coordinates = {name: values[rows] for name, values in features.subject_coordinates.items()}
    cohort = replace(cohort, scans=features.subjects[rows], coordinates=coordinates)
    if need_target and len(names := features.space.names):
        variables = [joined.roster.column(name) for name in needed]
        leaks = leak_warnings(variables, names, features.read()[rows])
        cohort = replace(cohort, warnings=(*cohort.warnings, *leaks))
    return screen_extracted(cohort, features, options)


def gather_tables(
    options: ParticipantOptions, features: FeatureOptions
) -> tuple[list[str], FeatureSpace, Array, list[str]]:
    """The subjects of the first table, their features from all the tables, and notes on who was left out."""
    _refuse_mixed_sources(features, MaskOptions(), need_features=True)
    joined, _ = _join_tables(options, features, [])
    roster = joined.roster
    roster.refuse_duplicates()
    space, values = _read_features(joined, features, [], None)
    losses = [f"Left out {subject}: {reason}." for subject, reason in roster.excluded]
    return list(roster.ids), space, values, [*roster.warnings, *roster.notes, *losses]


def _refuse_mixed_sources(features: FeatureOptions, masking: MaskOptions, need_features: bool) -> None:
    has_tables = bool(features.features or features.freesurfer)
    if features.images and has_tables:
        raise InputError("Give --images, or tables with --features or --freesurfer, but not both.")
    if need_features and not (features.images or has_tables):
        raise InputError("Give the brain measures with --features, --images or --freesurfer.")
    if has_tables and (unused := list(masking.values())):
        raise InputError(f"{flag(unused[0])} applies to --images, not to tables.")
    if features.images and (features.columns or features.exclude_columns):
        raise InputError("--columns and --exclude-columns apply to tables, not to --images.")
    if features.images and (unused := [name for name in _FOR_TABLES if getattr(features, name)]):
        raise InputError(f"{flag(unused[0])} applies to tables, not to --images.")


def _participants(options: ParticipantOptions, needed: Sequence[str], names: Sequence[str]) -> Table:
    """The participants table, or one of the subjects `names` if there is none."""
    if options.participants is not None:
        _refuse_unused_sheet(options.sheet, [options.participants], "--sheet")
        return read_table(options.participants, "participants", request_of(options, options.sheet))
    if needed or options.query or not names:
        raise InputError("Give the table of subjects with --participants.")
    return Table("the images' names", pd.DataFrame({"participant_id": names}), ("participant_id",))


def _is_workbook(source: Any) -> bool:
    return isinstance(source, str) and is_workbook(Path(source))


def _refuse_unused_sheet(sheet: object, sources: Sequence[Any], option: str) -> None:
    if sheet and not any(map(_is_workbook, sources)):
        raise InputError(
            f"{option} chooses from a workbook, such as an .xlsx file, and none is given for it."
        )


def _join_scans(
    options: ParticipantOptions,
    needed: Sequence[str],
    source: str,
    labels: Sequence[str],
    names: Sequence[str] = (),
    paths: Sequence[str] = (),
) -> Joined:
    table = _participants(options, needed, names or labels)
    for name in needed:
        for own in [name] if table.find(name) else columns_of(name) or [name]:
            table.column(own)
    if options.participants is None:
        options = replace(options, id_column=None, session_column=None)
    return join_scans(table, options, needed, source, labels, names, paths)


def _without_features(joined: Joined, options: ParticipantOptions, need_target: bool) -> Inputs:
    suspects = screen_variables(joined.roster, options) if need_target else []
    return Inputs(
        make_cohort(joined.roster, options, need_target), account=joined.account(), suspects=suspects
    )


def _join_tables(
    options: ParticipantOptions, features: FeatureOptions, needed: list[str]
) -> tuple[Joined, list[str]]:
    """Without a participants table, the first table of features serves as one."""
    sources, stats = measures.table_sources(features)
    own = None if options.participants is None else _participants(options, needed, ())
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
    tables += [one_stream(freesurfer.read_stats(stats, features))] if stats else []
    if len(tables) > 1 or features.columns or features.exclude_columns:
        tables = [with_named_features(table) for table in tables]
    joined = join_tables(
        tables[0] if own is None else own, tables, options, needed, features.feature_id_column
    )
    return joined, [source for source in sources if isinstance(source, str)] + stats


def _read_features(
    joined: Joined, features: FeatureOptions, reserved: Sequence[str] | None, target: str | None
) -> tuple[FeatureSpace, Array]:
    """With None for `reserved`, a saved model will choose among the columns."""
    roster, linked = joined.roster, joined.tables
    if (stored := linked[0].table.stored) is not None:
        values = stored.read()[roster.positions(linked[0].link)]
        return stored.space, measures.keep_complete(roster, linked, stored.space.labels, values)
    if reserved is None:
        return measures.read_all_columns(roster, linked, features)
    return measures.read_features(roster, linked, features, reserved, target)


def _from_tables(
    options: ParticipantOptions, features: FeatureOptions, needed: list[str], need_target: bool
) -> Inputs:
    joined, paths = _join_tables(options, features, needed)
    roster = joined.roster
    roster.refuse_duplicates()
    suspects = screen_variables(roster, options) if need_target else []
    table = _read_features(joined, features, needed if need_target else None, options.target)
    coordinates = measures.subject_coordinates(roster, joined.tables)
    cohort = replace(make_cohort(roster, options, need_target), coordinates=coordinates)
    return Inputs(
        cohort, table, None, len(table[0].labels), paths, account=joined.account(), suspects=suspects
    )


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return os.path.realpath(first) == os.path.realpath(second)
    return first is second


def _from_images(
    options: ParticipantOptions,
    features: FeatureOptions,
    masking: MaskOptions,
    needed: list[str],
    need_target: bool,
) -> Inputs:
    files, on_streams = one_stream_of_files(listed_files(features.images, features.tissue))
    if opened := open_stack(files, features.subject_ids):
        joined = _join_scans(options, needed, "the stack", features.subject_ids)
        inputs = _without_features(joined, options, need_target)
        stack = Stack(opened, list(joined.roster.positions(joined.link)))
        inputs = replace(inputs, n_features=opened.layout.size, sources=files, stack=stack)
        return _unstacked(inputs, stack, masking) if need_target else inputs
    scans = find_scans(files, features.subject_ids)
    if options.participants is None:
        labels = names = scan_names(scans)
    else:
        labels, names = [scan.label for scan in scans], [scan.name for scan in scans]
    joined = _join_scans(options, needed, "the images", labels, names, [scan.files[0] for scan in scans])
    joined.roster.notes += [f"The images: {on_streams}"] if on_streams else []
    if "_probseg." in files[0]:
        joined.roster.notes.append(
            "The probseg maps are unmodulated: they hold tissue probability, not tissue volume."
        )
    inputs = _without_features(joined, options, need_target)
    images = [list(scans[position].files) for position in joined.roster.positions(joined.link)]
    sampler = Sampler.from_options(common_layout(images), masking)
    sources = [path for paths in images for path in paths]
    n_features, regions = _likely_features(sampler, images[0]), list(sampler.names.values())
    return replace(inputs, images=images, n_features=n_features, regions=regions, sources=sources)


def _likely_features(sampler: Sampler, first: list[str]) -> int:
    """Most of a grid is empty, so one image gives a far better figure than the grid's size."""
    filled = [int(np.count_nonzero(values)) for values in sample_scans([first], sampler, problems={})]
    return min([sampler.most_features, *filled])


def _unstacked(inputs: Inputs, stack: Stack, masking: MaskOptions) -> Inputs:
    """Extract a stack's features at once, since its frames cannot be shared out as files can."""
    sampler = Sampler.from_options(stack.files.layout, masking)
    selection = select_features(
        sampler, lambda: (values for _, values in stack.samples(sampler)), masking.mask_threshold
    )
    values: Array = np.empty((len(stack.frames), len(selection.space.labels)), selection.space.dtype)
    for row, sampled in stack.samples(sampler):
        values[row] = selection.features(sampled)
    cohort = replace(inputs.cohort, notes=inputs.cohort.notes + selection.notes)
    return replace(
        inputs, cohort=cohort, table=(selection.space, values), n_features=values.shape[1], stack=None
    )
