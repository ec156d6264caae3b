"""Head motion, from the files that XCP-D writes beside its matrices."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from nipype_confound.io.images.scans import Scan
from nipype_confound.io.matrices.sources import RUN
from nipype_confound.io.tables.sources import read_table

MEAN_FD = "mean_fd"
_SOURCE_ENTITIES = re.compile(r"sub-[^_]+(_(ses|task|acq|ce|rec|dir|run|echo|part)-[^_]+)*")
_ENDINGS = ("_motion.tsv", "_desc-filtered_motion.tsv")


def motion_files(paths: Iterable[str]) -> list[str]:
    """Each matrix's own file of motion, or else those of the runs that it was concatenated from."""
    found: list[str] = []
    for folder, name in map(os.path.split, paths):
        if (entities := _SOURCE_ENTITIES.match(name)) and os.path.isdir(folder):
            for ending in _ENDINGS:
                own = Path(folder, entities[0] + ending)
                runs = Path(folder).glob(f"{entities[0].partition('_')[0]}_*{ending}")
                if files := [own] if own.exists() else [p for p in runs if RUN.sub("", p.name) == own.name]:
                    found += sorted(map(str, files))
                    break
    return found


def mean_displacements(scans: Sequence[Scan]) -> list[float]:
    """Each scan's mean framewise displacement in mm, over all the volumes of its runs, censored or not."""
    means = []
    for scan in scans:
        tables = [read_table(path, "motion") for path in motion_files(scan.files)]
        values = np.concatenate([[], *(table.column("framewise_displacement").numbers for table in tables)])
        means.append(float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else np.nan)
    return means
