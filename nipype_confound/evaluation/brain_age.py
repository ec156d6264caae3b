"""The brain-age gap (predicted less true age), its age bias, and its comparison between groups.

A model that knows little guesses near the mean, so it makes the young too old and the old too young.
`GapLine` takes off the straight part of that bias. What is left would pass for a difference between groups
that differ in age, so `compare_gaps` has a spline of age among its covariates.
"""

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
    """Return the groups to compare: those named, or else the subjects who may train and the rest."""
    if cohort.gap_groups is not None or cohort.trainable is None or cohort.trainable.all():
        return cohort.gap_groups
    return Variable("group", 1.0 * ~cohort.trainable, (TRAINED_ON, OTHERS))


def compare_gaps(tested: Cohort, groups: Variable, gap: Array, corrected: Array) -> pd.DataFrame:
    """Compare the corrected gap between groups, among subjects of the same age and confounds.

    Parameters
    ----------
    tested : Cohort
    groups : Variable
        With the code -1 for a subject who is in none.
    gap, corrected : ndarray of shape (subjects,)

    Returns
    -------
    DataFrame
        A row for each group. The first is the reference: the one with most subjects who may train.
    """
    rows = np.flatnonzero(groups.codes >= 0)
    tested, codes, gap, corrected = tested.take(rows), groups.codes[rows], gap[rows], corrected[rows]
    may_train = np.ones(len(rows)) if tested.trainable is None else tested.trainable
    order = sorted(np.unique(codes), key=lambda code: -may_train[codes == code].sum())
    members = np.array([codes == code for code in order]).reshape(len(order), len(rows))
    table = pd.DataFrame(
        {
            "group": np.array([groups.levels[code] for code in order], dtype=object),
            "n": members.sum(axis=1),
            **{
                name: members @ values / members.sum(axis=1)
                for name, values in (
                    ("observed", tested.target.values),
                    ("mae", np.abs(gap)),
                    ("gap", gap),
                    ("corrected_gap", corrected),
                )
            },
        }
    )
    tests = np.full((len(order), 5), np.nan)
    if len(order) > 1:
        tests[1:] = _differences(corrected, members, _covariates(tested, groups.name), tested.units)
    tests[:, 3] = holm(tests[:, 3])
    names = ("difference", "low", "high", "p_value", "overlap")
    return table.assign(**dict(zip(names, tests.T, strict=True)))


def _covariates(tested: Cohort, compared: str) -> Array:
    """A confound that is itself the grouping is left out."""
    others = [confound for confound in tested.confounds if confound.name != compared]
    columns = [np.ones((len(tested), 1)), design_of([tested.target], _AGE_TERMS)]
    return np.hstack([*columns, design_of(others, _CONFOUND_TERMS)] if others else columns)


def _differences(values: Array, members: Array, covariates: Array, units: Array) -> Array:
    """For each group after the first: its coefficient, interval, p-value and overlap.

    The standard error is the jackknife's over units, which allows for families and for unequal variances. Its
    degrees of freedom count the units that the coefficient mainly rests on.
    """
    results, indicators = np.full((len(members) - 1, 5), np.nan), members[1:].T.astype(float)
    basis = orth(np.hstack([covariates, indicators]), rcond=1e-9)
    errors = _deleted_residuals(values, basis, units)
    n_units = [len(np.unique(units[rows])) for rows in members]
    for place, own in enumerate(indicators.T):
        rest = orth(np.hstack([covariates, np.delete(indicators, place, axis=1)]), rcond=1e-9)
        unexplained = own - rest @ (rest.T @ own)
        pair = members[0] | members[place + 1]
        results[place, 4] = overlap = min(unexplained @ unexplained / (pair.sum() * own[pair].var()), 1)
        is_small = min(n_units[0], n_units[place + 1], units.max() + 1 - basis.shape[1]) < FEWEST_UNITS
        if is_small or overlap < LEAST_OVERLAP:
            continue
        contrast = unexplained / (unexplained @ unexplained)
        estimate, error = contrast @ values, np.linalg.norm(np.bincount(units, contrast * errors))
        shares = np.bincount(units, contrast**2)
        freedom = max(shares.sum() ** 2 / (shares @ shares) - 1, 1)
        margin = stdtrit(freedom, 0.975) * error
        p_value = 2 * stdtr(freedom, -abs(estimate) / error) if error > 1e-9 * values.std() else np.nan
        results[place, :4] = estimate, estimate - margin, estimate + margin, p_value
    return results


def _deleted_residuals(values: Array, basis: Array, units: Array) -> Array:
    """Each subject's residual from a regression without their unit."""
    residuals = values - basis @ (basis.T @ values)
    for rows in members_by_size(units):
        blocks = (1 + 1e-9) * np.eye(rows.shape[1]) - basis[rows] @ basis[rows].mT
        residuals[rows] = np.linalg.solve(blocks, residuals[rows, None])[:, :, 0]
    return residuals
