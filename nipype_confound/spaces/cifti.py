"""The grayordinates or parcels that a cohort's CIFTI files share."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.cifti2 import Cifti2Extension, ParcelsAxis, ScalarAxis

from nipype_confound.methods.sample.cohort import Array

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
