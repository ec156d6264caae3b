"""Everything that an analysis reads, found and checked before the long work starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.images.masking import Sampler, select_features
from nipype_confound.io.images.reader import common_layout
from nipype_confound.io.images.scans import find_scans, image_files, scan_names
from nipype_confound.io.images.shards import sample_scans
from nipype_confound.io.images.stacks import Stack, open_stack
from nipype_confound.io.people.participants import make_cohort, needed_columns, screen_variables
from nipype_confound.io.people.roster import Roster
from nipype_confound.io.screening import screen_extracted
from nipype_confound.io.tables import freesurfer, measures
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.table import Table, read_table
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.options.base import flag
from nipype_confound.options.inputs import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.spaces import FeatureSpace
from nipype_confound.store.features import FeatureFile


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
    """
    needed = needed_columns(participants, need_target)
    _refuse_mixed_sources(features, masking, need_features)
    if features.images:
        inputs = _from_images(participants, features, masking, needed, need_target)
    elif features.features or features.freesurfer:
        inputs = _from_tables(participants, features, needed, need_target)
    else:
        inputs = Inputs(make_cohort(_roster(participants, needed, ()), participants, need_target))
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
    if leaked := set(map(fold, needed)) & set(map(fold, features.space.names)):
        raise InputError(
            f"'{min(leaked)}' is also among the features. Leave it out of them with exclude_columns."
        )
    roster = _roster(options, needed, labels)
    link = _link_scans(roster, labels, "the features", labels)
    if need_target:
        screen_variables(roster, options)
    cohort = make_cohort(roster, options, need_target, features.subjects[roster.positions(link)])
    return screen_extracted(cohort, features, options)


def gather_tables(
    options: ParticipantOptions, features: FeatureOptions
) -> tuple[list[str], FeatureSpace, Array, list[str]]:
    """The subjects of the first table, their features from all the tables, and notes on who was left out."""
    _refuse_mixed_sources(features, MaskOptions(), need_features=True)
    roster, linked, _ = _link_tables(options, features, [])
    space, values = measures.read_features(roster, linked, features, [])
    roster.refuse_duplicates()
    notes = roster.notes + [f"Left out {subject}: {reason}." for subject, reason in roster.excluded]
    return list(roster.ids), space, values, notes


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


def _read(source: Any, role: str, options: ParticipantOptions) -> Table:
    named = (options.id_column, options.groups, options.split_column, options.target, *options.confounds)
    return read_table(source, role, options.na_values, filter(None, named))


def _roster(options: ParticipantOptions, needed: list[str], names: Sequence[str]) -> Roster:
    """The participants who have the `needed` columns, or the subjects `names` if there is no table."""
    if options.participants is None:
        if needed or options.query or not names:
            raise InputError("Give the table of subjects with --participants.")
        frame = pd.DataFrame({"participant_id": names})
        return Roster(Table("the images", frame, ("participant_id",)), replace(options, id_column=None))
    roster = Roster(_read(options.participants, "participants", options), options)
    for name in needed:
        roster.column(name)
    roster.drop_missing(needed)
    return roster


def _link_scans(
    roster: Roster, labels: Sequence[str], source: str, names: Sequence[str], shown: Sequence[str] = ()
) -> int:
    roster.refuse_row_numbers(source)
    link = roster.link(labels, source, names=names, shown=shown)
    roster.drop(roster.positions(link) < 0, f"not in {source}")
    return link


def _link_tables(
    options: ParticipantOptions, features: FeatureOptions, needed: list[str]
) -> tuple[Roster, list[measures.Linked], list[str]]:
    """Without a participants table, the first table of features serves as one."""
    sources, stats = measures.table_sources(features)
    own = None if options.participants is None else _read(options.participants, "participants", options)
    tables = [
        own
        if own is not None and _is_same(source, options.participants)
        else _read(source, "features", options)
        for source in sources
    ]
    tables += [freesurfer.read_stats(stats, features)] if stats else []
    roster = Roster(tables[0] if own is None else own, options)
    roster.drop_missing(needed)
    linked = measures.link_tables(roster, tables)
    roster.drop_missing(needed)
    return roster, linked, [source for source in sources if isinstance(source, str)] + stats


def _from_tables(
    options: ParticipantOptions, features: FeatureOptions, needed: list[str], need_target: bool
) -> Inputs:
    roster, linked, paths = _link_tables(options, features, needed)
    if need_target:
        table = measures.read_features(roster, linked, features, needed)
    else:
        table = measures.read_all_columns(roster, linked)
    return Inputs(make_cohort(roster, options, need_target), table, None, len(table[0].labels), paths)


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
    files = image_files(features.images, features.tissue)
    if opened := open_stack(files, features.subject_ids):
        roster = _roster(options, needed, features.subject_ids)
        link = _link_scans(roster, features.subject_ids, "the stack", features.subject_ids)
        stack = Stack(opened, list(roster.positions(link)))
        inputs = Inputs(
            make_cohort(roster, options, need_target), None, None, opened.layout.size, files, stack
        )
        return _unstacked(inputs, stack, masking) if need_target else inputs
    scans = find_scans(files, features.subject_ids)
    if options.participants is None:
        labels = names = scan_names(scans)
    else:
        labels, names = [scan.label for scan in scans], [scan.name for scan in scans]
    roster = _roster(options, needed, names)
    link = _link_scans(roster, labels, "the images", names, [scan.files[0] for scan in scans])
    images = [list(scans[position].files) for position in roster.positions(link)]
    if "_probseg." in images[0][0]:
        roster.notes.append(
            "The probseg maps are unmodulated: they hold tissue probability, not tissue volume."
        )
    cohort = make_cohort(roster, options, need_target)
    sampler = Sampler.from_options(common_layout(images), masking)
    return Inputs(
        cohort,
        None,
        images,
        _likely_features(sampler, images[0]),
        [path for paths in images for path in paths],
    )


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
    return Inputs(cohort, (selection.space, values), None, values.shape[1], inputs.sources)
