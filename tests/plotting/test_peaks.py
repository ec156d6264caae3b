"""Peaks are where the hills were put, one for each."""

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from nipype_confound.anatomy import fsaverage
from nipype_confound.anatomy.atlases import region_names
from nipype_confound.anatomy.peaks import peaks_table
from nipype_confound.data.layouts import Grid, Mesh
from nipype_confound.data.spaces import SurfaceSpace, VolumeSpace


def peaks_of(space, values):
    arrays = {"pattern_map": (("condition", "strategy", "feature"), values[None, None])}
    maps = xr.Dataset(
        arrays | {"partial_map": ("feature", values / 2)}, {"condition": ["c"], "strategy": ["s"]}
    )
    return peaks_table(maps, space)


def voxels(code=2):
    grid = Grid((40, 40, 30), nib.affines.from_matvec(np.diag([-4, 4, 4]), [78, -92, -46]), code)
    return VolumeSpace(np.arange(grid.size), grid.geometry(), {"mean": np.ones(grid.size)})


def hill(places, centre):
    return np.exp(-((places - centre) ** 2).sum(axis=1) / 200)


def test_hills_in_mni_space_are_found_and_named():
    places = np.column_stack([voxels().coordinates()[axis] for axis in "xyz"])
    values = 0.5 * hill(places, [-26, -20, -18]) - 0.7 * hill(places, [26, 4, 2])
    table = peaks_of(voxels(code=4), values * (np.abs(values) > 0.01))
    assert table[["x", "y", "z"]].values.tolist() == [[26, 4, 2], [-26, -20, -18]]
    assert list(table["name"]) == ["rh_putamen", "lh_hippocampus"]
    np.testing.assert_allclose(table[["value", "partial"]], [[-0.7, -0.35], [0.5, 0.25]], atol=1e-4)
    assert peaks_of(voxels(), values)["name"].isna().all()


@pytest.mark.parametrize(
    ("shape", "size", "first", "name", "is_named"),
    [
        ((91, 109, 91), 2, (90, -126, -72), "wsub-1", True),  # FSL
        ((79, 95, 79), 2, (78, -112, -70), "wsub-1", True),  # SPM12
        ((61, 73, 61), 3, (90, -126, -72), "wsub-1", True),
        ((50, 60, 50), 3, (78, -101, -57), "sub-1_space-MNI152NLin2009cAsym_res-3", True),
        ((50, 60, 50), 3, (78, -101, -57), "sub-1", False),
        ((61, 73, 61), 3, (90, -126, -72), "sub-1_space-MNIInfant", False),
        ((61, 73, 61), 3, (90, -126, -72), "sub-1_space-T1w", False),
    ],
)
def test_peaks_are_named_where_the_grid_or_the_file_says_mni(tmp_path, shape, size, first, name, is_named):
    affine = nib.affines.from_matvec(np.diag([-size, size, size]), first)
    nib.save(nib.Nifti1Image(np.zeros(shape, np.uint8), affine), path := tmp_path / f"{name}.nii")
    grid = Grid.of(nib.load(path))
    space = VolumeSpace(np.arange(grid.size), grid.geometry(), {"mean": np.ones(grid.size)})
    values = hill(np.column_stack([space.coordinates()[axis] for axis in "xyz"]), [26, 4, 2])
    assert peaks_of(space, values)["name"][0] == ("rh_putamen" if is_named else None)


def test_a_place_outside_the_atlas_is_named_only_if_a_region_is_near():
    internal_capsule, centrum_semiovale, cerebellum = [-22, -14, 6], [-25, -12, 34], [25, -65, -45]
    near, *others = region_names(np.array([internal_capsule, centrum_semiovale, cerebellum], float))
    assert near in ("near lh_thalamusproper", "near lh_putamen", "near lh_pallidum") and others == ["", ""]


def test_the_peaks_of_noise_are_its_strongest_local_extremes():
    volume = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 40, 30)), 1.5)
    is_extreme = (volume == ndimage.maximum_filter(volume, 3)) | (volume == ndimage.minimum_filter(volume, 3))
    expected = sorted(volume[is_extreme], key=abs, reverse=True)[:20]
    np.testing.assert_array_equal(peaks_of(voxels(), volume.ravel())["value"], expected)


def test_a_hill_on_the_right_cortex_is_named():
    points = fsaverage.surface("white", "R")[0]
    top = np.linalg.norm(points - [8, -58, 40], axis=1).argmin()
    kept = np.arange(100, 2 * 10_242)
    space = SurfaceSpace(
        kept, Mesh(("L", "R"), (10_242,) * 2, ".mgh").geometry(), {"mean": np.ones(len(kept))}
    )
    first = peaks_of(space, np.r_[np.zeros(10_242), hill(points, points[top])][kept]).iloc[0]
    assert (first["name"], first["hemisphere"], first["vertex"], first["value"]) == (
        "rh_precuneus",
        "R",
        top,
        1,
    )
