"""Volumes, surface maps and CIFTI maps as a source of features.

Sampled scans waiting on disk for the mask, which depends on the whole cohort.

A shard is scratch: a run of ``.npy`` records, two for each scan. The first says which candidates are not
zero and the second holds those values, so the background of a volume takes almost no room.
"""

import hashlib
import itertools
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError
from nipype_confound.io.files import BadFile, refuse_files
from nipype_confound.io.sources.freesurfer import one_stream_of_files
from nipype_confound.io.sources.image_files import ScanFiles, common_layout
from nipype_confound.io.sources.masking import Sampler, select_features
from nipype_confound.io.sources.scans import Scan, by_hemisphere, companions, find_scans, listed_files, stem
from nipype_confound.options.table import FeatureOptions, MaskOptions
from nipype_confound.store import netcdf
from nipype_confound.store.features import creating_features

_BATCH_BYTES = 2**25
Item = TypeVar("Item")
Result = TypeVar("Result")
Paths = Sequence[str]


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, with only a few results waiting at any time."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def sample_scans(
    scans: Iterable[Paths],
    sampler: Sampler,
    problems: dict[str, str],
    threads: int = 1,
    extracted: str | None = None,
) -> Iterator[Array]:
    """Read each scan once. A bad one is skipped and entered in `problems`."""
    recipe = sampler.digest() if extracted else ""

    def read(paths: Paths) -> Array | BadFile:
        try:
            kept = _reused(extracted, paths, recipe, sampler.size) if extracted else None
            return next(sampler.sample(ScanFiles(paths))) if kept is None else kept
        except BadFile as error:
            return error

    for result in in_threads(read, scans, threads):
        if isinstance(result, BadFile):
            problems[result.path] = result.reason
        else:
            yield result


def write_shard(path: netcdf.StrPath, samples: Iterable[Array]) -> str:
    with netcdf.replacing(path) as partial, partial.open("wb") as stream:
        for values in samples:
            nonzero = values != 0
            np.save(stream, np.packbits(nonzero))
            np.save(stream, values[nonzero])
    return os.path.abspath(path)


def read_shards(paths: Iterable[netcdf.StrPath], size: int) -> Iterator[Array]:
    for path in paths:
        with open(path, "rb") as stream:
            while stream.peek(1):
                yield _read_scan(stream, size)


def _read_scan(stream: BinaryIO, size: int) -> Array:
    nonzero, stored = np.load(stream), np.load(stream)
    if len(stored) == size:
        return stored
    values = np.zeros(size, np.float32)
    values[np.unpackbits(nonzero, count=size).view(bool)] = stored
    return values


def assemble(
    path: netcdf.StrPath,
    shards: Sequence[netcdf.StrPath],
    subjects: Sequence[str],
    sampler: Sampler,
    threshold: float | None,
) -> str:
    """Choose the features from the whole cohort's shards, and write the features file."""
    selection = select_features(sampler, lambda: read_shards(shards, sampler.size), threshold)
    rows = map(selection.features, read_shards(shards, sampler.size))
    batch = max(1, _BATCH_BYTES // (4 * len(selection.space.labels)))
    with creating_features(path, subjects, selection.space, selection.space.dtype, selection.notes) as array:
        for start in range(0, len(subjects), batch):
            array[start : start + batch] = np.stack(list(itertools.islice(rows, batch)))
    return os.path.abspath(path)


def keep_scans(folder: str, scans: Sequence[Paths], sampler: Sampler) -> list[Path]:
    """Sample each scan into its subject's folder, with a sidecar that says what it was made from."""
    problems: dict[str, str] = {}
    for paths in scans:
        shard = _kept_path(folder, paths)
        for values in sample_scans([paths], sampler, problems, extracted=folder):
            shard.parent.mkdir(parents=True, exist_ok=True)
            write_shard(shard, [values])
            with netcdf.replacing(f"{shard}.json") as partial:
                partial.write_text(json.dumps(_sidecar(shard, paths, sampler.digest()), indent=2) + "\n")
    refuse_files(problems)
    return [_kept_path(folder, paths) for paths in scans]


def _kept_path(folder: str, paths: Paths) -> Path:
    name = stem(paths[0])
    subject = re.search(r"sub-[^\W_]+", name)
    return Path(folder, subject[0] if subject else "", f"{name}.shard")


def _sidecar(shard: Path, paths: Paths, recipe: str) -> dict[str, object]:
    def checksum(path: netcdf.StrPath) -> str:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    sources = {os.path.basename(path): checksum(path) for own in paths for path in (own, *companions(own))}
    return {"SourceChecksums": sources, "OptionsChecksum": recipe, "Checksum": checksum(shard)}


def _reused(folder: str, paths: Paths, recipe: str, size: int) -> Array | None:
    """What the participant level kept of a scan, if neither the images nor the options have changed."""
    shard = _kept_path(folder, paths)
    try:
        is_current = json.loads(Path(f"{shard}.json").read_text()) == _sidecar(shard, paths, recipe)
    except (OSError, ValueError):
        return None
    return next(read_shards([shard], size)) if is_current else None


@dataclass(frozen=True, eq=False)
class Stack:
    """Some frames of a stack, in the order wanted."""

    files: ScanFiles
    frames: Sequence[int]

    def samples(self, sampler: Sampler) -> Iterator[tuple[int, Array]]:
        """Each wanted frame with its row, in the file's order, as gzip reads only forwards."""
        rows = {frame: row for row, frame in enumerate(self.frames)}
        for frame, values in enumerate(sampler.sample(self.files, self.files.n_frames)):
            if frame in rows:
                yield rows[frame], values


def open_stack(files: Sequence[str], subject_ids: Sequence[str]) -> ScanFiles | None:
    """The files as a stack, if that is what they are."""
    sides = by_hemisphere(files)
    if any(len(side) > 1 for side in sides):
        return None
    try:
        stack = ScanFiles([side[0] for side in sides])
    except BadFile as error:
        raise InputError(str(error)) from None
    if stack.n_frames > 1 and stack.n_frames != len(subject_ids):
        raise InputError(
            f"{stack.path} holds {stack.n_frames} images, and {len(subject_ids)} subject IDs are given. "
            "List its subjects in order with --subject-ids."
        )
    return stack if stack.n_frames > 1 else None


@dataclass(frozen=True, eq=False)
class ImageSource:
    scans: list[Scan]
    """The frames of a stack have no files of their own."""
    files: list[str]
    stack: ScanFiles | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, options: FeatureOptions) -> "ImageSource":
        files, on_streams = one_stream_of_files(listed_files(options.images, options.tissue))
        if stack := open_stack(files, options.subject_ids):
            return cls([Scan((), subject, subject) for subject in options.subject_ids], files, stack)
        notes = [f"The images: {on_streams}"] if on_streams else []
        if "_probseg." in files[0]:
            notes.append("The probseg maps are unmodulated: they hold tissue probability, not tissue volume.")
        return cls(find_scans(files, options.subject_ids), files, notes=notes)

    def __str__(self) -> str:
        return "the stack" if self.stack else "the images"


def surveyed(images: Sequence[Sequence[str]], masking: MaskOptions) -> tuple[int, list[str]]:
    """Check the headers. Give an estimate of the number of features, and the names of any regions.

    Most of a grid is empty, so one image gives a far better figure than the grid's size.
    """
    sampler = Sampler.from_options(common_layout(images), masking)
    filled = [int(np.count_nonzero(values)) for values in sample_scans(images[:1], sampler, problems={})]
    return min([sampler.most_features, *filled]), list(sampler.names.values())


def unstacked(stack: Stack, masking: MaskOptions) -> tuple[FeatureSpace, Array, Sequence[str]]:
    """Extract a stack's features at once, since its frames cannot be shared out as files can."""
    sampler = Sampler.from_options(stack.files.layout, masking)
    selection = select_features(
        sampler, lambda: (values for _, values in stack.samples(sampler)), masking.mask_threshold
    )
    values: Array = np.empty((len(stack.frames), len(selection.space.labels)), selection.space.dtype)
    for row, sampled in stack.samples(sampler):
        values[row] = selection.features(sampled)
    return selection.space, values, selection.notes
