"""Least squares and logistic regression for a stack of small problems."""

import numpy as np
from scipy.special import expit

from nipype_confound.methods.numerics.products import Products, times
from nipype_confound.methods.sample.cohort import Array


def stacked_design(per_row: Array, shared: Array) -> Array:
    """(problems, subjects, 2 + k): ones, each problem's own column, then the shared columns."""
    columns = np.ones((len(per_row), 2 + shared.shape[1], per_row.shape[1]))
    columns[:, 1], columns[:, 2:] = per_row, shared.T
    return columns.mT


def pseudo_inverse(products: Array) -> Array:
    """Of a stack of symmetric matrices. Most have a plain inverse, which is several times quicker."""
    doubtful: Array
    try:
        inverse = np.linalg.inv(products)
        doubtful = np.logical_not(np.linalg.matrix_norm(products) * np.linalg.matrix_norm(inverse) < 1e9)
    except np.linalg.LinAlgError:
        inverse, doubtful = np.empty_like(products), np.ones(len(products), bool)
    if doubtful.any():
        inverse[doubtful] = np.linalg.pinv(products[doubtful], rcond=1e-10, hermitian=True)
    return inverse


def least_squares_beside(shared: Array, own: Array, response: Array) -> tuple[Array, Array, Array]:
    """Regress each response on `shared` (subjects, k) and on its `own` columns (problems, j, subjects).

    Gives the coefficients of each, and the residuals. The shared columns are taken off once for all.
    """
    solver = np.linalg.pinv(shared.T @ shared, rcond=1e-10, hermitian=True) @ shared.T
    both = np.concatenate([own, response[:, None]], axis=1)
    explained = times(both, solver.T[None])
    rest = both - times(explained, shared.T[None])
    # Where the shared columns determine an own one, the smallest coefficients share the effect out.
    moments, along = rest[:, :-1] @ rest.mT, explained[:, :-1] @ explained.mT
    tie_break = 1e-11 * len(shared)
    system = moments + tie_break * (along + np.eye(*moments.shape[1:]))
    of_own = np.linalg.solve(system[:, :, :-1], system[:, :, -1:]).mT
    return (
        (explained[:, -1:] - of_own @ explained[:, :-1])[:, 0],
        of_own[:, 0],
        (rest[:, -1:] - of_own @ rest[:, :-1])[:, 0],
    )


def logistic_regression(
    design: Array, outcome: Array, weights: Array | None = None, ridge: float = 1e-3
) -> Array:
    """(problems, k), by Newton's method. The faint ridge keeps separated classes finite."""
    weights, columns = np.ones((1, 1)) if weights is None else weights, design.mT
    products, coefficients = Products(columns), np.zeros((max(len(design), len(outcome)), design.shape[2]))
    if len(design) == 1 < len(outcome):  # shuffles differ little, so start from the fit to their mean
        weight = np.broadcast_to(weights, outcome.shape).mean(axis=0, keepdims=True)
        mean = (weights * outcome).mean(axis=0, keepdims=True) / np.where(weight > 0, weight, 1)
        coefficients += logistic_regression(design, mean, weight, ridge)
    for _ in range(50):
        probability = expit(times(coefficients[:, None], columns)[:, 0])
        gradient = times((weights * (outcome - probability))[:, None], design)[:, 0] - ridge * coefficients
        hessian = products.weighted(weights * probability * (1 - probability))
        step = np.linalg.solve(hessian + ridge * np.eye(design.shape[2]), gradient[:, :, None])[:, :, 0]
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
