"""Strategies against one another: paired differences, corrected for their number, and the choice of one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nipype_confound.data.cohort import Array
from nipype_confound.evaluation.intervals import LEVEL, Estimate, Sampling, Uncertain, by_maximum, holm
from nipype_confound.evaluation.metrics import METRICS, Metric
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import BASELINE, CORRECTED

ROUNDING = 1e-5
"""Differences below this share of a score come from rounding: voxels are held in single precision."""
_COLUMNS = (
    "difference",
    "difference_low",
    "difference_high",
    "difference_p_value",
    "difference_p_adjusted",
    "p_adjusted",
)


def uses_features(strategy: str) -> bool:
    return strategy not in STRATEGIES or STRATEGIES[strategy].uses_features


def ignores_confounds(strategy: str) -> bool:
    """Whether a subject's prediction comes from their features alone."""
    if strategy in STRATEGIES:
        return not STRATEGIES[strategy].needs_confounds
    return not strategy.endswith(CORRECTED)


def leading(strategies: list[str], baseline: str = BASELINE) -> str:
    """The baseline if it was run. Never the best one, whose score is flattered by being chosen."""
    return min(strategies, key=lambda name: (name != baseline, not uses_features(name)))


@dataclass(frozen=True, eq=False)
class Comparison:
    """One metric of every strategy in one condition."""

    metric: Metric
    estimates: Mapping[str, Estimate]
    nulls: Mapping[str, Array]
    sampling: Sampling
    baseline: str = BASELINE

    @cached_property
    def differences(self) -> dict[str, Uncertain]:
        """Each other strategy less the baseline.

        Two like rankings differ mostly by the noise of single pairs, which a bootstrap counts three times
        over. That already exceeds the allowance for shared training sets, so it is not added again.
        """
        if self.baseline not in self.estimates:
            return {}
        differences = {}
        for name in (name for name in self.estimates if name != self.baseline):
            is_allowed_for = self.metric.is_of_pairs and uses_features(name)
            sampling = replace(self.sampling, shares_training=False) if is_allowed_for else self.sampling
            differences[name] = sampling.uncertain(self.estimates[name] - self.estimates[self.baseline])
        return differences

    @property
    def remedies(self) -> list[str]:
        return list(filter(uses_features, self.differences))

    def is_same(self, name: str) -> bool:
        difference = self.differences[name]
        return abs(difference.value) + difference.margin <= ROUNDING * abs(self.estimates[name].value)

    def rivals(self, side: float) -> list[str]:
        """The remedies that chance could put on this side of the baseline: all but those clearly not there.

        Leaving those out of a correction adds few false claims, and spares much power.
        """
        return [
            name
            for name in self.remedies
            if not self.is_same(name)
            and side * self.differences[name].value >= -self.differences[name].margin
        ]

    def difference_p_values(self, name: str) -> tuple[float, float]:
        """One-sided on the side where the remedy fell: plain, and by Holm among its rivals."""
        side = np.sign(self.differences[name].value) or 1
        if name not in (rivals := self.rivals(side)):
            return np.nan, np.nan
        p_values = np.array([self.differences[rival].p_value(side) for rival in rivals])
        return p_values[rivals.index(name)], holm(p_values)[rivals.index(name)]

    def shown_side(self, name: str) -> int:
        """1 if the remedy is shown to be better than the baseline, -1 if worse, and otherwise 0."""
        difference = self.differences[name]
        if abs(difference.value) > difference.margin and self.difference_p_values(name)[1] <= LEVEL:
            return int(np.sign(difference.value)) * self.metric.direction
        return 0

    @cached_property
    def adjusted_p_values(self) -> dict[str, float]:
        """The permutation test's, corrected for all the strategies that use the features."""
        names, direction = [name for name in self.nulls if uses_features(name)], self.metric.direction
        if not (names and direction):
            return {}
        n_shared = min(len(self.nulls[name]) for name in names)
        values = np.array([self.estimates[name].value for name in names])
        nulls = np.array([self.nulls[name][:n_shared] for name in names])
        return dict(zip(names, by_maximum(direction * values, direction * nulls), strict=True))

    def choice(self) -> str:
        """The best remedy that is shown to help, or else the leading strategy."""
        shown = [name for name in self.remedies if self.shown_side(name) > 0]
        signed_scores = {name: self.metric.direction * self.estimates[name].value for name in shown}
        return max(
            signed_scores, key=signed_scores.__getitem__, default=leading(list(self.estimates), self.baseline)
        )

    def selection_bias(self) -> float:
        """How much too good the score of the `choice` is on average: Efron's optimism.

        The rule is applied to every draw, and the luck of its choice there is averaged. Among equal remedies,
        where a choice flatters most, the draws show only 1 / √2 of it, because they start from a sample that
        chance has already spread out. So it is scaled up by that.
        """
        direction = self.metric.direction
        if not (rivals := self.rivals(direction)):
            return 0.0
        baseline, level = self.estimates[self.baseline], LEVEL / max(len(rivals), 2)
        lucks, gains = np.zeros((2, 1 + len(rivals), len(baseline.draws)))  # the first row is the baseline
        for row, name in enumerate(rivals, 1):
            difference, drawn = self.differences[name], (self.estimates[name] - baseline).draws
            standard = np.nan_to_num((drawn - np.nanmean(drawn)) / np.nanstd(drawn))
            lucks[row] = direction * standard * difference.error
            gain = direction * difference.value + lucks[row]
            needed = stdtrit(difference.freedom, 1 - level) * difference.error
            gains[row] = np.where(gain > needed, gain, -np.inf)
        return max(2**0.5 * float(np.choose(gains.argmax(axis=0), lucks).mean()), 0.0)

    def columns(self, name: str) -> dict[str, float]:
        """What the ``metrics`` table adds to a strategy's row."""
        values = [np.nan] * 5
        if name in self.differences:
            values = [
                self.differences[name].value,
                *self.differences[name].interval(),
                *self.difference_p_values(name),
            ]
        return dict(zip(_COLUMNS, [*values, self.adjusted_p_values.get(name, np.nan)], strict=True))


def comparisons_of(
    tables: Mapping[str, pd.DataFrame], condition: str, sampling: Sampling, baseline: str = BASELINE
) -> dict[str, Comparison]:
    """A condition's comparison for each metric, from the strategies' joined `Evaluation` tables."""

    def values_of(table: pd.DataFrame) -> dict[tuple[str, str], Array]:
        table = table[table["condition"] == condition]
        values, places = table["value"].to_numpy(), table.groupby(["metric", "strategy"], sort=False).indices
        return {key: values[rows] for key, rows in places.items()}  # type: ignore[misc]

    splits = tables["split_metrics"]
    splits = splits[splits["confound"].isna() & (splits["condition"] == condition)]
    by_split = splits.pivot(index="split", columns=["metric", "strategy"], values="value")
    draws, nulls, rows = values_of(tables["draws"]), values_of(tables["nulls"]), tables["metrics"]
    estimates: dict[str, dict[str, Estimate]] = {}
    for row in rows[rows["condition"] == condition].itertuples():
        key, each = (row.metric, row.strategy), np.full(len(sampling.test_sets), np.nan)
        if len(each) and key in by_split:
            each = by_split[key].to_numpy()
        estimates.setdefault(row.metric, {})[row.strategy] = Estimate(row.value, draws[key], each)
    return {
        metric: Comparison(
            METRICS[metric],
            ours,
            {n: nulls[metric, n] for n in ours if (metric, n) in nulls},
            sampling,
            baseline,
        )
        for metric, ours in estimates.items()
    }
