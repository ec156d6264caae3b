"""Decomposed kernels on disk, by kernel, subject and principal component.

A training subject's ``coordinate`` is their entry in the component's unit vector, and a test subject's is
their score on it.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.models.candidates import KERNELS, LINEAR, Candidates, Choice
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.remedies.adjustment import Transform
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.splits import TEST, TRAIN, Split
from nipype_confound.store import legacy, netcdf
from nipype_confound.store.arrays import create_variable


def write_kernels(
    path: netcdf.StrPath,
    work: Sequence[tuple[Transform, Split]],
    kernels: Iterable[tuple[Array, Components]],
    subjects: Array,
    choices: Sequence[Choice],
    most: int,
    notes: list[str],
) -> None:
    """Store each of the `choices` for each transform and split as it is made.

    The making may add to `notes`. Components past a kernel's rank, up to `most`, are zero, and so are the
    subjects outside its split.
    """
    every = [(*item, choice) for item in work for choice in choices]
    labels = {
        "kernel": np.array([_name(*item) for item in every], dtype=object),
        "transform": ("kernel", np.array([transform.name for transform, _, _ in every], dtype=object)),
        "condition": ("kernel", np.array([split.condition for _, split, _ in every], dtype=object)),
        "split": ("kernel", np.array([split.number for _, split, _ in every], dtype=int)),
        "subject": subjects,
        "component": np.arange(most),
    }
    ranks, kernels = {}, iter(kernels)
    factors: dict[str, list[Array]] = {_name(*item): [] for item in work}
    with netcdf.creating(path, "kernels", netcdf.Stored(view=xr.Dataset(coords=labels))) as file:
        scores = create_variable(file, "coordinate", ("kernel", "subject", "component"), float)
        eigenvalues = create_variable(file, "eigenvalue", ("kernel", "component"), float)
        norms = create_variable(file, "test_norm", ("kernel", "subject"), float)
        for index, (transform, split, choice) in enumerate(every):
            own_factors, components = next(kernels)
            if choice[1] == LINEAR:
                factors[_name(transform, split)].append(own_factors)
            ranks[_name(transform, split, choice)] = rank = len(components.eigenvalues)
            for rows in batches(len(subjects), most):
                scores[index, rows] = _padded_scores(components, split, rows, most)
            eigenvalues[index] = np.pad(components.eigenvalues, (0, most - rank))
            norms[index] = np.bincount(split.test, components.test_norms, len(subjects))
            del components  # or it would be held while the next one is made
        netcdf.set_meta(file, {"notes": notes, "ranks": ranks, "factors": factors})


def read_kernel(
    paths: Sequence[netcdf.StrPath], transform: Transform, split: Split, kernel: str
) -> Components | Candidates:
    """The one kernel where there is no choice, or else the means to read each candidate."""
    name = _name(transform, split)
    for path in paths:
        with netcdf.opening(path, "kernels") as file:
            meta = netcdf.read_meta(file)
            if name in meta.get("shapes", ()) and kernel == "linear":
                return Components(**legacy.flat_kernel(file[name], meta["shapes"][name]))
            if _name(transform, split, (0, KERNELS[kernel][-1])) in meta.get("ranks", ()):
                read = partial(_read_candidate, path, meta["ranks"], transform, split)
                return Candidates(np.array(meta["factors"][name]), read).narrowed(kernel)
    raise InputError(
        f"The kernel files hold no {kernel} kernel of '{transform.name}' features for the split {split.key}. "
        "Give BuildKernels this strategy and this kernel, and connect all of its parts."
    )


def _read_candidate(
    path: netcdf.StrPath, ranks: dict[str, int], transform: Transform, split: Split, choice: Choice
) -> Components:
    name = _name(transform, split, choice)
    index, rank = list(ranks).index(name), ranks[name]
    with netcdf.opening(path, "kernels") as file:
        coordinates, eigenvalues = file["coordinate"][index][:, :rank], file["eigenvalue"][index][:rank]
        return Components(
            coordinates[split.train],
            eigenvalues,
            coordinates[split.test],
            file["test_norm"][index][split.test],
        )


def _name(transform: Transform, split: Split, choice: Choice = (0, LINEAR)) -> str:
    mixture, width = choice
    return (
        f"{transform.name}_{split.key}"
        + f"_mixture-{mixture}" * bool(mixture)
        + f"_rbf-{width}" * (width != LINEAR)
    )


def _padded_scores(components: Components, split: Split, rows: slice, width: int) -> Array:
    roles, rank = split.roles[rows], len(components.eigenvalues)
    train, test = (
        slice(*np.searchsorted(members, [rows.start, rows.stop])) for members in (split.train, split.test)
    )
    scores = np.zeros((len(roles), width))
    scores[roles == TRAIN, :rank] = components.basis[train]
    scores[roles == TEST, :rank] = components.test_scores[test]
    return scores
