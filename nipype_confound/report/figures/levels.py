"""The scores within each level of a confound, such as each site."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from nipype_confound.methods.evidence.metrics import AUC, MSE, Metric
from nipype_confound.methods.sample.cohort import Variable
from nipype_confound.methods.sample.encoding import binned
from nipype_confound.report import reading
from nipype_confound.report.figures import forest, style
from nipype_confound.report.figures.forest import axis_label
from nipype_confound.report.palette import looks
from nipype_confound.results import ResultData


def plot_scores_by_level(
    results: ResultData,
    confound: str | None = None,
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The plain score within each level of a confound, with its interval, its subjects and chance.

    `strategies` defaults to the baseline and the recommended one. The last of them sorts the levels.
    """
    variable = binned(reading.confound_named(results, confound), results.provenance["options"].get("bins", 2))
    metric, names = reading.headline(results).plain, reading.chosen_strategies(results, strategies)
    table = reading.rows_of(results, "strata", condition, metric=metric.name, confound=variable.name)
    table = table[table["target_range"].isna()].set_index("level")
    tested = _tested(results, variable, names[0], condition)
    levels = [variable.levels[code] for code in style.largest_levels(variable)]
    shown = {name: table[table["strategy"] == name].reindex(levels)[forest.ENDS] for name in names}
    levels = list((-metric.direction * shown[names[-1]]["value"]).sort_values(kind="stable").index)
    sizes = tested.groupby("level")["row"].nunique().reindex(levels, fill_value=0)
    levels = [level for level in levels if sizes[level]]
    ax, styles = style.axes(ax, height(len(levels), len(names)) + 0.5), looks(reading.strategies(results))
    handles: list[Artist] = []
    for index, name in enumerate(names):
        rows, (colour, marker) = shown[name].loc[levels], styles[name]
        places = np.arange(len(levels)) + 0.7 * ((index + 0.5) / len(names) - 0.5)
        ax.hlines(places, rows["low"], rows["high"], color=colour, linewidth=1)
        handles += ax.plot(rows["value"], places, marker, color=colour, ms=4, label=style.row_name(name))
    handles += _chance(ax, metric, tested, levels)
    for place in np.flatnonzero(shown[names[-1]].loc[levels, "value"].isna()).tolist():
        ax.text(0.02, place, "not defined", transform=ax.get_yaxis_transform(), va="center", size=style.SMALL)
    between = np.arange(1, len(levels)) - 0.5
    ax.hlines(between, 0, 1, transform=ax.get_yaxis_transform(), color="0.9", linewidth=0.5, zorder=-1)
    style.label_rows(ax, [f"{style.literal(level, 18)} (n = {sizes[level]:,})" for level in levels])
    ax.set(xlabel=axis_label(results, metric), ylabel=style.axis_name(variable.name))
    return style.legend(ax, handles)


def height(n_levels: int, n_strategies: int) -> float:
    """In inches."""
    return style.height_of(min(n_levels, style.MOST_ROWS) * max(0.55 * n_strategies, 1))


def _tested(results: ResultData, variable: Variable, strategy: str, condition: str | None) -> pd.DataFrame:
    table = reading.scored_predictions(results, condition, strategy=strategy)
    rows = reading.positions(results, table)
    levels = np.array(variable.levels, object)[variable.codes[rows]]
    return pd.DataFrame({"row": rows, "level": levels, "observed": table["observed"].to_numpy()})


def _chance(ax: Axes, metric: Metric, tested: pd.DataFrame, levels: list[str]) -> list[Artist]:
    """For an error, chance differs by level: it is that of giving everyone the test subjects' mean."""
    if metric is AUC:
        return [ax.axvline(0.5, label="chance", **style.CHANCE)]
    if metric is not MSE:
        return []
    errors = ((tested["observed"] - tested["observed"].mean()) ** 2).groupby(tested["level"]).mean()[levels]
    ax.set_xlim(0, max(ax.get_xlim()[1], 1.05 * errors.max()))
    look: dict[str, Any] = {"color": "0.6", "markersize": 11, "markeredgewidth": 1.5, "zorder": 0}
    return [*ax.plot(errors.to_numpy(), np.arange(len(levels)), "|", label="predicting the mean", **look)]
