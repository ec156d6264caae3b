"""Predictions under shuffled targets, in the pieces that separate jobs make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.splits import Split
from nipype_confound.store import netcdf
from nipype_confound.store.arrays import add_array


@dataclass(frozen=True, eq=False)
class NullPiece:
    """Some shuffles of one split. Both arrays are (shuffles, test subjects)."""

    split_key: str
    first_shuffle: int
    sources: Array
    """The cohort's row whose target each test subject received."""
    predicted: Array


def write_null(path: netcdf.StrPath, pieces: Iterable[NullPiece], strategy: str, n_shuffles: int) -> None:
    pieces = list(pieces)
    meta = {
        "strategy": strategy,
        "n_shuffles": n_shuffles,
        "pieces": [(piece.split_key, piece.first_shuffle, *piece.sources.shape) for piece in pieces],
    }
    with netcdf.creating(path, "null", netcdf.Stored(meta=meta)) as file:
        for name, dtype in (("sources", np.int32), ("predicted", np.float64)):
            values = [np.empty(0, dtype), *(getattr(piece, name).ravel() for piece in pieces)]
            add_array(file, name, ("value",), np.concatenate(values))


def read_null(paths: Sequence[netcdf.StrPath], strategy: str, splits: Sequence[Split]) -> tuple[Array, Array]:
    """The sources and predictions, as (shuffles, test subjects of all `splits` end to end)."""
    sizes = [len(split.test) for split in splits]
    columns = dict(zip((split.key for split in splits), np.cumsum([0, *sizes]), strict=False))
    shape = netcdf.meta_of(paths[0], "null")["n_shuffles"], sum(sizes)
    sources, predicted = np.full(shape, -1, np.int32), np.empty(shape)
    for path in paths:
        with netcdf.opening(path, "null") as file:
            meta, start = netcdf.read_meta(file), 0
            if meta["strategy"] != strategy:
                raise InputError(f"{path} holds permutations of {meta['strategy']}, not of {strategy}.")
            for key, first, n_rows, n_columns in meta["pieces"]:
                stored, start = slice(start, start + n_rows * n_columns), start + n_rows * n_columns
                if key in columns:
                    place = np.s_[first : first + n_rows, columns[key] : columns[key] + n_columns]
                    sources[place] = file["sources"][stored].reshape(n_rows, n_columns)
                    predicted[place] = file["predicted"][stored].reshape(n_rows, n_columns)
    if (sources < 0).any():
        raise InputError(f"Some parts of the permutations of {strategy} are missing from null_files.")
    return sources, predicted
