"""FreeSurfer's stats files as one table, and the choice among its longitudinal stream's folders."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import BadFile, refuse_files, why_unreadable
from nipype_confound.io.tables.cells import count
from nipype_confound.io.tables.table import Table
from nipype_confound.options.table import FeatureOptions

_MARK = ".long."


def _chosen_runs(folders: Sequence[str]) -> tuple[list[bool], str]:
    """Which of the folders to use, and a note if that is not all of them.

    The streams are never mixed. The ``.long.`` runs are used, unless most time points lack one.
    """
    runs = [folder.partition(_MARK) for folder in dict.fromkeys(folders) if _MARK in folder]
    if not runs:
        return [True] * len(folders), ""
    finished, bases = {visit for visit, _, _ in runs}, {base for _, _, base in runs}
    lacking = [f for f in dict.fromkeys(folders) if _MARK not in f and f not in finished and f not in bases]
    if len(lacking) > len(finished):
        return [_MARK not in folder and folder not in bases - finished for folder in folders], (
            f"{len(lacking):,} time points have no .long. run, so the cross-sectional runs are used, "
            f"and not the {count(len(runs), '.long. run')} or the base templates."
        )
    note = f"the {count(len(runs), '.long. run')} are used, and no cross-sectional run or base template."
    return [_MARK in folder for folder in folders], note + (
        f" There is no .long. run of {listing(lacking)}." if lacking else ""
    )


def one_stream(table: Table) -> Table:
    """Keep one of FreeSurfer's longitudinal streams in a table, with each time point under its own name."""
    name = table.id_columns[0]
    folders = table.column(name).text
    is_used, note = _chosen_runs(list(folders))
    if not note:
        return table
    parts = [folder.partition(_MARK) for folder in folders]
    renamed = {name: [visit for visit, _, _ in parts], "base_id": [base for _, _, base in parts]}
    frame = table.frame.assign(**renamed)[np.array(is_used)]
    return replace(table.changed(frame, note), extras=table.extras | {"base_id"})


def one_stream_of_files(paths: Sequence[str]) -> tuple[list[str], str]:
    """Keep one stream among files such as ``*/surf/lh.thickness.fsaverage.mgh``, and give a note."""
    split = [PurePath(path).parts for path in paths]
    depths = {i - len(parts) for parts in split for i, part in enumerate(parts[:-1]) if _MARK in part}
    if len(depths) != 1 or any(len(parts) < -min(depths) for parts in split):
        return list(paths), ""
    folders = [parts[min(depths)] for parts in split]
    is_used, note = _chosen_runs(folders)
    return [path for path, used in zip(paths, is_used, strict=True) if used], note


_FIELDS = {"thickness": "ThickAvg", "area": "SurfArea", "volume": "GrayVol", "meancurv": "MeanCurv"}
_DEFAULT_MEASURES = ("thickness", "aseg")
_GLOBAL_MEASURE = re.compile(r"^# Measure [^,]+, ([\w-]+).*, *([-\d.]+), *\S+\s*$", re.MULTILINE)
_PER_HEMISPHERE = ("NumVert", "WhiteSurfArea", "MeanThickness")
_OWN_NAMES = ("aseg", "wmparc", "brainvol", "lh.", "rh.")
_WHOLE_BRAIN = re.compile(
    r"""([lr]h_?)?
    ( (e|s|sb)?TIV | e?ICV | (Estimated|Segmented)?[ _.]?(Total)?[ _.]?Intra[-_.]?Cranial[ _.]?(Vol(ume)?)?
    | (Brain(Seg)?|Sup(ra|er)Tentorial|Mask)Vol.* | (Total|SubCort)GrayVol | VentricleChoroidVol
    | CortexVol | (Cerebral|Cortical)WhiteMatterVol | SurfaceHoles
    | (?<=h_)(MeanThickness|WhiteSurfArea|NumVert).*
    )
    (_(thickness|area|volume|meancurv) | [._]([xy]|\d+))?  # as aparcstats2table, or a join, may add
    """,
    re.IGNORECASE | re.VERBOSE,
)
FORM = "recon-all's files"

_Values = dict[str, float]


def is_whole_brain(name: str) -> bool:
    """Tell head size and the other whole-brain measures from regions, in any version of FreeSurfer.

    Parameters
    ----------
    name : str
        Of a column, as ``*stats2table``, SynthSeg or SAMSEG writes it.

    Returns
    -------
    bool

    Examples
    --------
    >>> [is_whole_brain(name) for name in ("IntraCranialVol", "sTIV", "Left-Hippocampus_to_eTIV")]
    [True, True, False]
    """
    return bool(_WHOLE_BRAIN.fullmatch(name))


def current_name(name: str) -> str:
    """Return a region's name in FreeSurfer 7, given its name in version 6 or 7."""
    return name.replace("Thalamus-Proper", "Thalamus").replace("G&S_", "G_and_S_").replace("&", "_and_")


def find_stats(folder: str, options: FeatureOptions) -> list[str]:
    """List the stats files in a SUBJECTS_DIR that the options call for."""
    if not os.path.isdir(folder):
        raise InputError(f"{folder}: no such folder.")
    names = _file_names(options)
    found = [
        path for name in names for path in glob.glob(os.path.join(glob.escape(folder), "*", "stats", name))
    ]
    absent = sorted(set(names) - {os.path.basename(path) for path in found})
    if absent:
        held = sorted({path.name for path in Path(folder).glob("*/stats/*.stats")})
        advice = (
            f"It has {listing(held, 20)}. Choose with --parcellation and --measures, or with --features."
            if held
            else "Give the SUBJECTS_DIR itself."
        )
        raise InputError(f"{folder} has no <subject>/stats/{absent[0]}. {advice}")
    return sorted(path for path in found if not Path(path).parents[1].name.startswith("fsaverage"))


def read_stats(paths: Sequence[str], options: FeatureOptions) -> Table:
    """Read every one of some stats files into one table.

    Parameters
    ----------
    paths : sequence of str
        Files of volumes, such as ``aseg.stats`` and ``wmparc.stats``, or of any cortical parcellation.
    options : FeatureOptions
        `measures` chooses the columns. The regions of `parcellation` keep their plain names, and another
        kind of file that repeats a name gets a prefix, as in ``aparc.DKTatlas_lh_insula_thickness``.

    Returns
    -------
    Table
        One row for each subject's folder. Whole-brain measures, such as eTIV, are its extras.
    """
    paths, usual = list(dict.fromkeys(paths)), ("aseg", options.parcellation)
    paths.sort(key=lambda path: (_kind(path) not in usual, os.path.basename(path)))
    folders = _subject_folders(paths)
    is_used, _ = _chosen_runs([folder.name for folder in folders])
    # The row of an unused run only shows `one_stream` that the folder is there.
    whole_brain: dict[Path, _Values] = {folder: {} for folder in folders}
    regions: dict[str, dict[Path, _Values]] = defaultdict(lambda: defaultdict(dict))
    problems = {}
    for path, folder in compress(zip(paths, folders, strict=True), is_used):
        try:
            own, whole = _parse(path, options)
        except BadFile as error:
            problems[path] = error.reason
            continue
        if own.keys() & regions[_kind(path)][folder]:
            problems[path] = f"is the second such file of {folder.name}. Leave one out"
        regions[_kind(path)][folder] |= own
        known = whole_brain[folder]
        whole_brain[folder] = known | whole if _kind(path) in usual else whole | known
    refuse_files(problems)
    parts = [pd.DataFrame({"participant_id": [folder.name for folder in whole_brain]})]
    for kind, rows in regions.items():
        part = pd.DataFrame([rows[folder] for folder in whole_brain])
        is_taken = any(part.columns.isin(earlier.columns).any() for earlier in parts)
        parts.append(part.add_prefix(f"{kind}_") if is_taken else part)
    extras = pd.DataFrame(list(whole_brain.values()))
    frame = pd.concat([*parts, extras], axis=1)
    return Table("the FreeSurfer stats", frame, ("participant_id",), extras=frozenset(extras), form=FORM)


def _subject_folders(paths: Sequence[str]) -> list[Path]:
    """The folder above ``stats``, or a file's own where each subject's files were copied into one."""
    parents = [Path(path).parent for path in paths]
    is_shared = len({parent.name for parent in parents}) == 1 < len(set(parents))
    return [parent.parent if is_shared or parent.name == "stats" else parent for parent in parents]


def _kind(path: str) -> str:
    """A file's name without its hemisphere, such as 'aparc.a2009s'."""
    return re.sub(r"^[lr]h\.|\.stats$", "", os.path.basename(path))


def _file_names(options: FeatureOptions) -> list[str]:
    measures = set(options.measures or _DEFAULT_MEASURES)
    cortical = (
        [f"{side}.{options.parcellation}.stats" for side in ("lh", "rh")] if measures - {"aseg"} else []
    )
    return ["aseg.stats", *cortical] if "aseg" in measures else cortical


def _parse(path: str, options: FeatureOptions) -> tuple[_Values, _Values]:
    """The regional and the whole-brain values in one file."""
    name = os.path.basename(path)
    if "sub-" in name or not (Path(path).parent.name == "stats" or name.startswith(_OWN_NAMES)):
        raise BadFile(path, "has been renamed. Keep FreeSurfer's names, in a folder for each subject")
    try:
        text = Path(path).read_text(encoding="utf-8")
        whole_brain = {own: float(value) for own, value in _GLOBAL_MEASURE.findall(text)}
        if name == "brainvol.stats" and whole_brain:
            return {}, whole_brain
        regions = _regions(path, _rows(text), options)
    except BadFile:
        raise
    except (OSError, KeyError, ValueError):
        reason = "cut short, or not FreeSurfer's stats of regions' volumes or of a cortical parcellation"
        raise BadFile(path, why_unreadable(path) or reason) from None
    whole_brain |= {own: regions.pop(own) for own in list(regions) if is_whole_brain(own)}
    return regions, {f"{name[:2]}_{k}" if k in _PER_HEMISPHERE else k: v for k, v in whole_brain.items()}


def _rows(text: str) -> list[dict[str, str]]:
    _, _, body = text.partition("# ColHeaders")
    header, *lines = (line.split() for line in body.splitlines() if line.strip())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    declared = re.search(r"^# NRows (\d+)", text, re.MULTILINE)
    if not rows or (declared and int(declared[1]) != len(rows)):
        raise ValueError("cut short")
    return rows


def _regions(path: str, rows: list[dict[str, str]], options: FeatureOptions) -> _Values:
    """The values that the options ask of a file, of which there must be some."""
    measures, side = options.measures or _DEFAULT_MEASURES, os.path.basename(path).partition(".")[0]
    if "Volume_mm3" in rows[0]:
        if "aseg" not in measures:
            raise BadFile(path, "holds volumes that --measures leaves out. Add aseg, or leave the file out")
        prefix = f"{side}_" if side in ("lh", "rh") else ""
        return {prefix + current_name(row["StructName"]): float(row["Volume_mm3"]) for row in rows}
    if side not in ("lh", "rh") or not rows[0].keys() & set(_FIELDS.values()):
        raise BadFile(path, "holds neither regions' volumes nor one hemisphere's parcellation. Leave it out")
    if not _FIELDS.keys() & set(measures):
        raise BadFile(path, "is cortical, which --measures leaves out. Add thickness, or leave the file out")
    if not options.freesurfer and options.parcellation not in (FeatureOptions.parcellation, _kind(path)):
        raise BadFile(path, "is not of the --parcellation. Leave out the file, or the option to use them all")
    return {
        f"{side}_{current_name(row['StructName'])}_{measure}": float(row[_FIELDS[measure]])
        for measure in _FIELDS
        if measure in measures
        for row in rows
    }
