"""Permutations keep all that a model could read in place of the target, and break the rest."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nipype_confound import InputError, run_analysis
from nipype_confound.analysis import analyse, cohort_of, evaluate
from nipype_confound.data.features import as_features
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import Plan, make_plan
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.transforms import EarlierAdjustment
from nipype_confound.numerics import pearson
from nipype_confound.options.table import DesignOptions

WHOLE = Plan("cross-validation", (), pooled=True, drawn_by_target=False)


def permuted(people, confounds, groups=None):
    cohort = cohort_of(people, "y", confounds, groups)
    return cohort.target.values, cohort.target.values[draw_permutations(cohort, WHOLE, "observed", 30, 0)]


@pytest.mark.parametrize("classes", [False, True])
def test_they_keep_the_tie_to_confounds_that_curve_and_interact(classes):
    rng = np.random.default_rng(0)
    people, own = pd.DataFrame(rng.normal(size=(600, 4)), columns=list("abcd")), rng.normal(size=600)
    cause = 2 * np.sin(2 * people["a"]) * np.tanh(people["b"]) + np.abs(people["c"]) * people["d"]
    people["y"] = (cause + own > 0).astype(str) if classes else cause + own
    target, shuffled = permuted(people, list("abcd"))
    assert np.mean([pearson(row, cause) for row in shuffled]) == pytest.approx(
        pearson(target, cause), abs=0.04
    )
    moved = pearson(target, own) - np.mean([pearson(row, own) for row in shuffled])
    assert moved > 4 / len(own) ** 0.5  # four standard errors of a correlation


def test_rescans_are_not_taken_for_a_curve_of_the_confounds():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(100, 4)), columns=list("yabc")).assign(person=np.arange(100))

    def kept(n_scans):
        target, shuffled = permuted(pd.concat([people] * n_scans, ignore_index=True), list("abc"), "person")
        return np.mean([pearson(row, target) for row in shuffled])

    assert kept(3) == pytest.approx(kept(1), abs=0.05)


def test_a_number_with_two_values_acts_as_levels():
    rng, dose = np.random.default_rng(0), np.tile([1.0, 2.0], 32)
    cohort = cohort_of(pd.DataFrame({"y": dose + rng.normal(size=len(dose)), "dose": dose}), "y", ["dose"])
    sources = draw_permutations(cohort, WHOLE, "observed", 30, 0)
    assert (dose[sources] == dose).all()
    assert np.mean(sources != np.arange(len(dose))) > 0.9


def test_a_preserved_covariate_keeps_its_tie_to_the_target_for_combat_alone():
    rng = np.random.default_rng(0)
    target, site = rng.normal(size=120), np.arange(120) % 2
    people = pd.DataFrame({"y": target, "site": site.astype(str), "x": target + 0.8 * rng.normal(size=120)})
    both = cohort_of(people, "y", ["site", "x"])
    cohort = both.with_roles(preserve=both.confounds[1:]).with_confounds([0])
    features, plan = rng.normal(size=(120, 10)), make_plan(cohort, DesignOptions(folds=2))

    def tie(strategy):
        sources = cross_predict(features, cohort, plan, strategy, permutations=30).nulls["observed"].sources
        return np.mean(
            [pearson(row, people["x"].to_numpy()[plan.tested("observed")]) for row in target[sources]]
        )

    assert tie("combat") == pytest.approx(pearson(target, people["x"]), abs=0.05)
    assert abs(tie("images-only")) < 0.1


def tied_to_sites():
    rng = np.random.default_rng(0)
    site = np.arange(120) % 6
    is_patient = 0.47 * (site - 2.5) + 0.6 * rng.normal(size=120) > 0
    people = pd.DataFrame({"y": np.where(is_patient, "patient", "control"), "site": list("ABCDEF") * 20})
    return people.rename("sub-{:03d}".format), is_patient, rng.normal(size=(120, 60))


def test_an_adjustment_on_controls_is_tested_against_what_its_own_marks_achieve():
    people, is_patient, noise = tied_to_sites()
    cohort = cohort_of(people, "y", ["site"]).with_roles(adjust_on=~is_patient)
    options = {"strategies": ["adjusted-train"], "permutations": 40, "folds": 3}
    results = analyse(noise, cohort, **options)
    auc, nulls = (table.query("metric == 'auc'") for table in (results.metrics, results.nulls))
    assert nulls["value"].mean() > 0.55
    assert auc["p_value"].item() > 0.05

    features = pd.DataFrame(noise + 0.5 * is_patient[:, None], people.index).add_prefix("f")
    named = {"target": "y", "positive_class": "patient", "confounds": ["site"], "adjust_on": "y == 'control'"}
    results = run_analysis(participants=people, features=features, nprocs=1, quiet=True, **named, **options)
    assert results.findings.query("question == 'signal'")["verdict"].item() == "yes"
    np.testing.assert_allclose(results.nulls["value"], analyse(features, cohort, **options).nulls["value"])


def test_features_that_were_adjusted_on_the_test_subjects_class_cannot_be_tested():
    people, is_patient, noise = tied_to_sites()
    cohort = cohort_of(people, "y", ["site"]).with_roles(adjust_on=~is_patient)
    earlier = EarlierAdjustment.fit(cohort.confounds, np.flatnonzero(~is_patient), 1, True, [noise])
    features = replace(as_features(earlier.residuals(noise, slice(None)), cohort), adjustment=earlier)
    with pytest.raises(InputError, match="adjusted on test subjects who were chosen by 'y'"):
        cross_predict(features, cohort, make_plan(cohort, DesignOptions(folds=2)), permutations=20)


def test_permuted_models_that_lean_on_several_continuous_confounds_do_not_make_noise_a_signal():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("yab"))
    cause = 0.5 * (people["a"] + people["b"]).to_numpy()
    cohort = cohort_of(people.assign(y=people["y"] + cause), "y", ["a", "b"])
    plan = make_plan(cohort, DesignOptions(folds=2))
    found = cross_predict(rng.normal(size=(200, 6)), cohort, plan, permutations=20)
    leaning = replace(found.nulls["observed"], predicted=np.tile(cause[plan.tested("observed")], (19, 1)))
    results = evaluate([replace(found, nulls={"observed": leaning})])
    score, nulls = (table.query("metric == 'population_mse'") for table in (results.metrics, results.nulls))
    assert score["value"].item() < nulls["value"].min()
    assert score["p_value"].item() == score["p_adjusted"].item() == 1
    assert results.findings.query("question == 'signal'")["verdict"].item() == "unclear"
