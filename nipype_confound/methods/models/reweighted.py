"""A weighted GP's mean for many labellings, without the decomposition that each one's weights would need.

It keeps the unweighted fit's ratio of signal to noise, and solves the weighted ridge problem

    (S' W S + I / signal) coefficients = S' W y      (S, y: scores and targets, less their weighted means)

by conjugate gradients. All labellings step together, so each step is two matrix products. The unweighted
problem is diagonal in these coordinates, and serves as the starting point and the preconditioner.
"""

import numpy as np

from nipype_confound.methods.models.components import Components
from nipype_confound.methods.sample.cohort import Array

FROM_RANK, _FROM_PRODUCTS = 250, 2e8
"""Beyond this rank of the kernel, or this many subjects x rank^2, a decomposition for each shuffle takes
minutes, and soon hours."""
_TOLERANCE, _MOST_STEPS = 1e-6, 300


def is_large(n_train: int, rank: int) -> bool:
    """Return whether a weighted GP's permutation test needs this fit."""
    return rank > FROM_RANK or n_train * rank**2 > _FROM_PRODUCTS


def reweighted_predictions(components: Components, targets: Array, weights: Array, signal: Array) -> Array:
    """(labellings, test subjects), from `targets` and `weights` (labellings, training subjects)."""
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
