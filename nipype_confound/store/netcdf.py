"""The one way in and out of netCDF: versioned, free of pickles, and never left half written."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound._version import __version__
from nipype_confound.errors import InputError
from nipype_confound.store.hdf5 import new_file
from nipype_confound.store.interrupts import uninterrupted

FORMAT_VERSION = 1
StrPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Stored:
    """A file's content: labelled arrays at the root, one group for each table, and a JSON attribute."""

    dataset: xr.Dataset = field(default_factory=xr.Dataset)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Give a temporary name that becomes `path` only if the block finishes."""
    path = Path(path)
    partial = path.with_name(f".part-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def creating(path: StrPath, kind: str, content: Stored) -> Iterator[h5netcdf.File]:
    """Write `content`, and keep the file open for arrays that are too large to hold at once."""
    with replacing(path) as partial, new_file(partial) as file:
        file.attrs["kind"] = kind
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["generated_by"] = f"nipype_confound {__version__}"
        set_meta(file, content.meta)
        for name, variable in content.dataset.variables.items():
            add_array(file, str(name), tuple(map(str, variable.dims)), variable.values)
        for name, table in content.tables.items():
            _add_table(file.create_group(name), table)
        yield file


def write(path: StrPath, kind: str, content: Stored) -> str:
    """Write a file of the given kind, such as ``"cohort"``, and return its absolute path."""
    with creating(path, kind, content):
        return os.path.abspath(path)


@uninterrupted()
def add_array(group: h5netcdf.Group, name: str, dims: tuple[str, ...], values: np.ndarray) -> None:
    """Add one array, and any dimension that it introduces."""
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in group.dimensions:
            group.dimensions[dim] = size
    is_text, is_bool = values.dtype.kind in "OUT", values.dtype.kind == "b"
    dtype = h5py.string_dtype() if is_text else np.int8 if is_bool else values.dtype
    variable = group.create_variable(name, dims, dtype)
    if values.size:
        variable[...] = values.astype(object if is_text else dtype, copy=False)
    variable.attrs["dims"] = json.dumps(dims)
    if is_bool:
        variable.attrs["dtype"] = "bool"


@contextmanager
def opening(path: StrPath, kind: str) -> Iterator[h5py.File]:
    """Open a file to read parts of it, having checked its kind and its format version."""
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file.")
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise InputError(f"{path}: not a whole netCDF file. It may be truncated.") from error
    with file:
        found = _text(file.attrs.get("kind", "foreign"))
        if found != kind:
            raise InputError(f"{path}: expected a nipype_confound {kind} file, but this is a {found} file.")
        version = np.asarray(file.attrs["format_version"]).item()
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade nipype_confound."
            )
        yield file


def read(path: StrPath, kind: str, *, skip: tuple[str, ...] = ()) -> Stored:
    """Read a file into memory, apart from the arrays and tables named in `skip`."""
    with opening(path, kind) as file:
        items = {name: item for name, item in file.items() if name not in skip}
        arrays = {
            name: (json.loads(_text(item.attrs["dims"])), _values(item))
            for name, item in items.items()
            if "dims" in item.attrs
        }
        tables = {name: _table(item) for name, item in items.items() if isinstance(item, h5py.Group)}
        return Stored(xr.Dataset(arrays), tables, read_meta(file))


def meta_of(path: StrPath, kind: str) -> dict[str, Any]:
    """A file's JSON attribute, without its arrays."""
    with opening(path, kind) as file:
        return read_meta(file)


@uninterrupted()
def set_meta(file: h5netcdf.File, meta: Mapping[str, Any]) -> None:
    file.attrs["meta"] = json.dumps(meta, default=lambda value: value.tolist())


def read_meta(file: h5py.File) -> dict[str, Any]:
    return json.loads(_text(file.attrs["meta"]))


@uninterrupted()
def _add_table(group: h5netcdf.Group, table: pd.DataFrame) -> None:
    """Text columns repeat a few labels, so they are stored as codes beside those labels."""
    group.attrs["columns"] = json.dumps(list(table.columns))
    for name, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            add_array(group, str(name), ("row",), column.to_numpy())
        else:
            codes, labels = pd.factorize(column)
            add_array(group, str(name), ("row",), codes.astype(np.int32))
            add_array(group, f"{name}_labels", (f"{name}_label",), np.asarray(labels, dtype=object))


def _table(group: h5py.Group) -> pd.DataFrame:
    columns = {}
    for name in json.loads(_text(group.attrs["columns"])):
        columns[name] = _values(group[name])
        if f"{name}_labels" in group:
            labels = np.append(_values(group[f"{name}_labels"]), np.array([None]))  # code -1 is missing
            columns[name] = labels[columns[name]]
    return pd.DataFrame(columns)


def _values(array: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(array.dtype):
        return np.asarray(array.asstr()[...], dtype=object)
    return array[...].astype(bool) if "dtype" in array.attrs else array[...]


def _text(attribute: bytes | str) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else attribute
