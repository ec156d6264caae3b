"""Scores that compare subjects with one another, whose predictions may come from different models.

Each fold's model leans towards its own training mean, and so away from its test subjects'. Pooled as they
are, the predictions of pure noise would score below chance. So subjects are compared within `blocks` that
share a model, or else after that lean is taken off.

Values are (rows or 1, subjects) throughout.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nipype_confound.methods.evidence.averages import mean, ratio, sums_by
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array

_FEWEST_IN_FOLD = 5
_MOST_PAIRS = 2000
_MOST_LEAN = 2.0
"""A model that predicts the training mean has a lean of 1. A weighted or a calibrated one can have more."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Which model predicted each subject, and so who can be compared with whom."""

    codes: Array
    """From 0, with no gap."""
    target: Array
    are_sites: bool

    @cached_property
    def varied(self) -> Array:
        """For each subject, whether their fold has another value of the target to compare them with."""
        first = self.target[np.unique(self.codes, return_index=True)[1]]
        return (np.bincount(self.codes, self.target != first[self.codes]) > 0)[self.codes]

    @cached_property
    def stay_apart(self) -> bool:
        """Sites do if any can. Other folds do if all are large enough, so that everyone counts."""
        if self.are_sites:
            return bool(self.varied.any())
        return bool(self.varied.all() and np.bincount(self.codes).min() >= _FEWEST_IN_FOLD)

    def comparable(
        self, observed: Array, predicted: Array, stratum: Array | None = None, *, for_ranks: bool = True
    ) -> tuple[Array, Array]:
        """Scores that can be ranked, and the blocks within which they can.

        A `stratum`, whose columns the values are, has few subjects in a fold, so it pools all but sites.
        """
        codes = self.codes if stratum is None else self.codes[stratum]
        if self.stay_apart and (stratum is None or self.are_sites):
            return predicted, codes
        return without_lean(observed, predicted, codes, for_ranks), np.zeros_like(codes)


def without_lean(observed: Array, predicted: Array, folds: Array, for_ranks: bool) -> Array:
    """The predictions, less the part that follows the mean of the other folds' targets.

    That part is fitted, because a model need not lean at all, and taking off a lean that is not there would
    hand it the test subjects' targets. So this can lift a score to chance, and never beyond, provided that
    it is fitted in the score's own terms: by ranks for the AUC, and by least squares for r.
    """
    folds = np.unique(folds, return_inverse=True)[1]
    if not folds.any():
        return predicted
    others = (observed.sum(axis=1, keepdims=True) - sums_by(folds, observed)) / (
        len(folds) - np.bincount(folds)
    )
    lean = others[:, folds]
    lean -= lean.mean(axis=1, keepdims=True)
    scale = np.abs(observed).max() or 1.0
    least = 1e-10 * scale
    if for_ranks:
        share = _median_slope(lean, predicted, least)
    else:
        share = (lean * predicted).sum(axis=1) / ((lean**2).sum(axis=1) + least**2)
    level = predicted - np.clip(share, 0, _MOST_LEAN)[:, None] * lean
    return np.round(level / least) * least  # rounding errors must not break ties


def _median_slope(x: Array, y: Array, least: float) -> Array:
    """The slope that leaves as many pairs rising as falling, each weighted by its distance in x.

    It is kept between 0 and `_MOST_LEAN`. Most rows end at one of those, which takes no sorting to find.
    """
    n_subjects = x.shape[1]
    if n_subjects**2 <= 2 * _MOST_PAIRS:
        first, second = np.triu_indices(n_subjects, 1)
    else:
        first, second = stream(0, "pairs").integers(n_subjects, size=(2, _MOST_PAIRS))
    run, rise = (values.take(first, axis=1) - values.take(second, axis=1) for values in (x, y))
    counts = np.abs(run) > least
    slopes, weights = np.broadcast_arrays(rise / np.where(counts, run, np.inf), np.abs(run) * counts)
    half = weights.sum(axis=1) / 2
    is_positive = np.vecdot(weights, slopes <= 0) < half
    medians = _MOST_LEAN * is_positive
    within = is_positive & (np.vecdot(weights, slopes < _MOST_LEAN) >= half)
    medians[within] = _weighted_median(slopes[within], weights[within])
    return medians


def _weighted_median(values: Array, weights: Array) -> Array:
    order = np.argsort(values, axis=1)
    passed = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    middle = np.take_along_axis(order, (passed >= passed[:, -1:] / 2).argmax(axis=1)[:, None], axis=1)
    return np.take_along_axis(values, middle, axis=1)[:, 0]


def auc(classes: Array, scores: Array, weights: Array, blocks: Array | None = None) -> Array:
    """The weighted chance that a positive outscores a negative of the same block; ties count half."""
    positive, negative = weights * classes, weights * (1 - classes)
    wins, pairs = np.zeros((2, max(len(positive), len(scores))))
    for rows in _members(blocks):
        wins += _wins(positive[:, rows], negative[:, rows], scores[:, rows])
        pairs += positive[:, rows].sum(axis=1) * negative[:, rows].sum(axis=1)
    return ratio(wins, pairs)


def roc(classes: Array, scores: Array, blocks: Array, false_positive_rates: Array) -> Array:
    """The sensitivities of one row, averaged over the blocks by their pairs, so that the area is `auc`."""
    curves, pairs = [], []
    for rows in _members(blocks):
        positive, ranks = classes[rows], np.unique(-scores[rows], return_inverse=True)[1]
        if np.ptp(positive):
            false, true = (np.r_[0, np.bincount(ranks, part).cumsum()] for part in (1 - positive, positive))
            curves.append(np.interp(false_positive_rates, false / false[-1], true / true[-1]))
            pairs.append(false[-1] * true[-1])
    return np.average(curves, axis=0, weights=pairs) if curves else false_positive_rates * np.nan


def correlation(observed: Array, predicted: Array, weights: Array, blocks: Array) -> Array:
    """Pearson's r, averaged by size over the blocks whose targets vary. Constant predictions have an r of 0.

    One r of all the deviations would be biased: a block's targets shape the other blocks' spread.
    """
    totals = sums_by(blocks, weights)
    first, second = (
        values - (sums_by(blocks, values * weights) / totals)[:, blocks] for values in (observed, predicted)
    )
    shared, spread, own = (
        sums_by(blocks, left * right * weights)
        for left, right in ((first, second), (first, first), (second, second))
    )
    varies = spread > 1e-20 * totals * np.abs(observed).max() ** 2
    each = shared / np.where(varies & (own > 1e-20 * spread), np.sqrt(spread * own), np.inf)
    return np.nan_to_num(mean(each, totals * varies))


def _members(blocks: Array | None) -> list[Array] | list[slice]:
    if blocks is None or not np.ptp(blocks):
        return [slice(None)]
    return [np.flatnonzero(blocks == block) for block in np.unique(blocks)]


def _wins(positive: Array, negative: Array, scores: Array) -> Array:
    order = np.argsort(scores, axis=1)
    positive, negative, scores = (
        part[:, order[0]] if len(order) == 1 else np.take_along_axis(part, order, axis=1)
        for part in (positive, negative, scores)
    )
    through = np.cumsum(negative, axis=1)
    starts = np.diff(scores, axis=1, prepend=-np.inf) > 0
    if starts.all():
        return (positive * (through - negative / 2)).sum(axis=1)
    below = np.maximum.accumulate(np.where(starts, through - negative, 0), axis=1)
    ends = np.where(np.roll(starts, -1, axis=1), through, np.inf)
    up_to = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    return (positive * (below + up_to)).sum(axis=1) / 2
