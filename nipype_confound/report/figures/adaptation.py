"""The figures of an adaptation to a new site. Each takes a `report.adaptation.Adaptation`."""

from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nipype_confound.report.figures import style
from nipype_confound.report.figures.exhibit import Exhibit

_COLOURS = {"unadapted": style.LEVEL_COLOURS[1], "adapted": style.LEVEL_COLOURS[0]}


def about_the_local_subjects(done: Any) -> Iterator[Exhibit]:
    if done.curve.empty:
        return
    caption = "Each local subject's prediction, before adapting and after adapting to the others."
    yield Exhibit("local_predictions", caption, [plot_local_predictions], 3.4)
    caption = (
        "The error against the number of local subjects: the model is adapted to a random few, and tested on "
        "the rest. If the curve still falls at its end, more subjects would help."
    )
    yield Exhibit("local_curve", caption, [plot_local_curve], 3.0)


def plot_local_predictions(done: Any, ax: Axes | None = None) -> Axes:
    ax, table = style.axes(ax), done.predictions
    handles = [
        style.dots(
            ax,
            rows["observed"].to_numpy(),
            rows["predicted"].to_numpy(),
            label=name,
            color=_COLOURS[name],
            marker=marker,
        )
        for (name, rows), marker in zip(table.groupby("model", sort=False), "so", strict=True)
    ]
    ax.axline((table["observed"].mean(),) * 2, slope=1, **style.GUIDE)
    ax.set(xlabel="Observed", ylabel="Predicted")
    return style.legend(ax, handles)


def plot_local_curve(done: Any, ax: Axes | None = None) -> Axes:
    ax, curve = style.axes(ax), done.curve
    handles = [
        *ax.plot(
            curve["n_local"], curve["mae"], "o-", color=_COLOURS["adapted"], markersize=4, label="model"
        ),
        *ax.plot(
            curve["n_local"], curve["local_mean_mae"], "s--", color="0.5", markersize=4, label="local mean"
        ),
    ]
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Local subjects", ylabel="Mean absolute error", ylim=(0, 1.1 * ax.get_ylim()[1]))
    return style.legend(ax, handles)
