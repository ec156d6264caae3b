"""How badly a confound would have to be measured for it alone to explain a model's success."""

import numpy as np
from scipy.linalg import orth

from nipype_confound.methods.evidence.intervals import Uncertain
from nipype_confound.methods.numerics.regression import standardised
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.encoding import design_of
from nipype_confound.methods.targets import kind_of

RELIABILITY = ["reliability", "reliability_low", "reliability_high"]


def explaining_reliability(
    subjects: Cohort, predicted: Array, name: str, variance_factor: float = 1.0
) -> tuple[float, float, float]:
    """The reliability and its interval; NaN unless the predictions clearly follow the target.

    If the target y and the prediction p share only a true confound, and c measures it with reliability R,
    then r(y, c) r(p, c) = R r(y, p). That is the share of their covariance that c explains, which is how it
    is computed, with the other confounds held fixed. The covariances of several classes are summed.
    """
    target, units = kind_of(subjects).columns(subjects.target.values), subjects.units
    both = standardised(np.column_stack([target, predicted]).T).T
    ones, others = np.ones((len(both), 1)), [c for c in subjects.confounds if c.name != name]
    products = []
    for confounds in (others, subjects.confounds):
        known = orth(np.hstack([ones, design_of(confounds)]) if confounds else ones, rcond=1e-9)
        first, second = np.split(both - known @ (known.T @ both), 2, axis=1)
        products.append(np.bincount(units, (first * second).sum(axis=1)) / max(len(both) - known.shape[1], 1))
    before, after = products
    freedom, stretch = len(before) - 1, np.sqrt(len(before) * variance_factor)
    if freedom < 2 or before.sum() <= Uncertain(0, before.std(ddof=1) * stretch, freedom).margin + 1e-9:
        return np.nan, np.nan, np.nan
    left = after.sum() / before.sum()
    share = Uncertain(1 - left, (after - left * before).std(ddof=1) * stretch / before.sum(), freedom)
    value, low, high = np.clip([share.value, *share.interval()], 0, 1)
    return value, low, high
