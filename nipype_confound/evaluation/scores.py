"""One strategy's tables: its scores with intervals and p-values, and its reliance on the confounds."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.evaluation import intervals
from nipype_confound.evaluation.association import RELIABILITY, explaining_reliability, reliance
from nipype_confound.evaluation.intervals import holm, permutation_p
from nipype_confound.evaluation.metrics import COUNT, METRICS, Key, Scores
from nipype_confound.evaluation.scorer import ClassScorer, Scorer
from nipype_confound.models.predictions import Null, Predictions, StepResult, labelled, stacked
from nipype_confound.numerics import mean_of_defined, sums_by
from nipype_confound.options.table import EvaluationOptions


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One model's tidy tables, as in `Results`. A `split_metrics` row with no confound is about everyone."""

    metrics: pd.DataFrame
    strata: pd.DataFrame
    split_metrics: pd.DataFrame
    nulls: pd.DataFrame
    draws: pd.DataFrame
    reliance: pd.DataFrame
    confusion: pd.DataFrame


def score(predictions: Predictions, options: EvaluationOptions | None = None, seed: int = 0) -> StepResult:
    """Score one model's predictions overall, by stratum and for the population, and test them.

    Parameters
    ----------
    predictions : Predictions
    options : EvaluationOptions, optional
    seed : int
        Of the bootstrap. Models that are to be compared must share it.

    Returns
    -------
    StepResult
        The tables of `Evaluation` and, for several classes, ``class_auc``. Each has the columns ``condition``
        and ``strategy`` in front.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 35-43.
    """
    cohort, plan, parts = predictions.cohort, predictions.plan, []
    for condition in plan.conditions:
        # A model that was fitted here is centred on these subjects, and one from elsewhere need not be.
        scorer = Scorer(
            cohort,
            plan,
            condition,
            options,
            with_calibration=not predictions.traits.fitted_here,
            priors=_priors(predictions, condition),
        )
        found = score_condition(scorer, predictions.values(condition), seed, predictions.nulls.get(condition))
        labels = {"condition": condition, "strategy": predictions.strategy}
        parts.append({name: labelled(table, **labels) for name, table in vars(found).items()})
        if cohort.target.output_levels:
            by_class = ClassScorer(cohort, plan, condition, options)
            table = by_class.table(predictions.values(condition)[by_class.is_scored], seed)
            parts[-1]["class_auc"] = labelled(table, **labels)
        if plan.n_repeats > 1:
            table = _repeat_table(scorer, predictions.values(condition)[scorer.is_scored])
            parts[-1]["repeat_metrics"] = labelled(table, **labels)
    return StepResult(tables=stacked(parts))


def _priors(predictions: Predictions, condition: str) -> Array | None:
    """The shares of the classes that each split's model assumes; None if they are its training set's."""
    target, fits = predictions.cohort.target, predictions.tables.get("fits", pd.DataFrame())
    if set(target.prior_columns) < set(fits):
        return fits.loc[fits["condition"] == condition, target.prior_columns].to_numpy()
    tested = target.take(predictions.plan.tested(condition))
    prior = tested.prior(predictions.values(condition))
    if np.array_equal(prior, tested.prior()):
        return None
    return np.tile(prior, (len(predictions.plan.conditions[condition]), 1))


def score_condition(scorer: Scorer, predicted: Array, seed: int, null: Null | None = None) -> Evaluation:
    """Score the predictions of one condition's test subjects, with p-values if there is a `null`."""
    predicted = predicted[scorer.is_scored]
    estimates, scores = scorer.resampled(predicted, seed), []
    values = {key: estimate.value for key, estimate in estimates.items()}
    p_values, nulls = _tested(scorer, values, null) if null else ({}, {})
    for key, estimate in estimates.items():
        in_cell = round(values[key._replace(metric=COUNT.name)]) if key.target_range else None
        scores.append(
            (*key, estimate.value, p_values.get(key, np.nan), *scorer.interval(key, estimate, in_cell))
        )
    split_scores = [
        (split.number, *key, value)
        for split, part in zip(scorer.splits, scorer.by_split(predicted), strict=True)
        for key, (value,) in part.items()
        if not np.isnan(value)
    ]
    table = pd.DataFrame(scores, columns=[*Key._fields, "value", "p_value", "low", "high"])
    overall = table["confound"].isna()
    return Evaluation(
        table[overall].drop(columns=list(Key._fields[1:])),
        table[~overall],
        pd.DataFrame(split_scores, columns=["split", *Key._fields, "value"]),
        _overall(nulls, "permutation"),
        _overall({key: estimate.draws for key, estimate in estimates.items()}, "draw"),
        _reliance_table(scorer, predicted, seed),
        scorer.confusion(predicted),
    )


def _repeat_table(scorer: Scorer, predicted: Array) -> pd.DataFrame:
    rows = [
        (repeat, key.metric, value)
        for repeat, scores in enumerate(scorer.by_repeat(predicted))
        for key, (value,) in scores.items()
        if not np.isnan(value)
    ]
    return pd.DataFrame(rows, columns=["repeat", "metric", "value"])


def _reliance_table(scorer: Scorer, predicted: Array, seed: int) -> pd.DataFrame:
    """For each confound, how the predictions depend on it, and how badly measured it would have to be.

    Where each site has its own model, the models' differences would pass for an effect of the site, so the
    site is allowed for and not tested. A subject's repeated predictions are averaged.
    """
    tested, position = np.unique(scorer.rows, return_inverse=True)
    means = (sums_by(position, predicted.reshape(len(position), -1).T) / np.bincount(position)).T
    subjects = scorer.cohort.take(tested)
    sites = [subjects.site] if scorer.plan.folds_are_sites and subjects.site else []
    tests = reliance(subjects, means, seed, sites)
    adjusted = holm(np.array([test.p_value for test in tests.values()]))
    factor = intervals.SHARED_TRAINING if scorer.sampling.shares_training else 1.0
    rows = []
    for (name, test), p_adjusted in zip(tests.items(), adjusted, strict=True):
        reliability = explaining_reliability(subjects, means, name, factor)
        rows.append((test.partial_r2, test.p_value, p_adjusted, test.low, test.high, *reliability))
    table = pd.DataFrame(
        rows, columns=["partial_r2", "p_value", "p_adjusted", "low", "high", *RELIABILITY], dtype=float
    )
    table.insert(0, "confound", np.array(list(tests), object))
    return table


def p_value_table(scorer: Scorer, predicted: Array, null: Null) -> pd.DataFrame:
    """Return each overall metric's ``value`` and ``p_value``, without the work of intervals."""
    estimates = scorer.estimates(predicted[scorer.is_scored]).items()
    values = {key: value for key, (value,) in estimates if not key.confound and not np.isnan(value)}
    p_values = _tested(scorer, values, null)[0]
    rows = [(key.metric, value, p_values[key]) for key, value in values.items()]
    return pd.DataFrame(rows, columns=["metric", "value", "p_value"])


def _tested(scorer: Scorer, values: Mapping[Key, float], null: Null) -> tuple[dict[Key, float], Scores]:
    """The p-values and the null scores.

    Only like fits can be ranked, so a `reference` stands in for the true targets. The nulls are then moved
    by as much as its score falls short, so that they lie about the true score as they do about its own.

    With several continuous confounds, permutations keep the target's tie to them only roughly. An error
    in that tie which flatters the population's score counts against the plain one, so both must be beaten.
    """
    nulls = scorer.nulls(null.sources[:, scorer.is_scored], null.predicted[:, scorer.is_scored])
    ranked = values
    if null.spread != 1:
        nulls = {key: spread_out(each, null.spread) for key, each in nulls.items()}
    if null.reference is not None:
        ranked = {key: value for key, (value,) in scorer.estimates(null.reference[scorer.is_scored]).items()}
    p_values = {key: p_value(key.metric, ranked[key], nulls[key]) for key in values}
    if sum(not confound.is_categorical for confound in scorer.cohort.confounds) > 1:
        for key, own in p_values.items():
            plain = key._replace(metric=METRICS[key.metric].plain.name)
            p_values[key] = max(own, p_values.get(plain, own))
    return p_values, {key: nulls[key] + (value - ranked[key]) for key, value in values.items()}


def spread_out(null: Array, factor: float) -> Array:
    """Move null scores further from their mean, by a factor."""
    return null + (factor - 1) * (null - mean_of_defined(null))


def p_value(metric: str, value: float, null: Array) -> float:
    """Return the share of permutations, counting the true targets, that do at least as well."""
    declared = METRICS[metric]
    if not declared.direction and declared.ideal is None:
        return np.nan
    return permutation_p(float(declared.signed_score(np.array(value))), declared.signed_score(null))


def _overall(scores: Scores, counter: str) -> pd.DataFrame:
    kept = {key.metric: values for key, values in scores.items() if not key.confound}
    n_rows = max(map(len, kept.values()), default=0)
    return pd.DataFrame(
        {
            counter: np.tile(np.arange(1, n_rows + 1), len(kept)),
            "metric": np.repeat(np.array(list(kept), dtype=object), n_rows),
            "value": np.concatenate([np.empty(0), *kept.values()]),
        }
    )
