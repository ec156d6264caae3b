"""An answer, and the phrases that several questions share."""

from collections.abc import Iterator
from dataclasses import dataclass

from nipype_confound.evaluation.findings import FEWEST_UNITS, Finding
from nipype_confound.evaluation.intervals import LEVEL
from nipype_confound.evaluation.metrics import HIGHER, METRICS, Metric
from nipype_confound.wording import estimate, number

Sentences = Iterator[str]
OBSTACLES = {
    "determined": "the confounds determine the target in these test subjects",
    "one value": "the test subjects all have the same target",
    "missing class": "one of the classes has no test subject",
    "poor overlap": "too much of the population is unlike any test subject",
    "too few": f"fewer than {FEWEST_UNITS} independent test subjects can be compared, overall or in a class",
    "adjusted on some": "the shuffles cannot undo an adjustment on the true controls",
    "no permutations": "no permutations were run",
    "few permutations": f"with so few permutations, p cannot reach {LEVEL}",
}


@dataclass(frozen=True)
class Answer:
    question: str
    answer: list[str]
    caveat: str = ""
    """How far the answer goes."""


def metric_of(finding: Finding) -> Metric:
    return METRICS[str(finding.metric)]


def sized(finding: Finding, digits: int = 3, sign: str = "") -> str:
    return estimate(finding.estimate, finding.low, finding.high, digits, sign)


def best_case(finding: Finding) -> str:
    """The largest gain that a difference's interval admits."""
    metric = metric_of(finding)
    gain = finding.high if metric.direction == HIGHER else -finding.low
    if gain <= 0:
        return f"it is unlikely to improve the {metric.label}"
    return f"it could improve the {metric.label} by up to {number(gain, 2)}"


def no_verdict(finding: Finding) -> str:
    return f"No verdict: {OBSTACLES[str(finding.reason)]}."
