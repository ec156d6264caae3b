"""The answers to a reader's questions, in plain sentences that claim no more than the tables show."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nipype_confound.methods.diagnostics import poor_overlap
from nipype_confound.methods.evidence.metrics import HIGHER_IS_BETTER
from nipype_confound.options.strategies import BASELINE
from nipype_confound.report import reading
from nipype_confound.report.wording import counted, estimate, metric_name, number, p_text, series
from nipype_confound.results import ResultData

Sentences = Iterator[str]
_FEW_UNITS = 30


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


def findings(results: ResultData) -> list[Answer]:
    """A finding for each question that these results can answer."""
    questions: list[tuple[bool, Callable[[ResultData], Answer]]] = [
        (reading.is_bias_experiment(results), _penalty),
        (len(results.audit) > 0, _confounded),
        *((len(results.metrics) > 0, ask) for ask in (_population, _remedies, _chance)),
        (len(results.reliance) > 0, _reliance),
        (len(results.confounding_power) > 0, _power),
    ]
    return [ask(results) for applies, ask in questions if applies]


def _penalty(results: ResultData) -> Answer:
    metric, name = reading.headline(results), reading.leading_strategy(results)
    biased, unbiased = (reading.scores(results, metric, c).loc[name, "value"] for c in ("biased", "unbiased"))
    penalty = unbiased - biased if metric in HIGHER_IS_BETTER else biased - unbiased
    outcome = (
        f"a confounding penalty of {number(penalty, 2)}" if penalty > 0 else "no confounding penalty was seen"
    )
    return Answer(
        "What does biased training cost?",
        [
            f"The {metric_name(metric)} of {name} is {number(biased)} after biased training and "
            f"{number(unbiased)} after unbiased training: {outcome}."
        ],
        f"Each score is a mean over {counted(results.fits['split'].nunique(), 'training sample')}, and the "
        "penalty has no interval. The findings below are about biased training.",
    )


def _confounded(results: ResultData) -> Answer:
    answer = list(results.audit["verdict"])
    if not reading.is_bias_experiment(results):
        return Answer("Is the sample confounded?", answer)
    caveat = "This describes the whole cohort. The bias of the training samples is imposed by the design."
    return Answer("Is the cohort itself confounded?", answer, caveat)


def _population(results: ResultData) -> Answer:
    metric, name = reading.headline(results), reading.leading_strategy(results)
    wanted, tested = (reading.scores(results, m).loc[name] for m in (metric, reading.plain(metric)))
    answer = [
        f"For {name}, the estimated {metric_name(metric)} is {reading.score_text(wanted)}; on the test "
        f"subjects as sampled, the {metric_name(reading.plain(metric))} is {reading.score_text(tested)}."
    ]
    if metric == reading.plain(metric):
        answer = [
            "It cannot be estimated: the confounds determine the target in these test subjects. As "
            "sampled, the "
            f"{metric_name(metric)} of {name} is {reading.score_text(tested)}, which the confounds "
            "alone could give."
        ]
    elif any(poor_overlap(results.audit, len(results.cohort))):
        answer.append("The population's score is an extrapolation: see the warning about overlap.")
    answer += _thin_tests(results)
    caveat = (
        "The population is the one in your table."
        if results.cohort.population
        else "The population is taken to be one in which the target and the confounds are unrelated."
    )
    if results.provenance["design"] in ("cross-validation", "leave-one-site-out"):
        caveat += " The folds' errors are pooled; r and the AUC compare subjects within a fold."
    return Answer("How well would the model do in the population?", answer, caveat)


def _thin_tests(results: ResultData) -> Sentences:
    tested = reading.positions(results, reading.rows_of(results, "splits", role="test"))
    n_units, target = len(np.unique(results.cohort.units[tested])), results.cohort.target
    if n_units < _FEW_UNITS:
        noun = "test subject" if results.cohort.groups is None else "test group"
        yield f"With only {counted(n_units, noun)}, the intervals here and below are likely to be too narrow."
    if target.is_categorical and np.ptp(target.values[tested]) == 0:
        yield "All test subjects are of one class, so the scores describe that class alone."


def _remedies(results: ResultData) -> Answer:
    question, rows = "Did any remedy help?", reading.scores(results, reading.headline(results))
    if BASELINE not in rows.index:
        return Answer(question, [f"Not tested: remedies are compared with {BASELINE}, which was not run."])
    rows = rows.dropna(subset="difference")
    if rows.empty:
        return Answer(question, [f"Not tested: no other strategy was compared with {BASELINE}."])
    is_remedy = [reading.uses_features(name) for name in rows.index]
    return Answer(
        question,
        [*_verdicts(rows[is_remedy]), *_without_features(rows.drop(rows.index[is_remedy]))],
        "A difference counts only if its paired 95% interval excludes 0. Intervals reflect the sampling of "
        "test subjects, not of training sets, and are not corrected for comparing several strategies.",
    )


def _verdicts(rows: pd.DataFrame) -> Sentences:
    if rows.empty:
        yield "No remedy was run."
        return
    groups: dict[str, list] = {"better": [], "worse": [], "same": [], "unclear": []}
    for row in rows.itertuples():
        groups[reading.verdict(row)].append(row)
    if not groups["better"]:
        yield "None was shown to help."
    for kind, verb in (("better", "helps"), ("worse", "hurts")):
        for row in groups[kind]:
            yield f"{row.Index} {verb}: {metric_name(row.metric)} {reading.difference_text(row)}."
    for kind, phrase in (("same", "scored the same as"), ("unclear", "cannot be told apart from")):
        if groups[kind]:
            yield f"{series(row.Index for row in groups[kind])} {phrase} {BASELINE}."


def _without_features(rows: pd.DataFrame) -> Sentences:
    phrases = {"worse": "does better than", "better": "does worse than"}
    for row in rows.itertuples():
        phrase = phrases.get(reading.verdict(row), "cannot be told apart from")
        yield f"{BASELINE} {phrase} the confounds alone ({row.Index})."


def _chance(results: ResultData) -> Answer:
    question, metric = "Is it better than chance?", reading.headline(results)
    labellings, p_values = reading.n_labellings(results), reading.scores(results, metric)["p_value"].dropna()
    p_values = p_values.loc[[name for name in p_values.index if reading.uses_features(name)]]
    if p_values.empty:
        reason = "no strategy used the features" if labellings else "no permutations were run"
        return Answer(question, [f"Not tested: {reason}."])
    if 1 / labellings > reading.LEVEL:
        return Answer(
            question, [f"Cannot tell: with {labellings} permutations, p cannot reach {reading.LEVEL}."]
        )
    passed = p_values.round(12) <= reading.LEVEL
    sentences = [
        f"{word} for {_which(group, len(p_values))} ({_p_range(group)})."
        for word, group in (("Yes", p_values[passed]), ("Not shown", p_values[~passed]))
        if len(group)
    ]
    return Answer(
        question,
        sentences,
        f"This means a better {metric_name(metric)} than the confounds alone would give, since the shuffles "
        "keep their association with the target. It does not make a strategy good, or free of confounding. "
        f"With {labellings:,} permutations the smallest possible p is {p_text(1 / labellings)}.",
    )


def _which(group: pd.Series, n_tested: int) -> str:
    return "every strategy that uses the features" if len(group) == n_tested > 2 else series(group.index)


def _p_range(p_values: pd.Series) -> str:
    return "p = " + " to ".join(dict.fromkeys([p_text(p_values.min()), p_text(p_values.max())]))


def _reliance(results: ResultData) -> Answer:
    name = reading.leading_strategy(results)
    rows = reading.rows_of(results, "reliance", strategy=name)
    found = rows["p_value"] <= reading.LEVEL
    effects = [
        f"{row.confound} ({row.partial_r2:.1%} of their remaining variance, p = {p_text(row.p_value)})"
        for row in rows[found].itertuples()
    ]
    sentences = (
        [f"Given the target, the predictions of {name} depend on {series(effects)}."] if effects else []
    )
    if not found.all():
        sentences.append(f"For {name}, no dependence on {series(rows['confound'][~found], 'or')} was found.")
    smallest = reading.rows_of(results, "reliance").groupby("strategy", sort=False)["p_value"].min()
    free = [other for other in smallest.index[smallest > reading.LEVEL] if other != name]
    if free := list(filter(reading.uses_features, free)):
        sentences.append(f"For {series(free)}, no dependence on any confound was found.")
    caveat = "Each site has its own model, which can itself make the predictions differ by site."
    by_site = results.provenance["design"] == "leave-one-site-out"
    return Answer("Do the predictions rely on a confound?", sentences, caveat if by_site else "")


def _power(results: ResultData) -> Answer:
    rows = results.confounding_power
    clear = rows["cp_low"] > 0
    powers = [
        f"{row.confound} ({estimate(row.cp, row.cp_low, row.cp_high, digits=2)})"
        for row in rows[clear].itertuples()
    ]
    sentences = [f"The confounding power is above 0 for {series(powers)}."] if powers else []
    if not clear.all():
        sentences.append(f"No confounding power was shown for {series(rows['confound'][~clear], 'or')}.")
    return Answer(
        "Which variables could mislead a classifier?",
        sentences,
        "This is the harm that a fully biased training set could do. It does not say that yours is biased.",
    )
