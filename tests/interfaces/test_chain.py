"""Nodes wired by hand give the numbers and the models of the strategies that they amount to."""

import runpy
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.nodes import Nodes, run_in
from support.toy import frames, simulate

from nipype_confound import InputError, interfaces, predict, run_analysis, run_audit
from nipype_confound.models.predictions import ModelTraits
from nipype_confound.store import netcdf

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "six_nodes.py"))
STUDY = ("features_file", "cohort_file", "splits_file")


def traits_of(fit, name):
    return ModelTraits.recorded(netcdf.read(fit.fit_file, "fit").tables, name)


def table(path):
    return pd.read_csv(path, sep="\t")


@pytest.mark.parametrize("classes", [False, True])
def test_the_example_chain_equals_its_strategy_and_saves_the_same_model(tmp_path, classes):
    cohort, values = simulate(n=60, p=125, classes=classes)
    values[:, 0] = np.arange(60) == 7  # a voxel at the brain's edge, which is constant in one training set
    frames(cohort, values)[0].to_csv(people := tmp_path / "participants.tsv", sep="\t")
    images = [tmp_path / f"{subject}.nii" for subject in cohort.subjects]
    for path, row in zip(images, values, strict=True):
        nib.save(nib.Nifti1Image(np.float32(row.reshape(5, 5, 5)), np.eye(4)), path)
    workflow = EXAMPLE["init_chain_wf"](images, people, "y", ["site", "age"])
    workflow.base_dir, workflow.inputs.permute.permutations = tmp_path, 20
    outputs = {node.name: node.result.outputs for node in workflow.run()}

    options = {"participants": people, "images": images, "target": "y", "confounds": ["site", "age"]}
    results = run_analysis(**options, strategies="adjusted-weighted", permutations=20, nprocs=1)
    columns = ["participant_id", "split", "predicted", "predicted_sd"]
    found = table(outputs["fit"].predictions_table)[columns]
    pd.testing.assert_frame_equal(
        found, results.predictions[columns], check_dtype=False, rtol=1e-3, atol=1e-4
    )
    found = table(outputs["evaluate"].metrics_table)
    both = found.drop_duplicates("metric").merge(
        results.metrics.query("strategy == 'adjusted-weighted'"), on="metric"
    )
    assert len(both) >= 6
    np.testing.assert_allclose(both["value_x"], both["value_y"], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(both["p_value_x"], both["p_value_y"])

    study = {"cohort_file": outputs["cohort"].cohort_file, "splits_file": outputs["split"].splits_file}
    unadjusted = interfaces.WeightedGPR(
        **study, features_file=outputs["mask"].features_file, strategy="adjusted-weighted"
    )
    models = (*outputs["fit"].model_files, *run_in(tmp_path, unadjusted).model_files)
    assert {Path(model).name for model in models} == {"adjusted-train-weighted.nc"}
    by_hand, whole = (predict(model, images=images[8:], participants=people) for model in models)
    pd.testing.assert_frame_equal(by_hand, whole, rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    return Nodes(tmp_path_factory.mktemp("nodes"), weights={"density": "flexible", "truncate_weights": 0.9})


def predictions_of(nodes, outputs):
    """For the test subjects, and by the saved model from everyone's raw features."""
    (model,) = outputs.model_files
    saved = predict(model, features=nodes.regions, participants=nodes.people)
    return np.r_[table(outputs.predictions_table)["predicted"], saved["predicted"], saved["predicted_sd"]]


@pytest.mark.parametrize("strategy", ["images-only", "weighted"])
def test_a_weights_file_reaches_the_folds_the_shuffles_and_the_saved_model(nodes, tmp_path, strategy):
    study, recipe = nodes.files(*STUDY), {"density": "flexible", "truncate_weights": 0.9}
    ways = [
        {"weights_file": nodes.weights_file, "strategy": strategy},
        {"strategy": "weighted", **recipe},
        {"strategy": "weighted"},
    ]
    given, own, plain = (
        predictions_of(nodes, run_in(tmp_path, interfaces.WeightedGPR(**study, **way))) for way in ways
    )
    np.testing.assert_allclose(given, own)
    assert not np.allclose(given[-96:], plain[-96:])
    given, own, plain = (
        xr.load_dataset(
            run_in(tmp_path, interfaces.RestrictedPermutation(**study, **way, permutations=4)).null_file
        ).predicted
        for way in ways
    )
    np.testing.assert_allclose(given, own)
    assert not np.allclose(given, plain)


def test_a_users_own_weights_are_fitted_but_cannot_be_permuted(nodes, tmp_path):
    study, weights = nodes.files(*STUDY), xr.load_dataset(nodes.weights_file)
    weights["weight"] = weights["weight"] * 0 + 1
    weights.to_netcdf(path := tmp_path / "even.nc")
    even = run_in(tmp_path, interfaces.WeightedGPR(**study, weights_file=path))
    plain = run_in(tmp_path, interfaces.WeightedGPR(**study))
    np.testing.assert_allclose(predictions_of(nodes, even), predictions_of(nodes, plain))
    with pytest.raises(InputError, match="no recipe"):
        run_in(tmp_path, interfaces.RestrictedPermutation(**study, weights_file=path, permutations=4))
    weights["weight"].loc[{"subject": "sub-003"}] = -1
    weights.to_netcdf(path)
    with pytest.raises(InputError, match=r"lacks a weight .* for sub-003"):
        run_in(tmp_path, interfaces.WeightedGPR(**study, weights_file=path))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"truncate_weights": 0.8}, "Set that on DensityWeights"),
        ({"strategy": "bias-aware"}, "cannot use weights_file"),
    ],
)
def test_inputs_that_a_weights_file_contradicts_are_refused(nodes, tmp_path, inputs, message):
    with pytest.raises(InputError, match=message):
        run_in(tmp_path, interfaces.WeightedGPR(**nodes.files(*STUDY, "weights_file"), **inputs))


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(
    ("fit_on", "strategy", "cohort"),
    [
        ("all", "adjusted", {}),
        ("train", "adjusted-train", {}),
        ("train", "adjusted-train", {"adjust_on": "other > -0.5"}),
    ],
)
def test_adjusting_first_equals_the_strategy_that_adjusts(tmp_path, classes, fit_on, strategy, cohort):
    nodes = Nodes(tmp_path, classes=classes, p=70, cohort=cohort, split={"design": "holdout"})
    study = nodes.files(*STUDY)
    adjusted = run_in(tmp_path, interfaces.AdjustConfounds(**study, fit_on=fit_on)).features_file
    first = run_in(tmp_path, interfaces.WeightedGPR(**study | {"features_file": adjusted}))
    within = run_in(tmp_path, interfaces.WeightedGPR(**study, strategy=strategy))
    np.testing.assert_allclose(predictions_of(nodes, first), predictions_of(nodes, within), rtol=1e-5)
    assert set(table(first.predictions_table)["strategy"]) == {strategy}
    assert Path(first.model_files[0]).stem == Path(within.model_files[0]).stem == "adjusted-train"
    assert traits_of(first, strategy) == traits_of(within, strategy)


def test_a_fit_with_no_declared_twin_is_named_by_its_parts(nodes, tmp_path):
    study = nodes.files(*STUDY, "weights_file") | {"features_file": nodes.adjusted.features_file}
    fit = run_in(tmp_path, interfaces.WeightedGPR(**study, strategy="offset-corrected"))
    assert set(table(fit.predictions_table)["strategy"]) == {"adjusted-offset-corrected-weighted"}
    traits = traits_of(fit, "adjusted-offset-corrected-weighted")
    assert traits.sees_confounds and traits.has_density_weights


def test_adjusted_features_are_audited_but_give_no_model_that_forgets_the_adjustment(nodes, tmp_path):
    options = {"participants": nodes.people, "target": "y", "confounds": ["site"], "nprocs": 1}
    adjusted = xr.load_dataset(nodes.adjusted.features_file)
    (some := adjusted.features[:, :5]).to_netcdf(changed := tmp_path / "changed.nc")
    for features in (nodes.adjusted.features_file, adjusted, some, changed):
        with pytest.raises(InputError, match="adjusted for confounds already"):
            run_analysis(features=features, **options)
    with pytest.raises(InputError, match="Change the raw features"):
        run_in(tmp_path, interfaces.WeightedGPR(**nodes.files(*STUDY) | {"features_file": changed}))
    assert len(run_audit(features=nodes.adjusted.features_file, **options).audit) == 1


@pytest.mark.parametrize("strategy", ["images-only", "combat", "offset-corrected", "images-confounds"])
def test_a_model_repeats_two_earlier_adjustments_and_its_own(tmp_path, strategy):
    nodes = Nodes(tmp_path, cohort={"confounds": ["age"]})
    features_file = nodes.adjusted.features_file
    for confounds in (["other"], ["site"]):
        people = {"participants": nodes.people, "target": "y", "confounds": confounds}
        cohort_file = run_in(
            tmp_path, interfaces.LoadCohort(features_file=features_file, **people)
        ).cohort_file
        study = {"features_file": features_file, "cohort_file": cohort_file}
        features_file = run_in(tmp_path, interfaces.AdjustConfounds(**study)).features_file
    splits_file = run_in(
        tmp_path, interfaces.MakeSplits(cohort_file=cohort_file, design="holdout")
    ).splits_file
    fit = run_in(tmp_path, interfaces.WeightedGPR(**study, splits_file=splits_file, strategy=strategy))
    saved = predict(fit.model_files[0], features=nodes.regions, participants=nodes.people)
    both = table(fit.predictions_table).merge(saved, on="participant_id")
    np.testing.assert_allclose(both["predicted_x"], both["predicted_y"], rtol=1e-7)
