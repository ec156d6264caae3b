"""One array as a netCDF variable: an HDF5 dataset whose axes are attached to dimension scales.

h5py does this several times as quickly as the netCDF libraries do, and a run writes hundreds of small arrays.
"""

import json
from typing import Any

import h5py
import numpy as np

from nipype_confound.store.interrupts import uninterrupted

_UNLABELLED = "This is a netCDF dimension but not a netCDF variable.{:10}"
"""The name that the netCDF-4 format gives the scale of a dimension without a coordinate."""
_SMALLEST_COMPRESSED = 2**16


@uninterrupted()
def add_dimension(group: h5py.Group, name: str, size: int) -> None:
    group.create_dataset(name, (size,), ">f4").make_scale(_UNLABELLED.format(size))


@uninterrupted()
def create_variable(
    group: h5py.Group,
    name: str,
    dims: tuple[str, ...],
    dtype: Any,
    shape: tuple[int, ...] | None = None,
    **layout: Any,
) -> h5py.Dataset:
    """An empty variable. With a `shape` it may introduce dimensions; a coordinate must be the first to."""
    shape = tuple(len(group[dim]) for dim in dims) if shape is None else shape
    variable = group.create_dataset(name, shape, dtype, **layout)
    if dims == (name,):
        variable.make_scale(name)
        return variable
    for axis, (dim, size) in enumerate(zip(dims, shape, strict=True)):
        if dim not in group:
            add_dimension(group, dim, size)
        h5py.h5ds.attach_scale(variable.id, h5py.h5d.open(group.id, dim.encode()), axis)
    return variable


@uninterrupted()
def add_array(
    group: h5py.Group,
    name: str,
    dims: tuple[str, ...],
    values: np.ndarray,
    *,
    is_read: bool = True,
    compress: bool = False,
) -> h5py.Dataset:
    """Add one array, and any dimension that it introduces. One that we read back names its dimensions."""
    is_text, is_bool = values.dtype.kind in "OUT", values.dtype.kind == "b"
    dtype = h5py.string_dtype() if is_text else np.int8 if is_bool else values.dtype
    data = values.astype(object if is_text else dtype, copy=False)
    is_worth_it = compress and not is_text and values.nbytes > _SMALLEST_COMPRESSED
    layout = {"compression": "gzip", "shuffle": True} if is_worth_it else {}
    variable = create_variable(group, name, dims, dtype, values.shape, data=data, **layout)
    if is_read:
        variable.attrs["dims"] = json.dumps(dims)
    if is_bool:
        variable.attrs["dtype"] = "bool"
    return variable


def dims_of(array: h5py.Dataset) -> list[str]:
    return json.loads(text_of(array.attrs["dims"]))


def values_of(array: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(array.dtype):
        return np.asarray(array.asstr()[...], dtype=object)
    return array[...].astype(bool) if "dtype" in array.attrs else array[...]


def text_of(attribute: bytes | str) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else attribute
