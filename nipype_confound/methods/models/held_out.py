"""What a fitted GP would predict for each training subject, had their unit been left out."""

import numpy as np
from scipy.linalg import orth

from nipype_confound.methods.models.gp import GPFit, times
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
    flat = orth(np.column_stack([np.ones(n_subjects), removed]), rcond=1e-9)
    n_flat, shrinkage = flat.shape[1], fit.shrinkage

    variances, axes = np.linalg.eigh(fit.prior[:, 1:, 1:])
    scaled_terms = (axes * np.sqrt(np.maximum(variances, 0))[:, None]).mT @ terms.columns[:, 1:].T
    centred = targets - targets.mean(axis=1, keepdims=True)
    vectors = np.concatenate([np.broadcast_to(flat.T, (len(targets), *flat.T.shape)), scaled_terms], axis=1)
    ridge = np.diag(np.arange(vectors.shape[1]) >= n_flat)

    def residuals(basis: Array, shrinkage: Array, n_vectors: int) -> Array:
        weighted = np.concatenate([vectors[:, :n_vectors], centred[:, None]], axis=1)
        weighted *= spectrum.root_weights[:, None]
        solved = weighted - times(times(weighted, basis) * shrinkage[:, None], basis.mT)
        moments = solved[:, :-1] @ weighted.mT
        whitener = _inverse_root(moments[:, :, :-1] + ridge[:n_vectors, :n_vectors])
        low_rank = whitener @ solved[:, :-1]
        duals = solved[:, -1] - ((whitener @ moments[:, :, -1:]) * low_rank).sum(axis=1)
        scaled = _block_solve(basis, shrinkage, low_rank, duals, units)
        return scaled / np.where(spectrum.root_weights > 0, spectrum.root_weights, np.inf)

    without_model = residuals(spectrum.basis[:1, :, :0], shrinkage[:, :0], n_flat)
    with_model = residuals(spectrum.basis, shrinkage, vectors.shape[1])
    level = np.average(targets, axis=1, weights=np.broadcast_to(spectrum.root_weights**2, targets.shape))
    return level[:, None] + without_model - with_model


def _inverse_root(matrices: Array) -> Array:
    scale = 1 / np.sqrt(np.maximum(np.einsum("bii->bi", matrices), 1e-300))
    values, vectors = np.linalg.eigh(matrices * scale[:, :, None] * scale[:, None])
    return (vectors / np.sqrt(np.where(values > 1e-12, values, np.inf))[:, None]).mT * scale[:, None]


def _block_solve(basis: Array, shrinkage: Array, low_rank: Array, duals: Array, units: Array) -> Array:
    """Divide the duals by each unit's block of the precision I - U diag(shrinkage) U' - L'L."""
    residuals = np.zeros_like(duals)
    tiny = 1e-11  # a block vanishes where a unit is alone at its level; its residual is then 0
    for members in members_by_size(units):
        if members.shape[1] == 1:
            leverage = times(shrinkage[:, None], (basis**2).mT)[:, 0] + (low_rank**2).sum(axis=1)
            alone = members[:, 0]
            residuals[:, alone] = (duals / np.where(1 - leverage > tiny, 1 - leverage, np.inf))[:, alone]
            continue
        for row in range(len(duals)):
            factor = np.hstack([basis[row % len(basis)] * np.sqrt(shrinkage[row]), low_rank[row].T])[members]
            if members.shape[1] > factor.shape[2]:  # Woodbury's identity, for a unit as large as a site
                small, own = (
                    (1 + tiny) * np.eye(factor.shape[2]) - factor.mT @ factor,
                    duals[row, members, None],
                )
                residuals[row, members] = (own + factor @ np.linalg.solve(small, factor.mT @ own))[:, :, 0]
                continue
            blocks = (1 + tiny) * np.eye(members.shape[1]) - factor @ factor.mT
            residuals[row, members] = np.linalg.solve(blocks, duals[row, members, None])[:, :, 0]
    return residuals
