"""A target of two classes, such as patients and controls."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_expit

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.decisions import ClassScoring
from nipype_confound.methods.evidence.scoring import Scoring, TestSet
from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.remedies.output import ScoreCorrection, calibrate
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.encoding import Terms
from nipype_confound.methods.targets.categories import Classes

_SCORED = (
    metrics.AUC,
    metrics.BALANCED_ACCURACY,
    metrics.SENSITIVITY,
    metrics.SPECIFICITY,
    metrics.BRIER,
    metrics.CALIBRATION_SLOPE,
    metrics.CALIBRATION_INTERCEPT,
)


class TwoClasses(Classes):
    """The values 0 and 1 stand for the levels (negative, positive). A prediction is the probability of 1."""

    noun = "two classes"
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

    def scoring(self, test: TestSet) -> Scoring:
        return ClassScoring(test, _SCORED, lambda predicted: (predicted >= test.cuts).astype(int))

    def regressed(self, design: Array, new_design: Array) -> Array:
        return self._against_the_rest(design, new_design)[:, 0]

    @property
    def contrast(self) -> tuple[str, ...]:
        return self.levels[::-1]
