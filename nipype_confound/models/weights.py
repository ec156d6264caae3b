"""Instance weights that make a training set resemble the population (Rao Eq. 28-30), and matching."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from nipype_confound.data.cohort import Array, Cohort, Variable, repeat_weights
from nipype_confound.data.encoding import Encoding, Terms, design_of, level_cells
from nipype_confound.data.interactions import ConfoundColumns
from nipype_confound.data.splits import Plan, Split
from nipype_confound.errors import InputError, listing
from nipype_confound.models.base import Part, require_two_classes
from nipype_confound.numerics import logistic_regression, standardised, stream
from nipype_confound.options.table import ModelOptions, WeightOptions

_LARGEST_POOL = 2000  # larger cells are matched in random parts, to bound the distance matrix
FEWEST_PAIRS = 2
_INTERACTION_LEVEL = 0.01
"""Of the test that admits an interaction. It is strict, so that without one the weights are the paper's."""
_INTERACTION_SCALE = 0.125
"""On such columns, a logistic regression's faint ridge shrinks as that of `ConfoundColumns` does."""
_REPEATS = 1.1
"""Rows are mere repeats if their targets tell no more than this many for each group."""
MOST_WEIGHT = 3
"""Times the mean, in training. The effective sample size is then at least a third of the subjects."""


def match(sample: Cohort, classes: Array, caliper: float, rng: np.random.Generator) -> Array:
    """Mark the subjects who have a partner, for each row of `classes` (permutations, subjects).

    As many pairs as possible are made and, among such pairings, the closest is taken.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    numbers = [confound.values for confound in sample.confounds if not confound.is_categorical]
    positions = standardised(np.array([np.zeros(len(sample)), *numbers])).T
    cells, order = level_cells(sample.confounds, len(sample)), rng.permutation(len(sample))
    matched = np.zeros(classes.shape, bool)
    for cell in np.unique(cells):
        members = order[cells[order] == cell]
        for pool in np.array_split(members, -(-len(members) // _LARGEST_POOL)):
            gaps = cdist(positions[pool], positions[pool], "chebyshev")
            costs = np.where(gaps <= caliper, gaps, (caliper + 1) * len(pool))
            for row, labels in enumerate(classes[:, pool]):
                cases, controls = np.flatnonzero(labels == 1), np.flatnonzero(labels == 0)
                left, right = linear_sum_assignment(costs[np.ix_(cases, controls)])
                pairs = np.stack([cases[left], controls[right]])
                matched[row, pool[pairs[:, gaps[*pairs] <= caliper]]] = True
    return matched


def _matching_weights(sample: Cohort, classes: Array, caliper: float, rng: np.random.Generator) -> Array:
    """Return 1 for the matched and 0 for the rest. A permutation with too few pairs keeps everyone."""
    matched = match(sample, classes, caliper, rng)
    return (matched | (matched.sum(axis=1, keepdims=True) < 2 * FEWEST_PAIRS)).astype(float)


def density_weights(
    sample: Cohort,
    targets: Array,
    options: WeightOptions,
    spline_df: int = 1,
    among: Array | slice = slice(None),
) -> Array:
    """Weigh the subjects so that they resemble the population.

    Where the population has no table, target and confounds are unrelated in it, and the weight is
    P(y) / P(y | c). Otherwise it is P_population(y | c) P_population(c) / (P(y | c) P(c)).
    P(y | c) includes any interaction of the confounds that the target is clearly tied to.

    Parameters
    ----------
    sample : Cohort
    targets : ndarray of shape (permutations, subjects)
    options : WeightOptions
    spline_df : int
        Columns for each continuous confound.
    among : ndarray of int, default: all
        The rows to which the sample's densities are fitted.

    Returns
    -------
    ndarray of shape (permutations, subjects)
        Each row has a mean of 1.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 28-30.
    """
    population = sample.population
    reference = targets if population is None else np.tile(population.target.values, (len(targets), 1))
    log_density = sample.target.log_density
    targets, reference = sample.target.for_density(targets, reference, options.density)

    def log_conditional(
        confounds: Sequence[Variable], known: Array, true: Array, rows: Array | slice
    ) -> Array:
        """log P(targets | the sample's confounds), fitted to some `rows` of people with `known` targets."""
        rows = np.arange(len(true))[rows]
        encoding, fitted = Encoding.fit(confounds, spline_df), [each.take(rows) for each in confounds]
        terms, wanted, known = encoding.terms(fitted), encoding.terms(sample.confounds), known[:, rows]
        columns = ConfoundColumns(fitted, sample.target.columns(true[rows]), spline_df, _INTERACTION_LEVEL)
        if len(columns.ridge) == columns.n_main:
            return log_density(terms, known, wanted, targets)
        ours, theirs = (each[:, columns.n_main :] for each in (columns.design, columns.of(sample.confounds)))
        if sample.target.is_categorical:
            terms, wanted = (
                Terms(np.hstack([each.columns, _INTERACTION_SCALE * part]))
                for each, part in ((terms, ours), (wanted, theirs))
            )
            return log_density(terms, known, wanted, targets)
        effects = (known @ columns.basis @ columns.whitening.T)[:, columns.n_main :]
        return log_density(terms, known - effects @ ours.T, wanted, targets - effects @ theirs.T)

    log_weights = -log_conditional(sample.confounds, targets, sample.target.values, among)
    if population is None:
        bias = Terms.bias_only(len(sample))
        log_weights += log_density(Terms(bias.columns[among]), targets[:, among], bias, targets)
    else:
        log_weights += log_conditional(population.confounds, reference, population.target.values, slice(None))
        log_weights += _log_confound_ratio(population.confounds, sample.confounds)

    weights = np.exp(np.maximum(log_weights - log_weights.max(axis=1, keepdims=True), -30))
    if options.truncate_weights is not None:
        weights = np.minimum(weights, np.quantile(weights, options.truncate_weights, axis=1, keepdims=True))
    return weights / weights.mean(axis=1, keepdims=True)


def unrepeated_rows(sample: Cohort) -> Array | slice:
    """Return the first row of each group if the target hardly changes within groups, and else all rows."""
    units = sample.units
    firsts = np.unique(units, return_index=True)[1]
    n_independent = repeat_weights(sample.target.values[:, None], units).sum()
    return firsts if len(firsts) < len(units) and n_independent < _REPEATS * len(firsts) else slice(None)


def training_weights(sample: Cohort, targets: Array, options: WeightOptions, spline_df: int = 1) -> Array:
    """Return the `density_weights` that a model is trained with: capped, unless the options say how.

    The cap is `MOST_WEIGHT` times the mean of the capped weights. Where none is above that, none changes.
    Where the target hardly changes within a group, the densities are fitted to the first row of each.
    """
    weights = density_weights(sample, targets, options, spline_df, unrepeated_rows(sample))
    if options.truncate_weights is not None:
        return weights
    # With the k largest at the cap, it is MOST_WEIGHT * (k * cap + the sum of the others) / n.
    n_subjects, others = weights.shape[1], np.sort(weights).cumsum(axis=1)[:, ::-1]
    capped = np.arange(-(-n_subjects // MOST_WEIGHT))
    caps = others[:, capped] / (n_subjects / MOST_WEIGHT - capped)
    weights = np.minimum(weights, caps.min(axis=1, keepdims=True))
    return weights / weights.mean(axis=1, keepdims=True)


class Weighter(Part):
    """Gives each training subject a weight, for any permutation of them."""

    def weights(
        self, sample: Cohort, targets: Array, options: ModelOptions, rng: np.random.Generator
    ) -> Array:
        """Return (permutations, subjects) weights for `targets` of the same shape."""
        raise NotImplementedError


class DensityWeighter(Weighter):
    """Weigh by `training_weights`."""

    options = ("spline_df", "density", "truncate_weights")

    def weights(
        self, sample: Cohort, targets: Array, options: ModelOptions, rng: np.random.Generator
    ) -> Array:
        return training_weights(sample, targets, options, options.spline_df)

    def details(self, options: Mapping[str, Any]) -> Iterator[str]:
        if options.get("density") == "flexible":
            yield "densities fitted to the target's normal scores"
        if (quantile := options.get("truncate_weights")) is None:
            yield f"weights capped at {MOST_WEIGHT} times their mean"
        elif quantile < 1:
            yield f"weights capped at their {quantile:g} quantile"


class Matcher(Weighter):
    """Train only on pairs of the two classes that match on the confounds."""

    options = ("caliper",)

    def weights(
        self, sample: Cohort, targets: Array, options: ModelOptions, rng: np.random.Generator
    ) -> Array:
        return _matching_weights(sample, targets, options.caliper, rng)

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions, strategy: str) -> None:
        require_two_classes(cohort, strategy)
        for split in plan.splits:
            sample = cohort.take(split.train)
            n_pairs = match(sample, sample.target.values[None], options.caliper, stream(0)).sum() // 2
            if n_pairs < FEWEST_PAIRS:
                raise InputError(
                    f"{strategy} finds {n_pairs} pairs in split {split.number}: the classes do not overlap "
                    "in the confounds. Widen --caliper, or leave this strategy out."
                )

    def details(self, options: Mapping[str, Any]) -> Iterator[str]:
        if options.get("caliper"):
            yield f"caliper of {options['caliper']:g} standard deviations"


@dataclass(frozen=True, eq=False)
class GivenWeights:
    """Weights by condition, split and subject that were made beforehand, and perhaps changed by the user."""

    source: str
    """What a message calls them."""
    weights: xr.DataArray
    recipe: Mapping[str, Any] | None
    """The options that estimated them. None where a user has changed them, and in version 1."""
    is_changed: bool

    def of_split(self, split: Split, subjects: Array) -> Array:
        """Return the training subjects' weights; for the whole cohort, each one's mean over the splits."""
        if split.condition == "final":
            weights = self.weights.mean(["condition", "split"]).fillna(1)
        else:
            weights = self.weights.reindex(condition=[split.condition], split=[split.number])[0, 0]
        values = weights.reindex(subject=subjects[split.train]).values
        if not (values >= 0).all() or not np.isfinite(values).all() or not values.any():
            raise InputError(
                f"{self.source} lacks a weight of 0 or more, in the split {split.key}, for "
                f"{listing(subjects[split.train][~(np.isfinite(values) & (values > 0))])}."
            )
        return values


def _log_confound_ratio(population: Sequence[Variable], sample: Sequence[Variable]) -> Array:
    """log P_population(c) / P(c), up to a constant: the log odds that tell the two tables apart."""
    pairs = zip(sample, population, strict=True)
    both = [Variable(ours.name, np.r_[ours.values, theirs.values], ours.levels) for ours, theirs in pairs]
    n_sample, n_both = len(sample[0].values), len(both[0].values)
    design = np.column_stack([np.ones(n_both), design_of(both, spline_df=2)])
    coefficients = logistic_regression(design[None], (np.arange(n_both) >= n_sample)[None].astype(float))
    return design[:n_sample] @ coefficients[0]
