"""The list of the files that we wrote in an output folder, by which they are told from the user's."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from nipype_confound.errors import InputError
from nipype_confound.store.netcdf import FORMAT_VERSION

MANIFEST = ".nipype_confound.json"
_CHECKED_BYTES = 2**22


@dataclass(frozen=True)
class Manifest:
    command: str | None = None
    files: Mapping[str, str | None] = field(default_factory=dict)
    """The fingerprint of each file, by its path within the folder."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        if not path.exists():
            return cls()
        try:
            stored = json.loads(path.read_bytes())
            return cls(
                stored["command"], {name: mark for name, mark in stored["files"].items() if _is_inside(name)}
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path}, the list of our files, is damaged. Choose another folder.") from error

    @classmethod
    def survey(cls, folder: Path, command: str | None) -> Self:
        """List all that a folder holds now."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        return cls(command, {path.relative_to(folder).as_posix(): _fingerprint(path) for path in paths})

    def write(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        (folder / MANIFEST).write_text(json.dumps(content, indent=2) + "\n")

    def foreign(self, folder: Path, wanted: Iterable[str]) -> list[str]:
        """What is not as we wrote it, and would be lost if our files gave way to the `wanted` ones."""
        names = {*self.files, *wanted}
        blocked = {str(Path(name).parent) for name in names if (folder / name).parent.is_file()}
        present = {name for name in names if os.path.lexists(folder / name)}
        changed = {name for name in present if _fingerprint(folder / name) != self.files.get(name, "")}
        return sorted(blocked | changed)


def _fingerprint(path: Path) -> str | None:
    """The size and a checksum of the start, which is quick on a large model and survives copying."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return f"{path.stat().st_size}:{zlib.crc32(stream.read(_CHECKED_BYTES)):08x}"


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
