"""FreeSurfer's stats files as one table, and the choice among its longitudinal stream's folders.

- ``--freesurfer`` reads ``aseg.stats`` and ``?h.aparc.stats``, with version 7's names, into columns such as
  ``lh_insula_thickness``. Of FastSurfer it reads ``?h.aparc.DKTatlas.mapped.stats``, or ``aseg+DKT.stats``
  alone. Other stats files can be given to ``--features``.
- Whole-brain values such as ``eTIV`` can be confounds, and are features only through ``--columns``. In tables
  from ``aparcstats2table`` they are features, unless ``--regions-only`` is given.
- Of the longitudinal stream, the ``.long.`` folders are used under their time points' names. If most time
  points have none, the cross-sectional folders are used instead.
"""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import BadFile, refuse_files, text_of, why_unreadable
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
_VOLUME_MEASURE = re.compile(r"^# Measure ([^,]+), *([-\d.]+), *mm\^3\s*$", re.MULTILINE)
_OWN_NAME = re.compile(
    r"(?:(.+?)[._-])??((?:[lr]h\.|aseg|wmparc|brainvol|samseg|sbtiv|hipposubfields|amygdalar|brainstem|thalamic).*)"
)
"""FreeSurfer's name for a file, after any ID."""
_SIDE = re.compile(r"(?<![^.])([lr]h)\.")
_SEGMENTATIONS = ("aseg", "aseg+DKT", "aseg+DKT.VINN")
"""FastSurfer writes only the later ones when it makes no surfaces."""
_FASTSURFER_ATLAS = "aparc.DKTatlas.mapped"
_SUBREGION_COLUMNS = "Index SegId NVoxels Volume_mm3 StructName"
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
    """List the stats files that the options call for, in a SUBJECTS_DIR of FreeSurfer or FastSurfer."""
    if not os.path.isdir(folder):
        raise InputError(f"{folder}: no such folder.")
    paths = glob.glob(os.path.join(glob.escape(folder), "*", "stats", "*.stats"))
    paths = sorted(path for path in paths if not Path(path).parents[1].name.startswith("fsaverage"))
    held = Counter(map(os.path.basename, paths))

    def usual(kinds: Sequence[str], prefix: str) -> str:
        """The first kind that is not far rarer than another."""
        sizes = {kind: held[f"{prefix}{kind}.stats"] for kind in kinds}
        return next(kind for kind, size in sizes.items() if 2 * size >= max(sizes.values()))

    measures, segmentation = set(options.measures or _DEFAULT_MEASURES), usual(_SEGMENTATIONS, "")
    is_default = not options.measures and options.parcellation == FeatureOptions.parcellation
    names = [f"{segmentation}.stats"] if "aseg" in measures else []
    if measures - {"aseg"} and not (is_default and segmentation != "aseg"):
        names += [f"{side}.{usual(_parcellations(options), 'lh.')}.stats" for side in ("lh", "rh")]
    if absent := [name for name in names if name not in held]:
        raise InputError(f"{folder} has no <subject>/stats/{absent[0]}. {_instead(absent[0], sorted(held))}")
    return [path for path in paths if os.path.basename(path) in names]


def _parcellations(options: FeatureOptions) -> list[str]:
    """The one asked for, and FastSurfer's in its place."""
    is_default = options.parcellation == FeatureOptions.parcellation
    return [options.parcellation, _FASTSURFER_ATLAS if is_default else f"{options.parcellation}.mapped"]


def _instead(absent: str, held: Sequence[str]) -> str:
    """What can be read from a folder that lacks a kind of file."""
    if not held:
        return "Give the SUBJECTS_DIR itself."
    kinds = [_kind(name) for name in held if name.startswith("lh.") and f"r{name[1:]}" in held]
    parcellations = [kind for kind in kinds if kind != "curv" and not kind.endswith("w-g.pct")]
    if parcellations and _SIDE.match(absent):
        return f"Choose --parcellation among those that it has: {listing(parcellations, 20)}."
    if parcellations:
        return "Pass --measures thickness to read the cortex alone."
    if any(_kind(name) in _SEGMENTATIONS for name in held):
        return "It has no cortical parcellation. Pass --measures aseg to read the volumes alone."
    return f"It has {listing(held, 20)}. Name those to read with --features."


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
    paths = list(dict.fromkeys(paths))
    usual: tuple[str, ...] = ("aseg", options.parcellation)
    usual = (*usual, _FASTSURFER_ATLAS) if options.freesurfer else usual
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
    table = Table("the FreeSurfer stats", frame, ("participant_id",), extras=frozenset(extras), form=FORM)
    if options.freesurfer and regions.keys() - {"aseg", options.parcellation}:
        return replace(table, notes=(f"FastSurfer's files are read: {listing(regions)}.",))
    return table


def _subject_folders(paths: Sequence[str]) -> list[Path]:
    """The folder above ``stats``; or, of files that were copied out, their own folder or leading ID."""
    parents = [Path(path).parent for path in paths]
    is_shared = len({parent.name for parent in parents}) == 1 < len(set(parents))
    return [
        Path(subject)
        if subject
        else parent.parent
        if is_shared or parent.name in ("stats", "samseg")
        else parent
        for parent, (subject, _) in zip(parents, map(_split, paths), strict=True)
    ]


def _split(path: str) -> tuple[str, str]:
    """The ID that a file's name starts with, if it was copied out of its folder; and FreeSurfer's name."""
    folder, name = os.path.split(path)
    found = _OWN_NAME.fullmatch(name)
    is_renamed = found and found[1] and (os.path.basename(folder) != "stats" or re.search(r"\d", found[1]))
    return (found[1], found[2]) if found and is_renamed else ("", name)


def _kind(path: str) -> str:
    """A file's name without its hemisphere, such as 'aparc.a2009s'."""
    return _SIDE.sub("", _split(path)[1]).removesuffix(".stats")


def _parse(path: str, options: FeatureOptions) -> tuple[_Values, _Values]:
    """The regional and the whole-brain values in one file."""
    _, name = _split(path)
    if "sub-" in name or not (Path(path).parent.name == "stats" or _OWN_NAME.fullmatch(name)):
        raise BadFile(
            path, "has been renamed. Keep FreeSurfer's name, after the ID or in the subject's folder"
        )
    try:
        text = text_of(Path(path))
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
    """SAMSEG writes only comments, and the segmentations of subregions write no header."""
    if "# ColHeaders" not in text and (volumes := _VOLUME_MEASURE.findall(text)):
        return [{"StructName": name, "Volume_mm3": volume} for name, volume in volumes]
    body = text.partition("# ColHeaders")[2] or f"{_SUBREGION_COLUMNS}\n{text}"
    header, *lines = (line.split() for line in body.splitlines() if line.strip() and line[0] != "#")
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    declared = re.search(r"^# NRows (\d+)", text, re.MULTILINE)
    if not rows or (declared and int(declared[1]) != len(rows)):
        raise ValueError("cut short")
    return rows


def _regions(path: str, rows: list[dict[str, str]], options: FeatureOptions) -> _Values:
    """The values that the options ask of a file, of which there must be some."""
    measures, side = options.measures or _DEFAULT_MEASURES, "".join(_SIDE.findall(_split(path)[1])[:1])
    if "Volume_mm3" in rows[0]:
        if "aseg" not in measures:
            raise BadFile(path, "holds volumes that --measures leaves out. Add aseg, or leave the file out")
        prefix = f"{side}_" if side else ""
        return {prefix + current_name(row["StructName"]): float(row["Volume_mm3"]) for row in rows}
    if side and "Mean" in rows[0]:  # of a surface map, such as the contrast of white and grey matter
        return {
            f"{side}_{current_name(row['StructName'])}_{_kind(path)}": float(row["Mean"])
            for row in rows
            if row["StructName"].casefold() not in ("unknown", "corpuscallosum", "medial_wall")
        }
    if not side or not rows[0].keys() & set(_FIELDS.values()):
        raise BadFile(path, "holds neither regions' volumes nor one hemisphere's parcellation. Leave it out")
    if not _FIELDS.keys() & set(measures):
        raise BadFile(path, "is cortical, which --measures leaves out. Add thickness, or leave the file out")
    if options.parcellation != FeatureOptions.parcellation and _kind(path) not in _parcellations(options):
        raise BadFile(path, "is not of the --parcellation. Leave out the file, or the option to use them all")
    return {
        f"{side}_{current_name(row['StructName'])}_{measure}": float(row[_FIELDS[measure]])
        for measure in _FIELDS
        if measure in measures
        for row in rows
    }
