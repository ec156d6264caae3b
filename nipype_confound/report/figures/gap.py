"""The brain-age gap against age."""

import numpy as np
from matplotlib.axes import Axes

from nipype_confound.errors import InputError
from nipype_confound.methods.gap_comparison import groups_of
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.report.gap import gap_strategy
from nipype_confound.results import ResultData


def plot_gap(
    results: ResultData, strategy: str | None = None, *, corrected: bool = True, ax: Axes | None = None
) -> Axes:
    """Each test subject's gap against their true value, with a line for each of the largest groups."""
    if (default := gap_strategy(results)) is None:
        raise InputError("These results have no gap. Run the analysis with --gap.")
    strategy = reading.one_of("strategy", strategy or default, reading.strategies(results))
    table, groups = reading.rows_of(results, "predictions", strategy=strategy), groups_of(results.cohort)
    ages, gaps = table["observed"].to_numpy(), table["corrected_gap" if corrected else "gap"].to_numpy()
    members = {"": np.ones(len(table), bool)}
    if groups:
        codes = groups.codes[reading.positions(results, table)]
        members = {level: codes == code for code, level in enumerate(groups.levels) if code in codes}
    ax, handles = style.axes(ax), []
    largest = sorted(members, key=lambda level: -members[level].sum())[: len(style.LEVEL_COLOURS)]
    for level, look in zip(filter(largest.__contains__, members), style.level_styles(), strict=False):
        x, y = ages[members[level]], gaps[members[level]]
        handles.append(style.dots(ax, x, y, label=style.axis_name(level), **look))
        if np.ptp(x) > 0:
            ends = np.array([x.min(), x.max()])
            ax.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color=look["color"], zorder=3)
    ax.axhline(0, **style.GUIDE)
    ax.set(
        xlabel=f"True {style.axis_name(results.cohort.target.name)}",
        ylabel="Predicted less true",
        title="Corrected gap" if corrected else "Gap",
    )
    return style.legend(ax, handles) if groups and corrected else ax
