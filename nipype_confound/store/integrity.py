"""What a file must satisfy before any of it is believed: it is undamaged, and it is self-contained.

A file of ours ends in a checksum of all its other bytes. It lies past the end that HDF5 records, so netCDF
readers never see it, and it is checked before HDF5, which a damaged file can crash, reads anything.
A checksum shows damage and not who wrote the file, so every file is also checked for being self-contained.
"""

import math
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
import xarray as xr
from h5py import h5d, h5l, h5o, h5z
from isal.isal_zlib import crc32
from numpy.typing import ArrayLike

from nipype_confound.errors import InputError
from nipype_confound.store.hdf5 import digest

StrPath = str | os.PathLike[str]

_LABEL = b"\nnipype_confound crc32 "
_TRAILER_BYTES = len(_LABEL) + 8
_HEAP_RECORD = struct.Struct("<H6xQ")
_BUILT_IN_FILTERS = {
    *(h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_SZIP),
    *(h5z.FILTER_NBIT, h5z.FILTER_SCALEOFFSET, h5z.FILTER_LZF),
}
"""For any other, HDF5 would search the disk for a plugin and load it."""
_MOST_COMPRESSION = 1032
"""The greatest ratio that deflate can reach."""
_UNWRITTEN_BYTES = 2**26
"""Room for arrays that were declared and never filled, as netCDF's dimensions without labels are."""


class ContentError(Exception):
    """Raised within `decoding` for content that we cannot have written. The message says what it is."""


def damaged(path: StrPath, sign: str) -> InputError:
    """Return the refusal of a damaged file, given the `sign` by which the damage shows."""
    return InputError(f"{path} is damaged: {sign}. Copy it again from its source, or make it again.")


@contextmanager
def decoding(path: StrPath) -> Iterator[None]:
    """Turn any failure to make sense of a file's content into a refusal that names the file.

    Raises
    ------
    InputError
        In the place of whatever the block raises. A failure of the disk or of memory is left as it is.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ContentError as error:
        raise damaged(path, str(error)) from None
    except Exception as error:  # HDF5, JSON, NumPy and xarray each fail in their own ways
        if isinstance(error, OSError) and error.filename:
            raise
        sign = f"it is not a whole netCDF file, and may be truncated ({type(error).__name__}: {error})"
        raise damaged(path, sign) from error


def checksum(file: BinaryIO, n_bytes: int) -> int:
    """Return the CRC-32 of the next `n_bytes` of a file."""
    total = 0
    while block := file.read(min(n_bytes, 2**18)):  # small enough to stay in the processor's cache
        total, n_bytes = crc32(block, total), n_bytes - len(block)
    return total


def append_checksum(path: Path) -> None:
    """End a finished file with the checksum of its bytes."""
    with path.open("r+b") as file:
        total = checksum(file, path.stat().st_size)
        file.write(b"%s%08x" % (_LABEL, total))


def verify_checksum(path: StrPath) -> bool:
    """Compare a file with the checksum at its end.

    Returns
    -------
    bool
        Whether it has a checksum. Users' files, and those of formats 1 and 2, have none.

    Raises
    ------
    InputError
        If it has one that its bytes do not match.
    """
    n_bytes = max(0, os.path.getsize(path) - _TRAILER_BYTES)
    with open(path, "rb") as file:
        file.seek(n_bytes)
        trailer = file.read()
        if not trailer.startswith(_LABEL):
            return False
        file.seek(0)
        if trailer != b"%s%08x" % (_LABEL, checksum(file, n_bytes)):
            raise damaged(path, "its bytes do not match its checksum")
    return True


def features_content(subjects: ArrayLike, labels: np.ndarray, checksums: np.ndarray) -> str:
    """Return a digest of some features, from each subject's checksum, whatever the order of the subjects."""
    ids = np.asarray(subjects, dtype=object)
    order = np.argsort(ids)
    return digest(ids[order], labels, checksums[order])


def weights_content(weights: xr.DataArray) -> str:
    """Return a digest of instance weights by condition, split and subject."""
    return digest(weights["subject"].values, np.nan_to_num(weights.values, nan=-1))


def check_text_heaps(path: StrPath) -> None:
    """Refuse an HDF5 file with a record of no length in a heap of text, on which HDF5 would loop for ever.

    These heaps have no checksum of HDF5's own, and any stretch of zeros reads as such a record.

    References
    ----------
    The HDF Group. HDF5 File Format Specification, section III.E, "Global Heap".
    """
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = 0
        while 0 <= (start := data.find(b"GCOL\x01", start + 1)) <= len(data) - _HEAP_RECORD.size:
            end, place = start + _HEAP_RECORD.unpack_from(data, start)[1], start + _HEAP_RECORD.size
            while place + _HEAP_RECORD.size <= end <= len(data):
                number, size = _HEAP_RECORD.unpack_from(data, place)
                step = _HEAP_RECORD.size + (size + 7) // 8 * 8 if number else size  # 0 is the free space
                if not step:
                    raise damaged(path, "part of its text is wiped out")
                place += step


def check_self_contained(path: StrPath, file: h5py.File, may_be_sparse: bool = False) -> None:
    """Refuse an HDF5 file unless all its values are bytes of its own. No link is followed, and no value read.

    Parameters
    ----------
    path : path-like
        The file's name, for the message.
    file : h5py.File
        The file, open for reading.
    may_be_sparse : bool, default False
        Whether its arrays may be mostly unwritten, because the caller reads only the parts that are.

    Raises
    ------
    InputError
        For a soft or external link, external storage, a virtual dataset, a filter that needs a plugin, or
        arrays that declare far more than the file holds.
    """
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    size, declared = os.path.getsize(path), 0
    for name, link_type in links:
        if link_type != h5l.TYPE_HARD:
            raise _not_self_contained(path, name, "is a link")
        if not isinstance(array := h5o.open(file.id, name), h5d.DatasetID):
            continue
        layout = array.get_create_plist()
        if layout.get_external_count() or layout.get_layout() == h5d.VIRTUAL:
            raise _not_self_contained(path, name, "takes its values from another file")
        filters = {layout.get_filter(index)[0] for index in range(layout.get_nfilters())}
        if filters - _BUILT_IN_FILTERS:
            raise _not_self_contained(path, name, "is compressed in a way that needs a plugin")
        n_bytes = math.prod(array.shape or ()) * array.get_type().get_size()
        stored = min(size, array.get_storage_size())
        declared += stored + max(0, n_bytes - stored * (_MOST_COMPRESSION if filters else 1))
    if declared > _UNWRITTEN_BYTES + 8 * size and not may_be_sparse:
        raise damaged(path, f"its arrays declare {declared:,} bytes, and it holds {size:,}")


def _not_self_contained(path: StrPath, name: bytes, fault: str) -> InputError:
    return InputError(
        f"{path} is not self-contained: {name.decode(errors='replace')!r} {fault}. A file may not refer to "
        "another. If the data are your own, load them with xarray and save them as plain netCDF."
    )
