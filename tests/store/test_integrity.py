"""A stored file refers to no other file, and its damage is found. All data are simulated."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.nodes import Nodes, run_in
from support.toy import frames, simulate

from nipype_confound import InputError, adapt, interfaces, load_results, predict, run_analysis, run_audit
from nipype_confound.interfaces.base import NODE_FILES
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.integrity import append_checksum
from nipype_confound.store.lineage import lineage_of

FORMATS = Path(__file__).parents[1] / "formats"
PEOPLE, REGIONS = frames(*simulate(n=48))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("integrity") / "out"
    options = {"strategies": ["images-only"], "folds": 2, "permutations": 0, "nprocs": 1, "quiet": True}
    run_analysis(
        participants=PEOPLE, features=REGIONS, target="y", confounds=["site"], out_dir=folder, **options
    )
    return folder


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    return Nodes(tmp_path_factory.mktemp("nodes"), classes=True)


def external_storage(group, marker):
    group.create_dataset("x", (8,), "u1", external=[(str(marker), 0, 8)])


def external_link(group, marker):
    group["x"] = h5py.ExternalLink(str(marker), "/secret")


def soft_link(group, marker):
    group["x"] = h5py.SoftLink("/elsewhere")


def virtual_dataset(group, marker):
    layout = h5py.VirtualLayout((8,), "u1")
    layout[:] = h5py.VirtualSource(str(marker), "secret", (8,))
    group.create_virtual_dataset("x", layout)


def plugin_filter(group, marker):
    group.create_dataset("x", (8,), "u1", compression=32015, allow_unknown_filter=True)


def unwritten_array(group, marker):
    group.create_dataset("x", (10**5, 10**5), "f8", compression="gzip")


TRICKS = [external_storage, external_link, soft_link, virtual_dataset, plugin_filter, unwritten_array]
REFUSAL = "not self-contained|arrays declare"


def altered(source, folder, trick, group="/"):
    """A copy with one more item, and with the right checksum, which any sender can compute."""
    with h5py.File(marker := folder / "marker.h5", "w") as file:
        file["secret"] = np.frombuffer(b"HARMLESS", "u1")
    path = Path(shutil.copyfile(source, folder / "sent.nc"))
    with h5py.File(path, "r+") as file:
        trick(file.require_group(group), marker)
    append_checksum(path)
    return path


@pytest.mark.parametrize("trick", TRICKS)
def test_a_model_or_results_that_refer_elsewhere_are_refused(out, tmp_path, trick):
    for source in (out / "models" / "images-only.nc", FORMATS / "1" / "images-only.nc"):
        sent = altered(source, tmp_path, trick)
        with pytest.raises(InputError, match=REFUSAL):
            predict(sent, features=REGIONS)
        with pytest.raises(InputError, match=REFUSAL):
            adapt(sent, tmp_path / "back.nc", features=REGIONS, participants=PEOPLE, target="y")
    with pytest.raises(InputError, match=REFUSAL):
        load_results(altered(out / "group" / "results.nc", tmp_path, trick, "metrics/deeper"))


@pytest.mark.parametrize("trick", TRICKS)
@pytest.mark.parametrize(("option", "shape"), [("features", (48, 3)), ("matrices", (48, 3, 3))])
def test_a_users_netcdf_that_refers_elsewhere_is_refused(tmp_path, trick, option, shape):
    dims = ("subject", "row", "column")[: len(shape)]
    array = xr.DataArray(np.ones(shape), {"subject": list(REGIONS.index)}, dims)
    array.to_netcdf(tmp_path / "own.nc", engine="h5netcdf")
    sent = {option: altered(tmp_path / "own.nc", tmp_path, trick)}
    with pytest.raises(InputError, match=REFUSAL):
        run_audit(participants=PEOPLE, target="y", confounds=["site"], **sent)


def test_a_users_compressed_netcdf_is_read(tmp_path):
    values = np.zeros((100, 200_000), np.float32)  # 80 MB, in a file of little more than its labels
    array = xr.DataArray(values, {"subject": [f"s{n}" for n in range(100)]}, ("subject", "voxel"), name="x")
    encoding = {"x": {"zlib": True, "shuffle": True, "fletcher32": True}}
    array.to_netcdf(tmp_path / "own.nc", engine="h5netcdf", encoding=encoding)
    assert FeatureFile(tmp_path / "own.nc").shape == values.shape


def damaged_copies(source, folder, n_trials):
    """In turn: one bit flipped, 80 bytes zeroed, the rest zeroed, and the rest cut off."""
    whole = Path(source).read_bytes()
    for trial, place in enumerate([*np.linspace(0, len(whole) - 1, n_trials, dtype=int), len(whole) - 20]):
        start, rest = whole[:place], whole[place:]
        ends = [bytes([rest[0] ^ 4]) + rest[1:], bytes(len(rest[:80])) + rest[80:], bytes(len(rest)), b""]
        if start + ends[trial % 4] != whole:
            (path := folder / f"{trial}.nc").write_bytes(start + ends[trial % 4])
            yield path


def test_any_damage_to_a_model_or_to_results_is_refused(out, tmp_path):
    for path in damaged_copies(out / "models" / "images-only.nc", tmp_path, 300):
        with pytest.raises(InputError, match=path.name):
            predict(path, features=REGIONS)
    for path in damaged_copies(out / "group" / "results.nc", tmp_path, 60):
        with pytest.raises(InputError, match=path.name):
            load_results(path)


@pytest.mark.parametrize("name", NODE_FILES)
def test_any_damage_to_a_node_file_is_refused(nodes, tmp_path, name):
    for path in damaged_copies(getattr(nodes, name), tmp_path, 40):
        with pytest.raises(InputError, match=path.name):
            lineage_of(path, NODE_FILES[name])  # as every interface does with its inputs


def zeroed(source, folder, array):
    with h5py.File(source) as file:
        place = file[array].id.get_offset()
    data = bytearray(Path(source).read_bytes())
    data[place : place + 16] = bytes(16)
    (folder / "damaged.nc").write_bytes(data)
    return folder / "damaged.nc"


def test_damaged_features_are_not_fitted(nodes, tmp_path):
    for source in (nodes.features_file, FORMATS / "nodes-2" / "features.nc"):
        with pytest.raises(InputError, match="is damaged"):
            run_in(tmp_path, interfaces.UnmaskFeatures(features_file=zeroed(source, tmp_path, "features")))


@pytest.mark.parametrize("version", ["1", "2"])
def test_damage_to_an_older_model_gives_no_traceback_and_no_constant(tmp_path, version):
    source = FORMATS / version / "images-only.nc"
    subjects = pd.read_csv(FORMATS / version / "simulated_subjects.tsv", sep="\t", index_col=0)
    n_refused = 0
    for path in damaged_copies(source, tmp_path, 81):
        try:
            assert predict(path, features=subjects)["predicted"].std() > 0
        except InputError:
            n_refused += 1
    assert n_refused > 40
    with pytest.raises(InputError, match="is damaged"):
        predict(zeroed(source, tmp_path, "loadings"), features=subjects)
