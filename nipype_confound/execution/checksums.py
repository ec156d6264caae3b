"""The record of a node's files, by which a later run knows that they are as the node left them."""

import json
from collections.abc import Callable
from pathlib import Path

from isal.isal_zlib import crc32

_RECORD = "_files.json"


def record_files(folder: Path) -> None:
    """Nipype's own records start with an underscore, and their content is never read back."""
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    record = {name: [path.stat().st_size, _checksum(path)] for name, path in files.items() if name[0] != "_"}
    (folder / _RECORD).write_text(json.dumps(record))


def is_complete(folder: Path) -> bool:
    """Whether a node finished here, and its files have their sizes. This reads none of them."""
    return _all(folder, lambda path, size, checksum: path.stat().st_size == size)


def is_intact(folder: Path) -> bool:
    """Whether the files also have their content. Damage on a disk changes no date, so each is read."""
    return is_complete(folder) and _all(folder, lambda path, size, checksum: _checksum(path) == checksum)


def _all(folder: Path, is_right: Callable[[Path, int, int], bool]) -> bool:
    try:
        record = json.loads((folder / _RECORD).read_text())
        return all(is_right(folder / name, size, checksum) for name, (size, checksum) in record.items())
    except (OSError, ValueError):
        return False


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**18):  # small enough to stay in the processor's cache
            checksum = crc32(block, checksum)
    return checksum
