"""A set of test subjects, and what a kind of target must provide to score predictions for them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from nipype_confound.methods.evidence.metrics import Scores
from nipype_confound.methods.evidence.ranking import Folds, ratio
from nipype_confound.methods.sample.cohort import Array, Cohort, Variable


@dataclass(frozen=True, eq=False)
class TestSet:
    """Who is scored together, and how they are stratified."""

    __test__ = False

    cohort: Cohort
    rows: Array
    folds: Folds
    strata: tuple[Variable, ...]
    """The confounds, with the continuous ones binned."""
    median: float
    """Where a score is cut into a low and a high range (Rao Eq. 36, 41)."""
    cuts: Array
    """The probability from which each subject is called positive."""

    @cached_property
    def subjects(self) -> Cohort:
        return self.cohort.take(self.rows)


@dataclass(frozen=True)
class Support:
    """How much of the population the test subjects can speak for."""

    share: float
    leaves_out_the_rest: bool
    """The population's scores describe that share alone. Otherwise they extrapolate to the rest."""


class Scoring(Protocol):
    """`sources` holds the cohort's row of each subject's target. All are (rows or 1, subjects)."""

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        """The scores of all subjects together, as sampled and in the population."""

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        """The scores within the confounds' levels, and those that sum them up."""

    def support(self) -> Support: ...


def mean(values: Array, weights: Array) -> Array:
    """Each row's weighted mean."""
    return ratio(np.einsum("bn,bn->b", *np.broadcast_arrays(values, weights)), weights.sum(axis=1))


def mean_of_defined(values: Array, weights: Array | float = 1.0, axis: int = 0) -> Array:
    """A weighted mean that skips NaN, and is NaN only if nothing is left."""
    weights = weights * ~np.isnan(values)
    return ratio((np.nan_to_num(values) * weights).sum(axis=axis), weights.sum(axis=axis))
