"""In words and figures: what more subjects would change, and what another seed would."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nipype_confound import queries
from nipype_confound.evaluation.metrics import METRICS
from nipype_confound.report.answers import RIVALS
from nipype_confound.report.parts import Answer
from nipype_confound.results import Results
from nipype_confound.wording import estimate, number, series

if TYPE_CHECKING:
    from nipype_confound.plotting.svg import FigureSpec


def settling(results: Results, answer: Answer, *questions: str) -> Answer:
    """Add to an answer how many subjects would settle its unclear verdicts.

    Parameters
    ----------
    results : Results
    answer : Answer
    *questions : str
        Those of the table ``findings`` that it answers.

    Returns
    -------
    Answer
    """
    rows = results.findings
    if "n_needed" not in rows:  # stored by an earlier release
        return answer
    rows = rows[rows["question"].isin(questions) & rows["n_needed"].notna()]
    if "reliance" in questions:
        rows = rows[rows["strategy"] == results.headline]
    if rows.empty:
        return answer
    by_count: dict[float, list[str]] = {}
    for row in rows.sort_values("n_needed", kind="stable").itertuples():
        by_count.setdefault(row.n_needed, []).append(_subject_of(row))
    counts = [f"{count:,.0f}" for count in by_count]
    counts[0] += " subjects"
    needs = "; ".join(f"{n} for {series(names)}" for n, names in zip(counts, by_count.values(), strict=True))
    sites = ", at more sites in proportion," if results.provenance["design"] == "leave-one-site-out" else ""
    sentence = f"If there is any effect, a study{sites} would probably settle it with roughly {needs}."
    return replace(answer, more=[*answer.more, sentence])


def _subject_of(finding: Any) -> str:
    if finding.question in RIVALS:
        return f"{finding.about} against {RIVALS[finding.question]}"
    if finding.question == "miscalibration":
        return f"the {METRICS[finding.metric].label} of {finding.about}"
    return finding.about


def more_subjects(results: Results) -> Iterator[Answer]:
    """Yield what the learning curve forecasts, if there is one."""
    if (table := results.learning_curve).empty:
        return
    first, *_, now = table[~table["is_forecast"]].itertuples()
    *_, last = table.itertuples()
    metric = METRICS[last.metric]
    least, most = sorted(metric.direction * end for end in (last.change_low, last.change_high))
    verdict = "Yes." if least > 0 else "No." if most <= 0 else "That is unclear."
    yield Answer(
        "Would more subjects help?",
        [
            f"The {metric.label} of {last.strategy} went from {number(first.value)} with "
            f"{first.n_train:,} training subjects to {number(now.value)} with {now.n_train:,}.",
            f"With {last.n_train:,}, it is forecast to be {queries.score_text(last)}: a change of "
            f"{estimate(last.change, last.change_low, last.change_high, 2, '+')}.",
        ],
        "The forecast extends a power law, and is for more subjects of the same kind, from the same sites.",
        verdict,
    )


def seeds(results: Results) -> Iterator[Answer]:
    """Yield how the leading model's score varies between the repeats, if there are several."""
    if (n_repeats := queries.n_repeats(results)) == 1:
        return
    metric, name = queries.headline(results), queries.leading_strategy(results)
    values = queries.rows_of(results, "repeat_metrics", metric=metric.name, strategy=name)["value"]
    yield Answer(
        "Does it depend on the seed?",
        [
            f"Over {n_repeats} repeats of the cross-validation, the {metric.label} of {name} ran from "
            f"{number(values.min())} to {number(values.max())}. Their mean, {number(values.mean())}, is what "
            f"is reported, and its standard deviation between seeds is about {number(values.sem(), 1)}."
        ],
        "Repeats average out the luck of the folds, and not that of the sample: read the interval for that.",
    )


def learning_curve_figure(results: Results) -> Iterator["FigureSpec"]:
    """Yield the figure of the learning curve, if one was asked for."""
    from nipype_confound.plotting import scores  # only here, because a summary needs no matplotlib
    from nipype_confound.plotting.svg import FigureSpec

    if "learning_curve" in results.table_names:
        caption = (
            f"The learning curve of {results.learning_curve['strategy'].iloc[0]}. Every size is scored on "
            "the same test subjects, so the steps are surer than the 95% intervals suggest. The band is the "
            "95% interval of the forecast."
        )
        yield FigureSpec("learning_curve", caption, [scores.plot_learning_curve], 2.8)


def repeats_figure(results: Results) -> Iterator["FigureSpec"]:
    """Yield the figure of the scores in each repeat of the cross-validation."""
    from nipype_confound.plotting import scores, style
    from nipype_confound.plotting.svg import FigureSpec

    if queries.n_repeats(results) > 1:
        caption = (
            "The score in each repeat of the cross-validation, and the mean that is reported. The repeats "
            "share their subjects, so their spread is no interval. Figures of single subjects' predictions "
            "show the first repeat."
        )
        height = style.rows_height(len(queries.strategies(results)))
        yield FigureSpec("repeats", caption, [scores.plot_repeats], height)


def repeats_methods(results: Results) -> Iterator[str]:
    """Yield the methods' sentence on the repeats, if there are several."""
    if (n_repeats := queries.n_repeats(results)) > 1:
        yield (
            f"The cross-validation was done {n_repeats} times, in different folds, and the scores were "
            "averaged. Each bootstrap draw and each permutation served all the repeats."
        )


def curve_methods(results: Results, options: Mapping[str, Any]) -> Iterator[str]:
    """Yield the methods' sentences on the learning curve, if there is one."""
    if (table := results.learning_curve).empty:
        return
    name, sizes = table["strategy"].iloc[0], table.loc[~table["is_forecast"], "n_train"].iloc[:-1]
    yield (
        f"For a learning curve, {name} was refitted to {series(f'{n:,}' for n in sizes)} "
        "subjects of each training set, and scored on the same test subjects. Power laws (Cortes et al., "
        f"1994), averaged over their exponents, forecast the score with {table['n_train'].iloc[-1]:,}."
    )
