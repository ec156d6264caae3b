"""FreeSurfer's stats files as one table, with the column names that ``*stats2table`` would give."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.files import refuse_files, why_unreadable
from nipype_confound.io.longitudinal import chosen_runs
from nipype_confound.io.tables.table import Table
from nipype_confound.options.inputs import FeatureOptions

_FIELDS = {"thickness": "ThickAvg", "area": "SurfArea", "volume": "GrayVol", "meancurv": "MeanCurv"}
_DEFAULT_MEASURES = ("thickness", "aseg")
_GLOBAL_MEASURE = re.compile(r"^# Measure [^,]+, ([\w-]+).*, *([-\d.]+), *\S+\s*$", re.MULTILINE)
_PER_HEMISPHERE = ("NumVert", "WhiteSurfArea", "MeanThickness")
_WHOLE_BRAIN = re.compile(
    r"eTIV|EstimatedTotalIntraCranialVol|(BrainSeg|SupraTentorial|Mask)Vol.*|(Total|SubCort)GrayVol|VentricleChoroidVol"
    r"|([lr]h)?(CortexVol|(Cerebral|Cortical)WhiteMatterVol|SurfaceHoles)|[lr]h_(MeanThickness|WhiteSurfArea|NumVert).*"
)
FORM = "recon-all's files"


def is_whole_brain(name: str) -> bool:
    """Whether ``*stats2table`` took a column from the head of a stats file, and not from its regions."""
    return bool(_WHOLE_BRAIN.fullmatch(name))


def current_name(name: str) -> str:
    """A region's name in FreeSurfer 7, given its name in version 6 or 7."""
    return name.replace("Thalamus-Proper", "Thalamus").replace("G&S_", "G_and_S_").replace("&", "_and_")


def find_stats(folder: str, options: FeatureOptions) -> list[str]:
    """The stats files in a SUBJECTS_DIR that the options call for."""
    if not os.path.isdir(folder):
        raise InputError(f"{folder}: no such folder.")
    names = _file_names(options)
    found = [
        path for name in names for path in glob.glob(os.path.join(glob.escape(folder), "*", "stats", name))
    ]
    absent = sorted(set(names) - {os.path.basename(path) for path in found})
    if absent:
        raise InputError(
            f"{folder} has no <subject>/stats/{absent[0]}. "
            "Give the SUBJECTS_DIR itself, and check --parcellation and --measures."
        )
    return sorted(path for path in found if not _subject(path).startswith("fsaverage"))


def read_stats(paths: Sequence[str], options: FeatureOptions) -> Table:
    """One row for each subject's folder. Whole-brain measures, such as eTIV, are the table's extras."""
    rows: dict[Path, dict[str, float]] = defaultdict(dict)
    extras: set[str] = set()
    problems = {}
    names = _file_names(options)
    wanted = [path for path in paths if os.path.basename(path) in names]
    if not wanted:
        raise InputError(
            f"None of the stats files is {' or '.join(names)}. Check --parcellation and --measures."
        )
    is_used, _ = chosen_runs([_subject(path) for path in wanted])
    for path, used in sorted(zip(wanted, is_used, strict=True), key=lambda pair: os.path.basename(pair[0])):
        if not used:  # its row only shows `one_stream` that the folder is there
            rows[Path(path).parents[1]] = {}
            continue
        try:
            regions, whole_brain = _parse(path, options.measures or _DEFAULT_MEASURES)
        except (OSError, KeyError, ValueError):
            problems[path] = why_unreadable(path) or "cut short, or not a FreeSurfer stats file"
            continue
        rows[Path(path).parents[1]] |= regions | whole_brain
        extras |= set(whole_brain)
    refuse_files(problems)
    ids = pd.DataFrame({"participant_id": [folder.name for folder in rows]})
    frame = pd.concat([ids, pd.DataFrame(list(rows.values()))], axis=1)
    return Table("the FreeSurfer stats", frame, ("participant_id",), extras=frozenset(extras), form=FORM)


def _subject(path: str) -> str:
    return Path(path).parents[1].name


def _file_names(options: FeatureOptions) -> list[str]:
    measures = set(options.measures or _DEFAULT_MEASURES)
    cortical = (
        [f"{side}.{options.parcellation}.stats" for side in ("lh", "rh")] if measures - {"aseg"} else []
    )
    return ["aseg.stats", *cortical] if "aseg" in measures else cortical


def _parse(path: str, measures: Sequence[str]) -> tuple[dict[str, float], dict[str, float]]:
    """The regional and the whole-brain values in one file."""
    text = Path(path).read_text(encoding="utf-8")
    _, _, body = text.partition("# ColHeaders")
    header, *lines = (line.split() for line in body.splitlines() if line.strip())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    declared = re.search(r"^# NRows (\d+)", text, re.MULTILINE)
    if not rows or (declared and int(declared[1]) != len(rows)):
        raise ValueError(path)
    whole_brain = {name: float(value) for name, value in _GLOBAL_MEASURE.findall(text)}
    side = os.path.basename(path).partition(".")[0]
    if side == "aseg":
        return {current_name(row["StructName"]): float(row["Volume_mm3"]) for row in rows}, whole_brain
    regions = {
        f"{side}_{current_name(row['StructName'])}_{measure}": float(row[_FIELDS[measure]])
        for measure in _FIELDS
        if measure in measures
        for row in rows
    }
    return regions, {f"{side}_{k}" if k in _PER_HEMISPHERE else k: value for k, value in whole_brain.items()}
