"""What a report holds, in order. A new table, figure or section is one entry in `SECTIONS`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nipype_confound.plotting.svg import FigureSpec
from nipype_confound.report import cohort, gallery, gap, maps, tables
from nipype_confound.report.answers import answers, recommendation
from nipype_confound.report.answers.phrases import Answer
from nipype_confound.report.citations import cited_in
from nipype_confound.report.paragraph import methods_paragraphs
from nipype_confound.report.parts import Bullets, Fold, Lead, Prose, Quotable, TextTable, Warnings
from nipype_confound.results import ResultData

Part = Lead | Prose | Bullets | Quotable | Answer | TextTable | FigureSpec | Fold
Source = Callable[[Any], Iterable[Part]]
"""From the results to some parts of a section, or to none where it has nothing to show."""


@dataclass(frozen=True)
class Section:
    """It is left out where its sources give no part."""

    heading: str
    sources: Sequence[Source]
    introduction: str = ""

    def parts(self, subject: Any) -> list[Part]:
        parts = [part for source in self.sources for part in source(subject)]
        return [Prose(self.introduction), *parts] if parts and self.introduction else parts


def folded(summary: str, *sources: Source) -> Source:
    """The sources' parts, folded away under a summary."""

    def source(subject: Any) -> Iterator[Part]:
        if parts := Section(summary, sources).parts(subject):
            yield Fold(summary, parts)

    return source


def figures(results: ResultData) -> dict[str, FigureSpec]:
    """The report's figures by name, not yet drawn. ``figure.svg(results)`` draws one, in any process."""

    def within(parts: Iterable[Part]) -> Iterator[FigureSpec]:
        for part in parts:
            if isinstance(part, Fold):
                yield from within(part.parts)
            elif isinstance(part, FigureSpec):
                yield part

    return {figure.name: figure for section in SECTIONS for figure in within(section.parts(results))}


def _warnings(results: ResultData) -> Iterator[Part]:
    if results.warnings:
        yield Warnings(results.warnings)


def _findings(results: ResultData) -> Iterator[Part]:
    return (answer for answer in answers(results) if answer.question != recommendation.QUESTION)


def _methods(results: ResultData) -> Iterator[Part]:
    paragraphs = methods_paragraphs(results)
    yield Quotable(paragraphs, cited_in(" ".join(paragraphs)))


SECTIONS = (
    Section("In short", [recommendation.lead, gallery.about_the_comparison]),
    Section("Warnings", [_warnings]),
    Section("Findings", [_findings]),
    Section("Who was analysed", [cohort.table_one, cohort.left_out, cohort.notes]),
    Section(
        "Scores",
        [
            tables.comparisons,
            folded("Every metric", tables.every_metric),
            folded("The permutation test", gallery.about_chance),
        ],
    ),
    Section("The brain-age gap", [gap.about_the_gap]),
    Section(
        "The confounds",
        [
            tables.audit,
            tables.reliance,
            folded("The target against each confound", gallery.about_the_sample),
            folded("What weighting does to the sample", gallery.about_the_weights),
        ],
    ),
    Section(
        "Predictions and errors",
        [
            gallery.about_the_predictions,
            partial(gallery.about_the_levels, of_the_site=True),
            folded("Scores by level of the confounds", partial(gallery.about_the_levels, of_the_site=False)),
            folded("Which class was predicted for whom", gallery.about_the_confusion),
        ],
    ),
    Section("What the models use", [tables.blocks, maps.about_the_maps]),
    Section(
        "Confounding power", [tables.power, folded("Confounding power in figures", gallery.about_the_power)]
    ),
    Section(
        "Methods",
        [_methods],
        "This text follows the options that were used. Add how your data were acquired and preprocessed.",
    ),
)
