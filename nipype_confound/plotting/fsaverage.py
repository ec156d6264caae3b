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

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces.mesh import Mesh

N_VERTICES = 10_242
SIZES = (N_VERTICES, 40_962, 163_842)
SIDES = {"L": "left", "R": "right"}


def nilearn_file(*parts: str) -> Path:
    """Find one of nilearn's data files."""
    spec = find_spec("nilearn")
    assert spec and spec.origin, "nilearn is not installed"
    return Path(spec.origin).parent.joinpath("datasets", "data", *parts)


def read_gifti(path: Path) -> Any:
    return nib.GiftiImage.from_bytes(gzip.decompress(path.read_bytes()))


@cache
def surface(kind: str, side: str) -> tuple[Array, ...]:
    """The points and triangles of ``white`` or ``infl``, or the depths of ``sulc``."""
    path = nilearn_file("fsaverage5", f"{kind}_{SIDES[side]}.gii.gz")
    return tuple(array.data for array in read_gifti(path).darrays)


@cache
def neighbours(side: str) -> Array:
    """(vertices, 6), with -1 at the end for those that have five."""
    triangles = surface("white", side)[1]
    starts, ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], ends[order]
    table = np.full((N_VERTICES, 6), -1)
    table[starts, np.arange(len(starts)) - np.searchsorted(starts, starts)] = ends
    return table


def by_side(mesh: Mesh, points: Array, features: Array) -> dict[str, Array]:
    """The feature at each vertex of fsaverage5, or -1, from those at some `points` of a mesh.

    It is empty unless the mesh has the size of an fsaverage and its hemispheres are known.
    """
    if not (set(mesh.sides) <= set(SIDES) and set(mesh.sizes) <= set(SIZES)):
        return {}
    every = np.full(mesh.size, -1)
    every[points] = features
    parts = np.split(every, np.cumsum(mesh.sizes)[:-1])
    return {side: part[:N_VERTICES] for side, part in zip(mesh.sides, parts, strict=True)}


def is_another_mesh(values: Array, side: str) -> bool:
    """Whether a map, with NaN for gaps, is smoother in the order of its file than across fsaverage's edges.

    fs_LR and CIVET have meshes of the same sizes. On fsaverage no two vertices are closer than neighbours.
    """

    def roughness(others: Array) -> float:
        steps = np.abs(values - others)
        return float(np.nanmedian(steps)) if np.isfinite(steps).sum() > 100 else np.nan

    return roughness(np.roll(values, 1)) < 0.6 * roughness(values[neighbours(side)[:, 0]])
