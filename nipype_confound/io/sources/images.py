"""Volumes, surface maps and CIFTI maps as a source of features.

The mask depends on the whole cohort, so sampled scans wait for it on disk, in shards. A shard is scratch: a
run of ``.npy`` records, two for each scan. The first says which candidates are not zero and the second holds
those values, so the background of a volume takes almost no room.
"""

import copy
import hashlib
import itertools
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import ImageSpace, Layout
from nipype_confound.errors import InputError
from nipype_confound.io.files import BadFile, refuse_files
from nipype_confound.io.participants.joining import Joined
from nipype_confound.io.sources.base import FeatureSource, LoadedFeatures, SourceRequest, StreamedImages
from nipype_confound.io.sources.freesurfer import one_stream_of_files
from nipype_confound.io.sources.image_files import ScanFiles, common_layout
from nipype_confound.io.sources.masking import Sampler, select_features
from nipype_confound.io.sources.scans import Scan, by_hemisphere, companions, find_scans, listed_files, stem
from nipype_confound.options.base import Need
from nipype_confound.options.table import MaskOptions, ParticipantOptions
from nipype_confound.store import netcdf
from nipype_confound.store.features import creating_features

_BATCH_BYTES = 2**25
_FEWEST_SURVEYED, _MOST_SURVEYED = 4, 128
Item = TypeVar("Item")
Result = TypeVar("Result")
Paths = Sequence[str]


def _in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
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

    for result in _in_threads(read, scans, threads):
        if isinstance(result, BadFile):
            problems[result.path] = result.reason
        else:
            yield result


def write_shard(path: netcdf.StrPath, samples: Iterable[Array]) -> str:
    """Write sampled scans to one scratch file, and return its path."""
    with netcdf.replacing(path) as partial, partial.open("wb") as stream:
        for values in samples:
            nonzero = values != 0
            np.save(stream, np.packbits(nonzero))
            np.save(stream, values[nonzero])
    return os.path.abspath(path)


def _read_shards(paths: Iterable[netcdf.StrPath], size: int) -> Iterator[Array]:
    """Yield the sampled scans in some shards, each of `size` values."""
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
    selection = select_features(sampler, lambda: _read_shards(shards, sampler.size), threshold)
    rows = map(selection.features, _read_shards(shards, sampler.size))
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
    return next(_read_shards([shard], size)) if is_current else None


def open_stack(files: Sequence[str], subject_ids: Sequence[str]) -> ScanFiles | None:
    """Open the files as a stack, with a frame for each subject; None if they are separate scans."""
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


class ImageSource(FeatureSource):
    """A volume, a CIFTI map or a pair of surface maps for each scan. Their features are extracted later."""

    meets = (Need.SCANS, Need.IMAGES, Need.ATLAS)

    def __init__(self, scans: Sequence[str | Scan], masking: MaskOptions, notes: Sequence[str]) -> None:
        super().__init__("images", scans)
        self._masking, self._notes = masking, notes

    @classmethod
    def find(cls, request: SourceRequest) -> list[FeatureSource]:
        options = request.features
        if not options.images:
            return []
        files, on_streams = one_stream_of_files(listed_files(options.images, options.tissue))
        if stack := open_stack(files, options.subject_ids):
            return [_StackSource(stack, files, request)]
        notes = [f"The images: {on_streams}"] if on_streams else []
        if "_probseg." in files[0]:
            notes.append("The probseg maps are unmodulated: they hold tissue probability, not tissue volume.")
        return [cls(find_scans(files, options.subject_ids), request.masking, notes)]

    def join(self, joined: Joined | None, people: ParticipantOptions, needed: list[str]) -> Joined:
        joined = super().join(joined, people, needed)
        joined.roster.notes += self._notes
        return joined

    def read(self, rows: Sequence[int]) -> LoadedFeatures | StreamedImages:
        return _SeparateImages([list(self.scans[row].files) for row in rows], self._masking)


class _StackSource(ImageSource):
    """Files with a frame for each subject, as ``mris_preproc`` and ``fslmerge`` write.

    Frames cannot be shared out among nodes as files can, so for training they are extracted at once.
    """

    def __init__(self, stack: ScanFiles, files: Sequence[str], request: SourceRequest) -> None:
        super().__init__(request.features.subject_ids, request.masking, ())
        self.cohort_files, self._stack, self._for_training = files, stack, request.for_training

    def __str__(self) -> str:
        return "the stack"

    def read(self, rows: Sequence[int]) -> LoadedFeatures | StreamedImages:
        frames, masking = _Frames(self._stack, rows), self._masking
        if not self._for_training:
            return frames
        sampler = Sampler.from_options(self._stack.layout, masking)
        selection = select_features(
            sampler, lambda: (values for _, values in frames.sampled(sampler)), masking.mask_threshold
        )
        values: Array = np.empty((len(rows), len(selection.space.labels)), selection.space.dtype)
        for row, sampled in frames.sampled(sampler):
            values[row] = selection.features(sampled)
        return LoadedFeatures(selection.space, values, notes=selection.notes)


class _SeparateImages(StreamedImages):
    paths: list[list[str]]

    def __init__(self, paths: list[list[str]], masking: MaskOptions) -> None:
        """Check every header."""
        self._sampler = sampler = Sampler.from_options(common_layout(paths), masking)
        self.paths, self.regions, self.notes = paths, list(sampler.names.values()), sampler.notes
        self._threshold = masking.mask_threshold

    @cached_property
    def n_features(self) -> int:
        """Tissue maps fill the same voxels, so a few tell the number. Lesions do not, and more are read."""
        sampler, threshold = self._sampler, self._threshold
        if sampler.names or (sampler.positions is not None and threshold is None):
            return sampler.most_features
        order = np.random.default_rng(0).permutation(len(self.paths))[:_MOST_SURVEYED]
        total, n_filled, n_read = np.zeros(sampler.size), np.zeros(sampler.size, np.uint8), 0
        for n_read, values in enumerate(
            sample_scans((self.paths[row] for row in order), sampler, {}), start=1
        ):
            total += values
            n_filled += values != 0
            if n_read == _FEWEST_SURVEYED and 20 * (n_filled == 1).sum() < np.count_nonzero(n_filled):
                break
        if threshold is not None:
            return int((total > threshold * n_read).sum())
        return min(_filled_in_any(n_filled[np.isfinite(total)], n_read, len(self.paths)), sampler.size)

    def take(self, rows: Sequence[int]) -> Self:
        taken = copy.copy(self)
        taken.paths = [self.paths[row] for row in rows]
        return taken

    def sampled_like(self, space: ImageSpace, threads: int) -> Iterator[tuple[int, Array]]:
        sampler = _sampler_like(space, common_layout(self.paths[:1]), self.paths[0][0])
        problems: dict[str, str] = {}
        for row, values in enumerate(sample_scans(self.paths, sampler, problems, threads)):
            if not problems:
                yield row, values
        refuse_files(problems)


def _filled_in_any(n_filled: Array, n_read: int, n_scans: int) -> int:
    """Extrapolate how many voxels any of `n_scans` fills, as Chao and others do species from a survey."""
    once, twice = int((n_filled == 1).sum()), int((n_filled == 2).sum())
    seen = int(np.count_nonzero(n_filled))
    if n_read < _MOST_SURVEYED or not once:
        return seen
    unseen = once**2 / (2 * (twice + 1))
    return seen + round(unseen * (1 - (1 - once / (once + n_read * unseen)) ** (n_scans - n_read)))


class _Frames(StreamedImages):
    """Some frames of a stack, in the order wanted."""

    def __init__(self, stack: ScanFiles, frames: Sequence[int]) -> None:
        self._stack, self._frames = stack, frames

    @property
    def n_features(self) -> int:
        return self._stack.layout.size

    def take(self, rows: Sequence[int]) -> Self:
        return type(self)(self._stack, [self._frames[row] for row in rows])

    def sampled_like(self, space: ImageSpace, threads: int) -> Iterator[tuple[int, Array]]:
        return self.sampled(_sampler_like(space, self._stack.layout, self._stack.path))

    def sampled(self, sampler: Sampler) -> Iterator[tuple[int, Array]]:
        """Yield each frame with its row, in the file's order, as gzip reads only forwards."""
        rows = {frame: row for row, frame in enumerate(self._frames)}
        for frame, values in enumerate(sampler.sample(self._stack, self._stack.n_frames)):
            if frame in rows:
                yield rows[frame], values


def _sampler_like(space: ImageSpace, given: Layout, path: str) -> Sampler:
    if difference := space.layout.difference(given):
        raise InputError(
            f"{path} does not match the model's images: {difference}. Preprocess it as they were."
        )
    return Sampler(space.layout, space.geometry.get("fwhm"), space.layout.positions(space.points))
