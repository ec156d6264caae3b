"""The scale on which a site shifts a prediction: the score's own, or the log odds of classes."""

from typing import ClassVar

import numpy as np
from scipy.special import expit, logit, softmax

from nipype_confound.methods.sample.cohort import Array, Target

_SUREST = 1e-9


class Scale:
    """A score. Positions on a scale are (subjects, dimensions)."""

    has_slope: ClassVar[bool] = True

    def positions(self, predicted: Array) -> Array:
        return predicted[:, None]

    def predictions(self, positions: Array, doubt: Array) -> Array:
        """The reverse, where each subject's position is uncertain by the variance `doubt`."""
        return positions[:, 0]

    def anchors(self, positions: Array, target: Target) -> Array:
        """What `aims` must know of the training sample."""
        return np.empty((0, 1))

    def aims(self, targets: Array, anchors: Array) -> Array:
        """Where subjects with these targets lie on average, at a site that shifts nothing."""
        return targets[:, None]


class LogOdds(Scale):
    """Two classes. A subject is compared with the training subjects of the same class.

    The mix of classes among the local subjects then moves nothing, and they may all be controls.
    """

    has_slope = False

    def positions(self, predicted: Array) -> Array:
        return logit(np.clip(predicted, _SUREST, 1 - _SUREST))[:, None]

    def predictions(self, positions: Array, doubt: Array) -> Array:
        return expit(_moderated(positions, doubt))[:, 0]

    def anchors(self, positions: Array, target: Target) -> Array:
        members = (target.codes == code for code in range(len(target.levels)))
        return np.array([positions[rows if rows.any() else ~rows].mean(axis=0) for rows in members])

    def aims(self, targets: Array, anchors: Array) -> Array:
        return anchors[targets.astype(np.intp)]


class CentredLogs(LogOdds):
    """Several classes: each log probability, less the mean of them all."""

    def positions(self, predicted: Array) -> Array:
        logs = np.log(np.maximum(predicted, _SUREST))
        return logs - logs.mean(axis=1, keepdims=True)

    def predictions(self, positions: Array, doubt: Array) -> Array:
        return softmax(_moderated(positions, 2 * doubt), axis=1)  # log odds are differences of two


def scale_of(target: Target) -> Scale:
    if not target.is_categorical:
        return Scale()
    return LogOdds() if target.has_two_classes else CentredLogs()


def _moderated(log_odds: Array, variance: Array) -> Array:
    """The log odds of the mean probability, by the probit approximation."""
    return log_odds / np.sqrt(1 + np.pi * variance[:, None] / 8)
