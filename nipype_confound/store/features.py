"""The subject x feature array on disk, ours or a user's own, with any adjustment that it has had."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from isal.isal_zlib import crc32
from numpy.typing import DTypeLike

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.encoding import Coding, Encoding
from nipype_confound.data.missing import refuse_unfillable
from nipype_confound.data.spaces import COORDINATE, SPACES, BlockSpace, FeatureSpace, MatrixSpace, TableSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.models.transforms import EarlierAdjustment
from nipype_confound.store import netcdf
from nipype_confound.store.hdf5 import create_variable
from nipype_confound.store.integrity import decoding, features_content
from nipype_confound.store.views import free_name, storable

_MARK = "adjusted_for_confounds"
"""A coordinate of the features, so that it survives whatever xarray does to them."""
_ARRAYS = {
    "offset": ("feature",),
    "effects": ("regressor", "feature"),
    "design": ("subject", "regressor"),
    "fitted": ("subject",),
}


def pack_adjustment(adjustment: EarlierAdjustment) -> netcdf.Stored:
    """Lay an adjustment out for the file of the features that it made."""
    arrays = {f"adjustment_{name}": (dims, getattr(adjustment, name)) for name, dims in _ARRAYS.items()}
    meta = {
        "variables": pack_variables(adjustment.confounds),
        "codings": pack_encoding(adjustment.encoding),
        "on_controls": adjustment.on_controls,
    }
    mark = {_MARK: ("feature", np.ones(len(adjustment.offset), bool))}
    return netcdf.Stored(xr.Dataset(arrays, mark), meta={"adjustment": meta})


def records_adjustment(source: object) -> bool:
    """Return whether a netCDF file, or an xarray object from one, holds what `AdjustConfounds` wrote."""
    if isinstance(source, str) and source.lower().endswith((".nc", ".nc4")) and os.path.isfile(source):
        with netcdf.open_with_xarray(source) as dataset:
            return "adjustment_effects" in dataset or _MARK in dataset.coords
    return isinstance(source, xr.Dataset | xr.DataArray) and _MARK in source.coords


def _read_adjustment(path: netcdf.StrPath, rows: Array) -> EarlierAdjustment | None:
    """Return the adjustment of some rows of a features file, or None if its features are raw."""
    if not netcdf.is_as_written(path):
        if records_adjustment(os.fspath(path)):
            raise InputError(
                f"{path} was changed after AdjustConfounds wrote it, so a model could not repeat "
                "its adjustment. Change the raw features, and then adjust them."
            )
        return None
    if "adjustment" not in netcdf.meta_of(path, "features"):
        return None
    stored = netcdf.read(path, "features", skip=("features",))
    dataset, meta = stored.dataset.isel(subject=rows), stored.meta["adjustment"]
    encoding = unpack_encoding(meta["codings"])
    assert encoding is not None
    arrays = {name: dataset[f"adjustment_{name}"].values for name in _ARRAYS}
    return EarlierAdjustment(unpack_variables(meta["variables"]), encoding, meta["on_controls"], **arrays)


def pack_variables(variables: Sequence[Variable]) -> list[dict[str, Any]]:
    """Return variables' names and levels, without any subject's values."""
    return [{"name": variable.name, "levels": variable.levels} for variable in variables]


def unpack_variables(stored: Sequence[dict[str, Any]]) -> tuple[Variable, ...]:
    """Return variables of no subjects, from their names and levels."""
    return tuple(Variable(each["name"], np.empty(0), tuple(each["levels"])) for each in stored)


def pack_encoding(encoding: Encoding | None) -> list[dict[str, Any]] | None:
    """Return an encoding in a form for JSON."""
    if encoding is None:
        return None
    return [{"seen": c.seen, "knots": c.knots, "mean": c.mean, "spread": c.spread} for c in encoding.codings]


def unpack_encoding(codings: list[dict[str, Any]] | None) -> Encoding | None:
    """Return the encoding that `pack_encoding` gave."""
    return None if codings is None else Encoding(tuple(Coding(**with_arrays(coding)) for coding in codings))


def with_arrays(values: dict[str, Any]) -> dict[str, Any]:
    """Turn the lists among some values from JSON into arrays."""
    return {name: np.array(value) if isinstance(value, list) else value for name, value in values.items()}


def feature_labels(space: FeatureSpace) -> xr.Dataset:
    """Return the features, with their places and the user's further labels as coordinates."""
    coordinates = {
        free_name(name): ("feature", storable(values)) for name, values in space.coordinates().items()
    }
    return xr.Dataset(coords={"feature": space.labels, **coordinates})


def pack_space(space: FeatureSpace) -> netcdf.Stored:
    """Lay a feature space out for a file."""
    parts = space.parts()
    prefixes = ["space"] if len(parts) == 1 else [f"space{number}" for number in range(len(parts))]
    arrays = {
        f"{prefix}_{name}": (f"{prefix}_{name}_index", values)
        for prefix, part in zip(prefixes, parts.values(), strict=True)
        for name, values in part.arrays.items()
    }
    blocks = [
        _described(part) | {"name": name, "size": len(part.labels), "numbered": not len(part.names)}
        for name, part in parts.items()
    ]
    meta = _described(space) | ({"blocks": blocks} if len(parts) > 1 else {})
    return netcdf.Stored(feature_labels(space).assign(arrays), meta={"space": meta})


def unpack_space(stored: netcdf.Stored) -> FeatureSpace:
    """Return the feature space that `pack_space` laid out."""
    dataset, meta = stored.dataset, stored.meta["space"]
    labels = dataset["feature"].values
    if "blocks" not in meta:
        return _restored(dataset, meta, "space", labels, slice(None))
    blocks, start = {}, 0
    for number, block in enumerate(meta["blocks"]):
        columns = slice(start, start + block["size"])
        own = _labels_within(block, labels[columns])
        blocks[block["name"]], start = _restored(dataset, block, f"space{number}", own, columns), columns.stop
    return BlockSpace(labels, blocks=blocks)


def _labels_within(block: Mapping[str, Any], labels: Array) -> Array:
    """Return a block's own labels, from those that start with its name."""
    own = [label.removeprefix(f"{block['name']}:") for label in labels]
    return np.array(own, np.int64 if block["numbered"] else object)


def _described(space: FeatureSpace) -> dict[str, Any]:
    return {
        "kind": space.kind,
        "geometry": space.geometry,
        "arrays": list(space.arrays),
        "own_coordinates": {name: free_name(name) for name in space.own_coordinates},
    }


def _restored(
    dataset: xr.Dataset, meta: Mapping[str, Any], prefix: str, labels: Array, columns: slice
) -> FeatureSpace:
    arrays = {name: dataset[f"{prefix}_{name}"].values for name in meta["arrays"]}
    own = {name: dataset[at].values[columns] for name, at in meta["own_coordinates"].items()}
    return SPACES[meta["kind"]](labels, meta["geometry"], arrays, own)


_SUBJECT_DIMENSIONS = ("subject", "subjects", "subject_id", "participant", "participant_id")


class _OwnFeatures:
    """A user's netCDF features: the one numeric array of two dimensions, or the one named ``features``."""

    def __init__(self, path: netcdf.StrPath) -> None:
        self._path = path
        with self._opening() as (array, meta):
            by_subject, by_feature = array.dims
            if by_subject not in array.coords:
                raise InputError(
                    f"{path}: the dimension '{by_subject}' needs a coordinate of the subjects' IDs."
                )
            self.subjects = self._distinct(array, by_subject)
            self.subject_coordinates = _further_labels(array, by_subject)
            self._distinct(array, by_feature)
            self.space = self._space(array, meta.get("space", {}))

    def read(self, rows: slice, columns: slice) -> Array:
        """Read some subjects' values of some features."""
        with self._opening() as (array, _):
            return np.ascontiguousarray(array[rows, columns].values, self.space.dtype)

    def _space(self, array: xr.DataArray, ours: dict) -> FeatureSpace:
        """Blocks that we labelled are still that, whichever of their features the user has kept."""
        dim = array.dims[1]
        if "blocks" not in ours or COORDINATE not in array.coords:
            return _part(array, ours)
        names, blocks = array[COORDINATE].values.astype(str), {}
        described = {block["name"]: block for block in ours["blocks"]}
        for name in map(str, dict.fromkeys(names)):
            columns = np.flatnonzero(names == name)
            if np.ptp(columns) >= len(columns):
                raise InputError(
                    f"{self._path}: the block '{name}' is in pieces. Sort the features by block."
                )
            block = described.get(name, {"name": name, "numbered": False})
            own = array[:, columns[0] : columns[-1] + 1].drop_vars(COORDINATE)
            blocks[name] = _part(own.assign_coords({dim: _labels_within(block, own[dim].values)}), block)
        return BlockSpace.of(blocks)

    def _distinct(self, array: xr.DataArray, dim: object) -> Array:
        labels = pd.Index(array[dim].values.astype(str), dtype=object)
        if labels.has_duplicates:
            raise InputError(
                f"{self._path}: '{dim}' repeats {listing(labels[labels.duplicated()].unique())}."
            )
        return labels.to_numpy()

    @contextmanager
    def _opening(self) -> Iterator[tuple[xr.DataArray, dict]]:
        path = self._path
        with netcdf.open_with_xarray(path) as dataset:
            names = [
                name for name, array in dataset.items() if array.ndim == 2 and array.dtype.kind in "biuf"
            ]
            if len(names) != 1 and "features" not in names:
                found = f"several: {listing(names)}. Name one 'features'" if names else "none"
                raise InputError(f"{path} must hold one numeric array of subject x feature, and has {found}.")
            array = dataset["features" if "features" in names else names[0]]
            subject = [dim for dim in array.dims if str(dim).casefold() in _SUBJECT_DIMENSIONS]
            if len(subject) != 1 or not array.size:
                sizes = " x ".join(f"{dim} ({size})" for dim, size in array.sizes.items())
                raise InputError(f"{path} has the dimensions {sizes}. It needs 'subject' and the features.")
            is_ours = dataset.attrs.get("kind") == "features" and "meta" in dataset.attrs
            yield array.transpose(subject[0], ...), json.loads(dataset.attrs["meta"]) if is_ours else {}


def _part(array: xr.DataArray, ours: dict) -> FeatureSpace:
    """Voxels, vertices and edges keep their kind, as long as they keep our labels."""
    labels, coordinates = array[array.dims[1]].values, _further_labels(array, array.dims[1])
    names, geometry = labels.astype(str).astype(object), ours.get("geometry")
    space: FeatureSpace = TableSpace(names)
    if geometry and labels.dtype.kind in "iu":
        mean = sum(row.values / len(array) for row in array)
        space = SPACES[ours["kind"]](labels, geometry, {"mean": np.asarray(mean, np.float32)})
    elif geometry and ours["kind"] == MatrixSpace.kind:
        is_ours = set(names) <= set(MatrixSpace.of_all_edges(geometry).labels)
        space = MatrixSpace(names, geometry) if is_ours else space
    derived = space.coordinates()
    return replace(
        space, own_coordinates={k: values for k, values in coordinates.items() if k not in derived}
    )


def _further_labels(array: xr.DataArray, dim: object) -> dict[str, Array]:
    return {
        str(name): storable(each.values)
        for name, each in array.coords.items()
        if each.dims == (dim,) and name != dim
    }


_SLAB_BYTES = 2**26


class _Filling:
    """A new file's array, to be filled by rows or by columns, in order. It keeps a checksum of each row."""

    def __init__(self, file: Any, dtype: DTypeLike) -> None:
        self._variable = create_variable(file, "features", ("subject", "feature"), dtype)
        self.checksums = np.zeros(self._variable.shape[0], np.uint32)
        self.has_gaps = False

    def __setitem__(self, place: Any, values: Array) -> None:
        values = np.ascontiguousarray(values, self._variable.dtype)
        self._variable[place] = values
        self.has_gaps |= bool(np.isnan(values).any())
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
        content = features_content(subjects, space.labels, array.checksums)
        own = {"notes": list(notes), "content": content} | ({"has_gaps": True} if array.has_gaps else {})
        netcdf.set_meta(file, {**packed.meta, **besides.meta, **own})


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
    """Return a digest that is equal for two files of the same labels and values, whoever wrote them."""
    if netcdf.is_as_written(path) and (content := netcdf.meta_of(path, "features").get("content")):
        return content
    features = FeatureFile(path)
    checksums = np.zeros(features.shape[0], np.uint32)
    for block in features.blocks(max(1, _SLAB_BYTES // (8 * len(checksums)))):
        _add_checksums(checksums, block)
    return features_content(features.subjects, features.space.labels, checksums)


class FeatureFile:
    """Some subjects' features, aligned by label and read from disk a block of columns at a time.

    The file is one of ours, or a user's own.
    """

    def __init__(self, path: netcdf.StrPath, subjects: Array | None = None) -> None:
        self.path = path
        self._own = None if netcdf.is_as_written(path) else _OwnFeatures(path)
        if self._own:
            held, self.space, labels = self._own.subjects, self._own.space, self._own.subject_coordinates
            meta: Mapping[str, Any] = {"notes": [], "has_gaps": True}
        else:
            stored = netcdf.read(path, "features", skip=("features", "adjustment_effects"))
            with decoding(path):
                held, self.space, labels = stored.dataset["subject"].values, unpack_space(stored), {}
                meta = {"notes": stored.meta["notes"], **stored.meta}
        self.notes: list[str] = meta["notes"]
        self.may_have_gaps = "has_gaps" in meta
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
        """The numbers of subjects and of features."""
        return len(self.subjects), len(self.space.labels)

    @cached_property
    def adjustment(self) -> EarlierAdjustment | None:
        """What `AdjustConfounds` has done to the features."""
        return _read_adjustment(self.path, self.positions)

    def read(self, columns: slice = slice(None)) -> Array:
        """Read the values as they are, which in a user's file may be infinite."""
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
                labels = self.space.labels[start : start + slab.shape[1]]
                refuse_unfillable(slab, self.subjects, labels, str(self.path))
            for offset in range(0, slab.shape[1], width):
                yield np.ascontiguousarray(slab[:, offset : offset + width])

    def _read(self, rows: slice, columns: slice) -> Array:
        if self._own:
            return self._own.read(rows, columns)
        with netcdf.opening(self.path, "features") as file:
            return file["features"][rows, columns]


def _add_checksums(checksums: Array, values: Array) -> None:
    checksums[:] = [crc32(row, int(so_far)) for row, so_far in zip(values, checksums, strict=True)]
