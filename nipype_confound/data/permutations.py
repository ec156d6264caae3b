"""Restricted permutations: of the targets, keeping their association with the confounds (Rao 4.3.4).

One permutation serves all the splits of a condition, because they share subjects. Targets move only
between whole units of one size whose members have the same levels. Continuous confounds have no
levels, so there targets move only between near neighbours, in proportion to the likelihood under a
model of the target given the confounds (Berrett et al. 2020). Each guards against the other's
fault: neighbours still differ a little, and the model is never quite right. The model includes a
Gaussian process of the confounds, so it follows curves and interactions that nobody named.

``n_shuffles`` counts the permutations that are drawn: one fewer than the option ``permutations``, which
counts the true targets too.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.linalg import orth
from scipy.spatial.distance import cdist

from nipype_confound.data.cohort import Array, Cohort, by_appearance, members_by_size
from nipype_confound.data.encoding import design_of, level_cells
from nipype_confound.data.splits import TEST, TRAIN, Plan
from nipype_confound.numerics import batches, logistic_regression, standardised, stream
from nipype_confound.wording import percent

_SWAP_ROUNDS = 30
_MOST_NEIGHBOURS = 16
_MOST_PAIRS = 100_000
_MOST_IN_REGION = 500
_LENGTH_SCALE = 2.0
"""Of the Matérn kernel, in standard deviations of a confound."""
_RIDGES = np.logspace(3, -2, 26)
_RIDGE_FOR_SCORES, _RIDGE_FOR_CLASSES = 0.5, 0.3
"""Shares of the likeliest ridge. Smoothing too much gives false signal, and too little only costs power."""
_WEIGHT_OF_FIT = 8.0
"""How much more neighbours must agree in their expected target than in any one confound."""
SHARED_TARGETS = 2**0.5
"""How much wider a cross-validated score's null distribution can be than that of fixed predictions.

With residual targets e and predictions H e, where H is 0 within a fold, the score rests on e' H e. Its
variance is tr(H H') + tr(H H), and shuffling against fixed predictions shows only the first term. The second
is never the larger. That bounds any model that is linear in its targets; others are measured.
"""

PermutationReader = Callable[[str, slice], Array]
"""Gives some of a condition's permutations, from memory or from a file."""


def permutation_reader(drawn: Mapping[str, Array]) -> PermutationReader:
    """Return the reader of permutations that are in memory."""
    return lambda condition, batch: drawn[condition][batch]


def draw_all_permutations(cohort: Cohort, plan: Plan, n_shuffles: int, seed: int) -> dict[str, Array]:
    """Return `draw_permutations` for each of the plan's conditions."""
    return {name: draw_permutations(cohort, plan, name, n_shuffles, seed) for name in plan.conditions}


def draw_permutations(cohort: Cohort, plan: Plan, condition: str, n_shuffles: int, seed: int) -> Array:
    """Draw the permutations of one condition's test.

    Parameters
    ----------
    cohort : Cohort
    plan : Plan
        If it was drawn by the target, subjects also stay within their training and test sets.
    condition : str
    n_shuffles : int
        The first few are the same however many are drawn.
    seed : int

    Returns
    -------
    ndarray of shape (n_shuffles, subjects)
        The row whose target each subject receives, so ``target.values[result]`` is the permuted target.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Section 4.3.4.

    Berrett, Wang, Barber and Samworth (2020), Journal of the Royal Statistical Society B 82, 175-197.
    """
    blocks, shares = level_cells(cohort.confounds, len(cohort)), []
    if cohort.trainable is not None:  # or those who train would receive the others' targets
        blocks, shares = by_appearance(np.column_stack([blocks, cohort.trainable])), [1.0 * cohort.trainable]
    if plan.drawn_by_target:
        # Further repeats only deal the same subjects into other folds, blind to the target.
        roles = np.array([split.roles for split in plan.conditions[condition] if not split.repeat])
        blocks = by_appearance(np.column_stack([blocks, roles.T]))
        shares += [(roles == role).mean(axis=0) for role in (TRAIN, TEST)]
    numbers = [confound for confound in cohort.confounds if not confound.is_categorical]
    positions = design_of(numbers) if numbers else np.empty((len(cohort), 0))

    if numbers:
        powers, designs, expected = _target_model(cohort, shares)
        positions = np.hstack([positions, _WEIGHT_OF_FIT * expected])

    shuffles = np.empty((n_shuffles, len(cohort)), np.int32)
    for members in members_by_size(cohort.units, blocks, *positions.T):
        kinds, size = by_appearance(blocks[members]), members.shape[1]
        chain = None
        if numbers:
            near = _neighbourhoods(kinds, positions[members].mean(axis=1), _MOST_NEIGHBOURS)
            chain = _SwapChain(powers[members], designs[members], near, stream(seed, "hub", condition, size))
        for batch in batches(n_shuffles, members.size * 8):
            streams = [stream(seed, "shuffle", condition, size, n) for n in range(batch.start, batch.stop)]
            sources = chain.draw(streams) if chain else np.array([_within(kinds, rng) for rng in streams])
            shuffles[batch, members] = members[sources]
    return shuffles


def weak_permutation_warnings(shuffles: Mapping[str, Array], cohort: Cohort, plan: Plan) -> Iterator[str]:
    """Yield a warning for each condition whose permutations change too few targets to give power."""
    for condition, rows in shuffles.items():
        used = np.unique(np.concatenate([split.rows for split in plan.conditions[condition]]))
        moved = np.mean(cohort.target.values[rows[:50, used]] != cohort.target.values[used])
        possible = 1 - ((np.unique(cohort.target.values[used], return_counts=True)[1] / len(used)) ** 2).sum()
        if moved < 0.25 * possible:
            yield (
                f"A shuffle changes only {percent(moved)} of the targets in the {condition} samples, because "
                "few subjects share their confounds, group size and sets. The permutation test has little "
                "power."
            )


def _within(kinds: Array, rng: np.random.Generator) -> Array:
    sources = np.empty(len(kinds), np.intp)
    sources[np.argsort(kinds, kind="stable")] = np.argsort(kinds + rng.random(len(kinds)))
    return sources


def _pairing(kinds: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Disjoint random pairs of the same kind."""
    order = np.argsort(kinds + rng.random(len(kinds)))
    position = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    starts = np.flatnonzero((position[:-1] % 2 == 0) & (np.diff(kinds[order]) == 0))
    return order[starts], order[starts + 1]


def _neighbourhoods(kinds: Array, positions: Array, most: int) -> Array:
    """Halve each kind along its widest coordinate until the parts are small, or alike throughout."""
    parts, pending = np.empty(len(kinds), int), [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    while pending:
        rows = pending.pop()
        values = positions[rows, np.ptp(positions[rows], axis=0).argmax()]
        if len(rows) <= most or np.ptp(values) == 0:
            parts[rows] = rows.min()
        else:
            pending += np.array_split(rows[np.argsort(values, kind="stable")], 2)
    return parts


def _target_model(cohort: Cohort, shares: Sequence[Array]) -> tuple[Array, Array, Array]:
    """The target and its square (subjects, 2), the columns that each may depend on (subjects, 2, k), and the
    expected target (subjects, outputs).

    The columns are splines of the confounds, slopes that vary with another confound or a subject's sets,
    and a Gaussian process's fit of what those leave.
    """
    linear, columns = design_of(cohort.confounds), [design_of(cohort.confounds, spline_df=3)]
    for first, second in combinations(cohort.confounds, 2):
        if not (first.is_categorical and second.is_categorical):
            columns.append(design_of([first]) * design_of([second]))
    columns += [standardised(share)[:, None] * linear for share in shares if np.ptp(share) > 1e-9]
    outputs = standardised(cohort.target.coded(cohort.target.values[None])[0]).T
    known = orth(np.column_stack([np.ones(len(cohort)), *columns]), rcond=1e-9)
    curves = _further_curves(cohort, known, outputs)
    # Rounded, so that subjects with the same confounds stay exactly alike.
    expected = (known @ (known.T @ outputs) + curves).round(8)
    for_mean = np.hstack([*columns, standardised(curves.T).T])
    if cohort.target.output_levels:  # each class but the first has coefficients of its own
        classes = outputs[:, 1:]
        by_class = np.einsum("sk,ab->sabk", for_mean, np.eye(classes.shape[1]))
        return classes, by_class.reshape(*classes.shape, -1), expected
    for_spread = linear * (not cohort.target.is_categorical)
    designs = [np.hstack([for_mean, 0 * linear]), np.hstack([0 * for_mean, for_spread])]
    return np.hstack([outputs, standardised(outputs.T**2).T]), np.stack(designs, axis=1), expected


def _further_curves(cohort: Cohort, known: Array, outputs: Array) -> Array:
    """A Gaussian process's posterior mean of each output, beyond the orthonormal columns `known`.

    A model can read the true mean m of the target out of the features, and then scores by m' r, where r is
    what the permutations move. Given the data, that is on average (posterior mean)' r. So permutations that
    keep the target's slope on this in-sample fit are fair on average, however much of m the fit has missed.

    A large cohort is fitted region by region. Relatives are alike for other reasons than their confounds, so
    the ridge is chosen on one of each family, and a family weighs as one.
    """
    places = np.hstack(
        [np.eye(len(c.levels))[c.codes] if c.is_categorical else design_of([c]) for c in cohort.confounds]
    )
    units, rest = cohort.units, outputs - known @ (known.T @ outputs)
    firsts = np.unique(units, return_index=True)[1]
    ridge = _likeliest_ridge(places[firsts], orth(known[firsts], rcond=1e-9), outputs[firsts])
    ridge *= _RIDGE_FOR_CLASSES if cohort.target.is_categorical else _RIDGE_FOR_SCORES
    curves, noise = np.empty(outputs.shape), ridge * np.bincount(units)[units]
    for rows, kernel in _regional_kernels(places, known):
        curves[rows] = kernel @ np.linalg.solve(kernel + np.diag(noise[rows]), rest[rows])
    return (curves - known @ (known.T @ curves)).round(10)


def _likeliest_ridge(places: Array, known: Array, outputs: Array) -> float:
    """The ratio of noise to kernel with the highest restricted likelihood, over all regions and outputs."""
    rest = outputs - known @ (known.T @ outputs)
    squares, log_determinants = np.full((2, len(_RIDGES)), 1e-12)
    for rows, kernel in _regional_kernels(places, known):
        values, axes = np.linalg.eigh(kernel)
        variances = 1 + values / _RIDGES[:, None]
        squares += (1 / variances) @ ((axes.T @ rest[rows]) ** 2).sum(axis=1)
        log_determinants += np.log(variances).sum(axis=1)
    deviances = (len(known) - known.shape[1]) * np.log(squares) + log_determinants
    return _RIDGES[deviances.round(6).argmin()]


def _regional_kernels(places: Array, known: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the rows of each region of the confounds, and their Matérn kernel less its part in `known`."""
    tie_break = np.linspace(0, 1e-6, len(places))
    regions = _neighbourhoods(np.zeros(len(places)), np.column_stack([places, tie_break]), _MOST_IN_REGION)
    for region in np.unique(regions):
        rows = np.flatnonzero(regions == region)
        distances, own = cdist(places[rows], places[rows]) / _LENGTH_SCALE, known[rows]
        kernel = (1 + distances) * np.exp(-distances)
        kernel -= own @ (own.T @ kernel)
        yield rows, kernel - (kernel @ own) @ own.T


def _pairwise_fit(powers: Array, designs: Array, pairings: Sequence[tuple[Array, Array]]) -> Array:
    """The coefficients under which each pair is most likely to be the way round that it is."""
    left, right = (np.concatenate(side) for side in zip(*pairings, strict=True))
    gains = np.einsum("pmq,pmqk->pk", powers[left] - powers[right], designs[left] - designs[right])
    ridge = 0.025 * len(pairings)  # each unit is counted once in every pairing
    return logistic_regression(gains[None], np.ones((1, len(gains))), ridge=ridge)[0]


class _SwapChain:
    """Pairwise swaps, run backwards from the truth to a hub and then forwards to each shuffle.

    That makes the truth and the shuffles exchangeable however short the chain (Besag and Clifford 1989).
    The log likelihood of a permutation is the sum of ``powers * (designs @ coefficients)``, plus what no
    swap changes. So the coefficients can be learnt from the pairs themselves, by asking which way round
    each is, with no assumption about the shape of the target's distribution.
    """

    def __init__(self, powers: Array, designs: Array, kinds: Array, rng: np.random.Generator) -> None:
        pairings = [_pairing(kinds, rng) for _ in range(_SWAP_ROUNDS)]
        tilt = designs @ _pairwise_fit(powers, designs, pairings[: max(2, _MOST_PAIRS // len(kinds))])
        self._targets, tilt = powers.reshape(len(kinds), -1).T.copy(), tilt.reshape(len(kinds), -1)
        self._rounds = [(left, right, tilt[left] - tilt[right]) for left, right in pairings]
        self._hub = self._run(np.arange(len(kinds)), self._rounds[::-1], [rng])[0]

    def draw(self, streams: Sequence[np.random.Generator]) -> Array:
        return self._run(self._hub, self._rounds, streams)

    def _run(
        self, start: Array, rounds: list[tuple[Array, Array, Array]], streams: Sequence[np.random.Generator]
    ) -> Array:
        sources = np.tile(start[:, None], len(streams))
        for left, right, gap in rounds:
            at_left, at_right = sources[left], sources[right]
            log_odds = sum(
                (column.take(at_right) - column.take(at_left)) * own[:, None]
                for column, own in zip(self._targets, gap.T, strict=True)
            )
            chance = np.array([rng.random(len(left)) for rng in streams])
            moved = (at_right - at_left) * (np.tanh(log_odds / 2) > 2 * chance.T - 1)
            sources[left], sources[right] = at_left + moved, at_right - moved
        return sources.T
