"""Why findings that seem to conflict do not: each answers a different question."""

from nipype_confound import queries
from nipype_confound.evaluation.findings import Finding, may_be_confound
from nipype_confound.queries import found
from nipype_confound.report.answers.phrases import Answer, Sentences
from nipype_confound.results import Results
from nipype_confound.wording import number, percent, series


def reconciled(results: Results) -> list[Answer]:
    """Nothing, where nothing seems to conflict."""
    sentences = [*_used_but_no_confound(results), *_remedies(results), *_signal_without_use(results)]
    return [Answer("How do these findings fit together?", sentences)] if sentences else []


def _used_but_no_confound(results: Results) -> Sentences:
    candidates = [each for each in found(results, "confound") if not may_be_confound(each)]
    used = {
        each: f"{each.about} {signs}" for each in candidates if (signs := _signs_of_use(results, each.about))
    }
    if unbiased := [text for each, text in used.items() if each.reason == "no bias"]:
        they, them, were = ("they", "them", "were") if unbiased[1:] else ("it", "it", "was")
        confounds = "confounds" if unbiased[1:] else "a confound"
        unlike = " unlike in your population" * bool(results.cohort.population)
        yield (
            f"{'. '.join(unbiased)}. So a model can read {them} from the features, which does not "
            f"make {them} {confounds}: {they} must also go with {results.cohort.target.name} in the "
            f"sample{unlike}, and {they} {were} not found to. Here {they} can shift a subject's prediction "
            f"without flattering the score. In a less balanced sample {they} could mislead."
        )
    for each, text in used.items():
        if each.reason == "not in features":
            yield (
                f"{text}, although the audit did not find it in the features as a whole. A model can use a "
                f"trace that is too faint for the audit, so it is safer to treat {each.about} as a confound."
            )
        elif each.reason != "no bias":
            yield (
                f"{text}. The evidence that it is a confound here falls short after the correction for the "
                "number of variables, but it is safer to treat it as one."
            )


def _signs_of_use(results: Results, name: str) -> str:
    signs = [
        f"explains {percent(each.estimate)} of the remaining variance in the predictions of {each.strategy}"
        for each in _reliance(results, name)
        if each.verdict == "yes"
    ]
    powers = (f for f in found(results, "confounding_power") if f.about == name and f.verdict == "yes")
    return series([*signs, *(f"has a confounding power of {number(each.estimate, 2)}" for each in powers)])


def _reliance(results: Results, name: str) -> list[Finding]:
    findings = [each for each in found(results, "reliance") if each.about == name]
    return [each for each in findings if each.strategy == queries.leading_strategy(results)]


def _remedies(results: Results) -> Sentences:
    remedies = [each for each in found(results, "remedy") if each.verdict != "not estimable"]
    if not remedies or results.is_outside or queries.is_bias_experiment(results):
        return
    candidates, helped = found(results, "confound"), any(each.verdict == "yes" for each in remedies)
    if helped and candidates and not any(map(may_be_confound, candidates)):
        yield (
            "A remedy can help although no confound was shown. It can take off variation that is only noise "
            "to the model, or a bias too small for the audit to find."
        )
    if not helped and (names := [each.about for each in candidates if each.verdict == "yes"]):
        yield (
            f"The sample is confounded by {series(names)}, yet no remedy was shown to help. A remedy can "
            "remove signal along with the confound, and a small gain needs many subjects to show. The "
            "population's score allows for the confounding in either case."
        )


def _signal_without_use(results: Results) -> Sentences:
    name = queries.recommended_strategy(results)
    has_signal = any(each.about == name and each.verdict == "yes" for each in found(results, "signal"))
    if has_signal and any(f.about == name and f.verdict != "yes" for f in found(results, "beats_mean")):
        yield (
            f"{name} passes the permutation test without being shown to beat the mean. The test asks whether "
            "it has learnt anything beyond the confounds. Errors from leaning on them can outweigh that, as "
            "can predictions that are all too high or too low."
        )
    if any(each.about == name and each.reason == "no signal" for each in found(results, "beats_mean")):
        yield (
            f"By its interval {name} beats the mean, yet it does not pass the permutation test. The claim "
            "needs both. The test has little power when few subjects have like confounds, since the shuffles "
            "then change few targets."
        )
