"""The table of the regions, edges or places where each pattern is strongest."""

from collections.abc import Callable
from functools import singledispatch
from itertools import product
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.anatomy import atlases, fsaverage
from nipype_confound.anatomy.atlas_lookup import SurfacePlacement, on_cortex
from nipype_confound.anatomy.atlases import desikan_killiany
from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Grid
from nipype_confound.data.spaces import CiftiSpace, FeatureSpace, SurfaceSpace, VolumeSpace
from nipype_confound.evaluation.maps import local_peaks, strongest
from nipype_confound.store.results import PATTERN_COLUMNS

MOST_PEAKS = 20

Finder = Callable[[Array], tuple[Array, dict[str, Any]]]
"""From a map to the positions of its peaks, strongest first, and the columns that say where they are."""


def peaks_table(maps: xr.Dataset, space: FeatureSpace | None) -> pd.DataFrame:
    """Tabulate the regions, edges or places where each pattern is strongest.

    Parameters
    ----------
    maps : xarray.Dataset
        The results' maps.
    space : FeatureSpace or None
        What their features are.

    Returns
    -------
    pandas.DataFrame
        Up to twenty rows for each condition, strategy, class and block. It is empty without patterns.
    """
    if "pattern_map" not in maps or space is None:
        return pd.DataFrame()
    dims, tables = [str(dim) for dim in maps["pattern_map"].dims[:-1]], []
    arrays = {
        column: maps[name].variable.set_dims(maps["pattern_map"].sizes).values
        for column, name in PATTERN_COLUMNS.items()
        if name in maps
    }
    for block, part, columns in space.placed_parts():
        find = _finder(part)
        for index in np.ndindex(arrays["value"].shape[:-1]):
            peaks, places = find(arrays["value"][index][columns])
            labels = {dim: maps[dim].values[at] for dim, at in zip(dims, index, strict=True)}
            labels = {"condition": labels["condition"], "strategy": labels["strategy"], **labels}
            labels |= {"block": block} if len(space.parts()) > 1 else {}
            values = {column: array[index][columns][peaks].astype(float) for column, array in arrays.items()}
            tables.append(pd.DataFrame({**labels, "name": "", **values, **places}))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(name=np.array([name or None for name in table["name"]], object))


@singledispatch
def _finder(space: FeatureSpace) -> Finder:
    """Make a space's `Finder`. Features that have no neighbours are simply ranked."""
    places = {"name": space.names} if len(space.names) else space.coordinates()

    def find(values: Array) -> tuple[Array, dict[str, Any]]:
        peaks = strongest(values, MOST_PEAKS)
        return peaks, {column: every[peaks] for column, every in places.items()}

    return find


@_finder.register
def _among_voxels(space: VolumeSpace) -> Finder:
    if len(space.names):
        return _finder.dispatch(FeatureSpace)(space)
    voxels = np.column_stack(np.unravel_index(space.labels, space.layout.shape))
    return _voxel_finder(space.layout, voxels)


def _voxel_finder(grid: Grid, voxels: Array) -> Finder:
    """Find local peaks among some voxels of a grid, and name them if it is in MNI space."""
    padded = np.array(grid.shape) + 2
    strides = np.array([padded[1] * padded[2], padded[2], 1])
    flat, features = (voxels + 1) @ strides, np.full(padded.prod(), -1, np.int32)
    features[flat] = np.arange(len(flat))
    steps = np.array(list(product((-1, 0, 1), repeat=3))) @ strides

    def places(some: Array) -> Array:
        return nib.affines.apply_affine(grid.affine, voxels[some])

    def find(values: Array) -> tuple[Array, dict[str, Any]]:
        peaks = local_peaks(values, lambda some: features[flat[some, None] + steps], places, MOST_PEAKS)
        names = {"name": atlases.region_names(places(peaks))} if grid.is_mni else {}
        return peaks, names | dict(zip("xyz", places(peaks).T, strict=True))

    return find


@_finder.register
def _among_vertices(space: SurfaceSpace) -> Finder:
    cortex = on_cortex(space)
    return _vertex_finder(cortex) if cortex else _finder.dispatch(FeatureSpace)(space)


def _vertex_finder(cortex: SurfacePlacement) -> Finder:
    """Find local peaks on the cortex; on a finer fsaverage, among the vertices that fsaverage5 has too."""
    by_side, mesh, atlas = cortex.features, cortex.mesh, desikan_killiany()
    features = np.concatenate(list(by_side.values()))
    size, kind = len(features) // len(by_side), "middle" if mesh == fsaverage.FS_LR else "white"
    points = np.vstack([fsaverage.surface(kind, side, mesh)[0] for side in by_side]).astype(float)
    tables = [fsaverage.neighbours(side, mesh) for side in by_side]
    neighbours = np.vstack([np.where(table < 0, -1, table + n * size) for n, table in enumerate(tables)])
    regions = {(side, label): key for (side, key), label in atlas.regions.items()}

    def name(side: str, vertex: int) -> str:
        key = regions.get((side, atlas.labels[side][fsaverage.nearest_on_fsaverage(side, mesh)[vertex]]))
        return f"{side.lower()}h_{key or 'medialwall'}"

    def find(values: Array) -> tuple[Array, dict[str, Any]]:
        peaks = local_peaks(
            np.pad(values, (0, 1))[features], neighbours.__getitem__, points.__getitem__, MOST_PEAKS
        )
        sides, vertices = np.array(list(by_side), object)[peaks // size], peaks % size
        places = {"name": list(map(name, sides, vertices)), "hemisphere": sides, "vertex": vertices}
        return features[peaks], places | dict(zip("xyz", points[peaks].round(1).T, strict=True))

    return find


@_finder.register
def _among_grayordinates(space: CiftiSpace) -> Finder:
    """Rank the peaks of the cortex and of the voxels together. The file names a voxel's structure."""
    if not (cortex := on_cortex(space)):
        return _finder.dispatch(FeatureSpace)(space)
    axis, grid, where = space.layout.axis, space.layout.grid, space.coordinates()
    deep = np.flatnonzero(axis.volume_mask[space.labels])
    among_vertices = _vertex_finder(cortex)
    among_voxels = _voxel_finder(grid, axis.voxel[space.labels[deep]]) if grid and len(deep) else None

    def find(values: Array) -> tuple[Array, dict[str, Any]]:
        peaks, places = among_vertices(values)
        table = pd.DataFrame(places, peaks)[["name", *"xyz"]]
        if among_voxels:
            peaks, places = among_voxels(values[deep])
            names = [_as_region(structure) for structure in where["structure"][deep[peaks]]]
            table = pd.concat([table, pd.DataFrame(places | {"name": names}, deep[peaks])])
        table = table[~table.index.duplicated()]  # a coarse mesh's vertex covers several that are drawn
        table = table.iloc[strongest(values[table.index], MOST_PEAKS)]
        peaks = table.index.to_numpy()
        places = {column: every[peaks] for column, every in where.items()}
        return peaks, places | {column: table[column].to_numpy() for column in table}

    return find


def _as_region(structure: str) -> str:
    """Spell a CIFTI structure as the atlas's regions are spelt.

    >>> _as_region("THALAMUS_LEFT"), _as_region("BRAIN_STEM")
    ('lh_thalamus', 'brain_stem')
    """
    name, _, side = structure.lower().rpartition("_")
    return f"{side[0]}h_{name}" if side in ("left", "right") else structure.lower()
