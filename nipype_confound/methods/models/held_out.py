"""What a fitted GP would predict for each training subject, had their unit been left out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import orth

from nipype_confound.methods.models.gp import GPFit
from nipype_confound.methods.numerics.products import Products, times
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.encoding import Terms
from nipype_confound.methods.sample.units import members_by_size


def held_out_predictions(fit: GPFit, terms: Terms, targets: Array, units: Array, removed: Array) -> Array:
    """(targets, subjects), in closed form and with the hyperparameters held fixed.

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
