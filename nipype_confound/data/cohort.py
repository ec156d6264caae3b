"""The subjects of an analysis, their families, and what is known about them apart from their features."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from nipype_confound.data.targets import Target

Array = NDArray[Any]


FEWEST_BEHIND_A_STATISTIC = 3
"""A statistic of fewer people than this describes them, and is kept out of a saved model."""
NEGLIGIBLE = 0.01


@dataclass(frozen=True, eq=False)
class Variable:
    """A target or a confound.

    Parameters
    ----------
    name : str
    values : ndarray of shape (subjects,)
        Numbers, or positions in `levels`.
    levels : tuple of str
        Empty for a continuous variable.
    limits : (float, float)
        Of a censored target. A value at a limit stands for any beyond it, so predictions stop there too.
    """

    name: str
    values: Array
    levels: tuple[str, ...] = ()
    limits: tuple[float, float] = (-np.inf, np.inf)

    @property
    def is_categorical(self) -> bool:
        """Whether it has levels."""
        return bool(self.levels)

    @property
    def codes(self) -> Array:
        """The values as integer positions in `levels`."""
        return self.values.astype(np.intp)

    def take(self, rows: Array) -> Self:
        """Return the variable for some subjects."""
        return replace(self, values=self.values[rows])

    def unknown(self, n_subjects: int) -> Self:
        """Return subjects of a level that is not among `levels`. Its code is -1."""
        return replace(self, values=np.full(n_subjects, -1.0))


Role = Array | tuple[Variable, ...]
"""Either a selection of subjects, as booleans, or some variables."""


@dataclass(frozen=True, eq=False)
class Population:
    """A sample of the population of interest, coded with the cohort's levels."""

    target: Variable
    confounds: tuple[Variable, ...]


class Cause(StrEnum):
    """The kinds of reason for leaving a subject out. The values are stored, so they never change."""

    NOT_SELECTED = "not-selected"
    NO_ID = "no-id"
    UNMATCHED = "unmatched"
    MISSING = "missing"
    IMPLAUSIBLE = "implausible"
    EMPTY = "empty"
    TRAINED_ON = "trained-on"
    OTHER = "other"


class Reason(NamedTuple):
    """Why a subject was left out: a code to count by, and words for the user."""

    cause: Cause
    text: str


@dataclass(frozen=True, eq=False)
class Cohort:
    """The subjects of an analysis, and all that is known about them apart from their features.

    There is one row for each scan. A cohort that is read from files is sorted by ID, so that no result
    depends on a file's order. `analysis.cohort_of` makes one from a DataFrame.

    Parameters
    ----------
    subjects : ndarray of str
        IDs, as the participants table spells them.
    scans : ndarray
        Each subject's label in the features.
    target : Target
    confounds : tuple of Variable
    groups : ndarray of int, optional
        Codes of families, or of people who were scanned more than once.
    roles : mapping
        What each option that gives columns a role, such as ``train_on``, says of the subjects.
    site_name : str, optional
        The confound that is the site: empty if none is, and None if that was never decided.
    population : Population, optional
        Without it, the target and the confounds are taken to be unrelated in the population.
    excluded : tuple of (str, str)
        The ID and the reason, for everyone who was left out.
    excluded_levels : mapping
        For the classes and each categorical confound, by its name: the level of each of `excluded`, or ''.
    notes : tuple of str
        What the user should know about how the inputs were read.
    warnings : tuple of str
        What is so doubtful about the inputs that it stands above the results.
    coordinates : mapping of str to ndarray
        The user's further labels for each subject, which are only handed on to the results.
    """

    subjects: Array
    scans: Array
    target: "Target"
    confounds: tuple[Variable, ...]
    groups: Array | None = None
    roles: Mapping[str, Role] = field(default_factory=dict)
    site_name: str | None = None
    population: Population | None = None
    excluded: tuple[tuple[str, Reason], ...] = ()
    excluded_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    coordinates: Mapping[str, Array] = field(default_factory=dict)

    @property
    def has_sessions(self) -> bool:
        """Whether some IDs name sessions of one person, as those of ``--repeated-scans`` do."""
        return len({str(subject).partition("_ses-")[0] for subject in self.subjects}) < len(self)

    def __len__(self) -> int:
        return len(self.subjects)

    @property
    def in_training(self) -> Array | None:
        """The training rows of the user's own holdout split."""
        return self.selection("split_column")

    @property
    def controls(self) -> Array | None:
        """The rows on which a training-only adjustment may be fitted."""
        return self.selection("adjust_on")

    @property
    def trainable(self) -> Array | None:
        """The rows that a model may be trained on, such as controls. The others are only predicted."""
        return self.selection("train_on")

    @property
    def preserved(self) -> tuple[Variable, ...]:
        """The covariates whose effects ComBat keeps. Some may be confounds as well."""
        return self.variables("preserve")

    @property
    def gap_groups(self) -> Variable | None:
        """The groups or the quantity that the gap is set against. A subject without a value has -1 or NaN."""
        return next(iter(self.variables("gap_by")), None)

    def selection(self, option: str) -> Array | None:
        """Return the subjects whom an option selects, as booleans; None if it was not given."""
        return cast(Array | None, self.roles.get(option))

    def variables(self, option: str) -> tuple[Variable, ...]:
        """Return the variables that an option names; none if it was not given."""
        return cast(tuple[Variable, ...], self.roles.get(option, ()))

    def with_roles(self, **roles: Role | None) -> "Cohort":
        """Return the same cohort with these roles set. None, or no variables, takes a role away."""
        every = {**self.roles, **roles}
        return replace(
            self, roles={name: role for name, role in every.items() if role is not None and len(role)}
        )

    @property
    def units(self) -> Array:
        """Codes, from 0 in order of appearance, of the independent units: groups, or else subjects."""
        return np.arange(len(self)) if self.groups is None else by_appearance(self.groups)

    @property
    def site(self) -> Variable | None:
        """The confound named as the site. If that was never decided, the one with most levels."""
        candidates = [c for c in self.confounds if c.is_categorical and self.site_name in (None, c.name)]
        return max(candidates, key=lambda confound: len(confound.levels), default=None)

    def with_unknown_site(self) -> "Cohort":
        """Return the same subjects, as if all came from a site that no model has seen."""
        site = self.site
        return replace(
            self, confounds=tuple(c.unknown(len(self)) if c is site else c for c in self.confounds)
        )

    def excluded_columns(self) -> dict[str, list[str | None]]:
        """Tabulate those left out: ID, reason, then each of `excluded_levels`, with None for unknown."""
        columns: dict[str, list[str | None]] = {
            "participant_id": [subject for subject, _ in self.excluded],
            "reason": [reason.text for _, reason in self.excluded],
        }
        for name, levels in self.excluded_levels.items():
            columns[f"{name}_" if name in columns else name] = [level or None for level in levels]
        return columns

    def with_confounds(self, kept: Sequence[int], notes: Sequence[str] = ()) -> "Cohort":
        """Return the same cohort with only some of its confounds, given by position."""
        population = self.population and replace(
            self.population, confounds=tuple(self.population.confounds[index] for index in kept)
        )
        confounds = tuple(self.confounds[index] for index in kept)
        site_name, site = self.site_name, self.site
        if site_name and site is not None and site not in confounds:
            grouping = by_appearance(site.values)
            alike = (c for c in confounds if np.array_equal(by_appearance(c.values), grouping))
            site_name = next((c.name for c in alike if c.is_categorical), "")
        return replace(
            self, confounds=confounds, population=population, site_name=site_name, notes=(*self.notes, *notes)
        )

    def take(self, rows: Array) -> "Cohort":
        """Return the same cohort, cut down to some rows."""

        def cut(role: Role) -> Role:
            return tuple(variable.take(rows) for variable in role) if isinstance(role, tuple) else role[rows]

        return replace(
            self,
            subjects=self.subjects[rows],
            scans=self.scans[rows],
            target=self.target.take(rows),
            confounds=tuple(confound.take(rows) for confound in self.confounds),
            groups=None if self.groups is None else self.groups[rows],
            roles={option: cut(role) for option, role in self.roles.items()},
            coordinates={name: values[rows] for name, values in self.coordinates.items()},
        )


def by_appearance(labels: Array) -> Array:
    """Number the distinct values, or rows, in the order in which they first appear.

    Unlike sorted codes, these do not change when levels are renamed.

    >>> by_appearance(np.array(["b", "a", "b"]))
    array([0, 1, 0])
    """
    _, first, codes = np.unique(labels, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes.ravel()]


def members_by_size(units: Array, *order_by: Array) -> list[Array]:
    """Return a (units, size) array of rows for each size of unit, each unit's sorted by the given keys.

    >>> members_by_size(np.array([0, 1, 0]))
    [array([[1]]), array([[0, 2]])]
    """
    sizes = np.bincount(units)[units]
    order = np.lexsort((*order_by[::-1], units))
    return [order[sizes[order] == size].reshape(-1, size) for size in np.unique(sizes)]


def unit_means(values: Array, units: Array) -> Array:
    """Return the mean of each unit, for codes that run from 0 with no gap."""
    return np.bincount(units, values) / np.bincount(units)


def repeat_weights(values: Array, units: Array) -> Array:
    """Return how much of an independent subject each row is, given how alike the rows of its group are.

    It is the inverse of Kish's design effect, 1 + (m - 1) r, for a group of m rows and the intraclass
    correlation r of the values. Exact copies share one subject's weight, and unlike rows each keep their own.

    Parameters
    ----------
    values : ndarray of shape (subjects, columns)
    units : ndarray of shape (subjects,)
        Codes of people or families, from 0 with no gap.

    Returns
    -------
    ndarray of shape (subjects,)

    Examples
    --------
    >>> repeat_weights(np.array([[1.0], [1.0], [5.0]]), np.array([0, 0, 1]))
    array([0.5, 0.5, 1. ])
    """
    sizes = np.bincount(units)
    if sizes.max() == 1 or not (total := values.var(axis=0, ddof=1).sum()):
        return np.ones(len(units))
    within = sum(
        len(rows.flat) * values[rows].var(axis=1).mean(axis=0).sum() for rows in members_by_size(units)
    )
    correlation = max(1 - within / (len(units) - len(sizes)) / total, 0)
    return 1 / (1 + (sizes[units] - 1) * correlation)


def is_among(labels: Array, others: Iterable[object]) -> Array:
    """Mark the labels that are among some others. On text, `numpy.isin` would compare every pair."""
    return np.fromiter(map(set(others).__contains__, labels), bool, len(labels))


def usual_values(values: Array, units: Array, ranges: Array | None = None) -> tuple[Array, Array]:
    """Find the columns in which all but one or two people have the same value, as at a rarely lesioned voxel.

    A difference under a hundredth of the column's largest, such as smoothing leaves, does not count.

    Parameters
    ----------
    values : ndarray of shape (subjects, columns)
    units : ndarray of shape (subjects,)
        Codes of people or families. With fewer than five, no value is the usual one.
    ranges : ndarray of shape (columns,), optional
        An upper bound on each column's range, which saves a pass over the values. In a large cohort it
        would be too loose, and is not used.

    Returns
    -------
    columns : ndarray of int
        Their positions. Columns that are constant are among them.
    usual : ndarray
        What everyone else has in each.

    Examples
    --------
    >>> usual_values(np.array([[0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 1, 1]]).T, np.arange(6))
    (array([0]), array([0]))
    """
    most, firsts = FEWEST_BEHIND_A_STATISTIC - 1, np.unique(units, return_index=True)[1]
    if len(firsts) <= 2 * most:
        return np.empty(0, int), values[0, :0]
    # Two people can set at most two pairs apart, which rules out most columns cheaply.
    some = values[firsts[:: max(1, len(firsts) // 16)][:16]]
    half, ranges = len(some) // 2, np.ptp(values, axis=0) if ranges is None or len(values) > 1000 else ranges
    is_apart = np.abs(some[:half] - some[half : 2 * half]) > 2.001 * NEGLIGIBLE * ranges
    columns = np.flatnonzero(is_apart.sum(axis=0, dtype=np.int8) <= most)
    usual = np.sort(some[: 2 * most + 1, columns], axis=0)[most]
    distances = np.abs(values[:, columns] - usual)
    differs = distances > NEGLIGIBLE * distances.max(axis=0)
    if len(firsts) < len(units):
        order = np.argsort(units)
        differs = np.logical_or.reduceat(differs[order], np.unique(units[order], return_index=True)[1])
    is_rare = np.count_nonzero(differs, axis=0) <= most
    return columns[is_rare], usual[is_rare]


_SITE_NAMES = (
    "site",
    "cent(er|re)",
    "hospital|clinic(?!al)|institut|location",
    "scanner",
    "batch|cohort|study|dataset",
)
"""From the most telling to the least."""
_NAMES_A_TRAIT = re.compile(
    r"(?<![a-z])(pt)?(sex|gender|(is.?)?(fe)?male|dx|diagnos|group|hand|ethnic|race|educ|age|smok|medic|apoe|marr?i)"
)
_SEXES = frozenset(("m", "f", "w", "male", "female", "man", "woman", "men", "women"))


def likeliest_site(confounds: tuple[Variable, ...]) -> str:
    """Return the name of the one confound that looks like a site by its name and levels, or else ''."""
    possible = [
        confound
        for confound in confounds
        if confound.is_categorical
        and not _NAMES_A_TRAIT.search(confound.name.casefold())
        and not _SEXES.issuperset(level.casefold().rstrip(".") for level in confound.levels)
    ]
    named = [[c for c in possible if re.search(pattern, c.name.casefold())] for pattern in _SITE_NAMES]
    likeliest = next(filter(None, [*named, [c for c in possible if len(c.levels) > 2], possible]), [])
    return likeliest[0].name if len(likeliest) == 1 else ""
