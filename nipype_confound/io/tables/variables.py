"""An xarray Dataset, or a netCDF file of several arrays, as one source for each of its variables."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

import xarray as xr

from nipype_confound.io.files import flatten
from nipype_confound.io.tables.names import CUSTOMARY_IDS, named
from nipype_confound.options.table import FeatureOptions
from nipype_confound.store import netcdf

BLOCK = "nipype_confound_block"
"""The attribute that names the block of a variable that was taken from its Dataset."""


def unbundled(options: FeatureOptions) -> tuple[FeatureOptions, dict[str, xr.DataArray]]:
    """The options with each variable as a table of its own, and the variables that are matrices.

    Variables of one value for each subject stay together, as the columns of a table.
    """
    tables: list[Any] = []
    matrices: dict[str, xr.DataArray] = {}
    for source in flatten(options.features):
        dataset = _as_dataset(source)
        wide = {} if dataset is None else _by_subject(dataset)
        if dataset is None or (len(wide) < 2 and all(array.ndim == 2 for array in wide.values())):
            tables.append(source)
            continue
        matrices |= {name: array for name, array in wide.items() if array.ndim > 2}
        tables += _told_apart({name: array for name, array in wide.items() if array.ndim == 2})
        if narrow := [name for name, array in dataset.items() if array.dims == (_subject(dataset),)]:
            tables.append(dataset[narrow])
    return replace(options, features=tuple(tables)), matrices


def _as_dataset(source: Any) -> xr.Dataset | None:
    if isinstance(source, xr.DataArray) and source.ndim == 3:
        return source.to_dataset(name=source.name or "matrices")
    is_netcdf = (
        isinstance(source, str) and source.lower().endswith((".nc", ".nc4")) and os.path.isfile(source)
    )
    if is_netcdf and not netcdf.is_as_written(source):
        with netcdf.open_with_xarray(source) as dataset:
            wide = _by_subject(dataset)
            is_bundle = "features" not in wide and sum(array.ndim - 1 for array in wide.values()) > 1
            return dataset.load() if is_bundle else None
    return source if isinstance(source, xr.Dataset) else None


def _subject(dataset: xr.Dataset) -> str:
    dims = [str(dim) for dim in dataset.dims]
    return next(iter(named(dims, CUSTOMARY_IDS) or dims), "")


def _by_subject(dataset: xr.Dataset) -> dict[str, xr.DataArray]:
    """The variables of several numbers for each subject."""
    return {
        str(name): array
        for name, array in dataset.items()
        if array.ndim > 1 and _subject(dataset) in array.dims and array.dtype.kind in "biuf"
    }


def _told_apart(arrays: dict[str, xr.DataArray]) -> list[xr.DataArray]:
    """Thickness and area may share their regions. Then each feature is named by its variable too."""
    dims = {
        name: next(dim for dim in array.dims if dim != _subject(array.to_dataset()))
        for name, array in arrays.items()
    }
    labels = {name: [str(label) for label in arrays[name][dim].values] for name, dim in dims.items()}
    n_uses = Counter(label for own in labels.values() for label in set(own))
    return [
        (
            array.assign_coords({dims[name]: [f"{name}_{label}" for label in labels[name]]})
            if any(n_uses[label] > 1 for label in labels[name])
            else array
        ).assign_attrs({BLOCK: name})
        for name, array in arrays.items()
    ]
