"""A split's features as principal components of its training rows: all that a linear GP needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import eigh

from nipype_confound.methods.sample.cohort import Array

_LARGEST_EVD = 32_766
"""Beyond this order, the workspace of LAPACK's usual solver overflows a 32-bit integer, with no error."""


@dataclass(frozen=True, eq=False)
class Components:
    """The training kernel is ``basis @ diag(eigenvalues) @ basis.T``, largest eigenvalue first."""

    basis: Array
    """(training subjects, components), orthonormal"""
    eigenvalues: Array
    test_scores: Array
    """(test subjects, components)"""
    test_norms: Array
    """Each test subject's squared length, which includes what lies outside the components."""

    @property
    def train_scores(self) -> Array:
        return self.basis * np.sqrt(self.eigenvalues)

    @property
    def mean_scores(self) -> Array:
        """The training subjects' mean, which is 0 unless the kernel is curved."""
        return self.basis.mean(axis=0) * np.sqrt(self.eigenvalues)

    def duals(self, loadings: Array) -> Array:
        """Weights on training subjects, such that ``train.T @ duals`` acts as `loadings` do on scores."""
        return self.basis @ (loadings / np.sqrt(self.eigenvalues)[:, None])

    @classmethod
    def empty(cls, n_train: int, n_test: int) -> "Components":
        return cls(np.empty((n_train, 0)), np.empty(0), np.empty((n_test, 0)), np.zeros(n_test))

    @classmethod
    def from_features(cls, train: Array, test: Array) -> "Components":
        """Decompose whichever of the subject and feature sides is smaller."""
        train, test = np.asarray(train, float), np.asarray(test, float)
        norms = np.einsum("ij,ij->i", test, test)
        if train.shape[1] >= len(train):
            return cls.from_kernel(train @ train.T, test @ train.T, norms)
        eigenvalues, axes = _leading(train.T @ train, float)
        return cls(train @ (axes / np.sqrt(eigenvalues)), eigenvalues, test @ axes, norms)

    @classmethod
    def from_kernel(
        cls, train_kernel: Array, test_kernel: Array, test_norms: Array, precision: DTypeLike = float
    ) -> "Components":
        """`precision` is that of the products, and decides which eigenvalues are only rounding."""
        eigenvalues, basis = _leading(train_kernel, precision)
        return cls(basis, eigenvalues, test_kernel @ basis / np.sqrt(eigenvalues), test_norms)


class KernelSum:
    """Adds up a split's kernel, in float64, from blocks of features with the training rows first."""

    def __init__(self, n_train: int, n_test: int) -> None:
        self._train, self._test = np.zeros((n_train, n_train)), np.zeros((n_test, n_train))
        self._norms = np.zeros(n_test)
        self._precision: DTypeLike = float

    def add(self, block: Array) -> None:
        train, test = block[: len(self._train)], block[len(self._train) :]
        self._train += train @ train.T
        self._test += test @ train.T
        self._norms += np.vecdot(test, test)
        self._precision = block.dtype

    @property
    def trace(self) -> float:
        return float(np.trace(self._train))

    @classmethod
    def mixed(cls, sums: Sequence["KernelSum"], factors: Array) -> "KernelSum":
        total = cls(*sums[0]._test.shape[::-1])
        for part, factor in zip(sums, factors, strict=True):
            total._train += factor * part._train
            total._test += factor * part._test
            total._norms += factor * part._norms
        total._precision = sums[0]._precision
        return total

    def components(self) -> Components:
        return Components.from_kernel(self._train, self._test, self._norms, self._precision)


class FeatureStack:
    """The same for fewer features than subjects, where no subject x subject matrix is needed."""

    def __init__(self, n_train: int) -> None:
        self._n_train = n_train
        self._blocks: list[Array] = []

    def add(self, block: Array) -> None:
        self._blocks.append(block)

    def features(self) -> tuple[Array, Array]:
        stacked = self._blocks[0] if len(self._blocks) == 1 else np.hstack(self._blocks)
        return stacked[: self._n_train], stacked[self._n_train :]

    @property
    def trace(self) -> float:
        return float(sum(np.square(block[: self._n_train], dtype=float).sum() for block in self._blocks))

    @classmethod
    def mixed(cls, stacks: Sequence["FeatureStack"], factors: Array) -> "FeatureStack":
        total = cls(stacks[0]._n_train)
        for part, factor in zip(stacks, factors, strict=True):
            total._blocks += [np.sqrt(factor) * block for block in part._blocks]
        return total

    def components(self) -> Components:
        return Components.from_features(*self.features())


def _leading(products: Array, precision: DTypeLike) -> tuple[Array, Array]:
    driver = "evd" if len(products) <= _LARGEST_EVD else "evr"
    eigenvalues, vectors = eigh(products, driver=driver, check_finite=False)
    rounding = float(np.spacing(np.ones(1, precision))[0]) ** 0.75 * eigenvalues.max(initial=0)
    kept = np.flatnonzero(eigenvalues > rounding)[::-1]
    return eigenvalues[kept], vectors[:, kept]
