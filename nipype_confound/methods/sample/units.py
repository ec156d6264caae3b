"""Families and repeated scans: subjects who count as one independent unit."""

import numpy as np

from nipype_confound.methods.sample.cohort import Array

FEWEST_BEHIND_A_STATISTIC = 3
"""A statistic of fewer people than this describes them, and is kept out of a saved model."""
_NEGLIGIBLE = 0.01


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


def usual_values(values: Array, units: Array) -> tuple[Array, Array]:
    """Find the columns in which all but one or two people have the same value, as at a rarely lesioned voxel.

    A difference under a hundredth of the column's largest, such as smoothing leaves, does not count.

    Parameters
    ----------
    values : ndarray of shape (subjects, columns)
    units : ndarray of shape (subjects,)
        Codes of people or families. With fewer than five, no value is the usual one.

    Returns
    -------
    columns : ndarray of int
        Their positions. Columns that are constant are among them.
    usual : ndarray
        What everyone else has in each.

    Examples
    --------
    >>> usual_values(np.array([[0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 1, 1]]).T, np.arange(6))
    (array([0]), array([0]))
    """
    most, firsts = FEWEST_BEHIND_A_STATISTIC - 1, np.unique(units, return_index=True)[1]
    if len(firsts) <= 2 * most:
        return np.empty(0, int), values[0, :0]
    some = values[firsts[:: max(1, len(firsts) // 16)]]  # these rule out most columns cheaply
    usual = np.sort(some[: 2 * most + 1], axis=0)[most]
    negligible = _NEGLIGIBLE * np.maximum(values.max(axis=0) - usual, usual - values.min(axis=0))
    columns = np.flatnonzero((np.abs(some - usual) > negligible).sum(axis=0) <= most)
    differs = np.abs(values[:, columns] - usual[columns]) > negligible[columns]
    if len(firsts) < len(units):
        order = np.argsort(units)
        differs = np.logical_or.reduceat(differs[order], np.unique(units[order], return_index=True)[1])
    columns = columns[np.count_nonzero(differs, axis=0) <= most]
    return columns, usual[columns]
