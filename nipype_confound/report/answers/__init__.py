"""The answers to a reader's questions: the ``findings`` table in plain sentences.

No verdict is reached here. Other tables lend only the numbers that are quoted beside a finding.
"""

from collections.abc import Callable
from types import ModuleType

from nipype_confound import queries
from nipype_confound.report.answers import chance, confounds, recommendation, strategies
from nipype_confound.report.answers.phrases import Answer
from nipype_confound.report.answers.reconciling import reconciled
from nipype_confound.results import Results
from nipype_confound.wording import counted, series


def overview(results: Results) -> str:
    """One line on who and what was analysed."""
    if results.is_outside:
        return _outside().overview(results)
    cohort, design = results.cohort, results.provenance["design"]
    names = [confound.name for confound in cohort.confounds]
    parts = [
        counted(len(cohort), "subject")
        + (f" ({len(cohort.excluded):,} left out)" if cohort.excluded else ""),
        counted(len(results.space.labels), "feature") if results.space else "",
        f"target {queries.target_text(results)}",
        ("confound" if design else "candidate") + "s" * (len(names) > 1) + f" {series(names)}",
        design,
    ]
    return "; ".join(filter(None, parts))


def answers(results: Results) -> list[Answer]:
    """An answer to each question that has findings."""
    if "findings" not in results.tables:
        return _before_findings(results)
    if results.is_outside:
        return _outside().answers(results) + reconciled(results)
    questions: dict[str, Callable[[Results], Answer]] = {
        "penalty": strategies.penalty,
        "confound": confounds.confounded,
        "population_score": strategies.population,
        "remedy": strategies.remedies,
        "recommendation": recommendation.recommendation,
        "signal": chance.chance,
        "reliance": confounds.reliance,
        "confounding_power": confounds.power,
    }
    asked = set(results.findings["question"])
    asked |= {"remedy"} if "population_score" in asked else set()
    return [answer(results) for question, answer in questions.items() if question in asked] + reconciled(
        results
    )


def _outside() -> ModuleType:
    from nipype_confound.report.outside import answers  # only here, because it builds on this package

    return answers


def _before_findings(results: Results) -> list[Answer]:
    """Format version 1 holds the audit's sentences and no others."""
    caveat = (
        "These results were stored before findings were, and are shown as they were computed. Their "
        "intervals omit the training sets, and nothing is corrected for multiplicity. Run again for the "
        "other findings."
    )
    return [Answer("Is the sample confounded?", list(results.audit["verdict"]), caveat)]
