"""The ARD squared-exponential kernel on a one-hot coding (Rao 4.2.3), and its hyperparameters.

On one-hot rows that kernel is an amplitude times 1 within a level and r_i * r_j between levels i
and j, where r_i = exp(-1 / (2 l_i^2)) lies between 0 and 1. So it is just a prior on the levels'
offsets, and fits the low-rank scheme of `likelihood`. It has no closed form, so BFGS finds it.
"""

from itertools import accumulate, pairwise

import numpy as np

from nipype_confound.methods.models.level_likelihood import LevelMeans, dense_slopes
from nipype_confound.methods.models.likelihood import LOG_RATIO_GRID, Rotated, fit_linear_terms
from nipype_confound.methods.numerics.optimise import maximise_smooth
from nipype_confound.methods.sample.cohort import Array

_MOST_SIZE = 11.0
"""A block's variance stops at 1e9 times the noise. Where the levels determine the target it would not."""


def fit_hyperparameters(rotated: Rotated, block_sizes: tuple[int, ...]) -> tuple[Array, Array]:
    """The best `signal` (targets,) and prior of the terms (targets, terms, terms)."""
    n_linear = rotated.n_terms - sum(block_sizes)
    signal, variances, likelihood = fit_linear_terms(rotated.with_first_terms(n_linear))
    prior = np.zeros((len(signal), rotated.n_terms, rotated.n_terms))
    prior[:, np.arange(n_linear), np.arange(n_linear)] = variances
    if block_sizes:
        search = _Search(rotated, n_linear, block_sizes)
        points = maximise_smooth(search.evaluate, search.start(signal, variances))
        better = search.evaluate(points, np.arange(len(points)))[0] > likelihood
        new_signal, new_prior = search.decode(points)
        signal[better], prior[better] = new_signal[better], new_prior[better]
    return signal, prior


class _Search:
    """A point is the log signal ratio, the linear terms' sizes, then each block's size and angles.

    A variance is sinh(size)^2 and r is cos(angle)^2, which reach their bounds smoothly. Variances
    are relative to signal plus noise, so that they stay put when the noise goes to zero.
    """

    def __init__(self, rotated: Rotated, n_linear: int, block_sizes: tuple[int, ...]) -> None:
        self.rotated, self.n_linear = rotated, n_linear
        self.has_features = float(rotated.eigenvalues.size > 0)
        self.block_sizes, self.largest = block_sizes, int(np.argmax(block_sizes))
        first = n_linear + sum(block_sizes[: self.largest])
        self.means = LevelMeans.if_cheaper(rotated, slice(first, first + max(block_sizes)))

    def start(self, signal: Array, variances: Array) -> Array:
        ratio = signal * self.rotated.mean_eigenvalue
        sizes = np.arcsinh(np.sqrt(variances / (1 + ratio)[:, None] + 0.01))
        blocks = [np.r_[0.8, np.full(n_levels, 0.7)] for n_levels in self.block_sizes]
        log_ratio = np.log(np.clip(ratio, 0.05, 20))
        return np.column_stack([log_ratio, sizes, np.tile(np.concatenate(blocks), (len(signal), 1))])

    def decode(self, points: Array) -> tuple[Array, Array]:
        ratio = self._ratio(points)
        return ratio / self.rotated.mean_eigenvalue, self._prior(points, self._blocks(points))

    def evaluate(self, points: Array, rows: Array) -> tuple[Array, Array]:
        """The log likelihood of the targets in `rows`, and its gradient."""
        ratio, blocks = self._ratio(points), self._blocks(points)
        if self.means is None:
            rotated, prior = self.rotated.take(rows), self._prior(points, blocks)
            slopes = dense_slopes(rotated, ratio / rotated.mean_eigenvalue, prior)
        else:
            size, angles = blocks.pop(self.largest)
            amplitude, prior = np.sinh(size) ** 2 * (1 + ratio), self._prior(points, blocks)
            signal = ratio / self.rotated.mean_eigenvalue
            slopes, by_amplitude, by_r = self.means.slopes(
                rows, signal, prior, amplitude, np.cos(angles) ** 2
            )

        by_scale = np.einsum("bij,bij->b", slopes.by_prior, prior)
        by_linear, by_blocks = self._chain(points, blocks, slopes.by_prior * (1 + ratio)[:, None, None])
        if self.means is not None:
            by_scale += by_amplitude * amplitude
            by_size = by_amplitude * (1 + ratio) * _growth(size)
            by_blocks.insert(self.largest, np.column_stack([by_size, -by_r * np.sin(2 * angles)]))
        by_ratio = slopes.by_log_signal + ratio / (1 + ratio) * by_scale
        by_ratio *= (LOG_RATIO_GRID[0] < points[:, 0]) & (points[:, 0] < LOG_RATIO_GRID[-1])
        return slopes.log_likelihood, np.column_stack([by_ratio, by_linear, *by_blocks])

    def _prior(self, points: Array, blocks: list[tuple[Array, Array]]) -> Array:
        """Of the linear terms and these blocks."""
        n_terms, scale = self.n_linear + sum(angles.shape[1] for _, angles in blocks), 1 + self._ratio(points)
        prior, linear = np.zeros((len(points), n_terms, n_terms)), np.arange(self.n_linear)
        prior[:, linear, linear] = np.sinh(points[:, 1 + linear]) ** 2 * scale[:, None]
        for place, (size, angles) in zip(self._places(blocks), blocks, strict=True):
            prior[:, place, place] = _similarity(angles, np.sinh(size) ** 2 * scale)
        return prior

    def _chain(
        self, points: Array, blocks: list[tuple[Array, Array]], by_prior: Array
    ) -> tuple[Array, list[Array]]:
        """Carry the gradient from the prior's entries to the linear terms' sizes and each block's part."""
        by_variance, parts = np.einsum("bii->bi", by_prior), []
        for place, (size, angles) in zip(self._places(blocks), blocks, strict=True):
            closeness, within = np.cos(angles) ** 2, by_variance[:, place]
            between = (by_prior[:, place, place] @ closeness[:, :, None])[:, :, 0] - within * closeness
            by_size = (within + between * closeness).sum(axis=1) * _growth(size)
            by_angles = -2 * np.sinh(size)[:, None] ** 2 * between * np.sin(2 * angles)
            parts.append(np.column_stack([by_size, by_angles]))
        return by_variance[:, : self.n_linear] * np.sinh(2 * points[:, 1 : 1 + self.n_linear]), parts

    def _ratio(self, points: Array) -> Array:
        return self.has_features * np.exp(np.clip(points[:, 0], LOG_RATIO_GRID[0], LOG_RATIO_GRID[-1]))

    def _blocks(self, points: Array) -> list[tuple[Array, Array]]:
        """Each block's size and angles."""
        ends = accumulate((1 + n_levels for n_levels in self.block_sizes), initial=1 + self.n_linear)
        sizes = np.clip(points, -_MOST_SIZE, _MOST_SIZE)
        return [(sizes[:, start], points[:, start + 1 : stop]) for start, stop in pairwise(ends)]

    def _places(self, blocks: list[tuple[Array, Array]]) -> list[slice]:
        ends = accumulate((angles.shape[1] for _, angles in blocks), initial=self.n_linear)
        return [slice(start, stop) for start, stop in pairwise(ends)]


def _growth(size: Array) -> Array:
    """Of a block's variance with its size."""
    return np.sinh(2 * size) * (np.abs(size) < _MOST_SIZE)


def _similarity(angles: Array, amplitude: Array) -> Array:
    closeness, levels = np.cos(angles) ** 2, np.arange(angles.shape[1])
    similarity = (amplitude[:, None] * closeness)[:, :, None] * closeness[:, None]
    similarity[:, levels, levels] = amplitude[:, None]
    return similarity
