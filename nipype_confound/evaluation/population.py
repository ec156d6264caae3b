"""Scores for the population of interest, from test subjects who may be a biased sample of it.

The population is the user's table of it, or else one with the sample's marginals in which the target is
unrelated to the confounds. By Rao Eq. 13, a subject's features, and so their prediction, depend on their
target and confounds in the same way in the sample and in the population. Only the mix of subjects differs.

The population AUC
    is `metrics.auc` with each test subject weighted by `PopulationWeights.of`, which is P(y) / P(y | c).
    The other metrics of classes take the same weights. `classification.ClassScoring.overall` applies them.

The population MSE
    is `PopulationErrorModel.fit`, which regresses the errors on the target and the confounds, and averages
    the squared fit and the noise over the population. MAE, RMSE and R² follow from the same fit.
    `regression.ErrorScoring.overall` applies it.

A "row" is one permutation of the targets, or one bootstrap draw of the weights.

References
----------
Rao et al. (2017), NeuroImage 150, 23-49.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, softmax

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Coding, Columns
from nipype_confound.evaluation.metrics import Support
from nipype_confound.models.weights import density_weights
from nipype_confound.numerics import (
    Products,
    logistic_regression,
    mean,
    pseudo_inverse,
    ratio,
    stream,
    sums_by,
    times,
)
from nipype_confound.options.table import WeightOptions

_MOST_WEIGHT = 5.0
"""Where a class is rarer than one part in this of its overall share, the population is thinned."""


class PopulationWeights:
    """The weights behind the population AUC: they make test subjects of classes resemble the population.

    A subject of class y with confounds c weighs P(y) / P(y | c), from a logistic regression among the test
    subjects. With a table of the population, the weight is P_population(y, c) / P(y, c).

    Where one class is almost absent, a few subjects would stand for many and still not balance the
    confounds. All classes are thinned alike there, down to nothing at a level that lacks one.

    Parameters
    ----------
    subjects : Cohort
        The test subjects.
    """

    def __init__(self, subjects: Cohort) -> None:
        self._subjects, self._spline_df = subjects, 3 if len(subjects) >= 50 else 1
        self._counts = np.bincount(subjects.target.codes, minlength=len(subjects.target.levels))
        most_products = min(self._counts.min(), 100) // 10
        self._design = Columns(subjects.confounds, self._spline_df, most_products).of(subjects.confounds)

    def of(self, classes: Array, weights: Array) -> Array:
        """Return each test subject's weight.

        Parameters
        ----------
        classes : ndarray of shape (rows or 1, subjects)
            The true classes, or permutations of them.
        weights : ndarray of shape (rows or 1, subjects)
            Ones, or bootstrap draws, to each of which P(y | c) is refitted.

        Returns
        -------
        ndarray of shape (rows, subjects)
        """
        if self._subjects.population is not None:
            return density_weights(self._subjects, classes, WeightOptions(), self._spline_df)
        inverse, kept = self._thinned(classes, weights)
        return kept * sum(part * (classes == code) for code, part in enumerate(inverse))

    def support(self) -> Support:
        """Return how much of the population the weighted subjects stand for."""
        classes = self._subjects.target.values[None].astype(float)
        if self._subjects.population is None:
            return Support(float(self._thinned(classes, np.ones_like(classes))[1].mean()), True)
        # A table's population is never thinned. The weight above the limit is the part that few stand for.
        return Support(
            float(np.minimum(self.of(classes, np.ones_like(classes)), 2 * _MOST_WEIGHT).mean()), False
        )

    def _thinned(self, classes: Array, weights: Array) -> tuple[Array, Array]:
        """The weight that a subject would have in each class (class, row, subject), and the share kept."""
        members = [1.0 * (classes == code) for code in range(len(self._counts))]
        shares = np.array([mean(part, weights) for part in members])[:, :, None]
        inverse = shares / softmax(self._log_odds(members, weights), axis=0)
        kept = np.minimum(_MOST_WEIGHT / inverse.max(axis=0), 1) * (
            self._counts.all() and not self._is_separated
        )
        for confound in (confound for confound in self._subjects.confounds if confound.is_categorical):
            has_all = np.all([sums_by(confound.codes, part) > 0 for part in members], axis=0)
            kept *= has_all[:, confound.codes]
        return inverse, kept

    def _log_odds(self, members: list[Array], weights: Array) -> Array:
        """A multinomial logistic regression, fitted as each class against the largest."""
        largest = members[self._counts.argmax()]
        log_odds = np.zeros((len(members), max(len(largest), len(weights)), len(self._design)))
        for code, part in enumerate(members):
            if part is not largest:
                log_odds[code] = _refitted(self._design, part, part + largest, weights) @ self._design.T
        return np.clip(log_odds, -30, 30)

    @cached_property
    def _is_separated(self) -> bool:
        """Whether the confounds determine the class, as when all the patients are older than any control."""
        codes = self._subjects.target.codes
        members = [1.0 * (codes == code)[None] for code in range(len(self._counts))]
        return bool(np.all(self._log_odds(members, np.ones((1, len(codes))))[:, 0].argmax(axis=0) == codes))


def _refitted(design: Array, outcome: Array, among: Array, weights: Array) -> Array:
    """(rows, k): a logistic regression for each permutation, or one Newton step from it for each draw."""
    coefficients = logistic_regression(design[None], outcome, among)
    if len(weights) == 1 and not np.ptp(weights):
        return coefficients
    fitted = expit(design @ coefficients[0])
    hessian = (design.T * (among[0] * fitted * (1 - fitted))) @ design + 1e-3 * np.eye(design.shape[1])
    influence = np.linalg.solve(hessian, design.T * (among[0] * (outcome[0] - fitted)))
    return coefficients + (weights / weights.mean(axis=1, keepdims=True) - 1) @ influence.T


class _Flexibility(NamedTuple):
    """How many columns of each kind a `PopulationErrorModel` has."""

    target_df: int = 1
    confound_df: int = 1
    """The spline terms of the target, and of a continuous confound."""
    most_products: int = 0
    """Columns for the products of two confounds."""
    most_slopes: int = 0
    """Columns of the confounds along which the target's slope may vary."""


_RICHEST_FIRST = (
    _Flexibility(4, 3, most_products=10, most_slopes=6),
    _Flexibility(4, 3, most_products=10, most_slopes=1),
    _Flexibility(4, 3, most_products=3, most_slopes=1),
    _Flexibility(4, 3, most_products=1),
    _Flexibility(2, 2, most_products=1),
    _Flexibility(2, 1),
)
_MOST_ADDED_NOISE = 0.15
"""What a form may add to the variance of a fitted error in the population, in units of the errors' own."""
_N_MEMBERS = 1000
"""Made-up members of the population, for what has no closed form. A large test set gets ten times as many."""


@dataclass(frozen=True, eq=False)
class PopulationErrors:
    """The population's MSE, MAE and variance of the target, each with a value for every row."""

    mean_square: Array
    mean_size: Array
    target_variance: Array


class PopulationErrorModel:
    """The regression behind the population MSE: of the test errors on the target and the confounds.

    Each column is a function of the target times one of the confounds, either of which may be 1. Make one
    with `chosen_for`.

    Parameters
    ----------
    cohort : Cohort
    rows : ndarray of int
        The test subjects.
    form : _Flexibility
        How many spline terms and products the regression has.
    """

    def __init__(self, cohort: Cohort, rows: Array, form: _Flexibility) -> None:
        self._rows, subjects, table = rows, cohort.take(rows), cohort.population
        coding = Coding.fit(subjects.target, form.target_df)
        columns = Columns(subjects.confounds, form.confound_df, form.most_products)
        self._scale, self._of_target = subjects.target.values.std(), coding.standardised(cohort.target).T
        self._shared = columns.of(subjects.confounds).T
        # The combinations of the confounds' columns along which the target's slope varies.
        self._along = np.eye(len(self._shared))[:, 1 : 1 + min(columns.n_straight, form.most_slopes)]
        if columns.n_straight > form.most_slopes > 0:  # too many, so only the one that the target is tied to
            self._along = (self._tie / ((self._tie @ self._shared).std() or 1))[:, None]
        self._n_additive = len(self._shared) + len(self._of_target)
        self._table = None
        if table is not None:
            theirs = columns.of(table.confounds).T
            self._table = self._design(coding.standardised(table.target).T[None], theirs).whole

    @classmethod
    def chosen_for(cls, cohort: Cohort, rows: Array) -> Self | None:
        """Return the richest form that the test subjects support; None if confounds determine the target."""
        simplest = cls(cohort, rows, _Flexibility())
        curved = _Flexibility(confound_df=3, most_products=10)
        if (cls(cohort, rows, curved) if len(rows) >= 50 else simplest)._is_determined:
            return None
        if len(rows) * _MOST_ADDED_NOISE < 1:
            return simplest
        most = simplest._leverage + _MOST_ADDED_NOISE * len(rows)
        forms = (cls(cohort, rows, form) for form in _RICHEST_FIRST)
        return next((form for form in forms if form._leverage <= most), simplest)

    def fit(self, sources: Array, errors: Array, weights: Array) -> PopulationErrors:
        """Estimate the errors in the population.

        With coefficients b, and the columns' second moments S in the population,
        MSE = residual variance + b' S b, less what chance in b adds to that square.

        Parameters
        ----------
        sources : ndarray of shape (rows or 1, subjects)
            The cohort's row of each test subject's target: their own, unless it is permuted.
        errors : ndarray of shape (rows or 1, subjects)
            Predicted less observed.
        weights : ndarray of shape (rows or 1, subjects)
            Ones, or bootstrap draws.

        Returns
        -------
        PopulationErrors
        """
        weights, n_subjects = weights / weights.sum(axis=1, keepdims=True), len(self._rows)
        design = self._design(self._of_target.take(sources, axis=1).transpose(1, 0, 2), self._shared)
        moments = design.moments(weights)
        in_population, inverse = self._in_population(moments), pseudo_inverse(moments)
        coefficients = _times(inverse, design.products_with(errors * weights))
        residuals = errors - design.fitted(coefficients)

        freedom = np.maximum(n_subjects - (inverse * moments).sum(axis=(1, 2)), 1)
        squares = weights * residuals**2 * (n_subjects / freedom)[:, None]
        fitted = (coefficients * _times(in_population, coefficients)).sum(axis=1)
        # Chance in the coefficients adds to their square, and the more so the further the population is.
        chance = squares.sum(axis=1) * (inverse * in_population).sum(axis=(1, 2)) / n_subjects
        mean_square = self._noise(design, moments, squares) + np.maximum(fitted - chance, 0)

        mean_size = np.sqrt(mean_square) * self._size_ratio(design, coefficients, residuals, weights)
        target = len(self._shared)
        variance = (in_population[:, target, target] - in_population[:, 0, target] ** 2) * self._scale**2
        return PopulationErrors(mean_square, mean_size, variance)

    def supported_share(self) -> float:
        """Return the population's share whose target is like a test subject's, given the confounds."""
        design, linear = self._true_design, len(self._shared)
        members = self._members(design)[0].whole
        ours, theirs = (part[linear] - self._tie @ part[:linear] for part in (design.whole, members))
        low, high = np.quantile(ours, [0.005, 0.995])
        within = (theirs >= low - 1e-9) & (theirs <= high + 1e-9)
        for column, known in zip(members[:linear], self._shared, strict=True):
            within &= np.abs(column - (known.max() + known.min()) / 2) <= 0.55 * np.ptp(known) + 1e-9
        return float(within.mean())

    def _noise(self, design: "_Design", moments: Array, squares: Array) -> Array:
        """The residual variance in the population, where it may differ, as by scanner.

        It is modelled as additive, and so needs no correction where the marginals stay as they are.
        """
        if self._table is None:
            return squares.sum(axis=1)
        main = slice(self._n_additive)
        trend = _times(pseudo_inverse(moments[:, main, main]), design.products_with(squares)[:, main])
        return np.maximum(trend @ self._table[main].mean(axis=1), 0.1 * squares.sum(axis=1))

    def _size_ratio(self, design: "_Design", coefficients: Array, residuals: Array, weights: Array) -> Array:
        """The mean size of the population's errors over their root mean square."""
        members, donors = self._members(design)
        errors, weights = members.fitted(coefficients) + residuals[:, donors], weights[:, donors]
        return np.nan_to_num(ratio(mean(np.abs(errors), weights), np.sqrt(mean(errors**2, weights))))

    @cached_property
    def _tie(self) -> Array:
        """The regression of the standardised target on the confounds' columns."""
        return np.linalg.lstsq(self._shared.T, self._of_target[0, self._rows], rcond=1e-9)[0]

    @property
    def _is_determined(self) -> bool:
        target = self._of_target[0, self._rows]
        return bool(np.ptp(target) > 0 and (target - self._tie @ self._shared).std() < 1e-6)

    @cached_property
    def _true_design(self) -> "_Design":
        return self._design(self._of_target[None, :, self._rows], self._shared)

    @property
    def _leverage(self) -> float:
        """n times the variance of a fitted error in the population; huge for an unidentified column."""
        moments = self._true_design.moments(np.full((1, len(self._rows)), 1 / len(self._rows)))
        ridged = moments[0] + 1e-9 * np.eye(moments.shape[1])
        return float(np.trace(np.linalg.solve(ridged, self._in_population(moments)[0])))

    def _design(self, of_target: Array, shared: Array) -> "_Design":
        """1 and the confounds' columns, the target's, then their products."""
        slopes = of_target[:, :1] * (self._along.T @ shared)
        return _Design(Products(shared[None]), np.concatenate([of_target, slopes], axis=1))

    def _in_population(self, moments: Array) -> Array:
        """The columns' second moments there. Under independence, each is a product of two of the sample's."""
        if self._table is not None:
            return self._table_moments
        n_shared, n_own, n_slopes = len(self._shared), len(self._of_target), self._along.shape[1]
        target_part = np.r_[np.zeros(n_shared, int), n_shared + np.arange(n_own), np.full(n_slopes, n_shared)]
        confound_part = np.r_[:n_shared, np.zeros(n_own, int), n_shared : n_shared + n_slopes]
        shared = moments[:, :n_shared, :n_shared]
        along = shared @ self._along
        of_confounds = np.block([[shared, along], [along.mT, self._along.T @ along]])
        return (
            moments[:, target_part[:, None], target_part]
            * of_confounds[:, confound_part[:, None], confound_part]
        )

    @cached_property
    def _table_moments(self) -> Array:
        assert self._table is not None
        return (self._table @ self._table.T / self._table.shape[1])[None]

    def _members(self, design: "_Design") -> tuple["_Design", Array]:
        """Columns for some members of the population, and for each a test subject with like confounds."""
        others, donors = self._pairs
        if self._table is not None:
            shared, own = np.split(self._table[None, :, others], [len(self._shared)], axis=1)
            return _Design(Products(shared), own), donors
        of_target = design.own[:, : len(self._of_target)].take(others, axis=2)
        return self._design(of_target, self._shared[:, donors]), donors

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        rng, n_subjects = stream(0, "members"), len(self._rows)
        n_members = _N_MEMBERS * (1 + min(n_subjects // _N_MEMBERS, 9))
        if self._table is None:
            n_rounds = -(-n_members // n_subjects)
            donors = np.tile(rng.permutation(n_subjects), n_rounds)[: 10 * _N_MEMBERS]
            return rng.permutation(donors), donors
        members = np.resize(rng.permutation(self._table.shape[1]), n_members)
        ours, theirs = self._shared.T.copy(), self._table[: len(self._shared), members].T
        for points in (ours, theirs):
            points[:, 0] = 1e-3 * rng.random(len(points))  # in place of the ones, to break ties
        return members, KDTree(ours).query(theirs)[1]


@dataclass(frozen=True, eq=False)
class _Design:
    """The confounds' columns, which all rows share, and then those that hold each row's targets."""

    shared: Products
    own: Array
    """(rows or 1, columns, subjects)"""

    @cached_property
    def whole(self) -> Array:
        """(columns, subjects), of the first row."""
        return np.vstack([self.shared.columns[0], self.own[0]])

    def moments(self, weights: Array) -> Array:
        if len(self.own) == 1:
            return self._products.weighted(weights)
        n_shared, weighted = self.shared.columns.shape[1], self.own * weights[:, None]
        moments = np.empty((len(weighted), *[n_shared + weighted.shape[1]] * 2))
        moments[:, :n_shared, :n_shared] = self.shared.weighted(weights)
        moments[:, n_shared:, :n_shared] = times(weighted, self.shared.columns.mT)
        moments[:, :n_shared, n_shared:] = moments[:, n_shared:, :n_shared].mT
        moments[:, n_shared:, n_shared:] = weighted @ self.own.mT
        return moments

    def products_with(self, values: Array) -> Array:
        """(rows, columns), from (rows, subjects)."""
        return np.hstack([values @ self.shared.columns[0].T, _times(self.own, values)])

    def fitted(self, coefficients: Array) -> Array:
        of_shared, of_own = np.hsplit(coefficients, [self.shared.columns.shape[1]])
        return of_shared @ self.shared.columns[0] + _times(self.own.mT, of_own)

    @cached_property
    def _products(self) -> Products:
        return Products(self.whole[None])


def _times(matrices: Array, vectors: Array) -> Array:
    """Each row's matrix times its vector, where one matrix may serve all rows."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[:, :, None])[:, :, 0]
