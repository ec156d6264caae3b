"""Figures for confounding power and the bias-aware cost. Each takes a table, and axes if you have them."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# Okabe and Ito's colours. Markers differ too, so that a figure survives printing in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvP"
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
_POWER_LABEL = "Confounding power (95% interval)"


def plot_confounding_power(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each row of ``confounding_power`` or ``power_by_pair``, with its interval, from the top down."""
    ax = _axes(ax, height=1 + 0.5 * max(len(table), 2))
    positions = np.arange(len(table))
    ax.hlines(positions, table["cp_low"], table["cp_high"], color=_COLOURS[0])
    ax.plot(table["cp"], positions, "o", color=_COLOURS[0])
    ax.axvline(0, **_GUIDE)
    labels = [f"{row.confound}\n{row.first} vs {row.second}" for row in table.itertuples()]
    ax.set_yticks(positions, [_literal(label) for label in labels])
    ax.set(xlabel=_POWER_LABEL, ylim=(max(len(table), 1) - 0.5, -0.5))
    return ax


def plot_power_by_distance(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Power against the gap between two intervals. Several confounds share an axis of interval widths."""
    ax, names = _axes(ax), table["confound"].unique()
    handles = []
    for name, style in zip(names, _styles(), strict=False):
        rows = table[table["confound"] == name]
        width = rows["width"].iloc[0]
        distance = rows["distance"] / (1 if len(names) == 1 else width)
        ax.fill_between(distance, rows["cp_low"], rows["cp_high"], color=style["color"], alpha=0.15, lw=0)
        handles += ax.plot(distance, rows["cp"], label=f"{name} (width {width:g})", **style)
    ax.axhline(0, **_GUIDE)
    unit = "" if len(names) == 1 else ", in widths"
    ax.set(xlabel=f"Distance between the two intervals{unit}", ylabel=_POWER_LABEL)
    return _legend(ax, handles)


def plot_auc_by_bias(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The AUC where the training bias holds and where it is reversed, as that bias grows."""
    ax, handles = _axes(ax), []
    for name, style in zip(table["confound"].unique(), _styles(), strict=False):
        rows = table[table["confound"] == name]
        handles += ax.plot(rows["bias"], rows["auc_same_bias"], label=name, **style)
        ax.plot(rows["bias"], rows["auc_reversed_bias"], "--", markerfacecolor="white", **style)
    handles.append(Line2D([], [], color="0.3", label="validated with the same bias"))
    handles.append(Line2D([], [], color="0.3", linestyle="--", label="with the bias reversed"))
    ax.axhline(0.5, **_GUIDE)
    ax.set(xlabel="Correlation of class and confound in training", ylabel="AUC", ylim=(-0.03, 1.03))
    return _legend(ax, handles)


def plot_cost_sweep(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Against k, the AUC and the under-represented cells' share of the errors (Ferrari's Figure 5).

    Where the table holds several conditions, the first is drawn: ``biased``, in a bias experiment.
    """
    ax, handles = _axes(ax), []
    table = table[table["condition"] == table["condition"].iloc[0]]
    swept, weighted = table[table["method"] == "bias-aware"], table[table["method"] == "weighted"]
    measures = {"error_share": "under-represented cells' share of errors", "auc": "AUC"}
    for (column, label), style in zip(measures.items(), _styles(), strict=False):
        handles += ax.plot(swept["cost_factor"], swept[column], label=label, **style)
        for value in weighted[column]:
            ax.axhline(value, color=style["color"], linestyle="--", linewidth=1)
    if len(weighted):
        handles.append(Line2D([], [], color="0.3", linestyle="--", label="instance weighting instead"))
    fair = table["subject_share"].mean()
    handles.append(ax.axhline(fair, label="those cells' share of subjects", **_GUIDE))
    ax.set(xscale="log", xlabel="Cost factor k (1 is plain squared loss)", ylim=(0, 1.03))
    ax.set_xticks(swept["cost_factor"], [f"{factor:g}" for factor in swept["cost_factor"]])
    ax.minorticks_off()
    return _legend(ax, handles)


def _axes(ax: Axes | None, height: float = 3.6) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, because it chooses a backend

        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _styles() -> Any:
    pairs = zip(cycle(_COLOURS), cycle(_MARKERS))
    return ({"color": colour, "marker": marker, "markersize": 4} for colour, marker in pairs)


def _legend(ax: Axes, handles: Sequence[Line2D]) -> Axes:
    labels = [_literal(str(handle.get_label())) for handle in handles]
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def _literal(text: str) -> str:
    """Keep matplotlib from reading a user's dollar signs as mathematics."""
    return text.replace("$", r"\$")
