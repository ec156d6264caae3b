"""The rules that give a verdict, on predictions that no model of ours made. The data are simulated."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from support.toy import cohort_of, levels, simulate

from nipype_confound.data.cohort import Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.comparison import Comparison
from nipype_confound.evaluation.findings import conclude
from nipype_confound.evaluation.intervals import Estimate, Sampling
from nipype_confound.evaluation.metrics import AUC, MSE
from nipype_confound.evaluation.scorer import Scorer, baseline_predictions
from nipype_confound.evaluation.scores import Null, score_condition
from nipype_confound.models.predictions import ModelTraits
from nipype_confound.options.table import DesignOptions


def concluded(cohort, predictions, n_shuffles=39, fitted_here=True, **design):
    """The findings, by question and what they are about. `predictions` are by strategy, for each subject."""
    plan, parts = make_plan(cohort, DesignOptions(**design or {"folds": 3}), 0), defaultdict(list)
    scorers = {name: Scorer(cohort, plan, name) for name in plan.conditions}
    for condition, scorer in scorers.items():
        sources = draw_permutations(cohort, plan, condition, n_shuffles, 0)[:, scorer.rows]
        for strategy, values in predictions.items():
            values = (values[condition] if isinstance(values, dict) else values)[scorer.rows]
            rows = cohort.target.table_columns(values, np.full(len(values), np.nan))
            parts["predictions"].append(pd.DataFrame(rows).assign(condition=condition, strategy=strategy))
            null = (sources, np.tile(values, (n_shuffles, 1))) if n_shuffles else None
            for name, table in vars(score_condition(scorer, values, 0, null and Null(*null))).items():
                parts[name].append(table.assign(condition=condition, strategy=strategy))
    parts["traits"] = [ModelTraits.named(name, fitted_here=fitted_here).table(name) for name in predictions]
    tables = conclude({name: pd.concat(pieces) for name, pieces in parts.items()}, scorers, 0)
    return tables["findings"].set_index(["question", "about"]).sort_index()


def noise(seed, n=150):
    return np.random.default_rng([seed, 1]).normal(size=n)


def test_a_model_from_elsewhere_is_recommended_only_if_it_is_shown_to_help():
    cohort, _ = simulate(n=150)
    target = cohort.target.values
    plain = target + 2 * noise(0)
    others = {
        "adjusted": plain * (1 + 1e-9),
        "weighted": target + 4 * noise(1),
        "combat": plain + 0.01 * noise(2),
    }
    found = concluded(cohort, {"images-only": plain, **others}, fitted_here=False)
    assert found.loc["remedy", "verdict"].to_dict() == {
        "adjusted": "no",
        "combat": "unclear",
        "weighted": "no",
    }
    assert found.loc[("remedy", "adjusted"), "reason"] == "same"
    assert list(found.loc["recommendation"].index) == ["images-only"]

    found = concluded(
        cohort, {"images-only": plain, **others, "someone else's": target + noise(3)}, fitted_here=False
    )
    assert list(found.loc["recommendation"].index) == ["someone else's"]
    assert found.loc["beats_mean", "verdict"].eq("yes").all()


@pytest.mark.parametrize(
    "names",
    [
        ["prior-corrected", "offset-corrected", "images-only"],
        ["offset-corrected", "weighted", "images-only"],
        ["weighted", "images-only", "adjusted"],
        ["images-only", "adjusted-train", "combat"],
        ["made by hand", "adjusted", "confounds-only"],
    ],
)
def test_the_headline_is_fixed_however_badly_it_scores(names):
    cohort, _ = simulate(n=150)
    errors = dict(zip(names[::-1], (0.5, 1, 3), strict=True))
    found = concluded(cohort, {name: cohort.target.values + size * noise(0) for name, size in errors.items()})
    for question in ("recommendation", "population_score", "beats_mean"):
        assert list(found.loc[question].index) == names[:1]
    assert found.loc["beats_headline", "verdict"].eq("yes").all()


def test_the_headline_is_tested_first_and_the_others_only_after_it():
    cohort, _ = simulate(n=150)
    others = {name: noise(seed) for seed, name in enumerate(["weighted", "combat", "matched"], 1)}
    weak = {"prior-corrected": 0.1 * cohort.target.values + noise(0)}

    def p_values(predictions):
        return concluded(cohort, predictions, 199).loc["signal", "p_value"]

    together = p_values(weak | others | {"images-only": cohort.target.values})
    assert 1 / 200 < p_values(weak).item() == together["prior-corrected"] == together["images-only"]


def test_noise_does_not_beat_the_confounds_although_its_error_is_lower():
    rng, site = np.random.default_rng(0), np.arange(150) % 2
    cohort = cohort_of(Variable("y", 1.5 * site + rng.normal(size=150)), levels("site", site))
    found = concluded(cohort, {"images-only": 0.75 + 0.05 * noise(0), "confounds-only": 1.5 * site})
    row = found.loc[("beats_confounds", "images-only")]
    assert row["high"] < 0
    assert row["verdict"] == "unclear"


@pytest.mark.parametrize(("n_shuffles", "reason"), [(0, "no permutations"), (9, "few permutations")])
def test_without_enough_permutations_nothing_is_better_than_chance(n_shuffles, reason):
    cohort, _ = simulate(n=150)
    found = concluded(cohort, {"images-only": cohort.target.values + noise(0)}, n_shuffles)
    assert list(found.loc[("signal", "images-only"), ["verdict", "reason"]]) == ["not estimable", reason]
    assert list(found.loc[("beats_mean", "images-only"), ["verdict", "reason"]]) == ["unclear", "untested"]


@pytest.mark.parametrize("reason", ["determined", "separated", "poor overlap", "too few"])
def test_no_verdict_is_given_where_its_assumption_visibly_fails(reason):
    site = np.arange(150) % 2
    classes = Variable("y", 1.0 * site, ("no", "yes"))
    cohort = {
        "determined": cohort_of(classes, levels("site", site)),
        "separated": cohort_of(classes, Variable("age", 10 * site + noise(0))),
        "poor overlap": cohort_of(Variable("y", 8 * site + noise(0)), levels("site", site)),
        "too few": cohort_of(Variable("y", 1.0 * (np.arange(150) < 8), ("no", "yes")), levels("site", site)),
    }[reason]
    found = concluded(cohort, {"images-only": 0.5 + 0.1 * noise(1), "weighted": cohort.target.values})
    rows = found.loc[["population_score", "remedy", "recommendation"]]
    assert set(rows["verdict"]) == {"not estimable"}
    assert set(rows["reason"]) == {reason.replace("separated", "determined")}


@pytest.mark.parametrize(("spread", "verdict"), [(1.0, "unclear"), (2.0, "yes"), (0.3, "no")])
def test_the_penalty_has_an_interval(spread, verdict):
    cohort, _ = simulate(n=300, age=False)
    target = cohort.target.values
    both = {"biased": target + spread * noise(0, 300), "unbiased": target + noise(1, 300)}
    row = (
        concluded(cohort, {"images-only": both}, 0, design="bias-experiment", samples=2)
        .loc["penalty"]
        .iloc[0]
    )
    assert row["verdict"] == verdict
    assert row["low"] < spread**2 - 1 < row["high"]


def comparison_of(values, rng, metric=MSE):
    """Remedies whose differences from images-only have a standard error of 1."""
    base, none = rng.normal(size=400), np.empty(0)
    estimates = {
        f"remedy {n}": Estimate(100 + v, base + rng.normal(size=400), none) for n, v in enumerate(values)
    }
    estimates = {"images-only": Estimate(100, base, none), **estimates}
    return Comparison(metric, estimates, {}, Sampling(1000), dict.fromkeys(estimates, ModelTraits()))


@pytest.mark.parametrize("metric", [MSE, AUC])
def test_idle_remedies_are_seldom_chosen_and_the_choice_does_not_flatter(metric):
    rng = np.random.default_rng(0)
    idle = [comparison_of(rng.normal(size=6), rng, metric) for _ in range(200)]
    assert sum(each.choice != "images-only" for each in idle) <= 18  # 5% exceeds this once in 170 times

    own, reported = [], []
    for _ in range(200):  # four remedies that truly gain 3, of which the luckiest is chosen
        compared = comparison_of(3 * metric.direction + rng.normal(size=4), rng, metric)
        name, selection_bias = compared.choice, compared.selection_bias
        own.append(metric.direction * (compared.estimates[name].value - 100) - 3)
        reported.append(own[-1] - selection_bias)
    assert np.mean(own) > 0.9
    assert abs(np.mean(reported)) < 0.2


def test_a_remedy_that_is_clearly_worse_costs_the_others_no_power():
    def adjusted(values):
        return comparison_of(values, np.random.default_rng(0)).difference_p_values("remedy 0")[1]

    assert adjusted([-2.1, 9, 9]) == adjusted([-2.1]) == pytest.approx(adjusted([-2.1, 0, 0]) / 3)


def test_a_remedy_s_interval_excludes_0_exactly_when_it_has_a_verdict():
    cohort, _ = simulate(n=150)
    plain = cohort.target.values + 2 * noise(0)
    others = {f"model {n}": plain + 0.25 * noise(n) - 0.012 * n * noise(0) for n in range(1, 9)}
    found = concluded(cohort, {"images-only": plain, **others}, n_shuffles=0, fitted_here=False).loc["remedy"]
    assert "several tested" in set(found["reason"])
    assert list(found["low"] * found["high"] > 0) == list(found["verdict"] != "unclear")


def test_the_baselines_are_fitted_on_each_training_set():
    cohort, _ = simulate(n=60, n_sites=3)
    scorer, target = (
        Scorer(cohort, make_plan(cohort, DesignOptions(folds=3), 0), "observed"),
        cohort.target.values,
    )
    means = [np.full(len(split.test), target[split.train].mean()) for split in scorer.splits]
    np.testing.assert_allclose(baseline_predictions(scorer, None), np.concatenate(means))
    for confound, design in zip(
        cohort.confounds, (np.eye(3)[cohort.site.codes], cohort.confounds[1].values[:, None]), strict=True
    ):
        fitted = [
            LinearRegression().fit(design[s.train], target[s.train]).predict(design[s.test])
            for s in scorer.splits
        ]
        np.testing.assert_allclose(baseline_predictions(scorer, confound), np.concatenate(fitted))
