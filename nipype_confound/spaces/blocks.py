"""Features of several kinds or sources, end to end. Each block gets a kernel of its own."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.spaces.base import FeatureSpace

MOST_BLOCKS = 8
COORDINATE = "feature_block"


@dataclass(frozen=True, eq=False)
class BlockSpace(FeatureSpace):
    """The labels are ``block:label``. Ask each of the `parts` whether it bounds its test values."""

    kind, noun = "blocks", "features"

    blocks: Mapping[str, FeatureSpace] = field(default_factory=dict)

    @classmethod
    def of(cls, blocks: Mapping[str, FeatureSpace]) -> FeatureSpace:
        """The blocks as one space. A single block is that space itself."""
        if len(blocks) == 1:
            return next(iter(blocks.values()))
        check_names(blocks)
        labels = [f"{name}:{label}" for name, part in blocks.items() for label in part.labels.tolist()]
        return cls(np.array(labels, object), blocks=dict(blocks))

    def parts(self) -> dict[str, FeatureSpace]:
        return dict(self.blocks)

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(view for part in self.blocks.values() for view in part.views))

    @property
    def dtype(self) -> type:
        """The narrowest, so that a small table does not double the size of the voxels beside it."""
        return min((part.dtype for part in self.blocks.values()), key=lambda dtype: np.dtype(dtype).itemsize)

    @property
    def names(self) -> Array:
        """Those of the blocks that have names, so there may be fewer than there are features."""
        return np.concatenate([part.names for part in self.blocks.values()])

    def description(self) -> str:
        *others, last = (f"{part.description()} in the block '{name}'" for name, part in self.blocks.items())
        return f"{', '.join(others)} and {last}"

    def coordinates(self) -> dict[str, Array]:
        """Each feature's ``feature_block``, and the blocks' own, which are NaN or empty in the others."""
        sizes = [len(part.labels) for part in self.blocks.values()]
        own = [part.coordinates() for part in self.blocks.values()]
        names = dict.fromkeys(name for coordinates in own for name in coordinates)
        joined = {name: end_to_end([each.get(name) for each in own], sizes) for name in names}
        return joined | {COORDINATE: np.repeat(np.array(list(self.blocks), object), sizes)}

    def map_tables(self, columns: Mapping[str, Array]) -> dict[str, pd.DataFrame]:
        return {
            _in_file_name(name) + ending: table
            for name, part, own in self.placed_parts()
            for ending, table in part.map_tables({key: each[own] for key, each in columns.items()}).items()
        }

    def map_matrices(self, values: Array) -> dict[str, pd.DataFrame]:
        return {
            _in_file_name(name) + ending: table
            for name, part, columns in self.placed_parts()
            for ending, table in part.map_matrices(values[columns]).items()
        }

    def map_images(self, values: Array, elsewhere: float = 0) -> dict[tuple[str, str], Any]:
        return _by_block(
            {name: part.map_images(values[columns], elsewhere) for name, part, columns in self.placed_parts()}
        )

    def mask_images(self) -> dict[tuple[str, str], Any]:
        return _by_block({name: part.mask_images() for name, part in self.blocks.items()})


def check_names(names: Collection[str]) -> None:
    """Refuse too many blocks, and names that would give two blocks' maps the same file."""
    if len(names) > MOST_BLOCKS:
        raise InputError(
            f"There are {len(names)} blocks of features ({listing(names, 12)}), and at most {MOST_BLOCKS} "
            "can each have a kernel. Put some of them together, or leave some out."
        )
    files = [_in_file_name(name).casefold() for name in names]
    if alike := [f"'{name}'" for name, file in zip(names, files, strict=True) if files.count(file) > 1]:
        raise InputError(f"The blocks {listing(alike)} have the same name, or nearly. Rename one.")


def end_to_end(pieces: Sequence[Array | None], sizes: Sequence[int]) -> Array:
    """One coordinate of several blocks, some of which may lack it."""
    is_numeric = all(piece is None or np.asarray(piece).dtype.kind in "biuf" for piece in pieces)
    blank: Any = np.nan if is_numeric else ""
    filled = [
        np.full(size, blank, float if is_numeric else object) if piece is None else piece
        for piece, size in zip(pieces, sizes, strict=True)
    ]
    return np.concatenate(filled, dtype=None if is_numeric else object)


def _by_block(images: Mapping[str, Mapping[tuple[str, str], Any]]) -> dict[tuple[str, str], Any]:
    return {
        (side, _in_file_name(name) + ending): image
        for name, own in images.items()
        for (side, ending), image in own.items()
    }


def _in_file_name(name: str) -> str:
    return "_block-" + re.sub(r"[^\w-]+", "-", name)[:60]
