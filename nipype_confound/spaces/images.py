"""Features that come from images: voxels, vertices, and the means of an atlas's regions."""

from typing import Any, ClassVar

import nibabel as nib
import numpy as np

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces.base import FeatureSpace
from nipype_confound.spaces.grid import Grid
from nipype_confound.spaces.mesh import Mesh


class ImageSpace(FeatureSpace):
    """A new subject's image is sampled at `points`, and `features_of` turns the samples into features."""

    dtype: ClassVar[type] = np.float32
    bounds_test_values = True

    @property
    def layout(self) -> Grid | Mesh:
        raise NotImplementedError

    @property
    def names(self) -> Array:
        return np.empty(0, object)

    @property
    def points(self) -> Array:
        """The labels of the voxels or vertices in use."""
        return self.labels

    def features_of(self, samples: Array) -> Array:
        return samples


class VolumeSpace(ImageSpace):
    """The labels are voxels' flat indices in C order."""

    kind, noun = "volume", "voxels"
    views: ClassVar[tuple[str, ...]] = ("slices",)

    @property
    def layout(self) -> Grid:
        return Grid.restored(self.geometry)

    def coordinates(self) -> dict[str, Array]:
        """``x``, ``y`` and ``z`` are in mm: a voxel's centre, or the mean of a region's voxels."""
        grid = self.layout
        voxels = np.column_stack(np.unravel_index(self.points, grid.shape))
        millimetres = nib.affines.apply_affine(grid.affine, voxels).T
        places = {axis: self.features_of(values) for axis, values in zip("xyz", millimetres, strict=True)}
        return places | super().coordinates()

    def map_images(self, values: Array) -> dict[tuple[str, str], Any]:
        return {("", ".nii.gz"): self.to_volume(values)}

    def to_volume(self, values: Array) -> nib.Nifti1Image:
        return self.layout.image(values, self.labels)


class AtlasSpace(VolumeSpace):
    """The labels are regions' names. The array ``regions`` holds the region of each of the ``voxels``."""

    kind, noun, views = "atlas", "region means", ("slices", "regions")
    dtype = np.float64
    bounds_test_values = False

    @property
    def names(self) -> Array:
        return self.labels

    @property
    def points(self) -> Array:
        return self.arrays["voxels"]

    def features_of(self, samples: Array) -> Array:
        return np.bincount(self.arrays["regions"], samples) / np.bincount(self.arrays["regions"])

    def to_volume(self, values: Array) -> nib.Nifti1Image:
        return self.layout.image(np.asarray(values)[self.arrays["regions"]], self.points)


class SurfaceSpace(ImageSpace):
    """The labels are vertices' indices, counted on from the left hemisphere into the right."""

    kind, noun, views = "surface", "vertices", ("vertices",)

    @property
    def layout(self) -> Mesh:
        return Mesh.restored(self.geometry)

    def coordinates(self) -> dict[str, Array]:
        """Each vertex's ``hemisphere``, and its number as a ``vertex`` there."""
        mesh = self.layout
        starts = np.cumsum([0, *mesh.sizes[:-1]])
        part = np.searchsorted(starts, self.labels, side="right") - 1
        places = {"hemisphere": np.array(mesh.sides, object)[part], "vertex": self.labels - starts[part]}
        return places | super().coordinates()

    def map_images(self, values: Array) -> dict[tuple[str, str], Any]:
        mesh = self.layout
        return {(side, mesh.extension): image for side, image in mesh.images(values, self.labels).items()}
