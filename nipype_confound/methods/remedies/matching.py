"""One-to-one matching of two classes: exact on levels, and within a caliper on numbers."""

import numpy as np

from nipype_confound.methods.numerics.regression import standardised
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.encoding import level_cells

_LARGEST_POOL = 2000  # larger cells are matched in random parts, to bound the distance matrix
FEWEST_PAIRS = 2


def match(sample: Cohort, classes: Array, caliper: float, rng: np.random.Generator) -> Array:
    """Whether each subject has a partner, for each row of `classes` (labellings, subjects).

    As many pairs as possible are made and, among such pairings, the closest is taken.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    numbers = [confound.values for confound in sample.confounds if not confound.is_categorical]
    positions = standardised(np.array([np.zeros(len(sample)), *numbers])).T
    cells, order = level_cells(sample.confounds, len(sample)), rng.permutation(len(sample))
    matched = np.zeros(classes.shape, bool)
    for cell in np.unique(cells):
        members = order[cells[order] == cell]
        for pool in np.array_split(members, -(-len(members) // _LARGEST_POOL)):
            gaps = cdist(positions[pool], positions[pool], "chebyshev")
            costs = np.where(gaps <= caliper, gaps, (caliper + 1) * len(pool))
            for row, labels in enumerate(classes[:, pool]):
                cases, controls = np.flatnonzero(labels == 1), np.flatnonzero(labels == 0)
                left, right = linear_sum_assignment(costs[np.ix_(cases, controls)])
                pairs = np.stack([cases[left], controls[right]])
                matched[row, pool[pairs[:, gaps[*pairs] <= caliper]]] = True
    return matched


def matching_weights(sample: Cohort, classes: Array, caliper: float, rng: np.random.Generator) -> Array:
    """1 for the matched and 0 for the rest. A shuffle that leaves too few pairs keeps everyone."""
    matched = match(sample, classes, caliper, rng)
    return (matched | (matched.sum(axis=1, keepdims=True) < 2 * FEWEST_PAIRS)).astype(float)
