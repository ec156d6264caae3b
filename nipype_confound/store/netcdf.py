"""The one way in and out of netCDF: versioned, checked, free of pickles, and never left half written."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import h5py
import numpy as np
import pandas as pd
import xarray as xr
from bs4 import UnicodeDammit

from nipype_confound._version import __version__
from nipype_confound.errors import InputError
from nipype_confound.store.hdf5 import (
    add_array,
    add_dimension,
    dims_of,
    new_file,
    text_of,
    uninterrupted,
    values_of,
)
from nipype_confound.store.integrity import (
    append_checksum,
    check_self_contained,
    check_text_heaps,
    damaged,
    decoding,
    verify_checksum,
)
from nipype_confound.store.legacy import upgrade, upgrade_lineage, upgrade_streamed, verify_features
from nipype_confound.store.views import with_views


@uninterrupted()
def _add_table(group: h5py.Group, table: pd.DataFrame) -> None:
    """Write a table into a group, one array for each column."""
    group.attrs["columns"] = json.dumps(list(table.columns))
    for name, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            add_array(group, _stored_name(name), ("row",), column.to_numpy(), is_read=False)
        else:
            _add_text(group, _stored_name(name), column)


def read_table(group: h5py.Group) -> pd.DataFrame:
    """Read the table in a group."""
    return pd.DataFrame(
        {name: _column(group, _stored_name(name)) for name in json.loads(text_of(group.attrs["columns"]))}
    )


def _stored_name(column: object) -> str:
    """A column may be named after a user's class, and HDF5 takes a slash for a path."""
    return str(column).replace("/", "%2F")


def _add_text(group: h5py.Group, name: str, column: pd.Series) -> None:
    """As an array of characters, which xarray reads as text, and is far quicker to write than strings."""
    codes, labels = pd.factorize(column)
    encoded = np.array([*(str(label).encode() for label in labels), b""])  # code -1 is missing
    characters = encoded[codes].view("S1").reshape(len(codes), encoded.itemsize)
    array = add_array(group, name, ("row", f"characters_{encoded.itemsize}"), characters, is_read=False)
    array.attrs["_Encoding"] = "utf-8"
    if (codes < 0).any():
        array.attrs["empty_is"] = "missing"


def _column(group: h5py.Group, name: str) -> np.ndarray:
    array = group[name]
    if "_Encoding" not in array.attrs:
        return values_of(array)
    codes, labels = pd.factorize(array[...].view(f"S{array.shape[1]}").ravel().astype(object))
    empty = None if "empty_is" in array.attrs else ""
    return np.array([label.decode() or empty for label in labels], dtype=object)[codes]


FORMAT_VERSION = 3
_FIRST_WITH_CHECKSUM = 3
_SEAL = "as_written"
"""A dimension that nothing uses. xarray drops it, while it keeps the attributes of a file that it changes."""
_LINEAGE: ContextVar[str] = ContextVar("lineage", default="{}")
_NAMES_LABELS = re.compile(r"(^|_)(id|name|label|subject|participant|region|roi|feature)s?$", re.IGNORECASE)
_READ_BY_EVERY_STEP = ("cohort", "splits")
_SPARSE = ("null",)
"""Each job's file has the shape of the whole, and holds only that job's part."""
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
StrPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Stored:
    """A file's content: labelled arrays at the root, one group for each table, and a JSON attribute."""

    dataset: xr.Dataset = field(default_factory=xr.Dataset)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    view: xr.Dataset = field(default_factory=xr.Dataset)
    """Further arrays and labels at the root, for those who open the file with xarray. `read` skips them."""


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Give a temporary name that becomes `path` only if the block finishes."""
    path = Path(path)
    unfinished = path.with_name(f".part-{os.getpid()}-{path.name}")
    try:
        yield unfinished
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def creating(path: StrPath, kind: str, content: Stored) -> Iterator[h5py.File]:
    """Write `content`, and keep the file open for arrays that are too large to hold at once."""
    with replacing(path) as unfinished, _checksummed(unfinished), new_file(unfinished) as file:
        file.attrs["kind"] = kind
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["generated_by"] = f"nipype_confound {__version__}"
        file.attrs["lineage"] = _LINEAGE.get()
        add_dimension(file, _SEAL, 1)
        root = {**content.view.variables, **content.dataset.variables}
        coordinates = {**content.view.coords, **content.dataset.coords}
        if labels := [str(name) for name in coordinates if root[name].dims != (name,)]:
            file.attrs["coordinates"] = " ".join(labels)
        set_meta(file, content.meta)
        for name, variable in sorted(root.items(), key=lambda item: item[1].dims != (item[0],)):
            is_read = name in content.dataset.variables
            dims, is_sent = tuple(map(str, variable.dims)), kind == "model"
            add_array(file, str(name), dims, variable.values, is_read=is_read, compress=is_sent)
        for name, table in content.tables.items():
            _add_table(file.create_group(name, track_order=True), table)
        yield file


def write(path: StrPath, kind: str, content: Stored) -> str:
    """Write a file of the given kind, such as ``"cohort"``, and return its absolute path.

    A file of tables alone gets their labelled view at its root.
    """
    if content.tables and not (content.dataset.variables or content.view.variables):
        content = replace(content, view=with_views(xr.Dataset(), content.tables))
    with creating(path, kind, content):
        return os.path.abspath(path)


@contextmanager
def opening(path: StrPath, kind: str) -> Iterator[h5py.File]:
    """Open a file of ours to read parts of it, having checked its integrity, kind and format version."""
    is_ours = _inspected(path, kind in _SPARSE)
    with decoding(path), _opened(path) as file:
        found = text_of(file.attrs.get("kind", "foreign"))
        if found != kind:
            raise InputError(f"{path}: expected a nipype_confound {kind} file, but this is a {found} file.")
        if not is_ours:
            raise InputError(
                f"{path} was saved again by another program. Give the {kind} file as it was written."
            )
        yield file


@contextmanager
def open_with_xarray(path: StrPath) -> Iterator[xr.Dataset]:
    """Open a file that a user may have written. It is not locked, since not every file system can."""
    _inspected(path, False)
    unlocked: dict[str, Any] = {"engine": "h5netcdf", "driver": "stdio", "driver_kwds": {"locking": False}}
    engine = unlocked if h5py.is_hdf5(path) else {}
    with decoding(path), xr.open_dataset(path, cache=False, **engine) as dataset:
        yield dataset if "format_version" in dataset.attrs else _labelled(_with_text(dataset))


def _with_text(dataset: xr.Dataset) -> xr.Dataset:
    """Decode text that xarray leaves as bytes: the padded arrays of characters of R, MATLAB and Fortran."""
    of_numbers = {
        dim for each in dataset.data_vars.values() if each.dtype.kind in "biuf" for dim in each.dims
    }
    decoded = {}
    for name, each in dataset.variables.items():
        if each.dtype == "S1" and each.ndim == 2 and len(along := of_numbers.intersection(each.dims)) == 1:
            dims, cells = tuple(along), [row.tobytes() for row in each.transpose(*along, ...).values]
        elif each.ndim == 1 and each.size and each.dtype.kind in "SO" and isinstance(each.values[0], bytes):
            dims, cells = each.dims, list(each.values)
        else:
            continue
        texts = (
            UnicodeDammit(cell.strip(b"\0 "), ["utf-8", "windows-1252"]).unicode_markup for cell in cells
        )
        decoded[name] = xr.Variable(dims, np.array([text or "" for text in texts], object))
    coordinates = {name: each for name, each in decoded.items() if name in dataset.coords}
    return dataset.drop_vars(decoded).assign(decoded).set_coords(coordinates) if decoded else dataset


def _labelled(dataset: xr.Dataset) -> xr.Dataset:
    """Label a dimension that is only counted with its variable of IDs or names, if it has one."""
    for dim, size in dataset.sizes.items():
        labels = [
            name
            for name, each in dataset.variables.items()
            if each.dims == (dim,) and name != dim and _NAMES_LABELS.search(str(name))
            if (each.dtype.kind in "OU" or dim not in dataset.coords) and len(set(each.values)) == size
        ]
        if labels and any(np.array_equal(dataset[dim], np.arange(size) + start) for start in (0, 1)):
            dataset = dataset.assign_coords({dim: dataset[labels[0]].values}).drop_vars(labels[:1])
    return dataset


@contextmanager
def stamping(lineage: Mapping[str, str]) -> Iterator[None]:
    """Record this lineage in every file that the block writes. See `store.lineage`."""
    token = _LINEAGE.set(json.dumps(lineage))
    try:
        yield
    finally:
        _LINEAGE.reset(token)


def read_lineage(file: h5py.File) -> dict[str, str]:
    """Return the lineage that an open file records."""
    return upgrade_lineage(json.loads(text_of(file.attrs.get("lineage", "{}"))), _version(file))


def is_as_written(path: StrPath) -> bool:
    """Return whether we wrote a file as it is now, and no user has made it or saved it again."""
    return _inspected(path, False)


def read(path: StrPath, kind: str, *, skip: tuple[str, ...] = ()) -> Stored:
    """Read a file into memory, apart from the arrays and tables named in `skip`."""
    if kind not in _READ_BY_EVERY_STEP:
        return _read(path, kind, skip)
    stored = _remembered(path, kind, skip)
    tables = {name: table.copy() for name, table in stored.tables.items()}
    arrays = {name: array.values.copy() for name, array in stored.dataset.data_vars.items()}
    return Stored(stored.dataset.copy(deep=False, data=arrays), tables, deepcopy(stored.meta))


@contextmanager
def streaming(
    path: StrPath, kind: str, **known: Any
) -> Iterator[tuple[Mapping[str, Any], Mapping[str, Any]]]:
    """Give a file's arrays, of which only the slices that are taken are read, and its JSON attribute.

    `known` is for `legacy.upgrade_streamed`.
    """
    with opening(path, kind) as file:
        yield upgrade_streamed(file, read_meta(file), kind, _version(file), **known)


def decoder(reader: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a reader, whose first argument is a file's path, refuse content that makes no sense to it."""

    @wraps(reader)
    def read_or_refuse(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with decoding(str(arguments[0])):
            return reader(*arguments, **keywords)

    return read_or_refuse


def until_changed(reader: Callable[..., Result], most: int = 16) -> Callable[..., Result]:
    """Remember what a function made of the last few files, whose path is its first argument."""
    remembered = lru_cache(most)(lambda state, *arguments: reader(*arguments))

    @wraps(reader)
    def read_once(path: StrPath, *arguments: Any) -> Result:
        if not os.path.isfile(path):
            return reader(path, *arguments)
        now = os.stat(path)
        return remembered((now.st_dev, now.st_ino, now.st_size, now.st_ctime_ns), os.fspath(path), *arguments)

    return read_once


def _read(path: StrPath, kind: str, skip: tuple[str, ...]) -> Stored:
    with opening(path, kind) as file:
        items = {name: item for name, item in file.items() if name not in skip}
        arrays = {
            name: (dims_of(item), values_of(item)) for name, item in items.items() if "dims" in item.attrs
        }
        tables = {name: read_table(item) for name, item in items.items() if isinstance(item, h5py.Group)}
        return upgrade(Stored(xr.Dataset(arrays), tables, read_meta(file)), file, kind, _version(file))


_remembered = until_changed(_read)


def meta_of(path: StrPath, kind: str) -> dict[str, Any]:
    """Read a file's JSON attribute, without its arrays."""
    with opening(path, kind) as file:
        return read_meta(file)


@uninterrupted()
def set_meta(file: h5py.File, meta: Mapping[str, Any]) -> None:
    """Write an open file's JSON attribute."""
    file.attrs["meta"] = json.dumps(meta, default=lambda value: value.tolist())


def read_meta(file: h5py.File) -> dict[str, Any]:
    """Read an open file's JSON attribute."""
    return json.loads(text_of(file.attrs["meta"]))


@contextmanager
def _checksummed(path: Path) -> Iterator[None]:
    yield
    append_checksum(path)


def _opened(path: StrPath) -> h5py.File:
    """HDF5 would share a file that xarray has open in this process, and then refuse our wish not to lock it.

    It does not share between drivers.
    """
    return h5py.File(path, "r", driver="stdio", locking=False)


def _version(file: h5py.File) -> int:
    return np.asarray(file.attrs["format_version"]).item()


@partial(until_changed, most=4096)
def _inspected(path: StrPath, may_be_sparse: bool) -> bool:
    """Refuse a file that is damaged or not self-contained, and say whether it is ours as we wrote it.

    Every route to a file's content passes here first, once in each process.
    """
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file.")
    has_checksum = verify_checksum(path)
    if not h5py.is_hdf5(path):  # netCDF 3, which cannot refer to other files, or one that its reader refuses
        return False
    if not has_checksum:
        check_text_heaps(path)
    with decoding(path), _opened(path) as file:
        check_self_contained(path, file, may_be_sparse)
        if "kind" not in file.attrs or "format_version" not in file.attrs:
            return False
        if (version := _version(file)) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade nipype_confound."
            )
        is_ours = _SEAL in file or version == 1
        if is_ours and text_of(file.attrs["kind"]) == "features":
            verify_features(file, read_meta(file), version)
    if is_ours and version >= _FIRST_WITH_CHECKSUM and not has_checksum:
        raise damaged(path, "its checksum is gone, so it was cut short or changed in place")
    return is_ours
