"""Tables of predictions as users save them, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from support.files import reasons

from nipype_confound import InputError
from nipype_confound.io.outside.reading import read_outside
from nipype_confound.options.table import OutsideOptions, ParticipantOptions

N, RNG = 45, np.random.default_rng(0)
IDS = pd.Index([f"sub-{number:02d}" for number in range(N)], name="participant_id")
PEOPLE = pd.DataFrame(
    {
        "age": RNG.uniform(20, 80, N).round(2),
        "dx": RNG.permutation(np.resize(["control", "patient"], N)),
        "stage": RNG.permutation(np.resize(["AD", "CN", "MCI"], N)),
        "site": np.resize(["A", "B", "C"], N),
        "family": np.arange(N) // 3,
    },
    IDS,
)
AGE = PEOPLE["age"].to_numpy()
GUESS, OTHER = AGE + 8 * RNG.normal(size=(2, N))
IS_PATIENT = 1 * (PEOPLE["dx"] == "patient").to_numpy()
CHANCE = expit(IS_PATIENT + RNG.normal(size=N))
THREE = softmax(RNG.normal(size=(N, 3)), axis=1)
FOLDS = np.arange(N) % 5


def read(columns, target="age", **options):
    table = pd.DataFrame(columns, IDS) if isinstance(columns, dict) else columns
    values = {"predictions": table, "participants": PEOPLE, "target": target, "confounds": ["site"]} | options
    return read_outside(OutsideOptions.pick(values), ParticipantOptions.pick(values))


def models(outside, column="predicted"):
    rows = outside.predictions.sort_values("participant_id").groupby("strategy")
    return {name: own[column].to_numpy() for name, own in rows}


def test_only_the_predictions_are_scored_among_what_a_script_saves():
    beside = {"age": AGE, "y_true": AGE, "site": PEOPLE["site"], "cnn_sd": OTHER, "gap": GUESS - AGE}
    outside = read(
        {"cnn": GUESS, "scanner_notes": "fine", "fold": FOLDS, "svr": OTHER, **beside}, groups="none"
    )
    np.testing.assert_equal(models(outside), {"cnn": GUESS, "svr": OTHER})
    assert (outside.baseline, outside.plan.design, outside.cohort.warnings) == ("cnn", "cross-validation", ())
    assert [split.test.tolist() for split in outside.plan.splits] == [list(range(k, N, 5)) for k in range(5)]
    assert any("not scored" in note and "gap" in note for note in outside.cohort.notes)


@pytest.mark.parametrize(
    "saving",
    [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "encoding": "utf-8-sig", "lineterminator": "\r\n"}],
)
def test_a_file_gives_every_bit_whatever_its_order_and_spelling(tmp_path, saving):
    files = [f"{subject}_T1w.nii.gz" for subject in IDS]
    table = pd.DataFrame({"file": files, "cnn": GUESS, "svr": OTHER}).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "predictions.csv", **saving)
    np.testing.assert_equal(models(read(tmp_path / "predictions.csv")), {"cnn": GUESS, "svr": OTHER})


def test_one_table_may_hold_the_subjects_too():
    table = PEOPLE.assign(predicted_age=GUESS, iq=OTHER)
    np.testing.assert_equal(models(read(table, participants=None)), {"predicted_age": GUESS})
    with pytest.raises(InputError, match="Name the predictions with --prediction-columns"):
        read(table.rename(columns={"predicted_age": "cnn"}), participants=None)


def test_a_lone_column_named_as_the_target_is_the_prediction():
    np.testing.assert_equal(models(read({"age": GUESS})), {"age": GUESS})


def test_subjects_who_lack_a_prediction_or_were_trained_on_are_left_out_for_every_model():
    roles = np.where(np.arange(N) < 5, "train", "test")
    outside = read({"cnn": GUESS, "svr": np.where(np.arange(N) == 9, np.nan, OTHER), "split": roles})
    assert reasons(outside.cohort)["sub-09"] == "no prediction in 'svr'"
    assert "trained on" in reasons(outside.cohort)["sub-04"]
    np.testing.assert_equal(models(outside)["cnn"], np.delete(GUESS, [0, 1, 2, 3, 4, 9]))


@pytest.mark.parametrize(
    ("columns", "options", "design", "n_splits"),
    [
        ({}, {}, "cross-validation", 1),
        ({}, {"external": True}, "external", 1),
        ({}, {"fold_column": "site"}, "leave-one-site-out", 3),
        ({"part": [f"Fold{k}" for k in FOLDS]}, {"fold_column": "part"}, "cross-validation", 5),
        ({"fold": FOLDS}, {"fold_column": "none", "external": True}, "external", 1),
    ],
)
def test_the_design_follows_from_the_folds(columns, options, design, n_splits):
    plan = read({"cnn": GUESS, **columns}, groups="none", **options).plan
    assert (plan.design, len(plan.splits)) == (design, n_splits)


@pytest.mark.parametrize(
    ("columns", "name"),
    [
        ({"cnn": CHANCE}, "cnn"),
        ({"cnn_0": CHANCE}, "cnn_0"),
        ({"p_control": 1 - CHANCE}, "p_control"),
        ({"cnn_prob_control": 1 - CHANCE, "cnn_prob_patient": CHANCE}, "cnn"),
        ({"predicted": CHANCE, "predicted_class": np.where(CHANCE > 0.5, "patient", "control")}, "predicted"),
    ],
)
def test_two_classes_get_the_probability_of_the_positive_one(columns, name):
    np.testing.assert_allclose(models(read(columns, "dx"))[name], CHANCE)


def test_several_classes_are_found_by_name_in_any_order():
    columns = {
        f"{model}_{level}": THREE[:, i] for model in "ab" for i, level in enumerate(["mci", "AD", "cn"])
    }
    outside = read(columns, "stage", prediction_columns=["b"])
    np.testing.assert_equal(models(outside, "probability_MCI"), {"b": THREE[:, 0]})
    np.testing.assert_equal(models(outside, "probability_CN"), {"b": THREE[:, 2]})


@pytest.mark.parametrize(
    ("columns", "target", "options", "message"),
    [
        ({"cnn": AGE}, "age", {}, "'cnn' is a copy of the target"),
        ({"age": AGE}, "age", {}, "copy of the target"),
        ({"y_true": AGE}, "age", {}, "copy of the target"),
        ({"svr": GUESS, "cnn": 12 * AGE + 3}, "age", {}, "'cnn' is a copy"),
        ({"cnn": AGE.round()}, "age", {}, "copy of the target"),
        ({"cnn": np.log(AGE)}, "age", {}, "copy of the target"),
        ({"cnn": IS_PATIENT}, "dx", {}, "copy of the target"),
        ({"cnn": 0.1 + 0.8 * IS_PATIENT}, "dx", {}, "copy of the target"),
        ({"cnn": 1 * (CHANCE > 0.5)}, "dx", {}, "holds labels.*probability of 'patient'"),
        ({"cnn": CHANCE > 0.5}, "dx", {}, "holds labels"),
        ({"cnn": np.where(CHANCE > 0.5, "patient", "control")}, "dx", {}, "holds labels"),
        ({"cnn": THREE.argmax(axis=1)}, "stage", {}, "holds labels.*for each class"),
        ({"cnn": 100 * CHANCE}, "dx", {}, "divide them by 100"),
        ({"cnn": 4 * CHANCE - 2}, "dx", {}, "log odds"),
        ({"prob_0": 1 - CHANCE, "prob_1": CHANCE}, "dx", {}, "which is the probability of 'patient'"),
        (
            {f"p_{c}": p for c, p in zip(["AD", "CN", "MCI"], THREE.T, strict=True)},
            "stage",
            {"query": "stage != 'MCI'"},
            "only those two classes",
        ),
        ({"p_AD": THREE[:, 0], "p_CN": THREE[:, 1]}, "stage", {}, "none for 'MCI'"),
        ({"p_AD": THREE[:, 0], "p_CN": THREE[:, 1], "p_MCI": CHANCE}, "stage", {}, "add up to 1"),
        ({"cnn": [f"{value:.1f} y" for value in GUESS]}, "age", {}, "not a number"),
        ({"cnn": np.r_[-999, GUESS[1:]]}, "age", {}, "--na-values -999"),
        ({"cnn": GUESS}, "age", {"prediction_columns": ["cnm"]}, "Nearest: cnn"),
        ({"cnn": GUESS}, "age", {"baseline": "svr"}, "no model is named 'svr'"),
        ({"cnn": GUESS, "fold": FOLDS}, "age", {"external": True}, "has 5 folds, and --external"),
        ({"cnn": GUESS}, "age", {"query": "age < 35", "correct_offset": True}, "needs 20 independent"),
        ({f"roi_{k}": GUESS + k for k in range(41)}, "age", {}, "up to 40 models"),
        (pd.DataFrame({"cnn": np.r_[GUESS, OTHER]}, IDS.append(IDS)), "age", {}, "2 rows for 'sub-00'"),
    ],
)
def test_what_is_no_prediction_is_refused(columns, target, options, message):
    with pytest.raises(InputError, match=message):
        read(columns, target, **options)


@pytest.mark.parametrize(
    ("columns", "options", "warning"),
    [
        ({"cnn": AGE + (GUESS - AGE) / 10}, {}, "almost perfectly"),
        ({"cnn": (GUESS - 50) / 17}, {}, "same units"),
        ({"cnn": 1 - CHANCE}, {"target": "dx"}, "pass that as --positive-class"),
        ({"cnn": GUESS, "true_age": AGE + 30 * (np.arange(len(AGE)) == 0)}, {}, "IDs mean the same people"),
    ],
)
def test_what_is_doubtful_gets_a_warning(columns, options, warning):
    assert [text for text in read(columns, **options).cohort.warnings if warning in text]


def test_folds_that_part_a_family_are_refused():
    with pytest.raises(InputError, match="from their own group"):
        read({"cnn": GUESS, "fold": FOLDS}, groups="family")
    assert read({"cnn": GUESS, "fold": FOLDS}, groups="none").cohort.groups is None


def test_true_values_that_show_a_wrong_join_are_refused():
    with pytest.raises(InputError, match="IDs mean the same people"):
        read({"cnn": GUESS, "true_age": AGE[::-1]})
