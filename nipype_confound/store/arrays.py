"""One array as a netCDF variable, written through h5netcdf and read through h5py, which is quicker."""

import json

import h5netcdf
import h5py
import numpy as np

from nipype_confound.store.interrupts import uninterrupted


@uninterrupted()
def add_array(
    group: h5netcdf.Group, name: str, dims: tuple[str, ...], values: np.ndarray, *, is_read: bool = True
) -> None:
    """Add one array, and any dimension that it introduces. One that we read back names its dimensions."""
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in group.dimensions:
            group.dimensions[dim] = size
    is_text, is_bool = values.dtype.kind in "OUT", values.dtype.kind == "b"
    dtype = h5py.string_dtype() if is_text else np.int8 if is_bool else values.dtype
    variable = group.create_variable(name, dims, dtype)
    if values.size:
        variable[...] = values.astype(object if is_text else dtype, copy=False)
    if is_read:
        variable.attrs["dims"] = json.dumps(dims)
    if is_bool:
        variable.attrs["dtype"] = "bool"


def dims_of(array: h5py.Dataset) -> list[str]:
    return json.loads(text_of(array.attrs["dims"]))


def values_of(array: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(array.dtype):
        return np.asarray(array.asstr()[...], dtype=object)
    return array[...].astype(bool) if "dtype" in array.attrs else array[...]


def text_of(attribute: bytes | str) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else attribute
