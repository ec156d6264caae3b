"""Which figures a report has, with their captions. `plotting` draws them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from nipype_confound import queries
from nipype_confound.data.cohort import Variable
from nipype_confound.data.encoding import binned
from nipype_confound.plotting import power, sample, scores
from nipype_confound.plotting.predictions import (
    plot_calibration,
    plot_confusion,
    plot_local_curve,
    plot_local_predictions,
    plot_predictions,
    plot_roc,
)
from nipype_confound.plotting.style import MOST_POINTS, MOST_ROWS, row_label, rows_height
from nipype_confound.plotting.svg import FigureSpec, Plot
from nipype_confound.results import Results

_MOST_CONFOUNDS, _MOST_PANELS = 5, 12
_ARROWS = "Any arrow marks a value off the axis."


def comparison_figure(results: Results) -> Iterator[FigureSpec]:
    """Yield the figure of each model's score and paired difference."""
    if results.metrics.empty:
        return
    metric, is_experiment = queries.headline(results), queries.is_bias_experiment(results)
    plots: list[Plot] = [scores.plot_confounding_penalty if is_experiment else scores.plot_scores]
    noun = queries.vocabulary(results).model
    caption = f"Each {noun}'s {(metric if is_experiment else metric.plain).label}, with 95% intervals."
    if results.metrics["difference"].notna().any() and metric.as_sampled:
        plots = [_titled(plots[0], "(a) Score"), _titled(scores.plot_differences, "(b) Paired difference")]
        caption += (
            f" Judge by (b), the difference from {results.baseline} on the same subjects{_after(results)}, "
            "and not by whether the intervals in (a) overlap. Those in (b) are the ones that the verdicts "
            "use, and are wider where several are compared."
        )
    if queries.recommended_strategy(results):
        caption += f" Shading marks the {noun} to report."
    yield FigureSpec("scores", f"{caption} {_ARROWS}", plots, _strategies_height(results))


def sample_figures(results: Results) -> Iterator[FigureSpec]:
    """Yield a figure of the target against each of the main confounds."""
    target = results.cohort.target
    for number, confound, which in _shown_confounds(results):
        plots: list[Plot] = [partial(sample.plot_target_by_confound, confound=confound.name)]
        if queries.is_bias_experiment(results) and queries.fitted_strategies(results):
            plots = [_titled(plots[0], "whole cohort"), *_by_condition(results, plots[0])]
        note = sample.pair_plot(confound, target).note or _dots(results)
        caption = f"How {target.name} varies with {which}. {note}"
        height = rows_height(sample.pair_plot_rows(confound, target))
        yield FigureSpec(f"target_by_confound_{number}", caption, plots, height, columns=3, shared="xy")


def weighting_figures(results: Results) -> Iterator[FigureSpec]:
    """Yield the figures of the instance weights, and of the balance that they bring."""
    tables = results.table_names
    if "balance" in tables:
        n_rows = len(results.balance.drop_duplicates(["confound", "level"]))
        caption = (
            f"How far the target goes with each confound in the {_first_condition(results)}training sets, "
            "before and after weighting. Each tick is one training set, and the marker is their mean. A "
            "level is compared with all other levels, and (r) marks a correlation. Values below the solid "
            "line, at 0.1, are usually called balanced."
        )
        if n_rows > MOST_ROWS:
            caption += f" The {MOST_ROWS} least balanced are shown."
        yield FigureSpec("balance", caption, [sample.plot_balance], rows_height(min(n_rows, MOST_ROWS)))
    if "weights" in tables:
        caption = (
            f"The weights that make the first {_first_condition(results)}training set resemble the "
            f"population. Only strategies that weight their subjects train with them. {_dots(results)}"
        )
        yield FigureSpec("weights", caption, [sample.plot_weights], 2.6)


def _panels(results: Results) -> tuple[list[str], str, int]:
    """The models that get a panel each, a sentence if those are not all, and the number of columns."""
    names = queries.strategies(results)[:_MOST_PANELS]
    first = f" The first {_MOST_PANELS} are shown." if names != queries.strategies(results) else ""
    return names, first, 2 if len(names) == 4 else 3


def prediction_figure(results: Results) -> Iterator[FigureSpec]:
    """Yield the ROC curves, or the predictions against the target."""
    if results.metrics.empty:
        return
    (names, first, columns), after = _panels(results), _after(results)
    if "auc" in set(results.metrics["metric"]):
        caption = (
            f"ROC curves on the test subjects as sampled{after}. They use the pairs of subjects that the AUC "
            "compares. The dashed line is chance."
        )
        yield FigureSpec("roc", caption, [plot_roc], 4)
    if not results.cohort.target.gives_probabilities:
        plots = [partial(_predictions, strategy=name, with_legend=name == names[0]) for name in names]
        caption = f"Predicted against observed{after}. On the line, the two are equal. {_dots(results)}"
        yield FigureSpec("predictions", caption + first, plots, 2.3, columns, shared="xy")


def calibration_figure(results: Results) -> Iterator[FigureSpec]:
    """Yield the mean outcome against the prediction."""
    if results.metrics.empty:
        return
    (names, first, columns), after = _panels(results), _after(results)
    caption = (
        f"Calibration on the test subjects as sampled{after}. Subjects with like predictions are grouped, "
        "and each group's mean outcome is drawn with its 95% interval. On the dashed line, a prediction can "
        "be taken at face value. A model corrected for the population may be off it in a biased sample."
    )
    if len(names) > 1 and not queries.fitted_strategies(results):
        plots = [partial(_calibration, strategy=name, with_legend=name == names[0]) for name in names]
        yield FigureSpec("calibration", caption + first, plots, 2.3, columns, shared="xy")
    else:
        yield FigureSpec("calibration", caption, [plot_calibration], 3.6)


def confusion_figure(results: Results) -> Iterator[FigureSpec]:
    """Yield the confusion matrices, for classes."""
    if "confusion" in results.table_names:
        after = _after(results)
        caption = (
            f"The test subjects of each class, by their predicted class{after}. Darker cells hold more of "
            "their row."
        )
        panels = [partial(plot_confusion, strategy=name) for name in queries.chosen_strategies(results)]
        classes = results.cohort.target.levels
        slanted_names = 0.05 * min(max(map(len, classes)), 18)
        yield FigureSpec(
            "confusion", caption, panels, max(1.7, rows_height(1.5 * len(classes))) + slanted_names
        )


def permutation_figure(results: Results) -> Iterator[FigureSpec]:
    """Yield the figure of the permutation test's null distributions."""
    if "nulls" in results.table_names:
        caption = (
            "The permutation test. Histograms show the scores after shuffling the targets in a way that "
            "keeps their association with the confounds, and diamonds the scores with the true targets. "
            f"Each p is against chance, and uncorrected; the verdicts use the corrected ones. {_ARROWS}"
        )
        plots = _by_condition(results, scores.plot_nulls)
        yield FigureSpec("nulls", caption, plots, _strategies_height(results), shared="xy")


def sensitivity_figure(results: Results) -> Iterator[FigureSpec]:
    """Yield the contours of what a hidden confound would leave of the signal, if there is one."""
    for finding in queries.found(results, "sensitivity"):
        if finding.verdict != "not estimable" or finding.reason == "weak yardstick":
            caption = (
                f"What a hidden confound would leave of the signal of {finding.about}. Each contour is the "
                "part of the predictions' slope on the target that a confound of that strength would leave. "
                "Beyond the thick line none is left. Shares are of the remaining variance."
            )
            yield FigureSpec("sensitivity", caption, [power.plot_sensitivity], 3.4)


def power_figures(results: Results) -> Iterator[FigureSpec]:
    """Yield the figures of confounding power."""
    tables = results.table_names
    for name, caption in (
        (
            "confounding_power",
            "Confounding power, with the intervals that the verdicts use. It is 0 for a variable that a "
            "classifier cannot use, and at most about 2.",
        ),
        ("power_by_pair", "Confounding power for each pair of the largest levels, with 95% intervals."),
    ):
        if name in tables:
            table = queries.judged_power(results) if name == "confounding_power" else results.table(name)
            table = table.head(MOST_ROWS)
            plot = partial(_of_table, power.plot_confounding_power, table)
            yield FigureSpec(name, caption, [plot], rows_height(2 * len(table)))
    if "power_by_distance" in tables:
        caption = "Confounding power of a continuous variable, as the two compared intervals move apart."
        yield FigureSpec("power_by_distance", caption, [power.plot_power_by_distance], 3)
    if "auc_by_bias" in tables:
        caption = "The AUC as the training set grows more biased. The gap between the curves is the harm."
        yield FigureSpec("auc_by_bias", caption, [power.plot_auc_by_bias], 3)


def level_figures(results: Results, of_the_site: bool) -> Iterator[FigureSpec]:
    """Yield the scores by level: of the site, or else of each other confound."""
    if results.metrics.empty:
        return
    strata, metric = results.strata, queries.headline(results).plain.name
    for number, confound, which in _shown_confounds(results):
        if (confound is results.cohort.site) != of_the_site:
            continue
        defined = set(strata["metric"][strata["confound"] == confound.name])
        n_levels = len(binned(confound, results.provenance["options"].get("bins", 2)).levels)
        if n_levels == 2 and "signed_difference_mse" in defined:
            caption = (
                f"Who is predicted worse, by {which}. Each mark is one level's MSE less the other's, with "
                "its 95% interval, among subjects below or above the target's median. A model that leans "
                "on the confound pushes the two marks apart."
            )
            plots = _by_condition(results, partial(scores.plot_signed_differences, confound=confound.name))
            height = _strategies_height(results)
            yield FigureSpec(f"signed_differences_{number}", caption, plots, height, shared="xy")
        elif metric in defined:
            names = queries.chosen_strategies(results)
            caption = (
                f"Scores within each level of {which}{_after(results)}, with 95% intervals. Levels run from "
                f"the best to the worst for {names[-1]}, and n counts their test subjects. Some levels will "
                "look good or bad by chance. The table group/strata.tsv has every strategy."
            )
            height = scores.levels_height(n_levels, len(names))
            plot = partial(scores.plot_scores_by_level, confound=confound.name)
            yield FigureSpec(f"scores_by_level_{number}", caption, [plot], height)


def _shown_confounds(results: Results) -> Iterator[tuple[int, Variable, str]]:
    """Yield the confounds most associated with the target, each with its place from 1 and its name."""
    for confound in queries.ranked_confounds(results)[:_MOST_CONFOUNDS]:
        cut = f" (its {MOST_ROWS} largest levels)" if len(confound.levels) > MOST_ROWS else ""
        yield results.cohort.confounds.index(confound) + 1, confound, confound.name + cut


def _dots(results: Results) -> str:
    thinned = f" Beyond {MOST_POINTS:,}, a random sample and the extremes are drawn."
    return "Each dot is a subject." + (thinned if len(results.cohort) > MOST_POINTS else "")


def _by_condition(results: Results, plot: Plot) -> list[Plot]:
    if not queries.is_bias_experiment(results):
        return [plot]
    return [
        _titled(partial(plot, condition=name), f"{name} training") for name in queries.conditions(results)
    ]


def _titled(plot: Plot, title: str) -> Plot:
    def titled(results: Results, ax: Axes) -> Axes:
        plot(results, ax=ax)
        ax.set_title(title)
        return ax

    return titled


def _predictions(results: Results, strategy: str, with_legend: bool, ax: Axes) -> Axes:
    legend = plot_predictions(results, strategy, ax=ax).get_legend()
    if legend and not with_legend:
        legend.remove()
    return ax


def _calibration(results: Results, strategy: str, with_legend: bool, ax: Axes) -> Axes:
    legend = plot_calibration(results, strategies=[strategy], ax=ax).get_legend()
    if legend and not (with_legend and results.cohort.target.output_levels):
        legend.remove()
    ax.set_title(row_label(strategy))
    return ax


def _of_table(plot: Plot, table: pd.DataFrame, results: Results, ax: Axes) -> Axes:
    return plot(table, ax=ax)


def _after(results: Results) -> str:
    return " after biased training" if queries.is_bias_experiment(results) else ""


def _first_condition(results: Results) -> str:
    return "biased " if queries.is_bias_experiment(results) else ""


def _strategies_height(results: Results) -> float:
    return rows_height(1.45 * len(queries.strategies(results)))


def adaptation_figures(done: Any) -> Iterator[FigureSpec]:
    """Yield the figures of an adaptation's check on the subjects of the new site."""
    if done.curve.empty:
        return
    caption = "Each local subject's prediction, before adapting and after adapting to the others."
    yield FigureSpec("local_predictions", caption, [plot_local_predictions], 3.4)
    caption = (
        "The error against the number of local subjects: the model is adapted to a random few, and tested on "
        "the rest. If the curve still falls at its end, more subjects would help."
    )
    caption += " It is the mean over the sites." if "site" in done.curve else ""
    yield FigureSpec("local_curve", caption, [plot_local_curve], 3.0)
