"""Shuffles of the targets that keep their association with the confounds (Rao 4.3.4).

One shuffle serves all the splits of a condition, because they share subjects. Targets move only
between whole units of one size whose members have the same levels. Continuous confounds have no
levels, so there a shuffle is drawn in proportion to its likelihood under a model of the target
given the confounds: the conditional permutation test of Berrett et al. (2020).
"""

from collections.abc import Sequence

import numpy as np

from nipype_confound.methods.cohort import Array, Cohort, by_appearance
from nipype_confound.methods.encoding import design_of, level_cells
from nipype_confound.methods.regression import batches, least_squares, logistic_regression
from nipype_confound.methods.seeds import stream
from nipype_confound.methods.splits import TRAIN, Plan
from nipype_confound.methods.units import members_by_size

_SWAP_ROUNDS = 30


def draw_shuffles(cohort: Cohort, plan: Plan, condition: str, n_shuffles: int, seed: int) -> Array:
    """(shuffles, subjects): the row whose target each subject receives."""
    blocks = level_cells(cohort.confounds, len(cohort))
    trains = np.zeros(len(cohort))
    if plan.drawn_by_target:
        roles = np.array([split.roles for split in plan.conditions[condition]])
        blocks, trains = by_appearance(np.column_stack([blocks, roles.T])), (roles == TRAIN).mean(axis=0)
    continuous = not all(confound.is_categorical for confound in cohort.confounds)
    tilt, residuals = _target_model(cohort, trains) if continuous else (np.zeros(len(cohort)),) * 2

    shuffles = np.empty((n_shuffles, len(cohort)), np.int32)
    for members in members_by_size(cohort.units, blocks, tilt):
        kinds, size = by_appearance(blocks[members]), members.shape[1]
        chain = None
        if continuous:
            unit_tilt = _allowing_for_kinship(tilt[members], residuals[members])
            chain = _SwapChain(
                cohort.target.values[members], unit_tilt, kinds, stream(seed, "hub", condition, size)
            )
        for batch in batches(n_shuffles, members.size * 4):
            streams = [stream(seed, "shuffle", condition, size, n) for n in range(batch.start, batch.stop)]
            sources = chain.draw(streams) if chain else np.array([_within(kinds, rng) for rng in streams])
            shuffles[batch, members] = members[sources]
    return shuffles


def _within(kinds: Array, rng: np.random.Generator) -> Array:
    sources = np.empty(len(kinds), np.intp)
    sources[np.argsort(kinds, kind="stable")] = np.argsort(kinds + rng.random(len(kinds)))
    return sources


def _target_model(cohort: Cohort, trains: Array) -> tuple[Array, Array]:
    """For a target y, a subject's log likelihood is y x tilt plus what no shuffle changes."""
    target, columns = cohort.target.values, [np.ones(len(cohort)), design_of(cohort.confounds, spline_df=3)]
    if np.ptp(trains) > 0:  # training and test sets may be biased differently
        columns += [trains, trains[:, None] * design_of(cohort.confounds)]
    design = np.column_stack(columns)
    if cohort.target.is_categorical:
        log_odds = design @ logistic_regression(design[None], target[None], ridge=0.05)[0]
        return log_odds, target - (1 + np.tanh(log_odds / 2)) / 2
    fitted = design @ least_squares(design[None], target[None])[0]
    variance = max(
        ((target - fitted) ** 2).sum() / max(len(target) - design.shape[1], 1), 1e-9 * target.var()
    )
    return (fitted - fitted.mean()) / variance, target - fitted


def _allowing_for_kinship(tilt: Array, residuals: Array) -> Array:
    """Members of a unit resemble each other, so together they say less than strangers would."""
    size = tilt.shape[1]
    if size == 1:
        return tilt
    kinship = ((residuals.sum(axis=1) ** 2).sum() / max((residuals**2).sum(), 1e-300) - 1) / (size - 1)
    kinship = np.clip(kinship, 0, 0.95)
    return (tilt - kinship / (1 + (size - 1) * kinship) * tilt.sum(axis=1, keepdims=True)) / (1 - kinship)


class _SwapChain:
    """Pairwise swaps, run backwards from the truth to a hub and then forwards to each shuffle.

    That makes the truth and the shuffles exchangeable however short the chain (Besag and Clifford 1989).
    """

    def __init__(self, targets: Array, tilt: Array, kinds: Array, rng: np.random.Generator) -> None:
        self._targets = targets
        self._rounds = []
        for _ in range(_SWAP_ROUNDS):
            order = np.argsort(kinds + rng.random(len(kinds)))
            position = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
            starts = np.flatnonzero((position[:-1] % 2 == 0) & (np.diff(kinds[order]) == 0))
            left, right = order[starts], order[starts + 1]
            self._rounds.append((left, right, tilt[left] - tilt[right]))
        self._hub = self._run(np.arange(len(kinds)), self._rounds[::-1], [rng])[0]

    def draw(self, streams: Sequence[np.random.Generator]) -> Array:
        return self._run(self._hub, self._rounds, streams)

    def _run(
        self, start: Array, rounds: list[tuple[Array, Array, Array]], streams: Sequence[np.random.Generator]
    ) -> Array:
        sources = np.tile(start[:, None], len(streams))
        for left, right, gap in rounds:
            at_left, at_right = sources[left], sources[right]
            log_odds = np.einsum("pbk,pk->bp", self._targets[at_right] - self._targets[at_left], gap)
            chance = np.array([rng.random(len(left)) for rng in streams])
            swap = (2 * chance - 1 < np.tanh(log_odds / 2)).T
            sources[left], sources[right] = (
                np.where(swap, at_right, at_left),
                np.where(swap, at_left, at_right),
            )
        return sources.T
