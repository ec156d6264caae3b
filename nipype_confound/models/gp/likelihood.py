"""The GP's marginal likelihood (Rao Eq. 24 and B.2), maximised for many targets at once.

With weights folded in, the covariance of the targets is::

    noise_variance * (I + signal * K + Z A Z')

where K is the features' kernel, Z the terms and A their prior. In K's eigenbasis the first two
parts are diagonal and the third has low rank, so one evaluation is O(n). The noise variance, and
each linear term's prior given the others, have closed forms; only `signal` needs a search.

A confound of several levels has the ARD squared-exponential kernel on a one-hot coding (Rao 4.2.3). That is
an amplitude times 1 within a level and r_i * r_j between levels i and j, where r_i = exp(-1 / (2 l_i^2)) lies
between 0 and 1. So it is just a prior on the levels' offsets. It has no closed form, so BFGS finds it.
With very many levels, a length scale for each only fits noise, so every r is 0: a random intercept.

Its derivatives come from the smaller of two sides. One takes the levels as terms in the kernel's eigenbasis,
and costs their number cubed. The other takes the kernel's components as terms once each level's own offset is
allowed for, and is linear in the levels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.encoding import MOST_LEVELS
from nipype_confound.numerics import Products, maximise_on_grid, maximise_smooth, times

# The log of signal x mean eigenvalue. The ends stand for "no signal" and "no noise".
LOG_RATIO_GRID = np.log(10) * np.arange(-7, 6.1, 0.5)


@dataclass(frozen=True, eq=False)
class Rotated:
    """The terms and the targets in the kernel's eigenbasis. A first axis of 1 is shared by all targets."""

    eigenvalues: Array
    """(targets or 1, components)"""
    terms: Products
    """Of the terms' coordinates, (targets or 1, terms, components)."""
    targets: Array
    """(targets, components)"""
    outside: Array
    """(targets, terms + 1, terms + 1): products of the parts that lie outside the kernel's range."""
    n_subjects: Array
    """(targets or 1,)"""

    @property
    def n_terms(self) -> int:
        return self.outside.shape[1] - 1

    @cached_property
    def mean_eigenvalue(self) -> Array:
        total = self.eigenvalues.sum(axis=1)
        return np.where(total > 0, total / max(self.eigenvalues.shape[1], 1), 1)

    def moments(self, signal: Array) -> tuple[Array, Array]:
        """[Z y]' D^-1 [Z y] and log |D|, for D = I + signal * K."""
        diagonal = 1 + signal[:, None] * self.eigenvalues
        return self.outside + self.products(1 / diagonal), np.log(diagonal).sum(axis=1)

    def products(self, factors: Array) -> Array:
        """[Z y]' diag(factors) [Z y] within the kernel's range, for `factors` (targets or 1, components)."""
        products, scaled = np.empty(self.outside.shape), factors * self.targets
        products[:, :-1, :-1] = self.terms.weighted(factors)
        products[:, -1, :-1] = products[:, :-1, -1] = times(scaled[:, None], self.terms.columns.mT)[:, 0]
        products[:, -1, -1] = np.vecdot(scaled, self.targets)
        return products

    def take(self, rows: Array) -> "Rotated":
        """Return the problems of some targets."""
        if len(self.eigenvalues) == 1:
            return replace(self, targets=self.targets[rows], outside=self.outside[rows])
        terms = Products(self.terms.columns[rows])
        parts = (self.targets, self.outside, self.n_subjects)
        return Rotated(self.eigenvalues[rows], terms, *(part[rows] for part in parts))

    def with_signal(self, signal: Array) -> "Rotated":
        """Return the problems of the terms alone, with the kernel at this signal taken into the noise."""
        terms = Products(self.terms.columns[:, :, :0])
        return Rotated(
            self.eigenvalues[:, :0], terms, self.targets[:, :0], self.moments(signal)[0], self.n_subjects
        )

    def with_first_terms(self, n_terms: int) -> "Rotated":
        """Return the problems without the later terms."""
        kept = np.r_[:n_terms, self.n_terms]
        terms = Products(self.terms.columns[:, :n_terms])
        return replace(self, terms=terms, outside=self.outside[:, kept[:, None], kept])


@dataclass(frozen=True, eq=False)
class Posterior:
    """The terms' posterior and the likelihood, for given hyperparameters. One row for each target."""

    coefficients: Array
    covariance: Array
    """In units of the noise variance."""
    noise_variance: Array
    log_likelihood: Array

    @property
    def noise_sd(self) -> Array:
        return np.sqrt(self.noise_variance)


def posterior(moments: Array, log_determinant: Array, prior: Array, n_subjects: Array) -> Posterior:
    """Absorb the terms, whose prior is (targets, terms, terms), by Woodbury's identity."""
    system = np.eye(prior.shape[1]) + prior @ moments[:, :-1, :-1]
    solved = np.linalg.solve(system, np.concatenate([prior, prior @ moments[:, :-1, -1:]], axis=2))
    covariance, coefficients = solved[:, :, :-1], solved[:, :, -1]
    residual = moments[:, -1, -1] - np.einsum("bi,bi->b", coefficients, moments[:, :-1, -1])
    residual = _above_rounding(residual, moments[:, -1, -1])
    log_likelihood = _profiled(residual, log_determinant + np.linalg.slogdet(system)[1], n_subjects)
    return Posterior(coefficients, covariance, residual / n_subjects, log_likelihood)


def by_prior(moments: Array, fit: Posterior) -> Array:
    """Return the log likelihood's derivative by each entry of the prior (targets, terms, terms)."""
    squares = moments[:, :-1, :-1]
    pull = (moments[:, :-1, -1:] - squares @ fit.coefficients[:, :, None]) / fit.noise_sd[:, None, None]
    return (pull * pull.mT - squares + squares @ fit.covariance @ squares) / 2


def _fit_linear_terms(rotated: Rotated) -> tuple[Array, Array, Array]:
    """Return the best signal (targets,), each term's best variance, and their likelihood."""
    n_sweeps = 1 if rotated.n_terms == 1 else 3

    def likelihood(log_ratio: Array) -> Array:
        return _best_variances(rotated, np.exp(log_ratio) / rotated.mean_eigenvalue, n_sweeps)[1]

    signal = np.zeros(len(rotated.targets))
    if rotated.eigenvalues.size:
        signal = np.exp(maximise_on_grid(likelihood, LOG_RATIO_GRID)) / rotated.mean_eigenvalue
    return signal, *_best_variances(rotated, signal, n_sweeps**3)


def _best_variances(rotated: Rotated, signal: Array, n_sweeps: int) -> tuple[Array, Array]:
    """From here on the targets are the last axis, along which numpy is quickest."""
    moments, log_determinant = rotated.moments(signal)
    moments = np.ascontiguousarray(moments.T)
    variances = np.zeros((rotated.n_terms, moments.shape[2]))
    for _ in range(n_sweeps):
        _sweep(moments, variances, rotated.n_subjects)
    residual, growth = _absorb(moments, variances)
    residual = _above_rounding(residual[0, 0], moments[-1, -1])
    return variances.T, _profiled(residual, log_determinant + np.log(growth).sum(axis=0), rotated.n_subjects)


def _sweep(moments: Array, variances: Array, n_subjects: Array) -> None:
    """Set each variance, in place, to its best value given the others. Halving shares the work."""
    n_terms = len(variances)
    if n_terms > 1:
        half = n_terms // 2
        order = np.array([*range(half, n_terms), *range(half), n_terms])
        _sweep(_absorb(moments[order[:, None], order], variances[half:])[0], variances[:half], n_subjects)
        _sweep(_absorb(moments, variances[:half])[0], variances[half:], n_subjects)
        return
    size = np.where(moments[0, 0] > 0, moments[0, 0], np.inf)
    explained, total = moments[0, 1] ** 2 / size, moments[1, 1]
    unexplained = _above_rounding(total - explained, total)
    variances[0] = np.maximum(n_subjects * explained - total, 0) / unexplained / size


def _absorb(moments: Array, variances: Array) -> tuple[Array, list[Array]]:
    """Move the first terms into the covariance: the others' moments, and the factors on its determinant."""
    growth = []
    for variance in variances:
        column = moments[0, 1:]
        growth.append(1 + variance * np.maximum(moments[0, 0], 0))
        moments = moments[1:, 1:] - (column * (variance / growth[-1]))[:, None] * column
    return moments, growth


def _above_rounding(residual: Array, total: Array) -> Array:
    """Keep a perfect fit's residual positive."""
    return np.maximum(residual, 1e-15 * np.abs(total) + 1e-100)


def _profiled(residual: Array, log_determinant: Array, n_subjects: Array) -> Array:
    return -0.5 * (n_subjects * (np.log(2 * np.pi * residual / n_subjects) + 1) + log_determinant)


class Slopes(NamedTuple):
    """The log likelihood and its derivatives, for each target."""

    log_likelihood: Array
    by_log_signal: Array
    by_prior: Array


def _dense_slopes(rotated: Rotated, signal: Array, prior: Array) -> Slopes:
    """Differentiate the log likelihood with the levels as terms."""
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
class _LevelMeans:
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
        """Return this form of the problem, where it is cheaper than `_dense_slopes`."""
        n_components, levels = rotated.eigenvalues.shape[1], np.arange(block.start, block.stop)
        if len(rotated.eigenvalues) > 1 or n_components >= len(levels):
            return None
        among_levels = rotated.moments(np.zeros(1))[0][:, block, block]
        if not np.allclose(among_levels, np.diag(among_levels[0].diagonal())):  # as after `with_signal`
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
        """Differentiate, by the block's `amplitude` and `r` too. `others` is the other terms' prior."""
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


_MOST_SIZE = 11.0
"""A block's variance stops at 1e9 times the noise. Where the levels determine the target it would not."""


def fit_hyperparameters(rotated: Rotated, block_sizes: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the best signal (targets,) and prior of the terms (targets, terms, terms)."""
    n_linear = rotated.n_terms - sum(block_sizes)
    signal, variances, likelihood = _fit_linear_terms(rotated.with_first_terms(n_linear))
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
        self.means = _LevelMeans.if_cheaper(rotated, slice(first, first + max(block_sizes)))

    def start(self, signal: Array, variances: Array) -> Array:
        ratio = signal * self.rotated.mean_eigenvalue
        sizes = np.arcsinh(np.sqrt(variances / (1 + ratio)[:, None] + 0.01))
        # At a right angle r is 0, and has no gradient to move it.
        blocks = [np.r_[0.8, np.full(n, 0.7 if n <= MOST_LEVELS else np.pi / 2)] for n in self.block_sizes]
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
            slopes = _dense_slopes(rotated, ratio / rotated.mean_eigenvalue, prior)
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
