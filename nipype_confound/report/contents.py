"""What a report holds, in order. A new table, figure or section is one entry in `SECTIONS`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nipype_confound.report import tables
from nipype_confound.report.answers import answers
from nipype_confound.report.answers.phrases import Answer
from nipype_confound.report.citations import cited_in
from nipype_confound.report.figures import gallery
from nipype_confound.report.figures.exhibit import Drawing, Exhibit
from nipype_confound.report.paragraph import methods_paragraph
from nipype_confound.report.parts import Bullets, Fold, Prose, TextTable
from nipype_confound.results import ResultData

Part = Prose | Bullets | Answer | TextTable | Exhibit | Drawing | Fold
Source = Callable[[Any], Iterable[Part]]
"""From the results to some parts of a section, or to none where it has nothing to show."""


@dataclass(frozen=True)
class Section:
    """It is left out where its sources give no part."""

    heading: str
    sources: Sequence[Source]
    introduction: str = ""

    def parts(self, subject: Any) -> list[Part]:
        return [part for source in self.sources for part in source(subject)]


def _warnings(results: ResultData) -> Iterator[Part]:
    if results.warnings:
        yield Bullets(results.warnings)


def _left_out(results: ResultData) -> Iterator[Part]:
    yield from tables.left_out(results) or [Prose("Nobody was left out.")]
    if notes := results.provenance["notes"]:
        yield Bullets(notes)


def _methods(results: ResultData) -> Iterator[Part]:
    yield Prose(paragraph := methods_paragraph(results))
    yield Bullets(cited_in(paragraph))


SECTIONS = (
    Section("Findings", [answers]),
    Section("Warnings", [_warnings]),
    Section("Who was analysed", [_left_out]),
    Section("The strategies compared", [tables.comparisons, gallery.about_the_comparison]),
    Section("The sample", [tables.audit, gallery.about_the_sample]),
    Section("Predictions and errors", [gallery.about_the_predictions]),
    Section("Chance, and reliance on the confounds", [tables.reliance, gallery.about_chance]),
    Section(
        "What the models use",
        [tables.blocks, gallery.about_the_maps],
        "Read the patterns to see where the model's signal lies: each is a feature's correlation with the "
        "model's score. A weight may be large merely to cancel noise. Neither is a test, and both may show a "
        "confound's effect.",
    ),
    Section("Confounding power", [tables.power, gallery.about_the_power]),
    Section("Every metric", [tables.every_metric]),
    Section("Methods", [_methods]),
)
