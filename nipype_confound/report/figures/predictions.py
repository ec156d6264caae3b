"""Figures of the test subjects' predictions."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from nipype_confound.errors import InputError
from nipype_confound.methods.evidence.averages import mean_of_defined
from nipype_confound.methods.evidence.metrics import AUC
from nipype_confound.methods.evidence.ranking import Folds, auc, roc
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.targets import kind_of
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.report.palette import looks
from nipype_confound.results import ResultData

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)


def plot_predictions(
    results: ResultData,
    strategy: str | None = None,
    *,
    confound: str | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Predicted against observed, coloured by a confound. A subject tested several times has their mean."""
    strategy = reading.one_of(
        "strategy", strategy or reading.leading_strategy(results), reading.strategies(results)
    )
    table, target = (
        reading.scored_predictions(results, condition, strategy=strategy),
        results.cohort.target,
    )
    if target.output_levels:
        raise InputError(f"{target.name} is {target.noun}, which have no order. Use plot_confusion.")
    means = table["predicted"].groupby(reading.positions(results, table)).mean()
    ax, rows, variable = style.axes(ax), means.index.to_numpy(), reading.confound_named(results, confound)
    colour = looks(reading.strategies(results))[strategy][0]
    handles = style.dots_by_level(ax, target.values[rows], means.to_numpy(), variable, rows, colour)
    ax.plot(*[[target.values[rows].min(), target.values[rows].max()]] * 2, **style.GUIDE)
    ax.set(
        xlabel=f"Observed {style.axis_name(target.name)}", ylabel="Predicted", title=style.row_name(strategy)
    )
    return style.legend(ax, handles) if handles else ax


def plot_confusion(
    results: ResultData, strategy: str | None = None, *, condition: str | None = None, ax: Axes | None = None
) -> Axes:
    """The test subjects of each class, as sampled, by the class that they were called."""
    strategy = reading.one_of(
        "strategy", strategy or reading.leading_strategy(results), reading.strategies(results)
    )
    table, levels = (
        reading.rows_of(results, "confusion", condition, strategy=strategy),
        results.cohort.target.levels,
    )
    shares, counts = (table[column].to_numpy().reshape(len(levels), -1) for column in ("share", "n"))
    ax, labels = style.axes(ax), [style.literal(level, 18) for level in levels]
    ax.pcolormesh(*[np.arange(len(levels))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "#fefefe" if shares[row, column] > 0.6 else "#010101"  # a dark page swaps white and black
        ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=style.SMALL)
    style.label_rows(ax, labels)
    style.label_columns(ax, labels)
    ax.set(xlabel="Predicted", ylabel=f"Observed {style.axis_name(results.cohort.target.name)}")
    ax.set_title(style.row_name(strategy))
    return ax


def plot_roc(results: ResultData, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Each strategy's ROC curve on the test subjects as sampled, over the pairs that its AUC compares.

    For several classes it is the mean of each one's curve against the rest.
    """
    if AUC.name not in set(results.metrics["metric"]):
        raise InputError("ROC curves need predictions for test subjects of at least two classes.")
    table, ax = reading.scored_predictions(results, condition), style.axes(ax, 4.5)
    handles: list[Artist] = []
    styles = looks(reading.strategies(results))
    for name, rows in table.groupby("strategy", sort=False):
        test_sets = (
            [part for _, part in rows.groupby("split")] if reading.is_bias_experiment(results) else [rows]
        )
        curves, areas = zip(*(_roc(results, part) for part in test_sets), strict=True)
        curve = np.nanmean(curves, axis=0)
        colour, marker = styles[str(name)]
        look: dict[str, Any] = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.1}
        label = f"{style.literal(name, 22)} (AUC {np.nanmean(areas):.2f})"
        marks = (40 + 8 * len(handles), 100)
        handles += ax.plot(
            np.r_[0, _FALSE_POSITIVE_RATES], np.r_[0, curve], label=label, markevery=marks, **look
        )
    ax.plot([0, 1], [0, 1], **style.CHANCE)
    ax.set(xlabel="1 \N{MINUS SIGN} specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01))
    return style.legend(ax, handles)


def _roc(results: ResultData, table: pd.DataFrame) -> tuple[Array, float]:
    """The sensitivity at each false positive rate, and the AUC."""
    folds = np.unique(table["split"], return_inverse=True)[1]
    by_site = results.provenance["design"] == "leave-one-site-out"
    target, curves, areas = kind_of(results.cohort), [], []
    predicted = target.predictions_in(table).reshape(len(table), -1)
    observed = table["observed"].to_numpy()
    models = Folds(folds, observed, by_site)
    for classes, probability in zip(target.columns(observed).T[:, None], predicted.T[:, None], strict=True):
        scores, blocks = models.comparable(classes, probability)
        curves.append(roc(classes[0], scores[0], blocks, _FALSE_POSITIVE_RATES))
        areas.append(auc(classes, scores, np.ones_like(classes), blocks))
    return mean_of_defined(np.array(curves)), mean_of_defined(np.array(areas))[0]
