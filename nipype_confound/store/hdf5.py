"""Writing HDF5 so that a full disk or Ctrl-C is an ordinary exception, and arrays as netCDF variables.

When a write of its own records fails, HDF5 keeps a broken handle and crashes the process later. So it
writes through a Python stream that never reports a failure, and the error is raised once the file is closed.

A netCDF variable is an HDF5 dataset whose axes are attached to dimension scales. h5py makes one several times
as quickly as the netCDF libraries do, and a run writes hundreds of small arrays.
"""

import hashlib
import io
import json
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_PUTTING_OFF = threading.Lock()
"""Held by the outermost block, so that those within it cost nothing."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends. Only the main thread receives them."""
    if threading.current_thread() is not threading.main_thread() or _PUTTING_OFF.locked():
        yield
        return
    caught: list[int] = []
    try:
        with ExitStack() as restore:
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.signal(number, lambda number, _: caught.append(number))
                restore.callback(signal.signal, number, handler or signal.SIG_DFL)
            with _PUTTING_OFF:
                yield
    finally:
        for received in caught:
            signal.raise_signal(received)


_LARGEST_RECORD = 2**16
_TEXT_HEAP = b"GCOL"  # the signature of the one kind of record that can be larger


class _Stream(io.FileIO):
    """A file that notes its first failure. From then on it holds HDF5's records in memory, since they
    may be read back, and drops the large arrays.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.failure: OSError | None = None
        self._held: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        start = self.tell()
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)  # its frames point into HDF5's buffer
        if self.failure and (len(whole) <= _LARGEST_RECORD or whole[:4] == _TEXT_HEAP):
            self._held.append((start, bytes(whole)))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        found = super().readinto(view) or 0
        view[found:] = bytes(len(view) - found)
        for place, data in self._held:
            low, high = max(start, place), min(start + len(view), place + len(data))
            if low < high:
                view[low - start : high - start] = data[low - place : high - place]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def __exit__(self, *exception: Any) -> None:
        self.close()
        if self.failure:
            raise OSError(self.failure.errno, self.failure.strerror, str(self.name))


@contextmanager
def new_file(path: Path) -> Iterator[h5py.File]:
    """Open an empty netCDF file for writing. Write text to it only within `uninterrupted`."""
    with _Stream(path) as stream, ExitStack() as opened:
        with uninterrupted():
            file = h5py.File(stream, "w", track_order=True)
            opened.callback(uninterrupted()(file.close))
        yield file


_UNLABELLED = "This is a netCDF dimension but not a netCDF variable.{:10}"
"""The name that the netCDF-4 format gives the scale of a dimension without a coordinate."""
_SMALLEST_COMPRESSED = 2**16


@uninterrupted()
def add_dimension(group: h5py.Group, name: str, size: int) -> None:
    """Add a netCDF dimension that has no labels."""
    group.create_dataset(name, (size,), ">f4").make_scale(_UNLABELLED.format(size))


@uninterrupted()
def create_variable(
    group: h5py.Group,
    name: str,
    dims: tuple[str, ...],
    dtype: Any,
    shape: tuple[int, ...] | None = None,
    **layout: Any,
) -> h5py.Dataset:
    """Create an empty variable. With a `shape` it may introduce dimensions, a coordinate first."""
    shape = tuple(len(group[dim]) for dim in dims) if shape is None else shape
    variable = group.create_dataset(name, shape, dtype, **layout)
    if dims == (name,):
        variable.make_scale(name)
        return variable
    for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)):
        if dim not in group:
            add_dimension(group, dim, size)
        h5py.h5ds.attach_scale(variable.id, h5py.h5d.open(group.id, dim.encode()), axis)
    return variable


@uninterrupted()
def add_array(
    group: h5py.Group,
    name: str,
    dims: tuple[str, ...],
    values: np.ndarray,
    *,
    is_read: bool = True,
    compress: bool = False,
) -> h5py.Dataset:
    """Add one array, and any dimension that it introduces. One that we read back names its dimensions."""
    is_text, is_bool = values.dtype.kind in "OUT", values.dtype.kind == "b"
    dtype = h5py.string_dtype() if is_text else np.int8 if is_bool else values.dtype
    data = values.astype(object if is_text else dtype, copy=False)
    is_worth_it = compress and not is_text and values.nbytes > _SMALLEST_COMPRESSED
    layout = {"compression": "gzip", "shuffle": True} if is_worth_it else {}
    variable = create_variable(group, name, dims, dtype, values.shape, data=data, **layout)
    if is_read:
        variable.attrs["dims"] = json.dumps(dims)
    if is_bool:
        variable.attrs["dtype"] = "bool"
    return variable


def dims_of(array: h5py.Dataset) -> list[str]:
    """Return the names of an array's dimensions."""
    return json.loads(text_of(array.attrs["dims"]))


def values_of(array: h5py.Dataset) -> np.ndarray:
    """Read a whole array, with any text decoded."""
    if h5py.check_string_dtype(array.dtype):
        return np.asarray(array.asstr()[...], dtype=object)
    return array[...].astype(bool) if "dtype" in array.attrs else array[...]


def text_of(attribute: bytes | str) -> str:
    """Return an attribute as text."""
    return attribute.decode() if isinstance(attribute, bytes) else attribute


def digest(*parts: object) -> str:
    """Return a short hash of arrays and plain values. Numbers count by value, whatever their type.

    >>> digest(np.array([1, 2])) == digest(np.array([1.0, 2.0])) != digest(np.array([2, 1]))
    True
    """
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            total.update(repr(part.shape).encode() + part.astype(float).tobytes())
        else:
            total.update(repr(list(map(str, part)) if isinstance(part, np.ndarray) else part).encode())
    return total.hexdigest()[:16]
