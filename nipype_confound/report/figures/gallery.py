"""Which figures a report has."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd
from matplotlib.axes import Axes

from nipype_confound.methods.sample.cohort import Variable
from nipype_confound.methods.sample.encoding import binned
from nipype_confound.methods.targets import kind_of
from nipype_confound.report import reading
from nipype_confound.report.figures import maps, power, sample, scores
from nipype_confound.report.figures.exhibit import Exhibit, Plot
from nipype_confound.report.figures.predictions import plot_confusion, plot_predictions, plot_roc
from nipype_confound.report.figures.style import MOST_POINTS, MOST_ROWS, height_of
from nipype_confound.results import ResultData

_MOST_CONFOUNDS = 5


def about_the_comparison(results: ResultData) -> Iterator[Exhibit]:
    if results.metrics.empty:
        return
    is_experiment = reading.is_bias_experiment(results)
    plots: list[Plot] = [scores.plot_confounding_penalty if is_experiment else scores.plot_scores]
    caption = "Each strategy's score, with its 95% interval."
    if results.metrics["difference"].notna().any() and reading.headline(results).as_sampled:
        plots.append(scores.plot_differences)
        caption += (
            f" Right: its paired difference from images-only{_after(results)}. Judge by these intervals, and "
            "not by whether those on the left overlap."
        )
    yield Exhibit("scores", caption, plots, _strategies_height(results))


def about_the_sample(results: ResultData) -> Iterator[Exhibit]:
    tables, target = results.table_names, results.cohort.target
    for number, confound, which in _shown_confounds(results):
        plots: list[Plot] = [partial(sample.plot_target_by_confound, confound=confound.name)]
        if reading.is_bias_experiment(results):
            plots = [_titled(plots[0], "whole cohort"), *_by_condition(results, plots[0])]
        note = sample.pairing_of(confound, target).note or _dots(results)
        caption = f"How {target.name} varies with {which}. {note}"
        height = height_of(sample.n_rows_for(confound, target))
        yield Exhibit(f"target_by_confound_{number}", caption, plots, height, columns=3, shared="xy")
    if "balance" in tables:
        n_rows = len(results.balance.drop_duplicates(["confound", "level"]))
        caption = (
            f"Balance of the {_first_condition(results)}training sets: each tick is one of them, and the "
            "marker is their mean. A level is compared with the rest, and the solid line is at 0.1."
        ) + f" The {MOST_ROWS} least balanced are shown." * (n_rows > MOST_ROWS)
        yield Exhibit("balance", caption, [sample.plot_balance], height_of(min(n_rows, MOST_ROWS)))
    if "weights" in tables:
        caption = (
            f"The weights that make the first {_first_condition(results)}training set resemble the "
            f"population. Only the weighted strategy trains with them. {_dots(results)}"
        )
        yield Exhibit("weights", caption, [sample.plot_weights], 2.8)


def about_the_predictions(results: ResultData) -> Iterator[Exhibit]:
    if results.metrics.empty:
        return
    names, after = reading.strategies(results), _after(results)
    if "auc" in set(results.metrics["metric"]):
        yield Exhibit(
            "roc",
            f"ROC curves on the test subjects as sampled{after}, over the pairs that the AUC compares.",
            [plot_roc],
            4.2,
        )
    columns = 4 if len(names) in (4, 7, 8) else min(len(names), 3)
    if "confusion" in results.table_names:
        caption = (
            f"The test subjects of each class by what they were called{after}, shaded by their share of it."
        )
        panels = [partial(plot_confusion, strategy=name) for name in names]
        yield Exhibit("confusion", caption, panels, 2.7, columns, shared="y")
    if not kind_of(results.cohort).gives_probabilities:
        plots = [
            partial(_predictions, strategy=name, with_legend=index == columns - 1)
            for index, name in enumerate(names)
        ]
        caption = f"Predicted against observed{after}. On the line, the two are equal. {_dots(results)}"
        yield Exhibit("predictions", caption, plots, 2.7, columns, shared="xy")
    yield from _by_stratum(results)


def about_chance(results: ResultData) -> Iterator[Exhibit]:
    if "nulls" in results.table_names:
        caption = (
            "Scores after shuffling the targets in a way that keeps their association with the confounds "
            "(histograms), and with the true targets (diamonds). These p-values are uncorrected."
        )
        plots = _by_condition(results, scores.plot_nulls)
        yield Exhibit("nulls", caption, plots, _strategies_height(results), shared="xy")


def about_the_maps(results: ResultData) -> Iterator[Exhibit]:
    """File names number the blocks and the classes, where there are several, since users name those."""
    mapped = {kind: reading.mapped_strategies(results, kind) for kind in maps.KINDS}
    if not mapped["pattern"] or results.space is None:
        return
    parts, levels = results.space.parts(), results.cohort.target.output_levels
    shown = "Patterns (left) and weights (right)" if mapped["weight"] else "Patterns"
    curved = " A squared-exponential kernel has no weight map; the patterns still hold."
    for condition, (place, block), (code, level) in product(
        reading.conditions(results), enumerate(parts, 1), enumerate(levels or [None])
    ):
        suffix = f"_block_{place}" * (len(parts) > 1) + f"_class_{code}" * bool(levels)
        which = f"Block '{block}'. " * (len(parts) > 1) + f"{level} against the rest. " * bool(levels)
        after = f", after {condition} training" * (condition != "observed")
        for name in parts[block].views:
            view, chosen = maps.VIEWS[name], {"condition": condition, "block": block, "level": level}
            plots = [
                partial(view.plot, kind=k, strategies=names, **chosen) for k, names in mapped.items() if names
            ]
            caption = f"{which}{shown}, averaged over the splits{after}. {view.note}"
            caption += curved * (mapped["weight"] != mapped["pattern"])
            height = view.height(len(mapped["pattern"]), len(parts[block].labels))
            yield Exhibit(f"{name}_{condition}{suffix}", caption, plots, height, shared="")


def about_the_power(results: ResultData) -> Iterator[Exhibit]:
    tables = results.table_names
    for name, caption in (
        (
            "confounding_power",
            "Confounding power: 0 for a variable that a classifier cannot use, and up to about 2.",
        ),
        ("power_by_pair", "The same for each pair of the largest levels."),
    ):
        if name in tables:
            table = results.table(name).head(MOST_ROWS)
            plot = partial(_of_table, power.plot_confounding_power, table)
            yield Exhibit(name, caption, [plot], height_of(1.5 * len(table)))
    if "power_by_distance" in tables:
        caption = "Confounding power of a continuous variable, as the two compared intervals move apart."
        yield Exhibit("power_by_distance", caption, [power.plot_power_by_distance], 3)
    if "auc_by_bias" in tables:
        caption = "The AUC as the training set grows more biased. The gap between the curves is the harm."
        height = max(3, height_of(len(results.confounding_power)))
        yield Exhibit("auc_by_bias", caption, [power.plot_auc_by_bias], height)


def _by_stratum(results: ResultData) -> Iterator[Exhibit]:
    strata, metric = results.strata, reading.headline(results).plain.name
    for number, confound, which in _shown_confounds(results):
        defined = set(strata["metric"][strata["confound"] == confound.name])
        n_levels = len(binned(confound, results.provenance["options"].get("bins", 2)).levels)
        if n_levels == 2 and "signed_difference_mse" in defined:
            caption = (
                f"Who is predicted worse, by {which}: the difference in MSE on either side of the target's "
                "median, with its 95% interval. Leaning on the confound pushes the two apart."
            )
            plots = _by_condition(results, partial(scores.plot_signed_differences, confound=confound.name))
            height = _strategies_height(results) + 0.2 * (len(plots) - 1)
            yield Exhibit(f"signed_differences_{number}", caption, plots, height, shared="xy")
        elif metric in defined:
            caption = f"Scores by {which}{_after(results)}. Small levels are noisy: see group/strata.tsv."
            height = height_of(max(min(n_levels, MOST_ROWS), 0.7 * len(reading.strategies(results))))
            plot = partial(scores.plot_scores_by_level, confound=confound.name)
            yield Exhibit(f"scores_by_level_{number}", caption, [plot], height)


def _shown_confounds(results: ResultData) -> Iterator[tuple[int, Variable, str]]:
    """Those most associated with the target. File names use their place among the confounds, from 1."""
    for confound in reading.ranked_confounds(results)[:_MOST_CONFOUNDS]:
        cut = f" (its {MOST_ROWS} largest levels)" * (len(confound.levels) > MOST_ROWS)
        yield results.cohort.confounds.index(confound) + 1, confound, confound.name + cut


def _dots(results: ResultData) -> str:
    thinned = f" Beyond {MOST_POINTS:,}, a random sample and the extremes are drawn."
    return "Each dot is a subject." + thinned * (len(results.cohort) > MOST_POINTS)


def _by_condition(results: ResultData, plot: Plot) -> list[Plot]:
    if not reading.is_bias_experiment(results):
        return [plot]
    return [
        _titled(partial(plot, condition=name), f"{name} training") for name in reading.conditions(results)
    ]


def _titled(plot: Plot, title: str) -> Plot:
    def titled(results: ResultData, ax: Axes) -> Axes:
        plot(results, ax=ax)
        ax.set_title(title, pad=20 if ax.get_legend() else 6)
        return ax

    return titled


def _predictions(results: ResultData, strategy: str, with_legend: bool, ax: Axes) -> Axes:
    legend = plot_predictions(results, strategy, ax=ax).get_legend()
    if legend and not with_legend:
        legend.remove()
    return ax


def _of_table(plot: Plot, table: pd.DataFrame, results: ResultData, ax: Axes) -> Axes:
    return plot(table, ax=ax)


def _after(results: ResultData) -> str:
    return " after biased training" * reading.is_bias_experiment(results)


def _first_condition(results: ResultData) -> str:
    return "biased " * reading.is_bias_experiment(results)


def _strategies_height(results: ResultData) -> float:
    return height_of(1.3 * len(reading.strategies(results)))
