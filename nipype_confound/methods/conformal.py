"""Intervals for one person, by conformal prediction with held-out errors weighted to the population."""

import numpy as np
from scipy.special import stdtrit

from nipype_confound.methods.remedies.output import to_score_range
from nipype_confound.methods.sample.cohort import Array

LEVEL = 0.95
_MOST_WEIGHT, _MOST_SHARE = 5, 1 / 16
"""A weight is capped at the larger of these, or one rare subject's error would set the margin."""


def conformal_margin(errors: Array, weights: Array) -> float:
    """How far from their predictions 95% of the population's targets lie.

    The new person counts as one more error, larger than all, with the weight that a member of the population
    has on average. If that weight alone is over 5%, no held-out error is large enough. The margin is then at
    least that of a t distribution, which assumes normal errors.

    >>> conformal_margin(np.arange(1.0, 100), np.ones(99))
    95.0
    """
    weights = np.minimum(weights, max(_MOST_WEIGHT * weights.mean(), _MOST_SHARE * weights.sum()))
    order = np.argsort(np.abs(errors))
    sizes, shares = np.abs(errors)[order], weights[order] / weights.sum()
    newcomer = shares @ shares
    rank = np.searchsorted(np.cumsum(shares), LEVEL * (1 + newcomer) - 1e-12)
    if rank < len(sizes):
        return float(sizes[rank])
    normal = stdtrit(1 / newcomer, (1 + LEVEL) / 2) * np.sqrt(shares @ sizes**2)
    return float(max(sizes[-1], normal))


def interval_columns(
    predicted: Array, margin: float | None, score_range: tuple[float, ...]
) -> dict[str, Array]:
    """The interval's ends, as columns of a table. Classes have no margin, and no such columns."""
    if margin is None:
        return {}
    low, high = (to_score_range(predicted + sign * margin, score_range, False) for sign in (-1, 1))
    return {"predicted_low": low, "predicted_high": high}
