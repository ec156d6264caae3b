"""Least squares and logistic regression for a stack of small problems."""

import numpy as np
from scipy.special import expit

from nipype_confound.methods.sample.cohort import Array


def stacked_design(per_row: Array, shared: Array) -> Array:
    """(problems, subjects, 2 + k): ones, each problem's own column, then the shared columns."""
    design = np.ones((*per_row.shape, 2 + shared.shape[1]))
    design[:, :, 1], design[:, :, 2:] = per_row, shared
    return design


def least_squares(design: Array, response: Array, weights: Array | None = None) -> Array:
    """(problems, k), from a design (problems or 1, subjects, k) of similar scales. Any rank will do."""
    weighted = design if weights is None else design * weights[:, :, None]
    inverse = np.linalg.pinv(weighted.mT @ design, rcond=1e-10, hermitian=True)
    return (inverse @ (weighted.mT @ response[:, :, None]))[:, :, 0]


def logistic_regression(
    design: Array, outcome: Array, weights: Array | None = None, ridge: float = 1e-3
) -> Array:
    """(problems, k), by Newton's method. The faint ridge keeps separated classes finite."""
    weights = np.ones(1) if weights is None else weights
    coefficients = np.zeros((max(len(design), len(outcome)), design.shape[2]))
    for _ in range(50):
        probability = expit((design @ coefficients[:, :, None])[:, :, 0])
        gradient = (
            design.mT @ (weights * (outcome - probability))[:, :, None] - ridge * coefficients[:, :, None]
        )
        hessian = (design * (weights * probability * (1 - probability))[:, :, None]).mT @ design
        step = np.linalg.solve(hessian + ridge * np.eye(design.shape[2]), gradient)[:, :, 0]
        size = np.abs(step).max(axis=1, keepdims=True)
        coefficients += step / np.maximum(size / 2, 1)
        if size.max() < 1e-7:
            break
    return coefficients


def standardised(rows: Array) -> Array:
    """Each row with mean 0 and variance 1; a constant row becomes 0."""
    centred = rows - rows.mean(axis=-1, keepdims=True)
    varies = np.ptp(rows, axis=-1, keepdims=True) > 0
    return centred / np.where(varies, centred.std(axis=-1, keepdims=True), np.inf)


def batches(n_rows: int, values_per_row: int, most_values: int = 2**21) -> list[slice]:
    """Cut a stack of problems into pieces whose working arrays stay small."""
    size = max(1, most_values // max(values_per_row, 1))
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
