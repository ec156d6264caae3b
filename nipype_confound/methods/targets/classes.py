"""A target of two classes, such as patients and controls."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, log_expit

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.decisions import ClassScoring
from nipype_confound.methods.evidence.scoring import Scoring, TestSet
from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.remedies.output import ScoreCorrection, calibrate
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import Terms
from nipype_confound.methods.targets.base import ScoredTarget

_RARE = 0.25


class TwoClasses(ScoredTarget):
    """The values 0 and 1 stand for the levels (negative, positive). A prediction is the probability of 1."""

    noun = "two classes"
    headline = ranking = metrics.AUC
    population_method = "weighting"
    gives_probabilities = True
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
        return ClassScoring(test)

    def limiting_units(self, units: Array) -> int:
        return min(
            (len(np.unique(units[self.values == value])) for value in np.unique(self.values)), default=0
        )

    def regressed(self, design: Array, new_design: Array) -> Array:
        if not design.size:
            return np.full(len(new_design), self.values.mean())
        ours, theirs = (np.column_stack([np.full(len(part), 100.0), part]) for part in (design, new_design))
        # The ridge tames small levels, and the long first column keeps it off the intercept.
        return expit(theirs @ logistic_regression(ours[None], self.values[None], ridge=1.0)[0])

    def rare_level(self) -> tuple[str, float] | None:
        shares = np.bincount(self.codes, minlength=2) / len(self.codes)
        return (self.levels[shares.argmin()], float(shares.min())) if shares.min() < _RARE else None

    def lone_levels(self, confound: Variable) -> list[str]:
        present = (np.unique(self.values[confound.codes == code]) for code in range(len(confound.levels)))
        return [level for level, classes in zip(confound.levels, present, strict=True) if len(classes) == 1]

    @property
    def contrast(self) -> tuple[str, ...]:
        return self.levels[::-1]
