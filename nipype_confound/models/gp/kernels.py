"""A split's linear kernels, decomposed: one, or one for each mixture of several blocks of features.

A fit chooses its kernel by marginal likelihood. The candidates do not depend on the targets. So each is
decomposed once for a split, and every permutation makes its own choice at the cost of a matrix product.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import eigh

from nipype_confound.data.cohort import Array
from nipype_confound.models.gp.likelihood import LOG_RATIO_GRID
from nipype_confound.numerics import batches

_LARGEST_EVD = 32_766
"""Beyond this order, the workspace of LAPACK's usual solver overflows a 32-bit integer, with no error."""


@dataclass(frozen=True, eq=False)
class Components:
    """A split's kernel, decomposed as ``basis @ diag(eigenvalues) @ basis.T``, largest eigenvalue first."""

    basis: Array
    """(training subjects, components), orthonormal"""
    eigenvalues: Array
    test_scores: Array
    """(test subjects, components)"""
    test_norms: Array
    """Each test subject's squared length, which includes what lies outside the components."""

    @property
    def train_scores(self) -> Array:
        """The training subjects' coordinates on the components."""
        return self.basis * np.sqrt(self.eigenvalues)

    @cached_property
    def rough_scores(self) -> Array:
        """The `train_scores` in float32, whose products take half the time."""
        return np.multiply(self.basis, np.sqrt(self.eigenvalues), dtype=np.float32, casting="same_kind")

    @property
    def mean_scores(self) -> Array:
        """The training subjects' mean, which is 0 unless the kernel is curved."""
        return self.basis.mean(axis=0) * np.sqrt(self.eigenvalues)

    def duals(self, loadings: Array) -> Array:
        """Return weights on training subjects, so that ``train.T @ duals`` acts as `loadings` on scores."""
        return self.basis @ (loadings / np.sqrt(self.eigenvalues)[:, None])

    @classmethod
    def empty(cls, n_train: int, n_test: int) -> "Components":
        """Return the kernel of no features."""
        return cls(np.empty((n_train, 0)), np.empty(0), np.empty((n_test, 0)), np.zeros(n_test))

    @classmethod
    def from_features(cls, train: Array, test: Array, *, in_place: bool = False) -> "Components":
        """Decompose whichever of the subject and feature sides is smaller. `in_place` spoils `train`."""
        train, test = np.asarray(train, float), np.asarray(test, float)
        norms = np.einsum("ij,ij->i", test, test)
        if train.shape[1] >= len(train):
            return cls.from_kernel(train @ train.T, test @ train.T, norms)
        eigenvalues, axes = _leading(train.T @ train, float)
        basis = train[:, : len(eigenvalues)] if in_place else np.empty((len(train), len(eigenvalues)))
        whitening = axes / np.sqrt(eigenvalues)
        for rows in batches(*train.shape):
            basis[rows] = train[rows] @ whitening
        return cls(basis, eigenvalues, test @ axes, norms)

    @classmethod
    def from_kernel(
        cls, train_kernel: Array, test_kernel: Array, test_norms: Array, precision: DTypeLike = float
    ) -> "Components":
        """Decompose a kernel. The `precision` of its products decides which eigenvalues are rounding."""
        eigenvalues, basis = _leading(train_kernel, precision)
        return cls(basis, eigenvalues, test_kernel @ basis / np.sqrt(eigenvalues), test_norms)


class KernelSum:
    """Adds up a split's kernel, in float64, from blocks of features with the training rows first."""

    def __init__(self, n_train: int, n_test: int) -> None:
        self._train, self._test = np.zeros((n_train, n_train)), np.zeros((n_test, n_train))
        self._norms = np.zeros(n_test)
        self._precision: DTypeLike = float

    def add(self, block: Array, among: tuple[Array, Array] | None = None) -> None:
        """Add a block of features, which may hold only the training and test subjects at places `among`."""
        train, test = np.split(block, [len(among[0] if among else self._train)])
        if among is None:
            self._train += train @ train.T
            self._test += test @ train.T
        else:
            self._train[among[0][:, None], among[0]] += train @ train.T
            self._test[among[1][:, None], among[0]] += test @ train.T
        self._norms[among[1] if among else ...] += np.vecdot(test, test)
        self._precision = block.dtype

    def subtract(self, left: Array, right: Array) -> None:
        """Take off ``left @ right.T`` and its transpose. Each has the training rows first."""
        n_train, first, second = len(self._train), np.hstack([left, right]), np.hstack([right, left])
        for rows in batches(n_train, n_train):
            self._train[rows] -= first[rows] @ second[:n_train].T
        self._test -= first[n_train:] @ second[:n_train].T
        self._norms -= np.vecdot(first, second)[n_train:]

    @property
    def trace(self) -> float:
        """The training kernel's trace."""
        return float(np.trace(self._train))

    @classmethod
    def mixed(cls, sums: Sequence["KernelSum"], factors: Array) -> "KernelSum":
        """Add up several blocks' kernels, each times its factor."""
        total = cls(*sums[0]._test.shape[::-1])
        for part, factor in zip(sums, factors, strict=True):
            total._train += factor * part._train
            total._test += factor * part._test
            total._norms += factor * part._norms
        total._precision = sums[0]._precision
        return total

    def components(self) -> Components:
        """Decompose the sum."""
        return Components.from_kernel(self._train, self._test, self._norms, self._precision)


class FeatureStack:
    """Stands in for `KernelSum` with fewer features than subjects, by keeping the features themselves."""

    def __init__(self, n_train: int) -> None:
        self._n_train = n_train
        self._blocks: list[Array] = []

    def add(self, block: Array) -> None:
        """Add a block of transformed features."""
        self._blocks.append(block)

    def features(self) -> tuple[Array, Array]:
        """Return the training and the test subjects' features."""
        stacked = self._blocks[0] if len(self._blocks) == 1 else np.hstack(self._blocks)
        return stacked[: self._n_train], stacked[self._n_train :]

    @property
    def trace(self) -> float:
        """The training kernel's trace."""
        return float(sum(np.square(block[: self._n_train], dtype=float).sum() for block in self._blocks))

    @classmethod
    def mixed(cls, stacks: Sequence["FeatureStack"], factors: Array) -> "FeatureStack":
        """Join several blocks, so that each one's kernel is multiplied by its factor."""
        total = cls(stacks[0]._n_train)
        for part, factor in zip(stacks, factors, strict=True):
            total._blocks += [np.sqrt(factor) * block for block in part._blocks]
        return total

    def components(self) -> Components:
        """Decompose their kernel."""
        return Components.from_features(*self.features())


def _leading(products: Array, precision: DTypeLike) -> tuple[Array, Array]:
    driver = "evd" if len(products) <= _LARGEST_EVD else "evr"
    eigenvalues, vectors = eigh(products, driver=driver, check_finite=False)
    rounding = float(np.spacing(np.ones(1, precision))[0]) ** 0.75 * eigenvalues.max(initial=0)
    kept = np.flatnonzero(eigenvalues > rounding)[::-1]
    return eigenvalues[kept], vectors[:, kept]


def share_of_two(parts: Array, units: Array) -> Array:
    """Return the share of each column's sum that is due to the two people who add most to it."""
    totals = np.zeros((units.max() + 1, parts.shape[1]))
    np.add.at(totals, units, parts)
    return np.sort(totals, axis=0)[-2:].sum(axis=0) / (totals.sum(axis=0) + 1e-300)


_RATIOS = (1 / 4, 4, 1 / 16, 16, 0)
_SIGNAL_GRID = np.exp(np.linspace(LOG_RATIO_GRID[0], LOG_RATIO_GRID[-1], 131))


def share_grid(n_blocks: int) -> Array:
    """Return (mixtures, blocks): equal shares, then each block weighed up or down, and alone.

    >>> share_grid(2)[:, 0].round(2)
    array([0.5 , 0.2 , 0.8 , 0.06, 0.94, 0.  , 1.  ])
    """
    if n_blocks == 1:
        return np.ones((1, 1))
    alone = np.eye(n_blocks)
    weights = np.vstack([np.ones(n_blocks), *(1 + (ratio - 1) * alone for ratio in _RATIOS), alone])
    shares = weights / weights.sum(axis=1, keepdims=True)
    order = np.sort(np.unique(shares.round(12), axis=0, return_index=True)[1])
    return shares[order]


def decompose(sums: Sequence[KernelSum] | Sequence[FeatureStack]) -> Iterator[tuple[Array, Components]]:
    """Yield each mixture of `share_grid`, as the factors on its blocks' kernels and its components.

    A block's share is of the kernel's trace, so its number of features gives it no say.
    """
    traces = np.array([total.trace for total in sums]) if len(sums) > 1 else np.ones(1)
    for shares in share_grid(len(sums)):
        factors = shares * traces.sum() / np.where(traces > 0, traces, np.inf)
        mixed = type(sums[0]).mixed(sums, factors) if len(sums) > 1 else sums[0]  # type: ignore[arg-type]
        yield factors, mixed.components()


@dataclass(frozen=True, eq=False)
class Mixtures:
    """A split's kernel for each row of `share_grid`, of which one at a time need be in memory."""

    factors: Array
    """(mixtures, blocks)"""
    components: Callable[[int], Components]

    @classmethod
    def held(cls, made: Sequence[tuple[Array, Components]]) -> "Mixtures":
        """Return those that `decompose` has made."""
        return cls(np.array([factors for factors, _ in made]), lambda mixture: made[mixture][1])

    def narrowed(self) -> "Components | Mixtures":
        """Return the one kernel of a single block, or else all of them."""
        return self.components(0) if len(self.factors) == 1 else self


def best_log_likelihood(components: Components, targets: Array) -> Array:
    """Return each row's log likelihood, up to a constant, at its best signal, noise and mean."""
    n_subjects, eigenvalues = targets.shape[1], components.eigenvalues
    centred = targets - targets.mean(axis=1, keepdims=True)
    inside, ones = centred @ components.basis, components.basis.sum(axis=0)
    variances = 1 + np.outer(eigenvalues * len(eigenvalues) / (eigenvalues.sum() or 1), _SIGNAL_GRID)
    passed, total = 1 / variances, np.vecdot(centred, centred)[:, None]
    squares = np.maximum(total - np.vecdot(inside, inside)[:, None], 0) + inside**2 @ passed
    of_ones = max(n_subjects - ones @ ones, 0) + ones**2 @ passed
    squares -= ((inside * ones) @ (passed - 1)) ** 2 / of_ones
    log_determinant = np.log(variances).sum(axis=0) + np.log(of_ones)
    return (
        -0.5 * ((n_subjects - 1) * np.log(np.maximum(squares, 1e-12 * total + 1e-300)) + log_determinant)
    ).max(axis=1)
