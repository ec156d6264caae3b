"""The two levels of the BIDS App, as far as their inputs go."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nipype_confound.errors import InputError, listing
from nipype_confound.io.bids.files import BidsFile, find_images
from nipype_confound.io.bids.tables import participants_table
from nipype_confound.io.images.masking import Sampler
from nipype_confound.io.images.reader import common_layout
from nipype_confound.io.images.scans import find_scans
from nipype_confound.io.images.shards import keep_scans
from nipype_confound.options.inputs import BidsOptions, MaskOptions, ParticipantOptions
from nipype_confound.store.netcdf import StrPath


def bids_options(
    derivatives: StrPath, out_dir: StrPath | None, selection: BidsOptions, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The group level's keywords for `run_analysis`: those `given`, with images and participants."""
    root, options = Path(os.path.abspath(derivatives)), ParticipantOptions.pick(given)
    files = find_images(str(root), selection)
    if not (options.repeated_scans or options.groups == "participant_id" or options.query):
        _refuse_several_sessions(files)
    found: dict[str, Any] = {"images": [file.path for file in files]}
    if options.participants is None:
        found["participants"] = participants_table(root, files, selection, options)
    if out_dir is not None and any(Path(out_dir).glob("sub-*/*.shard")):
        found["extracted"] = os.path.abspath(out_dir)
    return {**given, **found}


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
