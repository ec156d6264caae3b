"""A user's own netCDF file of subject x feature, or one of ours that they have changed and saved again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces import SPACES, BlockSpace, FeatureSpace, MatrixSpace, TableSpace
from nipype_confound.spaces.blocks import COORDINATE
from nipype_confound.store import netcdf
from nipype_confound.store.space import labels_within
from nipype_confound.store.views import storable

_SUBJECT_DIMENSIONS = ("subject", "subjects", "subject_id", "participant", "participant_id")


class OwnFeatures:
    """The file's one numeric array of two dimensions, or else the one named ``features``."""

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
            blocks[name] = _part(own.assign_coords({dim: labels_within(block, own[dim].values)}), block)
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
