"""FreeSurfer's average cortex, as the fsaverage5 mesh that nilearn carries.

The finer fsaverage6 and fsaverage begin with the same 10,242 vertices, so their maps can be drawn on it too.
"""

import gzip
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Mesh

N_VERTICES = 10_242
SIZES = (N_VERTICES, 40_962, 163_842)
SIDES = {"L": "left", "R": "right"}


def nilearn_file(*parts: str) -> Path:
    """Find one of nilearn's data files without importing nilearn, which would take seconds.

    Parameters
    ----------
    *parts : str
        The path below ``nilearn/datasets/data``.

    Returns
    -------
    Path
        The file.
    """
    spec = find_spec("nilearn")
    assert spec and spec.origin, "nilearn is not installed"
    return Path(spec.origin).parent.joinpath("datasets", "data", *parts)


def read_gifti(path: Path) -> Any:
    """Read a gzipped GIFTI file.

    Parameters
    ----------
    path : Path
        A ``.gii.gz`` file.

    Returns
    -------
    nibabel.GiftiImage
        Its content.
    """
    return nib.GiftiImage.from_bytes(gzip.decompress(path.read_bytes()))


@cache
def surface(kind: str, side: str) -> tuple[Array, ...]:
    """Load one hemisphere of fsaverage5.

    Parameters
    ----------
    kind : {"white", "infl", "sulc"}
        The white or the inflated surface, or the sulcal depth.
    side : {"L", "R"}
        The hemisphere.

    Returns
    -------
    tuple of ndarray
        The points and the triangles or, for ``"sulc"``, the depths alone.
    """
    path = nilearn_file("fsaverage5", f"{kind}_{SIDES[side]}.gii.gz")
    return tuple(array.data for array in read_gifti(path).darrays)


@cache
def neighbours(side: str) -> Array:
    """List each vertex's neighbours on fsaverage5.

    Parameters
    ----------
    side : {"L", "R"}
        The hemisphere.

    Returns
    -------
    ndarray of shape (10242, 6)
        Their indices. A vertex with five neighbours ends in -1.
    """
    triangles = surface("white", side)[1]
    starts, ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], ends[order]
    table = np.full((N_VERTICES, 6), -1)
    table[starts, np.arange(len(starts)) - np.searchsorted(starts, starts)] = ends
    return table


def by_side(mesh: Mesh, points: Array, features: Array) -> dict[str, Array]:
    """Find the feature at each vertex of fsaverage5.

    Parameters
    ----------
    mesh : Mesh
        The mesh of the user's maps.
    points, features : ndarray of int
        Some of its vertices, and the feature at each.

    Returns
    -------
    dict
        From each hemisphere to its vertices' features, with -1 for none. It is empty unless the mesh has the
        size of an fsaverage and its hemispheres are known.
    """
    if not (set(mesh.sides) <= set(SIDES) and set(mesh.sizes) <= set(SIZES)):
        return {}
    every = np.full(mesh.size, -1)
    every[points] = features
    parts = np.split(every, np.cumsum(mesh.sizes)[:-1])
    return {side: part[:N_VERTICES] for side, part in zip(mesh.sides, parts, strict=True)}


def is_another_mesh(values: Array, side: str) -> bool:
    """Tell whether a map of fsaverage's size belongs to another mesh, such as fs_LR or CIVET.

    On fsaverage no two vertices are closer than neighbours, so a map cannot be much smoother in the order of
    its file than across the mesh's edges.

    Parameters
    ----------
    values : ndarray of shape (10242,)
        A smooth map, with NaN for gaps.
    side : {"L", "R"}
        The hemisphere.

    Returns
    -------
    bool
        Whether it is much smoother in the order of its file.
    """

    def roughness(others: Array) -> float:
        steps = np.abs(values - others)
        return float(np.nanmedian(steps)) if np.isfinite(steps).sum() > 100 else np.nan

    return roughness(np.roll(values, 1)) < 0.6 * roughness(values[neighbours(side)[:, 0]])
