"""Head motion, from the files that XCP-D writes beside its matrices."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from nipype_confound.io.images.scans import Scan
from nipype_confound.io.matrices.sources import RUN
from nipype_confound.io.tables.sources import read_table

MEAN_FD = "mean_fd"
_SOURCE_ENTITIES = re.compile(r"sub-[^_]+(_(ses|task|acq|ce|rec|dir|run|echo|part)-[^_]+)*")
_MOTION = re.compile(r"(.+?)(_desc-filtered)?_motion\.tsv")


def motion_files(paths: Iterable[str]) -> list[str]:
    """Each matrix's own file of motion, or else those of the runs that it was concatenated from."""

    @cache
    def recorded_in(folder: str) -> dict[str, str]:
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
        return {found[1]: os.path.join(folder, name) for name in names if (found := _MOTION.fullmatch(name))}

    files: list[str] = []
    for folder, name in map(os.path.split, paths):
        if entities := _SOURCE_ENTITIES.match(name):
            recorded, source = recorded_in(folder), entities[0]
            runs = (path for own, path in recorded.items() if RUN.sub("", own) == source)
            files += [recorded[source]] if source in recorded else runs
    return files


def mean_displacements(scans: Sequence[Scan]) -> list[float]:
    """Each scan's mean framewise displacement in mm, over all the volumes of its runs, censored or not."""
    means = []
    for scan in scans:
        tables = [read_table(path, "motion") for path in motion_files(scan.files)]
        values = np.concatenate([[], *(table.column("framewise_displacement").numbers for table in tables)])
        means.append(float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else np.nan)
    return means
