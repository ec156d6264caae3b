"""One file as a connectivity matrix, whether it holds that or time series, and the head motion beside it.

- Time series have a row for each time point. A first column of times is skipped, and so are empty rows. Rows
  that start with regions' names are understood; without names, transposed series are found only if they are
  smooth in time, and are refused.
- Correlations are Pearson's, without nilearn's shrinkage, which would differ with a scan's length. Partial
  correlations come from the Ledoit-Wolf covariance.
- A region is missing if its series is flat or has gaps, or if it is zero throughout a dense, signed matrix.
- The volumes that XCP-D's ``*_outliers.tsv`` marks are dropped, so keep those files beside the time series.
  ``mean_fd`` is over all volumes, censored or not, and of the filtered displacement where there is one.
"""

import io
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.cifti2 import ParcelsAxis, SeriesAxis

from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Brainordinates
from nipype_confound.io.files import BadFile, open_cifti, text_of, why_unreadable
from nipype_confound.io.sources.archives import holds_arrays, read_array
from nipype_confound.io.sources.scans import Scan
from nipype_confound.io.tables.cells import MISSING, Notation, natural, tidy
from nipype_confound.io.tables.formats import sniff, split

_CHANCE = 1e-3
"""How unlikely it must be that a row of values looks like codes."""


@dataclass(frozen=True, eq=False)
class LabelledValues:
    """Numbers in two dimensions, with the names of their columns and rows where these are known."""

    values: Array
    columns: tuple[str, ...] | None = None
    rows: tuple[str, ...] | None = None
    is_transformed: bool = False
    """Whether they are known not to be plain correlations."""


def read_labelled_values(path: str) -> LabelledValues:
    """Read a matrix or time series from delimited text.

    Parameters
    ----------
    path : str
        Its first row and its first column may hold names: text, or an atlas's codes in any notation.
        The columns' names may also be in the last comment.

    Returns
    -------
    LabelledValues
    """
    if reason := why_unreadable(path):
        raise BadFile(path, reason)
    lines = [line for line in text_of(Path(path)).splitlines() if line.strip(" ")]
    comments = [line for line in lines if line.startswith("#")]
    lines = [line for line in lines if not line.startswith("#")]
    if len(lines) < 2 or "\0" in lines[0]:
        raise BadFile(path, "is not rows of numbers as text, nor a .mat, .npy, .npz or CIFTI file")
    separator, notation = sniff(lines)
    first, frame = _parsed(path, lines, separator, notation)
    leading = [first[0], *frame.pop(0)]
    top, side = (notation.numbers(pd.Series(cells)) for cells in (first, leading))
    for name, cells in frame.select_dtypes(exclude="number").items():
        _refuse_text(path, cells, numbers := notation.numbers(cells))
        frame[name] = numbers
    core = frame.to_numpy(float)
    has_header, has_side = _margins(first[0], top, side, core)
    if not has_header:
        _refuse_text(path, first[has_side:], top[has_side:])
    if not has_side:
        _refuse_text(path, leading[has_header:], side[has_header:])
    values = np.vstack([top, np.column_stack([side[1:], core])])[int(has_header) :, int(has_side) :]
    columns = _names(first, top) if has_header else _commented(comments, separator, len(top))
    rows = _names(leading, side)[has_header:] if has_side else None
    return LabelledValues(values, columns and columns[has_side:], rows)


def _parsed(
    path: str, lines: list[str], separator: str, notation: Notation
) -> tuple[list[str], pd.DataFrame]:
    """The first row, with the corner that R leaves out, and the other rows with their first cell as text."""

    def width(line: str) -> int:
        if '"' in line:
            return len(next(split([line], separator)))
        return len(line.split()) if separator == " " else line.count(separator) + 1

    lines = [line for line in lines if line.strip() or width(line) == width(lines[0])]
    if all(line.endswith(separator) for line in lines):
        lines = [line[:-1] for line in lines]
    first = (
        lines[0].split() if separator == " " and '"' not in lines[0] else next(split(lines[:1], separator))
    )
    if len(widths := set(map(width, lines[1:])) or {0}) > 1:
        raise BadFile(path, f"has rows of {min(widths)} to {max(widths)} cells, so it may be cut short")
    if (n_lacking := max(widths) - len(first)) not in (0, 1):
        raise BadFile(path, f"has {len(first)} cells in its first row and {max(widths)} in the others")
    try:
        return [""] * n_lacking + first, pd.read_csv(
            io.StringIO("\n".join(lines[1:])),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            decimal=notation.decimal,
            skipinitialspace=True,
            converters={0: str},
            na_values=list(MISSING),
            low_memory=False,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError):
        raise BadFile(path, "has no values, or a quotation mark that is opened and never closed") from None


def _refuse_text(path: str, cells: Sequence[str] | pd.Series, numbers: Array) -> None:
    for cell in map(tidy, np.array(cells, object)[np.isinf(numbers)]):
        if cell.casefold().lstrip("+-") != "inf":
            raise BadFile(path, f"holds '{cell}', which is not a number")


def _margins(corner: str, top: Array, side: Array, core: Array) -> tuple[bool, bool]:
    """Whether the first row holds names, and whether the first column does. Text is infinite in both."""
    if not core.size:
        return bool(np.isinf(top[0])), False
    is_top_text, is_side_text = (bool(2 * np.isinf(own[1:]).sum() > len(own[1:])) for own in (top, side))
    is_empty = not corner.strip()
    if is_top_text:
        return True, is_side_text or is_empty
    is_square = core.shape[0] == core.shape[1]
    if not np.isfinite(top[0]) or (is_square and set(top[1:]) == set(side[1:])):
        is_title = np.isinf(top[0]) and not is_side_text and corner.strip().casefold() != "inf"
        # An empty corner may also be a blank diagonal.
        is_bare = not is_side_text and np.isnan(np.diag(core)).all() and not (np.diff(top[1:]) > 0).all()
        is_marked = is_title or (is_empty and not is_bare)
        has_codes = _are_distinct_and_whole(top[1:]) and (is_marked or _stand_out(top[1:], core))
        return bool(has_codes), bool(is_side_text or has_codes)
    if _are_codes(top, np.column_stack([side[1:], core])):
        return True, False
    return False, _are_codes(side, np.vstack([top[1:], core]).T)


def _are_distinct_and_whole(values: Array) -> bool:
    is_whole = np.isfinite(values).all() and (values >= 0).all() and (values == values.round()).all()
    return bool(is_whole) and len(set(values)) == len(values) > 1


def _stand_out(codes: Array, rest: Array) -> bool:
    """Whether the other rows have too many fractions, or too little order, for the codes to be values."""
    filled = rest[np.isfinite(rest) & (rest != 0)]
    if filled.size and np.mean(filled == filled.round()) ** len(codes) < _CHANCE:
        return True
    rises = (np.diff(codes) > 0).all() and not (np.diff(rest) > 0).all(axis=1).any()
    return bool(rises) and math.factorial(len(codes)) > 1 / _CHANCE


def _are_codes(first: Array, rest: Array) -> bool:
    """Whether a row holds codes. Among whole values, it may lie above a matrix or far from a signal."""
    if not _are_distinct_and_whole(first):
        return False
    if _stand_out(first, rest) or np.array_equal(rest, rest.T, equal_nan=True):
        return True
    counts = len(first) > 2 and (np.diff(first) == 1).all() and first[0] <= 1
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    is_remote = (first < low / 2) | (first > 2 * high)
    return bool(counts or (len(rest) > len(first) and low.min() > 0 and is_remote.mean() > 0.5))


def _names(cells: Sequence[str], numbers: Array) -> tuple[str, ...]:
    """Codes are spelt alike, whether the file has 2001, 2001.0 or 2.001e+03."""
    are_codes = _are_distinct_and_whole(numbers[1:])
    return tuple(
        tidy(number if are_codes and np.isfinite(number) and not cell.isdecimal() else cell)
        for cell, number in zip(cells, numbers, strict=True)
    )


def _commented(comments: Sequence[str], separator: str, width: int) -> tuple[str, ...] | None:
    last = comments[-1].lstrip("# ").rstrip() if comments else ""
    names = tuple(tidy(cell).strip('#"') for cell in last.split(separator.strip(" ") or None))
    return names if len(names) == width else None


MEAN_FD = "mean_fd"
RUN = re.compile(r"_(run|dir)-[^\W_]+")
"""The entities over which XCP-D concatenates."""
_ENTITY = re.compile(r"([a-z]+)-([^_.]+)")
_OF_SOURCE = {"sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "part"}
_COLUMNS = {
    "motion": ("framewise_displacement_filtered", "framewise_displacement"),
    "outliers": ("denoising", "framewise_displacement"),
}
"""By a file's suffix, the columns that XCP-D censors by. It takes the first that the file has."""


def side_files(paths: Iterable[str], *suffixes: str) -> list[str]:
    """Find the files that XCP-D wrote about the volumes behind some matrices or time series.

    Parameters
    ----------
    paths : iterable of str
    *suffixes : {"motion", "outliers"}
        By default, both.

    Returns
    -------
    list of str
        Each path's own file, or else those of the runs that it was concatenated from.
    """

    @cache
    def recorded_in(folder: str, suffix: str) -> tuple[set[str], dict[str, str]]:
        """The entities that tell scans apart, which may include ``hash`` or ``proc``, and the files."""
        names = os.listdir(folder) if os.path.isdir(folder) else []
        names = [name for name in names if name.endswith(f"_{suffix}.tsv")]
        names = [name for name in names if "_desc-" not in name or "_desc-filtered_" in name]
        keys = _OF_SOURCE | {key for name in names for key, _ in _ENTITY.findall(name)} - {"desc"}
        names.sort(key=lambda name: ("_desc-" in name, natural(name)))  # the filtered one wins
        return keys, {_source_of(name, keys): os.path.join(folder, name) for name in names}

    files: list[str] = []
    for folder, name in map(os.path.split, paths):
        for suffix in (suffixes or _COLUMNS) if name.startswith("sub-") else ():
            keys, recorded = recorded_in(folder, suffix)
            source = _source_of(name, keys)
            runs = (path for own, path in recorded.items() if RUN.sub("", own) == source)
            files += [recorded[source]] if source in recorded else runs
    return files


def _source_of(name: str, keys: set[str]) -> str:
    return "".join(f"_{key}-{label}" for key, label in sorted(_ENTITY.findall(name)) if key in keys)


def mean_displacements(scans: Sequence[Scan]) -> list[float]:
    """Average each scan's framewise displacement over all the volumes of its runs, censored or not.

    Parameters
    ----------
    scans : sequence of Scan

    Returns
    -------
    list of float
        In mm, and filtered where XCP-D filtered it. NaN if any of a scan's runs has no file of motion.
    """
    means = []
    for scan in scans:
        runs = [_by_volume(path, "motion") for path in scan.files]
        values = np.concatenate([[], *runs]) if all(map(len, runs)) else np.empty(0)
        means.append(float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else np.nan)
    return means


def _censored_rows(path: str, n_rows: int) -> Array | None:
    """Mark the rows of a time series that XCP-D censored, and then filled in by interpolation.

    Parameters
    ----------
    path : str
        The file of the time series.
    n_rows : int
        Its number of time points.

    Returns
    -------
    ndarray of bool or None
        All false if the censored volumes are gone already, and None without a file of outliers.
    """
    if not (files := side_files([path], "outliers")):
        return None
    flags = _by_volume(path, "outliers") != 0
    if n_rows == (~flags).sum():
        return np.zeros(n_rows, bool)
    if n_rows != len(flags):
        raise BadFile(
            path,
            f"has {n_rows:,} time points, but {os.path.basename(files[0])} lists {len(flags):,} volumes and "
            f"keeps {(~flags).sum():,}. Give XCP-D's own time series, or move yours to another folder",
        )
    if len(files) > 1 and any("_dir-" in os.path.basename(file) for file in files):
        raise BadFile(path, "has no outliers.tsv, and its runs' order is unknown. Give each run's own file")
    return flags


def count_volumes(path: str) -> int:
    """Count the volumes from which XCP-D computed a matrix.

    Parameters
    ----------
    path : str
        The file of the matrix.

    Returns
    -------
    int
        Those that its name states, or those that were not censored, or all. Zero if no file tells.
    """
    if exact := re.search(r"_desc-(\d+)volumes_", os.path.basename(path)):
        return int(exact[1])
    flags = _by_volume(path, "outliers")
    return int((flags == 0).sum()) if len(flags) else len(_by_volume(path, "motion"))


def _by_volume(path: str, suffix: str) -> Array:
    """The column that XCP-D censors by, from the side files of a matrix or a time series."""
    columns = []
    for file in side_files([path], suffix):
        block = read_labelled_values(file)
        names = block.columns or ()
        if not (held := [name for name in _COLUMNS[suffix] if name in names]):
            raise BadFile(file, "has no column 'framewise_displacement', as XCP-D's has. Move it elsewhere")
        columns.append(block.values[:, names.index(held[0])])
    return np.concatenate([[], *columns])


FEWEST_TIME_POINTS = 10
ROUNDING = 1.1e-3
"""As a share of the largest value: the last of three decimals may be rounded either way."""
_SPARSE = 0.05


@dataclass(frozen=True, eq=False)
class Matrix:
    """One run's region x region matrix. NaN stands for a missing value."""

    values: Array
    regions: tuple[str, ...] | None = None
    parcels: Brainordinates | None = None
    """Those of a CIFTI file."""
    n_time_points: int = 0
    """Those that it was computed from, or zero if that is unknown."""
    n_censored: int | None = None
    """The interpolated volumes that were left out of a time series, if a file of outliers is beside it."""
    seems_transposed: bool = False
    """Whether it is of time series without names, which are smooth along the rows and not down them."""
    is_transformed: bool = False
    """Whether its format says that it has had Fisher's z, or holds no correlations."""

    @classmethod
    def checked(cls, where: str, block: LabelledValues, parcels: Brainordinates | None = None) -> "Matrix":
        """Make a matrix of square values, with its rows in its columns' order and both triangles filled."""
        values, (n_rows, n_columns) = np.array(block.values, float), block.values.shape
        if n_rows != n_columns or n_rows < 2:
            hint = ". Give time series with --timeseries" if min(n_rows, n_columns) > 1 else ""
            raise BadFile(where, f"has {n_rows:,} rows and {n_columns:,} columns, so it is no matrix{hint}")
        regions = _distinct(where, block.columns or block.rows)
        if block.rows and regions and block.rows != regions:
            if set(block.rows) == set(regions):
                values = values[[block.rows.index(name) for name in regions]]
            elif not _counts(block.rows) and not _counts(regions):
                strange = next(name for name in regions if name not in block.rows)
                raise BadFile(where, f"has a column '{strange}' and no such row")
            regions = _distinct(where, block.rows) if _counts(regions) else regions
        values[np.isinf(values)] = np.nan
        matrix = cls(_mirrored(values), None if regions and _counts(regions) else regions, parcels)
        return replace(matrix, is_transformed=block.is_transformed)._with_empty_regions_missing()

    @cached_property
    def off_diagonal(self) -> Array:
        """The values of both triangles."""
        return self.values[~np.eye(len(self.values), dtype=bool)]

    @cached_property
    def peak(self) -> float:
        """The largest absolute value of an edge. It is zero for an empty matrix."""
        return float(np.fmax.reduce(np.abs(self.off_diagonal), initial=0))

    @property
    def is_bounded(self) -> bool:
        """Whether every edge lies between -1 and 1."""
        return self.peak <= 1 + 1e-5

    @cached_property
    def is_surely_correlation(self) -> bool:
        """Whether it has ones along its diagonal, apart from empty regions, and nothing larger."""
        diagonal = np.nan_to_num(np.diag(self.values))
        return self.is_bounded and diagonal.any() and np.allclose(diagonal[diagonal != 0], 1, atol=ROUNDING)

    @cached_property
    def may_be_correlation(self) -> bool:
        """Whether it is surely of correlations, or is bounded and signed with a blank diagonal."""
        is_blank = not (self.is_transformed or np.nan_to_num(np.diag(self.values)).any())
        return self.is_surely_correlation or (self.is_bounded and is_blank and bool((self.values < 0).any()))

    @cached_property
    def asymmetry(self) -> float:
        """The largest difference between the triangles, or zero if rounding explains it."""
        largest = float(np.fmax.reduce(np.abs(self.values - self.values.T), axis=None, initial=0))
        return largest if largest > ROUNDING * (1 if self.is_surely_correlation else self.peak) else 0

    def in_order(self, regions: Sequence[str] | None) -> Array:
        """Return the values in the order of some regions, if both have names."""
        if self.regions is None or regions is None or self.regions == tuple(regions):
            return self.values
        place = {name: position for position, name in enumerate(self.regions)}
        order = [place[name] for name in regions]
        return self.values[np.ix_(order, order)]

    def _with_empty_regions_missing(self) -> "Matrix":
        """nilearn gives a region without signal zeros. In a thresholded matrix, zeros are values."""
        is_zero = (self.values == 0) | np.eye(len(self.values), dtype=bool)
        is_empty = is_zero.all(axis=0) & is_zero.all(axis=1)
        if not is_empty.any() or is_empty.all() or not (self.values < 0).any():
            return self
        n_filled = int((~is_empty).sum())
        if is_zero[np.ix_(~is_empty, ~is_empty)].sum() - n_filled > _SPARSE * n_filled**2:
            return self
        return replace(self, values=np.where(is_empty | is_empty[:, None], np.nan, self.values))


def read_matrix(path: str, variable: str | None = None) -> Matrix:
    """Read a matrix from text, from ``.pconn.nii``, or from a file of arrays or one `variable` of it."""
    return Matrix.checked(path, *_read(path, ParcelsAxis, ".pconn.nii", variable))


def read_time_series(path: str, measure: str, variable: str | None = None) -> Matrix:
    """Read time series from text, a file of arrays or ``.ptseries.nii``, and compute their connectivity.

    The volumes that XCP-D censored are left out.
    """
    block, parcels = _read(path, SeriesAxis, ".ptseries.nii", variable)
    block = _upright(block)
    censored = _censored_rows(path, len(block.values))
    if censored is None:
        return replace(correlated(path, block, measure), parcels=parcels)
    if censored.any() and (n_left := int((~censored).sum())) < FEWEST_TIME_POINTS:
        raise BadFile(path, f"has only {n_left} volumes that XCP-D did not censor. Leave this run out")
    matrix = correlated(path, LabelledValues(block.values[~censored], block.columns), measure)
    return replace(matrix, parcels=parcels, n_censored=int(censored.sum()))


def _upright(block: LabelledValues) -> LabelledValues:
    """Time series as columns, which they are already unless only the rows have regions' names."""
    if block.rows and _are_regions(block.rows) and (not block.columns or _counts(block.columns)):
        return LabelledValues(block.values.T, block.rows)
    return LabelledValues(block.values, block.columns)


def correlated(where: str, block: LabelledValues, measure: str) -> Matrix:
    """Compute the connectivity of regions' time series.

    Parameters
    ----------
    where : str
        What a refusal calls them.
    block : LabelledValues
        Time x region. A first column of times is skipped, and so are rows without values.
    measure : {"correlation", "partial-correlation"}

    Returns
    -------
    Matrix
    """
    from nilearn.connectome import ConnectivityMeasure
    from sklearn.covariance import EmpiricalCovariance, LedoitWolf

    series, names = np.asarray(block.values, float), block.columns
    if series.shape[0] == series.shape[1] and np.allclose(series, series.T, atol=1e-4, equal_nan=True):
        raise BadFile(where, "is a symmetric matrix, not time series. Give matrices with --matrices")
    steps = np.diff(series[np.isfinite(series[:, 0]), 0])
    if len(steps) and (steps > 0).all():  # times, which have gaps where volumes were censored
        series, names = series[:, 1:], names and names[1:]
    series = series[np.isfinite(series).any(axis=1)]  # censored volumes
    if len(series) < FEWEST_TIME_POINTS or series.shape[1] < 2:
        raise BadFile(
            where,
            f"has {len(series):,} rows and {series.shape[1]:,} columns. It needs a row for each of at least "
            f"{FEWEST_TIME_POINTS} time points, and a column for each region",
        )
    used = np.isfinite(series).all(axis=0) & (series != series[0]).any(axis=0)
    values = np.full((len(used), len(used)), np.nan)
    if used.sum() > 1:
        standard = (series[:, used] - series[:, used].mean(axis=0)) / series[:, used].std(axis=0)
        # nilearn would shrink correlations too, by an amount that follows a scan's length and so its site.
        estimator = EmpiricalCovariance if measure == "correlation" else LedoitWolf
        connectivity = ConnectivityMeasure(estimator(store_precision=False), kind=measure.replace("-", " "))
        values[np.ix_(used, used)] = connectivity.fit_transform([standard])[0]
    regions = None if not names or _counts(names) else _distinct(where, names)
    seems_transposed = regions is None and _is_smooth_across(series[:, used])
    return Matrix(values, regions, n_time_points=len(series), seems_transposed=seems_transposed)


def _is_smooth_across(series: Array) -> bool:
    """Whether every column follows the one before, and far more closely than a row does.

    Regions in the order of their networks follow one another too, but not where a network ends.
    """
    if min(series.shape) < FEWEST_TIME_POINTS:
        return False
    centred = series - series.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    down, across = (np.sum(own[1:] * own[:-1]) for own in (centred, centred.T))
    total = np.sum(centred**2)
    is_unbroken = (np.sum(centred[:, 1:] * centred[:, :-1], axis=0) > 0).all()
    return bool(is_unbroken and across > max(total / 2, down + total / 4))


def _read(
    path: str, first_axis: type, extension: str, variable: str | None
) -> tuple[LabelledValues, Brainordinates | None]:
    if reason := why_unreadable(path):
        raise BadFile(path, reason)
    if path.endswith((".xlsx", ".xls", ".pkl", ".rds")):
        raise BadFile(path, f"is in a format that is not read. Save it as text, .mat, .npy or {extension}")
    if holds_arrays(path):
        stored = read_array(path, variable, is_series=first_axis is SeriesAxis)
        if stored.is_stack:
            raise BadFile(path, f"holds a stack of {len(stored.values):,}, and the first file does not")
        return LabelledValues(stored.values, stored.regions, is_transformed=stored.is_transformed), None
    if not path.endswith((".nii", ".nii.gz")):
        return read_labelled_values(path), None
    try:
        cifti = open_cifti(path)
        kinds = [type(axis) for axis in cifti.axes] if cifti else []
        held = np.asarray(cifti.values) if cifti and kinds == [first_axis, ParcelsAxis] else None
    except Exception as error:  # each kind of damage raises its own type
        raise BadFile(path, "truncated or damaged") from error
    if cifti is None or held is None:
        raise BadFile(
            path, f"is not a {extension} file. Parcellate it first, as wb_command -cifti-parcellate does"
        )
    names = [tuple(map(str, axis.name)) if isinstance(axis, ParcelsAxis) else None for axis in cifti.axes]
    return LabelledValues(held, names[1], names[0]), cifti.layout


def _distinct(where: str, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if names and (twice := [name for name, n in Counter(names).items() if n > 1]):
        raise BadFile(where, f"names more than one region '{twice[0]}'")
    return names


def _counts(names: Sequence[str]) -> bool:
    """Whether names are only what pandas and R put in place of none: 0, 1, 2 or V1, V2, V3."""
    return list(names) in ([str(i) for i in range(len(names))], [f"V{i + 1}" for i in range(len(names))]) or (
        list(names) == [str(i + 1) for i in range(len(names))]
    )


def _are_regions(names: Sequence[str]) -> bool:
    """Whether names are words, or codes that are too sparse and too uneven to be volumes or times."""
    if not all(map(str.isdecimal, names)):
        return not _counts(names) and any(map(str.isalpha, names[-1]))
    codes = np.array(names, float).astype(int)
    return bool(codes.min() > 0 and codes.max() > 10 * len(codes) and np.gcd.reduce(np.diff(codes)) == 1)


def _mirrored(values: Array) -> Array:
    """MRtrix, for one, fills a single triangle."""
    below = np.tri(len(values), k=-1, dtype=bool)
    for stored in (values, values.T):
        if not np.nan_to_num(stored[below]).any():
            return np.where(below, stored.T, stored)
    return values
