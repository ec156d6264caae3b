"""Everything that an analysis reads, found, checked and summarised before the long work starts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable, is_among
from nipype_confound.data.missing import about_filling
from nipype_confound.data.spaces import AtlasSpace, FeatureSpace, VolumeSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand_all
from nipype_confound.io.participants.cohort import make_cohort, needed_columns, screen_variables
from nipype_confound.io.participants.groups import with_lookalikes, with_stored_lookalikes
from nipype_confound.io.screening import screen_extracted, screened, suspects_among
from nipype_confound.io.sources.base import SourceRequest, StreamedImages, join_labels
from nipype_confound.io.sources.blocks import NamedValues, named_parts, patterns_of, pieces_of, side_by_side
from nipype_confound.io.sources.columns import leak_warnings
from nipype_confound.io.sources.registry import Sources
from nipype_confound.io.sources.tables import subject_coordinates
from nipype_confound.io.suspects import Suspect, span, spelled
from nipype_confound.io.tables.cells import count, fold
from nipype_confound.io.tables.expressions import columns_of
from nipype_confound.models.checks import without_repeats
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.store.features import FeatureFile, records_adjustment


@dataclass(frozen=True, eq=False)
class Inputs:
    """A cohort with its features, and with any images from which more will be extracted.

    Attributes
    ----------
    cohort : Cohort
    table : (FeatureSpace, ndarray of shape (n_subjects, n_features)) or None
        The features that are in memory, in the cohort's order.
    streamed : StreamedImages or None
        The images that are not read yet.
    space : FeatureSpace or None
        That of the images, if they have all been looked at.
    sources : list of str
        The files that are read.
    account : list of str
        How each file was read, and a few of the matched pairs.
    suspects : list of Suspect
        What the screening found, whatever became of it.
    table_name : str
        That of the table's block, if it is one block beside the images.
    n_blocks : int
    blocks : sequence of str
        The patterns of ``--blocks``, if they must wait until the images are read.
    model_features : str or None
        For new subjects, what their model takes of all that was read.
    """

    cohort: Cohort
    table: tuple[FeatureSpace, Array] | None = None
    streamed: StreamedImages | None = None
    space: FeatureSpace | None = None
    sources: list[str] = field(default_factory=list)
    account: list[str] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    table_name: str = "features"
    n_blocks: int = 1
    blocks: Sequence[str] = ()
    model_features: str | None = None

    @property
    def images(self) -> list[list[str]] | None:
        """Each subject's volume, or surface maps with the left one first, for the nodes to read."""
        return self.streamed.paths if self.streamed else None

    @property
    def n_features(self) -> int:
        """The number of features to train on. For images that are not read yet, it is an estimate."""
        n_ready = len(self.table[0].labels) if self.table else 0
        if self.space is not None:
            return n_ready + len(self.space.labels)
        return n_ready + (self.streamed.n_features if self.streamed else 0)

    def screened(self, suspects: Sequence[Suspect], outliers: str | None) -> "Inputs":
        """Return the inputs that ``--outliers`` leaves."""
        noted = replace(self, suspects=[*self.suspects, *suspects])
        return noted.narrowed(screened(self.cohort, suspects, outliers))

    def narrowed(self, cohort: Cohort) -> "Inputs":
        """Return the inputs of a cohort that has some of these subjects, in the same order."""
        left = replace(self, cohort=cohort)
        if len(cohort) == len(self.cohort):
            return left
        rows = np.flatnonzero(is_among(self.cohort.subjects, cohort.subjects)).tolist()
        return replace(
            left,
            table=self.table and (self.table[0], self.table[1][rows]),
            streamed=self.streamed.take(rows) if self.streamed else None,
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

    Parameters
    ----------
    participants : ParticipantOptions
    features : FeatureOptions
    masking : MaskOptions
    need_target : bool, default=True
        If False the subjects are to be predicted: the participants table is optional, the target is NaN,
        and `new_subjects.rows_like` gives their features.
    need_features : bool, default=True
        If False there may be none.
    may_be_adjusted : bool, default=False
        Whether to accept features that record an adjustment for confounds, as where no model is saved.
    labels, quantities : sequence of str
        Columns that become coordinates of the cohort, if there are such columns.

    Returns
    -------
    Inputs
        Screened for suspect values, apart from images, which are screened once they are extracted.
    """
    needed = needed_columns(participants, need_target)
    patterns_of(features.blocks)
    given = Sources.find(SourceRequest(participants, features, masking, needed, need_target), need_features)
    joined = given.join()
    if need_target and not may_be_adjusted and any(map(records_adjustment, expand_all(features.features))):
        raise InputError(
            "These features are adjusted for confounds already, and a model saved from them would misread "
            "new subjects' raw features. Give the raw features, with --strategies adjusted or "
            "adjusted-train; or give the file to WeightedGPR, which saves the adjustment with the model."
        )
    roster = joined.roster
    roster.refuse_duplicates()
    suspects = screen_variables(roster, participants) if need_target else []
    tables, streamed = given.load(joined)
    coordinates = subject_coordinates(roster, joined.tables)
    coordinates |= {name: roster.column(name).levels() for name in filter(roster.has, labels)}
    for name in filter(roster.has, quantities):
        column = roster.column(name)
        coordinates[name] = np.where(column.is_bound, np.nan, column.checked_numbers())
    inputs = Inputs(
        replace(make_cohort(roster, participants, need_target), coordinates=coordinates),
        streamed=streamed,
        sources=given.files(joined),
        account=joined.account(),
        suspects=suspects,
    )
    inputs = _with_tables(inputs, tables, features.blocks if need_target else ())
    del tables  # a mix holds a copy of them
    if need_target and inputs.table is not None:
        inputs = inputs.screened(suspects_among(*inputs.table, inputs.cohort.subjects), participants.outliers)
    if need_target and (table := inputs.table) is not None:
        cohort = with_lookalikes(inputs.cohort, participants, table[0], lambda columns: table[1][:, columns])
        inputs = replace(inputs, cohort=cohort)
    files = (
        *expand_all(participants.participants),
        participants.population,
        masking.mask,
        masking.atlas,
        masking.atlas_labels,
    )
    sources = [path for path in files if isinstance(path, str)] + inputs.sources
    sources += [path for own in files for path in getattr(own, "attrs", {}).get("sources", [])]
    return replace(inputs, sources=list(dict.fromkeys(sources)))


def cohort_for(features: FeatureFile, options: ParticipantOptions) -> Cohort:
    """Make the cohort of the participants who are in a features file.

    Parameters
    ----------
    features : FeatureFile
    options : ParticipantOptions
        The target is optional.

    Returns
    -------
    Cohort
        Screened, and with rescans and relatives grouped. Its `scans` are the file's own labels.
    """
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
    """Return the subjects of the first table, the space and values of all the tables, and notes."""
    given = Sources.find(SourceRequest(options, features))
    joined = given.join()
    roster = joined.roster
    roster.refuse_duplicates()
    space, values = side_by_side(given.load(joined)[0], features.blocks)
    losses = [f"Left out {subject}: {reason.text}." for subject, reason in roster.excluded]
    return list(roster.ids), space, values, [*roster.warnings, *roster.notes, *losses]


def _with_tables(inputs: Inputs, tables: Sequence[NamedValues], blocks: Sequence[str]) -> Inputs:
    spaces = [table[:2] for table in tables]
    if inputs.streamed:
        # Their blocks are made once they are read, but what is wrong with the patterns is known now.
        names = np.array(inputs.streamed.regions, object)
        spaces.append(("images", AtlasSpace(names) if len(names) else VolumeSpace(np.zeros(1, int))))
    inputs = replace(inputs, n_blocks=len(pieces_of(named_parts(spaces), blocks)))
    if inputs.streamed:
        inputs, blocks = replace(inputs, blocks=blocks), ()
    if not tables:
        return inputs
    space, values = side_by_side(tables, blocks)
    return replace(inputs, table=(space, values), table_name=tables[0][0])


_MOST_REASONS = 6


def checked_inputs(
    participants: ParticipantOptions,
    features: FeatureOptions,
    masking: MaskOptions,
    warnings: Sequence[str] = (),
    command: str = "run",
) -> Inputs:
    """Gather what a command analyses, with no confound twice, and add the `warnings` about its options."""
    inputs = gather(
        participants, features, masking, need_features=command != "audit", may_be_adjusted=command != "run"
    )
    cohort = without_repeats(inputs.cohort)
    return replace(inputs, cohort=replace(cohort, warnings=(*cohort.warnings, *warnings)))


def summary_lines(inputs: Inputs, *, in_full: bool = True) -> list[str]:
    """Say what was understood of the inputs: the output of ``check``, and the lines that open a run.

    Parameters
    ----------
    inputs : Inputs
    in_full : bool, default: True
        Whether to say how the files were matched, and to give the notes that a report would hold.

    Returns
    -------
    list of str
    """
    cohort = inputs.cohort
    notes = dict.fromkeys([*cohort.notes, *(inputs.streamed.notes if inputs.streamed else ())])
    pointer = ["The report has notes on how the inputs were read."] if notes else []
    return [
        *(f"Warning: {warning}" for warning in cohort.warnings),
        *(inputs.account if in_full else ()),
        f"{count(len(cohort), 'subject')}; {len(cohort.excluded):,} left out.",
        *_left_out(cohort),
        *_variables(cohort),
        *_features(inputs),
        *_filling(inputs),
        *(notes if in_full else pointer),
    ]


def _filling(inputs: Inputs) -> list[str]:
    """New subjects are counted in their model's features, and so have a note of their own."""
    if inputs.table is None or inputs.model_features is not None:
        return []
    return about_filling(np.isnan(inputs.table[1]).sum(axis=1), inputs.n_features)


def _left_out(cohort: Cohort) -> Iterator[str]:
    by_reason = defaultdict(list)
    for subject, reason in cohort.excluded:
        by_reason[reason.text].append(subject)
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    for text, subjects in commonest[:_MOST_REASONS]:
        yield f"  {text} ({len(subjects):,}): {listing(dict.fromkeys(subjects), 4)}"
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
        low, high = (
            spelled(end) + more * (end in variable.limits)
            for end, more in ((float(values.min()), " or less"), (float(values.max()), " or more"))
        )
        return f"'{variable.name}': a quantity from {low} to {high}, median {spelled(np.median(values))}"
    sizes = np.bincount(variable.codes, minlength=len(variable.levels))
    levels = (f"{level} ({size:,})" for level, size in zip(variable.levels, sizes, strict=True))
    return f"'{variable.name}': {count(len(variable.levels), 'level')}, {listing(levels, 6)}"


def _rounded(estimate: int) -> int:
    return estimate if estimate < 10_000 else int(float(f"{estimate:.2g}"))


def _features(inputs: Inputs) -> Iterator[str]:
    if inputs.model_features is not None:
        yield f"Features: {inputs.model_features}"
        return
    lines = {}
    if inputs.table is not None:
        space, values = inputs.table
        for name, part, columns in space.placed_parts():
            names = f": {listing(part.names, 2 if part.bounds_test_values else 6)}" if len(part.names) else ""
            line = f"{part.description()}, from {span(values[:, columns])}{names}"
            lines[inputs.table_name if part is space else name] = line
    if inputs.streamed and inputs.images is not None:
        if inputs.space is not None:
            regions, size = inputs.space.names, f"{len(inputs.space.labels):,}"
        else:
            regions, size = (
                np.array(inputs.streamed.regions),
                f"about {_rounded(inputs.streamed.n_features):,}",
            )
        kind = f"region means ({listing(regions, 6)})" if len(regions) else "values"
        lines["images"] = f"{size} {kind} from each of {count(len(inputs.images), 'scan')}"
    for name, line in lines.items():
        yield f"Features: {line}" if len(lines) == 1 else f"Block '{name}': {line}"
    if inputs.blocks:
        yield f"Once the images are read, named features are regrouped: {listing(inputs.blocks)}"
