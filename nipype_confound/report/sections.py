"""What a report holds, in order, and the terms that it explains."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nipype_confound import queries
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.plotting.svg import FigureSpec
from nipype_confound.report import brain_age, figures, further_answers, maps, sample_size, tables
from nipype_confound.report.methods_text import cited_in, methods_paragraphs
from nipype_confound.report.parts import (
    Answer,
    Bullets,
    Collapsible,
    Lead,
    Prose,
    Quotable,
    TextTable,
    Warnings,
)
from nipype_confound.report.summary import short_answers
from nipype_confound.results import Results

Part = Lead | Prose | Bullets | Quotable | Answer | TextTable | FigureSpec | Collapsible
Source = Callable[[Any], Iterable[Part]]
"""From the results to some parts of a section, or to none where it has nothing to show."""


@dataclass(frozen=True)
class Section:
    """A heading of the report, and the functions that supply its parts.

    Parameters
    ----------
    heading : str
    sources : sequence of callable
        Each takes the results and yields parts. A section that gets none is left out.
    introduction : str, optional
        A paragraph to put before the parts.
    """

    heading: str
    sources: Sequence[Source]
    introduction: str = ""

    def parts(self, subject: Any) -> list[Part]:
        """Gather the parts that the sources give for `subject`, which is usually a `Results`."""
        parts = [part for source in self.sources for part in source(subject)]
        return [Prose(self.introduction), *parts] if parts and self.introduction else parts


def collapsed(summary: str, *sources: Source) -> Source:
    """Make a source that puts the parts of others in one `Collapsible`."""

    def source(subject: Any) -> Iterator[Part]:
        if parts := Section(summary, sources).parts(subject):
            yield Collapsible(summary, parts)

    return source


def figures_of(results: Results) -> dict[str, FigureSpec]:
    """List the report's figures, without drawing them.

    Parameters
    ----------
    results : Results

    Returns
    -------
    dict of str to FigureSpec
        By name. ``figure.svg(results)`` draws one, in any process.
    """

    def within(parts: Iterable[Part]) -> Iterator[FigureSpec]:
        for part in parts:
            if isinstance(part, Collapsible):
                yield from within(part.parts)
            elif isinstance(part, FigureSpec):
                yield part

    return {figure.name: figure for section in SECTIONS for figure in within(section.parts(results))}


def _warnings(results: Results) -> Iterator[Part]:
    if results.warnings:
        yield Warnings(results.warnings)


def _lead(results: Results) -> Iterator[Part]:
    """Yield the short answers, and under them whatever more each has to say."""
    if answers := short_answers(results):
        yield Lead([replace(each, more=(), caveat="") for each in answers])
    if rest := [replace(each, answer=[], verdict="") for each in answers if each.more or each.caveat]:
        yield Collapsible("More on these answers", rest)


def _later(source: Callable[[Results], Iterable[Answer]], question: str) -> Source:
    """Make a source of the answers to one question of the findings, unless the page opens with them."""

    def answers(results: Results) -> Iterator[Part]:
        opening = {each.question for each in short_answers(results)}
        later = (each for each in source(results) if each.question not in opening)
        return (sample_size.settling(results, each, question) for each in later)

    return answers


def _methods(results: Results) -> Iterator[Part]:
    paragraphs = methods_paragraphs(results)
    yield Quotable(paragraphs, cited_in(" ".join(paragraphs)))


SECTIONS = (
    Section("In short", [_lead]),
    Section("Warnings", [_warnings]),
    Section(
        "Scores",
        [
            figures.comparison_figure,
            tables.comparisons,
            tables.class_auc,
            sample_size.learning_curve_figure,
            sample_size.repeats_figure,
            collapsed("The comparisons in words", _later(further_answers.remedies, "remedy")),
            collapsed("The mean, and each confound alone", tables.baselines),
            collapsed("Every metric", tables.every_metric),
            collapsed("The permutation test", figures.permutation_figure),
        ],
    ),
    Section("The brain-age gap", [brain_age.gap_section]),
    Section(
        "Who was analysed",
        [
            tables.left_out,
            collapsed("The cohort, for a paper", tables.table_one),
            collapsed("Missing values", tables.filled),
            tables.notes,
        ],
    ),
    Section(
        "The confounds",
        [
            tables.audit,
            tables.reliance,
            collapsed("How strong a hidden one must be", tables.sensitivity, figures.sensitivity_figure),
            collapsed("The target against each confound", figures.sample_figures),
            collapsed("What weighting does to the sample", figures.weighting_figures),
        ],
    ),
    Section(
        "Predictions and errors",
        [
            figures.prediction_figure,
            collapsed(
                "Calibration",
                _later(further_answers.calibration, "miscalibration"),
                figures.calibration_figure,
            ),
            collapsed("Scores by site", partial(figures.level_figures, of_the_site=True)),
            collapsed("Scores by level of the confounds", partial(figures.level_figures, of_the_site=False)),
            collapsed("Which class was predicted for whom", figures.confusion_figure),
        ],
    ),
    Section("What the models use", [tables.blocks, maps.maps_section]),
    Section(
        "Confounding power",
        [
            tables.power,
            collapsed(
                "Confounding power in words and figures",
                _later(further_answers.power, "confounding_power"),
                figures.power_figures,
            ),
        ],
    ),
    Section(
        "Methods",
        [collapsed("The text for a paper, and its references", _methods)],
        "This text follows the options that were used. Add how your data were acquired and preprocessed.",
    ),
)


@dataclass(frozen=True)
class Term:
    """A term of the glossary, which a page explains beside the part in which it first appears."""

    name: str
    meaning: str
    pattern: str = ""
    """A regular expression for it in a text, if that is more than its name."""

    def position_in(self, text: str) -> int | None:
        """Find the term's first use in a text."""
        found = re.search(rf"(?<![\w-])(?:{self.pattern or re.escape(self.name)})(?![\w-])", text, re.I)
        return found.start() if found else None


TERMS = (
    Term("AUC", "The chance that a case is ranked above a non-case. Guessing gives 0.5, and the best is 1."),
    Term("MSE", "The mean squared error of the predictions, in the target's units squared."),
    Term("Balanced MSE", "The MSE if each level of the confound counted equally, for low and high targets."),
    Term(
        "Difference MSE",
        "How far the MSE differs between the confound's levels, among low and among high targets. Ideally 0.",
    ),
    Term("Mean error", "The predictions less the target, on average. Ideally 0."),
    Term("r", "The correlation; 0 is none, and 1 is perfect.", r"(?-i:r)(?![²)])"),
    Term("MAE", "The mean absolute error, in the target's units."),
    Term("RMSE", "The square root of the MSE, in the target's units."),
    Term("R²", "The share of the target's variance that is predicted. Below 0, the mean does better."),
    Term("Remedy", "A strategy that tries to undo the confounds' effect.", "remedy|remedies"),
    Term(
        "Corrected p",
        "A p-value that allows for how many tests of its kind were made.",
        r"corrected p|p is corrected|p-values are corrected",
    ),
    Term(
        "Permutation test",
        "It shuffles the target among subjects with like confounds, to see what those alone would score.",
        "permutation test|permutations",
    ),
    Term("As sampled", "On the test subjects as they are, where a model gains by reading the confounds."),
    Term(
        "Confound",
        "A variable that shows in the features, and that goes with the target differently in the sample than "
        "in the population.",
        "confounds?|confounded",
    ),
    Term("Given the target", "Among subjects who have the same target."),
    Term("Hidden confound", "One that was not measured, or the part of one that its measurement misses."),
    Term("Reliability", "The share of a measurement's variance that is real and not error; 1 is exact."),
    Term(
        "Confounding power",
        "How far a classifier's AUC would fall if it were trained where the variable gives the class away, "
        "and tested where that is reversed. It runs from 0 to about 2.",
    ),
    Term("Confounding penalty", "How much worse a model scores for being trained on a biased sample."),
    Term("Cross-validation", "Each part of the sample is predicted by a model trained on the other parts."),
    Term(
        "Effective n",
        "The number of unweighted subjects who would be as informative.",
        "effective (n|sample size)",
    ),
    Term(
        "Sensitivity",
        "The share of the positive class that is predicted to be positive.",
        "(?<!sense of )sensitivity",
    ),
    Term("Specificity", "The share of the other class that is predicted to be negative."),
    Term(
        "Balanced accuracy", "The share of each class that is predicted rightly, averaged over the classes."
    ),
    Term("Brier score", "The mean squared error of the probabilities; lower is better."),
    Term("Calibration slope", "Ideally 1. Below 1 the predictions are too extreme, and above 1 too timid."),
    Term("Calibration intercept", "Ideally 0. Above 0, the probabilities are too low on the whole."),
    Term("Kernel", "The similarity between subjects' features, from which the model predicts."),
)


def terms_of(results: Results) -> list[Term]:
    """Return the common terms, with the population's score and the strategies of these results."""
    where = (
        "that you described"
        if results.cohort.population
        else "where the target and the confounds are unrelated"
    )
    population = Term(
        "Population score",
        f"The score to expect in a population {where}. It is estimated from the test subjects.",
        r"population (AUC|MSE|score)|population's score",
    )
    names = queries.fitted_strategies(results)
    summaries = {name: STRATEGIES[name].summary for name in names if name in STRATEGIES}
    return [population, *TERMS, *(Term(name, f"{s[0].upper()}{s[1:]}.") for name, s in summaries.items())]


@dataclass
class Unexplained:
    """The terms that a reader has yet to meet, as a page is read from the top."""

    terms: Mapping[str, Term] = field(default_factory=dict)

    @classmethod
    def of(cls, terms: Iterable[Term]) -> "Unexplained":
        return cls({term.name: term for term in terms})

    def met_in(self, text: str) -> list[Term]:
        """Return the terms that appear in a text, in its order, and count them as explained."""
        places = {name: at for name, term in self.terms.items() if (at := term.position_in(text)) is not None}
        met = [self.terms[name] for name in sorted(places, key=places.__getitem__)]
        self.terms = {name: term for name, term in self.terms.items() if name not in places}
        return met
