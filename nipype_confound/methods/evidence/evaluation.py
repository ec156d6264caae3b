"""Scores of predictions over all the splits of a condition, with intervals and p-values.

Nothing here asks who made the predictions: subjects, folds and values are enough.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nipype_confound.methods.evidence import intervals
from nipype_confound.methods.evidence.association import reliance
from nipype_confound.methods.evidence.averages import mean_of_defined, ratio, sums_by
from nipype_confound.methods.evidence.intervals import Estimate, Sampling
from nipype_confound.methods.evidence.metrics import COUNT, METRICS, Key, Scores
from nipype_confound.methods.evidence.multiplicity import holm, permutation_p
from nipype_confound.methods.evidence.ranking import Folds
from nipype_confound.methods.evidence.reliability import RELIABILITY, explaining_reliability
from nipype_confound.methods.evidence.scoring import Scoring, Support, TestSet
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array, Cohort, by_appearance
from nipype_confound.methods.sample.encoding import binned
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.methods.targets import kind_of
from nipype_confound.options.analysis import EvaluationOptions

N_DRAWS = 400
Null = tuple[Array, Array]
"""The cohort's rows whose targets the test subjects received, and the predictions: (shuffles, rows)."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Tidy tables. In `split_metrics`, a row with no confound is about all subjects."""

    metrics: pd.DataFrame
    strata: pd.DataFrame
    split_metrics: pd.DataFrame
    nulls: pd.DataFrame
    draws: pd.DataFrame
    reliance: pd.DataFrame
    confusion: pd.DataFrame


class Scorer:
    """Scores predictions that are laid end to end in the order of a condition's splits."""

    def __init__(
        self, cohort: Cohort, plan: Plan, condition: str, options: EvaluationOptions | None = None
    ) -> None:
        self.cohort, self.splits, self._plan = cohort, plan.conditions[condition], plan
        self.folds_are_sites = plan.design == "leave-one-site-out"
        self.rows = np.concatenate([split.test for split in self.splits])
        ends = np.cumsum([len(split.test) for split in self.splits])
        self._parts = [slice(end - len(s.test), end) for end, s in zip(ends, self.splits, strict=True)]
        self._folds = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
        self.options = options = options or EvaluationOptions()
        target = cohort.target.values
        self._strata = [binned(confound, options.bins) for confound in cohort.confounds]
        self._median = float(np.median(target[np.unique(self.rows)]))
        self._cuts = np.array(
            [options.cut(target[s.train].sum() / max(len(s.train), 1)) for s in self.splits]
        )

    @cached_property
    def test_sets(self) -> list[tuple[slice, TestSet]]:
        """The sets whose scores are averaged, with their places among the predictions."""
        return [
            (part, self._test_set(part)) for part in ([slice(None)] if self._plan.pooled else self._parts)
        ]

    @cached_property
    def sampling(self) -> Sampling:
        tested = np.unique(self.rows)
        n_units = kind_of(self.cohort.take(tested)).limiting_units(self.cohort.units[tested])
        if not self._plan.pooled:
            return Sampling(n_units, test_sets=by_appearance(np.array([s.test[:1] for s in self.splits])))
        return Sampling(n_units, len(self.splits) > 1, len(self.splits) * self.folds_are_sites)

    @cached_property
    def support(self) -> Support:
        each = [scoring.support() for _, scoring in self._scorings]
        return Support(float(np.mean([one.share for one in each])), each[0].leaves_out_the_rest)

    def estimates(self, predicted: Array, *, strata: bool = True) -> Scores:
        return self._averaged(None, predicted[None], np.ones((1, len(self.rows))), strata)

    def by_split(self, predicted: Array, *, strata: bool = True) -> list[Scores]:
        ones = np.ones((1, len(self.rows)))
        return [self._score(*one, None, predicted[None], ones, strata) for one in self._split_scorings]

    def nulls(self, sources: Array, predicted: Array, *, strata: bool = True) -> Scores:
        ones = np.ones((1, len(self.rows)))
        width = 12 + sum(len(confound.levels) for confound in self._strata)
        return self._in_batches(
            len(sources), width, lambda batch: self._averaged(sources[batch], predicted[batch], ones, strata)
        )

    def confusion(self, predicted: Array) -> pd.DataFrame:
        """Counts over all the splits, and each one's share of its observed class."""
        counts = np.sum([scoring.confusion(predicted[part]) for part, scoring in self._scorings], axis=0)
        observed, called = np.array(self.cohort.target.levels, object)[
            np.indices(counts.shape).reshape(2, -1)
        ]
        shares = ratio(counts, counts.sum(axis=1, keepdims=True))
        return pd.DataFrame(
            {"observed": observed, "predicted": called, "n": counts.ravel(), "share": shares.ravel()}
        )

    def draws(self, predicted: Array, seed: int, *, strata: bool = True) -> Scores:
        """A Bayesian bootstrap of the units. Every strategy gets the same weights, so draws pair up."""
        units, rng = self.cohort.units, stream(seed, "bootstrap")
        of_sites = stream(seed, "bootstrap", "sites").standard_exponential((N_DRAWS, self.sampling.n_sites))

        def score(batch: slice) -> Scores:
            weights = rng.standard_exponential((batch.stop - batch.start, units.max() + 1))[
                :, units[self.rows]
            ]
            if of_sites.size:
                by_site = np.arange(N_DRAWS)[batch] >= N_DRAWS // 2
                weights[by_site] = of_sites[batch][by_site][:, self._folds]
            return self._averaged(None, predicted[None], weights, strata)

        return self._in_batches(N_DRAWS, 2, score)

    def resampled(self, predicted: Array, seed: int, *, strata: bool = True) -> dict[Key, Estimate]:
        """Each defined score, with what its interval is made from."""
        draws = self.draws(predicted, seed, strata=strata)
        splits = [] if self._plan.pooled else self.by_split(predicted, strata=strata)
        return {
            key: Estimate(value, draws[key], np.array([part.get(key, [np.nan])[0] for part in splits]))
            for key, (value,) in self.estimates(predicted, strata=strata).items()
            if not np.isnan(value)
        }

    def interval(self, key: Key, estimate: Estimate, n_units: int | None = None) -> tuple[float, float]:
        shape = METRICS[key.metric].shape
        if shape is None:
            return np.nan, np.nan
        n_units = self._stratum_units.get(key[1:3], self.sampling.n_units) if n_units is None else n_units
        if shape is intervals.share and min(estimate.value, 1 - estimate.value) < 1e-12:
            return intervals.all_or_none(estimate.value, n_units)
        return self.sampling.uncertain(estimate, n_units).interval(shape)

    @cached_property
    def _stratum_units(self) -> dict[tuple[str | None, ...], int]:
        tested, units = np.unique(self.rows), self.cohort.units
        counts: dict[tuple[str | None, ...], int] = {}
        for confound in self._strata:
            for code, level in enumerate(confound.levels):
                rows = tested[confound.codes[tested] == code]
                counts[confound.name, level] = kind_of(self.cohort).take(rows).limiting_units(units[rows])
        return counts

    @cached_property
    def _scorings(self) -> list[tuple[slice, Scoring]]:
        return [(part, kind_of(self.cohort).scoring(test)) for part, test in self.test_sets]

    @cached_property
    def _split_scorings(self) -> list[tuple[slice, Scoring]]:
        if len(self._scorings) == len(self._parts):
            return self._scorings
        return [(part, kind_of(self.cohort).scoring(self._test_set(part))) for part in self._parts]

    def _test_set(self, part: slice) -> TestSet:
        rows, folds = self.rows[part], self._folds[part]
        strata = tuple(confound.take(rows) for confound in self._strata)
        models = Folds(folds - folds[0], self.cohort.target.values[rows], self.folds_are_sites)
        return TestSet(self.cohort, rows, models, strata, self._median, self._cuts[folds])

    def _in_batches(self, n_rows: int, width: int, score: Callable[[slice], Scores]) -> Scores:
        parts = [score(batch) for batch in batches(n_rows, max(len(self.rows), 1000) * width, 2**23)]
        return {key: np.concatenate(values) for key, values in _collect(parts).items()}

    def _averaged(self, sources: Array | None, predicted: Array, weights: Array, strata: bool) -> Scores:
        parts = [self._score(*one, sources, predicted, weights, strata) for one in self._scorings]
        if len(parts) == 1:
            return parts[0]
        return {key: mean_of_defined(np.array(values)) for key, values in _collect(parts).items()}

    def _score(
        self,
        part: slice,
        scoring: Scoring,
        sources: Array | None,
        predicted: Array,
        weights: Array,
        strata: bool,
    ) -> Scores:
        """Without `sources`, against the true targets."""
        rows = (self.rows[None] if sources is None else sources)[:, part]
        predicted, weights = predicted[:, part], weights[:, part]
        return {
            **scoring.overall(rows, predicted, weights),
            **(scoring.by_stratum(rows, predicted, weights) if strata else {}),
        }


def evaluate(
    scorer: Scorer, predicted: Array, seed: int, null: Null | None = None, reference: Array | None = None
) -> Evaluation:
    """`reference` holds the true labelling's predictions by the shuffles' own fit, where that is another."""
    estimates, scores = scorer.resampled(predicted, seed), []
    values = {key: estimate.value for key, estimate in estimates.items()}
    p_values, nulls = _tested(scorer, values, null, reference) if null else ({}, {})
    for key, estimate in estimates.items():
        in_cell = round(values[key._replace(metric=COUNT.name)]) if key.target_range else None
        scores.append(
            (*key, estimate.value, p_values.get(key, np.nan), *scorer.interval(key, estimate, in_cell))
        )
    split_scores = [
        (split.number, *key, value)
        for split, part in zip(scorer.splits, scorer.by_split(predicted), strict=True)
        for key, (value,) in part.items()
        if not np.isnan(value)
    ]
    table = pd.DataFrame(scores, columns=[*Key._fields, "value", "p_value", "low", "high"])
    overall = table["confound"].isna()
    return Evaluation(
        table[overall].drop(columns=list(Key._fields[1:])),
        table[~overall],
        pd.DataFrame(split_scores, columns=["split", *Key._fields, "value"]),
        _overall(nulls, "permutation"),
        _overall({key: estimate.draws for key, estimate in estimates.items()}, "draw"),
        reliance_table(scorer, predicted, seed),
        scorer.confusion(predicted),
    )


def reliance_table(scorer: Scorer, predicted: Array, seed: int) -> pd.DataFrame:
    """For each confound, how the predictions depend on it, and how badly measured it would have to be.

    Where each site has its own model, the models' differences would pass for an effect of the site, so the
    site is allowed for and not tested. A subject's repeated predictions are averaged.
    """
    tested, position = np.unique(scorer.rows, return_inverse=True)
    means = (sums_by(position, predicted.reshape(len(position), -1).T) / np.bincount(position)).T
    subjects = scorer.cohort.take(tested)
    sites = [subjects.site] if scorer.folds_are_sites and subjects.site else []
    tests = reliance(subjects, means, seed, sites)
    adjusted = holm(np.array([test.p_value for test in tests.values()]))
    factor = intervals.SHARED_TRAINING if scorer.sampling.shares_training else 1.0
    rows = [
        (
            test.partial_r2,
            test.p_value,
            p,
            test.low,
            test.high,
            *explaining_reliability(subjects, means, name, factor),
        )
        for (name, test), p in zip(tests.items(), adjusted, strict=True)
    ]
    table = pd.DataFrame(
        rows, columns=["partial_r2", "p_value", "p_adjusted", "low", "high", *RELIABILITY], dtype=float
    )
    table.insert(0, "confound", np.array(list(tests), object))
    return table


def p_value_table(
    scorer: Scorer, predicted: Array, null: Null, reference: Array | None = None
) -> pd.DataFrame:
    """Each overall metric's ``value`` and ``p_value``, without the work of intervals."""
    estimates = scorer.estimates(predicted).items()
    values = {key: value for key, (value,) in estimates if not key.confound and not np.isnan(value)}
    p_values = _tested(scorer, values, null, reference)[0]
    rows = [(key.metric, value, p_values[key]) for key, value in values.items()]
    return pd.DataFrame(rows, columns=["metric", "value", "p_value"])


def _tested(
    scorer: Scorer, values: Mapping[Key, float], null: Null, reference: Array | None
) -> tuple[dict[Key, float], Scores]:
    """The p-values and the null scores.

    Only like fits can be ranked, so a `reference` stands in for the true labelling. The nulls are then moved
    by as much as its score falls short, so that they lie about the true score as they do about its own.
    """
    nulls, ranked = scorer.nulls(*null), values
    if reference is not None:
        ranked = {key: value for key, (value,) in scorer.estimates(reference).items()}
    p_values = {key: p_value(key.metric, ranked[key], nulls[key]) for key in values}
    return p_values, {key: nulls[key] + (value - ranked[key]) for key, value in values.items()}


def p_value(metric: str, value: float, null: Array | None) -> float:
    """The share of labellings, counting the true one, that do at least as well."""
    declared = METRICS[metric]
    if null is None or not (declared.direction or declared.ideal is not None):
        return np.nan
    return permutation_p(float(declared.merit(np.array(value))), declared.merit(null))


def _collect(parts: Iterable[Scores]) -> Mapping[Key, Sequence[Array]]:
    collected = defaultdict(list)
    for part in parts:
        for key, values in part.items():
            collected[key].append(values)
    return collected


def _overall(scores: Scores, counter: str) -> pd.DataFrame:
    kept = {key.metric: values for key, values in scores.items() if not key.confound}
    n_rows = max(map(len, kept.values()), default=0)
    return pd.DataFrame(
        {
            counter: np.tile(np.arange(1, n_rows + 1), len(kept)),
            "metric": np.repeat(np.array(list(kept), dtype=object), n_rows),
            "value": np.concatenate([np.empty(0), *kept.values()]),
        }
    )
