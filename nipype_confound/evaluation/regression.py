"""Errors of a predicted score: overall, by stratum (Rao Eq. 35-43), and the population MSE.

The error to expect in the population, from test subjects who may be a biased sample of it.

By Rao Eq. 13, how an error depends on the target and the confounds together is the same in both. So errors
are regressed on them, and the fit is averaged over the population: its table, or else the product of the
sample's marginals.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Coding, Columns
from nipype_confound.evaluation import metrics
from nipype_confound.evaluation.metrics import Key, Scores, Support, TestSet
from nipype_confound.numerics import (
    Products,
    mean,
    mean_of_defined,
    pseudo_inverse,
    ratio,
    stream,
    sums_by,
    times,
)


class Flexibility(NamedTuple):
    target_df: int = 1
    confound_df: int = 1
    """The spline terms of the target, and of a continuous confound."""
    most_products: int = 0
    """Columns for the products of two confounds."""
    most_slopes: int = 0
    """Columns of the confounds along which the target's slope may vary."""


_RICHEST_FIRST = (
    Flexibility(4, 3, most_products=10, most_slopes=6),
    Flexibility(4, 3, most_products=10, most_slopes=1),
    Flexibility(4, 3, most_products=3, most_slopes=1),
    Flexibility(4, 3, most_products=1),
    Flexibility(2, 2, most_products=1),
    Flexibility(2, 1),
)
_MOST_ADDED_NOISE = 0.15
"""What a form may add to the variance of a fitted error in the population, in units of the errors' own."""
_N_MEMBERS = 1000
"""Made-up members of the population, for what has no closed form. A large test set gets ten times as many."""


@dataclass(frozen=True, eq=False)
class PopulationErrors:
    """What the formulas of `metrics` take for a score in the population."""

    mean_square: Array
    mean_size: Array
    target_variance: Array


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


class ErrorModel:
    """Each column is a function of the target times one of the confounds, either of which may be 1."""

    def __init__(self, cohort: Cohort, rows: Array, form: Flexibility) -> None:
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
        """The richest form that these subjects can support; None if the confounds determine the target."""
        simplest = cls(cohort, rows, Flexibility())
        curved = Flexibility(confound_df=3, most_products=10)
        if (cls(cohort, rows, curved) if len(rows) >= 50 else simplest)._is_determined:
            return None
        if len(rows) * _MOST_ADDED_NOISE < 1:
            return simplest
        most = simplest._leverage + _MOST_ADDED_NOISE * len(rows)
        forms = (cls(cohort, rows, form) for form in _RICHEST_FIRST)
        return next((form for form in forms if form._leverage <= most), simplest)

    def fit(self, sources: Array, errors: Array, weights: Array) -> PopulationErrors:
        weights, n_subjects = weights / weights.sum(axis=1, keepdims=True), len(self._rows)
        design = self._design(self._of_target.take(sources, axis=1).transpose(1, 0, 2), self._shared)
        moments = design.moments(weights)
        wanted, inverse = self._in_population(moments), pseudo_inverse(moments)
        coefficients = _times(inverse, design.products_with(errors * weights))
        residuals = errors - design.fitted(coefficients)

        freedom = np.maximum(n_subjects - (inverse * moments).sum(axis=(1, 2)), 1)
        squares = weights * residuals**2 * (n_subjects / freedom)[:, None]
        fitted = (coefficients * _times(wanted, coefficients)).sum(axis=1)
        # Chance in the coefficients adds to their square, and the more so the further the population is.
        chance = squares.sum(axis=1) * (inverse * wanted).sum(axis=(1, 2)) / n_subjects
        mean_square = self._noise(design, moments, squares) + np.maximum(fitted - chance, 0)

        mean_size = np.sqrt(mean_square) * self._size_ratio(design, coefficients, residuals, weights)
        target = len(self._shared)
        variance = (wanted[:, target, target] - wanted[:, 0, target] ** 2) * self._scale**2
        return PopulationErrors(mean_square, mean_size, variance)

    def supported_share(self) -> float:
        """The share of the population whose target is like some test subject's, given the confounds."""
        design, linear = self._true_design, len(self._shared)
        members = self._members(design)[0].whole
        ours, theirs = (part[linear] - self._tie @ part[:linear] for part in (design.whole, members))
        low, high = np.quantile(ours, [0.005, 0.995])
        within = (theirs >= low - 1e-9) & (theirs <= high + 1e-9)
        for column, known in zip(members[:linear], self._shared, strict=True):
            within &= np.abs(column - (known.max() + known.min()) / 2) <= 0.55 * np.ptp(known) + 1e-9
        return float(within.mean())

    def _noise(self, design: _Design, moments: Array, squares: Array) -> Array:
        """The residual variance in the population, where it may differ, as by scanner.

        It is modelled as additive, and so needs no correction where the marginals stay as they are.
        """
        if self._table is None:
            return squares.sum(axis=1)
        main = slice(self._n_additive)
        trend = _times(pseudo_inverse(moments[:, main, main]), design.products_with(squares)[:, main])
        return np.maximum(trend @ self._table[main].mean(axis=1), 0.1 * squares.sum(axis=1))

    def _size_ratio(self, design: _Design, coefficients: Array, residuals: Array, weights: Array) -> Array:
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
    def _true_design(self) -> _Design:
        return self._design(self._of_target[None, :, self._rows], self._shared)

    @property
    def _leverage(self) -> float:
        """n times the variance of a fitted error in the population; huge for an unidentified column."""
        moments = self._true_design.moments(np.full((1, len(self._rows)), 1 / len(self._rows)))
        ridged = moments[0] + 1e-9 * np.eye(moments.shape[1])
        return float(np.trace(np.linalg.solve(ridged, self._in_population(moments)[0])))

    def _design(self, of_target: Array, shared: Array) -> _Design:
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

    def _members(self, design: _Design) -> tuple[_Design, Array]:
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


def _times(matrices: Array, vectors: Array) -> Array:
    """Each row's matrix times its vector, where one matrix may serve all rows."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[:, :, None])[:, :, 0]


_OVERALL = (metrics.MSE, metrics.MAE, metrics.R, metrics.RMSE, metrics.R2)
_RANGES = ("low", "high")


@dataclass(frozen=True, eq=False)
class Errors:
    """What the formulas of `metrics` take for a score."""

    observed: Array
    errors: Array
    weights: Array
    ranked: Array
    blocks: Array

    @cached_property
    def mean_square(self) -> Array:
        return mean(self.errors**2, self.weights)

    @property
    def mean_size(self) -> Array:
        return mean(np.abs(self.errors), self.weights)

    @property
    def target_variance(self) -> Array:
        shifted = self.observed - self.observed[:, :1]
        return mean(shifted**2, self.weights) - mean(shifted, self.weights) ** 2


@dataclass(frozen=True, eq=False)
class Cells:
    """The size and the MSE of each range of the target at each level, as (range, row, level)."""

    counts: Array
    mses: Array

    @property
    def balanced(self) -> Array:
        return mean_of_defined(mean_of_defined(self.mses, axis=2), self.counts.sum(axis=2))

    @property
    def gap(self) -> Array:
        """The mean distance between two levels. A step between neighbours counts for each pair across it."""
        steps, below = np.diff(np.sort(self.mses), axis=2), np.arange(1, self.mses.shape[2])
        total = np.nansum(steps * below * (self._n_levels - below), axis=2, keepdims=True)
        distance = ratio(total, self._n_levels * (self._n_levels - 1) / 2)[:, :, 0]
        return mean_of_defined(distance, self.counts.sum(axis=2))

    @property
    def signed_gaps(self) -> Array:
        """A level against the mean of the others."""
        others = np.nansum(self.mses, axis=2, keepdims=True) - self.mses
        return self.mses - ratio(others, self._n_levels - 1)

    @cached_property
    def _n_levels(self) -> Array:
        """Those that have subjects."""
        return (~np.isnan(self.mses)).sum(axis=2, keepdims=True)


class ErrorScoring:
    def __init__(self, test: TestSet) -> None:
        self._test, self._target = test, test.cohort.target.values.astype(float)
        self._model = ErrorModel.chosen_for(test.cohort, test.rows)

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed = self._target[sources]
        sampled = Errors(
            observed,
            predicted - observed,
            weights,
            *self._test.folds.comparable(observed, predicted, for_ranks=False),
        )
        population = self._model and self._model.fit(sources, sampled.errors, weights)
        scores = {}
        for metric in _OVERALL:
            scores[Key(metric.name)] = metric.formula(sampled)
            if population and metric.has_population_form:
                scores[Key(metric.in_population.name)] = metric.formula(population)
        return scores

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed, scores = self._target[sources], {}
        ranges = [weights * (observed <= self._test.median), weights * (observed > self._test.median)]
        losses = [part * (predicted - observed) ** 2 for part in ranges]
        for confound in self._test.strata:
            counts, sums = (
                np.array([sums_by(confound.codes, part, len(confound.levels)) for part in parts])
                for parts in (ranges, losses)
            )
            cells = Cells(counts, ratio(sums, counts))
            for metric in (metrics.BALANCED_MSE, metrics.DIFFERENCE_MSE):
                scores[Key(metric.name, confound.name)] = metric.formula(cells)
            by_cell = {
                metrics.COUNT: metrics.COUNT.formula(cells),
                metrics.MSE: cells.mses,
                metrics.SIGNED_DIFFERENCE_MSE: metrics.SIGNED_DIFFERENCE_MSE.formula(cells),
            }
            by_level = ratio(sums.sum(axis=0), counts.sum(axis=0))
            for code, level in enumerate(confound.levels):
                scores[Key(metrics.MSE.name, confound.name, level)] = by_level[:, code]
                for index, name in enumerate(_RANGES):
                    for metric, values in by_cell.items():
                        scores[Key(metric.name, confound.name, level, name)] = values[index, :, code]
        for metric in (metrics.BALANCED_MSE, metrics.DIFFERENCE_MSE):
            each = [scores[Key(metric.name, confound.name)] for confound in self._test.strata]
            scores[Key(metric.name)] = mean_of_defined(np.array(each))
        return scores

    def confusion(self, predicted: Array) -> Array:
        return np.empty((0, 0), int)

    def support(self) -> Support:
        return Support(self._model.supported_share() if self._model else 0.0, leaves_out_the_rest=False)
