"""Sensitivity to a hidden confound, against regressions that are shown it. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

from nipype_confound.analysis import analyse, cohort_of, evaluate
from nipype_confound.evaluation.outside import outside_predictions, plan_of
from nipype_confound.evaluation.sensitivity import (
    explaining_multiple,
    hidden_strength,
    readability,
    robustness_value,
    share_left,
)
from nipype_confound.plotting import plot_sensitivity
from nipype_confound.report.answers import sensitivity
from nipype_confound.report.methods_text import methods_paragraphs


def partial_r(first, second, *given):
    given = np.column_stack([np.ones(len(first)), *given])
    return np.corrcoef([v - LinearRegression().fit(given, v).predict(given) for v in (first, second)])[0, 1]


def study(n=400, tie=0.6, hidden=1.0, signal=0.0, effect=0.4):
    """The people, with a named confound and a hidden one as strong, and their features."""
    rng = np.random.default_rng(0)
    age, unknown, noise = rng.normal(size=(3, n))
    score = tie * age + 0.6 * hidden * unknown + noise
    causes = np.column_stack([effect * age, 0.4 * hidden * unknown, signal * score])
    features = np.repeat(causes, 10, axis=1) + rng.normal(size=(n, 30))
    return pd.DataFrame({"score": score, "age": age, "unknown": unknown}), features


def run(people, features, strategy="prior-corrected"):
    cohort = cohort_of(people, "score", ["age"])
    return analyse(features, cohort, strategies=[strategy], permutations=0, folds=3)


def from_elsewhere(people, predicted):
    cohort = cohort_of(people, "score", ["age"])
    rows = {"participant_id": cohort.subjects, "condition": "observed", "split": 0, "strategy": "model"}
    table = pd.DataFrame(rows | {"observed": people["score"], "predicted": predicted, "predicted_sd": np.nan})
    return evaluate(outside_predictions(table, cohort, plan_of(cohort, None, True), permutations=0))


def finding(results):
    (row,) = results.findings.query("question == 'sensitivity'").itertuples()
    return row


@pytest.mark.parametrize("multiple", [1, 2])
def test_the_bound_is_what_a_regression_on_the_hidden_confound_finds(multiple):
    named, hidden, *noise = np.linalg.qr(np.c_[np.ones(50), np.random.default_rng(0).normal(size=(50, 4))])[
        0
    ].T[1:]
    target = 0.5 * named + 0.5 * multiple**0.5 * hidden + noise[0]
    predicted = 0.4 * named + 0.4 * multiple**0.5 * hidden + noise[1]
    strength = partial_r(hidden, target, named) ** 2, partial_r(hidden, predicted, named, target) ** 2
    yardstick = partial_r(named, target) ** 2, partial_r(named, predicted, target) ** 2
    bound = hidden_strength(*yardstick, multiple)
    assert bound[0] == pytest.approx(strength[0])
    if multiple == 1:
        assert bound[1] == pytest.approx(strength[1])
        found = explaining_multiple(np.array([partial_r(target, predicted, named)]), *yardstick)
        assert found == pytest.approx([1])
    else:
        assert bound[1] == pytest.approx(strength[1], rel=0.15)
    predicted = predicted + 0.3 * target
    without, given = (
        LinearRegression().fit(np.column_stack([target, named, *also]), predicted).coef_[0]
        for also in ([], [hidden])
    )
    assert share_left(partial_r(target, predicted, named), *strength) == pytest.approx(given / without)


def test_a_confound_as_strong_as_the_robustness_value_leaves_nothing():
    r = np.array([0.1, 0.5, 0.9])
    assert share_left(r, robustness_value(r), robustness_value(r)) == pytest.approx(np.zeros(3), abs=1e-6)


def test_readability_is_the_true_share_and_copies_of_a_scan_do_not_raise_it():
    people, features = study(n=2000, hidden=0)
    ratio = 10 * 0.4**2 / 1.36  # the variance of age, given the score, is 1 / 1.36
    found = readability(cohort_of(people, "score", ["age"]), features).iloc[0]
    assert found["readable_r2"] == pytest.approx(ratio / (1 + ratio), abs=3 * found["readable_r2_error"])
    assert found["readable_r2_error"] < 0.02
    copies, noise = np.repeat(np.arange(100), 3), np.random.default_rng(1).normal(size=(100, 500))
    cohort = cohort_of(people.iloc[copies].reset_index(), "score", ["age"], groups="index")
    assert readability(cohort, noise[copies])["readable_r2"].item() < 0.05


@pytest.mark.parametrize("strategy", ["prior-corrected", "adjusted-train"])
def test_a_correction_for_the_named_confound_does_not_fool_the_yardstick(strategy):
    row = finding(results := run(*study(), strategy))
    assert results.sensitivity["partial_r_low"].item() > 0.1
    assert (row.about, row.verdict != "yes") == (strategy, True) and 0.4 < row.estimate < 1.3


def test_a_real_signal_survives_and_is_told_in_words_and_a_figure():
    people, features = study(signal=0.4)
    row = finding(results := run(people, features))
    assert row.verdict == "yes" and row.low > 1
    predicted = results.predictions.set_index("participant_id")["predicted"][results.cohort.subjects]
    expected = partial_r(people["score"], predicted.to_numpy(), people["age"])
    assert results.sensitivity["partial_r"].item() == pytest.approx(expected, abs=0.01)
    assert "times as strong as age, the strongest named" in " ".join(sensitivity(results).answer)
    assert "Cinelli and Hazlett, 2020" in " ".join(methods_paragraphs(results))
    (marks,) = plot_sensitivity(results, ax=Figure().subplots()).lines
    share = results.sensitivity["target_r2"].item()
    assert marks.get_xdata()[0] == pytest.approx(share / (1 - share))


@pytest.mark.parametrize("weak", [{"tie": 0}, {"effect": 0}])
def test_a_confound_that_misses_the_target_or_the_features_is_no_yardstick(weak):
    row = finding(results := run(*study(**weak), "images-only"))
    assert (row.verdict, row.reason) == ("not estimable", "weak yardstick")
    assert "too weak to compare it with" in sensitivity(results).answer[-1]


def test_predictions_from_elsewhere_are_a_yardstick_only_if_they_lean_on_the_confound():
    people, features = study(n=2000)
    plain = from_elsewhere(people, features.sum(axis=1))
    assert plain.sensitivity["measured_in"].item() == "predictions"
    assert finding(plain).estimate == pytest.approx(1, abs=0.25)
    corrected = finding(from_elsewhere(people, features[:, 10:].sum(axis=1)))
    assert (corrected.verdict, corrected.reason) == ("unclear", "worst case")
    assert finding(from_elsewhere(people, -features.sum(axis=1))).reason == "no signal"
    assert finding(from_elsewhere(people, people["age"])).reason == "nothing left"
