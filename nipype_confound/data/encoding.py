"""Confounds as columns of numbers, coded from some rows and applied to any."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nipype_confound.data.cohort import Array, Variable, by_appearance

MOST_LEVELS = 32
"""Up to this many levels of a confound have a length scale each in a GP. More share one variance."""


@dataclass(frozen=True, eq=False)
class Terms:
    """What a GP takes beside the features: a column of ones, linear terms, then one-hot blocks."""

    columns: Array
    block_sizes: tuple[int, ...] = ()

    @property
    def n_linear(self) -> int:
        """The number of columns before the one-hot blocks."""
        return self.columns.shape[1] - sum(self.block_sizes)

    @property
    def many_levels(self) -> Array:
        """The positions of the largest block's columns, if it has more than `MOST_LEVELS`."""
        if (size := max(self.block_sizes, default=0)) <= MOST_LEVELS:
            return np.empty(0, int)
        return self.n_linear + sum(self.block_sizes[: self.block_sizes.index(size)]) + np.arange(size)

    def without_many_levels(self) -> "Terms":
        """Return the others."""
        sizes = list(self.block_sizes)
        sizes.remove(len(self.many_levels))
        return Terms(np.delete(self.columns, self.many_levels, axis=1), tuple(sizes))

    @classmethod
    def bias_only(cls, n_subjects: int) -> "Terms":
        """Return the column of ones alone."""
        return cls(np.ones((n_subjects, 1)))


@dataclass(frozen=True, eq=False)
class Coding:
    """One variable's columns. A level that was not seen is given the average of those that were."""

    seen: Array
    """Codes of the levels in the fitted rows, in order of appearance; empty for a number."""
    knots: Array
    mean: Array
    spread: Array

    @classmethod
    def fit(cls, variable: Variable, spline_df: int = 1) -> "Coding":
        """Learn a variable's levels, or its scale and the knots of a spline with `spline_df` terms."""
        seen, knots = np.empty(0, int), np.empty(0)
        if variable.is_categorical:
            seen = variable.codes[np.sort(np.unique(variable.codes, return_index=True)[1])]
        elif spline_df > 1:
            knots = np.unique(np.quantile(variable.values, np.linspace(0.05, 0.95, spline_df + 1)))
        columns = _expand(variable, seen, knots)
        spread = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
        return cls(seen, knots, columns.mean(axis=0), spread)

    @property
    def width(self) -> int:
        """The number of `standardised` columns."""
        return len(self.mean) - bool(self.seen.size)

    def raw(self, variable: Variable) -> Array:
        """Return the variable's one-hot or spline columns, unscaled."""
        columns = _expand(variable, self.seen, self.knots)
        if self.seen.size:
            columns[~columns.any(axis=1)] = self.mean
        return columns

    def standardised(self, variable: Variable) -> Array:
        """Return centred columns of unit variance, without the first level's."""
        columns = (self.raw(variable) - self.mean) / self.spread
        return columns[:, 1:] if self.seen.size else columns


@dataclass(frozen=True, eq=False)
class Encoding:
    """The codings of several confounds."""

    codings: tuple[Coding, ...]

    @classmethod
    def fit(cls, confounds: Sequence[Variable], spline_df: int = 1) -> "Encoding":
        """Learn a `Coding` for each confound."""
        return cls(tuple(Coding.fit(confound, spline_df) for confound in confounds))

    def design(self, confounds: Sequence[Variable]) -> Array:
        """Return regression columns, centred on the fitted rows and without an intercept."""
        pairs = zip(self.codings, confounds, strict=True)
        return np.hstack([coding.standardised(confound) for coding, confound in pairs])

    def terms(self, confounds: Sequence[Variable]) -> Terms:
        """Return linear terms (Rao Eq. 27), and a one-hot block where there are more than two levels."""
        pairs = list(zip(self.codings, confounds, strict=True))
        linear = [coding.standardised(confound) for coding, confound in pairs if coding.seen.size <= 2]
        blocks = [coding.raw(confound) for coding, confound in pairs if coding.seen.size > 2]
        ones = np.ones((len(confounds[0].values), 1))
        return Terms(np.hstack([ones, *linear, *blocks]), tuple(block.shape[1] for block in blocks))


def design_of(variables: Sequence[Variable], spline_df: int = 1) -> Array:
    """Code variables as standardised regression columns, without an intercept.

    Parameters
    ----------
    variables : sequence of Variable
    spline_df : int, default: 1
        The number of natural spline terms for a continuous variable; 1 is a straight line.

    Returns
    -------
    ndarray of shape (subjects, columns)
    """
    return Encoding.fit(variables, spline_df).design(variables)


def level_cells(variables: Sequence[Variable], n_subjects: int) -> Array:
    """Give each subject a code for their combination of the categorical variables' levels."""
    codes = [variable.codes for variable in variables if variable.is_categorical]
    return by_appearance(np.column_stack([np.zeros(n_subjects, int), *codes]))


def binned(variable: Variable, n_bins: int) -> Variable:
    """Cut a number into levels of about equal size, each closed on the right; leave levels as they are.

    >>> binned(Variable("year", 20000.0 + np.arange(7)), 3).levels
    ('up to 20002', '20002 to 20004', 'over 20004')
    """
    if variable.is_categorical:
        return variable
    distinct = np.unique(variable.values)
    if len(distinct) <= n_bins:
        codes = np.searchsorted(distinct, variable.values)
        return Variable(variable.name, codes, tuple(_spelt(distinct)))
    quantiles = np.quantile(variable.values, np.arange(1, n_bins) / n_bins)
    edges = np.unique(np.minimum(quantiles, distinct[-2]))  # a ceiling keeps a bin of its own
    cuts = _spelt(edges)
    names = [f"up to {cuts[0]}", *(f"{low} to {high}" for low, high in pairwise(cuts)), f"over {cuts[-1]}"]
    return Variable(variable.name, np.searchsorted(edges, variable.values), tuple(names))


def _spelt(numbers: Array) -> list[str]:
    """Distinct numbers, with as few digits beyond four as tell them apart."""
    spellings = ([f"{number:.{digits}g}" for number in numbers] for digits in range(4, 18))
    return next(names for names in spellings if len(set(names)) == len(names))


def _expand(variable: Variable, seen: Array, knots: Array) -> Array:
    if variable.is_categorical:
        return (variable.codes[:, None] == seen).astype(float)
    values = variable.values.astype(float)[:, None]
    if len(knots) < 3:
        return values
    # A natural cubic spline, which continues as a straight line beyond the outer knots.
    cubes = (np.maximum(values - knots, 0) / np.ptp(knots)) ** 3
    differences = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.hstack([values, differences[:, :-1] - differences[:, -1:]])
