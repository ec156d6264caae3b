"""The answers to a reader's questions: the ``findings`` table in plain sentences.

No verdict is reached here. Other tables lend only the numbers that are quoted beside a finding.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nipype_confound import queries
from nipype_confound.evaluation.findings import Finding
from nipype_confound.evaluation.intervals import LEVEL
from nipype_confound.evaluation.metrics import CALIBRATION_SLOPE, HIGHER, METRICS, Metric
from nipype_confound.evaluation.outside import EXTERNAL
from nipype_confound.evaluation.scorer import FEWEST_UNITS
from nipype_confound.evaluation.sensitivity import MOST_MULTIPLE, WORST_CASE
from nipype_confound.options.table import CORRECTED
from nipype_confound.queries import found
from nipype_confound.report.parts import Answer
from nipype_confound.results import Results
from nipype_confound.wording import counted, estimate, number, p_text, percent, series

Sentences = Iterator[str]
OBSTACLES = {
    "determined": "the confounds determine the target in these test subjects",
    "one value": "the test subjects all have the same target",
    "missing class": "one of the classes has no test subject",
    "poor overlap": "too much of the population is unlike any test subject",
    "too few": f"fewer than {FEWEST_UNITS} independent test subjects can be compared, overall or in a class",
    "nothing left": "the named confounds leave too little of the target, or of the predictions",
    "adjusted on some": "the shuffles cannot undo an adjustment on the true controls",
    "no permutations": "no permutations were run",
    "few permutations": f"with so few permutations, p cannot reach {LEVEL}",
}
"""Why a finding is not estimable, by its ``reason``."""
RIVALS = {"beats_mean": "predicting the mean", "beats_confounds": "the confounds alone"}
_INTERVALS = {
    "holdout": "Intervals are for this one trained model; another training set would give another.",
    "cross-validation": "Intervals allow for the test subjects and for the training sets that they share.",
    "leave-one-site-out": "Intervals are for the mean over new sites, and are wide when the sites are few.",
    "bias-experiment": "Intervals allow for the test subjects and for the choice of training samples.",
    EXTERNAL: "Intervals are for these trained models.",
}
_LEAST_RELIABILITY = 0.2
"""No measure that is worth naming is worse."""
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


def confounded(results: Results) -> Answer:
    """Say whether each candidate is a confound, in the audit's words."""
    answer = list(results.audit["verdict"])
    if not queries.is_bias_experiment(results):
        return Answer("Is the sample confounded?", answer)
    caveat = "This describes the whole cohort. The bias of the training samples is imposed by the design."
    return Answer("Is the cohort itself confounded?", answer, caveat)


def penalty(results: Results) -> Answer:
    """Say how much worse the baseline scores after biased training."""
    (finding,), question = found(results, "penalty"), "What does biased training cost?"
    if finding.verdict == "not estimable":
        return Answer(question, [_no_verdict(finding)])
    metric, name = metric_of(finding), finding.about
    biased, unbiased = (
        queries.scores(results, metric, c)["value"].map(number) for c in ("biased", "unbiased")
    )
    outcome = {
        "yes": f"a confounding penalty of {with_interval(finding, 2)}",
        "no": f"biased training did better, with a penalty of {with_interval(finding, 2)}",
        "unclear": f"no confounding penalty was shown, though it could be up to {number(finding.high, 2)}",
    }[finding.verdict]
    answer = [
        f"The {metric.label} of {name} is {biased[name]} after biased training and {unbiased[name]} after "
        f"unbiased training: {outcome}."
    ]
    if (leading := queries.leading_strategy(results)) != name:
        answer.append(f"For {leading}, it is {biased[leading]} and {unbiased[leading]}.")
    return Answer(
        question,
        answer,
        f"Each score is a mean over {counted(results.predictions['split'].nunique(), 'training sample')}. "
        "The findings below are about biased training.",
    )


def population(results: Results) -> Answer:
    """Give the leading model's score in the population, beside its score as sampled."""
    (finding,), plain = found(results, "population_score"), queries.headline(results).plain
    name, sampled = finding.about, queries.score_text(queries.scores(results, plain).loc[finding.about])
    if finding.verdict == "yes":
        answer = [
            f"For {name}, the estimated {metric_of(finding).label} is {with_interval(finding)}; on the test "
            f"subjects as sampled, the {plain.label} is {sampled}.",
            *(_rest_of_the_population(each) for each in found(results, "overlap") if each.verdict == "no"),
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
    """Say how each of the other models compares with the baseline."""
    words, findings, baseline = queries.vocabulary(results), found(results, "remedy"), results.baseline
    question = words.comparison_question
    if baseline not in queries.strategies(results):
        return Answer(
            question, [f"Not tested: {words.rivals} are compared with {baseline}, which was not run."]
        )
    if not findings:
        return Answer(question, [f"No {words.rival} was run."])
    if findings[0].verdict == "not estimable":
        return Answer(question, [_no_verdict(findings[0])])
    return Answer(
        question,
        list(_each_remedy(findings, baseline, words)),
        f"Each difference is from {baseline}, on the same subjects. It counts if its 95% interval "
        f"excludes 0 and it survives a correction for the number of {words.rivals}.",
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
        yield f"{finding.about} cannot be told apart from {baseline}{corrected}: {_best_case(finding)}."


def chance(results: Results) -> Answer:
    """Say which models pass the permutation test, and whether they beat the mean and the confounds."""
    words, findings = queries.vocabulary(results), found(results, "signal")
    question, untested = words.chance_question, [f for f in findings if f.verdict == "not estimable"]
    if not findings:
        return Answer(question, ["Not tested: the only model is of the confounds alone."])
    if len(untested) == len(findings):
        return Answer(
            question, [f"Not tested: {OBSTACLES[str(findings[0].reason)]}.", *_against_baselines(results)]
        )
    shown, others = ([each for each in findings if each.verdict == word] for word in ("yes", "unclear"))
    target, answer = results.cohort.target.name, []
    if shown:
        names = words.every_model if len(shown) == len(findings) > 2 else series(f.about for f in shown)
        answer.append(
            f"{words.evidence} {target} beyond the confounds as measured, for {names} ({_p_range(shown)})."
        )
    if others:
        answer.append(
            f"Prediction beyond the confounds was not shown for {series(f.about for f in others)} "
            f"({_p_range(others)}).{_best_score(others)}"
        )
    answer += [f"Not tested for {each.about}: {OBSTACLES[str(each.reason)]}." for each in untested]
    answer += _against_baselines(results)
    return Answer(question, answer, " ".join(_limits_of_the_test(results)))


def _p_range(findings: list[Finding]) -> str:
    p_values = [each.p_value for each in findings]
    return f"p = {' to '.join(dict.fromkeys([p_text(min(p_values)), p_text(max(p_values))]))}"


def _limits_of_the_test(results: Results) -> Sentences:
    yield (
        "The shuffles keep the confounds' association with the target, but not that of a confound that is "
        "unnamed or poorly measured."
    )
    if not queries.fitted_strategies(results):
        yield "The targets were shuffled among subjects with like confounds, and no model was refitted."
        if results.provenance["design"] == EXTERNAL:
            yield "The test holds only if none of these subjects was used to train, tune or choose a model."
        else:
            yield (
                "Cross-validation on these subjects can make chance look like signal, so the shuffled scores "
                "were spread by √2. That holds only if no subject's own target helped to train, tune or "
                "choose the model that predicted them."
            )
    if queries.has_unknown_folds(results):
        yield "If the models never saw these subjects, --external gives a more powerful test."
    count = queries.n_permutations(results)
    corrected = f"P-values are corrected for the number of {queries.vocabulary(results).models}"
    if found(results, "beats_headline"):
        corrected = f"The other strategies count only if {results.headline} does, and allow for their number"
    yield f"{corrected}; with {count:,} permutations the smallest possible p is {p_text(1 / count)}."


def _best_score(findings: list[Finding]) -> str:
    """Give the best score that any of the findings' intervals admits."""
    metric, ends = metric_of(findings[0]), [end for each in findings for end in (each.low, each.high)]
    if np.isnan(ends).any():
        return ""
    best = max(ends, key=lambda end: metric.direction * end)
    return f" A {metric.label} as good as {number(best)} is still compatible with the data."


def _against_baselines(results: Results) -> Sentences:
    doubts = {
        "no signal": "the permutation test does not bear it out",
        "untested": "that needs the permutation test",
        "not above the mean": "it has yet to beat the mean",
    }
    for question, rival in RIVALS.items():
        for each in found(results, question):
            if each.verdict == "unclear":
                why = doubts.get(str(each.reason)) or _best_case(each)
                yield f"{each.about} was not shown to do better than {rival}: {why}."
            elif each.verdict != "not estimable":
                how = "better" if each.verdict == "yes" else "worse"
                yield f"{each.about} does {how} than {rival}: {difference_phrase(each)}."


def sensitivity(results: Results) -> Answer:
    """Say how strong a confound that was not measured would have to be to explain the signal."""
    (finding,), question = (
        found(results, "sensitivity"),
        "Could a confound that you did not measure explain it?",
    )
    if finding.reason == "no signal":
        return Answer(question, [f"There is nothing to explain: {finding.about} showed no clear signal."])
    if results.sensitivity.empty:
        return Answer(question, [_no_verdict(finding)])
    strongest = next(results.sensitivity.itertuples())
    answer = [
        *_against_the_yardstick(finding, strongest, results),
        f"Given the named confounds, the predictions of {finding.about} correlate with "
        f"{results.cohort.target.name} at {strongest.partial_r:.2f}. To explain that, a hidden confound "
        f"must account for {percent(strongest.robustness)} [{percent(strongest.robustness_low)}, "
        f"{percent(strongest.robustness_high)}] of the remaining variance of both, or for more of one.",
    ]
    caveat = (
        "These intervals are of 90%. Only your knowledge of the study can say whether such a confound exists."
    )
    if finding.reason == WORST_CASE:
        caveat += (
            f" Nothing here shows how far an uncorrected model would lean on {strongest.confound}, so the "
            "hidden confound was allowed to account for all of the predictions."
        )
    elif strongest.measured_in == "predictions" and results.is_outside:
        caveat += (
            f" If the model was partly corrected for {strongest.confound}, the multiple is too high: `run` "
            "measures it in the features."
        )
    return Answer(question, answer, caveat)


def _against_the_yardstick(finding: Finding, strongest: Any, results: Results) -> Sentences:
    name = strongest.confound
    if finding.reason == "weak yardstick":
        yield (
            "No verdict: the named confounds are too weak to be a yardstick. None clearly goes with both "
            f"{results.cohort.target.name} and the {'predictions' if results.is_outside else 'features'}."
        )
        return
    yield {
        "yes": "Only if it is stronger than any that you named.",
        "no": f"It could: one as strong as {name} would be enough.",
        "unclear": f"One as strong as {name} cannot be ruled out as the explanation.",
    }[finding.verdict]
    times = f"over {MOST_MULTIPLE:g}" if finding.estimate >= MOST_MULTIPLE else with_interval(finding, 2)
    yield f"It would have to be {times} times as strong as {name}, the strongest named confound."
    reliability = 1 / (1 + finding.estimate)
    if reliability >= _LEAST_RELIABILITY and not queries.confound_named(results, name).is_categorical:
        yield (
            f"Error in measuring {name} acts as a hidden confound, which is that strong at a reliability of "
            f"about {reliability:.2f}."
        )


def reliance(results: Results) -> Answer:
    """Say whose predictions are associated with a confound, given the target."""
    question, findings = "Do the predictions rely on a confound?", found(results, "reliance")
    if not findings:
        return Answer(question, ["No confound could be tested."])
    names = dict.fromkeys([queries.leading_strategy(results), found(results, "recommendation")[0].about])
    answer = [
        text for name in names for text in _reliance_of(name, [f for f in findings if f.strategy == name])
    ]
    relying = {each.strategy for each in findings if each.verdict in ("yes", "not estimable")}
    if free := [each for each in findings if each.strategy not in {*relying, *names}]:
        answer.append(
            f"For {series(dict.fromkeys(each.strategy for each in free))}, no association with any confound "
            f"was found, though one could explain up to {max(each.high for each in free):.1%}."
        )
    shown = dict.fromkeys(each.strategy for each in findings if each.verdict == "yes")
    if others := [name for name in shown if name not in names]:
        answer.append(
            f"Given the target, the predictions of {series(others)} are associated with a confound."
        )
    is_corrected = any(CORRECTED in name for name in queries.strategies(results))
    if shown and results.provenance["command"] == "evaluate" and not is_corrected:
        answer.append("--correct-offset takes most of a confound's effect off, with no retraining.")
    caveat = (
        "Shares are of the predictions' variance that the target leaves. An association need not be a cause."
    )
    if results.provenance["design"] == "leave-one-site-out":
        caveat += " Each site has its own model, so the site is allowed for and not tested."
    return Answer(question, answer, caveat)


def _reliance_of(name: str, findings: list[Finding]) -> Sentences:
    if shown := [
        f"{f.about} ({f.estimate:.1%}, p = {p_text(f.p_value)})" for f in findings if f.verdict == "yes"
    ]:
        yield f"Given the target, the predictions of {name} are associated with {series(shown)}."
    if bounds := [f"{f.about} (at most {f.high:.1%})" for f in findings if f.verdict in ("no", "unclear")]:
        yield f"For {name}, no association with {series(bounds, 'or')} was found."
    if untested := [f.about for f in findings if f.verdict == "not estimable"]:
        yield f"For {name}, {series(untested)} cannot be tested: given the target, nothing is left to vary."


def calibration(results: Results) -> Answer:
    """Say whose predictions are off in slope or on average."""
    findings, answer, unshown = found(results, "miscalibration"), [], {}
    for name in dict.fromkeys(each.about for each in findings):
        own = [each for each in findings if each.about == name]
        if faults := [_fault(each) for each in own if each.verdict == "yes"]:
            answer.append(f"The predictions of {name} are {series(faults)}.")
        elif own[0].verdict == "unclear":
            unshown[name] = f"{name} ({', '.join(map(_measured, own))})"
    if unshown:
        told = unshown.values() if len(unshown) <= _MOST_WITH_FIGURES else unshown
        answer.append(f"No miscalibration was shown for {series(told)}.")
    is_widened = any(each.reason == "both asked" for each in findings)
    allowance = "These intervals are of 97.5%, to allow" if is_widened else "The verdicts allow"
    return Answer(
        "Are the predictions calibrated?",
        [*(answer or [f"No verdict: {OBSTACLES['too few']}."]), *_coverage(results)],
        "Ideally the target rises with the predictions at a slope of 1, and they are right on average. "
        f"{allowance} for asking both. This is of the subjects as sampled, and is not corrected for the "
        "number of models.",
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


def power(results: Results) -> Answer:
    """Say which variables have a confounding power above 0."""
    findings, answer = found(results, "confounding_power"), []
    if shown := [f"{each.about} ({with_interval(each, 2)})" for each in findings if each.verdict == "yes"]:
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


def metric_of(finding: Finding) -> Metric:
    """Return the metric that a finding's estimate is in."""
    return METRICS[str(finding.metric)]


def with_interval(finding: Finding, digits: int = 3, sign: str = "") -> str:
    """Write a finding's estimate with its interval."""
    return estimate(finding.estimate, finding.low, finding.high, digits, sign)


def _best_case(finding: Finding) -> str:
    """Give the largest gain that a difference's interval admits."""
    metric = metric_of(finding)
    gain = finding.high if metric.direction == HIGHER else -finding.low
    if gain <= 0:
        return f"it is unlikely to improve the {metric.label}"
    return f"it could improve the {metric.label} by up to {number(gain, 2)}"


def _no_verdict(finding: Finding) -> str:
    return f"No verdict: {OBSTACLES[str(finding.reason)]}."


def difference_phrase(finding: Finding) -> str:
    """Give a finding's paired difference, with its interval."""
    return f"the difference in {metric_of(finding).label} is {with_interval(finding, 2, '+')}"
