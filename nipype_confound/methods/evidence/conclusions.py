"""From every strategy's evaluation to the findings: the rules that give a verdict, or withhold one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from nipype_confound.methods.diagnostics import adjusted_on_some
from nipype_confound.methods.evidence import findings
from nipype_confound.methods.evidence.baselines import baseline_table, score_baselines
from nipype_confound.methods.evidence.comparison import (
    Comparison,
    comparisons_of,
    ignores_confounds,
    leading,
    uses_features,
)
from nipype_confound.methods.evidence.findings import Finding, Verdict
from nipype_confound.methods.evidence.intervals import LEVEL, Estimate, Uncertain
from nipype_confound.methods.evidence.metrics import CALIBRATION_INTERCEPT, CALIBRATION_SLOPE, MEAN_ERROR, Key
from nipype_confound.methods.evidence.multiplicity import holm
from nipype_confound.methods.evidence.reliability import RELIABILITY
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.targets import kind_of
from nipype_confound.options.analysis import BASELINE

Tables = Mapping[str, pd.DataFrame]
FEWEST_UNITS = 10
"""With fewer independent test units than this, or fewer in a class, no verdict rests on an interval."""
WHOLE_SUPPORT, LEAST_SUPPORT = 0.9, 0.7
"""Below the first share of the population, its score comes with a proviso; below the second, no verdict
rests on an extrapolation."""


def conclude(
    tables: Tables, scorers: Mapping[str, Scorer], seed: int, baseline: str | None = None
) -> dict[str, pd.DataFrame]:
    """The tables that a run adds or extends once its parts are joined. Without fits, `scorers` is empty.

    The findings about strategies are of the first condition: biased training, in a bias experiment.
    Models from elsewhere come with their `baseline`, and their calibration is judged too.
    """
    found = [findings.about_a_candidate(row) for row in tables.get("audit", pd.DataFrame()).itertuples()]
    added: dict[str, pd.DataFrame] = {}
    if scorers:
        added, about_strategies = _compared(tables, scorers, seed, baseline)
        added["reliance"], about_reliance = _relied(tables["reliance"], next(iter(scorers)))
        found += about_strategies + about_reliance
    if len(tables.get("confounding_power", ())):
        found += findings.about_power(tables["confounding_power"])
    return {**added, "findings": findings.findings_table(found)}


def _compared(
    tables: Tables, scorers: Mapping[str, Scorer], seed: int, baseline: str | None
) -> tuple[dict[str, pd.DataFrame], list[Finding]]:
    compared = {
        name: comparisons_of(tables, name, scorer.sampling, baseline or BASELINE)
        for name, scorer in scorers.items()
    }
    metrics = tables["metrics"].reset_index(drop=True)
    columns = [compared[row.condition][row.metric].columns(row.strategy) for row in metrics.itertuples()]
    baselines = {name: score_baselines(scorer, seed) for name, scorer in scorers.items()}
    parts = {name: baseline_table(scorers[name], scores) for name, scores in baselines.items()}
    added = {
        "metrics": metrics.join(pd.DataFrame(columns)),
        "baselines": pd.concat(parts, names=["condition"]).reset_index(0).reset_index(drop=True),
    }
    condition, scorer = next(iter(scorers.items()))
    headline, strategies = (
        kind_of(scorer.cohort).headline.in_population.name,
        list(metrics["strategy"].unique()),
    )
    by_condition = [each.get(headline) for each in compared.values()]
    judge = _Judge(
        scorer, strategies, baseline or BASELINE, by_condition, baselines[condition][None].get(Key(headline))
    )
    calibrated = (about_calibration(compared[condition], name) for name in strategies if baseline)
    return added, [*judge.findings(), *(finding for each in calibrated for finding in each)]


def about_calibration(compared: Mapping[str, Comparison], name: str) -> Iterator[Finding]:
    """Whether a model's slope or level is off, corrected for asking about both. The data never say no."""
    measured = {
        each.metric: each.sampling.uncertain(each.estimates[name])
        for metric in (CALIBRATION_SLOPE, CALIBRATION_INTERCEPT, MEAN_ERROR)
        if (each := compared.get(metric.name)) and name in each.estimates
    }
    gaps = [
        replace(value, value=abs(value.value - (metric.ideal or 0))) for metric, value in measured.items()
    ]
    p_values = holm(np.array([2 * gap.p_value(1) for gap in gaps]))
    for (metric, value), p_value in zip(measured.items(), p_values, strict=True):
        verdict: Verdict = "yes" if p_value <= LEVEL else "unclear"
        if value.freedom + 1 < FEWEST_UNITS and not compared[metric.name].sampling.n_sites:
            verdict = "not estimable"
        yield Finding(
            "miscalibration", name, verdict, value.value, *value.interval(), p_value, metric.name, name
        )


def _relied(reliance: pd.DataFrame, condition: str) -> tuple[pd.DataFrame, list[Finding]]:
    """The reliability is dropped where a strategy saw the confound's measurement, and so shares its error."""
    reliance, strategies = reliance.copy(), reliance["strategy"]
    reliance.loc[~strategies.map(ignores_confounds).astype(bool), RELIABILITY] = np.nan
    rows = reliance[(reliance["condition"] == condition) & strategies.map(uses_features).astype(bool)]
    return reliance, [*findings.about_reliance(rows), *findings.about_mismeasurement(rows)]


@dataclass(frozen=True, eq=False)
class _Judge:
    """Gives the verdicts that rest on the headline metric in the population."""

    scorer: Scorer
    strategies: list[str]
    baseline: str
    by_condition: list[Comparison | None]
    mean: Estimate | None
    """The score of predicting the training mean."""

    def findings(self) -> Iterator[Finding]:
        name, metric = (
            leading(self.strategies, self.baseline),
            kind_of(self.scorer.cohort).headline.in_population.name,
        )
        for finding in self._all(name) if self.by_condition[0] else self._none(name):
            yield replace(
                finding, metric=finding.metric or metric, strategy=finding.strategy or finding.about
            )

    def _none(self, name: str) -> Iterator[Finding]:
        tested = self.scorer.cohort.target.values[self.scorer.rows]
        lacks_a_class = len(np.unique(tested)) < len(self.scorer.cohort.target.levels)
        reason = "one value" if not np.ptp(tested) else "missing class" if lacks_a_class else "determined"
        asked = [("penalty", name)] * (len(self.by_condition) > 1) + [("population_score", name)]
        asked += [("remedy", other) for other in filter(uses_features, self.strategies) if other != name]
        asked += [("recommendation", name), *(("signal", s) for s in filter(uses_features, self.strategies))]
        return (Finding(question, about, "not estimable", reason=reason) for question, about in asked)

    def _all(self, name: str) -> Iterator[Finding]:
        compared, support = self._compared, self.scorer.support
        for unbiased in filter(None, self.by_condition[1:]):
            loss = unbiased.estimates[name] - compared.estimates[name]
            penalty = self.scorer.sampling.uncertain(loss)
            yield self._by_interval(
                "penalty", name, replace(penalty, value=compared.metric.direction * loss.value), 1
            )
        is_whole = support.share >= WHOLE_SUPPORT
        rest = None if is_whole else "left out" if support.leaves_out_the_rest else "extrapolated"
        yield Finding(
            "overlap", name, "yes" if is_whole else "no", support.share, metric="share", reason=rest
        )
        yield self._score("population_score", name)
        yield from map(self._remedy, compared.remedies)
        recommended = self._recommendation(name)
        yield recommended
        yield from map(self._signal, filter(uses_features, compared.estimates))
        for about in filter(uses_features, dict.fromkeys([name, recommended.about])):
            yield from self._against_baselines(about)

    @property
    def _compared(self) -> Comparison:
        assert self.by_condition[0] is not None
        return self.by_condition[0]

    @cached_property
    def _obstacle(self) -> str | None:
        """Why no verdict can rest on the population's score, if none can."""
        support = self.scorer.support
        if not support.leaves_out_the_rest and support.share < LEAST_SUPPORT:
            return "poor overlap"
        n_units = self.scorer.sampling.n_units * (support.share if support.leaves_out_the_rest else 1)
        return "too few" if n_units < FEWEST_UNITS else None

    def _score(self, question: str, name: str) -> Finding:
        estimate = self._compared.estimates[name]
        low, high = self.scorer.interval(Key(self._compared.metric.name), estimate)
        verdict: Verdict = "not estimable" if self._obstacle else "yes"
        return Finding(question, name, verdict, estimate.value, low, high, reason=self._obstacle)

    def _by_interval(self, question: str, name: str, difference: Uncertain, direction: int) -> Finding:
        verdict: Verdict = "not estimable" if self._obstacle else "unclear"
        if not self._obstacle and abs(difference.value) > difference.margin:
            verdict = "yes" if direction * difference.value > 0 else "no"
        return Finding(
            question, name, verdict, difference.value, *difference.interval(), reason=self._obstacle
        )

    def _remedy(self, name: str) -> Finding:
        compared = self._compared
        finding = self._by_interval("remedy", name, compared.differences[name], compared.metric.direction)
        finding = replace(finding, p_value=compared.difference_p_values(name)[1])
        if self._obstacle:
            return finding
        if compared.is_same(name):
            return replace(finding, verdict="no", reason="same")
        if finding.verdict != "unclear" and not compared.shown_side(name):
            return replace(finding, verdict="unclear", reason="several tested")
        return finding

    def _recommendation(self, default: str) -> Finding:
        if self._obstacle:
            return self._score("recommendation", default)
        name, flattery = self._compared.choice(), self._compared.flattery()
        estimate, metric = self._compared.estimates[name], self._compared.metric
        sober = replace(estimate, value=estimate.value - metric.direction * flattery)
        reason = "helps" if name != default else "none helps" if self._compared.remedies else "none compared"
        low, high = self.scorer.interval(Key(metric.name), sober)
        return Finding("recommendation", name, "yes", sober.value, low, high, reason=reason)

    def _signal(self, name: str) -> Finding:
        """The permutation test needs no interval and no extrapolation, but every step must see the shuffle.

        An adjustment on controls keeps the true ones, and on noise the test then rejects far too often.
        """
        finding, nulls = self._score("signal", name), self._compared.nulls.get(name, ())
        p_value = self._compared.adjusted_p_values.get(name, np.nan)
        if 1 / (len(nulls) + 1) > LEVEL:
            reason = "few permutations" if len(nulls) else "no permutations"
            return replace(finding, verdict="not estimable", p_value=p_value, reason=reason)
        if adjusted_on_some(self.scorer.cohort, [name]):
            return replace(finding, verdict="not estimable", reason="adjusted on some")
        return replace(
            finding, verdict="yes" if p_value <= LEVEL else "unclear", p_value=p_value, reason=None
        )

    def _against_baselines(self, name: str) -> Iterator[Finding]:
        """A yes needs the permutation test too, and to beat the confounds a model must first beat the mean.

        In the population, the confounds alone may well do worse than a constant, and then so may noise.
        """
        compared, signal = self._compared, self._signal(name)
        rivals = [("beats_mean", self.mean)] if self.mean else []
        for other in (other for other in compared.estimates if not uses_features(other)):
            rivals.append(("beats_confounds", compared.estimates[other]))
        doubt = {"unclear": "no signal", "not estimable": "untested"}.get(signal.verdict)
        for question, rival in rivals:
            difference = compared.sampling.uncertain(compared.estimates[name] - rival)
            finding = self._by_interval(question, name, difference, compared.metric.direction)
            if finding.verdict != "yes":
                doubt = doubt or "not above the mean"
            elif doubt:
                finding = replace(finding, verdict="unclear", reason=doubt)
            yield finding
