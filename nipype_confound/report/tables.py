"""The tables that people read, as text in cells. The terminal and the HTML lay out the same ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from nipype_confound.errors import listing
from nipype_confound.options.strategies import BASELINE
from nipype_confound.report import reading
from nipype_confound.report.wording import estimate, metric_name, p_text
from nipype_confound.results import ResultData

_MOST_REASONS = 20


@dataclass(frozen=True)
class TextTable:
    caption: str
    header: list[str]
    rows: list[list[str]]
    stacked: bool = False
    """Whether a page puts the parts of a cell below one another."""

    @classmethod
    def of(cls, caption: str, columns: dict[str, list[str]], stacked: bool = False) -> "TextTable":
        return cls(
            caption, list(columns), [list(row) for row in zip(*columns.values(), strict=True)], stacked
        )


def main_tables(results: ResultData) -> list[TextTable]:
    """What a command was run for: the comparison, the audit or the ranking."""
    return comparisons(results) or power(results) or audit(results)


def comparisons(results: ResultData) -> list[TextTable]:
    return [_comparison(results, condition) for condition in reading.conditions(results)]


def every_metric(results: ResultData) -> Iterator[TextTable]:
    """Rao's Tables 3-6, with the metrics of the test sets apart from the population's."""
    metrics = list(results.metrics["metric"].unique())
    of_population = [metric for metric in metrics if metric != reading.plain(metric)]
    others = [metric for metric in metrics if metric not in of_population]
    for condition in reading.conditions(results):
        for group in (others, of_population) if len(of_population) > 1 else (metrics,):
            columns = {"strategy": reading.strategies(results)}
            for metric in group:
                columns[metric_name(metric)] = [
                    reading.score_text(row) + ("" if pd.isna(row.p_value) else f" p = {p_text(row.p_value)}")
                    for row in reading.scores(results, metric, condition).itertuples()
                ]
            yield TextTable.of(_under(condition, "Scores [95% interval]"), columns, stacked=True)


def reliance(results: ResultData) -> Iterator[TextTable]:
    for condition in reading.conditions(results) if len(results.reliance) else ():
        columns = {"strategy": reading.strategies(results)}
        for name, rows in reading.rows_of(results, "reliance", condition).groupby("confound", sort=False):
            columns[f"on {name}"] = [
                f"{row.partial_r2:.1%} (p = {p_text(row.p_value)})" for row in rows.itertuples()
            ]
        caption = "Reliance: share of the predictions' variance that a confound explains, given the target"
        yield TextTable.of(_under(condition, caption), columns)


def audit(results: ResultData) -> list[TextTable]:
    rows = list(results.audit.itertuples())
    columns = {
        "variable": [str(row.variable) for row in rows],
        "r with target": [f"{row.target_r:.2f} (p = {p_text(row.target_p_value)})" for row in rows],
        "features' variance": [
            "n/a"
            if pd.isna(row.features_r2)
            else f"{row.features_r2:.1%} (p = {p_text(row.features_p_value)})"
            for row in rows
        ],
        "overlap": [f"{row.overlap:.0%}" for row in rows],
        "effective n": [f"{row.effective_sample_size:,.0f}" for row in rows],
    }
    return [TextTable.of("Audit of the whole cohort", columns)] if rows else []


def power(results: ResultData) -> list[TextTable]:
    rows = list(results.confounding_power.itertuples())
    columns = {
        "confound": [str(row.confound) for row in rows],
        "compared": [f"{row.first} vs {row.second}" for row in rows],
        "power": [estimate(row.cp, row.cp_low, row.cp_high, digits=2) for row in rows],
        "AUC unbiased": [f"{row.auc_unbiased:.2f}" for row in rows],
        "same bias": [f"{row.auc_same_bias:.2f}" for row in rows],
        "reversed bias": [f"{row.auc_reversed_bias:.2f}" for row in rows],
    }
    return [TextTable.of("Confounding power [95% interval]", columns)] if rows else []


def left_out(results: ResultData) -> list[TextTable]:
    groups = results.excluded.groupby("reason", sort=False)["participant_id"]
    counts = groups.size().sort_values(ascending=False, kind="stable")
    rows = [
        [str(reason), f"{count:,}", listing(groups.get_group(reason), 4)]
        for reason, count in counts.head(_MOST_REASONS).items()
    ]
    if len(counts) > _MOST_REASONS:
        rows.append(["other reasons", f"{counts.iloc[_MOST_REASONS:].sum():,}", ""])
    caption = "Left out; group/excluded.tsv lists everyone"
    return [TextTable(caption, ["reason", "number", "who"], rows)] if rows else []


def _comparison(results: ResultData, condition: str) -> TextTable:
    metric = reading.headline(results)
    rows = list(reading.scores(results, metric, condition).itertuples())
    columns = {
        "strategy": reading.strategies(results),
        metric_name(reading.plain(metric)): [
            reading.score_text(row)
            for row in reading.scores(results, reading.plain(metric), condition).itertuples()
        ],
        metric_name(metric): [reading.score_text(row) for row in rows],
    }
    if reading.n_labellings(results):
        columns["p"] = [p_text(row.p_value) for row in rows]
    if any(pd.notna(row.difference) for row in rows):
        columns[f"minus {BASELINE}"] = [
            "" if pd.isna(row.difference) else reading.difference_text(row) for row in rows
        ]
        columns["verdict"] = ["" if pd.isna(row.difference) else reading.verdict(row) for row in rows]
    about = f"; comparisons use the {metric_name(metric)}" if len(columns) > 3 else ""
    return TextTable.of(_under(condition, f"Scores [95% interval]{about}"), columns)


def _under(condition: str, caption: str) -> str:
    return caption if condition == "observed" else f"{condition.capitalize()} training. {caption}"
