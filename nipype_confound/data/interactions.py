"""Confounds as regression columns that include their interactions, however many levels they have.

An interaction gives every cell of some categorical confounds a level of its own (site x sex), or a slope of
its own on continuous ones (site x age). There are too many to fit them all, so one is used if it is small,
or if the target is tied to it. A ridge shrinks the cells that hold few subjects.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import chdtrc, expit, log_expit

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.encoding import Encoding
from nipype_confound.numerics import logistic_regression, maximise_smooth, standardised, sums_by, times

_SHRINKAGE, _FAINT = 0.25, 1e-6
"""The ridges on interactions and on main effects, in subjects' worth of evidence for no effect."""
_MOST_CONFOUNDS = 3
"""In one interaction."""


@dataclass(frozen=True)
class _Interaction:
    """A column for each cell of the confounds in `by`, times the product of the continuous `factors`."""

    by: tuple[int, ...]
    factors: tuple[tuple[int, int], ...]
    """Each is a confound's position, and one of its spline terms, of which 0 is the straight one."""

    def cells(self, confounds: Sequence[Variable]) -> Array:
        cells = np.zeros(len(confounds[0].values), int)
        for place in self.by:
            cells = cells * len(confounds[place].levels) + confounds[place].codes
        return cells

    def multiplier(self, parts: Sequence[Array]) -> Array:
        return np.prod([np.ones(len(parts[0])), *(parts[place][:, term] for place, term in self.factors)], 0)

    def with_simpler(self) -> list["_Interaction"]:
        """Itself, after the interactions without which its slopes would depend on where zero lies."""
        simpler = [_Interaction(self.by, ())] if self.factors and len(self.by) > 1 else []
        if self.by and any(term for _, term in self.factors):
            simpler.append(_Interaction(self.by, tuple((place, 0) for place, _ in self.factors)))
        return [*simpler, self]


class ConfoundColumns:
    """The columns for a regression on a sample's confounds: ones, main effects, then interactions.

    Parameters
    ----------
    confounds : sequence of Variable
    targets : ndarray of shape (subjects, outputs)
    spline_df : int
        Columns for each continuous confound.
    level : float
        An interaction is used if a score test ties it to the target at this level, corrected for the number
        of interactions of its order.
    n_free : int
        Interactions of two confounds are used untested while they add no more parameters than this.

    Attributes
    ----------
    design : ndarray of shape (subjects, columns)
    ridge : ndarray of shape (columns,)
        The penalty on each coefficient's square in a least-squares fit.
    n_main : int
        The number of columns before the interactions.
    """

    def __init__(
        self, confounds: Sequence[Variable], targets: Array, spline_df: int, level: float, n_free: int = 0
    ) -> None:
        self._confounds, self._codings = confounds, Encoding.fit(confounds, spline_df).codings
        self._seen: dict[_Interaction, Array] = {}
        self._parts = self._main_effects(confounds)
        self.n_main = 1 + sum(part.shape[1] for part in self._parts)
        self._use([])
        plain: list[_Interaction] = []
        further: list[_Interaction] = []
        for each in self._candidates():
            is_plain = len(each.by) + len(each.factors) == 2 and not any(term for _, term in each.factors)
            (plain if is_plain else further).append(each)
        free = []
        for each in plain:
            if (size := np.prod([self._parts[place].shape[1] for place in each.by])) <= n_free:
                n_free -= size
                free.append(each)
        if free:
            self._use(free)
        targets = standardised(targets.T)
        for candidates in (plain, further):
            while tied := self._most_tied(candidates, targets, level / max(len(candidates), 1)):
                self._use(tied.with_simpler())

    def of(self, confounds: Sequence[Variable]) -> Array:
        """Return the columns of other people, whose cell has no effect of its own if the sample lacks it."""
        parts = self._main_effects(confounds)
        interactions = [
            (each.cells(confounds)[:, None] == seen) * each.multiplier(parts)[:, None]
            for each, seen in self._seen.items()
        ]
        return np.column_stack([np.ones(len(parts[0])), *parts, *interactions])

    def straight(self, confounds: Sequence[Variable]) -> Array:
        """Return the main effects without their curves."""
        pairs = zip(self._main_effects(confounds), confounds, strict=True)
        return np.hstack([part[:, : len(confound.levels) or 1] for part, confound in pairs])

    @property
    def cells(self) -> list[Array]:
        """Each subject's code in every grouping that has a level of its own for each group."""
        levels = [confound.codes for confound in self._confounds if confound.is_categorical]
        joint = [each.cells(self._confounds) for each in self._seen if not each.factors]
        return levels + [np.unique(cells, return_inverse=True)[1] for cells in joint]

    @cached_property
    def whitening(self) -> Array:
        """The (columns, columns) matrix whose product with its transpose inverts the penalised moments."""
        return _whitening(self.design.T @ self.design, self.ridge)

    @cached_property
    def basis(self) -> Array:
        """The (subjects, columns) matrix whose product with its transpose is the regression's hat matrix."""
        return self.design @ self.whitening

    def residuals(self, values: Array) -> Array:
        """Return what the regression leaves of some values, whose last axis is the subjects."""
        centred = (values - values.mean(axis=-1, keepdims=True)).reshape(1, -1, values.shape[-1])
        return (centred - times(centred @ self.basis, self.basis.T[None])).reshape(values.shape)

    def _main_effects(self, confounds: Sequence[Variable]) -> list[Array]:
        return [coding.standardised(each) for coding, each in zip(self._codings, confounds, strict=True)]

    def _use(self, interactions: Sequence[_Interaction]) -> None:
        self._seen |= {each: np.unique(each.cells(self._confounds)) for each in interactions}
        self.design = self.of(self._confounds)
        self.ridge = np.where(np.arange(self.design.shape[1]) < self.n_main, _FAINT, _SHRINKAGE)
        for stale in ("whitening", "basis"):
            vars(self).pop(stale, None)

    def _candidates(self) -> Iterator[_Interaction]:
        varying = [place for place, part in enumerate(self._parts) if part.any()]
        for size in range(2, _MOST_CONFOUNDS + 1):
            for places in combinations(varying, size):
                by = tuple(place for place in places if self._confounds[place].is_categorical)
                numbers = [place for place in places if place not in by]
                yield _Interaction(by, tuple((place, 0) for place in numbers))
                for curved in numbers if size == 2 else ():
                    for term in range(1, self._parts[curved].shape[1]):
                        yield _Interaction(by, tuple((place, term * (place == curved)) for place in numbers))

    def _most_tied(
        self, candidates: Sequence[_Interaction], targets: Array, level: float
    ) -> _Interaction | None:
        """The unused interaction that best explains what is left of the targets, if it passes the level."""
        if not (unused := [each for each in candidates if each not in self._seen]):
            return None
        residuals = self.residuals(targets)
        if (freedom := len(self.design) - (self.basis**2).sum()) < 10 or residuals.std() < 1e-3:
            return None
        residuals /= np.sqrt((residuals**2).sum(axis=1, keepdims=True) / freedom + 1e-12)
        p_values = [self._p_value(each, residuals, freedom) for each in unused]
        return unused[np.argmin(p_values)] if min(p_values) <= level / len(targets) else None

    def _p_value(self, interaction: _Interaction, residuals: Array, freedom: float) -> float:
        """A score test that needs only sums within the cells. It is 1 if too few subjects would be left."""
        cells = np.unique(interaction.cells(self._confounds), return_inverse=True)[1]
        column = interaction.multiplier(self._parts)
        if interaction.factors:
            column = column - (np.bincount(cells, column) / np.bincount(cells))[cells]
        column = column / np.sqrt(np.bincount(cells, column**2) + 1e-9)[cells]
        added = (column**2).sum() - (sums_by(cells, self.basis.T * column) ** 2).sum()
        if not 0.01 < added < 0.75 * freedom:
            return 1.0
        explained = (sums_by(cells, residuals * column) ** 2).sum(axis=1).max()
        # Less than one new parameter is a single direction, of which the other columns hold the rest.
        return float(chdtrc(max(added, 1), explained / min(added, 1)))


class Propensity:
    """A logistic regression of a class on the confounds, which is quick to fit again to similar data.

    Parameters
    ----------
    columns : ConfoundColumns
    outcome : ndarray of shape (subjects,)
        1 for the class, and otherwise 0.
    among : ndarray of shape (subjects,)
        1 for the subjects who enter the fit.
    """

    def __init__(self, columns: ConfoundColumns, outcome: Array, among: Array) -> None:
        design = columns.design
        self._ridge = np.maximum(columns.ridge / 4, 1e-3)  # a subject's information is at most a quarter
        self._start = logistic_regression(design[None], outcome[None], among[None], self._ridge)[0]
        self._log_odds, fitted = design @ self._start, expit(design @ self._start)
        self._residuals, self._information = among * (outcome - fitted), among * fitted * (1 - fitted)
        # In these coordinates the Hessian is the identity, so a step needs no matrix to be solved.
        self._whitening = _whitening((design.T * self._information) @ design, self._ridge)
        self._basis = design @ self._whitening

    def drawn(self, weights: Array) -> Array:
        """Return the log odds after one Newton step towards each row of bootstrap weights."""
        change = weights / weights.mean(axis=1, keepdims=True) - 1
        return self._log_odds + (change * self._residuals) @ self._basis @ self._basis.T

    def imbalance(self, signed_weights: Array, wanted: Array) -> Array:
        """Return what to take off each row of weights, so that the columns' weighted sums are as `wanted`.

        It falls on the subjects whose class the confounds leave most in doubt.
        """
        return self._information * ((signed_weights @ self._basis - wanted @ self._whitening) @ self._basis.T)

    def refitted(self, outcomes: Array, among: Array) -> Array:
        """Return the log odds of the regression of each row of outcomes (rows, subjects)."""

        def likelihood(steps: Array, rows: Array) -> tuple[Array, Array]:
            signs, coefficients = 2 * outcomes[rows] - 1, self._start + steps @ self._whitening.T
            own = log_expit(signs * (self._log_odds + steps @ self._basis.T))
            value = np.vecdot(own, among[rows]) - coefficients**2 @ self._ridge / 2
            residuals = -signs * among[rows] * np.expm1(own)
            return value, residuals @ self._basis - (coefficients * self._ridge) @ self._whitening

        steps = maximise_smooth(likelihood, np.zeros((len(outcomes), len(self._start))))
        return self._log_odds + steps @ self._basis.T


def _whitening(moments: Array, ridge: Array) -> Array:
    root = np.linalg.cholesky(moments + np.diag(ridge))
    return solve_triangular(root, np.eye(len(root)), lower=True).T
