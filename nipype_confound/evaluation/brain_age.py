"""The brain-age gap (predicted less true age), its age bias, and what else it goes with.

A model that knows little guesses near the mean, so it makes the young too old and the old too young.
`GapLine` takes off the straight part of that bias. What is left would pass for a difference between groups
that differ in age, so `compare_gaps` has a spline of age among its covariates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import stdtr, stdtrit

from nipype_confound.data.cohort import Array, Cohort, Variable, members_by_size
from nipype_confound.data.encoding import design_of
from nipype_confound.evaluation.intervals import holm

FEWEST_UNITS = 5
LEAST_OVERLAP = 0.1
"""Of the variance of being in a group, the share that age and the confounds must leave unexplained."""
_AGE_TERMS, _CONFOUND_TERMS = 4, 3
_TESTS = ("difference", "low", "high", "p_value", "overlap", "effect_size", "effect_low", "effect_high")
TRAINED_ON, OTHERS = "trained-on", "others"


@dataclass(frozen=True)
class GapLine:
    """The gap that is expected at each age: ``intercept + slope * age``."""

    intercept: float
    slope: float

    @classmethod
    def fit(cls, observed: Array, held_out: Array) -> "GapLine":
        """Fit it to held-out predictions of a training set; in-sample ones would hide the bias.

        >>> import numpy as np
        >>> GapLine.fit(np.array([20.0, 60.0]), held_out=np.array([30.0, 50.0]))
        GapLine(intercept=20.0, slope=-0.5)
        """
        gaps, centred = held_out - observed, observed - observed.mean()
        slope = centred @ gaps / (centred @ centred)
        return cls(float(gaps.mean() - slope * observed.mean()), float(slope))

    def columns(self, predicted: Array, observed: Array) -> dict[str, Array]:
        """Return the columns ``gap`` and ``corrected_gap``."""
        gap = predicted - observed
        return {"gap": gap, "corrected_gap": gap - (self.intercept + self.slope * observed)}


def groups_of(cohort: Cohort) -> Variable | None:
    """Return the groups or the quantity that the gap is set against: as named, or else who may train."""
    if cohort.gap_groups is not None or cohort.trainable is None or cohort.trainable.all():
        return cohort.gap_groups
    return Variable("group", 1.0 * ~cohort.trainable, (TRAINED_ON, OTHERS))


def covariates_of(cohort: Cohort, by: Variable | None) -> list[Variable]:
    """Return what a comparison allows for, beside the target.

    A confound that is itself compared is left out. A score that is higher in patients would follow their gap
    for that reason alone, so a quantity is compared among those who may train, and among the others.
    """
    given = [confound for confound in cohort.confounds if by is None or confound.name != by.name]
    if by and not by.is_categorical and cohort.trainable is not None and not cohort.trainable.all():
        given.append(Variable("the --train-on group", 1.0 * ~cohort.trainable, (TRAINED_ON, OTHERS)))
    return given


def compare_gaps(tested: Cohort, groups: Variable, gap: Array, corrected: Array) -> pd.DataFrame:
    """Regress the corrected gap on groups or on a quantity, among subjects of the same age and confounds.

    Parameters
    ----------
    tested : Cohort
    groups : Variable
        With the code -1, or NaN in a quantity, for a subject who has no value.
    gap, corrected : ndarray of shape (subjects,)

    Returns
    -------
    DataFrame
        A row for each group. The first is the reference: the one with most subjects who may train.
        ``effect_size`` is Cohen's d: the difference over the residual standard deviation. A quantity has one
        row, in which ``difference`` is the slope and ``effect_size`` the partial correlation.

    References
    ----------
    Nakagawa and Cuthill (2007), Biological Reviews 82, 591-605.
    """
    rows = np.flatnonzero(groups.values >= 0 if groups.is_categorical else ~np.isnan(groups.values))
    tested, groups, gap, corrected = tested.take(rows), groups.take(rows), gap[rows], corrected[rows]
    if groups.is_categorical:
        may_train, codes = np.ones(len(rows)) if tested.trainable is None else tested.trainable, groups.codes
        order = sorted(np.unique(codes), key=lambda code: -may_train[codes == code].sum())
        names = [groups.levels[code] for code in order]
        members = np.array([codes == code for code in order]).reshape(len(order), len(rows))
        columns = members[1:].T.astype(float)
        sides = [(members[0], own) for own in members[1:]]
    else:
        names = [groups.name] if len(rows) else []
        members, columns = np.ones((len(names), len(rows)), bool), groups.values[:, None]
        sides = [(own, own) for own in members]
    means = {"observed": tested.target.values, "mae": np.abs(gap), "gap": gap, "corrected_gap": corrected}
    table = pd.DataFrame(
        {
            "group": np.array(names, dtype=object),
            "n": members.sum(axis=1),
            **{name: members @ values / members.sum(axis=1) for name, values in means.items()},
        }
    )
    tests = np.full((len(names), len(_TESTS)), np.nan)
    if sides:
        covariates = [np.ones((len(rows), 1)), design_of([tested.target], _AGE_TERMS)]
        covariates += [design_of([each], _CONFOUND_TERMS) for each in covariates_of(tested, groups)]
        tests[-len(sides) :] = _coefficients(
            corrected, columns, sides, np.hstack(covariates), tested.units, groups.is_categorical
        )
    table = table.assign(**dict(zip(_TESTS, tests.T, strict=True)))
    return table.assign(p_value=holm(table["p_value"].to_numpy()))


def _coefficients(
    values: Array,
    columns: Array,
    sides: Sequence[tuple[Array, Array]],
    covariates: Array,
    units: Array,
    are_groups: bool,
) -> Array:
    """The `_TESTS` of each column, which sets the subjects of its two `sides` against each other.

    The standard error is the jackknife's over units, which allows for families and for unequal variances. Its
    degrees of freedom count the units that the coefficient mainly rests on.
    """
    results = np.full((len(sides), len(_TESTS)), np.nan)
    if not are_groups and not np.ptp(columns):
        return results
    columns = columns - columns.mean(axis=0)
    basis = orth(np.hstack([covariates, columns / columns.std(axis=0)]), rcond=1e-9)
    errors, residuals = _deleted_residuals(values, basis, units), values - basis @ (basis.T @ values)
    for place, (own, (first, second)) in enumerate(zip(columns.T, sides, strict=True)):
        rest = orth(np.hstack([covariates, np.delete(columns, place, axis=1)]), rcond=1e-9)
        unexplained, pair = own - rest @ (rest.T @ own), first | second
        results[place, 4] = overlap = min(unexplained @ unexplained / (pair.sum() * own[pair].var()), 1)
        n_units = min(len(np.unique(units[first])), len(np.unique(units[second])))
        if min(n_units, units.max() + 1 - basis.shape[1]) < FEWEST_UNITS or overlap < LEAST_OVERLAP:
            continue
        contrast = unexplained / (unexplained @ unexplained)
        estimate, parts = contrast @ values, np.bincount(units, contrast * errors)
        shares, error = np.bincount(units, contrast**2), np.linalg.norm(parts)
        freedom = max(shares.sum() ** 2 / (shares @ shares) - 1, 1)
        reach = stdtrit(freedom, 0.975) * np.array([0, -1, 1])
        results[place, :3] = estimate + reach * error
        if error <= 1e-9 * values.std():
            continue
        results[place, 3] = 2 * stdtr(freedom, -abs(estimate) / error)
        # By the delta method: each unit moves the coefficient, and the spreads that it is measured in.
        size = len(values) - basis.shape[1] if are_groups else unexplained @ unexplained
        scale = np.sqrt(size / (residuals @ residuals))
        moves = _spread_moves(residuals, units) - (0 if are_groups else _spread_moves(unexplained, units))
        sizes = scale * (estimate + reach * np.linalg.norm(parts - estimate * moves))
        results[place, 5:] = sizes if are_groups else sizes / np.hypot(1, sizes)
    return results


def _spread_moves(residuals: Array, units: Array) -> Array:
    """Each unit's influence on the logarithm of a standard deviation."""
    return np.bincount(units, residuals**2 / (residuals @ residuals) - 1 / len(residuals)) / 2


def _deleted_residuals(values: Array, basis: Array, units: Array) -> Array:
    """Each subject's residual from a regression without their unit."""
    residuals = values - basis @ (basis.T @ values)
    for rows in members_by_size(units):
        blocks = (1 + 1e-9) * np.eye(rows.shape[1]) - basis[rows] @ basis[rows].mT
        residuals[rows] = np.linalg.solve(blocks, residuals[rows, None])[:, :, 0]
    return residuals
