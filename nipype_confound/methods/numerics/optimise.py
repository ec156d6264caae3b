"""Many small maximisations at once, one for each row. No row's result depends on another's."""

from collections.abc import Callable

import numpy as np

from nipype_confound.methods.sample.cohort import Array

_GOLDEN = (np.sqrt(5) - 1) / 2
MOST_FOR_BFGS = 64
"""Parameters. With more, a step's cost is kept linear in their number."""
_N_RECENT = 8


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
