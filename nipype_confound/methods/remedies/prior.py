"""From a score to a prediction under the population's prior P(target | confounds), not the sample's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.gp import fit_gp
from nipype_confound.methods.models.ridges import ScoreLikelihood
from nipype_confound.methods.remedies.output import (
    Correction,
    ScoreCorrection,
    offset_correction,
    other_classes,
)
from nipype_confound.methods.sample.cohort import Array, Target
from nipype_confound.methods.sample.encoding import Terms

_HALF_TRUSTED = 250
"""Slopes and offsets are estimates, and with few subjects going part of the way gives smaller errors. With
this many, a slope goes half way, and the offsets half way from 0.7 to 1."""


def _trust(design: Array) -> float:
    return len(design) / (len(design) + _HALF_TRUSTED)


def _offset_share(design: Array, has_table: bool) -> float:
    """With a population's table they go whole, since what was left would count its association twice."""
    return 1 if has_table else 0.7 + 0.3 * _trust(design)


class PriorCorrection(Correction):
    """Take the confounds' effect off the score, and put the population's prior in the sample's place."""

    options, uses_confounds = ("spline_df",), True

    def fit(
        self, held_out: Callable[[], Array], targets: Array, weights: Array | None, are_probabilities: bool
    ) -> tuple[ScoreCorrection, Array | None]:
        return self._prior.swapped(held_out(), targets)

    def _prepare(self, target: Target, design: Array, population: tuple[Array, Array] | None) -> None:
        self._prior = (ClassPrior if target.is_categorical else NormalPrior)(target, design, population)


class NormalPrior:
    """The target is normal about a linear function of the confounds; without a table, about its own mean."""

    def __init__(self, target: Target, design: Array, population: tuple[Array, Array] | None) -> None:
        self._design = design
        self._table: tuple[Array, Array, Array] | None = None
        if population is not None:
            values, columns = population
            terms = Terms(np.column_stack([np.ones(len(values)), columns]))
            fit = fit_gp(Components.empty(len(values), 0), terms, (values - values.mean())[None]).terms
            self._table = values.mean(), fit.coefficients[:, 1:], fit.noise_variance

    def swapped(self, held_out: Array, targets: Array) -> tuple[ScoreCorrection, Array]:
        design, level, spread = self._design, targets.mean(axis=1), targets.var(axis=1) + 1e-100
        likelihood = ScoreLikelihood.of(held_out, targets, design)
        offsets = likelihood.offsets * _offset_share(design, self._table is not None)
        best_slope = likelihood.gain(spread)
        # Less its offsets and at this slope, a score is the posterior mean under N(level, spread).
        slope = 1 + _trust(design) * (np.clip(best_slope, 0.5, 2) - 1)
        reliability = best_slope * likelihood.by_target

        # Divide that prior out, and multiply by N(mean + effects . confounds, variance).
        mean, effects, variance = self._table or (level, np.zeros(1), spread)
        total = reliability * variance + (1 - reliability) * spread
        slope, on_prior = np.maximum(slope * variance / total, 1e-6), (1 - reliability) * spread / total
        intercept = level + on_prior * (mean - level) - slope * (level - offsets @ design.mean(axis=0))
        correction = ScoreCorrection(offsets - (on_prior / slope)[:, None] * effects, slope, intercept, False)
        return correction, on_prior * variance * (1 + (design.shape[1] + 2) / len(design))


class ClassPrior:
    """The log odds are linear in the confounds; without a table, they are the sample's overall odds."""

    def __init__(self, target: Target, design: Array, population: tuple[Array, Array] | None) -> None:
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
        coded, design = self._target.coded(targets), self._design
        rows = coded.reshape(held_out.shape)
        output = offset_correction(held_out, rows, design, offset_share=1, besides=other_classes(coded))
        # Calibrated without any offset, or its remainder would pass for signal in a biased sample.
        corrected = held_out - output.offsets @ design.T
        output = self._target.calibrated(output, lambda: corrected, targets, None)
        if self._table is None:
            return replace(output, offsets=output.offsets * _offset_share(design, has_table=False)), None
        counts, (intercepts, effects) = coded.sum(axis=2), self._table
        against = 1 if coded.shape[1] > 1 else len(design) - counts + 1  # a softmax needs no reference class
        shift = (intercepts - np.log((counts + 1) / against)).ravel()
        offsets = output.offsets - np.tile(effects, (len(targets), 1)) / output.slope[:, None]
        return replace(output, offsets=offsets, intercept=output.intercept + shift), None
