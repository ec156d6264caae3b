"""The output folder: a BIDS derivative that is replaced as a whole, and only where we wrote it."""

import errno
import json
import os
import platform
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from nipype_confound._version import __version__
from nipype_confound.errors import InputError, RunError, listing
from nipype_confound.store import netcdf
from nipype_confound.store.hdf5 import uninterrupted
from nipype_confound.store.locks import locked
from nipype_confound.store.netcdf import FORMAT_VERSION

MANIFEST = ".nipype_confound.json"
_CHECKED_BYTES = 2**22


@dataclass(frozen=True)
class Manifest:
    """The list of the files that we wrote in an output folder, by which they are told from the user's."""

    command: str | None = None
    files: Mapping[str, str | None] = field(default_factory=dict)
    """The fingerprint of each file, by its path within the folder."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a folder's manifest."""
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
        """Save the manifest in a folder."""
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


_LOCK = ".nipype_confound.lock"
_RESULTS = "group/results.nc"
_IGNORED = ("/group", "/models", "/figures", "/report.html", "*.shard", "*.shard.json")
_USUAL = (
    "dataset_description.json",
    ".bidsignore",
    "report.html",
    _RESULTS,
    "group/provenance.json",
    "group/metrics.tsv",
    "group/predictions.tsv",
)
_LIBRARIES = ("nipype", "nibabel", "nilearn", "numpy", "scipy", "pandas", "xarray", "scikit-learn")


def check_folder(out_dir: netcdf.StrPath, command: str) -> None:
    """Refuse, before the work, a folder whose content this command would destroy."""
    out_dir = Path(out_dir)
    existing = next(folder for folder in (out_dir, *out_dir.parents) if os.path.lexists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {out_dir}: {existing} is not a folder that you may write in.")
    with locked(out_dir / _LOCK) if (out_dir / _LOCK).exists() else nullcontext():
        if obstacle := _obstacle(out_dir, Manifest.read(out_dir), command, _USUAL):
            raise InputError(obstacle)


@contextmanager
def publishing(out_dir: netcdf.StrPath, command: str | None) -> Iterator[Path]:
    """Give an empty folder, whose files replace our earlier ones in `out_dir` if the block finishes.

    Everything is written before anything is moved, so a full disk leaves the earlier results whole.
    With no `command` there are no results, and the files are used only if the folder has none of ours.
    """
    out_dir = Path(out_dir)
    staging = out_dir / ".staging.nipype_confound"
    with _naming_full_disk(out_dir):
        out_dir.mkdir(parents=True, exist_ok=True)
        with locked(out_dir / _LOCK):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
                if command or not (out_dir / MANIFEST).exists():
                    _move_in(staging, out_dir, command)
            finally:
                shutil.rmtree(staging, ignore_errors=True)


def describe(folder: Path, provenance: Mapping[str, Any]) -> None:
    """Write the files that make a folder a BIDS derivative, with how it was made."""
    description = {
        "Name": "Predictive modelling in the presence of confounds",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "nipype_confound", "Version": __version__}],
    }
    if homes := [os.path.dirname(path) for path in provenance.get("sources", ()) if os.path.isabs(path)]:
        description["SourceDatasets"] = [{"URL": Path(os.path.commonpath(homes)).as_uri()}]
    _write_json(folder / "dataset_description.json", description)
    (folder / ".bidsignore").write_text("\n".join(_IGNORED) + "\n")
    if provenance:
        (folder / "group").mkdir(exist_ok=True)
        versions = provenance.get("versions") or software_versions()
        record = {"format_version": netcdf.FORMAT_VERSION, **provenance, "versions": versions}
        _write_json(folder / "group" / "provenance.json", record)


def software_versions() -> dict[str, str]:
    """The versions of this package, Python and the libraries that decide the numbers."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"nipype_confound": __version__, "python": platform.python_version(), **libraries}


def claim_folder(out_dir: netcdf.StrPath) -> None:
    """Make a folder a derivative of ours, keeping any results that it has."""
    with publishing(out_dir, None) as staging:
        describe(staging, {})


def _move_in(staging: Path, out_dir: Path, command: str | None) -> None:
    """The old files all go before a new one comes, so not even a power cut mixes two runs' results.

    The results file is the first to go and the last to come: a folder that has one is whole.
    """
    old, new = Manifest.read(out_dir), Manifest.survey(staging, command)
    if obstacle := _obstacle(out_dir, old, command, new.files):
        raise RunError(obstacle)
    new.write(staging)
    with uninterrupted():
        for name in new.files:
            (out_dir / name).parent.mkdir(parents=True, exist_ok=True)
        for name in sorted(old.files, key=lambda name: name != _RESULTS):
            (out_dir / name).unlink(missing_ok=True)
        for name in (MANIFEST, *sorted(new.files, key=lambda name: name == _RESULTS)):
            (staging / name).replace(out_dir / name)
    for emptied in {(out_dir / name).parent for name in old.files}:
        with suppress(OSError):
            emptied.rmdir()


def _obstacle(out_dir: Path, old: Manifest, command: str | None, wanted: Iterable[str]) -> str | None:
    """Why the `wanted` files cannot take the place of the `old` ones, if they cannot."""
    if old.command not in (None, command):
        return f"{out_dir} holds the results of `{old.command}`. Give `{command}` another folder."
    if foreign := old.foreign(out_dir, wanted):
        return (
            f"{out_dir} holds {listing(foreign)}, which nipype_confound did not write, or not in this form. "
            "Move that elsewhere, or choose another folder."
        )
    return None


@contextmanager
def _naming_full_disk(out_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RunError(f"The disk that holds {out_dir} is full. Make room.") from error
        raise


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")
