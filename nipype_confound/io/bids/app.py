"""The two levels of the BIDS App, as far as their inputs go."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nipype_confound.errors import InputError, listing
from nipype_confound.io.bids import xcpd
from nipype_confound.io.bids.files import BidsFile, find_images
from nipype_confound.io.bids.tables import participants_table
from nipype_confound.io.images.masking import Sampler
from nipype_confound.io.images.reader import common_layout
from nipype_confound.io.images.scans import find_scans
from nipype_confound.io.images.shards import keep_scans
from nipype_confound.io.matrices.cohort import read_edges
from nipype_confound.io.matrices.sources import matrix_sources
from nipype_confound.options.table import (
    LISTED_AS_SOURCES,
    BidsOptions,
    FeatureOptions,
    MaskOptions,
    ParticipantOptions,
)
from nipype_confound.store.netcdf import StrPath


def bids_options(
    derivatives: StrPath, out_dir: StrPath | None, selection: BidsOptions, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The group level's keywords for `run_analysis`: those `given`, with the files and the participants."""
    root, options = Path(os.path.abspath(derivatives)), ParticipantOptions.pick(given)
    if selection.raw and options.participants is not None:
        raise InputError("--raw is where to find the participants, so give it or --participants, not both.")
    if named := [name for name in LISTED_AS_SOURCES if given.get(name)]:
        raise InputError(
            f"The files are found in the derivative, so --{named[0]} would be unused. Use `run`."
        )
    option, files = xcpd.find_connectivity(root, selection, given)
    option, files = (option, files) if files else ("images", find_images(str(root), selection))
    if not (options.repeated_scans or options.groups == "participant_id" or options.query):
        _refuse_several_sessions(files)
    found: dict[str, Any] = {option: [file.path for file in files]}
    if option != "images":
        found |= {"regions": given.get("regions") or xcpd.atlas_files(root, files[0])}
        found |= {"atlas": None} if xcpd.atlas_label(given) else {}
    if options.participants is None:
        found["participants"] = participants_table(root, files, selection, options)
    if option == "images" and out_dir is not None and any(Path(out_dir).glob("sub-*/*.shard")):
        found["extracted"] = os.path.abspath(out_dir)
    return {**given, **found}


def check_connectivity(derivatives: StrPath, selection: BidsOptions, given: Mapping[str, Any]) -> int:
    """Read the selected subjects' matrices or time series, and count their scans. None need extracting."""
    option, files = xcpd.find_connectivity(Path(os.path.abspath(derivatives)), selection, given)
    if not files:
        return 0
    options = FeatureOptions.pick(
        {**given, "matrices": (), "timeseries": (), option: [file.path for file in files]}
    )
    (source,) = matrix_sources(options)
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
