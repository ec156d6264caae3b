"""P-values from permutations, and corrections for asking several questions at once."""

import numpy as np

from nipype_confound.methods.sample.cohort import Array


def permutation_p(value: float, null: Array) -> float:
    """The share of labellings, counting the true one, whose value is at least as high."""
    clearly_lower = value - null > 1e-5 * abs(value)  # rounding must not break a tie in the truth's favour
    return float((len(null) + 1 - clearly_lower.sum()) / (len(null) + 1))


def holm(p_values: Array) -> Array:
    """Holm's step-down correction. NaN stands for a test that was not made.

    >>> holm(np.array([0.04, 0.01, np.nan]))
    array([0.04, 0.02,  nan])
    """
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    remaining = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * remaining), 1)
    return adjusted.round(12)


def by_maximum(values: Array, nulls: Array) -> Array:
    """Step-down p-values from the largest standardised score in each labelling (Westfall and Young 1993).

    `values` is (tests,) and `nulls` (tests, shuffles), with the same shuffles for all. Higher is better.
    """
    plain = np.array([permutation_p(value, null) for value, null in zip(values, nulls, strict=True)])
    scores = np.column_stack([values, np.where(np.isnan(nulls), values[:, None], nulls)])
    centred = scores - scores.mean(axis=1, keepdims=True)
    standard = centred / np.maximum(centred.std(axis=1), 1e-5 * np.abs(values) + 1e-300)[:, None]
    order, adjusted = np.argsort(-standard[:, 0]), np.empty(len(values))
    largest = np.maximum.accumulate(standard[order][::-1])[::-1]
    steps = [permutation_p(row[0], row[1:]) for row in largest]
    adjusted[order] = np.maximum.accumulate(steps)
    return np.maximum(adjusted, plain)
