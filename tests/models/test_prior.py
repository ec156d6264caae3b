"""`prior-corrected`, against Bayes' rule in simulations whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from support.toy import cohort_of, first_rows_train, fitter_of, levels, simulate

from nipype_confound import InputError
from nipype_confound.data.cohort import Population, Variable
from nipype_confound.data.targets import SeveralClasses
from nipype_confound.models.strategies import STRATEGIES

NAME, N = "prior-corrected", 6000


def fitted_on(cohort, features, n_train, **options):
    return fitter_of(cohort, features, first_rows_train(len(cohort), n_train), NAME, **options).fit()


def test_the_targets_origin_changes_nothing():
    cohort, features = simulate()
    shifted = replace(cohort, target=replace(cohort.target, values=cohort.target.values + 1e8))
    expected = fitted_on(cohort, features, 60).predicted
    np.testing.assert_allclose(fitted_on(shifted, features, 60).predicted - 1e8, expected, atol=1e-4)


def test_a_score_gets_the_posterior_under_the_populations_prior():
    """The sample ties the target to age one way, and the population, which is older, the other way."""
    rng = np.random.default_rng(0)
    age, their_age = rng.normal(size=N), 1 + rng.normal(size=N)
    target, theirs = age + 0.7 * rng.normal(size=N), 2 - 0.5 * their_age + 1.5 * rng.normal(size=N)
    feature = target + 2 * age + rng.normal(size=N)
    population = Population(Variable("y", theirs), (Variable("age", their_age),))
    cohort = cohort_of(Variable("y", target), Variable("age", age), population=population)
    fitted = fitted_on(cohort, feature[:, None], N - 200)

    precision = 1 + 1 / 1.5**2
    expected = (feature - 2 * age + (2 - 0.5 * age) / 1.5**2) / precision
    np.testing.assert_allclose(fitted.predicted, expected[-200:], atol=0.15)
    np.testing.assert_allclose(fitted.predicted_sd, precision**-0.5, rtol=0.04)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_get_the_posterior_under_the_populations_prior(n_classes):
    rng = np.random.default_rng(n_classes)
    ours = np.array([[6, 1, 2], [1, 5, 2]])[:, :n_classes]
    theirs = np.array([[1, 1, 4], [8, 1, 1]])[:, :n_classes]
    site, names = rng.integers(2, size=N), tuple("xyz"[:n_classes])

    def drawn(odds):
        return (np.log(odds[site]) + rng.gumbel(size=(N, n_classes))).argmax(axis=1)

    classes, means = drawn(ours), 1.2 * np.eye(n_classes)
    pure = means[classes] + rng.normal(size=(N, n_classes))
    population = Population(Variable("y", 1.0 * drawn(theirs), names), (levels("site", site),))
    cohort = cohort_of(Variable("y", 1.0 * classes, names[:2]), levels("site", site), population=population)
    if n_classes > 2:
        cohort = replace(cohort, target=SeveralClasses("y", 1.0 * classes, names))
    found = fitted_on(cohort, pure + np.outer(site, np.arange(n_classes)), N - 300).predicted

    expected = softmax(pure @ means + np.log(theirs[site]), axis=1)[-300:]
    assert np.abs(found - (expected[:, 1] if n_classes == 2 else expected)).mean() < 0.025


def test_a_class_that_the_population_lacks_is_unlikely_and_not_impossible():
    cohort, features = simulate(classes=True)
    population = Population(replace(cohort.target, values=np.zeros(80)), cohort.confounds)
    predicted = fitted_on(replace(cohort, population=population), features, 60).predicted
    assert predicted.min() > 0 and np.median(predicted) < 0.1


def test_it_recovers_more_of_the_penalty_than_the_offset_correction():
    def error(seed, bias, name):
        rng = np.random.default_rng(seed)
        site, target = rng.integers(2, size=500), rng.normal(size=500)
        target[:100] = np.sqrt(1 - bias**2) * target[:100] + bias * (2 * site[:100] - 1)
        features = np.column_stack([target + rng.normal(size=500), 2 * site]) @ rng.normal(size=(2, 60))
        cohort = cohort_of(Variable("y", target), levels("site", site))
        fitter = fitter_of(
            cohort, features + 3 * rng.normal(size=(500, 60)), first_rows_train(500, 100), name
        )
        return np.mean((fitter.fit().predicted - target[100:]) ** 2)

    unbiased, biased, by_offset, by_prior = (
        np.mean([error(seed, *training) for seed in range(20)])
        for training in ((0, "images-only"), (0.75, "images-only"), (0.75, "offset-corrected"), (0.75, NAME))
    )
    assert by_prior < by_offset
    assert biased - by_prior > 0.6 * (biased - unbiased) > 0


@pytest.mark.parametrize("classes", [False, True])
def test_constant_features_give_the_mean_and_a_determined_target_stays_bounded(classes):
    cohort, features = simulate(classes=classes, age=False)
    flat = fitted_on(cohort, np.ones_like(features), 60)
    np.testing.assert_allclose(flat.predicted, cohort.target.values[:60].mean(), atol=0.02)
    determined = replace(cohort, target=replace(cohort.target, values=cohort.confounds[0].values))
    fitted = fitted_on(determined, features, 60)
    assert np.abs(fitted.predicted - 0.5).max() < 1
    assert np.isfinite([flat.predicted_sd, fitted.predicted_sd]).all()


def test_weights_are_refused():
    with pytest.raises(InputError, match="cannot use weights_file"):
        STRATEGIES[NAME].with_density_weights()
