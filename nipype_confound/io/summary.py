"""What was understood of the inputs: the output of ``check``, and the lines that open a run."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nipype_confound.data.cohort import Cohort, Variable
from nipype_confound.errors import listing
from nipype_confound.io.inputs import Inputs
from nipype_confound.io.suspects.base import span, spelled
from nipype_confound.io.tables.cells import count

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
