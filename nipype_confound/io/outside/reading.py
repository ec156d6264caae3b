"""Predictions that were made elsewhere, matched to their subjects and checked before scoring."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cause, Cohort, Reason, Variable
from nipype_confound.data.splits import Plan, Split
from nipype_confound.errors import InputError, listing
from nipype_confound.evaluation.outside import FEWEST_UNITS, plan_of
from nipype_confound.io.files import expand_all
from nipype_confound.io.outside.columns import (
    PredictionTable,
    doubts,
    fold_column,
    guess_prediction_columns,
    probabilities,
    read_prediction_table,
    scores,
    training_rows,
    truth_columns,
)
from nipype_confound.io.participants.cohort import make_cohort, needed_columns, screen_variables
from nipype_confound.io.participants.joining import join_tables
from nipype_confound.io.participants.merging import is_only_table
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.sources.base import participants_table
from nipype_confound.io.tables.cells import Column, count, fold, natural, quoted
from nipype_confound.io.tables.expressions import columns_of
from nipype_confound.io.tables.table import Table
from nipype_confound.models.checks import check_gap, without_repeats
from nipype_confound.models.model import FittedModel
from nipype_confound.options.base import nearest
from nipype_confound.options.table import BASELINE, CORRECTED, OutsideOptions, ParticipantOptions

MOST_MODELS, FEWEST_SUBJECTS = 40, 4
_MOST_CORRECTIONS = 0.1
"""The share of targets that may have been corrected since the predictions were made."""


@dataclass(frozen=True, eq=False)
class Outside:
    """Predictions that were made elsewhere, with their cohort and their folds."""

    cohort: Cohort
    plan: Plan
    predictions: pd.DataFrame
    """As in `Results.predictions`: model after model, each in the order of the plan's splits."""
    baseline: str
    sources: list[str]
    account: list[str]
    """How each file was read."""

    @property
    def record(self) -> dict[str, Any]:
        """What the provenance says of them."""
        return {"options": {}, "sources": self.sources, "baseline": self.baseline}


def read_outside(
    options: OutsideOptions, people: ParticipantOptions, classes: Sequence[str] = (), *, gap: bool = False
) -> Outside:
    """Read predictions that were made elsewhere, and match them to their subjects.

    Parameters
    ----------
    options : OutsideOptions
    people : ParticipantOptions
    classes : sequence of str, optional
        Those that the subjects must have, for a model that is known to tell several apart.
    gap : bool, default: False
        Add the column ``gap``, for `outside_predictions` to correct and compare.

    Returns
    -------
    Outside
    """
    if is_only_table(options.predictions, people):
        people = replace(people, participants=())
    needed, layout = needed_columns(people, need_target=True), read_prediction_table(options, people)
    table = layout.table
    own = participants_table(people, needed, ()) if people.participants else table
    joined = join_tables(own, [table], people, needed, options.prediction_id_column)
    roster, (linked,) = joined.roster, joined.tables

    def column(name: str) -> Column:
        """The predictions' own, or else the participants'."""
        return (
            table.column(name).take(roster.positions(linked.link))
            if table.find(name)
            else roster.column(name)
        )

    folds = None if layout.every_test else fold_column(table, options.fold_column)
    reserved = [
        linked.id_column,
        linked.session_column,
        folds,
        *(c for n in needed for c in roster.columns_behind(n)),
    ]
    names = layout.chosen or guess_prediction_columns(
        table, roster, list(filter(None, reserved)), str(people.target)
    )
    if trained := training_rows(table):
        roster.drop(
            trained[1][roster.positions(linked.link)],
            Reason(Cause.TRAINED_ON, f"trained on, according to '{trained[0]}'"),
        )
    for name in names:
        roster.drop(column(name).missing, Reason(Cause.MISSING, f"no prediction in '{name}'"))
    if folds:
        roster.drop(column(folds).missing, Reason(Cause.MISSING, f"no value for '{folds}'"))
    cohort = _cohort(roster, people, options)
    if classes and set(map(fold, classes)) != set(map(fold, cohort.target.levels)):
        raise InputError(
            f"The model tells {listing(quoted(classes))} apart, and these subjects have "
            f"{listing(quoted(cohort.target.levels))}. To be scored, they need the same classes."
        )
    for name in truth_columns(table, cohort.target.name) if table is not own else ():
        if name not in names:
            cohort = _checked_against(column(name), cohort, layout.is_ours)

    if layout.every_test:
        table, (plan, rows) = layout.every_test, _experiment(layout, roster.positions(linked.link), options)
    else:
        plan = _plan(cohort, column(folds) if folds else None, options, layout.is_ours)
        rows = roster.positions(linked.link)[np.concatenate([split.test for split in plan.splits])]
    cohort, predictions = _predictions(cohort, plan, table, names, rows)
    if gap:
        check_gap(cohort, plan)
        predictions["gap"] = predictions["predicted"] - predictions["observed"]
    models = list(predictions["strategy"].unique())
    files = (options.predictions, *expand_all(people.participants), people.population)
    sources = [path for path in files if isinstance(path, str)]
    account = [*joined.account(), f"Predictions of {count(len(models), 'model')}: {listing(models, 12)}"]
    return Outside(cohort, plan, predictions, _baseline(models, options), sources, account)


def _cohort(roster: Roster, people: ParticipantOptions, options: OutsideOptions) -> Cohort:
    screen_variables(roster, people)
    if len(roster) < FEWEST_SUBJECTS:
        raise InputError(
            f"Only {count(len(roster), 'subject')} can be scored, and it takes at least {FEWEST_SUBJECTS}."
        )
    cohort = without_repeats(make_cohort(roster, people, need_target=True))
    if options.correct_offset and cohort.units.max() + 1 < FEWEST_UNITS:
        raise InputError(
            f"--correct-offset needs {FEWEST_UNITS} independent subjects to learn from, and there are "
            f"{cohort.units.max() + 1}."
        )
    return cohort if cohort.confounds else _with_constant(cohort, roster.column(people.confounds[0]))


def _with_constant(cohort: Cohort, column: Column) -> Cohort:
    """A cohort from one site is still worth scoring. Its one level leaves every score as sampled."""

    def constant(n_rows: int) -> tuple[Variable]:
        return (Variable(column.name, np.zeros(n_rows), (column.levels()[0],)),)

    table = cohort.population
    population = table and replace(table, confounds=constant(len(table.target.values)))
    notes = [note for note in cohort.notes if not note.startswith(f"'{column.name}' is the same for every")]
    notes.append("No confound varies among these subjects, so none can be allowed for or tested.")
    return replace(cohort, confounds=constant(len(cohort)), population=population, notes=tuple(notes))


def _checked_against(truth: Column, cohort: Cohort, is_ours: bool) -> Cohort:
    """True values that were saved with the predictions show a wrong join, or another target."""
    target, known = cohort.target, ~truth.missing
    if is_ours and not np.allclose(truth.numbers[known], target.values[known], rtol=1e-6):
        is_swapped = target.has_two_classes and np.array_equal(truth.numbers[known], 1 - target.values[known])
        advice = f"Pass --positive-class '{target.levels[0]}'" if is_swapped else "Pass the same --target"
        raise InputError(f"{truth} is not '{target.name}' as it is read here. {advice}, as the run had.")
    if target.is_categorical:  # the codings may differ, so each level stands for the one that it mostly meets
        counts = pd.crosstab(truth.levels()[known], target.codes[known])
        n_odd = known.sum() - counts.max(axis=1).sum()
    else:
        n_odd = (np.abs(truth.numbers - target.values)[known] > 0.25 * target.values.std()).sum()
    if not n_odd:
        return cohort
    warning = (
        f"{truth} looks like the true '{target.name}', but disagrees with the participants' for "
        f"{count(int(n_odd), 'subject')}. Check that the IDs mean the same people. If it is a prediction, "
        "name it with --prediction-columns."
    )
    if n_odd > max(2, _MOST_CORRECTIONS * known.sum()):
        raise InputError(f"{warning} If it is something else, rename it.")
    return replace(cohort, warnings=(*cohort.warnings, warning))


def _plan(cohort: Cohort, column: Column | None, options: OutsideOptions, is_ours: bool) -> Plan:
    if column is None:
        return plan_of(cohort, None, options.external)
    labels = column.levels()
    distinct = sorted(set(labels), key=natural)
    is_numbered = all(label.isdecimal() and len(label) < 9 for label in distinct)
    folds = labels.astype(int) if is_numbered else pd.Index(distinct).get_indexer(labels)
    if options.external and len(distinct) > 1:
        raise InputError(
            f"{column} has {len(distinct)} folds, and --external says that no model saw any of these "
            "subjects. Leave out --external or, if those are no folds, pass --fold-column none."
        )
    plan = plan_of(cohort, folds, options.external or len(distinct) == 1)
    if len(distinct) == 1 or is_ours:
        return plan
    return replace(plan, notes=(f"The {len(distinct):,} folds are those of '{column.name}'.",))


def _experiment(layout: PredictionTable, positions: Array, options: OutsideOptions) -> tuple[Plan, Array]:
    """A bias experiment's test sets, and the table's row for each of their subjects in turn."""
    assert layout.every_test is not None
    if options.external:
        raise InputError(
            f"{layout.table.name} is of a bias experiment on these subjects. Leave out --external."
        )
    ids, frame = pd.Index(layout.table.column("participant_id").text[positions]), layout.every_test.frame
    frame = frame.assign(subject=ids.get_indexer(frame["participant_id"]), split=frame["split"].astype(int))
    frame = frame[frame["subject"] >= 0].sort_values(["condition", "split", "subject"])
    nobody = np.zeros(len(ids), bool)
    splits = tuple(
        Split.of(nobody, np.isin(np.arange(len(ids)), rows["subject"]), int(rows["split"].iloc[0]), str(name))
        for (name, _), rows in frame.groupby(["condition", "split"])
    )
    return Plan("bias-experiment", splits, pooled=False, drawn_by_target=True), frame.index.to_numpy()


def _predictions(
    cohort: Cohort, plan: Plan, table: Table, names: Sequence[str], rows: Array
) -> tuple[Cohort, pd.DataFrame]:
    """The cohort with what is to be said about the predictions, and their table."""
    tested, notes = np.concatenate([split.test for split in plan.splits]), list[str]()
    target = cohort.target.take(tested)
    columns = [table.column(name).take(rows) for name in names]
    if len(columns) > MOST_MODELS * max(len(target.levels), 1):
        raise _too_many(table, f"{len(columns):,} columns of numbers")
    if gaps := [column for column in columns if column.missing.any()]:
        raise InputError(f"{gaps[0]} lacks some of the predictions that the other strategies have.")
    models = (probabilities if target.gives_probabilities else scores)(columns, target, notes)
    if len(models) > MOST_MODELS:
        raise _too_many(table, f"{len(models):,} models")
    sizes = [len(split.test) for split in plan.splits]
    place = pd.DataFrame([split.labels for split in plan.splits]).loc[np.repeat(np.arange(len(sizes)), sizes)]
    parts = [
        pd.DataFrame(
            {
                "participant_id": cohort.subjects[tested],
                **{key: values.to_numpy() for key, values in place.items()},
                "strategy": name,
                "observed": target.values,
                **target.table_columns(np.clip(predicted, *target.limits), np.full(len(tested), np.nan)),
                **({} if target.gives_probabilities else dict(_interval(table, name, rows))),
            }
        )
        for name, predicted in models.items()
    ]
    _refuse_divided_groups(cohort, plan)
    warnings = (*cohort.warnings, *doubts(models, target))
    return replace(cohort, notes=(*cohort.notes, *notes), warnings=warnings), pd.concat(
        parts, ignore_index=True
    )


def _too_many(table: Table, found: str) -> InputError:
    return InputError(
        f"{table.name} has {found}, and up to {MOST_MODELS} models can be compared. Choose some with "
        "--prediction-columns. If they are brain measures, give them to `run` as --features."
    )


def _interval(table: Table, name: str, rows: Array) -> Iterator[tuple[str, Array]]:
    """Each person's interval, where the model's column has a ``_low`` and a ``_high`` beside it."""
    if table.find(f"{name}_low") and table.find(f"{name}_high"):
        for end in ("low", "high"):
            values = table.column(f"{name}_{end}").take(rows).numbers
            yield f"predicted_{end}", np.where(np.isfinite(values), values, np.nan)


def _refuse_divided_groups(cohort: Cohort, plan: Plan) -> None:
    units = cohort.units
    divided = [split.test[np.isin(units[split.test], units[split.train])] for split in plan.splits]
    if (rows := np.concatenate(divided)).size:
        unrelated = "" if cohort.has_sessions else ", or pass --groups none if these subjects are unrelated"
        raise InputError(
            f"The folds part {count(len(rows), 'subject')} from their own group or other scans, such as "
            f"{listing(quoted(cohort.subjects[rows]), 3)}. A model can recognise those whose kin it was "
            "trained on, so the scores may be too good and the p-values too small. Predict again with "
            f"folds that keep each group whole{unrelated}."
        )


def _baseline(models: list[str], options: OutsideOptions) -> str:
    corrected = [name + CORRECTED for name in models] if options.correct_offset else []
    if clashes := [name for name in corrected if name in models]:
        raise InputError(
            f"--correct-offset would name a model '{clashes[0]}', and there is one already. Leave that out "
            "with --prediction-columns."
        )
    if options.baseline is None:
        return BASELINE if BASELINE in models else models[0]
    known = [*models, *corrected]
    found = [name for name in known if name == options.baseline]
    found = found or [name for name in known if name.casefold() == options.baseline.casefold()]
    if not found:
        raise InputError(
            f"--baseline: no model is named '{options.baseline}'. "
            f"Nearest: {nearest(options.baseline, known)}."
        )
    return found[0]


def people_like(model: FittedModel, people: ParticipantOptions) -> ParticipantOptions:
    """The options that read the target and the confounds as the model's were, where the user has not said."""
    if not people.participants:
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
    return replace(
        people,
        confounds=confounds,
        categorical=(*people.categorical, *(v.name for v in unsaid if v.is_categorical)),
        continuous=(*people.continuous, *(v.name for v in unsaid if not v.is_categorical)),
        positive_class=people.positive_class
        or (model.target.levels[1] if model.target.has_two_classes else None),
    )


def read_predicted(table: pd.DataFrame, model: FittedModel, people: ParticipantOptions) -> Outside:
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
