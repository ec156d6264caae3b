"""The answers to a reader's questions: the ``findings`` table in plain sentences.

No verdict is reached here. Other tables lend only the numbers that are quoted beside a finding.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nipype_confound.methods.evidence.conclusions import FEWEST_UNITS
from nipype_confound.methods.evidence.findings import Finding
from nipype_confound.methods.evidence.intervals import LEVEL
from nipype_confound.methods.evidence.metrics import HIGHER, METRICS, Metric
from nipype_confound.options.strategies import BASELINE
from nipype_confound.report import candidates, reading
from nipype_confound.report.reading import found
from nipype_confound.report.wording import counted, estimate, number, p_text, series
from nipype_confound.results import ResultData

Sentences = Iterator[str]
_OBSTACLES = {
    "determined": "the confounds determine the target in these test subjects",
    "one value": "the test subjects all have the same target",
    "missing class": "one of the classes has no test subject",
    "poor overlap": "too much of the population is unlike any test subject",
    "too few": f"fewer than {FEWEST_UNITS} independent test subjects can be compared, overall or in a class",
    "no permutations": "no permutations were run",
    "few permutations": f"with so few permutations, p cannot reach {LEVEL}",
}
_INTERVALS = {
    "holdout": "Intervals are for this one trained model; another training set would give another.",
    "cross-validation": "Intervals allow for the test subjects and for the training sets that they share.",
    "leave-one-site-out": "Intervals are for the mean over new sites, and are wide when the sites are few.",
    "bias-experiment": "Intervals allow for the test subjects and for the choice of training samples.",
}


@dataclass(frozen=True)
class Answer:
    question: str
    answer: list[str]
    caveat: str = ""
    """How far the answer goes."""


def overview(results: ResultData) -> str:
    """One line on who and what was analysed."""
    cohort, design = results.cohort, results.provenance["design"]
    names = [confound.name for confound in cohort.confounds]
    parts = [
        counted(len(cohort), "subject")
        + (f" ({len(cohort.excluded):,} left out)" if cohort.excluded else ""),
        counted(len(results.space.labels), "feature") if results.space else "",
        f"target {reading.target_text(results)}",
        ("confound" if design else "candidate") + "s" * (len(names) > 1) + f" {series(names)}",
        design,
    ]
    return "; ".join(filter(None, parts))


def answers(results: ResultData) -> list[Answer]:
    """An answer to each question that has findings."""
    if "findings" not in results.tables:
        return _before_findings(results)
    questions: dict[str, Callable[[ResultData], Answer]] = {
        "penalty": _penalty,
        "confound": _confounded,
        "population_score": _population,
        "remedy": _remedies,
        "recommendation": _recommendation,
        "signal": _chance,
        "reliance": _reliance,
        "confounding_power": _power,
    }
    asked = set(results.findings["question"])
    asked |= {"remedy"} if "population_score" in asked else set()
    return [answer(results) for question, answer in questions.items() if question in asked]


def _before_findings(results: ResultData) -> list[Answer]:
    """Format version 1 holds the audit's sentences and no others."""
    caveat = (
        "These results were stored before findings were, and are shown as they were computed. Their "
        "intervals omit the training sets, and nothing is corrected for multiplicity. Run again for the "
        "other findings."
    )
    return [Answer("Is the sample confounded?", list(results.audit["verdict"]), caveat)]


def _penalty(results: ResultData) -> Answer:
    (finding,), question = found(results, "penalty"), "What does biased training cost?"
    if finding.verdict == "not estimable":
        return Answer(question, [_no_verdict(finding)])
    metric, name = _metric(finding), finding.about
    biased, unbiased = (reading.scores(results, metric, c).loc[name, "value"] for c in ("biased", "unbiased"))
    outcome = {
        "yes": f"a confounding penalty of {_sized(finding, 2)}",
        "no": f"biased training did better, with a penalty of {_sized(finding, 2)}",
        "unclear": f"no confounding penalty was shown, though it could be up to {number(finding.high, 2)}",
    }[finding.verdict]
    return Answer(
        question,
        [
            f"The {metric.label} of {name} is {number(biased)} after biased training and "
            f"{number(unbiased)} after unbiased training: {outcome}."
        ],
        f"Each score is a mean over {counted(results.fits['split'].nunique(), 'training sample')}. The "
        "findings below are about biased training.",
    )


def _confounded(results: ResultData) -> Answer:
    answer = [candidates.sentence(finding, results.cohort) for finding in found(results, "confound")]
    if not reading.is_bias_experiment(results):
        return Answer("Is the sample confounded?", answer)
    caveat = "This describes the whole cohort. The bias of the training samples is imposed by the design."
    return Answer("Is the cohort itself confounded?", answer, caveat)


def _population(results: ResultData) -> Answer:
    (finding,), plain = found(results, "population_score"), reading.headline(results).plain
    name, sampled = finding.about, reading.score_text(reading.scores(results, plain).loc[finding.about])
    if finding.verdict == "yes":
        answer = [
            f"For {name}, the estimated {_metric(finding).label} is {_sized(finding)}; on the test subjects "
            f"as sampled, the {plain.label} is {sampled}.",
            *map(
                _rest_of_the_population, (each for each in found(results, "overlap") if each.verdict == "no")
            ),
        ]
    else:
        answer = [
            f"It cannot be estimated: {_OBSTACLES[str(finding.reason)]}. As sampled, the {plain.label} of "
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
            f"That describes the {overlap.estimate:.0%} of the population in which the classes overlap. "
            "The sample cannot speak for the rest."
        )
    return (
        f"For the {1 - overlap.estimate:.0%} of the population unlike any test subject, that is an "
        "extrapolation."
    )


def _remedies(results: ResultData) -> Answer:
    question, findings = "Did any remedy help?", found(results, "remedy")
    if BASELINE not in reading.strategies(results):
        return Answer(question, [f"Not tested: remedies are compared with {BASELINE}, which was not run."])
    if not findings:
        return Answer(question, ["No remedy was run."])
    if findings[0].verdict == "not estimable":
        return Answer(question, [_no_verdict(findings[0])])
    return Answer(
        question,
        list(_each_remedy(findings)),
        f"Each is compared with {BASELINE} on the same subjects. A difference counts if its 95% interval "
        "excludes 0 and it survives a correction for the number of remedies.",
    )


def _each_remedy(findings: list[Finding]) -> Sentences:
    label = _metric(findings[0]).label
    by_word: dict[str, list[Finding]] = {}
    for finding in findings:
        by_word.setdefault(reading.remedy_word(finding), []).append(finding)
    if "better" not in by_word:
        yield "None was shown to help."
    for word, verb in (("better", "helps"), ("worse", "hurts")):
        for finding in by_word.get(word, ()):
            yield f"{finding.about} {verb}: {label} {_sized(finding, 2, '+')}."
    if "same" in by_word:
        yield f"{series(finding.about for finding in by_word['same'])} scored the same as {BASELINE}."
    for finding in by_word.get("unclear", ()):
        corrected = " once the other remedies are allowed for" * (finding.reason == "several tested")
        yield f"{finding.about} cannot be told apart from {BASELINE}{corrected}: {_best_case(finding)}."


def _recommendation(results: ResultData) -> Answer:
    (finding,), question = found(results, "recommendation"), "What should I use, and report?"
    if finding.verdict == "not estimable":
        return Answer(question, [f"No strategy can be recommended: {_OBSTACLES[str(finding.reason)]}."])
    name, metric = finding.about, _metric(finding)
    why = {
        "helps": f"the best of the remedies that were shown to beat {BASELINE}",
        "none helps": "since no remedy was shown to beat it",
        "none compared": f"since no remedy was compared with {'it' if name == BASELINE else BASELINE}",
    }[str(finding.reason)]
    own = number(reading.scores(results, metric).loc[name, "value"])
    allowance = f" That is its own {own}, with an allowance for the choice of strategy." * (
        own != number(finding.estimate)
    )
    answer = [f"Use {name}, {why}. Report a {metric.label} of {_sized(finding)}.{allowance}"]
    against_mean = (each for each in found(results, "beats_mean") if each.about == name)
    if any(each.verdict != "yes" and each.reason != "untested" for each in against_mean):
        answer.append("It was not shown to be of more use than predicting the mean.")
    return Answer(question, answer)


def _chance(results: ResultData) -> Answer:
    question, findings = "Is it better than chance?", found(results, "signal")
    if findings[0].verdict == "not estimable":
        return Answer(
            question, [f"Not tested: {_OBSTACLES[str(findings[0].reason)]}.", *_against_baselines(results)]
        )
    shown, others = (
        [each for each in findings if (each.verdict == "yes") == wanted] for wanted in (True, False)
    )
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
    labellings = reading.n_labellings(results)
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


def _against_baselines(results: ResultData) -> Sentences:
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
                why = doubts.get(str(each.reason)) or _best_case(each)
                yield f"{each.about} was not shown to do better than {rival}: {why}."
            else:
                how = "better" if each.verdict == "yes" else "worse"
                yield f"{each.about} does {how} than {rival}: {_metric(each).label} {_sized(each, 2, '+')}."


def _mismeasurement(results: ResultData) -> Sentences:
    name = reading.leading_strategy(results)
    findings = [each for each in found(results, "mismeasurement") if each.strategy == name]
    if findings:
        worst = max(findings, key=lambda each: each.high)
        yield (
            f"To explain the success of {name} by itself, {worst.about} would have to be measured with a "
            f"reliability as low as {worst.estimate:.2f} [{worst.low:.2f}, {worst.high:.2f}]."
        )


def _reliance(results: ResultData) -> Answer:
    findings = found(results, "reliance")
    names = dict.fromkeys([reading.leading_strategy(results), found(results, "recommendation")[0].about])
    answer = [
        text for name in names for text in _reliance_of(name, [f for f in findings if f.strategy == name])
    ]
    relying = {each.strategy for each in findings if each.verdict in ("yes", "not estimable")}
    if free := [each for each in findings if each.strategy not in {*relying, *names}]:
        answer.append(
            f"For {series(dict.fromkeys(each.strategy for each in free))}, no association with any confound "
            f"was found, though one could explain up to {max(each.high for each in free):.1%}."
        )
    caveat = (
        "Shares are of the predictions' variance that the target leaves. An association need not be a cause."
    )
    if results.provenance["design"] == "leave-one-site-out":
        caveat += " Each site has its own model, so the site is allowed for and not tested."
    return Answer("Do the predictions rely on a confound?", answer, caveat)


def _reliance_of(name: str, findings: list[Finding]) -> Sentences:
    if shown := [
        f"{f.about} ({f.estimate:.1%}, p = {p_text(f.p_value)})" for f in findings if f.verdict == "yes"
    ]:
        yield f"Given the target, the predictions of {name} are associated with {series(shown)}."
    if bounds := [f"{f.about} (at most {f.high:.1%})" for f in findings if f.verdict in ("no", "unclear")]:
        yield f"For {name}, no association with {series(bounds, 'or')} was found."
    if untested := [f.about for f in findings if f.verdict == "not estimable"]:
        yield f"For {name}, {series(untested)} cannot be tested: given the target, nothing is left to vary."


def _power(results: ResultData) -> Answer:
    findings, answer = found(results, "confounding_power"), []
    if shown := [f"{each.about} ({_sized(each, 2)})" for each in findings if each.verdict == "yes"]:
        answer.append(f"The confounding power is above 0 for {series(shown)}.")
    if bounds := [
        f"{each.about} (at most {number(each.high, 2)})" for each in findings if each.verdict != "yes"
    ]:
        answer.append(f"No confounding power was shown for {series(bounds, 'or')}.")
    return Answer(
        "Which variables could mislead a classifier?",
        answer,
        "This is the harm that a fully biased training set could do. It does not say that yours is biased.",
    )


def _metric(finding: Finding) -> Metric:
    return METRICS[str(finding.metric)]


def _sized(finding: Finding, digits: int = 3, sign: str = "") -> str:
    return estimate(finding.estimate, finding.low, finding.high, digits, sign)


def _best_case(finding: Finding) -> str:
    """The largest gain that a difference's interval admits."""
    metric = _metric(finding)
    gain = finding.high if metric.direction == HIGHER else -finding.low
    if gain <= 0:
        return f"it is unlikely to improve the {metric.label}"
    return f"it could improve the {metric.label} by up to {number(gain, 2)}"


def _best_score(findings: list[Finding]) -> str:
    """The best score that any of their intervals admits."""
    metric, ends = _metric(findings[0]), [end for each in findings for end in (each.low, each.high)]
    if np.isnan(ends).any():
        return ""
    best = max(ends, key=lambda end: metric.direction * end)
    return f" A {metric.label} as good as {number(best)} is still compatible with the data."


def _no_verdict(finding: Finding) -> str:
    return f"No verdict: {_OBSTACLES[str(finding.reason)]}."
