"""A target that is a number, such as age or the MMSE."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.errors import ErrorScoring
from nipype_confound.methods.evidence.scoring import Scoring, TestSet
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.gp import fit_gp
from nipype_confound.methods.numerics.products import quadratic_forms
from nipype_confound.methods.remedies.output import ScoreCorrection
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.encoding import Terms
from nipype_confound.methods.targets.base import ScoredTarget


class Score(ScoredTarget):
    noun = "a score"
    headline, ranking = metrics.MSE, metrics.R
    population_method = "regression"
    gives_probabilities = False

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
        variance = fit.noise_variance[:, None] * (1 + quadratic_forms(columns, fit.covariance))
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

    def scoring(self, test: TestSet) -> Scoring:
        return ErrorScoring(test)

    def limiting_units(self, units: Array) -> int:
        return len(np.unique(units))

    def regressed(self, design: Array, new_design: Array) -> Array:
        centre = self.values.mean()
        return centre + new_design @ np.linalg.lstsq(design, self.values - centre, rcond=1e-9)[0]
