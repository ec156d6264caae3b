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

Both use `ConfoundColumns`, and so allow for confounds that interact. Both allow for the folds' `_Lean`.

A "row" is one permutation of the targets, or one bootstrap draw of the weights.

References
----------
Rao et al. (2017), NeuroImage 150, 23-49.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from nipype_confound.data.cohort import Array
from nipype_confound.data.encoding import Coding
from nipype_confound.data.interactions import ConfoundColumns, Propensity
from nipype_confound.evaluation.metrics import Support, TestSet
from nipype_confound.models.weights import density_weights
from nipype_confound.numerics import (
    Products,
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
_LEVEL = 0.1
"""Of the test that admits an interaction. It is lenient, since a needless one costs only some precision."""
_USUAL_LEAN = 1.0
"""The prior standard deviation of how far a model follows its training set's regression on the confounds."""
_LEAST_MEASURABLE = 0.2
"""A lean is taken off in full only if this share of it can be told from a subject's own target."""


def _confound_columns(test: TestSet) -> ConfoundColumns:
    subjects = test.subjects
    n_units = subjects.target.limiting_units(subjects.units)
    n_free = min(len(subjects) // 100, n_units // 10, 10)
    targets = subjects.target.columns(subjects.target.values)
    return ConfoundColumns(subjects.confounds, targets, 3 if len(subjects) >= 50 else 1, _LEVEL, n_free)


class _Lean:
    """How each fold's model leans away from its own test subjects, among people with like confounds.

    If a fold holds a site's high scorers, the site's mean in the other folds is low, and so are that fold's
    predictions there. Comparing subjects of like confounds across folds would count that against the model.
    The lean is known but for a factor, which subjects who share a fold and their confounds reveal.

    Parameters
    ----------
    columns : ConfoundColumns
    folds : ndarray of shape (subjects,)
    targets, predicted : ndarray of shape (rows or 1, outputs, subjects)

    Attributes
    ----------
    shift : ndarray of shape (rows or 1, outputs, subjects)
        How leaving out a subject's fold moves the targets' regression on the confounds.
    contrast : ndarray of shape (rows or 1, outputs, subjects)
        The part of that which is unrelated to the subject's own target, confounds and fold.
    evidence : ndarray of shape (rows or 1, outputs, subjects)
        The contrast times the same part of the predictions.
    """

    def __init__(self, columns: ConfoundColumns, folds: Array, targets: Array, predicted: Array) -> None:
        def within_folds(values: Array) -> Array:
            rows = values.reshape(-1, len(folds))
            return (rows - (sums_by(folds, rows) / np.bincount(folds))[:, folds]).reshape(values.shape)

        residuals, shift = columns.residuals(targets), np.empty(targets.shape)
        for members in (np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)):
            basis = columns.basis[None, members]
            shift[:, :, members] = -times(times(residuals[:, :, members], basis), basis.mT)
        self.shift, own = within_folds(shift), within_folds(residuals)
        self.contrast = _without(columns.residuals(self.shift), own)
        left = _without(columns.residuals(within_folds(predicted)), own)
        self.evidence = self.contrast * left
        self._noise = (_without(left, self.contrast) ** 2).mean(axis=(1, 2))

    def information(self, weights: Array) -> Array:
        """Return the contrast's weighted sum of squares, plus what shrinks a poorly measured lean to none."""
        measured, whole = (np.vecdot((part**2).mean(axis=1), weights) for part in (self.contrast, self.shift))
        return np.maximum(measured, _LEAST_MEASURABLE * whole) + self._noise / _USUAL_LEAN**2 + 1e-12


def _without(values: Array, direction: Array) -> Array:
    slope = np.vecdot(values, direction) / (np.vecdot(direction, direction) + 1e-12)
    return values - slope[..., None] * direction


class PopulationWeights:
    """The weights behind the population AUC: they make test subjects of classes resemble the population.

    A subject of class y with confounds c weighs P(y) / P(y | c), from a logistic regression among the test
    subjects. With a table of the population, the weight is P_population(y, c) / P(y, c).

    Where one class is almost absent, a few subjects would stand for many and still not balance the
    confounds. All classes are thinned alike there, down to nothing in a cell that lacks one.

    Parameters
    ----------
    test : TestSet
    """

    def __init__(self, test: TestSet) -> None:
        self._subjects, self._folds, self._columns = test.subjects, test.folds.codes, _confound_columns(test)
        self._counts = np.bincount(self._subjects.target.codes, minlength=len(self._subjects.target.levels))

    def of(self, classes: Array, predicted: Array, weights: Array) -> Array:
        """Return each test subject's weight.

        Parameters
        ----------
        classes : ndarray of shape (rows or 1, subjects)
            The true classes, or permutations of them.
        predicted : ndarray of shape (rows or 1, subjects[, classes])
        weights : ndarray of shape (rows or 1, subjects)
            Ones, or bootstrap draws, to each of which P(y | c) is refitted.

        Returns
        -------
        ndarray of shape (rows, subjects)
            A few may be below 0. Cutting them off would bring some of the confounding back.
        """
        kept, prevalence = np.ones((1, 1)), np.ones((1, 1))
        if self._subjects.population is None:
            inverse, kept = self._thinned(classes, weights)
            balanced = kept * sum(part * (classes == code) for code, part in enumerate(inverse))
        else:  # balanced at the sample's prevalence, and then given the table's
            balanced = self._for_the_table(classes)
            members = [classes == code for code in np.flatnonzero(self._counts)]
            prevalence = np.sum([part * mean(balanced, weights * part)[:, None] for part in members], axis=0)
            balanced = balanced / prevalence
        balanced = self._exactly_balanced(classes, weights, balanced, kept > 0)
        if self._folds.any():
            balanced -= kept * self._tilt(classes, predicted, weights, balanced, kept)
        return balanced * prevalence

    def support(self) -> Support:
        """Return how much of the population the weighted subjects stand for."""
        classes = self._subjects.target.values[None].astype(float)
        kept = self._thinned(classes, np.ones_like(classes))[1]
        if self._subjects.population is None:
            return Support(float(kept.mean()), True)
        # A table's population is never thinned. The weight above the limit is the part that few stand for.
        return Support(
            float(np.minimum(self._for_the_table(classes), 2 * _MOST_WEIGHT * (kept > 0)).mean()), False
        )

    def _for_the_table(self, classes: Array) -> Array:
        return density_weights(self._subjects, classes, WeightOptions(), 3 if classes.shape[1] >= 50 else 1)

    def _exactly_balanced(self, classes: Array, weights: Array, balanced: Array, is_kept: Array) -> Array:
        """Make the classes differ in every column just as the population's do, which P(y | c) only nears."""
        largest, shares = self._counts.argmax(), np.maximum(self._counts / self._counts.sum(), 1e-9)
        weights = weights / weights.mean(axis=1, keepdims=True)
        for code, fit in [*self._fits.items()] * min(len(self._fits), 3):  # one class upsets another's
            sides = [(classes == each) / shares[each] for each in (code, largest)]
            scale = is_kept * ((classes == code) * shares[code] - (classes == largest) * shares[largest])
            wanted = classes.shape[1] * (self._wanted[code] - self._wanted[largest])
            balanced = balanced - scale * fit.imbalance(weights * balanced * (sides[0] - sides[1]), wanted)
        return balanced

    @cached_property
    def _wanted(self) -> Array:
        """The mean of the confounds' columns in each class of the table; without one, all are alike."""
        if (table := self._subjects.population) is None:
            return np.zeros((len(self._counts), len(self._columns.ridge)))
        members = table.target.codes == np.arange(len(self._counts))[:, None]
        return members @ self._columns.of(table.confounds) / np.maximum(members.sum(axis=1), 1)[:, None]

    def _tilt(self, classes: Array, predicted: Array, weights: Array, balanced: Array, kept: Array) -> Array:
        """What to take off the weights, so that the classes are alike in their folds' lean as well."""
        members = self._subjects.target.coded(classes)
        lean = _Lean(self._columns, self._folds, members, np.atleast_3d(predicted).mT)
        signs = members if members.shape[1] > 1 else 2 * members - 1
        shift, contrast = ((part * signs).sum(axis=1) for part in (lean.shift, lean.contrast))
        shares = (self._counts / self._counts.sum())[classes.astype(int)]
        imbalance = np.vecdot(weights * balanced, shift / np.maximum(shares, 1e-9))
        return (imbalance / lean.information(weights * kept))[:, None] * shares * contrast

    def _thinned(self, classes: Array, weights: Array) -> tuple[Array, Array]:
        """The weight that a subject would have in each class (class, row, subject), and the share kept."""
        members = [1.0 * (classes == code) for code in range(len(self._counts))]
        shares = np.array([mean(part, weights) for part in members])[:, :, None]
        inverse = shares / softmax(self._log_odds(members, weights), axis=0)
        kept = np.minimum(_MOST_WEIGHT / inverse.max(axis=0), 1) * (
            self._counts.all() and not self._is_separated
        )
        for cells in self._columns.cells:
            kept *= np.all([sums_by(cells, part) > 0 for part in members], axis=0)[:, cells]
        return inverse, kept

    def _log_odds(self, members: list[Array], weights: Array) -> Array:
        """A multinomial logistic regression, fitted as each class against the largest."""
        largest = members[self._counts.argmax()]
        log_odds = np.zeros((len(members), max(len(largest), len(weights)), largest.shape[1]))
        for code, fit in self._fits.items():
            among = members[code] + largest
            log_odds[code] = fit.drawn(weights) if np.ptp(weights) else fit.refitted(members[code], among)
        return np.clip(log_odds, -30, 30)

    @cached_property
    def _fits(self) -> dict[int, Propensity]:
        codes, largest = self._subjects.target.codes, int(self._counts.argmax())
        return {
            code: Propensity(self._columns, 1.0 * (codes == code), 1.0 * np.isin(codes, [code, largest]))
            for code in range(len(self._counts))
            if code != largest
        }

    @cached_property
    def _is_separated(self) -> bool:
        """Whether the confounds determine the class, as when all the patients are older than any control."""
        codes = self._subjects.target.codes
        members = [1.0 * (codes == code)[None] for code in range(len(self._counts))]
        return bool(np.all(self._log_odds(members, np.ones((1, len(codes))))[:, 0].argmax(axis=0) == codes))


_RICHEST_FIRST = ((4, 6), (4, 1), (4, 0), (2, 0), (1, 0))
"""A `PopulationErrorModel`'s spline terms of the target, and its columns along which that slope may vary."""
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

    The confounds' columns may be many, and are the same in every row, so they are regressed out first. The
    few that are left hold the target: its spline, and slopes that vary with the confounds. Make one with
    `chosen_for`.

    Parameters
    ----------
    test : TestSet
    columns : ConfoundColumns
    target_df, most_slopes : int
        The numbers of spline terms, and of varying slopes.
    """

    def __init__(self, test: TestSet, columns: ConfoundColumns, target_df: int, most_slopes: int) -> None:
        self._test, self._columns, subjects = test, columns, test.subjects
        coding = Coding.fit(subjects.target, target_df)
        self._scale, self._of_target = subjects.target.values.std(), coding.standardised(test.cohort.target).T
        straight = columns.straight(subjects.confounds)
        along = np.eye(straight.shape[1])[:, :most_slopes]
        if straight.shape[1] > most_slopes > 0:  # too many, so only the one that the target is tied to
            tie = np.linalg.lstsq(straight, self._of_target[0, test.rows], rcond=1e-9)[0]
            along = (tie / ((straight @ tie).std() or 1))[:, None]
        self._along, self._table = (straight @ along).T, None
        if (table := test.cohort.population) is not None:
            theirs = (columns.straight(table.confounds) @ along).T
            own = _with_slopes(coding.standardised(table.target).T[None], theirs)[0]
            self._table = np.vstack([(columns.of(table.confounds) @ columns.whitening).T, own])

    @classmethod
    def chosen_for(cls, test: TestSet) -> Self | None:
        """Return the richest form that the test subjects support; None if confounds determine the target."""
        columns, target = _confound_columns(test), test.subjects.target.values
        if np.ptp(target) > 0 and columns.residuals(target).std() < 0.03 * target.std():
            return None
        simplest = cls(test, columns, *_RICHEST_FIRST[-1])
        if len(target) * _MOST_ADDED_NOISE < 1:
            return simplest
        most = simplest._leverage + _MOST_ADDED_NOISE * len(target)
        forms = (cls(test, columns, *form) for form in _RICHEST_FIRST[:-1])
        return next((form for form in forms if form._leverage <= most), simplest)

    def fit(self, sources: Array, errors: Array, weights: Array) -> PopulationErrors:
        """Estimate the errors in the population.

        The MSE is the residual variance plus the mean square of the fitted errors there, less what chance in
        the coefficients adds to that square.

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
        weights, n_subjects = weights / weights.sum(axis=1, keepdims=True), sources.shape[1]
        own = self._own(sources)
        errors = self._without_lean(own[:, :1] * self._scale, errors, weights)
        rest, residuals = self._columns.residuals(own), self._columns.residuals(errors)
        inverse = pseudo_inverse(Products(rest).weighted(weights))
        slopes = _times(inverse, _times(rest, residuals * weights))
        residuals = residuals - _times(rest.mT, slopes)
        apart = errors - _times(own.mT, slopes)  # the confounds' part of each error, and its noise

        n_fitted = self._n_confound_terms + own.shape[1]
        inflation = n_subjects / max(n_subjects - n_fitted, 1)
        noise = mean(residuals**2, weights) * inflation
        if self._table is None:
            square, variance = self._when_unrelated(own, apart, slopes, weights)
            square -= noise / inflation
            scatter, members = noise, self._moved(own, apart, slopes)
        else:
            of_confounds = (apart + (n_subjects * weights - 1) * residuals) @ self._columns.basis
            coefficients = np.hstack([of_confounds, slopes])
            square = np.vecdot(coefficients @ self._table_moments, coefficients)
            variance = np.full(len(square), self._table[-own.shape[1]].var())
            shares = self._shares_of_the_table(own, rest, inverse) * weights
            scatter = np.maximum(np.nan_to_num(mean(residuals**2, shares)) * inflation, 0.1 * noise)
            members = coefficients @ self._table[:, self._pairs[0]] + residuals[:, self._pairs[1]]
        mean_square = np.maximum(scatter + square - noise * self._leverage / n_subjects, scatter / 2)

        donors = weights[:, self._pairs[1]]
        size = np.nan_to_num(ratio(mean(np.abs(members), donors), np.sqrt(mean(members**2, donors))))
        return PopulationErrors(mean_square, np.sqrt(mean_square) * size, variance * self._scale**2)

    def supported_share(self) -> float:
        """Return the population's share whose target is like a test subject's, given the confounds."""
        target, (theirs, own) = self._of_target[0, self._test.rows], self._members
        tie = target @ self._columns.basis
        low, high = np.quantile(target - self._columns.basis @ tie, [0.005, 0.995])
        left = own[0] - tie @ theirs
        within = (left >= low - 1e-6) & (left <= high + 1e-6)
        if (table := self._test.cohort.population) is not None:
            for known, wanted in zip(self._test.subjects.confounds, table.confounds, strict=True):
                ours, values = known.values, wanted.values[self._pairs[0]]
                is_near = np.abs(values - (ours.max() + ours.min()) / 2) <= 0.55 * np.ptp(ours) + 1e-9
                within &= np.isin(values, ours) if known.is_categorical else is_near
        return float(within.mean())

    def _own(self, sources: Array) -> Array:
        """The columns that hold the targets, as (rows, columns, subjects)."""
        return _with_slopes(self._of_target.take(sources, axis=1).transpose(1, 0, 2), self._along)

    def _without_lean(self, targets: Array, errors: Array, weights: Array) -> Array:
        """Take off the lean among like subjects, and then that of each model's intercept.

        An intercept makes the training errors average 0, so it moves with the errors of the fold left out.
        """
        if not (folds := self._test.folds.codes).any() or self._test.folds.are_sites:
            return errors
        predicted, weights = errors[:, None] + targets, weights * len(folds)
        lean = _Lean(self._columns, folds, targets, predicted)
        factor = np.vecdot(lean.evidence[:, 0], weights) / lean.information(weights)
        errors = errors - factor[:, None] * lean.shift[:, 0]
        totals = sums_by(folds, errors - errors.mean(axis=1, keepdims=True))
        return errors - (totals / len(folds))[:, folds]

    def _when_unrelated(self, own: Array, apart: Array, slopes: Array, weights: Array) -> tuple[Array, Array]:
        """The mean square error over all pairs of one subject's target and another's confounds and noise.

        Such an error is a sum of three products, so its mean square follows from each side's moments. The
        variance of the standardised target comes second. The weights add up to 1.
        """
        n_terms = len(self._of_target)
        target, curve = own[:, 0], _times(own[:, :n_terms].mT, slopes[:, :n_terms])
        ones, slope = np.ones((1, own.shape[2])), slopes[:, n_terms:] @ self._along
        square = np.zeros(len(apart))
        terms = [(ones, apart), (curve, ones), (target, slope)]
        for place, (first, second) in enumerate(terms):
            weighted = first * weights, second * weights
            for other, pair in enumerate(terms[: place + 1]):
                product = np.vecdot(weighted[0], pair[0]) * np.vecdot(weighted[1], pair[1])
                square += product if other == place else 2 * product
        return square, np.vecdot(target**2, weights) - np.vecdot(target, weights) ** 2

    def _moved(self, own: Array, apart: Array, slopes: Array) -> Array:
        """The errors of made-up members, who have one subject's target and another's confounds and noise."""
        (others, donors), n_terms = self._pairs, len(self._of_target)
        curve = _times(own[:, :n_terms].mT, slopes[:, :n_terms])
        slope = slopes[:, n_terms:] @ self._along[:, donors]
        return apart[:, donors] + curve[:, others] + own[:, 0, others] * slope

    def _shares_of_the_table(self, own: Array, rest: Array, inverse: Array) -> Array:
        """Weights under which the subjects have the table's mean of every column, as of a noisy scanner."""
        assert self._table is not None
        of_confounds, of_own = np.split(self._table.mean(axis=1), [-own.shape[1]])
        shares = self._columns.basis @ of_confounds
        return own.shape[2] * shares + _times(rest.mT, _times(inverse, of_own - own @ shares))

    @cached_property
    def _table_moments(self) -> Array:
        assert self._table is not None
        return self._table @ self._table.T / self._table.shape[1]

    @cached_property
    def _n_confound_terms(self) -> float:
        return float((self._columns.basis**2).sum())

    @cached_property
    def _leverage(self) -> float:
        """n times the variance of a fitted error in the population; huge for an unidentified column."""
        own, (theirs, their_own) = self._own(self._test.rows[None])[0], self._members
        rest, their_rest = self._columns.residuals(own), their_own - own @ self._columns.basis @ theirs
        moments = rest @ rest.T / rest.shape[1] + 1e-9 * np.eye(len(own))
        of_own = np.trace(np.linalg.solve(moments, their_rest @ their_rest.T / their_rest.shape[1]))
        return float(of_own + (theirs**2).sum(axis=0).mean() * rest.shape[1])

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        """The made-up members' columns: the confounds' in the terms of the basis, and the target's."""
        others, donors = self._pairs
        if self._table is not None:
            n_shared = self._columns.basis.shape[1]
            return self._table[:n_shared, others], self._table[n_shared:, others]
        of_target = self._of_target[None, :, self._test.rows[others]]
        return self._columns.basis[donors].T, _with_slopes(of_target, self._along[:, donors])[0]

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """For each made-up member, whose target they have, and a test subject with like confounds."""
        rng, n_subjects = stream(0, "members"), len(self._test.rows)
        n_members = _N_MEMBERS * (1 + min(n_subjects // _N_MEMBERS, 9))
        if (table := self._test.cohort.population) is None:
            n_rounds = -(-n_members // n_subjects)
            donors = np.tile(rng.permutation(n_subjects), n_rounds)[: 10 * _N_MEMBERS]
            return rng.permutation(donors), donors
        members, columns = np.resize(rng.permutation(len(table.target.values)), n_members), self._columns
        ours = columns.design[:, : columns.n_main].copy()
        theirs = columns.of([confound.take(members) for confound in table.confounds])[:, : columns.n_main]
        for points in (ours, theirs):
            points[:, 0] = 1e-3 * rng.random(len(points))  # in place of the ones, to break ties
        return members, KDTree(ours).query(theirs)[1]


def _with_slopes(of_target: Array, along: Array) -> Array:
    """The target's columns (rows, terms, subjects), then its straight one times each of `along`."""
    return np.concatenate([of_target, of_target[:, :1] * along], axis=1)


def _times(matrices: Array, vectors: Array) -> Array:
    """Each row's matrix times its vector, where one matrix may serve all rows."""
    return vectors @ matrices[0].T if len(matrices) == 1 else (matrices @ vectors[:, :, None])[:, :, 0]
