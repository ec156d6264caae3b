"""Blocks, the curved kernel and the cheap weighted test, through the nodes and into saved models."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.nodes import Nodes, run_in

from nipype_confound import interfaces
from nipype_confound.data.layouts import Grid
from nipype_confound.data.spaces import BlockSpace, TableSpace, VolumeSpace
from nipype_confound.models.gp import curves
from nipype_confound.models.gp import regression as reweighted
from nipype_confound.store.cohort import read_cohort, read_plan
from nipype_confound.store.features import FeatureFile, write_features
from nipype_confound.store.fits import read_nulls
from nipype_confound.store.model import read_model

SPLITS = ("cohort_file", "splits_file")


def with_noise_block(nodes, n_voxels):
    """The study's regions, beside voxels of noise of which one is far out in a test subject."""
    regions, noise = FeatureFile(nodes.features_file), np.random.default_rng(0).normal(size=(48, n_voxels))
    noise[read_plan(nodes.splits_file).splits[0].test[0], 0] = 100
    geometry, labels = Grid((n_voxels, 1, 1), np.eye(4)).geometry(), np.arange(n_voxels)
    voxels = VolumeSpace(labels, geometry, {"mean": noise.mean(axis=0)})
    space = BlockSpace.of({"regions": TableSpace(regions.space.labels), "noise": voxels})
    return write_features(
        nodes.folder / "blocks.nc", list(regions.subjects), space, np.hstack([regions.read(), noise])
    )


@pytest.mark.parametrize(
    ("strategy", "kernel", "n_voxels", "classes"),
    [
        ("images-only", "linear", 300, False),
        ("combat", "linear", 6, False),
        ("adjusted-weighted", "rbf", 300, False),
        ("images-confounds", "rbf", 0, True),
        ("offset-corrected", "auto", 6, True),
        ("adjusted-train", "rbf", 0, True),
        ("prior-corrected", "auto", 300, False),
        ("weighted", "auto", 0, False),
        ("prior-corrected", "rbf", 0, True),
    ],
)
def test_a_saved_model_repeats_its_holdout_predictions(
    tmp_path, monkeypatch, strategy, kernel, n_voxels, classes
):
    monkeypatch.setattr(curves, "FEWEST_LANDMARKS", 14)  # so that the narrow tables take the low-rank form
    nodes = Nodes(tmp_path, classes=classes, split={"design": "holdout"}, cohort={"adjust_on": "other > -1"})
    path = with_noise_block(nodes, n_voxels) if n_voxels else nodes.features_file
    fit = interfaces.WeightedGPR(**nodes.files(*SPLITS), features_file=path, strategy=strategy, kernel=kernel)
    outputs = run_in(tmp_path, fit)
    cohort, model = read_cohort(nodes.cohort_file), read_model(outputs.model_files[0])
    found = model.predict(FeatureFile(path).read(), model.recoded(cohort.confounds))
    expected, tested = (
        pd.read_csv(outputs.predictions_table, sep="\t"),
        read_plan(nodes.splits_file).splits[0].test,
    )
    allowed = 0.02 * cohort.target.values.std() if kernel == "rbf" else 0
    np.testing.assert_allclose(found[0][tested], expected["predicted"], rtol=1e-5, atol=allowed)
    np.testing.assert_allclose(found[1][tested], expected["predicted_sd"], rtol=0.2)
    if kernel != "linear":
        maps = xr.load_dataset(outputs.fit_file)
        assert np.isfinite(maps.weight_map).all() and 0.3 < abs(maps.pattern_map).max() <= 1


def test_weights_on_mixed_blocks_give_the_predictions_and_noise_gets_the_smaller_share(tmp_path):
    nodes = Nodes(tmp_path, split={"design": "holdout"})
    path, (split,) = with_noise_block(nodes, 300), read_plan(nodes.splits_file).splits
    fit = xr.load_dataset(
        run_in(tmp_path, interfaces.WeightedGPR(**nodes.files(*SPLITS), features_file=path)).fit_file
    ).squeeze()
    values = FeatureFile(path).read()
    scores = (
        (values - values[split.train].mean(axis=0)) / values[split.train].std(axis=0) @ fit.weight_map.values
    )
    assert np.ptp((fit.predicted.values - scores)[split.test[1:]]) < 1e-8
    assert fit.share.sel(block="regions") > 0.5 and fit.share.sum() == pytest.approx(1)


def test_one_kernel_file_serves_a_curved_model_too(tmp_path):
    nodes = Nodes(tmp_path)
    fits = (
        interfaces.WeightedGPR(**nodes.files(*SPLITS, "features_file", *shared), kernel="rbf")
        for shared in (["kernel_files"], [])
    )
    first, second = (pd.read_csv(run_in(tmp_path, fit).predictions_table, sep="\t") for fit in fits)
    pd.testing.assert_frame_equal(first, second)


def test_the_true_labelling_takes_the_cheap_fit_that_its_shuffles_take(tmp_path, monkeypatch):
    nodes = Nodes(tmp_path)
    plan = read_plan(nodes.splits_file)
    assert read_nulls([nodes.null_files], "weighted", plan)["observed"].reference is None
    monkeypatch.setattr(reweighted, "FROM_RANK", 5)
    unmoved = xr.load_dataset(nodes.shuffles_file)["source"].values[0]
    monkeypatch.setattr(
        "nipype_confound.interfaces.design.read_shuffles", lambda *_: np.sort(unmoved, axis=1)
    )
    inputs = nodes.files(*SPLITS, "features_file", "weights_file")
    parts = [
        run_in(
            tmp_path, interfaces.RestrictedPermutation(**inputs, permutations=5, part=part, n_parts=2)
        ).null_file
        for part in (0, 1)
    ]
    shuffled = xr.concat([xr.load_dataset(part).predicted for part in parts], "part").max("part")
    reference = read_nulls(parts, "weighted", plan)["observed"].reference
    np.testing.assert_allclose(shuffled.sel(permutation=1), reference, rtol=1e-7)
    evaluate = interfaces.StratifiedEvaluation(**nodes.files(*SPLITS, "fit_file"), null_files=parts)
    metrics = pd.read_csv(run_in(tmp_path, evaluate).metrics_table, sep="\t").set_index("metric")
    assert list(metrics.loc[["mse", "population_mse", "r"], "p_value"]) == [1, 1, 1]
