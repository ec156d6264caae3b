"""Predictions that were made elsewhere: their plan, their permutation test and their offset correction.

Their model cannot be refitted, so the targets are permuted and the predictions stay as they are. For a model
that never saw these subjects, that is exact: if the predictions tell nothing of the target beyond the
confounds, the true targets are one permutation among others.

Cross-validated predictions are not like that. Subject i's target shaped j's prediction, and j's shaped i's,
so one chance likeness between the two counts twice in the true score and once in a permuted one.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from nipype_confound.data.cohort import Array, Cohort, by_appearance
from nipype_confound.data.encoding import Encoding
from nipype_confound.data.permutations import SHARED_TARGETS, draw_all_permutations, weak_permutation_warnings
from nipype_confound.data.splits import Plan, Split, assign_folds
from nipype_confound.evaluation.brain_age import GapLine, compare_gaps, groups_of
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.models.corrections import offset_correction, other_classes
from nipype_confound.models.predictions import ModelTraits, Null, Predictions, labelled
from nipype_confound.numerics import stream
from nipype_confound.options.table import CORRECTED

N_FOLDS = 10
FEWEST_UNITS = 20
_LEAST_PROBABILITY = 1e-6
EXTERNAL = "external"
"""The design of models that never saw any of the subjects."""


def plan_of(cohort: Cohort, folds: Array | None, is_external: bool) -> Plan:
    """Return the plan that predictions from elsewhere imply.

    Parameters
    ----------
    cohort : Cohort
    folds : ndarray of shape (subjects,) or None
        Each subject's fold, if that is known.
    is_external : bool
        Without folds: whether the model never saw these subjects. Otherwise it was cross-validated on them.

    Returns
    -------
    Plan
    """
    everyone = np.ones(len(cohort), bool)
    if folds is None or not np.ptp(folds):
        design = EXTERNAL if is_external else "cross-validation"
        splits: tuple[Split, ...] = (Split.of(~everyone, everyone),)
        return Plan(design, splits, pooled=True, drawn_by_target=False, folds_are_unknown=not is_external)
    splits = tuple(Split.of(folds != fold, folds == fold, int(fold)) for fold in np.unique(folds))
    site = cohort.site
    are_sites = site is not None and np.array_equal(by_appearance(folds), by_appearance(site.codes))
    design = "leave-one-site-out" if are_sites else "cross-validation"
    return Plan(design, splits, pooled=True, drawn_by_target=False, folds_are_sites=are_sites)


def outside_predictions(
    table: pd.DataFrame,
    cohort: Cohort,
    plan: Plan,
    *,
    permutations: int = 500,
    correct_offset: bool = False,
    seed: int = 0,
) -> list[Predictions]:
    """Prepare predictions that were made elsewhere for `evaluate`.

    Parameters
    ----------
    table : DataFrame
        As ``Results.predictions``: each model's rows follow the plan's test subjects. If it has the
        column ``gap``, that is corrected for age and compared between the cohort's groups.
    cohort : Cohort
    plan : Plan
        From `plan_of`.
    permutations : int
        The size of the test, counting the true targets. The predictions stay fixed under each.
    correct_offset : bool
        Follow each model with its cross-fitted offset correction.
    seed : int

    Returns
    -------
    list of Predictions
    """
    spread = SHARED_TARGETS if plan.shares_training else 1.0
    shuffles = draw_all_permutations(cohort, plan, permutations - 1, seed) if permutations > 1 else {}
    sources = {name: rows[:, plan.tested(name)] for name, rows in shuffles.items()}
    warnings = list(weak_permutation_warnings(shuffles, cohort, plan))

    def held_fixed(name: str, rows: pd.DataFrame) -> Predictions:
        tables = {"predictions": rows, "traits": ModelTraits.named(name, fitted_here=False).table(name)}
        if cohort.target.output_levels:  # the table names the class that is called
            predicted = cohort.target.predictions_in(rows)
            prior = cohort.target.take(np.concatenate([split.test for split in plan.splits])).prior(predicted)
            spread_column = rows["predicted_sd"].to_numpy()
            tables["predictions"] = rows.assign(
                **cohort.target.table_columns(predicted, spread_column, prior.tolist())
            )
        if "gap" in rows:
            tables |= _gap_tables(name, rows, cohort, plan)
        made = Predictions(strategy=name, cohort=cohort, plan=plan, tables=tables)
        nulls = {}
        for condition, given in sources.items():
            values = made.values(condition)
            nulls[condition] = Null(
                given, np.broadcast_to(values, (len(given), *values.shape)), spread=spread
            )
        return replace(made, nulls=nulls, warnings=warnings)

    models = []
    for name, rows in table.groupby("strategy", sort=False):
        models.append(held_fixed(str(name), rows))
        if correct_offset:
            models.append(held_fixed(f"{name}{CORRECTED}", _offset_corrected(models[-1], seed)))
    return models


def _gap_tables(name: str, rows: pd.DataFrame, cohort: Cohort, plan: Plan) -> dict[str, pd.DataFrame]:
    """The age bias is fitted to these subjects. No comparison depends on it, as each allows for age."""
    observed, predicted = rows["observed"].to_numpy(), rows["predicted"].to_numpy()
    gaps = GapLine.fit(observed, predicted).columns(predicted, observed)
    tables = {"predictions": rows.assign(**gaps)}
    if groups := groups_of(cohort):
        tested = np.concatenate([split.test for split in plan.splits])
        compared = compare_gaps(cohort.take(tested), groups.take(tested), *gaps.values())
        tables["group_gaps"] = labelled(compared, condition=plan.splits[0].condition, strategy=name)
    return tables


def _offset_corrected(model: Predictions, seed: int) -> pd.DataFrame:
    """A person's interval was the model's own, and says nothing of the corrected prediction."""
    cohort, plan, rows = model.cohort, model.plan, model.tables["predictions"]
    corrected = [
        cross_fitted(Scorer(cohort, plan, name), model.values(name), seed) for name in plan.conditions
    ]
    columns = cohort.target.table_columns(np.concatenate(corrected), np.full(len(rows), np.nan))
    rows = rows.drop(columns=["predicted_low", "predicted_high"], errors="ignore")
    return rows.assign(strategy=model.strategy + CORRECTED, **columns)


def cross_fitted(scorer: Scorer, predicted: Array, seed: int) -> Array:
    """Take the confounds' offsets off some predictions, with each fold's learnt from the other folds.

    The folds keep groups whole and are drawn without the targets, so a subject's own has no way in. Where
    each site was left out in turn, it is left out here too, and so stays a new site.
    """
    corrected = np.empty(predicted.shape)
    for part, test in scorer.test_sets:
        subjects, ours = test.subjects, predicted[part]
        folds = test.folds.codes
        if not scorer.plan.folds_are_sites:
            folds = assign_folds(subjects, N_FOLDS, stream(seed, "correction"), by_target=False)
        correct = _probabilities if subjects.target.gives_probabilities else _scores
        for fold in np.unique(folds):
            others = np.flatnonzero(~np.isin(subjects.units, subjects.units[folds == fold]))
            sample, design = subjects.take(others), _design(subjects, others)
            corrected[part][folds == fold] = correct(ours, design, sample, others)[folds == fold]
    return corrected


def _design(subjects: Cohort, fitted: Array) -> Array:
    """Everyone's confounds as columns, measured from the population's mean."""
    sample = subjects.take(fitted)
    encoding = Encoding.fit(sample.confounds)
    centre = encoding.design((sample.population or sample).confounds).mean(axis=0)
    return encoding.design(subjects.confounds) - centre


def _scores(predicted: Array, design: Array, sample: Cohort, fitted: Array) -> Array:
    """A model from elsewhere may also be off by a constant, which goes first."""
    targets = sample.target.values.astype(float)
    centred = predicted - (predicted[fitted] - targets).mean()
    correction = offset_correction(centred[None, fitted], targets[None], design[fitted])
    return correction.apply(centred[None], design)[0]


def _probabilities(predicted: Array, design: Array, sample: Cohort, fitted: Array) -> Array:
    """The offsets come off the log odds, which keep their scale and level.

    A level that is refitted in each fold would lean away from that fold's classes, and lower the AUC.
    """
    every = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
    logs = np.log(np.maximum(every, _LEAST_PROBABILITY)).T
    classes = 1.0 * (sample.target.codes == np.arange(len(logs))[:, None])
    offsets = offset_correction(
        logs[:, fitted], classes, design[fitted], besides=other_classes(classes[None])
    ).offsets
    corrected = softmax(logs - offsets @ design.T, axis=0).T
    return corrected[:, 1] if predicted.ndim == 1 else corrected
