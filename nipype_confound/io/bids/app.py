"""The inputs of the BIDS App's two levels: images, or connectivity and regions' measures from XCP-D.

- Grey matter is the default where files have a ``label``. CIFTI maps are used only if no other kind is left.
- XCP-D's matrices are ``*_relmat.tsv``, ``*_conmat.tsv`` or else ``.pconn.nii``. In their place, ``--suffix
  timeseries`` reads the time series, ``--seg 4S156Parcels --entities stat-reho`` the regions' ReHo,
  ``--suffix morph`` their thickness, and ``--suffix boldmap --datatype func`` images.
- The group level reuses the participant level's work if the image and the options are unchanged.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype_confound.errors import InputError, listing
from nipype_confound.io.bids.dataset import BidsFile, find_files, find_images, one_kind, participants_table
from nipype_confound.io.files import flatten
from nipype_confound.io.sources.edges import read_regions, with_regions
from nipype_confound.io.sources.image_files import common_layout
from nipype_confound.io.sources.images import keep_scans
from nipype_confound.io.sources.masking import Sampler
from nipype_confound.io.sources.matrices import by_run, find_matrices, read_edges
from nipype_confound.io.sources.matrix_files import read_matrix, read_time_series
from nipype_confound.io.sources.scans import find_scans
from nipype_confound.options.table import (
    LISTED_AS_SOURCES,
    BidsOptions,
    FeatureOptions,
    MaskOptions,
    ParticipantOptions,
)
from nipype_confound.store.netcdf import StrPath

_SUFFIXES = {
    "matrices": ("relmat", "conmat", "connectivity"),
    "timeseries": ("timeseries",),
    "features": ("bold", "morph", "reho", "alff"),
}
"""By the option that takes the files, as XCP-D's versions have named those of an atlas's regions."""
_CIFTI = {"matrices": r"pconn\.nii", "timeseries": r"ptseries\.nii"}


def _option_for(selection: BidsOptions, given: Mapping[str, Any]) -> str:
    if given.get("connectivity", "correlation") != "correlation" or selection.suffix == "timeseries":
        return "timeseries"
    is_measure = selection.suffix in _SUFFIXES["features"] or any(
        entity.startswith("stat-") and "correlation" not in entity for entity in selection.entities
    )
    has_atlas = selection.seg or _atlas_label(given) or selection.suffix == "morph"
    return "features" if is_measure and has_atlas else "matrices"


def _parcellated(root: Path, selection: BidsOptions, option: str) -> list[BidsFile]:
    """The tables of an atlas's regions or, where there are none, the CIFTI files."""
    selection = replace(selection, datatype="anat" if selection.suffix == "morph" else "func")
    tables = find_files(str(root), selection, "tsv")
    files = [file for file in tables if dict(file.kind)["suffix"] in _SUFFIXES[option]]
    files = [file for file in files if "seg" in dict(file.kind)]
    if files or option not in _CIFTI:
        return files
    return [file for file in find_files(str(root), selection, _CIFTI[option]) if "seg" in dict(file.kind)]


def find_connectivity(
    root: Path, selection: BidsOptions, given: Mapping[str, Any]
) -> tuple[str, list[BidsFile]]:
    """Return the option that takes the files, and the files: none if the selection is of images."""
    option = _option_for(selection, given)
    if selection.label or selection.suffix not in (None, *_SUFFIXES[option]):
        return option, []
    files = _parcellated(root, selection, option)
    is_asked = (
        option != "matrices" or selection.suffix or selection.task or selection.seg or _atlas_label(given)
    )
    hints = selection.datatype != "anat" or any(
        given.get(name) for name in ("mask", "mask_threshold", "fwhm")
    )
    if not files or (hints and not is_asked and _selects_images(root, selection)):
        return option, []
    if label := _atlas_label(given):
        selection = replace(selection, seg=label)
    if selection.desc is None and any("desc" not in dict(file.kind) for file in files):
        selection = replace(selection, desc="none")  # desc-26volumes is a matrix of a part of the scan
    noun = "table" if option == "features" else "matrix"
    alike = ("task", "seg", "stat", "hash")
    return option, one_kind(files, selection, str(root), noun=noun, of_runs=("run", "dir"), alike=alike)


def _selects_images(root: Path, selection: BidsOptions) -> bool:
    try:
        return bool(find_images(str(root), selection))
    except InputError:
        return False


def _atlas_label(given: Mapping[str, Any]) -> str | None:
    """``--atlas`` names a file for images, and may be a label for matrices."""
    atlas = str(given.get("atlas") or "")
    return atlas if re.fullmatch(r"[^\W_]+", atlas) else None


def atlas_files(root: Path, file: BidsFile, is_series: bool) -> list[str]:
    """Find the table and the volume of a matrix's atlas in the derivative, if they fit its regions."""
    label = dict(file.kind)["seg"]
    folders = [root, *root.glob("atlases"), *root.glob("sourcedata/atlases")]
    paths = sorted(
        str(path)
        for folder in folders
        for path in folder.glob("*_dseg.*" if folder == root else "**/*_dseg.*")
        if re.search(rf"(^|_)(atlas|seg)-{re.escape(label)}_", path.name) and os.path.isfile(path)
    )
    found = [own[0] for ending in (".tsv", ".nii.gz") if (own := [p for p in paths if p.endswith(ending)])]
    for files in (found, found[:1]):  # a small region may be lost from the resampled volume
        with suppress(
            InputError
        ):  # nobody asked for these files, and a bad matrix is refused with the others
            matrix = read_time_series(file.path, "correlation") if is_series else read_matrix(file.path)
            if matrix.regions:
                with_regions({"regions": matrix.regions, "named": True}, read_regions(files))
                return files
    return []


def bids_options(
    derivatives: StrPath, out_dir: StrPath | None, selection: BidsOptions, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the group level's keywords for `run_analysis`: those `given`, the files and the participants."""
    root, options = Path(os.path.abspath(derivatives)), ParticipantOptions.pick(given)
    if selection.raw and options.participants:
        raise InputError("--raw is where to find the participants, so give it or --participants, not both.")
    if named := [name for name in LISTED_AS_SOURCES if given.get(name)]:
        raise InputError(
            f"The files are found in the derivative, so --{named[0]} would be unused. Use `run`."
        )
    option, files = find_connectivity(root, selection, given)
    option, files = (option, files) if files else ("images", find_images(str(root), selection))
    if not (options.repeated_scans or options.groups == "participant_id" or options.query):
        _refuse_several_sessions(files)
    found: dict[str, Any] = {option: [file.path for file in files]}
    if option == "features":
        found[option] += flatten(given.get(option))
    elif option != "images":
        found |= {"regions": given.get("regions") or atlas_files(root, files[0], option == "timeseries")}
    if option != "images" and _atlas_label(given):
        found["atlas"] = None
    if not options.participants:
        found["participants"] = participants_table(root, files, selection, options)
    if option == "images" and out_dir is not None and any(Path(out_dir).glob("sub-*/*.shard")):
        found["extracted"] = os.path.abspath(out_dir)
    return {**given, **found}


def check_connectivity(derivatives: StrPath, selection: BidsOptions, given: Mapping[str, Any]) -> int:
    """Read the selected subjects' matrices or time series, and count their scans. None need extracting."""
    option, files = find_connectivity(Path(os.path.abspath(derivatives)), selection, given)
    if not files or option == "features":
        return len(by_run([file.path for file in files]))
    options = FeatureOptions.pick(
        {**given, "matrices": (), "timeseries": (), option: [file.path for file in files]}
    )
    (source,) = find_matrices(options)
    return len(read_edges(source, range(len(source.scans)), options).values)


def extract_participants(
    derivatives: StrPath, out_dir: StrPath, selection: BidsOptions, masking: MaskOptions
) -> list[Path]:
    """Check and sample the selected subjects' images into ``out_dir/sub-*/``, for the group level."""
    files = find_images(os.path.abspath(derivatives), selection)
    scans = [scan.files for scan in find_scans([file.path for file in files])]
    return keep_scans(os.path.abspath(out_dir), scans, Sampler.from_options(common_layout(scans), masking))


def _refuse_several_sessions(files: Sequence[BidsFile]) -> None:
    sessions = defaultdict(set)
    for file in files:
        sessions[file.subject].add(file.session or "none")
    for subject, own in sessions.items():
        if len(own) > 1:
            raise InputError(
                f"sub-{subject} has images of the sessions {listing(sorted(own))}. "
                "Choose one with --session, or pass --repeated-scans to use them all."
            )
