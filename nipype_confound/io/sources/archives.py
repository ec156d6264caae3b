"""Files of arrays, from MATLAB and NumPy: which array holds the connectivity, and what labels it."""

import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import BadFile, why_unreadable
from nipype_confound.io.tables.cells import count, quoted, tidy
from nipype_confound.io.tables.table import CUSTOMARY_IDS, squeezed


def _read_mat(path: str) -> Mapping[str, Any]:
    from pymatreader import read_mat

    with warnings.catch_warnings(action="ignore"):  # about MATLAB's objects, which are no arrays
        return read_mat(path)


def _read_npz(path: str) -> Mapping[str, Any]:
    with np.load(path) as archive:
        return {"matrix": sparse.load_npz(path)} if "format" in archive and "data" in archive else {**archive}


ARCHIVES: dict[str, Callable[[str], Mapping[str, Any]]] = {".mat": _read_mat, ".npz": _read_npz}
"""By extension, the readers of files that hold named variables."""
_READERS = ARCHIVES | {".npy": lambda path: {"array": np.load(path, mmap_mode="r")}}
_NAMES_REGIONS = re.compile(r"label|name|region|roi|node|parcel", re.IGNORECASE)


def holds_arrays(path: str) -> bool:
    """Return whether a file's extension is that of MATLAB's or NumPy's arrays."""
    return path.lower().endswith(tuple(_READERS))


def is_archive(item: object) -> bool:
    """Return whether an item is the path of a file of named variables, which may be chosen among."""
    return isinstance(item, str) and item.lower().endswith(tuple(ARCHIVES))


def read_variables(path: str) -> dict[str, Array]:
    """Read the arrays in a file, without unpickling anything.

    Parameters
    ----------
    path : str
        A ``.mat`` file of any version, an ``.npz`` or an ``.npy``.

    Returns
    -------
    dict of str to ndarray
        Real numbers or text, without dimensions of one. A struct's field is named ``struct.field``.
    """
    if reason := why_unreadable(path):
        raise BadFile(path, reason)
    try:
        return dict(_arrays_in(_READERS[os.path.splitext(path)[1].lower()](path)))
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each format and each kind of damage raises its own type
        pickled = "holds Python objects, which are unsafe to load. Save text with .astype(str)"
        reason = pickled if "object" in str(error).lower() else "truncated, or not a file of arrays"
        raise BadFile(path, reason) from error


def _arrays_in(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _arrays_in(value, f"{prefix}{name}.")
        elif not isinstance(value, list) or len({np.shape(np.array(own, object)) for own in value}) == 1:
            array = np.squeeze(value.toarray() if sparse.issparse(value) else value)
            if array.dtype.kind in "biufSU":
                yield prefix + name, np.char.decode(array) if array.dtype.kind == "S" else array


@dataclass(frozen=True, eq=False)
class StoredArray:
    """A file's matrix or time series, or a cohort's stack of them, with the labels that lie beside it."""

    values: Array
    """A stack has its subjects first. One of two dimensions holds each subject's edges."""
    is_stack: bool = False
    subjects: tuple[str, ...] = ()
    regions: tuple[str, ...] | None = None
    description: pd.DataFrame | None = None
    """What else the file says of the regions."""
    is_transformed: bool = False
    """Whether the values are known not to be plain correlations."""
    notes: tuple[str, ...] = ()


def read_array(
    path: str, variable: str | None = None, is_series: bool = False, subject_ids: Sequence[str] = ()
) -> StoredArray:
    """Find the matrix or the time series in a file of arrays, with the IDs and the regions' names.

    Parameters
    ----------
    path : str
    variable : str, optional
        The array to take. By default only one must have a fitting shape.
    is_series : bool, default=False
        Whether it is of time x region.
    subject_ids : sequence of str, optional
        Those of a stack, if the file has none.

    Returns
    -------
    StoredArray
    """
    variables = read_variables(path)
    if {"Z", "names", "names2"} <= variables.keys() and not is_series and variable in (None, "Z"):
        return _from_conn(path, variables, subject_ids)
    lists = {name: tuple(map(tidy, array)) for name, array in variables.items() if array.ndim == 1}
    ids = next((own for name, own in lists.items() if names_subjects(name)), tuple(subject_ids))
    name = _chosen(path, variables, variable, lambda shape: is_series or _fits(shape, len(ids)))
    values = variables[name]
    texts = {own: cells for own, cells in lists.items() if variables[own].dtype.kind == "U"}
    texts = {own: cells for own, cells in texts.items() if len(set(cells)) == len(cells)}
    if not (ids or is_series):  # under any name, if only the subjects can be so many
        fitting = (own for own in texts.values() if _fits(values.shape, len(own)))
        ids = next((own for own in fitting if values.shape.count(len(own)) == 1), ())
    if not is_series and values.ndim == 2 and len(ids) > 1:
        is_stack = not np.array_equal(values, values.T, equal_nan=True) and _holds_edges(
            values.shape, len(ids)
        )
    else:
        is_stack = values.ndim == 3
    if is_stack:
        values = _subjects_first(values, len(ids), is_series, is_matlab=path.lower().endswith(".mat"))
    width = n_regions_of(values.shape[1]) if is_stack and values.ndim == 2 else values.shape[-1]
    sizes = (width, width - 1) if is_stack and values.ndim == 2 else (width,)  # with a diagonal, one fewer
    names = [
        own
        for own, cells in texts.items()
        if len(cells) in sizes and cells != ids and _NAMES_REGIONS.search(own)
    ]
    # QSIRecon keeps several atlases in a file, and has the atlas in each variable's name.
    nearest = max(names, key=lambda own: len(set(own.split("_")) & set(name.split("_"))), default="")
    return StoredArray(values, is_stack, ids if is_stack else (), lists.get(nearest))


def names_subjects(name: str) -> bool:
    """Return whether a variable is named for subjects' IDs, as 'ids' and 'subject_list' are."""
    return re.sub(r"(list|names|s)$", "", squeezed(name.rpartition(".")[2])) in (*CUSTOMARY_IDS, "subj")


def _chosen(
    path: str, variables: Mapping[str, Array], asked: str | None, fits: Callable[[tuple[int, ...]], bool]
) -> str:
    shapes = {
        name: array.shape
        for name, array in variables.items()
        if array.dtype.kind != "U" and array.ndim in (2, 3)
    }
    if asked is not None and asked not in shapes:
        raise BadFile(path, f"has no array '{asked}' for --feature-sheets, but {_listed(shapes) or 'none'}")
    fitting = [asked] if asked else [name for name, shape in shapes.items() if fits(shape)] or list(shapes)
    if not fitting:
        held = _listed({name: array.shape for name, array in variables.items() if array.ndim})
        raise BadFile(path, f"holds no real numbers in two or three dimensions{held and f', only {held}'}")
    if len(fitting) > 1:
        raise InputError(
            f"{path} holds {count(len(fitting), 'array')} that could be the features. Choose with "
            f"--feature-sheets, as in --feature-sheets {fitting[0]}. They are "
            f"{_listed({name: shapes[name] for name in fitting})}."
        )
    return fitting[0]


def _listed(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return listing((f"{name} ({' x '.join(map(str, shape))})" for name, shape in shapes.items()), 40)


def _fits(shape: tuple[int, ...], n_subjects: int) -> bool:
    return shape[0] == shape[1] or shape[-1] == shape[-2] or _holds_edges(shape, n_subjects)


def _holds_edges(shape: tuple[int, ...], n_subjects: int) -> bool:
    return any(n_subjects == own[0] and n_regions_of(own[1]) for own in (shape, shape[::-1]) if len(own) == 2)


def _subjects_first(values: Array, n_subjects: int, is_series: bool, is_matlab: bool) -> Array:
    """NumPy stacks along the first axis and MATLAB along the last, unless the shape or the values say not."""

    def fit(axis: int) -> tuple[bool, ...]:
        first = np.take(values, 0, axis)
        is_square = not is_series and first.ndim == 2 and len(first) == len(first.T)
        is_symmetric = is_square and np.allclose(first, first.T, equal_nan=True)
        return is_square, values.shape[axis] == n_subjects, is_symmetric

    return np.moveaxis(values, max((-1, 0) if is_matlab else (0, -1), key=fit), 0)


def _from_conn(path: str, variables: Mapping[str, Array], subject_ids: Sequence[str]) -> StoredArray:
    """CONN's Z is source x target (x subject). It holds Fisher's z, or the coefficients of a regression."""
    sources, targets = (list(map(tidy, np.atleast_1d(variables[name]))) for name in ("names", "names2"))
    values = variables["Z"]
    if values.shape[:2] != (len(sources), len(targets)) or not set(sources) <= set(targets):
        raise BadFile(path, "has no square matrix, as that needs several sources which are all targets too")
    columns = [targets.index(name) for name in sources]
    stored = StoredArray(values[:, columns], regions=tuple(sources), is_transformed=True)
    if others := [name for name in targets if name not in sources]:
        note = f"CONN's targets that are no sources are not used: {listing(quoted(others), 4)}."
        stored = replace(stored, notes=(note,))
    if np.shape(variables.get("xyz", ())) == (len(targets), 3):
        places = pd.DataFrame(variables["xyz"][columns], columns=list("xyz"))
        stored = replace(stored, description=places.assign(name=sources))
    if values.ndim == 2:
        return stored
    return replace(
        stored, values=np.moveaxis(stored.values, -1, 0), is_stack=True, subjects=tuple(subject_ids)
    )


def n_regions_of(n_edges: int) -> int:
    """Return the number of regions that have so many pairs, or zero if none has.

    >>> n_regions_of(6670), n_regions_of(100)
    (116, 0)
    """
    n_regions = (1 + math.isqrt(1 + 8 * n_edges)) // 2
    return n_regions if n_regions > 2 and math.comb(n_regions, 2) == n_edges else 0


_TRIANGLES = {"upper": (np.triu_indices, 1), "lower": (np.tril_indices, -1)}
_MOST_JUDGED = 60
_SURE = 5
"""In standard errors."""


@dataclass(frozen=True)
class EdgeOrder:
    """Which cell of a symmetric matrix each entry of a vector is."""

    n_regions: int
    triangle: str = "upper"
    """Read row by row. MATLAB reads by column, so its upper triangle is the lower one here."""
    has_diagonal: bool = False
    is_assumed: bool = False
    """Whether the values did not show the triangle."""

    @classmethod
    def of(cls, vectors: Array, n_named: int = 0) -> "EdgeOrder":
        """Tell the order of a cohort's edges from their values.

        A diagonal is the same for everybody. Without one, the sign is that edges which share a region vary
        together, so that in the right order a subject's deviations have a less even spectrum.

        Parameters
        ----------
        vectors : ndarray of shape (n_subjects, n_edges)
        n_named : int, default=0
            The number of regions, if it is known.

        Returns
        -------
        EdgeOrder
        """
        n_regions = n_regions_of(vectors.shape[1])
        sample = np.array(vectors[:: 1 + len(vectors) // _MOST_JUDGED], float)
        for order in (cls(n_regions - 1, triangle, True) for triangle in _TRIANGLES):
            on_diagonal = np.equal(*order.cells)
            is_same = np.isclose(sample, sample[0, 0], atol=1e-4, equal_nan=True).all(axis=0)
            by_chance = is_same[~on_diagonal].mean() ** order.n_regions  # as in sparse counts
            if n_named != n_regions and is_same[on_diagonal].all() and by_chance < 1e-4:
                return order
        has_diagonal = n_named == n_regions - 1
        upper, lower = (cls(n_regions - has_diagonal, triangle, has_diagonal) for triangle in _TRIANGLES)
        sample = np.where(np.isfinite(sample), sample, np.nan)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            deviations = np.nan_to_num((sample - np.nanmean(sample, axis=0)) / np.nanstd(sample, axis=0))
            gains = np.array([np.log(lower._unevenness(row) / upper._unevenness(row)) for row in deviations])
            z = np.nanmean(gains) / np.nanstd(gains) * math.sqrt(len(gains))
        if len(gains) < 10 or not abs(z) > _SURE:
            return replace(upper, is_assumed=True)
        return lower if z > 0 else upper

    @property
    def cells(self) -> tuple[Array, Array]:
        """Each entry's row and column."""
        indices, offset = _TRIANGLES[self.triangle]
        return indices(self.n_regions, 0 if self.has_diagonal else offset)

    def matrix(self, vector: Array) -> Array:
        """Return a vector's symmetric matrix. Its diagonal is zero, unless that of correlations is given."""
        values, cells = np.zeros((self.n_regions,) * 2), self.cells
        values[cells] = values[cells[::-1]] = vector
        if np.allclose(np.diag(values), math.sqrt(0.5), atol=1e-3):  # nilearn divides it by the root of 2
            np.fill_diagonal(values, 1)
        return values

    def _unevenness(self, vector: Array) -> float:
        """The sum of the eigenvalues' fourth powers. That of their squares is the same in any order."""
        values = self.matrix(vector)
        return np.sum((values @ values) ** 2)

    def __str__(self) -> str:
        maker = "numpy.triu_indices" if self.triangle == "upper" else "nilearn and numpy.tril_indices"
        order = (
            f"Each vector is read as the {self.triangle} triangle of {self.n_regions:,} regions, row by "
            f"row and {'with' if self.has_diagonal else 'without'} the diagonal, as from {maker}"
        )
        if self.is_assumed:
            return f"{order}. The values do not show it; if it is wrong, so are the edges' names and maps."
        return f"{order}, which the values bear out."
