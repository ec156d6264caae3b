"""`evaluate`, from its function, its command and its interface."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from support.toy import frames, simulate

from nipype_confound import InputError, load_results, run_analysis, run_evaluation
from nipype_confound.api.saved import score_model
from nipype_confound.data.cohort import Variable
from nipype_confound.data.targets import as_target
from nipype_confound.interfaces import EvaluatePredictions
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.options.settings import Settings

PEOPLE, FEATURES = frames(*simulate(n=90, p=6, n_sites=3))
PEOPLE["dx"] = np.where(PEOPLE["y"] > PEOPLE["y"].median(), "patient", "control")
PEOPLE["stage"] = np.array(["low", "mid", "top"])[pd.qcut(PEOPLE["y"], 3, labels=False)]
QUICK = {"participants": PEOPLE, "confounds": ["site", "age"], "permutations": 0, "quiet": True, "nprocs": 1}
NOISE = np.random.default_rng(0).normal(size=(2, 90))
GUESSES = pd.DataFrame(
    {"<b>cnn": PEOPLE["y"] + 4 * (PEOPLE["site"] == "B") + 5 + NOISE[0], "noise": 22 + NOISE[1]}
)
KEYS = ["condition", "strategy", "metric"]


@pytest.mark.parametrize(
    ("target", "design"),
    [
        ("y", {"folds": 3}),
        ("y", {"design": "holdout"}),
        ("y", {"design": "bias-experiment", "samples": 1}),
        ("dx", {"design": "leave-one-site-out"}),
        ("stage", {"folds": 2}),
    ],
)
def test_our_own_predictions_file_gives_our_own_scores_exactly(tmp_path, target, design):
    strategies = ["images-only", "adjusted"] if design == {"folds": 3} else ["images-only"]
    ours = run_analysis(features=FEATURES, target=target, strategies=strategies, **design, **QUICK)
    write_tsv(ours.predictions, tmp_path / "predictions.tsv")
    again = run_evaluation(predictions=tmp_path / "predictions.tsv", target=target, **QUICK)
    expected = ours.metrics.set_index(KEYS)[["value", "low", "high", "difference"]]
    if design == {"design": "holdout"}:  # the run cut age into bins with the training subjects too
        expected = expected.drop(["balanced_mse", "difference_mse"], level="metric")
    found = again.metrics.set_index(KEYS).loc[expected.index, expected.columns]
    pd.testing.assert_series_equal(found["value"], expected["value"], check_exact=True)
    if "folds" in design:  # the same subjects get the same draws
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    if target == "dx":
        with pytest.raises(InputError, match="Pass --positive-class 'patient'"):
            run_evaluation(predictions=ours.predictions, target="dx", positive_class="control", **QUICK)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    PEOPLE.to_csv(folder / "people.csv")
    GUESSES.to_csv(folder / "guesses.csv")
    return folder


def options_in(folder):
    files = {"predictions": folder / "guesses.csv", "participants": folder / "people.csv"}
    choices = {"external": True, "correct_offset": True, "baseline": "<b>cnn", "permutations": 40}
    return {**files, "target": "y", "confounds": ["site"], **choices}


@pytest.fixture(scope="module")
def results(folder):
    return run_evaluation(out_dir=folder / "out", quiet=True, **options_in(folder))


def test_the_findings_are_those_that_were_built_in(results):
    verdicts = results.findings.groupby(["question", "strategy"])["verdict"].agg(set)
    assert verdicts["signal", "<b>cnn"] == verdicts["reliance", "<b>cnn"] == {"yes"}
    assert verdicts["signal", "noise"] == {"unclear"}
    assert verdicts["remedy", "<b>cnn-offset-corrected"] == verdicts["miscalibration", "<b>cnn"] == {"yes"}
    errors = results.metrics.query("metric == 'mse'").set_index("strategy")
    plain = GUESSES.sub(PEOPLE["y"], axis=0).pow(2).mean()
    assert errors["difference"]["noise"] == pytest.approx(plain["noise"] - plain["<b>cnn"])


def test_the_report_speaks_of_models_and_of_no_refitting(results, folder):
    page = (folder / "out" / "report.html").read_text()
    assert "no model was refitted" in page and "cross-fitted" in page and "&lt;b&gt;cnn" in page
    assert not [word for word in ("<b>cnn", "images-only", "Gaussian process") if word in page]
    assert (folder / "out" / "figures" / "calibration.svg").exists()
    assert "too high on average" in page


def test_the_interface_gives_the_same_tables(results, folder, tmp_path):
    alone = load_results(EvaluatePredictions(**options_in(folder)).run(cwd=tmp_path).outputs.results_file)
    for name in results.table_names:
        pd.testing.assert_frame_equal(alone.table(name), results.table(name))


def test_a_cohort_from_one_site_is_scored_as_sampled():
    options = QUICK | {"confounds": ["site"], "query": "site == 'A'", "permutations": 20}
    results = run_evaluation(predictions=GUESSES[["<b>cnn"]], target="y", **options)
    values = results.metrics.set_index("metric")["value"]
    assert values["population_mse"] == pytest.approx(values["mse"], rel=0.02)
    assert "spread by √2" in results._repr_html_()


def test_a_saved_models_predictions_are_scored_in_its_own_terms():
    """The model's positive class is not the one that would be guessed, and its threshold is not 0.5."""
    target = as_target(Variable("dx", np.empty(0), ("patient", "control")))
    confounds = (Variable("site", np.empty(0), ("A", "B", "C")), Variable("absent", np.empty(0)))
    model = SimpleNamespace(strategy="weighted", target=target, confounds=confounds, threshold=0.3)
    is_control = (PEOPLE["dx"] == "control").to_numpy()
    table = pd.DataFrame({"participant_id": PEOPLE.index, "predicted": expit(is_control + NOISE[0] - 1)})
    settings = Settings.of("predict", {"participants": PEOPLE, "target": "dx"})
    results = score_model(table, model, settings, [])
    values = results.metrics.set_index("metric")["value"]
    assert values["auc"] == pytest.approx(roc_auc_score(is_control, table["predicted"]))
    assert values["sensitivity"] == pytest.approx(np.mean(table["predicted"][is_control] >= 0.3))
    assert (results.provenance["design"], list(results.reliance["confound"])) == ("external", ["site"])
