"""Derivatives with XCP-D's names and simulated content."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.connectomes import PARCELS, REGIONS, edges, matrix, relmat, save_cifti, series
from support.files import load, people, save, save_image

from nipype_confound import InputError, load_results, predict
from nipype_confound.cli import main
from nipype_confound.interfaces import LoadMatrices
from nipype_confound.io.bids.app import bids_options, find_connectivity
from nipype_confound.options.table import BidsOptions


def derivative(root, n=12, entity="seg"):
    """Two runs of rest, whose matrices are those numbered i and 100 + i, and a task."""
    for number in range(1, n + 1):
        folder = root / f"sub-{number}" / "func"
        for source, seed, displacements in (
            ("task-rest_run-1", number, [np.nan, 0.1, number / 10]),
            ("task-rest_run-2", 100 + number, [np.nan, 0.2, 0.3, 0.4]),
            ("task-nback", 200 + number, [9.0, 9.0]),
        ):
            stem = f"sub-{number}_{source}_space-MNI_{entity}-Tiny_stat-"
            relmat(matrix(seed), folder / f"{stem}pearsoncorrelation_relmat.tsv")
            save(series(seed), folder / f"{stem}mean_timeseries.tsv", sep="\t")
            motion = pd.DataFrame({"trans_x": 0.0, "framewise_displacement": displacements})
            save(motion, folder / f"sub-{number}_{source}_motion.tsv", sep="\t", na_rep="n/a")
    save(people(n), root / "participants.tsv", sep="\t")
    save_image(
        root / "atlases" / "atlas-Tiny" / "atlas-Tiny_space-MNI_dseg.nii.gz",
        np.arange(6, dtype=np.int16).reshape(3, 2, 1),
    )
    labels = pd.DataFrame({"index": range(1, 6), "label": REGIONS, "network_label": [*"abab", None]})
    save(labels, root / "atlases" / "atlas-Tiny" / "atlas-Tiny_dseg.tsv", sep="\t", na_rep="n/a")
    return root


def group_level(root, selection, **given):
    return load(**bids_options(root, None, BidsOptions(**selection), {"target": "age", **given}))


@pytest.mark.parametrize(("entity", "suffix"), [("seg", None), ("atlas", "timeseries")])
def test_runs_are_averaged_as_fishers_z_and_motion_is_a_confound(tmp_path, entity, suffix):
    selection = {"task": "rest", "seg": "Tiny", "suffix": suffix}
    inputs = group_level(derivative(tmp_path, entity=entity), selection, confounds=["mean_fd"])
    space, values = inputs.table
    np.testing.assert_allclose(values, (edges(range(1, 13)) + edges(range(101, 113))) / 2, atol=1e-6)
    np.testing.assert_allclose(inputs.cohort.confounds[0].values, (1 + np.arange(1, 13) / 10) / 5)
    assert list(space.networks) == [*"abab", ""] and "connectome" in space.views
    assert "Runs are combined for 12 scans" in " ".join(inputs.cohort.notes)


def test_a_concatenated_file_stands_for_its_runs_and_motion_may_select(tmp_path):
    derivative(tmp_path)
    relmat(
        matrix(50),
        tmp_path / "sub-1/func/sub-1_task-rest_space-MNI_seg-Tiny_stat-pearsoncorrelation_relmat.tsv",
    )
    offered = group_level(tmp_path, {"task": "rest"}, atlas="Tiny")
    np.testing.assert_allclose(offered.table[1][:1], edges([50]), atol=1e-6)
    assert "add mean_fd to --confounds" in " ".join(offered.cohort.notes)
    still = group_level(tmp_path, {"task": "rest"}, query="mean_fd < 0.31")
    assert list(still.cohort.subjects) == [f"sub-{number}" for number in range(1, 6)]


def one_run(folder, source, number, censored, is_interpolated=True):
    """A run's time series, matrix and outliers. Gives Fisher's z of the volumes that are kept."""
    frame, flags = series(number), np.isin(range(60), censored)
    kept, stem = frame[~flags], folder / f"sub-1_{source}_space-MNI_seg-Tiny"
    save(frame if is_interpolated else kept, Path(f"{stem}_timeseries.tsv"), sep="\t")
    relmat(kept.corr(), Path(f"{stem}_relmat.tsv"))
    outliers = pd.DataFrame({"framewise_displacement": flags.astype(int)})
    save(outliers, folder / f"sub-1_{source}_outliers.tsv", sep="\t")
    return np.arctanh(kept.corr().to_numpy()[np.triu_indices(5, 1)])


@pytest.mark.parametrize("is_interpolated", [True, False])
def test_censored_volumes_stay_out_and_runs_count_by_what_is_left(tmp_path, is_interpolated):
    short = one_run(tmp_path, "task-rest_run-1", 1, range(5, 45), is_interpolated)
    long = one_run(tmp_path, "task-rest_run-2", 2, [7, 8], is_interpolated)
    for option, suffix in (("timeseries", "timeseries"), ("matrices", "relmat")):
        values = load(False, **{option: tmp_path / f"*_{suffix}.tsv"}).table[1]
        np.testing.assert_allclose(np.arctanh(values[0]), (20 * short + 58 * long) / 78, atol=1e-6)


def test_the_outliers_are_xcpds_last_word_and_must_fit(tmp_path):
    expected = one_run(tmp_path, "task-rest", 1, [3, 4, 5])
    files, path = tmp_path / "*_timeseries.tsv", tmp_path / "sub-1_task-rest_outliers.tsv"
    before = LoadMatrices(timeseries=files).inputs.get_hashval()[1]
    flags = pd.DataFrame({"framewise_displacement": [3, 5], "censor_between": [4, 4]})
    flags = pd.DataFrame({name: np.isin(range(60), own).astype(int) for name, own in flags.items()})
    save(flags.assign(denoising=flags.max(axis=1)), path, sep="\t")
    np.testing.assert_allclose(np.arctanh(load(False, timeseries=files).table[1][0]), expected, atol=1e-6)
    assert LoadMatrices(timeseries=files).inputs.get_hashval()[1] != before
    save(series(2), tmp_path / "sub-2_task-rest_timeseries.tsv", sep="\t")
    with pytest.raises(InputError, match=r"sub-2_task-rest_timeseries.tsv: has no outliers.tsv"):
        load(False, timeseries=files)
    save(flags[:50], path, sep="\t")
    with pytest.raises(InputError, match=r"has 60 time points, but .* lists 50 volumes"):
        load(False, timeseries=files)


def test_mean_fd_is_the_filtered_one(tmp_path):
    derivative(tmp_path)
    for number in range(1, 13):
        stem, raw = (
            tmp_path / f"sub-{number}/func/sub-{number}_task-nback",
            {"framewise_displacement": [9, 9]},
        )
        filtered = [0, number / 50]
        if number % 2:
            both = pd.DataFrame(raw | {"framewise_displacement_filtered": filtered})
            save(both, Path(f"{stem}_motion.tsv"), sep="\t")
        else:
            older = pd.DataFrame({"framewise_displacement": filtered})
            save(older, Path(f"{stem}_desc-filtered_motion.tsv"), sep="\t")
    inputs = group_level(tmp_path, {"task": "nback"}, confounds=["mean_fd"])
    np.testing.assert_allclose(inputs.cohort.confounds[0].values, np.arange(1, 13) / 100)


def test_the_choices_in_xcpds_own_listing(shared, tmp_path):
    for name in (shared / "data" / "listings" / "xcpd_cifti.txt").read_text().split():
        if "." in name:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"several kinds of matrix(.|\n)*--seg 4S256Parcels"):
        find_connectivity(tmp_path, BidsOptions(), {})
    option, files = find_connectivity(tmp_path, BidsOptions(seg="4S156Parcels", task="imagery"), {})
    name = "sub-01_task-imagery_space-fsLR_atlas-4S156Parcels_stat-pearsoncorrelation_relmat.tsv"
    assert (option, [Path(file.path).name for file in files]) == ("matrices", [name])
    assert find_connectivity(tmp_path, BidsOptions(suffix="thickness"), {})[1] == []


@pytest.mark.parametrize(
    ("source", "product"),
    [
        ("hash-1a+2b_task-rest", "space-MNI_atlas-Tiny_stat-pearsoncorrelation_relmat.tsv"),
        ("task-rest_proc-optcom", "space-MNI_seg-Tiny_stat-pearsoncorrelation_relmat.tsv"),
        ("task-rest", "space-MNI_atlas-Tiny_measure-pearsoncorrelation_conmat.tsv"),
        ("task-rest", "space-fsLR_seg-Tiny_den-91k_stat-pearsoncorrelation_boldmap.pconn.nii"),
    ],
)
def test_each_layout_gives_the_edges_and_the_motion(tmp_path, source, product):
    for number in range(1, 13):
        (folder := tmp_path / f"sub-{number}/ses-1/func").mkdir(parents=True)
        path = folder / f"sub-{number}_ses-1_{source}_{product}"
        save_cifti(path, matrix(number), PARCELS, PARCELS) if ".nii" in product else relmat(
            matrix(number), path
        )
        for own, mm in ((source, number / 10), (source.replace("1a", "3c").replace("optcom", "meica"), 9)):
            if own != source or mm != 9:
                motion = pd.DataFrame({"trans_x": 0.0, "framewise_displacement": [mm, mm]})
                save(motion, folder / f"sub-{number}_ses-1_{own}_motion.tsv", sep="\t")
    inputs = group_level(tmp_path, {}, participants=people(), confounds=["mean_fd"])
    np.testing.assert_allclose(inputs.table[1], edges(range(1, 13)), atol=1e-6)
    np.testing.assert_allclose(inputs.cohort.confounds[0].values, np.arange(1, 13) / 10)


def test_regions_reho_and_alff_are_averaged_over_runs_by_their_volumes(tmp_path):
    derivative(tmp_path)
    rows = np.random.default_rng(0).uniform(0.2, 0.9, (2, 12, 2, 5))
    rows[0, 0, 0, 0] = np.nan
    for measure, subject, run in np.ndindex(2, 12, 2):
        name = (
            f"sub-{subject + 1}_task-rest_run-{run + 1}_space-MNI_seg-Tiny_stat-{('reho', 'alff')[measure]}"
        )
        row = pd.DataFrame([rows[measure, subject, run]], columns=REGIONS)
        save(row, tmp_path / f"sub-{subject + 1}/func/{name}_bold.tsv", sep="\t", na_rep="n/a")
    expected = np.nan_to_num((3 * rows[:, :, 0] + 4 * rows[:, :, 1]) / 7, nan=rows[0, 0, 1, 0])
    inputs = group_level(tmp_path, {"seg": "Tiny", "entities": ("stat-reho",)}, confounds=["mean_fd"])
    assert list(inputs.table[0].labels) == [f"{name}_reho" for name in REGIONS]
    np.testing.assert_allclose(inputs.table[1], expected[0])
    np.testing.assert_allclose(inputs.cohort.confounds[0].values, (1 + np.arange(1, 13) / 10) / 5)
    both = load(participants=people(), target="age", features=tmp_path / "*/func/*_bold.tsv")
    np.testing.assert_allclose(both.table[1], np.hstack(expected[::-1]))


def test_the_command_and_its_model(tmp_path, capsys):
    root, out = derivative(tmp_path / "xcp_d", 24), tmp_path / "out"
    command = ["bids", str(root), str(out)]
    assert main([*command, "participant"]) == 2 and "--task nback" in capsys.readouterr().err
    assert main([*command, "participant", "--task", "rest"]) == 0 and "24 scans" in capsys.readouterr().out
    options = (
        "--target age --confounds mean_fd --strategies adjusted-train --folds 2 --permutations 0 --nprocs 1"
    )
    partial = ["--task", "rest", "--connectivity", "partial-correlation"]
    assert main([*command, "group", *partial, *options.split()]) == 0
    assert "partial correlation" in load_results(out).space.description()
    new = predict(
        out / "models" / "adjusted-train.nc", timeseries=root / "sub-2" / "func" / "*rest*timeseries.tsv"
    )
    assert list(new["participant_id"]) == ["sub-2"] and np.isfinite(new["predicted"]).all()


def test_a_selection_that_leaves_one_kind_of_image_still_means_the_images(tmp_path):
    derivative(tmp_path, n=2)
    for number in (1, 2):
        save_image(tmp_path / f"sub-{number}/func/sub-{number}_stat-reho_boldmap.nii.gz", np.ones((2, 2, 2)))
    assert find_connectivity(tmp_path, BidsOptions(datatype="func"), {})[1] == []
    assert len(find_connectivity(tmp_path, BidsOptions(datatype="func", task="nback"), {})[1]) == 2
