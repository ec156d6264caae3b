"""Weighted Gaussian process regression (Rao Eq. 20-27 and 33-34), and its held-out predictions.

Targets are the rows of a matrix, so that permutations are fitted together. Each row gets its own
hyperparameters. A subject of weight w has the noise variance sigma^2 / w; one of weight 0 is left out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import orth

from nipype_confound.data.cohort import Array, members_by_size
from nipype_confound.data.encoding import Terms
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.likelihood import Posterior, Rotated, fit_hyperparameters, posterior
from nipype_confound.numerics import Products, batches, times


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigendecomposition of W^1/2 K W^1/2. Without weights, the first axes are 1 and shared."""

    root_weights: Array
    """(targets or 1, subjects)"""
    basis: Array
    """(targets or 1, subjects, components)"""
    eigenvalues: Array
    """(targets or 1, components), largest first"""
    rotation: Array | None
    """(targets, components, components): these axes, as columns, in terms of the unweighted ones."""

    @classmethod
    def of(cls, components: Components, weights: Array | None) -> "Spectrum":
        """Decompose the kernel under each row of weights."""
        if weights is None or np.abs(weights - 1).max() < 1e-9:  # as they are in an unbiased sample
            ones = np.ones((1, len(components.basis)))
            return cls(ones, components.basis[None], components.eigenvalues[None], None)
        root_weights = np.sqrt(weights)
        scores = root_weights[:, :, None] * components.train_scores
        eigenvalues, rotation = np.linalg.eigh(scores.mT @ scores)
        eigenvalues, rotation = eigenvalues[:, ::-1], np.ascontiguousarray(rotation[:, :, ::-1])
        real = eigenvalues > 1e-13 * eigenvalues[:, :1]
        basis = scores @ (rotation / np.sqrt(np.where(real, eigenvalues, np.inf))[:, None])
        return cls(root_weights, basis, eigenvalues * real, rotation)

    def split(self, vectors: Array) -> tuple[Array, Array]:
        """Weight (targets or 1, k, subjects), and give coordinates inside the basis and the rest."""
        weighted = vectors * self.root_weights[:, None]
        inside = times(weighted, self.basis)
        return inside, weighted - times(inside, self.basis.mT)


@dataclass(frozen=True, eq=False)
class GPReadout:
    """One fitted GP, as a function of a subject's projections on the columns of `GPFit.loadings`."""

    kind: ClassVar[str] = "gp"
    term_coefficients: Array
    term_covariance: Array
    signal: float
    noise_variance: float

    def predict(self, projections: Array, norms: Array, terms: Array) -> tuple[Array, Array]:
        """Return the mean, and the standard deviation with the noise in it (Eq. 22-23)."""
        n_terms = terms.shape[1]
        new_terms = terms - projections[:, 1 : 1 + n_terms]
        unknown = np.maximum(norms - (projections[:, 1 + n_terms :] ** 2).sum(axis=1), 0)
        variance = 1 + self.signal * unknown + ((new_terms @ self.term_covariance) * new_terms).sum(axis=1)
        return projections[:, 0] + terms @ self.term_coefficients, np.sqrt(self.noise_variance * variance)


@dataclass(frozen=True, eq=False)
class GPFit:
    """Fitted GPs, one for each row of the targets."""

    spectrum: Spectrum
    rotated: Rotated
    signal: Array
    prior: Array
    terms: Posterior

    @property
    def shrinkage(self) -> Array:
        """(targets, components): the share of each component that the fit follows."""
        strength = self.signal[:, None] * self.spectrum.eigenvalues
        return strength / (1 + strength)

    @property
    def log_marginal_likelihood(self) -> Array:
        """For each target (Eq. 24)."""
        root_weights = self.spectrum.root_weights
        return self.terms.log_likelihood + np.log(np.where(root_weights > 0, root_weights, 1)).sum(axis=1)

    @property
    def coefficients(self) -> Array:
        """(targets, components): the posterior mean, acting on scores."""
        rotated = self.rotated
        rest = rotated.targets[:, None] - times(self.terms.coefficients[:, None], rotated.terms.columns)
        return self._unrotated(rest * self._gain[:, None])[:, 0]

    def predict(self, scores: Array, terms: Terms) -> Array:
        """Return the posterior mean (targets, subjects), by Eq. 23 and 33."""
        return self.coefficients @ scores.T + self.terms.coefficients @ terms.columns.T

    def loadings(self) -> Array:
        """Return what the first target's readout projects on: the mean, the terms, the variance's axes.

        Dropping trailing columns leaves the mean exact and can only widen the standard deviation.
        """
        explained_terms = self.rotated.terms.columns[:1] * self._gain[:1, None]
        rotation = self.spectrum.rotation
        axes = (np.eye(len(self._gain[0])) if rotation is None else rotation[0]) * np.sqrt(self.shrinkage[0])
        return np.column_stack([self.coefficients[0], self._unrotated(explained_terms)[0].T, axes])

    def readout(self) -> GPReadout:
        """Return the first target's GP, as a function of those projections."""
        terms = self.terms
        return GPReadout(
            terms.coefficients[0], terms.covariance[0], float(self.signal[0]), float(terms.noise_variance[0])
        )

    @property
    def _gain(self) -> Array:
        eigenvalues = self.spectrum.eigenvalues
        return self.signal[:, None] * np.sqrt(eigenvalues) / (1 + self.signal[:, None] * eigenvalues)

    def _unrotated(self, vectors: Array) -> Array:
        rotation = self.spectrum.rotation
        return vectors if rotation is None else vectors @ rotation[: len(vectors)].mT


def fit_gp(components: Components, terms: Terms, targets: Array, weights: Array | None = None) -> GPFit:
    """Fit a GP to each row of the targets, by maximising its marginal likelihood.

    Parameters
    ----------
    components : Components
    terms : Terms
        An intercept, and any confounds that are predictors.
    targets : ndarray of shape (targets, subjects)
    weights : ndarray of the same shape, optional

    Returns
    -------
    GPFit

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 20-27, 33-34 and B.2.
    """
    spectrum = Spectrum.of(components, weights)
    terms_inside, terms_outside = spectrum.split(terms.columns.T[None])
    target_inside, target_outside = spectrum.split(targets[:, None])

    n_targets, n_terms = len(targets), terms.columns.shape[1]
    outside = np.empty((n_targets, n_terms + 1, n_terms + 1))
    outside[:, :-1, :-1] = terms_outside @ terms_outside.mT
    outside[:, -1, :-1] = outside[:, :-1, -1] = times(target_outside, terms_outside.mT)[:, 0]
    outside[:, -1, -1] = np.einsum("bki,bki->b", target_outside, target_outside)
    n_subjects = (spectrum.root_weights > 0).sum(axis=1)
    rotated = Rotated(spectrum.eigenvalues, Products(terms_inside), target_inside[:, 0], outside, n_subjects)

    signal, prior = fit_hyperparameters(rotated, terms.block_sizes)
    return GPFit(
        spectrum, rotated, signal, prior, posterior(*rotated.moments(signal), prior, rotated.n_subjects)
    )


def held_out_predictions(fit: GPFit, terms: Terms, targets: Array, units: Array, removed: Array) -> Array:
    """Predict each unit from the others (targets, subjects), with the hyperparameters held fixed.

    Centring and adjustment saw the left-out subject, which lets a flexible model recover that
    subject's target from the others. So the intercept and the `removed` design (subjects, k) get a
    flat prior, which is the same as refitting those steps, and their own part is then taken off.
    """
    spectrum, n_subjects = fit.spectrum, targets.shape[1]
    flat = orth(np.column_stack([np.ones(n_subjects), removed]), rcond=1e-9).T
    n_flat, root_weights = len(flat), spectrum.root_weights
    centred = (targets - targets.mean(axis=1, keepdims=True)) * root_weights

    # Mixed by the square root of their prior, the terms have a ridge of 1. The flat columns have none.
    columns = np.vstack([flat, terms.columns[:, 1:].T])
    mixing = np.tile(np.eye(len(columns)), (len(targets) if len(columns) > n_flat else 1, 1, 1))
    if len(columns) > n_flat:
        variances, axes = np.linalg.eigh(fit.prior[:, 1:, 1:])
        mixing[:, n_flat:, n_flat:] = (axes * np.sqrt(np.maximum(variances, 0))[:, None]).mT

    def residuals(basis: Array, shrinkage: Array, mixing: Array) -> Array:
        weighted = columns[: mixing.shape[1]] * root_weights[:, None]
        inside, target_inside = times(weighted, basis), times(centred[:, None], basis)
        moments = weighted @ weighted.mT - Products(inside).weighted(shrinkage)
        ridge = np.diag(np.arange(mixing.shape[1]) >= n_flat)
        whitener = _inverse_root(mixing @ moments @ mixing.mT + ridge) @ mixing
        precision = _Precision(basis, shrinkage, weighted, inside, whitener)
        scaled = precision.block_solve(precision.times(centred[:, None], target_inside), units)
        return scaled / np.where(root_weights > 0, root_weights, np.inf)

    without_model = residuals(spectrum.basis[:1, :, :0], fit.shrinkage[:1, :0], mixing[:1, :n_flat, :n_flat])
    with_model = residuals(spectrum.basis, fit.shrinkage, mixing)
    level = np.average(targets, axis=1, weights=np.broadcast_to(root_weights**2, targets.shape))
    return level[:, None] + without_model - with_model


def _inverse_root(matrices: Array) -> Array:
    scale = 1 / np.sqrt(np.maximum(np.einsum("bii->bi", matrices), 1e-300))
    values, vectors = np.linalg.eigh(matrices * scale[:, :, None] * scale[:, None])
    return (vectors / np.sqrt(np.where(values > 1e-12, values, np.inf))[:, None]).mT * scale[:, None]


@dataclass(frozen=True, eq=False)
class _Precision:
    """P - L'L, where P = I - U diag(shrinkage) U' and L = whitener @ columns @ P. First axes may be 1."""

    basis: Array
    shrinkage: Array
    columns: Array
    inside: Array
    """The columns' coordinates in the basis."""
    whitener: Array

    def times(self, vectors: Array, inside: Array) -> Array:
        """(targets, subjects), from `vectors` (targets, 1, subjects) and their coordinates."""
        shrinkage = self.shrinkage[:, None]
        reached = times(vectors, self.columns.mT) - times(inside * shrinkage, self.inside.mT)
        effects = times(times(reached, self.whitener.mT), self.whitener)
        followed = (inside - times(effects, self.inside)) * shrinkage
        return (vectors - times(effects, self.columns) - times(followed, self.basis.mT))[:, 0]

    def block_solve(self, duals: Array, units: Array) -> Array:
        """Divide the duals by each unit's block."""
        residuals = np.zeros_like(duals)
        tiny = 1e-11  # a block vanishes where a unit is alone at its level; its residual is then 0
        for members in members_by_size(units):
            if members.shape[1] == 1:
                alone, diagonal = members[:, 0], self._diagonal()
                residuals[:, alone] = (duals / np.where(diagonal > tiny, diagonal, np.inf))[:, alone]
                continue
            for row in range(len(duals)):
                factor, own = self._factor(row)[members], duals[row, members, None]
                if members.shape[1] > factor.shape[2]:  # Woodbury's identity, for a unit as large as a site
                    small = (1 + tiny) * np.eye(factor.shape[2]) - factor.mT @ factor
                    solved = own + factor @ np.linalg.solve(small, factor.mT @ own)
                else:
                    solved = np.linalg.solve((1 + tiny) * np.eye(own.shape[1]) - factor @ factor.mT, own)
                residuals[row, members] = solved[:, :, 0]
        return residuals

    @cached_property
    def _loadings(self) -> Array:
        """L, in terms of the columns and then the basis."""
        on_basis = -times(self.whitener, self.inside) * self.shrinkage[:, None]
        return np.concatenate([self.whitener, on_basis], axis=2)

    def _diagonal(self) -> Array:
        """A few subjects at a time, so that L is never held whole."""
        loadings, n_subjects = self._loadings, self.basis.shape[1]
        diagonal = np.ones((len(loadings), n_subjects))
        if len(self.basis) > 1:
            low_rank = self.whitener @ self.columns + loadings[:, :, self.columns.shape[1] :] @ self.basis.mT
            followed = np.einsum("bnc,bnc,bc->bn", self.basis, self.basis, self.shrinkage)
            return diagonal - followed - np.einsum("bkn,bkn->bn", low_rank, low_rank)
        for rows in batches(n_subjects, 1, max(256, 2**19 // (len(loadings) * loadings.shape[1]))):
            basis, columns = self.basis[:, rows].mT, self.columns[:, :, rows]
            low_rank = times(loadings, np.concatenate([columns, basis], axis=1) if basis.size else columns)
            diagonal[:, rows] -= self.shrinkage @ basis[0] ** 2 + np.einsum("bkn,bkn->bn", low_rank, low_rank)
        return diagonal

    def _factor(self, row: int) -> Array:
        """(subjects, k): one target's F, for a precision of I - F F'."""
        parts = (self.basis, self.shrinkage, self.columns, self._loadings)
        basis, shrinkage, columns, loadings = (part[row % len(part)] for part in parts)
        return np.hstack([basis * np.sqrt(shrinkage), np.hstack([columns.T, basis]) @ loadings.T])


FROM_RANK, _FROM_PRODUCTS = 250, 2e8
"""Beyond this rank of the kernel, or this many subjects x rank^2, a decomposition for each permutation takes
minutes, and soon hours."""
_TOLERANCE, _MOST_STEPS = 1e-6, 300


def is_large(n_train: int, rank: int) -> bool:
    """Return whether a weighted GP's permutation test needs `reweighted_predictions`."""
    return rank > FROM_RANK or n_train * rank**2 > _FROM_PRODUCTS


def reweighted_predictions(components: Components, targets: Array, weights: Array, signal: Array) -> Array:
    """Return a weighted GP's mean for many permutations, without a decomposition for each one's weights.

    It keeps the unweighted fit's ratio of signal to noise, and solves the weighted ridge problem::

        (S' W S + I / signal) coefficients = S' W y      (S, y: scores and targets, less their weighted means)

    by conjugate gradients. All permutations step together, so each step is two matrix products. The
    unweighted problem is diagonal in these coordinates, and serves as the start and the preconditioner.

    Parameters
    ----------
    components : Components
    targets, weights : ndarray of shape (permutations, training subjects)
    signal : ndarray of shape (permutations,)

    Returns
    -------
    ndarray of shape (permutations, test subjects)
    """
    scores, ridge = components.train_scores, 1 / np.maximum(signal, 1e-300)[:, None]
    shares = weights / weights.sum(axis=1, keepdims=True)
    diagonal = weights.mean(axis=1, keepdims=True) * components.eigenvalues + ridge

    def pulled(values: Array, rows: Array | slice = slice(None)) -> Array:
        return (weights[rows] * (values - np.vecdot(shares[rows], values)[:, None])) @ scores

    coefficients = targets @ scores / (components.eigenvalues + ridge)
    residual = pulled(targets - coefficients @ scores.T) - ridge * coefficients
    direction = residual / diagonal
    size, enough = (
        np.vecdot(residual, direction),
        _TOLERANCE**2 * (pulled(targets) ** 2 / diagonal).sum(axis=1),
    )
    for _ in range(_MOST_STEPS):
        rows = np.flatnonzero(size > enough)  # each stops by itself, so none depends on its batch
        if not rows.size:
            break
        moved = pulled(direction[rows] @ scores.T, rows) + ridge[rows] * direction[rows]
        step = (size[rows] / np.vecdot(direction[rows], moved))[:, None]
        coefficients[rows] += step * direction[rows]
        residual[rows] -= step * moved
        scaled = residual[rows] / diagonal[rows]
        new_size = np.vecdot(residual[rows], scaled)
        direction[rows], size[rows] = scaled + (new_size / size[rows])[:, None] * direction[rows], new_size
    intercepts = np.vecdot(shares, targets - coefficients @ scores.T)
    return intercepts[:, None] + coefficients @ components.test_scores.T
