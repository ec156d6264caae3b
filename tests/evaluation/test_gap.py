"""The gap's line, who trains under --train-on, and the comparison of groups."""

from dataclasses import replace

import numpy as np
import pytest
from support.toy import FOR_SCORES, cohort_of, first_rows_train, fitter_of, levels, simulate

from nipype_confound.data.cohort import Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.data.splits import make_plan
from nipype_confound.errors import InputError
from nipype_confound.evaluation.brain_age import GapLine, compare_gaps, groups_of
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.learners import PlainFeatures
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import DesignOptions, ModelOptions


@pytest.mark.parametrize("name", FOR_SCORES)
def test_the_line_knows_nothing_of_the_test_subjects_ages(name):
    (cohort, features), split = simulate(), first_rows_train(80, 60)
    changed = replace(cohort.target, values=cohort.target.values + 50 * (np.arange(80) >= 60))
    one, other = (
        fitter_of(each, features, split, name).fit(gap=True).gap_line
        for each in (cohort, replace(cohort, target=changed))
    )
    assert one == other


def test_the_line_comes_from_held_out_predictions():
    """One neighbour repeats its training ages, so a line from its own fit would be flat."""
    from sklearn.neighbors import KNeighborsRegressor

    cohort, features = simulate(n=400, signal=0, age=False)
    noise, split = np.random.default_rng(1).normal(size=features.shape), first_rows_train(400, 300)
    parts, model = PlainFeatures(noise[:300], noise[300:]), KNeighborsRegressor(1)
    fitted = SplitFitter(
        cohort, split, STRATEGIES["images-only"].with_estimator(model), parts, ModelOptions(), 0
    ).fit(gap=True)
    assert fitted.gap_line.slope == pytest.approx(-1, abs=0.2)


def test_the_line_is_least_squares():
    ages, predicted = np.random.default_rng(0).normal(50, 10, (2, 30))
    line = GapLine.fit(ages, predicted)
    np.testing.assert_allclose([line.slope, line.intercept], np.polyfit(ages, predicted - ages, 1))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("design", ["cross-validation", "leave-one-site-out", "holdout"])
def test_nobody_is_predicted_by_a_model_that_knew_their_family(design, seed):
    cohort = simulate(seed, n=120, n_sites=4, families=True)[0]
    cohort = cohort.with_roles(train_on=np.random.default_rng(seed).random(120) < 0.6)
    plan = make_plan(
        cohort, DesignOptions(design=design, folds=4 if design == "cross-validation" else 10), seed
    )
    for split in plan.fitted(with_final=True):
        assert cohort.trainable[split.train].all()
        assert not set(cohort.groups[split.train]) & set(cohort.groups[split.test])
    times = np.bincount(np.concatenate([split.test for split in plan.splits]), minlength=120)
    if design == "holdout":
        np.testing.assert_array_equal(times, ~np.isin(cohort.groups, cohort.groups[plan.final.train]))
    else:
        assert (times == 1).all()
        np.testing.assert_array_equal(plan.final.train, np.flatnonzero(cohort.trainable))


def test_training_on_some_is_refused_where_it_cannot_work():
    cohort = simulate()[0]
    with pytest.raises(InputError, match="selects 3 subjects"):
        make_plan(cohort.with_roles(train_on=np.arange(80) < 3), DesignOptions(), 0)
    with pytest.raises(InputError, match="bias-experiment"):
        make_plan(cohort.with_roles(train_on=np.arange(80) < 40), DesignOptions(design="bias-experiment"), 0)


def study(seed, n=150, n_patients=50):
    """The patients are older, and the gap is curved in age."""
    rng, is_patient = np.random.default_rng(seed), np.arange(n) < n_patients
    age, families = rng.normal(45 + 15 * is_patient, 12), np.arange(n) // 2
    site = levels("site", rng.random(n) < 0.3 + 0.3 * is_patient)
    gap = ((age - 45) / 10) ** 2 + 2 * site.values + 2 * (rng.normal(size=n) + rng.normal(size=n)[families])
    return cohort_of(Variable("age", age), site, groups=families, roles={"train_on": ~is_patient}), gap


def test_the_difference_and_its_error_are_those_of_refitting_without_each_family():
    cohort, gap = study(0)
    design = np.column_stack(
        [~cohort.trainable, np.ones(150), design_of([cohort.target], 4), cohort.confounds[0].values]
    )
    whole, *without = (
        np.linalg.lstsq(design[rows], gap[rows])[0][0]
        for rows in (cohort.groups != out for out in range(-1, 75))
    )
    row = compare_gaps(cohort, groups_of(cohort), gap, gap).iloc[1]
    assert (row["group"], row["n"], row["difference"]) == ("others", 50, pytest.approx(whole))
    assert 1.99 < (row["high"] - whole) / np.linalg.norm(np.array(without) - whole) < 2.08  # a quantile of t


def test_groups_that_differ_only_in_age_and_site_seldom_differ_in_the_gap():
    p_values = [compare_gaps(c, groups_of(c), gap, gap)["p_value"][1] for c, gap in map(study, range(200))]
    assert 0.01 <= np.mean(np.array(p_values) < 0.05) <= 0.09


def test_there_is_no_verdict_on_a_tiny_group_or_one_that_is_a_site():
    cohort, gap = study(0)
    tiny = Variable("stage", np.r_[np.full(4, 2), np.full(6, -1), np.arange(140) % 2], ("a", "b", "c"))
    table = compare_gaps(cohort, tiny, gap, gap)
    assert list(table["n"]) == [70, 70, 4] and list(table["p_value"].notna()) == [False, True, False]
    site = cohort.confounds[0]
    assert compare_gaps(cohort, replace(site, name="scanner"), gap, gap)["p_value"].isna().all()
    assert compare_gaps(cohort, site, gap, gap)["p_value"][1] < 0.05


def test_effect_sizes_are_those_of_least_squares():
    cohort, gap = study(0)
    given = np.column_stack([np.ones(150), design_of([cohort.target], 4), cohort.confounds[0].values])
    design = np.column_stack([~cohort.trainable, given])
    coefficients, (squares,), *_ = np.linalg.lstsq(design, gap)
    row = compare_gaps(cohort, groups_of(cohort), gap, gap).iloc[1]
    assert row["effect_size"] == pytest.approx(coefficients[0] / np.sqrt(squares / (150 - 7)))

    score = 100 + 3 * gap + 20 * np.random.default_rng(1).normal(size=150)
    score[:10] = np.nan
    row = compare_gaps(cohort, Variable("score", score), gap, gap).iloc[0]
    both = np.column_stack([score, gap])[10:]
    x, y = (both - design[10:] @ np.linalg.lstsq(design[10:], both)[0]).T
    assert (row["group"], row["n"]) == ("score", 140)
    assert row["difference"] == pytest.approx(x @ y / (x @ x), rel=0.02)  # the spline's knots move a little
    assert row["effect_size"] == pytest.approx(np.corrcoef(x, y)[0, 1], rel=0.02)
    assert row["effect_low"] < row["effect_size"] < row["effect_high"] < 1
