"""A verdict with its evidence, and the rules that give one to each confound. `report` finds the words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from nipype_confound.methods.evidence.audit import POOR_OVERLAP
from nipype_confound.methods.evidence.intervals import LEVEL
from nipype_confound.methods.evidence.multiplicity import holm

Verdict = Literal["yes", "no", "unclear", "not estimable"]
NEGLIGIBLE_R = 0.1
"""An association is ruled out, and not merely missed, once its interval lies below this correlation."""
POOR_RELIABILITY = 0.5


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
    table = pd.DataFrame(map(vars, findings), columns=[field.name for field in fields(Finding)])
    return table.astype(dict.fromkeys(["estimate", "low", "high", "p_value"], float))


def findings_in(table: pd.DataFrame) -> list[Finding]:
    return [Finding(*row) for row in table[[field.name for field in fields(Finding)]].itertuples(index=False)]


def about_a_candidate(row: Any) -> Finding:
    """From a row of the audit. The estimate is the bias, unless the features are what falls short."""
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
    return finding.verdict == "yes" or finding.reason in ("no features", "shared", "poor overlap")


def about_reliance(reliance: pd.DataFrame) -> Iterator[Finding]:
    for row in reliance.itertuples():
        verdict: Verdict = (
            "yes" if row.p_adjusted <= LEVEL else "no" if row.high < NEGLIGIBLE_R**2 else "unclear"
        )
        if (
            row.high == 1 and verdict != "yes"
        ):  # the target leaves nothing of the confound, or of the predictions
            verdict = "not estimable"
        evidence = row.partial_r2, row.low, row.high, row.p_adjusted
        yield Finding("reliance", row.confound, verdict, *evidence, "partial_r2", row.strategy)


def about_mismeasurement(reliance: pd.DataFrame) -> Iterator[Finding]:
    """Whether error in a confound's measurement could explain the result. The data can never say yes."""
    for row in reliance.dropna(subset="reliability").itertuples():
        verdict: Verdict = "no" if row.reliability_high < POOR_RELIABILITY else "unclear"
        evidence = row.reliability, row.reliability_low, row.reliability_high
        yield Finding("mismeasurement", row.confound, verdict, *evidence, np.nan, "reliability", row.strategy)


def about_power(power: pd.DataFrame) -> Iterator[Finding]:
    """The p-value is one-sided, from the lower half of the interval."""
    errors = np.maximum((power["cp"] - power["cp_low"]).to_numpy() / ndtri(1 - LEVEL / 2), 1e-12)
    for row, p_value in zip(power.itertuples(), holm(ndtr(-power["cp"].to_numpy() / errors)), strict=True):
        verdict: Verdict = "yes" if row.cp_low > 0 and p_value <= LEVEL else "unclear"
        if np.isnan(row.cp):
            verdict = "not estimable"
        yield Finding(
            "confounding_power", row.confound, verdict, row.cp, row.cp_low, row.cp_high, p_value, "cp"
        )
