"""Names as real pipelines write them find their regions, and other names find none."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from support.brains import table_of, without_freesurfer

from nipype_confound import InputError
from nipype_confound.anatomy import atlases, fsaverage
from nipype_confound.anatomy.atlas_lookup import AtlasSources, locate_features
from nipype_confound.anatomy.atlases import RegionName, parse_region_name
from nipype_confound.data.layouts import Mesh
from nipype_confound.data.spaces import SurfaceAtlasSpace, SurfaceSpace


@pytest.fixture(autouse=True)
def _plain_install(monkeypatch, tmp_path):
    without_freesurfer(monkeypatch, tmp_path)


@pytest.fixture
def labels(shared):
    return shared / "data/atlases/fsaverage5"


def header(path):
    return list(pd.read_csv(path, sep=None, engine="python", nrows=1).columns[1:])


def regions_in(labels, atlas):
    """As aparcstats2table would name them, with each one's side and vertices."""
    regions = {}
    for side in "lr":
        keys, _, names = nib.freesurfer.read_annot(labels / f"{side}h.{atlas}.annot")
        for key, name in enumerate(name.decode() for name in names):
            if (keys == key).any() and not any(
                word in name.lower() for word in ("wall", "unknown", "corpus")
            ):
                regions[f"{side}h_{name}_thickness"] = side.upper(), keys == key
    return regions


def placed(names, *annot):
    return locate_features(table_of(names), AtlasSources([str(path) for path in annot]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lh_precuneus_thickness", ("L", "precuneus", "thickness")),
        ("R_cuneus_surfavg", ("R", "cuneus", "area")),
        ("L_supramargil_thickavg", ("L", "supramarginal", "thickness")),
        ("right.superior.frontal", ("R", "superiorfrontal", "")),
        ("ctx-lh-cuneus", ("L", "cuneus", "")),
        ("thickness left superior frontal", ("L", "superiorfrontal", "thickness")),
        ("rprecuneus", ("R", "precuneus", "")),
        ("lingual", ("", "lingual", "")),
        ("llingual", ("L", "lingual", "")),
        ("Left-Thalamus-Proper", ("L", "thalamus", "")),
        ("RLatVent", ("R", "lateralventricle", "")),
        ("lh_cuneus -- rh_cuneus", None),
        ("lh_parahippocampal_thickness", None),
    ],
)
def test_a_name_is_read_by_whole_words(name, expected):
    known = "precuneus cuneus supramarginal superiorfrontal lingual thalamus lateralventricle hippocampus"
    assert parse_region_name(name, known.split()) == (expected and RegionName(*expected))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("ixi/IXI_aparc_thickness.csv", {"thickness": 68}),
        ("ixi/antsxnetThickness.csv", {"": 62}),
        ("enigma/metr*.csv", {"thickness": 68, "area": 68, "subcortex": 14}),
        ("abide/*.tsv", {"thickness": 68, "area": 68, "volume": 68, "subcortex": 15}),
    ],
)
def test_public_tables_are_placed_after_a_plain_install(shared, files, expected):
    names = [name for path in sorted((shared / "data").glob(files)) for name in header(path)]
    anatomy = placed(dict.fromkeys(names))
    assert {each.measure: len(each.shown) for each in anatomy.placements} == expected
    assert ["DKT" in note for note in anatomy.notes] == [True] * ("ants" in files)


@pytest.mark.parametrize("atlas", ["aparc", "aparc.DKTatlas", "aparc.a2009s", "schaefer100", "schaefer400"])
def test_each_region_gets_its_own_vertices_among_all_the_atlases(labels, atlas):
    regions = dict(reversed(regions_in(labels, atlas).items()))
    anatomy = placed(regions, *labels.glob("lh.*.annot"))
    (placement,) = anatomy.placements
    assert not anatomy.notes
    for feature, (side, vertices) in enumerate(regions.values()):
        np.testing.assert_array_equal(placement.features[side] == feature, vertices)


def test_the_bundled_desikan_killiany_agrees_with_another_copy(labels):
    regions = regions_in(labels, "aparc")
    (placement,) = placed(regions).placements
    same = [(placement.features[side][own] == n).mean() for n, (side, own) in enumerate(regions.values())]
    assert min(same) > 0.9


@pytest.mark.parametrize(
    ("atlas", "given", "word"),
    [
        ("aparc.a2009s", [], "Destrieux"),
        ("schaefer200", [], "Schaefer"),
        ("schaefer200", ["schaefer100"], "Schaefer"),
        ("schaefer200", ["schaefer400"], "Schaefer"),
    ],
)
def test_without_the_right_labels_there_is_a_note_and_no_brain(labels, atlas, given, word):
    anatomy = placed(regions_in(labels, atlas), *(labels / f"lh.{name}.annot" for name in given))
    assert not anatomy.placements
    assert [word in note and "--annot" in note for note in anatomy.notes] == [True]


def test_another_atlas_that_shares_some_names_is_not_drawn():
    shared = ["Precentral", "Insula", "Cuneus", "Lingual", "Fusiform", "Postcentral", "Precuneus"]
    anatomy = placed(
        f"{name}_{side}" for name in [*shared, *map("Other_{}".format, range(40))] for side in "LR"
    )
    assert not anatomy.placements and "--annot" in anatomy.notes[0]
    assert not placed(["region_1", "region_2", "region_3"]).notes


def test_an_installed_freesurfer_lends_its_labels_and_its_aseg(labels, tmp_path, monkeypatch):
    home = tmp_path / "subjects/fsaverage"
    for folder in ("label", "mri"):
        (home / folder).mkdir(parents=True)
    for path in labels.glob("*a2009s.annot"):
        shutil.copy(path, home / "label")
    aseg = np.array([4, 43, 17, 2], np.int32).reshape(4, 1, 1)
    for name in ("aseg", "brain"):
        nib.save(nib.MGHImage(aseg, np.eye(4)), home / f"mri/{name}.mgz")
    monkeypatch.setenv("FREESURFER_HOME", str(tmp_path))
    deep = ["Left-Hippocampus", "Right-Lateral-Ventricle", "Left-Lateral-Ventricle"]
    cortical = [name.replace("_and_", "&") for name in regions_in(labels, "aparc.a2009s")]
    cortex, subcortex = placed([*deep, *cortical]).placements
    assert cortex.description == "148 regions of the Destrieux atlas"
    assert subcortex.images()[0].get_fdata().ravel().tolist() == [3, 2, 1, 0]


def test_bad_labels_are_refused_with_the_cause(labels, tmp_path):
    def refused(name, message):
        with pytest.raises(InputError, match=message):
            atlases.check_annot([str(tmp_path / name)])

    refused("labels.txt", "give an .annot")
    refused("lh.absent.annot", "lh.absent.annot")
    shutil.copyfile(labels / "lh.aparc.annot", tmp_path / "lh.own.annot")
    refused("lh.own.annot", "rh.own.annot, beside it")
    (tmp_path / "rh.own.annot").write_bytes((labels / "rh.aparc.annot").read_bytes()[:999])
    refused("lh.own.annot", "rh.own.annot: truncated")
    _, colours, names = nib.freesurfer.read_annot(labels / "rh.aparc.annot")
    nib.freesurfer.write_annot(tmp_path / "rh.own.annot", np.ones(500, int), colours, names)
    refused("lh.own.annot", "500 vertices, so it is not on fsaverage")
    nib.freesurfer.write_annot(tmp_path / "rh.own.annot", np.arange(10_242) // 300, colours, names)
    refused("lh.own.annot", "another mesh")


def vertices_with(mean, sides=("L", "R")):
    mesh = Mesh(sides, (len(mean) // len(sides),) * len(sides), ".mgh")
    return locate_features(
        SurfaceSpace(np.arange(len(mean)), mesh.geometry(), {"mean": mean}), AtlasSources()
    )


def test_real_fsaverage_is_drawn_and_fs_lr_of_the_same_size_is_not(shared):
    files = sorted((shared / "data/freesurfer/mgh_subject12345/surf").glob("*.mgh"))
    (placement,) = vertices_with(
        np.concatenate([nib.load(path).get_fdata().ravel() for path in files])
    ).placements
    assert placement.features["R"][5] == 163_842 + 5

    other = nib.load(shared / "data/cifti/lh.conte69_32k_thickness.dscalar.nii").get_fdata()[0, :10_242]
    anatomy = vertices_with(other, ("L",))
    assert not anatomy.placements and "another mesh" in anatomy.notes[0]


def test_vertices_need_a_known_side_and_size():
    noise = np.random.default_rng(0).normal(size=10_242)
    assert vertices_with(noise + 50 * (np.arange(10_242) < 500), ("L",)).placements
    assert list(vertices_with(noise, ("R",)).placements[0].features) == ["R"]
    assert not vertices_with(noise, ("",)).placements and not vertices_with(noise[:5000]).placements


def test_a_surface_atlas_brings_its_own_regions():
    regions = (fsaverage.surface("white", "L")[0][:, 1] > 0).astype(int)
    arrays = {"voxels": np.arange(10_242), "regions": regions, "mean": np.array([2.0, 3.0])}
    space = SurfaceAtlasSpace(
        np.array(["back", "front"], object), Mesh(("L",), (10_242,), ".mgh").geometry(), arrays
    )
    np.testing.assert_array_equal(locate_features(space, AtlasSources()).placements[0].features["L"], regions)
