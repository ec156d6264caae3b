"""The findings about models from elsewhere, in plain sentences. No verdict is reached here."""

import math

from nipype_confound import queries
from nipype_confound.evaluation.findings import Finding
from nipype_confound.evaluation.metrics import CALIBRATION_SLOPE
from nipype_confound.evaluation.outside import EXTERNAL
from nipype_confound.options.table import CORRECTED
from nipype_confound.queries import found
from nipype_confound.report.answers import confounds, strategies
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
from nipype_confound.wording import counted, p_text, percent, series

_MOST_WITH_FIGURES = 3
"""Models in one sentence. The figures of more are left to the table."""
_BY_A_SAVED_MODEL = "a saved model, whose scores hold only if none of these subjects trained it"
_MISCALIBRATED = {
    ("calibration_slope", False): "too extreme",
    ("calibration_slope", True): "not spread widely enough",
    ("calibration_intercept", False): "too high on average",
    ("calibration_intercept", True): "too low on average",
    ("mean_error", False): "too low on average",
    ("mean_error", True): "too high on average",
}
"""By the metric, and whether it lies above its ideal."""


def overview(results: Results) -> str:
    """One line on who and what was scored."""
    cohort, n_splits = results.cohort, results.predictions["split"].nunique()
    names, design = [confound.name for confound in cohort.confounds], results.provenance["design"]
    if design == "cross-validation":
        design = f"{n_splits:,}-fold cross-validation" if n_splits > 1 else "possibly cross-validated"
    if design == EXTERNAL:
        is_saved = results.provenance["command"] == "predict"
        design = _BY_A_SAVED_MODEL if is_saved else "subjects new to the model, as --external says"
    parts = [
        counted(len(cohort), "subject") + f" ({len(cohort.excluded):,} left out)" * bool(cohort.excluded),
        counted(len(queries.strategies(results)), "model"),
        f"target {queries.target_text(results)}",
        "confound" + "s" * (len(names) > 1) + f" {series(names)}",
        design,
    ]
    return "; ".join(parts)


def answers(results: Results) -> list[Answer]:
    is_confounded = any(len(confound.levels) != 1 for confound in results.cohort.confounds)
    asked = [
        *[strategies.penalty] * bool(found(results, "penalty")),
        _population,
        _beyond_the_confounds,
        *[_reliance] * is_confounded,
        *[_calibration] * bool(found(results, "miscalibration")),
        *[_comparison] * bool(found(results, "remedy")),
        *[confounds.confounded] * is_confounded,
    ]
    return [answer(results) for answer in asked]


def _population(results: Results) -> Answer:
    answer = strategies.population(results)
    fixed = " Intervals are for these trained models." * (results.provenance["design"] == EXTERNAL)
    return Answer(answer.question, answer.answer, answer.caveat + fixed)


def _beyond_the_confounds(results: Results) -> Answer:
    question, findings = "Is it more than the confounds alone would give?", found(results, "signal")
    if not findings:
        return Answer(question, ["Not tested: the only model is of the confounds alone."])
    if findings[0].verdict == "not estimable":
        return Answer(question, [f"Not tested: {OBSTACLES[str(findings[0].reason)]}."])
    answer, target = [], results.cohort.target.name
    if shown := [each for each in findings if each.verdict == "yes"]:
        answer.append(
            f"The predictions follow {target} beyond the confounds as measured, for {_which(shown)}."
        )
    if others := [each for each in findings if each.verdict != "yes"]:
        answer.append(f"Prediction beyond the confounds was not shown for {_which(others)}.")
    how = (
        "That holds only if none of these subjects was used to train, tune or choose a model."
        if results.provenance["design"] == EXTERNAL
        else "Cross-validation on these subjects can make chance look like signal, so the shuffled scores "
        "were spread by √2. That holds only if no subject's own target helped to train, tune or choose the "
        "model that predicted them."
    )
    if results.provenance["design"] == "cross-validation" and results.predictions["split"].nunique() == 1:
        how += " If the models never saw these subjects, --external gives a more powerful test."
    labellings = queries.n_labellings(results)
    return Answer(
        question,
        [*answer, *_against_the_mean(results)],
        f"The targets were shuffled among subjects with like confounds, and no model was refitted. {how} "
        "P-values are corrected for the number of models; the smallest possible is "
        f"{p_text(1 / labellings)}.",
    )


def _which(findings: list[Finding]) -> str:
    p_values = {p_text(each.p_value) for each in findings}
    if len(findings) > 1 and len(p_values) == 1:
        return f"{series(each.about for each in findings)} (each p = {p_values.pop()})"
    return series(f"{each.about} (p = {p_text(each.p_value)})" for each in findings)


def _difference(finding: Finding) -> str:
    return f"the difference in {metric_of(finding).label} is {sized(finding, 2, '+')}"


def _against_the_mean(results: Results) -> Sentences:
    for each in found(results, "beats_mean"):
        if each.verdict in ("yes", "no"):
            how = "better" if each.verdict == "yes" else "worse"
            yield f"{each.about} does {how} than predicting the mean: {_difference(each)}."
        elif each.verdict == "unclear":
            why = (
                "the permutation test does not bear it out" if each.reason == "no signal" else best_case(each)
            )
            yield f"{each.about} was not shown to do better than predicting the mean: {why}."


def _reliance(results: Results) -> Answer:
    if not found(results, "reliance"):
        return Answer("Do the predictions rely on a confound?", ["No confound could be tested."])
    answer, names = confounds.reliance(results), queries.strategies(results)
    relying = list(dict.fromkeys(str(f.strategy) for f in found(results, "reliance") if f.verdict == "yes"))
    told = {results.baseline, found(results, "recommendation")[0].about}
    sentences = list(answer.answer)
    if untold := [name for name in relying if name not in told]:
        sentences.append(
            f"Given the target, the predictions of {series(untold)} are associated with a confound."
        )
    if relying and results.provenance["command"] == "evaluate" and not any(CORRECTED in n for n in names):
        sentences.append("--correct-offset takes most of a confound's effect off, with no retraining.")
    return Answer(answer.question, sentences, answer.caveat)


def _calibration(results: Results) -> Answer:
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
    return Answer(
        "Are the predictions calibrated?",
        [*(answer or [f"No verdict: {OBSTACLES['too few']}."]), *_coverage(results)],
        "Ideally the target rises with the predictions at a slope of 1, and they are right on average. This "
        "is of the subjects as sampled, and is not corrected for the number of models.",
    )


def _fault(finding: Finding) -> str:
    metric = metric_of(finding)
    fault = _MISCALIBRATED[metric.name, finding.estimate > (metric.ideal or 0)]
    if metric is CALIBRATION_SLOPE and finding.high < 0:
        fault = "reversed"
    return f"{fault} ({_measured(finding)})"


def _measured(finding: Finding) -> str:
    """To the decimal that the interval's width calls for, since these values lie near 0 or 1."""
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


def _comparison(results: Results) -> Answer:
    question, findings, baseline = "Is any model better?", found(results, "remedy"), results.baseline
    if findings[0].verdict == "not estimable":
        return Answer(question, [no_verdict(findings[0])])
    answer = []
    for each in findings:
        word = queries.remedy_word(each)
        if word in ("better", "worse"):
            answer.append(f"{each.about} is {word} than {baseline}: {_difference(each)}.")
        elif word == "same":
            answer.append(f"{each.about} scored the same as {baseline}.")
        else:
            corrected = " once the other models are allowed for" * (each.reason == "several tested")
            answer.append(f"{each.about} cannot be told apart from {baseline}{corrected}: {best_case(each)}.")
    (best,) = found(results, "recommendation")
    if best.reason == "helps":
        answer.append(
            f"If you choose {best.about} for its score here, report a {metric_of(best).label} of "
            f"{sized(best)}, which allows for that choice."
        )
    return Answer(
        question,
        answer,
        f"Each is compared with {baseline} on the same subjects. A difference counts if its 95% interval "
        "excludes 0 and it survives a correction for the number of models.",
    )
