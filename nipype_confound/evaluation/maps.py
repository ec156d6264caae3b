"""Each feature's correlation with the target given the confounds, and the peaks of a map."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import design_of
from nipype_confound.data.missing import filled
from nipype_confound.models.slabs import Slab
from nipype_confound.numerics import batches

_SPLINE_TERMS, _SUBJECTS_PER_TERM = (3, 10), 15
_MOST_LABELS = 2**25
"""Shuffled targets held at once, in float32. More than that take further passes over the features."""
_MOST_VALUES = 2**21
_ROUNDING = 1e-5
"""A shuffle that changes nothing must tie with the truth, whatever float32 makes of it."""
_MOST_CANDIDATES = 20_000
APART_MM = 8

Blocks = Callable[[int], Iterable[Array]]
"""Starts a pass over the features, in blocks of (subjects, at most so many features)."""


@dataclass(frozen=True, eq=False)
class Partials:
    """Partial correlations as (outputs, features): one output, or one for each of several classes."""

    partial: Array
    p_fwe: Array
    """NaN without shuffles."""
    maxima: Array
    """The largest absolute partial correlation under each shuffle."""


def partial_correlations(
    cohort: Cohort, blocks: Blocks, shuffles: Callable[[slice], Array], n_shuffles: int, spline_df: int = 1
) -> Partials:
    """Correlate each feature with the target given the confounds, and correct for all the features.

    No model takes part, so one pass over the features serves every strategy. The null distribution is that of
    the largest absolute correlation, over all features and classes, under each restricted permutation. Those
    keep the target's tie to the confounds, so the test does not rest on the regression alone.

    Parameters
    ----------
    cohort : Cohort
    blocks : callable
        Starts a pass over the features, as `Features.blocks` does.
    shuffles : callable
        Gives a slice of the rows of `draw_permutations`.
    n_shuffles : int
    spline_df : int, default: 1
        The fewest spline terms for a continuous confound.

    Returns
    -------
    Partials
        A feature that is constant, or nothing but the confounds, has a correlation of 0.

    References
    ----------
    Westfall and Young (1993), Resampling-Based Multiple Testing.
    """
    target, basis = cohort.target, _confounds_basis(cohort, spline_df)
    truth = _unit_residuals(target.coded(target.values[None])[0].T, basis)
    width = int(np.clip(_MOST_VALUES // len(cohort), 100, 2000))
    observed, maxima = [], np.zeros(n_shuffles)
    for batch in batches(n_shuffles, truth.size, _MOST_LABELS) or [slice(0, 0)]:
        shuffled = _shuffled_targets(cohort, basis, shuffles, batch, truth.shape[1])
        largest = np.zeros(len(shuffled), np.float32)
        for block in blocks(width):
            slab = Slab(block)
            features = _unit_residuals(filled(slab.raw(), design=basis), basis)
            if batch.start == 0:
                observed.append((truth.T.astype(features.dtype) @ features)[:, slab.places])
            features = features.astype(np.float32, copy=False)
            for rows in batches(len(shuffled), features.shape[1]):
                products = shuffled[rows] @ features
                largest[rows] = np.maximum(largest[rows], np.abs(products, out=products).max(axis=1))
        maxima[batch] = largest.reshape(-1, truth.shape[1]).max(axis=1)
    partial = np.clip(np.hstack(observed), -1, 1)
    n_reached = n_shuffles - np.searchsorted(np.sort(maxima), np.abs(partial) - _ROUNDING)
    p_fwe = (1 + n_reached) / (1 + n_shuffles) if n_shuffles else np.full(partial.shape, np.nan)
    return Partials(partial, p_fwe, maxima)


def _confounds_basis(cohort: Cohort, spline_df: int) -> Array:
    """Orthonormal columns for a constant, each level, and a spline of each continuous confound.

    The splines are as supple as the cohort can afford, since the shuffles follow a sharp bend only roughly.
    """
    n_numbers = max(sum(not confound.is_categorical for confound in cohort.confounds), 1)
    affordable = int(np.clip(len(cohort) // (_SUBJECTS_PER_TERM * n_numbers), *_SPLINE_TERMS))
    design = design_of(cohort.confounds, max(spline_df, affordable))
    return orth(np.column_stack([np.ones(len(cohort)), design]), rcond=1e-9)


def _shuffled_targets(
    cohort: Cohort, basis: Array, shuffles: Callable[[slice], Array], batch: slice, n_outputs: int
) -> Array:
    """(shuffles x outputs, subjects), made a few at a time so that only the float32 result is ever whole."""
    result = np.empty((batch.stop - batch.start, n_outputs, len(cohort)), np.float32)
    for rows in batches(len(result), n_outputs * len(cohort)):
        sources = shuffles(slice(batch.start + rows.start, batch.start + rows.stop))
        coded = cohort.target.coded(cohort.target.values[sources]).reshape(-1, len(cohort))
        result[rows] = _unit_residuals(coded.T, basis).T.reshape(-1, n_outputs, len(cohort))
    return result.reshape(-1, len(cohort))


def _unit_residuals(columns: Array, basis: Array) -> Array:
    """What the `basis` leaves of each column, scaled to length 1, so that a product is a correlation."""
    columns = np.subtract(columns, columns[0], dtype=np.result_type(columns, np.float32))  # a constant is 0
    basis, before = basis.astype(columns.dtype), np.einsum("ij,ij->j", columns, columns)
    columns -= basis @ (basis.T @ columns)
    squares = np.einsum("ij,ij->j", columns, columns)
    columns /= np.sqrt(np.where(squares > 1e-9 * before, squares, np.inf))
    return columns


def strongest(values: Array, most: int) -> Array:
    """Return the positions of the largest absolute values, largest first. Zero and NaN never count."""
    strength = np.nan_to_num(np.abs(values))
    kept = np.flatnonzero(strength)
    if len(kept) > most:
        kept = kept[strength[kept] >= np.partition(strength[kept], -most)[-most]]
    return kept[np.argsort(-strength[kept], kind="stable")[:most]]


def local_peaks(
    values: Array, neighbours: Callable[[Array], Array], places: Callable[[Array], Array], most: int
) -> Array:
    """Find the strongest maxima and minima, each at least 8 mm from any stronger one of its sign.

    Parameters
    ----------
    values : ndarray of shape (features,)
    neighbours : callable
        For some positions, gives a row of those that touch each, with -1 for none.
    places : callable
        For some positions, gives their coordinates in mm.
    most : int

    Returns
    -------
    ndarray of int
        Positions, strongest first.
    """
    candidates = strongest(values, _MOST_CANDIDATES)
    around, signs = neighbours(candidates), np.sign(values[candidates])
    is_higher = (around >= 0) & (values[around] * signs[:, None] > np.abs(values[candidates])[:, None])
    is_peak = ~is_higher.any(axis=1)
    candidates, signs = candidates[is_peak], signs[is_peak]
    millimetres, peaks = places(candidates), list[int]()
    while len(candidates) and len(peaks) < most:
        peaks.append(candidates[0])
        is_apart = (np.linalg.norm(millimetres - millimetres[0], axis=1) >= APART_MM) | (signs != signs[0])
        candidates, millimetres, signs = candidates[is_apart], millimetres[is_apart], signs[is_apart]
    return np.array(peaks, int)
