"""Whether one thing depends on another once a third is known, with an effect size and a p-value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from nipype_confound.methods.numerics.regression import batches, standardised
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array, Cohort, Variable
from nipype_confound.methods.sample.encoding import design_of

N_FLIPS = 499
_TARGET_SPLINE_DF = 4


@dataclass(frozen=True)
class Association:
    partial_r2: float
    """The share of the remaining variance that is explained, less what chance would explain."""
    p_value: float


def association(outcomes: Array, tested: Array, given: Array, units: Array, seed: int) -> Association:
    """Test the `tested` columns against all `outcomes` columns together, beside the `given` columns.

    Both sides are reduced to their residuals, so the test holds if either is modelled well. The null
    distribution flips the signs of whole units, which allows for families and unequal variances.
    """
    known = orth(np.column_stack([np.ones(len(outcomes)), given]), rcond=1e-9)
    outcomes = standardised(outcomes.T).T
    outcomes = outcomes - known @ (known.T @ outcomes)
    vectors, sizes, _ = np.linalg.svd(tested - known @ (known.T @ tested), full_matrices=False)
    tested = vectors[:, sizes > 1e-7 * np.sqrt(len(tested))]
    total, freedom, n_tested = (outcomes**2).sum(), len(tested) - known.shape[1], tested.shape[1]
    if total < 1e-12 * len(tested) or not 0 < n_tested < freedom:
        return Association(0.0, 1.0)

    signs = stream(seed, "flips").choice(np.array([-1, 1], np.int8), (N_FLIPS + 1, units.max() + 1))
    signs[0] = 1
    explained = np.empty(len(signs))
    for batch in batches(len(signs), n_tested * max(outcomes.shape)):
        flipped = (signs[batch][:, None, units] * tested.T).reshape(-1, len(tested))
        shared, reached = (
            (flipped @ side).reshape(-1, n_tested, side.shape[1]) for side in (known, outcomes)
        )
        inverse = np.linalg.pinv(np.eye(n_tested) - shared @ shared.mT, rcond=1e-9, hermitian=True)
        explained[batch] = (inverse * (reached @ reached.mT)).sum(axis=(1, 2)) / total
    adjusted = 1 - (1 - explained[0]) * freedom / (freedom - n_tested)
    return Association(max(float(adjusted), 0.0), float(np.mean(explained >= explained[0] * (1 - 1e-9))))


def given_the_target(
    outcomes: Array, confound: Variable, subjects: Cohort, seed: int, besides: Sequence[Variable] = ()
) -> Association:
    """Whether `outcomes` depend on the confound among subjects alike in the target and in `besides`."""
    given = design_of([subjects.target, *besides], _TARGET_SPLINE_DF)
    return association(outcomes, design_of([confound]), given, subjects.units, seed)


def reliance(
    cohort: Cohort, rows: Array, predicted: Array, seed: int, *, folds_are_sites: bool = False
) -> dict[str, Association]:
    """Each confound's effect on the predictions, given the target. Repeated predictions are averaged.

    Where each site has its own model, the models' differences would pass for an effect of the site,
    so the site is allowed for and not tested.
    """
    tested, position = np.unique(rows, return_inverse=True)
    means, subjects = np.bincount(position, predicted) / np.bincount(position), cohort.take(tested)
    sites = [subjects.site] if folds_are_sites and subjects.site else []
    confounds = [confound for confound in subjects.confounds if confound not in sites]
    return {c.name: given_the_target(means[:, None], c, subjects, seed, sites) for c in confounds}
