"""Opening volumes, surface maps and CIFTI maps, and refusing those that do not belong with the others."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.cifti2 import LabelAxis, ParcelsAxis, ScalarAxis, SeriesAxis

from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Grid, Mesh, measurements
from nipype_confound.data.spaces import Layout
from nipype_confound.errors import listing
from nipype_confound.io.files import BadFile, CiftiFile, open_cifti, refuse_files, why_unreadable
from nipype_confound.io.sources.scans import hemisphere

_REGISTER = "; all images must be registered to one template"


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (BadFile, MemoryError):
        raise
    except Exception as error:  # each format and each kind of damage raises its own type
        reason = (
            why_unreadable(path) or "truncated, damaged, or not a NIfTI, Analyze, MGH, GIFTI or CIFTI image"
        )
        raise BadFile(path, reason) from error


def _map_names(path: str, cifti: CiftiFile) -> list[str]:
    """Of a CIFTI file of maps. Any other kind is refused, with the option that takes it."""
    maps, places = cifti.axes[0], cifti.axes[-1]
    is_parcellated = isinstance(places, ParcelsAxis)
    if isinstance(maps, ParcelsAxis) and is_parcellated:
        raise BadFile(path, "is a parcel-by-parcel matrix. Give it with --matrices")
    if isinstance(maps, SeriesAxis) and len(maps) > 1:
        first = "Give it" if is_parcellated else "Parcellate it, and give that"
        raise BadFile(path, f"is a time series. {first} with --timeseries")
    if isinstance(maps, LabelAxis):
        raise BadFile(path, "holds labels, not measures. Give it with --atlas")
    if len(cifti.axes) != 2 or not isinstance(maps, ScalarAxis | SeriesAxis):
        raise BadFile(path, "is a dense matrix. Parcellate it, and give that with --matrices")
    if is_parcellated and len(set(places.name)) < len(places):
        raise BadFile(path, "gives two parcels the same name")
    return list(map(str, getattr(maps, "name", [""])))


class ImageFile:
    """One file of one or more frames. Opening it reads only the header, unless it is GIFTI."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._image: Any
        self.layout: Layout
        self.map_names: list[str] = []
        with _reading(path):
            if cifti := open_cifti(path):
                self._image, self.layout, self.map_names = cifti.image, cifti.layout, _map_names(path, cifti)
                self._maps, self.n_frames = None, len(self.map_names)
                return
            self._image = cast(Any, nib.load(path))
            self._maps = measurements(self._image) if isinstance(self._image, nib.GiftiImage) else None
            if self._maps == []:
                raise BadFile(path, "holds a surface's shape, not values on it")
            shape = self._image.shape if self._maps is None else (len(self._maps[0]), 1, 1, len(self._maps))
            self.n_frames = int(np.prod(shape[3:]))
            self.layout = self._layout(shape)

    def _layout(self, shape: Sequence[int]) -> Layout:
        extension = re.search(r"\.(mg[hz]|gii)$", self.path)
        if extension and tuple(shape[1:3]) == (1, 1):
            return Mesh(
                (hemisphere(self.path),), (int(shape[0]),), extension[0].replace(".gii", ".shape.gii")
            )
        if not abs(np.linalg.det(self._image.affine)) > 0:
            raise BadFile(self.path, "its affine is singular")
        return Grid.of(self._image)

    def check_length(self) -> None:
        """Refuse an uncompressed file that is shorter than its header says."""
        if self.path.endswith((".nii", ".img", ".hdr", ".mgh")):
            proxy = self._image.dataobj
            with _reading(self.path):
                size = os.path.getsize(self._image.file_map["image"].filename)
            if size < proxy.offset + int(np.prod(proxy.shape, dtype=np.int64)) * proxy.dtype.itemsize:
                raise BadFile(self.path, "truncated")

    def frames(self, dtype: type = np.float32) -> Iterator[Array]:
        """Yield each frame, scaled as its header says: a 3-D volume, or one value for each vertex."""
        shape = self.layout.shape if isinstance(self.layout, Grid) else -1
        with _reading(self.path):
            for frame in self._maps or self._stored_frames():
                yield np.asarray(frame, dtype).reshape(shape, order="F")

    def _stored_frames(self) -> Iterator[Array]:
        if self.map_names:
            yield from np.asanyarray(self._image.dataobj).reshape(self.n_frames, -1)
        elif self.n_frames > 1:
            proxy = nib.load(self.path, keep_file_open=True).dataobj  # type: ignore[attr-defined]
            yield from (proxy[:, :, :, i] for i in range(self.n_frames))
        elif self.path.endswith((".nii.gz", ".mgz")):
            # Reading to the end verifies the checksum, which nibabel stops just short of. ISA-L is for speed.
            with igzip.open(self.path) as stream:
                frame = np.asanyarray(type(self._image).from_stream(stream).dataobj)
                stream.read()
            yield frame
        else:
            yield np.asanyarray(self._image.dataobj)


class ScanFiles:
    """The file or files of one scan, or of one stack of scans."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.files = [ImageFile(path) for path in paths]
        self.path, self.n_frames, self.layout = paths[0], self.files[0].n_frames, self.files[0].layout
        for file in self.files[1:]:
            left, right = self.layout, file.layout
            if not (isinstance(left, Mesh) and isinstance(right, Mesh) and file.n_frames == self.n_frames):
                raise BadFile(file.path, f"is not the other hemisphere of {self.path}")
            self.layout = Mesh(left.sides + right.sides, left.sizes + right.sizes, left.extension)

    def check(self, layout: Layout, n_frames: int = 1) -> None:
        """Raise `BadFile` unless the scan has this layout and this many frames, and is whole."""
        if difference := layout.difference(self.layout):
            raise BadFile(self.path, difference + _REGISTER)
        if self.n_frames != n_frames:
            reason = (
                f"holds {self.n_frames} images; give a stack on its own, with --subject-ids for its frames"
            )
            if names := list(filter(None, self.files[0].map_names)):
                reason += (
                    f". If they are measures ({listing(names, 3)}), keep one with wb_command -cifti-merge"
                )
            raise BadFile(self.path, reason)
        for file in self.files:
            file.check_length()

    def frames(self, layout: Layout) -> Iterator[Array]:
        """Yield each scan's values, in the order of `layout`."""
        for number, parts in enumerate(zip(*(file.frames() for file in self.files), strict=True), start=1):
            for file, part in zip(self.files, parts, strict=True):
                if not _has_signal(part):
                    which = f"frame {number} is" if self.n_frames > 1 else "is"
                    raise BadFile(file.path, f"{which} zero or NaN everywhere")
            if isinstance(layout, Mesh):
                yield np.concatenate(parts)
            else:
                yield layout.arranged(parts[0], cast(Any, self.layout))


def _has_signal(values: Array) -> bool:
    flat = values.ravel(order="K")
    return any(bool((np.abs(part) > 0).any()) for part in (flat[::101], flat))


def common_layout(scans: Sequence[Sequence[str]]) -> Layout:
    """Check every header against the commonest layout, and give that of the first scan."""
    problems, opened = {}, []
    for paths in scans:
        try:
            opened.append(_Header(paths))
        except BadFile as error:
            problems[error.path] = error.reason
    kinds = [header.kind for header in opened]
    for kind, _ in Counter(kinds).most_common(1):
        usual = opened[kinds.index(kind)].layout
        problems |= {
            header.path: why + _REGISTER for header in opened if (why := usual.difference(header.layout))
        }
    refuse_files(problems)
    return opened[0].layout


class _Header:
    """What is kept of a checked scan, since an open GIFTI file holds all its data."""

    def __init__(self, paths: Sequence[str]) -> None:
        scan = ScanFiles(paths)
        scan.check(scan.layout)
        self.path, self.layout = scan.path, scan.layout
        self.kind = hash(str(self.layout.geometry()))
