"""Four class x level cells, and random draws that take equally from each."""

from dataclasses import dataclass

import numpy as np

from nipype_confound.methods.sample.cohort import Array, Cohort, Variable, by_appearance

_STRATUM_WIDTH = 0.5
"""For balancing a continuous confound, in standard deviations."""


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
        """Those marked in `first` or `second`. Each group gives one member, from its rarest cell."""
        rows = np.flatnonzero(first | second)
        cells = 2 * cohort.target.codes[rows] + second[rows]
        rarest_first = np.argsort(np.bincount(cells)[cells], kind="stable")
        kept = np.sort(rarest_first[np.unique(cohort.units[rows[rarest_first]], return_index=True)[1]])
        return cls(rows[kept], cells[kept], _strata(balanced, rows[kept]))

    @property
    def counts(self) -> Array:
        return np.bincount(self.cells, minlength=4)

    @property
    def size(self) -> int:
        """How many can be drawn from every cell with the strata in balance."""
        return int(self._quotas().sum())

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Cell x `size` rows of the cohort. The four subjects in a column share a stratum."""
        order, ranks = self._shuffled(rng)
        matched = order[ranks < self._quotas()[self.strata[order]]].reshape(4, -1)
        return self.rows[matched[:, rng.permutation(matched.shape[1])[:size]]]

    def halves(self, rng: np.random.Generator) -> tuple["Cells", "Cells"]:
        """Two cohorts with nobody in common, each with half of every cell and stratum."""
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
