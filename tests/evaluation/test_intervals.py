"""Intervals and corrections, against their textbook forms. The data are simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.toy import cohort_of, levels, simulate

from nipype_confound.data.cohort import Variable
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation import intervals
from nipype_confound.evaluation.intervals import Estimate, Sampling, by_maximum, holm, permutation_p
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.options.table import DesignOptions

seeds = st.integers(0, 1000)


def margin_of(cohort, design, errors):
    scorer = Scorer(cohort, make_plan(cohort, DesignOptions(design=design), 0), "observed")
    estimate = scorer.resampled((cohort.target.values + errors)[scorer.rows], 0, strata=False)[Key("mse")]
    return scorer.sampling.uncertain(estimate).margin, scorer.rows


@pytest.mark.parametrize(("design", "factor"), [("holdout", 1), ("cross-validation", 2**0.25)])
def test_only_folds_that_share_their_training_sets_widen_the_t_interval(design, factor):
    errors = np.random.default_rng(0).normal(size=200)
    margin, rows = margin_of(simulate(n=200)[0], design, errors)
    expected = stats.t.ppf(0.975, len(rows) - 1) * stats.sem(errors[rows] ** 2)
    assert margin == pytest.approx(factor * expected, rel=0.08)


def test_the_site_is_the_unit_where_sites_are_left_out():
    rng, site = np.random.default_rng(0), np.arange(600) % 6
    offsets = np.array([0.2, 0.5, 1, 1.2, 1.5, 2])
    cohort = cohort_of(Variable("y", rng.normal(size=600)), levels("site", site))
    margin, _ = margin_of(cohort, "leave-one-site-out", offsets[site])
    assert margin == pytest.approx(stats.t.ppf(0.975, 5) * stats.sem(offsets**2), rel=0.12)

    alike = np.repeat(rng.normal(size=100), 6)  # the sites agree exactly, and the subjects still vary
    assert margin_of(cohort, "leave-one-site-out", alike)[0] > 1.96 * stats.sem(alike**2)


def test_training_samples_add_a_t_test_within_their_test_sets():
    scores = np.array([1.0, 2, 4, 11, 13, 12])
    found = Sampling(100, test_sets=np.repeat([0, 1], 3)).uncertain(Estimate(7.0, np.zeros(400), scores))
    pooled = (scores[:3].var(ddof=1) + scores[3:].var(ddof=1)) / 2
    assert (found.error, found.freedom) == pytest.approx((np.sqrt(pooled / 6), 4))


@given(st.integers(1, 29))
def test_a_share_gets_wilsons_interval(count):
    margin = stats.norm.ppf(0.975) * np.sqrt(count / 30 * (1 - count / 30) / 30)
    expected = stats.binomtest(count, 30).proportion_ci(method="wilson")
    assert intervals.share(count / 30, margin) == pytest.approx(tuple(expected))


def test_a_perfect_score_is_not_certain():
    cohort, _ = simulate(classes=True)
    scorer = Scorer(cohort, make_plan(cohort, DesignOptions(folds=2), 0), "observed")
    estimate = scorer.resampled(cohort.target.values[scorer.rows], 0)[Key("sensitivity")]
    fewest = int(np.bincount(cohort.target.codes).min())
    expected = tuple(stats.binomtest(fewest, fewest).proportion_ci())
    assert scorer.interval(Key("sensitivity"), estimate) == pytest.approx(expected)


@given(seeds)
def test_holm_rejects_what_the_stepwise_procedure_does(seed):
    p_values = np.random.default_rng(seed).random(5) ** 5
    rejected = []
    for step, index in enumerate(np.argsort(p_values)):
        if p_values[index] > 0.05 / (5 - step):
            break
        rejected.append(index)
    assert set(np.flatnonzero(holm(p_values) <= 0.05)) == set(rejected)


def test_the_maximum_statistic_holds_its_level_and_charges_nothing_for_copies():
    scores = np.random.default_rng(0).normal(size=(5, 200)) * np.arange(1, 6)[:, None]
    each_as_true = [by_maximum(scores[:, true], np.delete(scores, true, axis=1)) for true in range(200)]
    assert np.sum(np.min(each_as_true, axis=1) <= 0.05) in range(8, 11)

    copies = np.outer([1, 2, 3], scores[0])
    assert by_maximum(copies[:, 0], copies[:, 1:]) == pytest.approx(
        permutation_p(scores[0, 0], scores[0, 1:])
    )


def mean_squares(errors, rng):
    """Each row's MSE, with draws that the rows share."""
    weights = rng.dirichlet(np.ones(errors.shape[1]), 400)
    return [Estimate(row.mean(), weights @ row, np.empty(0)) for row in errors**2]


@given(seeds)
def test_a_difference_has_the_paired_interval_or_against_a_constant_the_scores_own(seed):
    rng, sampling = np.random.default_rng(seed), Sampling(30)
    first, second = mean_squares(rng.normal(size=(2, 30)) + rng.normal(size=30), rng)
    paired = sampling.uncertain(first - second).interval()
    assert sampling.difference_interval(first, second, intervals.plain) == pytest.approx(paired)
    constant, own = Estimate(2.0, np.full(400, 2.0), np.empty(0)), sampling.uncertain(first)
    found = sampling.difference_interval(first, constant, intervals.positive)
    assert found == pytest.approx(np.subtract(own.interval(intervals.positive), 2))


def test_a_large_difference_of_errors_is_covered_more_often_than_by_a_symmetric_interval():
    rng, sampling, ends = np.random.default_rng(0), Sampling(30), []
    for _ in range(1000):
        noise, signal = rng.normal(size=(2, 30))
        model, mean = mean_squares(np.array([noise, noise + 2 * signal]), rng)
        skewed = sampling.difference_interval(model, mean, intervals.positive)
        ends.append([skewed, sampling.uncertain(model - mean).interval()])
    low, high = np.transpose(ends)
    skewed, symmetric = ((low <= -4) & (high >= -4)).mean(axis=1)
    assert max(symmetric, 0.9) < skewed < 0.98
