"""The bias-aware cost of Ferrari et al. (2019), MSLF_c, and whom it protects."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import binned

Form = Literal["symmetric", "printed"]


def confound_levels(confounds: Sequence[Variable]) -> Array:
    """One code for each combination of levels, with a continuous confound cut at its median.

    The codes follow the order of the levels, because the printed form singles out code 0.
    """
    codes = np.column_stack([binned(confound, 2).codes for confound in confounds])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def representation(classes: Array, levels: Array, among: Array | slice = slice(None)) -> Array:
    """The size of each subject's class x level cell, over its size were the two unrelated.

    Sizes are counted `among` some rows, such as the training set. A level that is absent there gets 1.

    >>> representation(np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.array([0, 0, 0, 0, 1, 1, 1, 1]))
    array([1.5, 1.5, 1.5, 0.5, 0.5, 1.5, 1.5, 1.5])
    """
    cells = (2 * levels + classes).astype(np.intp)
    counts = np.bincount(cells[among], minlength=cells.max() // 2 * 2 + 2).reshape(-1, 2)
    margins = np.outer(counts.sum(axis=1), counts.sum(axis=0))
    return np.where(margins > 0, counts.sum() * counts / np.maximum(margins, 1), 1).ravel()[cells]


def protected(classes: Array, levels: Array, form: Form) -> Array:
    """Mark the subjects whose misclassification costs k times as much.

    The printed condition, ``class - level > 0``, marks class 1 at level 0 however many they are.
    The symmetric form marks every under-represented cell, and so ignores how either is coded.
    """
    if form == "printed":
        return classes > levels
    return representation(classes, levels) < 1


def bias_aware_cost(errors: Array, factors: Array) -> Array:
    """Each subject's MSLF_c, from output - class. `factors` is k for the protected and 1 for the rest.

    >>> bias_aware_cost(np.array([0.25, -0.5, 0.75]), np.array([4, 4, 1]))
    array([0.0625, 1.    , 0.5625])
    """
    return np.where(np.abs(errors) >= 0.5, factors, 1) * errors**2


def continuous_cost(errors: Array, factors: Array, ramp: float) -> tuple[Array, Array]:
    """MSLF_c less its jump at an error of one half, and the derivative that the two have in common.

    Back-propagation cannot see the jump, (k - 1) / 4, so this is the function that gradient descent
    on MSLF_c really lowers. A corner is left, at which a line search would stall. So the factor
    climbs from 1 to k as the squared error goes from 1/4 to 1/4 + `ramp`, which should be small.
    """
    excess = np.maximum(errors**2 - 0.25, 0)
    climbed = np.minimum(excess / ramp, 1)
    added = (factors - 1) * climbed
    return errors**2 + added * (excess - climbed * ramp / 2), 2 * (1 + added) * errors
