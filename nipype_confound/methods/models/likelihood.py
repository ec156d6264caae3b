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
from nipype_confound.methods.sample.cohort import Array

# The log of signal x mean eigenvalue. The ends stand for "no signal" and "no noise".
LOG_RATIO_GRID = np.log(10) * np.arange(-7, 6.1, 0.5)


@dataclass(frozen=True, eq=False)
class Rotated:
    """The terms and then the target, in the kernel's eigenbasis. A first axis of 1 is shared."""

    eigenvalues: Array
    """(targets or 1, components)"""
    inside: Array
    """(targets, terms + 1, components)"""
    outside: Array
    """(targets, terms + 1, terms + 1): products of the parts that lie outside the kernel's range."""
    n_subjects: Array
    """(targets or 1,)"""

    @cached_property
    def mean_eigenvalue(self) -> Array:
        total = self.eigenvalues.sum(axis=1)
        return np.where(total > 0, total / max(self.eigenvalues.shape[1], 1), 1)

    def moments(self, signal: Array) -> tuple[Array, Array]:
        """[Z y]' D^-1 [Z y] and log |D|, for D = I + signal * K."""
        diagonal = 1 + signal[:, None] * self.eigenvalues
        return self.outside + self._products_over(diagonal), np.log(diagonal).sum(axis=1)

    def products(self, factors: Array) -> Array:
        """[Z y]' diag(factors) [Z y] within the kernel's range, for `factors` (targets, components)."""
        return (self.inside * factors[:, None]) @ self.inside.mT

    def _products_over(self, divisors: Array) -> Array:
        return (self.inside / divisors[:, None]) @ self.inside.mT

    def take(self, rows: Array) -> "Rotated":
        parts = (self.eigenvalues, self.inside, self.outside, self.n_subjects)
        return Rotated(*(part if len(part) == 1 else part[rows] for part in parts))


@dataclass(frozen=True, eq=False)
class SharedTerms(Rotated):
    """The same where all targets share the eigenbasis, so that the terms' products are one matrix product.

    `inside` holds the targets alone.
    """

    terms: Array
    """(terms, components)"""
    pairs: Array
    """(components, pairs of terms), for the upper triangle."""

    @classmethod
    def of(cls, rotated: Rotated) -> "SharedTerms":
        terms = rotated.inside[0, :-1]
        first, second = np.triu_indices(len(terms))
        parts = (rotated.eigenvalues, rotated.inside[:, -1:], rotated.outside, rotated.n_subjects)
        return cls(*parts, terms, (terms[first] * terms[second]).T)

    def products(self, factors: Array) -> Array:
        targets, (first, second) = self.inside[:, 0], np.triu_indices(len(self.terms))
        products, scaled = np.empty(self.outside.shape), factors * targets
        products[:, first, second] = products[:, second, first] = factors @ self.pairs
        products[:, -1, :-1] = products[:, :-1, -1] = scaled @ self.terms.T
        products[:, -1, -1] = np.vecdot(scaled, targets)
        return products

    def take(self, rows: Array) -> "SharedTerms":
        return replace(self, inside=self.inside[rows], outside=self.outside[rows])

    def _products_over(self, divisors: Array) -> Array:
        return self.products(1 / divisors)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The terms' posterior and the likelihood, for given hyperparameters. One row for each target."""

    coefficients: Array
    covariance: Array
    """In units of the noise variance."""
    noise_variance: Array
    log_likelihood: Array


def posterior(moments: Array, log_determinant: Array, prior: Array, n_subjects: Array) -> Posterior:
    """Absorb the terms, whose prior is (targets, terms, terms), by Woodbury's identity."""
    system = np.eye(prior.shape[1]) + prior @ moments[:, :-1, :-1]
    covariance = np.linalg.solve(system, prior)
    coefficients = np.linalg.solve(system, prior @ moments[:, :-1, -1:])[:, :, 0]
    residual = moments[:, -1, -1] - np.einsum("bi,bi->b", coefficients, moments[:, :-1, -1])
    residual = _above_rounding(residual, moments)
    log_likelihood = _profiled(residual, log_determinant + np.linalg.slogdet(system)[1], n_subjects)
    return Posterior(coefficients, covariance, residual / n_subjects, log_likelihood)


def fit_linear_terms(rotated: Rotated) -> tuple[Array, Array]:
    """The best `signal` (targets,) and the best variance of each term (targets, terms)."""
    n_sweeps = 1 if rotated.inside.shape[1] == 2 else 3

    def likelihood(log_ratio: Array) -> Array:
        return _best_variances(rotated, np.exp(log_ratio) / rotated.mean_eigenvalue, n_sweeps)[1]

    signal = np.zeros(len(rotated.inside))
    if rotated.eigenvalues.size:
        signal = np.exp(maximise_on_grid(likelihood, LOG_RATIO_GRID)) / rotated.mean_eigenvalue
    return signal, _best_variances(rotated, signal, n_sweeps**3)[0]


def _best_variances(rotated: Rotated, signal: Array, n_sweeps: int) -> tuple[Array, Array]:
    moments, log_determinant = rotated.moments(signal)
    variances = np.zeros((len(moments), moments.shape[1] - 1))
    for _ in range(n_sweeps):
        _sweep(moments, variances, rotated.n_subjects)
    residual, added = _absorb(moments, variances, 0, variances.shape[1])
    residual = _above_rounding(residual[:, 0, 0], moments)
    return variances, _profiled(residual, log_determinant + added, rotated.n_subjects)


def _sweep(moments: Array, variances: Array, n_subjects: Array) -> None:
    """Set each variance, in place, to its best value given the others. Halving shares the work."""
    n_terms = variances.shape[1]
    if n_terms > 1:
        half = n_terms // 2
        _sweep(_absorb(moments, variances, half, n_terms)[0], variances[:, :half], n_subjects)
        _sweep(_absorb(moments, variances, 0, half)[0], variances[:, half:], n_subjects)
        return
    size = np.where(moments[:, 0, 0] > 0, moments[:, 0, 0], np.inf)
    explained, total = moments[:, 0, 1] ** 2 / size, moments[:, 1, 1]
    unexplained = _above_rounding(total - explained, moments)
    variances[:, 0] = np.maximum(n_subjects * explained - total, 0) / unexplained / size


def _absorb(moments: Array, variances: Array, start: int, stop: int) -> tuple[Array, Array]:
    """Move terms start..stop into the covariance: the others' moments, and the log determinant added."""
    log_determinant = np.zeros(len(moments))
    for term in range(start, stop):
        column, growth = moments[:, term], 1 + variances[:, term] * np.maximum(moments[:, term, term], 0)
        moments = moments - (column * (variances[:, term] / growth)[:, None])[:, :, None] * column[:, None]
        log_determinant += np.log(growth)
    kept = np.array([*range(start), *range(stop, moments.shape[1])])
    return moments[:, kept[:, None], kept], log_determinant


def _above_rounding(residual: Array, moments: Array) -> Array:
    """Keep a perfect fit's residual positive."""
    return np.maximum(residual, 1e-15 * np.abs(moments[:, -1, -1]) + 1e-100)


def _profiled(residual: Array, log_determinant: Array, n_subjects: Array) -> Array:
    return -0.5 * (n_subjects * (np.log(2 * np.pi * residual / n_subjects) + 1) + log_determinant)
