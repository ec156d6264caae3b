"""Which levels of a confound are compared, and balanced draws from their four class x level cells."""

import math
from dataclasses import dataclass
from itertools import combinations, takewhile

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Variable, by_appearance
from nipype_confound.errors import InputError, listing
from nipype_confound.options.base import flag, nearest
from nipype_confound.options.table import PowerOptions

_STRATUM_WIDTH = 0.5
"""For balancing a continuous confound, in standard deviations."""


_DISTANCES = (0, 0.5, 1, 1.5, 2, 3, 4)
"""The gaps between two intervals, in widths, at which the power is traced."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Independent subjects at two levels of a confound."""

    rows: Array
    """Their rows in the cohort."""
    cells: Array
    """2 x class + level."""
    strata: Array
    """Codes for the values of the confounds that are to be balanced."""

    @classmethod
    def of(cls, cohort: Cohort, first: Array, second: Array, balanced: list[Variable]) -> "Cells":
        """Gather those marked in `first` or `second`. Each group gives one member, from its rarest cell."""
        rows = np.flatnonzero(first | second)
        cells = 2 * cohort.target.codes[rows] + second[rows]
        rarest_first = np.argsort(np.bincount(cells)[cells], kind="stable")
        kept = np.sort(rarest_first[np.unique(cohort.units[rows[rarest_first]], return_index=True)[1]])
        return cls(rows[kept], cells[kept], _strata(balanced, rows[kept]))

    @property
    def counts(self) -> Array:
        """The size of each of the four cells."""
        return np.bincount(self.cells, minlength=4)

    @property
    def size(self) -> int:
        """How many can be drawn from every cell with the strata in balance."""
        return int(self._quotas().sum())

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Draw (4, `size`) rows of the cohort. The four subjects in a column share a stratum."""
        order, ranks = self._shuffled(rng)
        matched = order[ranks < self._quotas()[self.strata[order]]].reshape(4, -1)
        return self.rows[matched[:, rng.permutation(matched.shape[1])[:size]]]

    def halves(self, rng: np.random.Generator) -> tuple["Cells", "Cells"]:
        """Split them at random into two halves, each with half of every cell and stratum."""
        order, ranks = self._shuffled(rng)
        quotas = self._quotas()
        turns = rng.permutation(len(quotas))
        dealt = np.empty_like(quotas)  # so that the strata's odd subjects go to either half in turn
        dealt[turns] = np.cumsum(quotas[turns]) - quotas[turns]
        side = (ranks + dealt[self.strata[order]]) % 2
        return self._take(order[side == 0]), self._take(order[side == 1])

    def _take(self, members: Array) -> "Cells":
        return Cells(self.rows[members], self.cells[members], self.strata[members])

    def _quotas(self) -> Array:
        """For each stratum, the count in its smallest cell."""
        n_strata = self.strata.max(initial=0) + 1
        return np.bincount(4 * self.strata + self.cells, minlength=4 * n_strata).reshape(-1, 4).min(axis=1)

    def _shuffled(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """An order by cell, then stratum, then chance; and each one's rank in that cell and stratum."""
        blocks = self.cells * (self.strata.max() + 1) + self.strata
        order = np.argsort(blocks + rng.random(len(blocks)) / 2)
        return order, np.arange(len(order)) - np.searchsorted(blocks[order], blocks[order])


def _strata(balanced: list[Variable], rows: Array) -> Array:
    if not balanced or not len(rows):
        return np.zeros(len(rows), dtype=np.intp)
    return by_appearance(np.column_stack([_bands(variable.take(rows)) for variable in balanced]))


def _bands(variable: Variable) -> Array:
    values = variable.values
    if variable.is_categorical or np.ptp(values) == 0:
        return values
    return np.floor((values - values.mean()) / (_STRATUM_WIDTH * values.std()))


@dataclass(frozen=True)
class Band:
    """A level, or the values from `low` up to but not including `high`."""

    label: str
    low: float
    high: float

    @classmethod
    def level(cls, confound: Variable, code: int) -> "Band":
        return cls(confound.levels[code], code, code + 1)

    @classmethod
    def interval(cls, low: float, high: float) -> "Band":
        label = (
            f"<{high:g}"
            if low == -math.inf
            else f">={low:g}"
            if high == math.inf
            else f"{low:g} to <{high:g}"
        )
        return cls(label, low, high)

    def holds(self, values: Array) -> Array:
        return (values >= self.low) & (values < self.high)


@dataclass(frozen=True, eq=False)
class LevelPair:
    """Two levels or intervals of a confound, and the subjects in them."""

    first: Band
    second: Band
    cells: Cells


@dataclass(frozen=True, eq=False)
class PowerPlan:
    """The comparisons for one candidate."""

    confound: Variable
    balanced_on: tuple[str, ...]
    headline: LevelPair
    """The one by which the candidate is ranked."""
    pairs: tuple[LevelPair, ...]
    """For a confound with more than two levels."""
    distances: tuple[LevelPair, ...]
    """For a continuous one."""


def plan_power(
    cohort: Cohort, options: PowerOptions, skip_small: bool = False
) -> tuple[list[PowerPlan], list[str]]:
    """Choose the levels to compare for each of the cohort's confounds.

    Parameters
    ----------
    cohort : Cohort
        Of two classes.
    options : PowerOptions
    skip_small : bool, default: False
        Leave out, and do not refuse, a confound whose cells are too small.

    Returns
    -------
    plans : list of PowerPlan
    notes : list of str
        On the confounds that were left out.
    """
    if not cohort.target.has_two_classes:
        raise InputError(
            f"Confounding power is defined for two classes, and '{cohort.target.name}' is not a two-class "
            "target. Use `audit` to find the confounds of a score."
        )
    if not cohort.confounds:
        raise InputError("Confounding power needs candidates to rank. Name them with --confounds.")
    _check_names(cohort, options)
    plans = [_Planner(cohort, confound, options).plan() for confound in cohort.confounds]
    small = [plan for plan in plans if plan.headline.cells.size < options.min_cell_size]
    notes = [_too_small(plan, cohort, options.min_cell_size) for plan in small]
    if notes and not skip_small:
        advice = (
            "Leave it out of --confounds, choose other levels or ranges with --compare, or lower "
            "--min-cell-size."
        )
        raise InputError("\n".join([*notes, advice]))
    return [plan for plan in plans if plan not in small], notes


def _check_names(cohort: Cohort, options: PowerOptions) -> None:
    known = [confound.name for confound in cohort.confounds]
    for option in ("compare", "intervals", "balance_on"):
        for text in getattr(options, option):
            named = text in known if option == "balance_on" else any(text.startswith(f"{n}=") for n in known)
            if not named:
                raise InputError(
                    f"{flag(option)} {text}: expected {PowerOptions.declarations()[option].metavar}, where "
                    f"COL is one of --confounds. Nearest: {nearest(text.partition('=')[0], known)}."
                )


def _too_small(plan: PowerPlan, cohort: Cohort, least: int) -> str:
    first, second, cells = plan.headline.first, plan.headline.second, plan.headline.cells
    by_class = "; ".join(
        f"{cohort.target.name} {level} has {at_first} at {first.label} and {at_second} at {second.label}"
        for level, (at_first, at_second) in zip(cohort.target.levels, cells.counts.reshape(2, 2), strict=True)
    )
    grouped = "" if cohort.groups is None else ", counting one subject from each group"
    note = (
        f"The confounding power of '{plan.confound.name}' cannot be measured, because each of four cells "
        f"needs {least} subjects: {by_class}{grouped}."
    )
    if plan.balanced_on:
        note += f" Balancing on {listing(plan.balanced_on)} leaves {cells.size} in each."
    return note


@dataclass(frozen=True, eq=False)
class _Planner:
    cohort: Cohort
    confound: Variable
    options: PowerOptions

    def plan(self) -> PowerPlan:
        compare, intervals = self._setting("compare"), self._setting("intervals")
        name, balanced_on = self.confound.name, tuple(other.name for other in self._balanced())
        if not self.confound.is_categorical:
            start, width, distance = (
                self._default_intervals() if intervals is None else self._parse(intervals)
            )
            default = self._outer_thirds() if intervals is None else self._apart(start, width, distance)
            headline = default if compare is None else self._named_ranges(compare)
            curve = takewhile(self._is_filled, (self._apart(start, width, d * width) for d in _DISTANCES))
            return PowerPlan(self.confound, balanced_on, headline, (), tuple(curve))
        if intervals is not None:
            raise InputError(f"--intervals: '{name}' has levels, not values. Use --compare {name}=A,B.")
        pairs = self._pairs()
        headline = pairs[0] if compare is None else self._named_levels(compare)
        filled = tuple(filter(self._is_filled, pairs)) if len(self.confound.levels) > 2 else ()
        return PowerPlan(self.confound, balanced_on, headline, filled, ())

    def _setting(self, option: str) -> str | None:
        """What follows ``COL=`` for this confound."""
        prefix = f"{self.confound.name}="
        given = [
            text.removeprefix(prefix) for text in getattr(self.options, option) if text.startswith(prefix)
        ]
        if len(given) > 1:
            raise InputError(f"{flag(option)} names '{self.confound.name}' more than once. Keep one.")
        return given[0] if given else None

    def _balanced(self) -> list[Variable]:
        names = set(self.options.balance_on) - {self.confound.name}
        return [other for other in self.cohort.confounds if other.name in names]

    def _compare(self, first: Band, second: Band) -> LevelPair:
        values = self.confound.values
        cells = Cells.of(self.cohort, first.holds(values), second.holds(values), self._balanced())
        return LevelPair(first, second, cells)

    def _is_filled(self, comparison: LevelPair) -> bool:
        return comparison.cells.size >= self.options.min_cell_size

    def _pairs(self) -> list[LevelPair]:
        """Every pair of the levels that have most of their rarer class, the best filled first."""
        counts = np.zeros((len(self.confound.levels), 2))
        np.add.at(counts, (self.confound.codes, self.cohort.target.codes), 1)
        largest = np.lexsort((-counts.sum(axis=1), -counts.min(axis=1)))[: self.options.max_levels]
        bands = [Band.level(self.confound, code) for code in sorted(largest)]
        if len(bands) == 1:
            bands.append(Band("any other level", 1, math.inf))
        pairs = [self._compare(*pair) for pair in combinations(bands, 2)]
        return sorted(pairs, key=lambda pair: (-pair.cells.size, -len(pair.cells.rows)))

    def _named_levels(self, text: str) -> LevelPair:
        levels = self.confound.levels
        # A level's name may itself hold a comma.
        for at in (at for at, character in enumerate(text) if character == ","):
            names = (text[:at].strip(), text[at + 1 :].strip())
            if names[0] != names[1] and set(names) <= set(levels):
                return self._compare(*(Band.level(self.confound, levels.index(name)) for name in names))
        raise InputError(
            f"--compare {self.confound.name}={text}: expected two different levels with a comma between "
            f"them. The levels are {listing(levels, most=30)}."
        )

    def _named_ranges(self, text: str) -> LevelPair:
        try:
            ends = [part.split(":") for part in text.split(",")]
            first, second = sorted((float(low or "-inf"), float(high or "inf")) for low, high in ends)
            if first[0] < first[1] <= second[0] < second[1]:
                return self._compare(Band.interval(*first), Band.interval(*second))
        except ValueError:
            pass
        raise InputError(
            f"--compare {self.confound.name}={text}: expected two ranges LOW:HIGH that do not overlap, "
            f"as in {self.confound.name}=:12,20:30. If its values are codes, list it under --categorical."
        )

    def _parse(self, text: str) -> tuple[float, float, float]:
        try:
            start, width, distance = map(float, text.split(","))
            if width > 0 and distance >= 0 and math.isfinite(start + width + distance):
                return start, width, distance
        except ValueError:
            pass
        raise InputError(
            f"--intervals {self.confound.name}={text}: expected START,WIDTH,DISTANCE, with a width above 0 "
            "and a distance of at least 0."
        )

    def _default_intervals(self) -> tuple[float, float, float]:
        """Intervals a quarter as wide as the middle 90% of the values."""
        low, high = np.quantile(self.confound.values, [0.05, 0.95])
        return float(f"{low:.3g}"), float(f"{(high - low) / 4:.2g}"), 0

    def _apart(self, start: float, width: float, distance: float) -> LevelPair:
        """The two intervals of Ferrari's Figure 2."""
        edges = np.cumsum([start, width, distance, width]).tolist()
        edges = [float(f"{edge:.12g}") for edge in edges]  # 0.1 + 0.2 must not pass a value of 0.3
        return self._compare(Band.interval(*edges[:2]), Band.interval(*edges[2:]))

    def _outer_thirds(self) -> LevelPair:
        """Cut at the observed values that come nearest to a third and two thirds, so ties stay together."""
        ordered = np.sort(self.confound.values)
        cuts = ordered[ordered > ordered[0]] if ordered[-1] > ordered[0] else ordered
        below = np.searchsorted(ordered, cuts) / len(ordered)
        low, high = (float(cuts[np.argmin(np.abs(below - share))]) for share in (1 / 3, 2 / 3))
        return self._compare(Band.interval(-math.inf, low), Band.interval(high, math.inf))
