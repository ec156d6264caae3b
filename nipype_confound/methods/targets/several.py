"""A target of three or more classes, such as autism, Asperger's and controls."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_expit, log_softmax

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.decisions import ClassScoring
from nipype_confound.methods.evidence.scoring import Scoring, TestSet
from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.remedies.output import ScoreCorrection, calibrate_together
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.encoding import Terms
from nipype_confound.methods.targets.categories import Classes

_SCORED = (metrics.AUC, metrics.BALANCED_ACCURACY, metrics.BRIER, metrics.CALIBRATION_SLOPE)


class SeveralClasses(Classes):
    """The values are positions in `levels`. A prediction is a probability for each class, along a last axis.

    A model learns each class against the rest, and a softmax of those scores gives the probabilities.
    """

    noun = "several classes"

    @property
    def output_levels(self) -> tuple[str, ...]:
        return self.levels

    def coded(self, targets: Array) -> Array:
        return (targets[:, None] == np.arange(len(self.levels))[:, None]).astype(float)

    def decoded(self, outputs: Array) -> Array:
        shape = len(outputs) // len(self.levels), len(self.levels), outputs.shape[1]
        probabilities = np.maximum(outputs.reshape(shape).mT, 1e-300)
        return probabilities / probabilities.sum(axis=2, keepdims=True)

    def log_density(self, terms: Terms, targets: Array, new_terms: Terms, new_targets: Array) -> Array:
        """By a logistic regression of each class against the rest, scaled to add up to 1."""
        coefficients = logistic_regression(terms.columns[None], self._rows(targets))
        each = log_expit(coefficients @ new_terms.columns.T).reshape(len(targets), len(self.levels), -1)
        return np.take_along_axis(log_softmax(each, axis=1), new_targets[:, None].astype(np.intp), axis=1)[
            :, 0
        ]

    def calibrated(
        self,
        correction: ScoreCorrection,
        held_out: Callable[[], Array],
        targets: Array,
        weights: Array | None,
    ) -> ScoreCorrection:
        classes = self.coded(targets)
        slope, intercept = calibrate_together(held_out().reshape(classes.shape), classes, weights)
        n_classes = len(self.levels)
        return replace(correction, slope=slope.ravel(), intercept=intercept.ravel(), n_classes=n_classes)

    def spread(self, predicted: Array, model_spread: Array) -> Array:
        return np.full(len(predicted), np.nan)

    def table_columns(self, predicted: Array, spread: Array) -> dict[str, Any]:
        """``predicted`` is the position of the likeliest class."""
        likeliest = predicted.argmax(axis=1)
        return {
            "predicted": likeliest.astype(float),
            "predicted_sd": spread,
            "predicted_class": np.array(self.levels, dtype=object)[likeliest],
            **dict(zip(self._probability_columns, predicted.T, strict=True)),
        }

    def predictions_in(self, rows: pd.DataFrame) -> Array:
        return rows[self._probability_columns].to_numpy()

    def scoring(self, test: TestSet) -> Scoring:
        return ClassScoring(test, _SCORED, lambda predicted: predicted.argmax(axis=-1))

    def regressed(self, design: Array, new_design: Array) -> Array:
        each = self._against_the_rest(design, new_design)
        return each / each.sum(axis=1, keepdims=True)

    @property
    def contrast(self) -> tuple[str, ...]:
        return self.levels

    @property
    def _probability_columns(self) -> list[str]:
        return [f"probability_{level}" for level in self.levels]

    def _rows(self, targets: Array) -> Array:
        return self.coded(targets).reshape(-1, targets.shape[1])
