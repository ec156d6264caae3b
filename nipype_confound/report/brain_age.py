"""The brain-age gap in a report: the groups compared, the age bias, and how both were found."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Variable
from nipype_confound.evaluation.brain_age import (
    FEWEST_UNITS,
    LEAST_OVERLAP,
    OTHERS,
    TRAINED_ON,
    covariates_of,
    groups_of,
)
from nipype_confound.queries import gap_strategy
from nipype_confound.report.parts import Answer, Prose, TextTable
from nipype_confound.results import COLUMNS, Results
from nipype_confound.wording import estimate, number, p_text, series


def gap_section(results: Results) -> Iterator[Any]:
    """Yield the report's section on the brain-age gap, if one was computed."""
    if (strategy := gap_strategy(results)) is None:
        return
    from nipype_confound.plotting.predictions import plot_gap, plot_gap_association
    from nipype_confound.plotting.svg import FigureSpec

    if "group_gaps" in results.tables:
        yield _table(results)
    elif groups_of(results.cohort) is None:
        yield Prose(
            "The gap was set against nothing. Name a column of groups or of a quantity with --gap-by."
        )
    yield Prose(_bias(results, strategy))
    yield FigureSpec(
        "gap",
        f"The gap of {strategy} against the true {results.cohort.target.name}, before and after correction. "
        "Each line is a straight fit to one group.",
        [partial(plot_gap, strategy=strategy, corrected=corrected) for corrected in (False, True)],
        3.2,
    )
    if by := _quantity(results):
        caption = f"The corrected gap of {strategy} against {by.name}, with the slope given the covariates."
        yield FigureSpec("gap_association", caption, [partial(plot_gap_association, strategy=strategy)], 3.2)


def gap_answers(results: Results) -> Iterator[Answer]:
    """Say whether the gap differs between the groups, or goes with the quantity, that it was set against."""
    strategy, table = gap_strategy(results), _compared(results)
    rows, given = list(table[table["strategy"] == strategy].itertuples()), _given(results)
    if rows and (by := _quantity(results)):
        question, other = f"Does the brain-age gap go with {by.name}?", f"goes with {by.name}"
        verdicts = [_association(rows[0], given)]
    elif len(rows) > 1:
        question, other = "Does the brain-age gap differ between the groups?", "differs between the groups"
        reference = _named(results, rows[0].group)
        verdicts = [_verdict(row, _named(results, row.group), reference, given) for row in rows[1:]]
    else:
        return
    yield Answer(
        question,
        verdicts,
        f"This is for {strategy}, given {series(given)} as measured. Anything else that {other} and shows in "
        "the features, such as head motion, counts as a gap too.",
    )


def gap_methods(results: Results, options: Mapping[str, Any]) -> Iterator[str]:
    """Yield the methods' sentences on who was trained on, and on how the gap was corrected and compared."""
    if options.get("train_on"):
        yield (
            f'Only subjects who met the condition "{options["train_on"]}" were trained on and scored; the '
            "others were predicted."
        )
    if gap_strategy(results) is None:
        return
    target = results.cohort.target.name
    fitted = "these subjects" if results.is_outside else "held-out predictions within each training set"
    yield (
        f"The gap was the predicted less the true {target}. It was corrected by a line on {target}, fitted "
        f"to {fitted}, and entered no accuracy score."
    )
    if "group_gaps" not in results.tables:
        return
    how = "with natural splines for numbers, jackknife standard errors over independent subjects or families"
    if by := _quantity(results):
        yield (
            f"The corrected gap was regressed on {by.name} (linearly), {series(_given(results))}, "
            f"{how}, and the partial correlation as the effect size."
        )
    else:
        yield (
            f"To compare groups, the corrected gap was regressed on group, {series(_given(results))}, {how}, "
            "and Holm's correction over the groups. Cohen's d was the difference over the residual standard "
            "deviation."
        )


def _compared(results: Results) -> pd.DataFrame:
    """The table ``group_gaps``, which has no effect sizes in the results of an earlier release."""
    return results.group_gaps.reindex(columns=COLUMNS["group_gaps"].split())


def _quantity(results: Results) -> Variable | None:
    by = results.cohort.gap_groups
    return None if by is None or by.is_categorical else by


def _given(results: Results) -> list[str]:
    cohort = results.cohort
    return [each.name for each in (cohort.target, *covariates_of(cohort, groups_of(cohort)))]


def _effect(row: Any) -> str:
    return estimate(row.effect_size, row.effect_low, row.effect_high, 2, "+")


def _difference(row: Any) -> str:
    return estimate(row.difference, row.low, row.high, 2, "+")


def _association(row: Any, given: list[str]) -> str:
    if np.isnan(row.p_value):
        is_determined = row.overlap < LEAST_OVERLAP
        reason = f"{series(given)} all but determine it" if is_determined else "too few subjects differ in it"
        return f"No verdict for {row.group}: {reason}."
    size = f"{_difference(row)} for each unit, p = {p_text(row.p_value)}, partial r = {_effect(row)}"
    if row.p_value < 0.05:
        return f"The gap {'rises' if row.difference > 0 else 'falls'} with {row.group}: {size}."
    return f"No clear association with {row.group}: {size}."


def _named(results: Results, group: object) -> str:
    if (named := results.cohort.gap_groups) and named.levels != (TRAINED_ON, OTHERS):
        return f"{named.name} {group}"
    chosen = results.provenance["options"].get("train_on")
    is_trained_on = group == results.tables["group_gaps"]["group"].iloc[0]
    return (f"those with {chosen}" if chosen else "those trained on") if is_trained_on else "the others"


def _verdict(row: Any, group: str, reference: str, given: list[str]) -> str:
    if np.isnan(row.p_value):
        reason = (
            f"{series(given)} all but tell the groups apart"
            if row.overlap < LEAST_OVERLAP
            else f"a group has fewer than {FEWEST_UNITS} independent subjects, or too few are left to compare"
        )
        return f"No verdict for {group}: {reason}."
    size = f"{_difference(row)}, p = {p_text(row.p_value)}"
    if not np.isnan(row.effect_size):
        size += f", Cohen's d = {_effect(row)}"
    if row.p_value < 0.05:
        direction = "higher" if row.difference > 0 else "lower"
        return f"The gap is {direction} in {group} than in {reference}: {size}."
    return f"No clear difference of {group} from {reference}: {size}."


def _table(results: Results) -> TextTable:
    table, target = _compared(results), results.cohort.target.name
    effects = list(map(_effect, table.itertuples()))
    if by := _quantity(results):
        columns = {
            "Strategy": list(table["strategy"]),
            "n": [f"{n:,}" for n in table["n"]],
            "Slope": list(map(_difference, table.itertuples())),
            "Partial r": effects,
            "p": list(map(p_text, table["p_value"])),
        }
        note = (
            f"The slope is for each unit of {by.name}, given {series(_given(results))}, with a 95% interval. "
            "The p-values do not allow for looking at several strategies."
        )
        return TextTable.of(f"The corrected gap against {by.name}", columns, note=note)
    is_first = ~table["strategy"].duplicated()
    differences = list(map(_difference, table.itertuples()))
    return TextTable.of(
        "The gap in each group",
        {
            "Strategy": list(table["strategy"].where(is_first, "")),
            "Group": list(table["group"]),
            "n": [f"{n:,}" for n in table["n"]],
            f"Mean {target}": list(map(number, table["observed"])),
            "MAE": list(map(number, table["mae"])),
            "Gap": [f"{value:+z.2f}" for value in table["gap"]],
            "Corrected gap": [f"{value:+z.2f}" for value in table["corrected_gap"]],
            "Difference": list(np.where(is_first, "reference", differences)),
            "Cohen's d": list(np.where(is_first, "", effects)),
            "p": list(np.where(is_first, "", list(map(p_text, table["p_value"])))),
        },
        note=f"The difference is from the first group, given {series(_given(results))}, with a 95% interval. "
        "It is the column to read: the two plain means also follow whatever else differs between the groups. "
        "The p-values allow for several groups, but not for looking at several strategies. The MAE is of the "
        "uncorrected predictions.",
    )


def _bias(results: Results, strategy: str) -> str:
    cohort, rows = results.cohort, results.predictions.query("strategy == @strategy")
    who = "test subjects"
    if cohort.trainable is not None:
        trainable = rows[rows["participant_id"].isin(cohort.subjects[cohort.trainable])]
        rows, who = (trainable, f"{who} of the kind trained on") if len(trainable) > 2 else (rows, who)
    with np.errstate(invalid="ignore", divide="ignore"):
        before, after = (
            rows[name].corr(rows["observed"], min_periods=3) for name in ("gap", "corrected_gap")
        )
    slope = 1 + (rows["gap"] - rows["corrected_gap"]).cov(rows["observed"]) / rows["observed"].var()
    return (
        f"Among the {who}, the gap of {strategy} correlates {before:z.2f} with {cohort.target.name}, and the "
        f"corrected gap {after:z.2f}. Its predictions rise by {slope:z.2f} for each unit of "
        f"{cohort.target.name}, so a brain that has aged by one unit more shows about that much gap. The "
        f"corrected gap uses the true {cohort.target.name}, and enters no score in this report."
    )
