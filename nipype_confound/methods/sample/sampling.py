"""Folds, and subsamples in which target and confounds are as related as asked (Rao 4.3.1-4.3.2)."""

import numpy as np
from scipy.linalg import orth
from scipy.special import expit, logit

from nipype_confound.methods.numerics.regression import standardised
from nipype_confound.methods.sample.cohort import Array, Cohort, by_appearance
from nipype_confound.methods.sample.encoding import binned, design_of, level_cells
from nipype_confound.methods.sample.units import unit_means


def assign_folds(cohort: Cohort, n_folds: int, rng: np.random.Generator, *, by_target: bool) -> Array:
    """A fold for each subject. Units stay whole, and levels, and optionally targets, are spread evenly."""
    units = cohort.units
    first = np.unique(units, return_index=True)[1]
    target = unit_means(cohort.target.values, units) * by_target
    keys = [level_cells(cohort.confounds, len(cohort))[first], target]
    if cohort.target.is_categorical:
        keys.reverse()
    keys.insert(0, -np.bincount(units))
    if cohort.trainable is not None:  # so that the training sets are of one size
        keys.insert(0, -np.bincount(units, cohort.trainable))
    order = np.lexsort((rng.random(len(first)), *keys[::-1]))
    # Deal the sorted units out in rounds, one to each fold.
    rounds = np.tile(rng.permutation(n_folds), (-(-len(order) // n_folds), 1))
    if by_target and not cohort.target.is_categorical:
        rounds = rng.permuted(rounds, axis=1)
    folds = np.empty(len(order), int)
    folds[order] = rounds.ravel()[: len(order)]
    return folds[units]


def unrelated_subset(cohort: Cohort, rng: np.random.Generator) -> Array:
    """A mask that thins the cohort at random, where the association comes from, until none is left."""
    design = design_of(cohort.confounds)
    kept = np.ones(len(cohort), bool)
    while (n_kept := kept.sum()) > 4:
        basis = orth(design[kept] - design[kept].mean(axis=0), rcond=1e-9)
        outputs = cohort.target.coded(cohort.target.values[None, kept])[0]
        target, variances = standardised(outputs).T, outputs.var(axis=1)
        fitted = basis @ (basis.T @ target)
        explained = np.vecdot(fitted.T, fitted.T).max() / n_kept
        # r of 0.02 at most, plus a tenth of what further columns would explain by chance.
        if explained <= 0.02**2 + 0.1 * max(basis.shape[1] - 1, 0) / n_kept:
            break
        blame = np.maximum((fitted * target) @ (variances / variances.max()), 0)  # which spares a rare class
        n_dropped = max(1, int(0.05 * n_kept * np.sqrt(explained)))
        n_dropped = min(n_dropped, int(np.count_nonzero(blame)))
        kept[rng.choice(np.flatnonzero(kept), n_dropped, replace=False, p=blame / blame.sum())] = False
    return kept


def bias_direction(cohort: Cohort) -> Array:
    """The one score that a biased sample ties to the target: the sum of the standardised confounds.

    Levels alternate between +1 and -1 from the largest down, so their names do not matter.
    """
    parts = []
    for confound in cohort.confounds:
        values = confound.values
        if confound.is_categorical:
            codes = by_appearance(confound.codes)
            ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
            values = 1.0 - 2 * (ranks[codes] % 2)
        parts.append(standardised(values))
    score = parts[0]
    for part in parts[1:]:
        score = score + (part if part @ score >= 0 else -part)  # opposed confounds would cancel
    return standardised(score)


class BiasedSampler:
    """Draws samples that keep the marginals and aim for a given target-confound correlation.

    Inclusion probabilities are as even as those two demands allow (they have maximum entropy).
    """

    def __init__(self, pool: Cohort, direction: Array, size: int, bias: float) -> None:
        self._pool, self._size = pool, size
        self._target, self._direction = standardised(pool.target.values), standardised(direction)
        quartiles = design_of([binned(pool.target, 4)])
        margins = [np.ones(len(pool)), self._target, self._target**2, quartiles, design_of(pool.confounds, 2)]
        self._margins = orth(np.column_stack(margins), rcond=1e-9)
        self._bias, product = bias, self._target * self._direction
        low, high = -30.0, 30.0
        for _ in range(20):
            tilt = (low + high) / 2
            self._probabilities = self._keeping_margins(tilt * product)
            low, high = (tilt, high) if self._probabilities @ product / size < bias else (low, tilt)

    def draw(self, rng: np.random.Generator) -> Array:
        """Rows of the pool: the nearest to the aim of a few systematic draws."""
        draws = [self._systematic(rng) for _ in range(10)]
        achieved = [standardised(self._target[rows]) @ standardised(self._direction[rows]) for rows in draws]
        return draws[np.argmin(np.abs(np.array(achieved) / self._size - self._bias))]

    def _systematic(self, rng: np.random.Generator) -> Array:
        pool = self._pool
        strata = (binned(pool.target, 4).codes, level_cells(pool.confounds, len(pool)))
        order = np.lexsort((rng.random(len(pool)), *strata))
        passed = np.floor(np.cumsum(self._probabilities[order]) + rng.random())
        picked = np.diff(passed, prepend=0)
        return np.sort(order[np.argsort(-picked, kind="stable")[: self._size]])

    def _keeping_margins(self, tilt: Array) -> Array:
        margins, share = self._margins, min(self._size / len(self._pool), 1 - 1e-9)
        log_odds = logit(share) + tilt
        for _ in range(100):
            probabilities = expit(log_odds)
            hessian = (margins.T * (probabilities * (1 - probabilities) + 1e-6)) @ margins
            step = margins @ np.linalg.solve(hessian, margins.T @ (share - probabilities))
            if (largest := np.abs(step).max()) < 1e-6:
                break
            log_odds += step / max(largest / 2, 1)
        return probabilities
