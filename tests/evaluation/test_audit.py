"""The audit and the reliance test. The data are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from support.toy import cohort_of, levels, simulate

from nipype_confound.data.cohort import Population, Variable
from nipype_confound.evaluation import audit as auditing
from nipype_confound.evaluation.association import Form, association, explaining_reliability, reliance
from nipype_confound.evaluation.findings import about_a_candidate, worded_audit


def audit(cohort, features, seed):
    return worded_audit(auditing.audit(cohort, features, seed), cohort)


def test_the_audit_doubts_a_variable_that_only_follows_a_confound():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=300)
    target, follower = (
        Variable("y", site + rng.normal(size=300)),
        Variable("motion", site + 0.5 * rng.normal(size=300)),
    )
    features = np.outer(site, rng.normal(size=20)) + rng.normal(size=(300, 20))
    verdicts = audit(cohort_of(target, levels("site", site), follower), features, 0)["verdict"]
    assert verdicts[0].startswith("site is a confound")
    assert "cannot be told apart from that of the other variables" in verdicts[1]


def test_the_association_is_the_adjusted_partial_r2():
    rng = np.random.default_rng(0)
    given_, tested = rng.normal(size=(2, 60, 2))
    outcome = given_[:, 0] + tested[:, 0] + rng.normal(size=60)
    designs = [np.column_stack([np.ones(60), *parts]) for parts in ([given_], [given_, tested])]
    without, with_ = (np.linalg.lstsq(design, outcome)[1][0] / (60 - design.shape[1]) for design in designs)
    found = association(outcome[:, None], [Form(tested, given_)], np.arange(60), 0)
    assert (found.partial_r2, found.p_value) == pytest.approx((1 - with_ / without, 1 / 500))


def test_reliance_ignores_what_the_target_explains():
    p_values = []
    for seed in range(100):
        cohort, _ = simulate(seed)
        honest = np.tanh(cohort.target.values / 6 - 3.5) + 0.2 * np.random.default_rng([seed, 1]).normal(
            size=80
        )
        p_values.append(reliance(cohort, honest, seed)["site"].p_value)
    assert np.sum(np.array(p_values) <= 0.05) <= 12
    assert reliance(cohort, honest + 0.4 * cohort.confounds[0].values, 0)["site"].p_value < 0.01


def test_the_audit_needs_both_an_effect_on_the_features_and_a_biased_sample():
    rng = np.random.default_rng(0)
    site, sex, hand = rng.integers(2, size=(3, 300))
    target = Variable("y", site + hand + rng.normal(size=300))
    features = np.column_stack([site, sex, target.values]) @ rng.normal(size=(3, 20)) + rng.normal(
        size=(300, 20)
    )
    cohort = cohort_of(target, levels("site", site), levels("sex", sex), levels("hand", hand))
    table = audit(cohort, np.column_stack([features, np.ones(300)]), 0).set_index("variable")
    assert table["is_confound"]["site"]
    assert not table["is_confound"]["sex"]
    assert (table["features_p_value"][["site", "sex"]] < 0.01).all()
    assert table["target_r"]["hand"] == pytest.approx(np.corrcoef(hand, target.values)[0, 1], abs=0.02)

    alike = replace(cohort, population=Population(cohort.target, cohort.confounds))
    assert not audit(alike, features, 0)["is_confound"].any()
    unrelated = replace(
        cohort, population=Population(Variable("y", rng.permutation(target.values)), cohort.confounds)
    )
    assert audit(unrelated, features, 0)["is_confound"][0]


def test_the_audit_names_a_site_with_patients_only():
    site = np.repeat([0, 1, 2], 40)
    target = Variable("group", 1.0 * ((site == 2) | (np.arange(120) % 2 == 0)), ("control", "patient"))
    row = audit(cohort_of(target, levels("site", site)), None, 0).iloc[0]
    assert row["gaps"] == "site C has no group control"
    assert row["overlap"] == pytest.approx(1 - 1 / 3 * 1 / 3)


@pytest.mark.parametrize("shape", ["inverted U", "sex x site"])
def test_a_curve_or_an_interaction_is_found(shape):
    rng = np.random.default_rng(0)
    age, (site, sex) = rng.uniform(-2, 2, 200), rng.integers(2, size=(2, 200))
    cause = 1 - age**2 if shape == "inverted U" else 2.0 * (site == sex)
    confounds = (
        [Variable("age", age)] if shape == "inverted U" else [levels("site", site), levels("sex", sex)]
    )
    cohort = cohort_of(Variable("y", cause + rng.normal(size=200)), *confounds)
    features = np.outer(cause, rng.normal(size=10)) + rng.normal(size=(200, 10))
    assert audit(cohort, features, 0)["is_confound"].all()
    assert all(test.p_value < 0.01 for test in reliance(cohort, cause + rng.normal(size=200), 0).values())


@pytest.mark.parametrize(
    ("n", "n_outcomes", "slope"), [(80, 1, 0.2), (200, 1, 0.6), (1200, 1, 0.1), (80, 20, 0.2)]
)
def test_the_interval_of_the_share_covers_it(n, n_outcomes, slope):
    covered, widths, truth = 0, [], slope**2 / (1 + slope**2)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        tested = rng.normal(size=(n, 1))
        found = association(
            slope * tested + rng.normal(size=(n, n_outcomes)), [Form(tested, tested[:, :0])], np.arange(n), 0
        )
        covered += found.low <= truth <= found.high
        widths.append(found.high - found.low)
    assert covered >= 52  # a 95% interval falls short of this once in 350 times
    assert np.mean(widths) < 0.25


def test_an_association_is_ruled_out_only_with_enough_subjects():
    def verdict(n):
        site = np.arange(n) % 2
        target = Variable("y", np.repeat(np.random.default_rng(0).normal(size=n // 2), 2))
        return about_a_candidate(next(audit(cohort_of(target, levels("site", site)), None, 0).itertuples()))

    assert (verdict(40).verdict, verdict(4000).verdict) == ("unclear", "no")
    assert verdict(40).high > 0.25


def test_a_candidate_must_stand_out_from_many():
    rng = np.random.default_rng(0)
    target, noise = rng.normal(size=100), rng.normal(size=(12, 100))
    noise -= np.outer(noise @ target, target) / (target @ target)
    weak = Variable("weak", noise[0] + 0.27 * target)
    idle = [Variable(f"idle {number}", values) for number, values in enumerate(noise[1:])]
    assert audit(cohort_of(Variable("y", target), weak), None, 0)["is_confound"].item()
    table = audit(cohort_of(Variable("y", target), weak, *idle), None, 0)
    assert not table["is_confound"].any()
    assert "with this many candidates" in table["verdict"][0]


def test_the_explaining_reliability_is_the_confounds_true_one():
    rng = np.random.default_rng(0)
    age, error, first, second = rng.normal(size=(4, 5000))
    measured, target, predicted = 0.8**0.5 * age + 0.2**0.5 * error, age + first, age + second
    cohort = cohort_of(Variable("y", target), Variable("age", measured))
    value, low, high = explaining_reliability(cohort, predicted, "age")
    r = np.corrcoef([target, predicted, measured])
    assert value == pytest.approx(r[0, 2] * r[1, 2] / r[0, 1], abs=1e-3)
    assert low < 0.8 < high < low + 0.1
    assert np.isnan(explaining_reliability(cohort, -predicted, "age")).all()
