"""The figure of calibration: what was observed among subjects with like predictions."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.special import stdtrit

from nipype_confound.methods.evidence import intervals
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.targets import kind_of
from nipype_confound.report import reading
from nipype_confound.report.figures import style
from nipype_confound.report.figures.exhibit import Exhibit
from nipype_confound.results import ResultData

_MOST_BINS, _FEWEST_IN_A_BIN, _MOST_PANELS = 10, 20, 12


def about_calibration(results: ResultData) -> Iterator[Exhibit]:
    if not results.is_outside or len(results.cohort) < 2 * _FEWEST_IN_A_BIN:
        return
    names = reading.strategies(results)
    caption = (
        "Calibration: subjects are put in groups of equal size by their prediction, and each group's mean "
        "target is shown with a 95% interval that takes them as independent. A calibrated model lies on "
        "the line."
    ) + f" The first {_MOST_PANELS} models are shown." * (len(names) > _MOST_PANELS)
    plots = [partial(plot_calibration, strategy=name) for name in names[:_MOST_PANELS]]
    yield Exhibit("calibration", caption, plots, 2.7, 2 if len(names) == 4 else 3, shared="xy")


def plot_calibration(results: ResultData, strategy: str, *, ax: Axes | None = None) -> Axes:
    """For several classes, each has its own curve."""
    rows = reading.rows_of(results, "predictions", strategy=strategy).drop_duplicates("participant_id")
    target, ax = kind_of(results.cohort), style.axes(ax)
    observed = target.columns(rows["observed"].to_numpy())
    predicted, handles = target.predictions_in(rows).reshape(len(rows), -1), []
    for code, look in zip(range(observed.shape[1]), style.level_styles(), strict=False):
        x, y, low, high = _binned(predicted[:, code], observed[:, code], target.gives_probabilities)
        label = style.axis_name(target.output_levels[code]) if target.output_levels else ""
        ax.vlines(x, low, high, color=look["color"], linewidth=0.8)
        handles += ax.plot(x, y, **look, linewidth=1, label=label)
    ax.axline((float(np.mean(observed)),) * 2, slope=1, **style.GUIDE)
    if target.gives_probabilities:
        ax.set(xlabel="Predicted probability", ylabel="Observed share", xlim=(0, 1), ylim=(-0.02, 1.02))
    else:
        ax.set(xlabel="Mean prediction", ylabel=f"Mean {style.axis_name(target.name)}")
    ax.set_title(style.literal(strategy, 28))
    if target.output_levels and strategy == reading.strategies(results)[0]:
        ax.legend(
            handles, [str(h.get_label()) for h in handles], frameon=False, fontsize="small", loc="upper left"
        )
    return ax


def _binned(predicted: Array, observed: Array, are_shares: bool) -> Array:
    """(4, bins): the mean prediction, the mean target and the ends of its interval. Ties stay together."""
    n_bins = int(np.clip(len(predicted) // _FEWEST_IN_A_BIN, 1, _MOST_BINS))
    codes, points = np.searchsorted(np.quantile(predicted, np.arange(1, n_bins) / n_bins), predicted), []
    for code in np.unique(codes):
        values = observed[codes == code]
        centre, n = values.mean(), len(values)
        margin = stdtrit(max(n - 1, 1), 1 - intervals.LEVEL / 2) * values.std() / np.sqrt(max(n - 1, 1))
        ends = intervals.plain(centre, margin)
        if are_shares:
            ends = intervals.share(centre, margin) if margin else intervals.all_or_none(centre, n)
        points.append((predicted[codes == code].mean(), centre, *ends))
    return np.array(points).T
