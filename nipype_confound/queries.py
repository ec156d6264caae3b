"""Look-ups in a `Results` that the report's text, its tables and the figures share."""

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
from nipype_confound.evaluation.comparison import ROUNDING, leading_model
from nipype_confound.evaluation.findings import Finding, findings_in
from nipype_confound.evaluation.metrics import METRICS, Metric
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
    """Return the user's title, or one that names the command and the target."""
    headings = {"run": "Predicting {}", "audit": "Confounds of {}", "power": "Confounding power for {}"}
    heading = headings.get(results.provenance["command"], "Scoring predictions of {}")
    default = heading.format(results.cohort.target.name)
    return results.provenance["options"].get("title") or default


def target_text(results: Results) -> str:
    """Name the target and, for two classes, the positive one."""
    target = results.cohort.target
    return f"{target.name} ({' against '.join(target.contrast)})" if target.contrast else target.name


def is_bias_experiment(results: Results) -> bool:
    """Return whether models were trained on both biased and unbiased samples."""
    return results.provenance["design"] == "bias-experiment"


@_remembered
def conditions(results: Results) -> list[str]:
    """List the conditions of training. In a bias experiment, ``biased`` comes first."""
    return list(results.metrics["condition"].unique())


@_remembered
def strategies(results: Results) -> list[str]:
    """List the strategies or models that were scored."""
    return list(results.metrics["strategy"].unique())


@_remembered
def fitted_strategies(results: Results) -> list[str]:
    """List the strategies that were fitted here, as against models whose predictions were given."""
    given = {name for name, traits in results.traits.items() if not traits.fitted_here}
    return [name for name in strategies(results) if name not in given]


@dataclass(frozen=True)
class Vocabulary:
    """The words for the things that a report compares. The defaults are for our strategies."""

    model: str = "strategy"
    models: str = "strategies"
    rival: str = "remedy"
    rivals: str = "remedies"
    wins: str = "helps"
    to_win: str = "help"
    loses: str = "hurts"
    comparison_question: str = "Did any remedy help?"


def vocabulary(results: Results) -> Vocabulary:
    """Return the words for strategies or, where none was fitted here, for models in general."""
    if fitted_strategies(results):
        return Vocabulary()
    return Vocabulary(
        model="model",
        models="models",
        rival="other model",
        rivals="other models",
        wins=f"is better than {results.baseline}",
        to_win=f"be better than {results.baseline}",
        loses=f"is worse than {results.baseline}",
        comparison_question="Is any model better?",
    )


@_remembered
def n_splits(results: Results) -> int:
    """Count the splits of one condition, in one repeat."""
    return first_repeat(results.predictions)["split"].nunique()


def n_repeats(results: Results) -> int:
    """Count the repeats of the cross-validation."""
    return max(results.repeat_metrics["repeat"].nunique(), 1)


def first_repeat(predictions: pd.DataFrame) -> pd.DataFrame:
    """Select the first repeat's predictions, for a figure in which a subject should count once."""
    return predictions[predictions["repeat"] == 0] if "repeat" in predictions else predictions


def has_unknown_folds(results: Results) -> bool:
    """Return whether the predictions are taken as cross-validated, though their folds were not given."""
    return results.provenance["design"] == "cross-validation" and n_splits(results) == 1


@_remembered
def leading_strategy(results: Results) -> str:
    """Return the model that the findings are about: the headline, or the baseline where one is chosen."""
    return next((each.about for each in found(results, "population_score")), None) or _uncorrected(results)


def _uncorrected(results: Results) -> str:
    names = filled_table(results, "metrics")["strategy"].unique()
    return leading_model({name: results.traits[name] for name in names}, results.baseline)


def recommended_strategy(results: Results) -> str | None:
    """Return the strategy that the findings recommend, if any."""
    return next((each.about for each in found(results, "recommendation") if each.verdict == "yes"), None)


def chosen_strategies(results: Results, names: Sequence[str] | None = None) -> list[str]:
    """Check a user's choice of strategies. None stands for the baseline and the recommended one."""
    if names:
        return [one_of("strategy", name, strategies(results)) for name in names]
    return list(
        dict.fromkeys(
            filter(None, [_uncorrected(results), recommended_strategy(results) or leading_strategy(results)])
        )
    )


@_remembered
def headline(results: Results) -> Metric:
    """Return the population's main metric, or the nearest that is defined for these test subjects."""
    defined, metric = list(filled_table(results, "metrics")["metric"]), results.cohort.target.headline
    return next(
        (each for each in (metric.in_population, metric) if each.name in defined), METRICS[defined[0]]
    )


def metric_named(results: Results, name: str | None) -> Metric:
    """Check a user's choice of metric. None stands for the headline."""
    known = list(filled_table(results, "metrics")["metric"].unique())
    return METRICS[one_of("metric", name, known)] if name else headline(results)


def found(results: Results, question: str) -> list[Finding]:
    """Return the findings on one question, such as ``signal``."""
    return [finding for finding in _findings(results) if finding.question == question]


@_remembered
def _findings(results: Results) -> list[Finding]:
    return findings_in(results.findings)


def remedy_word(finding: Finding) -> str:
    """Say how a model compares with the baseline: better, worse, same, unclear or not estimable."""
    return (
        "same"
        if finding.reason == "same"
        else {"yes": "better", "no": "worse"}.get(finding.verdict, finding.verdict)
    )


@_remembered
def n_permutations(results: Results) -> int:
    """Count the permutations, with the true labelling as one. It is 0 without a test."""
    nulls = results.nulls
    return int(nulls["permutation"].max()) + 1 if len(nulls) else 0


def filled_table(results: Results, name: str) -> pd.DataFrame:
    """Return a table, and refuse if it has no rows."""
    return results.table(one_of("table", name, results.table_names))


def rows_of(results: Results, name: str, condition: str | None = None, **labels: object) -> pd.DataFrame:
    """Select a table's rows by condition, by default the first, and by the values of other columns."""
    table = results.tables[one_of("table", name, results.table_names)]
    condition = one_of("condition", condition, conditions(results))
    wanted = np.ones(len(table), bool)
    for column, value in {"condition": condition, **labels}.items():
        wanted &= (table[column] == value).to_numpy()
    return table[wanted]


def scored_predictions(
    results: Results, condition: str | None = None, *, every_repeat: bool = False, **labels: object
) -> pd.DataFrame:
    """Select, as `rows_of` does, the predictions that the scores rest on: by default, one repeat's."""
    rows = rows_of(results, "predictions", condition, **labels)
    rows = rows if every_repeat else first_repeat(rows)
    return rows[rows["scored"]] if "scored" in rows else rows


def scores(results: Results, metric: Metric, condition: str | None = None) -> pd.DataFrame:
    """Return one metric's row for each strategy. An undefined score is NaN."""
    rows = rows_of(results, "metrics", condition, metric=metric.name)
    return rows.set_index("strategy").reindex(strategies(results))


def judged_differences(results: Results, metric: Metric, condition: str | None = None) -> pd.DataFrame:
    """Return `scores`, with the interval that its verdict used for each difference that has one."""
    rows = scores(results, metric, condition)
    for each in found(results, "remedy") if condition in (None, conditions(results)[0]) else ():
        if each.metric == metric.name:
            rows.loc[each.about, ["difference_low", "difference_high"]] = each.low, each.high
    return rows


def judged_power(results: Results) -> pd.DataFrame:
    """Return the table ``confounding_power``, with the intervals that the verdicts used."""
    table, findings = results.confounding_power, found(results, "confounding_power")
    return table.assign(cp_low=[each.low for each in findings]) if findings else table


def one_of(kind: str, choice: Any, known: list[Any]) -> Any:
    """Check a choice against what the results hold. None stands for the first."""
    if choice is None and known:
        return known[0]
    if choice not in known:
        raise InputError(f"These results have no {kind} {choice!r}. They have: {listing(known, 20)}.")
    return choice


@_remembered
def ranked_confounds(results: Results) -> list[Variable]:
    """List the confounds from the most to the least associated with the target."""
    strength = dict(zip(results.audit["variable"], results.audit["target_r"], strict=True))
    return sorted(results.cohort.confounds, key=lambda confound: -strength.get(confound.name, 0))


def confound_named(results: Results, name: str | None) -> Variable:
    """Check a user's choice of confound. None stands for the one most associated with the target."""
    known = {confound.name: confound for confound in ranked_confounds(results)}
    return known[one_of("confound", name, list(known))]


def score_text(row: Any) -> str:
    """Write a row's score with its interval."""
    return estimate(row.value, row.low, row.high)


def difference_text(row: Any) -> str:
    """Write a row's paired difference with its interval, or 0 if it is only rounding."""
    if max(abs(row.difference_low), abs(row.difference_high)) <= ROUNDING * abs(row.value):
        return "0"
    return estimate(row.difference, row.difference_low, row.difference_high, digits=2, sign="+")


def positions(results: Results, table: pd.DataFrame) -> Array:
    """Return the cohort's row for each row of a table."""
    return pd.Index(results.cohort.subjects).get_indexer(pd.Index(table["participant_id"]))


def mapped_strategies(results: Results, kind: str = "pattern") -> list[str]:
    """List the strategies that have a map of a kind, ``pattern`` or ``weight``."""
    if f"{kind}_map" not in results.maps:
        return []
    maps = results.maps[f"{kind}_map"]
    has_map = maps.notnull().any([dim for dim in maps.dims if dim != "strategy"])
    return [str(name) for name in has_map["strategy"].values[has_map.values]]


def gap_strategy(results: Results) -> str | None:
    """Return the strategy whose brain-age gap is reported, if any. No result has a say in the choice."""
    predictions = results.tables.get("predictions", ())
    if "corrected_gap" not in predictions:
        return None
    names = list(results.tables.get("group_gaps", predictions)["strategy"].unique())
    leading = leading_strategy(results)
    return leading if leading in names or not names else names[0]


def has_map(results: Results, name: str) -> bool:
    """Return whether an array of the maps, such as ``p_fwe_map``, is there and has any value."""
    return name in results.maps and bool(results.maps[name].notnull().any())
