"""An average of kernel ridge regressions, with and without the confounds as fixed effects.

The fit without them learns from the differences between sites too, and so reads the site. The fit with them
does not, and has less to learn from. Their mean does better than either. Its penalty is averaged over a grid,
by how much each one's held-out scores say about the target beyond the confounds.

The grid does not depend on the targets, so all that a shuffle costs is matrix products.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from nipype_confound.methods.models.components import Components
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.units import members_by_size

USUAL_SIGNAL, LOG_SIGNAL_SD = 0.5, 1.2
"""A log-normal prior on the ratio of signal to noise, for a centred kernel with a mean diagonal of 1."""
SIGNALS = USUAL_SIGNAL * 3.0 ** np.arange(-2, 7)


@dataclass(frozen=True, eq=False)
class ScoreLikelihood:
    """``score = by_target * target + offsets . confounds + noise`` in held-out scores, for each row.

    By Rao Eq. 13 this holds in the population as it does in a biased sample.
    """

    by_target: Array
    """Shrunk where it is not well above its standard error, and kept positive."""
    offsets: Array
    noise_variance: Array
    log_evidence: Array
    """Against scores that say nothing about the target."""

    @classmethod
    def of(cls, held_out: Array, targets: Array, design: Array) -> "ScoreLikelihood":
        n_subjects, design = len(design), design - design.mean(axis=0)
        inverse = np.linalg.pinv(design, rcond=1e-9).T
        scores, centred = (rows - rows.mean(axis=1, keepdims=True) for rows in (held_out, targets))
        score_effects, target_effects = scores @ inverse, centred @ inverse
        scores -= score_effects @ design.T
        rest = centred - target_effects @ design.T

        rounding = 1e-14 * np.vecdot(centred, centred) + 1e-100
        information = np.maximum(np.vecdot(rest, rest), rounding)
        slope = np.vecdot(scores, rest) / information
        squares = np.maximum(np.vecdot(scores, scores) - slope**2 * information, rounding)
        noise_variance = squares / max(n_subjects - 2 - round(float(np.vdot(inverse, design))), 1)
        error = np.sqrt(noise_variance / information)
        z = np.maximum(slope, 0) / error
        return cls(
            error * np.maximum(z**3 / (z**2 + 2), 0.02),
            score_effects - slope[:, None] * target_effects,
            noise_variance,
            n_subjects / 2 * np.log1p(z**2 * noise_variance / squares),
        )

    def gain(self, prior_variance: Array | float) -> Array:
        """The slope of the target's posterior mean on the score, under a normal prior."""
        return self.by_target * prior_variance / (self.by_target**2 * prior_variance + self.noise_variance)


@dataclass(frozen=True, eq=False)
class RidgeAverage:
    """One for each row of the targets."""

    coefficients: Array
    """(targets, components), acting on scores"""
    intercept: Array
    held_out: Array
    """(targets, subjects), each from fits without that subject's unit"""


def average_ridges(
    components: Components, targets: Array, design: Array, units: Array, removed: Array
) -> RidgeAverage:
    """`design` has the confounds, and `removed` any columns that were regressed out of the features."""
    ridges = Ridges(components, targets, design, units, removed)
    mean_scores = components.basis.mean(axis=0) * np.sqrt(components.eigenvalues)
    mean_diagonal = components.eigenvalues.sum() / len(units) - mean_scores @ mean_scores
    mean_diagonal = max(mean_diagonal, 1e-12 * components.eigenvalues.sum()) or 1.0
    level, variance = targets.mean(axis=1), targets.var(axis=1)

    coefficients, held_out = np.zeros((len(targets), len(mean_scores))), np.zeros(targets.shape)
    log_total = np.full(len(targets), -np.inf)
    for signal in SIGNALS:
        own_coefficients, own_held_out = ridges.mean_of_both(signal / mean_diagonal)
        likelihood = ScoreLikelihood.of(own_held_out, targets, design)
        log_weight = likelihood.log_evidence - 0.5 * (np.log(signal / USUAL_SIGNAL) / LOG_SIGNAL_SD) ** 2
        log_total = np.logaddexp(log_total, log_weight)
        share, gain = np.exp(log_weight - log_total)[:, None], likelihood.gain(variance)[:, None]
        coefficients += share * (gain * own_coefficients - coefficients)
        held_out += share * (gain * own_held_out - held_out)
    return RidgeAverage(coefficients, level - coefficients @ mean_scores, level[:, None] + held_out)


class Ridges:
    """Ridge regressions of some targets, with free coefficients for the mean and the `removed` columns.

    A held-out score is the features' part of a prediction, about the other subjects' mean features. As in
    `held_out_predictions`, leaving a unit out also leaves it out of the centring and the removal.
    """

    def __init__(
        self, components: Components, targets: Array, design: Array, units: Array, removed: Array
    ) -> None:
        self._components, self._members = components, members_by_size(units)
        self._free = free = orth(np.column_stack([np.ones(len(units)), removed]), rcond=1e-9)
        axes, lengths, _ = np.linalg.svd(design - free @ (free.T @ design), full_matrices=False)
        self._confounds = axes[:, lengths > 1e-7 * np.sqrt(len(units))]
        self._targets = targets - targets @ free @ free.T
        self._inside = self._targets @ components.basis
        self._refit_free = self._left_out(self._blocks(free, free))

    def mean_of_both(self, signal: float) -> tuple[Array, Array]:
        """Coefficients and held-out scores: the mean of the fits with and without the confounds."""
        basis, eigenvalues = self._components.basis, self._components.eigenvalues
        shrinkage = signal * eigenvalues / (1 + signal * eigenvalues)
        # With D = I + signal * K, `solved` is D^-1 y, and `followed` has the blocks of I - D^-1.
        solved = self._targets - (self._inside * shrinkage) @ basis.T
        followed = self._blocks(basis * shrinkage, basis)
        n_free, inside, held_out = self._free.shape[1], 2 * self._inside, np.zeros(solved.shape)
        for fixed in (self._free, np.hstack([self._free, self._confounds])):
            fixed_inside = basis.T @ fixed
            solved_fixed = fixed - basis @ (shrinkage[:, None] * fixed_inside)
            estimator = np.linalg.solve(fixed.T @ solved_fixed, solved_fixed.T).T
            effects = self._targets @ estimator
            inside = inside - effects @ fixed_inside.T

            leverages = [a + b for a, b in zip(followed, self._blocks(estimator, solved_fixed), strict=True)]
            errors = self._applied(self._left_out(leverages), solved - effects @ solved_fixed.T)
            rest = self._targets
            if (confounds := fixed[:, n_free:]).size:  # take off their part, as fitted without the unit
                own_pull = self._applied(self._blocks(confounds, estimator[:, n_free:]), errors)
                rest = rest - effects[:, n_free:] @ confounds.T + own_pull
            held_out += self._applied(self._refit_free, rest) - errors
        return inside * shrinkage / np.sqrt(eigenvalues) / 2, held_out / 2

    def _blocks(self, left: Array, right: Array) -> list[Array]:
        """Each unit's block of ``left @ right.T``, stacked by the unit's size."""
        return [left[members] @ right[members].mT for members in self._members]

    def _left_out(self, leverages: list[Array]) -> list[Array]:
        """The inverses of I - leverage. One vanishes where a unit is alone at its level."""
        inverses = []
        for blocks in leverages:
            values, vectors = np.linalg.eigh(np.eye(blocks.shape[1]) - blocks)
            inverses.append(vectors / np.where(values > 1e-11, values, np.inf)[:, None] @ vectors.mT)
        return inverses

    def _applied(self, blocks: list[Array], rows: Array) -> Array:
        """The block-diagonal matrix times each row."""
        if len(blocks) == 1 and blocks[0].shape[1] == 1:  # no families: the matrix is diagonal
            return rows * blocks[0].ravel()[np.argsort(self._members[0].ravel())]
        product = np.empty(rows.shape)
        for members, stack in zip(self._members, blocks, strict=True):
            product.T[members] = stack @ rows.T[members]
        return product
