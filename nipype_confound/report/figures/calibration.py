"""Whether predictions can be taken at face value: what was observed among subjects predicted alike."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.special import ndtri, stdtrit

from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.targets import kind_of
from nipype_confound.report import reading
from nipype_confound.report.figures import forest, style
from nipype_confound.report.palette import looks
from nipype_confound.results import ResultData

_MOST_BINS = 10


def plot_calibration(
    results: ResultData,
    *,
    strategies: Sequence[str] | None = None,
    condition: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean outcome against the mean prediction, in up to ten groups of like predictions, as sampled.

    `strategies` defaults to the baseline and the recommended one. Several classes have a line each, against
    the rest, and then the default is the recommended strategy alone.
    """
    target, names = kind_of(results.cohort), reading.chosen_strategies(results, strategies)
    if target.output_levels and strategies is None:
        names = names[-1:]
    ax, styles, by_level = style.axes(ax, 4.5), looks(reading.strategies(results)), style.level_styles()
    handles: list[Artist] = []
    reached: list[float] = []
    for name, (column, level) in product(names, enumerate(target.output_levels or [""])):
        table = reading.scored_predictions(results, condition, strategy=name)
        predicted = target.predictions_in(table).reshape(len(table), -1)[:, column]
        observed = table["observed"].to_numpy(float)
        units = results.cohort.units[reading.positions(results, table)]
        bins = binned_outcomes(
            predicted, (observed == column) * 1.0 if level else observed, units, target.gives_probabilities
        )
        reached += bins.to_numpy().ravel().tolist()
        look: dict[str, Any] = (
            next(by_level) if level else {"color": styles[name][0], "marker": styles[name][1]}
        )
        label = ": ".join(filter(None, [name * (len(names) > 1 or not level), level]))
        ax.vlines(bins["predicted"], bins["low"], bins["high"], color=look["color"], linewidth=0.8)
        look |= {"markersize": 4, "linewidth": 1, "label": style.row_name(label)}
        handles += ax.plot(bins["predicted"], bins["observed"], **look)
    forest.fit_axis(ax, (np.nanmin(reached), np.nanmax(reached)))
    ends = ax.get_xlim()
    handles.append(ax.axline((ends[0], ends[0]), slope=1, label="ideal", **style.CHANCE))
    what = style.axis_name(target.name)
    labels = f"Mean predicted {what}", f"Mean observed {what}"
    if target.gives_probabilities:
        which = f"{what} {style.axis_name(target.contrast[0])}" if target.has_two_classes else "the class"
        labels = "Mean predicted probability", f"Share with {which}"
    ax.set(xlim=ends, ylim=ends, xlabel=labels[0], ylabel=labels[1])
    return style.legend(ax, handles)


def binned_outcomes(predicted: Array, observed: Array, units: Array, is_share: bool) -> pd.DataFrame:
    """Each group's mean ``predicted`` and ``observed``, with the latter's Wilson or t interval.

    The intervals count a family, or a subject who was tested several times, once. Ties stay in one group.
    """
    n_bins = int(np.clip(round(len(np.unique(units)) ** 0.5 / 4), 2, _MOST_BINS))
    codes = np.searchsorted(np.quantile(predicted, np.arange(1, n_bins) / n_bins), predicted)
    groups = pd.DataFrame({"predicted": predicted, "observed": observed, "unit": units}).groupby(codes)
    bins, n = groups[["predicted", "observed"]].mean(), groups["unit"].nunique()
    centre = bins["observed"]
    if is_share:
        added = ndtri(0.975) ** 2 / n
        margin = np.sqrt(added * (centre * (1 - centre) + added / 4)) / (1 + added)
        centre = (centre + added / 2) / (1 + added)
    else:
        margin = stdtrit(n - 1, 0.975) * groups["observed"].std() / np.sqrt(n)
    return bins.assign(low=centre - margin, high=centre + margin)
