"""The metrics of a predicted score: overall, in the population and by stratum (Rao Eq. 35-43).

Arrays are (rows or 1, subjects), where a row is a permutation of the targets or a bootstrap draw.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.evaluation import metrics
from nipype_confound.evaluation.metrics import Key, Scores, Support, TestSet
from nipype_confound.evaluation.population import PopulationErrorModel
from nipype_confound.numerics import mean, mean_of_defined, ratio, sums_by

_OVERALL = (metrics.MSE, metrics.MAE, metrics.R, metrics.RMSE, metrics.R2)
_RANGES = ("low", "high")


class ErrorScoring:
    """The `Scoring` of a continuous target on one test set."""

    def __init__(self, test: TestSet) -> None:
        self._test, self._target = test, test.cohort.target.values.astype(float)
        self._population = PopulationErrorModel.chosen_for(test)

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed = self._target[sources]
        sampled = _Errors(observed, predicted, weights, self._test.folds.codes)
        # The population MSE, and the metrics that follow from it.
        population = self._population and self._population.fit(sources, sampled.errors, weights)
        scores = {}
        for metric in _OVERALL:
            scores[Key(metric.name)] = metric.formula(sampled)
            if population and metric.has_population_form:
                scores[Key(metric.in_population.name)] = metric.formula(population)
        if self._test.folds.are_sites and self._test.folds.varied.any():
            scores[Key(metrics.WITHIN_SITE_R.name)] = metrics.WITHIN_SITE_R.formula(sampled)
        if self._test.with_calibration:
            line = _Calibration(observed, predicted, weights)
            for metric in (metrics.CALIBRATION_SLOPE, metrics.MEAN_ERROR):
                scores[Key(metric.name)] = metric.formula(line)
        return scores

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed, scores = self._target[sources], {}
        ranges = [weights * (observed <= self._test.median), weights * (observed > self._test.median)]
        losses = [part * (predicted - observed) ** 2 for part in ranges]
        for confound in self._test.strata:
            counts, sums = (
                np.array([sums_by(confound.codes, part, len(confound.levels)) for part in parts])
                for parts in (ranges, losses)
            )
            cells = _Cells(counts, ratio(sums, counts))
            for metric in (metrics.BALANCED_MSE, metrics.DIFFERENCE_MSE):
                scores[Key(metric.name, confound.name)] = metric.formula(cells)
            by_cell = {
                metrics.COUNT: metrics.COUNT.formula(cells),
                metrics.MSE: cells.mses,
                metrics.SIGNED_DIFFERENCE_MSE: metrics.SIGNED_DIFFERENCE_MSE.formula(cells),
            }
            by_level = ratio(sums.sum(axis=0), counts.sum(axis=0))
            for code, level in enumerate(confound.levels):
                scores[Key(metrics.MSE.name, confound.name, level)] = by_level[:, code]
                for index, name in enumerate(_RANGES):
                    for metric, values in by_cell.items():
                        scores[Key(metric.name, confound.name, level, name)] = values[index, :, code]
        for metric in (metrics.BALANCED_MSE, metrics.DIFFERENCE_MSE):
            each = [scores[Key(metric.name, confound.name)] for confound in self._test.strata]
            scores[Key(metric.name)] = mean_of_defined(np.array(each))
        return scores

    def by_class(self, predicted: Array, weights: Array) -> Scores:
        return {}

    def confusion(self, predicted: Array) -> Array:
        return np.empty((0, 0), int)

    def support(self) -> Support:
        return Support(
            self._population.supported_share() if self._population else 0.0, leaves_out_the_rest=False
        )


@dataclass(frozen=True, eq=False)
class _Errors:
    """What the formulas of `metrics` take for a score."""

    observed: Array
    predicted: Array
    weights: Array
    folds: Array

    @cached_property
    def errors(self) -> Array:
        return self.predicted - self.observed

    @property
    def correlation(self) -> Array:
        level = metrics.without_lean(self.observed, self.predicted, self.folds, for_ranks=False)
        return metrics.correlation(self.observed, level, self.weights, np.zeros_like(self.folds))

    @property
    def within_folds(self) -> Array:
        return metrics.correlation(self.observed, self.predicted, self.weights, self.folds)

    @cached_property
    def mean_square(self) -> Array:
        return mean(self.errors**2, self.weights)

    @property
    def mean_size(self) -> Array:
        return mean(np.abs(self.errors), self.weights)

    @property
    def target_variance(self) -> Array:
        shifted = self.observed - self.observed[:, :1]
        return mean(shifted**2, self.weights) - mean(shifted, self.weights) ** 2


@dataclass(frozen=True, eq=False)
class _Cells:
    """The size and the MSE of each range of the target at each level, as (range, row, level)."""

    counts: Array
    mses: Array

    @property
    def balanced(self) -> Array:
        return mean_of_defined(mean_of_defined(self.mses, axis=2), self.counts.sum(axis=2))

    @property
    def gap(self) -> Array:
        """The mean distance between two levels. A step between neighbours counts for each pair across it."""
        steps, below = np.diff(np.sort(self.mses), axis=2), np.arange(1, self.mses.shape[2])
        total = np.nansum(steps * below * (self._n_levels - below), axis=2, keepdims=True)
        distance = ratio(total, self._n_levels * (self._n_levels - 1) / 2)[:, :, 0]
        return mean_of_defined(distance, self.counts.sum(axis=2))

    @property
    def signed_gaps(self) -> Array:
        """A level against the mean of the others."""
        others = np.nansum(self.mses, axis=2, keepdims=True) - self.mses
        return self.mses - ratio(others, self._n_levels - 1)

    @cached_property
    def _n_levels(self) -> Array:
        """Those that have subjects."""
        return (~np.isnan(self.mses)).sum(axis=2, keepdims=True)


@dataclass(frozen=True, eq=False)
class _Calibration:
    """The regression of observed on predicted scores."""

    observed: Array
    predicted: Array
    weights: Array

    @property
    def calibrations(self) -> list["_Calibration"]:
        """Classes have one for each probability."""
        return [self]

    @property
    def slope(self) -> Array:
        """NaN for constant predictions."""
        centred = self.predicted - mean(self.predicted, self.weights)[:, None]
        spread = np.where(np.ptp(self.predicted, axis=1) > 0, mean(centred**2, self.weights), np.nan)
        return mean(centred * self.observed, self.weights) / spread

    @property
    def mean_error(self) -> Array:
        return mean(self.predicted - self.observed, self.weights)
