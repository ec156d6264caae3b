"""Weighted Gaussian process regression with a linear kernel (Rao Eq. 20-27, 33-34 and B.2).

Targets are the rows of a matrix, so that permutations are fitted together. Each row gets its own
hyperparameters. A subject of weight w has the noise variance sigma^2 / w; one of weight 0 is left out.
"""

from dataclasses import dataclass

import numpy as np

from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.level_kernel import fit_hyperparameters
from nipype_confound.methods.models.likelihood import Posterior, Rotated, posterior
from nipype_confound.methods.numerics.products import Products, times
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.encoding import Terms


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

    term_coefficients: Array
    term_covariance: Array
    signal: float
    noise_variance: float

    def predict(self, projections: Array, norms: Array, terms: Array) -> tuple[Array, Array]:
        """The mean, and the standard deviation with the noise in it (Eq. 22-23)."""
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
        root_weights = self.spectrum.root_weights
        return self.terms.log_likelihood + np.log(np.where(root_weights > 0, root_weights, 1)).sum(axis=1)

    @property
    def coefficients(self) -> Array:
        """(targets, components): the posterior mean, acting on scores."""
        rotated = self.rotated
        rest = rotated.targets[:, None] - times(self.terms.coefficients[:, None], rotated.terms.columns)
        return self._unrotated(rest * self._gain[:, None])[:, 0]

    def predict(self, scores: Array, terms: Terms) -> Array:
        """(targets, subjects): the posterior mean (Eq. 23, 33)."""
        return self.coefficients @ scores.T + self.terms.coefficients @ terms.columns.T

    def loadings(self) -> Array:
        """What the first target's `GPReadout` projects on: the mean, the terms, then the variance's axes.

        Dropping trailing columns leaves the mean exact and can only widen the standard deviation.
        """
        explained_terms = self.rotated.terms.columns[:1] * self._gain[:1, None]
        rotation = self.spectrum.rotation
        axes = (np.eye(len(self._gain[0])) if rotation is None else rotation[0]) * np.sqrt(self.shrinkage[0])
        return np.column_stack([self.coefficients[0], self._unrotated(explained_terms)[0].T, axes])

    def readout(self) -> GPReadout:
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
    """Maximise the marginal likelihood for each row of `targets` and `weights` (targets, subjects)."""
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
