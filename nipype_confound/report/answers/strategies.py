"""How well the strategies do, and which to use."""

import numpy as np

from nipype_confound import queries
from nipype_confound.evaluation.findings import Finding
from nipype_confound.queries import found
from nipype_confound.report.answers.phrases import (
    OBSTACLES,
    Answer,
    Sentences,
    best_case,
    metric_of,
    no_verdict,
    sized,
)
from nipype_confound.results import Results
from nipype_confound.wording import counted, number, percent, series

_INTERVALS = {
    "holdout": "Intervals are for this one trained model; another training set would give another.",
    "cross-validation": "Intervals allow for the test subjects and for the training sets that they share.",
    "leave-one-site-out": "Intervals are for the mean over new sites, and are wide when the sites are few.",
    "bias-experiment": "Intervals allow for the test subjects and for the choice of training samples.",
}


def penalty(results: Results) -> Answer:
    (finding,), question = found(results, "penalty"), "What does biased training cost?"
    if finding.verdict == "not estimable":
        return Answer(question, [no_verdict(finding)])
    metric, name = metric_of(finding), finding.about
    biased, unbiased = (queries.scores(results, metric, c).loc[name, "value"] for c in ("biased", "unbiased"))
    outcome = {
        "yes": f"a confounding penalty of {sized(finding, 2)}",
        "no": f"biased training did better, with a penalty of {sized(finding, 2)}",
        "unclear": f"no confounding penalty was shown, though it could be up to {number(finding.high, 2)}",
    }[finding.verdict]
    return Answer(
        question,
        [
            f"The {metric.label} of {name} is {number(biased)} after biased training and "
            f"{number(unbiased)} after unbiased training: {outcome}."
        ],
        f"Each score is a mean over {counted(results.predictions['split'].nunique(), 'training sample')}. "
        "The findings below are about biased training.",
    )


def population(results: Results) -> Answer:
    (finding,), plain = found(results, "population_score"), queries.headline(results).plain
    name, sampled = finding.about, queries.score_text(queries.scores(results, plain).loc[finding.about])
    if finding.verdict == "yes":
        answer = [
            f"For {name}, the estimated {metric_of(finding).label} is {sized(finding)}; on the test subjects "
            f"as sampled, the {plain.label} is {sampled}.",
            *map(
                _rest_of_the_population, (each for each in found(results, "overlap") if each.verdict == "no")
            ),
        ]
    else:
        answer = [
            f"It cannot be estimated: {OBSTACLES[str(finding.reason)]}. As sampled, the {plain.label} of "
            f"{name} is {sampled}, which may be owed to the confounds."
        ]
        if np.isfinite(finding.estimate):
            answer.append("The tables hold figures for the population, but they should not be relied on.")
    population = (
        "The population is the one in your table, which is taken as exact."
        if results.cohort.population
        else "The population is taken to be one in which the target and the confounds are unrelated."
    )
    caveat = f"{population} {_INTERVALS.get(results.provenance['design'], '')}"
    return Answer("How well would the model do in the population?", answer, caveat.strip())


def _rest_of_the_population(overlap: Finding) -> str:
    if overlap.reason == "left out":
        return (
            f"That describes the {percent(overlap.estimate)} of the population in which the classes overlap. "
            "The sample cannot speak for the rest."
        )
    return (
        f"For the {percent(1 - overlap.estimate)} of the population unlike any test subject, that is an "
        "extrapolation."
    )


def remedies(results: Results) -> Answer:
    question, findings, baseline = "Did any remedy help?", found(results, "remedy"), results.baseline
    if baseline not in queries.strategies(results):
        return Answer(question, [f"Not tested: remedies are compared with {baseline}, which was not run."])
    if not findings:
        return Answer(question, ["No remedy was run."])
    if findings[0].verdict == "not estimable":
        return Answer(question, [no_verdict(findings[0])])
    return Answer(
        question,
        list(_each_remedy(findings, baseline)),
        f"Each difference is from {baseline}, on the same subjects. It counts if its 95% interval "
        "excludes 0 and it survives a correction for the number of remedies.",
    )


def _each_remedy(findings: list[Finding], baseline: str) -> Sentences:
    label = metric_of(findings[0]).label
    by_word: dict[str, list[Finding]] = {}
    for finding in findings:
        by_word.setdefault(queries.remedy_word(finding), []).append(finding)
    if "better" not in by_word:
        yield "None was shown to help."
    for word, verb in (("better", "helps"), ("worse", "hurts")):
        for finding in by_word.get(word, ()):
            yield f"{finding.about} {verb}: the difference in {label} is {sized(finding, 2, '+')}."
    if "same" in by_word:
        yield f"{series(finding.about for finding in by_word['same'])} scored the same as {baseline}."
    for finding in by_word.get("unclear", ()):
        corrected = " once the other remedies are allowed for" * (finding.reason == "several tested")
        yield f"{finding.about} cannot be told apart from {baseline}{corrected}: {best_case(finding)}."
