"""Finding and opening the user's files, and saying why one cannot be opened."""

import glob
import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
from bs4 import UnicodeDammit
from nibabel.cifti2 import Cifti2Extension
from nibabel.cifti2.cifti2_axes import from_index_mapping

from nipype_confound.data.layouts import Brainordinates
from nipype_confound.errors import InputError
from nipype_confound.io.tables.cells import count, natural

_MOST_LISTED = 50


class BadFile(InputError):
    """One file cannot be used. Callers collect these, to name all such files at once."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}."


def flatten(nested: Any) -> Iterator[Any]:
    """Yield the leaves of the nested lists that Nipype's interfaces emit."""
    if isinstance(nested, list | tuple):
        for item in nested:
            yield from flatten(item)
    elif nested is not None:
        yield nested


def expand(pattern: str | os.PathLike[str]) -> list[str]:
    """List the files that a name or a glob stands for. Links are not followed, as their names hold IDs."""
    path = os.path.abspath(pattern)
    if os.path.lexists(path) or not glob.has_magic(path):
        return [path]
    found = glob.glob(path, recursive=True)
    if not found:
        raise InputError(f"No file matches {path}.")
    return sorted(found, key=natural)


def expand_all(items: Any) -> list[Any]:
    """Flatten nested lists and expand the globs in them. Objects in memory stay as they are."""
    return [
        found
        for item in flatten(items)
        for found in (expand(item) if isinstance(item, str | os.PathLike) else [item])
    ]


def text_of(path: Path) -> str:
    """Read a text file, gzipped or not, in UTF-8 or as Excel writes: UTF-16 with a BOM, or Windows-1252."""
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{path.name} is truncated, damaged, or not compressed with gzip.") from None
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def why_unreadable(path: str) -> str | None:
    """Say why a file cannot be opened, or return None if it can."""
    if not os.path.exists(path):
        return (
            "a link whose content is absent (try `datalad get`)" if os.path.islink(path) else "no such file"
        )
    if os.path.isdir(path):
        return "a folder, not a file"
    if not os.access(path, os.R_OK):
        return "no permission to read it"
    return None if os.path.getsize(path) else "the file is empty"


def refuse_unreadable(paths: Iterable[str]) -> None:
    """Refuse files that are absent, empty or not permitted, naming them all."""
    refuse_files({path: reason for path in paths if (reason := why_unreadable(path))})


def refuse_files(problems: Mapping[str, str]) -> None:
    """Refuse the files in `problems`, each with its reason, so that all can be mended in one go."""
    lines = [f"{path}: {reason}." for path, reason in problems.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more."]
    if len(lines) > 1:
        lines.insert(0, f"{count(len(problems), 'file')} cannot be used:")
    if lines:
        raise InputError("\n  ".join(lines))


_INDEX_MAP = re.compile(rb"<MatrixIndicesMap\b(?:[^>]*/>|.*?</MatrixIndicesMap>)", re.DOTALL)
_DIMENSIONS = re.compile(rb"""AppliesToMatrixDimension\s*=\s*["']([^"']*)["']""")


@dataclass(frozen=True, eq=False)
class CiftiFile:
    """An open CIFTI file, whose XML is parsed once for all the files that share it."""

    image: Any
    """As NIfTI, whose data have four dimensions of one before those of the axes."""
    axes: list[Any]
    layout: Brainordinates
    """The last axis. Files that spell it alike share the one object."""

    @property
    def values(self) -> Any:
        """The data, left on disk, with a dimension for each axis."""
        return self.image.dataobj.reshape(tuple(map(len, self.axes)))


def open_cifti(path: str) -> CiftiFile | None:
    """Open a CIFTI file, or return None for an image of another format."""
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
