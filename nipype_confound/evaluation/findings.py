"""The rules that give each question a verdict, or withhold one.

`conclude` applies them all. Each verdict is a `Finding`, and the report's prose is written from those.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.errors import listing
from nipype_confound.evaluation.association import RELIABILITY
from nipype_confound.evaluation.audit import POOR_OVERLAP, overlap
from nipype_confound.evaluation.comparison import Comparison, comparisons_of, headline_model, leading_model
from nipype_confound.evaluation.intervals import LEVEL, Estimate, holm
from nipype_confound.evaluation.metrics import CALIBRATION_INTERCEPT, CALIBRATION_SLOPE, MEAN_ERROR, Key
from nipype_confound.evaluation.scorer import (
    FEWEST_UNITS,
    WHOLE_SUPPORT,
    Scorer,
    baseline_table,
    score_baselines,
)
from nipype_confound.evaluation.sensitivity import WORST_CASE, sensitivity_table
from nipype_confound.models.predictions import Traits, labelled, traits_in
from nipype_confound.options.table import BASELINE
from nipype_confound.wording import p_text

Verdict = Literal["yes", "no", "unclear", "not estimable"]
NEGLIGIBLE_R = 0.1
"""An association is ruled out, and not merely missed, once its interval lies below this correlation."""
Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Finding:
    """One row of the ``findings`` table."""

    question: str
    about: str
    """The strategy or the confound that is judged."""
    verdict: Verdict
    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    """Corrected for the other rows of the same question."""
    metric: str | None = None
    """What the estimate measures."""
    strategy: str | None = None
    """Whose predictions it rests on."""
    reason: str | None = None
    """Which case of the verdict this is, where there are several."""


def findings_table(findings: Iterable[Finding]) -> pd.DataFrame:
    """Return findings as the table ``findings``."""
    table = pd.DataFrame(map(vars, findings), columns=[field.name for field in fields(Finding)])
    return table.astype(dict.fromkeys(["estimate", "low", "high", "p_value"], float))


def findings_in(table: pd.DataFrame) -> list[Finding]:
    """Return the rows of the table ``findings``."""
    return [Finding(*row) for row in table[[field.name for field in fields(Finding)]].itertuples(index=False)]


def conclude(
    tables: Tables, scorers: Mapping[str, Scorer], seed: int, baseline: str | None = None
) -> dict[str, pd.DataFrame]:
    """Compare the models and give each question its verdict.

    Parameters
    ----------
    tables : mapping of str to DataFrame
        The stacked tables of every step: the models' traits, predictions and scores, the audit, the
        confounding power.
    scorers : mapping of str to Scorer
        By condition; empty where nothing was predicted. The findings about models are of the first
        condition, which in a bias experiment is biased training.
    seed : int
        The one that the models were scored with, so that the baselines' draws pair with theirs.
    baseline : str, default: "images-only"
        The model that the others are compared with.

    Returns
    -------
    dict of str to DataFrame
        ``findings``. With `scorers`, also ``baselines`` and ``sensitivity``, and ``metrics`` and ``reliance``
        completed.
    """
    found = [about_a_candidate(row) for row in tables.get("audit", pd.DataFrame()).itertuples()]
    added: dict[str, pd.DataFrame] = {}
    if scorers:
        traits = traits_in(tables)
        added, about_models = _compared(tables, traits, scorers, seed, baseline or BASELINE)
        added["reliance"], about_reliance = _relied(tables["reliance"], traits, next(iter(scorers)))
        added["sensitivity"], about_hidden = _hidden(tables, traits, scorers, about_models, seed)
        found += about_models + about_hidden + about_reliance
    if len(tables.get("confounding_power", ())):
        found += _about_power(tables["confounding_power"])
    return {**added, "findings": findings_table(found)}


def _compared(
    tables: Tables, traits: Traits, scorers: Mapping[str, Scorer], seed: int, baseline: str
) -> tuple[dict[str, pd.DataFrame], list[Finding]]:
    compared = {name: comparisons_of(tables, name, each.sampling, baseline) for name, each in scorers.items()}
    metrics = tables["metrics"].reset_index(drop=True)
    columns = [compared[row.condition][row.metric].columns(row.strategy) for row in metrics.itertuples()]
    condition, scorer = next(iter(scorers.items()))
    main = scorer.cohort.target.headline.in_population.name
    if headline_model(traits) is None:
        for row, own in zip(metrics.itertuples(), columns, strict=True):
            if (row.condition, row.metric) == (condition, main):
                own |= compared[condition][main].choice_columns(row.strategy)
    baselines = {
        name: score_baselines(scorer, seed, _of_the_confounds(compared[name], traits))
        for name, scorer in scorers.items()
    }
    parts = {name: baseline_table(scorers[name], scores) for name, scores in baselines.items()}
    added = {
        "metrics": metrics.join(pd.DataFrame(columns)),
        "baselines": pd.concat(parts, names=["condition"]).reset_index(0).reset_index(drop=True),
    }
    by_condition = [each.get(main) for each in compared.values()]
    of_the_mean = baselines[condition][None].get(Key(main))
    as_sampled = compared[condition].get(scorer.cohort.target.headline.name)
    found = list(_Judge(scorer, traits, baseline, by_condition, of_the_mean, as_sampled).findings())
    for name, model in traits.items():
        if not model.fitted_here:
            found += about_calibration(compared[condition], name)
    return added, found


def _of_the_confounds(compared: Mapping[str, Comparison], traits: Traits) -> dict[Key, Estimate]:
    """The scores of the model that uses no features, if one was run."""
    name = next((name for name, model in traits.items() if not model.uses_features), "")
    return {Key(metric): each.estimates[name] for metric, each in compared.items() if name in each.estimates}


def about_calibration(compared: Mapping[str, Comparison], name: str) -> Iterator[Finding]:
    """Judge whether a model's slope or level is off. It never answers "no".

    Asking both is allowed for in the intervals (Bonferroni), so that each verdict is that of its interval.
    """
    measured = {
        each.metric: each.sampling.uncertain(each.estimates[name])
        for metric in (CALIBRATION_SLOPE, CALIBRATION_INTERCEPT, MEAN_ERROR)
        if (each := compared.get(metric.name)) and name in each.estimates
    }
    reason = "both asked" if len(measured) > 1 else None
    for metric, value in measured.items():
        gap = replace(value, value=abs(value.value - (metric.ideal or 0)))
        margin = float(stdtrit(value.freedom, 1 - LEVEL / 2 / len(measured)) * value.error)
        verdict: Verdict = "yes" if gap.value > margin else "unclear"
        if value.freedom + 1 < FEWEST_UNITS and not compared[metric.name].sampling.n_sites:
            verdict = "not estimable"
        p_value = min(2 * len(measured) * gap.p_value(1), 1)
        evidence = value.value, value.value - margin, value.value + margin, p_value
        yield Finding("miscalibration", name, verdict, *evidence, metric.name, name, reason)


def _relied(reliance: pd.DataFrame, traits: Traits, condition: str) -> tuple[pd.DataFrame, list[Finding]]:
    """The reliability is dropped where a model saw the confound's measurement, and so shares its error."""
    seeing = [name for name, model in traits.items() if model.sees_confounds]
    judged = [name for name, model in traits.items() if model.uses_features]
    reliance = reliance.copy()
    reliance.loc[reliance["strategy"].isin(seeing), RELIABILITY] = np.nan
    rows = reliance[(reliance["condition"] == condition) & reliance["strategy"].isin(judged)]
    return reliance, list(_about_reliance(rows))


def _about_reliance(reliance: pd.DataFrame) -> Iterator[Finding]:
    for row in reliance.itertuples():
        verdict: Verdict = (
            "yes" if row.p_adjusted <= LEVEL else "no" if row.high < NEGLIGIBLE_R**2 else "unclear"
        )
        # A bound of 1 means that the target leaves nothing of the confound, or of the predictions.
        if row.high == 1 and verdict != "yes":
            verdict = "not estimable"
        evidence = row.partial_r2, row.low, row.high, row.p_adjusted
        yield Finding("reliance", row.confound, verdict, *evidence, "partial_r2", row.strategy)


def _hidden(
    tables: Tables, traits: Traits, scorers: Mapping[str, Scorer], found: list[Finding], seed: int
) -> tuple[pd.DataFrame, list[Finding]]:
    """The recommended model's sensitivity to a hidden confound, unless it uses no features."""
    name = next(each.about for each in found if each.question == "recommendation")
    if not traits[name].uses_features:
        return pd.DataFrame(), []
    condition, scorer = next(iter(scorers.items()))
    table = sensitivity_table(tables, name, traits, scorer, seed)
    if table.empty:
        reason = "too few" if scorer.sampling.n_units < FEWEST_UNITS else "nothing left"
        return table, [Finding("sensitivity", name, "not estimable", strategy=name, reason=reason)]
    is_chance = any((f.question, f.about, f.verdict) == ("signal", name, "unclear") for f in found)
    return labelled(table, condition=condition), [about_sensitivity(table, is_chance)]


def about_sensitivity(table: pd.DataFrame, is_chance: bool = False) -> Finding:
    """Judge whether a signal would survive a hidden confound as strong as the strongest named one.

    Parameters
    ----------
    table : DataFrame
        From `sensitivity_table`.
    is_chance : bool, default: False
        Whether the permutation test found no signal.

    Returns
    -------
    Finding
        Its estimate is the least multiple of any named confound that would explain the signal.
    """
    strongest, measured = table.iloc[0], table[table["measured_in"] != WORST_CASE]
    multiple, low, high = table[["multiple", "low", "high"]].min()
    verdict: Verdict = "yes" if low > 1 else "no" if (measured["high"] < 1).any() else "unclear"
    reason = WORST_CASE if strongest["measured_in"] == WORST_CASE else None
    # A confound that is tied to the target alone is yardstick enough, if the signal survives the worst case.
    weak = ["target"] if verdict == "yes" else ["target", "features"]
    if is_chance or strongest["partial_r_low"] <= 0:
        verdict, reason = "not estimable", "no signal"
    elif table["too_weak"].isin(weak).all():
        verdict, reason = "not estimable", "weak yardstick"
    name = strongest["strategy"]
    return Finding("sensitivity", name, verdict, multiple, low, high, np.nan, "multiple", name, reason)


def _about_power(power: pd.DataFrame) -> Iterator[Finding]:
    """The p-value is one-sided, from the lower half of the interval."""
    errors = np.maximum((power["cp"] - power["cp_low"]).to_numpy() / ndtri(1 - LEVEL / 2), 1e-12)
    p_values = holm(ndtr(-power["cp"].to_numpy() / errors))
    widening = ndtri(deciding_tail(p_values)) - ndtri(LEVEL / 2)
    for row, p_value, low in zip(
        power.itertuples(), p_values, power["cp_low"] + widening * errors, strict=True
    ):
        verdict: Verdict = "not estimable" if np.isnan(row.cp) else "yes" if low > 0 else "unclear"
        yield Finding("confounding_power", row.confound, verdict, row.cp, low, row.cp_high, p_value, "cp")


def deciding_tail(p_values: Array) -> float:
    """Find the tail beyond an interval's end that makes it exclude 0 exactly when its test counts.

    A test counts if its 95% interval excludes 0 and it survives Holm's correction.

    Parameters
    ----------
    p_values : ndarray
        One-sided and corrected, of the whole family.

    Returns
    -------
    float

    Examples
    --------
    >>> deciding_tail(np.array([0.001, 0.2])), deciding_tail(np.array([0.001, 0.06, 0.2, 0.3, 0.3]))
    (0.025, 0.0125)
    """
    return LEVEL / max(int(np.sum(p_values > LEVEL)), 2)


@dataclass(frozen=True, eq=False)
class _Judge:
    """Gives the verdicts that rest on the headline metric in the population."""

    scorer: Scorer
    traits: Traits
    baseline: str
    by_condition: list[Comparison | None]
    mean: Estimate | None
    """The score of predicting the training mean."""
    as_sampled: Comparison | None
    """The metric's plain form, which the permutation test falls back on."""

    def findings(self) -> Iterator[Finding]:
        name = headline_model(self.traits) or self._uncorrected
        metric = self.scorer.cohort.target.headline.in_population.name
        for finding in self._all(name) if self.by_condition[0] else self._none(name):
            yield replace(
                finding, metric=finding.metric or metric, strategy=finding.strategy or finding.about
            )

    def _none(self, name: str) -> Iterator[Finding]:
        tested = self.scorer.cohort.target.values[self.scorer.rows]
        lacks_a_class = len(np.unique(tested)) < len(self.scorer.cohort.target.levels)
        reason = "one value" if not np.ptp(tested) else "missing class" if lacks_a_class else "determined"
        if reason == "determined" and self.scorer.support.share > 0:
            reason = "poor overlap"
            yield self._overlap(name)
        asked = [("penalty", self._uncorrected)] if len(self.by_condition) > 1 else []
        asked.append(("population_score", name))
        asked += [
            ("remedy", other) for other in self._with_features(self.traits) if other != self._uncorrected
        ]
        asked.append(("recommendation", name))
        yield from (Finding(question, about, "not estimable", reason=reason) for question, about in asked)
        for each in self._with_features([name, *self.traits]):
            if reason == "poor overlap" and self.as_sampled:
                plain = replace(self, by_condition=[self.as_sampled])._signal(each)
                yield replace(plain, metric=self.as_sampled.metric.name)
            else:
                yield Finding("signal", each, "not estimable", reason=reason)

    def _overlap(self, name: str) -> Finding:
        support = self.scorer.support
        is_whole = support.share >= WHOLE_SUPPORT
        rest = None if is_whole else "left out" if support.leaves_out_the_rest else "extrapolated"
        rest = rest if self.by_condition[0] else "poor overlap"
        return Finding(
            "overlap", name, "yes" if is_whole else "no", support.share, metric="share", reason=rest
        )

    def _all(self, name: str) -> Iterator[Finding]:
        compared = self._compared
        for unbiased in filter(None, self.by_condition[1:]):
            loss = unbiased.estimates[self._uncorrected] - compared.estimates[self._uncorrected]
            cost = replace(self.scorer.sampling.uncertain(loss), value=compared.metric.direction * loss.value)
            yield self._by_interval("penalty", self._uncorrected, cost.value, cost.interval(), 1)
        yield self._overlap(name)
        yield self._score("population_score", name)
        yield from (self._against(compared, "remedy", other) for other in compared.remedies)
        recommended = self._recommendation(name)
        yield recommended
        if recommended.reason == "fixed":
            with_headline = replace(compared, baseline=name)
            yield from (
                self._against(with_headline, "beats_headline", each) for each in with_headline.remedies
            )
        yield from map(self._signal, self._with_features([name, *compared.estimates]))
        for about in self._with_features([name, recommended.about]):
            yield from self._against_baselines(about)

    def _with_features(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if self.traits[name].uses_features]

    @property
    def _uncorrected(self) -> str:
        """The model that the confounding penalty is of, and that the remedies are compared with."""
        return leading_model(self.traits, self.baseline)

    @property
    def _compared(self) -> Comparison:
        assert self.by_condition[0] is not None
        return self.by_condition[0]

    @cached_property
    def _obstacle(self) -> str | None:
        """Why no verdict can rest on the population's score, if none can."""
        support = self.scorer.support
        n_units = self.scorer.sampling.n_units * (support.share if support.leaves_out_the_rest else 1)
        return "too few" if n_units < FEWEST_UNITS else None

    def _score(self, question: str, name: str) -> Finding:
        estimate = self._compared.estimates[name]
        low, high = self.scorer.interval(Key(self._compared.metric.name), estimate)
        verdict: Verdict = "not estimable" if self._obstacle else "yes"
        return Finding(question, name, verdict, estimate.value, low, high, reason=self._obstacle)

    def _by_interval(
        self, question: str, name: str, difference: float, interval: tuple[float, float], direction: int
    ) -> Finding:
        verdict: Verdict = "not estimable" if self._obstacle else "unclear"
        if not self._obstacle and (interval[0] > 0 or interval[1] < 0):
            verdict = "yes" if direction * difference > 0 else "no"
        return Finding(question, name, verdict, difference, *interval, reason=self._obstacle)

    def _against(self, compared: Comparison, question: str, name: str) -> Finding:
        """Whether a model beats the comparison's baseline. The interval allows for its rivals."""
        difference, direction = compared.differences[name], compared.metric.direction
        finding = self._by_interval(question, name, difference.value, difference.interval(), direction)
        side = np.sign(difference.value) or 1
        rivals = np.array([compared.differences[rival].p_value(side) for rival in compared.rivals(side)])
        margin = float(stdtrit(difference.freedom, 1 - deciding_tail(holm(rivals))) * difference.error)
        finding = replace(finding, p_value=compared.difference_p_values(name)[1])
        if np.isfinite(margin):
            finding = replace(finding, low=difference.value - margin, high=difference.value + margin)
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
        if headline_model(self.traits):
            return replace(self._score("recommendation", default), reason="fixed")
        name, selection_bias = self._compared.choice, self._compared.selection_bias
        estimate, metric = self._compared.estimates[name], self._compared.metric
        corrected = replace(estimate, value=estimate.value - metric.direction * selection_bias)
        reason = "helps" if name != default else "none helps" if self._compared.remedies else "none compared"
        low, high = self.scorer.interval(Key(metric.name), corrected)
        return Finding("recommendation", name, "yes", corrected.value, low, high, reason=reason)

    def _signal(self, name: str) -> Finding:
        """The permutation test needs no interval and no extrapolation."""
        finding, nulls = self._score("signal", name), self._compared.nulls.get(name, ())
        p_value = self._compared.adjusted_p_values.get(name, np.nan)
        if 1 / (len(nulls) + 1) > LEVEL:
            reason = "few permutations" if len(nulls) else "no permutations"
            return replace(finding, verdict="not estimable", p_value=p_value, reason=reason)
        return replace(
            finding, verdict="yes" if p_value <= LEVEL else "unclear", p_value=p_value, reason=None
        )

    def _against_baselines(self, name: str) -> Iterator[Finding]:
        """A yes needs the permutation test too, and to beat the confounds a model must first beat the mean.

        In the population, the confounds alone may well do worse than a constant, and then so may noise.
        """
        compared, signal = self._compared, self._signal(name)
        rivals = [("beats_mean", self.mean)] if self.mean else []
        for other in (other for other in compared.estimates if not self.traits[other].uses_features):
            rivals.append(("beats_confounds", compared.estimates[other]))
        doubt = {"unclear": "no signal", "not estimable": "untested"}.get(signal.verdict)
        own, metric = compared.estimates[name], compared.metric
        assert metric.shape is not None
        for question, rival in rivals:
            interval = compared.sampling.difference_interval(own, rival, metric.shape)
            finding = self._by_interval(question, name, own.value - rival.value, interval, metric.direction)
            if finding.verdict != "yes":
                doubt = doubt or "not above the mean"
            elif doubt:
                finding = replace(finding, verdict="unclear", reason=doubt)
            yield finding


def about_a_candidate(row: Any) -> Finding:
    """Judge from a row of the audit whether its variable is a confound.

    The estimate is the sample's bias, unless the evidence in the features is what falls short.
    """
    verdict: Verdict = "unclear"
    evidence, metric = (row.bias_r, row.bias_r_low, row.bias_r_high), "bias_r"
    if row.bias_p_value > LEVEL:
        verdict, reason = "no" if row.bias_r_high < NEGLIGIBLE_R else "unclear", "no bias"
    elif row.p_adjusted <= LEVEL:
        if np.isnan(row.features_p_value):
            reason = "no features"
        elif row.own_p_value > LEVEL:
            reason = "shared"
        else:
            verdict, reason = "yes", None
    elif not row.features_p_value > LEVEL or row.bias_p_adjusted > LEVEL:
        reason = "several tested"
    elif row.overlap < POOR_OVERLAP:
        verdict, reason = "not estimable", "poor overlap"
    else:
        evidence, metric = (row.features_r2, row.features_r2_low, row.features_r2_high), "features_r2"
        reason = "not in features"
    return Finding("confound", row.variable, verdict, *evidence, row.p_adjusted, metric, reason=reason)


def may_be_confound(finding: Finding) -> bool:
    """Return whether the audit shows that a variable is a confound, or leaves it a suspect."""
    return finding.verdict == "yes" or finding.reason in ("no features", "shared", "poor overlap")


def worded_audit(audit: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Return the audit with the columns ``gaps``, ``is_confound`` and ``verdict``."""
    table, findings = audit.copy(), [about_a_candidate(row) for row in audit.itertuples()]
    gaps = [
        listing(
            f"{c.name} {level} has no {cohort.target.name} {part}"
            for level, part in overlap(cohort.target, c)[1]
        )
        for c in cohort.confounds
    ]
    place = list(table.columns).index("effective_sample_size")
    table.insert(place, "gaps", gaps)
    table.insert(place + 2, "is_confound", [may_be_confound(finding) for finding in findings])
    table.insert(place + 3, "verdict", [sentence(finding, cohort) for finding in findings])
    return table


def sentence(finding: Finding, cohort: Cohort) -> str:
    """Put a finding of `about_a_candidate` into words."""
    name, target = finding.about, cohort.target.name
    tie = f"it is associated with {target}"
    proviso = f" The population is taken to be one in which {name} and {target} are unrelated."
    unfound = (
        f"no association with {target} was found, though a correlation of up to {finding.high:.2f} is "
        "compatible with the data."
    )
    if cohort.population is not None:
        tie, proviso = f"its association with {target} differs from your population's", ""
        unfound = (
            f"its association with {target} was not found to differ from your population's, though the "
            f"correlations could differ by up to {finding.high:.2f}."
        )
    if finding.verdict == "yes":
        return (
            f"{name} is a confound: {tie}, and it shows in the features among subjects with the same "
            f"{target}.{proviso}"
        )
    return {
        "no bias": f"{name} shows no sign of being a confound in this sample: {unfound}",
        "no features": f"{name} is a confound if it affects the features, since {tie}.{proviso}",
        "several tested": f"{name} is not shown to be a confound: with this many candidates, chance could "
        f"give evidence as strong (corrected p = {p_text(finding.p_value)}). The bias could be a "
        f"correlation of up to {finding.high:.2f}.",
        "shared": f"{name} may be a confound: {tie}, but its association with the features cannot be told "
        f"apart from that of the other variables.{proviso}",
        "poor overlap": f"{name} may be a confound: {tie} so closely that their associations with the "
        f"features cannot be told apart.{proviso}",
        "not in features": f"{name} shows no sign of being a confound: {tie}, but it was not found in the "
        f"features, given {target}. It could explain up to {finding.high:.1%} of their remaining variance.",
    }[str(finding.reason)]
