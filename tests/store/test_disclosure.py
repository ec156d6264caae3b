"""A model file holds no subject, and predicts as the model that was evaluated. All cohorts are simulated."""

from dataclasses import replace
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orth
from scipy.spatial.distance import cdist
from support.nodes import Nodes, run_in
from support.toy import FOR_SCORES, frames, simulate

from nipype_confound import InputError, adapt, interfaces, predict, run_analysis
from nipype_confound.data.cohort import Variable
from nipype_confound.models.disclosure import without_rare_levels
from nipype_confound.models.transforms import EarlierAdjustment
from nipype_confound.store.cohort import read_cohort, read_plan
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.model import read_model

N_TRAIN = 120
STORED_FOR_THE_SPAN = ["images-only", "adjusted-train", "images-confounds", "weighted", "prior-corrected"]


def analysed(folder, people, n_train=N_TRAIN, **options):
    people = people.assign(split=np.where(np.arange(len(people)) < n_train, "train", "test"))
    fixed = {"target": "y", "confounds": ["site", "age"], "split_column": "split", "permutations": 0}
    return run_analysis(participants=people, out_dir=folder / "out", nprocs=1, **fixed | options)


def model_file(folder, name="images-only"):
    return folder / "out" / "models" / f"{name}.nc"


def arrays_in(path):
    with h5py.File(path) as file:
        return {name: item[...] for name, item in file.items() if "dims" in item.attrs}


def rows_over_features(path, n_features):
    arrays = [each for each in arrays_in(path).values() if each.dtype.kind == "f"]
    return np.vstack([each for each in arrays if each.shape[-1] == n_features])


def standardised(features, n_train=N_TRAIN):
    values = features.to_numpy()
    return (values - values[:n_train].mean(axis=0)) / values[:n_train].std(axis=0)


def assert_spans_nobody(path, values):
    axes = orth(rows_over_features(path, values.shape[1]).T)
    trained, new = np.split(np.linalg.norm(values - values @ axes @ axes.T, axis=1), [N_TRAIN])
    assert axes.shape[1] < N_TRAIN / 4
    assert trained.mean() > 0.85 * new.mean() and trained.min() > 0.55 * new.mean()


def both_predictions(folder, results, name, people, features, rows=slice(N_TRAIN, None)):
    found = predict(model_file(folder, name), features=features[rows], participants=people[rows])
    exact = results.predictions.query("strategy == @name").set_index("participant_id")
    return found, exact.loc[found["participant_id"]].reset_index()


def test_a_linear_model_spans_nobody_and_keeps_its_predictions_and_their_spread(tmp_path):
    people, features = frames(*simulate(n=160, p=1500, n_sites=3))
    results = analysed(
        tmp_path, people, features=features, strategies=[*STORED_FOR_THE_SPAN, "confounds-only"]
    )
    for name in STORED_FOR_THE_SPAN:
        assert_spans_nobody(model_file(tmp_path, name), standardised(features))
        found, exact = both_predictions(tmp_path, results, name, people, features)
        for column in ("predicted", "predicted_low", "predicted_high"):
            np.testing.assert_allclose(found[column], exact[column], rtol=1e-8)
        ratios = found["predicted_sd"] / exact["predicted_sd"]
        assert ratios.between(0.8, 1.25).all() and ratios.mean() == pytest.approx(1, abs=0.05)
    assert not arrays_in(model_file(tmp_path, "confounds-only"))


def curved_cohort(n_features, n_factors, noise):
    rng = np.random.default_rng(0)
    people, features = frames(*simulate(n=170, p=n_features, n_sites=3))
    factors = rng.normal(size=(170, n_factors))
    features[:] = factors @ rng.normal(size=(n_factors, n_features)) + noise * rng.normal(size=features.shape)
    return people.assign(y=factors[:, 0] + 0.5 * factors[:, 1] ** 2 + 0.5 * rng.normal(size=170)), features


@pytest.mark.parametrize("n_features", [20, 1500])
def test_a_curved_model_holds_nobody_and_is_within_two_percent_on_new_subjects(tmp_path, n_features):
    people, features = curved_cohort(n_features, 3, 0.5)
    results = analysed(tmp_path, people, features=features, strategies=["images-only"], kernel="rbf")
    found, exact = both_predictions(tmp_path, results, "images-only", people, features)
    assert (found["predicted"] - exact["predicted"]).abs().max() < 0.02 * people["y"].std()
    assert (found["predicted_sd"] / exact["predicted_sd"]).mean() == pytest.approx(1, abs=0.05)

    stored, values = arrays_in(model_file(tmp_path)), standardised(features)
    points, trained = stored["landmark_points"] @ stored["loadings"], values[:N_TRAIN]
    to_neighbours = np.sort(cdist(trained, trained), axis=0)[1]
    assert (cdist(points, trained).min(axis=0) > 0.5 * to_neighbours).all()
    if n_features > N_TRAIN:
        assert_spans_nobody(model_file(tmp_path), values)


@pytest.mark.slow
def test_a_curved_model_that_needs_its_subjects_is_saved_only_when_asked(tmp_path):
    people, features = curved_cohort(150, 40, 0.1)
    people["y"] = (standardised(features)[:, :40] ** 2).sum(axis=1)
    options = {"features": features, "strategies": ["images-only"], "kernel": "rbf"}
    results = analysed(tmp_path, people, **options)
    assert not model_file(tmp_path).exists() and len(results.metrics)
    assert "--save-subjects" in " ".join(results.warnings)
    analysed(tmp_path, people, **options, save_subjects=True)
    found, exact = both_predictions(tmp_path, results, "images-only", people, features)
    np.testing.assert_allclose(found[["predicted", "predicted_sd"]], exact[["predicted", "predicted_sd"]])


@pytest.mark.parametrize("options", [{}, {"spline_df": 3, "preserve": ["hand"], "strategies": ["combat"]}])
@pytest.mark.slow
def test_levels_of_one_or_two_people_are_forgotten_and_the_others_stay_exact(tmp_path, options):
    people, features = frames(*simulate(n=140, p=300, n_sites=3))
    people["hand"] = np.resize(["left", "right"], 140)
    rare = people.index[[0, 50, 51]]
    people.loc[rare, "site"], people.loc[people.index[7], "hand"] = ["Lone", "Pair", "Pair"], "both"
    options = {"strategies": FOR_SCORES, "confounds": ["site", "age", "hand"]} | options
    results = analysed(tmp_path, people, features=features, **options)
    values = features.to_numpy()
    own = values[[0, 7, 50]] + [[0], [0], [1]] * (values[51] - values[50]) / 2
    causes = orth(np.linalg.svd(values, full_matrices=False)[2][:6].T)
    own -= own @ causes @ causes.T  # what is theirs alone
    for name in (name for name in options["strategies"] if not results.traits[name].adjusted_with_tests):
        found, exact = both_predictions(tmp_path, results, name, people, features)
        np.testing.assert_allclose(found["predicted"], exact["predicted"], rtol=1e-7)
        if name != "confounds-only":
            axes = orth(rows_over_features(model_file(tmp_path, name), 300).T)
            assert (np.linalg.norm(own @ axes, axis=1) < 0.6 * np.linalg.norm(own, axis=1)).all()
    alone = {"features": features[:1], "participants": people[:1]}
    with pytest.raises(InputError, match="has not learnt the effect of site Lone"):
        predict(model_file(tmp_path, "combat"), **alone)
    assert predict(model_file(tmp_path, "combat"), **alone, unseen_level="average")["predicted"].notna().all()


def test_a_lesion_that_one_or_two_people_have_is_in_no_model(tmp_path):
    people, rng = frames(*simulate(n=60))[0], np.random.default_rng(0)
    masks = np.zeros((60, 216), np.float32)
    masks[:, :100] = rng.random((60, 100)) < 0.3 + 0.2 * (people[["y"]].to_numpy() > 21)
    masks[3, 100:120] = masks[4, 110:130] = masks[55, 100:140] = 1
    masks[50:, 0] = np.arange(10) == 2
    masks[50:, 1] = 0
    masks[:, 1] = np.r_[masks[:50, 0], np.zeros(10)]
    images = [tmp_path / f"{subject}.nii" for subject in people.index]
    for path, mask in zip(images, masks, strict=True):
        nib.save(nib.Nifti1Image(mask.reshape(6, 6, 6), np.eye(4)), path)
    nib.save(nib.Nifti1Image(np.ones((6, 6, 6), np.float32), np.eye(4)), tmp_path / "mask.nii")
    results = analysed(
        tmp_path, people, 50, images=images, mask=tmp_path / "mask.nii", strategies=["adjusted-train"]
    )
    path = model_file(tmp_path, "adjusted-train")
    np.testing.assert_array_equal(arrays_in(path)["feature"], np.arange(100))
    found = predict(path, images=images[50:], participants=people[50:])
    np.testing.assert_allclose(found["predicted"], results.predictions["predicted"], rtol=1e-5)

    local = people[50:].assign(site="New", age=50.0)  # voxels 0 and 1 differ only in one local person
    adapt(path, tmp_path / "local.nc", images=images[50:], participants=local, target="y")
    shift, mean = arrays_in(tmp_path / "local.nc")["local_shift"][0], arrays_in(path)["mean"]
    assert shift[0] == pytest.approx(shift[1], abs=0.02) and mean[0] == mean[1]


def test_weights_that_are_one_persons_features_are_not_saved(tmp_path):
    people, features = frames(*simulate(n=60, p=300, signal=0))
    people["y"] += 500.0 * (np.arange(60) == 3)
    results = analysed(tmp_path, people, 50, features=features, strategies=["images-only"], outliers="keep")
    assert not model_file(tmp_path).exists()
    assert "copy of one or two people's features" in " ".join(results.warnings)


def test_an_estimator_that_keeps_its_rows_is_saved_only_when_asked(tmp_path):
    people, features = frames(*simulate(n=60))
    options = {"features": features, "strategies": ["images-only"], "estimator": "svr"}
    results = analysed(tmp_path, people, 50, **options)
    assert not model_file(tmp_path).exists()
    assert "keeps rows of its training data" in " ".join(results.warnings)
    analysed(tmp_path, people, 50, **options, save_subjects=True)
    found, exact = both_predictions(tmp_path, results, "images-only", people, features, slice(50, None))
    pd.testing.assert_series_equal(found["predicted"], exact["predicted"])


def test_an_earlier_adjustment_forgets_a_level_of_one_person_too(tmp_path):
    nodes = Nodes(tmp_path, split={"design": "holdout"})
    cohort, train = read_cohort(nodes.cohort_file), read_plan(nodes.splits_file).final.train
    raw = FeatureFile(nodes.features_file).read()
    codes = np.where(np.arange(len(raw)) == train[0], 2, np.arange(len(raw)) % 2)
    scanner = Variable("scanner", 1.0 * codes, ("A", "B", "Lone"))
    earlier = EarlierAdjustment.fit((scanner,), train, 1, False, [raw])
    fit = interfaces.WeightedGPR(
        **nodes.files("features_file", "cohort_file", "splits_file"), strategy="combat"
    )
    model = read_model(run_in(tmp_path, fit).model_files[0])
    model = replace(
        model,
        feature_map=earlier.before(model.feature_map),
        adjustments=(earlier.regressors, *model.adjustments),
    )
    forgetful = without_rare_levels(model, cohort.take(train), len(train))
    others, given = np.flatnonzero(codes < 2), [*cohort.confounds, scanner]
    before, after = (
        each.predict(raw[others], [c.take(others) for c in given])[0] for each in (model, forgetful)
    )
    np.testing.assert_allclose(after, before, rtol=1e-9)
    assert forgetful.trained_levels("scanner") == ["A", "B"]
    assert len(forgetful.feature_map.effects) == len(model.feature_map.effects) - 1


@pytest.mark.parametrize("name", ["2-sites-and-gap/combat", "2-curved-blocks/images-only"])
def test_an_older_model_is_adapted_and_keeps_its_own_predictions(tmp_path, name):
    old = Path(__file__).parents[1] / "formats" / f"{name}.nc"
    table = pd.read_csv(old.with_name("simulated_subjects.tsv"), sep="\t", index_col=0)
    local = table.assign(site="New", y=predict(old, features=table)["predicted"].to_numpy())
    adapt(old, tmp_path / "new.nc", features=local, target="y")
    before, after = (predict(path, features=table)["predicted"] for path in (old, tmp_path / "new.nc"))
    np.testing.assert_allclose(after, before, rtol=1e-12)
