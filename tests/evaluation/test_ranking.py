"""r and the AUC use every subject, and noise scores at chance. The data are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from support.toy import cohort_of, levels, simulate

from nipype_confound.data.cohort import Variable
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.metrics import Key, auc, correlation, roc, without_lean
from nipype_confound.evaluation.scorer import Scorer, baseline_predictions
from nipype_confound.options.table import DesignOptions

seeds = st.integers(0, 1000)


def scorer_of(n, folds, **options):
    cohort, _ = simulate(n=n, **options)
    scorer = Scorer(cohort, make_plan(cohort, DesignOptions(folds=folds), 0), "observed")
    return scorer, cohort.target.values[scorer.rows]


@given(seeds)
def test_r_is_pearsons_averaged_over_the_blocks_that_have_one(seed):
    rng, blocks = np.random.default_rng(seed), np.repeat([0, 1, 2, 3], [1, 2, 5, 12])
    values = rng.normal(size=(2, 20)) + 3 * blocks
    each = [np.corrcoef(values[:, blocks == block])[0, 1] for block in (1, 2, 3)]
    found = correlation(values[:1], values[1:], np.ones((1, 20)), blocks)
    assert found == pytest.approx(np.average(each, weights=[2, 5, 12]))


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("folds", [10, 21])
def test_small_folds_count_everyone(folds, classes):
    scorer, target = scorer_of(21, folds, classes=classes)
    predicted = (
        0.5 * (target - target.mean()) / target.std() + np.random.default_rng(1).normal(size=21)
    ) / 10 + 0.5
    expected = roc_auc_score(target, predicted) if classes else np.corrcoef(target, predicted)[0, 1]
    assert scorer.estimates(predicted)[Key("auc" if classes else "r")] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("lean", [0, 0.5, 1])
def test_with_one_subject_a_fold_neither_the_mean_nor_a_constant_beats_or_trails_chance(lean, classes):
    scorer, _ = scorer_of(21, 21, classes=classes)
    predicted = lean * baseline_predictions(scorer, None) + (1 - lean) * 0.4
    assert scorer.estimates(predicted)[Key("auc" if classes else "r")] == pytest.approx(
        0.5 * classes, abs=1e-6
    )


def test_a_stratum_compares_its_subjects_across_folds():
    scorer, classes = scorer_of(120, 10, classes=True, n_sites=4)
    predicted = 0.4 + 0.15 * classes + 0.1 * np.random.default_rng(1).normal(size=120)
    at_b = scorer.cohort.site.codes[scorer.rows] == 1
    expected = roc_auc_score(classes[at_b], predicted[at_b])
    assert scorer.estimates(predicted)[Key("auc", "site", "B")] == pytest.approx(expected, abs=0.005)


@given(seeds)
def test_the_area_under_the_curve_of_blocks_is_their_auc(seed):
    rng, rates = np.random.default_rng(seed), np.linspace(0, 1, 4001)
    classes, blocks = np.arange(40) % 2 * (np.arange(40) > 5), np.repeat([0, 1, 2], [6, 10, 24])
    scores = rng.integers(8, size=40) + 2.0 * classes - 4 * blocks
    expected = auc(classes[None], scores[None], np.ones((1, 40)), blocks)[0]
    assert np.trapezoid(roc(classes, scores, blocks, rates), rates) == pytest.approx(expected, abs=1e-3)


def test_a_few_wild_predictions_do_not_turn_the_lean_into_a_signal():
    scorer, classes = scorer_of(24, 24, classes=True)
    predicted = baseline_predictions(scorer, None) + 1e-4 * np.random.default_rng(1).normal(size=24)
    predicted[np.flatnonzero(classes == 0)[:2]] = 0.9
    assert roc_auc_score(classes, predicted) == 0
    assert scorer.estimates(predicted)[Key("auc")] == pytest.approx(0.5, abs=0.01)


@given(seeds, st.floats(-2, 4))
def test_the_lean_taken_off_ranks_leaves_the_least_absolute_differences_between_pairs(seed, true_lean):
    rng, folds = np.random.default_rng(seed), np.arange(20) % 7
    observed = rng.normal(size=(3, 20))
    lean = np.array([[row[folds != fold].mean() for fold in folds] for row in observed])
    predicted = true_lean * lean + 0.1 * rng.normal(size=(3, 20))

    def differences(values):
        return np.abs(values[:, :, None] - values[:, None]).sum(axis=(1, 2))

    best = np.min([differences(predicted - share * lean) for share in np.linspace(0, 2, 401)], axis=0)
    left = without_lean(observed, predicted, folds, for_ranks=True)
    assert differences(left) == pytest.approx(best, rel=2e-3)


@pytest.mark.parametrize("n_sites", [20, 80])
def test_a_site_that_is_unrelated_to_the_target_scores_at_chance(n_sites):
    scores = []
    for seed in range(20):
        rng, row = np.random.default_rng(seed), []
        site = Variable("site", rng.permutation(480) % n_sites * 1.0, tuple(map(str, range(n_sites))))
        classes = Variable("y", 1.0 * rng.integers(2, size=480), ("no", "yes"))
        for target, metric in ((classes, "auc"), (Variable("y", rng.normal(size=480)), "mse")):
            cohort = cohort_of(target, site)
            scorer = Scorer(cohort, make_plan(cohort, DesignOptions(), seed), "observed")
            found = scorer.estimates(baseline_predictions(scorer, site), strata=False)
            row += [found[Key(metric)][0], found[Key(f"population_{metric}")][0]]
        scores.append(row)
    plain, in_population, mse, population_mse = np.mean(scores, axis=0)
    assert (plain, in_population) == pytest.approx((0.5, 0.5), abs=0.02)
    assert population_mse == pytest.approx(mse, rel=0.06)


def test_r_is_of_everyone_when_each_site_is_left_out():
    rng, site = np.random.default_rng(0), np.arange(120) % 4
    target = 2 * site + rng.normal(size=120)
    cohort = replace(cohort_of(Variable("y", target), levels("site", site)), site_name="site")
    scorer = Scorer(cohort, make_plan(cohort, DesignOptions(design="leave-one-site-out")), "observed")
    predicted = target + rng.normal(size=120)
    scores = scorer.estimates(predicted[scorer.rows])
    each = [np.corrcoef(target[site == code], predicted[site == code])[0, 1] for code in range(4)]
    assert scores[Key("r")] == pytest.approx(np.corrcoef(target, predicted)[0, 1])
    assert scores[Key("within_site_r")] == pytest.approx(np.mean(each))
