"""A strategy's scores over all the splits of a condition, with intervals and p-values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nipype_confound.methods.evidence.metrics import (
    HIGHER_IS_BETTER,
    WITHOUT_DIRECTION,
    Key,
    TestSet,
    mean_of_defined,
)
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.encoding import binned
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.options.strategies import BASELINE

N_DRAWS = 400
Scores = dict[Key, Array]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Tidy tables. In `split_metrics`, a row with no confound is about all subjects."""

    metrics: pd.DataFrame
    strata: pd.DataFrame
    split_metrics: pd.DataFrame
    nulls: pd.DataFrame
    draws: pd.DataFrame


class Scorer:
    """Scores predictions that are laid end to end in the order of a condition's splits."""

    def __init__(self, cohort: Cohort, plan: Plan, condition: str, bins: int = 2) -> None:
        self._cohort, self._splits = cohort, plan.conditions[condition]
        self.rows = np.concatenate([split.test for split in self._splits])
        ends = np.cumsum([len(split.test) for split in self._splits])
        self._by_split = [slice(end - len(s.test), end) for end, s in zip(ends, self._splits, strict=True)]
        self._folds = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
        self._sets = [slice(None)] if plan.pooled else self._by_split
        self._strata = [binned(confound, bins) for confound in cohort.confounds]
        self._median = float(np.median(cohort.target.values[np.unique(self.rows)]))
        self._observed = cohort.target.values[self.rows][None].astype(float)
        self._ones = np.ones_like(self._observed)

    def estimates(self, predicted: Array) -> Scores:
        return self._averaged(self._observed, predicted[None], self._ones)

    def by_split(self, predicted: Array) -> dict[int, Scores]:
        parts = zip(self._splits, self._by_split, strict=True)
        return {s.number: self._score(part, self._observed, predicted[None], self._ones) for s, part in parts}

    def nulls(self, sources: Array, predicted: Array) -> Scores:
        """Scores of `predicted` against the targets of the `sources` rows; both are (shuffles, rows)."""
        target = self._cohort.target.values.astype(float)

        def score(batch: slice) -> Scores:
            return self._averaged(target[sources[batch]], predicted[batch], self._ones)

        return self._in_batches(len(sources), score)

    def draws(self, predicted: Array, seed: int) -> Scores:
        """A Bayesian bootstrap of the units. Every strategy gets the same weights, so draws pair up."""
        units, rng = self._cohort.units, stream(seed, "bootstrap")

        def score(batch: slice) -> Scores:
            weights = rng.standard_exponential((batch.stop - batch.start, units.max() + 1))
            return self._averaged(self._observed, predicted[None], weights[:, units[self.rows]])

        return self._in_batches(N_DRAWS, score)

    def _in_batches(self, n_rows: int, score: Callable[[slice], Scores]) -> Scores:
        width = 4 + sum(len(confound.levels) for confound in self._strata)
        parts = [score(batch) for batch in batches(n_rows, len(self.rows) * width, 2**23)]
        return {key: np.concatenate(values) for key, values in _collect(parts).items()}

    def _averaged(self, observed: Array, predicted: Array, weights: Array) -> Scores:
        parts = _collect(self._score(part, observed, predicted, weights) for part in self._sets)
        return {key: mean_of_defined(np.array(values)) for key, values in parts.items()}

    def _score(self, part: slice, observed: Array, predicted: Array, weights: Array) -> Scores:
        rows = self.rows[part]
        test = TestSet(
            self._cohort.take(rows),
            tuple(s.take(rows) for s in self._strata),
            self._median,
            self._folds[part],
        )
        return test.score(observed[:, part], predicted[:, part], weights[:, part])


def evaluate(
    scorer: Scorer, predicted: Array, seed: int, null: tuple[Array, Array] | None = None
) -> Evaluation:
    """`null` holds the arguments of `Scorer.nulls`."""
    estimates, draws = scorer.estimates(predicted), scorer.draws(predicted, seed)
    nulls = scorer.nulls(*null) if null else {}
    scores = [
        (
            *key,
            value[0],
            p_value(key.metric, value[0], nulls.get(key)),
            *interval(draws[key] if key.metric != "n" else None),
        )
        for key, value in estimates.items()
    ]
    split_scores = [
        (number, *key, value[0])
        for number, part in scorer.by_split(predicted).items()
        for key, value in part.items()
    ]
    table = _tidy(scores, [*Key._fields, "value", "p_value", "low", "high"])
    overall = table["confound"].isna()
    return Evaluation(
        table[overall].drop(columns=list(Key._fields[1:])),
        table[~overall],
        _tidy(split_scores, ["split", *Key._fields, "value"]),
        _overall(nulls, "permutation"),
        _overall(draws, "draw"),
    )


def p_value(metric: str, value: float, null: Array | None) -> float:
    """The share of labellings, counting the true one, that do at least as well."""
    if null is None or metric in WITHOUT_DIRECTION:
        return np.nan
    shortfall = value - null if metric in HIGHER_IS_BETTER else null - value
    clearly_worse = shortfall > 1e-5 * abs(value)  # rounding must not break a tie in the truth's favour
    return float(1 - clearly_worse.sum() / (len(null) + 1))


def interval(draws: Array | None) -> tuple[float, float]:
    """The central 95% of the bootstrap draws."""
    if draws is None or np.isnan(draws).all():
        return np.nan, np.nan
    low, high = np.quantile(draws[~np.isnan(draws)], [0.025, 0.975])
    return low, high


def with_differences(metrics: pd.DataFrame, draws: pd.DataFrame) -> pd.DataFrame:
    """Add each strategy's paired difference from images-only, and that difference's interval."""
    index = ["condition", "strategy", "metric"]
    values = metrics.set_index(index)["value"]
    drawn = {key: group["value"].to_numpy() for key, group in draws.groupby(index)}
    differences = np.full((len(metrics), 3), np.nan)
    for row, (key, value) in enumerate(values.items()):
        baseline = (key[0], BASELINE, key[2])
        if key != baseline and baseline in values.index:
            differences[row] = value - values[baseline], *interval(drawn[key] - drawn[baseline])
    names = ("difference", "difference_low", "difference_high")
    return metrics.assign(**dict(zip(names, differences.T, strict=True)))


def _tidy(rows: Sequence[tuple[object, ...]], columns: list[str]) -> pd.DataFrame:
    """Undefined scores get no row."""
    return pd.DataFrame(rows, columns=columns).dropna(subset="value")


def _collect(parts: Iterable[Scores]) -> Mapping[Key, Sequence[Array]]:
    collected = defaultdict(list)
    for part in parts:
        for key, values in part.items():
            collected[key].append(values)
    return collected


def _overall(scores: Scores, counter: str) -> pd.DataFrame:
    wide = pd.DataFrame({key.metric: values for key, values in scores.items() if not key.confound})
    return (
        wide.assign(**{counter: np.arange(1, len(wide) + 1)})
        .melt(counter, var_name="metric")
        .astype({"value": float})
    )
