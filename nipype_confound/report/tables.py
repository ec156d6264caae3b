"""The tables that people read, as text in cells. The terminal and the HTML lay out the same ones."""

from collections import Counter
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from nipype_confound import queries
from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.evaluation.metrics import METRICS
from nipype_confound.evaluation.sensitivity import MOST_MULTIPLE
from nipype_confound.report.parts import Bullets, Collapsible, Prose, TextTable
from nipype_confound.results import Results
from nipype_confound.wording import counted, estimate, number, p_text, percent, series, without_ids


def main_tables(results: Results) -> list[TextTable]:
    """Return the tables that a command was run for: the comparison, the ranking by power, or the audit."""
    return comparisons(results) or power(results) or audit(results)


def comparisons(results: Results) -> list[TextTable]:
    """Tabulate each condition's headline scores."""
    return [_comparison(results, condition) for condition in queries.conditions(results)]


def every_metric(results: Results) -> Iterator[TextTable]:
    """Tabulate every metric, as sampled and in the population, as in Tables 3-6 of Rao et al. (2017)."""
    cells = {
        (row.condition, row.strategy, row.metric): queries.score_text(row)
        + ("" if pd.isna(row.p_value) else f" p = {p_text(row.p_value)}")
        for row in results.metrics.itertuples()
    }
    metrics = [METRICS[name] for name in results.metrics["metric"].unique()]
    groups = ([m for m in metrics if bool(m.as_sampled) == of_population] for of_population in (False, True))
    for group, condition in product(filter(None, groups), queries.conditions(results)):
        columns = {"strategy": queries.strategies(results)}
        for metric in group:
            columns[metric.label] = [
                cells.get((condition, n, metric.name), "n/a") for n in columns["strategy"]
            ]
        caption = f"Scores {'in the population' if group[0].as_sampled else 'as sampled'} [95% interval]"
        if len(results.nulls):
            caption += ", with the permutation test's uncorrected p"
        yield TextTable.of(_under(condition, caption), columns, stacked=True)


def class_auc(results: Results) -> Iterator[TextTable]:
    """Tabulate, for several classes, the headline model's AUC of each against the rest and of each pair."""
    for condition in queries.conditions(results) if len(results.class_auc) else ():
        strategy = results.headline or queries.leading_strategy(results)
        rows = queries.rows_of(results, "class_auc", condition, strategy=strategy)
        names = rows["level"] + " against " + rows["versus"].fillna("the rest")
        sizes = dict(zip(names, rows["n"], strict=True))
        cells = dict(zip(zip(names, rows["metric"], strict=True), rows.itertuples(), strict=True))
        columns = {"classes": list(sizes), "n": [f"{n:,}" for n in sizes.values()]}
        for metric in rows["metric"].unique():
            found = (cells.get((name, metric)) for name in sizes)
            columns[METRICS[metric].label] = [queries.score_text(row) if row else "n/a" for row in found]
        caption = f"The AUC of {strategy} for each class and each pair [95% interval]"
        note = "The intervals do not allow for how many there are. class_auc.tsv has every model's."
        yield TextTable.of(_under(condition, caption), columns, note=note)


def reliance(results: Results) -> Iterator[TextTable]:
    """Tabulate each confound's share of each model's predictions, given the target."""
    for condition in queries.conditions(results) if len(results.reliance) else ():
        columns = {"strategy": queries.strategies(results)}
        for name, rows in queries.rows_of(results, "reliance", condition).groupby("confound", sort=False):
            pairs = zip(rows["partial_r2"], rows.get("p_adjusted", rows["p_value"]), strict=True)
            columns[f"on {name}"] = [f"{share:.1%} (p = {p_text(p_value)})" for share, p_value in pairs]
        caption = "Reliance: a confound's share of the predictions' variance, given the target"
        note = "Each p tests for no reliance" + (
            ", and is corrected for the number of confounds." if "p_adjusted" in results.reliance else "."
        )
        yield TextTable.of(_under(condition, caption), columns, note=note)


def sensitivity(results: Results) -> Iterator[TextTable]:
    """Tabulate each named confound's strength, and the multiple of it that would explain the signal."""
    if rows := list(results.sensitivity.itertuples()):
        columns = {
            "confound": [row.confound for row in rows],
            "share of the target": [f"{row.target_r2:.1%}" for row in rows],
            "share of the predictions": [f"{row.prediction_r2:.1%} ({row.measured_in})" for row in rows],
            "multiple needed": [estimate(row.multiple, row.low, row.high, 2) for row in rows],
        }
        note = (
            "Shares are partial R². The second is not this model's reliance, but the most that an "
            "uncorrected model could have: how well the features predict the confound, or else what such a "
            "model's predictions show. "
            f"Intervals are of 90%, and multiples stop at {MOST_MULTIPLE:g}."
        )
        caption = f"How strong a hidden confound would have to be to explain the signal of {rows[0].strategy}"
        yield TextTable.of(caption, columns, note=note)


def blocks(results: Results) -> Iterator[TextTable]:
    """Tabulate each block of features' share of the kernel."""
    for condition in queries.conditions(results) if len(results.blocks) else ():
        table = queries.rows_of(results, "blocks", condition)
        columns = {"strategy": list(table["strategy"].unique())}
        for name, rows in table.groupby("block", sort=False):
            shares = rows.groupby("strategy", sort=False)["share"].agg(["mean", "min", "max"])
            columns[f"{name} ({counted(rows['n_features'].max(), 'feature')})"] = [
                "{:.0%} [{:.0%}, {:.0%}]".format(*shares.loc[strategy]) for strategy in columns["strategy"]
            ]
        caption = "Each block's share of the kernel: mean [least, most] over the splits"
        yield TextTable.of(_under(condition, caption), columns)


def audit(results: Results) -> list[TextTable]:
    """Tabulate each candidate confound's association with the target and the features."""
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
        "effective n": [f"{row.effective_sample_size:,.0f}" for row in rows],
    }
    if results.audit["features_r2"].isna().all():
        del columns["features' variance"]
    if findings := queries.found(results, "confound"):
        columns["corrected p, of a confound"] = [p_text(each.p_value) for each in findings]
    notes = {
        "r with target": "r is the size of the correlation, less what chance would give.",
        "features' variance": "Its share of the features' variance is given the target.",
        "effective n": "A p in brackets tests that one association, uncorrected.",
        "corrected p, of a confound": "The verdict rests on the last column, which needs each association "
        "and allows for the number of variables.",
    }
    note = " ".join(text for column, text in notes.items() if column in columns)
    return [TextTable.of("Audit of the whole cohort", columns, note=note)] if rows else []


def power(results: Results) -> list[TextTable]:
    """Tabulate each variable's confounding power, and the AUCs behind it."""
    rows = list(queries.judged_power(results).itertuples())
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
        "bias and with it reversed. The power is the gap between those AUCs, divided by the unbiased one. "
        "The 95% interval's lower end allows for the number of variables."
    )
    return [TextTable.of("Confounding power [interval]", columns, note=note)] if rows else []


def _comparison(results: Results, condition: str) -> TextTable:
    metric, names = queries.headline(results), queries.strategies(results)
    rows, noun = queries.scores(results, metric, condition), queries.vocabulary(results).model
    columns = {noun: names, metric.label: list(map(queries.score_text, rows.itertuples()))}
    if metric.as_sampled is None:  # a comparison as sampled would reward reading the confounds
        return TextTable.of(_under(condition, "Scores as sampled [95% interval]"), columns)
    columns["as sampled"] = list(queries.scores(results, metric.plain, condition)["value"].map(number))
    notes, versus = [], f"against {results.baseline}"
    if (p_values := rows.get("p_adjusted", rows["p_value"])).notna().any():
        columns["p against chance"] = ["" if pd.isna(p) else p_text(p) for p in p_values]
        corrected = "corrected for the number tested" if "p_adjusted" in rows else "uncorrected"
        notes.append(f"p is the permutation test's, {corrected}. It does not compare the rows.")
    judged = queries.judged_differences(results, metric, condition)
    if judged["difference"].notna().any():
        columns[versus] = [
            "" if pd.isna(row.difference) else queries.difference_text(row) for row in judged.itertuples()
        ]
    words = {finding.about: queries.remedy_word(finding) for finding in queries.found(results, "remedy")}
    if words and condition == queries.conditions(results)[0]:
        columns["verdict"] = [words.get(name, "") for name in names]
        notes.append(
            f"The verdict is on the difference in {metric.label}, whose interval is widened where several "
            "are compared."
        )
    caption = _under(condition, "Scores [95% interval]")
    return TextTable.of(caption, columns, stacked=True, note=" ".join(notes))


def baselines(results: Results) -> Iterator[TextTable]:
    """Tabulate the scores of predicting the mean, and of each confound alone."""
    if results.baselines.empty:
        return
    metric, table = queries.headline(results), queries.rows_of(results, "baselines")
    names = ["the mean" if pd.isna(name) else f"{name} alone" for name in table["confound"]]
    table, columns = table.set_axis(names), {"baseline": list(dict.fromkeys(names))}
    for each in (metric.plain, metric):
        rows = table[table["metric"] == each.name].reindex(columns["baseline"])
        columns[each.label] = list(map(queries.score_text, rows.itertuples()))
    caption = "Without the features" if results.space else "Without a model"
    yield TextTable.of(
        _under(queries.conditions(results)[0], caption), columns, note=_stratification_note(results)
    )


def _stratification_note(results: Results) -> str:
    """Explain, where it can happen, why a confound seems to predict classes that it is unrelated to."""
    cohort = results.cohort
    names = [confound.name for confound in cohort.confounds if confound.is_categorical]
    are_our_folds = results.provenance["design"] == "cross-validation" and queries.fitted_strategies(results)
    if not (names and cohort.target.is_categorical and are_our_folds):
        return ""
    return (
        f"Every fold repeats the sample's mix of classes within {series(names)}, chance differences "
        "included. So a confound can get a plain AUC above 0.5 even where it is unrelated to the class, as "
        "can a model that reads it. Judge by the population's score."
    )


def _under(condition: str, caption: str) -> str:
    return caption if condition == "observed" else f"{condition.capitalize()} training. {caption}"


_MOST_REASONS, _MOST_LEVELS, _MOST_SITES = 12, 4, 60
_UNKNOWN = "unknown"


def table_one(results: Results) -> Iterator[TextTable]:
    """Describe the cohort as a paper's Table 1 does, with a row for everyone, each class and each site."""
    cohort = results.cohort
    by = [variable for variable in (cohort.site, cohort.target) if variable and len(variable.levels) > 1]
    described = [cohort.target, *(each for each in cohort.confounds if each is not cohort.site)]
    columns = [(variable, code) for variable in described for code in _shown_levels(variable, cohort)]
    header = ["group", "n", *(f"{v.name} = {v.levels[code]}" if v.levels else v.name for v, code in columns)]

    def row(name: str, members: Array, divider: Variable | None = None) -> list[str]:
        cells = ("" if variable is divider else _cell(variable, code, members) for variable, code in columns)
        return [name, f"{members.sum():,}", *cells]

    rows = [row("All", np.ones(len(cohort), bool))]
    for variable in by[::-1]:
        rows.append([variable.name, *[""] * (len(header) - 1)])
        rows += [row(level, members, variable) for level, members in _members(variable).items()]
    caption = f"The cohort, by {series(variable.name for variable in by)}" if by else "The cohort"
    kinds = {"n (% of the row)" if each.levels else "mean (SD)" for each in described}
    note = f"Cells give {series(sorted(kinds), 'or')}."
    if cohort.groups is not None:
        note += f" The rows that n counts form {counted(cohort.units.max() + 1, 'independent group')}."
    yield TextTable(caption, header, rows, note=note)


def left_out(results: Results) -> Iterator[Prose | Collapsible]:
    """Count the subjects who were left out by reason, site and class, and name them."""
    cohort = results.cohort
    if not cohort.excluded:
        yield Prose("Nobody was left out.")
        return
    lost = _losses(cohort)
    by = [column for column in ("site", "class") if column in lost]
    yield Prose(" ".join(_summary(cohort, lost)))
    counts = lost["reason"].value_counts()
    rows = [[str(reason), f"{count:,}"] for reason, count in counts.head(_MOST_REASONS).items()]
    if len(counts) > _MOST_REASONS:
        rows.append(["other reasons", f"{counts.iloc[_MOST_REASONS:].sum():,}"])
    parts = [TextTable("Left out, by reason", ["reason", "n"], rows)]
    if by:
        parts.append(_by_site_and_class(cohort, lost))
    names = {"site": cohort.site.name if cohort.site else "", "class": cohort.target.name}
    everyone = [
        [
            *map(str, labels),
            ", ".join(who + (f" ({n} rows)" if n > 1 else "") for who, n in Counter(ids).items()),
        ]
        for labels, ids in lost.groupby([*by, "reason"])["id"]
    ]
    table = TextTable("Everyone who was left out", [*map(names.__getitem__, by), "reason", "who"], everyone)
    yield Collapsible("Who was left out, and why", [*parts, table])


def filled(results: Results) -> Iterator[TextTable]:
    """Count the missing values that were filled in, for everyone, each class and each site."""
    if results.filled.empty:
        return
    cohort, by_id = results.cohort, results.filled.set_index("participant_id")
    counts, shares = by_id[["n_filled", "share"]].reindex(cohort.subjects, fill_value=0).to_numpy().T
    groups = [("All", np.ones(len(cohort), bool))]
    for variable in (each for each in (cohort.target, cohort.site) if each and len(each.levels) > 1):
        groups += [(f"{variable.name} {level}", members) for level, members in _members(variable).items()]
    rows = [
        [
            name,
            f"{np.count_nonzero(counts[members]):,} of {members.sum():,}",
            f"{counts[members].sum():,.0f}",
            f"{shares[members].mean():.2%}",
        ]
        for name, members in groups
        if members.any()
    ]
    header = ["group", "subjects with any", "values", "share of the group's values"]
    note = "Each counts as the training subjects' average. filled.tsv names the subjects and their features."
    yield TextTable("Missing feature values that were filled in", header, rows, note=note)


def notes(results: Results) -> Iterator[Collapsible]:
    """List the notes on how the inputs were read, with no subject's ID."""
    if items := without_ids(results.provenance["notes"], results.cohort.subjects):
        yield Collapsible("How the inputs were read", [Bullets(items)])


def _members(variable: Variable) -> dict[str, Array]:
    """Each level's subjects. Beyond sixty, the smallest levels share a row."""
    sizes = np.bincount(variable.codes, minlength=len(variable.levels))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_SITES])
    groups = {variable.levels[code]: variable.codes == code for code in shown}
    if others := len(sizes) - len(shown):
        groups[counted(others, "smaller level")] = ~np.isin(variable.codes, shown)
    return groups


def _shown_levels(variable: Variable, cohort: Cohort) -> list[int]:
    """A column for every class, the second of a confound's two levels, or its largest; one for a number."""
    if variable is cohort.target or len(variable.levels) < 2:
        return list(range(len(variable.levels) or 1))
    largest = np.argsort(-np.bincount(variable.codes), kind="stable")[:_MOST_LEVELS]
    return [1] if len(variable.levels) == 2 else sorted(largest.tolist())


def _cell(variable: Variable, code: int, members: Array) -> str:
    """A column's numbers have the same decimals: those that give the cohort's SD two or three digits."""
    values = variable.values[members]
    if not len(values):
        return ""
    if variable.levels:
        return f"{(values == code).sum():,} ({percent((values == code).mean())})"
    decimals = max(1 - int(np.floor(np.log10(variable.values.std() / 3 or 1))), 0)
    spread = f" ({values.std(ddof=1):,.{decimals}f})" if len(values) > 1 else ""
    return f"{values.mean():,.{decimals}f}{spread}"


def _losses(cohort: Cohort) -> pd.DataFrame:
    """``id`` and ``reason``, with ``site`` and ``class`` where the cohort knows anyone's."""
    ids, reasons, *levels = cohort.excluded_columns().values()
    known, lost = dict(zip(cohort.excluded_levels, levels, strict=True)), {"id": ids, "reason": reasons}
    for column, variable in (("site", cohort.site), ("class", cohort.target)):
        if variable and any(known.get(variable.name, ())):
            lost[column] = [level or _UNKNOWN for level in known[variable.name]]
    return pd.DataFrame(lost)


def _summary(cohort: Cohort, lost: pd.DataFrame) -> Iterator[str]:
    listed = len(cohort) + len(lost)
    verb = "were" if len(lost) > 1 else "was"
    yield f"Of {listed:,} listed, {len(lost):,} ({len(lost) / listed:.1%}) {verb} left out."
    if cohort.site and "site" in lost and len(lost) > 1:
        counts = lost["site"][lost["site"] != _UNKNOWN].value_counts()
        if counts.iloc[0] > 1 and (len(counts) == 1 or counts.iloc[0] > counts.iloc[1]):
            site, count = str(counts.index[0]), counts.iloc[0]
            yield (
                f"The {cohort.site.name} known to have lost most, {count:,}, is {site}, and that is "
                f"{percent(count / (count + _size(cohort.site, site)))} of those listed there."
            )


def _by_site_and_class(cohort: Cohort, lost: pd.DataFrame) -> TextTable:
    groups, kept = {"All together": lost}, [len(cohort)]
    by = [
        variable
        for column, variable in (("site", cohort.site), ("class", cohort.target))
        if variable and column in lost
    ]
    if cohort.site and "site" in lost:
        for site in map(str, lost["site"].value_counts().index[:_MOST_SITES]):
            groups[site] = lost[lost["site"] == site]
            kept.append(_size(cohort.site, site))
    columns = {by[0].name if "site" in lost else "group": list(groups), "left out": []}
    for (name, rows), n_kept in zip(groups.items(), kept, strict=True):
        share = f" ({percent(len(rows) / (len(rows) + n_kept))})" if name != _UNKNOWN else ""
        columns["left out"].append(f"{len(rows):,}{share}")
    for level in dict.fromkeys([*cohort.target.levels, *lost["class"]]) if "class" in lost else ():
        columns[f"{cohort.target.name} = {level}"] = [
            f"{(rows['class'] == level).sum():,}" for rows in groups.values()
        ]
    note = "Percentages are of everyone listed in the group."
    return TextTable.of(f"Left out, by {series(variable.name for variable in by)}", columns, note=note)


def _size(variable: Variable, level: str) -> int:
    return int((variable.codes == variable.levels.index(level)).sum()) if level in variable.levels else 0
