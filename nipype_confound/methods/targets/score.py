"""A target that is a number, such as age or the MMSE."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from nipype_confound.methods.evidence.metrics import Key, TestSet, error_scores
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.gp import fit_gp
from nipype_confound.methods.remedies.output import ScoreCorrection
from nipype_confound.methods.sample.cohort import Array, Target
from nipype_confound.methods.sample.encoding import Terms


class Score(Target):
    noun = "a score"
    headlines = ("population_mse",)

    def for_density(self, targets: Array, reference: Array, shape: str) -> tuple[Array, Array]:
        """A flexible density works on mid-ranks mapped to a normal shape, which leaves a ratio unchanged."""
        if shape != "flexible":
            return targets, reference
        both = np.hstack([targets, reference])
        scores = np.empty(both.shape)
        for row, (values, ordered) in enumerate(zip(both, np.sort(both), strict=True)):
            ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
            scores[row] = ndtri(ranks / (2 * len(values)))
        return scores[:, : targets.shape[1]], scores[:, targets.shape[1] :]

    def log_density(self, terms: Terms, targets: Array, new_terms: Terms, new_targets: Array) -> Array:
        """The predictive density (Rao Eq. 22) of a GP on the terms alone, up to a constant."""
        fit = fit_gp(Components.empty(targets.shape[1], 0), terms, targets).terms
        columns = new_terms.columns
        variance = fit.noise_variance[:, None] * (1 + ((columns @ fit.covariance) * columns).sum(axis=2))
        return -0.5 * (np.log(variance) + (new_targets - fit.coefficients @ columns.T) ** 2 / variance)

    def calibrated(
        self,
        correction: ScoreCorrection,
        held_out: Callable[[], Array],
        targets: Array,
        weights: Array | None,
    ) -> ScoreCorrection:
        return correction

    def spread(self, predicted: Array, model_spread: Array) -> Array:
        return model_spread

    def scores(self, test: TestSet, observed: Array, predicted: Array, weights: Array) -> dict[Key, Array]:
        return error_scores(test, observed, predicted, weights)
