"""The tables that people read, as text in cells. The terminal and the HTML lay out the same ones."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from nipype_confound.evaluation.metrics import METRICS
from nipype_confound.report import reading
from nipype_confound.report.parts import TextTable
from nipype_confound.results import ResultData
from nipype_confound.wording import counted, estimate, p_text, series


def main_tables(results: ResultData) -> list[TextTable]:
    """What a command was run for: the comparison, the audit or the ranking."""
    return comparisons(results) or power(results) or audit(results)


def comparisons(results: ResultData) -> list[TextTable]:
    """Each condition's strategies, then the baselines of the first."""
    compared = [_comparison(results, condition) for condition in reading.conditions(results)]
    return [*compared, _baselines(results)] if len(results.baselines) else compared


def every_metric(results: ResultData) -> Iterator[TextTable]:
    """Rao's Tables 3-6, with the metrics of the test sets apart from the population's."""
    metrics = [METRICS[name] for name in results.metrics["metric"].unique()]
    groups = ([m for m in metrics if bool(m.as_sampled) == of_population] for of_population in (False, True))
    for group, condition in product(filter(None, groups), reading.conditions(results)):
        columns = {"strategy": reading.strategies(results)}
        for metric in group:
            columns[metric.label] = [
                reading.score_text(row) + ("" if pd.isna(row.p_value) else f" p = {p_text(row.p_value)}")
                for row in reading.scores(results, metric, condition).itertuples()
            ]
        caption = f"Scores {'in the population' if group[0].as_sampled else 'as sampled'} [95% interval]"
        caption += ", with uncorrected p-values" * bool(len(results.nulls))
        yield TextTable.of(_under(condition, caption), columns, stacked=True)


def reliance(results: ResultData) -> Iterator[TextTable]:
    for condition in reading.conditions(results) if len(results.reliance) else ():
        columns = {"strategy": reading.strategies(results)}
        for name, rows in reading.rows_of(results, "reliance", condition).groupby("confound", sort=False):
            columns[f"on {name}"] = [
                f"{row.partial_r2:.1%} (p = {p_text(row.p_value)})" for row in rows.itertuples()
            ]
        caption = "Reliance: a confound's share of the predictions' variance, given the target"
        note = "These p-values are from sign flips and are uncorrected; the findings use corrected ones."
        yield TextTable.of(_under(condition, caption), columns, note=note)


def blocks(results: ResultData) -> Iterator[TextTable]:
    for condition in reading.conditions(results) if len(results.blocks) else ():
        table = reading.rows_of(results, "blocks", condition)
        columns = {"strategy": list(table["strategy"].unique())}
        for name, rows in table.groupby("block", sort=False):
            shares = rows.groupby("strategy", sort=False)["share"].agg(["mean", "min", "max"])
            columns[f"{name} ({counted(rows['n_features'].max(), 'feature')})"] = [
                "{:.0%} [{:.0%}, {:.0%}]".format(*shares.loc[strategy]) for strategy in columns["strategy"]
            ]
        caption = "Each block's share of the kernel: mean [least, most] over the splits"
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
    if results.audit["features_r2"].isna().all():
        del columns["features' variance"]
    notes = {
        "r with target": "r is the size of the correlation, less what chance would give.",
        "features' variance": "Its share of the features' variance is given the target.",
        "overlap": "Overlap is the share of the population whose mix of target and variable occurs in the "
        "sample. These p-values are from sign flips and are uncorrected; the findings use corrected ones.",
    }
    note = " ".join(text for column, text in notes.items() if column in columns)
    return [TextTable.of("Audit of the whole cohort", columns, note=note)] if rows else []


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
    note = (
        "A classifier is trained where the two compared groups give the class away, and tested with the same "
        "bias and with it reversed. The power is the gap between those AUCs, divided by the unbiased one."
    )
    return [TextTable.of("Confounding power [95% interval]", columns, note=note)] if rows else []


def _comparison(results: ResultData, condition: str) -> TextTable:
    metric, names = reading.headline(results), reading.strategies(results)
    columns, rows = {"strategy": names}, reading.scores(results, metric, condition)
    for each in (metric.plain, metric):
        columns[each.label] = list(
            map(reading.score_text, reading.scores(results, each, condition).itertuples())
        )
    if metric.as_sampled is None:  # a comparison as sampled would reward reading the confounds
        return TextTable.of(_under(condition, "Scores as sampled [95% interval]"), columns)
    caption = "Scores [95% interval]"
    if (p_values := rows.get("p_adjusted", rows["p_value"])).notna().any():
        columns["p"] = ["" if pd.isna(p) else p_text(p) for p in p_values]
    if rows["difference"].notna().any():
        columns["difference"] = [
            "" if pd.isna(row.difference) else reading.difference_text(row) for row in rows.itertuples()
        ]
    words = {finding.about: reading.remedy_word(finding) for finding in reading.found(results, "remedy")}
    if words and condition == reading.conditions(results)[0]:
        columns["verdict"] = [words.get(name, "") for name in names]
    if "difference" in columns:
        caption += f"; the difference is in {metric.label}, from {results.baseline}"
    notes = {
        "p": f"p is the permutation test's, for the {metric.label}"
        + (", corrected for the number tested." if "p_adjusted" in rows else ", uncorrected."),
        "verdict": "The verdict is on the difference, after a correction for their number.",
    }
    note = " ".join(text for column, text in notes.items() if column in columns)
    caption += "; p is corrected" * ("p" in columns and "p_adjusted" in rows)
    return TextTable.of(_under(condition, caption), columns, stacked=True, note=note)


def _baselines(results: ResultData) -> TextTable:
    metric, table = reading.headline(results), reading.rows_of(results, "baselines")
    names = ["the mean" if pd.isna(name) else f"{name} alone" for name in table["confound"]]
    table, columns = table.set_axis(names), {"baseline": list(dict.fromkeys(names))}
    for each in (metric.plain, metric):
        rows = table[table["metric"] == each.name].reindex(columns["baseline"])
        columns[each.label] = list(map(reading.score_text, rows.itertuples()))
    caption = "Without a model" if results.is_outside else "Without the features"
    return TextTable.of(_under(reading.conditions(results)[0], caption), columns, note=_mirrored(results))


def _mirrored(results: ResultData) -> str:
    """Why a confound can seem to predict classes that it is unrelated to."""
    cohort = results.cohort
    names = [confound.name for confound in cohort.confounds if confound.is_categorical]
    are_our_folds = results.provenance["design"] == "cross-validation" and not results.is_outside
    if not (names and cohort.target.is_categorical and are_our_folds):
        return ""
    return (
        f"Every fold repeats the sample's mix of classes within {series(names)}, chance differences "
        "included. So a confound can get a plain AUC above 0.5 even where it is unrelated to the class, as "
        "can a model that reads it. Judge by the population's score."
    )


def _under(condition: str, caption: str) -> str:
    return caption if condition == "observed" else f"{condition.capitalize()} training. {caption}"
