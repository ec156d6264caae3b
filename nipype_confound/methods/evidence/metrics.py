"""Scores of a test set, overall, by stratum (Rao Eq. 35-43) and for the population.

Every argument is (rows or 1, subjects). A row is a shuffle of the targets or a bootstrap draw of the
weights, so that estimates, null distributions and intervals all come from the same code.
NaN marks a score that is undefined for a row, such as the error of an empty cell.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nipype_confound.methods.numerics.regression import least_squares, stacked_design
from nipype_confound.methods.remedies.weighting import density_weights
from nipype_confound.methods.sample.cohort import Array, Cohort, Variable
from nipype_confound.methods.sample.encoding import Encoding
from nipype_confound.options.analysis import WeightOptions

_CLASS_GAINS = ("auc", "balanced_accuracy", "sensitivity", "specificity")
HIGHER_IS_BETTER = {"r", *_CLASS_GAINS, *(f"population_{name}" for name in _CLASS_GAINS)}
WITHOUT_DIRECTION = {"n", "difference_mse", "signed_difference_mse", "share_of_errors"}


class Key(NamedTuple):
    """A metric and the stratum that it describes; None stands for all subjects."""

    metric: str
    confound: str | None = None
    level: str | None = None
    target_range: str | None = None


@dataclass(frozen=True, eq=False)
class TestSet:
    """Who is scored, and how they are stratified."""

    __test__ = False

    subjects: Cohort
    strata: tuple[Variable, ...]
    """The confounds, with the continuous ones binned."""
    median: float
    """Where the target is cut into a low and a high range (Eq. 36, 41)."""
    folds: Array
    """Codes of the model that predicted each subject. Each model leans towards its own training mean,
    and so away from its test subjects', so ranks and correlations are compared only within a fold."""

    def score(self, observed: Array, predicted: Array, weights: Array) -> dict[Key, Array]:
        return self.subjects.target.scores(self, observed, predicted, weights)


def ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)


def mean_of_defined(values: Array, weights: Array | float = 1.0, axis: int = 0) -> Array:
    """A weighted mean that skips NaN, and is NaN only if nothing is left."""
    weights = weights * ~np.isnan(values)
    return ratio((np.nan_to_num(values) * weights).sum(axis=axis), weights.sum(axis=axis))


def auc(classes: Array, scores: Array, weights: Array, folds: Array | None = None) -> Array:
    """The weighted chance that a positive outscores a negative of the same fold; ties count half.

    Where no fold has both classes, all pairs are compared.
    """
    folds = np.zeros(scores.shape[1], int) if folds is None else np.unique(folds, return_inverse=True)[1]
    positive, negative = weights * classes, weights * (1 - classes)
    wins, pairs = np.zeros((2, max(len(positive), len(scores))))
    for fold in range(folds.max() + 1):
        rows = folds == fold
        wins += _wins(positive[:, rows], negative[:, rows], scores[:, rows])
        pairs += positive[:, rows].sum(axis=1) * negative[:, rows].sum(axis=1)
    within = ratio(wins, pairs)
    return (
        within
        if pairs.all() or not folds.any()
        else np.where(pairs > 0, within, auc(classes, scores, weights))
    )


def _wins(positive: Array, negative: Array, scores: Array) -> Array:
    order = np.argsort(scores, axis=1)
    positive, negative, scores = (
        np.take_along_axis(part, order, axis=1) for part in (positive, negative, scores)
    )
    through = np.cumsum(negative, axis=1)
    starts = np.diff(scores, axis=1, prepend=-np.inf) > 0
    below = np.maximum.accumulate(np.where(starts, through - negative, 0), axis=1)
    ends = np.where(np.roll(starts, -1, axis=1), through, np.inf)
    up_to = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    return (positive * (below + up_to)).sum(axis=1) / 2


def correlation_within(observed: Array, predicted: Array, weights: Array, folds: Array) -> Array:
    """Pearson's r, averaged by size over the folds of three or more; over everyone if none is."""
    sets = [folds == fold for fold in np.flatnonzero(np.bincount(folds) >= 3)] or [folds >= 0]
    values = []
    for rows in sets:
        first, second, used = observed[:, rows], predicted[:, rows], weights[:, rows]
        spreads = np.sqrt(_covariance(first, first, used) * _covariance(second, second, used))
        varies = (np.ptp(first, axis=1) > 0) & (np.ptp(second, axis=1) > 0)
        values.append(_covariance(first, second, used) / np.where(varies, spreads, np.inf))
    return np.average(values, axis=0, weights=[rows.sum() for rows in sets])


def _spline_df(subjects: Cohort) -> int:
    """Population metrics allow a curved effect of a number, if there are the subjects to fit one."""
    return 3 if len(subjects) >= 50 else 1


def _population_weights(subjects: Cohort, classes: Array) -> Array:
    """A level with only one class cannot be balanced by any weights, and is left out."""
    weights = density_weights(subjects, classes, WeightOptions(), _spline_df(subjects))
    for confound in (confound for confound in subjects.confounds if confound.is_categorical):
        if subjects.population is None:
            cells = np.eye(len(confound.levels))[confound.codes]
            weights *= ((classes @ cells > 0) & ((1 - classes) @ cells > 0))[:, confound.codes]
    return weights


def population_mse(subjects: Cohort, observed: Array, errors: Array, weights: Array) -> Array:
    """The error to expect in the population, from a test set that may be biased.

    Errors are regressed on the target and the confounds. What is left over stays as it is, and the
    fitted part is averaged over the population: its table, or else the product of the marginals.
    """
    encoding, target = Encoding.fit(subjects.confounds, _spline_df(subjects)), subjects.target.values
    confounds, centre, scale = encoding.design(subjects.confounds), target.mean(), target.std() or 1
    left_over = target - centre - confounds @ least_squares(confounds[None], target[None] - centre)[0]
    if np.ptp(target) > 0 and left_over.std() < 1e-6 * scale:  # the confounds determine the target
        return np.full(max(len(errors), len(weights)), np.nan)
    design = stacked_design((observed - centre) / scale, confounds)
    coefficients = least_squares(design, errors, weights)
    by_target, by_confounds = coefficients[:, 1:2] * design[:, :, 1], coefficients[:, 2:] @ confounds.T
    unexplained = _mean((errors - coefficients[:, :1] - by_target - by_confounds) ** 2, weights)
    if subjects.population is None:
        spreads = _covariance(by_target, by_target, weights) + _covariance(
            by_confounds, by_confounds, weights
        )
        return unexplained + _mean(errors, weights) ** 2 + spreads
    population = subjects.population
    members = stacked_design(
        (population.target.values[None] - centre) / scale, encoding.design(population.confounds)
    )[0]
    return unexplained + ((coefficients @ (members.T @ members / len(members))) * coefficients).sum(axis=1)


def error_scores(test: TestSet, observed: Array, predicted: Array, weights: Array) -> dict[Key, Array]:
    errors = predicted - observed
    scores = {
        Key("mse"): _mean(errors**2, weights),
        Key("population_mse"): population_mse(test.subjects, observed, errors, weights),
        Key("mae"): _mean(np.abs(errors), weights),
        Key("r"): correlation_within(observed, predicted, weights, test.folds),
    }
    ranges = {"low": weights * (observed <= test.median), "high": weights * (observed > test.median)}
    balanced, differences = [], []
    for confound in test.strata:
        cells = (confound.codes[:, None] == np.arange(len(confound.levels))).astype(float)
        counts = np.array([part @ cells for part in ranges.values()])  # range, row, level
        mses = ratio(np.array([(part * errors**2) @ cells for part in ranges.values()]), counts)
        gaps = mses[..., :, None] - mses[..., None, :] + np.diag(np.full(len(confound.levels), np.nan))
        sizes = counts.sum(axis=2)
        balanced.append(mean_of_defined(mean_of_defined(mses, axis=2), sizes))  # Eq. 37, 38
        differences.append(
            mean_of_defined(mean_of_defined(np.abs(gaps).reshape(*sizes.shape, -1), axis=2), sizes)
        )  # Eq. 40
        scores[Key("balanced_mse", confound.name)], scores[Key("difference_mse", confound.name)] = (
            balanced[-1],
            differences[-1],
        )
        signed = mean_of_defined(gaps, axis=3)  # Eq. 39: a level against the mean of the others
        for code, level in enumerate(confound.levels):
            scores[Key("mse", confound.name, level)] = mean_of_defined(mses[..., code], counts[..., code])
            for index, name in enumerate(ranges):
                for metric, values in (("n", counts), ("mse", mses), ("signed_difference_mse", signed)):
                    scores[Key(metric, confound.name, level, name)] = values[index, :, code]
    scores[Key("balanced_mse")] = mean_of_defined(np.array(balanced))
    scores[Key("difference_mse")] = mean_of_defined(np.array(differences))
    return scores


def class_scores(test: TestSet, classes: Array, probability: Array, weights: Array) -> dict[Key, Array]:
    scores = {
        Key(name): values
        for name, values in _class_metrics(classes, probability, weights, test.folds).items()
    }
    as_population = weights * _population_weights(test.subjects, classes)
    for name, values in _class_metrics(classes, probability, as_population, test.folds).items():
        scores[Key(f"population_{name}")] = values
    wrong = weights * ((probability >= 0.5) != classes)
    for confound in test.strata:
        for code, level in enumerate(confound.levels):
            rows = confound.codes == code
            for value, name in enumerate(test.subjects.target.levels):
                scores[Key("n", confound.name, level, name)] = (weights * (classes == value))[:, rows].sum(
                    axis=1
                )
            if rows.any():
                within = _class_metrics(
                    classes[:, rows], probability[:, rows], weights[:, rows], test.folds[rows]
                )
                within["share_of_errors"] = ratio(wrong[:, rows].sum(axis=1), wrong.sum(axis=1))
                scores.update({Key(name, confound.name, level): values for name, values in within.items()})
    return scores


def _class_metrics(classes: Array, probability: Array, weights: Array, folds: Array) -> dict[str, Array]:
    sensitivity = _mean(probability >= 0.5, weights * classes)
    specificity = _mean(probability < 0.5, weights * (1 - classes))
    return {
        "auc": auc(classes, probability, weights, folds),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "brier": _mean((probability - classes) ** 2, weights),
    }


def _mean(values: Array, weights: Array) -> Array:
    return ratio((values * weights).sum(axis=1), weights.sum(axis=1))


def _covariance(first: Array, second: Array, weights: Array) -> Array:
    return _mean(
        (first - _mean(first, weights)[:, None]) * (second - _mean(second, weights)[:, None]), weights
    )
