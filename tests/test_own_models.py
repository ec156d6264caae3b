"""An estimator of the user's, and the brain-age gap, from the command to a saved model's predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support.toy import frames, simulate

from nipype_confound import InputError, load_results, predict, run_analysis, run_evaluation
from nipype_confound.cli import main
from nipype_confound.interfaces import WeightedGPR
from nipype_confound.interfaces.example import ExampleStudy
from nipype_confound.models.cross_predict import NOT_LINEAR
from nipype_confound.options.table import DEFAULT_STRATEGIES
from nipype_confound.report import html

PEOPLE, FEATURES = frames(*simulate(n=90))
PEOPLE["group"] = np.where(np.arange(90) % 3, "control", "patient")
CONTROLS = (PEOPLE["group"] == "control").to_numpy()
NEIGHBOURS = "sklearn.neighbors:KNeighborsRegressor"
QUICK = {"target": "y", "confounds": ["site", "age"], "permutations": 0, "folds": 3, "nprocs": 1}


def run(people=PEOPLE, **options):
    return run_analysis(participants=people, features=FEATURES, **{**QUICK, **options})


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(
        html, "write_report", lambda results, folder, *_, **__: (folder / "report.html").touch()
    )


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    PEOPLE.to_csv(folder / "people.csv")
    FEATURES.to_csv(folder / "features.csv")
    (folder / "a_users_models.py").write_text(
        "from sklearn.linear_model import Ridge\nfrom sklearn.pipeline import make_pipeline\n"
        "model = make_pipeline(Ridge(5))"
    )
    files = ["--participants", folder / "people.csv", "--features", folder / "features.csv"]
    options = "--target y --confounds site age --folds 3 --permutations 3 --nprocs 1 --gap --strategies"
    own = ["--estimator", f"{folder}/a_users_models.py:model", "--train-on", "group == 'control'"]
    command = ["run", folder / "out", *files, *own, *options.split(), "images-only", "adjusted"]
    assert main(list(map(str, command))) == 0
    return folder / "out"


@pytest.mark.parametrize("design", ["cross-validation", "holdout", "leave-one-site-out"])
def test_the_others_targets_move_no_score_of_a_model_trained_on_controls(design):
    options = {"train_on": "group == 'control'", "strategies": "images-only", "permutations": 5}
    options |= {"design": design} | ({} if design == "cross-validation" else {"folds": None})
    plain = run(**options)
    shifted = run(PEOPLE.assign(y=PEOPLE["y"] + 2 * ~CONTROLS), **options)
    columns = ["metric", "value", "low", "high"]
    pd.testing.assert_frame_equal(plain.metrics[columns], shifted.metrics[columns])
    pd.testing.assert_frame_equal(plain.baselines, shifted.baselines)
    assert (~plain.predictions["scored"]).sum() == 30


def test_a_test_set_of_patients_alone_is_refused():
    people = PEOPLE.assign(part=np.where(CONTROLS, "train", "test"))
    with pytest.raises(InputError, match="Put some of them in the test set"):
        run(people, train_on="group == 'control'", split_column="part", folds=None)


def test_evaluate_scores_the_same_subjects_as_the_run(out):
    people = {"participants": PEOPLE, "target": "y", "confounds": ["site", "age"]}
    again = run_evaluation(predictions=out / "group" / "predictions.tsv", **people, permutations=0)
    ours, theirs = (each.metrics.query("metric == 'mse'")["value"] for each in (load_results(out), again))
    np.testing.assert_allclose(ours, theirs)


def ridge_on(rows):
    return make_pipeline(StandardScaler(), Ridge(5)).fit(FEATURES[rows], PEOPLE["y"][rows])


def test_everyone_is_predicted_from_the_controls_of_other_folds(out):
    results = load_results(out)
    table = (
        results.predictions.query("strategy == 'images-only'").set_index("participant_id").loc[PEOPLE.index]
    )
    lines, patterns = results.fits.query("strategy == 'images-only'").set_index("split"), []
    for split, own in table.groupby("split"):
        model, line = ridge_on(train := CONTROLS & (table["split"] != split)), lines.loc[split]
        np.testing.assert_allclose(own["predicted"], model.predict(FEATURES.loc[own.index]))
        bias = line["gap_intercept"] + line["gap_slope"] * own["observed"]
        np.testing.assert_allclose(own["corrected_gap"], own["predicted"] - own["observed"] - bias)
        patterns.append(np.corrcoef(model.predict(FEATURES[train]), FEATURES[train].T)[0, 1:])
    found = results.maps["pattern_map"].sel(strategy="images-only").squeeze()
    np.testing.assert_allclose(found, np.mean(patterns, axis=0))
    mse = results.metrics.query("strategy == 'images-only' and metric == 'mse'")["value"].item()
    assert mse == pytest.approx((table["gap"][CONTROLS] ** 2).mean())
    assert list(table["scored"]) == list(CONTROLS)
    assert list(results.group_gaps["n"]) == [60, 30] * 2 and NOT_LINEAR not in results.warnings
    assert "Does the brain-age gap differ" in (out / "report.html").read_text()


def test_the_saved_model_is_of_the_controls_and_keeps_its_line(out):
    model = out / "models" / "images-only.nc"
    assert "gap" not in predict(model, features=FEATURES)
    table = predict(model, features=FEATURES, participants=PEOPLE, gap=True)
    np.testing.assert_allclose(table["predicted"], ridge_on(CONTROLS).predict(FEATURES))
    np.testing.assert_allclose(table["gap"], table["predicted"] - PEOPLE["y"].to_numpy())
    line = np.polyfit(PEOPLE["y"], table["gap"] - table["corrected_gap"], 2)
    assert abs(line[0]) < 1e-9 and -1 < line[1] < -0.02


def test_a_saved_classifier_of_several_classes_repeats_the_run(tmp_path, no_report):
    people = PEOPLE.assign(
        y=pd.qcut(PEOPLE["y"], 3, ["a", "b", "c"]), split=np.where(CONTROLS, "train", "test")
    )
    names = ["images-confounds", "offset-corrected", "confounds-only"]
    results = run(
        people,
        estimator=LogisticRegression(),
        strategies=names,
        split_column="split",
        folds=None,
        out_dir=tmp_path,
    )
    for name, own in results.predictions.groupby("strategy"):
        again = predict(tmp_path / "models" / f"{name}.nc", features=FEATURES[~CONTROLS], participants=people)
        np.testing.assert_allclose(again["probability_b"], own["probability_b"])


def test_a_curved_model_that_cannot_be_saved_gives_its_results_and_two_warnings(tmp_path, no_report):
    estimator = make_pipeline(FunctionTransformer(lambda x: x**3), Ridge())
    results = run(estimator=estimator, strategies=["adjusted-train"], out_dir=tmp_path)
    assert len(results.predictions) == 90 and not list(tmp_path.glob("models/*"))
    assert NOT_LINEAR in results.warnings
    assert any("could not be saved (it holds a lambda" in warning for warning in results.warnings)


def test_the_interface_takes_a_short_name_and_the_gap():
    study = ExampleStudy()
    node = WeightedGPR(**study.files("features", "cohort", "splits"), estimator="ridge", gap=True)
    outputs = node.run(cwd=study.folder).outputs
    assert pd.read_csv(outputs.predictions_table, sep="\t")["corrected_gap"].notna().all()
    assert len(predict(outputs.model_files[0], images=study.images[:2])) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "forrest"}, "not one of ridge, svr, logistic, forest"),
        ({"estimator": "logistic"}, "is a classifier, but the target is a score"),
        ({"estimator": "sklearn.svm:SVM"}, "cannot be loaded. AttributeError"),
        ({"estimator": "absent.py:model"}, "there is no file"),
        ({"estimator": "math:pi"}, "gives a float"),
        ({"estimator": NEIGHBOURS, "strategies": "weighted"}, "takes no sample_weight"),
        ({"estimator": NEIGHBOURS, "truncate_weights": 0.9}, "--truncate-weights"),
        ({"gap": True, "target": "group"}, "--gap is for a score"),
        ({"gap": True, "design": "bias-experiment", "folds": None}, "--gap cannot be used"),
        ({"gap_by": "group"}, "needs --gap"),
    ],
)
def test_a_refusal_comes_before_any_work(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(out_dir=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_an_estimator_that_needs_many_columns_leaves_the_confounds_to_the_built_in_model():
    people, regions = frames(*simulate())
    options = {"target": "y", "confounds": "site", "permutations": 3, "folds": 2, "quiet": True, "nprocs": 1}
    options |= {"participants": people, "features": regions, "strategies": ["images-only", "confounds-only"]}
    own, built_in = (
        run_analysis(**options, estimator=make_pipeline(PCA(10), Ridge())),
        run_analysis(**options),
    )
    same = (own.predictions["predicted"] == built_in.predictions["predicted"]).groupby(
        own.predictions["strategy"]
    )
    assert same.all().to_dict() == {"images-only": False, "confounds-only": True}
    assert any("confounds-only is the built-in" in warning for warning in own.warnings)


@pytest.mark.parametrize("route", [{"nprocs": None}, {"plugin": "Linear"}])
def test_the_default_comparison_goes_on_without_weights_that_an_estimator_cannot_take(route):
    results = run(estimator=NEIGHBOURS, quiet=True, **route)
    assert set(results.metrics["strategy"]) == set(DEFAULT_STRATEGIES) - {"weighted"}
    assert results.findings.query("question == 'recommendation'")["about"].item() == "prior-corrected"
    assert "weighted is left out, because KNeighborsRegressor takes no sample_weight." in results.warnings
