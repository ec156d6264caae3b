"""Which variables are confounds, are relied on, or could mislead."""

from nipype_confound import queries
from nipype_confound.evaluation import findings as candidates
from nipype_confound.evaluation.findings import Finding
from nipype_confound.queries import found
from nipype_confound.report.answers.phrases import Answer, Sentences, sized
from nipype_confound.results import Results
from nipype_confound.wording import number, p_text, series


def confounded(results: Results) -> Answer:
    answer = [candidates.sentence(finding, results.cohort) for finding in found(results, "confound")]
    if not queries.is_bias_experiment(results):
        return Answer("Is the sample confounded?", answer)
    caveat = "This describes the whole cohort. The bias of the training samples is imposed by the design."
    return Answer("Is the cohort itself confounded?", answer, caveat)


def reliance(results: Results) -> Answer:
    findings = found(results, "reliance")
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


def power(results: Results) -> Answer:
    findings, answer = found(results, "confounding_power"), []
    if shown := [f"{each.about} ({sized(each, 2)})" for each in findings if each.verdict == "yes"]:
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
