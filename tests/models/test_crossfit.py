"""The offset correction of finished predictions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax
from support.toy import cohort_of, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.evaluation.outside import cross_fitted, plan_of
from nipype_confound.evaluation.scorer import Scorer


def study(n_classes, n=60, seed=0):
    """Predictions that follow the target, and are 1.5 too high at the second of three sites."""
    rng = np.random.default_rng(seed)
    site = np.arange(n) % 3
    latent = 0.8 * (site == 1) + rng.normal(size=n)
    values = np.digitize(latent, [0.2, 1.0][: n_classes - 1]).astype(float) if n_classes else latent
    score = values + 1.5 * (site == 1) + 0.7 * rng.normal(size=n)
    predicted = {0: score + 3, 2: expit(score), 3: softmax(np.outer(score, [-1, 0, 1]), axis=1)}[n_classes]
    target = Variable("y", values, tuple("abc"[:n_classes]))
    return cohort_of(target, levels("site", site), Variable("age", rng.normal(size=n))), predicted


def corrected(cohort, predicted, folds=None):
    scorer, result = Scorer(cohort, plan_of(cohort, folds, folds is None), "observed"), predicted.copy()
    result[scorer.rows] = cross_fitted(scorer, predicted[scorer.rows], 0)
    return result


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("design", ["external", "folds", "sites", "families"])
def test_no_target_touches_its_own_correction_or_its_familys(n_classes, design):
    cohort, predicted = study(n_classes)
    folds = {"folds": np.arange(60) % 4, "sites": np.arange(60) % 3}.get(design)
    cohort = replace(cohort, groups=np.arange(60) // 2) if design == "families" else cohort
    before = corrected(cohort, predicted, folds)
    for row in range(0, 60, 13):
        values = cohort.target.values.copy()
        values[row] = (values[row] + 1) % n_classes if n_classes else values[row] + 50
        after = corrected(replace(cohort, target=replace(cohort.target, values=values)), predicted, folds)
        family = cohort.units == cohort.units[row]
        np.testing.assert_array_equal(after[family], before[family])
        assert not np.allclose(after, before)


@pytest.mark.parametrize("n_classes", [0, 2])
def test_it_takes_off_seven_tenths_of_a_known_offset(n_classes):
    cohort, predicted = study(n_classes, n=6000)
    after = corrected(cohort, predicted)
    design = np.column_stack([np.ones(6000), cohort.target.values, cohort.confounds[0].codes == 1])
    _, by_target, by_site = np.linalg.lstsq(design, np.log(after / (1 - after)) if n_classes else after)[0]
    assert by_site / by_target == pytest.approx(0.3 * 1.5, abs=0.04)
    if not n_classes:
        assert np.mean(after - cohort.target.values) == pytest.approx(0, abs=0.01)
