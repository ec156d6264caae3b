"""The scans that have a matrix: what each is called, and how to read it."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand, flatten
from nipype_confound.io.images.scans import Scan, find_scans, without_sidecars
from nipype_confound.io.matrices.files import Matrix, correlated, load_array, read_matrix, read_time_series
from nipype_confound.io.matrices.motion import RUN, side_files, volumes_behind
from nipype_confound.io.matrices.text import Block
from nipype_confound.io.tables.cells import count, tidy
from nipype_confound.io.tables.names import CUSTOMARY_IDS, named
from nipype_confound.options.table import FeatureOptions
from nipype_confound.store import netcdf


@dataclass(frozen=True, eq=False)
class MatrixSource:
    name: str
    """That of its block."""
    scans: list[Scan]
    """A scan's files are its runs. One that is a part of an array has none."""
    read: Callable[[int], list[tuple[str, Matrix]]]
    """From a scan's position, each of its runs with what a message calls it."""
    measure: str | None = None
    """Of connectivity, for time series."""
    files: Sequence[str] = ()
    regions: pd.DataFrame | None = None
    """An array's coordinates along its regions."""

    def __str__(self) -> str:
        return {"matrices": "the matrices", "timeseries": "the time series"}.get(self.name, f"'{self.name}'")


def matrix_sources(options: FeatureOptions) -> list[MatrixSource]:
    given = (("matrices", options.matrices, None), ("timeseries", options.timeseries, options.connectivity))
    return [
        _source(name, list(flatten(items)), measure, options.subject_ids)
        for name, items, measure in given
        if items
    ]


def matrix_files(items: Any) -> list[str]:
    """The files that names and globs stand for, without their sidecars."""
    paths = (path for item in flatten(items) if isinstance(item, str | os.PathLike) for path in expand(item))
    return without_sidecars(list(dict.fromkeys(paths)))


def _source(name: str, items: list[Any], measure: str | None, subject_ids: Sequence[str]) -> MatrixSource:
    if not all(isinstance(item, str | os.PathLike) for item in items):
        if len(items) > 1 or not isinstance(items[0], xr.DataArray | np.ndarray):
            raise InputError(
                f"{name} must be files, or one DataArray of three dimensions with a 'subject' among them."
            )
        return from_array(name, items[0], measure, subject_ids)
    files = matrix_files(items)
    if len(files) == 1 and (stack := _stack(files[0])) is not None:
        return from_array(name, stack, measure, subject_ids, files)
    runs = {path: [path] for path in files} if subject_ids else _runs(files)
    found = find_scans(list(runs), subject_ids, may_pair=False)
    scans = [Scan(tuple(runs[scan.files[0]]), scan.label, scan.name) for scan in found]
    return MatrixSource(name, scans, lambda i: _read_runs(scans[i].files, measure), measure, files)


def _read_runs(paths: Sequence[str], measure: str | None) -> list[tuple[str, Matrix]]:
    if measure:
        return [(path, read_time_series(path, measure)) for path in paths]
    lengths = [volumes_behind(path) if len(paths) > 1 else 0 for path in paths]
    return [
        (path, replace(read_matrix(path), n_time_points=n)) for path, n in zip(paths, lengths, strict=True)
    ]


def _runs(files: Sequence[str]) -> dict[str, list[str]]:
    """BIDS files that differ only in their run, under the name without it. A file so named has them all."""
    runs = defaultdict(list)
    for path in files:
        folder, name = os.path.split(path)
        runs[os.path.join(folder, RUN.sub("", name) if name.startswith("sub-") else name)].append(path)
    for whole, paths in runs.items():
        if whole in paths and len(paths) == 2 and not side_files([whole]):
            raise InputError(
                f"{listing(paths)} may be two runs, or one may hold the other. "
                "Give each a run entity of its own, or leave one out."
            )
    return {whole: [whole] if whole in paths else paths for whole, paths in runs.items()}


def _stack(path: str) -> Any:
    """The array in a file that holds the whole cohort, if it does."""
    if path.endswith(".npy"):
        values = load_array(path)
        return values if values.ndim == 3 and len(values) > 1 else None
    if not path.endswith((".nc", ".nc4")):
        return None
    with netcdf.open_with_xarray(path) as dataset:
        names = [name for name, array in dataset.items() if array.ndim == 3]
        if len(names) != 1:
            raise InputError(
                f"{path} must hold one array of three dimensions, and has {listing(names) or 'none'}."
            )
        return dataset[names[0]].load()


def from_array(
    name: str,
    array: Any,
    measure: str | None = None,
    subject_ids: Sequence[str] = (),
    files: Sequence[str] = (),
) -> MatrixSource:
    """Subject x region x region, or subject x time x region."""
    what = files[0] if files else f"The array '{name}'"
    if array.ndim != 3 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{what} must hold numbers in three dimensions, not {array.dtype} of the shape {array.shape}."
        )
    if not isinstance(array, xr.DataArray):
        array = xr.DataArray(array, dims=("subject", "time" if measure else "row", "column"))
    dims = [str(dim) for dim in array.dims]
    subject = next(iter(named(dims, CUSTOMARY_IDS)), dims[0])
    axes = sorted(range(3), key=lambda axis: (dims[axis] != subject, "time" not in dims[axis].casefold()))
    values = array.values.transpose(axes)
    ids, rows, columns = (
        tuple(map(tidy, array.coords[dims[axis]].values)) if dims[axis] in array.coords else None
        for axis in axes
    )
    if len(ids := ids or tuple(subject_ids)) != len(values):
        raise InputError(
            f"{what} has {count(len(values), 'subject')} along its first dimension, and {len(ids)} IDs are "
            "given. Label them with a 'subject' coordinate, or list them in order with --subject-ids."
        )
    if not measure and values.shape[1] != values.shape[2]:
        raise InputError(f"{what} has the shape {values.shape}, and must be subject x region x region.")

    def read(position: int) -> list[tuple[str, Matrix]]:
        where = f"{files[0] if files else name} of '{ids[position]}'"
        block = Block(values[position], columns, None if measure else rows)
        return [(where, correlated(where, block, measure) if measure else Matrix.checked(where, block))]

    return MatrixSource(
        name,
        [Scan((), own, own) for own in ids],
        read,
        measure,
        files,
        _along_regions(array, dims[axes[2]], dims[axes[1]]),
    )


def _along_regions(array: xr.DataArray, *dims: str) -> pd.DataFrame | None:
    for dim in dims:
        further = {
            str(k): each.values for k, each in array.coords.items() if each.dims == (dim,) and k != dim
        }
        if further:
            names = {"name": array.coords[dim].values} if dim in array.coords else {}
            return pd.DataFrame(further | names)
    return None
