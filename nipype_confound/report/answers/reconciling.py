"""Why findings that seem to conflict do not: each answers a different question."""

from nipype_confound.methods.evidence.findings import Finding, may_be_confound
from nipype_confound.report import reading
from nipype_confound.report.answers.phrases import Answer, Sentences
from nipype_confound.report.reading import found
from nipype_confound.report.wording import number, series
from nipype_confound.results import ResultData


def reconciled(results: ResultData) -> list[Answer]:
    """Nothing, where nothing seems to conflict."""
    sentences = [*_used_but_no_confound(results), *_remedies(results), *_signal_without_use(results)]
    return [Answer("How do these findings fit together?", sentences)] if sentences else []


def _used_but_no_confound(results: ResultData) -> Sentences:
    target, unbiased = results.cohort.target.name, []
    tie = f"go with {target}" + " differently than in your population" * bool(results.cohort.population)
    for candidate in (each for each in found(results, "confound") if not may_be_confound(each)):
        name, signs = candidate.about, _signs_of_use(results, candidate.about)
        if not signs:
            continue
        if candidate.reason == "no bias":
            unbiased.append(f"{name} ({series(signs)})")
        elif candidate.reason == "not in features":
            yield (
                f"{name} was not found in the features as a whole, yet a model can pick it up "
                f"({series(signs)}). A model can use a trace that is too faint for the audit, so it is safer "
                f"to treat {name} as a confound."
            )
        else:
            yield (
                f"A model can pick up {name} ({series(signs)}), and the evidence that it is a confound here "
                "falls short only after the correction for the number of variables. It is safer to treat it "
                "as one."
            )
    if unbiased:
        they, do = ("they", "were") if unbiased[1:] else ("it", "was")
        yield (
            f"A model can pick up {series(unbiased)}. To be a confound, a variable must also {tie} in the "
            f"sample, and {they} {do} not found to. So {they} can move a subject's prediction without "
            f"flattering the score here, and could mislead a model trained on a less balanced sample."
        )


def _signs_of_use(results: ResultData, name: str) -> list[str]:
    signs = [
        f"{each.estimate:.0%} of the variance in the predictions of {each.strategy}"
        for each in _reliance(results, name)
        if each.verdict == "yes"
    ]
    powers = (each for each in found(results, "confounding_power") if each.about == name)
    return signs + [f"a confounding power of {number(f.estimate, 2)}" for f in powers if f.verdict == "yes"]


def _reliance(results: ResultData, name: str) -> list[Finding]:
    findings = [each for each in found(results, "reliance") if each.about == name]
    return [each for each in findings if each.strategy == reading.leading_strategy(results)]


def _remedies(results: ResultData) -> Sentences:
    remedies = [each for each in found(results, "remedy") if each.verdict != "not estimable"]
    if not remedies or results.is_outside or reading.is_bias_experiment(results):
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


def _signal_without_use(results: ResultData) -> Sentences:
    name = reading.recommended_strategy(results)
    has_signal = any(each.about == name and each.verdict == "yes" for each in found(results, "signal"))
    if has_signal and any(f.about == name and f.verdict != "yes" for f in found(results, "beats_mean")):
        yield (
            f"{name} passes the permutation test without being shown to beat the mean. The test asks whether "
            "it has learnt anything beyond the confounds; errors from leaning on them can outweigh that."
        )
