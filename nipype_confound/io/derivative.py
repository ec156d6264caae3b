"""The output folder: a BIDS derivative that is replaced as a whole, and only where we wrote it."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from nipype_confound._version import __version__
from nipype_confound.errors import InputError, listing
from nipype_confound.io import store

_MANIFEST = ".nipype_confound.json"
_IGNORED = ("/group", "/models", "/figures", "/report.html", "*.shard")
_ALWAYS_WRITTEN = ("dataset_description.json", ".bidsignore", "report.html", "group/results.nc")


def check_folder(out_dir: store.StrPath, command: str) -> None:
    """Refuse, before the work, a folder whose content this command would destroy."""
    out_dir = Path(out_dir)
    existing = next(folder for folder in (out_dir, *out_dir.parents) if os.path.lexists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"Cannot write to {out_dir}: {existing} is not a folder that you may write in.")
    manifest = _read_manifest(out_dir)
    if manifest["command"] not in (None, command):
        raise InputError(
            f"{out_dir} holds the results of `{manifest['command']}`. Give `{command}` another folder."
        )
    _refuse_foreign(out_dir, list(_ALWAYS_WRITTEN), manifest["files"])


@contextmanager
def publishing(out_dir: store.StrPath, command: str | None) -> Iterator[Path]:
    """Give an empty folder, whose files replace our earlier ones in `out_dir` if the block finishes.

    Everything is written before anything is moved, so a full disk leaves the earlier results whole.
    """
    out_dir = Path(out_dir)
    out_dir.mkdir(parents=True, exist_ok=True)
    staging = out_dir / ".staging.nipype_confound"
    with FileLock(out_dir / ".nipype_confound.lock"):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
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
    if sources := provenance.get("sources"):
        common = os.path.commonpath([os.path.dirname(source) for source in sources])
        description["SourceDatasets"] = [{"URL": Path(common).as_uri()}]
    _write_json(folder / "dataset_description.json", description)
    (folder / ".bidsignore").write_text("\n".join(_IGNORED) + "\n")
    if provenance:
        (folder / "group").mkdir(exist_ok=True)
        _write_json(
            folder / "group" / "provenance.json", {"format_version": store.FORMAT_VERSION, **provenance}
        )


def claim_folder(out_dir: store.StrPath) -> None:
    """Make a folder a derivative of ours, keeping any results that it has."""
    if not (Path(out_dir) / _MANIFEST).exists():
        with publishing(out_dir, None) as staging:
            describe(staging, {})


def _move_in(staging: Path, out_dir: Path, command: str | None) -> None:
    new = sorted(path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file())
    old = _read_manifest(out_dir)["files"]
    _refuse_foreign(out_dir, new, old)
    # Until the last step the manifest lists both sets, so the next run clears up after an interruption.
    _write_manifest(out_dir, command, sorted({*old, *new}))
    for name in set(old) - set(new):
        (out_dir / name).unlink(missing_ok=True)
        with suppress(OSError):
            (out_dir / name).parent.rmdir()
    for name in new:
        (out_dir / name).parent.mkdir(exist_ok=True)
        (staging / name).replace(out_dir / name)
    _write_manifest(out_dir, command, new)


def _refuse_foreign(out_dir: Path, wanted: list[str], ours: list[str]) -> None:
    if foreign := [name for name in wanted if name not in ours and os.path.lexists(out_dir / name)]:
        raise InputError(
            f"{out_dir} holds {listing(foreign)}, which nipype_confound did not write. Choose another folder."
        )


def _read_manifest(out_dir: Path) -> dict[str, Any]:
    path = out_dir / _MANIFEST
    try:
        manifest = json.loads(path.read_bytes()) if path.exists() else {"command": None, "files": []}
    except ValueError as error:
        raise InputError(f"{path}, the list of our files, is damaged. Choose another folder.") from error
    inside = [
        name for name in manifest["files"] if not Path(name).is_absolute() and ".." not in Path(name).parts
    ]
    return {**manifest, "files": inside}


def _write_manifest(out_dir: Path, command: str | None, files: list[str]) -> None:
    _write_json(
        out_dir / _MANIFEST, {"format_version": store.FORMAT_VERSION, "command": command, "files": files}
    )


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    with store.replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n")
