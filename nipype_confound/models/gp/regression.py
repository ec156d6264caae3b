"""Weighted Gaussian process regression (Rao Eq. 20-27 and 33-34), and its held-out predictions.

Targets are the rows of a matrix, so that permutations are fitted together. Each row gets its own
hyperparameters. A subject of weight w has the noise variance sigma^2 / w; one of weight 0 is left out.

The marginal likelihood takes the rows to be independent. It would read a person's rescans, which agree in
features and target, as proof that there is no noise. So with groups, held-out errors choose the signal.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from scipy.linalg import orth
from scipy.special import softmax

from nipype_confound.data.cohort import Array, members_by_size, repeat_weights
from nipype_confound.data.encoding import Terms
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.likelihood import Posterior, Rotated, fit_hyperparameters, posterior
from nipype_confound.numerics import Products, batches, quadratic_forms, times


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

    def variance(self, components: Components, terms: Terms) -> Array:
        """Return unweighted fits' predictive variance (targets, test subjects), by Eq. 22."""
        if not components.eigenvalues.size:
            return self.terms.noise_variance[:, None] * (
                1 + quadratic_forms(terms.columns, self.terms.covariance)
            )
        scores = components.test_scores.T
        new_terms = terms.columns.T - times(self.rotated.terms.columns * self._gain[:, None], scores[None])
        unknown = np.maximum(components.test_norms - self.shrinkage @ scores**2, 0)
        of_terms = np.einsum("bkn,bkn->bn", self.terms.covariance @ new_terms, new_terms)
        return self.terms.noise_variance[:, None] * (1 + self.signal[:, None] * unknown + of_terms)

    def with_levels_as_terms(self, terms: Terms, targets: Array) -> "GPFit":
        """Undo `levels_as_kernel`, for the first target."""
        levels, n_terms = terms.many_levels, terms.columns.shape[1]
        prior, others = np.zeros((1, n_terms, n_terms)), np.delete(np.arange(n_terms), levels)
        prior[0, levels, levels], prior[0, others[:, None], others] = self.signal[0], self.prior[0]
        root_weights = self.spectrum.root_weights[:1]
        spectrum = Spectrum(root_weights, self.spectrum.basis[:1, :, :0], np.empty((1, 0)), None)
        rotated = replace(_rotated(spectrum, terms, targets[:1]), n_subjects=self.rotated.n_subjects[:1])
        return _fitted(spectrum, rotated, np.zeros(1), prior)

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
    rotated = _rotated(spectrum, terms, targets)
    return _fitted(spectrum, rotated, *fit_hyperparameters(rotated, terms.block_sizes))


def levels_as_kernel(terms: Terms, test_terms: Terms) -> tuple[Components, Terms, Terms]:
    """Return the kernel and the terms of a GP without features.

    Levels that share one variance are a linear kernel, whose decomposition serves every permutation.
    """
    if not len(levels := terms.many_levels):
        return Components.empty(len(terms.columns), len(test_terms.columns)), terms, test_terms
    components = Components.from_features(terms.columns[:, levels], test_terms.columns[:, levels])
    return components, terms.without_many_levels(), test_terms.without_many_levels()


def _rotated(spectrum: Spectrum, terms: Terms, targets: Array) -> Rotated:
    terms_inside, terms_outside = spectrum.split(terms.columns.T[None])
    target_inside, target_outside = spectrum.split(targets[:, None])

    n_targets, n_terms = len(targets), terms.columns.shape[1]
    outside = np.empty((n_targets, n_terms + 1, n_terms + 1))
    outside[:, :-1, :-1] = terms_outside @ terms_outside.mT
    outside[:, -1, :-1] = outside[:, :-1, -1] = times(target_outside, terms_outside.mT)[:, 0]
    outside[:, -1, -1] = np.einsum("bki,bki->b", target_outside, target_outside)
    n_subjects = (spectrum.root_weights > 0).sum(axis=1)
    return Rotated(spectrum.eigenvalues, Products(terms_inside), target_inside[:, 0], outside, n_subjects)


def _fitted(spectrum: Spectrum, rotated: Rotated, signal: Array, prior: Array) -> GPFit:
    terms = posterior(*rotated.moments(signal), prior, rotated.n_subjects)
    return GPFit(spectrum, rotated, signal, prior, terms)


_RATIOS = np.geomspace(1e-3, 1e5, 17)
"""Of signal to noise, for a centred kernel with a mean diagonal of 1."""
_LOG_PRIOR = -0.5 * (np.log(_RATIOS) / 2.5) ** 2
"""Held-out errors are noisy, and level off at both ends of the grid."""
_FEW_REPEATS = 0.02
"""Of the directions outside the kernel, which measure the noise. So few can hide no more than this of it."""


@dataclass(frozen=True, eq=False)
class GroupedGP:
    """The GP of subjects who come in groups: the scans of one person, or the members of one family.

    Each row counts by its `repeat_weights`. The ratio of signal to noise is averaged, on the log scale,
    over a grid on which each ratio counts by the likelihood of its errors when whole groups are left out.
    Repeats only ever make the marginal likelihood too sure, so its own choice is the upper limit. It stands
    where they are too few to mislead it.

    Parameters
    ----------
    components : Components
    terms : Terms
    units : ndarray of shape (subjects,)
        Each subject's group, as a code from 0.
    removed : ndarray of shape (subjects, columns)
        What was regressed out of the features.
    """

    components: Components
    terms: Terms
    units: Array
    removed: Array

    @cached_property
    def repeat_weights(self) -> Array:
        """How much of an independent subject each row is. It does not depend on the targets."""
        scores = self.components.train_scores
        return repeat_weights(scores if scores.size else self.terms.columns, self.units)

    def fit(self, targets: Array, weights: Array | None) -> GPFit:
        """Fit each row of the targets, as `fit_gp` does."""
        shares = self.repeat_weights
        spectrum = Spectrum.of(self.components, shares[None] if weights is None else shares * weights)
        rotated = _rotated(spectrum, self.terms, targets)
        signal = fit_hyperparameters(rotated.with_first_terms(1), ())[0]
        rank, n_units = len(self.components.eigenvalues), self.units.max() + 1
        if rank and len(self.units) - n_units > _FEW_REPEATS * (n_units - rank):
            chosen = softmax(self._log_likelihoods(spectrum, targets), axis=1) @ np.log(self._signals)
            signal = np.minimum(signal, np.exp(chosen))
        rotated = replace(rotated, n_subjects=(spectrum.root_weights > 0) @ shares)
        prior = fit_hyperparameters(rotated.with_signal(signal), self.terms.block_sizes)[1]
        return _fitted(spectrum, rotated, signal, prior)

    def best_log_likelihood(self, targets: Array) -> Array:
        """Return each row's held-out log likelihood at its best signal, by which kernels are compared."""
        spectrum = Spectrum.of(self.components, self.repeat_weights[None])
        return self._log_likelihoods(spectrum, targets).max(axis=1)

    @cached_property
    def _signals(self) -> Array:
        return _RATIOS / (self.components.train_scores.var(axis=0).sum() or 1)

    def _log_likelihoods(self, spectrum: Spectrum, targets: Array) -> Array:
        """(targets, ratios). Any further terms are given the variance of signal and noise together."""
        # Targets with their own decompositions take all the ratios together; others share each in turn.
        is_apart, squares = len(spectrum.eigenvalues) == len(targets), []
        runs = [slice(None)] if is_apart else batches(len(_RATIOS), 1, 1)

        def fit_at(run: slice) -> tuple[Array, Array]:
            strengths = np.concatenate(spectrum.eigenvalues[:, None] * self._signals[run, None])
            scales = np.tile(1 + _RATIOS[run], len(spectrum.eigenvalues))
            return strengths / (1 + strengths), scales[:, None, None] * np.eye(self.terms.columns.shape[1])

        for predicted in _held_out(
            spectrum, map(fit_at, runs), self.terms, targets, self.units, self.removed
        ):
            errors = predicted.reshape(len(targets), -1, targets.shape[1]) - targets[:, None]
            squares.append(np.vecdot(np.square(errors, out=errors), spectrum.root_weights[:, None] ** 2))
        return _LOG_PRIOR - self.repeat_weights.sum() / 2 * np.log(np.hstack(squares) + 1e-100)


def held_out_predictions(fit: GPFit, terms: Terms, targets: Array, units: Array, removed: Array) -> Array:
    """Predict each unit from the others (targets, subjects), with the hyperparameters held fixed.

    Centring and adjustment saw the left-out subject, which lets a flexible model recover that
    subject's target from the others. So the intercept and the `removed` design (subjects, k) get a
    flat prior, which is the same as refitting those steps, and their own part is then taken off.
    """
    return next(_held_out(fit.spectrum, [(fit.shrinkage, fit.prior)], terms, targets, units, removed))


def _held_out(
    spectrum: Spectrum,
    fits: Iterable[tuple[Array, Array]],
    terms: Terms,
    targets: Array,
    units: Array,
    removed: Array,
) -> Iterator[Array]:
    """Yield `held_out_predictions` for each shrinkage and prior.

    Their first axes may be 1, or have a run of several for each target.
    """
    n_subjects, members = targets.shape[1], members_by_size(units)
    flat = orth(np.column_stack([np.ones(n_subjects), removed]), rcond=1e-9).T
    n_flat, root_weights = len(flat), spectrum.root_weights
    centred = (targets - targets.mean(axis=1, keepdims=True)) * root_weights

    columns = np.vstack([flat, terms.columns[:, 1:].T]) * root_weights[:, None]
    inside, target_inside = times(columns, spectrum.basis), times(centred[:, None], spectrum.basis)

    unweighted = 1 / np.where(root_weights > 0, root_weights, np.inf)

    def residuals(shrinkage: Array, mixing: Array) -> Array:
        n_columns, rank, each = mixing.shape[1], shrinkage.shape[1], partial(_each, n_rows=len(shrinkage))
        weighted, within = columns[:, :n_columns], each(inside[:, :n_columns, :rank])
        moments = each(weighted @ weighted.mT) - Products(within).weighted(shrinkage)
        ridge = np.diag(np.arange(n_columns) >= n_flat)
        whitener = _inverse_root(mixing @ moments @ mixing.mT + ridge) @ mixing
        precision = _Precision(spectrum.basis[:, :, :rank], shrinkage, weighted, within, whitener)
        duals = precision.times(centred[:, None], each(target_inside[:, :, :rank]))
        scaled = precision.block_solve(duals, members)
        return scaled if spectrum.rotation is None else scaled * each(unweighted)

    level = np.average(targets, axis=1, weights=np.broadcast_to(root_weights**2, targets.shape))
    without_model = level[:, None] + residuals(np.empty((1, 0)), np.eye(n_flat)[None])
    for shrinkage, prior in fits:
        # Mixed by the square root of their prior, the terms have a ridge of 1. The flat columns have none.
        mixing = np.tile(np.eye(columns.shape[1]), (len(prior) if prior.shape[1] > 1 else 1, 1, 1))
        variances, axes = np.linalg.eigh(prior[: len(mixing), 1:, 1:])
        mixing[:, n_flat:, n_flat:] = (axes * np.sqrt(np.maximum(variances, 0))[:, None]).mT
        left = residuals(shrinkage, mixing)
        yield np.subtract(_each(without_model, len(left)), left, out=left)


def _each(stack: Array, n_rows: int) -> Array:
    """Repeat each of a stack for its run of the rows, unless it broadcasts."""
    return stack.repeat(n_rows // len(stack), axis=0) if 1 < len(stack) < n_rows else stack


def _inverse_root(matrices: Array) -> Array:
    scale = 1 / np.sqrt(np.maximum(np.einsum("bii->bi", matrices), 1e-300))
    values, vectors = np.linalg.eigh(matrices * scale[:, :, None] * scale[:, None])
    return (vectors / np.sqrt(np.where(values > 1e-12, values, np.inf))[:, None]).mT * scale[:, None]


@dataclass(frozen=True, eq=False)
class _Precision:
    """P - L'L, where P = I - U diag(shrinkage) U' and L = whitener @ columns @ P.

    First axes may be 1. One basis, with its columns, may serve a run of shrinkages.
    """

    basis: Array
    shrinkage: Array
    columns: Array
    inside: Array
    """The columns' coordinates in the basis."""
    whitener: Array

    def times(self, vectors: Array, inside: Array) -> Array:
        """(targets, subjects), from `vectors` (targets, 1, subjects) and their coordinates."""
        shrinkage = self.shrinkage[:, None]
        reached = _each(times(vectors, self.columns.mT), len(shrinkage))
        reached = reached - times(inside * shrinkage, self.inside.mT)
        effects = times(times(reached, self.whitener.mT), self.whitener)
        followed = (inside - times(effects, self.inside)) * shrinkage
        explained = times(np.concatenate([effects, followed], axis=2), self._axes)
        return np.subtract(_each(vectors, len(explained)), explained, out=explained)[:, 0]

    def block_solve(self, duals: Array, members_of_units: list[Array]) -> Array:
        """Divide the duals by each unit's block. The units are as `members_by_size` gives them."""
        tiny = 1e-11  # a block vanishes where a unit is alone at its level; its residual is then 0
        n_blocks, n_axes = len(self._loadings), self.basis.shape[2] + self.whitener.shape[1]
        diagonal = self._diagonal() if any(each.shape[1] == 1 for each in members_of_units) else np.ones(1)
        residuals = duals * (1 / np.where(diagonal > tiny, diagonal, np.inf))
        for members in (each for each in members_of_units if each.shape[1] > 1):
            n_units, size = members.shape
            for batch in batches(n_blocks, members.size * n_axes, 2**18):
                factor, rows = self._factor(batch, members.ravel()), batch if n_blocks > 1 else slice(None)
                factor = factor.reshape(len(factor), n_units, size, n_axes)
                # Targets that share their blocks are solved together, as columns.
                own = duals[rows][:, members].reshape(len(factor), -1, n_units, size).transpose(0, 2, 3, 1)
                if size > n_axes:  # Woodbury's identity, for a unit as large as a site
                    small = (1 + tiny) * np.eye(n_axes) - factor.mT @ factor
                    solved = own + factor @ np.linalg.solve(small, factor.mT @ own)
                else:
                    solved = np.linalg.solve((1 + tiny) * np.eye(size) - factor @ factor.mT, own)
                residuals[rows, members] = solved.transpose(0, 3, 1, 2).reshape(-1, n_units, size)
        return residuals

    @cached_property
    def _loadings(self) -> Array:
        """L, in terms of the columns and then the basis."""
        on_basis = -times(self.whitener, self.inside) * self.shrinkage[:, None]
        return np.concatenate([self.whitener, on_basis], axis=2)

    @cached_property
    def _axes(self) -> Array:
        """(1 or more, k, subjects): the columns and then the basis."""
        return np.concatenate([self.columns, self.basis.mT], axis=1) if self.basis.size else self.columns

    def _diagonal(self) -> Array:
        """A few subjects at a time, so that L is never held whole."""
        loadings, n_subjects = self._loadings, self.basis.shape[1]
        diagonal = np.ones((len(loadings), n_subjects))
        for rows in batches(n_subjects, 1, max(256, 2**19 // (len(loadings) * loadings.shape[1]))):
            low_rank = times(loadings, self._axes[:, :, rows])
            diagonal[:, rows] -= times(self.shrinkage[:, None], (self.basis[:, rows] ** 2).mT)[:, 0]
            diagonal[:, rows] -= np.einsum("bkn,bkn->bn", low_rank, low_rank)
        return diagonal

    def _factor(self, batch: slice, subjects: Array) -> Array:
        """(targets, subjects, k): some targets' F, for a precision of I - F F'."""
        n_blocks, rank = len(self._loadings), self.basis.shape[2]
        shrinkage = self.shrinkage[batch] if len(self.shrinkage) > 1 else self.shrinkage
        owners = np.arange(n_blocks)[batch] * len(self._axes) // n_blocks if len(self._axes) > 1 else [0]
        axes = self._axes.mT[np.reshape(owners, (-1, 1)), subjects]
        factor = np.empty((batch.stop - batch.start, len(subjects), rank + self._loadings.shape[1]))
        factor[:, :, :rank] = axes[:, :, self.columns.shape[1] :] * np.sqrt(shrinkage)[:, None]
        factor[:, :, rank:] = axes @ self._loadings[batch].mT
        return factor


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
    unweighted problem is diagonal in these coordinates, and serves as the preconditioner.

    Parameters
    ----------
    components : Components
    targets, weights : ndarray of shape (permutations, training subjects)
    signal : ndarray of shape (permutations,)

    Returns
    -------
    ndarray of shape (permutations, test subjects)
    """
    is_well_posed = len(components.basis) > 4 * len(components.eigenvalues)
    scores = components.rough_scores if is_well_posed else components.train_scores
    ridge = 1 / np.maximum(signal, 1e-300)[:, None]
    shares = (weights / weights.sum(axis=1, keepdims=True)).astype(scores.dtype)
    diagonal = weights.mean(axis=1, keepdims=True) * components.eigenvalues + ridge
    level, spread = (
        np.average(targets, 1, weights, keepdims=True),
        targets.std(axis=1, keepdims=True) + 1e-100,
    )
    targets, weights = ((targets - level) / spread).astype(scores.dtype), weights.astype(scores.dtype)

    def predicted(coefficients: Array) -> Array:
        return coefficients.astype(scores.dtype) @ scores.T

    def pulled(values: Array, rows: Array | slice = slice(None)) -> Array:
        values -= np.vecdot(shares[rows], values)[:, None]
        values *= weights[rows]
        return (values @ scores).astype(float)

    coefficients, residual = np.zeros(diagonal.shape), pulled(targets)
    direction = residual / diagonal
    size = np.vecdot(residual, direction)
    enough = _TOLERANCE**2 * size
    for _ in range(_MOST_STEPS):
        rows = np.flatnonzero(size > enough)  # each stops by itself, so none depends on its batch
        if not rows.size:
            break
        moved = pulled(predicted(direction[rows]), rows) + ridge[rows] * direction[rows]
        step = (size[rows] / np.vecdot(direction[rows], moved))[:, None]
        coefficients[rows] += step * direction[rows]
        residual[rows] -= step * moved
        scaled = residual[rows] / diagonal[rows]
        new_size = np.vecdot(residual[rows], scaled)
        direction[rows], size[rows] = scaled + (new_size / size[rows])[:, None] * direction[rows], new_size
    return level + spread * (
        coefficients @ components.test_scores.T - np.vecdot(shares @ scores, coefficients)[:, None]
    )
