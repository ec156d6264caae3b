"""A saved model's predictions of a new cohort, read in the model's own terms."""

from dataclasses import replace

import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.outside.reading import FOR_TRAINING, Outside, read_outside
from nipype_confound.io.sources import participants_table
from nipype_confound.io.tables.cells import fold, quoted
from nipype_confound.io.tables.expressions import columns_of
from nipype_confound.models.model import Model
from nipype_confound.options.table import OutsideOptions, ParticipantOptions


def people_like(model: Model, people: ParticipantOptions) -> ParticipantOptions:
    """The options that read the target and the confounds as the model's were, where the user has not said."""
    if people.participants is None:
        raise InputError("--target is read from the table of subjects. Give that with --participants.")
    table, target = participants_table(people, [str(people.target)], ()), str(people.target)
    for name in [target] if table.find(target) else columns_of(target) or [target]:
        table.column(name)
    known = [confound for confound in model.confounds if not people.confounds and table.find(confound.name)]
    confounds = tuple(table.column(name).name for name in people.confounds or (c.name for c in known))
    if not confounds:
        raise InputError(
            f"{table.name} has none of the model's confounds ({listing(c.name for c in model.confounds)}), "
            "and the scores allow for some. Name these subjects' with --confounds, even if that is one site."
        )
    said = set(map(fold, (*people.categorical, *people.continuous)))
    variables = [replace(model.target, name=target)] * bool(table.find(target)) + known
    unsaid = [variable for variable in variables if fold(variable.name) not in said]
    defaults = ParticipantOptions()
    return replace(
        people,
        confounds=confounds,
        categorical=(*people.categorical, *(v.name for v in unsaid if v.is_categorical)),
        continuous=(*people.continuous, *(v.name for v in unsaid if not v.is_categorical)),
        positive_class=people.positive_class
        or (model.target.levels[1] if model.target.has_two_classes else None),
        **{name: getattr(defaults, name) for name in FOR_TRAINING if hasattr(defaults, name)},
    )


def read_predicted(table: pd.DataFrame, model: Model, people: ParticipantOptions) -> Outside:
    """`table` is that of `predict`, and `people` are from `people_like`."""
    kept = [name for name in table if name.startswith(("participant_id", "predicted", "probability_"))]
    predictions = table[kept].assign(strategy=model.strategy)
    outside = read_outside(
        OutsideOptions(predictions=predictions, external=True), people, model.target.output_levels
    )
    theirs, ours = outside.cohort.target.levels, model.target.levels
    if model.target.has_two_classes and (
        fold(theirs[1]) == fold(ours[0]) or fold(theirs[0]) == fold(ours[1])
    ):
        raise InputError(
            f"The model gives the probability of '{ours[1]}', so scoring it as that of '{theirs[1]}' would "
            f"turn every score round. Pass --positive-class '{theirs[0]}'."
        )
    if model.target.has_two_classes and list(map(fold, theirs)) != list(map(fold, ours)):
        warning = (
            f"The model tells {' from '.join(quoted(ours[::-1]))}, and is scored on telling "
            f"{' from '.join(quoted(theirs[::-1]))}."
        )
        return replace(outside, cohort=replace(outside.cohort, warnings=(*outside.cohort.warnings, warning)))
    return outside
