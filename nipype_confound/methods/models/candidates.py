"""The kernels that a fit chooses among by marginal likelihood: mixtures of blocks, each linear or curved.

The candidates do not depend on the targets. So each is decomposed once for a split, and every shuffle makes
its own choice among them at the cost of a matrix product.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nipype_confound.methods.models.components import Components, FeatureStack, KernelSum
from nipype_confound.methods.models.likelihood import LOG_RATIO_GRID
from nipype_confound.methods.models.rbf import WIDTHS, Rbf, n_landmarks
from nipype_confound.methods.sample.cohort import Array

LINEAR = 0
"""The width that stands for the linear kernel."""
KERNELS = {"linear": (LINEAR,), "rbf": WIDTHS, "auto": (LINEAR, *WIDTHS)}
_RATIOS = (1 / 4, 4, 1 / 16, 16, 0)
_SIGNAL_GRID = np.exp(np.linspace(LOG_RATIO_GRID[0], LOG_RATIO_GRID[-1], 131))
Choice = tuple[int, int]
"""A row of `share_grid`, and a width."""


def share_grid(n_blocks: int) -> Array:
    """(mixtures, blocks): equal shares, then each block weighed up or down against the rest, and alone.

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
    """What is decomposed for a split, in order. A curved kernel needs the linear one beside it."""
    widths = dict.fromkeys([LINEAR, *KERNELS[kernel]])
    return [(mixture, width) for mixture in range(len(share_grid(n_blocks))) for width in widths]


def most_rank(n_train: int, n_features: int, kernel: str) -> int:
    """The most components that any of a split's candidates has."""
    linear = min(n_train, n_features)
    return linear if kernel == "linear" else n_landmarks(n_train, linear)


def decompose(
    sums: Sequence[KernelSum] | Sequence[FeatureStack], kernel: str
) -> Iterator[tuple[Array, Components]]:
    """Each of `made_for`, after the factors on its blocks' kernels.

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
        """All of them in memory, for a small problem."""
        return cls.held(dict(zip(made_for(len(sums), kernel), decompose(sums, kernel), strict=True)))

    @classmethod
    def held(cls, made: Mapping[Choice, tuple[Array, Components]]) -> "Candidates":
        """Return those that `decompose` has made."""
        factors = [each for (_, width), (each, _) in made.items() if width == LINEAR]
        return cls(np.array(factors), lambda choice: made[choice][1])

    def narrowed(self, kernel: str) -> "Components | Candidates":
        """Return the one linear kernel where there is nothing to choose, or else all of them."""
        return self.components((0, LINEAR)) if len(self.factors) == 1 and kernel == "linear" else self

    def choose(self, outputs: Array, kernel: str) -> Iterator[tuple[Choice, Array]]:
        """Each candidate that some of `outputs` (labellings, outputs, subjects) prefer, and those rows."""
        choices = [(mixture, width) for mixture in range(len(self.factors)) for width in KERNELS[kernel]]
        rows = outputs.reshape(-1, outputs.shape[2])
        likelihoods = [best_log_likelihood(self.components(choice), rows) for choice in choices]
        best = np.reshape(likelihoods, (len(choices), *outputs.shape[:2])).sum(axis=2).argmax(axis=0)
        for index in np.unique(best):
            yield choices[index], np.flatnonzero(best == index)


def best_log_likelihood(components: Components, targets: Array) -> Array:
    """Of each row, given the features and a free mean, at its best signal and noise; up to a constant."""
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
