"""An average of kernel ridge regressions, with and without the confounds as fixed effects.

The fit without them learns from the differences between sites too, and so reads the site. The fit with them
does not, and has less to learn from. Each is a GP, averaged over a grid of penalties by its marginal
likelihood. That suits a signal spread over all the components, and shrinks too little where a few large ones
carry it. So a third part is the mean of the two fits, averaged by how much its held-out scores say about the
target beyond the confounds, and rescaled. The three parts are weighted by that same evidence.

The grid does not depend on the targets, so all that a permutation costs is matrix products.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import expit

from nipype_confound.data.cohort import Array, members_by_size
from nipype_confound.models.gp.kernels import Components
from nipype_confound.numerics import batches, times

SIGNALS = 0.5 * 3.0 ** np.arange(-2, 7)
"""Ratios of signal to noise, for a centred kernel with a mean diagonal of 1."""
PARTS = ((0.35, 1.0, 1.5), (0.2, 1.0, 1.5), (0.45, 0.5, 1.0))
"""Each part's prior share, and the median and log standard deviation of its prior on the signal."""
_TEMPERING = 0.3
"""The power of a part's held-out likelihood by which its share is multiplied. Those likelihoods are noisy."""
_LARGEST_BLOCK = 50
"""A larger unit, such as a site, is solved when it is needed, and its block is not kept."""
_TINY = 1e-11


@dataclass(frozen=True, eq=False)
class ScoreLikelihood:
    """``score = by_target * target + offsets . confounds + noise`` in held-out scores, for each row.

    By Rao Eq. 13 this holds in the population as it does in a biased sample.
    """

    by_target: Array
    """Shrunk where it is not well above its standard error, and never negative."""
    offsets: Array
    noise_variance: Array
    log_evidence: Array
    """Against scores that say nothing about the target."""
    offset_share: Array
    """How much of the offsets to believe: F / (F + 1), from the confounds' F statistic given the target."""

    @classmethod
    def of(cls, held_out: Array, targets: Array, design: Array) -> "ScoreLikelihood":
        """Regress each row of held-out scores on its targets and the confounds' design."""
        return ScoreRegression(targets, design).of(held_out - held_out.mean(axis=1, keepdims=True))

    def gain(self, prior_variance: Array) -> Array:
        """Return the slope of the target's posterior mean on the score, under a normal prior."""
        return self.by_target * prior_variance / (self.by_target**2 * prior_variance + self.noise_variance)


class ScoreRegression:
    """Finds the `ScoreLikelihood` of one set of scores after another, for the same targets.

    `shares` say how much of an independent subject each is, where they come in groups.
    """

    def __init__(self, targets: Array, design: Array, shares: Array | None = None) -> None:
        self._shares, self._is_weighted = (
            np.ones(len(design)) if shares is None else shares,
            shares is not None,
        )
        self._n_subjects, roots = self._shares.sum(), np.sqrt(self._shares)
        centred, columns = (
            (rows - (rows @ self._shares / self._n_subjects)[:, None]) * roots for rows in (targets, design.T)
        )
        axes, lengths, directions = np.linalg.svd(columns.T, full_matrices=False)
        rank = np.count_nonzero(lengths > 1e-9 * lengths.max(initial=0))
        axes, self._to_effects = axes[:, :rank], directions[:rank] / lengths[:rank, None]
        self._along = centred @ axes
        self._total = np.vecdot(centred, centred) + 1e-100
        self._information = np.maximum(self._total - np.vecdot(self._along, self._along), self._rounding)
        self._targets = centred * roots
        self._columns = np.column_stack([self._shares / np.sqrt(self._n_subjects), axes * roots[:, None]])

    @property
    def _rounding(self) -> Array:
        return 1e-14 * self._total + 1e-100

    def of(self, held_out: Array) -> ScoreLikelihood:
        """Regress each row, which must lie about 0, on its targets and the confounds."""
        (level, along), with_target = (
            np.hsplit(held_out @ self._columns, [1]),
            np.vecdot(held_out, self._targets),
        )
        total = (
            np.vecdot(held_out, held_out * self._shares if self._is_weighted else held_out) - level[:, 0] ** 2
        )
        slope = (with_target - np.vecdot(along, self._along)) / self._information
        slope *= self._information > 1e-12 * self._total  # or the confounds determine the target
        squares = np.maximum(total - np.vecdot(along, along) - slope**2 * self._information, self._rounding)
        rank = len(self._to_effects)
        noise_variance = squares / max(self._n_subjects - 2 - rank, 1)
        of_confounds = np.maximum(total - with_target**2 / self._total - squares, 0)
        error = np.sqrt(noise_variance / self._information)
        z = np.maximum(slope, 0) / error
        return ScoreLikelihood(
            error * z**3 / (z**2 + 2),
            (along - slope[:, None] * self._along) @ self._to_effects,
            noise_variance,
            self._n_subjects / 2 * np.log1p(z**2 * noise_variance / squares),
            of_confounds / (of_confounds + max(rank, 1) * noise_variance),
        )


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """A ridge regression, or an average of several, for each row of the targets."""

    coefficients: Array
    """(targets, components), acting on centred scores"""
    held_out: Array
    """(targets, subjects), about 0, each from a fit without that subject's unit"""
    log_weight: Array

    def towards(self, other: "RidgeFit", share: Array | float) -> "RidgeFit":
        """Return a mean with `share` of the other fit, which has the weight of both."""
        share = np.reshape(share, (-1, 1))
        held_out = other.held_out - self.held_out
        held_out *= share
        held_out += self.held_out
        return RidgeFit(
            self.coefficients + share * (other.coefficients - self.coefficients),
            held_out,
            np.logaddexp(self.log_weight, other.log_weight),
        )

    def averaged_with(self, other: "RidgeFit") -> "RidgeFit":
        """Return the mean of two fits, by their weights."""
        return self.towards(other, expit(other.log_weight - self.log_weight))


class _ByUnit:
    """A block-diagonal matrix with a block for each unit. Calling it multiplies each of some rows by it.

    Parameters
    ----------
    members : list of ndarray of shape (units, size)
        As from `members_by_size`.
    diagonal : ndarray of shape (subjects,)
        It serves the units of one subject.
    blocks : callable
        From the members of larger units, makes what multiplies their (units, size, k) values.
    """

    def __init__(
        self, members: list[Array], diagonal: Array, blocks: Callable[[Array], Callable[[Array], Array]]
    ) -> None:
        self._diagonal = diagonal
        self._larger = [(each, blocks(each)) for each in members if each.shape[1] > 1]

    def __call__(self, rows: Array) -> Array:
        product = rows * self._diagonal
        for members, multiplied in self._larger:
            product.T[members] = multiplied(rows.T[members])
        return product

    @classmethod
    def of_product(cls, members: list[Array], left: Array, right: Array) -> "_ByUnit":
        """Return the blocks of ``left @ right.T``."""

        def blocks(units: Array) -> Callable[[Array], Array]:
            first, second = left[units], right[units].mT
            if units.shape[1] > _LARGEST_BLOCK:
                return lambda values: first @ (second @ values)
            return (first @ second).__matmul__

        return cls(members, np.vecdot(left, right), blocks)

    @classmethod
    def leaving_out(
        cls, members: list[Array], leverages: Array, factor: Callable[[Array], Array]
    ) -> "_ByUnit":
        """Invert the blocks of I - F F', whose F has the rows ``factor(subjects)``.

        A block is singular where its unit is alone at a level of a fixed effect, whose value then drops out.
        """

        def solved(units: Array, values: Array) -> Array:
            own = factor(units)
            if own.shape[1] <= own.shape[2]:
                return np.linalg.solve((1 + _TINY) * np.eye(own.shape[1]) - own @ own.mT, values)
            small = (1 + _TINY) * np.eye(own.shape[2]) - own.mT @ own  # Woodbury's identity
            return values + own @ np.linalg.solve(small, own.mT @ values)

        def blocks(units: Array) -> Callable[[Array], Array]:
            if units.shape[1] > _LARGEST_BLOCK:
                return lambda values: np.array(list(map(solved, units[:, None], values[:, None])))[:, 0]
            values, vectors = np.linalg.eigh(np.eye(units.shape[1]) - (own := factor(units)) @ own.mT)
            return (vectors / np.where(values > _TINY, values, np.inf)[:, None] @ vectors.mT).__matmul__

        return cls(members, 1 / np.where(1 - leverages > _TINY, 1 - leverages, np.inf), blocks)


class _Smoother(NamedTuple):
    """All of one ridge regression that does not depend on the targets, with D = I + signal * K."""

    shrinkage: Array
    solved_fixed: Array
    """D^-1 times its fixed columns."""
    covariance: Array
    """Of their effects."""
    log_determinant: float
    left_out: _ByUnit
    """Turns the duals into each unit's held-out errors."""
    own_pull: _ByUnit | None
    """Turns those errors into how far the unit moves the confounds' part of its own prediction."""


class Ridges:
    """A training set's ridge regressions, with free coefficients for the mean and the `removed` columns.

    A held-out score is the features' part of a prediction, about the other subjects' mean features. As in
    `held_out_predictions`, leaving a unit out also leaves it out of the centring and the removal.

    Parameters
    ----------
    components : Components
    design : ndarray of shape (subjects, k)
        The confounds.
    units : ndarray of shape (subjects,)
    removed : ndarray of shape (subjects, columns)
        What the features were adjusted for.
    shares : ndarray of shape (subjects,), optional
        The rows' `repeat_weights`, where they come in groups.
    signals : ndarray, default: `SIGNALS`
    """

    def __init__(
        self,
        components: Components,
        design: Array,
        units: Array,
        removed: Array,
        shares: Array | None = None,
        signals: Array = SIGNALS,
    ) -> None:
        total, mean_scores = components.eigenvalues.sum(), components.mean_scores
        mean_diagonal = max(total / len(units) - mean_scores @ mean_scores, 1e-12 * total) or 1.0
        self._design, self.shares = design, shares
        self._roots, self._axes = np.ones(len(units)) if shares is None else np.sqrt(shares), None
        roots = self._roots[:, None]
        if shares is not None:  # a weighted regression is a plain one of rows that are scaled by the roots
            rank = len(components.eigenvalues)
            components = Components.from_features(roots * components.train_scores, np.eye(rank))
            self._axes, design = components.test_scores, design * roots
        self._components, self._members = components, members_by_size(units)
        self._free = free = orth(roots * np.column_stack([np.ones(len(units)), removed]), rcond=1e-9)
        axes, lengths, _ = np.linalg.svd(design - free @ (free.T @ design), full_matrices=False)
        self._fixed = np.hstack([free, axes[:, lengths > 1e-7 * np.sqrt(len(units))]])
        self._fixed_inside = components.basis.T @ self._fixed
        self._refit_free = _ByUnit.leaving_out(self._members, np.vecdot(free, free), free.__getitem__)
        self._signals, self._smoothers = signals, list(self._prepared(signals / mean_diagonal))

    def averaged(self, targets: Array) -> RidgeFit:
        """Fit the average of them all, to each row of the targets."""
        regression, spread = ScoreRegression(targets, self._design, self.shares), targets.var(axis=1)
        parts: list[RidgeFit] = []
        for signal, (plain, within) in zip(self._signals, self.fits(targets), strict=True):
            mean = plain.towards(within, 0.5)
            likelihood = regression.of(mean.held_out)
            gain = likelihood.gain(spread)[:, None]
            rescaled = RidgeFit(gain * mean.coefficients, gain * mean.held_out, likelihood.log_evidence)
            fits = [
                replace(fit, log_weight=fit.log_weight - 0.5 * (np.log(signal / median) / log_sd) ** 2)
                for fit, (_, median, log_sd) in zip((plain, within, rescaled), PARTS, strict=True)
            ]
            parts = list(map(RidgeFit.averaged_with, parts, fits)) or fits
        weighted = (
            replace(part, log_weight=np.log(share) + _TEMPERING * regression.of(part.held_out).log_evidence)
            for part, (share, *_) in zip(parts, PARTS, strict=True)
        )
        return reduce(RidgeFit.averaged_with, weighted)

    def fits(self, targets: Array) -> Iterator[list[RidgeFit]]:
        """Yield each signal's fits without and with the confounds, weighted by their restricted likelihood.

        With groups, that of their held-out errors takes its place.
        """
        basis, n_free, targets = self._components.basis, self._free.shape[1], targets * self._roots
        targets -= targets @ self._free @ self._free.T
        inside, along = targets @ basis, targets @ self._fixed
        rounding = 1e-12 * np.vecdot(targets, targets) + 1e-100
        refitted, roots = self._refit_free(targets), np.sqrt(self._components.eigenvalues)

        def fit(smoother: _Smoother, solved: Array) -> RidgeFit:
            n_fixed, shrinkage = len(smoother.covariance), smoother.shrinkage
            fixed_inside = self._fixed_inside[:, :n_fixed]
            effects = (along[:, :n_fixed] - inside * shrinkage @ fixed_inside) @ smoother.covariance
            duals = np.dot(-effects, smoother.solved_fixed.T)
            duals += solved
            errors = smoother.left_out(duals)
            held_out = refitted - errors
            if smoother.own_pull:  # take off the confounds' part, as fitted without the unit
                rest = smoother.own_pull(errors)
                rest -= effects[:, n_free:] @ self._fixed[:, n_free:].T
                held_out += self._refit_free(rest)
            coefficients = (inside - effects @ fixed_inside.T) * (shrinkage / roots)
            if self._axes is None:
                log_squares = np.log(np.maximum(np.vecdot(duals, targets), rounding))
                log_weight = -0.5 * ((len(basis) - n_fixed) * log_squares + smoother.log_determinant)
                return RidgeFit(coefficients, held_out, log_weight)
            # The likelihood would read rescans as proof that there is no noise.
            log_weight = -0.5 * (self._roots @ self._roots) * np.log(np.vecdot(errors, errors) + rounding)
            return RidgeFit(coefficients @ self._axes.T, held_out / self._roots, log_weight)

        for some in batches(len(self._smoothers), len(targets), 256):  # a product needs many rows to be quick
            pairs = self._smoothers[some]
            solved = times(np.array([inside * -plain.shrinkage for plain, _ in pairs]), basis.T[None])
            solved += targets
            yield from ([fit(each, own) for each in pair] for pair, own in zip(pairs, solved, strict=True))

    def _prepared(self, signals: Array) -> Iterator[list[_Smoother]]:
        """Each signal's regressions, without and with the confounds among the fixed columns."""
        basis, strengths = self._components.basis, np.outer(signals, self._components.eigenvalues)
        shrinkages, widths = strengths / (1 + strengths), (self._free.shape[1], self._fixed.shape[1])
        followed = np.hstack(
            [shrinkages @ basis[rows].T ** 2 for rows in batches(len(basis), basis.shape[1], 2**16)]
        )
        solved = self._fixed.T - times(shrinkages[:, None] * self._fixed_inside.T, basis.T[None])
        for shrinkage, own, rows in zip(shrinkages, followed, solved, strict=True):
            yield [self._smoother(shrinkage, own, rows[:width].T) for width in widths]

    def _smoother(self, shrinkage: Array, followed: Array, solved: Array) -> _Smoother:
        basis, n_free, fixed = self._components.basis, self._free.shape[1], self._fixed[:, : solved.shape[1]]
        root = np.linalg.inv(np.linalg.cholesky(information := fixed.T @ solved)).T
        estimator = solved @ (covariance := root @ root.T)

        def factor(subjects: Array) -> Array:
            return np.concatenate([basis[subjects] * np.sqrt(shrinkage), solved[subjects] @ root], axis=-1)

        return _Smoother(
            shrinkage,
            solved,
            covariance,
            np.linalg.slogdet(information)[1] - np.log1p(-shrinkage).sum(),
            _ByUnit.leaving_out(self._members, followed + np.vecdot(estimator, solved), factor),
            _ByUnit.of_product(self._members, fixed[:, n_free:], estimator[:, n_free:])
            if fixed.shape[1] > n_free
            else None,
        )
