"""A table as a netCDF group, with one variable for each column."""

import json

import h5py
import numpy as np
import pandas as pd

from nipype_confound.store.arrays import add_array, text_of, values_of
from nipype_confound.store.interrupts import uninterrupted


@uninterrupted()
def add_table(group: h5py.Group, table: pd.DataFrame) -> None:
    group.attrs["columns"] = json.dumps(list(table.columns))
    for name, column in table.items():
        if pd.api.types.is_numeric_dtype(column):
            add_array(group, _stored_name(name), ("row",), column.to_numpy(), is_read=False)
        else:
            _add_text(group, _stored_name(name), column)


def read_table(group: h5py.Group) -> pd.DataFrame:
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
