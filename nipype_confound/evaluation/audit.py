"""Which variables are confounds, and how far weighting balances them.

A variable is a confound in the sense of Rao et al. (2017) if it goes with the features given the target,
and the sample misrepresents its association with the target.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cohort, Population, Variable
from nipype_confound.data.encoding import binned
from nipype_confound.data.features import Features
from nipype_confound.data.missing import filled
from nipype_confound.evaluation.association import Association, Form, association, forms_of, given_the_target
from nipype_confound.evaluation.intervals import holm
from nipype_confound.evaluation.sensitivity import readability
from nipype_confound.models.weights import density_weights
from nipype_confound.numerics import pearson, standardised, stream
from nipype_confound.options.table import WeightOptions

MOST_FEATURES, MOST_UNITS = 2000, 3000
"""The association with the features is measured on a sample of at most this size."""
POOR_OVERLAP = 0.95
_NOT_MEASURED = Association(np.nan, np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class AuditRow:
    """One row of the audit. NaN stands for what could not be measured without features."""

    variable: str
    target_r: float
    """The multiple correlation with the target, less what chance would give."""
    target_p_value: float
    bias_p_value: float
    """For a difference from the population's association, which without a table is none."""
    features_r2: float
    features_p_value: float
    own_p_value: float
    """For its association with the features once the other variables are allowed for too."""
    overlap: float
    """The share of the population in combinations of target and variable that the sample has."""
    effective_sample_size: float
    bias_r: float
    """The size of that difference, as a correlation."""
    bias_r_low: float
    bias_r_high: float
    features_r2_low: float
    features_r2_high: float


def audit(cohort: Cohort, features: Array | None, seed: int) -> pd.DataFrame:
    """Measure each of the cohort's confounds against the target and the features.

    Parameters
    ----------
    cohort : Cohort
    features : ndarray of shape (subjects, features) or None
        As from `spread_sample`.
    seed : int

    Returns
    -------
    DataFrame
        An `AuditRow` for each confound. ``p_adjusted`` is the larger of the two p-values that make a
        confound, and like ``bias_p_adjusted`` is corrected for all the candidates. With features, there are
        the columns of `readability` too.
    """
    units = cohort.units
    rows = np.flatnonzero(np.isin(units, stream(seed, "audit").permutation(units.max() + 1)[:MOST_UNITS]))
    sample, records = cohort.take(rows), []
    for index, variable in enumerate(sample.confounds):
        effect = own = _NOT_MEASURED
        if features is not None:
            values, others = features[rows].astype(float), [c for c in sample.confounds if c is not variable]
            effect = given_the_target(values, variable, sample, seed)
            own = given_the_target(values, variable, sample, seed, others) if others else effect
        records.append(vars(_row(cohort, index, effect, own, seed)))
    table = pd.DataFrame(records)
    if features is not None:
        table = table.join(readability(sample, features[rows].astype(float)))
    return table.assign(
        bias_p_adjusted=holm(table["bias_p_value"].to_numpy()),
        p_adjusted=holm(np.fmax(table["bias_p_value"].to_numpy(), table["features_p_value"].to_numpy())),
    )


def spread_sample(features: Features) -> Array:
    """Return at most `MOST_FEATURES` of the features, evenly spaced, with any missing value as its mean."""
    step = -(-features.shape[1] // MOST_FEATURES)
    return np.hstack([filled(block[:, ::step].copy()) for block in features.blocks(32 * step)])


def overlap(target: Variable, variable: Variable) -> tuple[float, list[tuple[str, str]]]:
    """Return the population's share in occupied cells, and each notable empty cell's level and target range.

    Numbers are cut into thirds. A cell is notable if it would hold three subjects without any bias.
    """
    ranges, levels = binned(target, 3), binned(variable, 3)
    counts = np.zeros((len(levels.levels), len(ranges.levels)))
    np.add.at(counts, (levels.codes, ranges.codes), 1)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    gaps = [(levels.levels[i], ranges.levels[j]) for i, j in np.argwhere((counts == 0) & (expected >= 3))]
    return float(expected[counts > 0].sum() / counts.sum()), gaps


def _row(cohort: Cohort, index: int, effect: Association, own: Association, seed: int) -> AuditRow:
    variable, alone = cohort.confounds[index], cohort.with_confounds([index])
    partners = [other for other in cohort.confounds if other is not variable]
    forms = forms_of(variable, partners, np.empty((len(cohort), 0)))
    related = association(
        cohort.target.columns(cohort.target.values), forms, cohort.units, seed, len(cohort.confounds)
    )
    bias = related if cohort.population is None else _difference_from(cohort.population, cohort, index, seed)
    weights = density_weights(alone, cohort.target.values[None].astype(float), WeightOptions())[0]
    return AuditRow(
        variable=variable.name,
        target_r=float(np.sqrt(related.partial_r2)),
        target_p_value=related.p_value,
        bias_p_value=bias.p_value,
        features_r2=effect.partial_r2,
        features_p_value=effect.p_value,
        own_p_value=own.p_value,
        overlap=overlap(cohort.target, variable)[0],
        effective_sample_size=effective_sample_size(weights),
        bias_r=float(np.sqrt(bias.partial_r2)),
        bias_r_low=float(np.sqrt(bias.low)),
        bias_r_high=float(np.sqrt(bias.high)),
        features_r2_low=effect.low,
        features_r2_high=effect.high,
    )


def _difference_from(population: Population, cohort: Cohort, index: int, seed: int) -> Association:
    """Whether the target follows the variable differently in the sample and in the population's table."""
    both = [
        Variable(ours.name, np.r_[ours.values, theirs.values], ours.levels)
        for ours, theirs in zip(cohort.confounds, population.confounds, strict=True)
    ]
    columns = cohort.target.columns
    target = np.vstack([standardised(columns(part.target.values).T).T for part in (cohort, population)])
    in_sample = (np.arange(len(target)) < len(cohort))[:, None]
    forms = [
        Form(
            form.tested * in_sample,
            np.hstack([form.tested, form.given, form.given * in_sample]),
            form.level_share,
        )
        for form in forms_of(both[index], both[:index] + both[index + 1 :], np.ones((len(target), 1)))
    ]
    units = np.r_[cohort.units, cohort.units.max() + 1 + np.arange(len(population.target.values))]
    found = association(target, forms, units, seed, len(both))
    # The share is of both tables' variance. As a difference in correlation it does not depend on their sizes.
    dilution = in_sample.mean() * (1 - in_sample.mean())
    value, low, high = (min(share / dilution, 1.0) for share in (found.partial_r2, found.low, found.high))
    return Association(value, found.p_value, low, high)


def balance_table(sample: Cohort, weights: Array) -> pd.DataFrame:
    """Measure the target's association with each confound, before and after weighting.

    Parameters
    ----------
    sample : Cohort
    weights : ndarray of shape (subjects,)

    Returns
    -------
    DataFrame
        A row for each level against the rest (the first of two), and for each continuous confound. Of
        several classes, a row is about the one that is most out of balance before weighting.
    """
    outputs, ones = sample.target.coded(sample.target.values[None])[0], np.ones(len(sample))
    rows = [
        {
            "confound": confound.name,
            "level": level,
            "measure": "correlation" if level is None else "standardised_difference",
            "before": _imbalance(target, column, ones),
            "after": _imbalance(target, column, weights),
            "correlation_before": pearson(target, column.astype(float)),
            "correlation_after": pearson(target, column.astype(float), weights),
            "n": len(sample),
            "effective_sample_size": effective_sample_size(weights),
            "largest_weight": weights.max(),
        }
        for confound in sample.confounds
        for level, column in _contrasts(confound)
        for target in [max(outputs, key=lambda output: abs(pearson(output, column.astype(float))))]
    ]
    return pd.DataFrame(rows)


def effective_sample_size(weights: Array) -> float:
    """Return Kish's measure: the size of an unweighted sample that would be as precise."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def standardised_difference(values: Array, first: Array, weights: Array) -> float:
    """Return Rao Eq. 31, of the rows in the mask `first` against the rest; NaN where it is undefined."""
    (mean, variance), (other_mean, other_variance) = (
        _moments(values[m], weights[m]) for m in (first, ~first)
    )
    pooled = (variance + other_variance) / 2
    return (mean - other_mean) / np.sqrt(pooled) if pooled > 0 else np.nan


def _contrasts(confound: Variable) -> Iterator[tuple[str | None, Array]]:
    if not confound.is_categorical:
        yield None, confound.values
    for code, level in enumerate(confound.levels[:1] if len(confound.levels) == 2 else confound.levels):
        yield level, confound.codes == code


def _imbalance(target: Array, column: Array, weights: Array) -> float:
    measure = standardised_difference if column.dtype == bool else pearson
    return measure(target, column, weights)


def _moments(values: Array, weights: Array) -> tuple[float, float]:
    total = weights.sum()
    if total == 0:
        return np.nan, np.nan
    mean, pairs = weights @ values / total, total**2 - weights @ weights
    # Eq. 32, with the sum of the weights on top; as printed it would change with the weights' scale.
    return mean, total / pairs * (weights @ (values - mean) ** 2) if pairs > 0 else 0.0
