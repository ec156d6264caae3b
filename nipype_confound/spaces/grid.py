"""The lattice of voxels that a cohort's volumes share."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import orientations

from nipype_confound.methods.sample.cohort import Array

_TOLERANCE_MM = 0.01


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's shape and affine. Its voxels are numbered in Fortran order, as files store them."""

    unit = "voxels"

    shape: tuple[int, ...]
    affine: Array
    code: int = 2
    """NIfTI's name for the space; 2 is 'aligned' and 4 is MNI."""

    @classmethod
    def of(cls, image: Any) -> "Grid":
        code = int(image.header["sform_code"]) if isinstance(image.header, nib.Nifti1Header) else 0
        return cls(tuple(int(n) for n in (*image.shape, 1, 1)[:3]), image.affine, code or 2)

    @classmethod
    def restored(cls, geometry: Mapping[str, Any]) -> "Grid":
        return cls(tuple(geometry["shape"]), np.array(geometry["affine"]), geometry.get("code", 2))

    def geometry(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "affine": self.affine.tolist(), "code": self.code}

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def voxel_size(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def labels(self, positions: Array) -> Array:
        """The C-order indices of voxels."""
        return np.ravel_multi_index(np.unravel_index(positions, self.shape, order="F"), self.shape)

    def positions(self, labels: Array) -> Array:
        return np.ravel_multi_index(np.unravel_index(labels, self.shape), self.shape, order="F")

    def may_be_wall(self, positions: Array | None) -> bool:
        return False

    def difference(self, other: Any) -> str | None:
        """How another image's grid differs from this one, whatever the order of its axes."""
        if not isinstance(other, Grid):
            return "a surface map or a CIFTI file among volumes"
        if other.shape == self.shape and np.array_equal(other.affine, self.affine):
            return None
        turn = self._turn(other)
        turned = Grid(
            tuple(other.shape[axis] for axis in np.argsort(turn[:, 0])),
            other.affine @ orientations.inv_ornt_aff(turn, other.shape),
        )
        if turned.shape != self.shape or not np.allclose(turned.voxel_size, self.voxel_size, atol=1e-3):
            return f"has {turned}, not {self}"
        distance = np.linalg.norm(turned._corners - self._corners, axis=1).max()
        return f"is shifted or rotated by up to {distance:.3g} mm" if distance > _TOLERANCE_MM else None

    def arranged(self, volume: Array, own: "Grid") -> Array:
        """A volume on the same grid, flipped and transposed into this one's axis order."""
        return (
            volume
            if np.array_equal(own.affine, self.affine)
            else orientations.apply_orientation(volume, self._turn(own))
        )

    def resampled(self, volume: Array, own: "Grid") -> Array:
        """A volume from any grid, by nearest neighbour."""
        from scipy import ndimage

        mapping = np.linalg.solve(own.affine, self.affine)
        return ndimage.affine_transform(
            volume, mapping, output_shape=self.shape, order=0, mode="grid-constant"
        )

    def smoothed(self, volume: Array, fwhm: float) -> Array:
        """Gaussian smoothing in which a NaN stays NaN and does not count as zero for its neighbours."""
        from scipy import ndimage

        sigma = fwhm / np.sqrt(8 * np.log(2)) / self.voxel_size
        finite = np.isfinite(volume)
        if finite.all():
            return ndimage.gaussian_filter(volume, sigma)
        total = ndimage.gaussian_filter(np.where(finite, volume, 0), sigma)
        weight = ndimage.gaussian_filter(finite.astype(volume.dtype), sigma)
        return np.divide(total, weight, out=np.full_like(total, np.nan), where=finite)

    def image(self, values: Array, labels: Array, elsewhere: float = 0) -> nib.Nifti1Image:
        """A volume with `values` at the C-order indices `labels`."""
        volume: Array = np.full(self.size, elsewhere, np.float32)
        volume[labels] = values
        image = nib.Nifti1Image(volume.reshape(self.shape), self.affine)
        image.set_sform(self.affine, self.code)
        image.header.set_xyzt_units("mm")
        return image

    def images(self, values: Array, labels: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        return {("", ".nii.gz"): self.image(values, labels, elsewhere)}

    def __str__(self) -> str:
        size = " x ".join(f"{mm:.4g}" for mm in self.voxel_size)
        return f"{' x '.join(map(str, self.shape))} voxels of {size} mm"

    def _turn(self, other: "Grid") -> Array:
        return orientations.io_orientation(np.linalg.solve(self.affine, other.affine))

    @cached_property
    def _corners(self) -> Array:
        corners = np.array(list(itertools.product(*((0, n) for n in self.shape))))
        return corners @ self.affine[:3, :3].T + self.affine[:3, 3]
