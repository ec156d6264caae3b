"""The subject x feature array on disk, whether its features are voxels, vertices or regions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from isal.isal_zlib import crc32
from numpy.typing import DTypeLike

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.remedies.earlier import EarlierAdjustment
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces import FeatureSpace
from nipype_confound.store import netcdf
from nipype_confound.store.adjustment import read_adjustment
from nipype_confound.store.arrays import create_variable
from nipype_confound.store.digest import digest
from nipype_confound.store.integrity import damaged, decoding
from nipype_confound.store.own_features import OwnFeatures
from nipype_confound.store.space import pack_space, unpack_space

_SLAB_BYTES = 2**26


class _Filling:
    """A new file's array, to be filled by rows or by columns, in order. It keeps a checksum of each row."""

    def __init__(self, file: Any, dtype: DTypeLike) -> None:
        self._variable = create_variable(file, "features", ("subject", "feature"), dtype)
        self.checksums = np.zeros(self._variable.shape[0], np.uint32)

    def __setitem__(self, place: Any, values: Array) -> None:
        values = np.ascontiguousarray(values, self._variable.dtype)
        self._variable[place] = values
        _add_checksums(self.checksums[place[0] if isinstance(place, tuple) else place], values)


@contextmanager
def creating_features(
    path: netcdf.StrPath,
    subjects: Sequence[str],
    space: FeatureSpace,
    dtype: DTypeLike,
    notes: Sequence[str] = (),
    besides: netcdf.Stored | None = None,
) -> Iterator[_Filling]:
    """Give the subject x feature array of a new file, to be filled slice by slice."""
    packed, besides = pack_space(space), besides or netcdf.Stored()
    dataset = packed.dataset.assign_coords(subject=np.asarray(subjects, dtype=object)).assign(besides.dataset)
    with netcdf.creating(path, "features", netcdf.Stored(dataset)) as file:
        yield (array := _Filling(file, dtype))
        content = _content(subjects, space, array.checksums)
        netcdf.set_meta(file, {**packed.meta, **besides.meta, "notes": list(notes), "content": content})


def write_features(
    path: netcdf.StrPath,
    subjects: Sequence[str],
    space: FeatureSpace,
    values: Array,
    notes: Sequence[str] = (),
) -> str:
    """Write features that fit in memory: float32 for voxels and vertices, float64 for tables."""
    with creating_features(path, subjects, space, values.dtype, notes) as array:
        array[...] = values
    return os.path.abspath(path)


def features_digest(path: netcdf.StrPath) -> str:
    """Equal for two files of the same labels and values, whoever wrote them."""
    if netcdf.is_as_written(path) and (content := netcdf.meta_of(path, "features").get("content")):
        return content
    features = FeatureFile(path)
    checksums = np.zeros(features.shape[0], np.uint32)
    for block in features.blocks(max(1, _SLAB_BYTES // (8 * len(checksums)))):
        _add_checksums(checksums, block)
    return _content(features.subjects, features.space, checksums)


class FeatureFile:
    """Some subjects' features, aligned by label and read from disk a block of columns at a time.

    The file is one of ours, or a user's own.
    """

    def __init__(self, path: netcdf.StrPath, subjects: Array | None = None) -> None:
        self.path = path
        self._own = None if netcdf.is_as_written(path) else OwnFeatures(path)
        if self._own:
            held, self.space, labels = self._own.subjects, self._own.space, self._own.subject_coordinates
            meta: Mapping[str, Any] = {"notes": []}
        else:
            stored = netcdf.read(path, "features", skip=("features", "adjustment_effects"))
            with decoding(path):
                held, self.space, labels = stored.dataset["subject"].values, unpack_space(stored), {}
                meta = {"notes": stored.meta["notes"], **stored.meta}
            _verify_content(path)
        self.notes: list[str] = meta["notes"]
        self.is_adjusted = "adjustment" in meta
        self.subjects = np.asarray(held, dtype=object) if subjects is None else subjects
        self.positions = pd.Index(held).get_indexer(pd.Index(self.subjects))
        """Each subject's row in the file."""
        if (self.positions < 0).any():
            raise InputError(f"{path} has no features for {listing(self.subjects[self.positions < 0])}.")
        self.subject_coordinates = {name: values[self.positions] for name, values in labels.items()}
        self._in_order = np.array_equal(self.positions, np.arange(len(held)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.subjects), len(self.space.labels)

    @cached_property
    def adjustment(self) -> EarlierAdjustment | None:
        """What `AdjustConfounds` has done to the features."""
        return read_adjustment(self.path, self.positions)

    def read(self, columns: slice = slice(None)) -> Array:
        """The values as they are, which in a user's file may be missing."""
        values = self._read(slice(None), columns)
        return values if self._in_order else values[self.positions]

    def rows(self, columns: slice = slice(None)) -> Iterator[Array]:
        """Yield each subject's features."""
        batch = max(1, _SLAB_BYTES // (8 * self.shape[1])) if self._in_order else 1
        for first in self.positions[::batch]:
            yield from self._read(slice(first, first + batch), columns)

    def blocks(self, width: int, columns: slice = slice(None)) -> Iterator[Array]:
        """Yield subject x `width` arrays from the first of the `columns` to the last."""
        n_subjects, (first, stop, _) = self.shape[0], columns.indices(self.shape[1])
        slab_width = width * max(1, _SLAB_BYTES // (4 * n_subjects * width))
        for start in range(first, stop, slab_width):
            slab = self.read(slice(start, min(start + slab_width, stop)))
            if self._own:
                self._refuse_gaps(slab, start)
            for offset in range(0, slab.shape[1], width):
                yield np.ascontiguousarray(slab[:, offset : offset + width])

    def _read(self, rows: slice, columns: slice) -> Array:
        if self._own:
            return self._own.read(rows, columns)
        with netcdf.opening(self.path, "features") as file:
            return file["features"][rows, columns]

    def _refuse_gaps(self, slab: Array, start: int) -> None:
        rows, columns = np.nonzero(~np.isfinite(slab))
        if len(rows):
            places = zip(self.subjects[rows], self.space.labels[start + columns], strict=True)
            cells = listing((f"{feature} of {subject}" for subject, feature in places), 4)
            raise InputError(
                f"{self.path} has missing values: {cells}. "
                "Drop those subjects or features, as xarray's dropna does."
            )


@netcdf.until_changed
def _verify_content(path: netcdf.StrPath) -> None:
    """Format 2 has no checksum of the whole file, but its digest covers the labels and the values."""
    if netcdf.version_of(path, "features") != 2:
        return
    stored = netcdf.read(path, "features", skip=("features", "adjustment_effects"))
    with netcdf.opening(path, "features") as file:
        checksums = np.array([crc32(row) for row in file["features"]], np.uint32)
        content = _content(stored.dataset["subject"].values, unpack_space(stored), checksums)
        if content != stored.meta["content"]:
            raise damaged(path, "its features are not those that were written")


def _add_checksums(checksums: Array, values: Array) -> None:
    checksums[:] = [crc32(row, int(so_far)) for row, so_far in zip(values, checksums, strict=True)]


def _content(subjects: Any, space: FeatureSpace, checksums: Array) -> str:
    order = np.argsort(np.asarray(subjects, dtype=object))
    return digest(np.asarray(subjects, dtype=object)[order], space.labels, checksums[order])
