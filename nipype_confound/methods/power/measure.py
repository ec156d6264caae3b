"""The confounding power of Ferrari et al. (2019): how far each candidate could mislead a classifier."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.messages.notes import PowerNotTraced, PowerOfPairs
from nipype_confound.methods.power.auc import Experiment, Kernel, Power, linear_kernel, measure_power
from nipype_confound.methods.power.plan import Comparison, PowerPlan, check_power, plan_power
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.options.power import PowerOptions

__all__ = ["PowerTables", "check_power", "confounding_power"]

_BIASES = (0, 0.25, 0.5, 0.75, 0.9, 1)
_COUNTS = ("n_negative_first", "n_negative_second", "n_positive_first", "n_positive_second")
_MEASURES = tuple(item.name for item in fields(Power))
_COLUMNS = ("confound", *_MEASURES, "first", "second", *_COUNTS, "cell_size", "train_size", "balanced_on")
_BY_BIAS = ("auc_unbiased", "auc_same_bias", "auc_reversed_bias")
Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class PowerTables:
    confounding_power: pd.DataFrame
    """One row for each candidate, the most powerful first."""
    power_by_pair: pd.DataFrame
    """The same columns for pairs of levels, where there are more than two."""
    power_by_distance: pd.DataFrame
    """The same for continuous candidates, with the intervals' ``start``, ``width`` and ``distance``."""
    auc_by_bias: pd.DataFrame
    """The AUC on each kind of validation set, as the ``bias`` of the training set goes from 0 to 1."""
    notes: tuple[object, ...]
    """Facts from `messages.notes`."""

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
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
    """Rank the cohort's confounds. `blocks` are subject x feature arrays, and are read once.

    A candidate whose cells are too small is refused, or with `skip_small` left out with a note.
    """
    plans, skipped = plan_power(cohort, options, skip_small)
    notes: list[object] = [*skipped]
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

    def row(self, plan: PowerPlan, comparison: Comparison, size: int | None = None) -> Row:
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

    def _size(self, comparison: Comparison) -> int:
        return min(comparison.cells.size, self.options.max_cell_size)


def _spacing(apart: Comparison) -> Row:
    width, distance = np.diff([apart.first.low, apart.first.high, apart.second.low]).round(12)
    return {"start": apart.first.low, "width": width, "distance": distance}


def _ranked(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(sorted(rows, key=lambda row: -row["cp"]), columns=list(_COLUMNS))


def _notes(plan: PowerPlan, headline: Row, pairs: list[Row], options: PowerOptions) -> list[object]:
    name, n_levels = plan.confound.name, len(plan.confound.levels)
    if not n_levels and len(plan.distances) < 2:
        return [PowerNotTraced(name)]
    if n_levels <= 2:
        return []
    powers = {(row["first"], row["second"]): row["cp"] for row in pairs}
    ranked_by = headline["first"], headline["second"]
    return [PowerOfPairs(name, n_levels, min(n_levels, options.max_levels), ranked_by, powers)]
