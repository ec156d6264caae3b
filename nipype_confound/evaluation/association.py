"""Whether one thing depends on another once a third is known, and what mismeasurement could explain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtrc, chndtr, chndtrinc

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.evaluation.intervals import LEVEL, Uncertain
from nipype_confound.numerics import batches, standardised, stream

RELIABILITY = ["reliability", "reliability_low", "reliability_high"]
N_FLIPS = 499
_TARGET_SPLINE_DF, _SPLINE_DF = 4, 3
_MOST_BLOCKS = 500
"""With more units than this, several are flipped together. That is as valid, and far quicker."""
_MOST_PRODUCTS, _SUBJECTS_FOR_A_COLUMN = 40, 5


@dataclass(frozen=True)
class Association:
    """The size and the p-value of a conditional association."""

    partial_r2: float
    """The share of the remaining variance that is explained, less what chance would explain."""
    p_value: float
    low: float
    high: float
    """A 95% interval for the share."""


@dataclass(frozen=True, eq=False)
class Form:
    """One way in which the outcomes might depend on a variable: on `tested` columns, beside `given` ones."""

    tested: Array
    given: Array
    level_share: float = 1.0
    """Its part of the test's level, relative to the other forms'."""


def association(
    outcomes: Array, forms: Sequence[Form], units: Array, seed: int, n_tests: int = 1
) -> Association:
    """Test whether some outcomes depend on a variable, in any of several forms.

    Both sides are reduced to their residuals, so the test holds if either is modelled well. The null
    distribution flips the signs of whole units, which allows for families and unequal variances.

    Parameters
    ----------
    outcomes : ndarray of shape (subjects, k)
        They are tested together.
    forms : sequence of Form
        As from `forms_of`.
    units : ndarray of shape (subjects,)
        Codes of the independent units.
    seed : int
    n_tests : int, default: 1
        There are enough flips for the p-value to survive a correction for this many tests.

    Returns
    -------
    Association
        Its size is that of the clearest form.
    """
    blocks, outcomes = units % _MOST_BLOCKS, standardised(outcomes.T).T
    signs = stream(seed, "flips").choice([-1.0, 1.0], (max(N_FLIPS + 1, 50 * n_tests), blocks.max() + 1))
    signs[0] = 1
    flipped = [each for form in forms if (each := _Flipped.of(outcomes, form, blocks, signs))]
    if not flipped:
        return Association(0.0, 1.0, 0.0, 1.0)
    surprise = np.array([each.tail() / each.level_share for each in flipped])
    least = surprise.min(axis=0)
    sizes = [each.size() for each in flipped]
    p_value = float(np.mean(least <= least[0] * (1 + 1e-9)))
    value, low, high = sizes[np.argmin(surprise[:, 0])]
    if p_value > LEVEL:  # no form was found, so the bound must hold for them all
        low, high = 0.0, max(size[2] for size in sizes)
    return Association(value, p_value, low, high)


def forms_of(
    variable: Variable, partners: Sequence[Variable], given: Array, target: Variable | None = None
) -> list[Form]:
    """Return a straight effect, a curved one, and one that varies with the `partners` or the `target`.

    The straight one is the most common, and keeps most of the test's level.
    """
    straight, curved = design_of([variable]), design_of([variable], _SPLINE_DF)
    room = len(straight) / _SUBJECTS_FOR_A_COLUMN
    forms = [Form(straight, given, level_share=6)]
    if straight.shape[1] < curved.shape[1] <= room:
        forms.append(Form(curved, given))
    products, mains = np.empty((len(straight), 0)), [given, curved]
    for partner in (*partners, *filter(None, [target])):
        columns = design_of([partner])
        if products.shape[1] + straight.shape[1] * columns.shape[1] <= min(_MOST_PRODUCTS, room):
            products = np.hstack([products, *(straight * column[:, None] for column in columns.T)])
            mains.append(design_of([partner], _SPLINE_DF))
    return [*forms, Form(products, np.hstack(mains))] if products.size else forms


def given_the_target(
    outcomes: Array, confound: Variable, subjects: Cohort, seed: int, besides: Sequence[Variable] = ()
) -> Association:
    """Test whether `outcomes` depend on the confound among subjects alike in the target and `besides`."""
    given = design_of([subjects.target, *besides], _TARGET_SPLINE_DF)
    partners = [other for other in subjects.confounds if other is not confound]
    forms = forms_of(confound, partners, given, subjects.target)
    return association(outcomes, forms, subjects.units, seed, len(subjects.confounds))


def reliance(
    subjects: Cohort, predicted: Array, seed: int, besides: Sequence[Variable] = ()
) -> dict[str, Association]:
    """Test whether predictions depend on each confound once the target is known.

    Parameters
    ----------
    subjects : Cohort
    predicted : ndarray of shape (subjects[, classes])
    seed : int
    besides : sequence of Variable
        Confounds that are allowed for, and not tested.

    Returns
    -------
    dict of str to Association
        By the confound's name.
    """
    tested = subjects.with_confounds([i for i, c in enumerate(subjects.confounds) if c not in besides])
    outcomes = predicted.reshape(len(subjects), -1)
    return {c.name: given_the_target(outcomes, c, tested, seed, besides) for c in tested.confounds}


def explaining_reliability(
    subjects: Cohort, predicted: Array, name: str, variance_factor: float = 1.0
) -> tuple[float, float, float]:
    """Find how unreliable a confound's measurement would have to be for it to explain the predictions.

    If the target y and the prediction p share only a true confound, and c measures it with reliability R,
    then r(y, c) r(p, c) = R r(y, p). That is the share of their covariance that c explains, which is how it
    is computed, with the other confounds held fixed. The covariances of several classes are summed.

    Returns
    -------
    reliability, low, high : float
        NaN unless the predictions clearly follow the target.
    """
    target, units = subjects.target.columns(subjects.target.values), subjects.units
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


@dataclass(frozen=True, eq=False)
class _Flipped:
    """The ratio of explained to unexplained variance under each flip, the first being no flip."""

    ratios: Array
    n_tested: int
    freedom: int
    level_share: float

    @classmethod
    def of(cls, outcomes: Array, form: Form, blocks: Array, signs: Array) -> "_Flipped | None":
        """None where there is nothing to test."""
        known = orth(np.column_stack([np.ones(len(outcomes)), form.given]), rcond=1e-9)
        outcomes = outcomes - known @ (known.T @ outcomes)
        vectors, sizes, _ = np.linalg.svd(form.tested - known @ (known.T @ form.tested), full_matrices=False)
        tested = vectors[:, sizes > 1e-7 * np.sqrt(len(vectors))]
        total, freedom, n_tested = (outcomes**2).sum(), len(tested) - known.shape[1], tested.shape[1]
        if total < 1e-12 * len(tested) or not 0 < n_tested < freedom:
            return None
        shared, reached = (_flipped_squares(tested, side, blocks, signs) for side in (known, outcomes))
        explained = (
            np.einsum("bii->b", np.linalg.solve((1 + 1e-9) * np.eye(n_tested) - shared, reached)) / total
        )
        return cls(explained / np.maximum(1 - explained, 1e-12), n_tested, freedom, form.level_share)

    def tail(self) -> Array:
        """Roughly each flip's p-value, which puts the forms on one scale and leaves no ties."""
        scale, freedom = self._chi_square(self.ratios[1:])
        return chdtrc(freedom, self.ratios / scale)

    def size(self) -> tuple[float, float, float]:
        """The adjusted share, and the shares whose noncentral distributions just admit what was seen."""
        adjusted = max(1 - self.freedom / (self.freedom - self.n_tested) / (1 + self.ratios[0]), 0.0)
        scale, freedom = self._chi_square(self.ratios[1:])
        seen = min(self.ratios[0] / scale, 1e6)
        low, high = (
            chndtrinc(seen, freedom, level) / seen * self.ratios[0]
            if chndtr(seen, freedom, 0) > level
            else 0.0
            for level in (1 - LEVEL / 2, LEVEL / 2)
        )
        high = max(high, 4 * scale)  # a fit that is worse than chance does not prove that there is nothing
        return adjusted, min(low / (1 + low), adjusted), max(high / (1 + high), adjusted)

    @staticmethod
    def _chi_square(values: Array) -> tuple[float, float]:
        """The scale and the degrees of freedom that match the mean and the variance."""
        values = np.minimum(values, np.quantile(values, 0.999))
        mean = max(values.mean(), 1e-100)
        scale = max(values.var() / (2 * mean), 1e-6 * mean)
        return scale, mean / scale


def _flipped_squares(tested: Array, side: Array, blocks: Array, signs: Array) -> Array:
    """(flips, k, k): A A' for A = (flipped `tested`)' `side`."""
    n_tested, order = tested.shape[1], np.argsort(blocks, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(blocks))[:-1])
    squares = np.zeros((len(signs), n_tested, n_tested))
    for columns in batches(side.shape[1], n_tested * len(signs)):
        part = side[:, columns]
        if len(members) == len(order):
            sums = tested[order, :, None] * part[order, None]
        else:
            sums = np.array([tested[rows].T @ part[rows] for rows in members])
        flipped = (signs @ sums.reshape(len(sums), -1)).reshape(len(signs), n_tested, -1)
        squares += flipped @ flipped.mT
    return squares
