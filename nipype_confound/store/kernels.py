"""Decomposed kernels on disk, by kernel, subject and principal component.

A training subject's ``coordinate`` is their entry in the component's unit vector, and a test subject's is
their score on it.
"""

import math
from collections.abc import Iterable, Sequence

import h5py
import numpy as np
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.splits import TEST, TRAIN, Split
from nipype_confound.store import netcdf
from nipype_confound.store.arrays import create_variable


def write_kernels(
    path: netcdf.StrPath,
    work: Sequence[tuple[str, Split]],
    kernels: Iterable[Components],
    subjects: Array,
    n_features: int,
    notes: list[str],
) -> None:
    """Store the kernel of each transform and split as it is made. The making may add to `notes`.

    Components past a kernel's rank, and subjects outside its split, are zero.
    """
    most = max([1, *(min(len(split.train), n_features) for _, split in work)])
    labels = {
        "kernel": np.array([_name(*item) for item in work], dtype=object),
        "transform": ("kernel", np.array([transform for transform, _ in work], dtype=object)),
        "condition": ("kernel", np.array([split.condition for _, split in work], dtype=object)),
        "split": ("kernel", np.array([split.number for _, split in work], dtype=int)),
        "subject": subjects,
        "component": np.arange(most),
    }
    ranks, kernels = {}, iter(kernels)
    with netcdf.creating(path, "kernels", netcdf.Stored(view=xr.Dataset(coords=labels))) as file:
        scores = create_variable(file, "coordinate", ("kernel", "subject", "component"), float)
        eigenvalues = create_variable(file, "eigenvalue", ("kernel", "component"), float)
        norms = create_variable(file, "test_norm", ("kernel", "subject"), float)
        for index, (transform, split) in enumerate(work):
            components = next(kernels)
            ranks[_name(transform, split)] = rank = len(components.eigenvalues)
            for rows in batches(len(subjects), most):
                scores[index, rows] = _padded_scores(components, split, rows, most)
            eigenvalues[index] = np.pad(components.eigenvalues, (0, most - rank))
            norms[index] = np.bincount(split.test, components.test_norms, len(subjects))
            del components  # or it would be held while the next one is made
        netcdf.set_meta(file, {"notes": notes, "ranks": ranks})


def read_components(paths: Sequence[netcdf.StrPath], transform: str, split: Split) -> Components:
    name = _name(transform, split)
    for path in paths:
        with netcdf.opening(path, "kernels") as file:
            meta = netcdf.read_meta(file)
            if name in meta.get("shapes", ()):
                return _of_version_1(file[name], meta["shapes"][name])
            if name in meta.get("ranks", ()):
                index, rank = list(meta["ranks"]).index(name), meta["ranks"][name]
                scores, eigenvalues = file["coordinate"][index][:, :rank], file["eigenvalue"][index][:rank]
                norms = file["test_norm"][index][split.test]
                return Components(scores[split.train], eigenvalues, scores[split.test], norms)
    raise InputError(
        f"The kernel files hold no '{transform}' features for the split {split.key}. Give BuildKernels this "
        "strategy among its strategies, and connect all of its parts."
    )


def _name(transform: str, split: Split) -> str:
    return f"{transform}_{split.key}"


def _padded_scores(components: Components, split: Split, rows: slice, width: int) -> Array:
    roles, rank = split.roles[rows], len(components.eigenvalues)
    train, test = (
        slice(*np.searchsorted(members, [rows.start, rows.stop])) for members in (split.train, split.test)
    )
    scores = np.zeros((len(roles), width))
    scores[roles == TRAIN, :rank] = components.basis[train]
    scores[roles == TEST, :rank] = components.test_scores[test]
    return scores


def _of_version_1(flat: h5py.Dataset, shapes: dict[str, list[int]]) -> Components:
    """It lays a kernel's parts end to end."""
    parts, start = {}, 0
    for part, shape in shapes.items():
        parts[part] = flat[start : (start := start + math.prod(shape))].reshape(shape)
    return Components(**parts)
