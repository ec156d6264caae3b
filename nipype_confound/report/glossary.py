"""The terms and strategies that a page explains, each beside the part in which it first appears."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.results import ResultData


@dataclass(frozen=True)
class Term:
    name: str
    meaning: str
    pattern: str = ""
    """A regular expression for it in a text, if that is more than its name."""

    def position_in(self, text: str) -> int | None:
        found = re.search(rf"(?<![\w-])(?:{self.pattern or re.escape(self.name)})(?![\w-])", text, re.I)
        return found.start() if found else None


TERMS = (
    Term("AUC", "The chance that a case is ranked above a non-case. Guessing gives 0.5, and the best is 1."),
    Term("MSE", "The mean squared error of the predictions, in the target's units squared."),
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
    Term("Sensitivity", "The share of the positive class that is predicted to be positive."),
    Term("Specificity", "The share of the other class that is predicted to be negative."),
    Term(
        "Balanced accuracy", "The share of each class that is predicted rightly, averaged over the classes."
    ),
    Term("Brier score", "The mean squared error of the probabilities; lower is better."),
    Term("Calibration slope", "Ideally 1. Below 1 the predictions are too extreme, and above 1 too timid."),
    Term("Calibration intercept", "Ideally 0. Above 0, the probabilities are too low on the whole."),
    Term("Kernel", "The similarity between subjects' features, from which the model predicts."),
)


def terms_of(results: ResultData) -> list[Term]:
    """The common terms, and those whose meaning depends on the results."""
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
    names = [] if results.is_outside else results.metrics["strategy"].unique()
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
        """Those that appear in the text, in its order. They then count as explained."""
        places = {name: at for name, term in self.terms.items() if (at := term.position_in(text)) is not None}
        met = [self.terms[name] for name in sorted(places, key=places.__getitem__)]
        self.terms = {name: term for name, term in self.terms.items() if name not in places}
        return met
