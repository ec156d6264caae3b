"""The five answers that the terminal, the notebook and the report open with.

They put the ``findings`` table into plain words, and reach no verdict themselves. All but the first are about
the headline model. Other tables lend only the numbers that are quoted beside a finding.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nipype_confound import queries
from nipype_confound.evaluation.cautions import scored_with_tests
from nipype_confound.evaluation.findings import Finding, may_be_confound
from nipype_confound.evaluation.intervals import LEVEL
from nipype_confound.evaluation.metrics import AUC, HIGHER, METRICS, MSE, Metric
from nipype_confound.evaluation.outside import EXTERNAL
from nipype_confound.evaluation.scorer import FEWEST_UNITS
from nipype_confound.evaluation.sensitivity import MOST_MULTIPLE, WORST_CASE
from nipype_confound.options.table import CORRECTED
from nipype_confound.queries import found
from nipype_confound.report.parts import Answer
from nipype_confound.results import Results
from nipype_confound.wording import estimate, number, p_text, percent, series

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
_MOST_NAMES = 4
_LEAST_RELIABILITY = 0.2
"""No measure that is worth naming is worse."""


def confounded(results: Results) -> Answer:
    """Say whether the sample is confounded, and by what."""
    question, caveat = "Is the sample confounded?", ""
    if queries.is_bias_experiment(results):
        question, caveat = "Is the cohort itself confounded?", "The experiment imposes a bias of its own."
    findings, in_full = found(results, "confound"), list(results.audit["verdict"])
    if not findings:
        return Answer(question, in_full)
    relied_on = {each.about for each in found(results, "reliance") if each.verdict == "yes"}
    cases: dict[str, list[Finding]] = {}
    for each in findings:
        case = "in predictions" if each.reason == "no features" and each.about in relied_on else each.reason
        cases.setdefault("in features" if each.verdict == "yes" else str(case), []).append(each)
    verdict = "No." if all(each.verdict == "no" for each in findings) else "No sign of it."
    if shown := [*cases.get("in features", ()), *cases.get("in predictions", ())]:
        verdict = f"Yes, by {_names(shown)}."
    elif suspects := list(filter(may_be_confound, findings)):
        verdict = f"Possibly, by {_names(suspects)}."
    said = list(_about_candidates(results, cases))
    return Answer(question, said, caveat, verdict, [*in_full, *_used_but_no_confound(results, findings)])


def _about_candidates(results: Results, cases: dict[str, list[Finding]]) -> Sentences:
    """One sentence for the variables of each case, from the most to the least suspect."""
    tie = f"related to {results.cohort.target.name}"
    tie += " differently than in your population" if results.cohort.population else " here"
    flatters = "which can flatter an ordinary score"
    for case, words in {
        "in features": f"{tie} and seen in the features, {flatters}",
        "in predictions": f"{tie} and seen in the predictions, {flatters}",
        "no features": f"{tie}, which matters if the features are affected too",
        "shared": f"{tie}, but cannot be told apart from the other variables in the features",
        "poor overlap": f"{tie} so closely that the features cannot tell them apart",
        "several tested": f"perhaps {tie}, but that could be chance",
        "not in features": f"{tie}, but not seen in the features",
        "no bias": f"not clearly {tie}",
    }.items():
        if group := cases.get(case):
            bound = (
                f" (a correlation of at most {max(f.high for f in group):.2f})" if case == "no bias" else ""
            )
            yield f"{_names(group)} {'are' if group[1:] else 'is'} {words}{bound}."


def _used_but_no_confound(results: Results, candidates: list[Finding]) -> Sentences:
    """Explain why a variable that is no confound can be relied on, or have confounding power."""
    relied = [each for each in found(results, "reliance") if each.strategy == results.headline]
    used = {each.about for each in (*relied, *found(results, "confounding_power")) if each.verdict == "yes"}
    cleared = [each for each in candidates if each.about in used and not may_be_confound(each)]
    if unbiased := [each for each in cleared if each.reason == "no bias"]:
        yield (
            f"A model can read {_names(unbiased)} from the features. That makes no confound, which must also "
            f"go with {results.cohort.target.name} in the sample. Here it can shift a subject's prediction "
            "without flattering the score; in a less balanced sample it could mislead."
        )
    if faint := [each for each in cleared if each.reason != "no bias"]:
        yield (
            f"A model can read {_names(faint)} from the features, although the audit's evidence falls short. "
            "It is safer to treat such a variable as a confound."
        )


def to_report(results: Results) -> Answer:
    """Give the headline model's score in the population, as the number to report."""
    (finding,), question = found(results, "recommendation"), "What should I report?"
    name, plain = finding.about, queries.headline(results).plain
    sampled = queries.score_text(queries.scores(results, plain).loc[name])
    sampled = f"On the test subjects as sampled, the {plain.label} of {name} is {sampled}"
    if finding.verdict != "yes":
        said = [f"{_capitalised(OBSTACLES[str(finding.reason)])}."]
        said.append(f"{sampled}, which may be owed to the confounds.")
        return Answer(question, said, verdict="No score for the population can be trusted.", is_cautious=True)
    where, assumed = "in the population that you described", "The population's table is taken as exact."
    if not results.cohort.population:
        where, assumed = f"where the confounds are unrelated to {results.cohort.target.name}", ""
    said = [
        f"That is the score to expect {where}{_scale(finding)}.",
        *_choice(results, finding),
        *(_rest_of_the_population(each) for each in found(results, "overlap") if each.verdict == "no"),
    ]
    after = " after biased training" if queries.is_bias_experiment(results) else ""
    verdict = (
        f"The {metric_of(finding).label} of {name}{after}: {number(finding.estimate)} "
        f"(95% interval {number(finding.low)} to {number(finding.high)})."
    )
    caveat = f"{assumed} {_INTERVALS.get(results.provenance['design'], '')}".strip()
    return Answer(question, said, caveat, verdict, [f"{sampled}.", *_more_on_the_choice(results, finding)])


def _scale(finding: Finding) -> str:
    """Say what a score means, for a reader who does not know its metric."""
    if (metric := metric_of(finding).plain) is AUC:
        return "; 0.5 is guessing, and 1 is perfect"
    if metric is MSE and finding.estimate >= 0:
        return f"; its square root, {number(np.sqrt(finding.estimate))}, is a typical error"
    return ""


def _choice(results: Results, finding: Finding) -> Sentences:
    name, baseline, rival = finding.about, results.baseline, queries.vocabulary(results).rival
    if finding.reason == "fixed":
        if others := found(results, "beats_headline"):
            better = [each for each in others if each.verdict == "yes"]
            outcome = f"but {_names(better)} beat it" if better else "and no other was shown to beat it"
            yield f"The model was fixed in advance, {outcome}."
        yield from scored_with_tests({name: results.traits[name]})
        yield from _credit_to_the_kernel(results, name)
    elif finding.reason == "none helps":
        yield f"No {rival} was shown to beat it."
    elif finding.reason == "helps":
        rest = [each for each in found(results, "remedy") if each.verdict == "yes" and each.about != name]
        yield f"It beat {baseline}" + (f", as did {_names(rest)}, which may be as good." if rest else ".")
    own = number(queries.scores(results, metric_of(finding)).loc[name, "value"])
    if own != number(finding.estimate):
        yield f"Its own score is {own}; the one to report allows for the luck of being chosen."


def _credit_to_the_kernel(results: Results, name: str) -> Sentences:
    """A curved model can beat a linear baseline with no help from its correction."""
    fits, baseline = results.fits, results.baseline
    curved = set(fits.loc[fits["kernel_width"].notna(), "strategy"]) if "kernel_width" in fits else set()
    has_won = any(each.about == name and each.verdict == "yes" for each in found(results, "remedy"))
    if has_won and name in curved and baseline not in curved:
        yield f"Part of its gain may be from its curved kernel: {baseline} is linear without --kernel auto."


def _more_on_the_choice(results: Results, finding: Finding) -> Sentences:
    for each in found(results, "beats_headline"):
        if each.verdict == "yes":
            yield f"{each.about} was shown to beat {finding.about}: {difference_phrase(each)}."


def _rest_of_the_population(overlap: Finding) -> str:
    if overlap.reason == "left out":
        return f"It describes the {percent(overlap.estimate)} of the population in which the classes overlap."
    return (
        f"For the {percent(1 - overlap.estimate)} of the population unlike any test subject, it is a guess."
    )


def chance(results: Results) -> Answer:
    """Say whether the headline model passes the permutation test, and beats the mean and the confounds."""
    question, name = "Does it beat chance and the confounds?", str(results.headline)
    signals = found(results, "signal")
    if not (own := next((each for each in signals if each.about == name), None)):
        return Answer(
            question, [f"{name} uses the confounds alone."], verdict="Not tested.", is_cautious=True
        )
    rivals = {
        rival: each
        for asked, rival in _rivals(own).items()
        for each in found(results, asked)
        if each.about == name and each.verdict != "not estimable"
    }
    verdicts = {each.verdict for each in rivals.values()}
    beyond = f"{results.cohort.target.name} beyond the confounds as measured"
    test = f"permutation test, p = {p_text(own.p_value)}"
    if own.verdict == "yes":
        verdict, said = (
            "Yes." if verdicts <= {"yes"} else "Only in part.",
            [f"It predicts {beyond} ({test})."],
        )
        if not rivals:  # there is no score in the population to set against theirs
            verdict = "Only in part."
    elif own.verdict == "unclear":
        verdict = "No." if "no" in verdicts else "Not shown."
        said = [f"Chance and the confounds could give such a score ({test}).{_best_score(own)}"]
    else:
        verdict, said = "Not tested.", [f"{_capitalised(OBSTACLES[str(own.reason)])}."]
    for word, outcome in {
        "yes": "does better",
        "no": "does worse",
        "unclear": "was not shown to do better",
    }.items():
        names = [rival for rival, each in rivals.items() if each.verdict == word]
        if names and (own.verdict == "yes" or word == "no"):
            said.append(f"It {outcome} than {series(names, 'or' if word == 'unclear' else 'and than')}.")
    others = [each for each in signals if each is not own]
    if own.verdict != "yes" and (passed := [each for each in others if each.verdict == "yes"]):
        said.append(f"The test did find more than that for {_names(passed)}.")
    more = [*_against_rivals(own, rivals), *_other_signals(others, beyond)]
    caveat = " ".join(_limits_of_the_test(results)) if own.verdict != "not estimable" else ""
    return Answer(question, said, caveat, verdict, more, is_cautious=verdict != "Yes.")


def _rivals(finding: Finding) -> dict[str, str]:
    return RIVALS | {"beats_mean": "guessing"} if metric_of(finding).plain is AUC else RIVALS


def _best_score(finding: Finding) -> str:
    """Give the best score that a finding's interval admits."""
    metric = metric_of(finding)
    best = finding.high if metric.direction == HIGHER else finding.low
    return f" The true {metric.label} could still be as good as {number(best)}." if np.isfinite(best) else ""


def _against_rivals(signal: Finding, rivals: dict[str, Finding]) -> Sentences:
    doubts = {
        "no signal": "its interval says so, but the claim needs the permutation test too, which has little "
        "power when few subjects have like confounds",
        "untested": "that needs the permutation test",
        "not above the mean": "it has yet to beat the mean",
    }
    for rival, each in rivals.items():
        if each.verdict == "unclear":
            why = doubts.get(str(each.reason)) or best_case(each)
            yield f"{each.about} was not shown to do better than {rival}: {why}."
        else:
            how = "better" if each.verdict == "yes" else "worse"
            yield f"{each.about} does {how} than {rival}: {difference_phrase(each)}."
    if signal.verdict == "yes" and any(each.verdict != "yes" for each in rivals.values()):
        yield (
            "The permutation test asks only whether a model has learnt anything beyond the confounds. Errors "
            "from leaning on them can outweigh that, as can predictions that are all too high or too low."
        )


def _other_signals(findings: list[Finding], beyond: str) -> Sentences:
    for verdict, words in (("yes", "shown"), ("unclear", "not shown")):
        if tested := [f"{f.about} (p = {p_text(f.p_value)})" for f in findings if f.verdict == verdict]:
            yield f"Prediction of {beyond} was {words} for {series(tested)}."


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


def reliance(results: Results) -> Answer:
    """Say how far the headline's predictions go with each confound, and then every other model's."""
    question, by_model = "Does it rely on a confound?", dict[str, list[Finding]]()
    for each in sorted(found(results, "reliance"), key=lambda each: -each.estimate):
        by_model.setdefault(str(each.strategy), []).append(each)
    more = [text for name, findings in by_model.items() for text in _reliance_in_full(name, findings)]
    own, target = by_model.pop(str(results.headline), []), results.cohort.target.name
    bounds = [each.high for each in own if each.verdict in ("no", "unclear")]
    untested = [each for each in own if each.verdict == "not estimable"]
    variation = f"of the variation in predictions among subjects with the same {target}"
    if shown := _shares(own):
        verdict, said = f"Yes, on {shown}.", [f"That is the confound's share {variation}."]
        if found(results, "recommendation")[0].verdict == "yes":
            said.append("The population score allows for it, but single predictions still shift with it.")
    elif bounds:
        verdict, said = "No sign of it.", [f"A confound explains at most {max(bounds):.1%} {variation}."]
    else:
        verdict, said = "Not tested.", [] if untested else ["No confound could be tested."]
    if untested:
        said.append(f"{_names(untested)} cannot be tested: given {target}, nothing is left to vary.")
    is_corrected = any(CORRECTED in name for name in queries.strategies(results))
    if shown and results.provenance["command"] == "evaluate" and not is_corrected:
        said.append("--correct-offset takes most of that off, with no retraining.")
    # Our own strategies are many, and only the uncorrected one is a yardstick. A user's are all candidates.
    others = [name for name in by_model if name == results.baseline or not results.traits[name].fitted_here]
    if relying := [f"{name} relies on {shares}" for name in others if (shares := _shares(by_model[name]))]:
        rest = f"; {len(relying) - _MOST_NAMES} more are in the report" if relying[_MOST_NAMES:] else ""
        said.append(f"For comparison, {'; '.join(relying[:_MOST_NAMES])}{rest}.")
    caveat = "These p-values are corrected for the number of confounds. An association need not be a cause."
    if results.provenance["design"] == "leave-one-site-out":
        caveat += " Each site has its own model, so the site is allowed for and not tested."
    return Answer(question, said, caveat, verdict, more, is_cautious=bool(shown))


def _shares(findings: list[Finding]) -> str:
    return _first_few(f"{f.about} ({percent(f.estimate)})" for f in findings if f.verdict == "yes")


def _reliance_in_full(name: str, findings: list[Finding]) -> Sentences:
    shown = [f"{f.about} ({f.estimate:.1%}, p = {p_text(f.p_value)})" for f in findings if f.verdict == "yes"]
    bounds = [f"{f.about} (at most {f.high:.1%})" for f in findings if f.verdict in ("no", "unclear")]
    clauses = [
        shown and f"relies on {series(shown)}",
        bounds and f"was not shown to rely on {series(bounds, 'or')}",
    ]
    if shown or bounds:
        yield f"{name} {', and '.join(map(str, filter(None, clauses)))}."


def sensitivity(results: Results) -> Answer:
    """Say how strong a confound that was not measured would have to be to explain the signal."""
    question = "Could a hidden confound explain it?"
    if not found(results, "sensitivity"):
        return Answer(question, [], verdict="Not assessed in these results.")
    (finding,) = found(results, "sensitivity")
    if finding.reason == "no signal":
        return Answer(question, [], verdict="There is no clear signal to explain.")
    if results.sensitivity.empty:
        return no_verdict(question, finding)
    strongest, target = next(results.sensitivity.itertuples()), results.cohort.target.name
    name, needed = strongest.confound, f"It would have to explain about {percent(strongest.robustness)}"
    more = [
        f"Given the named confounds, the predictions of {finding.about} correlate with {target} at "
        f"{strongest.partial_r:.2f}. To explain that, a hidden confound would have to account for "
        f"{percent(strongest.robustness)} [{percent(strongest.robustness_low)}, "
        f"{percent(strongest.robustness_high)}] of the remaining variance of both, or for more of one."
    ]
    if finding.reason == "weak yardstick":
        verdict = "That cannot be judged from these data."
        said = [
            f"{needed} of the variation left in both {target} and the predictions.",
            "The named confounds are too weak to compare it with.",
        ]
    else:
        verdict = {
            "yes": "Only if it is stronger than any that you named.",
            "no": f"Yes, one as strong as {name} would be enough.",
            "unclear": "That cannot be ruled out.",
        }[finding.verdict]
        times = f"over {MOST_MULTIPLE:g}" if finding.estimate >= MOST_MULTIPLE else with_interval(finding, 2)
        said = [f"It would have to be {times} times as strong as {name}, the strongest named confound."]
        said += ["That interval is of 90%."] if finding.estimate < MOST_MULTIPLE else []
        reliability = 1 / (1 + finding.estimate)
        if reliability >= _LEAST_RELIABILITY and not queries.confound_named(results, name).is_categorical:
            more.append(
                f"Error in measuring {name} acts as a hidden confound, which is that strong at a reliability "
                f"of about {reliability:.2f}."
            )
    caveat = " ".join(_limits_of_the_yardstick(results, finding, strongest))
    return Answer(question, said, caveat, verdict, more, is_cautious=finding.verdict != "yes")


def _limits_of_the_yardstick(results: Results, finding: Finding, strongest: Any) -> Sentences:
    yield "These intervals are of 90%. Only you can say whether such a confound is likely in your study."
    if finding.reason == WORST_CASE:
        yield (
            f"Nothing here shows how far an uncorrected model would lean on {strongest.confound}, so the "
            "hidden confound was allowed to account for all of the predictions."
        )
    elif strongest.measured_in == "predictions" and results.is_outside:
        yield (
            f"If the model was partly corrected for {strongest.confound}, the multiple is too high: `run` "
            "measures it in the features."
        )


def no_verdict(question: str, finding: Finding) -> Answer:
    """Answer that a finding is not estimable, and why."""
    why = f"{_capitalised(OBSTACLES[str(finding.reason)])}."
    return Answer(question, [why], verdict="No verdict.", is_cautious=True)


def metric_of(finding: Finding) -> Metric:
    """Return the metric that a finding's estimate is in."""
    return METRICS[str(finding.metric)]


def with_interval(finding: Finding, digits: int = 3, sign: str = "") -> str:
    """Write a finding's estimate with its interval."""
    return estimate(finding.estimate, finding.low, finding.high, digits, sign)


def difference_phrase(finding: Finding) -> str:
    """Give a finding's paired difference, with its interval."""
    return f"the difference in {metric_of(finding).label} is {with_interval(finding, 2, '+')}"


def best_case(finding: Finding) -> str:
    """Give the largest gain that a difference's interval admits."""
    metric = metric_of(finding)
    gain = finding.high if metric.direction == HIGHER else -finding.low
    if gain <= 0:
        return f"it is unlikely to improve the {metric.label}"
    return f"it could improve the {metric.label} by up to {number(gain, 2)}"


def _names(findings: list[Finding]) -> str:
    return _first_few(each.about for each in findings)


def _first_few(items: Iterable[str]) -> str:
    """List a few, and count the rest. The report's tables have them all."""
    names, most = list(items), _MOST_NAMES - 1
    return series([*names[:most], f"{len(names) - most} others"] if names[_MOST_NAMES:] else names)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
