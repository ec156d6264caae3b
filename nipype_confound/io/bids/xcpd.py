"""Connectivity in a derivative of XCP-D, or one that names its files alike."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype_confound.errors import InputError
from nipype_confound.io.bids.files import BidsFile, find_files, find_images, one_kind
from nipype_confound.io.matrices.regions import described, read_regions
from nipype_confound.io.matrices.text import read_block
from nipype_confound.options.table import BidsOptions

_SUFFIXES = {"matrices": ("relmat", "conmat"), "timeseries": ("timeseries",)}
"""By the option that takes the files. ``conmat`` is the older name."""


def find_connectivity(
    root: Path, selection: BidsOptions, given: Mapping[str, Any]
) -> tuple[str, list[BidsFile]]:
    """The option that takes the files, and the files. There are none if the selection is of images."""
    is_partial = given.get("connectivity", "correlation") != "correlation"
    option = "timeseries" if is_partial or selection.suffix == "timeseries" else "matrices"
    if selection.label or selection.suffix not in (None, *_SUFFIXES[option]):
        return option, []
    files = find_files(str(root), replace(selection, datatype="func"), r"tsv")
    files = [
        file for file in files if (kind := dict(file.kind))["suffix"] in _SUFFIXES[option] and "seg" in kind
    ]
    is_asked = is_partial or selection.suffix or selection.task or selection.seg or atlas_label(given)
    hints = selection.datatype != "anat" or any(
        given.get(name) for name in ("mask", "mask_threshold", "fwhm")
    )
    if not files or (hints and not is_asked and _selects_images(root, selection)):
        return option, []
    if label := atlas_label(given):
        selection = replace(selection, seg=label)
    if selection.desc is None and any("desc" not in dict(file.kind) for file in files):
        selection = replace(selection, desc="none")  # desc-26volumes is a matrix of a part of the scan
    return option, one_kind(
        files, selection, str(root), noun="matrix", of_runs=("run", "dir"), alike=("task", "seg")
    )


def _selects_images(root: Path, selection: BidsOptions) -> bool:
    try:
        return bool(find_images(str(root), selection))
    except InputError:
        return False


def atlas_label(given: Mapping[str, Any]) -> str | None:
    """``--atlas`` names a file for images, and may be a label for matrices."""
    atlas = str(given.get("atlas") or "")
    return atlas if re.fullmatch(r"[^\W_]+", atlas) else None


def atlas_files(root: Path, file: BidsFile) -> list[str]:
    """The table and the volume that the derivative has of a matrix's atlas, if they describe its regions."""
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
            if regions := read_block(file.path).columns:
                described({"regions": regions, "named": True}, read_regions(files))
                return files
    return []
