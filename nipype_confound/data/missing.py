"""Missing features: who and what lacks too many to be used, and what stands in for the few that are left.

A missing value stays NaN until a training set is known. It then counts as that set's average, so it pulls a
prediction neither way. No target takes part, so every permutation of the targets sees the same features.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import orth

from nipype_confound.data.cohort import Array, Cause, Reason
from nipype_confound.errors import InputError, listing

MOST_MISSING = 0.2
"""The share of a block's features that a subject may lack, and of the subjects who may lack a feature."""
MANY = f"over {MOST_MISSING:.0%}"
LACKS_MANY = Reason(Cause.MISSING, f"lacks {MANY} of the features")
_MOST_NAMED = 5


def lacks_many(n_missing: Array, n_values: int) -> Array:
    """Return whether so many of `n_values` are too many to fill in. One never is, unless it is the only one.

    >>> lacks_many(np.array([1, 2]), 4).tolist(), lacks_many(np.array([20, 21]), 100).tolist()
    ([False, True], [False, True])
    """
    return (n_missing > max(MOST_MISSING * n_values, 1)) | (n_missing >= max(n_values, 1))


def usable(missing: Array) -> tuple[Array, Array]:
    """Choose the subjects and the features to keep, so that none of either lacks many.

    Leaving out the one often spares the other, so both orders are tried, and the one that keeps more is used.

    Parameters
    ----------
    missing : ndarray of bool, of shape (subjects, features)

    Returns
    -------
    subjects, features : ndarray of bool

    Examples
    --------
    >>> missing = np.zeros((10, 10), bool)
    >>> missing[0, :5] = missing[:6, 9] = missing[3, 3] = True
    >>> [np.flatnonzero(~is_kept).tolist() for is_kept in usable(missing)]
    [[0], [9]]
    """
    features_first, subjects_first = _pruned(missing.T)[::-1], _pruned(missing)
    return max(features_first, subjects_first, key=lambda kept: kept[0].sum() * kept[1].sum())


def _pruned(missing: Array) -> tuple[Array, Array]:
    """Leave out rows that lack many, and then such columns, until there are none."""
    rows, columns = ~missing.all(axis=1), ~missing.all(axis=0)
    while True:
        size = rows.sum() + columns.sum()
        rows &= ~lacks_many(missing.sum(axis=1, where=columns), columns.sum())
        columns &= ~lacks_many(missing.sum(axis=0, where=rows[:, None]), rows.sum())
        if rows.sum() + columns.sum() == size:
            return rows & columns.any(), columns & rows.any()


def refuse_unfillable(block: Array, subjects: Array, labels: Array, source: str) -> None:
    """Refuse infinite values, and features that most subjects lack, where nothing can be left out."""
    if np.isfinite(block).all():
        return
    rows, columns = np.nonzero(np.isinf(block))
    if len(rows):
        cells = (f"{label} of {who}" for label, who in zip(labels[columns], subjects[rows], strict=True))
        raise InputError(f"There are infinite values in {source}: {listing(cells, 4)}. Make them NaN.")
    if len(scarce := labels[np.isnan(block).mean(axis=0) > 0.5]):
        raise InputError(
            f"Most subjects have missing values of {listing(scarce, 4)} in {source}. Drop those features."
        )


def with_medians(values: Array) -> Array:
    """Return subject x feature values with each NaN as its column's median, for checks that need them all."""
    if not len(columns := np.flatnonzero(np.isnan(values).any(axis=0))):
        return values
    ordered = np.sort(values[:, columns], axis=0)  # NaN goes last
    middles = (np.count_nonzero(~np.isnan(ordered), axis=0) - 1) // 2
    whole, medians = values.copy(), np.nan_to_num(ordered[middles, np.arange(len(columns))])
    whole[:, columns] = np.where(np.isnan(values[:, columns]), medians, values[:, columns])
    return whole


def filled(block: Array, fitted: Array | None = None, design: Array | None = None) -> Array:
    """Replace each NaN by what is expected of its feature, as learnt from the subjects who have it.

    A regression on the same design then gives what it would on those subjects alone.

    Parameters
    ----------
    block : ndarray of shape (subjects, features)
    fitted : ndarray of int, optional
        The rows to learn from. By default, all.
    design : ndarray of shape (subjects, k), optional
        What to regress each feature on, beside an intercept. Without it, the mean is used.

    Returns
    -------
    ndarray
        The block itself, if nothing is missing.

    Examples
    --------
    >>> block = np.array([[1.0], [3.0], [np.nan], [10.0], [np.nan]])
    >>> filled(block, np.arange(3)).ravel().tolist()
    [1.0, 3.0, 2.0, 10.0, 2.0]
    >>> filled(block, design=np.array([[0], [0], [0], [1], [1]])).ravel().round(3).tolist()
    [1.0, 3.0, 2.0, 10.0, 10.0]
    """
    if not len(columns := np.flatnonzero(np.isnan(np.ones(len(block), block.dtype) @ block))):
        return block
    rows, values = slice(None) if fitted is None else fitted, block[:, columns].astype(float)
    gaps = np.isnan(values[rows])
    expected = np.nansum(values[rows], axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    if design is not None and design.size:
        centred = np.where(gaps, 0, values[rows] - expected)
        expected = expected + _regressed(centred, gaps, design - design[rows].mean(axis=0), rows)
    whole = block.copy()
    whole[:, columns] = np.where(np.isnan(values), expected, values)
    return whole


def _regressed(centred: Array, gaps: Array, design: Array, rows: Array | slice) -> Array:
    """Everyone's fitted values. An effect that a feature's subjects cannot show, as of a site, is zero."""
    design = design @ np.linalg.pinv(design[rows], rcond=1e-9) @ orth(design[rows], rcond=1e-9)
    basis = design[rows]  # orthonormal, so each feature's normal equations follow from its few gaps
    products, fits = basis.T @ centred, np.empty((len(design), centred.shape[1]))
    by_pattern: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(np.packbits(gaps, axis=0).T):
        by_pattern.setdefault(pattern.tobytes(), []).append(column)
    for columns in by_pattern.values():
        lost = basis[gaps[:, columns[0]]]
        n_known = max(len(basis) - len(lost), 1)
        centre = -lost.sum(axis=0) / n_known
        gram = (1 + 1e-9) * np.eye(len(centre)) - lost.T @ lost - n_known * np.outer(centre, centre)
        fits[:, columns] = (design - centre) @ np.linalg.solve(gram, products[:, columns])
    return fits


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where a cohort's features are missing.

    Parameters
    ----------
    by_subject : ndarray of int, of shape (subjects,)
    by_feature : ndarray of int, of shape (features,)
    firsts : list of list of int
        The first few features that each subject lacks.
    """

    by_subject: Array
    by_feature: Array
    firsts: list[list[int]]

    @classmethod
    def of(cls, blocks: Iterable[Array], n_subjects: int) -> "Gaps":
        """Count them in one pass over (subjects, some features) blocks."""
        by_subject, by_feature, start = np.zeros(n_subjects, int), [np.zeros(0, int)], 0
        firsts: list[list[int]] = [[] for _ in range(n_subjects)]
        for missing in map(np.isnan, blocks):
            for row in np.flatnonzero(missing.any(axis=1) & (by_subject < _MOST_NAMED)):
                own = start + np.flatnonzero(missing[row])
                firsts[row] += own[: _MOST_NAMED - by_subject[row]].tolist()
            by_subject += missing.sum(axis=1)
            by_feature.append(missing.sum(axis=0))
            start += missing.shape[1]
        return cls(by_subject, np.concatenate(by_feature), firsts)

    def table(self, subjects: Array, labels: Array) -> pd.DataFrame:
        """Return a row for each subject who lacks any: how many, their share, and the first few."""
        rows = np.flatnonzero(self.by_subject)
        named = [
            ", ".join(map(str, labels[self.firsts[row]])) + (", ..." if n > _MOST_NAMED else "")
            for row, n in zip(rows, self.by_subject[rows], strict=True)
        ]
        return pd.DataFrame(
            {
                "participant_id": subjects[rows],
                "n_filled": self.by_subject[rows],
                "share": self.by_subject[rows] / len(labels),
                "features": np.array(named, object),
            }
        )


def about_filling(n_missing: Array, n_features: int) -> list[str]:
    """Return a note of how many values are filled in, from each subject's count; or none.

    >>> about_filling(np.array([2, 0, 1, 0]), 50)
    ['Missing feature values filled in from the training subjects: 3 (1.5% of all), in 2 of 4 subjects.']
    """
    if not (total := int(n_missing.sum())):
        return []
    percent = np.format_float_positional(100 * total / (len(n_missing) * n_features), 2, False, False, "-")
    return [
        f"Missing feature values filled in from the training subjects: {total:,} ({percent}% of all), in "
        f"{np.count_nonzero(n_missing):,} of {len(n_missing):,} subjects."
    ]
