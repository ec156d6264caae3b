"""Whether a model does better than chance, the mean and the confounds."""

import numpy as np

from nipype_confound import queries
from nipype_confound.evaluation.findings import Finding
from nipype_confound.queries import found
from nipype_confound.report.answers.phrases import OBSTACLES, Answer, Sentences, best_case, metric_of, sized
from nipype_confound.results import Results
from nipype_confound.wording import number, p_text, series


def chance(results: Results) -> Answer:
    question, findings = "Is it better than chance?", found(results, "signal")
    untested = [each for each in findings if each.verdict == "not estimable"]
    if len(untested) == len(findings):
        return Answer(
            question, [f"Not tested: {OBSTACLES[str(findings[0].reason)]}.", *_against_baselines(results)]
        )
    shown, others = ([each for each in findings if each.verdict == word] for word in ("yes", "unclear"))
    target, answer = results.cohort.target.name, []
    if shown:
        answer.append(
            f"The features predict {target} beyond the confounds as measured, for {_which(shown, findings)}."
        )
    if others:
        answer.append(
            "Prediction beyond the confounds was not shown for "
            f"{_which(others, findings)}.{_best_score(others)}"
        )
    answer += [f"Not tested for {each.about}: {OBSTACLES[str(each.reason)]}." for each in untested]
    labellings = queries.n_labellings(results)
    return Answer(
        question,
        [*answer, *_against_baselines(results), *(_mismeasurement(results) if shown else ())],
        "The shuffles keep the confounds' association with the target, but not that of a confound that is "
        "unnamed or poorly measured. P-values are corrected for the number of strategies; with "
        f"{labellings:,} permutations the smallest possible is {p_text(1 / labellings)}.",
    )


def _which(group: list[Finding], everyone: list[Finding]) -> str:
    names, p_values = series(each.about for each in group), [each.p_value for each in group]
    names = (
        "every strategy that uses them"
        if len(group) == len(everyone) > 2 and group[0].verdict == "yes"
        else names
    )
    return f"{names} (p = {' to '.join(dict.fromkeys([p_text(min(p_values)), p_text(max(p_values))]))})"


def _best_score(findings: list[Finding]) -> str:
    """The best score that any of their intervals admits."""
    metric, ends = metric_of(findings[0]), [end for each in findings for end in (each.low, each.high)]
    if np.isnan(ends).any():
        return ""
    best = max(ends, key=lambda end: metric.direction * end)
    return f" A {metric.label} as good as {number(best)} is still compatible with the data."


def _against_baselines(results: Results) -> Sentences:
    rivals = {"beats_mean": "predicting the mean", "beats_confounds": "the confounds alone"}
    doubts = {
        "no signal": "the permutation test does not bear it out",
        "untested": "that needs the permutation test",
        "not above the mean": "it has yet to beat the mean",
    }
    (recommended,) = found(results, "recommendation")
    for question, rival in rivals.items():
        for each in found(results, question):
            if each.about != recommended.about or each.verdict == "not estimable":
                continue
            if each.verdict == "unclear":
                why = doubts.get(str(each.reason)) or best_case(each)
                yield f"{each.about} was not shown to do better than {rival}: {why}."
            else:
                how = "better" if each.verdict == "yes" else "worse"
                difference = f"the difference in {metric_of(each).label} is {sized(each, 2, '+')}"
                yield f"{each.about} does {how} than {rival}: {difference}."


def _mismeasurement(results: Results) -> Sentences:
    name = queries.leading_strategy(results)
    findings = [each for each in found(results, "mismeasurement") if each.strategy == name]
    if findings:
        worst = max(findings, key=lambda each: each.high)
        yield (
            f"To explain the success of {name} by itself, {worst.about} would have to be measured with a "
            f"reliability as low as {worst.estimate:.2f} [{worst.low:.2f}, {worst.high:.2f}]."
        )
