"""Weights that make test subjects of two or more classes resemble the population."""

from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from nipype_confound.methods.evidence.averages import mean, sums_by
from nipype_confound.methods.evidence.columns import Columns
from nipype_confound.methods.evidence.scoring import Support
from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.remedies.weighting import density_weights
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.options.analysis import WeightOptions

MOST_WEIGHT = 5.0
"""Where a class is rarer than one part in this of its overall share, the population is thinned."""


class ClassWeights:
    """P(y) / P(y | c), times the share of the population that is kept at c.

    Where one class is almost absent, a few subjects would stand for many and still not balance the
    confounds. All classes are thinned alike there, down to nothing at a level that lacks one.
    """

    def __init__(self, subjects: Cohort) -> None:
        self._subjects, self._spline_df = subjects, 3 if len(subjects) >= 50 else 1
        self._counts = np.bincount(subjects.target.codes, minlength=len(subjects.target.levels))
        most_products = min(self._counts.min(), 100) // 10
        self._design = Columns(subjects.confounds, self._spline_df, most_products).of(subjects.confounds)

    def of(self, classes: Array, weights: Array) -> Array:
        """For each labelling's `classes`, or refitted to each draw's `weights`."""
        if self._subjects.population is not None:
            return density_weights(self._subjects, classes, WeightOptions(), self._spline_df)
        inverse, kept = self._thinned(classes, weights)
        return kept * sum(part * (classes == code) for code, part in enumerate(inverse))

    def support(self) -> Support:
        classes = self._subjects.target.values[None].astype(float)
        if self._subjects.population is None:
            return Support(float(self._thinned(classes, np.ones_like(classes))[1].mean()), True)
        # A table's population is never thinned. The weight above the limit is the part that few stand for.
        return Support(
            float(np.minimum(self.of(classes, np.ones_like(classes)), 2 * MOST_WEIGHT).mean()), False
        )

    def _thinned(self, classes: Array, weights: Array) -> tuple[Array, Array]:
        """The weight that a subject would have in each class (class, row, subject), and the share kept."""
        members = [1.0 * (classes == code) for code in range(len(self._counts))]
        shares = np.array([mean(part, weights) for part in members])[:, :, None]
        inverse = shares / softmax(self._log_odds(members, weights), axis=0)
        kept = np.minimum(MOST_WEIGHT / inverse.max(axis=0), 1) * (
            self._counts.all() and not self._is_separated
        )
        for confound in (confound for confound in self._subjects.confounds if confound.is_categorical):
            has_all = np.all([sums_by(confound.codes, part) > 0 for part in members], axis=0)
            kept *= has_all[:, confound.codes]
        return inverse, kept

    def _log_odds(self, members: list[Array], weights: Array) -> Array:
        """A multinomial logistic regression, fitted as each class against the largest."""
        largest = members[self._counts.argmax()]
        log_odds = np.zeros((len(members), max(len(largest), len(weights)), len(self._design)))
        for code, part in enumerate(members):
            if part is not largest:
                log_odds[code] = _refitted(self._design, part, part + largest, weights) @ self._design.T
        return np.clip(log_odds, -30, 30)

    @cached_property
    def _is_separated(self) -> bool:
        """Whether the confounds determine the class, as when all the patients are older than any control."""
        codes = self._subjects.target.codes
        members = [1.0 * (codes == code)[None] for code in range(len(self._counts))]
        return bool(np.all(self._log_odds(members, np.ones((1, len(codes))))[:, 0].argmax(axis=0) == codes))


def _refitted(design: Array, outcome: Array, among: Array, weights: Array) -> Array:
    """(rows, k): a logistic regression for each labelling, or one Newton step from it for each draw."""
    coefficients = logistic_regression(design[None], outcome, among)
    if len(weights) == 1 and not np.ptp(weights):
        return coefficients
    fitted = expit(design @ coefficients[0])
    hessian = (design.T * (among[0] * fitted * (1 - fitted))) @ design + 1e-3 * np.eye(design.shape[1])
    influence = np.linalg.solve(hessian, design.T * (among[0] * (outcome[0] - fitted)))
    return coefficients + (weights / weights.mean(axis=1, keepdims=True) - 1) @ influence.T
