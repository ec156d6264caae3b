"""The lattice of voxels, the mesh or the grayordinates that a cohort's images share.

`Grid`, `Mesh` and `Brainordinates` answer the same questions, which are described on `Grid`. A "position"
is a place in a file's own order, and a "label" is what a `FeatureSpace` calls that place.
"""

import base64
import itertools
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.cifti2 import Cifti2Extension, ParcelsAxis, ScalarAxis

from nipype_confound.data.cohort import Array

_TOLERANCE_MM = 0.01
_MNI_CODE = 4
_MNI_NAMES = ("MNI152", "MNI305", "MNIColin27", "IXI549")
_MNI_BOXES = (
    ((-90, -126, -72), (90, 90, 108)),  # FSL, the HCP, and SPM's tissue maps
    ((-98, -134, -72), (98, 98, 116)),  # ICBM 2009a
    ((-96, -132, -78), (96, 96, 114)),  # ICBM 2009c
    ((-84, -120, -72), (84, 84, 96)),  # CAT12
    ((-78, -112, -70), (78, 76, 85)),  # SPM12
    ((-78, -112, -50), (78, 76, 85)),  # SPM8
)
"""The first and last voxels, in mm, of the grids on which programs write images in MNI space."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's shape and affine. Its voxels are numbered in Fortran order, as files store them."""

    unit = "voxels"

    shape: tuple[int, ...]
    affine: Array
    code: int = 2
    """NIfTI's name for the space; 2 is 'aligned' and 4 is MNI."""
    template: str = ""
    """The ``space-`` entity in the file's name, if it has one."""

    @classmethod
    def of(cls, image: Any) -> "Grid":
        """Return a nibabel image's grid."""
        code = int(image.header["sform_code"]) if isinstance(image.header, nib.Nifti1Header) else 0
        named = re.search(r"(?:^|_)space-([A-Za-z0-9]+)", os.path.basename(image.get_filename() or ""))
        shape = tuple(int(n) for n in (*image.shape, 1, 1)[:3])
        return cls(shape, image.affine, code or 2, named[1] if named else "")

    @classmethod
    def restored(cls, geometry: Mapping[str, Any]) -> "Grid":
        """Return the layout that `geometry` stored."""
        shape, affine = tuple(geometry["shape"]), np.array(geometry["affine"])
        return cls(shape, affine, geometry.get("code", 2), geometry.get("template", ""))

    def geometry(self) -> dict[str, Any]:
        """Return the layout as plain JSON values."""
        named = {"template": self.template} if self.template else {}
        return {"shape": list(self.shape), "affine": self.affine.tolist(), "code": self.code, **named}

    @property
    def is_mni(self) -> bool:
        """Whether the space is the adult MNI one: by the file's name, else by its header or its grid.

        SPM and FSL often leave the header at 'aligned', but write on a template's grid, at any voxel size.
        """
        if self.template not in ("", "MNI"):
            return self.template.startswith(_MNI_NAMES)
        ends = nib.affines.apply_affine(self.affine, [[0, 0, 0], np.subtract(self.shape, 1)])
        is_boxed = (np.abs(np.sort(ends, axis=0) - _MNI_BOXES) <= self.voxel_size.max()).all(axis=(1, 2))
        is_square = np.count_nonzero(self.affine[:3, :3].round(3)) == 3
        return bool(self.template or self.code == _MNI_CODE or (is_square and is_boxed.any()))

    @property
    def size(self) -> int:
        """The number of places."""
        return int(np.prod(self.shape))

    @property
    def voxel_size(self) -> Array:
        """In mm, along each axis."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def labels(self, positions: Array) -> Array:
        """Return the labels of some positions: for voxels, their C-order indices."""
        return np.ravel_multi_index(np.unravel_index(positions, self.shape, order="F"), self.shape)

    def positions(self, labels: Array) -> Array:
        """Return the positions of some labels."""
        return np.ravel_multi_index(np.unravel_index(labels, self.shape), self.shape, order="F")

    def may_be_wall(self, positions: Array | None) -> bool:
        """Return whether a place that is mostly zero could be the medial wall."""
        return False

    def difference(self, other: Any) -> str | None:
        """Say how another image's grid differs from this one, whatever the order of its axes; None if not."""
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
        """Flip and transpose a volume on the same grid into this one's axis order."""
        return (
            volume
            if np.array_equal(own.affine, self.affine)
            else orientations.apply_orientation(volume, self._turn(own))
        )

    def resampled(self, volume: Array, own: "Grid") -> Array:
        """Resample a volume from its `own` grid, by nearest neighbour."""
        from scipy import ndimage

        mapping = np.linalg.solve(own.affine, self.affine)
        return ndimage.affine_transform(
            volume, mapping, output_shape=self.shape, order=0, mode="grid-constant"
        )

    def smoothed(self, volume: Array, fwhm: float) -> Array:
        """Smooth by a Gaussian of `fwhm` mm. A NaN stays NaN, and is not taken for zero beside it."""
        from scipy import ndimage

        sigma = fwhm / np.sqrt(8 * np.log(2)) / self.voxel_size
        finite = np.isfinite(volume)
        if finite.all():
            return ndimage.gaussian_filter(volume, sigma)
        total = ndimage.gaussian_filter(np.where(finite, volume, 0), sigma)
        weight = ndimage.gaussian_filter(finite.astype(volume.dtype), sigma)
        return np.divide(total, weight, out=np.full_like(total, np.nan), where=finite)

    def image(self, values: Array, labels: Array, elsewhere: float = 0) -> nib.Nifti1Image:
        """Return a volume with `values` at the C-order indices `labels`."""
        volume: Array = np.full(self.size, elsewhere, np.float32)
        volume[labels] = values
        image = nib.Nifti1Image(volume.reshape(self.shape), self.affine)
        image.set_sform(self.affine, self.code)
        image.header.set_xyzt_units("mm")
        return image

    def images(self, values: Array, labels: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        """Return a map as images, by hemisphere (if any) and file ending."""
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


_GEOMETRY_INTENTS = (1008, 1009, 2002)  # points, triangles and node indices are not measurements
_STRUCTURES = {"L": "CortexLeft", "R": "CortexRight"}


@dataclass(frozen=True)
class Mesh:
    """The vertices of one or both hemispheres, numbered from the left one."""

    unit = "vertices"

    sides: tuple[str, ...]
    """'L' or 'R' for each file, or nothing where its name does not say."""
    sizes: tuple[int, ...]
    extension: str

    @classmethod
    def restored(cls, geometry: Mapping[str, Any]) -> "Mesh":
        return cls(tuple(geometry["sides"]), tuple(geometry["sizes"]), geometry["extension"])

    def geometry(self) -> dict[str, Any]:
        return {"sides": list(self.sides), "sizes": list(self.sizes), "extension": self.extension}

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def labels(self, positions: Array) -> Array:
        return positions

    def positions(self, labels: Array) -> Array:
        return labels

    def may_be_wall(self, positions: Array | None) -> bool:
        """Whether a place that is mostly zero belongs to the medial wall."""
        return True

    def difference(self, other: Any) -> str | None:
        if not isinstance(other, Mesh):
            return "a volume or a CIFTI file among surface maps"
        return None if (other.sides, other.sizes) == (self.sides, self.sizes) else f"has {other}, not {self}"

    def images(self, values: Array, labels: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        """A map for each side, with `values` at the vertices `labels`."""
        vertices = np.full(self.size, elsewhere, np.float32)
        vertices[labels] = values
        parts = np.split(vertices, np.cumsum(self.sizes)[:-1])
        sides = zip(self.sides, parts, strict=True)
        return {(side, self.extension): self._image(part, side) for side, part in sides}

    def structures(self) -> list[tuple[str, int]]:
        """The name and size of each hemisphere, as CIFTI would call it."""
        names = {"L": "CORTEX_LEFT", "R": "CORTEX_RIGHT", "": "CORTEX"}
        return [(names[side], size) for side, size in zip(self.sides, self.sizes, strict=True)]

    def on_cortex(self, values: Array) -> dict[str, Array]:
        """Split a value for each vertex by hemisphere. It is empty unless the hemispheres are known."""
        parts = np.split(values, np.cumsum(self.sizes)[:-1])
        return dict(zip(self.sides, parts, strict=True)) if all(self.sides) else {}

    def _image(self, values: Array, side: str) -> Any:
        if not self.extension.endswith(".gii"):
            return nib.MGHImage(values.reshape(-1, 1, 1), np.eye(4))
        meta = nib.gifti.GiftiMetaData({"AnatomicalStructurePrimary": _STRUCTURES[side]} if side else {})
        return nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(values, "NIFTI_INTENT_SHAPE")], meta=meta)

    def __str__(self) -> str:
        parts = zip(self.sizes, self.sides, strict=True)
        return " and ".join(
            f"{size:,} vertices" + (f" in hemisphere {side}" if side else "") for size, side in parts
        )


def measurements(image: nib.GiftiImage) -> list[Array]:
    """Return a GIFTI file's maps, without the surface that CAT12 stores beside them."""
    arrays = [array.data for array in image.darrays if array.intent not in _GEOMETRY_INTENTS]
    return [column for array in arrays for column in array.reshape(len(array), -1).T]


_INTENTS = {".dscalar.nii": "ConnDenseScalar", ".pscalar.nii": "ConnParcelScalr", ".pconn.nii": "ConnParcels"}


@dataclass(frozen=True, eq=False)
class Brainordinates:
    """One axis of a CIFTI file: vertices and voxels, or parcels of them."""

    axis: Any

    @classmethod
    def restored(cls, geometry: Mapping[str, Any]) -> "Brainordinates":
        return _unpacked(geometry["cifti"])

    def geometry(self) -> dict[str, Any]:
        return {"cifti": self._packed}

    @property
    def size(self) -> int:
        return len(self.axis)

    @cached_property
    def parcels(self) -> list[str]:
        """Their names; none for a dense file."""
        return list(map(str, self.axis.name)) if isinstance(self.axis, ParcelsAxis) else []

    def labels(self, positions: Array) -> Array:
        return positions

    def positions(self, labels: Array) -> Array:
        return labels

    @property
    def unit(self) -> str:
        return "parcels" if self.parcels else "grayordinates"

    def may_be_wall(self, positions: Array | None) -> Any:
        return not self.parcels and self.axis.surface_mask[slice(None) if positions is None else positions]

    def difference(self, other: Any) -> str | None:
        """Parcels are known by their names, in any order, since each subject may have its own borders."""
        if not isinstance(other, Brainordinates):
            return "is not CIFTI, as the others are"
        if str(other) != str(self):
            return f"has {other}, not {self}"
        if strange := sorted(set(other.parcels) ^ set(self.parcels)):
            return f"has other parcels: only one of the two has '{strange[0]}'"
        is_same = self.parcels or other is self or other.axis == self.axis
        return None if is_same else "has as many grayordinates, but in other places"

    def arranged(self, values: Array, own: "Brainordinates") -> Array:
        """Another file's values, in this one's order."""
        if own.parcels == self.parcels:
            return values
        place = {name: position for position, name in enumerate(own.parcels)}
        return values[[place[name] for name in self.parcels]]

    def on_cortex(self, values: Array) -> dict[str, Array]:
        """Spread an integer for each place over the vertices of each hemisphere, with -1 for no place."""
        spread = {}
        for side in "LR":
            name = f"CIFTI_STRUCTURE_CORTEX_{'LEFT' if side == 'L' else 'RIGHT'}"
            if name not in self.axis.nvertices:
                continue
            spread[side] = np.full(self.axis.nvertices[name], -1)
            if self.parcels:
                for value, vertices in zip(values, self.axis.vertices, strict=True):
                    spread[side][vertices.get(name, [])] = value
            else:
                spread[side][self.axis.vertex[self.axis.name == name]] = values[self.axis.name == name]
        return spread

    def in_volume(self, values: Array) -> Array:
        """Likewise over the voxels of the `grid`."""
        volume = np.full(self.axis.volume_shape, -1)
        if self.parcels:
            for value, voxels in zip(values, self.axis.voxels, strict=True):
                volume[tuple(voxels.T)] = value
        else:
            volume[tuple(self.axis.voxel[self.axis.volume_mask].T)] = values[self.axis.volume_mask]
        return volume

    @property
    def grid(self) -> Grid | None:
        """The grid of its voxels, if it has any."""
        return None if self.axis.affine is None else Grid(tuple(self.axis.volume_shape), self.axis.affine)

    def structures(self) -> list[tuple[str, int]]:
        """The name and size of each run of grayordinates, such as ``CORTEX_LEFT``."""
        runs = self.axis.iter_structures()
        return [(str(name).removeprefix("CIFTI_STRUCTURE_"), len(part)) for name, _, part in runs]

    def images(self, values: Array, labels: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        """A map with `values` at the places `labels`."""
        row = np.full((1, self.size), elsewhere, np.float32)
        row[0, labels] = values
        return _image(
            row, (ScalarAxis(["map"]), self.axis), ".pscalar.nii" if self.parcels else ".dscalar.nii"
        )

    def matrix_images(self, matrix: Array) -> dict[tuple[str, str], Any]:
        return _image(matrix.astype(np.float32), (self.axis, self.axis), ".pconn.nii")

    def __str__(self) -> str:
        return f"{self.size:,} {self.unit}"

    @cached_property
    def _packed(self) -> str:
        """The axis in CIFTI's own XML, compressed, as it lists every vertex."""
        header = nib.Cifti2Header.from_axes((ScalarAxis(["map"]), self.axis))
        return base64.b64encode(zlib.compress(header.to_xml())).decode()


@lru_cache(maxsize=4)
def _unpacked(packed: str) -> Brainordinates:
    header = Cifti2Extension.from_bytes(zlib.decompress(base64.b64decode(packed))).get_object()
    return Brainordinates(header.get_axis(1))


def _image(values: Array, axes: tuple[Any, Any], extension: str) -> dict[tuple[str, str], Any]:
    image = nib.Cifti2Image(values, axes)
    image.nifti_header.set_intent(_INTENTS[extension], name=_INTENTS[extension])
    return {("", extension): image}
