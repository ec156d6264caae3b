"""Files of arrays as MATLAB, NumPy and other writers of netCDF make them. All but ABIDE's are simulated."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from nilearn.connectome import sym_matrix_to_vec
from scipy import sparse
from scipy.io import netcdf_file, savemat
from support.connectomes import REGIONS, edges, matrix, series
from support.files import load, people, read_like

from nipype_confound import InputError
from nipype_confound.io.new_subjects import options_like
from nipype_confound.options.table import FeatureOptions

EVERYONE = range(1, 13)
IDS = [f"sub-{number}" for number in EVERYONE]
STACK = np.array([matrix(number) for number in EVERYONE])
CELL = np.array(REGIONS, object)


def table(n=12, **options):
    return load(participants=people(n), target="age", **options).table


def save_v73(path, variables):
    """MATLAB's HDF5: the axes are reversed, text is UTF-16 codes, and a cell holds references."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def add(name, values, kind):
            file[name] = values
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        for name, values in variables.items():
            if values.dtype.kind == "f":
                add(name, values.T, "double")
                continue
            cells = [add(f"#refs#/{name}{own}", np.uint16([[ord(c)] for c in own]), "char") for own in values]
            add(name, np.array([cells], h5py.ref_dtype), "cell")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "v5.mat": savemat,
    "struct.mat": lambda path, variables: savemat(path, {"net": variables}),
    "v73.mat": save_v73,
    "numpy.npz": lambda path, own: np.savez(path, **{k: np.array(v.tolist()) for k, v in own.items()}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_subjects_file_and_a_stack_give_the_same_named_edges(tmp_path, name):
    for subject, values in zip(IDS, STACK, strict=True):
        WRITERS[name](tmp_path / f"{subject}_{name}", {"fc": values, "labels": CELL, "xyz": values[:, :3]})
    stack = STACK[::-1] if name.endswith("npz") else STACK[::-1].transpose(1, 2, 0)
    WRITERS[name](tmp_path / name, {"fc": stack, "labels": CELL, "subjects": np.array(IDS[::-1], object)})
    for pattern in ("sub-*", name):
        space, values = table(matrices=tmp_path / pattern)
        assert list(space.regions) == REGIONS
        np.testing.assert_allclose(values, edges(EVERYONE), atol=1e-6)


@pytest.mark.parametrize("name", WRITERS)
def test_rows_stay_rows(tmp_path, name):
    WRITERS[name](tmp_path / f"sub-1_{name}", {"flow": np.arange(9.0).reshape(3, 3)})
    WRITERS[name](tmp_path / f"time-{name}", {"ROISignals": series(1).to_numpy()})
    space, values = load(False, matrices=tmp_path / "sub-*").table
    assert dict(zip(space.labels, values[0], strict=True))["region-1 -> region-3"] == 2
    values = load(False, timeseries=tmp_path / "time-*").table[1]
    np.testing.assert_allclose(np.arctanh(values), edges([1]), atol=1e-6)


def test_qsirecons_matrices_are_chosen_by_name_and_a_model_remembers_which(tmp_path):
    counts = np.round(100 * np.abs(STACK))
    for subject, own in zip(IDS, counts, strict=True):
        variables = {
            "atlas_A_region_labels": np.array([*"abcde"], object),
            "atlas_A_count_connectivity": 2 * own,
            "atlas_B_region_ids": np.arange(5),
            "atlas_B_region_labels": np.array(REGIONS),
            "atlas_B_count_connectivity": sparse.csc_array(own),
            "command": "tck2connectome",
        }
        savemat(tmp_path / f"{subject}_connectivity.mat", variables, long_field_names=True)
    (tmp_path / "sub-1_connectivity.json").write_text("{}")
    files, names = tmp_path / "sub-*", [f"atlas_{own}_count_connectivity" for own in "BA"]
    with pytest.raises(InputError, match=rf"--feature-sheets .* {names[0]} \(5 x 5\)"):
        table(matrices=files)
    with pytest.raises(InputError, match=f"has no array 'count'.*{names[0]}"):
        table(matrices=files, feature_sheets="count")
    space, values = table(matrices=files, feature_sheets=names)
    assert [list(part.regions) for part in space.parts().values()] == [REGIONS, [*"abcde"]]
    upper = counts[:, *np.triu_indices(5, 1)]
    np.testing.assert_array_equal(values, np.hstack([upper, 2 * upper]))
    new = options_like(space, FeatureOptions(matrices=(str(tmp_path / "sub-3_connectivity.mat"),)))
    inputs = load(False, matrices=new.matrices, feature_sheets=new.feature_sheets)
    np.testing.assert_array_equal(read_like(space, inputs), values[[2]])


def test_conns_z_is_not_transformed_again_and_its_numbers_are_not_taken_for_other_ids(tmp_path):
    z = np.where(np.eye(5), np.nan, STACK)
    z = np.concatenate([z[:, :, ::-1], np.ones((12, 5, 1))], axis=2)
    labels = {"names": CELL, "names2": np.array([*REGIONS[::-1], "Grey Matter"], object), "DOF": 58}
    labels["xyz"] = np.fromiter((np.array([[i, 0.0, 0.0]]) for i in range(6)), object)
    for number, own in zip(EVERYONE, z, strict=True):
        savemat(tmp_path / f"resultsROI_Subject{number:03d}_Condition001.mat", {"Z": own, **labels})
    savemat(whole := tmp_path / "resultsROI_Condition001.mat", {"Z": z.transpose(1, 2, 0), **labels})
    files, expected = tmp_path / "resultsROI_Subject*", edges(EVERYONE, np.asarray)
    for options in ({"matrices": files}, {"matrices": whole, "subject_ids": IDS}):
        space, values = table(**options)
        assert list(space.regions) == REGIONS and space.geometry["positions"][0] == [4, 0, 0]
        np.testing.assert_allclose(values, expected, atol=1e-6)
    with_gap = {"participants": people(13).drop(2), "target": "age", "matrices": files}
    with pytest.raises(InputError, match=r"order in its project.*--subject-ids"):
        load(**with_gap)
    values = load(**with_gap, subject_ids=list(with_gap["participants"]["participant_id"])).table[1]
    np.testing.assert_allclose(values, expected, atol=1e-6)


def networks(n_subjects, n_regions=12):
    """Correlations from a few sources, on which each subject's regions load in their own way."""
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(n_subjects, n_regions, 2)) @ rng.normal(size=(2, 80))
    return np.array([np.corrcoef(own) for own in signals + rng.normal(size=signals.shape)])


VECTORS = {
    "numpy": lambda stack: stack[:, *np.triu_indices(12, 1)],
    "numpy with the diagonal": lambda stack: stack[:, *np.triu_indices(12)],
    "nilearn": lambda stack: sym_matrix_to_vec(stack, discard_diagonal=True),
    "nilearn with the diagonal": sym_matrix_to_vec,
}


@pytest.mark.parametrize("maker", VECTORS)
def test_the_order_of_edge_vectors_is_found_and_holds_for_a_few_new_ones(tmp_path, maker):
    stack, ids = networks(30), people(30)["participant_id"].to_numpy(str)
    vectors, expected = VECTORS[maker](stack), np.arctanh(VECTORS["numpy"](stack))
    for name, rows in (("a", slice(2, None)), ("b", slice(2))):
        np.savez(tmp_path / f"{name}.npz", r=vectors[rows], ids=ids[rows])
    space, values = table(30, matrices=tmp_path / "*.npz")
    np.testing.assert_allclose(values, expected, atol=1e-5)
    new = load(False, matrices=tmp_path / "b.npz")
    np.testing.assert_allclose(read_like(space, new), expected[:2], atol=1e-5)
    pd.DataFrame(vectors, ids).to_csv(tmp_path / "edges.csv")
    np.testing.assert_allclose(table(30, matrices=tmp_path / "edges.csv")[1], values, atol=1e-6)
    np.save(bare := tmp_path / "bare.npy", vectors)
    with pytest.raises(InputError, match="--subject-ids"):
        table(30, matrices=bare)
    np.testing.assert_array_equal(table(30, matrices=bare, subject_ids=list(ids))[1], values)


def test_abides_stack(shared):
    path = shared / "data" / "abide" / "connectivity" / "aal116_pearson.npz"
    inputs, published = load(False, matrices=path), np.load(path)
    rows = list(map(list(published["ids"]).index, inputs.cohort.subjects))
    np.testing.assert_array_equal(inputs.table[1], published["r"][rows])
    assert len(rows) == 871
    assert inputs.table[0].geometry["triangle"] == "upper"


def test_damage_and_pickles_are_named(tmp_path):
    np.savez(tmp_path / "all.npz", r=STACK, ids=np.array(IDS, object))
    with pytest.raises(InputError, match=r"all.npz: holds Python objects.*astype\(str\)"):
        table(matrices=tmp_path / "all.npz")
    for subject, values in zip(IDS, STACK, strict=True):
        savemat(path := tmp_path / f"{subject}.mat", {"fc": values})
        path.write_bytes(path.read_bytes()[: 200 if subject in IDS[:2] else None])
    with pytest.raises(InputError, match=r"2 files cannot be used:\n.*sub-1.mat: truncated"):
        table(matrices=tmp_path / "*.mat")


@pytest.mark.parametrize("is_counted", [False, True])
@pytest.mark.parametrize("is_own_variable", [False, True])
@pytest.mark.parametrize("option", ["features", "matrices"])
def test_netcdf_text_as_padded_characters(tmp_path, option, is_own_variable, is_counted):
    """R's ncdf4 also numbers each dimension, even that of the characters."""
    names = [*REGIONS[:4], "Noyau caudé"]
    with netcdf_file(path := tmp_path / "brains.nc", "w") as file:
        for dim, size in {"subject": 12, "region": 5, "other": 5, "nchar": 16}.items():
            file.createDimension(dim, size)
            if is_counted and (is_own_variable or dim == "nchar"):
                file.createVariable(dim, "i", (dim,))[:] = np.arange(1, size + 1)
        for dim, own, labels in (("subject", "subject_id", IDS[::-1]), ("region", "region_name", names)):
            padded = np.array([label.encode().ljust(16) for label in labels]).view("S1").reshape(-1, 16)
            file.createVariable(own if is_own_variable else dim, "c", (dim, "nchar"))[:] = padded
        stack = STACK[::-1, 0] if option == "features" else STACK[::-1]
        file.createVariable("values", "d", ("subject", "region", "other")[: stack.ndim])[:] = stack
    space, values = table(**{option: path})
    assert list(space.labels if option == "features" else space.regions) == names
    np.testing.assert_allclose(values, STACK[:, 0] if option == "features" else edges(EVERYONE), atol=1e-6)


def test_netcdf_text_as_bytes(tmp_path):
    coordinates = [("subject", np.array(IDS, "S")), ("region", np.array(REGIONS, "S"))]
    xr.DataArray(STACK[:, 0], coordinates).to_netcdf(tmp_path / "brains.nc", engine="h5netcdf")
    space, values = table(features=tmp_path / "brains.nc")
    assert list(space.labels) == REGIONS and np.array_equal(values, STACK[:, 0])
