"""Matrices and time series as users save them. All but ABIDE's and the CIFTI sample are simulated."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from nibabel.cifti2 import SeriesAxis
from sklearn.covariance import LedoitWolf
from support.connectomes import (
    PARCELS,
    REGIONS,
    edges,
    matrix,
    relmat,
    relmats,
    save_cifti,
    series,
    without_region,
)
from support.files import load, people, read_like, save, save_image

from nipype_confound import InputError
from nipype_confound.data.cohort import Cause
from nipype_confound.io.maps import write_map

EVERYONE = range(1, 13)


def cohort(**options):
    return load(participants=people(), target="age", confounds=["site"], **options)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6, rtol=1e-5)


def stacked(frames):
    subjects = [f"sub-{number}" for number in range(1, len(frames) + 1)]
    return xr.DataArray(np.array(frames), [("subject", subjects), ("region", REGIONS), ("other", REGIONS)])


def coded(frame, codes):
    return pd.DataFrame(frame.to_numpy(), codes if len(frame) == len(codes) else None, codes)


FORMS = {
    "xcpd.tsv": (True, relmat),
    "pandas.csv": (True, lambda frame, path: frame.to_csv(path)),
    "zipped.csv.gz": (True, lambda frame, path: frame.to_csv(path)),
    "excel.csv": (
        True,
        lambda f, path: f.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
    ),
    "header.csv": (True, lambda frame, path: frame.to_csv(path, index=False)),
    "side.csv": (True, lambda frame, path: frame.to_csv(path, header=False)),
    "r.txt": (True, lambda frame, path: frame.to_csv(path, sep=" ", index_label=False, quoting=2)),
    "rows_reversed.tsv": (True, lambda frame, path: relmat(frame[::-1], path)),
    "comment.txt": (True, lambda frame, path: np.savetxt(path, frame, header=" ".join(REGIONS))),
    "pconn.nii": (True, lambda frame, path: save_cifti(path, frame, PARCELS, PARCELS)),
    "bare.txt": (False, lambda frame, path: np.savetxt(path, frame, "%12.8f", header="made by hand")),
    "trailing.csv": (False, lambda frame, path: np.savetxt(path, frame, delimiter=",", newline=",\n")),
    "numbered.csv": (False, lambda frame, path: pd.DataFrame(frame.to_numpy()).to_csv(path)),
    "counted.csv": (False, lambda frame, path: pd.DataFrame(frame.to_numpy()).to_csv(path, index=False)),
    "upper.csv": (False, lambda frame, path: np.savetxt(path, np.triu(frame), delimiter=",")),
    "lower.txt": (False, lambda frame, path: np.savetxt(path, np.tril(frame, -1))),
    "blank_diagonal.csv": (
        False,
        lambda f, path: f.mask(np.eye(5) > 0).to_csv(path, header=False, index=False),
    ),
    "floats.csv": (False, lambda frame, path: coded(frame, np.arange(1.0, 6)).to_csv(path)),
    "floats_above.csv": (False, lambda f, path: coded(f, np.arange(1.0, 6)).to_csv(path, index=False)),
    "floats_titled.tsv": (False, lambda frame, path: relmat(coded(frame, np.arange(1.0, 6)), path)),
    "array.npy": (False, lambda frame, path: np.save(path, frame)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_file_gives_the_same_edges(tmp_path, form):
    is_named, write = FORMS[form]
    for number in EVERYONE:
        write(matrix(number), tmp_path / f"sub-{number}_r.{form}")
    space, values = cohort(matrices=tmp_path / "sub-*").table
    assert values.dtype == np.float32
    assert_close(values, edges(EVERYONE))
    assert space.labels[1] == ("LH_Vis_1 -- RH_Vis_1" if is_named else "region-1 -- region-3")


@given(st.lists(st.permutations(REGIONS), min_size=11, max_size=11))
def test_regions_are_aligned_by_name(tmp_path_factory, orders):
    changed = {number: matrix(number).loc[order, order] for number, order in enumerate(orders, start=2)}
    files = relmats(tmp_path_factory.mktemp("orders"), changed=changed)
    assert_close(cohort(matrices=files).table[1], edges(EVERYONE))


def test_a_whole_cohort_may_be_one_array(tmp_path):
    array = stacked([matrix(number) for number in EVERYONE]).assign_coords(network=("region", list("abaab")))
    array.to_netcdf(tmp_path / "all.nc", engine="h5netcdf")
    for source in (array, array[::-1, :, ::-1].transpose("other", "subject", "region"), tmp_path / "all.nc"):
        space, values = cohort(matrices=source).table
        assert_close(
            [space.to_matrix(row)[0, 1] for row in values],
            np.arctanh(array.sel(region=space.regions[0], other=space.regions[1])),
        )
        assert dict(zip(space.regions, space.networks, strict=True))["Thalamus"] == "b"
    np.save(tmp_path / "all.npy", array)
    assert_close(
        cohort(matrices=tmp_path / "all.npy", subject_ids=array.subject.values).table[1], edges(EVERYONE)
    )
    with pytest.raises(InputError, match="--subject-ids"):
        cohort(matrices=tmp_path / "all.npy")


def test_only_correlations_get_fishers_z(tmp_path):
    assert_close(cohort(matrices=relmats(tmp_path), no_fisher_z=True).table[1], edges(EVERYONE, np.positive))
    for transform in (lambda r: 3 * r, lambda r: np.abs(r) / 2, lambda r: np.round(1000 * np.abs(r))):
        inputs = cohort(
            matrices=relmats(tmp_path, changed={n: transform(matrix(n)) * (1 - np.eye(5)) for n in EVERYONE})
        )
        assert_close(inputs.table[1], edges(EVERYONE, transform))
        assert "used as they are" in " ".join(inputs.cohort.notes)


def test_a_matrix_that_is_not_symmetric_gives_both_triangles():
    flows = np.random.default_rng(0).uniform(1, 9, (12, 5, 5))
    space, values = cohort(matrices=stacked(flows)).table
    assert values.shape == (12, 20)
    assert_close(values[:, list(space.labels).index("Thalamus -> LH_Vis_1")], flows[:, 4, 0])


def test_all_the_files_that_do_not_belong_are_named_at_once(tmp_path):
    lopsided = matrix(4).copy()
    lopsided.iloc[0, 1] += 0.2
    renamed = {"Thalamus": "Pons"}
    changed = {
        1: matrix(1).iloc[:4, :4],
        3: matrix(3).rename(index=renamed, columns=renamed),
        4: lopsided,
        5: 3 * matrix(5),
        6: matrix(6)[:4],
        7: matrix(7).astype(object).replace(matrix(7).iloc[2, 3], "oops"),
    }
    files = relmats(tmp_path, changed=changed)
    np.savetxt(files[7], matrix(8))
    (tmp_path / "sub-9_relmat.tsv").write_text((tmp_path / "sub-9_relmat.tsv").read_text()[:-30])
    with pytest.raises(InputError, match="8 files cannot be used") as refusal:
        cohort(matrices=files)
    lines = {line.split("sub-")[1][0]: line for line in str(refusal.value).splitlines()[1:]}
    for number, words in zip(
        "13456789",
        [
            "(4 against 5): it lacks 'Thalamus'",
            "has 'Pons'",
            "not symmetric",
            "others hold correlations",
            "4 rows and 5 columns",
            "'oops'",
            "does not name",
            "cut short",
        ],
        strict=True,
    ):
        assert words in lines[number]


def test_correlations_that_are_all_lopsided_are_not_taken_for_directed_edges():
    with pytest.raises(InputError, match="'sub-2': is not symmetric, as correlations are"):
        cohort(matrices=stacked([matrix(number) * (1 - np.tri(5, k=-1) / 2) for number in EVERYONE]))


@pytest.mark.parametrize("empty", [np.nan, 0])
def test_the_user_chooses_between_subjects_and_edges(tmp_path, empty):
    files = relmats(tmp_path, changed={3: without_region(3, "Thalamus").fillna(empty)})
    by_default = cohort(matrices=files)
    assert by_default.cohort.excluded == (("sub-3", (Cause.MISSING, "lacks over 20% of the features")),)
    assert "Regions that are empty in some subjects: 'Thalamus' (1)." in by_default.cohort.notes
    assert_close(by_default.table[1], edges(n for n in EVERYONE if n != 3))
    space, values = cohort(matrices=files, missing_edges="drop-edges").table
    assert not any("Thalamus" in label for label in space.labels)
    assert_close(values, edges(EVERYONE)[:, [0, 1, 2, 4, 5, 7]])


def test_a_few_missing_edges_cost_nothing_unless_the_user_asks(tmp_path):
    holed = matrix(3)
    holed.iloc[0, 1] = holed.iloc[1, 0] = np.nan
    files = relmats(tmp_path, changed={3: holed})
    values = cohort(matrices=files).table[1]
    assert values.shape == (12, 10) and np.isnan(values).sum() == 1
    assert cohort(matrices=files, missing_edges="drop-subjects").table[1].shape == (11, 10)
    assert cohort(matrices=files, missing_edges="drop-edges").table[1].shape == (12, 9)


def test_a_region_that_most_lack_goes_and_an_empty_matrix_takes_no_edge_with_it(tmp_path):
    changed = {n: without_region(n, "Thalamus") for n in range(1, 9)} | {12: matrix(12) * np.nan}
    inputs = cohort(matrices=relmats(tmp_path, changed=changed))
    assert inputs.table[1].shape == (11, 6)
    assert inputs.cohort.excluded == (("sub-12", (Cause.EMPTY, "the matrix is zero or NaN everywhere")),)
    everyone = relmats(tmp_path, changed={n: without_region(n, "Thalamus") for n in EVERYONE})
    assert cohort(matrices=everyone, missing_edges="drop-subjects").table[1].shape == (12, 6)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame, path: frame.to_csv(f"{path}.tsv", sep="\t", index=False),
        lambda frame, path: frame.to_csv(f"{path}.csv"),
        lambda frame, path: frame.T.to_csv(f"{path}.csv"),
        lambda frame, path: frame.set_axis(0.8 * frame.index).to_csv(f"{path}.csv", index_label="time"),
        lambda frame, path: frame.reindex(range(-3, 60)).to_csv(f"{path}.csv", index=False, na_rep="n/a"),
        lambda frame, path: np.savetxt(f"{path}.1D", frame),
        lambda frame, path: save_cifti(f"{path}.ptseries.nii", frame, SeriesAxis(0, 2, 60), PARCELS),
    ],
)
def test_time_series_give_pearsons_correlations(tmp_path, write):
    for number in EVERYONE:
        write(series(number) + 3, tmp_path / f"sub-{number}")
    assert_close(cohort(timeseries=tmp_path / "sub-*").table[1], edges(EVERYONE))


CODES = np.array([2001.0, 17, 2101, 53, 9170])
COUNTS = np.array([0, 31, 7, 45, 20]) * np.arange(1, 6)[:, None] * np.tri(5, k=-1).T


@pytest.mark.parametrize(
    "write",
    [
        lambda frame, path: coded(frame, CODES).to_csv(path, index=False),
        lambda frame, path: coded(frame, CODES).to_csv(path, sep="\t"),
        lambda frame, path: coded(frame, CODES).to_csv(path, index_label="time"),
        lambda frame, path: coded(frame, CODES).T.to_csv(path),
        lambda frame, path: coded(frame, CODES).T.to_csv(path, header=False),
        lambda frame, path: np.savetxt(path, np.vstack([CODES, frame])),
        lambda frame, path: np.savetxt(path, np.vstack([CODES, 1e9 + 1e8 * frame]), "%d"),
    ],
)
def test_a_header_of_codes_is_no_time_point(tmp_path, write):
    for number in EVERYONE:
        write(series(number), tmp_path / f"sub-{number}.txt")
    space, values = cohort(timeseries=tmp_path / "sub-*").table
    assert list(space.regions) == ["2001", "17", "2101", "53", "9170"]
    assert_close(values, edges(EVERYONE))


@pytest.mark.parametrize(
    ("first", "write"),
    [
        ("region-1", lambda values, path: np.savetxt(path, values, "%.1f")),
        ("region-1", lambda values, path: np.savetxt(path, np.triu(values), "%d")),
        ("region-1", lambda v, path: pd.DataFrame(v).mask(v == 0).to_csv(path, header=False, index=False)),
        ("2001", lambda values, path: np.savetxt(path, np.vstack([CODES, values]))),
        ("2001", lambda values, path: pd.DataFrame(values, CODES, CODES).to_csv(path)),
        ("17", lambda v, path: coded(pd.DataFrame(v), np.sort(CODES)).mask(v == 0).to_csv(path)),
    ],
)
def test_counts_of_streamlines_are_told_from_codes(tmp_path, first, write):
    for number in EVERYONE:
        write(number * (COUNTS + COUNTS.T), tmp_path / f"sub-{number}.txt")
    space, values = cohort(matrices=tmp_path / "sub-*", outliers="keep").table
    assert space.regions[0] == first
    assert_close(values, np.outer(EVERYONE, COUNTS[np.triu_indices(5, 1)]))


def test_codes_that_one_file_cannot_tell_from_counts_are_found_in_the_cohort(tmp_path):
    for number in EVERYONE:
        frame = pd.DataFrame(number * (COUNTS + COUNTS.T), CODES, CODES)
        frame.mask(frame == 0).to_csv(tmp_path / f"sub-{number}.csv")
    with pytest.raises(InputError, match="same row of whole numbers"):
        cohort(matrices=tmp_path / "sub-*")


def test_times_with_gaps_are_no_region(tmp_path):
    for number in EVERYONE:
        times = 0.8 * np.delete(np.arange(64), [3, 4, 20, 41])
        series(number).set_axis(times).to_csv(tmp_path / f"sub-{number}.csv", index_label="t")
    assert_close(cohort(timeseries=tmp_path / "sub-*").table[1], edges(EVERYONE))


def test_bare_time_series_that_lie_on_their_side_are_refused(shared, tmp_path):
    for path in (shared / "data" / "abide" / "connectivity").glob("*.1D"):
        np.savetxt(tmp_path / f"upright_{path.name}", values := np.loadtxt(path))
        np.savetxt(tmp_path / f"turned_{path.name}", values.T)
        assert load(False, timeseries=tmp_path / f"upright_{path.name}").table[1].shape == (1, 6670)
        with pytest.raises(InputError, match="Transpose the time series"):
            load(False, timeseries=tmp_path / f"turned_{path.name}")


def test_regions_in_the_order_of_their_networks_do_not_seem_transposed(tmp_path):
    rng = np.random.default_rng(0)
    values = 2 * np.repeat(rng.normal(size=(100, 4)), 10, axis=1) + rng.normal(size=(100, 40))
    np.savetxt(tmp_path / "sub-1.txt", values)
    found = load(False, timeseries=tmp_path / "sub-1.txt").table[1]
    assert_close(found[0], np.corrcoef(values.T)[np.triu_indices(40, 1)])


def test_a_file_that_belongs_to_no_matrix_is_not_dropped(tmp_path):
    relmats(tmp_path)
    (tmp_path / "sub-1_relmat.json").write_text("{}")
    assert_close(cohort(matrices=tmp_path / "sub-*").table[1], edges(EVERYONE))
    (tmp_path / "sub-13_relmat.json").write_text("[[1, 0], [0, 1]]")
    with pytest.raises(InputError, match=r"sub-13_relmat.json: is the sidecar of none"):
        cohort(matrices=tmp_path / "sub-*")
    runs = [relmat(matrix(1), tmp_path / "b" / f"sub-1{run}_relmat.tsv") for run in ("", "_run-2")]
    with pytest.raises(InputError, match="may be two runs"):
        load(False, matrices=runs)


def test_partial_correlations_and_flat_regions():
    array = xr.DataArray(
        [series(n) for n in EVERYONE],
        {"subject": people().participant_id.to_numpy()},
        ("subject", "time", "region"),
    )
    array[4, :, 2] = 7
    inputs = cohort(timeseries=array, connectivity="partial-correlation", no_fisher_z=True)
    assert [subject for subject, _ in inputs.cohort.excluded] == ["sub-5"]
    precision = LedoitWolf().fit((series(1) - series(1).mean()) / series(1).std()).precision_
    partial = -precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
    assert_close(inputs.table[1][0], partial[np.triu_indices(5, 1)])


def test_options_for_another_kind_of_source_are_refused(tmp_path):
    files = relmats(tmp_path)
    for options, words in [
        ({"timeseries": files}, "Give matrices with --matrices"),
        ({"matrices": files, "connectivity": "partial-correlation"}, "applies to --timeseries"),
        ({"matrices": files, "atlas": files[0]}, "with --regions"),
        ({"features": people(), "missing_edges": "drop-edges"}, "applies to --matrices"),
    ]:
        with pytest.raises(InputError, match=words):
            cohort(**options)


def test_regions_get_names_networks_and_places(tmp_path):
    files = [tmp_path / f"sub-{number}.txt" for number in EVERYONE]
    for number, path in enumerate(files, start=1):
        np.savetxt(path, matrix(number))
    table = pd.DataFrame({"index": [0, 10, 20, 30, 40, 50], "name": ["Background", *REGIONS]})[::-1]
    atlas = save_image(tmp_path / "atlas.nii", np.arange(0, 60, 10, np.int16).reshape(6, 1, 1))
    space, _ = cohort(matrices=files, regions=[save(table, tmp_path / "labels.csv"), atlas]).table
    assert list(space.regions) == REGIONS and list(space.networks) == ["Vis", "Default", "Vis", "Default", ""]
    assert space.geometry["positions"][1] == [2, -8, -4]
    (tmp_path / "names.txt").write_text("\n".join(REGIONS))
    assert list(cohort(matrices=files, regions=tmp_path / "names.txt").table[0].regions) == REGIONS
    with pytest.raises(InputError, match="has 3 regions, and the matrices have 5"):
        cohort(matrices=files, regions=table[:3])
    with pytest.raises(InputError, match="no row for 'LH_Vis_1'"):
        cohort(matrices=relmats(tmp_path), regions=table[:4])


def test_maps_come_back_as_matrices(tmp_path):
    files = [save_cifti(tmp_path / f"sub-{n}.pconn.nii", matrix(n), PARCELS, PARCELS) for n in EVERYONE]
    space, values = cohort(matrices=files, no_fisher_z=True).table
    table, image = write_map(values[0], space, tmp_path / "map")
    expected = matrix(1).mask(np.eye(5) > 0)
    pd.testing.assert_frame_equal(
        pd.read_csv(table, sep="\t", index_col=0), expected, check_names=False, atol=1e-6
    )
    assert nib.load(image).header.get_axis(0) == PARCELS
    assert_close(nib.load(image).get_fdata(), expected.fillna(0))


def test_new_matrices_are_read_as_the_models_were(tmp_path):
    space, values = cohort(
        matrices=relmats(tmp_path, changed={3: without_region(3, "Thalamus")}), missing_edges="drop-edges"
    ).table

    def new(frame):
        return read_like(space, load(False, matrices=relmat(frame, tmp_path / "new" / "sub-1.tsv")))

    assert_close(new(matrix(1).iloc[3::-1, 3::-1]), values[:1])
    assert list(np.isnan(new(without_region(1, "LH_Vis_1"))[0])) == ["LH_Vis_1" in e for e in space.labels]
    for frame, words in [
        (matrix(1).iloc[1:, 1:], "lack 1 region of the model: 'LH_Vis_1'"),
        (3 * matrix(1), "trained on matrices of correlations"),
        (pd.DataFrame(matrix(1).to_numpy()), "--regions"),
    ]:
        with pytest.raises(InputError, match=words):
            new(frame)


def test_abides_time_series_give_its_published_edges(shared):
    folder = shared / "data" / "abide" / "connectivity"
    published = np.load(folder / "aal116_pearson.npz")
    inputs = load(False, timeseries=folder / "*.1D")
    space, values = inputs.table
    rows = [list(published["ids"]).index(name.removesuffix("_rois_aal")) for name in inputs.cohort.subjects]
    np.testing.assert_allclose(values, published["r"][rows], atol=1 / 256)
    assert list(space.regions) == list(map(str, published["aal_codes"]))


def test_a_real_pconn(shared):
    path = shared / "data" / "cifti" / "noncommercial" / "cortex_fc_avg.pconn.nii"
    space, values = load(False, matrices=path).table
    assert space.labels[0] == "L_V1_ROI -- L_ProS_ROI"
    assert_close(space.to_matrix(values[0], 1), nib.load(path).get_fdata())
