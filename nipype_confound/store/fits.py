"""The files of a strategy's fit, its permutation test and its kernels."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.data.splits import TEST, TRAIN, Plan, Split
from nipype_confound.errors import InputError
from nipype_confound.models.gp.kernels import Components, Mixtures
from nipype_confound.models.predictions import Null, NullPiece, Predictions
from nipype_confound.models.transforms import Transform
from nipype_confound.numerics import batches
from nipype_confound.store import netcdf
from nipype_confound.store.hdf5 import create_variable
from nipype_confound.store.results import MAPS, labelled


def write_fit(
    path: netcdf.StrPath,
    strategy: str,
    tables: Mapping[str, pd.DataFrame],
    maps: xr.Dataset,
    cohort: Cohort,
    space: FeatureSpace,
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> str:
    """Write one strategy's fit, labelled as the results are. `maps` are by condition and feature."""
    view = labelled(tables, cohort, space, maps).squeeze("strategy")
    meta = {"strategy": strategy, "notes": notes, "warnings": warnings}
    return netcdf.write(path, "fit", netcdf.Stored(maps, tables, meta, view))


_CHUNK = (125, 128)


def write_null(
    path: netcdf.StrPath,
    pieces: Iterable[NullPiece],
    strategy: str,
    n_permutations: int,
    splits: Sequence[Split],
    cohort: Cohort,
) -> None:
    """Write a job's part of a permutation test. The splits' test subjects lie end to end."""
    sizes, starts = [len(split.test) for split in splits], _starts(splits)
    labels = {
        "permutation": 1 + np.arange(n_permutations),
        "subject": cohort.subjects[np.concatenate([split.test for split in splits])],
        "condition": ("subject", np.repeat([split.condition for split in splits], sizes)),
        "split": ("subject", np.repeat([split.number for split in splits], sizes)),
    }
    by_level = {"level": np.array(levels, dtype=object)} if (levels := cohort.target.output_levels) else {}
    dims, chunks = ("permutation", "subject"), tuple(np.minimum(_CHUNK, (n_permutations, sum(sizes))))
    held, references, spread = [], list[str](), 1.0
    with netcdf.creating(path, "null", netcdf.Stored(view=xr.Dataset(coords=labels | by_level))) as file:
        sources = create_variable(file, "sources", dims, np.int32, fillvalue=-1, chunks=chunks)
        chunks += (len(levels),) * len(by_level)
        predicted = create_variable(
            file, "predicted", (*dims, *by_level), float, fillvalue=np.nan, chunks=chunks
        )
        for piece in pieces:
            held.append((piece.split_key, piece.first, *piece.sources.shape))
            place = _place(held[-1], starts)
            sources[place], predicted[place], spread = piece.sources, piece.predicted, piece.spread
            if piece.reference is not None:
                if not references:
                    create_variable(file, "reference", ("subject", *by_level), float, fillvalue=np.nan)
                file["reference"][place[1]] = piece.reference
                references.append(piece.split_key)
        meta = {"strategy": strategy, "n_shuffles": n_permutations, "pieces": held, "starts": starts}
        netcdf.set_meta(file, meta | {"references": references, "spread": spread})


def read_nulls(paths: Sequence[netcdf.StrPath], strategy: str, plan: Plan) -> dict[str, Null]:
    """Join the parts of a permutation test, for each condition."""
    return {condition: _read_null(paths, strategy, splits) for condition, splits in plan.conditions.items()}


def _read_null(paths: Sequence[netcdf.StrPath], strategy: str, splits: Sequence[Split]) -> Null:
    starts, references, spread = _starts(splits), {}, 1.0
    with netcdf.streaming(paths[0], "null", strategy=strategy) as (arrays, meta):
        shape = meta["n_shuffles"], sum(len(split.test) for split in splits)
        by_level = arrays["predicted"].shape[2:]
    sources, predicted = np.full(shape, -1, np.int32), np.empty((*shape, *by_level))
    for path in paths:
        with netcdf.streaming(path, "null", strategy=strategy) as (arrays, meta):
            for piece in (piece for piece in meta["pieces"] if piece[0] in starts):
                place, stored = _place(piece, starts), _place(piece, meta["starts"])
                sources[place], predicted[place] = arrays["sources"][stored], arrays["predicted"][stored]
            spread = max(spread, meta.get("spread", 1.0))
            for split in (split for split in splits if split.key in meta["references"]):
                references[split] = arrays["reference"][meta["starts"][split.key] :][: len(split.test)]
    if (sources < 0).any():
        raise InputError(f"Some parts of the permutations of {strategy} are missing from null_files.")
    if len(references) < len(splits):
        return Null(sources, predicted, spread=spread)
    return Null(sources, predicted, np.concatenate([references[split] for split in splits]))


def _starts(splits: Sequence[Split]) -> dict[str, int]:
    """Where each split's test subjects begin."""
    ends = np.cumsum([len(split.test) for split in splits])
    return {split.key: int(end) - len(split.test) for split, end in zip(splits, ends, strict=True)}


def _place(piece: Sequence, starts: dict[str, int]) -> tuple[slice, slice]:
    key, first, n_rows, n_columns = piece
    return slice(first, first + n_rows), slice(starts[key], starts[key] + n_columns)


def read_fit(path: netcdf.StrPath, cohort: Cohort, plan: Plan, *, with_maps: bool = True) -> Predictions:
    """Read a fit, refusing one of other splits or another target: old files have no lineage to say so."""
    stored = netcdf.read(path, "fit", skip=() if with_maps else MAPS)
    rows, tested = stored.tables["predictions"], np.concatenate([split.test for split in plan.splits])
    if not np.array_equal(rows["participant_id"], cohort.subjects[tested]):
        raise InputError(f"{path} was fitted to other splits than those of the splits_file.")
    if not np.array_equal(rows["observed"], cohort.target.values[tested]):
        raise InputError(f"{path} was fitted to another target than that of the cohort_file.")
    said = {kind: stored.meta[kind] for kind in ("notes", "warnings")}
    return Predictions(
        strategy=stored.meta["strategy"],
        cohort=cohort,
        plan=plan,
        tables=stored.tables,
        maps=stored.dataset,
        **said,
    )


def write_kernels(
    path: netcdf.StrPath,
    work: Sequence[tuple[Transform, Split]],
    kernels: Iterable[tuple[Array, Components]],
    subjects: Array,
    n_mixtures: int,
    most: int,
    notes: list[str],
) -> None:
    """Store each mixture of each transform and split as it is made, which may add to `notes`.

    A training subject's ``coordinate`` is their entry in the component's unit vector, and a test subject's is
    their score on it. Components past a kernel's rank, up to `most`, are zero, and so are the subjects
    outside its split.
    """
    every = [(transform, split, mixture) for transform, split in work for mixture in range(n_mixtures)]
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
        for index, (transform, split, mixture) in enumerate(every):
            own_factors, components = next(kernels)
            factors[_name(transform, split)].append(own_factors)
            ranks[_name(transform, split, mixture)] = rank = len(components.eigenvalues)
            for rows in batches(len(subjects), most):
                scores[index, rows] = _padded_scores(components, split, rows, most)
            eigenvalues[index] = np.pad(components.eigenvalues, (0, most - rank))
            norms[index] = np.bincount(split.test, components.test_norms, len(subjects))
            del components  # or it would be held while the next one is made
        netcdf.set_meta(file, {"notes": notes, "ranks": ranks, "factors": factors})


def read_kernel(paths: Sequence[netcdf.StrPath], transform: Transform, split: Split) -> Components | Mixtures:
    """Read a split's one kernel or, where there are blocks, return the means to read each mixture."""
    name = _name(transform, split)
    for path in paths:
        with netcdf.streaming(path, "kernels", name=name, split=split) as (_, meta):
            if name in meta["ranks"]:
                read = partial(_read_mixture, path, transform, split)
                return Mixtures(np.array(meta["factors"][name]), read).narrowed()
    raise InputError(
        f"The kernel files hold no kernel of '{transform.name}' features for the split {split.key}. "
        "Give BuildKernels this strategy, and connect all of its parts."
    )


def _read_mixture(path: netcdf.StrPath, transform: Transform, split: Split, mixture: int) -> Components:
    name = _name(transform, split, mixture)
    with netcdf.streaming(path, "kernels", name=name, split=split) as (arrays, meta):
        index, rank = list(meta["ranks"]).index(name), meta["ranks"][name]
        coordinates, eigenvalues = arrays["coordinate"][index][:, :rank], arrays["eigenvalue"][index][:rank]
        norms = arrays["test_norm"][index]
        return Components(coordinates[split.train], eigenvalues, coordinates[split.test], norms[split.test])


def _name(transform: Transform, split: Split, mixture: int = 0) -> str:
    return f"{transform.name}_{split.key}" + (f"_mixture-{mixture}" if mixture else "")


def _padded_scores(components: Components, split: Split, rows: slice, width: int) -> Array:
    roles, rank = split.roles[rows], len(components.eigenvalues)
    train, test = (
        slice(*np.searchsorted(members, [rows.start, rows.stop])) for members in (split.train, split.test)
    )
    scores = np.zeros((len(roles), width))
    scores[roles == TRAIN, :rank] = components.basis[train]
    scores[roles == TEST, :rank] = components.test_scores[test]
    return scores
