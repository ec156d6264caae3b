"""The ARD squared-exponential kernel on a one-hot coding (Rao 4.2.3), and its hyperparameters.

On one-hot rows that kernel is an amplitude times 1 within a level and r_i * r_j between levels i
and j, where r_i = exp(-1 / (2 l_i^2)) lies between 0 and 1. So it is just a prior on the levels'
offsets, and fits the low-rank scheme of `likelihood`. It has no closed form, so BFGS finds it.
"""

import numpy as np

from nipype_confound.methods.models.likelihood import (
    LOG_RATIO_GRID,
    Rotated,
    SharedTerms,
    fit_linear_terms,
    posterior,
)
from nipype_confound.methods.numerics.optimise import maximise_smooth
from nipype_confound.methods.sample.cohort import Array


def fit_hyperparameters(rotated: Rotated, block_sizes: tuple[int, ...]) -> tuple[Array, Array]:
    """The best `signal` (targets,) and prior of the terms (targets, terms, terms)."""
    n_targets, n_terms = len(rotated.inside), rotated.inside.shape[1] - 1
    n_linear = n_terms - sum(block_sizes)
    kept = np.r_[:n_linear, n_terms]
    outside = rotated.outside[:, kept[:, None], kept]
    signal, variances = fit_linear_terms(
        Rotated(rotated.eigenvalues, rotated.inside[:, kept], outside, rotated.n_subjects)
    )
    prior = np.zeros((n_targets, n_terms, n_terms))
    prior[:, np.arange(n_linear), np.arange(n_linear)] = variances
    if not block_sizes:
        return signal, prior

    if n_targets > len(rotated.eigenvalues) and rotated.eigenvalues.size:
        rotated = SharedTerms.of(rotated)
    search = _Search(rotated, n_linear, block_sizes)
    new_signal, new_prior = search.decode(maximise_smooth(search.evaluate, search.start(signal, variances)))
    old, new = (
        posterior(*rotated.moments(s), p, rotated.n_subjects).log_likelihood
        for s, p in ((signal, prior), (new_signal, new_prior))
    )
    return np.where(new > old, new_signal, signal), np.where((new > old)[:, None, None], new_prior, prior)


class _Search:
    """A point is the log signal ratio, the linear terms' sizes, then each block's size and angles.

    A variance is sinh(size)^2 and r is cos(angle)^2, which reach their bounds smoothly. Variances
    are relative to signal plus noise, so that they stay put when the noise goes to zero.
    """

    def __init__(self, rotated: Rotated, n_linear: int, block_sizes: tuple[int, ...]) -> None:
        self.rotated, self.n_linear = rotated, n_linear
        self.has_features = float(rotated.eigenvalues.size > 0)
        ends = n_linear + np.cumsum(block_sizes)
        self.blocks = [slice(end - size, end) for end, size in zip(ends, block_sizes, strict=True)]

    def start(self, signal: Array, variances: Array) -> Array:
        ratio = signal * self.rotated.mean_eigenvalue
        sizes = np.arcsinh(np.sqrt(variances / (1 + ratio)[:, None] + 0.01))
        blocks = [np.r_[0.8, np.full(block.stop - block.start, 0.7)] for block in self.blocks]
        log_ratio = np.log(np.clip(ratio, 0.05, 20))
        return np.column_stack([log_ratio, sizes, np.tile(np.concatenate(blocks), (len(signal), 1))])

    def decode(self, points: Array, rotated: Rotated | None = None) -> tuple[Array, Array]:
        ratio, n_terms = self._ratio(points), self.blocks[-1].stop
        prior = np.zeros((len(points), n_terms, n_terms))
        linear = np.arange(self.n_linear)
        prior[:, linear, linear] = np.sinh(points[:, 1 + linear]) ** 2
        for block, size, angles in self._blocks(points):
            prior[:, block, block] = np.sinh(size)[:, None, None] ** 2 * _similarity(angles)
        return ratio / (rotated or self.rotated).mean_eigenvalue, prior * (1 + ratio)[:, None, None]

    def evaluate(self, points: Array, rows: Array) -> tuple[Array, Array]:
        rotated = self.rotated.take(rows)
        signal, prior = self.decode(points, rotated)
        moments, log_determinant = rotated.moments(signal)
        fit = posterior(moments, log_determinant, prior, rotated.n_subjects)
        contrast = np.column_stack([-fit.coefficients, np.ones(len(points))])
        contrast /= np.sqrt(fit.noise_variance)[:, None]

        squares, pull = moments[:, :-1, :-1], np.einsum("bij,bj->bi", moments[:, :-1], contrast)
        by_prior = (pull[:, :, None] * pull[:, None] - squares + squares @ fit.covariance @ squares) / 2

        passed = 1 / (1 + signal[:, None] * rotated.eigenvalues)
        fall = rotated.products(passed * (1 - passed))
        by_signal = (
            np.einsum("bi,bij,bj->b", contrast, fall, contrast)
            + np.einsum("bij,bij->b", fit.covariance, fall[:, :-1, :-1])
            - (1 - passed).sum(axis=1)
        ) / 2
        ratio = self._ratio(points)
        by_signal += ratio / (1 + ratio) * np.einsum("bij,bij->b", by_prior, prior)
        by_signal *= (LOG_RATIO_GRID[0] < points[:, 0]) & (points[:, 0] < LOG_RATIO_GRID[-1])
        by_terms = self._chain(points, by_prior * (1 + ratio)[:, None, None])
        return fit.log_likelihood, np.column_stack([by_signal, *by_terms])

    def _chain(self, points: Array, by_prior: Array) -> list[Array]:
        """Carry the gradient from the prior's entries to the sizes and angles."""
        linear = np.arange(self.n_linear)
        parts = [by_prior[:, linear, linear] * np.sinh(2 * points[:, 1 + linear])]
        for block, size, angles in self._blocks(points):
            local = by_prior[:, block, block]
            between = np.einsum("bij,bj->bi", local * (1 - np.eye(angles.shape[1])), np.cos(angles) ** 2)
            parts.append(np.einsum("bij,bij->b", local, _similarity(angles)) * np.sinh(2 * size))
            parts.append(-2 * np.sinh(size)[:, None] ** 2 * between * np.sin(2 * angles))
        return parts

    def _ratio(self, points: Array) -> Array:
        return self.has_features * np.exp(np.clip(points[:, 0], LOG_RATIO_GRID[0], LOG_RATIO_GRID[-1]))

    def _blocks(self, points: Array) -> list[tuple[slice, Array, Array]]:
        return [
            (
                block,
                points[:, block.start + shift],
                points[:, block.start + shift + 1 : block.stop + shift + 1],
            )
            for shift, block in enumerate(self.blocks, start=1)
        ]


def _similarity(angles: Array) -> Array:
    closeness = np.cos(angles) ** 2
    return np.where(np.eye(angles.shape[1], dtype=bool), 1, closeness[:, :, None] * closeness[:, None])
