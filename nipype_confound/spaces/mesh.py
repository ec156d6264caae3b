"""Vertex-wise maps on a common surface, in MGH or GIFTI files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import nibabel as nib
import numpy as np

from nipype_confound.methods.sample.cohort import Array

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
    """A GIFTI file's maps, without the surface that CAT12 stores beside them."""
    arrays = [array.data for array in image.darrays if array.intent not in _GEOMETRY_INTENTS]
    return [column for array in arrays for column in array.reshape(len(array), -1).T]
