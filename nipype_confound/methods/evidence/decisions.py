"""The scores of predicted probabilities of two classes: overall, by stratum and in the population."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.calibration import Calibration
from nipype_confound.methods.evidence.columns import Columns
from nipype_confound.methods.evidence.metrics import Key, Scores
from nipype_confound.methods.evidence.ranking import ratio, sums_by
from nipype_confound.methods.evidence.scoring import Support, TestSet, mean
from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.remedies.weighting import density_weights
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.options.analysis import WeightOptions

_OVERALL = (metrics.AUC, metrics.BALANCED_ACCURACY, metrics.SENSITIVITY, metrics.SPECIFICITY, metrics.BRIER)
_CALIBRATION = (metrics.CALIBRATION_SLOPE, metrics.CALIBRATION_INTERCEPT)
MOST_WEIGHT = 5.0
"""Where a class is rarer than one part in this of its overall share, the population is thinned."""


@dataclass(frozen=True, eq=False)
class Decisions:
    """What the formulas of `metrics` take for two classes."""

    observed: Array
    predicted: Array
    weights: Array
    right: Array
    ranked: Array
    blocks: Array
    all_errors: Array
    """The weight of the wrong decisions in the whole test set."""

    def mean(self, values: Array) -> Array:
        return mean(values, self.weights)

    @cached_property
    def recalls(self) -> Array:
        """(class, row): the share of each class that is called right."""
        classes = (1 - self.observed, self.observed)
        return np.array([ratio(self.mean(self.right * part), self.mean(part)) for part in classes])

    @property
    def blame(self) -> Array:
        return ratio(self.mean(1.0 - self.right) * self.weights.sum(axis=1), self.all_errors)


class ClassScoring:
    def __init__(self, test: TestSet) -> None:
        self._test, self._target, subjects = test, test.cohort.target.values.astype(float), test.subjects
        self._spline_df = 3 if len(subjects) >= 50 else 1
        most_products = min(subjects.target.values.sum(), (1 - subjects.target.values).sum(), 100) // 10
        self._design = Columns(subjects.confounds, self._spline_df, int(most_products)).of(subjects.confounds)

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        sampled = self._decisions(self._target[sources], predicted, weights)
        population = replace(
            sampled, weights=weights * self._towards_population(sampled.observed, weights)[0]
        )
        calibration = Calibration(sampled.observed, logit(np.clip(predicted, 1e-6, 1 - 1e-6)), weights)
        return {
            **{Key(metric.name): metric.formula(sampled) for metric in _OVERALL},
            **{Key(metric.in_population.name): metric.formula(population) for metric in _OVERALL},
            **{Key(metric.name): metric.formula(calibration) for metric in _CALIBRATION},
        }

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        test, scores = self._test, {}
        everyone = self._decisions(self._target[sources], predicted, weights)
        by_class = [weights * (everyone.observed == value) for value in (0, 1)]
        for confound in test.strata:
            counts = [sums_by(confound.codes, part, len(confound.levels)) for part in by_class]
            for code, level in enumerate(confound.levels):
                for name, count in zip(test.cohort.target.levels, counts, strict=True):
                    scores[Key(metrics.COUNT.name, confound.name, level, name)] = count[:, code]
                if (rows := np.flatnonzero(confound.codes == code)).size:
                    parts = [
                        part[:, rows] for part in (everyone.observed, predicted, weights, everyone.right)
                    ]
                    ranked, blocks = test.folds.comparable(parts[0], parts[1], rows)
                    within = Decisions(
                        parts[0], parts[1], parts[2], parts[3], ranked, blocks, everyone.all_errors
                    )
                    for metric in (*_OVERALL, metrics.SHARE_OF_ERRORS):
                        scores[Key(metric.name, confound.name, level)] = metric.formula(within)
        return scores

    def support(self) -> Support:
        classes = self._target[self._test.rows][None]
        weights, kept = self._towards_population(classes, np.ones_like(classes))
        if self._test.cohort.population is None:
            return Support(float(kept.mean()), leaves_out_the_rest=True)
        # A table's population is never thinned. The weight above the limit is the part that few stand for.
        return Support(float(np.minimum(weights, 2 * MOST_WEIGHT).mean()), leaves_out_the_rest=False)

    def _decisions(self, classes: Array, predicted: Array, weights: Array) -> Decisions:
        right = 1.0 * ((predicted >= self._test.cuts) == classes)
        all_errors = mean(1 - right, weights) * weights.sum(axis=1)
        return Decisions(
            classes, predicted, weights, right, *self._test.folds.comparable(classes, predicted), all_errors
        )

    def _towards_population(self, classes: Array, weights: Array) -> tuple[Array, Array]:
        """Weights P(y) / P(y | c), times the share of the population that is kept at c; and that share.

        Where one class is almost absent, a few subjects would stand for many and still not balance the
        confounds. Both classes are thinned alike there, down to nothing at a level with one class.
        """
        subjects = self._test.subjects
        if subjects.population is not None:
            towards = density_weights(subjects, classes, WeightOptions(), self._spline_df)
            return towards, np.ones_like(towards)
        positive = expit(np.clip(_refitted(self._design, classes, weights) @ self._design.T, -30, 30))
        prevalence = np.clip(mean(classes, weights), 1e-12, 1 - 1e-12)[:, None]
        if_positive, if_negative = prevalence / positive, (1 - prevalence) / (1 - positive)
        kept = np.minimum(MOST_WEIGHT / np.maximum(if_positive, if_negative), 1)
        for confound in (confound for confound in subjects.confounds if confound.is_categorical):
            mixed = (sums_by(confound.codes, classes) > 0) & (sums_by(confound.codes, 1 - classes) > 0)
            kept *= mixed[:, confound.codes]
        if self._is_separated:
            kept *= 0
        return kept * np.where(classes == 1, if_positive, if_negative), kept

    @cached_property
    def _is_separated(self) -> bool:
        """Whether the confounds determine the class, as when all the patients are older than any control."""
        classes = self._target[self._test.rows]
        log_odds = self._design @ logistic_regression(self._design[None], classes[None])[0]
        return bool(np.all((log_odds > 0) == classes))


def _refitted(design: Array, classes: Array, weights: Array) -> Array:
    """(rows, k): a logistic regression for each labelling, or one Newton step from it for each draw."""
    coefficients = logistic_regression(design[None], classes)
    if len(weights) == 1 and not np.ptp(weights):
        return coefficients
    fitted = expit(design @ coefficients[0])
    hessian = (design.T * (fitted * (1 - fitted))) @ design + 1e-3 * np.eye(design.shape[1])
    influence = np.linalg.solve(hessian, design.T * (classes[0] - fitted))
    return coefficients + (weights / weights.mean(axis=1, keepdims=True) - 1) @ influence.T
