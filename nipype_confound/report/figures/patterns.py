"""One model's strongest features, with how far each can be trusted."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from nipype_confound.errors import InputError
from nipype_confound.report.figures import style
from nipype_confound.report.figures.map_values import ALPHA, Maps
from nipype_confound.report.figures.maps import MOST_REGIONS, feature_names
from nipype_confound.results import ResultData

_PATTERN, _PARTIAL = "#222222", "#D55E00"


def plot_pattern(
    results: ResultData,
    strategy: str | None = None,
    *,
    condition: str | None = None,
    block: str | None = None,
    level: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The twenty named features or edges with the strongest pattern in one model, by default the leading one.

    Each has its 95% interval, and its partial correlation with the target given the confounds.
    """
    maps = Maps.of(results, "regions", "pattern", [strategy] if strategy else None, condition, block, level)
    if not len(maps.space.names):
        raise InputError("These features have no names. See plot_brain, and the table of peaks.")
    top = maps.strongest(MOST_REGIONS)
    ax, rows = style.axes(ax, style.height_of(len(top))), np.arange(len(top))
    ax.axvline(0, **style.GUIDE)
    low, high, partial, p_fwe = map(maps.beside, ("pattern_low", "pattern_high", "partial_map", "p_fwe_map"))
    if low is not None and high is not None:
        ax.hlines(rows, low[top], high[top], color=_PATTERN, linewidth=1)
    handles: list[Artist] = [
        *ax.plot(maps.values[0, top], rows, "o", color=_PATTERN, markersize=4, label="pattern")
    ]
    if partial is not None:
        is_found = np.zeros(len(top), bool) if p_fwe is None else p_fwe[top] <= ALPHA
        others = "partial" if p_fwe is None else f"partial, p > {ALPHA}"
        for chosen, face, label in (
            (is_found, _PARTIAL, f"partial, p ≤ {ALPHA}"),
            (~is_found, "none", others),
        ):
            if chosen.any():
                look = {"color": _PARTIAL, "markerfacecolor": face, "markersize": 4, "label": label}
                handles += ax.plot(partial[top][chosen], rows[chosen], "D", **look)  # type: ignore[arg-type]
    style.label_rows(ax, feature_names(maps.space, top))
    ax.set_xlabel("Correlation")
    return style.legend(ax, handles)
