"""Node files as plain xarray sees them, a user's own in their place, and those of earlier releases."""

from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support.nodes import Nodes, run_in
from support.toy import frames, simulate

from nipype_confound import InputError, interfaces, load_results, run_analysis
from nipype_confound.interfaces.base import NODE_FILES
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort, read_weights, write_cohort
from nipype_confound.store.features import FeatureFile, features_digest

FORMATS = Path(__file__).parents[1] / "formats"
QUICK = {"target": "y", "strategies": ["images-only"], "folds": 3, "permutations": 3, "nprocs": 1}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    return Nodes(tmp_path_factory.mktemp("nodes"), classes=True)


def table(path):
    return pd.read_csv(path, sep="\t")


@pytest.mark.parametrize("name", NODE_FILES)
@pytest.mark.filterwarnings("error")
def test_every_file_has_arrays_whose_every_dimension_is_labelled(nodes, name):
    dataset = xr.load_dataset(getattr(nodes, name))
    assert dataset.data_vars and set(dataset.dims) <= set(dataset.indexes)
    assert dataset.attrs["format_version"] == netcdf.FORMAT_VERSION
    for dim in {"subject", "condition", "strategy", "confound"} & set(dataset.dims):
        assert all(isinstance(label, str) for label in dataset[dim].values)


def test_values_are_found_by_their_labels(nodes):
    people, rows = table(nodes.people).set_index("participant_id"), table(nodes.fit.predictions_table)
    row = rows.query("participant_id == 'sub-003'").iloc[0]
    where = {"condition": "observed", "split": row["split"], "subject": "sub-003"}
    cohort, fit, weights, splits, null = map(
        xr.load_dataset,
        nodes.files("cohort_file", "fit_file", "weights_file", "splits_file", "null_files").values(),
    )
    for dataset in (cohort, fit, weights, splits):
        assert dataset.sel(subject="sub-003").site.item() == people["site"]["sub-003"]
    assert cohort.y.sel(subject="sub-003").item() == people["y"]["sub-003"]
    assert fit.predicted.sel(where).item() == pytest.approx(row["predicted"])
    assert splits.test.sel(where).item() is True
    assert weights.weight.sel(subject="sub-003").count() == 2 and weights.weight.sel(where).isnull()
    mapped = table(nodes.fit.map_files[0]).set_index("name")["value"]
    assert fit.weight_map.sel(feature="region_5").item() == pytest.approx(mapped["region_5"])
    assert null.predicted.sel(permutation=4, subject="sub-003").split == row["split"]
    assert np.isfinite(null.predicted).all()
    listed = xr.load_dataset(nodes.fit_file, group="predictions")
    assert list(listed.participant_id.values) == list(rows["participant_id"])


def test_voxels_have_their_place_in_mm_and_survive_a_users_selection(tmp_path):
    affine = np.array([[0, -2.0, 0, 10], [3, 0, 0, -20], [0, 0, 4, 5], [0, 0, 0, 1]])
    for number in range(3):
        volume = np.zeros((2, 3, 4), np.float32)
        volume[1, 2, 3], volume[0, 0, 0] = 1 + number, 7
        nib.save(nib.Nifti1Image(volume, affine), tmp_path / f"sub-{number}.nii")
    path = run_in(tmp_path, interfaces.MaskImages(images=tmp_path / "sub-*.nii")).features_file
    features = xr.load_dataset(path)
    kept = features.isel(feature=features.x.values == 6)
    assert (kept.y.item(), kept.z.item(), list(kept.features.values.ravel())) == (-17, 17, [1, 2, 3])
    kept.to_netcdf(tmp_path / "kept.nc")
    again = nib.load(
        run_in(tmp_path, interfaces.UnmaskFeatures(features_file=tmp_path / "kept.nc")).out_files[2]
    )
    assert (again.get_fdata()[1, 2, 3], again.get_fdata().sum()) == (3, 3)
    np.testing.assert_array_equal(again.affine, affine)


def own_features(nodes):
    values = table(nodes.regions).set_index("participant_id").rename_axis(index="subject", columns="region")
    return xr.DataArray(values, name="thickness").assign_coords(
        network=("region", ["visual", "motor", "default"] * 4), hand=("subject", ["left", "right"] * 24)
    )


@pytest.mark.parametrize("engine", ["h5netcdf", "scipy"])
def test_a_users_own_file_in_any_order_gives_the_same_fit_and_keeps_its_coordinates(nodes, tmp_path, engine):
    own_features(nodes)[::-1].T.to_netcdf(path := tmp_path / "own.nc", engine=engine)
    study = nodes.files("cohort_file", "splits_file", "weights_file")
    fit = xr.load_dataset(run_in(tmp_path, interfaces.WeightedGPR(**study, features_file=path)).fit_file)
    np.testing.assert_allclose(fit.predicted, xr.load_dataset(nodes.fit_file).predicted, rtol=1e-6)
    assert fit.weight_map.sel(feature="region_4").network == "motor"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda array: array.drop_vars("subject"), "needs a coordinate of the subjects' IDs"),
        (lambda array: array.rename(subject="row"), r"has the dimensions row \(48\) x region \(12\)"),
        (lambda array: array[[0, *range(48)]], "'subject' repeats sub-000"),
        (
            lambda array: array.where(array != array[3, 5], np.inf),
            "infinite values in .*: region_5 of sub-003",
        ),
        (lambda array: xr.Dataset({"a": array, "b": array}), "several: a, b"),
        (lambda array: array[1:], "no features for sub-000"),
    ],
)
def test_a_users_file_that_cannot_be_used_says_why(nodes, tmp_path, spoil, message):
    spoil(own_features(nodes)).to_netcdf(path := tmp_path / "own.nc")
    with pytest.raises(InputError, match=message):
        run_in(
            tmp_path, interfaces.WeightedGPR(**nodes.files("cohort_file", "splits_file"), features_file=path)
        )


def test_the_digest_of_features_follows_their_values_and_not_their_writer(nodes, tmp_path):
    for source in (nodes.features_file, nodes.adjusted.features_file):
        xr.load_dataset(source).isel(subject=slice(None, None, -1)).to_netcdf(tmp_path / "again.nc")
        assert features_digest(tmp_path / "again.nc") == features_digest(source)
    assert features_digest(nodes.features_file) != features_digest(nodes.adjusted.features_file)


def test_a_cohort_that_was_saved_again_is_refused(nodes, tmp_path):
    xr.load_dataset(nodes.cohort_file).isel(subject=slice(9)).to_netcdf(tmp_path / "fewer.nc")
    with pytest.raises(InputError, match="saved again by another program"):
        run_in(tmp_path, interfaces.MakeSplits(cohort_file=tmp_path / "fewer.nc"))


def test_results_group_by_any_confound_and_load_while_xarray_has_them_open(tmp_path):
    people, regions = frames(*simulate(n=48))
    people = people.rename(columns={"age": "weight"}).assign(**{"scan time / s": np.arange(48.0) % 7})
    confounds = ["site", "weight", "scan time / s"]
    results = run_analysis(
        participants=people, features=regions, confounds=confounds, out_dir=tmp_path, **QUICK
    )
    with xr.open_dataset(tmp_path / "group" / "results.nc") as opened:
        loaded = load_results(tmp_path)
        for dataset in (results.dataset, loaded.dataset, opened):
            means = dataset.groupby("site").mean()["observed"].to_series()
            np.testing.assert_allclose(means, people.groupby("site")["y"].mean())
            np.testing.assert_array_equal(dataset["weight_"], people["weight"])
            assert dataset["null_value"].sizes["permutation"] == 2 and "scan_time_s" in dataset.coords
    assert [confound.name for confound in loaded.cohort.confounds] == confounds


@given(st.lists(st.one_of(st.none(), st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1))))
def test_any_column_of_text_comes_back(tmp_path_factory, texts):
    path, written = (
        tmp_path_factory.getbasetemp() / "text.nc",
        pd.DataFrame({"text": pd.Series(texts, dtype=object)}),
    )
    netcdf.write(path, "test", netcdf.Stored(tables={"rows": written}))
    found = netcdf.read(path, "test").tables["rows"]["text"]
    assert [None if pd.isna(text) else text for text in found] == texts


@pytest.mark.parametrize("folder", sorted(FORMATS.glob("nodes-*")), ids=lambda folder: folder.name)
def test_stored_node_files_still_feed_every_node(folder, tmp_path):
    old = {name: folder / f"{kind}.nc" for name, kind in NODE_FILES.items()}
    splits = {name: old[name] for name in ("cohort_file", "splits_file")}
    model = {
        **splits,
        "features_file": old["features_file"],
        "kernel_files": old["kernel_files"],
        "strategy": "weighted",
    }
    recipe = read_weights(old["weights_file"]).recipe or {"spline_df": 1, "truncate_weights": 1}
    model |= {name: value for name, value in recipe.items() if value is not None}
    fit = run_in(tmp_path, interfaces.WeightedGPR(**model, weights_file=old["weights_file"]))
    # This is a new fit, whose intervals are today's.
    released = table(folder / "predictions.tsv").drop(
        columns=["predicted_low", "predicted_high"], errors="ignore"
    )
    pd.testing.assert_frame_equal(table(fit.predictions_table)[released.columns], released)
    permute = interfaces.RestrictedPermutation(**model, shuffles_file=old["shuffles_file"], permutations=6)
    null_file, expected = (
        run_in(tmp_path, permute).null_file,
        table(folder / "metrics.tsv").set_index("metric"),
    )
    for fit_file, null_files in ((old["fit_file"], null_file), (fit.fit_file, old["null_files"])):
        evaluate = interfaces.StratifiedEvaluation(**splits, fit_file=fit_file, null_files=null_files)
        found = (
            table(run_in(tmp_path, evaluate).metrics_table)
            .query("strategy == 'weighted'")
            .set_index("metric")
        )
        pd.testing.assert_frame_equal(
            *(each.loc[["mse", "mae"], ["value", "p_value"]] for each in (found, expected))
        )
    evaluation, audit = (netcdf.read(folder / f"{kind}.nc", kind).tables for kind in ("evaluation", "audit"))
    np.testing.assert_allclose(evaluation["metrics"]["value"], expected["value"])
    assert list(audit["audit"]["variable"]) == ["site"]
    assert FeatureFile(old["features_file"]).space.coordinates()["x"].max() == 2


def test_a_fit_without_lineage_is_still_refused_for_another_target(tmp_path):
    old = {f"{kind}_file": FORMATS / "nodes-1" / f"{kind}.nc" for kind in ("cohort", "splits", "fit")}
    cohort = read_cohort(old["cohort_file"])
    other = replace(cohort, target=replace(cohort.target, values=cohort.target.values[::-1]))
    old["cohort_file"] = write_cohort(tmp_path / "other.nc", other)
    with pytest.raises(InputError, match="fitted to another target"):
        run_in(tmp_path, interfaces.StratifiedEvaluation(**old))
