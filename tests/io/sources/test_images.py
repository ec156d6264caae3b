from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from support.files import (
    AFFINE,
    SHAPE,
    cortex,
    groups,
    inside,
    load,
    masked,
    people,
    run,
    save_image,
    save_surface,
    thickness,
    volume,
    volumes,
)

from nipype_confound import InputError
from nipype_confound.interfaces.images import MaskImages, UnmaskFeatures
from nipype_confound.io.maps import write_map
from nipype_confound.io.sources.atlases import region_names
from nipype_confound.store.features import FeatureFile
from nipype_confound.workflows.features import init_images_wf


def test_every_format_and_axis_order_gives_the_same_values(tmp_path):
    image = nib.Nifti1Image(volume(1), AFFINE)
    scaled = nib.Nifti1Image(volume(1), AFFINE, dtype=np.int16)
    forms = {
        "a.nii": image,
        "b.nii.gz": nib.Nifti2Image(volume(1)[..., None].astype(float), AFFINE + 1e-6 * np.eye(4, k=1)),
        "c.img": nib.Nifti1Pair(volume(1), AFFINE),
        "d.mgz": nib.MGHImage(volume(1), AFFINE),
        "e.nii": image.as_reoriented([[1, -1], [2, 1], [0, -1]]),
        "f.nii.gz": scaled,
    }
    for name, form in forms.items():
        nib.save(form, tmp_path / name)
    features = masked(tmp_path / "out", str(tmp_path / "?.*"), mask_threshold=0.05)
    assert list(features.subjects) == list("abcdef")
    np.testing.assert_array_equal(features.read()[:5], inside([1] * 5))
    np.testing.assert_allclose(features.read()[5], inside([1])[0], atol=2e-5)
    assert features.space.to_volume(features.read()[5]).get_data_dtype() == np.float32


def test_all_unusable_files_are_named_at_once_before_reading(tmp_path):
    files = [Path(path) for path in volumes(tmp_path, 10, "sub-{}.nii")]
    save_image(files[0], volume(1), AFFINE + np.eye(4, k=3))
    save_image(files[1], volume(1)[1:])
    save_image(files[2], np.stack([volume(1)] * 2, axis=-1))
    files[3].write_bytes(b"")
    files[4].write_bytes(files[4].read_bytes()[:-8])
    files[5].unlink()
    files[5].symlink_to("absent")
    with pytest.raises(InputError, match="6 files") as error:
        load(participants=people(), images=tmp_path / "*.nii", target="age")
    reasons = ["is shifted or rotated by up to 1 mm", "has 5 x 7 x 5 voxels", "holds 2 images"]
    reasons += ["the file is empty", "truncated", "a link whose content is absent"]
    for path, reason in zip(files, reasons, strict=False):
        assert f"{path}: {reason}" in str(error.value)


def test_damage_found_while_reading_is_named_at_once(tmp_path):
    large = np.random.default_rng(0).random((20, 20, 20), np.float32)
    files = [Path(save_image(tmp_path / f"sub-{i}.nii.gz", large * (i != 1))) for i in range(4)]
    whole = files[0].read_bytes()
    files[2].write_bytes(whole[:-500])
    files[3].write_bytes(whole[:-5000] + bytes([whole[-5000] ^ 1]) + whole[-4999:])
    message = r"(?s)3 files.*sub-1.nii.gz: is zero.*sub-2.nii.gz: truncated.*sub-3.nii.gz: truncated, damaged"
    with pytest.raises(InputError, match=message):
        masked(tmp_path, files, num_threads=2)
    workflow = init_images_wf(masking=groups()[2], n_jobs=2)
    workflow.inputs.inputnode.trait_set(images=[[str(path)] for path in files], subject_ids=list("abcd"))
    with pytest.raises(RuntimeError, match=message):
        run(workflow, tmp_path)


def test_nan_voxels_are_left_out_and_counted(tmp_path):
    files, holed = volumes(tmp_path), volume(2)
    holed[1, 0, :2] = np.nan
    save_image(Path(files[1]), holed)
    features = masked(tmp_path, files)
    np.testing.assert_array_equal(features.read(), inside([1, 2, 3, 4])[:, 2:])
    assert "Left out 2 voxels that are NaN" in features.notes[0]


def test_voxels_are_kept_for_filling_where_leaving_them_out_would_cost_many(tmp_path):
    files, whole = volumes(tmp_path, 10), inside(range(1, 11))
    for number, path in enumerate(sorted(files, key=lambda path: (len(str(path)), path)), start=1):
        holed = volume(number)
        holed.flat[number::20] = np.nan
        save_image(Path(path), holed)
    values = masked(tmp_path, files).read()
    assert values.shape == whole.shape and 0.02 < np.isnan(values).mean() < 0.1


def test_a_threshold_applies_to_the_mean_whatever_the_number_of_jobs(tmp_path):
    files, values = volumes(tmp_path, 3), inside([1, 2, 3])
    for n_jobs in (1, 4):
        workflow = init_images_wf(masking=groups(mask_threshold=0.5)[2], n_jobs=n_jobs, threads=2)
        workflow.inputs.inputnode.trait_set(images=[[path] for path in files], subject_ids=list("abc"))
        features = FeatureFile(run(workflow, tmp_path / str(n_jobs))["assemble"].features_file)
        np.testing.assert_array_equal(features.read(), values[:, values.mean(axis=0) > 0.5])
    with pytest.raises(InputError, match=f"the mean image peaks at {values.mean(axis=0).max():.3}"):
        masked(tmp_path, files, mask_threshold=20)


def test_a_mask_on_another_grid_is_resampled_with_a_note(tmp_path):
    mask = volume(9) > 0.5
    fine = np.kron(mask, np.ones((3, 3, 3))).astype(np.uint8)
    affine = AFFINE @ nib.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    features = masked(tmp_path, volumes(tmp_path, 2), mask=save_image(tmp_path / "fine.nii", fine, affine))
    np.testing.assert_array_equal(features.read(), [volume(1)[mask], volume(2)[mask]])
    assert "nearest neighbour" in features.notes[0]


def test_smoothing_agrees_with_nilearn_and_does_not_read_nan_as_zero(tmp_path):
    from nilearn.image import smooth_img

    files = volumes(tmp_path, 1)
    expected = smooth_img(files[0], 5).get_fdata().ravel()
    np.testing.assert_allclose(masked(tmp_path, files, fwhm=5).read()[0], expected, rtol=1e-5)
    flat = np.ones(SHAPE, np.float32)
    flat[3, 3, 3] = np.nan
    smoothed = masked(tmp_path, save_image(tmp_path / "flat.nii", flat), fwhm=5).read()
    np.testing.assert_allclose(smoothed, np.ones((1, flat.size - 1)), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "content"),
    [("l.tsv", "index\tname\n7\tback\n2\tfront\n"), ("l.txt", "# table\n2 front 0 0 0 0\n7 back 1 1 1 0\n")],
)
def test_atlas_means_skip_nan_and_go_back_to_a_volume(tmp_path, name, content):
    atlas, holed = np.zeros(SHAPE, np.int16), volume(1)
    atlas[:2], atlas[4:], holed[5, 0, 0] = 2, 7, np.nan
    (tmp_path / name).write_text(content)
    options = {"atlas": save_image(tmp_path / "atlas.nii", atlas), "atlas_labels": tmp_path / name}
    features = masked(tmp_path, save_image(tmp_path / "sub-1.nii", holed), **options)
    assert list(features.space.labels) == ["front", "back"]
    np.testing.assert_allclose(features.read(), [[holed[:2].mean(), np.nanmean(holed[4:])]], rtol=1e-6)
    table, image = write_map(np.array([2.0, 7.0]), features.space, tmp_path / "weights")
    assert table.read_text() == "name\tvalue\nfront\t2.0\nback\t7.0\n"
    np.testing.assert_array_equal(nib.load(image).get_fdata(), np.where(np.isnan(holed), 0, atlas))


def test_an_interpolated_atlas_is_refused(tmp_path):
    with pytest.raises(InputError, match="whole numbers"):
        masked(tmp_path, volumes(tmp_path, 1), atlas=save_image(tmp_path / "atlas.nii", volume(5)))


def test_features_go_back_to_the_same_images(tmp_path):
    outputs = (
        MaskImages(images=volumes(tmp_path, 2), subject_ids=["../a", "b"]).run(cwd=str(tmp_path)).outputs
    )
    np.testing.assert_array_equal(nib.load(outputs.mask_file).get_fdata(), volume(1) > 0)
    files = UnmaskFeatures(features_file=outputs.features_file).run(cwd=str(tmp_path)).outputs.out_files
    for number, path in enumerate(files, start=1):
        assert Path(path).parent == tmp_path
        np.testing.assert_array_equal(nib.load(path).get_fdata(), volume(number))
        np.testing.assert_array_equal(nib.load(path).affine, AFFINE)


@pytest.mark.parametrize(
    ("name", "extension"),
    [
        ("sub-{n}/surf/{side}.thickness.mgh", ".mgh"),
        ("sub-{n}_hemi-{letter}_thickness.shape.gii", ".shape.gii"),
    ],
)
def test_surfaces_lose_the_medial_wall_and_come_back_in_their_format(tmp_path, name, extension):
    files = [
        save_surface(tmp_path / name.format(n=n, side=side, letter=side[0].upper()), thickness(n, side))
        for side in ("rh", "lh")
        for n in (1, 2, 3)
    ]
    features = masked(tmp_path, files)
    assert list(features.subjects) == ["sub-1", "sub-2", "sub-3"]
    np.testing.assert_array_equal(features.read(), cortex([1, 2, 3]))
    left, right = write_map(features.read()[0], features.space, tmp_path / "desc-adjusted_weights")
    assert [left.name, right.name] == [f"hemi-{side}_desc-adjusted_weights{extension}" for side in "LR"]
    image = nib.load(right)
    values = image.get_fdata().ravel() if extension == ".mgh" else image.agg_data()
    np.testing.assert_array_equal(values, thickness(1, "rh"))
    with pytest.raises(InputError, match="has 20 vertices in hemisphere R, not"):
        masked(tmp_path, files[:-1])
    with pytest.raises(InputError, match="apply to volumes"):
        masked(tmp_path, files, fwhm=8)


def test_a_stack_needs_its_subjects(tmp_path):
    stack = save_image(tmp_path / "all.nii.gz", np.stack([volume(n) for n in (3, 9, 1, 2)], axis=-1))
    ids = ["sub-3", "other", "sub-1", "sub-2"]
    inputs = load(participants=people(), images=stack, subject_ids=ids, target="age")
    np.testing.assert_array_equal(inputs.table[1], inside([1, 2, 3]))
    np.testing.assert_array_equal(masked(tmp_path, stack, subject_ids=ids).read(), inside([3, 9, 1, 2]))
    with pytest.raises(InputError, match=r"holds 4 images.*--subject-ids"):
        load(participants=people(), images=stack, target="age")


def test_tissue_classes_side_by_side_need_a_choice(tmp_path):
    _, white = (volumes(tmp_path, 3, f"smwc{tissue}sub-{{}}_T1.nii") for tissue in (1, 2))
    options = {"participants": people(), "images": tmp_path / "smwc*", "target": "age"}
    with pytest.raises(InputError, match=r"(?s)has 2 images.*smwc1sub-1.*smwc2sub-1"):
        load(**options)
    assert load(tissue=2, **options).images == [[path] for path in white]


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("{}\t{}", ["Left Hippocampus", "Area 4"]),
        ("{} {}", ["Left Hippocampus", "Left Amygdala"]),
        ("{}  {}   220 216 20 0", ["Left Hippocampus", "Area 4"]),
        ("{} {} 2001", ["Precentral_L", "Precentral_R"]),
        ("{} {}", ["Network 1", "Network 2"]),
        ("{},{}", ["Cingulate, anterior", "Insula"]),
        ('{} 255 0 0 1 1 1 "{}"', ["Left Hippocampus", "Area 4"]),
    ],
)
def test_names_in_a_lookup_table_are_whole(tmp_path, line, names):
    (tmp_path / "l.txt").write_text("".join(line.format(*entry) + "\r\n" for entry in enumerate(names, 1)))
    assert list(region_names(np.array([1, 2]), str(tmp_path / "l.txt")).values()) == names


def test_a_connectivity_matrix_gets_advice_that_fits_it(tmp_path):
    vertices = nib.cifti2.BrainModelAxis.from_mask(np.ones(4), name="cortex_left")
    parcels = nib.cifti2.ParcelsAxis.from_brain_models([("a", vertices[:2]), ("b", vertices[2:])])
    nib.Cifti2Image(np.eye(2), (parcels, parcels)).to_filename(tmp_path / "sub-1.pconn.nii")
    with pytest.raises(InputError, match="Give it with --matrices"):
        load(participants=people(), images=tmp_path / "*.nii", target="age")


GIFTI = (
    '<?xml version="1.0"?><GIFTI Version="1.0" NumberOfDataArrays="1"><DataArray Dim0="4" Dimensionality="1" '
    'ArrayIndexingOrder="ColumnMajorOrder" DataType="NIFTI_TYPE_FLOAT32" Encoding="ExternalFileBinary" '
    'Endian="LittleEndian" ExternalFileName="{}" ExternalFileOffset="0" Intent="NIFTI_INTENT_NONE">'
    "<Data></Data></DataArray></GIFTI>"
)


def test_values_outside_a_gifti_file_are_no_second_image(tmp_path):
    for number in (1, 2):
        (tmp_path / f"sub-{number}.gii").write_text(GIFTI.format(f"sub-{number}.dat"))
        np.full(4, number, "<f4").tofile(tmp_path / f"sub-{number}.dat")
    assert load(False, images=tmp_path / "sub-*").images == [[str(tmp_path / f"sub-{n}.gii")] for n in (1, 2)]
    (tmp_path / "sub-3.mat").write_text("MATLAB")
    with pytest.raises(InputError, match=r"sub-3.mat: is MATLAB's"):
        load(False, images=tmp_path / "sub-*")


@pytest.mark.parametrize(
    ("named", "other"),
    [
        ("a.gii", "values.bin"),
        ("a.img", "a.hdr"),
        ("a.hdr", "a.mat"),
        ("a.HDR", "a.IMG"),
        ("a.hdr.gz", "a.img.gz"),
        ("a+tlrc.HEAD", "a+tlrc.BRIK.gz"),
        ("a+tlrc.BRIK", "a+tlrc.HEAD"),
    ],
)
def test_the_cache_sees_every_file_of_an_image(tmp_path, named, other):
    (tmp_path / named).write_text(GIFTI.format(other))
    hashes = set()
    for content in ("before", "and after"):
        (tmp_path / other).write_text(content)
        hashes.add(MaskImages(images=str(tmp_path / named)).inputs.get_hashval()[1])
    assert len(hashes) == 2
