"""Figures of the test subjects' predictions."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.report.figures.style import COLOURS
from nipype_confound.results import ResultData

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)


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
    """Each strategy's ROC curve on the test subjects as sampled; in a bias experiment, the splits' mean."""
    if "auc" not in set(results.metrics["metric"]):
        raise InputError("ROC curves need predictions for test subjects of two classes.")
    table, aucs = (
        reading.rows_of(results, "predictions", condition),
        reading.scores(results, "auc", condition),
    )
    ax, apart = style.axes(ax, 4.5), reading.is_bias_experiment(results)
    handles: list[Artist] = []
    for name, rows in table.groupby("strategy", sort=False):
        test_sets = [part for _, part in rows.groupby("split")] if apart else [rows]
        curve = np.mean([_roc(part) for part in test_sets if part["observed"].nunique() == 2], axis=0)
        look: dict[str, Any] = {
            "color": COLOURS[str(name)],
            "marker": style.MARKERS[str(name)],
            "markersize": 4,
        }
        label, marks = f"{name} (AUC {aucs['value'][name]:.2f})", (20 + 4 * len(handles), 50)
        handles += ax.plot(
            np.r_[0, _FALSE_POSITIVE_RATES], np.r_[0, curve], label=label, markevery=marks, **look
        )
    ax.plot([0, 1], [0, 1], **style.GUIDE)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01), aspect="equal")
    return style.legend(ax, handles)


def _roc(rows: pd.DataFrame) -> Array:
    """The sensitivity at each false positive rate. Tied predictions give a sloping segment."""
    ranks = np.unique(-rows["predicted"].to_numpy(), return_inverse=True)[1]
    classes = rows["observed"].to_numpy()
    false, true = (
        np.r_[0, np.bincount(ranks, part).cumsum()] / part.sum() for part in (1 - classes, classes)
    )
    return np.interp(_FALSE_POSITIVE_RATES, false, true)
