"""Predictions under shuffled targets, by permutation and test subject. A job may make only some of them."""

from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Split
from nipype_confound.models.predictions import NullPiece
from nipype_confound.store import netcdf
from nipype_confound.store.arrays import create_variable

_CHUNK = (125, 128)


def write_null(
    path: netcdf.StrPath,
    pieces: Iterable[NullPiece],
    strategy: str,
    n_shuffles: int,
    splits: Sequence[Split],
    cohort: Cohort,
) -> None:
    """The splits' test subjects lie end to end along ``subject``. What other jobs make takes no room."""
    sizes, starts = [len(split.test) for split in splits], _starts(splits)
    labels = {
        "permutation": 1 + np.arange(n_shuffles),
        "subject": cohort.subjects[np.concatenate([split.test for split in splits])],
        "condition": ("subject", np.repeat([split.condition for split in splits], sizes)),
        "split": ("subject", np.repeat([split.number for split in splits], sizes)),
    }
    by_level = {"level": np.array(levels, dtype=object)} if (levels := cohort.target.output_levels) else {}
    dims, chunks = ("permutation", "subject"), tuple(np.minimum(_CHUNK, (n_shuffles, sum(sizes))))
    held, references = [], list[str]()
    with netcdf.creating(path, "null", netcdf.Stored(view=xr.Dataset(coords=labels | by_level))) as file:
        sources = create_variable(file, "sources", dims, np.int32, fillvalue=-1, chunks=chunks)
        chunks += (len(levels),) * len(by_level)
        predicted = create_variable(
            file, "predicted", (*dims, *by_level), float, fillvalue=np.nan, chunks=chunks
        )
        for piece in pieces:
            held.append((piece.split_key, piece.first_shuffle, *piece.sources.shape))
            place = _place(held[-1], starts)
            sources[place], predicted[place] = piece.sources, piece.predicted
            if piece.reference is not None:
                if not references:
                    create_variable(file, "reference", ("subject", *by_level), float, fillvalue=np.nan)
                file["reference"][place[1]] = piece.reference
                references.append(piece.split_key)
        meta = {"strategy": strategy, "n_shuffles": n_shuffles, "pieces": held, "starts": starts}
        netcdf.set_meta(file, meta | {"references": references})


def read_reference(paths: Sequence[netcdf.StrPath], splits: Sequence[Split]) -> Array | None:
    """The true labelling's predictions by the fit that the shuffles had, where that is a cheaper one."""
    found = {}
    for path in paths:
        with netcdf.opening(path, "null") as file:
            meta = netcdf.read_meta(file)
            for split in (split for split in splits if split.key in meta.get("references", ())):
                found[split] = file["reference"][meta["starts"][split.key] :][: len(split.test)]
    return np.concatenate([found[split] for split in splits]) if len(found) == len(splits) else None


def read_null(paths: Sequence[netcdf.StrPath], strategy: str, splits: Sequence[Split]) -> tuple[Array, Array]:
    """The sources and predictions, as (shuffles, test subjects of all `splits` end to end)."""
    starts = _starts(splits)
    with netcdf.streaming(paths[0], "null") as (arrays, meta):
        shape = meta["n_shuffles"], sum(len(split.test) for split in splits)
        by_level = arrays["predicted"].shape[2:]
    sources, predicted = np.full(shape, -1, np.int32), np.empty((*shape, *by_level))
    for path in paths:
        with netcdf.streaming(path, "null") as (arrays, meta):
            if meta.get("lacks_lineage") and meta["strategy"] != strategy:
                raise InputError(f"{path} holds permutations of {meta['strategy']}, not of {strategy}.")
            for piece in (piece for piece in meta["pieces"] if piece[0] in starts):
                place, stored = _place(piece, starts), _place(piece, meta["starts"])
                sources[place], predicted[place] = arrays["sources"][stored], arrays["predicted"][stored]
    if (sources < 0).any():
        raise InputError(f"Some parts of the permutations of {strategy} are missing from null_files.")
    return sources, predicted


def _starts(splits: Sequence[Split]) -> dict[str, int]:
    """Where each split's test subjects begin."""
    ends = np.cumsum([len(split.test) for split in splits])
    return {split.key: int(end) - len(split.test) for split, end in zip(splits, ends, strict=True)}


def _place(piece: Sequence, starts: dict[str, int]) -> tuple[slice, slice]:
    key, first, n_rows, n_columns = piece
    return slice(first, first + n_rows), slice(starts[key], starts[key] + n_columns)
