"""What the text, the tables and the figures all need to know about a `ResultData`."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.evidence.metrics import HIGHER_IS_BETTER
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.options.strategies import BASELINE, STRATEGIES
from nipype_confound.report.wording import estimate
from nipype_confound.results import ResultData

LEVEL = 0.05
_ROUNDING = 1e-5
"""Differences below this share of a score come from rounding: voxels are held in single precision."""
Verdict = Literal["better", "worse", "same", "unclear"]


def title(results: ResultData) -> str:
    headings = {"run": "Predicting {}", "audit": "Confounds of {}", "power": "Confounding power for {}"}
    default = headings[results.provenance["command"]].format(results.cohort.target.name)
    return results.provenance["options"].get("title") or default


def target_text(results: ResultData) -> str:
    """The target's name, and which class is the positive one."""
    target = results.cohort.target
    return f"{target.name} ({target.levels[1]} against {target.levels[0]})" if target.levels else target.name


def is_bias_experiment(results: ResultData) -> bool:
    return results.provenance["design"] == "bias-experiment"


def conditions(results: ResultData) -> list[str]:
    """In a bias experiment, ``biased`` comes first."""
    return list(results.metrics["condition"].unique())


def strategies(results: ResultData) -> list[str]:
    return list(results.metrics["strategy"].unique())


def uses_features(strategy: str) -> bool:
    return STRATEGIES[strategy].uses_features


def leading_strategy(results: ResultData) -> str:
    """Images-only if it was run. Never the best one, whose score is flattered by being chosen."""
    names = filled_table(results, "metrics")["strategy"]
    return min(names, key=lambda name: (name != BASELINE, not uses_features(name)))


def headline(results: ResultData) -> str:
    """The population's metric. A test set of one class has no AUC, and falls back on the Brier score."""
    defined = list(filled_table(results, "metrics")["metric"])
    return next((metric for metric in results.cohort.target.headlines if metric in defined), defined[0])


def plain(metric: str) -> str:
    return metric.removeprefix("population_")


def n_labellings(results: ResultData) -> int:
    """The permutations, counting the true labelling; 0 without a test."""
    nulls = results.nulls
    return int(nulls["permutation"].max()) + 1 if len(nulls) else 0


def filled_table(results: ResultData, name: str) -> pd.DataFrame:
    return results.table(one_of("table", name, results.table_names))


def rows_of(results: ResultData, name: str, condition: str | None = None, **labels: object) -> pd.DataFrame:
    """A table's rows for one condition, by default the first, and for the given values of other columns."""
    table = filled_table(results, name)
    condition = one_of("condition", condition, conditions(results))
    wanted = np.ones(len(table), bool)
    for column, value in {"condition": condition, **labels}.items():
        wanted &= (table[column] == value).to_numpy()
    return table[wanted]


def scores(results: ResultData, metric: str, condition: str | None = None) -> pd.DataFrame:
    """One metric's row for each strategy. An undefined score is NaN."""
    rows = rows_of(results, "metrics", condition, metric=metric)
    one_of("metric", metric, list(results.metrics["metric"].unique()))
    return rows.set_index("strategy").reindex(strategies(results)).assign(metric=metric)


def one_of(kind: str, choice: Any, known: list[Any]) -> Any:
    """Check a choice against what the results hold. None stands for the first."""
    if choice is None and known:
        return known[0]
    if choice not in known:
        raise InputError(f"These results have no {kind} {choice!r}. They have: {listing(known, 20)}.")
    return choice


def ranked_confounds(results: ResultData) -> list[Variable]:
    """From the most to the least associated with the target."""
    strength = dict(zip(results.audit["variable"], results.audit["target_r"], strict=True))
    return sorted(results.cohort.confounds, key=lambda confound: -strength.get(confound.name, 0))


def confound_named(results: ResultData, name: str | None) -> Variable:
    known = {confound.name: confound for confound in ranked_confounds(results)}
    return known[one_of("confound", name, list(known))]


def verdict(row: Any) -> Verdict:
    """How a row of `scores` compares with images-only: it differs only if its paired interval excludes 0."""
    rounding = _ROUNDING * abs(row.value)
    if abs(row.difference_low) <= rounding and abs(row.difference_high) <= rounding:
        return "same"
    has_width = row.difference_high - row.difference_low > 1e-9 * abs(
        row.difference
    )  # not so for one subject
    if has_width and (row.difference_low > rounding or row.difference_high < -rounding):
        return "better" if (row.difference_low > 0) == (row.metric in HIGHER_IS_BETTER) else "worse"
    return "unclear"


def score_text(row: Any) -> str:
    return estimate(row.value, row.low, row.high)


def difference_text(row: Any) -> str:
    if verdict(row) == "same":
        return "0"
    return estimate(row.difference, row.difference_low, row.difference_high, digits=2, sign="+")


def positions(results: ResultData, table: pd.DataFrame) -> Array:
    """The cohort's row for each row of a table."""
    return pd.Index(results.cohort.subjects).get_indexer(pd.Index(table["participant_id"]))


def mapped_strategies(results: ResultData) -> list[str]:
    if "pattern_map" not in results.maps:
        return []
    has_map = results.maps["pattern_map"].notnull().any(["condition", "feature"])
    return [str(name) for name in has_map["strategy"].values[has_map.values]]
