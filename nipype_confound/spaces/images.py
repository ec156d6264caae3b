"""Features that come from images: voxels, vertices, grayordinates, and the means of an atlas's regions."""

from dataclasses import replace
from typing import Any, Self

import nibabel as nib
import numpy as np

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces.base import FeatureSpace
from nipype_confound.spaces.cifti import Brainordinates
from nipype_confound.spaces.grid import Grid
from nipype_confound.spaces.mesh import Mesh

Layout = Grid | Mesh | Brainordinates


class ImageSpace(FeatureSpace):
    """A new subject's image is sampled at `points`, and `features_of` turns the samples into features."""

    bounds_test_values = True
    row_noun = "the image"

    @property
    def dtype(self) -> type:
        return np.float32

    @property
    def layout(self) -> Layout:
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

    def at_points(self, values: Array) -> Array:
        """The way back: from one value for each feature to one for each point."""
        return values

    def map_images(self, values: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        return self.layout.images(self.at_points(values), self.points, elsewhere)


class _RegionMeans(ImageSpace):
    """The labels are regions' names. The array ``regions`` holds the region of each of the ``voxels``."""

    noun, dtype = "region means", np.float64
    bounds_test_values = False
    row_noun = FeatureSpace.row_noun

    @property
    def names(self) -> Array:
        return self.labels

    @property
    def points(self) -> Array:
        return self.arrays["voxels"]

    def features_of(self, samples: Array) -> Array:
        return np.bincount(self.arrays["regions"], samples) / np.bincount(self.arrays["regions"])

    def at_points(self, values: Array) -> Array:
        return np.asarray(values)[self.arrays["regions"]]

    def take(self, columns: Array) -> Self:
        taken, inside = super().take(columns), np.isin(self.arrays["regions"], columns)
        regions = np.searchsorted(columns, self.arrays["regions"][inside])
        return replace(taken, arrays={**taken.arrays, "voxels": self.points[inside], "regions": regions})


class VolumeSpace(ImageSpace):
    """The labels are voxels' flat indices in C order."""

    kind, noun = "volume", "voxels"

    @property
    def views(self) -> tuple[str, ...]:
        return ("slices", "regions") if len(self.names) else ("slices",)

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

    def to_volume(self, values: Array) -> nib.Nifti1Image:
        return self.layout.image(self.at_points(values), self.points)


class AtlasSpace(_RegionMeans, VolumeSpace):
    kind = "atlas"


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


class SurfaceAtlasSpace(_RegionMeans):
    kind = "surface atlas"

    @property
    def layout(self) -> Mesh:
        return Mesh.restored(self.geometry)


class CiftiSpace(ImageSpace):
    """The labels are positions along a dense CIFTI file's grayordinates."""

    kind, noun, views = "cifti", "grayordinates", ("vertices",)

    @property
    def layout(self) -> Brainordinates:
        return Brainordinates.restored(self.geometry)

    def coordinates(self) -> dict[str, Array]:
        """Each grayordinate's ``structure``, and its number as a ``vertex`` there, or -1 for a voxel."""
        names, sizes = zip(*self.layout.structures(), strict=True)
        places = {"structure": np.repeat(np.array(names, object), sizes), "vertex": self.layout.axis.vertex}
        return {name: values[self.labels] for name, values in places.items()} | super().coordinates()


class CiftiAtlasSpace(_RegionMeans):
    """Also for parcellated files, in which each region has one point."""

    kind = "cifti atlas"

    @property
    def layout(self) -> Brainordinates:
        return Brainordinates.restored(self.geometry)


ON_LAYOUT: dict[type, tuple[type[ImageSpace], type[ImageSpace]]] = {
    Grid: (VolumeSpace, AtlasSpace),
    Mesh: (SurfaceSpace, SurfaceAtlasSpace),
    Brainordinates: (CiftiSpace, CiftiAtlasSpace),
}
"""For each kind of layout, the space of its points and that of its regions."""
