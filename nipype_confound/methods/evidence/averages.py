"""Weighted sums and means of (rows, subjects) arrays, in which NaN stands for nothing to average."""

import numpy as np
from scipy.sparse import csr_array

from nipype_confound.methods.sample.cohort import Array

_MOST_DENSE = 32
"""Codes. Up to this many, a plain product is quicker than a sparse one."""


def ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)


def sums_by(codes: Array, values: Array, n_codes: int | None = None) -> Array:
    """(rows, codes): the sum of each row's values over the subjects with each code."""
    shape = len(codes), n_codes or codes.max() + 1
    if shape[1] <= _MOST_DENSE:
        with np.errstate(invalid="ignore"):
            sums = values @ (codes[:, None] == np.arange(shape[1])).astype(float)
        if np.isfinite(sums).all():  # or one code's NaN has reached the others
            return sums
    return values @ csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape)


def mean(values: Array, weights: Array) -> Array:
    """Each row's weighted mean."""
    return ratio(np.einsum("bn,bn->b", *np.broadcast_arrays(values, weights)), weights.sum(axis=1))


def mean_of_defined(values: Array, weights: Array | float = 1.0, axis: int = 0) -> Array:
    """A weighted mean that skips NaN, and is NaN only if nothing is left."""
    weights = weights * ~np.isnan(values)
    return ratio((np.nan_to_num(values) * weights).sum(axis=axis), weights.sum(axis=axis))
