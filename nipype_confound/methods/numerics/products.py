"""Products of stacks of matrices. Where the problems share one, they become a single large product."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nipype_confound.methods.sample.cohort import Array

_MOST_PAIRS = 2**22
"""Values in the table of pairs of columns."""


def times(left: Array, right: Array) -> Array:
    """``left @ right`` for stacks."""
    if len(right) > 1:
        return left @ right
    n_stacked, n_rows, n_inner = left.shape
    return (left.reshape(n_stacked * n_rows, n_inner) @ right[0]).reshape(n_stacked, n_rows, right.shape[2])


@dataclass(frozen=True, eq=False)
class Products:
    """The weighted products of some columns with one another, for one set of weights after another."""

    columns: Array
    """(problems or 1, k, n)"""

    def weighted(self, weights: Array) -> Array:
        """(problems, k, k), from `weights` (problems or 1, n)."""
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
    """(problems, n): ``row @ matrix @ row`` for each of the `rows` (n, k) and each problem's matrix."""
    if rows.shape[1] == 1:
        return matrices[:, 0] * rows.T**2
    return np.array([np.vecdot(rows @ matrix, rows) for matrix in matrices])
