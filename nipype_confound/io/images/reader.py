"""Opening volumes and surface maps, and refusing those that do not belong with the others."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import nibabel as nib
import numpy as np
from isal import igzip

from nipype_confound.errors import InputError
from nipype_confound.io.files import refuse_files, why_unreadable
from nipype_confound.io.images.scans import hemisphere
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces.grid import Grid
from nipype_confound.spaces.mesh import Mesh, measurements

Layout = Grid | Mesh
_REGISTER = "; all images must be registered to one template"


class BadImage(InputError):
    """One file cannot be used. Callers collect these, to name all such files at once."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}."


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # each format and each kind of damage raises its own type
        reason = why_unreadable(path) or "truncated, damaged, or not a NIfTI, Analyze, MGH or GIFTI image"
        raise BadImage(path, reason) from error


def _instead_of_cifti(image: nib.Cifti2Image) -> str:
    kinds = [type(image.header.get_axis(i)).__name__ for i in range(image.ndim)]
    row = "as a table with --features, one row for each subject"
    if kinds.count("ParcelsAxis") > 1:
        return f"this is a parcel-by-parcel matrix, so give its edges {row}"
    if "SeriesAxis" in kinds or kinds.count("BrainModelAxis") > 1:
        return f"this is a time series or a dense matrix, so give measures drawn from it {row}"
    if "ParcelsAxis" in kinds:
        return f"give its parcels' values {row}"
    return "separate it into one GIFTI file for each hemisphere"


class ImageFile:
    """One file of one or more frames. Opening it reads only the header, unless it is GIFTI."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._image: Any
        with _reading(path):
            self._image = cast(Any, nib.load(path))
            if isinstance(self._image, nib.Cifti2Image):
                raise BadImage(path, f"CIFTI is not read; {_instead_of_cifti(self._image)}")
            self._maps = measurements(self._image) if isinstance(self._image, nib.GiftiImage) else None
            if self._maps == []:
                raise BadImage(path, "holds a surface's shape, not values on it")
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
            raise BadImage(self.path, "its affine is singular")
        return Grid.of(self._image)

    def check_length(self) -> None:
        """Refuse an uncompressed file that is shorter than its header says."""
        if self.path.endswith((".nii", ".img", ".hdr", ".mgh")):
            proxy = self._image.dataobj
            with _reading(self.path):
                size = os.path.getsize(self._image.file_map["image"].filename)
            if size < proxy.offset + int(np.prod(proxy.shape, dtype=np.int64)) * proxy.dtype.itemsize:
                raise BadImage(self.path, "truncated")

    def frames(self, dtype: type = np.float32) -> Iterator[Array]:
        """Each frame, scaled as its header says: a 3-D volume, or one value for each vertex."""
        shape = self.layout.shape if isinstance(self.layout, Grid) else -1
        with _reading(self.path):
            for frame in self._maps or self._stored_frames():
                yield np.asarray(frame, dtype).reshape(shape, order="F")

    def _stored_frames(self) -> Iterator[Array]:
        if self.n_frames > 1:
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
                raise BadImage(file.path, f"is not the other hemisphere of {self.path}")
            self.layout = Mesh(left.sides + right.sides, left.sizes + right.sizes, left.extension)

    def check(self, layout: Layout, n_frames: int = 1) -> None:
        if difference := layout.difference(self.layout):
            raise BadImage(self.path, difference + _REGISTER)
        if self.n_frames != n_frames:
            reason = (
                f"holds {self.n_frames} images; give a stack on its own, with --subject-ids for its frames"
            )
            raise BadImage(self.path, reason)
        for file in self.files:
            file.check_length()

    def frames(self, layout: Layout) -> Iterator[Array]:
        """Each scan's values, in the order of `layout`."""
        for number, parts in enumerate(zip(*(file.frames() for file in self.files), strict=True), start=1):
            for file, part in zip(self.files, parts, strict=True):
                if not _has_signal(part):
                    which = f"frame {number} is" if self.n_frames > 1 else "is"
                    raise BadImage(file.path, f"{which} zero or NaN everywhere")
            if isinstance(layout, Grid) and isinstance(self.layout, Grid):
                yield layout.arranged(parts[0], self.layout)
            else:
                yield np.concatenate(parts)


def _has_signal(values: Array) -> bool:
    flat = values.ravel(order="K")
    return any(bool((np.abs(part) > 0).any()) for part in (flat[::101], flat))


def common_layout(scans: Sequence[Sequence[str]]) -> Layout:
    """Check every header against the commonest layout, and give that of the first scan."""
    problems, opened = {}, []
    for paths in scans:
        try:
            opened.append(_Header(paths))
        except BadImage as error:
            problems[error.path] = error.reason
    kinds = [str(header.layout.geometry()) for header in opened]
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
