"""Models and results that are read back: in a new process, and from earlier releases."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from support.toy import FOR_SCORES, frames, simulate

from nipype_confound import InputError, cli, load_results, predict, run_analysis
from nipype_confound.interfaces import ApplyModel
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.store.netcdf import FORMAT_VERSION

FORMATS = Path(__file__).parents[1] / "formats"
COLUMNS = ["participant_id", "predicted", "predicted_sd"]
INTERVAL = ["predicted_low", "predicted_high"]
EACH_MODEL = """
import sys
from nipype_confound.cli import main
for name in sys.argv[1:]:
    main(f"predict out/models/{name}.nc new-{name} --features new.csv --participants people.csv".split())
"""


def holdout(folder, classes=False, p=12, **options):
    participants, features = frames(*simulate(p=p, n_sites=3, classes=classes))
    participants["split"] = np.where(np.arange(80) < 60, "train", "test")
    options = {"features": features, "strategies": list(STRATEGIES) if classes else FOR_SCORES, **options}
    fixed = {
        "target": "y",
        "confounds": ["site", "age"],
        "split_column": "split",
        "permutations": 0,
        "nprocs": 1,
    }
    results = run_analysis(participants=participants, out_dir=folder / "out", **fixed, **options)
    return results.predictions, participants[60:].drop(columns=["y", "split"]), features[60:]


def assert_repeats(found, predictions, name, **tolerance):
    expected = predictions[predictions["strategy"] == name].reset_index()
    pd.testing.assert_frame_equal(found[COLUMNS], expected[COLUMNS], check_dtype=False, **tolerance)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder / "out" / "models", *holdout(folder, strategies=["images-only", "combat"])


@pytest.mark.parametrize(("classes", "p"), [(False, 100), (True, 12)])
@pytest.mark.slow
def test_every_model_repeats_its_holdout_predictions_in_a_new_process(tmp_path, classes, p):
    predictions, people, features = holdout(tmp_path, classes, p, kernel="linear")
    people.to_csv(tmp_path / "people.csv")
    features.iloc[::-1, ::-1].assign(unused=1).to_csv(tmp_path / "new.csv")
    names = sorted(set(predictions["strategy"]) - {"adjusted", "adjusted-weighted"})
    subprocess.run([sys.executable, "-c", EACH_MODEL, *names], cwd=tmp_path, check=True)
    for name in names:
        found = pd.read_csv(tmp_path / f"new-{name}" / "group" / "predictions.tsv", sep="\t")
        expected = predictions[predictions["strategy"] == name]
        np.testing.assert_allclose(found["predicted"], expected["predicted"], rtol=1e-6)
        np.testing.assert_allclose(
            found["predicted_sd"], expected["predicted_sd"], rtol=1e-6 if classes else 0.25
        )
        if classes:
            assert not set(INTERVAL) & {*found, *predictions}
        else:
            np.testing.assert_allclose(found[INTERVAL], expected[INTERVAL], rtol=1e-6, equal_nan=False)


def test_one_subject_is_predicted_alone_through_the_interface(trained, tmp_path, monkeypatch):
    models, predictions, people, features = trained
    monkeypatch.chdir(tmp_path)
    people[:1].join(features).to_csv("one.csv")
    table = ApplyModel(model_file=models / "combat.nc", features="one.csv").run().outputs.predictions_table
    assert_repeats(pd.read_csv(table, sep="\t"), predictions.query("participant_id == 'sub-060'"), "combat")


def test_an_unseen_site_is_explained_by_the_models_that_need_it(trained):
    models, _, people, features = trained
    elsewhere = people.assign(site="Elsewhere")
    with pytest.raises(
        InputError, match="combat has not learnt the effect of site Elsewhere: it was trained on A, B, C"
    ):
        predict(models / "combat.nc", features=features, participants=elsewhere)
    there, here = (
        predict(models / "images-only.nc", features=features, participants=table)
        for table in (elsewhere, people)
    )
    np.testing.assert_allclose(there["predicted"], here["predicted"])
    assert (there["predicted_sd"] > here["predicted_sd"]).all()


def test_an_older_model_predicts_an_unseen_site_as_it_did():
    subjects = pd.read_csv(FORMATS / "2" / "simulated_subjects.tsv", sep="\t", index_col=0)
    tables = (subjects, subjects.assign(site="new"))
    pd.testing.assert_frame_equal(
        *(predict(FORMATS / "2" / "images-only.nc", features=each) for each in tables)
    )


def test_missing_features_and_other_units_are_refused(trained, capsys):
    models, _, _, features = trained
    with pytest.raises(InputError, match="region_3"):
        predict(models / "images-only.nc", features=features.drop(columns="region_3"))
    with pytest.raises(InputError, match="other units"):
        predict(models / "images-only.nc", features=1000 * features)
    predict(models / "images-only.nc", features=1000 * features, outliers="keep")
    assert "--outliers keep uses values" in capsys.readouterr().err


def test_an_image_model_keeps_its_mean_and_refuses_another_grid(tmp_path):
    cohort, values = simulate(p=216, n_sites=3)
    images = [tmp_path / f"{subject}.nii" for subject in cohort.subjects]
    values[:, 0] = 1 + 1e-5 * values[:, 0] + 5 * (np.arange(80) == 70)  # a voxel that is nearly constant
    for path, row in zip(images, values, strict=True):
        nib.save(nib.Nifti1Image(np.float32(row.reshape(6, 6, 6)), np.eye(4)), path)
    predictions = holdout(
        tmp_path, features=None, images=images, mask_threshold=0.1, strategies=["images-only"]
    )[0]
    found = predict(tmp_path / "out" / "models" / "images-only.nc", images=images[60:])
    np.testing.assert_allclose(found["predicted"], predictions["predicted"], atol=1e-3)
    assert found["predicted"].between(5, 40).all()
    assert (found["predicted_sd"] / predictions["predicted_sd"]).median() == pytest.approx(1, abs=0.1)

    nib.save(nib.Nifti1Image(np.ones((6, 6, 6), np.float32), np.diag([2.0, 2, 2, 1])), images[0])
    with pytest.raises(InputError, match="sub-000"):
        predict(tmp_path / "out" / "models" / "images-only.nc", images=images[0])


def test_every_format_version_has_samples():
    assert all((FORMATS / str(version)).is_dir() for version in range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("[0-9]*")), ids=lambda folder: folder.name)
def test_files_of_every_format_version_open_whole(folder):
    results = load_results(folder / "results.nc")
    expected = pd.read_csv(folder / "predictions.tsv", sep="\t")
    pd.testing.assert_frame_equal(results.predictions, expected, check_dtype=False)
    assert results.dataset["weight_map"].sizes["feature"] == 4
    assert "images-only" in results._repr_html_()
    for name in expected["strategy"].unique():
        found = predict(folder / f"{name}.nc", features=folder / "simulated_subjects.tsv")
        assert_repeats(found, expected, name)
        for column in expected.filter(like="probability_"):
            np.testing.assert_allclose(found[column], expected.query("strategy == @name")[column], rtol=1e-6)


@pytest.mark.parametrize("name", ["adapted", "estimator"])
def test_a_stored_adaptation_and_a_stored_estimator_still_predict(name):
    folder = FORMATS / "2-sites-and-gap"
    found = predict(folder / f"{name}.nc", features=folder / "simulated_new_site.tsv", gap=name == "adapted")
    expected = pd.read_csv(folder / "new_site_predictions.tsv", sep="\t", index_col="model").loc[name]
    pd.testing.assert_frame_equal(found, expected[found.columns].reset_index(drop=True), check_dtype=False)
    assert found[["predicted", *INTERVAL]].notna().all(axis=None)


@pytest.mark.parametrize("name", ["wide", "curved", "quadratic", "estimator", "adapted", "chained"])
def test_stored_models_without_their_subjects_still_predict(name):
    subjects = "simulated_new_site_narrow.tsv" if name == "curved" else "simulated_new_site.tsv"
    found = predict(FORMATS / "3" / f"{name}.nc", features=FORMATS / "3" / subjects)
    expected = pd.read_csv(FORMATS / "3" / "new_site_predictions.tsv", sep="\t", index_col="model").loc[name]
    pd.testing.assert_frame_equal(found, expected[found.columns].reset_index(drop=True), check_dtype=False)
    assert found[["predicted", *INTERVAL]].notna().all(axis=None)


def test_stored_scores_of_outside_predictions_open_whole():
    folder = FORMATS / "2-sites-and-gap"
    results = load_results(folder / "outside.nc")
    expected = pd.read_csv(folder / "outside_metrics.tsv", sep="\t")
    pd.testing.assert_frame_equal(results.metrics, expected, check_dtype=False)
    assert "cnn" in results._repr_html_()


def test_a_target_that_cannot_be_scored_is_refused(tmp_path):
    model, subjects = FORMATS / "1" / "images-only.nc", FORMATS / "1" / "simulated_subjects.tsv"
    with pytest.raises(InputError, match="--target is read from the table of subjects"):
        predict(model, features=subjects, target="y", out_dir=tmp_path / "program")
    assert (
        cli.main(["predict", str(model), str(tmp_path / "command"), f"--features={subjects}", "--target=y"])
        == 2
    )
    assert not (tmp_path / "command").exists()


def test_a_model_saved_without_an_interval_leaves_its_ends_empty(tmp_path):
    sample = FORMATS / "2-curved-blocks" / "images-only.nc"
    with h5py.File(shutil.copyfile(sample, tmp_path / "old.nc"), "r+") as file:
        meta = json.loads(file.attrs["meta"])
        del meta["margin"]
        file.attrs["meta"] = json.dumps(meta)
    subjects = sample.with_name("simulated_subjects.tsv")
    found, whole = (predict(path, features=subjects) for path in (tmp_path / "old.nc", sample))
    pd.testing.assert_frame_equal(found[COLUMNS], whole[COLUMNS])
    assert found[INTERVAL].isna().all(axis=None)


def test_the_dataset_has_each_persons_interval(trained):
    results = load_results(trained[0].parent)
    ends = results.dataset[INTERVAL].sel(strategy="combat").to_dataframe().dropna(subset=INTERVAL)
    np.testing.assert_array_equal(ends[INTERVAL], results.predictions.query("strategy == 'combat'")[INTERVAL])


def test_a_later_format_is_refused(tmp_path):
    path = shutil.copy(FORMATS / "1" / "results.nc", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(InputError, match="Upgrade nipype_confound"):
        load_results(path)
