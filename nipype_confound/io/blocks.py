"""Blocks of features: putting several sources side by side, and regrouping them as ``--blocks`` asks."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.spaces import BlockSpace, FeatureSpace, TableSpace, check_names, end_to_end
from nipype_confound.errors import InputError, listing
from nipype_confound.options.base import nearest

NamedValues = tuple[str, FeatureSpace, Array]
"""A source's name, its space, and its subject x feature values."""
Piece = tuple[str, Array]
"""A source's name, and the positions of some of its features."""


def patterns_of(blocks: Sequence[str]) -> list[tuple[str, str]]:
    """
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
    """Each source as a block under its name, or as the blocks that it has."""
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
    """What each block is made of. A feature goes to the first pattern that fits, or stays in its source."""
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
    """The one space of several sources, and where each of its features is among theirs, laid end to end."""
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
    """The same for named sources with their subject x feature values, which are copied at most once."""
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
