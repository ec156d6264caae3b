"""A target of two classes, such as patients and controls."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_expit

from nipype_confound.methods.evidence.metrics import Key, TestSet, class_scores
from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.remedies.output import ScoreCorrection, calibrate
from nipype_confound.methods.sample.cohort import Array, Target
from nipype_confound.methods.sample.encoding import Terms


class TwoClasses(Target):
    """The values 0 and 1 stand for the levels (negative, positive). A prediction is the probability of 1."""

    noun = "two classes"
    headlines = ("population_auc", "population_brier")  # a test set of one class has no AUC
    has_two_classes = True

    def log_density(self, terms: Terms, targets: Array, new_terms: Terms, new_targets: Array) -> Array:
        log_odds = logistic_regression(terms.columns[None], targets) @ new_terms.columns.T
        return log_expit((2 * new_targets - 1) * log_odds)

    def calibrated(
        self,
        correction: ScoreCorrection,
        held_out: Callable[[], Array],
        targets: Array,
        weights: Array | None,
    ) -> ScoreCorrection:
        slope, intercept = calibrate(held_out(), targets, weights)
        return ScoreCorrection(correction.offsets, slope, intercept, logistic=True)

    def spread(self, predicted: Array, model_spread: Array) -> Array:
        return np.sqrt(predicted * (1 - predicted))

    def decisions(self, predicted: Array, threshold: float) -> dict[str, Array]:
        return {"predicted_class": np.array(self.levels)[(predicted >= threshold).astype(int)]}

    def scores(self, test: TestSet, observed: Array, predicted: Array, weights: Array) -> dict[Key, Array]:
        return class_scores(test, observed, predicted, weights)
