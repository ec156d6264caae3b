"""A 95% interval for each feature's pattern, from the way that it varies between the splits.

A pattern is a feature's correlation with the score of a model that was fitted to the same subjects, so the
usual interval of a correlation leaves out most of its uncertainty: that another cohort would give another
model. Each split refits the model without some of the subjects, which makes the splits a jackknife.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.splits import TRAIN, Split

_ALMOST_ONE = 1 - 1e-6


def pattern_interval(patterns: Sequence[Array], splits: Sequence[Split], units: Array) -> tuple[Array, Array]:
    """The low and high ends around the mean of the splits' `patterns`, which may have any shape.

    It is never narrower than Fisher's interval for a fixed model, which is all that one split can give.
    """
    shares = np.array([np.bincount(units, split.roles == TRAIN) / len(split.train) for split in splits])
    mean_shares = shares.mean(axis=0)
    n_units = 1 / (mean_shares @ mean_shares)
    mean = np.asarray(sum(patterns)) / len(patterns)
    centre = _fisher_z(mean)
    margin = np.full_like(centre, ndtri(0.975) / np.sqrt(max(n_units - 3, 1)))

    # If each unit adds its own independent part to a pattern, in proportion to its share of the training set,
    # the mean's variance is to the splits' sum of squares as 1 / n_units is to the trace of `overlaps`.
    overlaps = (shares - mean_shares) @ (shares - mean_shares).T
    if (trace := np.trace(overlaps)) > 1e-9 / n_units:
        squares = sum((_fisher_z(pattern) - centre) ** 2 for pattern in patterns)
        degrees_of_freedom = trace**2 / (overlaps**2).sum()  # Satterthwaite; K - 1 for K equal folds
        factor = float(stdtrit(degrees_of_freedom, 0.975) / np.sqrt(n_units * trace))
        margin = np.maximum(margin, factor * np.sqrt(squares))
    return np.minimum(np.tanh(centre - margin), mean), np.maximum(np.tanh(centre + margin), mean)


def _fisher_z(correlations: Array) -> Array:
    return np.arctanh(np.clip(correlations, -_ALMOST_ONE, _ALMOST_ONE))
