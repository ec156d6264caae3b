"""From a model's score to its prediction: offset and prior corrections, and calibration."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from scipy.special import expit, logit, softmax

from nipype_confound.data.cohort import Array
from nipype_confound.data.encoding import Terms
from nipype_confound.models.base import Part
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.regression import fit_gp
from nipype_confound.models.gp.ridges import ScoreLikelihood
from nipype_confound.numerics import least_squares_beside, logistic_regression, stacked_design, standardised

if TYPE_CHECKING:
    from nipype_confound.data.targets import Target


@dataclass(frozen=True, eq=False)
class ScoreCorrection:
    """``intercept + slope * (score - offsets . confounds)``, with one row for each permutation."""

    offsets: Array
    slope: Array
    intercept: Array
    logistic: bool
    n_classes: int = 1
    """With several, each permutation has a row for each class, and a softmax joins them."""

    def apply(self, scores: Array, design: Array) -> Array:
        """Correct scores (rows, subjects), given the confounds' design (subjects, columns)."""
        values = self.intercept[:, None] + self.slope[:, None] * (scores - self.offsets @ design.T)
        if self.n_classes > 1:
            by_class = values.reshape(len(values) // self.n_classes, self.n_classes, values.shape[1])
            return softmax(by_class, axis=1).reshape(values.shape)
        return expit(values) if self.logistic else values

    @classmethod
    def identity(cls, n_permutations: int, n_columns: int) -> "ScoreCorrection":
        """Return the correction that changes nothing."""
        return cls(
            np.zeros((n_permutations, n_columns)), np.ones(n_permutations), np.zeros(n_permutations), False
        )


class Correction(Part):
    """Turns a learner's scores into predictions. This one only calibrates the scores of classes."""

    uses_confounds: ClassVar[bool] = False

    def prepared(self, target: "Target", design: Array, population: tuple[Array, Array] | None) -> Self:
        """Return a copy for one training set.

        Parameters
        ----------
        target : Target
        design : ndarray of shape (subjects, columns)
            The confounds, measured from the population's mean; no columns unless it `uses_confounds`.
        population : tuple of ndarray, optional
            The targets and the design of the population's table.
        """
        ready = copy(self)
        ready._prepare(target, design, population)
        return ready

    def fit(
        self, held_out: Callable[[], Array], targets: Array, weights: Array | None, are_probabilities: bool
    ) -> tuple[ScoreCorrection, Array | None]:
        """Learn the correction for each permutation.

        Parameters
        ----------
        held_out : callable
            Gives the training subjects' held-out scores, a row for each output of each permutation.
        targets, weights : ndarray of shape (permutations, subjects)
        are_probabilities : bool
            Whether the learner's scores are that already.

        Returns
        -------
        correction : ScoreCorrection
        error_variance : ndarray or None
            For each permutation, where the correction knows it and the learner does not.
        """
        n_rows = len(targets) * (len(self._target.output_levels) or 1)
        identity = ScoreCorrection.identity(n_rows, 0)
        return identity if are_probabilities else self._target.calibrated(
            identity, held_out, targets, weights
        ), None

    def _prepare(self, target: "Target", design: Array, population: tuple[Array, Array] | None) -> None:
        self._target, self._design = target, design


class OffsetCorrection(Correction):
    """Take the confounds' effect off the score, by `offset_correction`."""

    options, uses_confounds = ("spline_df",), True

    def fit(
        self, held_out: Callable[[], Array], targets: Array, weights: Array | None, are_probabilities: bool
    ) -> tuple[ScoreCorrection, Array | None]:
        coded = self._target.coded(targets)
        rows = coded.reshape(-1, targets.shape[1])
        output = offset_correction(held_out(), rows, self._design, besides=other_classes(coded))
        offsets = output.offsets @ self._design.T
        return self._target.calibrated(output, lambda: held_out() - offsets, targets, weights), None


def offset_correction(
    held_out: Array,
    targets: Array,
    design: Array,
    offset_share: float = 0.7,
    slope_share: float = 0.5,
    besides: Array | None = None,
) -> ScoreCorrection:
    """Take off the confounds' effect on the score, and rescale what is left to suit the population.

    Held-out scores are regressed on the target and the confounds together. By Rao Eq. 13 that
    relation is the same in the sample as in the population, so a biased sample can tell it. Both
    corrections are estimates from few subjects, and going only part of the way gives smaller errors.
    `besides` (permutations, subjects, k) are further columns that describe the target.
    """
    own = standardised(targets)[:, None]
    own = own if besides is None else np.concatenate([own, besides.mT], axis=1)
    shared = np.column_stack([np.ones(len(design)), design])
    of_shared, of_own, residuals = least_squares_beside(shared, own, held_out)
    noise = (residuals**2).sum(axis=1) / max(len(design) - shared.shape[1] - own.shape[1], 1)
    by_target, offsets = of_own[:, 0], of_shared[:, 1:]
    remaining = ((1 - offset_share) * offsets @ design.T).var(axis=1)
    # The slope of the target on the corrected score, were target and confounds unrelated.
    best_slope = by_target * targets.std(axis=1) / np.maximum(by_target**2 + remaining + noise, 1e-300)
    slope = 1 + slope_share * (np.clip(best_slope, 0.5, 1.5) - 1)
    return ScoreCorrection(offset_share * offsets, slope, (1 - slope) * targets.mean(axis=1), logistic=False)


def other_classes(coded: Array) -> Array | None:
    """Return `offset_correction`'s ``besides``: one class's score depends on all the classes."""
    return np.repeat(coded, coded.shape[1], axis=0).mT if coded.shape[1] > 1 else None


def calibrate(held_out: Array, classes: Array, weights: Array | None) -> tuple[Array, Array]:
    """Fit Platt's slope and intercept. The slope stays positive, so that the subjects' order is kept."""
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


def calibrate_together(held_out: Array, classes: Array, weights: Array | None) -> tuple[Array, Array]:
    """Fit each class's slope and intercept, under which a softmax of the scores is most likely.

    The arrays are (permutations, classes, subjects). As in `calibrate`, the classes are softened, and
    the slopes stay positive. They must be free to differ: a class between two others, as MCI lies between
    controls and dementia, has a score that is mostly noise.
    """
    n_permutations, n_classes, n_subjects = classes.shape
    weights = np.ones((n_permutations, 1, n_subjects)) if weights is None else weights[:, None]
    doubt = (classes / ((weights * classes).sum(axis=2, keepdims=True) + n_classes)).sum(
        axis=1, keepdims=True
    )
    softened = classes * (1 - n_classes * doubt) + doubt
    centre = (weights * held_out).sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True)
    scores = held_out - centre
    # The parameters are the slopes and then the intercepts. Each has a column, which acts on one class.
    columns, owner = np.concatenate([scores, np.ones_like(scores)], axis=1), np.tile(np.arange(n_classes), 2)
    ridge, point = np.repeat([0.02, 1e-6], n_classes), np.zeros((n_permutations, 2 * n_classes))
    for _ in range(50):
        probability = softmax(point[:, :n_classes, None] * scores + point[:, n_classes:, None], axis=1)
        gradient = (weights * columns * (softened - probability)[:, owner]).sum(axis=2) - ridge * point
        shares = columns * probability[:, owner]
        hessian = (weights * shares) @ columns.mT * (owner[:, None] == owner) - (weights * shares) @ shares.mT
        step = np.linalg.solve(hessian + np.diag(ridge), gradient[:, :, None])[:, :, 0]
        size = np.abs(step).max(axis=1, keepdims=True)
        point += step / np.maximum(size / 2, 1)
        if size.max() < 1e-7:
            break
    slope, intercept = np.maximum(point[:, :n_classes], 0.1), point[:, n_classes:]
    for _ in range(20):  # where a slope was raised, bring each class's mean probability back to its share
        expected = weights * softmax(slope[:, :, None] * scores + intercept[:, :, None], axis=1)
        intercept = intercept + np.log((weights * softened).sum(axis=2) / expected.sum(axis=2))
    return slope, intercept - slope * centre[:, :, 0]


_HALF_TRUSTED = 60
"""A slope is an estimate, and with few subjects going part of the way gives smaller errors. With this many,
it goes half way."""


class PriorCorrection(Correction):
    """Take the confounds' effect off the score, and put the population's prior in the sample's place.

    Without a table of the population, the effect is shrunk by how clear it is. With one it is taken off
    whole, since what was left would count the population's association twice.
    """

    options, uses_confounds = ("spline_df",), True

    def fit(
        self, held_out: Callable[[], Array], targets: Array, weights: Array | None, are_probabilities: bool
    ) -> tuple[ScoreCorrection, Array | None]:
        return self._prior.swapped(held_out(), targets)

    def _prepare(self, target: "Target", design: Array, population: tuple[Array, Array] | None) -> None:
        self._prior = (_ClassPrior if target.is_categorical else _NormalPrior)(target, design, population)


class _NormalPrior:
    """The target is normal about a linear function of the confounds; without a table, about its own mean."""

    def __init__(self, target: "Target", design: Array, population: tuple[Array, Array] | None) -> None:
        self._design = design
        self._table: tuple[Array, Array, Array] | None = None
        if population is not None:
            values, columns = population
            terms = Terms(np.column_stack([np.ones(len(values)), columns]))
            fit = fit_gp(Components.empty(len(values), 0), terms, (values - values.mean())[None]).terms
            self._table = values.mean(), fit.coefficients[:, 1:], fit.noise_variance

    def swapped(self, held_out: Array, targets: Array) -> tuple[ScoreCorrection, Array]:
        """Return the correction to this prior from the sample's, and the variance of its errors."""
        design, level, spread = self._design, targets.mean(axis=1), targets.var(axis=1) + 1e-100
        likelihood = ScoreLikelihood.of(held_out, targets, design)
        offsets = likelihood.offsets * (1 if self._table else likelihood.offset_share[:, None])
        best_slope = likelihood.gain(spread)
        # Less its offsets and at this slope, a score is the posterior mean under N(level, spread).
        slope = 1 + len(design) / (len(design) + _HALF_TRUSTED) * (np.clip(best_slope, 0.5, 2) - 1)
        reliability = best_slope * likelihood.by_target

        # Divide that prior out, and multiply by N(mean + effects . confounds, variance).
        mean, effects, variance = self._table or (level, np.zeros(1), spread)
        total = reliability * variance + (1 - reliability) * spread
        slope, on_prior = np.maximum(slope * variance / total, 1e-6), (1 - reliability) * spread / total
        intercept = level + on_prior * (mean - level) - slope * (level - offsets @ design.mean(axis=0))
        correction = ScoreCorrection(offsets - (on_prior / slope)[:, None] * effects, slope, intercept, False)
        return correction, on_prior * variance * (1 + (design.shape[1] + 2) / len(design))


class _ClassPrior:
    """The log odds are linear in the confounds; without a table, they are the sample's overall odds."""

    def __init__(self, target: "Target", design: Array, population: tuple[Array, Array] | None) -> None:
        self._target, self._design = target, design
        self._table: tuple[Array, Array] | None = None
        if population is not None:
            from sklearn.linear_model import LogisticRegression

            # One more average subject in each class keeps the odds of an absent class finite.
            (values, columns), codes = population, np.arange(len(target.levels))
            columns = np.vstack([columns, np.zeros((len(codes), columns.shape[1]))])
            fit = LogisticRegression(tol=1e-8, max_iter=1000).fit(columns, np.r_[values.astype(int), codes])
            self._table = fit.intercept_, fit.coef_

    def swapped(self, held_out: Array, targets: Array) -> tuple[ScoreCorrection, None]:
        """Return the correction to this prior from the sample's."""
        coded, design = self._target.coded(targets), self._design
        rows = coded.reshape(held_out.shape)
        output = offset_correction(held_out, rows, design, offset_share=1, besides=other_classes(coded))
        # Calibrated without any offset, or its remainder would pass for signal in a biased sample.
        corrected = held_out - output.offsets @ design.T
        output = self._target.calibrated(output, lambda: corrected, targets, None)
        if self._table is None:
            share = ScoreLikelihood.of(held_out, rows, design).offset_share
            return replace(output, offsets=output.offsets * share[:, None]), None
        counts, (intercepts, effects) = coded.sum(axis=2), self._table
        against = 1 if coded.shape[1] > 1 else len(design) - counts + 1  # a softmax needs no reference class
        shift = (intercepts - np.log((counts + 1) / against)).ravel()
        offsets = output.offsets - np.tile(effects, (len(targets), 1)) / output.slope[:, None]
        return replace(output, offsets=offsets, intercept=output.intercept + shift), None
