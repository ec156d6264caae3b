"""Many small maximisations at once, one for each row. No row's result depends on another's."""

from collections.abc import Callable

import numpy as np

from nipype_confound.methods.sample.cohort import Array

_GOLDEN = (np.sqrt(5) - 1) / 2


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
    """BFGS with backtracking, from `start` (problem x parameter).

    `objective(points, rows)` returns the values and gradients of the problems in `rows`.
    """
    n_problems, n_parameters = start.shape
    point, rows = start.copy(), np.arange(n_problems)
    value, gradient = objective(point, rows)
    curvature = np.tile(np.eye(n_parameters), (n_problems, 1, 1))  # the inverse Hessian, negated
    length = np.ones(n_problems)
    for _ in range(max_evaluations):
        direction = np.einsum("bij,bj->bi", curvature[rows], gradient[rows])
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
        curvature[moved] = _bfgs_update(
            curvature[moved], step[gained], gradient[moved] - new_gradient[gained]
        )
        point[moved] += step[gained]
        value[moved], gradient[moved] = new_value[gained], new_gradient[gained]
    return point


def _bfgs_update(curvature: Array, step: Array, change: Array) -> Array:
    product = np.einsum("bi,bi->b", step, change)
    scale = (1 / np.where(product > 1e-12, product, np.inf))[:, None, None]
    mapped = np.einsum("bij,bj->bi", curvature, change)
    cross = step[:, :, None] * mapped[:, None, :]
    along = 1 + scale * np.einsum("bi,bi->b", change, mapped)[:, None, None]
    return curvature + scale * (along * step[:, :, None] * step[:, None, :] - cross - cross.mT)
