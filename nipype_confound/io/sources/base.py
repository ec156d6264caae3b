"""What a source of features is. A new format is a subclass, and an entry in `registry.SOURCES`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Reason
from nipype_confound.data.missing import LACKS_MANY, MANY, usable
from nipype_confound.data.spaces import BlockSpace, FeatureSpace, ImageSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.files import expand_all
from nipype_confound.io.participants.joining import Joined, join_further, join_scans
from nipype_confound.io.participants.merging import read_participants
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.sources.scans import Scan, scan_names
from nipype_confound.io.tables.cells import count, quoted
from nipype_confound.io.tables.expressions import columns_of
from nipype_confound.io.tables.table import Table
from nipype_confound.options.base import Need
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions


@dataclass
class SourceRequest:
    """What the user asked to read, and why.

    Attributes
    ----------
    participants : ParticipantOptions
    features : FeatureOptions
        Without the items that a source has taken.
    masking : MaskOptions
    needed : list of str
        The columns that hold the target and the confounds. They are never features.
    for_training : bool
        False for new subjects. A source then drops and transforms no feature, since the model decides that.
    """

    participants: ParticipantOptions
    features: FeatureOptions
    masking: MaskOptions = field(default_factory=MaskOptions)
    needed: list[str] = field(default_factory=list)
    for_training: bool = True

    def take(self, option: str, accepts: Callable[[Any], bool]) -> list[Any]:
        """Remove some of an option's files or objects, so that no other source reads them.

        Parameters
        ----------
        option : str
            A field of `FeatureOptions`, such as ``"features"`` or ``"matrices"``.
        accepts : callable
            Says whether to take an absolute path, or an object in memory. Globs are expanded first.

        Returns
        -------
        list
            The items taken, in the user's order.
        """
        taken: list[Any] = []
        left: list[Any] = []
        for item in expand_all(getattr(self.features, option)):
            (taken if accepts(item) else left).append(item)
        changes: dict[str, Any] = {option: tuple(left)}
        self.features = replace(self.features, **changes)
        return taken


@dataclass(frozen=True, eq=False)
class LoadedFeatures:
    """Features in memory, as `FeatureSource.read` returns them.

    Attributes
    ----------
    space : FeatureSpace
        What the columns are. It comes with the values, since a mask or a set of edges depends on who is read.
    values : ndarray of shape (n_scans, n_features)
        A row for each scan that was asked for and is not `excluded`. NaN is a missing value.
    excluded : mapping of int to Reason
        Why a scan cannot be used, by its place among those asked for.
    notes : sequence of str
        What the user should know about how they were read.
    """

    space: FeatureSpace
    values: Array
    excluded: Mapping[int, Reason] = field(default_factory=dict)
    notes: Sequence[str] = ()


class StreamedImages(ABC):
    """Images that are too large to hold, and whose features are extracted later, one scan at a time."""

    paths: list[list[str]] | None = None
    """Each subject's files, where the nodes can share them out."""
    regions: Sequence[str] = ()
    """The names of the atlas's regions, if the images are to be averaged over them."""
    notes: Sequence[str] = ()
    """How the mask or the atlas was read. The extracted features carry the same notes."""

    @property
    @abstractmethod
    def n_features(self) -> int:
        """An estimate, for which some of the images may be read."""

    @abstractmethod
    def take(self, rows: Sequence[int]) -> Self:
        """Return the images of some of the subjects."""

    @abstractmethod
    def sampled_like(self, space: ImageSpace, threads: int) -> Iterator[tuple[int, Array]]:
        """Yield each subject's row, with their values at the points of a model's space."""


class Source(ABC):
    """Something that gives features, in three steps: `find`, `join` and `load`.

    Most formats should subclass `FeatureSource`, which does the joining.
    """

    meets: Sequence[Need] = ()
    """The needs of options that it meets. An option whose need no source meets is refused."""
    extra_columns: Sequence[str] = ()
    """What it can say about its subjects beside the features, such as their head motion."""

    @classmethod
    @abstractmethod
    def find(cls, request: SourceRequest) -> Sequence["Source"]:
        """Return the sources of this kind that the user named, reading no more than their labels."""

    @abstractmethod
    def join(self, joined: Joined | None, people: ParticipantOptions, needed: list[str]) -> Joined:
        """Match its scans to the participants, and leave out those who have none.

        Parameters
        ----------
        joined : Joined or None
            The participants with the earlier sources; None if this is the first.
        people : ParticipantOptions
        needed : list of str
            The columns that every participant must have.

        Returns
        -------
        Joined
        """

    @abstractmethod
    def load(
        self, joined: Joined, for_training: bool
    ) -> Iterator[tuple[str, LoadedFeatures | StreamedImages]]:
        """Yield each block's name and features, with a row for each participant who is left by then."""

    @abstractmethod
    def files(self, roster: Roster) -> list[str]:
        """Return the files that the participants' features come from."""

    def add_column(self, name: str, roster: Roster, is_wanted: bool) -> None:
        """Give the roster one of the `extra_columns` if an option names it, and otherwise mention it."""
        raise NotImplementedError


class FeatureSource(Source):
    """A source with a label for each scan. A format defines `find` and `read`.

    The same code serves for training and for new subjects. A format of named measures that ``--columns``
    should choose among is better added to `tables.TABLE_FORMATS`.

    Parameters
    ----------
    name : str
        That of its block of features.
    scans : sequence of str or Scan
        Subject IDs, or what `scans.find_scans` makes of one file for each subject.
    cohort_files : sequence of str
        Any files that hold many scans.

    Attributes
    ----------
    labels : list of str
        For each scan, the text in which to look for its subject's ID.

    Examples
    --------
    >>> from nipype_confound.data.spaces import TableSpace
    >>> class Archive(FeatureSource):
    ...     @classmethod
    ...     def find(cls, request):
    ...         paths = request.take("features", lambda item: str(item).endswith(".npz"))
    ...         return [cls("archive", np.load(path)["ids"].tolist(), [path]) for path in paths]
    ...
    ...     def read(self, rows):
    ...         archive = np.load(self.cohort_files[0])
    ...         return LoadedFeatures(TableSpace(archive["names"].astype(object)), archive["values"][rows])
    """

    _link: int

    def __init__(self, name: str, scans: Sequence[str | Scan], cohort_files: Sequence[str] = ()) -> None:
        self.name, self.cohort_files = name, cohort_files
        self.scans = [Scan((), scan, scan) if isinstance(scan, str) else scan for scan in scans]
        self.labels = [scan.label for scan in self.scans]

    def __str__(self) -> str:
        return f"the {self.name}"

    @abstractmethod
    def read(self, rows: Sequence[int]) -> LoadedFeatures | StreamedImages:
        """Read the features of some scans.

        Parameters
        ----------
        rows : sequence of int
            Positions in `labels`, in the order wanted.

        Returns
        -------
        LoadedFeatures or StreamedImages
            Their space and their values.
        """

    def rows(self, roster: Roster) -> list[int]:
        """Return each participant's position in `labels`."""
        return roster.positions(self._link).tolist()

    def join(self, joined: Joined | None, people: ParticipantOptions, needed: list[str]) -> Joined:
        labels, names = self.labels, [scan.name for scan in self.scans]
        if not people.participants:
            labels = names = scan_names(self.scans)
        paths = [path for scan in self.scans for path in scan.files[:1]]
        if joined is None:
            joined = join_labels(people, needed, str(self), labels, names, paths)
        else:
            joined = join_further(joined, people, str(self), labels, names, paths)
        self._link = joined.scans[-1].link
        return joined

    def load(
        self, joined: Joined, for_training: bool
    ) -> Iterator[tuple[str, LoadedFeatures | StreamedImages]]:
        roster = joined.roster
        features = self.read(self.rows(roster))
        if isinstance(features, LoadedFeatures):
            roster.notes += features.notes
            lost = sorted(features.excluded)
            roster.drop(np.isin(range(len(roster)), lost), [features.excluded[row] for row in lost])
        if isinstance(features, LoadedFeatures) and for_training:
            features = without_many_gaps(roster, features.space, features.values)
        yield self.name, features

    def files(self, roster: Roster) -> list[str]:
        return [path for row in self.rows(roster) for path in self.scans[row].files or self.cohort_files]


def without_many_gaps(roster: Roster, space: FeatureSpace, values: Array) -> LoadedFeatures:
    """Leave out the subjects and the features that lack too many values to be filled in, block by block.

    Parameters
    ----------
    roster : Roster
        It loses those subjects, and gains a note of those features.
    space : FeatureSpace
    values : ndarray of shape (n_subjects, n_features)
        What is not finite is missing.

    Returns
    -------
    LoadedFeatures
        Of the subjects who are left, with NaN for their few missing values.
    """
    if all(np.isfinite(row).all() for row in values):
        return LoadedFeatures(space, values)
    missing, parts = ~np.isfinite(values), {}
    rows, columns = np.ones(len(values), bool), np.ones(values.shape[1], bool)
    for name, part, own in space.placed_parts():
        subjects, columns[own] = usable(missing[:, own])
        rows &= subjects
        if columns[own].any():
            parts[name] = part.take(np.flatnonzero(columns[own]))
    if not columns.all():
        roster.notes.append(
            f"Left out {count(int((~columns).sum()), 'feature')} that {MANY} of the subjects lack: "
            f"{listing(quoted(space.labels[~columns]))}."
        )
    roster.drop(~rows, LACKS_MANY)
    kept = values[np.ix_(rows, columns)]
    kept[np.isinf(kept)] = np.nan
    return LoadedFeatures(BlockSpace.of(parts), kept)


def participants_table(options: ParticipantOptions, needed: Sequence[str], names: Sequence[str]) -> Table:
    """Read the participants table or, if none is given, make one of the subjects `names`."""
    if options.participants:
        return read_participants(options, needed)
    if needed or options.query or not names:
        raise InputError("Give the table of subjects with --participants.")
    return Table("the files' names", pd.DataFrame({"participant_id": names}), ("participant_id",))


def join_labels(
    options: ParticipantOptions,
    needed: Sequence[str],
    source: str,
    labels: Sequence[str],
    names: Sequence[str] = (),
    paths: Sequence[str] = (),
) -> Joined:
    """Join the participants to scans that have one label each."""
    table = participants_table(options, needed, names or labels)
    for name in needed:
        for own in [name] if table.find(name) else columns_of(name) or [name]:
            table.column(own)
    if not options.participants:
        options = replace(options, id_column=None, session_column=None)
    return join_scans(table, options, needed, source, labels, names, paths)
