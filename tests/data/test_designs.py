from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.toy import cohort_of, levels, simulate

from nipype_confound import InputError
from nipype_confound.data.cohort import Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan
from nipype_confound.numerics import pearson
from nipype_confound.options.table import DESIGN_NAMES, DesignOptions

seeds = st.integers(0, 1000)


def plan_of(cohort, seed=0, **options):
    return make_plan(cohort, DesignOptions(**options), seed)


def association(cohort, rows, confound=0):
    return pearson(cohort.target.values[rows], cohort.confounds[confound].values[rows])


@given(seeds, st.booleans())
def test_cross_validation_tests_everyone_once_in_even_folds(seed, classes):
    cohort, _ = simulate(seed, n=83, classes=classes)
    tests = [split.test for split in plan_of(cohort, seed).splits]
    assert sorted(np.concatenate(tests)) == list(range(83))
    assert np.ptp([len(rows) for rows in tests]) <= 1
    assert np.ptp([cohort.confounds[0].values[rows].sum() for rows in tests]) <= 1


@given(seeds)
def test_a_rare_class_is_in_every_training_set(seed):
    cohort, _ = simulate(seed, n=40, classes=True)
    rare = replace(cohort, target=replace(cohort.target, values=1.0 * (np.arange(40) < 5)))
    assert min(rare.target.values[split.train].sum() for split in plan_of(rare, seed, folds=2).splits) >= 2


@pytest.mark.parametrize("design", DESIGN_NAMES)
def test_no_design_divides_a_family_or_heeds_the_names_of_levels(design):
    cohort, _ = simulate(n=200, n_sites=3, families=True)
    site, age = cohort.confounds
    renamed = replace(cohort, confounds=(replace(site, values=2 - site.values), age))
    for split, again in zip(
        plan_of(cohort, design=design).splits, plan_of(renamed, design=design).splits, strict=True
    ):
        assert not set(cohort.groups[split.train]) & set(cohort.groups[split.test])
        np.testing.assert_array_equal(split.roles, again.roles)


@pytest.mark.parametrize("classes", [False, True])
def test_the_bias_experiment_keeps_the_marginals_and_reaches_the_bias(classes):
    cohort, _ = simulate(n=700, age=False, classes=classes)
    plan, site = plan_of(cohort, design="bias-experiment", train_size=100), cohort.confounds[0]
    population = np.unique(np.concatenate([split.test for split in plan.splits]))
    assert association(cohort, slice(None)) > 0.25
    assert abs(association(cohort, population)) <= 0.02
    assert [len(splits) for splits in plan.conditions.values()] == [8, 8]
    for split in plan.splits:
        assert len(split.train) == 100
        assert abs(association(cohort, split.train)) == pytest.approx(
            0.5 * (split.condition == "biased"), abs=0.04
        )
        for values in (cohort.target.values, site.values):
            assert abs(values[split.train].mean() - values[population].mean()) < 0.2 * values.std()
    assert "is 0.50 when biased" in str(plan.notes[0])


def test_a_bias_out_of_reach_is_reported():
    cohort, _ = simulate(n=300, age=False)
    assert "falls short of --bias 0.9" in str(plan_of(cohort, design="bias-experiment", bias=0.9).notes[0])


def test_decorrelated_test_sets_are_unrelated_to_every_confound():
    cohort, _ = simulate(n=400)
    plan = plan_of(cohort, decorrelate_test=True)
    tested = np.concatenate([split.test for split in plan.splits])
    assert len(tested) > 250
    assert max(abs(association(cohort, tested, confound)) for confound in (0, 1)) < 0.03
    assert {len(split.train) for split in plan.splits} == {360}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"folds": 100}, "100 folds need"),
        ({}, {"design": "bias-experiment", "train_size": 70}, "--train-size must be below"),
        ({}, {"train_size": 30}, "--train-size has no effect"),
        (
            {"roles": {"split_column": np.arange(80) < 40}},
            {"design": "cross-validation"},
            "--split-column belongs to",
        ),
        ({"roles": {"split_column": np.arange(80) < 2}}, {}, "2 training and 78 test"),
        ({"roles": {"split_column": np.arange(80) < 41}, "groups": np.arange(80) % 40}, {}, "divides groups"),
    ],
)
def test_an_impossible_design_is_refused(changes, options, message):
    with pytest.raises(InputError, match=message):
        plan_of(replace(simulate()[0], **changes), **options)


@given(seeds, st.booleans(), st.booleans(), st.booleans())
def test_shuffles_stay_within_levels_and_move_families_whole(seed, age, families, classes):
    cohort, _ = simulate(seed, age=age, families=families, classes=classes)
    plan, units = plan_of(cohort, folds=3), cohort.units
    shuffles = draw_permutations(cohort, plan, "observed", 6, seed)
    np.testing.assert_array_equal(shuffles[:2], draw_permutations(cohort, plan, "observed", 2, seed))
    for rows in shuffles:
        assert sorted(rows) == list(range(80))
        assert (rows != np.arange(80)).any()
        np.testing.assert_array_equal(cohort.confounds[0].values[rows], cohort.confounds[0].values)
        assert len(set(zip(units, units[rows], strict=True))) == units.max() + 1


def test_shuffles_keep_each_biased_sample_as_it_was_drawn():
    cohort, _ = simulate(n=400, age=False)
    plan = plan_of(cohort, design="bias-experiment")
    for rows in draw_permutations(cohort, plan, "biased", 5, 0):
        assert np.mean(rows != np.arange(400)) > 0.4
        for split in plan.conditions["biased"]:
            np.testing.assert_array_equal(split.roles[rows], split.roles)


def test_shuffles_keep_the_association_with_a_number_and_break_the_rest():
    rng = np.random.default_rng(0)
    age, own = rng.normal(size=(2, 300))
    cohort = cohort_of(Variable("y", 2 * age + own), Variable("age", age))
    shuffled = cohort.target.values[draw_permutations(cohort, plan_of(cohort), "observed", 50, 0)]
    assert np.mean([pearson(row, age) for row in shuffled]) == pytest.approx(
        association(cohort, slice(None)), abs=0.02
    )
    kept = np.mean([pearson(row - 2 * age, own) for row in shuffled])
    assert kept < 0.25  # about one in the size of a neighbourhood


def test_decorrelating_a_class_that_the_site_determines_is_refused():
    target = Variable("diagnosis", np.repeat([0.0, 1.0], 40), ("no", "yes"))
    with pytest.raises(InputError, match="finds no usable subset"):
        plan_of(cohort_of(target, levels("site", target.values)), decorrelate_test=True)


def test_a_target_with_one_value_in_training_is_refused():
    target = Variable("diagnosis", np.repeat([0.0, 1.0], 10), ("no", "yes"))
    with pytest.raises(InputError, match="'diagnosis' has only one value"):
        plan_of(cohort_of(target, levels("site", target.values)), design="leave-one-site-out")
