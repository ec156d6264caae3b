from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.toy import FOR_SCORES, cohort_of, first_rows_train, fitter_of, levels, simulate

from nipype_confound.data.cohort import Population, Variable
from nipype_confound.models.intervals import conformal_margin, interval_columns


@pytest.mark.parametrize("n", [19, 20, 39, 100, 501])
def test_equal_weights_give_the_usual_order_statistic(n):
    errors = np.random.default_rng(n).standard_cauchy(n)
    assert conformal_margin(errors, np.full(n, 0.3)) == np.sort(np.abs(errors))[-(-19 * (n + 1) // 20) - 1]


def test_too_few_errors_fall_back_on_a_t_interval():
    assert conformal_margin(np.array([2.0, -2, 2, -2]), np.ones(4)) == pytest.approx(
        2 * stats.t.ppf(0.975, 4)
    )


def test_one_huge_weight_does_not_set_the_margin():
    errors, weights = np.r_[0.5, np.linspace(0, 1, 199)], np.r_[200, np.ones(199)]
    assert 0.95 < conformal_margin(errors, weights) <= 1


def coverage(cohort, features, n_train, name):
    fitted = fitter_of(cohort, features, first_rows_train(len(cohort), n_train), name).fit()
    errors = np.abs(fitted.predicted - cohort.target.values[n_train:])
    return np.mean(errors <= fitted.columns["predicted_high"] - fitted.predicted), np.mean(
        errors <= 1.96 * fitted.predicted_sd
    )


def test_it_covers_a_population_in_which_the_standard_deviation_does_not():
    def covered(seed):
        rng = np.random.default_rng(seed)
        site, target = rng.integers(2, size=900), rng.normal(size=900)
        target[:400] = 0.8 * target[:400] + 0.6 * (2 * site[:400] - 1)
        features = np.column_stack([0.5 * target, 3 * site]) + rng.normal(size=(900, 2))
        return coverage(cohort_of(Variable("y", target), levels("site", site)), features, 400, "images-only")

    interval, by_sd = np.mean([covered(seed) for seed in range(10)], axis=0)
    assert by_sd < 0.9 and 0.92 < interval < 0.97


def test_it_covers_a_population_that_is_mostly_at_the_noisy_scanner():
    def covered(seed):
        rng = np.random.default_rng(seed)
        site, target = rng.random(1000) < np.where(np.arange(1000) < 400, 0.25, 0.8), rng.normal(size=1000)
        features = (target + np.where(site, 0.6, 0.1) * rng.normal(size=1000))[:, None]
        cohort = cohort_of(Variable("y", target), levels("site", site))
        table = cohort.take(np.arange(400, 1000))
        aimed = replace(cohort, population=Population(table.target, table.confounds))
        return [coverage(each, features, 400, "images-only")[0] for each in (cohort, aimed)]

    without, with_table = np.mean([covered(seed) for seed in range(6)], axis=0)
    assert 0.93 < without < 0.97 and 0.93 < with_table < 0.97


@pytest.mark.parametrize("name", FOR_SCORES)
def test_every_strategy_covers_new_families(name):
    """With more features than subjects, where training errors would cover nobody."""
    found = [coverage(*simulate(seed, n=300, p=150, families=True), 100, name)[0] for seed in range(12)]
    assert 0.9 < np.mean(found) < 0.99


def test_the_ends_stay_in_the_scores_range_and_classes_have_none():
    columns = interval_columns(np.array([1.0, 29.0]), 3.0, (0, 30))
    np.testing.assert_array_equal([columns["predicted_low"], columns["predicted_high"]], [[0, 26], [4, 30]])
    fitted = fitter_of(*simulate(classes=True), first_rows_train(80, 60), "images-only").fit()
    assert "predicted_low" not in fitted.columns
