"""`run_analysis` and the commands, as a user calls them."""

import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support.toy import first_rows_train, fitter_of, frames, simulate

from nipype_confound import InputError, load_results, run_analysis, run_audit, run_power, simulate_cohort
from nipype_confound.cli import main
from nipype_confound.models.strategies import STRATEGIES

QUICK = {
    "target": "y",
    "confounds": ["site", "age"],
    "strategies": ["images-only"],
    "permutations": 0,
    "nprocs": 1,
}


def run(participants, features, **options):
    return run_analysis(participants=participants, features=features, **{**QUICK, **options})


def with_split(participants, n_train=60):
    return participants.assign(split=np.where(np.arange(len(participants)) < n_train, "train", "test"))


@pytest.mark.slow
def test_the_demo_finds_the_planted_effect_and_stores_what_it_shows(tmp_path, capsys):
    out = tmp_path / "demo"
    assert (
        main(["demo", str(out), "--strategies", "images-only", "offset-corrected", "--permutations", "20"])
        == 0
    )
    assert "simulated" in capsys.readouterr().out.lower()
    effect = nib.load(out / "sourcedata" / "simulated" / "planted_effect.nii.gz").get_fdata()
    for kind in ("weight", "pattern"):
        found = nib.load(out / "group" / f"images-only_observed_{kind}.nii.gz").get_fdata()
        assert np.mean(effect.ravel()[np.argsort(-found.ravel())[:100]] > 0.1 * effect.max()) > 0.9

    results = load_results(out)
    assert results.audit["is_confound"].all()
    assert results.reliance.set_index("strategy")["p_value"]["images-only"] < 0.01
    assert (
        results.metrics.query("strategy == 'offset-corrected' and metric == 'population_mse'")[
            "difference_high"
        ].item()
        < 0
    )
    for name in ("metrics", "predictions", "fits", "weights", "splits", "balance"):
        pd.testing.assert_frame_equal(
            pd.read_csv(out / "group" / f"{name}.tsv", sep="\t"), results.table(name), check_dtype=False
        )
    row = results.predictions.iloc[-1]
    with xr.open_dataset(out / "group" / "results.nc") as dataset:
        for view in (dataset, results.dataset):
            place = {
                "condition": "observed",
                "split": row["split"],
                "strategy": row["strategy"],
                "subject": row["participant_id"],
            }
            assert view["predicted"].sel(place).item() == row["predicted"]


def test_results_do_not_depend_on_row_order_jobs_or_a_repeated_confound():
    participants, features = frames(*simulate())
    options = {"strategies": ["weighted", "adjusted"], "permutations": 140, "folds": 3}
    expected = run(participants, features, **options)
    twice = participants.assign(months=12 * participants["age"], centre=participants["site"] + "x")[::-1]
    found = run(
        twice,
        features.sample(frac=1, random_state=0),
        **options,
        nprocs=2,
        confounds=["site", "age", "months", "centre"],
    )
    for name in ("metrics", "nulls", "predictions", "splits"):
        pd.testing.assert_frame_equal(found.table(name), expected.table(name))
    assert "'months' repeats 'age' and was dropped." in found.provenance["notes"]


def test_maps_are_the_primal_weights_and_each_features_correlation_with_the_score():
    cohort, values = simulate(p=100)
    participants, features = frames(cohort, values)
    results = run(with_split(participants), features, split_column="split")
    maps = results.dataset.sel(condition="observed", strategy="images-only")
    scores = StandardScaler().fit(values[:60]).transform(values) @ maps["weight_map"].values
    predicted = fitter_of(cohort, values, first_rows_train(80, 60), "images-only").fit().predicted
    assert np.ptp(predicted - scores[60:]) < 1e-6
    np.testing.assert_allclose(maps["pattern_map"], np.corrcoef(scores[:60], values[:60].T)[0, 1:], atol=1e-8)
    assert list(maps["feature"].values) == list(features.columns)


@pytest.mark.parametrize(
    "design",
    [
        {"folds": 3, "decorrelate_test": True},
        {"design": "leave-one-site-out"},
        {"design": "bias-experiment", "samples": 1},
    ],
)
@pytest.mark.slow
def test_two_classes_work_in_every_design_and_strategy(design):
    participants, features = frames(*simulate(n=180, n_sites=3, classes=True))
    results = run(participants, features, strategies=list(STRATEGIES), permutations=2, draws=10, **design)
    assert results.predictions["predicted"].between(0, 1).all()
    aucs = results.metrics.query("metric == 'population_auc'").groupby("strategy")["value"].min()
    assert len(aucs) == len(STRATEGIES)
    assert (aucs.drop("confounds-only") > 0.7).all()
    assert results.metrics["p_value"].notna().all()


@pytest.mark.parametrize("classes", [False, True])
def test_a_target_that_the_site_determines_gets_no_population_score(tmp_path, classes):
    participants, features = frames(*simulate(n_sites=4))
    participants["y"] = participants["site"].map(
        {"A": 0, "B": 1, "C": 0, "D": 1} if classes else {"A": 1.5, "B": 2.5, "C": 4.5, "D": 7.5}
    )
    results = run(
        participants,
        features,
        confounds=["site"],
        design="leave-one-site-out",
        out_dir=tmp_path / "out",
        strategies=["images-only", "weighted"],
        permutations=5,
    )
    assert not results.metrics["metric"].str.startswith("population").any()
    assert results.reliance.empty
    assert "No score for the population can be trusted" in repr(results)


def test_warnings_name_an_unseen_level_a_far_value_an_empty_cell_and_inert_weights():
    participants, features = frames(*simulate(p=3000))
    participants.loc["sub-079", "site"], features.loc["sub-070", "region_5"] = "Lone", 500
    strategies = ["images-only", "adjusted-train", "weighted"]
    warnings = "\n".join(
        run(
            with_split(participants), features, split_column="split", strategies=strategies, outliers="keep"
        ).warnings
    )
    assert (
        "adjusted-train cannot learn the effect of a level that is tested but absent from training: site Lone"
        in warnings
    )
    assert "region_5 in sub-070" in warnings
    assert "no test subject" in warnings
    assert "weights are inert in 1 of 1" in warnings


def test_a_scikit_learn_regressor_stands_in_for_the_gp():
    participants, features = frames(*simulate())
    strategies = ["weighted", "offset-corrected", "confounds-only"]
    results = run(
        with_split(participants),
        features,
        split_column="split",
        strategies=strategies,
        estimator=Ridge(5),
        permutations=5,
    )
    scaled = StandardScaler().fit(features[:60]).transform(features)
    expected = (
        Ridge(5).fit(scaled[:60], participants["y"][:60], results.weights["weight"]).predict(scaled[60:])
    )
    np.testing.assert_allclose(results.predictions.query("strategy == 'weighted'")["predicted"], expected)
    assert results.metrics.query("strategy == 'weighted' and metric == 'mse'")[
        "p_value"
    ].item() == pytest.approx(0.2)
    assert results.provenance["options"]["estimator"] == "Ridge(alpha=5)"


@pytest.mark.parametrize("estimator", [LogisticRegression(), SVC()])
def test_a_scikit_learn_classifier_gives_probabilities(estimator):
    results = run(
        *frames(*simulate(classes=True)),
        estimator=estimator,
        strategies=["images-only", "matched"],
        folds=3,
        draws=10,
    )
    assert results.predictions["predicted"].between(0, 1).all()
    assert (results.metrics.query("metric == 'auc'")["low"] > 0.5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": KNeighborsRegressor(), "strategies": ["weighted"]}, "takes no sample_weight"),
        ({"estimator": LogisticRegression()}, "is a classifier, but the target is a score"),
        ({"strategies": ["matched"]}, "needs a target of two classes"),
        ({"strategies": ["combat"], "confounds": ["age"]}, "which confound is the site"),
        ({"strategies": ["wieghted"]}, "'wieghted' is not one of"),
        ({"permutation": 5}, "no option 'permutation'. Nearest: permutations"),
        ({"score_range": (0, 10)}, "outside --score-range"),
        ({"confounds": ["sight"]}, "site"),
        ({"confounds": []}, "--confounds is required"),
    ],
)
def test_a_refusal_comes_before_any_work(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run(*frames(*simulate()), out_dir=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_audit_and_power_need_no_model():
    participants, features = frames(*simulate(n=200, classes=True))
    common = {"participants": participants, "target": "y", "confounds": ["site", "age"], "nprocs": 1}
    assert "is a confound if it affects the features" in run_audit(**common).audit["verdict"][0]
    ranked = run_power(**common, features=features, draws=10)
    assert sorted(ranked.confounding_power["confound"]) == ["age", "site"]
    assert ranked.metrics.empty


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("run --help", 0, "--strategies"),
        ("run out --target y --confounds c --bias 3", 2, "--bias must be a number from -1 to 1"),
    ],
)
def test_help_and_a_refused_option_import_nothing_heavy(arguments, status, text):
    command = [sys.executable, "-X", "importtime", "-m", "nipype_confound", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, text in done.stdout + done.stderr) == (status, True)
    assert "numpy" not in done.stderr
    assert "Traceback" not in done.stderr


def test_the_default_memory_budget_stays_within_a_slurm_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "400")
    with pytest.raises(InputError, match=r"the budget is 0\.3 GiB"):
        run(*frames(*simulate()))


def test_a_simulated_cohort_is_reused_until_its_recipe_changes(tmp_path):
    first = simulate_cohort(tmp_path, n_subjects=3).images[0]
    written = first.stat().st_mtime_ns
    assert simulate_cohort(tmp_path, n_subjects=3).images[0].stat().st_mtime_ns == written
    assert simulate_cohort(tmp_path, n_subjects=2).images == sorted(tmp_path.glob("sub-*"))
    assert first.stat().st_mtime_ns != written
