"""The kinds of source, and the steps that all go through: found, joined to the participants, and read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nipype_confound.data.cohort import is_among
from nipype_confound.errors import InputError
from nipype_confound.io.participants.joining import Joined, join_nothing
from nipype_confound.io.sources.base import (
    LoadedFeatures,
    Source,
    SourceRequest,
    StreamedImages,
    participants_table,
)
from nipype_confound.io.sources.blocks import NamedValues
from nipype_confound.io.sources.edges import MatrixSource
from nipype_confound.io.sources.images import ImageSource
from nipype_confound.io.sources.tables import TableSource
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.expressions import names_in
from nipype_confound.options.base import Need, refuse_idle

SOURCES: list[type[Source]] = [TableSource, MatrixSource, ImageSource]
"""In the order of their blocks. The later ones choose their files first, so add a new format at the end."""
_MET_BY_SOURCES = (Need.TABLES, Need.STATS, Need.SCANS, Need.IMAGES, Need.ATLAS, Need.MATRICES, Need.SHEETS)


@dataclass(frozen=True, eq=False)
class Sources:
    """All the sources of features that the user named.

    Examples
    --------
    >>> import pandas as pd
    >>> from nipype_confound.options.table import FeatureOptions, ParticipantOptions
    >>> table = pd.DataFrame({"participant_id": ["sub-1", "sub-2"], "insula": [2.5, 2.7]})
    >>> sources = Sources.find(SourceRequest(ParticipantOptions(), FeatureOptions(features=(table,))))
    >>> [(name, space, values)], _ = sources.load(sources.join())
    >>> name, space.labels.tolist(), values.shape
    ('features', ['insula'], (2, 1))
    """

    request: SourceRequest
    members: Sequence[Source]

    @classmethod
    def find(cls, request: SourceRequest, need_features: bool = True) -> Self:
        """Find the sources, and refuse options that none of them reads."""
        left = replace(request)
        found = [kind.find(left) for kind in reversed(SOURCES)]
        members = [source for own in reversed(found) for source in own]
        if need_features and not members:
            raise InputError(
                "Give the brain measures with --features, --images, --freesurfer, --matrices or --timeseries."
            )
        met = {need: any(need in source.meets for source in members) for need in _MET_BY_SOURCES}
        met[Need.TIMESERIES] = bool(request.features.timeseries)
        refuse_idle([request.features, request.masking], met)
        return cls(request, members)

    def join(self) -> Joined:
        """Return the participants who satisfy ``--query``, lack no needed value and are in every source."""
        people, needed = self.request.participants, self.request.needed
        extra = {name: source for source in reversed(self.members) for name in source.extra_columns}
        late_query = people.query if extra.keys() & _names(people.query) else None
        first = replace(people, query=None) if late_query else people
        at_hand = [name for name in needed if not extra.keys() & _names(name)]
        joined = None
        for source in self.members:
            joined = source.join(joined, first, at_hand)
        joined = joined or join_nothing(participants_table(people, needed, ()), people, needed)
        roster, wanted = joined.roster, set().union(*map(_names, (*needed, people.selections)))
        for name, source in extra.items():
            if not roster.has(name) and (name in wanted or people.target is not None):
                source.add_column(name, roster, name in wanted)
        if late_query:
            roster.select(late_query)
        roster.drop_missing(needed)
        return joined

    def load(self, joined: Joined) -> tuple[list[NamedValues], StreamedImages | None]:
        """Read the features, and leave out of the roster those who are not whole in every source.

        Returns
        -------
        blocks : list of (str, FeatureSpace, ndarray)
            Each block's name, space and values, with a row for each participant who is left.
        images : StreamedImages or None
            Those that are not read yet.
        """
        roster = joined.roster
        loaded = [
            (name, features, roster.ids)
            for source in self.members
            for name, features in source.load(joined, self.request.for_training)
        ]
        blocks, images = [], None
        for name, features, ids in loaded:
            kept = np.flatnonzero(is_among(ids, roster.ids))
            if isinstance(features, LoadedFeatures):
                values = features.values if len(kept) == len(ids) else features.values[kept]
                blocks.append((name, features.space, values))
            else:
                images = features.take(kept.tolist())
        return blocks, images

    def files(self, joined: Joined) -> list[str]:
        """Return the files that the participants' features come from."""
        return [path for source in self.members for path in source.files(joined.roster)]


def _names(expression: str | None) -> set[str]:
    return set(map(fold, names_in(expression or "")))
