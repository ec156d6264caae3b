from dataclasses import replace

import numpy as np
import pytest
from support.toy import EVERY_CASE, FOR_SCORES, cohort_of, first_rows_train, fitter_of, levels, simulate

from nipype_confound.data.cohort import Variable
from nipype_confound.data.targets import SeveralClasses
from nipype_confound.evaluation.metrics import auc
from nipype_confound.models.corrections import offset_correction
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.models.transforms import PooledAdjustment, Removal

SPLIT = first_rows_train(80, 60)
every_case = pytest.mark.parametrize(("name", "classes"), EVERY_CASE)


def predictions(cohort, features, name, split=SPLIT, **options):
    return fitter_of(cohort, features, split, name, **options).fit().predicted


def with_target(cohort, values):
    return replace(cohort, target=replace(cohort.target, values=values))


@every_case
@pytest.mark.parametrize(("p", "n_sites"), [(12, 2), (100, 3)])
def test_a_batched_permutation_equals_a_separate_fit(name, classes, p, n_sites):
    cohort, features = simulate(p=p, n_sites=n_sites, classes=classes)
    labellings = np.random.default_rng(0).permuted(np.tile(cohort.target.values, (3, 1)), axis=1)
    batched = fitter_of(cohort, features, SPLIT, name).predict(labellings)
    separate = [predictions(with_target(cohort, row), features, name) for row in labellings]
    np.testing.assert_allclose(batched, separate, atol=1e-4)


@every_case
def test_the_test_targets_change_no_prediction(name, classes):
    cohort, features = simulate(classes=classes)
    shuffled = np.r_[cohort.target.values[:60], cohort.target.values[:59:-1]]
    np.testing.assert_array_equal(
        predictions(cohort, features, name), predictions(with_target(cohort, shuffled), features, name)
    )


@every_case
def test_one_test_subject_changes_no_other_prediction_except_under_adjusted(name, classes):
    cohort, features = simulate(classes=classes)
    changed, (site, age) = features.copy(), cohort.confounds
    changed[-1] += 3
    older = replace(cohort, confounds=(site, replace(age, values=age.values + 30 * (np.arange(80) == 79))))
    before, after = predictions(cohort, features, name), predictions(older, changed, name)
    assert np.allclose(before[:-1], after[:-1], rtol=0, atol=1e-10) == (
        STRATEGIES[name].transform != PooledAdjustment()
    )


@every_case
def test_pure_noise_scores_at_chance(name, classes):
    scores, split = [], first_rows_train(260, 60)
    for seed in range(6):
        cohort, _ = simulate(seed, n=260, classes=classes)
        rng = np.random.default_rng(seed)
        cohort = with_target(cohort, rng.permutation(cohort.target.values))
        predicted, observed = (
            predictions(cohort, rng.normal(size=(260, 100)), name, split),
            cohort.target.values[60:],
        )
        scores.append(np.mean((predicted - observed) ** 2) / observed.var())
    assert 0.98 < np.mean(scores) < 1.4


@pytest.mark.parametrize("name", FOR_SCORES)
def test_units_level_names_and_repeated_numbers_change_nothing(name):
    cohort, features = simulate(n_sites=3)
    site, age = cohort.confounds
    expected = predictions(cohort, features, name)
    recoded = (replace(site, values=(site.values + 1) % 3), replace(age, values=age.values * 1e6))
    scaled = features * np.logspace(-3, 3, 12)
    np.testing.assert_allclose(
        predictions(replace(cohort, confounds=recoded), scaled, name), expected, atol=1e-3
    )


@every_case
def test_a_lone_level_an_unseen_level_and_one_test_subject_stay_finite(name, classes):
    cohort, features = simulate(classes=classes)
    site = cohort.confounds[0].values.copy()
    site[0], site[-1] = 2, 3
    cohort = replace(cohort, confounds=(levels("site", site), cohort.confounds[1]))
    fitted = fitter_of(cohort, features, first_rows_train(80, 79), name).fit()
    assert np.isfinite([fitted.predicted, fitted.predicted_sd]).all()


@pytest.mark.parametrize("name", ["images-only", "adjusted", "adjusted-train", "combat"])
def test_a_feature_that_is_constant_in_training_is_dropped_before_adjusting(name):
    cohort, features = simulate()
    rare = np.column_stack([features, 0.1 + 50.0 * (np.arange(80) == 70)])
    np.testing.assert_allclose(
        predictions(cohort, rare, name), predictions(cohort, features, name), atol=1e-6
    )


def test_scores_are_rounded_and_clipped_for_true_and_shuffled_targets():
    cohort, features = simulate()
    problem = fitter_of(cohort, features, SPLIT, "images-only", score_range=(19, 23), round_scores=True)
    expected = np.clip(np.round(predictions(cohort, features, "images-only")), 19, 23)
    np.testing.assert_array_equal(problem.fit().predicted, expected)
    np.testing.assert_array_equal(problem.predict(cohort.target.values[None])[0], expected)


@pytest.mark.parametrize("name", ["images-only", "adjusted-train", "weighted"])
@pytest.mark.parametrize("p", [10, 400])
def test_probabilities_are_calibrated(name, p):
    observed, predicted = [], []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        classes, site = rng.integers(2, size=(2, 500))
        features = rng.normal(size=(500, p)) + (classes + 0.5 * rng.normal(size=500))[:, None] * 1.5 / p**0.35
        cohort = cohort_of(Variable("y", 1.0 * classes, ("no", "yes")), levels("site", site))
        predicted.append(predictions(cohort, features, name, first_rows_train(500, 100)))
        observed.append(classes[100:])
    observed, predicted = np.concatenate(observed), np.concatenate(predicted)
    assert auc(observed[None], predicted[None], np.ones((1, 2000)))[0] > 0.75
    for third in np.array_split(np.argsort(predicted), 3):
        assert predicted[third].mean() == pytest.approx(observed[third].mean(), abs=0.07)


def test_the_whole_offset_correction_recovers_a_planted_offset_and_slope():
    rng = np.random.default_rng(0)
    site = rng.choice([-1.0, 1.0], (5000, 1))
    target = site[:, 0] + rng.normal(size=5000)
    held_out = 0.7 * target + 0.9 * site[:, 0] + 0.3 * rng.normal(size=5000)
    output = offset_correction(held_out[None], target[None], site, 1, 1)
    assert output.offsets[0, 0] == pytest.approx(0.9, abs=0.02)
    assert output.slope[0] == pytest.approx(0.7 * 2 / (0.7**2 * 2 + 0.3**2), abs=0.02)


def test_the_offset_correction_recovers_over_a_third_of_the_confounding_penalty():
    def error(seed, bias, name):
        rng = np.random.default_rng(seed)
        site, target = rng.integers(2, size=500), rng.normal(size=500)
        target[:100] = np.sqrt(1 - bias**2) * target[:100] + bias * (2 * site[:100] - 1)
        features = np.column_stack([target + rng.normal(size=500), 2 * site]) @ rng.normal(size=(2, 60))
        cohort, features = (
            cohort_of(Variable("y", target), levels("site", site)),
            features + 3 * rng.normal(size=(500, 60)),
        )
        return np.mean((predictions(cohort, features, name, first_rows_train(500, 100)) - target[100:]) ** 2)

    unbiased, biased, corrected = (
        np.mean([error(seed, *training) for seed in range(20)])
        for training in ((0, "images-only"), (0.7, "images-only"), (0.7, "offset-corrected"))
    )
    assert biased - corrected > 0.35 * (biased - unbiased) > 0


def test_an_adjustment_on_controls_does_not_make_noise_look_like_patients():
    """Controls are drawn together by their own regression, so every new subject looks unlike them."""
    means = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        site = rng.integers(6, size=200)
        classes = 1.0 * (rng.random(200) < np.where(site % 2, 0.75, 0.25))
        cohort = cohort_of(
            Variable("y", classes, ("no", "yes")), levels("site", site), roles={"adjust_on": classes == 0}
        )
        fitter = fitter_of(cohort, rng.normal(size=(200, 400)), first_rows_train(200, 160), "adjusted-train")
        means.append(fitter.fit().predicted.mean() - classes[:160].mean())
    assert abs(np.mean(means)) < 0.05


def test_inner_folds_hold_the_features_that_refitting_the_raw_ones_would_give():
    rng = np.random.default_rng(0)
    design, raw = rng.normal(size=(40, 3)), rng.normal(size=(40, 5))
    controls, among = rng.random((2, 40)) < 0.7

    def residuals(rows):
        full = np.c_[np.ones(40), design]
        return raw - full @ np.linalg.lstsq(full[rows], raw[rows])[0]

    expected = residuals(controls & among)
    found = Removal(design, controls).refitted(residuals(controls), among)
    np.testing.assert_allclose(found, expected - expected[among].mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("name", FOR_SCORES)
def test_several_classes_are_fitted_with_nobody_to_test(name):
    """As they are for a saved model."""
    cohort, features = simulate()
    thirds = np.argsort(np.argsort(cohort.target.values)) // 27
    cohort = replace(cohort, target=SeveralClasses("y", 1.0 * thirds, ("a", "b", "c")))
    assert predictions(cohort, features, name, first_rows_train(80, 80)).shape == (0, 3)
