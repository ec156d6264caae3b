"""The GP's marginal likelihood (Rao Eq. 24 and B.2), maximised for many targets at once.

With weights folded in, the covariance of the targets is

    noise_variance * (I + signal * K + Z A Z')

where K is the features' kernel, Z the terms and A their prior. In K's eigenbasis the first two
parts are diagonal and the third has low rank, so one evaluation is O(n). The noise variance, and
each linear term's prior given the others, have closed forms; only `signal` needs a search.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nipype_confound.methods.numerics.optimise import maximise_on_grid
from nipype_confound.methods.numerics.products import Products, times
from nipype_confound.methods.sample.cohort import Array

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
        if len(self.eigenvalues) == 1:
            return replace(self, targets=self.targets[rows], outside=self.outside[rows])
        terms = Products(self.terms.columns[rows])
        parts = (self.targets, self.outside, self.n_subjects)
        return Rotated(self.eigenvalues[rows], terms, *(part[rows] for part in parts))

    def with_first_terms(self, n_terms: int) -> "Rotated":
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
    """(targets, terms, terms): the log likelihood's derivative by each entry of the terms' prior."""
    squares = moments[:, :-1, :-1]
    pull = (moments[:, :-1, -1:] - squares @ fit.coefficients[:, :, None]) / fit.noise_sd[:, None, None]
    return (pull * pull.mT - squares + squares @ fit.covariance @ squares) / 2


def fit_linear_terms(rotated: Rotated) -> tuple[Array, Array, Array]:
    """The best `signal` (targets,), the best variance of each term (targets, terms), and their likelihood."""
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
