"""Figures for confounding power and the bias-aware cost."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nipype_confound.plotting.style import (
    GUIDE,
    LEVEL_COLOURS,
    axes,
    height_of,
    label_rows,
    legend,
    level_styles,
    row_name,
)
from nipype_confound.report import reading
from nipype_confound.results import ResultData

_POWER_LABEL = "Confounding power (95% interval)"


def plot_confounding_power(results: ResultData | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each candidate's power with its interval. Pass the table ``power_by_pair`` for pairs of levels."""
    table = _table(results, "confounding_power")
    ax = axes(ax, height_of(2 * len(table)))
    positions = np.arange(len(table))
    ax.hlines(positions, table["cp_low"], table["cp_high"], color=LEVEL_COLOURS[0])
    ax.plot(table["cp"], positions, "o", color=LEVEL_COLOURS[0])
    ax.axvline(0, **GUIDE)
    label_rows(
        ax, [f"{row_name(r.confound)}\n{row_name(f'{r.first} vs {r.second}')}" for r in table.itertuples()]
    )
    ax.set_xlabel(_POWER_LABEL)
    return ax


def plot_power_by_distance(results: ResultData | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Power against the gap between two intervals. Several confounds share an axis of interval widths."""
    table = _table(results, "power_by_distance")
    ax, names = axes(ax), table["confound"].unique()
    handles = []
    for name, style in zip(names, level_styles(), strict=False):
        rows = table[table["confound"] == name]
        width = rows["width"].iloc[0]
        distance = rows["distance"] / (1 if len(names) == 1 else width)
        ax.fill_between(distance, rows["cp_low"], rows["cp_high"], color=style["color"], alpha=0.15, lw=0)
        handles += ax.plot(distance, rows["cp"], label=f"{row_name(name)} (width {width:g})", **style)
    ax.axhline(0, **GUIDE)
    unit = "" if len(names) == 1 else ", in widths"
    ax.set(xlabel=f"Distance between the two intervals{unit}", ylabel=_POWER_LABEL)
    return legend(ax, handles)


def plot_auc_by_bias(results: ResultData | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The AUC where the training bias holds and where it is reversed, as that bias grows."""
    table = _table(results, "auc_by_bias")
    ax, handles = axes(ax), []
    for name, style in zip(table["confound"].unique(), level_styles(), strict=False):
        rows = table[table["confound"] == name]
        handles += ax.plot(rows["bias"], rows["auc_same_bias"], label=row_name(name), **style)
        ax.plot(rows["bias"], rows["auc_reversed_bias"], "--", markerfacecolor="white", **style)
    handles.append(Line2D([], [], color="0.3", label="tested with the same bias"))
    handles.append(Line2D([], [], color="0.3", linestyle="--", label="with the bias reversed"))
    ax.axhline(0.5, **GUIDE)
    ax.set(xlabel="Correlation of class and confound in training", ylabel="AUC", ylim=(-0.03, 1.03))
    return legend(ax, handles)


def plot_cost_sweep(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Against k, the AUC and the under-represented cells' share of the errors (Ferrari's Figure 5).

    Where the table holds several conditions, the first is drawn: ``biased``, in a bias experiment.
    """
    ax, handles = axes(ax), []
    table = table[table["condition"] == table["condition"].iloc[0]]
    swept, weighted = table[table["method"] == "bias-aware"], table[table["method"] == "weighted"]
    measures = {"error_share": "under-represented cells' share of errors", "auc": "AUC"}
    for (column, label), style in zip(measures.items(), level_styles(), strict=False):
        handles += ax.plot(swept["cost_factor"], swept[column], label=label, **style)
        for value in weighted[column]:
            ax.axhline(value, color=style["color"], linestyle="--", linewidth=1)
    if len(weighted):
        handles.append(Line2D([], [], color="0.3", linestyle="--", label="instance weighting instead"))
    fair = table["subject_share"].mean()
    handles.append(ax.axhline(fair, label="those cells' share of subjects", **GUIDE))
    ax.set(xscale="log", xlabel="Cost factor k (1 is plain squared loss)", ylim=(0, 1.03))
    ax.set_xticks(swept["cost_factor"], [f"{factor:g}" for factor in swept["cost_factor"]])
    ax.minorticks_off()
    return legend(ax, handles)


def _table(results: ResultData | pd.DataFrame, name: str) -> pd.DataFrame:
    return results if isinstance(results, pd.DataFrame) else reading.filled_table(results, name)
