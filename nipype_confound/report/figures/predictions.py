"""Figures of the test subjects' predictions."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from nipype_confound.errors import InputError
from nipype_confound.methods.evidence.metrics import AUC
from nipype_confound.methods.evidence.ranking import Folds, auc, roc
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.report.figures.style import COLOURS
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
        reading.rows_of(results, "predictions", condition, strategy=strategy),
        results.cohort.target,
    )
    means = table["predicted"].groupby(reading.positions(results, table)).mean()
    ax, rows, variable = style.axes(ax), means.index.to_numpy(), reading.confound_named(results, confound)
    handles = style.dots_by_level(
        ax, target.values[rows], means.to_numpy(), variable, rows, COLOURS[strategy]
    )
    ax.plot(*[[target.values[rows].min(), target.values[rows].max()]] * 2, **style.GUIDE)
    ax.set(xlabel=f"Observed {style.axis_name(target.name)}", ylabel="Predicted", title=strategy)
    return style.legend(ax, handles) if handles else ax


def plot_roc(results: ResultData, *, condition: str | None = None, ax: Axes | None = None) -> Axes:
    """Each strategy's ROC curve on the test subjects as sampled, over the pairs that its AUC compares."""
    if AUC.name not in set(results.metrics["metric"]):
        raise InputError("ROC curves need predictions for test subjects of two classes.")
    table, ax = reading.rows_of(results, "predictions", condition), style.axes(ax, 4.5)
    handles: list[Artist] = []
    for name, rows in table.groupby("strategy", sort=False):
        test_sets = (
            [part for _, part in rows.groupby("split")] if reading.is_bias_experiment(results) else [rows]
        )
        curves, areas = zip(*(_roc(results, part) for part in test_sets), strict=True)
        curve = np.nanmean(curves, axis=0)
        look: dict[str, Any] = {
            "color": COLOURS[str(name)],
            "marker": style.MARKERS[str(name)],
            "markersize": 4,
        }
        label, marks = f"{name} (AUC {np.nanmean(areas):.2f})", (40 + 8 * len(handles), 100)
        handles += ax.plot(
            np.r_[0, _FALSE_POSITIVE_RATES], np.r_[0, curve], label=label, markevery=marks, **look
        )
    ax.plot([0, 1], [0, 1], **style.GUIDE)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    return style.legend(ax, handles)


def _roc(results: ResultData, table: pd.DataFrame) -> tuple[Array, float]:
    """The sensitivity at each false positive rate, and the AUC."""
    folds = np.unique(table["split"], return_inverse=True)[1]
    by_site = results.provenance["design"] == "leave-one-site-out"
    classes, predicted = (table[column].to_numpy(float)[None] for column in ("observed", "predicted"))
    scores, blocks = Folds(folds, classes[0], by_site).comparable(classes, predicted)
    area = auc(classes, scores, np.ones_like(classes), blocks)[0]
    return roc(classes[0], scores[0], blocks, _FALSE_POSITIVE_RATES), area
