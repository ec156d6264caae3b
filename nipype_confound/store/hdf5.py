"""Writing an HDF5 file so that a full disk or Ctrl-C is an ordinary exception.

When a write of its own records fails, HDF5 keeps a broken handle and crashes the process later. So it
writes through a Python stream that never reports a failure, and the error is raised once the file is closed.
"""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py

from nipype_confound.store.interrupts import uninterrupted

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
    """An empty netCDF file, open for writing. Write text to it only within `uninterrupted`."""
    with _Stream(path) as stream, ExitStack() as opened:
        with uninterrupted():
            file = h5py.File(stream, "w", track_order=True)
            opened.callback(uninterrupted()(file.close))
        yield file
