"""The adjustments that a features file has had, which a model of those features must repeat."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.remedies.earlier import EarlierAdjustment
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import Coding, Encoding
from nipype_confound.store import netcdf

_MARK = "adjusted_for_confounds"
"""A coordinate of the features, so that it survives whatever xarray does to them."""
_ARRAYS = {
    "offset": ("feature",),
    "effects": ("regressor", "feature"),
    "design": ("subject", "regressor"),
    "fitted": ("subject",),
}


def pack_adjustment(adjustment: EarlierAdjustment) -> netcdf.Stored:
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


def read_adjustment(path: netcdf.StrPath, rows: Array) -> EarlierAdjustment | None:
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
    """Their names and levels, without any subject's values."""
    return [{"name": variable.name, "levels": variable.levels} for variable in variables]


def unpack_variables(stored: Sequence[dict[str, Any]]) -> tuple[Variable, ...]:
    return tuple(Variable(each["name"], np.empty(0), tuple(each["levels"])) for each in stored)


def pack_encoding(encoding: Encoding | None) -> list[dict[str, Any]] | None:
    if encoding is None:
        return None
    return [{"seen": c.seen, "knots": c.knots, "mean": c.mean, "spread": c.spread} for c in encoding.codings]


def unpack_encoding(codings: list[dict[str, Any]] | None) -> Encoding | None:
    return None if codings is None else Encoding(tuple(Coding(**with_arrays(coding)) for coding in codings))


def with_arrays(values: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in values.items()}
