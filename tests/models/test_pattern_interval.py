"""A pattern's interval, against the textbook jackknife and over repeated cohorts."""

import numpy as np
from scipy import stats
from support.toy import cohort_of, first_rows_train, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.data.splits import Split
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.mapping import pattern_interval, redrawn_duals
from nipype_confound.numerics import standardised


def folds(n, k):
    return [Split.of(np.arange(n) % k != fold, np.arange(n) % k == fold, fold) for fold in range(k)]


def test_equal_folds_give_the_grouped_jackknife():
    patterns = np.random.default_rng(0).normal(0.3, 0.1, (10, 1, 6))
    centre = np.arctanh(patterns.mean(axis=0))
    margin = stats.t.ppf(0.975, 9) * np.sqrt(0.9 * ((np.arctanh(patterns) - centre) ** 2).sum(axis=0))
    ends = pattern_interval(list(patterns), folds(200, 10), np.arange(200))
    np.testing.assert_allclose(ends, np.tanh([centre - margin, centre + margin]))


def test_splits_that_agree_give_fishers_interval_for_the_number_of_families():
    x, y = np.random.default_rng(1).normal(size=(2, 50))
    expected = stats.pearsonr(x, x + y)
    ends = pattern_interval([np.array([[expected.statistic]])] * 2, folds(100, 2), np.arange(100) % 50)
    np.testing.assert_allclose(np.ravel(ends), expected.confidence_interval())


def test_one_split_alone_claims_nothing():
    assert np.isnan(pattern_interval([np.array([[0.5]])], [first_rows_train(40, 30)], np.arange(40))).all()


def test_a_pattern_of_one_stays_inside_its_interval():
    low, high = pattern_interval([np.array([[1.0, -1, 0]])] * 2, folds(40, 2), np.arange(40))
    assert np.all((low <= [1, -1, 0]) & (high >= [1, -1, 0]))


def test_the_redraws_cover_a_model_of_noise_which_fishers_interval_does_not():
    """By symmetry the pattern's mean over cohorts is 0."""
    rng, n, covered, by_fisher = np.random.default_rng(2), 100, [], []
    for _ in range(60):
        features = standardised(rng.normal(size=(10, n)) + rng.normal(size=n)).T
        cohort = cohort_of(Variable("y", rng.normal(size=n)), levels("site", np.arange(n) % 2))
        score = features @ np.linalg.solve(
            features.T @ features + 500 * np.eye(10), features.T @ cohort.target.values
        )
        pattern = standardised(score[None]) @ features / n
        redrawn = redrawn_duals(Components.from_features(features, features[:0]), cohort, 0).T @ features
        low, high = pattern_interval([pattern], [first_rows_train(n, n)], cohort.units, redrawn)
        covered.append((low <= 0) & (high >= 0))
        by_fisher.append(abs(np.arctanh(pattern)) < 1.96 / np.sqrt(n - 3))
    assert np.mean(covered) > 0.9 and np.mean(by_fisher) < 0.5
