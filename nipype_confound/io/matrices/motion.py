"""Head motion and censored volumes, from the files that XCP-D writes beside its matrices."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.io.files import BadFile
from nipype_confound.io.images.scans import Scan
from nipype_confound.io.matrices.text import read_block
from nipype_confound.io.tables.cells import natural

MEAN_FD = "mean_fd"
RUN = re.compile(r"_(run|dir)-[^\W_]+")
"""The entities over which XCP-D concatenates."""
_SOURCE_ENTITIES = re.compile(r"sub-[^_]+(_(ses|task|acq|ce|rec|dir|run|echo|part)-[^_]+)*")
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
    def recorded_in(folder: str, suffix: str) -> dict[str, str]:
        names = os.listdir(folder) if os.path.isdir(folder) else []
        names = sorted((name for name in names if name.endswith(f"_{suffix}.tsv")), key=natural)
        return {
            found[1]: os.path.join(folder, name)
            for desc in ("", "_desc-filtered")  # the later one wins
            for name in names
            if (found := re.fullmatch(rf"(.+){desc}_{suffix}\.tsv", name))
        }

    files: list[str] = []
    for folder, name in map(os.path.split, paths):
        if entities := _SOURCE_ENTITIES.match(name):
            for suffix in suffixes or _COLUMNS:
                recorded, source = recorded_in(folder, suffix), entities[0]
                runs = (path for own, path in recorded.items() if RUN.sub("", own) == source)
                files += [recorded[source]] if source in recorded else runs
    return files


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


def censored_rows(path: str, n_rows: int) -> Array | None:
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


def volumes_behind(path: str) -> int:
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
        block = read_block(file)
        names = block.columns or ()
        if not (held := [name for name in _COLUMNS[suffix] if name in names]):
            raise BadFile(file, "has no column 'framewise_displacement', as XCP-D's has. Move it elsewhere")
        columns.append(block.values[:, names.index(held[0])])
    return np.concatenate([[], *columns])
