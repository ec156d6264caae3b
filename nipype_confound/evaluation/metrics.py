"""Every metric, declared once; the AUC and r across folds; and the test set that they are computed on.

A metric's formula takes a summary of some predictions, made in `regression` or `classification`, and gives
a value for each row. A row is a permutation of the targets or a bootstrap draw of the weights, so estimates,
null distributions and intervals all come from the same code. Arrays are (rows or 1, subjects) throughout.
NaN marks a score that is undefined, such as an empty cell's.

A population form, such as ``population_auc`` or ``population_mse``, is the same formula on a summary that
`population` has carried from the sample to the population.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.evaluation import intervals
from nipype_confound.numerics import batches, mean, mean_of_defined, ratio, stream, sums_by

HIGHER, LOWER, NEITHER = 1, -1, 0


class Key(NamedTuple):
    """A metric and the stratum that it describes; None stands for all subjects."""

    metric: str
    confound: str | None = None
    level: str | None = None
    target_range: str | None = None


Scores = dict[Key, Array]


@dataclass(frozen=True, eq=False)
class Metric:
    """A measure of how good predictions are.

    Parameters
    ----------
    name : str
        Its name in the tables.
    label : str
        Its name in prose.
    direction : {HIGHER, LOWER, NEITHER}
        Which values are better.
    formula : callable
        From a summary of the predictions to a value for each row.
    shape : callable or None
        How its interval lies about it: one of the shapes in `intervals`. A count has none.
    units : str
        With ``{}`` for the target's name.
    has_population_form : bool
    is_of_pairs : bool
        Whether it is a mean over pairs of subjects.
    ideal : float, optional
        The best value of a metric that can be too high as well as too low.
    as_sampled : Metric, optional
        For a population form, the metric that it is the form of.
    """

    name: str
    label: str
    direction: int
    formula: Callable[[Any], Array]
    shape: intervals.Shape | None
    units: str = ""
    has_population_form: bool = False
    is_of_pairs: bool = False
    ideal: float | None = None
    as_sampled: "Metric | None" = None

    @cached_property
    def in_population(self) -> "Metric":
        """Its population form."""
        name, label = f"population_{self.name}", f"population {self.label}"
        return replace(self, name=name, label=label, has_population_form=False, as_sampled=self)

    @property
    def plain(self) -> "Metric":
        """Its form for the sample as it is."""
        return self.as_sampled or self

    def signed_score(self, values: Array) -> Array:
        """Return the values on a scale where higher is better."""
        return self.direction * values if self.ideal is None else -np.abs(values - self.ideal)


def _of_errors(name: str, label: str, formula: Callable[[Any], Array], units: str) -> Metric:
    return Metric(name, label, LOWER, formula, intervals.positive, units, has_population_form=True)


def _of_decisions(name: str, label: str, formula: Callable[[Any], Array], direction: int = HIGHER) -> Metric:
    return Metric(name, label, direction, formula, intervals.share, has_population_form=True)


def _macro_auc(decisions: Any) -> Array:
    """The mean over the classes that these subjects allow, each against the rest."""
    areas = [auc(each.is_member, each.ranked, decisions.weights, each.blocks) for each in decisions.by_class]
    return mean_of_defined(np.array(areas))


MSE = _of_errors("mse", "MSE", lambda errors: errors.mean_square, "{}²")
MAE = _of_errors("mae", "MAE", lambda errors: errors.mean_size, "{}")
RMSE = _of_errors("rmse", "RMSE", lambda errors: np.sqrt(errors.mean_square), "{}")
R2 = Metric(
    "r2",
    "R²",
    HIGHER,
    lambda errors: 1 - ratio(errors.mean_square, errors.target_variance),
    intervals.below_one,
    has_population_form=True,
)
R = Metric("r", "r", HIGHER, lambda errors: errors.correlation, intervals.fisher)
WITHIN_SITE_R = replace(R, name="within_site_r", label="r within sites", formula=lambda e: e.within_folds)

# Rao Eq. 37-38, 40 and 39.
BALANCED_MSE = Metric("balanced_mse", "balanced MSE", LOWER, lambda c: c.balanced, intervals.positive, "{}²")
DIFFERENCE_MSE = Metric("difference_mse", "difference MSE", NEITHER, lambda c: c.gap, intervals.size, "{}²")
SIGNED_DIFFERENCE_MSE = Metric(
    "signed_difference_mse", "signed difference MSE", NEITHER, lambda c: c.signed_gaps, intervals.plain, "{}²"
)
COUNT = Metric("n", "n", NEITHER, lambda cells: cells.counts, None)

AUC = replace(_of_decisions("auc", "AUC", _macro_auc), is_of_pairs=True)
BALANCED_ACCURACY = _of_decisions("balanced_accuracy", "balanced accuracy", lambda d: d.recalls.mean(axis=0))
SENSITIVITY = _of_decisions("sensitivity", "sensitivity", lambda decisions: decisions.recalls[1])
SPECIFICITY = _of_decisions("specificity", "specificity", lambda decisions: decisions.recalls[0])
BRIER = _of_decisions("brier", "Brier score", lambda decisions: decisions.brier, LOWER)
SHARE_OF_ERRORS = Metric(
    "share_of_errors", "share of errors", NEITHER, lambda d: d.share_of_errors, intervals.share
)
CALIBRATION_SLOPE = Metric(
    "calibration_slope",
    "calibration slope",
    NEITHER,
    lambda d: np.mean([each.slope for each in d.calibrations], axis=0),
    intervals.plain,
    ideal=1,
)
CALIBRATION_INTERCEPT = Metric(
    "calibration_intercept",
    "calibration intercept",
    NEITHER,
    lambda d: d.calibrations[0].intercept,
    intervals.plain,
    "log odds",
    ideal=0,
)
MEAN_ERROR = Metric("mean_error", "mean error", NEITHER, lambda line: line.mean_error, intervals.plain, "{}")


_DECLARED = (
    *(MSE, MAE, RMSE, R2, R, WITHIN_SITE_R, BALANCED_MSE, DIFFERENCE_MSE, SIGNED_DIFFERENCE_MSE, COUNT),
    *(AUC, BALANCED_ACCURACY, SENSITIVITY, SPECIFICITY, BRIER, SHARE_OF_ERRORS),
    *(CALIBRATION_SLOPE, CALIBRATION_INTERCEPT, MEAN_ERROR),
)
METRICS = {
    metric.name: metric
    for metric in (*_DECLARED, *(metric.in_population for metric in _DECLARED if metric.has_population_form))
}
"""Every metric and population form, by its name in the tables."""


def auc(classes: Array, scores: Array, weights: Array, blocks: Array | None = None) -> Array:
    """Compute the weighted area under the ROC curve, for many rows at once.

    It is the chance that a positive outscores a negative of the same block. Ties count half, and a pair
    weighs the product of its two weights. With `population.PopulationWeights`, it is the population AUC.

    Parameters
    ----------
    classes, scores, weights : ndarray of shape (rows or 1, subjects)
        The classes are 0 or 1.
    blocks : ndarray of shape (subjects,), optional
        Codes of the subjects who may be compared, as from `Folds.comparable`.

    Returns
    -------
    ndarray of shape (rows,)
        NaN where no block has both classes.

    Examples
    --------
    >>> auc(np.array([[0, 0, 1, 1]]), np.array([[0.1, 0.6, 0.4, 0.9]]), np.ones((1, 4)))
    array([0.75])
    """
    positive, negative = weights * classes, weights * (1 - classes)
    wins, pairs = np.zeros((2, max(len(positive), len(scores))))
    for rows in _members(blocks):
        wins += _wins(positive[:, rows], negative[:, rows], scores[:, rows])
        pairs += positive[:, rows].sum(axis=1) * negative[:, rows].sum(axis=1)
    return ratio(wins, pairs)


def roc(classes: Array, scores: Array, blocks: Array, false_positive_rates: Array) -> Array:
    """Return one row's ROC curve, averaged over the blocks by their pairs, so that its area is `auc`."""
    curves, pairs = [], []
    for rows in _members(blocks):
        positive, ranks = classes[rows], np.unique(-scores[rows], return_inverse=True)[1]
        if np.ptp(positive):
            false, true = (np.r_[0, np.bincount(ranks, part).cumsum()] for part in (1 - positive, positive))
            curves.append(np.interp(false_positive_rates, false / false[-1], true / true[-1]))
            pairs.append(false[-1] * true[-1])
    return np.average(curves, axis=0, weights=pairs) if curves else false_positive_rates * np.nan


def correlation(observed: Array, predicted: Array, weights: Array, blocks: Array) -> Array:
    """Compute Pearson's r within each block whose targets vary, and average it by the blocks' sizes.

    Constant predictions have an r of 0. One r of all the deviations would be biased: a block's targets
    shape the other blocks' spread.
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


_FEWEST_IN_FOLD = 5
_MOST_PAIRS = 2000
_MOST_LEAN = 2.0
"""A model that predicts the training mean has a lean of 1. A weighted or a calibrated one can have more."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Which model predicted each subject, and so who can be compared with whom.

    Each fold's model leans towards its own training mean, and so away from its test subjects'. Pooled as
    they are, the predictions of pure noise would score below chance. So the AUC compares subjects within a
    fold, or else after that lean is taken off. r always takes it off, and compares everyone, as R² does.

    Parameters
    ----------
    codes : ndarray of shape (subjects,)
        The folds, from 0 with no gap.
    target : ndarray of shape (subjects,)
    are_sites : bool
        Whether each fold is a site.
    """

    codes: Array
    target: Array
    are_sites: bool

    @cached_property
    def varied(self) -> Array:
        """For each subject, whether their fold has another value of the target to compare them with."""
        first = self.target[np.unique(self.codes, return_index=True)[1]]
        return (np.bincount(self.codes, self.target != first[self.codes]) > 0)[self.codes]

    @cached_property
    def stay_apart(self) -> bool:
        """Whether the AUC compares within folds: if any varies, and they are sites or large enough."""
        are_large = self.are_sites or np.bincount(self.codes).min() >= _FEWEST_IN_FOLD
        return bool(self.varied.any() and are_large)

    def comparable(
        self, observed: Array, predicted: Array, stratum: Array | None = None
    ) -> tuple[Array, Array]:
        """Return scores that can be ranked, and the blocks within which they can.

        A `stratum`, whose columns the values are, has few subjects in a fold, so it pools all but sites.
        """
        codes = self.codes if stratum is None else self.codes[stratum]
        if self.stay_apart and (stratum is None or self.are_sites):
            return predicted, codes
        return without_lean(observed, predicted, codes, for_ranks=True), np.zeros_like(codes)


def without_lean(observed: Array, predicted: Array, folds: Array, for_ranks: bool) -> Array:
    """Return the predictions, less the part that follows the mean of the other folds' targets.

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

    It is kept between 0 and `_MOST_LEAN`. Few slopes lie between those, and only they are sorted.
    """
    n_subjects = x.shape[1]
    if n_subjects**2 <= 2 * _MOST_PAIRS:
        first, second = np.triu_indices(n_subjects, 1)
    else:
        first, second = stream(0, "pairs").integers(n_subjects, size=(2, _MOST_PAIRS))
    x, y = (np.ascontiguousarray(values.T) for values in np.broadcast_arrays(x, y))
    wanted, found = np.zeros(x.shape[1]), []
    for some in batches(len(first), x.shape[1], 2**15):  # few enough to stay in the cache
        run, rise = (values[first[some]] - values[second[some]] for values in (x, y))
        sizes = np.abs(run)
        sizes *= sizes > least
        rise *= np.sign(run)
        is_rising = rise > 0
        wanted += np.einsum("pr,pr->r", sizes, is_rising - 0.5)
        within = np.flatnonzero(is_rising & (rise < _MOST_LEAN * sizes))
        found.append((within % x.shape[1], rise.take(within) / sizes.take(within), sizes.take(within)))
    rows, slopes, weights = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(2 * _MOST_LEAN * rows + slopes)
    rows, passed = rows[order], np.r_[0, weights[order].cumsum()]
    is_past = passed[1:] - passed[np.searchsorted(rows, rows)] >= wanted[rows] * (1 - 1e-9)
    reaching, firsts = np.unique(rows[is_past], return_index=True)
    medians = np.full(len(wanted), _MOST_LEAN)
    medians[reaching] = slopes[order[is_past][firsts]]
    return medians * (wanted > least)


@dataclass(frozen=True, eq=False)
class TestSet:
    """Who is scored together, and how they are stratified."""

    __test__ = False

    cohort: Cohort
    rows: Array
    """The test subjects' positions in the cohort."""
    folds: Folds
    strata: tuple[Variable, ...]
    """The confounds, with the continuous ones binned."""
    median: float
    """Where a score is cut into a low and a high range (Rao Eq. 36, 41)."""
    cuts: Array
    """(subjects, outputs): the thresholds by which each subject's class is called."""
    with_calibration: bool = False
    """Whether a score's calibration is measured too. That of classes always is."""

    @cached_property
    def subjects(self) -> Cohort:
        """The cohort, cut down to the test subjects."""
        return self.cohort.take(self.rows)


@dataclass(frozen=True)
class Support:
    """How much of the population the test subjects can speak for."""

    share: float
    leaves_out_the_rest: bool
    """The population's scores describe that share alone. Otherwise they extrapolate to the rest."""


class Scoring(Protocol):
    """Computes the metrics of one kind of target on one `TestSet`. `Target.scoring` makes it."""

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        """Score all the test subjects together, as sampled and in the population.

        Parameters
        ----------
        sources : ndarray of shape (rows or 1, subjects)
            The cohort's row of each test subject's target: their own, unless it is permuted.
        predicted : ndarray of shape (rows or 1, subjects[, classes])
        weights : ndarray of shape (rows or 1, subjects)
            Ones, or bootstrap draws.

        Returns
        -------
        dict of Key to ndarray of shape (rows,)
        """

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        """Score within each level of each confound, and sum those up. The parameters are `overall`'s."""

    def by_class(self, predicted: Array, weights: Array) -> Scores:
        """Score each of several classes against the rest, and each pair; nothing for another target.

        A key's `level` is the class, and its `target_range` the other class of a pair.
        """

    def confusion(self, predicted: Array) -> Array:
        """Count the subjects by observed and called class; empty for a score."""

    def support(self) -> Support:
        """Return how much of the population the test subjects can speak for."""
