"""One file as a region x region matrix, whether it holds that or the regions' time series."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from nibabel.cifti2 import ParcelsAxis, SeriesAxis

from nipype_confound.data.cohort import Array
from nipype_confound.data.layouts import Brainordinates
from nipype_confound.io.cifti import open_cifti
from nipype_confound.io.files import BadFile, why_unreadable
from nipype_confound.io.matrices.motion import censored_rows
from nipype_confound.io.matrices.text import Block, read_block

FEWEST_TIME_POINTS = 10
ROUNDING = 1.1e-3
"""As a share of the largest value: the last of three decimals may be rounded either way."""
_SPARSE = 0.05


@dataclass(frozen=True, eq=False)
class Matrix:
    """NaN stands for a missing value."""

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

    @classmethod
    def checked(cls, where: str, block: Block, parcels: Brainordinates | None = None) -> "Matrix":
        """A square block, with its rows in the order of its columns and both of its triangles filled."""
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
        return matrix._with_empty_regions_missing()

    @cached_property
    def off_diagonal(self) -> Array:
        return self.values[~np.eye(len(self.values), dtype=bool)]

    @cached_property
    def peak(self) -> float:
        """The largest absolute value of an edge. It is zero for an empty matrix."""
        return float(np.fmax.reduce(np.abs(self.off_diagonal), initial=0))

    @property
    def is_bounded(self) -> bool:
        return self.peak <= 1 + 1e-5

    @cached_property
    def is_surely_correlation(self) -> bool:
        """Whether it has ones along its diagonal, apart from empty regions, and nothing larger."""
        diagonal = np.nan_to_num(np.diag(self.values))
        return self.is_bounded and diagonal.any() and np.allclose(diagonal[diagonal != 0], 1, atol=ROUNDING)

    @cached_property
    def may_be_correlation(self) -> bool:
        """Many programs blank the diagonal. Negative values tell correlations from shares of streamlines."""
        is_blank = not np.nan_to_num(np.diag(self.values)).any()
        return self.is_surely_correlation or (self.is_bounded and is_blank and bool((self.values < 0).any()))

    @cached_property
    def asymmetry(self) -> float:
        """The largest difference between the triangles, or zero if rounding explains it."""
        largest = float(np.fmax.reduce(np.abs(self.values - self.values.T), axis=None, initial=0))
        return largest if largest > ROUNDING * (1 if self.is_surely_correlation else self.peak) else 0

    def in_order(self, regions: Sequence[str] | None) -> Array:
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


def read_matrix(path: str) -> Matrix:
    return Matrix.checked(path, *_read(path, ParcelsAxis, ".pconn.nii"))


def read_time_series(path: str, measure: str) -> Matrix:
    block, parcels = _read(path, SeriesAxis, ".ptseries.nii")
    block = _upright(block)
    censored = censored_rows(path, len(block.values))
    if censored is None:
        return replace(correlated(path, block, measure), parcels=parcels)
    if censored.any() and (n_left := int((~censored).sum())) < FEWEST_TIME_POINTS:
        raise BadFile(path, f"has only {n_left} volumes that XCP-D did not censor. Leave this run out")
    matrix = correlated(path, Block(block.values[~censored], block.columns), measure)
    return replace(matrix, parcels=parcels, n_censored=int(censored.sum()))


def _upright(block: Block) -> Block:
    """Time series as columns, which they are already unless only the rows have regions' names."""
    if block.rows and _are_regions(block.rows) and (not block.columns or _counts(block.columns)):
        return Block(block.values.T, block.rows)
    return Block(block.values, block.columns)


def correlated(where: str, block: Block, measure: str) -> Matrix:
    """Compute the connectivity of regions' time series.

    Parameters
    ----------
    where : str
        What a refusal calls them.
    block : Block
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


def _read(path: str, first_axis: type, extension: str) -> tuple[Block, Brainordinates | None]:
    if reason := why_unreadable(path):
        raise BadFile(path, reason)
    if path.endswith((".mat", ".xlsx", ".xls", ".npz", ".pkl", ".rds")):
        raise BadFile(path, f"is in a format that is not read. Save it as text, .npy or {extension}")
    if path.endswith(".npy"):
        values = np.squeeze(load_array(path))
        if values.ndim != 2:
            raise BadFile(path, f"holds an array of the shape {values.shape}, and needs two dimensions")
        return Block(values), None
    if not path.endswith((".nii", ".nii.gz")):
        return read_block(path), None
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
    return Block(held, names[1], names[0]), cifti.layout


def load_array(path: str) -> Array:
    """A ``.npy`` file of real numbers, left on disk."""
    try:
        values = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise BadFile(path, why_unreadable(path) or "truncated, or not an array of numbers") from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise BadFile(path, "is not an array of real numbers")
    return values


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
