"""Figures of what a confound could do: confounding power, a hidden confound, and the bias-aware cost."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from nipype_confound import queries
from nipype_confound.evaluation.sensitivity import hidden_strength, share_left
from nipype_confound.plotting.style import (
    GUIDE,
    LEVEL_COLOURS,
    SMALL,
    label_rows,
    legend_above,
    level_styles,
    prepare_axes,
    row_label,
    rows_height,
)
from nipype_confound.results import Results

_POWER_LABEL = "Confounding power (95% interval)"


def plot_confounding_power(results: Results | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot each candidate's confounding power, with its 95% interval.

    For pairs of levels, pass the table ``power_by_pair``.

    Parameters
    ----------
    results : Results or pandas.DataFrame
        From `run_power` or `run_analysis`, or the table itself.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    table = _table(results, "confounding_power")
    ax = prepare_axes(ax, rows_height(2 * len(table)))
    positions = np.arange(len(table))
    ax.hlines(positions, table["cp_low"], table["cp_high"], color=LEVEL_COLOURS[0])
    ax.plot(table["cp"], positions, "o", color=LEVEL_COLOURS[0])
    ax.axvline(0, **GUIDE)
    label_rows(
        ax, [f"{row_label(r.confound)}\n{row_label(f'{r.first} vs {r.second}')}" for r in table.itertuples()]
    )
    ax.set_xlabel(_POWER_LABEL)
    return ax


def plot_power_by_distance(results: Results | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot a continuous variable's confounding power against the distance between two of its intervals.

    Several variables share one axis, in units of their intervals' widths.

    Parameters
    ----------
    results : Results or pandas.DataFrame
        From `run_power` or `run_analysis`, or the table itself.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    table = _table(results, "power_by_distance")
    ax, names = prepare_axes(ax), table["confound"].unique()
    handles = []
    for name, style in zip(names, level_styles(), strict=False):
        rows = table[table["confound"] == name]
        width = rows["width"].iloc[0]
        distance = rows["distance"] / (1 if len(names) == 1 else width)
        ax.fill_between(distance, rows["cp_low"], rows["cp_high"], color=style["color"], alpha=0.15, lw=0)
        handles += ax.plot(distance, rows["cp"], label=f"{row_label(name)} (width {width:g})", **style)
    ax.axhline(0, **GUIDE)
    unit = "" if len(names) == 1 else ", in widths"
    ax.set(xlabel=f"Distance between the two intervals{unit}", ylabel=_POWER_LABEL)
    return legend_above(ax, handles)


def plot_auc_by_bias(results: Results | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the AUC against the training set's bias, where that bias holds and where it is reversed.

    Parameters
    ----------
    results : Results or pandas.DataFrame
        From `run_power` or `run_analysis`, or the table itself.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    table = _table(results, "auc_by_bias")
    ax, handles = prepare_axes(ax), []
    for name, style in zip(table["confound"].unique(), level_styles(), strict=False):
        rows = table[table["confound"] == name]
        handles += ax.plot(rows["bias"], rows["auc_same_bias"], label=row_label(name), **style)
        ax.plot(rows["bias"], rows["auc_reversed_bias"], "--", markerfacecolor="white", **style)
    handles.append(Line2D([], [], color="0.3", label="tested with the same bias"))
    handles.append(Line2D([], [], color="0.3", linestyle="--", label="with the bias reversed"))
    ax.axhline(0.5, **GUIDE)
    ax.set(xlabel="Correlation of class and confound in training", ylabel="AUC", ylim=(-0.03, 1.03))
    return legend_above(ax, handles)


def plot_sensitivity(results: Results | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the share of a model's signal that hidden confounds of every strength would leave.

    Marks show a hidden confound of one, two and three times the strength of the strongest named one.

    Parameters
    ----------
    results : Results or pandas.DataFrame
        From `run_analysis` or `evaluate`, or the table ``sensitivity``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    References
    ----------
    Cinelli and Hazlett (2020), Journal of the Royal Statistical Society, Series B 82, 39-67.
    """
    strongest, ax = _table(results, "sensitivity").iloc[0], prepare_axes(ax)
    grid = np.meshgrid(*[np.linspace(0, 0.9999, 120)] * 2)
    left = share_left(strongest["partial_r"], *grid)
    contours = ax.contour(*grid, left, [0.25, 0.5, 0.75], colors="0.6", linewidths=0.8)
    ax.clabel(contours, fmt="{:.0%}".format, fontsize=SMALL)
    ax.contour(*grid, left, [0], colors=LEVEL_COLOURS[1], linewidths=2)
    multiples, in_features = np.arange(1, 4), strongest["measured_in"] == "features"
    target_r2, prediction_r2 = float(strongest["target_r2"]), float(strongest["prediction_r2"])
    x, y = hidden_strength(target_r2, prediction_r2, multiples, in_features=in_features)
    is_possible = (multiples == 1) | (x < 0.999)
    label = f"as strong as {row_label(strongest['confound'])}"
    marks = ax.plot(x[is_possible], y[is_possible], "D", color=LEVEL_COLOURS[0], label=label, clip_on=False)
    n_named = 3 if np.hypot(np.diff(x), np.diff(y)).min() > 0.07 else 1  # or the labels would collide
    for multiple, *point in zip(multiples[is_possible][:n_named], x, y, strict=False):
        ax.annotate(f"{multiple}\u00d7", tuple(point), xytext=(4, -11), textcoords="offset points")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set(xlabel="Hidden confound's share of the target", ylabel="Its share of the predictions")
    return legend_above(ax, [Line2D([], [], color=LEVEL_COLOURS[1], lw=2, label="no signal left"), *marks])


def plot_cost_sweep(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the AUC, and the rare cells' share of the errors, against the cost factor (Ferrari's Fig. 5).

    Parameters
    ----------
    table : pandas.DataFrame
        The ``cost_sweep`` table of `BiasAwareNetwork`. Of several conditions, the first is drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax, handles = prepare_axes(ax), []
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
    return legend_above(ax, handles)


def _table(results: Results | pd.DataFrame, name: str) -> pd.DataFrame:
    return results if isinstance(results, pd.DataFrame) else queries.filled_table(results, name)
