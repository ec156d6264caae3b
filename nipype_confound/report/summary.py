"""The questions that results answer, and results as plain text. Nothing here imports matplotlib."""

import textwrap

from nipype_confound import queries
from nipype_confound.evaluation.outside import EXTERNAL
from nipype_confound.queries import found, title
from nipype_confound.report import answers, further_answers
from nipype_confound.report.brain_age import gap_answers
from nipype_confound.report.parts import Answer, TextTable
from nipype_confound.report.sample_size import more_subjects, seeds, settling
from nipype_confound.report.tables import main_tables
from nipype_confound.results import Results
from nipype_confound.wording import counted, printable, series

_WIDTH = 110


def summary(results: Results) -> str:
    """Write results as plain text, for the terminal and `repr`.

    Parameters
    ----------
    results : Results

    Returns
    -------
    str
        The main tables, then the short answers and the warnings, in lines of about 110 characters.
    """
    blocks = [
        f"{_wrapped(title(results))}\n{_wrapped(overview(results))}",
        *map(_aligned, main_tables(results)),
        "\n".join(map(_answered, short_answers(results))),
    ]
    if results.warnings:
        blocks.append("\n".join(["Warnings", *(_wrapped(text, "  - ") for text in results.warnings)]))
    return "\n\n".join(filter(None, blocks))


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
    names = series(each.name for each in cohort.confounds)
    parts += [f"target {queries.target_text(results)}", f"checked for confounding by {names}"]
    if design:
        parts.append(_design(results))
    return "; ".join(parts)


def short_answers(results: Results) -> list[Answer]:
    """List the answers that the terminal, the notebook and the report open with.

    Parameters
    ----------
    results : Results

    Returns
    -------
    list of Answer
        Those of the five that the results bear on. A bias experiment's cost comes before them. After them
        come the answers that an option asked for, and any fault in the headline's calibration.
    """
    asked = [settling(results, each, "penalty") for each in further_answers.penalty(results)]
    has_confounds = any(len(confound.levels) != 1 for confound in results.cohort.confounds)
    if len(results.audit) and has_confounds:
        asked.append(settling(results, answers.confounded(results), "confound"))
    if results.headline is not None:
        asked.append(answers.to_report(results))
        asked.append(settling(results, answers.chance(results), "signal", *answers.RIVALS))
    if found(results, "signal"):
        if has_confounds:
            asked.append(settling(results, answers.reliance(results), "reliance"))
        asked.append(settling(results, answers.sensitivity(results), "sensitivity"))
    if results.metrics.empty:
        asked += further_answers.power(results)
    asked += [*gap_answers(results), *seeds(results), *more_subjects(results)]
    return [*asked, *(each for each in further_answers.calibration(results) if each.is_cautious)]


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
    lines = [_wrapped(f"{answer.question} {answer.verdict}"), _wrapped(" ".join(answer.answer), "    ")]
    return "\n".join(filter(None, lines))


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_on_hyphens=False,
    )
