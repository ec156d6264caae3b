"""A set of test subjects, and what a kind of target must provide to score predictions for them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from nipype_confound.methods.evidence.metrics import Scores
from nipype_confound.methods.evidence.ranking import Folds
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
    """For two classes, the probability from which each subject is called positive."""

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
    """`sources` holds the cohort's row of each subject's target. All are (rows or 1, subjects), and
    the predictions of several classes have a last axis of probabilities."""

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        """The scores of all subjects together, as sampled and in the population."""

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        """The scores within the confounds' levels, and those that sum them up."""

    def confusion(self, predicted: Array) -> Array:
        """(observed, called): counts of the subjects; empty for a score."""

    def support(self) -> Support: ...
