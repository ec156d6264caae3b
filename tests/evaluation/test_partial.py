"""Partial correlations and their family-wise p-values, against a slow and obvious version."""

import numpy as np
import pytest
from support.toy import cohort_of, levels, simulate

from nipype_confound.data.cohort import Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import Plan
from nipype_confound.evaluation import maps as partial
from nipype_confound.evaluation.maps import partial_correlations

WHOLE = Plan("cross-validation", (), pooled=True, drawn_by_target=False)


def found_in(cohort, features, n_shuffles=39, width=5):
    shuffles = draw_permutations(cohort, WHOLE, "observed", n_shuffles, 0)
    blocks = np.array_split(features, range(width, features.shape[1], width), axis=1)
    return partial_correlations(cohort, lambda _: blocks, shuffles.__getitem__, n_shuffles), shuffles


def slowly(cohort, features, target):
    design = np.column_stack([np.ones(len(cohort)), design_of(cohort.confounds, len(cohort) // 15)])
    outputs = cohort.target.coded(target[None])[0].T
    x, y = (each - design @ np.linalg.lstsq(design, each)[0] for each in (features, outputs))
    return np.array([[np.corrcoef(feature, output)[0, 1] for feature in x.T] for output in y.T])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["score", "two classes", "three classes", "families"])
def test_it_equals_a_loop_over_features_and_shuffles(kind, dtype):
    cohort, features = simulate(1, classes=kind == "two classes", families=kind == "families", signal=0.4)
    if kind == "three classes":
        cohort = cohort_of(levels("y", np.digitize(cohort.target.values, [20, 23])), *cohort.confounds)
    features = (features + 1000).astype(dtype)
    found, shuffles = found_in(cohort, features)

    expected = slowly(cohort, features.astype(float), cohort.target.values)
    maxima = np.array(
        [abs(slowly(cohort, features.astype(float), y)).max() for y in cohort.target.values[shuffles]]
    )
    np.testing.assert_allclose(found.partial, expected, atol=2e-6)
    np.testing.assert_allclose(found.maxima, maxima, atol=2e-6)
    np.testing.assert_allclose(found.p_fwe, (1 + (maxima >= abs(expected)[..., None]).sum(axis=-1)) / 40)


def test_several_passes_give_the_same(monkeypatch):
    cohort, features = simulate(2)
    whole = found_in(cohort, features, width=100)[0]
    monkeypatch.setattr(partial, "_MOST_LABELS", 7 * len(cohort))
    parts = found_in(cohort, features)[0]
    np.testing.assert_allclose(parts.maxima, whole.maxima, atol=1e-6)
    np.testing.assert_array_equal(parts.p_fwe, whole.p_fwe)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_and_a_copy_of_a_confound_show_nothing(dtype):
    cohort, features = simulate(3)
    features[:, 0], features[:, 1] = 0.1, 3 + 0.7 * cohort.confounds[0].values
    found = found_in(cohort, features.astype(dtype))[0]
    assert found.partial[0, :2].tolist() == [0, 0] and found.p_fwe[0, :2].tolist() == [1, 1]


def test_shuffles_that_change_nothing_find_nothing():
    cohort, features = simulate(4, signal=5)
    same = np.tile(np.arange(len(cohort)), (39, 1))
    assert partial_correlations(cohort, lambda _: [features], same.__getitem__, 39).p_fwe.min() == 1


def test_without_shuffles_there_are_correlations_and_no_p_values():
    cohort, features = simulate(5)
    found = partial_correlations(cohort, lambda _: [features], None, 0)
    np.testing.assert_allclose(found.partial, slowly(cohort, features, cohort.target.values), atol=1e-12)
    assert np.isnan(found.p_fwe).all()


def test_features_of_the_site_alone_are_found_in_one_cohort_of_twenty():
    rng, false, true = np.random.default_rng(0), [], []
    for _ in range(300):
        site = rng.permutation(60) % 3
        target = site + rng.normal(size=60) * (1 + site)
        features = 2 * site[:, None] + rng.normal(size=(60, 20)) * (1 + site[:, None])
        features[:, 0] += 2 * target
        cohort = cohort_of(Variable("y", target), levels("site", site))
        p_fwe = found_in(cohort, features, 19, width=20)[0].p_fwe[0]
        false.append(p_fwe[1:].min() <= 0.05)
        true.append(p_fwe[0] <= 0.05)
    assert 0.015 < np.mean(false) < 0.085 and np.mean(true) > 0.95  # 2.8 standard errors
