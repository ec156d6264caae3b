"""What a report opens with: the model to use and the numbers to report, and how the findings fit together."""

from collections.abc import Iterator
from dataclasses import replace

from nipype_confound import queries
from nipype_confound.evaluation.cautions import scored_with_tests
from nipype_confound.evaluation.findings import Finding, may_be_confound
from nipype_confound.queries import found
from nipype_confound.report.answers import (
    OBSTACLES,
    RIVALS,
    Sentences,
    difference_phrase,
    metric_of,
    with_interval,
)
from nipype_confound.report.parts import Answer, Fact, Lead
from nipype_confound.results import Results
from nipype_confound.wording import number, p_text, percent, series

QUESTION = "What should I use, and report?"


def lead(results: Results) -> Iterator[Lead]:
    """Yield what a page opens with: the model to report, or else the verdict on the confounds."""
    if found(results, "recommendation"):
        opening, n_warnings = _strategy_lead(results), len(results.warnings)
        pointer = f"Read the {f'{n_warnings} warnings' if n_warnings > 1 else 'warning'} below."
        yield replace(opening, sentences=[*opening.sentences, pointer]) if n_warnings else opening
    elif powers := found(results, "confounding_power"):
        names = [each.about for each in powers if each.verdict == "yes"]
        yield Lead(
            f"{series(names)} could mislead a classifier"
            if names
            else "No variable was shown to be able to mislead a classifier"
        )
    elif candidates := found(results, "confound"):
        yield _audit_lead(candidates)


def recommendation(results: Results) -> Answer:
    """Give the advice of `lead` as an answer, with its numbers in a sentence."""
    opening, (finding,) = _strategy_lead(results), found(results, "recommendation")
    sentences = [f"{opening.headline}."]
    if finding.verdict == "yes":
        verb = "If you report a score, report" if _cautious_headline(results, finding.about) else "Report"
        sentences[0] += f" {verb} a {metric_of(finding).label} of {with_interval(finding)}."
    return Answer(QUESTION, [*sentences, *opening.sentences])


def _strategy_lead(results: Results) -> Lead:
    (finding,), words = found(results, "recommendation"), queries.vocabulary(results)
    if finding.verdict != "yes":
        why = f"No score for the population can be trusted, because {OBSTACLES[str(finding.reason)]}."
        return Lead(f"No {words.model} can be recommended", [why], is_cautious=True)
    name, shortfall = finding.about, _cautious_headline(results, finding.about)
    signal = _finding_about(results, "signal", name)
    is_tested = signal is not None and signal.verdict != "not estimable"
    rival = words.rival
    headline = (
        f"Keep {name}: no {rival} was shown to help" if finding.reason == "none helps" else f"Use {name}"
    )
    if not is_tested:
        headline += "; it has yet to be tested against chance"
    is_alone = finding.reason == "none compared" or not queries.strategies(results)[1:]
    if is_alone and not is_tested:
        headline = f"{name} has yet to be tested against chance"
    elif is_alone:
        headline = f"{name} predicts {results.cohort.target.name} beyond the confounds"
    sentences = [
        *_choice(results, finding, rival),
        *_evidence_of_use(results, name),
        *_provisos(results, finding),
    ]
    facts = list(_facts(results, finding, signal))
    return Lead(shortfall or headline, sentences, facts, is_cautious=bool(shortfall) or not is_tested)


def _cautious_headline(results: Results, name: str) -> str | None:
    """Return a headline in place of any advice, if the chosen model is of no proven use."""
    signal, target = _finding_about(results, "signal", name), results.cohort.target.name
    if signal and signal.verdict == "unclear":
        if any(each.verdict == "yes" for each in found(results, "signal")):
            return f"{name} was not shown to predict {target} beyond the confounds"
        return f"No model was shown to predict {target} beyond the confounds"
    for question, rival in RIVALS.items():
        each = _finding_about(results, question, name)
        if each and each.verdict == "no":
            return f"{name} does worse than {rival}"
        if each and each.verdict == "unclear" and each.reason != "untested":
            return f"{name} was not shown to beat {rival}"
    return None


def _choice(results: Results, finding: Finding, rival: str) -> Sentences:
    name, baseline = finding.about, results.baseline
    if finding.reason == "fixed":
        yield from _beside_the_headline(results, name)
    elif finding.reason == "none compared":
        yield f"No {rival} was compared with {'it' if name == baseline else baseline}."
    elif finding.reason == "none helps":
        if _cautious_headline(results, name):
            yield f"No {rival} was shown to beat {baseline}."
        elif unclear := [each.about for each in found(results, "remedy") if each.verdict == "unclear"]:
            names = _first_few(unclear)
            yield f"{names} could not be told apart from {baseline}, and may yet differ from it."
    elif others := [f.about for f in found(results, "remedy") if f.verdict == "yes" and f.about != name]:
        yield (
            f"{name} beat {baseline}, and so did {_first_few(others)}. Of these {name} scored best, but they "
            "were not tested against one another."
        )
    else:
        yield f"{name} is the only {rival.removeprefix('other ')} that was shown to beat {baseline}."


def _beside_the_headline(results: Results, name: str) -> Sentences:
    if others := found(results, "beats_headline"):
        yield f"{name} was fixed as the model to report before any score was seen."
        better = [each for each in others if each.verdict == "yes"]
        for each in better:
            yield f"{each.about} was shown to beat it: {difference_phrase(each)}."
        if not better:
            yield "No other strategy was shown to beat it."


def _evidence_of_use(results: Results, name: str) -> Sentences:
    signal = _finding_about(results, "signal", name)
    beaten = [
        rival
        for question, rival in RIVALS.items()
        if (f := _finding_about(results, question, name)) and f.verdict == "yes"
    ]
    if signal is None:
        return
    if signal.verdict == "not estimable":
        yield f"{name} was not tested against chance: {OBSTACLES[str(signal.reason)]}."
    elif signal.verdict == "unclear":
        yield f"The permutation test could not tell {name} from what chance and the confounds would give."
        if others := [each.about for each in found(results, "signal") if each.verdict == "yes"]:
            yield f"It did find more than that for {_first_few(others)}."
    elif _cautious_headline(results, name):
        yield f"{name} predicts more than the confounds would give, but that does not make it useful."
    elif beaten:
        yield f"The model does better than {' and than '.join(beaten)}."


def _provisos(results: Results, finding: Finding) -> Sentences:
    name = finding.about
    own = number(queries.scores(results, metric_of(finding)).loc[name, "value"])
    if own != number(finding.estimate):
        yield f"Its own score is {own}; the one to report allows for the luck of being chosen."
    if finding.reason == "fixed":
        yield from scored_with_tests({name: results.traits[name]})
    if relied := [f.about for f in found(results, "reliance") if f.strategy == name and f.verdict == "yes"]:
        verb = "are" if name == results.baseline else "are still"
        yield f"Its predictions {verb} associated with {series(relied)}."
    for overlap in (each for each in found(results, "overlap") if each.verdict == "no"):
        yield f"The test subjects speak for only {percent(overlap.estimate)} of the population."
    if queries.is_bias_experiment(results):
        yield "These findings are about biased training."


def _facts(results: Results, finding: Finding, signal: Finding | None) -> Iterator[Fact]:
    metric = metric_of(finding)
    label = metric.label[0].upper() + metric.label[1:]
    units = metric.units.format(results.cohort.target.name)
    direction = f"{'higher' if metric.direction > 0 else 'lower'} is better"
    yield Fact(
        label + (f" of {finding.about}" if _cautious_headline(results, finding.about) else ""),
        number(finding.estimate),
        f"{_interval(finding)}; {direction}",
        units,
    )
    if gain := _finding_about(results, "remedy", finding.about):
        aside = _interval(gain, 2, "+") + (f"; corrected {_p(gain.p_value)}" if gain.verdict == "yes" else "")
        yield Fact(f"Difference from {results.baseline}", _signed(gain.estimate, 2, "+"), aside, units)
    for penalty in (each for each in found(results, "penalty") if each.verdict != "not estimable"):
        yield Fact(
            f"Confounding penalty of {penalty.about}",
            _signed(penalty.estimate, 2, ""),
            _interval(penalty, 2),
            units,
        )
    if signal and signal.verdict != "not estimable":
        count = queries.n_permutations(results)
        floor = f", the least that {count:,} permutations allow" if signal.p_value * count < 1.001 else ""
        basis = "of the model fixed in advance" if finding.reason == "fixed" else "corrected"
        yield Fact("Permutation test against chance", _p(signal.p_value), f"{basis}{floor}")


def _audit_lead(candidates: list[Finding]) -> Lead:
    if names := [each.about for each in candidates if each.verdict == "yes"]:
        return Lead(f"{series(names)} {'are confounds' if names[1:] else 'is a confound'} in this sample")
    if names := [each.about for each in candidates if may_be_confound(each)]:
        return Lead(f"{series(names)} may be {'confounds' if names[1:] else 'a confound'} in this sample")
    return Lead("No variable was shown to be a confound in this sample")


def _first_few(names: list[str]) -> str:
    """List at most four names. The findings list them all."""
    return series(names if len(names) <= 4 else [*names[:2], f"{len(names) - 2} others"])


def _finding_about(results: Results, question: str, name: str) -> Finding | None:
    return next((each for each in found(results, question) if each.about == name), None)


def _interval(finding: Finding, digits: int = 3, sign: str = "") -> str:
    return f"95% interval {_signed(finding.low, digits, sign)} to {_signed(finding.high, digits, sign)}"


def _signed(value: float, digits: int, sign: str) -> str:
    return number(value, digits, sign).replace("-", "\N{MINUS SIGN}")


def _p(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_text(p_value)}"


def reconciled(results: Results) -> list[Answer]:
    """Explain why findings that seem to conflict do not. The list is empty where none seem to."""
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
        unlike = " unlike in your population" if results.cohort.population else ""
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
    if not remedies or not queries.fitted_strategies(results) or queries.is_bias_experiment(results):
        return
    candidates, helped = found(results, "confound"), any(each.verdict == "yes" for each in remedies)
    if helped and candidates and not any(map(may_be_confound, candidates)):
        yield (
            "A remedy can help although no confound was shown. It can take off variation that is only noise "
            "to the model, or a bias too small for the audit to find. Its own model may also suit the data."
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
