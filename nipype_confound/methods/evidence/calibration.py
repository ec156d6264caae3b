"""Regressions of the target on its predictions, which ideally give a slope of 1 through 0."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from nipype_confound.methods.evidence.averages import mean
from nipype_confound.methods.numerics.regression import standardised
from nipype_confound.methods.sample.cohort import Array

_TOLERANCE = 1e-4
"""Newton's method squares its error, so a last step of this size leaves one of about 1e-8."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Logistic, on the predicted log odds. All are (rows or 1, subjects).

    Each fit is unweighted, and a draw takes one weighted step from it.
    """

    classes: Array
    log_odds: Array
    weights: Array

    @property
    def slope(self) -> Array:
        """NaN where the classes' predictions do not overlap, since the likelihood then has no maximum."""
        ends = [np.where(self.classes == value, self.log_odds, np.nan) for value in (0, 1)]
        lows, highs = (np.array([end.reduce(part, axis=1) for part in ends]) for end in (np.fmin, np.fmax))
        overlaps = (highs > lows[::-1] + 1e-9).all(axis=0)
        column, coefficients = standardised(self.log_odds), np.zeros((2, len(overlaps)))
        for _ in range(50):
            fitted = expit(coefficients[0, :, None] + coefficients[1, :, None] * column)
            residuals, spread = self.classes - fitted, fitted * (1 - fitted) + 1e-12
            centre = mean(column, spread)
            centred = column - centre[:, None]
            information = np.einsum("bn,bn,bn->b", centred, centred, spread) + 1e-12
            turn = np.einsum("bn,bn->b", centred, residuals) / information
            step = overlaps * np.array([residuals.sum(axis=1) / spread.sum(axis=1) - centre * turn, turn])
            if np.abs(step).max() < _TOLERANCE:
                break
            coefficients += step / np.maximum(np.abs(step).max(axis=0) / 2, 1)
        slope = coefficients[1] + mean(centred * residuals, self.weights) * column.shape[1] / information
        return slope / np.where(overlaps, self.log_odds.std(axis=1), np.nan)

    @property
    def intercept(self) -> Array:
        """With the slope held at 1: the shift in log odds that makes the mean probability right."""
        has_both = np.ptp(self.classes, axis=1) > 0
        shift = np.zeros(len(has_both))
        for _ in range(50):
            fitted = expit(self.log_odds + shift[:, None])
            residuals, information = self.classes - fitted, (fitted * (1 - fitted)).mean(axis=1)
            step = has_both * residuals.mean(axis=1) / information
            if np.abs(step).max() < _TOLERANCE:
                break
            shift += np.clip(step, -1, 1)
        return np.where(has_both, shift + mean(residuals, self.weights) / information, np.nan)


@dataclass(frozen=True, eq=False)
class LinearCalibration:
    """Of a score. All are (rows or 1, subjects)."""

    observed: Array
    predicted: Array
    weights: Array

    @property
    def calibrations(self) -> list["LinearCalibration"]:
        """Classes have one for each probability."""
        return [self]

    @property
    def slope(self) -> Array:
        """NaN for constant predictions."""
        centred = self.predicted - mean(self.predicted, self.weights)[:, None]
        spread = np.where(np.ptp(self.predicted, axis=1) > 0, mean(centred**2, self.weights), np.nan)
        return mean(centred * self.observed, self.weights) / spread

    @property
    def mean_error(self) -> Array:
        return mean(self.predicted - self.observed, self.weights)
