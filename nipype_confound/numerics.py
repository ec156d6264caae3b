"""Named random streams; and sums, regressions and maximisations of many small problems at once.

A "problem", or row, is usually one permutation of the targets or one bootstrap draw.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from nipype_confound.data.cohort import Array

_MOST_PAIRS = 2**22
"""Values in the table of pairs of columns."""
_GOLDEN = (np.sqrt(5) - 1) / 2
MOST_FOR_BFGS = 64
"""Parameters. With more, a step's cost is kept linear in their number."""
_N_RECENT = 8
_MOST_DENSE = 32
"""Codes. Up to this many, a plain product is quicker than a sparse one."""


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """Return the random generator for one purpose, independent of every other purpose's.

    Parameters
    ----------
    seed : int
    *purpose : str or int
        Such as ``"shuffle", "biased", 17``. No result then depends on the order in which work is done.

    Returns
    -------
    numpy.random.Generator
    """
    keys = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=keys))


def standardised(rows: Array) -> Array:
    """Scale each row to mean 0 and variance 1; a constant row becomes 0."""
    centred = rows - rows.mean(axis=-1, keepdims=True)
    varies = np.ptp(rows, axis=-1, keepdims=True) > 0
    return centred / np.where(varies, centred.std(axis=-1, keepdims=True), np.inf)


def pearson(first: Array, second: Array, weights: Array | None = None) -> float:
    """Return Pearson's r of two vectors, taken as 0 where either side is constant."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    covariance = np.cov(first, second, aweights=weights, ddof=0)
    spread = np.sqrt(covariance[0, 0] * covariance[1, 1])
    return float(covariance[0, 1] / spread) if spread > 0 else 0.0


def batches(n_rows: int, values_per_row: int, most_values: int = 2**21) -> list[slice]:
    """Cut a stack of problems into pieces whose working arrays stay small."""
    size = max(1, most_values // max(values_per_row, 1))
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, giving NaN where `bottom` is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def sums_by(codes: Array, values: Array, n_codes: int | None = None) -> Array:
    """Sum each row's values over the subjects with each code, giving (rows, codes)."""
    shape = len(codes), n_codes or codes.max() + 1
    if shape[1] <= _MOST_DENSE:
        with np.errstate(invalid="ignore"):
            sums = values @ (codes[:, None] == np.arange(shape[1])).astype(float)
        if np.isfinite(sums).all():  # or one code's NaN has reached the others
            return sums
    return values @ csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape)


def mean(values: Array, weights: Array) -> Array:
    """Return each row's weighted mean."""
    return ratio(np.vecdot(*np.broadcast_arrays(values, weights)), weights.sum(axis=1))


def mean_of_defined(values: Array, weights: Array | float = 1.0, axis: int = 0) -> Array:
    """Return a weighted mean that skips NaN, and is NaN only if nothing is left."""
    weights = weights * ~np.isnan(values)
    return ratio((np.nan_to_num(values) * weights).sum(axis=axis), weights.sum(axis=axis))


def times(left: Array, right: Array) -> Array:
    """Return ``left @ right`` for stacks of matrices. Each of `right` may serve a run of `left`."""
    n_stacked, n_rows, n_inner = left.shape
    if n_stacked <= len(right):
        return left @ right
    runs = left.reshape(len(right), n_stacked // len(right) * n_rows, n_inner)
    return (runs @ right).reshape(n_stacked, n_rows, right.shape[2])


@dataclass(frozen=True, eq=False)
class Products:
    """The weighted products of some columns with one another, for one set of weights after another."""

    columns: Array
    """(problems or 1, k, n)"""

    def weighted(self, weights: Array) -> Array:
        """Return the products (problems, k, k) under `weights` (problems or 1, n)."""
        n_stacked, k, n = self.columns.shape
        if n_stacked > 1 or len(weights) == 1:
            return (self.columns * weights[:, None]) @ self.columns.mT
        if k * (k + 1) // 2 * n <= _MOST_PAIRS:
            pairs, places = self._pairs
            return (weights @ pairs.T)[:, places]
        products, columns = np.empty((len(weights), k, k)), self.columns[0]
        if len(weights) < k:
            return np.stack([(columns * row) @ columns.T for row in weights], out=products)
        for i, column in enumerate(columns):
            products[:, i, i:] = products[:, i:, i] = weights @ (columns[i:] * column).T
        return products

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """The product of each pair of columns, and the (k, k) table of where each pair is."""
        columns = self.columns[0]
        first, second = np.triu_indices(len(columns))
        places = np.empty((len(columns), len(columns)), int)
        places[first, second] = places[second, first] = np.arange(len(first))
        return columns[first] * columns[second], places


def quadratic_forms(rows: Array, matrices: Array) -> Array:
    """Return ``row @ matrix @ row`` as (problems, n), for `rows` (n, k) and each problem's matrix."""
    if rows.shape[1] == 1:
        return matrices[:, 0] * rows.T**2
    forms, flat = np.empty((len(matrices), len(rows))), matrices.reshape(len(matrices), -1)
    for some in batches(len(rows), flat.shape[1]):
        forms[:, some] = flat @ (rows[some, :, None] * rows[some, None]).reshape(-1, flat.shape[1]).T
    return forms


def stacked_design(per_row: Array, shared: Array) -> Array:
    """Return designs (problems, subjects, 2 + k): ones, each problem's own column, then the shared ones."""
    columns = np.ones((len(per_row), 2 + shared.shape[1], per_row.shape[1]))
    columns[:, 1], columns[:, 2:] = per_row, shared.T
    return columns.mT


def pseudo_inverse(products: Array) -> Array:
    """Invert a stack of symmetric matrices, using the slower pseudo-inverse only where it is needed."""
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
    """Regress each problem's response on shared columns and on columns of its own.

    Parameters
    ----------
    shared : ndarray of shape (subjects, k)
    own : ndarray of shape (problems, j, subjects)
    response : ndarray of shape (problems, subjects)

    Returns
    -------
    of_shared, of_own : ndarray of shape (problems, k) and (problems, j)
        The coefficients.
    residuals : ndarray of shape (problems, subjects)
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


def quick_expit(log_odds: Array) -> Array:
    """Return the logistic function, several times as fast as `scipy.special.expit`, to within 1e-16."""
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def logistic_regression(
    design: Array, outcome: Array, weights: Array | None = None, ridge: float | Array = 1e-3
) -> Array:
    """Fit many logistic regressions at once, by Newton's method.

    Parameters
    ----------
    design : ndarray of shape (problems or 1, subjects, k)
    outcome : ndarray of shape (problems or 1, subjects)
    weights : ndarray of shape (problems or 1, subjects), optional
    ridge : float, or ndarray of shape (k,)
        A faint penalty, which keeps the coefficients of separated classes finite.

    Returns
    -------
    ndarray of shape (problems, k)
        The coefficients.
    """
    weights, columns = np.ones((1, 1)) if weights is None else weights, design.mT
    products, coefficients = Products(columns), np.zeros((max(len(design), len(outcome)), design.shape[2]))
    if len(design) == 1 < len(outcome):  # shuffles differ little, so start from the fit to their mean
        weight = np.broadcast_to(weights, outcome.shape).mean(axis=0, keepdims=True)
        mean = (weights * outcome).mean(axis=0, keepdims=True) / np.where(weight > 0, weight, 1)
        coefficients += logistic_regression(design, mean, weight, ridge)
    for _ in range(50):
        probability = quick_expit(times(coefficients[:, None], columns)[:, 0])
        gradient = times((weights * (outcome - probability))[:, None], design)[:, 0] - ridge * coefficients
        hessian = products.weighted(weights * probability * (1 - probability))
        step = np.linalg.solve(hessian + ridge * np.eye(design.shape[2]), gradient[:, :, None])[:, :, 0]
        size = np.abs(step).max(axis=1, keepdims=True)
        coefficients += step / np.maximum(size / 2, 1)
        if size.max() < 1e-6:  # the next step would be about its square
            break
    return coefficients


def maximise_on_grid(objective: Callable[[Array], Array], grid: Array, n_refinements: int = 22) -> Array:
    """Find each problem's best point on a shared grid, then narrow it down by golden section.

    `objective` takes one point for each problem, or one for all, and returns one value for each.
    """
    values = np.array([objective(np.array([point])) for point in grid])
    best = values.argmax(axis=0)
    low, high = grid[np.maximum(best - 1, 0)], grid[np.minimum(best + 1, len(grid) - 1)]
    inner = low + _GOLDEN * (high - low)
    inner_value = objective(inner)
    for _ in range(n_refinements):
        # `inner` is always the golden point nearer to `high`; the ends swap to keep it so.
        probe = high - _GOLDEN * (high - low)
        probe_value = objective(probe)
        better = probe_value > inner_value
        low, high = np.where(better, low, high), np.where(better, inner, probe)
        inner, inner_value = np.where(better, probe, inner), np.where(better, probe_value, inner_value)
    return np.where(inner_value >= values.max(axis=0), inner, grid[best])


def maximise_smooth(
    objective: Callable[[Array, Array], tuple[Array, Array]], start: Array, max_evaluations: int = 300
) -> Array:
    """Maximise many smooth functions at once, by BFGS with backtracking.

    Parameters
    ----------
    objective : callable
        ``objective(points, rows)`` returns the values and gradients of the problems in ``rows``.
    start : ndarray of shape (problems, parameters)
    max_evaluations : int

    Returns
    -------
    ndarray of shape (problems, parameters)
    """
    n_problems, n_parameters = start.shape
    curvature = (_Curvature if n_parameters <= MOST_FOR_BFGS else _RecentCurvature)(*start.shape)
    point, rows = start.copy(), np.arange(n_problems)
    value, gradient = objective(point, rows)
    length = np.ones(n_problems)
    for _ in range(max_evaluations):
        direction = curvature.times(gradient[rows], rows)
        promise = np.einsum("bi,bi->b", direction, gradient[rows])
        going = promise * length[rows] > 1e-6
        rows, direction = rows[going], direction[going]
        if not rows.size:
            break
        step = direction * (length[rows] / np.maximum(np.abs(direction).max(axis=1), 1))[:, None]
        new_value, new_gradient = objective(point[rows] + step, rows)
        gained = new_value > value[rows] + 1e-4 * np.einsum("bi,bi->b", step, gradient[rows])
        length[rows] = np.where(gained, 1, length[rows] / 3)
        moved = rows[gained]
        curvature.learn(moved, step[gained], gradient[moved] - new_gradient[gained])
        point[moved] += step[gained]
        value[moved], gradient[moved] = new_value[gained], new_gradient[gained]
    return point


class _Curvature:
    """Each problem's inverse Hessian, negated, as BFGS estimates it from the steps so far."""

    def __init__(self, n_problems: int, n_parameters: int) -> None:
        self._matrices = np.tile(np.eye(n_parameters), (n_problems, 1, 1))

    def times(self, gradient: Array, rows: Array) -> Array:
        return (self._matrices[rows] @ gradient[:, :, None])[:, :, 0]

    def learn(self, rows: Array, step: Array, change: Array) -> None:
        matrices, product = self._matrices[rows], np.vecdot(step, change)[:, None]
        scale = 1 / np.where(product > 1e-12, product, np.inf)
        mapped = (matrices @ change[:, :, None])[:, :, 0]
        other = scale * ((1 + scale * np.vecdot(change, mapped)[:, None]) * step / 2 - mapped)
        matrices += np.stack([step, other], axis=2) @ np.stack([other, step], axis=1)
        self._matrices[rows] = matrices


class _RecentCurvature:
    """The same from the last few steps alone, and never formed as a matrix (L-BFGS; Nocedal 1980)."""

    def __init__(self, n_problems: int, n_parameters: int) -> None:
        self._steps, self._changes = np.zeros((2, _N_RECENT, n_problems, n_parameters))
        self._scales = np.zeros((_N_RECENT, n_problems, 1))
        self._level, self._n_learnt = np.ones((n_problems, 1)), np.zeros(n_problems, int)

    def times(self, gradient: Array, rows: Array) -> Array:
        newest_first = (self._n_learnt[rows] - 1 - np.arange(_N_RECENT)[:, None]) % _N_RECENT, rows
        recent = [
            *zip(
                self._steps[newest_first],
                self._changes[newest_first],
                self._scales[newest_first],
                strict=True,
            )
        ]
        direction, shares = gradient.copy(), []
        for step, change, scale in recent:
            shares.append(scale * np.vecdot(step, direction)[:, None])
            direction -= shares[-1] * change
        direction *= self._level[rows]
        for step, change, scale in reversed(recent):
            direction += (shares.pop() - scale * np.vecdot(change, direction)[:, None]) * step
        return direction

    def learn(self, rows: Array, step: Array, change: Array) -> None:
        curves = np.vecdot(step, change) > 1e-12
        rows, step, change = rows[curves], step[curves], change[curves]
        oldest, product = (self._n_learnt[rows] % _N_RECENT, rows), np.vecdot(step, change)[:, None]
        self._steps[oldest], self._changes[oldest], self._scales[oldest] = step, change, 1 / product
        self._level[rows] = product / np.vecdot(change, change)[:, None]
        self._n_learnt[rows] += 1
