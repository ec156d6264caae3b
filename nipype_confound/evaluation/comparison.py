"""Strategies against one another: paired differences, corrected for their number, and the choice of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from nipype_confound.data.cohort import Array
from nipype_confound.evaluation.intervals import LEVEL, Estimate, Sampling, Uncertain, by_maximum, holm
from nipype_confound.evaluation.metrics import METRICS, Metric
from nipype_confound.models.predictions import ModelTraits, Traits, traits_in
from nipype_confound.models.strategies import Strategy
from nipype_confound.options.table import BASELINE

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


PREFERENCE = (
    *("prior-corrected", "offset-corrected", "weighted", BASELINE),
    *("matched", "combat", "adjusted-train", "bias-aware", "images-confounds"),
)
"""The order in which strategies become the headline. Those after the baseline can do much worse than it."""


def leading_model(traits: Traits, baseline: str = BASELINE) -> str:
    """Return the baseline, or else the first model that uses the features."""
    return min(traits, key=lambda name: (name != baseline, not traits[name].uses_features))


def headline_model(traits: Traits) -> str | None:
    """Return the model to report, by a rule that looks at no score.

    Parameters
    ----------
    traits : mapping of str to ModelTraits

    Returns
    -------
    str or None
        The first of `PREFERENCE` that was fitted here. Any other follows those, and one that was adjusted
        together with its test subjects comes after all that use the features. None if every model was made
        elsewhere: nothing is known of those beforehand, so `Comparison.choice` picks one.
    """

    def place(name: str) -> tuple[bool, bool, int]:
        model = traits[name]
        return not model.uses_features, model.adjusted_with_tests, (*PREFERENCE, name).index(name)

    return min((name for name, model in traits.items() if model.fitted_here), key=place, default=None)


def headline_strategy(strategies: Sequence[Strategy]) -> Strategy:
    """Return the one of some strategies that will be the `headline_model`."""
    name = headline_model({strategy.name: ModelTraits.of(strategy) for strategy in strategies})
    return next(strategy for strategy in strategies if strategy.name == name)


@dataclass(frozen=True, eq=False)
class Comparison:
    """One metric of every model in one condition. A "remedy" is any other that uses the features.

    Parameters
    ----------
    metric : Metric
    estimates : mapping of str to Estimate
        By model. All share their bootstrap draws, so differences are paired.
    nulls : mapping of str to ndarray
        The scores under permuted targets, of the models that were tested.
    sampling : Sampling
    traits : mapping of str to ModelTraits
    baseline : str
        The model that the others are compared with.
    p_values : mapping of str to float
        The uncorrected permutation p-values, below which no corrected one goes.
    """

    metric: Metric
    estimates: Mapping[str, Estimate]
    nulls: Mapping[str, Array]
    sampling: Sampling
    traits: Traits
    baseline: str = BASELINE
    p_values: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def differences(self) -> dict[str, Uncertain]:
        """Each other strategy less the baseline.

        Two like rankings differ mostly by the noise of single pairs, which a bootstrap counts three times
        over. That already exceeds the allowance for shared training sets, so it is not added again, unless
        repeats have averaged that noise away.
        """
        if self.baseline not in self.estimates:
            return {}
        differences = {}
        for name in (name for name in self.estimates if name != self.baseline):
            is_allowed_for = self.metric.is_of_pairs and self.traits[name].uses_features
            is_allowed_for &= self.sampling.n_repeats == 1
            sampling = replace(self.sampling, shares_training=False) if is_allowed_for else self.sampling
            differences[name] = sampling.uncertain(self.estimates[name] - self.estimates[self.baseline])
        return differences

    @property
    def remedies(self) -> list[str]:
        """The models other than the baseline that use the features."""
        return [name for name in self.differences if self.traits[name].uses_features]

    def is_same(self, name: str) -> bool:
        """Return whether a model differs from the baseline by no more than rounding."""
        difference = self.differences[name]
        return abs(difference.value) + difference.margin <= ROUNDING * abs(self.estimates[name].value)

    def rivals(self, side: float) -> list[str]:
        """Return the remedies that chance could put on this side of the baseline.

        Leaving the others out of a correction adds few false claims, and spares much power.
        """
        return [
            name
            for name in self.remedies
            if not self.is_same(name)
            and side * self.differences[name].value >= -self.differences[name].margin
        ]

    def difference_p_values(self, name: str) -> tuple[float, float]:
        """Return one-sided p-values for the side where a remedy fell: plain, and by Holm among its rivals."""
        side = np.sign(self.differences[name].value) or 1
        if name not in (rivals := self.rivals(side)):
            return np.nan, np.nan
        p_values = np.array([self.differences[rival].p_value(side) for rival in rivals])
        return p_values[rivals.index(name)], holm(p_values)[rivals.index(name)]

    def shown_side(self, name: str) -> int:
        """Return 1 if the remedy is shown to be better than the baseline, -1 if worse, and otherwise 0."""
        difference = self.differences[name]
        if abs(difference.value) > difference.margin and self.difference_p_values(name)[1] <= LEVEL:
            return int(np.sign(difference.value)) * self.metric.direction
        return 0

    @cached_property
    def adjusted_p_values(self) -> dict[str, float]:
        """The permutation p-values, corrected for all the models that use the features.

        The headline is fixed beforehand, so it is tested first and pays nothing for the others. They count
        only if it does, which keeps the chance of any false claim at the level.
        """
        names = [name for name in self.nulls if self.traits[name].uses_features]
        direction = self.metric.direction
        if not (names and direction):
            return {}
        n_shared = min(len(self.nulls[name]) for name in names)
        values = np.array([self.estimates[name].value for name in names])
        nulls = np.array([self.nulls[name][:n_shared] for name in names])
        is_first = np.array(names) == headline_model(self.traits)
        adjusted, least = np.zeros(len(names)), np.array([self.p_values.get(name, 0) for name in names])
        for stage in filter(np.any, (is_first, ~is_first)):
            own = by_maximum(direction * values[stage], direction * nulls[stage])
            adjusted[stage] = np.maximum(np.fmax(own, least[stage]), adjusted.max())
        return dict(zip(names, adjusted, strict=True))

    @cached_property
    def choice(self) -> str:
        """Of models made elsewhere, the best that is shown to beat the baseline, or else the baseline."""
        shown = [name for name in self.remedies if self.shown_side(name) > 0]
        signed_scores = {name: self.metric.direction * self.estimates[name].value for name in shown}
        return max(
            signed_scores, key=signed_scores.__getitem__, default=leading_model(self.traits, self.baseline)
        )

    @cached_property
    def selection_bias(self) -> float:
        """How much too good the score of the `choice` is on average: Efron's optimism.

        The rule is applied to every draw, and the luck of its choice there is averaged. Among equal remedies,
        where that bias is largest, the draws show only 1 / √2 of it, because they start from a sample that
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

    def choice_columns(self, name: str) -> dict[str, float]:
        """Return the allowance for the `choice`, as columns of ``metrics``. Only the chosen row has any."""
        if name != self.choice:
            return {}
        corrected = self.estimates[name].value - self.metric.direction * self.selection_bias
        return {"selection_bias": self.selection_bias, "corrected_estimate": corrected}

    def columns(self, name: str) -> dict[str, float]:
        """Return the columns that the table ``metrics`` adds to a strategy's row."""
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
    """Return a condition's comparison for each metric, from the stacked tables of `scores.score`."""

    def values_of(table: pd.DataFrame) -> dict[tuple[str, str], Array]:
        table = table[table["condition"] == condition]
        values, places = table["value"].to_numpy(), table.groupby(["metric", "strategy"], sort=False).indices
        return {key: values[rows] for key, rows in places.items()}  # type: ignore[misc]

    splits = tables["split_metrics"]
    splits = splits[splits["confound"].isna() & (splits["condition"] == condition)]
    by_split = splits.pivot(index="split", columns=["metric", "strategy"], values="value")
    draws, nulls, rows = values_of(tables["draws"]), values_of(tables["nulls"]), tables["metrics"]
    estimates: dict[str, dict[str, Estimate]] = {}
    traits = traits_in(tables)
    p_values = rows.set_index(["condition", "metric", "strategy"])["p_value"].to_dict()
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
            {name: traits[name] for name in ours},
            baseline,
            {name: p_values[condition, metric, name] for name in ours},
        )
        for metric, ours in estimates.items()
    }
