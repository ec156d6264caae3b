"""Finding a cohort's connectivity matrices, and reading them into one array of edges.

- Named regions are aligned by name, and a header of atlas codes gives names too. Unnamed ones take the rows
  of ``--regions`` in order. A file with other regions, symmetry or scale than the rest is refused.
- Symmetric matrices give their upper triangle, and others both. The diagonal is never a feature. Values
  within -1 to 1 with a diagonal of ones, or a blank one and some negative values, are taken as correlations.
- A vector of edges may be either triangle. Its order is told from the values, or is ``numpy.triu_indices``'.
- ``--feature-sheets`` chooses among a file's matrices. CONN numbers its files by their order in the project,
  so give ``--subject-ids`` unless those numbers are the IDs.
- BIDS files that differ only in ``run-`` or ``dir-`` are averaged, each counting by its uncensored volumes,
  unless there is also a file without those entities. Sessions are never combined.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import psutil
import xarray as xr

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import BadFile, expand_all, flatten, refuse_files
from nipype_confound.io.sources.archives import (
    EdgeOrder,
    StoredArray,
    holds_arrays,
    is_archive,
    n_regions_of,
    names_subjects,
    read_array,
    read_variables,
)
from nipype_confound.io.sources.matrix_files import (
    FEWEST_TIME_POINTS,
    RUN,
    LabelledValues,
    Matrix,
    correlated,
    count_volumes,
    read_labelled_values,
    read_matrix,
    read_time_series,
    side_files,
)
from nipype_confound.io.sources.scans import Scan, find_scans, stem, without_sidecars
from nipype_confound.io.tables.cells import count, quoted, tidy
from nipype_confound.io.tables.table import CUSTOMARY_IDS, named
from nipype_confound.options.table import FeatureOptions
from nipype_confound.store import netcdf


@dataclass(frozen=True, eq=False)
class MatrixScans:
    """The scans that have a matrix or time series: what each is called, and how to read it."""

    name: str
    """That of its block."""
    scans: list[Scan]
    """A scan's files are its runs. One that is a part of an array has none."""
    read: Callable[[int], list[tuple[str, Matrix]]]
    """From a scan's position, each of its runs with what a message calls it."""
    measure: str | None = None
    """Of connectivity, for time series."""
    files: Sequence[str] = ()
    regions: pd.DataFrame | None = None
    """An array's coordinates along its regions."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The ``variable`` that was chosen, and the ``triangle`` of vectors, which a model must remember."""
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        return {"matrices": "the matrices", "timeseries": "the time series"}.get(self.name, f"'{self.name}'")


def find_matrices(options: FeatureOptions) -> list[MatrixScans]:
    """Find the scans of ``--matrices`` and of ``--timeseries``, with a block for each chosen variable."""
    given = (("matrices", options.matrices, None), ("timeseries", options.timeseries, options.connectivity))
    found = []
    for name, nested, measure in given:
        if not (items := list(flatten(nested))):
            continue
        if all(isinstance(item, str | os.PathLike) for item in items):
            files = matrix_files(items)
            variables = _variables(files[0], options)
            found += [
                _from_files(own if len(variables) > 1 else name, files, measure, options.subject_ids, own)
                for own in variables
            ] or [_from_files(name, files, measure, options.subject_ids, None)]
        elif len(items) == 1 and isinstance(items[0], xr.DataArray | np.ndarray):
            found.append(from_array(name, items[0], measure, options.subject_ids))
        else:
            raise InputError(
                f"{name} must be files, or one DataArray of three dimensions with a 'subject' among them."
            )
    return found


def _variables(path: str, options: FeatureOptions) -> list[str]:
    """Those of ``--feature-sheets`` that are this file's. Others may be sheets of a workbook."""
    asked = list(options.feature_sheets) if is_archive(path) else []
    is_shared = asked and (options.features or (options.matrices and options.timeseries))
    return [name for name in asked if name in read_variables(path)] if is_shared else asked


def matrix_files(items: Any) -> list[str]:
    """List the files that names and globs stand for, without their sidecars."""
    paths = (item for item in expand_all(items) if isinstance(item, str))
    return without_sidecars(list(dict.fromkeys(paths)))


def _from_files(
    name: str, files: list[str], measure: str | None, subject_ids: Sequence[str], variable: str | None
) -> MatrixScans:
    if len(files) == 1 and files[0].endswith((".nc", ".nc4")):
        return from_array(name, _netcdf_stack(files[0]), measure, subject_ids, files)
    first = _first_array(files, variable, bool(measure), subject_ids)
    if first and first.is_stack:
        stacks = [first, *(read_array(path, variable, bool(measure)) for path in files[1:])]
        source = _from_stacks(name, dict(zip(files, stacks, strict=True)), measure)
    else:
        runs = {path: [path] for path in files} if subject_ids else by_run(files)
        if is_numbered_by_conn(files) and len(subject_ids) == len(files):
            found = [Scan((path,), own, own) for path, own in zip(files, subject_ids, strict=True)]
        else:
            found = find_scans(list(runs), subject_ids, may_pair=False)
        scans = [Scan(tuple(runs[scan.files[0]]), scan.label, scan.name) for scan in found]
        source = MatrixScans(
            name, scans, lambda i: _read_runs(scans[i].files, measure, variable), measure, files
        )
    if first is None:
        return source
    reading = {**source.reading, "variable": variable} if variable else source.reading
    return replace(source, regions=first.description, reading=reading, notes=(*first.notes, *source.notes))


def _first_array(
    files: Sequence[str], variable: str | None, is_series: bool, subject_ids: Sequence[str]
) -> StoredArray | None:
    """The first file's array, which shows whether each file is a subject's or a cohort's."""
    if not holds_arrays(files[0]):
        return _table_of_edges(files[0], subject_ids) if len(files) == 1 and not is_series else None
    try:
        first = read_array(files[0], variable, is_series, subject_ids if len(files) == 1 else ())
    except BadFile:
        if len(files) == 1 or variable:
            raise
        return None  # it will be named with any others
    shape = first.values.shape
    if (
        len(files) == 1
        and not (first.is_stack or is_series or shape[0] == shape[1])
        and n_regions_of(shape[1])
    ):
        return replace(first, is_stack=True, subjects=tuple(subject_ids))  # edges, which lack their IDs
    return first


def _table_of_edges(path: str, subject_ids: Sequence[str]) -> StoredArray | None:
    """The stack in text with a row for each subject's edges, or None for any other file."""
    try:
        block = read_labelled_values(path)
    except BadFile:
        return None
    values, ids = block.values, block.rows or tuple(subject_ids)
    if block.columns and not block.rows and names_subjects(block.columns[0]):
        values, ids = values[:, 1:], tuple(map(tidy, values[:, 0]))
    is_stack = len(ids) == len(values) != values.shape[1] and n_regions_of(values.shape[1])
    return StoredArray(values, True, ids) if is_stack else None


def is_numbered_by_conn(files: Sequence[str]) -> bool:
    """Return whether files are named by their subjects' places in a project of CONN's."""
    return bool(files) and all(re.match(r"resultsROI_Subject\d+_", stem(path)) for path in files)


def _read_runs(paths: Sequence[str], measure: str | None, variable: str | None) -> list[tuple[str, Matrix]]:
    if measure:
        return [(path, read_time_series(path, measure, variable)) for path in paths]
    lengths = [count_volumes(path) if len(paths) > 1 else 0 for path in paths]
    return [
        (path, replace(read_matrix(path, variable), n_time_points=n))
        for path, n in zip(paths, lengths, strict=True)
    ]


def by_run(files: Sequence[str]) -> dict[str, list[str]]:
    """Group BIDS files that differ only in their run, under the name without it, whose own file has all."""
    runs = defaultdict(list)
    for path in files:
        folder, name = os.path.split(path)
        runs[os.path.join(folder, RUN.sub("", name) if name.startswith("sub-") else name)].append(path)
    for whole, paths in runs.items():
        if whole in paths and len(paths) == 2 and not side_files([whole]):
            raise InputError(
                f"{listing(paths)} may be two runs, or one may hold the other. "
                "Give each a run entity of its own, or leave one out."
            )
    return {whole: [whole] if whole in paths else paths for whole, paths in runs.items()}


def _netcdf_stack(path: str) -> xr.DataArray:
    with netcdf.open_with_xarray(path) as dataset:
        names = [name for name, array in dataset.items() if array.ndim == 3]
        if len(names) != 1:
            raise InputError(
                f"{path} must hold one array of three dimensions, and has {listing(names) or 'none'}."
            )
        return dataset[names[0]].load()


def from_array(
    name: str,
    array: Any,
    measure: str | None = None,
    subject_ids: Sequence[str] = (),
    files: Sequence[str] = (),
) -> MatrixScans:
    """Label an array of subject x region x region or, given a `measure`, subject x time x region."""
    what = files[0] if files else f"The array '{name}'"
    if array.ndim != 3 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{what} must hold numbers in three dimensions, not {array.dtype} of the shape {array.shape}."
        )
    if not isinstance(array, xr.DataArray):
        array = xr.DataArray(array, dims=("subject", "time" if measure else "row", "column"))
    dims = [str(dim) for dim in array.dims]
    subject = next(iter(named(dims, CUSTOMARY_IDS)), dims[0])
    axes = sorted(range(3), key=lambda axis: (dims[axis] != subject, "time" not in dims[axis].casefold()))
    values = array.values.transpose(axes)
    ids, rows, columns = (
        tuple(map(tidy, array.coords[dims[axis]].values)) if dims[axis] in array.coords else None
        for axis in axes
    )
    stack = StoredArray(values, True, ids or tuple(subject_ids), columns)
    source = _from_stacks(name, {files[0] if files else name: stack}, measure, rows)
    return replace(source, files=files, regions=_along_regions(array, dims[axes[2]], dims[axes[1]]))


def _from_stacks(
    name: str, stacks: Mapping[str, StoredArray], measure: str | None, rows: tuple[str, ...] | None = None
) -> MatrixScans:
    """Put end to end the stacks of some files. `rows` names the rows, if they may differ from the columns."""
    for where, stack in stacks.items():
        shape = stack.values.shape
        if not stack.is_stack:
            raise BadFile(where, "holds one subject's values, and the first file a cohort's")
        if len(stack.subjects) != shape[0]:
            raise InputError(
                f"{where} holds a stack of {count(shape[0], 'subject')}, and {len(stack.subjects)} IDs are "
                "given. Store them with it under the name 'subject' or, for one stack, list them in order "
                "with --subject-ids."
            )
        if not measure and len(shape) == 3 and shape[1] != shape[2]:
            raise InputError(f"{where} has the shape {shape}, and must be subject x region x region.")
    orders = {
        where: EdgeOrder.of(stack.values, len(stack.regions or ()))
        for where, stack in stacks.items()
        if stack.values.ndim == 2
    }
    if shown := [order.triangle for order in orders.values() if not order.is_assumed]:
        orders = {
            where: replace(order, triangle=shown[0], is_assumed=False) if order.is_assumed else order
            for where, order in orders.items()
        }
    places = [(where, row) for where, stack in stacks.items() for row in range(len(stack.values))]

    def read(position: int) -> list[tuple[str, Matrix]]:
        file, row = places[position]
        stack = stacks[file]
        where = f"{file} of '{stack.subjects[row]}'"
        values = orders[file].matrix(stack.values[row]) if file in orders else stack.values[row]
        block = LabelledValues(values, stack.regions, None if measure else rows, stack.is_transformed)
        return [(where, correlated(where, block, measure) if measure else Matrix.checked(where, block))]

    scans = [Scan((), own, own) for stack in stacks.values() for own in stack.subjects]
    has_diagonal = any(order.has_diagonal for order in orders.values())
    reading = {"triangle": shown[0] if shown else None, "has_diagonal": has_diagonal} if orders else {}
    notes = list(dict.fromkeys(map(str, orders.values())))
    return MatrixScans(name, scans, read, measure, list(stacks), reading=reading, notes=notes)


def _along_regions(array: xr.DataArray, *dims: str) -> pd.DataFrame | None:
    for dim in dims:
        further = {
            str(k): each.values for k, each in array.coords.items() if each.dims == (dim,) and k != dim
        }
        if further:
            names = {"name": array.coords[dim].values} if dim in array.coords else {}
            return pd.DataFrame(further | names)
    return None


LARGEST_R = 0.9999
"""Fisher's z of 1 is infinite."""
Regions = frozenset[str] | int
"""Their names, or their number if they have none."""


def fisher_z(values: Array, out: Array | None = None) -> Array:
    """Apply Fisher's z to correlations, having clipped them to `LARGEST_R`."""
    return np.arctanh(np.clip(values, -LARGEST_R, LARGEST_R, out=out), out=out)


@dataclass(frozen=True)
class _Seen:
    """What is remembered of a file, to judge it once the others are known."""

    where: str
    regions: Regions
    peak: float
    asymmetry: float
    is_surely_correlation: bool
    may_be_correlation: bool
    is_bounded: bool
    n_time_points: int
    n_censored: int | None
    seems_transposed: bool


@dataclass(frozen=True, eq=False)
class Edges:
    """A cohort's edges as they were read, with what is known of their regions and their scale."""

    values: Array
    """Subject x edge in the order of `all_pairs`, as the files have them. An empty matrix is all NaN."""
    geometry: dict
    notes: list[str] = field(default_factory=list)


def read_edges(source: MatrixScans, positions: Sequence[int], options: FeatureOptions) -> Edges:
    """Read some scans' edges, and name at once all the files that do not belong with the others.

    Parameters
    ----------
    source : MatrixScans
    positions : sequence of int
        Of the scans in the source.
    options : FeatureOptions
        `no_fisher_z` vouches for the scale of the values, and `regions` for the number of regions.

    Returns
    -------
    Edges
    """
    problems: dict[str, str] = {}
    seen: list[_Seen] = []
    known: dict[Regions, Regions] = {}
    n_unweighted, filling = 0, None
    for row, position in enumerate(positions):
        try:
            runs = source.read(position)
        except BadFile as error:
            problems[error.path] = error.reason
            continue
        for where, run in runs:
            regions = known.setdefault(_regions_of(run), _regions_of(run))
            verdicts = (run.is_surely_correlation, run.may_be_correlation, run.is_bounded)
            timing = (run.n_time_points, run.n_censored, run.seems_transposed)
            seen.append(_Seen(where, regions, run.peak, run.asymmetry, *verdicts, *timing))
        n_unweighted += len(runs) > 1 and not _have_lengths([run for _, run in runs])
        filling = filling or _Filling(runs[0][1], len(positions))
        if len(known) == 1:
            filling.add(row, [run for _, run in runs])
    filled = [each for each in seen if each.peak]
    is_directed = 2 * sum(each.asymmetry > 0 for each in filled) > len(filled)
    scales = {} if options.no_fisher_z else _other_scales(filled)
    if not options.regions and 2 * sum(each.seems_transposed for each in seen) > len(seen):
        raise InputError(
            f"{seen[0].where} and most others are smooth along each row, so the rows seem to be the regions. "
            "Transpose the time series. If the columns are the regions, name them in a header or --regions."
        )
    problems |= _without_outliers(seen)
    refuse_files(problems | scales | _asymmetric(filled, is_directed) | _other_regions(seen, source))
    assert filling is not None
    first = filling.first
    if first.regions is None and filling.starts_with_codes():
        raise InputError(
            f"{seen[0].where} and the others all start with the same row of whole numbers. If those are the "
            "regions' codes, write a word such as 'region' in the corner, or remove that row and column."
        )
    are_correlations = all(each.is_bounded for each in filled) and any(
        each.may_be_correlation for each in filled
    )
    geometry = {
        "regions": list(first.regions or (f"region-{i + 1}" for i in range(len(first.values)))),
        "named": first.regions is not None,
        "directed": is_directed,
        "correlations": are_correlations and not is_directed,
        "surely_correlations": any(each.is_surely_correlation for each in filled),
        "fisher_z": False,
        "connectivity": source.measure,
        **source.reading,
        **(first.parcels.geometry() if first.parcels else {}),
    }
    notes = _on_runs(source, positions, n_unweighted) + (_on_lengths(seen, first) if source.measure else [])
    return Edges(filling.edges(is_directed), geometry, notes)


class _Filling:
    """The lower triangles are kept only of matrices that are not symmetric."""

    def __init__(self, first: Matrix, n_scans: int) -> None:
        self.first, self._pairs = first, np.triu_indices(len(first.values), 1)
        shape = (n_scans, len(self._pairs[0]))
        if (needed := 4 * shape[0] * shape[1]) > (free := psutil.virtual_memory().available) / 2:
            raise InputError(
                f"{n_scans:,} matrices of {len(first.values):,} regions take {needed / 2**30:.1f} "
                f"GiB, more than half of the {free / 2**30:.1f} GiB that are free. Use a coarser atlas."
            )
        self._upper = np.empty(shape, np.float32)
        self._lower: dict[int, Array] = {}

    def add(self, row: int, runs: Sequence[Matrix]) -> None:
        values = _combined([run for run in runs if run.peak], self.first)
        self._upper[row] = values[self._pairs]
        if any(run.asymmetry for run in runs):
            self._lower[row] = values.T[self._pairs].astype(np.float32)

    def starts_with_codes(self) -> bool:
        """Whether the matrices differ, but all have one first row of distinct whole numbers."""
        rows = self._upper[:, : len(self.first.values) - 1]
        is_shared = bool((rows == rows[0].round()).all()) and len(set(rows[0])) == len(rows[0]) > 2
        return is_shared and not np.array_equal(self._upper[0], self._upper[-1], equal_nan=True)

    def edges(self, is_directed: bool) -> Array:
        if not is_directed:
            return self._upper
        both = np.tile(self._upper, 2)
        for row, lower in self._lower.items():
            both[row, len(lower) :] = lower
        return both


def _have_lengths(runs: Sequence[Matrix]) -> bool:
    return all(run.n_time_points >= FEWEST_TIME_POINTS for run in runs)


def _combined(runs: Sequence[Matrix], first: Matrix) -> Array:
    """Each edge's mean over the runs that have it, by their length; for correlations, that of Fisher's z."""
    if len(runs) < 2:
        return runs[0].in_order(first.regions) if runs else np.full(first.values.shape, np.nan)
    are_correlations = all(run.may_be_correlation for run in runs)
    values = np.array([run.in_order(first.regions) for run in runs])
    values = fisher_z(values) if are_correlations else values
    lengths = [run.n_time_points for run in runs] if _have_lengths(runs) else [1] * len(runs)
    weights = np.isfinite(values) * np.reshape(lengths, (-1, 1, 1))
    with np.errstate(invalid="ignore"):
        mean = np.nansum(weights * values, axis=0) / weights.sum(axis=0)
    return np.tanh(mean) if are_correlations else mean


def _regions_of(matrix: Matrix) -> Regions:
    return frozenset(matrix.regions) if matrix.regions else len(matrix.values)


def _other_regions(seen: Sequence[_Seen], source: MatrixScans) -> dict[str, str]:
    usual = Counter(each.regions for each in seen).most_common(1)[0][0] if seen else 0
    hint = ". Its columns must be the regions, and its rows the time points" if source.measure else ""

    def difference(own: Regions) -> str:
        n_own, n_usual = (each if isinstance(each, int) else len(each) for each in (own, usual))
        if isinstance(own, int) or isinstance(usual, int):
            if n_own != n_usual:
                return f"has {n_own:,} regions, and the others have {n_usual:,}{hint}"
            if isinstance(own, int):
                return "does not name its regions as the others do, so their order is unknown"
            return "names its regions and the others do not, so their order is unknown"
        differences = [
            f"{verb} {listing(quoted(sorted(names)), 3)}"
            for verb, names in (("lacks", usual - own), ("has", own - usual))
            if names
        ]
        return (
            f"has other regions than the rest ({n_own:,} against {n_usual:,}): it {' and '.join(differences)}"
        )

    return {each.where: difference(each.regions) for each in seen if each.regions != usual}


def _asymmetric(seen: Sequence[_Seen], is_directed: bool) -> dict[str, str]:
    return {
        each.where: "is not symmetric, as "
        f"{'correlations' if each.is_surely_correlation else 'the others'} are: "
        f"its triangles differ by up to {each.asymmetry:.3g}"
        for each in seen
        if each.asymmetry and (each.is_surely_correlation or not is_directed)
    }


def _other_scales(seen: Sequence[_Seen]) -> dict[str, str]:
    """Correlations among Fisher's z, or the reverse: sites that differ so would be told apart by it."""
    sure, beyond = (
        [each for each in seen if each.is_surely_correlation],
        [e for e in seen if not e.is_bounded],
    )
    advice = "If all are on one scale, pass --no-fisher-z"
    if not (sure and beyond):
        return {}
    if len(sure) < len(beyond):
        return {each.where: f"holds correlations, and most others reach beyond 1. {advice}" for each in sure}
    return {
        each.where: f"reaches {each.peak:.3g}, and the others hold correlations. {advice}" for each in beyond
    }


def _without_outliers(seen: Sequence[_Seen]) -> dict[str, str]:
    """Where XCP-D interpolated the others, a time series without its list of outliers may hold some too."""
    if not any(each.n_censored for each in seen):
        return {}
    reason = (
        "has no outliers.tsv beside it, as the others have, so its interpolated volumes are unknown. "
        "Put XCP-D's file there, or use --matrices"
    )
    return {each.where: reason for each in seen if each.n_censored is None}


def _on_runs(source: MatrixScans, positions: Sequence[int], n_unweighted: int) -> list[str]:
    n_several = sum(len(source.scans[position].files) > 1 for position in positions)
    rule = "each edge is their mean, which for correlations is taken of Fisher's z"
    if n_unweighted < n_several:
        rule += ". A run counts by its number of volumes"
    if n_unweighted:
        rule += f". The runs of {count(n_unweighted, 'scan')} count alike, as their lengths are unknown"
    notes = [f"Runs are combined for {count(n_several, 'scan')}: {rule}."] if n_several else []
    if 0 < (n_used := sum(len(scan.files) for scan in source.scans)) < len(source.files):
        notes.append(
            f"Not read, as a file without a run holds them: {count(len(source.files) - n_used, 'run')}."
        )
    return notes


def _on_lengths(seen: Sequence[_Seen], first: Matrix) -> list[str]:
    lengths = [each.n_time_points for each in seen]
    span = " to ".join(f"{n:,}" for n in sorted({min(lengths), max(lengths)}))
    note = f"The time series were read as {span} time points of {len(first.values):,} regions."
    if n_censored := sum(each.n_censored or 0 for each in seen):
        note += f" That is without {count(n_censored, 'volume')} that XCP-D censored and interpolated."
    if first.regions is None and max(lengths) < len(first.values):
        note += " If it is the other way round, transpose them."
    return [note]
