"""Every metric, declared once.

A formula takes a view of some predictions, such as `errors.Errors` or `decisions.Decisions`, and gives a
value for each of its rows. A row is a shuffle of the targets or a bootstrap draw of the weights, so
estimates, null distributions and intervals all come from the same code. A metric's population form is the
same formula on a view of the population. NaN marks a score that is undefined, such as an empty cell's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nipype_confound.methods.evidence import intervals
from nipype_confound.methods.evidence.averages import mean_of_defined, ratio
from nipype_confound.methods.evidence.ranking import auc, correlation
from nipype_confound.methods.sample.cohort import Array

HIGHER, LOWER, NEITHER = 1, -1, 0


class Key(NamedTuple):
    """A metric and the stratum that it describes; None stands for all subjects."""

    metric: str
    confound: str | None = None
    level: str | None = None
    target_range: str | None = None


Scores = dict[Key, Array]


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    label: str
    direction: int
    """Which values are better: HIGHER, LOWER or NEITHER."""
    formula: Callable[[Any], Array]
    shape: intervals.Shape | None
    """How its interval lies about it. A count has none."""
    units: str = ""
    """With ``{}`` for the target's name."""
    has_population_form: bool = False
    is_of_pairs: bool = False
    """Whether it is a mean over pairs of subjects."""
    ideal: float | None = None
    """The best value of a metric that can be too high as well as too low."""
    as_sampled: "Metric | None" = None
    """For a population form, the metric that it is the form of."""

    @cached_property
    def in_population(self) -> "Metric":
        name, label = f"population_{self.name}", f"population {self.label}"
        return replace(self, name=name, label=label, has_population_form=False, as_sampled=self)

    @property
    def plain(self) -> "Metric":
        return self.as_sampled or self

    def merit(self, values: Array) -> Array:
        """The values on a scale where higher is better."""
        return self.direction * values if self.ideal is None else -np.abs(values - self.ideal)


def _of_errors(name: str, label: str, formula: Callable[[Any], Array], units: str) -> Metric:
    return Metric(name, label, LOWER, formula, intervals.positive, units, has_population_form=True)


def _of_decisions(name: str, label: str, formula: Callable[[Any], Array], direction: int = HIGHER) -> Metric:
    return Metric(name, label, direction, formula, intervals.share, has_population_form=True)


def _macro_auc(decisions: Any) -> Array:
    """The mean over the classes that these subjects allow, each against the rest."""
    areas = [auc(each.is_member, each.ranked, decisions.weights, each.blocks) for each in decisions.contests]
    return mean_of_defined(np.array(areas))


MSE = _of_errors("mse", "MSE", lambda errors: errors.mean_square, "{}²")
MAE = _of_errors("mae", "MAE", lambda errors: errors.mean_size, "{}")
RMSE = _of_errors("rmse", "RMSE", lambda errors: np.sqrt(errors.mean_square), "{}")
R2 = Metric(
    "r2",
    "R²",
    HIGHER,
    lambda errors: 1 - ratio(errors.mean_square, errors.target_variance),
    intervals.below_one,
    has_population_form=True,
)
R = Metric(
    "r", "r", HIGHER, lambda e: correlation(e.observed, e.ranked, e.weights, e.blocks), intervals.fisher
)

# Rao Eq. 37-38, 40 and 39.
BALANCED_MSE = Metric("balanced_mse", "balanced MSE", LOWER, lambda c: c.balanced, intervals.positive, "{}²")
DIFFERENCE_MSE = Metric("difference_mse", "difference MSE", NEITHER, lambda c: c.gap, intervals.size, "{}²")
SIGNED_DIFFERENCE_MSE = Metric(
    "signed_difference_mse", "signed difference MSE", NEITHER, lambda c: c.signed_gaps, intervals.plain, "{}²"
)
COUNT = Metric("n", "n", NEITHER, lambda cells: cells.counts, None)

AUC = replace(_of_decisions("auc", "AUC", _macro_auc), is_of_pairs=True)
BALANCED_ACCURACY = _of_decisions("balanced_accuracy", "balanced accuracy", lambda d: d.recalls.mean(axis=0))
SENSITIVITY = _of_decisions("sensitivity", "sensitivity", lambda decisions: decisions.recalls[1])
SPECIFICITY = _of_decisions("specificity", "specificity", lambda decisions: decisions.recalls[0])
BRIER = _of_decisions("brier", "Brier score", lambda decisions: decisions.brier, LOWER)
SHARE_OF_ERRORS = Metric("share_of_errors", "share of errors", NEITHER, lambda d: d.blame, intervals.share)
CALIBRATION_SLOPE = Metric(
    "calibration_slope",
    "calibration slope",
    NEITHER,
    lambda d: np.mean([each.slope for each in d.calibrations], axis=0),
    intervals.plain,
    ideal=1,
)
CALIBRATION_INTERCEPT = Metric(
    "calibration_intercept",
    "calibration intercept",
    NEITHER,
    lambda d: d.calibrations[0].intercept,
    intervals.plain,
    "log odds",
    ideal=0,
)
MEAN_ERROR = Metric("mean_error", "mean error", NEITHER, lambda line: line.mean_error, intervals.plain, "{}")

_DECLARED = [value for value in list(globals().values()) if isinstance(value, Metric)]
METRICS = {
    metric.name: metric
    for metric in (*_DECLARED, *(metric.in_population for metric in _DECLARED if metric.has_population_form))
}
