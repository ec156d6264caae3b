"""Everything that an analysis reads, found, checked and summarised before the long work starts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.spaces import AtlasSpace, FeatureSpace, VolumeSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.cohort import make_cohort, needed_columns, screen_variables
from nipype_confound.io.participants.groups import with_lookalikes, with_stored_lookalikes
from nipype_confound.io.screening import screen_extracted, screened, suspects_among
from nipype_confound.io.sources import tables as measures
from nipype_confound.io.sources.blocks import NamedValues, named_parts, patterns_of, pieces_of, side_by_side
from nipype_confound.io.sources.columns import leak_warnings
from nipype_confound.io.sources.images import ImageSource, Stack, surveyed, unstacked
from nipype_confound.io.sources.registry import Sources, join_labels
from nipype_confound.io.suspects import Suspect, span, spelled
from nipype_confound.io.tables.cells import count, fold
from nipype_confound.io.tables.expressions import columns_of
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.store.features import FeatureFile, records_adjustment


@dataclass(frozen=True, eq=False)
class Inputs:
    """A cohort with its features, and with any images from which more will be extracted."""

    cohort: Cohort
    table: tuple[FeatureSpace, Array] | None = None
    """Subject x feature values in the cohort's order, from tables, matrices or a stack of images."""
    images: list[list[str]] | None = None
    """Each subject's volume, or surface maps with the left one first."""
    n_features: int = 0
    """Exact for `table`, and an estimate for `images`. A mix of sources has both."""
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
    table_name: str = "features"
    """That of the table's block, if it is one block beside the images."""
    n_blocks: int = 1
    blocks: Sequence[str] = ()
    """The patterns of ``--blocks``, if they must wait until the images are read."""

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
    may_be_adjusted: bool = False,
    labels: Sequence[str] = (),
    quantities: Sequence[str] = (),
) -> Inputs:
    """Read the tables, match subjects to their features, and check the images' headers.

    Without `need_target` the subjects are to be predicted: the participants table is optional, the
    target is NaN, and `rows_like` gives their features. Without `need_features` there may be none.
    Features that record an adjustment are refused unless they `may_be_adjusted`, where no model is saved.
    Images are screened later, once they are extracted. `labels` and `quantities` are columns that become
    coordinates of the cohort, if there are such columns.
    """
    needed = needed_columns(participants, need_target)
    patterns_of(features.blocks)
    given = Sources.of(features, masking, need_features)
    joined, paths = given.join(participants, needed)
    if need_target and not may_be_adjusted and any(map(records_adjustment, [*features.features, *paths])):
        raise InputError(
            "These features are adjusted for confounds already, and a model saved from them would misread "
            "new subjects' raw features. Give the raw features, with --strategies adjusted or "
            "adjusted-train; or give the file to WeightedGPR, which saves the adjustment with the model."
        )
    roster = joined.roster
    roster.refuse_duplicates()
    suspects = screen_variables(roster, participants) if need_target else []
    tables = given.read(joined, needed if need_target else None, participants.target)
    paths += [
        path
        for source in given.matrices
        for position in given.positions(joined, source)
        for path in source.scans[position].files or source.files
    ]
    coordinates = measures.subject_coordinates(roster, joined.tables)
    coordinates |= {name: roster.column(name).levels() for name in filter(roster.has, labels)}
    coordinates |= {name: roster.column(name).checked_numbers() for name in filter(roster.has, quantities)}
    cohort = replace(make_cohort(roster, participants, need_target), coordinates=coordinates)
    inputs = Inputs(cohort, sources=paths, account=joined.account(), suspects=suspects)
    if given.images:
        inputs = _with_images(inputs, given.images, given.positions(joined, given.images), masking)
    if inputs.stack and need_target:
        space, values, notes = unstacked(inputs.stack, masking)
        tables.append(("images", space, values))
        inputs = replace(
            inputs, cohort=replace(cohort, notes=(*cohort.notes, *notes)), stack=None, n_features=0
        )
    inputs = _with_tables(inputs, tables, features.blocks if need_target else ())
    del tables  # a mix holds a copy of them
    if need_target and inputs.table is not None:
        inputs = inputs.screened(suspects_among(*inputs.table, inputs.cohort.subjects), participants.outliers)
    if need_target and (table := inputs.table) is not None:
        cohort = with_lookalikes(inputs.cohort, participants, table[0], lambda columns: table[1][:, columns])
        inputs = replace(inputs, cohort=cohort)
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
    joined = join_labels(options, needed, "the features", labels)
    if need_target:
        screen_variables(joined.roster, options)
    cohort = make_cohort(joined.roster, options, need_target)
    rows = joined.roster.positions(joined.scans[0].link)
    coordinates = {name: values[rows] for name, values in features.subject_coordinates.items()}
    cohort = replace(cohort, scans=features.subjects[rows], coordinates=coordinates)
    for _, part, columns in features.space.placed_parts() if need_target else ():
        if not part.bounds_test_values:
            variables = [joined.roster.column(name) for name in needed]
            leaks = leak_warnings(variables, part.names, features.read(columns)[rows])
            cohort = replace(cohort, warnings=(*cohort.warnings, *leaks))
    return with_stored_lookalikes(screen_extracted(cohort, features, options), options, str(features.path))


def gather_tables(
    options: ParticipantOptions, features: FeatureOptions
) -> tuple[list[str], FeatureSpace, Array, list[str]]:
    """The subjects of the first table, their features from all the tables, and notes on who was left out."""
    given = Sources.of(features, MaskOptions(), need_features=True)
    joined, _ = given.join(options, [])
    roster = joined.roster
    roster.refuse_duplicates()
    space, values = side_by_side(given.read(joined, [], None), features.blocks)
    losses = [f"Left out {subject}: {reason}." for subject, reason in roster.excluded]
    return list(roster.ids), space, values, [*roster.warnings, *roster.notes, *losses]


def _with_images(inputs: Inputs, source: ImageSource, positions: list[int], masking: MaskOptions) -> Inputs:
    if source.stack:
        stack, sources = Stack(source.stack, positions), [*inputs.sources, *source.files]
        return replace(inputs, n_features=source.stack.layout.size, sources=sources, stack=stack)
    images = [list(source.scans[position].files) for position in positions]
    n_features, regions = surveyed(images, masking)
    sources = [*inputs.sources, *(path for paths in images for path in paths)]
    return replace(inputs, images=images, n_features=n_features, regions=regions, sources=sources)


def _with_tables(inputs: Inputs, tables: Sequence[NamedValues], blocks: Sequence[str]) -> Inputs:
    spaces = [table[:2] for table in tables]
    if inputs.images:
        # Their blocks are made once they are read, but what is wrong with the patterns is known now.
        names = np.array(inputs.regions, object)
        spaces.append(("images", AtlasSpace(names) if len(names) else VolumeSpace(np.zeros(1, int))))
    inputs = replace(inputs, n_blocks=len(pieces_of(named_parts(spaces), blocks)))
    if inputs.images:
        inputs, blocks = replace(inputs, blocks=blocks), ()
    if not tables:
        return inputs
    space, values = side_by_side(tables, blocks)
    n_features = inputs.n_features + len(space.labels)
    return replace(inputs, table=(space, values), table_name=tables[0][0], n_features=n_features)


_MOST_REASONS = 6


def summary_lines(inputs: Inputs) -> list[str]:
    cohort = inputs.cohort
    return [
        *(f"Warning: {warning}" for warning in cohort.warnings),
        *inputs.account,
        f"{count(len(cohort), 'subject')}; {len(cohort.excluded):,} left out.",
        *_left_out(cohort),
        *_variables(cohort),
        *_features(inputs),
        *cohort.notes,
    ]


def _left_out(cohort: Cohort) -> Iterator[str]:
    by_reason = defaultdict(list)
    for subject, reason in cohort.excluded:
        by_reason[reason].append(subject)
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    for reason, subjects in commonest[:_MOST_REASONS]:
        yield f"  {reason} ({len(subjects):,}): {listing(subjects, 4)}"
    if others := [subject for _, subjects in commonest[_MOST_REASONS:] for subject in subjects]:
        yield f"  other reasons ({len(others):,}): {listing(others, 4)}"


def _variables(cohort: Cohort) -> Iterator[str]:
    if not np.isnan(cohort.target.values).all():
        yield f"Target {_described(cohort.target)}"
    for confound in cohort.confounds:
        yield f"Confound {_described(confound)}{'; the site' if confound is cohort.site else ''}"
    for covariate in cohort.preserved:
        yield f"Preserved {_described(covariate)}"
    if cohort.groups is not None:
        yield f"{count(len(np.unique(cohort.groups)), 'group')}, each kept on one side of every split"
    if cohort.in_training is not None:
        yield f"{cohort.in_training.sum():,} subjects train, and {(~cohort.in_training).sum():,} are tested"


def _described(variable: Variable) -> str:
    values = variable.values
    if not variable.is_categorical:
        return f"'{variable.name}': a quantity from {span(values)}, median {spelled(np.median(values))}"
    sizes = np.bincount(variable.codes, minlength=len(variable.levels))
    levels = (f"{level} ({size:,})" for level, size in zip(variable.levels, sizes, strict=True))
    return f"'{variable.name}': {count(len(variable.levels), 'level')}, {listing(levels, 6)}"


def _features(inputs: Inputs) -> Iterator[str]:
    lines = {}
    if inputs.table is not None and not np.isnan(inputs.cohort.target.values).all():
        space, values = inputs.table
        for name, part, columns in space.placed_parts():
            names = f": {listing(part.names, 2 if part.bounds_test_values else 6)}" if len(part.names) else ""
            line = f"{part.description()}, from {span(values[:, columns])}{names}"
            lines[inputs.table_name if part is space else name] = line
    if inputs.images is not None:
        n_features = inputs.n_features - (len(inputs.table[0].labels) if inputs.table else 0)
        kind = f"region means ({listing(inputs.regions, 6)})" if inputs.regions else "values"
        lines["images"] = f"about {n_features:,} {kind} from each of {count(len(inputs.images), 'scan')}"
    for name, line in lines.items():
        yield f"Features: {line}" if len(lines) == 1 else f"Block '{name}': {line}"
    if inputs.blocks:
        yield f"Once the images are read, named features are regrouped: {listing(inputs.blocks)}"
