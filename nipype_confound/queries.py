"""What the text, the tables and the figures all need to know about a `Results`."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.errors import InputError, listing
from nipype_confound.evaluation.comparison import ROUNDING, leading
from nipype_confound.evaluation.findings import Finding, findings_in
from nipype_confound.evaluation.metrics import METRICS, Metric
from nipype_confound.options.table import BASELINE
from nipype_confound.results import Results
from nipype_confound.wording import estimate

_Value = TypeVar("_Value")


def _remembered(read: Callable[[Results], _Value]) -> Callable[[Results], _Value]:
    """Keep an answer for as long as its results live, since a page asks for it hundreds of times."""
    known: WeakKeyDictionary[Results, _Value] = WeakKeyDictionary()

    @wraps(read)
    def remembering(results: Results) -> _Value:
        if results not in known:
            known[results] = read(results)
        return copy(known[results]) if isinstance(known[results], list) else known[results]

    return remembering


def title(results: Results) -> str:
    headings = {"run": "Predicting {}", "audit": "Confounds of {}", "power": "Confounding power for {}"}
    heading = headings.get(results.provenance["command"], "Scoring predictions of {}")
    default = heading.format(results.cohort.target.name)
    return results.provenance["options"].get("title") or default


def target_text(results: Results) -> str:
    """The target's name, and which class is the positive one."""
    target = results.cohort.target
    return f"{target.name} ({' against '.join(target.contrast)})" if target.contrast else target.name


def is_bias_experiment(results: Results) -> bool:
    return results.provenance["design"] == "bias-experiment"


@_remembered
def conditions(results: Results) -> list[str]:
    """In a bias experiment, ``biased`` comes first."""
    return list(results.metrics["condition"].unique())


@_remembered
def strategies(results: Results) -> list[str]:
    return list(results.metrics["strategy"].unique())


@_remembered
def fitted_strategies(results: Results) -> list[str]:
    """Return the strategies whose fits the results hold. There are none if only predictions were given."""
    fitted = set(results.fits["strategy"])
    return [name for name in strategies(results) if name in fitted]


@dataclass(frozen=True)
class Vocabulary:
    """The words for the things that a report compares. The defaults are for our strategies."""

    model: str = "strategy"
    models: str = "strategies"
    every_model: str = "every strategy that uses them"
    rival: str = "remedy"
    rivals: str = "remedies"
    wins: str = "helps"
    to_win: str = "help"
    loses: str = "hurts"
    evidence: str = "The features predict"
    comparison_question: str = "Did any remedy help?"
    chance_question: str = "Is it better than chance?"


def vocabulary(results: Results) -> Vocabulary:
    """Return the words for strategies or, where the results do not say how they were fitted, for models."""
    if fitted_strategies(results):
        return Vocabulary()
    return Vocabulary(
        model="model",
        models="models",
        every_model="every model that was tested",
        rival="other model",
        rivals="other models",
        wins=f"is better than {results.baseline}",
        to_win=f"be better than {results.baseline}",
        loses=f"is worse than {results.baseline}",
        evidence="The predictions follow",
        comparison_question="Is any model better?",
        chance_question="Is it more than the confounds alone would give?",
    )


@_remembered
def n_splits(results: Results) -> int:
    """Count the splits of one condition."""
    return results.predictions["split"].nunique()


def has_unknown_folds(results: Results) -> bool:
    """Return whether the predictions are taken as cross-validated, though their folds were not given."""
    return results.provenance["design"] == "cross-validation" and n_splits(results) == 1


@_remembered
def leading_strategy(results: Results) -> str:
    return leading(list(filled_table(results, "metrics")["strategy"].unique()), results.baseline)


def recommended_strategy(results: Results) -> str | None:
    """None where the findings recommend none."""
    return next((each.about for each in found(results, "recommendation") if each.verdict == "yes"), None)


def chosen_strategies(results: Results, names: Sequence[str] | None = None) -> list[str]:
    """A user's choice of strategies. None stands for the leading one and then the recommended one."""
    if names:
        return [one_of("strategy", name, strategies(results)) for name in names]
    return list(dict.fromkeys(filter(None, [leading_strategy(results), recommended_strategy(results)])))


@_remembered
def headline(results: Results) -> Metric:
    """The population's metric, or the nearest to it that is defined for these test subjects."""
    defined, metric = list(filled_table(results, "metrics")["metric"]), results.cohort.target.headline
    return next(
        (each for each in (metric.in_population, metric) if each.name in defined), METRICS[defined[0]]
    )


def metric_named(results: Results, name: str | None) -> Metric:
    """A user's choice of metric; None stands for the headline."""
    known = list(filled_table(results, "metrics")["metric"].unique())
    return METRICS[one_of("metric", name, known)] if name else headline(results)


def found(results: Results, question: str) -> list[Finding]:
    return [finding for finding in _findings(results) if finding.question == question]


@_remembered
def _findings(results: Results) -> list[Finding]:
    return findings_in(results.findings)


def remedy_word(finding: Finding) -> str:
    """How a remedy compares with images-only."""
    return (
        "same"
        if finding.reason == "same"
        else {"yes": "better", "no": "worse"}.get(finding.verdict, finding.verdict)
    )


@_remembered
def n_permutations(results: Results) -> int:
    """The permutations, counting the true labelling; 0 without a test."""
    nulls = results.nulls
    return int(nulls["permutation"].max()) + 1 if len(nulls) else 0


def filled_table(results: Results, name: str) -> pd.DataFrame:
    return results.table(one_of("table", name, results.table_names))


def rows_of(results: Results, name: str, condition: str | None = None, **labels: object) -> pd.DataFrame:
    """A table's rows for one condition, by default the first, and for the given values of other columns."""
    table = results.tables[one_of("table", name, results.table_names)]
    condition = one_of("condition", condition, conditions(results))
    wanted = np.ones(len(table), bool)
    for column, value in {"condition": condition, **labels}.items():
        wanted &= (table[column] == value).to_numpy()
    return table[wanted]


def scored_predictions(results: Results, condition: str | None = None, **labels: object) -> pd.DataFrame:
    """The rows of ``predictions`` that the scores rest on, chosen as by `rows_of`."""
    rows = rows_of(results, "predictions", condition, **labels)
    return rows[rows["scored"]] if "scored" in rows else rows


def scores(results: Results, metric: Metric, condition: str | None = None) -> pd.DataFrame:
    """One metric's row for each strategy. An undefined score is NaN."""
    rows = rows_of(results, "metrics", condition, metric=metric.name)
    return rows.set_index("strategy").reindex(strategies(results))


def one_of(kind: str, choice: Any, known: list[Any]) -> Any:
    """Check a choice against what the results hold. None stands for the first."""
    if choice is None and known:
        return known[0]
    if choice not in known:
        raise InputError(f"These results have no {kind} {choice!r}. They have: {listing(known, 20)}.")
    return choice


@_remembered
def ranked_confounds(results: Results) -> list[Variable]:
    """From the most to the least associated with the target."""
    strength = dict(zip(results.audit["variable"], results.audit["target_r"], strict=True))
    return sorted(results.cohort.confounds, key=lambda confound: -strength.get(confound.name, 0))


def confound_named(results: Results, name: str | None) -> Variable:
    known = {confound.name: confound for confound in ranked_confounds(results)}
    return known[one_of("confound", name, list(known))]


def score_text(row: Any) -> str:
    return estimate(row.value, row.low, row.high)


def difference_text(row: Any) -> str:
    if max(abs(row.difference_low), abs(row.difference_high)) <= ROUNDING * abs(row.value):
        return "0"
    return estimate(row.difference, row.difference_low, row.difference_high, digits=2, sign="+")


def positions(results: Results, table: pd.DataFrame) -> Array:
    """The cohort's row for each row of a table."""
    return pd.Index(results.cohort.subjects).get_indexer(pd.Index(table["participant_id"]))


def mapped_strategies(results: Results, kind: str = "pattern") -> list[str]:
    if f"{kind}_map" not in results.maps:
        return []
    maps = results.maps[f"{kind}_map"]
    has_map = maps.notnull().any([dim for dim in maps.dims if dim != "strategy"])
    return [str(name) for name in has_map["strategy"].values[has_map.values]]


def gap_strategy(results: Results) -> str | None:
    """The one that the words are about. It is fixed beforehand, so that no result can choose it."""
    predictions = results.tables.get("predictions", ())
    if "corrected_gap" not in predictions:
        return None
    names = list(results.tables.get("group_gaps", predictions)["strategy"].unique())
    return BASELINE if BASELINE in names or not names else names[0]


def has_map(results: Results, name: str) -> bool:
    """Return whether an array of the maps, such as ``p_fwe_map``, is there and has any value."""
    return name in results.maps and bool(results.maps[name].notnull().any())
