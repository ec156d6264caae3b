"""Intervals from resampled scores, p-values from permutations, and corrections for several questions."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtr, stdtrit

from nipype_confound.data.cohort import Array

LEVEL = 0.05
SHARED_TRAINING = 2**0.5
"""The factor on a cross-validated score's variance that allows for the training sets.

Each subject is tested once and trains the other folds' models, so subject i's error moves with subject j's
and j's with i's. That multiplies the variance by between 1, for a stable model, and 2, for one that fits
noise, and no single run can tell which. With the geometric mean, a 95%
interval covers between 90% and 98%.
"""

Shape = Callable[[float, float], tuple[float, float]]
"""From a value and its margin of error to an interval that stays in the metric's range."""


def plain(value: float, margin: float) -> tuple[float, float]:
    """Return an interval that is symmetric about the value."""
    return value - margin, value + margin


def size(value: float, margin: float) -> tuple[float, float]:
    """Return a symmetric interval, cut off at 0."""
    return max(value - margin, 0), value + margin


def positive(value: float, margin: float) -> tuple[float, float]:
    """Return an interval that is symmetric on the log scale."""
    factor = np.exp(min(margin / value, 50)) if value > 0 else np.nan
    return value / factor, value * factor


def below_one(value: float, margin: float) -> tuple[float, float]:
    """Return an interval that is symmetric on the log scale of 1 less the value, as for R²."""
    low, high = positive(1 - value, margin)
    return 1 - high, 1 - low


def fisher(value: float, margin: float) -> tuple[float, float]:
    """Return a correlation's interval, symmetric in Fisher's z."""
    if abs(value) >= 1 - 1e-12:
        return np.nan, np.nan
    low, high = np.tanh(plain(np.arctanh(value), margin / (1 - value**2)))
    return low, high


def share(value: float, margin: float) -> tuple[float, float]:
    """Return Wilson's interval, for the number of trials that would give this margin."""
    if not 1e-12 < value < 1 - 1e-12:
        return np.nan, np.nan
    pull = margin**2 / (value * (1 - value))
    low, high = plain(value + pull / 2, np.sqrt(margin**2 + pull**2 / 4))
    return low / (1 + pull), high / (1 + pull)


def all_or_none(value: float, n_units: int) -> tuple[float, float]:
    """Return the exact interval of a share of 0 or 1, which no resampling would move."""
    reach = 1 - (LEVEL / 2) ** (1 / max(n_units, 1))
    return (1 - reach, 1.0) if value > 0.5 else (0.0, reach)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A score with its resampled values. Strategies share draws and splits, so differences are paired."""

    value: float
    draws: Array
    by_split: Array

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.draws - other.draws, self.by_split - other.by_split)


@dataclass(frozen=True)
class Uncertain:
    """A value with its standard error, and that error's degrees of freedom."""

    value: float
    error: float
    freedom: float

    @property
    def margin(self) -> float:
        """The half-width of the 95% interval, by Student's t."""
        return float(stdtrit(self.freedom, 1 - LEVEL / 2) * self.error)

    def interval(self, shape: Shape = plain) -> tuple[float, float]:
        """Return the 95% interval, or NaN if there is none."""
        return shape(self.value, self.margin) if np.isfinite(self.margin) else (np.nan, np.nan)

    def reach(self, shape: Shape) -> Array:
        """Return how far the interval goes below and above the value; the margin, at the end of a range."""
        return np.nan_to_num(np.abs(np.subtract(self.interval(shape), self.value)), nan=self.margin)

    def p_value(self, direction: float) -> float:
        """Return the one-sided p-value for a true value on the `direction` side of 0."""
        return float(stdtr(self.freedom, -direction * self.value / max(self.error, 1e-300)))


@dataclass(frozen=True, eq=False)
class Sampling:
    """What varies from one study to the next, in a design."""

    n_units: int
    """The independent test units; for classes, those of the rarest."""
    shares_training: bool = False
    n_sites: int = 0
    """Where each site is left out in turn. The second half of the draws then resamples whole sites."""
    test_sets: Array = field(default_factory=lambda: np.empty(0, int))
    """Where scores are averaged over training samples, a code for each one's test set."""
    n_repeats: int = 1

    def uncertain(self, estimate: Estimate, n_units: int | None = None) -> Uncertain:
        """Give an estimate its standard error, from its draws and what else varies in the design.

        Parameters
        ----------
        estimate : Estimate
        n_units : int, optional
            For a score that rests on only some of the test units.

        Returns
        -------
        Uncertain
            Where sites are resampled too, the wider of the two answers.
        """
        n_units = self.n_units if n_units is None else n_units
        by_unit, *by_site = np.array_split(estimate.draws, 2 if self.n_sites else 1)
        variance, freedom = _variance(by_unit, n_units), n_units - 1.0
        variance *= SHARED_TRAINING if self.shares_training else 1
        if len(self.test_sets) > 1:
            between, its_freedom = self._between_samples(estimate.by_split)
            if between > 0 and freedom > 0:  # Welch and Satterthwaite
                freedom = (variance + between) ** 2 / (variance**2 / freedom + between**2 / its_freedom)
                variance += between
        options = [Uncertain(estimate.value, np.sqrt(variance), freedom)]
        for draws in by_site:
            options.append(
                Uncertain(estimate.value, np.sqrt(_variance(draws, self.n_sites)), self.n_sites - 1)
            )
        return max(options, key=lambda option: option.margin)

    def difference_interval(self, first: Estimate, second: Estimate, shape: Shape) -> tuple[float, float]:
        """Return the 95% interval of the difference between two unlike models, from each one's own.

        A score's error grows or shrinks with the score, so a large difference is as skewed as they are.

        References
        ----------
        Zou and Donner (2008), Statistics in Medicine 27, 1693-1702.
        """
        one, other, apart = map(self.uncertain, (first, second, first - second))
        twice_covariance = one.margin**2 + other.margin**2 - apart.margin**2
        correlation = np.clip(twice_covariance / (2 * one.margin * other.margin + 1e-300), -1, 1)
        ours, theirs = one.reach(shape), other.reach(shape)[::-1]
        below, above = np.sqrt((ours - theirs) ** 2 + 2 * (1 - correlation) * ours * theirs)
        return apart.value - float(below), apart.value + float(above)

    def _between_samples(self, scores: Array) -> tuple[float, int]:
        """The variance that the choice of training samples gives their mean, and its degrees of freedom."""
        defined = ~np.isnan(scores)
        scores, sets = scores[defined], np.unique(self.test_sets[defined], return_inverse=True)[1]
        if len(scores) < 2:
            return 0.0, 0
        if sets.max() + 1 == len(scores):
            sets = np.zeros_like(sets)
        deviations, freedom = (
            scores - (np.bincount(sets, scores) / np.bincount(sets))[sets],
            len(sets) - sets.max() - 1,
        )
        return deviations @ deviations / freedom / len(scores), freedom


def _variance(draws: Array, n_units: int) -> float:
    """A Bayesian bootstrap of n units has (n - 1) / (n + 1) of the unbiased variance."""
    draws = draws[~np.isnan(draws)]
    return draws.var() * (n_units + 1) / (n_units - 1) if len(draws) > 1 and n_units > 1 else np.nan


def permutation_p(value: float, null: Array) -> float:
    """Return the share of permutations, counting the true targets, whose value is at least as high."""
    clearly_lower = value - null > 1e-5 * abs(value)  # rounding must not break a tie in the truth's favour
    return float((len(null) + 1 - clearly_lower.sum()) / (len(null) + 1))


def holm(p_values: Array) -> Array:
    """Correct p-values by Holm's step-down method. NaN stands for a test that was not made.

    >>> holm(np.array([0.04, 0.01, np.nan]))
    array([0.04, 0.02,  nan])
    """
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    remaining = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * remaining), 1)
    return adjusted.round(12)


def by_maximum(values: Array, nulls: Array) -> Array:
    """Correct permutation p-values by the largest standardised score in each permutation, stepping down.

    Parameters
    ----------
    values : ndarray of shape (tests,)
        Higher is better.
    nulls : ndarray of shape (tests, permutations)
        With the same permutations for every test.

    Returns
    -------
    ndarray of shape (tests,)

    References
    ----------
    Westfall and Young (1993), Resampling-Based Multiple Testing.
    """
    plain = np.array([permutation_p(value, null) for value, null in zip(values, nulls, strict=True)])
    scores = np.column_stack([values, np.where(np.isnan(nulls), values[:, None], nulls)])
    centred = scores - scores.mean(axis=1, keepdims=True)
    standard = centred / np.maximum(centred.std(axis=1), 1e-5 * np.abs(values) + 1e-300)[:, None]
    order, adjusted = np.argsort(-standard[:, 0]), np.empty(len(values))
    largest = np.maximum.accumulate(standard[order][::-1])[::-1]
    steps = [permutation_p(row[0], row[1:]) for row in largest]
    adjusted[order] = np.maximum.accumulate(steps)
    return np.maximum(adjusted, plain)
