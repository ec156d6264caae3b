"""Scores for the population, against a large draw from it. The data are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from support.toy import cohort_of, levels, simulate

from nipype_confound import InputError
from nipype_confound.data.cohort import Population, Variable
from nipype_confound.data.splits import Plan, Split, make_plan
from nipype_confound.evaluation.metrics import METRICS, Key
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.options.table import DesignOptions, EvaluationOptions


def scorer_of(cohort, **options):
    everyone = np.ones(len(cohort), bool)
    return Scorer(
        cohort, Plan("holdout", (Split.of(~everyone, everyone),), True, False), "observed", **options
    )


def scores_of(cohort, predicted):
    return {
        key.metric: value for key, (value,) in scorer_of(cohort).estimates(predicted, strata=False).items()
    }


PREDICTIONS = {
    "curved in the target": lambda y, site, sex: 0.5 * y + 0.4 * y**2 + 0.4 * site,
    "a slope for each site": lambda y, site, sex: (0.5 + 0.4 * site) * y + 0.5 * site,
    "sex x site": lambda y, site, sex: 0.4 * y + 0.6 * site * sex,
}


@pytest.mark.parametrize("form", PREDICTIONS)
def test_every_population_error_is_that_of_the_population(form):
    rng = np.random.default_rng(0)
    (site, sex), (own, noise) = rng.choice([-1.0, 1.0], (2, 20_000)), rng.normal(size=(2, 20_000))
    target = 0.6 * site * (sex if form == "sex x site" else 1) + 0.8 * own
    unrelated = rng.permutation(target)
    ours, theirs = (PREDICTIONS[form](y, site, sex) + 0.4 * noise for y in (target, unrelated))
    scores = scores_of(
        cohort_of(Variable("y", target), levels("site", site > 0), levels("sex", sex > 0)), ours
    )
    formulas = {
        "mse": sk.mean_squared_error,
        "mae": sk.mean_absolute_error,
        "rmse": sk.root_mean_squared_error,
        "r2": sk.r2_score,
    }
    assert scores["mse"] < 0.8 * sk.mean_squared_error(unrelated, theirs)
    for name, formula in formulas.items():
        assert scores[name] == pytest.approx(formula(target, ours))
        assert scores[f"population_{name}"] == pytest.approx(formula(unrelated, theirs), rel=0.03, abs=0.02)


@pytest.mark.parametrize("others", [["sex"], ["age"], ["sex", "age"]])
def test_a_model_that_reads_only_an_interaction_of_many_sites_gains_nothing(others):
    rng, site = np.random.default_rng(0), np.arange(4000) % 24
    values = {"sex": rng.choice([-1.0, 1.0], 4000), "age": rng.normal(size=4000)}
    confounds = {"sex": levels("sex", values["sex"] > 0), "age": Variable("age", values["age"])}
    named = [Variable("site", 1.0 * site, tuple(map(str, range(24)))), *map(confounds.get, others)]
    cause = (-1) ** site * np.prod([values[name] for name in others], axis=0)
    target, predicted = 0.5 * cause + rng.normal(size=4000), 0.5 * cause + 0.3 * rng.normal(size=4000)
    scores = scores_of(cohort_of(Variable("y", target), *named), predicted)
    assert scores["population_mse"] == pytest.approx(target.var() + predicted.var(), rel=0.03)
    scores = scores_of(cohort_of(Variable("y", 1.0 * (target > 0), ("no", "yes")), *named), expit(predicted))
    assert scores["auc"] > 0.65
    assert scores["population_auc"] == pytest.approx(0.5, abs=0.02)
    table = Population(Variable("y", 1.0 * rng.permutation(target > 0), ("no", "yes")), tuple(named))
    cohort = cohort_of(Variable("y", 1.0 * (target > 0), ("no", "yes")), *named, population=table)
    expected = sk.roc_auc_score(table.target.values, predicted)
    assert scores_of(cohort, expit(predicted))["population_auc"] == pytest.approx(expected, abs=0.025)


def test_a_table_with_more_of_a_noisy_scanner_raises_the_error():
    rng = np.random.default_rng(0)
    (target, noise), chance = rng.normal(size=(2, 20_000)), rng.random(20_000)
    ours, theirs = (levels("scanner", chance < share) for share in (0.2, 0.8))
    cohort = cohort_of(Variable("y", target), ours, population=Population(Variable("y", target), (theirs,)))
    scores = scores_of(cohort, target + (1 + ours.values) * noise)
    assert scores["population_mse"] == pytest.approx(0.2 + 0.8 * 4, rel=0.05)
    assert scores["population_mae"] == pytest.approx((0.2 + 0.8 * 2) * np.sqrt(2 / np.pi), rel=0.05)


def test_chance_in_the_fit_does_not_inflate_the_estimate():
    ratios = []
    for seed in range(200):
        rng, site = np.random.default_rng(seed), np.arange(40) % 2
        target, noise = 1.8 * site + rng.normal(size=40), rng.normal(size=40)
        scores = scores_of(cohort_of(Variable("y", target), levels("site", site)), 0.5 * target + noise)
        if "population_mse" in scores:  # the site is inert, so both aim at one error
            ratios.append(scores["population_mse"] / scores["mse"])
    assert len(ratios) > 100
    assert np.mean(ratios) == pytest.approx(1, abs=3 * np.std(ratios) / np.sqrt(len(ratios)))


def test_classes_far_apart_in_age_score_at_chance_where_they_overlap():
    aucs, shares, classes = [], [], np.arange(200) % 2
    for seed in range(40):
        rng = np.random.default_rng(seed)
        age = 2 * classes + rng.normal(size=200)
        cohort = cohort_of(Variable("y", 1.0 * classes, ("no", "yes")), Variable("age", age))
        aucs.append(scores_of(cohort, expit(age - 1 + rng.normal(size=200)))["population_auc"])
        shares.append(scorer_of(cohort).support.share)
    assert np.mean(aucs) == pytest.approx(0.5, abs=3 * np.std(aucs) / np.sqrt(40))
    assert 0.5 < np.mean(shares) < 0.8


def test_classes_that_overlap_well_get_the_plain_inverse_weights():
    cohort, features = simulate(n=300, classes=True, age=False)
    classes, site, probability = cohort.target.codes, cohort.site.codes, expit(features[:, 0] - 5)
    weights = [
        np.mean(classes == y) / np.mean(classes[site == c] == y) for y, c in zip(classes, site, strict=True)
    ]
    expected = sk.roc_auc_score(classes, probability, sample_weight=weights)
    assert scores_of(cohort, probability)["population_auc"] == pytest.approx(expected, abs=1e-4)
    assert scorer_of(cohort).support.share == 1


def test_calibration_is_a_logistic_regression_on_the_log_odds():
    cohort, features = simulate(n=300, classes=True)
    classes, log_odds = cohort.target.values, features[:, 0] - 5 + cohort.target.values
    scores = scores_of(cohort, expit(log_odds))
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(log_odds[:, None], classes)
    assert scores["calibration_slope"] == pytest.approx(fitted.coef_.item(), rel=1e-4)
    assert expit(log_odds + scores["calibration_intercept"]).mean() == pytest.approx(classes.mean())
    constant = scores_of(cohort, np.full(300, 0.5))
    assert np.isnan(constant["calibration_slope"])
    assert constant["calibration_intercept"] == pytest.approx(logit(classes.mean()))


@pytest.mark.parametrize("threshold", ["prevalence", 0.3, "0.3"])
def test_the_threshold_decides_who_is_called_positive(threshold):
    cohort, features = simulate(n=120, classes=True, n_sites=3)
    cohort = replace(cohort, site_name="site")
    plan, classes = make_plan(cohort, DesignOptions(design="leave-one-site-out"), 0), cohort.target.values
    scorer, probability = (
        Scorer(cohort, plan, "observed", EvaluationOptions(threshold=threshold)),
        expit(features[:, 0] - 5),
    )
    called = [
        probability[split.test] >= (classes[split.train].mean() if threshold == "prevalence" else 0.3)
        for split in plan.splits
    ]
    expected = sk.balanced_accuracy_score(classes[scorer.rows], np.concatenate(called))
    assert scorer.estimates(probability[scorer.rows])[Key("balanced_accuracy")] == pytest.approx(expected)


@pytest.mark.parametrize("threshold", ["youden", 0, 50, "nan", "0,3"])
def test_a_threshold_that_is_no_probability_is_refused(threshold):
    with pytest.raises(InputError, match="'prevalence' or a number between 0 and 1"):
        EvaluationOptions(threshold=threshold)


def test_every_declared_metric_is_computed_for_some_target():
    computed = set()
    for classes in (False, True):
        cohort, features = simulate(classes=classes)
        scores = scorer_of(cohort, with_calibration=True).estimates(expit(features[:, 0] - 5))
        computed |= {key.metric for key in scores}
    assert computed == set(METRICS) - {"within_site_r"}
