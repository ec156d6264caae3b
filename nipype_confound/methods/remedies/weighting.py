"""Instance weights that make a training set resemble the population (Rao Eq. 15, 19 and 28-30)."""

from collections.abc import Callable, Sequence

import numpy as np

from nipype_confound.methods.numerics.regression import logistic_regression
from nipype_confound.methods.remedies.matching import matching_weights
from nipype_confound.methods.sample.cohort import Array, Cohort, Variable
from nipype_confound.methods.sample.encoding import Encoding, Terms, design_of
from nipype_confound.options.analysis import ModelOptions, WeightOptions


def density_weights(sample: Cohort, targets: Array, options: WeightOptions, spline_df: int = 1) -> Array:
    """Weights of mean 1 for each row of `targets` (labellings, subjects).

    Where the population has no table, target and confounds are unrelated in it, and the weight is
    P(y) / P(y | c). Otherwise it is P_population(y | c) P_population(c) / (P(y | c) P(c)).
    """
    population = sample.population
    reference = targets if population is None else np.tile(population.target.values, (len(targets), 1))
    log_density = sample.target.log_density
    targets, reference = sample.target.for_density(targets, reference, options.density)

    terms = Encoding.fit(sample.confounds, spline_df).terms(sample.confounds)
    log_weights = -log_density(terms, targets, terms, targets)
    if population is None:
        bias = Terms.bias_only(len(sample))
        log_weights += log_density(bias, targets, bias, targets)
    else:
        encoding = Encoding.fit(population.confounds, spline_df)
        fitted, wanted = encoding.terms(population.confounds), encoding.terms(sample.confounds)
        log_weights += log_density(fitted, reference, wanted, targets)
        log_weights += _log_confound_ratio(population.confounds, sample.confounds)

    weights = np.exp(np.maximum(log_weights - log_weights.max(axis=1, keepdims=True), -30))
    if options.truncate_weights is not None:
        weights = np.minimum(weights, np.quantile(weights, options.truncate_weights, axis=1, keepdims=True))
    return weights / weights.mean(axis=1, keepdims=True)


WEIGHTS: dict[str, Callable[[Cohort, Array, ModelOptions, np.random.Generator], Array]] = {
    "density": lambda sample, targets, options, rng: density_weights(
        sample, targets, options, options.spline_df
    ),
    "matching": lambda sample, targets, options, rng: matching_weights(sample, targets, options.caliper, rng),
}


def _log_confound_ratio(population: Sequence[Variable], sample: Sequence[Variable]) -> Array:
    """log P_population(c) / P(c), up to a constant: the log odds that tell the two tables apart."""
    pairs = zip(sample, population, strict=True)
    both = [Variable(ours.name, np.r_[ours.values, theirs.values], ours.levels) for ours, theirs in pairs]
    n_sample, n_both = len(sample[0].values), len(both[0].values)
    design = np.column_stack([np.ones(n_both), design_of(both, spline_df=2)])
    coefficients = logistic_regression(design[None], (np.arange(n_both) >= n_sample)[None].astype(float))
    return design[:n_sample] @ coefficients[0]
