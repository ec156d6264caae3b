"""The confounding power of Ferrari et al. (2019): how far each candidate could mislead a classifier."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.missing import filled
from nipype_confound.evaluation.power.cells import Cells, LevelPair, PowerPlan, plan_power
from nipype_confound.options.table import PowerOptions

Kernel = Callable[[Array], Array]
"""Gives the linear kernel among some rows of the cohort."""

RIDGE = 0.1
"""The classifier's penalty, beside a kernel whose diagonal averages 1."""
_INTERCEPT_VARIANCE = 1e4
_FOLDS = 5
_HALVINGS = 25
_LARGEST_HELD_KERNEL = 4000
# Cells are numbered 2 x class + level. A pairing is the cell of class 0 and the cell of class 1.
_PAIRINGS = ((0, 3), (1, 2))


@dataclass(frozen=True)
class Power:
    """CP = (AUC2 - AUC3) / AUC1, its 95% interval, and the three AUCs."""

    cp: float
    cp_low: float
    cp_high: float
    auc_unbiased: float
    auc_same_bias: float
    auc_reversed_bias: float


def linear_kernel(blocks: Iterable[Array], shape: tuple[int, int]) -> Kernel:
    """Return the kernel of the standardised features, which come as subject x feature blocks."""
    n_subjects, n_features = shape
    standardised = map(_standardised, blocks)
    if n_subjects > max(n_features, _LARGEST_HELD_KERNEL):
        scores = np.hstack(list(standardised))
        scores /= np.sqrt(max(scores.shape[1], 1))
        return lambda rows: scores[rows] @ scores[rows].T
    kernel = np.zeros((n_subjects, n_subjects))
    for block in standardised:
        kernel += block @ block.T
    kernel /= max(kernel.diagonal().mean(), 1)
    return lambda rows: kernel[np.ix_(rows, rows)]


def _standardised(block: Array) -> Array:
    varying = filled(block)[:, np.fmax.reduce(block) > np.fmin.reduce(block)].astype(np.float64, copy=False)
    varying -= varying.mean(axis=0)
    return varying / varying.std(axis=0)


class Experiment:
    """Cross-validation over the columns of a cell x `size` draw, with training sets of several biases.

    A bias is the correlation of class and level in the training set, from 0 to 1. Whatever the bias,
    each class trains on the same columns, so the size and the strata of the training set never change.
    """

    def __init__(self, size: int, biases: Sequence[float] = (0, 1)) -> None:
        n_held = max(1, size // _FOLDS)
        per_class = (size - n_held) // 2 * 2
        n_favoured = np.unique(np.round(per_class * (1 + np.array(biases)) / 2))
        self.size, self.train_size, self.biases = size, 2 * per_class, 2 * n_favoured / per_class - 1

        # Positions in the flattened draw: bias x pairing x fold x subject, and fold x subject.
        columns = (np.arange(size) + n_held * np.arange(size // n_held)[:, None]) % size
        favoured = np.arange(per_class) < n_favoured[:, None, None, None]
        pairings = np.array(_PAIRINGS)[:, :, None]
        cells = np.where(favoured, pairings, pairings[::-1]).reshape(len(n_favoured), 2, 1, -1)
        self.train = size * cells + np.tile(columns[:, :per_class], 2)
        self.held = np.hstack([size * cell + columns[:, -n_held:] for cell in range(4)])
        self._classes = np.repeat([-1.0, 1.0], per_class)[:, None]
        self._among_train = 4 * size * self.train[..., None] + self.train[..., None, :]
        self._held_by_train = 4 * size * self.held[..., None] + self.train[..., None, :]

    def aucs(self, kernel: Array) -> Array:
        """Return (biases, 3) AUCs: on all four cells, on the two that training favoured, and the rest."""
        kernel = kernel + _INTERCEPT_VARIANCE
        kernel[np.diag_indices_from(kernel)] += RIDGE
        coefficients = np.linalg.solve(kernel.take(self._among_train), self._classes)
        scores = (kernel.take(self._held_by_train) @ coefficients).reshape(*self.train.shape[:3], 4, -1)
        # Bias x pairing x fold x level in class 0 x level in class 1 x subject x subject.
        margins = scores[:, :, :, None, 2:, None, :] - scores[:, :, :, :2, None, :, None]
        by_levels = (1 + np.sign(margins.round(9)).mean(axis=(2, 5, 6))) / 2
        opposite = by_levels[:, :, [0, 1], [1, 0]]  # training pairing x validation pairing
        same, reverse = opposite[:, [0, 1], [0, 1]], opposite[:, [0, 1], [1, 0]]
        return np.column_stack([by_levels.mean(axis=(1, 2, 3)), same.mean(axis=1), reverse.mean(axis=1)])

    def repeat(self, kernel: Kernel, cells: Cells, draws: int, rng: np.random.Generator) -> Array:
        """Return the `aucs` of several draws, as (draws, biases, 3)."""
        return np.array([self.aucs(kernel(cells.draw(self.size, rng).ravel())) for _ in range(draws)])


def measure_power(kernel: Kernel, cells: Cells, size: int, draws: int, rng: np.random.Generator) -> Power:
    """Measure the confounding power, with `size` subjects drawn from each cell.

    Draws reuse the same people, so their spread says little about another cohort. Two halves of the
    cohort are independent, and each has about twice the variance of the whole. So a quarter of
    their mean squared difference estimates the cohort's variance.
    """
    whole = _three_aucs(Experiment(size).repeat(kernel, cells, draws, rng))
    unbiased, same, reverse = whole.mean(axis=0)
    cp = (same - reverse) / unbiased
    influence = np.array([-cp, 1, -1]) / unbiased  # the gradient of CP in the three AUCs

    halved, repeats = Experiment(min(size, cells.size // 2)), max(2, draws // 20)
    halves = [
        [_three_aucs(halved.repeat(kernel, half, repeats, rng)).mean(axis=0) for half in cells.halves(rng)]
        for _ in range(_HALVINGS)
    ]
    of_cohort = np.mean(np.diff(np.array(halves) @ influence) ** 2) / 4
    of_draws = np.var(whole @ influence, ddof=1) / draws
    margin = stdtrit(_HALVINGS, 0.975) * np.sqrt(of_cohort + of_draws)
    return Power(*map(float, (cp, cp - margin, cp + margin, unbiased, same, reverse)))


def _three_aucs(aucs: Array) -> Array:
    """AUC1 comes from training without bias; AUC2 and AUC3 from training with total bias."""
    return aucs[:, [0, -1, -1], [0, 1, 2]]


_BIASES = (0, 0.25, 0.5, 0.75, 0.9, 1)
_COUNTS = ("n_negative_first", "n_negative_second", "n_positive_first", "n_positive_second")
_MEASURES = tuple(item.name for item in fields(Power))
_COLUMNS = ("confound", *_MEASURES, "first", "second", *_COUNTS, "cell_size", "train_size", "balanced_on")
_BY_BIAS = ("auc_unbiased", "auc_same_bias", "auc_reversed_bias")
Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class PowerTables:
    """The tables and notes of `confounding_power`."""

    confounding_power: pd.DataFrame
    """One row for each candidate, the most powerful first."""
    power_by_pair: pd.DataFrame
    """The same columns for pairs of levels, where there are more than two."""
    power_by_distance: pd.DataFrame
    """The same for continuous candidates, with the intervals' ``start``, ``width`` and ``distance``."""
    auc_by_bias: pd.DataFrame
    """The AUC on each kind of validation set, as the ``bias`` of the training set goes from 0 to 1."""
    notes: tuple[str, ...]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables, by name."""
        return {name: table for name, table in vars(self).items() if isinstance(table, pd.DataFrame)}


def confounding_power(
    blocks: Iterable[Array],
    n_features: int,
    cohort: Cohort,
    options: PowerOptions,
    *,
    seed: int,
    skip_small: bool = False,
) -> PowerTables:
    """Rank the cohort's confounds by how far each could mislead a classifier.

    Parameters
    ----------
    blocks : iterable of ndarray of shape (subjects, some features)
        They are read once.
    n_features : int
    cohort : Cohort
        Of two classes.
    options : PowerOptions
    seed : int
    skip_small : bool, default: False
        Leave out with a note, and do not refuse, a confound whose cells are too small.

    Returns
    -------
    PowerTables

    References
    ----------
    Ferrari et al. (2019), Proceedings of the ISMRM, abstract 4893.
    """
    plans, notes = plan_power(cohort, options, skip_small)
    meter = _Meter(linear_kernel(blocks if plans else (), (len(cohort), n_features)), options, seed)
    headlines, pairs, distances, biases = [], [], [], []
    for plan in plans:
        headline = meter.row(plan, plan.headline)
        own_pairs = [headline if pair is plan.headline else meter.row(plan, pair) for pair in plan.pairs]
        headlines.append(headline)
        pairs += own_pairs
        distances += meter.by_distance(plan)
        biases += meter.by_bias(plan)
        notes += _notes(plan, headline, own_pairs, options)
    return PowerTables(
        _ranked(headlines),
        _ranked(pairs),
        pd.DataFrame(distances, columns=[*_COLUMNS, "start", "width", "distance"]),
        pd.DataFrame(biases, columns=["confound", "bias", *_BY_BIAS, "train_size"]),
        tuple(notes),
    )


@dataclass(frozen=True, eq=False)
class _Meter:
    """Every measurement starts from the seed, so that none depends on the other candidates."""

    kernel: Kernel
    options: PowerOptions
    seed: int

    def row(self, plan: PowerPlan, comparison: LevelPair, size: int | None = None) -> Row:
        size, rng = size or self._size(comparison), np.random.default_rng(self.seed)
        power = measure_power(self.kernel, comparison.cells, size, self.options.draws, rng)
        return {
            "confound": plan.confound.name,
            **asdict(power),
            "first": comparison.first.label,
            "second": comparison.second.label,
            **dict(zip(_COUNTS, comparison.cells.counts, strict=True)),
            "cell_size": size,
            "train_size": Experiment(size).train_size,
            "balanced_on": ", ".join(plan.balanced_on) or None,
        }

    def by_distance(self, plan: PowerPlan) -> list[Row]:
        """One size serves the whole curve, because the power also grows with the training set."""
        size = min(map(self._size, plan.distances), default=None)
        return [{**self.row(plan, apart, size), **_spacing(apart)} for apart in plan.distances]

    def by_bias(self, plan: PowerPlan) -> list[Row]:
        experiment, rng = Experiment(self._size(plan.headline), _BIASES), np.random.default_rng(self.seed)
        aucs = experiment.repeat(self.kernel, plan.headline.cells, self.options.draws, rng).mean(axis=0)
        shared = {"confound": plan.confound.name, "train_size": experiment.train_size}
        return [
            {**shared, "bias": bias, **dict(zip(_BY_BIAS, three, strict=True))}
            for bias, three in zip(experiment.biases, aucs, strict=True)
        ]

    def _size(self, comparison: LevelPair) -> int:
        return min(comparison.cells.size, self.options.max_cell_size)


def _spacing(apart: LevelPair) -> Row:
    width, distance = np.diff([apart.first.low, apart.first.high, apart.second.low]).round(12)
    return {"start": apart.first.low, "width": width, "distance": distance}


def _ranked(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(sorted(rows, key=lambda row: -row["cp"]), columns=list(_COLUMNS))


def _notes(plan: PowerPlan, headline: Row, pairs: list[Row], options: PowerOptions) -> list[str]:
    name, n_levels = plan.confound.name, len(plan.confound.levels)
    if not n_levels and len(plan.distances) < 2:
        return [
            f"The power of '{name}' could not be traced against distance, because the intervals "
            "hold too few subjects. Choose wider ones with --intervals."
        ]
    if n_levels <= 2:
        return []
    note = (
        f"'{name}' has {n_levels} levels and is ranked by {headline['first']} against {headline['second']}."
    )
    if len(pairs) > 1:
        most = max(pairs, key=lambda row: row["cp"])
        note += (
            f" Over {len(pairs)} pairs of its {min(n_levels, options.max_levels)} largest levels, the power "
            f"runs from {min(row['cp'] for row in pairs):.2f} to {most['cp']:.2f} "
            f"({most['first']} against {most['second']})."
        )
    return [note]
