"""Scores of predicted classes: overall, by stratum, and the population AUC with the weights behind it.

The scores of predicted probabilities of classes: overall, by stratum and in the population.

Each probability is a contest of one class against the rest. Two classes make one, and several one each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, softmax

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Columns
from nipype_confound.evaluation import metrics
from nipype_confound.evaluation.metrics import Calibration, Key, Metric, Scores, Support, TestSet
from nipype_confound.models.weights import density_weights
from nipype_confound.numerics import logistic_regression, mean, ratio, sums_by
from nipype_confound.options.table import WeightOptions

MOST_WEIGHT = 5.0
"""Where a class is rarer than one part in this of its overall share, the population is thinned."""


class ClassWeights:
    """P(y) / P(y | c), times the share of the population that is kept at c.

    Where one class is almost absent, a few subjects would stand for many and still not balance the
    confounds. All classes are thinned alike there, down to nothing at a level that lacks one.
    """

    def __init__(self, subjects: Cohort) -> None:
        self._subjects, self._spline_df = subjects, 3 if len(subjects) >= 50 else 1
        self._counts = np.bincount(subjects.target.codes, minlength=len(subjects.target.levels))
        most_products = min(self._counts.min(), 100) // 10
        self._design = Columns(subjects.confounds, self._spline_df, most_products).of(subjects.confounds)

    def of(self, classes: Array, weights: Array) -> Array:
        """For each labelling's `classes`, or refitted to each draw's `weights`."""
        if self._subjects.population is not None:
            return density_weights(self._subjects, classes, WeightOptions(), self._spline_df)
        inverse, kept = self._thinned(classes, weights)
        return kept * sum(part * (classes == code) for code, part in enumerate(inverse))

    def support(self) -> Support:
        classes = self._subjects.target.values[None].astype(float)
        if self._subjects.population is None:
            return Support(float(self._thinned(classes, np.ones_like(classes))[1].mean()), True)
        # A table's population is never thinned. The weight above the limit is the part that few stand for.
        return Support(
            float(np.minimum(self.of(classes, np.ones_like(classes)), 2 * MOST_WEIGHT).mean()), False
        )

    def _thinned(self, classes: Array, weights: Array) -> tuple[Array, Array]:
        """The weight that a subject would have in each class (class, row, subject), and the share kept."""
        members = [1.0 * (classes == code) for code in range(len(self._counts))]
        shares = np.array([mean(part, weights) for part in members])[:, :, None]
        inverse = shares / softmax(self._log_odds(members, weights), axis=0)
        kept = np.minimum(MOST_WEIGHT / inverse.max(axis=0), 1) * (
            self._counts.all() and not self._is_separated
        )
        for confound in (confound for confound in self._subjects.confounds if confound.is_categorical):
            has_all = np.all([sums_by(confound.codes, part) > 0 for part in members], axis=0)
            kept *= has_all[:, confound.codes]
        return inverse, kept

    def _log_odds(self, members: list[Array], weights: Array) -> Array:
        """A multinomial logistic regression, fitted as each class against the largest."""
        largest = members[self._counts.argmax()]
        log_odds = np.zeros((len(members), max(len(largest), len(weights)), len(self._design)))
        for code, part in enumerate(members):
            if part is not largest:
                log_odds[code] = _refitted(self._design, part, part + largest, weights) @ self._design.T
        return np.clip(log_odds, -30, 30)

    @cached_property
    def _is_separated(self) -> bool:
        """Whether the confounds determine the class, as when all the patients are older than any control."""
        codes = self._subjects.target.codes
        members = [1.0 * (codes == code)[None] for code in range(len(self._counts))]
        return bool(np.all(self._log_odds(members, np.ones((1, len(codes))))[:, 0].argmax(axis=0) == codes))


def _refitted(design: Array, outcome: Array, among: Array, weights: Array) -> Array:
    """(rows, k): a logistic regression for each labelling, or one Newton step from it for each draw."""
    coefficients = logistic_regression(design[None], outcome, among)
    if len(weights) == 1 and not np.ptp(weights):
        return coefficients
    fitted = expit(design @ coefficients[0])
    hessian = (design.T * (among[0] * fitted * (1 - fitted))) @ design + 1e-3 * np.eye(design.shape[1])
    influence = np.linalg.solve(hessian, design.T * (among[0] * (outcome[0] - fitted)))
    return coefficients + (weights / weights.mean(axis=1, keepdims=True) - 1) @ influence.T


@dataclass(frozen=True, eq=False)
class Contest:
    is_member: Array
    probability: Array
    ranked: Array
    blocks: Array


@dataclass(frozen=True, eq=False)
class Decisions:
    """What the formulas of `metrics` take for classes."""

    observed: Array
    right: Array
    weights: Array
    contests: Sequence[Contest]
    all_errors: Array
    """The weight of the wrong decisions in the whole test set."""

    @property
    def brier(self) -> Array:
        """Half the sum over all classes, which for two is the usual score."""
        total = sum(mean((c.probability - c.is_member) ** 2, self.weights) for c in self.contests)
        return np.asarray(total) / min(len(self.contests), 2)

    @cached_property
    def recalls(self) -> Array:
        """(class, row): the share of each class that is called right."""
        classes = (1.0 * (self.observed == code) for code in range(max(len(self.contests), 2)))
        return np.array(
            [ratio(mean(self.right * part, self.weights), mean(part, self.weights)) for part in classes]
        )

    @property
    def blame(self) -> Array:
        return ratio(((1 - self.right) * self.weights).sum(axis=1), self.all_errors)

    @property
    def calibrations(self) -> list[Calibration]:
        return [
            Calibration(c.is_member, logit(np.clip(c.probability, 1e-6, 1 - 1e-6)), self.weights)
            for c in self.contests
        ]


class ClassScoring:
    """`call` gives the codes of the classes that some predictions call."""

    def __init__(self, test: TestSet, scored: Sequence[Metric], call: Callable[[Array], Array]) -> None:
        self._test, self._metrics, self._call = test, scored, call
        self._target, self._levels = test.cohort.target.values.astype(float), test.cohort.target.levels
        self._by_level = [metric for metric in scored if metric.has_population_form]
        self._towards_population = ClassWeights(test.subjects)

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed = self._target[sources]
        right, contests = 1.0 * (self._call(predicted) == observed), self._contests(observed, predicted)
        sampled = Decisions(observed, right, weights, contests, ((1 - right) * weights).sum(axis=1))
        population = replace(sampled, weights=weights * self._towards_population.of(observed, weights))
        views = [(metric, sampled) for metric in self._by_level]
        views += [(metric.in_population, population) for metric in self._by_level]
        views += [(metric, sampled) for metric in self._metrics if metric not in self._by_level]
        return {Key(metric.name): metric.formula(view) for metric, view in views}

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed, scores = self._target[sources], {}
        right = 1.0 * (self._call(predicted) == observed)
        all_errors = ((1 - right) * weights).sum(axis=1)
        by_class = [weights * (observed == code) for code in range(len(self._levels))]
        for confound in self._test.strata:
            counts = [sums_by(confound.codes, part, len(confound.levels)) for part in by_class]
            for code, level in enumerate(confound.levels):
                for name, count in zip(self._levels, counts, strict=True):
                    scores[Key(metrics.COUNT.name, confound.name, level, name)] = count[:, code]
                if (rows := np.flatnonzero(confound.codes == code)).size:
                    contests = self._contests(observed[:, rows], predicted[:, rows], rows)
                    within = Decisions(
                        observed[:, rows], right[:, rows], weights[:, rows], contests, all_errors
                    )
                    for metric in (*self._by_level, metrics.SHARE_OF_ERRORS):
                        scores[Key(metric.name, confound.name, level)] = metric.formula(within)
        return scores

    def confusion(self, predicted: Array) -> Array:
        counts = np.zeros((len(self._levels), len(self._levels)), int)
        np.add.at(counts, (self._test.subjects.target.codes, self._call(predicted[None])[0]), 1)
        return counts

    def support(self) -> Support:
        return self._towards_population.support()

    def _contests(self, observed: Array, predicted: Array, stratum: Array | None = None) -> list[Contest]:
        probabilities, contests = np.moveaxis(np.atleast_3d(predicted), 2, 0), []
        for code, probability in enumerate(probabilities, len(self._levels) - len(probabilities)):
            is_member = 1.0 * (observed == code)
            contests.append(
                Contest(is_member, probability, *self._test.folds.comparable(is_member, probability, stratum))
            )
        return contests
