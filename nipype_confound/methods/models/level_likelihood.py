"""The likelihood and its derivatives for a GP with a confound of several levels, by the smaller of two sides.

One side takes the levels as terms in the kernel's eigenbasis, and costs their number cubed. The other takes
the kernel's components as terms once each level's own offset is allowed for, and is linear in the levels.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nipype_confound.methods.models.likelihood import Rotated, by_prior, posterior
from nipype_confound.methods.sample.cohort import Array


class Slopes(NamedTuple):
    log_likelihood: Array
    by_log_signal: Array
    by_prior: Array


def dense_slopes(rotated: Rotated, signal: Array, prior: Array) -> Slopes:
    moments, log_determinant = rotated.moments(signal)
    fit = posterior(moments, log_determinant, prior, rotated.n_subjects)
    contrast = np.column_stack([-fit.coefficients, np.ones(len(signal))]) / fit.noise_sd[:, None]
    passed = 1 / (1 + signal[:, None] * rotated.eigenvalues)
    fall = rotated.products(passed * (1 - passed))
    by_log_signal = (
        np.vecdot((fall @ contrast[:, :, None])[:, :, 0], contrast)
        + np.einsum("bij,bij->b", fit.covariance, fall[:, :-1, :-1])
        - (1 - passed).sum(axis=1)
    ) / 2
    return Slopes(fit.log_likelihood, by_log_signal, by_prior(moments, fit))


@dataclass(frozen=True, eq=False)
class LevelMeans:
    """One block's prior, as an offset of its own for each level and a further term that is r at each.

    The columns are the components' scores, the other terms, that further term, and the target.
    """

    n_components: int
    counts: Array
    """(levels,): the subjects at each, or their weight."""
    sums: Array
    """(targets, columns, levels). The further term's are filled in for each r."""
    products: Array
    """(targets, columns, columns), likewise."""
    n_subjects: Array

    @classmethod
    def if_cheaper(cls, rotated: Rotated, block: slice) -> Self | None:
        n_components, levels = rotated.eigenvalues.shape[1], np.arange(block.start, block.stop)
        if len(rotated.eigenvalues) > 1 or n_components >= len(levels):
            return None
        # The products of the scores, all the terms and the target.
        n_targets, scores, roots = len(rotated.targets), slice(n_components), np.sqrt(rotated.eigenvalues[0])
        products = np.zeros((n_targets, *[n_components + rotated.n_terms + 1] * 2))
        products[:, scores, scores] = np.diag(rotated.eigenvalues[0])
        products[:, n_components:-1, scores] = rotated.terms.columns * roots
        products[:, -1, scores] = rotated.targets * roots
        products[:, scores, n_components:] = products[:, n_components:, scores].mT
        products[:, n_components:, n_components:] = rotated.moments(np.zeros(1))[0]
        levels += n_components
        columns = np.r_[np.setdiff1d(np.arange(len(products[0]) - 1), levels), 0, -1][:, None]
        parts = products[:, columns, levels], products[:, columns, columns.T]
        return cls(n_components, products[0, levels, levels], *parts, rotated.n_subjects)

    def slopes(
        self, rows: Array, signal: Array, others: Array, amplitude: Array, r: Array
    ) -> tuple[Slopes, Array, Array]:
        """With the derivatives by the block's `amplitude` and `r`. `others` is the other terms' prior."""
        sums, products, components = self.sums[rows], self.products[rows], np.arange(self.n_components)
        sums[:, -2] = self.counts * r
        products[:, -2] = products[:, :, -2] = (sums @ r[:, :, None])[:, :, 0]
        own_variance = amplitude[:, None] * (1 - r**2)
        passed = 1 / (1 + own_variance * self.counts)
        moments = products - (sums * (own_variance * passed)[:, None]) @ sums.mT

        prior, terms = np.zeros(moments[:, 1:, 1:].shape), slice(self.n_components, -1)
        prior[:, components, components] = signal[:, None]
        prior[:, terms, terms], prior[:, -1, -1] = others, amplitude
        fit = posterior(moments, -np.log(passed).sum(axis=1), prior, self.n_subjects)
        by_terms, effects = by_prior(moments, fit), fit.coefficients / fit.noise_sd[:, None]
        moved = (effects**2 + np.einsum("bii->bi", fit.covariance))[:, components]
        by_log_signal = (moved / signal[:, None] - 1).sum(axis=1) / 2

        pull = passed * (sums[:, -1] / fit.noise_sd[:, None] - (effects[:, None] @ sums[:, :-1])[:, 0])
        spread = fit.covariance @ sums[:, :-1]
        precision = passed * (self.counts - passed * np.einsum("bkl,bkl->bl", spread, sums[:, :-1]))
        by_own = (pull**2 - precision) / 2
        by_r = pull * effects[:, -1:] - passed * spread[:, -1] - 2 * amplitude[:, None] * r * by_own
        by_amplitude = by_terms[:, -1, -1] + np.vecdot(by_own, 1 - r**2)
        return Slopes(fit.log_likelihood, by_log_signal, by_terms[:, terms, terms]), by_amplitude, by_r
