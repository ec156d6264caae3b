"""Fitting, weighting and shuffling a target of several classes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support.toy import FOR_SCORES, cohort_of, first_rows_train, fitter_of, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan, unrelated_subset
from nipype_confound.data.targets import SeveralClasses
from nipype_confound.models.corrections import calibrate_together
from nipype_confound.models.weights import density_weights
from nipype_confound.options.table import DesignOptions, WeightOptions


def simulate(n=600, seed=0, ordered=False, age=False):
    """The middle class is tied to a site and to age, which no straight line in the codes would see."""
    rng = np.random.default_rng(seed)
    site, years = rng.integers(2, size=n), rng.normal(size=n)
    odds = np.outer(2 * site - 1 + age * years, [0, 1.2, 0])
    classes = (odds + rng.gumbel(size=(n, 3))).argmax(axis=1)
    causes = np.c_[2.0 * classes if ordered else np.eye(3)[classes], 2 * site]
    features = 0.5 * causes @ rng.normal(size=(causes.shape[1], 10)) + rng.normal(size=(n, 10))
    cohort = cohort_of(Variable("y", 1.0 * classes), levels("site", site), *[Variable("age", years)] * age)
    return replace(cohort, target=SeveralClasses("y", 1.0 * classes, ("a", "b", "c"))), features


@pytest.mark.parametrize("ordered", [False, True])
def test_probabilities_are_about_as_good_as_a_multinomial_regressions(ordered):
    cohort, features = simulate(1500, ordered=ordered)
    classes = cohort.target.codes
    found = fitter_of(cohort, features, first_rows_train(1500, 500), "images-only").fit().predicted
    theirs = LogisticRegression().fit(features[:500], classes[:500]).predict_proba(features[500:])
    assert log_loss(classes[500:], found) < 1.15 * log_loss(classes[500:], theirs)
    np.testing.assert_allclose(found.mean(axis=0), np.bincount(classes[500:]) / 1000, atol=0.05)


def test_the_softmax_is_the_one_that_a_general_optimiser_finds():
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(3, size=3000), rng.lognormal(sigma=0.5, size=3000)
    classes = np.eye(3)[codes].T
    scores = 0.3 * classes + 0.3 * rng.normal(size=classes.shape) + [[0], [1], [0.2]]
    slope, intercept = calibrate_together(scores[None], classes[None], weights[None])
    best = minimize(
        lambda x: -(weights * classes * log_softmax(x[:3, None] * scores + x[3:, None], axis=0)).sum(),
        np.zeros(6),
    ).x
    expected = softmax(best[:3, None] * scores + best[3:, None], axis=0)
    np.testing.assert_allclose(softmax(slope.T * scores + intercept.T, axis=0), expected, atol=0.01)


@pytest.mark.parametrize("name", FOR_SCORES)
def test_every_strategy_takes_the_same_path_for_true_and_shuffled_classes(name):
    cohort, features = simulate(90)
    fitter = fitter_of(cohort, features, first_rows_train(90, 70), name)
    labellings = np.array([cohort.target.values[::-1], cohort.target.values])
    predicted = fitter.predict(labellings)
    assert predicted.shape == (2, 20, 3) and not np.allclose(*predicted)
    np.testing.assert_allclose(predicted.sum(axis=2), 1)
    np.testing.assert_allclose(predicted[1], fitter.fit().predicted, atol=1e-4)


def test_weights_and_thinning_each_untie_every_class_from_the_site():
    cohort, _ = simulate()
    classes, site = cohort.target.values, cohort.confounds[0].values
    weights = density_weights(cohort, classes[None], WeightOptions())[0]
    kept = unrelated_subset(cohort, np.random.default_rng(0))
    gaps = [
        pd.crosstab(site, classes, each, aggfunc="sum", normalize="index").diff().abs().max(axis=None)
        for each in (np.ones(len(site)), weights, 1.0 * kept)
    ]
    assert gaps[0] > 0.3 and gaps[1] < 0.001 and gaps[2] < 0.03


def test_the_offset_correction_takes_the_site_off_the_class_that_is_tied_to_it():
    cohort, features = simulate(1500)
    classes, site = cohort.target.codes[500:], cohort.confounds[0].codes[500:]
    gaps = []
    for name in ("images-only", "offset-corrected"):
        middle = fitter_of(cohort, features, first_rows_train(1500, 500), name).fit().predicted[:, 1]
        gaps.append(pd.Series(middle).groupby([classes, site]).mean().unstack().diff(axis=1)[1].mean())
    assert abs(gaps[1]) < gaps[0] / 2


def test_shuffles_keep_each_class_tied_to_a_continuous_confound():
    cohort, _ = simulate(age=True)
    shuffled = cohort.target.values[
        draw_permutations(cohort, make_plan(cohort, DesignOptions(folds=2), 0), "observed", 30, 0)
    ]
    age, true = cohort.confounds[1].values, cohort.target.values
    assert np.mean(shuffled != true) > 0.3
    assert np.mean([age[row == 1].mean() for row in shuffled]) == pytest.approx(
        age[true == 1].mean(), abs=0.02
    )
