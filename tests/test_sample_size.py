"""Repeats of the cross-validation, the learning curve, and the sample that settles a verdict."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.toy import frames, simulate

from nipype_confound import InputError, plotting
from nipype_confound.analysis import analyse, cohort_of, evaluate
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan, thinned
from nipype_confound.evaluation.findings import Finding, findings_table
from nipype_confound.evaluation.intervals import Estimate
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.sample_size import curve_table, with_subjects_needed
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.options.table import DesignOptions
from nipype_confound.report.methods_text import methods_paragraphs

PEOPLE, FEATURES = frames(*simulate())
COHORT = cohort_of(PEOPLE, "y", ["site", "age"])
QUICK = {"strategies": ["images-only"], "permutations": 0}


@pytest.fixture(scope="module")
def results():
    options = {"strategies": ["images-only", "weighted"], "permutations": 20, "folds": 5}
    return analyse(FEATURES, COHORT, **options, repeats=2, learning_curve=True)


def test_a_score_is_the_mean_of_the_repeats_scores(results):
    rows = results.predictions.query("strategy == 'weighted'")
    assert (pd.crosstab(rows["participant_id"], rows["repeat"]) == 1).all(axis=None)
    by_repeat = [part["observed"].sub(part["predicted"]).pow(2).mean() for _, part in rows.groupby("repeat")]
    assert by_repeat[0] != pytest.approx(by_repeat[1])
    wanted = "strategy == 'weighted' and metric == 'mse'"
    assert list(results.repeat_metrics.query(wanted)["value"]) == pytest.approx(by_repeat)
    assert results.metrics.query(wanted)["value"].item() == pytest.approx(np.mean(by_repeat))


def test_copies_of_one_cross_validation_narrow_no_interval_and_move_no_p_value():
    once = make_plan(COHORT, DesignOptions(folds=3))
    copies = [replace(split, number=split.number + 3, repeat=1) for split in once.splits]
    first, second = (
        evaluate([cross_predict(FEATURES, COHORT, plan, permutations=20)])
        for plan in (once, replace(once, splits=(*once.splits, *copies)))
    )
    for table in ("metrics", "nulls", "reliance"):
        pd.testing.assert_frame_equal(first.table(table), second.table(table), atol=1e-6)


def test_repeats_leave_the_shuffles_as_free_as_they_were():
    plans = [make_plan(COHORT, DesignOptions(folds=2, repeats=n, decorrelate_test=True)) for n in (1, 5)]
    assert np.array_equal(*(draw_permutations(COHORT, plan, "observed", 5, 0) for plan in plans))


def test_repeats_count_a_subject_once_in_the_tables_of_subjects():
    people, features = frames(*simulate(classes=True))
    found = analyse(features, cohort_of(people, "y", ["site"]), **QUICK, folds=3, repeats=2)
    assert found.confusion["n"].sum() == pytest.approx(len(people))
    trained = COHORT.with_roles(train_on=np.arange(len(COHORT)) % 3 > 0)
    gaps = analyse(FEATURES, trained, **QUICK, folds=3, repeats=2, gap=True).group_gaps
    assert gaps["n"].sum() == len(COHORT)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"repeats": 2, "design": "holdout"}, "no other design has random folds"),
        ({"repeats": 2, "design": "leave-one-site-out"}, "no other design has random folds"),
        ({"repeats": 2, "folds": len(COHORT)}, "is a fold of its own"),
        ({"learning_curve": True, "design": "bias-experiment"}, "draws training samples of its own"),
        ({"learning_curve": True, "design": "holdout", "train_size": 20}, "A half has 10 subjects"),
    ],
)
def test_what_a_design_cannot_do_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        analyse(FEATURES, COHORT, **QUICK, **options)


def test_thinning_keeps_groups_whole_and_classes_in_proportion():
    people = pd.DataFrame({"y": ["a", "a", "a", "a", "b", "b"] * 40, "site": list("AAAABBBB") * 30})
    cohort = cohort_of(people.assign(family=np.arange(240) // 2), "y", ["site"], "family")
    plan = make_plan(cohort, DesignOptions(folds=4))
    small, large = (thinned(plan, cohort, share, np.random.default_rng(0)) for share in (0.3, 0.6))
    for whole, part, more in zip(plan.splits, small.splits, large.splits, strict=True):
        assert set(part.train) < set(more.train) < set(whole.train) and len(part.train) == 54
        assert np.array_equal(part.test, whole.test)
        assert set(np.bincount(cohort.units[part.train])) == {0, 2}
        shares = [cohort.target.values[split.train].mean() for split in (part, whole)]
        assert shares[0] == pytest.approx(shares[1], abs=0.06)


def test_the_curve_passes_through_the_headlines_score_and_reaches_twice_the_sample(results):
    curve = results.learning_curve
    measured = curve[~curve["is_forecast"]]
    reported = results.findings.query("question == 'recommendation'").iloc[0]
    assert set(curve["strategy"]) == {reported["about"]} == {"weighted"}
    assert list(measured.iloc[-1][["value", "low", "high"]]) == pytest.approx(
        list(reported[["estimate", "low", "high"]])
    )
    assert len(measured) == 6 and (np.diff(curve["n_train"]) > 0).all()
    assert curve["n_train"].iloc[-1] == 2 * len(COHORT)
    assert ((curve["low"] < curve["value"]) & (curve["value"] < curve["high"])).all()


def test_the_forecast_continues_a_known_curve():
    def truth(n):
        return np.exp(3 / np.sqrt(n))

    noise, sizes = np.random.default_rng(0).normal(size=(6, 400)), np.geomspace(10, 54, 6).round().astype(int)
    scores = {
        n: [Estimate(truth(n), truth(n) + 1e-4 * row, np.empty(0))]
        for n, row in zip(sizes, noise, strict=True)
    }
    curve = curve_table(Scorer(COHORT, make_plan(COHORT), "observed"), Key("population_mse"), scores)
    assert list(curve["value"]) == pytest.approx(list(truth(curve["n_train"])), rel=1e-3)


@pytest.mark.parametrize("z", [0, -1, 1.8])
def test_a_study_of_the_size_asked_for_settles_a_difference_seven_times_in_ten(z):
    found = [
        Finding("penalty", "a", "unclear", z, z - 1.96, z + 1.96, metric="population_mse"),
        Finding("penalty", "b", "yes", 3.0, 1.04, 4.96, metric="population_mse"),
    ]
    needed, settled = with_subjects_needed(findings_table(found), pd.DataFrame(), 100)["n_needed"]
    rng, error = np.random.default_rng(0), np.sqrt(100 / needed)
    estimates = rng.normal(rng.normal(z, 1, 20_000), error)
    assert np.mean(np.abs(estimates) > 1.96 * error) == pytest.approx(0.7, abs=0.02)
    assert np.isnan(settled)


def test_each_is_told_and_drawn(results):
    text, methods = " ".join(repr(results).split()), " ".join(methods_paragraphs(results))
    unclear = results.findings.query("verdict == 'unclear'")
    assert (
        len(unclear)
        and (unclear["n_needed"] > len(COHORT)).all()
        and "would probably settle it with roughly" in results._repr_html_()
    )
    assert "5-fold cross-validation, done 2 times" in text and "Over 2 repeats" in text
    assert f"With {2 * len(COHORT)}, it is forecast to be" in text
    assert "was done 2 times" in methods and "For a learning curve, weighted was refitted" in methods
    forecast = plotting.plot_learning_curve(results).lines[2].get_ydata()
    assert forecast[-1] == results.learning_curve["value"].iloc[-1]
    drawn = plotting.plot_repeats(results, "mse").lines[0].get_xdata()
    assert list(drawn) == list(results.repeat_metrics.query("metric == 'mse'")["value"][:2])
