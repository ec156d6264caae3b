"""Results as plain text, for the terminal and `repr`. Nothing here imports matplotlib."""

import textwrap

from nipype_confound.queries import title
from nipype_confound.report.answers import Answer, answers, overview
from nipype_confound.report.brain_age import gap_answers
from nipype_confound.report.parts import TextTable
from nipype_confound.report.tables import main_tables
from nipype_confound.results import Results
from nipype_confound.wording import printable

_WIDTH = 100


def summary(results: Results) -> str:
    """The main table, then the findings and the warnings."""
    blocks = [
        f"{_wrapped(title(results))}\n{_wrapped(overview(results))}",
        *map(_aligned, main_tables(results)),
        *map(_answered, [*answers(results), *gap_answers(results)]),
    ]
    if results.warnings:
        blocks.append("\n".join(["Warnings", *(_wrapped(text, "  - ") for text in results.warnings)]))
    return "\n\n".join(blocks)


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
