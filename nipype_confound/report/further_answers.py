"""The answers that only some analyses have, or that a report gives after the first five.

Like those of `answers`, they put the ``findings`` table into words and reach no verdict themselves.
"""

import math
from collections.abc import Iterator

import numpy as np

from nipype_confound import queries
from nipype_confound.data.splits import bias_direction
from nipype_confound.evaluation.findings import Finding, may_be_confound
from nipype_confound.evaluation.metrics import CALIBRATION_SLOPE
from nipype_confound.numerics import pearson
from nipype_confound.queries import found
from nipype_confound.report.answers import (
    OBSTACLES,
    Sentences,
    best_case,
    difference_phrase,
    metric_of,
    no_verdict,
    with_interval,
)
from nipype_confound.report.parts import Answer
from nipype_confound.results import Results
from nipype_confound.wording import counted, number, percent, series

_MOST_WITH_FIGURES = 3
"""Models in one sentence. The figures of more are left to the table."""
_MISCALIBRATED = {
    ("calibration_slope", False): "too extreme",
    ("calibration_slope", True): "not spread widely enough",
    ("calibration_intercept", False): "too high on average",
    ("calibration_intercept", True): "too low on average",
    ("mean_error", False): "too low on average",
    ("mean_error", True): "too high on average",
}
"""By the metric, and whether it lies above its ideal."""


def penalty(results: Results) -> Iterator[Answer]:
    """Say, for a bias experiment, what bias was imposed and how much worse the baseline scores for it."""
    question = "What does biased training cost?"
    for finding in found(results, "penalty"):
        if finding.verdict == "not estimable":
            yield no_verdict(question, finding)
            continue
        metric, name = metric_of(finding), finding.about
        biased, unbiased = (
            queries.scores(results, metric, c)["value"].map(number) for c in ("biased", "unbiased")
        )
        size = f"{number(abs(finding.estimate), 2)} in {metric.label}"
        verdict, bound = {
            "yes": (f"It costs {size}.", f"; the cost lies between {_ends(finding.low, finding.high)}"),
            "no": (
                "Nothing: it did better.",
                f"; the gain lies between {_ends(-finding.high, -finding.low)}",
            ),
            "unclear": ("No cost was shown.", f"; the cost could be up to {number(finding.high, 2)}"),
        }[finding.verdict]
        said = [
            *_imposed_bias(results),
            f"The {metric.label} of {name} is {biased[name]} after biased training and {unbiased[name]} "
            f"after unbiased{bound}.",
        ]
        if (headline := results.headline) != name:
            said.append(f"For {headline}, it is {biased[headline]} and {unbiased[headline]}.")
        caveat = (
            f"Each score is a mean over {counted(queries.n_splits(results), 'training sample')}. The other "
            "answers are about biased training."
        )
        yield Answer(question, said, caveat, verdict)


def _ends(low: float, high: float) -> str:
    return f"{number(low, 2)} and {number(high, 2)}"


def _imposed_bias(results: Results) -> Sentences:
    """Measure the bias as the design did. Predictions from elsewhere come without their training samples."""
    splits = results.splits.assign(row=lambda table: queries.positions(results, table))
    training = splits[(splits["condition"] == "biased") & (splits["role"] == "train")]
    if training.empty:
        return
    members, target = np.unique(splits["row"]), results.cohort.target
    direction = np.zeros(len(results.cohort))
    direction[members] = bias_direction(results.cohort.take(members))
    samples = [rows.to_numpy() for _, rows in training.groupby("split")["row"]]
    bias = np.mean([pearson(target.values[rows], direction[rows]) for rows in samples])
    yield f"Samples were drawn so that {target.name} and the confounds correlate at {bias:.2f}."


def remedies(results: Results) -> Iterator[Answer]:
    """Say how each of the other models compares with the baseline."""
    words, findings, baseline = queries.vocabulary(results), found(results, "remedy"), results.baseline
    if queries.fitted_strategies(results) and baseline not in queries.strategies(results):
        why = f"The {words.rivals} are compared with {baseline}, which was not run."
        yield Answer(words.comparison_question, [why], verdict="Not tested.")
        return
    if not findings:
        return
    if findings[0].verdict == "not estimable":
        yield no_verdict(words.comparison_question, findings[0])
        return
    yield Answer(
        words.comparison_question,
        [*_each_remedy(findings, baseline, words), *_beside_the_audit(results, findings)],
        f"Each difference is from {baseline}, on the same subjects, and counts if its interval excludes 0.",
    )


def _each_remedy(findings: list[Finding], baseline: str, words: queries.Vocabulary) -> Sentences:
    by_word: dict[str, list[Finding]] = {}
    for finding in findings:
        by_word.setdefault(queries.remedy_word(finding), []).append(finding)
    if "better" not in by_word:
        yield f"None was shown to {words.to_win}."
    for word, verb in (("better", words.wins), ("worse", words.loses)):
        for finding in by_word.get(word, ()):
            yield f"{finding.about} {verb}: {difference_phrase(finding)}."
    if "same" in by_word:
        yield f"{series(finding.about for finding in by_word['same'])} scored the same as {baseline}."
    for finding in by_word.get("unclear", ()):
        corrected = " once the others are allowed for" if finding.reason == "several tested" else ""
        yield f"{finding.about} cannot be told apart from {baseline}{corrected}: {best_case(finding)}."


def _beside_the_audit(results: Results, findings: list[Finding]) -> Sentences:
    """Explain a remedy that helps without a confound, or a confound that no remedy helps with."""
    if not queries.fitted_strategies(results) or queries.is_bias_experiment(results):
        return
    candidates, helped = found(results, "confound"), any(each.verdict == "yes" for each in findings)
    if helped and candidates and not any(map(may_be_confound, candidates)):
        yield (
            "A remedy can help although no confound was shown. It can take off variation that is only noise "
            "to the model, or a bias too small for the audit to find. Its own model may also suit the data."
        )
    if not helped and any(each.verdict == "yes" for each in candidates):
        yield (
            "A remedy can remove signal along with a confound, and a small gain needs many subjects to show. "
            "The population's score allows for the confounding in either case."
        )


def calibration(results: Results) -> Iterator[Answer]:
    """Say whose predictions are off in slope or on average."""
    findings, faulty, unshown = found(results, "miscalibration"), {}, {}
    if not findings:
        return
    for name in dict.fromkeys(each.about for each in findings):
        own = [each for each in findings if each.about == name]
        if faults := [_fault(each) for each in own if each.verdict == "yes"]:
            faulty[name] = f"The predictions of {name} are {series(faults)}."
        elif own[0].verdict == "unclear":
            unshown[name] = f"{name} ({', '.join(map(_measured, own))})"
    of_the_headline = faulty.pop(str(results.headline), None)
    others = list(faulty.values())
    if unshown:
        told = unshown.values() if len(unshown) <= _MOST_WITH_FIGURES else unshown
        others.append(f"No miscalibration was shown for {series(told)}.")
    if not (of_the_headline or others):
        others.append(f"No verdict: {OBSTACLES['too few']}.")
    is_widened = any(each.reason == "both asked" for each in findings)
    allowance = "These intervals are of 97.5%, to allow" if is_widened else "The verdicts allow"
    yield Answer(
        "Are the predictions calibrated?",
        [of_the_headline] if of_the_headline else [],
        "Ideally the target rises with the predictions at a slope of 1, and they are right on average. "
        f"{allowance} for asking both. This is of the subjects as sampled, and is not corrected for the "
        "number of models.",
        "No." if of_the_headline else "",
        [*others, *_coverage(results)],
        is_cautious=bool(of_the_headline),
    )


def _fault(finding: Finding) -> str:
    metric = metric_of(finding)
    fault = _MISCALIBRATED[metric.name, finding.estimate > (metric.ideal or 0)]
    if metric is CALIBRATION_SLOPE and finding.high < 0:
        fault = "reversed"
    return f"{fault} ({_measured(finding)})"


def _measured(finding: Finding) -> str:
    """Write an estimate near 0 or 1, to the decimal that its interval's width calls for."""
    width = finding.high - finding.low
    decimals = max(1 - math.floor(math.log10(width / 2)), 0) if width > 1e-6 else 2
    value, low, high = (f"{part:z.{decimals}f}" for part in (finding.estimate, finding.low, finding.high))
    return f"{metric_of(finding).label} {value} [{low}, {high}]"


def _coverage(results: Results) -> Sentences:
    rows = queries.rows_of(results, "predictions")
    if "predicted_low" not in rows or results.cohort.target.gives_probabilities:
        return
    rows = rows.dropna(subset=["predicted_low", "predicted_high"])
    is_within = rows["observed"].between(rows["predicted_low"], rows["predicted_high"])
    if shares := [
        f"{percent(share)} for {name}"
        for name, share in is_within.groupby(rows["strategy"], sort=False).mean().items()
    ]:
        yield f"The share of subjects within their own predicted interval is {series(shares)}."


def power(results: Results) -> Iterator[Answer]:
    """Say which variables have a confounding power above 0."""
    findings, answer = found(results, "confounding_power"), []
    if not findings:
        return
    if shown := [each for each in findings if each.verdict == "yes"]:
        powers = series(f"{each.about} ({with_interval(each, 2)})" for each in shown)
        answer.append(f"The confounding power is above 0 for {powers}.")
    if bounds := [f"{f.about} (at most {number(f.high, 2)})" for f in findings if f.verdict != "yes"]:
        answer.append(f"No confounding power was shown for {series(bounds, 'or')}.")
    yield Answer(
        "Which variables could mislead a classifier?",
        answer,
        "This is the harm that a fully biased training set could do. It does not say that yours is biased.",
        f"{series(each.about for each in shown)}." if shown else "None was shown to.",
    )
