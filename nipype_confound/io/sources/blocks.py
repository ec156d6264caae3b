"""Blocks of features: putting several sources side by side, and regrouping them as ``--blocks`` asks.

- All the tables of ``--features`` are one block. Each other source is one, and so is each array of a Dataset
  or a netCDF file. In results, a feature is labelled ``block:name``, and has a ``feature_block``.
- Under ``--blocks``, a feature goes to the first pattern that fits it, ignoring case, and the rest stay in
  their source's block. Edges are named like ``LH_Vis_1 -- RH_Default_3``. Only tables can share a block.
"""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import BlockSpace, FeatureSpace, TableSpace, check_names, end_to_end
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.ids import match_subjects
from nipype_confound.io.tables.cells import count, quoted
from nipype_confound.options.base import nearest
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile, creating_features

NamedValues = tuple[str, FeatureSpace, Array]
"""A source's name, its space, and its subject x feature values."""
Piece = tuple[str, Array]
"""A source's name, and the positions of some of its features."""


def patterns_of(blocks: Sequence[str]) -> list[tuple[str, str]]:
    """Split each ``NAME=PATTERN`` of ``--blocks`` in two, refusing any other form.

    >>> patterns_of(["cortex=*_thickness", "deep=Left-*", "deep=Right-*"])[1]
    ('deep', 'Left-*')
    """
    parsed = [block.partition("=") for block in blocks]
    for block, (name, _, pattern) in zip(blocks, parsed, strict=True):
        if not (re.fullmatch(r"[\w-]+", name) and pattern):
            raise InputError(
                f"--blocks: '{block}' must be NAME=PATTERN, such as 'cortex=*_thickness', with a name of "
                "letters, digits, '-' and '_'."
            )
    return [(name, pattern) for name, _, pattern in parsed]


def named_parts(sources: Iterable[tuple[str, FeatureSpace]]) -> dict[str, FeatureSpace]:
    """Return each source as a block under its name, or as the blocks that it has."""
    parts = [
        pair
        for name, space in sources
        for pair in (space.parts().items() if len(space.parts()) > 1 else [(name, space)])
    ]
    names = [name for name, _ in parts]
    if twice := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"Two blocks of features are both named '{twice[0]}'. Rename one.")
    return dict(parts)


def pieces_of(sources: Mapping[str, FeatureSpace], blocks: Sequence[str]) -> dict[str, list[Piece]]:
    """Deal the features out to blocks. Each goes to the first pattern that fits, or stays in its source."""
    free = {name: np.ones(len(space.labels), bool) for name, space in sources.items()}
    chosen: dict[str, dict[str, Array]] = {}
    for block, pattern in patterns_of(blocks):
        fits = {name: found for name, space in sources.items() if (found := _fitting(pattern, space)).any()}
        if not fits:
            known = [name for space in sources.values() for name in space.names[:2000]]
            advice = f"Nearest: {nearest(pattern, known)}." if known else "Voxels and vertices have no names."
            raise InputError(f"--blocks: no feature matches '{pattern}'. {advice}")
        if not any((found & free[name]).any() for name, found in fits.items()):
            raise InputError(
                f"--blocks: earlier patterns take all that '{pattern}' matches. Put it before them."
            )
        for name, found in fits.items():
            own = chosen.setdefault(block, {})
            own[name], free[name] = own.get(name, False) | (found & free[name]), free[name] & ~found
    for name, left in free.items():
        own = chosen.setdefault(name, {})
        own[name] = own.get(name, False) | left
    pieces = {
        block: [(name, np.flatnonzero(own[name])) for name in sources if name in own and own[name].any()]
        for block, own in chosen.items()
    }
    for block, own_pieces in pieces.items():
        if len(own_pieces) > 1 and not all(isinstance(sources[name], TableSpace) for name, _ in own_pieces):
            raise InputError(
                f"--blocks: '{block}' would mix the sources {listing(name for name, _ in own_pieces)}, whose "
                "maps have different forms. Narrow its pattern."
            )
    pieces = {block: own_pieces for block, own_pieces in pieces.items() if own_pieces}
    check_names(pieces)
    return pieces


def arranged(sources: Mapping[str, FeatureSpace], blocks: Sequence[str] = ()) -> tuple[FeatureSpace, Array]:
    """Return the one space of several sources, and where its features are among theirs, end to end."""
    sizes = [len(space.labels) for space in sources.values()]
    starts = dict(zip(sources, np.cumsum([0, *sizes]), strict=False))
    pieces = pieces_of(sources, blocks)
    spaces = {
        block: _merged(block, [sources[name].take(columns) for name, columns in own])
        for block, own in pieces.items()
    }
    order = np.concatenate([starts[name] + columns for own in pieces.values() for name, columns in own])
    return BlockSpace.of(spaces), order


def side_by_side(tables: Sequence[NamedValues], blocks: Sequence[str] = ()) -> tuple[FeatureSpace, Array]:
    """Put several sources' features into one array, copying them at most once.

    Parameters
    ----------
    tables : sequence of (str, FeatureSpace, ndarray)
        Each source's name, space and values, for the same subjects.
    blocks : sequence of str
        The patterns of ``--blocks``.

    Returns
    -------
    space : FeatureSpace
    values : ndarray of shape (n_subjects, n_features)
    """
    if len(tables) == 1 and not blocks:
        return tables[0][1:]
    space, order = arranged(named_parts((name, own) for name, own, _ in tables), blocks)
    values: Array = np.empty((len(tables[0][2]), len(order)), space.dtype)
    for row, parts in enumerate(zip(*(own for _, _, own in tables), strict=True)):
        values[row] = np.concatenate(parts)[order]
    return space, values


def _fitting(pattern: str, space: FeatureSpace) -> Array:
    """Case is ignored, and brackets stand for themselves unless no name has them."""
    for form in (pattern.replace("[", "[[]"), pattern):
        matches = re.compile(fnmatch.translate(form), re.IGNORECASE).match
        if (found := np.array([bool(matches(name)) for name in space.names], bool)).any():
            break
    return found


def _merged(block: str, spaces: Sequence[FeatureSpace]) -> FeatureSpace:
    if len(spaces) == 1:
        return spaces[0]
    labels, sizes = (
        np.concatenate([space.labels for space in spaces]),
        [len(space.labels) for space in spaces],
    )
    if len(set(labels)) < len(labels):
        raise InputError(
            f"--blocks: '{block}' would take features of one name from two sources. Narrow its pattern."
        )
    names = dict.fromkeys(name for space in spaces for name in space.own_coordinates)
    own = {name: end_to_end([space.own_coordinates.get(name) for space in spaces], sizes) for name in names}
    return TableSpace(labels, own_coordinates=own)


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
