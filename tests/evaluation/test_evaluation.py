from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from support.toy import cohort_of, first_rows_train, fitter_of, levels, simulate

from nipype_confound.data.cohort import Population, Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import Plan, Split, make_plan
from nipype_confound.evaluation.metrics import Key, auc
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import Null, p_value, p_value_table, score_condition
from nipype_confound.options.table import DesignOptions

seeds = st.integers(0, 1000)


def scorer_of(cohort):
    everyone = np.ones(len(cohort), bool)
    return Scorer(cohort, Plan("holdout", (Split.of(~everyone, everyone),), True, False), "observed")


def scores_of(cohort, predicted):
    return {key: value[0] for key, value in scorer_of(cohort).estimates(predicted).items()}


@given(seeds, st.sampled_from([2, 4]))
def test_stratified_errors_follow_the_papers_equations(seed, n_sites):
    cohort, features = simulate(seed, n=201, n_sites=n_sites, age=False)
    observed, predicted, site = cohort.target.values, 4 * features[:, 0], cohort.confounds[0].codes
    errors, low = (predicted - observed) ** 2, observed <= np.median(observed)
    cells = np.array(
        [[errors[part & (site == level)].mean() for level in range(n_sites)] for part in (low, ~low)]
    )
    shares = np.array([low.mean(), 1 - low.mean()])
    gaps = [np.mean([abs(a - b) for i, a in enumerate(row) for b in row[:i]]) for row in cells]

    scores = scores_of(cohort, predicted)
    assert scores[Key("mse")] == pytest.approx(sk.mean_squared_error(observed, predicted))
    assert scores[Key("mae")] == pytest.approx(sk.mean_absolute_error(observed, predicted))
    assert scores[Key("r")] == pytest.approx(np.corrcoef(observed, predicted)[0, 1])
    assert scores[Key("balanced_mse")] == pytest.approx(shares @ cells.mean(axis=1))
    assert scores[Key("difference_mse")] == pytest.approx(shares @ gaps)
    assert scores[Key("signed_difference_mse", "site", "A", "high")] == pytest.approx(
        cells[1, 0] - cells[1, 1:].mean()
    )


def test_an_empty_cell_is_counted_and_skipped():
    cohort = cohort_of(Variable("y", np.arange(8.0)), levels("site", [0, 0, 0, 0, 0, 0, 1, 1]))
    result = score_condition(scorer_of(cohort), np.arange(8.0) + np.array([1, 1, 1, 1, 2, 2, 4, 4]), seed=0)
    values = result.metrics.set_index("metric")["value"]
    assert (values["balanced_mse"], values["difference_mse"]) == ((1 + (4 + 16) / 2) / 2, 12)
    assert (
        result.strata.query("metric == 'n' and level == 'B' and target_range == 'low'")["value"].item() == 0
    )
    assert result.strata["value"].notna().all()


@given(seeds)
def test_the_weighted_auc_with_ties_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    classes, scores, weights = np.arange(30) % 2, rng.integers(6, size=30) / 5, rng.random((3, 30))
    expected = [sk.roc_auc_score(classes, scores, sample_weight=row) for row in weights]
    np.testing.assert_allclose(auc(classes[None], scores[None], weights), expected)


def test_class_metrics_equal_scikit_learns_overall_and_by_level():
    cohort, features = simulate(classes=True)
    classes, probability, in_b = cohort.target.values, features[:, 1] / 10, cohort.confounds[0].codes == 1
    scores = scores_of(cohort, probability)
    assert scores[Key("balanced_accuracy")] == pytest.approx(
        sk.balanced_accuracy_score(classes, probability >= classes.mean())
    )
    assert scores[Key("sensitivity")] == pytest.approx(
        sk.recall_score(classes, probability >= classes.mean())
    )
    assert scores[Key("brier")] == pytest.approx(sk.brier_score_loss(classes, probability))
    assert scores[Key("auc", "site", "B")] == pytest.approx(
        sk.roc_auc_score(classes[in_b], probability[in_b])
    )


def test_guessing_from_the_site_has_a_high_auc_but_none_in_the_population():
    cohort, _ = simulate(n=400, classes=True, age=False)
    scores = scores_of(cohort, 0.2 + 0.6 * cohort.confounds[0].values)
    assert scores[Key("auc")] > 0.6
    assert scores[Key("population_auc")] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("population_slope", [None, 0.3])
def test_population_mse_from_a_biased_sample_is_the_error_in_the_population(population_slope):
    rng = np.random.default_rng(0)

    def draw(slope):
        site = rng.choice([0.0, 1.0], 40_000)
        target = slope * (2 * site - 1) + np.sqrt(1 - slope**2) * rng.normal(size=40_000)
        predicted = 0.5 * target + 0.8 * (site - 0.5) + 0.3 * rng.normal(size=40_000)
        return cohort_of(Variable("y", target), levels("site", site)), predicted

    (sample, predicted), (population, theirs) = draw(0.7), draw(population_slope or 0)
    if population_slope:
        sample = replace(sample, population=Population(population.target, population.confounds))
    truth, scores = np.mean((theirs - population.target.values) ** 2), scores_of(sample, predicted)
    assert scores[Key("mse")] < 0.7 * truth
    assert scores[Key("population_mse")] == pytest.approx(truth, rel=0.03)


def test_an_interval_has_the_width_that_independent_units_give():
    cohort, _ = simulate(n=600)
    errors = np.repeat(np.random.default_rng(0).normal(size=150), 4)
    for groups, n_units in ((None, 600), (np.arange(600) // 4, 150)):
        table = score_condition(
            scorer_of(replace(cohort, groups=groups)), cohort.target.values + errors, 0
        ).metrics
        mse = table.set_index("metric").loc["mse"]
        assert mse["high"] - mse["low"] == pytest.approx(3.92 * np.std(errors**2) / np.sqrt(n_units), rel=0.2)


def test_p_values_count_the_true_labelling_and_ties():
    assert p_value("mse", 1.0, np.array([0.5, 1.0 + 1e-9, 2.0, 3.0])) == pytest.approx(3 / 5)
    assert p_value("auc", 0.9, np.zeros(19)) == 0.05
    assert p_value("auc", 0.9, np.array([0.5, 0.6, 0.7])) == 1 / 4


def permutation_p(cohort, features, seed):
    plan, target = make_plan(cohort, DesignOptions(folds=3), seed), cohort.target.values
    scorer, shuffles = Scorer(cohort, plan, "observed"), draw_permutations(cohort, plan, "observed", 19, seed)
    labellings = np.vstack([target, target[shuffles]])
    predicted = np.hstack(
        [fitter_of(cohort, features, split, "images-only").predict(labellings) for split in plan.splits]
    )
    key = Key("auc" if cohort.target.is_categorical else "mse")
    return p_value(
        key.metric,
        scorer.estimates(predicted[0])[key][0],
        scorer.nulls(shuffles[:, scorer.rows], predicted[1:])[key],
    )


@pytest.mark.parametrize("kind", [{"age": False}, {"families": True}, {"age": False, "classes": True}])
def test_the_permutation_test_is_calibrated_and_has_power(kind):
    null = np.array([permutation_p(*simulate(seed, signal=0, **kind), seed) for seed in range(60)])
    assert np.sum(null <= 0.05) <= 8  # a valid test exceeds this once in 350 times
    assert 0.4 < null.mean() < 0.65
    assert permutation_p(*simulate(0, **kind), 0) == pytest.approx(0.05)


@pytest.mark.parametrize("shape", ["ceiling", "interaction"])
def test_the_permutation_test_holds_when_the_target_is_not_additive_and_normal(shape):
    p_values = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        site, (age, own) = rng.integers(2, size=150), rng.normal(size=(2, 150))
        cause = age * (1.5 * site if shape == "interaction" else 1)
        score = (
            cause + own
            if shape == "interaction"
            else np.clip(np.round(31 - np.exp(0.7 + 0.8 * age + 0.6 * own)), 0, 30)
        )
        features = np.outer(cause, rng.normal(size=10)) + rng.normal(size=(150, 10))
        p_values.append(
            permutation_p(
                cohort_of(Variable("y", score), levels("site", site), Variable("age", age)), features, seed
            )
        )
    assert np.sum(np.array(p_values) <= 0.05) <= 6  # a valid test exceeds this once in 300 times


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("design", ["cross-validation", "leave-one-site-out"])
def test_noise_scores_at_chance_although_each_fold_has_its_own_mean(design, classes):
    scores = []
    for seed in range(20):
        cohort, _ = simulate(seed, n=100, n_sites=4, classes=classes)
        plan, noise = (
            make_plan(cohort, DesignOptions(design=design), seed),
            np.random.default_rng([seed, 1]).normal(size=(100, 8)),
        )
        predicted = np.concatenate(
            [fitter_of(cohort, noise, split, "images-only").fit().predicted for split in plan.splits]
        )
        scores.append(
            Scorer(cohort, plan, "observed").estimates(predicted)[Key("auc" if classes else "r")][0]
        )
    assert np.mean(scores) == pytest.approx(0.5 * classes, abs=3 * np.std(scores) / np.sqrt(20))


def test_the_auc_within_folds_weighs_each_fold_by_its_pairs():
    rng = np.random.default_rng(0)
    classes, scores, folds = np.arange(30) % 2, rng.random(30), np.repeat([0, 1], [10, 20])
    each = [sk.roc_auc_score(classes[folds == fold], scores[folds == fold]) for fold in (0, 1)]
    rows = classes[None], scores[None], np.ones((1, 30))
    assert auc(*rows, folds)[0] == pytest.approx(np.average(each, weights=[25, 100]))


def test_population_metrics_see_a_curved_confound_and_skip_a_site_with_one_class():
    rng = np.random.default_rng(0)
    age, own = rng.uniform(-2, 2, 4000), rng.normal(size=4000)
    curved = cohort_of(Variable("y", age**2 + own), Variable("age", age))
    truth = np.mean((rng.permutation(age**2) - curved.target.values) ** 2)
    assert scores_of(curved, age**2)[Key("population_mse")] == pytest.approx(truth, rel=0.05)

    site = np.arange(4000) % 3
    patients_only = cohort_of(
        Variable("y", 1.0 * ((own > 0) | (site == 2)), ("no", "yes")), levels("site", site)
    )
    assert scores_of(patients_only, site / 3)[Key("population_auc")] == pytest.approx(0.5, abs=1e-3)
    determined = cohort_of(Variable("y", 2.0 * site), levels("site", site))
    assert Key("population_mse") not in scores_of(determined, own)


def test_scores_are_averaged_over_splits_unless_the_design_pools_them():
    cohort, _ = simulate(n=10)
    splits = (first_rows_train(10, 9), replace(first_rows_train(10, 7), number=1))
    predicted = cohort.target.values[[9, 7, 8, 9]] + np.array([3, 1, 1, 1])
    for pooled, expected in ((False, (9 + 1) / 2), (True, 12 / 4)):
        scorer = Scorer(cohort, Plan("any", splits, pooled, False), "observed")
        assert scorer.estimates(predicted)[Key("mse")][0] == pytest.approx(expected)


def test_a_cheaper_fit_of_the_shuffles_is_ranked_against_its_own_true_labelling():
    cohort, _ = simulate()
    scorer, target, rng = scorer_of(cohort), cohort.target.values, np.random.default_rng(0)
    sources = np.array([rng.permutation(80) for _ in range(19)])
    cheaper = target[np.vstack([np.arange(80), sources])] + 2 * rng.normal(size=(20, 80))
    exact, null = target + rng.normal(size=80), (sources, cheaper[1:])
    errors = np.mean((cheaper - target[np.vstack([np.arange(80), sources])]) ** 2, axis=1)
    expected = np.mean(errors <= errors[0])
    assert expected > 0.05

    found = score_condition(scorer, exact, 0, Null(*null, cheaper[0]))
    row, nulls = found.metrics.set_index("metric").loc["mse"], found.nulls.query("metric == 'mse'")["value"]
    assert row["value"] == pytest.approx(np.mean((exact - target) ** 2))
    assert row["p_value"] == expected == p_value("mse", row["value"], nulls.to_numpy())
    assert list(p_value_table(scorer, exact, Null(*null, cheaper[0]))["p_value"].dropna()) == list(
        found.metrics["p_value"].dropna()
    )
