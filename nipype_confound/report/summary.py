"""The questions that results answer, and results as plain text. Nothing here imports matplotlib."""

import textwrap
from collections.abc import Iterator

from nipype_confound import queries
from nipype_confound.evaluation.outside import EXTERNAL
from nipype_confound.queries import found, title
from nipype_confound.report import answers
from nipype_confound.report.brain_age import gap_answers
from nipype_confound.report.parts import Answer, TextTable
from nipype_confound.report.recommendation import recommendation, reconciled
from nipype_confound.report.sample_size import more_subjects, seeds, settling
from nipype_confound.report.tables import main_tables
from nipype_confound.results import Results
from nipype_confound.wording import counted, printable, series

_WIDTH = 100


def summary(results: Results) -> str:
    """Write results as plain text, for the terminal and `repr`.

    Parameters
    ----------
    results : Results

    Returns
    -------
    str
        The main tables, then the findings and the warnings, in lines of about 100 characters.
    """
    blocks = [
        f"{_wrapped(title(results))}\n{_wrapped(overview(results))}",
        *map(_aligned, main_tables(results)),
        *map(_answered, [*all_answers(results), *gap_answers(results)]),
    ]
    if results.warnings:
        blocks.append("\n".join(["Warnings", *(_wrapped(text, "  - ") for text in results.warnings)]))
    return "\n\n".join(blocks)


def overview(results: Results) -> str:
    """Say in one line who and what was analysed."""
    cohort, design = results.cohort, results.provenance["design"]
    parts = [counted(len(cohort), "subject")]
    if cohort.excluded:
        parts[0] += f" ({len(cohort.excluded):,} left out)"
    if results.space:
        parts.append(counted(len(results.space.labels), "feature"))
        if n_filled := int(results.filled["n_filled"].sum()):
            parts[-1] += f" ({counted(n_filled, 'missing value')} filled in)"
    elif models := queries.strategies(results):
        parts.append(counted(len(models), "model"))
    names, noun = [each.name for each in cohort.confounds], "confound" if design else "candidate"
    parts += [f"target {queries.target_text(results)}", f"{noun}{'s' if names[1:] else ''} {series(names)}"]
    if design:
        parts.append(_design(results))
    return "; ".join(parts)


def all_answers(results: Results) -> Iterator[Answer]:
    """Answer, in order, each question that the results bear on."""
    is_judged = bool(found(results, "population_score"))
    has_confounds = any(len(confound.levels) != 1 for confound in results.cohort.confounds)
    if found(results, "penalty"):
        yield settling(results, answers.penalty(results), "penalty")
    if len(results.audit) and has_confounds:
        yield settling(results, answers.confounded(results), "confound")
    if is_judged:
        yield answers.population(results)
        if found(results, "remedy") or queries.fitted_strategies(results):
            yield settling(results, answers.remedies(results), "remedy")
        yield recommendation(results)
        yield settling(results, answers.chance(results), "signal", *answers.RIVALS)
    if found(results, "signal") and has_confounds:
        yield settling(results, answers.reliance(results), "reliance")
    if found(results, "sensitivity"):
        yield settling(results, answers.sensitivity(results), "sensitivity")
    if found(results, "miscalibration"):
        yield settling(results, answers.calibration(results), "miscalibration")
    if found(results, "confounding_power"):
        yield settling(results, answers.power(results), "confounding_power")
    yield from seeds(results)
    yield from more_subjects(results)
    yield from reconciled(results)


def _design(results: Results) -> str:
    design = results.provenance["design"]
    if design == EXTERNAL and results.provenance["command"] == "predict":
        return "a saved model, whose scores hold only if none of these subjects trained it"
    if design == EXTERNAL:
        return "subjects new to the model, as --external says"
    if queries.has_unknown_folds(results):
        return "possibly cross-validated"
    if design != "cross-validation":
        return design
    repeats = f", done {queries.n_repeats(results)} times" if queries.n_repeats(results) > 1 else ""
    return f"{queries.n_splits(results):,}-fold {design}{repeats}"


def _aligned(table: TextTable) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join([_wrapped(table.caption), *lines])


def _answered(answer: Answer) -> str:
    parts = filter(None, (*answer.answer, answer.caveat))
    return "\n".join([answer.question, *(_wrapped(part, "  ") for part in parts)])


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_on_hyphens=False,
    )
