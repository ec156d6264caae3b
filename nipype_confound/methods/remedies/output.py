"""From a model's score to its prediction: the offset correction, then probabilities for classes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from nipype_confound.methods.numerics.regression import (
    least_squares,
    logistic_regression,
    stacked_design,
    standardised,
)
from nipype_confound.methods.sample.cohort import Array


@dataclass(frozen=True, eq=False)
class ScoreCorrection:
    """``intercept + slope * (score - offsets . confounds)``, with one row for each labelling."""

    offsets: Array
    slope: Array
    intercept: Array
    logistic: bool

    def apply(self, scores: Array, design: Array) -> Array:
        values = self.intercept[:, None] + self.slope[:, None] * (scores - self.offsets @ design.T)
        return expit(values) if self.logistic else values

    @classmethod
    def identity(cls, n_labellings: int, n_columns: int) -> "ScoreCorrection":
        return cls(np.zeros((n_labellings, n_columns)), np.ones(n_labellings), np.zeros(n_labellings), False)


def offset_correction(
    held_out: Array, targets: Array, design: Array, offset_share: float = 0.7, slope_share: float = 0.5
) -> ScoreCorrection:
    """Take off the confounds' effect on the score, and rescale what is left to suit the population.

    Held-out scores are regressed on the target and the confounds together. By Rao Eq. 13 that
    relation is the same in the sample as in the population, so a biased sample can tell it. Both
    corrections are estimates from few subjects, and going only part of the way gives smaller errors.
    """
    regressors = stacked_design(standardised(targets), design)
    coefficients = least_squares(regressors, held_out)
    residuals = held_out - (regressors @ coefficients[:, :, None])[:, :, 0]
    noise = (residuals**2).sum(axis=1) / max(len(design) - regressors.shape[2], 1)
    by_target, offsets = coefficients[:, 1], coefficients[:, 2:]
    remaining = ((1 - offset_share) * offsets @ design.T).var(axis=1)
    # The slope of the target on the corrected score, were target and confounds unrelated.
    best_slope = by_target * targets.std(axis=1) / np.maximum(by_target**2 + remaining + noise, 1e-300)
    slope = 1 + slope_share * (np.clip(best_slope, 0.5, 1.5) - 1)
    return ScoreCorrection(offset_share * offsets, slope, (1 - slope) * targets.mean(axis=1), logistic=False)


def calibrate(held_out: Array, classes: Array, weights: Array | None) -> tuple[Array, Array]:
    """Platt's slope and intercept. The slope stays positive, so that the subjects' order is kept."""
    weights = np.ones(classes.shape) if weights is None else weights
    positives = (weights * classes).sum(axis=1, keepdims=True)
    negatives = weights.sum(axis=1, keepdims=True) - positives
    softened = np.where(classes == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre = np.average(held_out, axis=1, weights=weights)
    design = stacked_design(held_out - centre[:, None], np.empty((classes.shape[1], 0)))
    # A score is on the classes' own scale of 0 to 1, where the ridge only tames a model with no signal.
    intercept, slope = logistic_regression(design, softened, weights, ridge=0.02).T
    base_rate = logit(np.average(softened, axis=1, weights=weights))
    intercept, slope = np.where(slope > 0.1, intercept, base_rate), np.maximum(slope, 0.1)
    return slope, intercept - slope * centre


def to_score_range(predicted: Array, score_range: tuple[float, ...], round_scores: bool) -> Array:
    """Round and clip, as Rao et al. did for the MMSE."""
    predicted = np.round(predicted) if round_scores else predicted
    return np.clip(predicted, score_range[0], score_range[1]) if score_range else predicted
