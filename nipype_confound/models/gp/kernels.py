"""A split's linear and squared-exponential kernels, decomposed, and the choice among them.

A fit chooses by marginal likelihood among mixtures of the blocks' kernels, each linear or curved. These
candidates do not depend on the targets. So each is decomposed once for a split, and every permutation makes
its own choice at the cost of a matrix product.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import eigh, pinvh

from nipype_confound.data.cohort import Array
from nipype_confound.models.gp.likelihood import LOG_RATIO_GRID
from nipype_confound.numerics import batches, stream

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
        """Decompose a kernel. The `precision` of its products decides which eigenvalues are rounding."""
        eigenvalues, basis = _leading(train_kernel, precision)
        return cls(basis, eigenvalues, test_kernel @ basis / np.sqrt(eigenvalues), test_norms)


class KernelSum:
    """Adds up a split's kernel, in float64, from blocks of features with the training rows first."""

    def __init__(self, n_train: int, n_test: int) -> None:
        self._train, self._test = np.zeros((n_train, n_train)), np.zeros((n_test, n_train))
        self._norms = np.zeros(n_test)
        self._precision: DTypeLike = float

    def add(self, block: Array) -> None:
        """Add a block of transformed features."""
        train, test = block[: len(self._train)], block[len(self._train) :]
        self._train += train @ train.T
        self._test += test @ train.T
        self._norms += np.vecdot(test, test)
        self._precision = block.dtype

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


WIDTHS = (2, 4, 8, 32)
FEWEST_LANDMARKS = 1000


def _n_landmarks(n_train: int, linear_rank: int) -> int:
    """Count the landmarks: everyone, unless that takes several times the room of the linear kernel."""
    enough = max(FEWEST_LANDMARKS, linear_rank)
    return n_train if n_train <= 2 * enough else enough


@dataclass(frozen=True, eq=False)
class Expansion:
    """From a subject's products with the landmarks to what a readout takes."""

    squared_length: float
    landmark_norms: Array
    loadings: Array
    """(landmarks, k)"""
    points: Array | None = None
    """(landmarks, axes): synthetic landmarks, on some axes. The products given are then with those axes."""

    def projections(self, products: Array, norms: Array) -> Array:
        """Return a readout's projections, from subjects' products and their squared lengths."""
        products = products if self.points is None else products @ self.points.T
        return _kernel(products, norms, self.landmark_norms, self.squared_length) @ self.loadings


class Rbf:
    """A split's squared-exponential kernel, which follows from its linear one with no pass over the features.

    ``k(a, b) = exp(-|a - b|^2 / (width * m))``, where m is the training subjects' mean squared length. It is
    exact for a few thousand subjects. Beyond that it is the Nystrom form on some of them, the landmarks.
    """

    def __init__(self, linear: Components, width: float) -> None:
        self.linear, self._scores = linear, linear.train_scores
        self._norms = np.vecdot(self._scores, self._scores)
        self._squared_length = width * (float(self._norms.mean()) or 1.0)
        n_train = len(self._norms)
        chosen = stream(0, "landmarks").permutation(n_train)[: _n_landmarks(n_train, len(linear.eigenvalues))]
        self.landmarks = np.sort(chosen)

    def components(self) -> Components:
        """Decompose the kernel."""
        among, linear = self._among_landmarks(), self.linear
        tested, ones = (
            self._with_landmarks(linear.test_scores, linear.test_norms),
            np.ones(len(linear.test_norms)),
        )
        if len(among) == len(self._norms):
            return Components.from_kernel(among, tested, ones)
        whitened = Components.from_kernel(among, tested, ones)
        axes = whitened.basis / np.sqrt(whitened.eigenvalues)
        train = np.empty((len(self._norms), axes.shape[1]))
        for rows in batches(len(train), len(axes)):
            train[rows] = self._with_landmarks(self._scores[rows], self._norms[rows]) @ axes
        found = Components.from_features(train, whitened.test_scores)
        return Components(found.basis, found.eigenvalues, found.test_scores, ones)

    def expansion(self, components: Components, loadings: Array) -> Expansion:
        """Return what gives new subjects the equivalent of ``components.test_scores @ loadings``."""
        if len(self.landmarks) == len(self._norms):
            weights = components.duals(loadings)
        else:
            at_landmarks = components.basis[self.landmarks] * np.sqrt(components.eigenvalues) @ loadings
            weights = pinvh(self._among_landmarks(), rtol=1e-12) @ at_landmarks
        return Expansion(self._squared_length, self._norms[self.landmarks], weights)

    def _among_landmarks(self) -> Array:
        return self._with_landmarks(self._scores[self.landmarks], self._norms[self.landmarks])

    def _with_landmarks(self, scores: Array, norms: Array) -> Array:
        products = scores @ self._scores[self.landmarks].T
        return _kernel(products, norms, self._norms[self.landmarks], self._squared_length)


def _kernel(products: Array, norms: Array, landmark_norms: Array, squared_length: float) -> Array:
    return np.exp(np.minimum(2 * products - norms[:, None] - landmark_norms, 0) / squared_length)


LINEAR = 0
"""The width that stands for the linear kernel."""
KERNELS = {"linear": (LINEAR,), "rbf": WIDTHS, "auto": (LINEAR, *WIDTHS)}
_RATIOS = (1 / 4, 4, 1 / 16, 16, 0)
_SIGNAL_GRID = np.exp(np.linspace(LOG_RATIO_GRID[0], LOG_RATIO_GRID[-1], 131))
Choice = tuple[int, int]
"""A row of `share_grid`, and a width."""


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


def made_for(n_blocks: int, kernel: str) -> list[Choice]:
    """List what is decomposed for a split, in order. A curved kernel needs the linear one beside it."""
    widths = dict.fromkeys([LINEAR, *KERNELS[kernel]])
    return [(mixture, width) for mixture in range(len(share_grid(n_blocks))) for width in widths]


def most_rank(n_train: int, n_features: int, kernel: str) -> int:
    """Return the most components that any of a split's candidates has."""
    linear = min(n_train, n_features)
    return linear if kernel == "linear" else _n_landmarks(n_train, linear)


def decompose(
    sums: Sequence[KernelSum] | Sequence[FeatureStack], kernel: str
) -> Iterator[tuple[Array, Components]]:
    """Yield each of `made_for`, as the factors on its blocks' kernels and its components.

    A block's share is of the kernel's trace, so its number of features gives it no say.
    """
    traces = np.array([total.trace for total in sums]) if len(sums) > 1 else np.ones(1)
    for shares in share_grid(len(sums)):
        factors = shares * traces.sum() / np.where(traces > 0, traces, np.inf)
        mixed = type(sums[0]).mixed(sums, factors) if len(sums) > 1 else sums[0]  # type: ignore[arg-type]
        yield factors, (linear := mixed.components())
        for width in (width for width in KERNELS[kernel] if width != LINEAR):
            yield factors, Rbf(linear, width).components()


@dataclass(frozen=True, eq=False)
class Candidates:
    """A split's kernels, of which one at a time is in memory."""

    factors: Array
    """(mixtures, blocks)"""
    components: Callable[[Choice], Components]

    @classmethod
    def of(cls, sums: Sequence[KernelSum] | Sequence[FeatureStack], kernel: str) -> "Candidates":
        """Decompose them all in memory, for a small problem."""
        return cls.held(dict(zip(made_for(len(sums), kernel), decompose(sums, kernel), strict=True)))

    @classmethod
    def held(cls, made: Mapping[Choice, tuple[Array, Components]]) -> "Candidates":
        """Return those that `decompose` has made."""
        factors = [each for (_, width), (each, _) in made.items() if width == LINEAR]
        return cls(np.array(factors), lambda choice: made[choice][1])

    def narrowed(self, kernel: str) -> "Components | Candidates":
        """Return the one linear kernel where there is nothing to choose, or else all of them."""
        return self.components((0, LINEAR)) if len(self.factors) == 1 and kernel == "linear" else self

    def choose(
        self, outputs: Array, kernel: str, log_likelihood: Callable[[Components, Array], Array]
    ) -> Iterator[tuple[Choice, Array]]:
        """Yield each candidate that some of `outputs` (permutations, outputs, subjects) prefer, and which."""
        choices = [(mixture, width) for mixture in range(len(self.factors)) for width in KERNELS[kernel]]
        rows = outputs.reshape(-1, outputs.shape[2])
        likelihoods = [log_likelihood(self.components(choice), rows) for choice in choices]
        best = np.reshape(likelihoods, (len(choices), *outputs.shape[:2])).sum(axis=2).argmax(axis=0)
        for index in np.unique(best):
            yield choices[index], np.flatnonzero(best == index)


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
