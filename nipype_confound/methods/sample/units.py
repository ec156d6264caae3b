"""Families and repeated scans: subjects who count as one independent unit."""

import numpy as np

from nipype_confound.methods.sample.cohort import Array


def members_by_size(units: Array, *order_by: Array) -> list[Array]:
    """For each size of unit, a (units, size) array of rows, each unit's sorted by the given keys.

    >>> members_by_size(np.array([0, 1, 0]))
    [array([[1]]), array([[0, 2]])]
    """
    sizes = np.bincount(units)[units]
    order = np.lexsort((*order_by[::-1], units))
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]


def unit_means(values: Array, units: Array) -> Array:
    """The mean of each unit, for codes that run from 0 with no gap."""
    return np.bincount(units, values) / np.bincount(units)
