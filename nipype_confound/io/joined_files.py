"""Several features files as the blocks of one."""

import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.blocks import arranged, named_parts
from nipype_confound.io.subjects import match_subjects
from nipype_confound.io.tables.cells import count, quoted
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile, creating_features

_BATCH_BYTES = 2**25


def join_files(path: netcdf.StrPath, sources: Sequence[tuple[str, str]], blocks: Sequence[str] = ()) -> str:
    """Join named files, for the subjects who are in all of them and under the first one's IDs."""
    whole = [FeatureFile(source) for _, source in sources]
    if adjusted := [file.path for file in whole if file.is_adjusted]:
        raise InputError(
            f"{adjusted[0]} is adjusted. Join the features first, and then adjust the joined file."
        )
    found = [_own_ids(whole[0], file) for file in whole]
    subjects = [subject for subject in whole[0].subjects if all(subject in own for own in found)]
    if not subjects:
        raise InputError(f"No subject is in all of {listing(file.path for file in whole)}.")
    files = [
        FeatureFile(f.path, np.array([own[s] for s in subjects], object))
        for f, own in zip(whole, found, strict=True)
    ]
    notes = [note for file in files for note in file.notes]
    for (name, _), before, after in zip(sources, whole, files, strict=True):
        if lost := sorted(set(before.subjects) - set(after.subjects)):
            notes.append(
                f"Left out {count(len(lost), 'subject')} of '{name}' that another lacks: {listing(lost)}."
            )
    space, order = arranged(
        named_parts((name, file.space) for (name, _), file in zip(sources, files, strict=True)), blocks
    )
    rows: Iterator[Array] = (
        np.concatenate(parts)[order].astype(space.dtype)
        for parts in zip(*(file.rows() for file in files), strict=True)
    )
    batch = max(1, _BATCH_BYTES // (4 * len(order)))
    with creating_features(path, subjects, space, space.dtype, notes) as array:
        for start in range(0, len(subjects), batch):
            array[start : start + batch] = np.stack(list(itertools.islice(rows, batch)))
    return os.path.abspath(path)


def _own_ids(first: FeatureFile, file: FeatureFile) -> dict[str, str]:
    """What a file calls each of the first file's subjects. Either may hold the other's IDs in its own."""
    ours, theirs = list(first.subjects), list(file.subjects)
    pairs = [
        pair for pair in zip(match_subjects(ours, theirs, str(file.path)), theirs, strict=True) if pair[0]
    ]
    pairs = pairs or list(zip(ours, match_subjects(theirs, ours, str(first.path)), strict=True))  # type: ignore[arg-type]
    found: dict[str, str] = {}
    for subject, own in pairs:
        if subject and own and found.setdefault(subject, own) != own:
            raise InputError(
                f"{file.path} has both {listing(quoted([found[subject], own]))} for '{subject}'. Keep one."
            )
    return found
