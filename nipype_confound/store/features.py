"""The subject x feature array on disk, whether its features are voxels, vertices or regions."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces import SPACES, FeatureSpace
from nipype_confound.store import netcdf

_SLAB_BYTES = 2**26


def pack_space(space: FeatureSpace) -> netcdf.Stored:
    arrays = {f"space_{name}": (f"space_{name}_index", values) for name, values in space.arrays.items()}
    meta = {"space": {"kind": space.kind, "geometry": space.geometry, "arrays": list(space.arrays)}}
    return netcdf.Stored(xr.Dataset(arrays, coords={"feature": space.labels}), meta=meta)


def unpack_space(stored: netcdf.Stored) -> FeatureSpace:
    space = stored.meta["space"]
    arrays = {name: stored.dataset[f"space_{name}"].values for name in space["arrays"]}
    kind = "atlas" if "regions" in arrays else space["kind"]  # version 1 calls it a table
    return SPACES[kind](stored.dataset["feature"].values, space["geometry"], arrays)


@contextmanager
def creating_features(
    path: netcdf.StrPath,
    subjects: Sequence[str],
    space: FeatureSpace,
    dtype: DTypeLike,
    notes: Sequence[str] = (),
) -> Iterator[Any]:
    """Give the subject x feature array of a new file, to be filled slice by slice."""
    packed = pack_space(space)
    dataset = packed.dataset.assign_coords(subject=np.asarray(subjects, dtype=object))
    meta = {**packed.meta, "notes": list(notes)}
    with netcdf.creating(path, "features", netcdf.Stored(dataset, meta=meta)) as file:
        yield file.create_variable("features", ("subject", "feature"), dtype)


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


class FeatureFile:
    """Some subjects' features, aligned by label and read from disk a block of columns at a time."""

    def __init__(self, path: netcdf.StrPath, subjects: Array | None = None) -> None:
        stored = netcdf.read(path, "features", skip=("features",))
        held = pd.Index(stored.dataset["subject"].values)
        self.path = path
        self.space = unpack_space(stored)
        self.notes: list[str] = stored.meta["notes"]
        self.subjects = held.to_numpy() if subjects is None else subjects
        self._rows = held.get_indexer(pd.Index(self.subjects))
        self._in_order = np.array_equal(self._rows, np.arange(len(held)))
        if (self._rows < 0).any():
            raise InputError(f"{path} has no features for {listing(self.subjects[self._rows < 0])}.")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.subjects), len(self.space.labels)

    def read(self, columns: slice = slice(None)) -> Array:
        with netcdf.opening(self.path, "features") as file:
            values = file["features"][:, columns]
        return values if self._in_order else values[self._rows]

    def rows(self) -> Iterator[Array]:
        """Yield each subject's features."""
        with netcdf.opening(self.path, "features") as file:
            yield from (file["features"][row] for row in self._rows)

    def blocks(self, width: int) -> Iterator[Array]:
        """Yield subject x `width` arrays from the first feature to the last."""
        n_subjects, n_features = self.shape
        slab_width = width * max(1, _SLAB_BYTES // (4 * n_subjects * width))
        for start in range(0, n_features, slab_width):
            slab = self.read(slice(start, start + slab_width))
            for offset in range(0, slab.shape[1], width):
                yield np.ascontiguousarray(slab[:, offset : offset + width])
