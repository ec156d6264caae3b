"""CIFTI maps, and atlases for surfaces. The cohorts are simulated, some from public files."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, LabelAxis, ScalarAxis
from support.connectomes import PARCELS, REGIONS, save_cifti
from support.files import AFFINE, load, masked, people, read_like, save_surface, thickness, volumes

from nipype_confound import InputError, run_analysis
from nipype_confound.interfaces import MaskImages
from nipype_confound.io.inputs import summary_lines
from nipype_confound.io.maps import write_map
from nipype_confound.plotting import plot_vertices

ONE = ScalarAxis(["thickness"])
LEFT, RIGHT = (BrainModelAxis.from_surface(np.arange(3, 20), 20, f"cortex_{s}") for s in ("left", "right"))
CORTEX = LEFT + RIGHT
BRAIN = CORTEX + BrainModelAxis.from_mask(np.ones((2, 2, 1)), "thalamus_left", AFFINE)


def dense(number):
    return np.r_[thickness(number, "lh")[3:], thickness(number, "rh")[3:], number + np.arange(4.0)]


def dscalars(folder, n=4):
    return [
        save_cifti(folder / f"sub-{i}_thickness.dscalar.nii", [dense(i)], ONE, BRAIN) for i in range(1, n + 1)
    ]


def annots(folder):
    """Vertices 0 to 4 are the medial wall, 5 to 9 the insula, and the rest the cuneus."""
    for side in ("lh", "rh"):
        colours = np.array([[1, 0, 0, 0], [2, 0, 0, 0], [3, 0, 0, 0]])
        keys = np.repeat([0, 1, 2], [5, 5, 10])
        nib.freesurfer.write_annot(
            folder / f"{side}.aparc.annot", keys, colours, ["Medial_wall", "insula", "cuneus"]
        )
    return str(folder / "lh.aparc.annot")


def region_means(number):
    return [
        thickness(number, side)[part].mean()
        for side in ("lh", "rh")
        for part in (slice(5, 10), slice(10, 20))
    ]


def test_dense_maps_go_in_and_come_back_as_cifti(tmp_path):
    files = dscalars(tmp_path)
    features = masked(tmp_path, files)
    np.testing.assert_allclose(features.read(), [dense(i) for i in range(1, 5)])
    assert list(features.space.coordinates()["structure"][[0, 17, -1]]) == [
        "CORTEX_LEFT",
        "CORTEX_RIGHT",
        "THALAMUS_LEFT",
    ]
    (path,) = write_map(features.read()[1], features.space, tmp_path / "map")
    image = nib.load(path)
    assert path.name == "map.dscalar.nii" and image.header.get_axis(1) == BRAIN
    assert image.nifti_header.get_intent()[0] == "ConnDenseScalar"
    np.testing.assert_allclose(image.get_fdata()[0], dense(2))
    np.testing.assert_array_equal(
        read_like(features.space, load(False, images=files[2])), features.read()[2:3]
    )


def test_a_run_draws_the_grayordinates(tmp_path):
    quick = {"strategies": ["images-only"], "folds": 2, "permutations": 0, "nprocs": 1}
    results = run_analysis(
        participants=people(24), images=dscalars(tmp_path, 24), target="age", confounds=["site"], **quick
    )
    ticks = [label.get_text() for label in plot_vertices(results).get_xticklabels()]
    assert ticks == ["left vertices", "right vertices", "subcortex"]


def test_parcels_are_aligned_by_name(tmp_path):
    values, turned = np.random.default_rng(0).uniform(1, 2, (3, 5)), PARCELS[::-1]
    files = [
        save_cifti(
            tmp_path / f"sub-{i}.pscalar.nii", [row[::-1] if i else row], ONE, turned if i else PARCELS
        )
        for i, row in enumerate(values)
    ]
    features = masked(tmp_path, files)
    assert list(features.space.names) == REGIONS
    np.testing.assert_allclose(features.read(), values, 1e-6)
    table, image = write_map(values[0], features.space, tmp_path / "map")
    assert (table.name, image.name) == ("map.tsv", "map.pscalar.nii")
    np.testing.assert_allclose(nib.load(image).get_fdata(), values[:1], 1e-6)


def test_a_merged_file_is_a_stack(tmp_path):
    path = save_cifti(
        tmp_path / "all.dscalar.nii", [dense(i) for i in (3, 1, 2)], ScalarAxis(list("cab")), BRAIN
    )
    inputs = load(participants=people(3), images=path, subject_ids=["sub-3", "sub-1", "sub-2"], target="age")
    np.testing.assert_allclose(inputs.table[1], [dense(i) for i in (1, 2, 3)])


def test_files_that_do_not_belong_are_named(tmp_path):
    files = dscalars(tmp_path, 7)
    save_cifti(files[0], [dense(1)[:34]], ONE, CORTEX)
    save_cifti(files[1], [dense(2)] * 2, ScalarAxis(["myelin", "thickness"]), BRAIN)
    save_cifti(files[2], [dense(3)], ONE, BRAIN[17:34] + BRAIN[:17] + BRAIN[34:])
    with pytest.raises(InputError, match="3 files") as refusal:
        load(False, images=files)
    for words in ("has 34 grayordinates, not 38", "(myelin, thickness)", "in other places"):
        assert words in str(refusal.value)


@pytest.mark.parametrize("form", ["mgh", "gii", "cifti"])
def test_an_annot_gives_region_means_without_the_medial_wall(tmp_path, form):
    files = (
        dscalars(tmp_path)
        if form == "cifti"
        else [
            save_surface(tmp_path / f"{side}.sub-{i}.{form}", thickness(i, side))
            for i in range(1, 5)
            for side in ("lh", "rh")
        ]
    )
    features = masked(tmp_path, files, atlas=annots(tmp_path))
    assert list(features.space.names) == ["lh_insula", "lh_cuneus", "rh_insula", "rh_cuneus"]
    np.testing.assert_allclose(features.read(), [region_means(i) for i in range(1, 5)], 1e-6)
    np.testing.assert_allclose(read_like(features.space, load(False, images=files)), features.read(), 1e-6)
    assert len(write_map(np.arange(4.0), features.space, tmp_path / "map")) == (2 if form == "cifti" else 3)


def test_a_dlabel_is_laid_on_the_maps_by_vertex_and_voxel(tmp_path):
    whole = BrainModelAxis.from_mask(np.ones(20), "cortex_right") + BrainModelAxis.from_mask(
        np.ones(20), "cortex_left"
    )
    names = dict(enumerate(["???", "right", "left", "deep"]))
    labels = LabelAxis(["regions"], {key: (name, (0, 0, 0, 1)) for key, name in names.items()})
    keys = np.repeat([3, 0, 1, 0, 2], [2, 12, 10, 10, 10])
    atlas = save_cifti(tmp_path / "atlas.dlabel.nii", [keys], labels, BRAIN[34:] + whole)
    features = masked(tmp_path, dscalars(tmp_path), atlas=atlas)
    assert list(features.space.names) == ["right", "left", "deep"]
    np.testing.assert_allclose(features.read()[0], [region_means(1)[3], region_means(1)[1], 1.5], 1e-6)


def test_the_opening_summary_names_the_map_of_a_dlabel_that_has_several(tmp_path):
    table = {key: (name, (0, 0, 0, 1)) for key, name in enumerate(["???", "front", "back"])}
    keys = [np.resize([1, 2], len(BRAIN)), np.ones(len(BRAIN))]
    atlas = save_cifti(tmp_path / "atlas.dlabel.nii", keys, LabelAxis(["fine", "coarse"], table), BRAIN)
    lines = summary_lines(load(False, images=dscalars(tmp_path), atlas=atlas))
    assert lines.count("atlas.dlabel.nii has 2 parcellations; the first is used: 'fine'.") == 1


def test_an_atlas_that_does_not_fit_is_refused(tmp_path):
    atlas, files = annots(tmp_path), dscalars(tmp_path)
    longer = [save_surface(tmp_path / f"lh.sub-{i}.mgh", np.ones(30, np.float32)) for i in (1, 2)]
    before = MaskImages(images=files, atlas=atlas).inputs.get_hashval()
    (tmp_path / "rh.aparc.annot").unlink()
    assert MaskImages(images=files, atlas=atlas).inputs.get_hashval() != before
    for images, words in [
        (files, "no labels for the images' CORTEX_RIGHT"),
        (longer, "of 20 vertices, and the images' has 30"),
        (volumes(tmp_path), "labels a surface"),
    ]:
        with pytest.raises(InputError, match=words):
            load(False, images=images, atlas=atlas)


def test_public_atlases(shared, tmp_path):
    folder = shared / "data" / "cifti"
    real = nib.load(folder / "Conte69.MyelinAndCorrThickness.6k_fs_LR.dscalar.nii")
    axis, values = real.header.get_axis(1), real.get_fdata()[1]
    files = [save_cifti(tmp_path / f"sub-{i}.dscalar.nii", [values + i], ONE, axis) for i in (0, 1)]
    features = masked(
        tmp_path, files, atlas=(atlas := folder / "Conte69.parcellations_VGD11b.6k_fs_LR.dlabel.nii")
    )
    keys = nib.load(atlas).get_fdata()[0][axis.vertex + 5762 * (axis.name == "CIFTI_STRUCTURE_CORTEX_RIGHT")]
    assert features.space.names[0] == "BA2_FRB08" and "the first is used" in features.notes[0]
    assert features.read()[0, 0] == pytest.approx(values[keys == 2].mean())
    maps = [
        save_surface(tmp_path / f"{side}.sub-{i}.mgh", np.full(10242, i, np.float32))
        for i in (1, 2)
        for side in ("lh", "rh")
    ]
    for name, n_regions in {
        "aparc": 68,
        "aparc.DKTatlas": 62,
        "aparc.a2009s": 148,
        "schaefer100": 100,
    }.items():
        atlas = shared / "data" / "atlases" / "fsaverage5" / f"?h.{name}.annot"
        assert masked(tmp_path, maps, atlas=atlas).shape == (2, n_regions)


def test_gifti_labels_are_an_atlas_too(tmp_path):
    table = nib.gifti.GiftiLabelTable()
    for key, name in enumerate(["???", "insula", "cuneus"]):
        table.labels.append(nib.gifti.GiftiLabel(key))
        table.labels[-1].label = name
    keys = nib.gifti.GiftiDataArray(np.repeat(np.int32([0, 1, 2]), [5, 5, 10]), "NIFTI_INTENT_LABEL")
    for side in "LR":
        nib.GiftiImage(darrays=[keys], labeltable=table).to_filename(tmp_path / f"aparc.{side}.label.gii")
    features = masked(tmp_path, dscalars(tmp_path), atlas=tmp_path / "aparc.R.label.gii")
    np.testing.assert_allclose(features.read()[1], region_means(2), 1e-6)


def test_a_truncated_file_is_named_before_any_is_read(tmp_path):
    files = dscalars(tmp_path)
    (path := tmp_path / "sub-3_thickness.dscalar.nii").write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"sub-3_thickness\.dscalar\.nii: truncated"):
        load(False, images=files)
