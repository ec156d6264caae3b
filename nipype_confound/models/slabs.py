"""A slab of features, transformed for many splits at the cost of a few products.

Standardising and adjusting are linear but for each feature's scale, and that follows from sums which one
product gives for all the splits. So no split needs a transformed copy, and a subject who is 0 throughout the
slab, as most are among lesion masks, needs no work at all. This serves the *plain* features, which are sure
to be kept and to need no bound. `Transform.apply` decides the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from nipype_confound.data.cohort import FEWEST_BEHIND_A_STATISTIC, NEGLIGIBLE, Array
from nipype_confound.data.splits import TEST, TRAIN, Split
from nipype_confound.models.gp.kernels import KernelSum
from nipype_confound.numerics import stream

_MOST_CANCELLED = 10
"""A plain feature's sum of squares shrinks no more than this when it is adjusted, so float32 will do."""
_LEAST_SQUARES = 1e-18


class Slab:
    """Some features of the cohort. If most values are 0, it is less its empty rows and repeated columns.

    Parameters
    ----------
    block : ndarray of shape (subjects, features)
    as_it_is : bool
        Do not shorten it.

    Attributes
    ----------
    rows : ndarray of int
        The subjects who are in `values`. The others are 0.
    counts : ndarray of shape (distinct columns,)
        How often each comes in the block.
    places : ndarray of int, or slice
        Spreads values of the distinct columns over the block's.
    """

    def __init__(self, block: Array, *, as_it_is: bool = False) -> None:
        self._block, self.rows = block, np.arange(len(block))
        self.counts = np.ones(block.shape[1], block.dtype)
        self.places: Array | slice = slice(None)
        self._shortened: Array | None = None
        if not as_it_is and 2 * np.count_nonzero(some := block[:, ::50]) < some.size:
            self._shorten()

    @property
    def is_sparse(self) -> bool:
        """Whether it has been shortened."""
        return self._shortened is not None

    @cached_property
    def values(self) -> Array:
        """(rows, distinct columns). Unless it is sparse they are centred, and a column with gaps is 0."""
        if self._shortened is not None:
            return self._shortened
        means = np.full(len(self._block), 1 / len(self._block), self._block.dtype) @ self._block
        centred = self._block - means
        centred[:, np.isnan(means)] = 0
        return centred

    def _shorten(self) -> None:
        rows = np.flatnonzero(self._block.view(f"u{self._block.itemsize}").max(axis=1))
        values = self._block[rows]
        _, firsts, places, counts = np.unique(stream(0, "keys").random(len(rows)) @ values, True, True, True)
        distinct = values.take(firsts, axis=1)
        if np.array_equal(distinct.take(places, axis=1), values):  # not with gaps, or if two keys collide
            self.rows, self._shortened, self.places = rows, distinct, places
            self.counts = counts.astype(values.dtype)

    def raw(self, columns: Array | slice = slice(None)) -> Array:
        """Return every subject's values of the distinct columns, or of some of them in order."""
        if not self.is_sparse:
            return self._block if len(self.counts[columns]) == len(self.counts) else self._block[:, columns]
        whole = np.zeros((len(self._block), len(self.counts[columns])), self._block.dtype)
        whole[self.rows] = self.values[:, columns]
        return whole


@dataclass(frozen=True, eq=False)
class LinearForm:
    """A transform that gives ``features[split.rows] - basis @ solver @ features``, before its scaling."""

    split: Split
    basis: Array
    """(the split's rows, k), orthonormal"""
    solver: Array
    """(k, subjects)"""
    people: Array
    """One training row of each person or family."""

    @classmethod
    def of(cls, split: Split, columns: Array, solver: Array, people: Array) -> "LinearForm":
        """Make one from any columns that are regressed out, and the solver of their effects."""
        basis = orth(columns, rcond=1e-9)
        return cls(split, basis, basis.T @ columns @ solver, people)

    def on_raw(self, duals: Array) -> Array:
        """Turn weights (k, training subjects) on the adjusted features into weights on the cohort's."""
        weights = -(duals @ self.basis[: duals.shape[1]]) @ self.solver
        weights[:, self.split.train] += duals
        return weights


class Plain(NamedTuple):
    """What one transform learns about a slab's distinct columns."""

    inverse_sd: Array
    """0 unless the column is plain."""
    effects: Array
    """(k, columns): the form's ``solver @ features``"""
    others: Array
    """The columns that are neither plain nor sure to be dropped."""


class Forms:
    """Several transforms' linear forms, which are applied together. None stands for one that has none.

    Parameters
    ----------
    forms : sequence of LinearForm or None
    limits : sequence of float
        For each, the most standard deviations that a plain feature's test values may lie out.
    """

    def __init__(self, forms: Sequence[LinearForm | None], limits: Sequence[float]) -> None:
        self._forms, self._limits = forms, limits
        operators, members = [], []
        for form in filter(None, forms):
            on_train = form.basis[: len(form.split.train)]
            # The adjusted sum of squares is the raw one less ``effects . (taken @ features)``.
            taken = -on_train.T @ on_train @ form.solver
            taken[:, form.split.train] += 2 * on_train.T
            operators += [form.solver, taken]
            members.append(
                [np.isin(np.arange(taken.shape[1]), rows) for rows in (form.split.train, form.people)]
            )
        if members:
            self._operators, self._ends = np.vstack(operators), np.cumsum([len(each) for each in operators])
            self._in_training, self._are_people = np.array(members).transpose(1, 0, 2)
        self._reaches = [form and np.linalg.norm(form.basis, axis=1).max() for form in forms]

    def of(self, slab: Slab) -> Iterator[Plain]:
        """Yield what each transform learns."""
        if any(self._forms):
            values, few = slab.values, FEWEST_BEHIND_A_STATISTIC

            def counted(members: Array, marks: Array) -> Array:
                return members[:, slab.rows].astype(np.float32) @ marks.astype(np.float32)

            def summed(weights: Array, terms: Array) -> Array:
                """In double precision, so that no split's rounding depends on which others share its job."""
                return (weights[:, slab.rows].astype(float) @ terms).astype(values.dtype)

            largest, n_people = np.abs(values).max(axis=0, initial=0), self._are_people.sum(axis=1)[:, None]
            # With three people on each side of a gap, no value is one that all but two share.
            is_common = counted(self._are_people, values > 4.1 * NEGLIGIBLE * largest) >= few
            is_common &= counted(self._are_people, values > 0) <= n_people - few
            is_rare = np.zeros_like(is_common)
            if slab.is_sparse:
                is_rare = (counted(self._in_training, values != 0) < few) & (n_people >= 2 * few)
            products = iter(np.split(summed(self._operators, values), self._ends))
            moments = zip(summed(self._in_training, values**2), is_common, is_rare, strict=True)
        for form, reach, limit in zip(self._forms, self._reaches, self._limits, strict=True):
            if form is None:
                yield Plain(np.zeros_like(slab.counts), np.empty(0), np.arange(len(slab.counts)))
                continue
            effects, (raw_squares, is_plain, is_dropped) = next(products), next(moments)
            squares = raw_squares - np.einsum("kj,kj->j", effects, next(products))
            is_plain = is_plain & (squares > np.maximum(raw_squares / _MOST_CANCELLED, _LEAST_SQUARES))
            inverse_sd = np.sqrt(len(form.split.train) / np.where(is_plain, squares, np.inf))
            is_plain &= (largest + reach * np.linalg.norm(effects, axis=0)) * inverse_sd < limit
            yield Plain(inverse_sd * is_plain, effects, np.flatnonzero(~(is_plain | is_dropped)))


class PlainSum:
    """Adds plain features to a split's kernel. They enter unadjusted, and `finish` then adjusts the sum.

    With X the scaled features, B their effects and C the form's basis, (X - C B)(X - C B)' is X X' less
    (X B' - C B B' / 2) C' and its transpose.
    """

    def __init__(self, total: KernelSum, form: LinearForm) -> None:
        self.form, self._total = form, total
        self._crossed, self._squares = np.zeros(form.basis.shape), np.zeros((form.basis.shape[1],) * 2)

    def add(self, slab: Slab, plain: Plain) -> None:
        """Add a slab's plain columns."""
        if not plain.inverse_sd.any():
            return
        split, scale = self.form.split, plain.inverse_sd * np.sqrt(slab.counts)
        own = [np.flatnonzero(split.roles[slab.rows] == role) for role in (TRAIN, TEST)]
        train, test = map(np.searchsorted, (split.train, split.test), (slab.rows[each] for each in own))
        scaled, effects = slab.values[np.concatenate(own)], plain.effects * scale
        scaled *= scale
        self._total.add(scaled, (train, test) if len(slab.rows) < len(split.roles) else None)
        self._crossed[np.r_[train, len(split.train) + test]] += scaled @ effects.T
        self._squares += effects @ effects.T

    def finish(self) -> None:
        """Adjust what was added."""
        self._total.subtract(self._crossed - self.form.basis @ self._squares / 2, self.form.basis)
