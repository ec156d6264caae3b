"""Opening CIFTI files by the thousand. Each lists every vertex in XML, which is parsed once for them all."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import nibabel as nib
from nibabel.cifti2 import Cifti2Extension
from nibabel.cifti2.cifti2_axes import from_index_mapping

from nipype_confound.data.layouts import Brainordinates

_INDEX_MAP = re.compile(rb"<MatrixIndicesMap\b(?:[^>]*/>|.*?</MatrixIndicesMap>)", re.DOTALL)
_DIMENSIONS = re.compile(rb"""AppliesToMatrixDimension\s*=\s*["']([^"']*)["']""")


@dataclass(frozen=True, eq=False)
class CiftiFile:
    image: Any
    """As NIfTI, whose data have four dimensions of one before those of the axes."""
    axes: list[Any]
    layout: Brainordinates
    """The last axis. Files that spell it alike share the one object."""

    @property
    def values(self) -> Any:
        return self.image.dataobj.reshape(tuple(map(len, self.axes)))


def open_cifti(path: str) -> CiftiFile | None:
    """None for an image of another format."""
    if not path.endswith(".nii") or not nib.Nifti2Image.path_maybe_image(path)[0]:
        return None
    image: Any = nib.Nifti2Image.from_filename(path)
    if not (
        headers := [each.content for each in image.header.extensions if isinstance(each, Cifti2Extension)]
    ):
        return None
    found = {
        int(dimension): _parsed(_DIMENSIONS.sub(b'AppliesToMatrixDimension="0"', xml))
        for xml in _INDEX_MAP.findall(headers[0])
        for dimension in _DIMENSIONS.findall(xml)[0].split(b",")
    }
    axes = [found[dimension].axis for dimension in range(len(found))]
    if tuple(map(len, axes)) != image.shape[4:]:
        raise ValueError("the header and the data differ in shape")
    return CiftiFile(image, axes, found[len(found) - 1])


@lru_cache(maxsize=8)
def _parsed(index_map: bytes) -> Brainordinates:
    xml = b'<CIFTI Version="2"><Matrix>' + index_map + b"</Matrix></CIFTI>"
    return Brainordinates(from_index_mapping(Cifti2Extension.from_bytes(xml).get_object().get_index_map(0)))
