"""The metrics of predicted probabilities of classes: overall, in the population and by stratum.

Each probability sets one class against the rest. Two classes have one probability, and several one each.
Arrays are (rows or 1, subjects), where a row is a permutation of the targets or a bootstrap draw.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import expit, logit

from nipype_confound.data.cohort import Array
from nipype_confound.evaluation import metrics
from nipype_confound.evaluation.metrics import Key, Metric, Scores, Support, TestSet
from nipype_confound.evaluation.population import PopulationWeights
from nipype_confound.numerics import mean, ratio, standardised, sums_by

_TOLERANCE = 1e-4
"""Newton's method squares its error, so a last step of this size leaves one of about 1e-8."""


class ClassScoring:
    """The `Scoring` of classes on one test set.

    Parameters
    ----------
    test : TestSet
    scored : sequence of Metric
    call : callable
        From predicted probabilities to the codes of the classes that they call.
    """

    def __init__(self, test: TestSet, scored: Sequence[Metric], call: Callable[[Array], Array]) -> None:
        self._test, self._metrics, self._call = test, scored, call
        self._target, self._levels = test.cohort.target.values.astype(float), test.cohort.target.levels
        self._with_population_form = [metric for metric in scored if metric.has_population_form]
        self._population = PopulationWeights(test)

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed = self._target[sources]
        right, by_class = 1.0 * (self._call(predicted) == observed), self._by_class(observed, predicted)
        sampled = _Decisions(observed, right, weights, by_class, ((1 - right) * weights).sum(axis=1))
        # The population AUC, like each population form, is the same formula with the subjects reweighted.
        population = replace(sampled, weights=weights * self._population.of(observed, predicted, weights))
        scores = {Key(metric.name): metric.formula(sampled) for metric in self._with_population_form}
        for metric in self._with_population_form:
            scores[Key(metric.in_population.name)] = np.clip(metric.formula(population), 0, 1)
        for metric in self._metrics:
            if not metric.has_population_form:
                scores[Key(metric.name)] = metric.formula(sampled)
        return scores

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed, scores = self._target[sources], {}
        right = 1.0 * (self._call(predicted) == observed)
        all_errors = ((1 - right) * weights).sum(axis=1)
        members = [weights * (observed == code) for code in range(len(self._levels))]
        for confound in self._test.strata:
            counts = [sums_by(confound.codes, part, len(confound.levels)) for part in members]
            for code, level in enumerate(confound.levels):
                for name, count in zip(self._levels, counts, strict=True):
                    scores[Key(metrics.COUNT.name, confound.name, level, name)] = count[:, code]
                if (rows := np.flatnonzero(confound.codes == code)).size:
                    by_class = self._by_class(observed[:, rows], predicted[:, rows], rows)
                    within = _Decisions(
                        observed[:, rows], right[:, rows], weights[:, rows], by_class, all_errors
                    )
                    for metric in (*self._with_population_form, metrics.SHARE_OF_ERRORS):
                        scores[Key(metric.name, confound.name, level)] = metric.formula(within)
        return scores

    def by_class(self, predicted: Array, weights: Array) -> Scores:
        observed, levels, scores = self._target[None, self._test.rows], self._levels, {}
        if len(classes := self._by_class(observed, predicted)) < 2:
            return {}
        population = weights * self._population.of(observed, predicted, weights)
        for metric, own in ((metrics.AUC, weights), (metrics.AUC.in_population, population)):
            for level, each in zip(levels, classes, strict=True):
                scores[Key(metric.name, level=level)] = each.auc(own)
            for first, second in combinations(range(len(levels)), 2):
                rows = np.flatnonzero(np.isin(observed[0], (first, second)))
                if len(np.unique(observed[0, rows])) == 2:  # Hand and Till (2001)
                    both = classes[first].auc(own, rows) + classes[second].auc(own, rows)
                    scores[Key(metric.name, None, levels[first], levels[second])] = both / 2
        return {key: np.clip(values, 0, 1) for key, values in scores.items()}

    def confusion(self, predicted: Array) -> Array:
        counts = np.zeros((len(self._levels), len(self._levels)), int)
        np.add.at(counts, (self._test.subjects.target.codes, self._call(predicted[None])[0]), 1)
        return counts

    def support(self) -> Support:
        return self._population.support()

    def _by_class(
        self, observed: Array, predicted: Array, stratum: Array | None = None
    ) -> list["_OneVsRest"]:
        probabilities, by_class = np.moveaxis(np.atleast_3d(predicted), 2, 0), []
        for code, probability in enumerate(probabilities, len(self._levels) - len(probabilities)):
            is_member = 1.0 * (observed == code)
            by_class.append(
                _OneVsRest(
                    is_member, probability, *self._test.folds.comparable(is_member, probability, stratum)
                )
            )
        return by_class


@dataclass(frozen=True, eq=False)
class _OneVsRest:
    """One class against the others. `ranked` is its probability, made comparable within `blocks`."""

    is_member: Array
    probability: Array
    ranked: Array
    blocks: Array

    def auc(self, weights: Array, rows: Array | slice = slice(None)) -> Array:
        return metrics.auc(self.is_member[:, rows], self.ranked[:, rows], weights[:, rows], self.blocks[rows])


@dataclass(frozen=True, eq=False)
class _Decisions:
    """What the formulas of `metrics` take for classes."""

    observed: Array
    right: Array
    weights: Array
    by_class: Sequence[_OneVsRest]
    all_errors: Array
    """The weight of the wrong decisions in the whole test set."""

    @property
    def brier(self) -> Array:
        """Half the sum over all classes, which for two is the usual score."""
        total = sum(mean((c.probability - c.is_member) ** 2, self.weights) for c in self.by_class)
        return np.asarray(total) / min(len(self.by_class), 2)

    @cached_property
    def recalls(self) -> Array:
        """(class, row): the share of each class that is called right."""
        classes = (1.0 * (self.observed == code) for code in range(max(len(self.by_class), 2)))
        return np.array(
            [ratio(mean(self.right * part, self.weights), mean(part, self.weights)) for part in classes]
        )

    @property
    def share_of_errors(self) -> Array:
        return ratio(((1 - self.right) * self.weights).sum(axis=1), self.all_errors)

    @property
    def calibrations(self) -> list["_Calibration"]:
        return [
            _Calibration(c.is_member, logit(np.clip(c.probability, 1e-6, 1 - 1e-6)), self.weights)
            for c in self.by_class
        ]


@dataclass(frozen=True, eq=False)
class _Calibration:
    """The logistic regression of the classes on the predicted log odds.

    Each fit is unweighted, and a draw takes one weighted step from it.
    """

    classes: Array
    log_odds: Array
    weights: Array

    @property
    def slope(self) -> Array:
        """NaN where the classes' predictions do not overlap, since the likelihood then has no maximum."""
        ends = [np.where(self.classes == value, self.log_odds, np.nan) for value in (0, 1)]
        lows, highs = (np.array([end.reduce(part, axis=1) for part in ends]) for end in (np.fmin, np.fmax))
        overlaps = (highs > lows[::-1] + 1e-9).all(axis=0)
        column, coefficients = standardised(self.log_odds), np.zeros((2, len(overlaps)))
        for _ in range(50):
            fitted = expit(coefficients[0, :, None] + coefficients[1, :, None] * column)
            residuals, spread = self.classes - fitted, fitted * (1 - fitted) + 1e-12
            centre = mean(column, spread)
            centred = column - centre[:, None]
            information = np.einsum("bn,bn,bn->b", centred, centred, spread) + 1e-12
            turn = np.einsum("bn,bn->b", centred, residuals) / information
            step = overlaps * np.array([residuals.sum(axis=1) / spread.sum(axis=1) - centre * turn, turn])
            if np.abs(step).max() < _TOLERANCE:
                break
            coefficients += step / np.maximum(np.abs(step).max(axis=0) / 2, 1)
        slope = coefficients[1] + mean(centred * residuals, self.weights) * column.shape[1] / information
        return slope / np.where(overlaps, self.log_odds.std(axis=1), np.nan)

    @property
    def intercept(self) -> Array:
        """With the slope held at 1: the shift in log odds that makes the mean probability right."""
        has_both = np.ptp(self.classes, axis=1) > 0
        shift = np.zeros(len(has_both))
        for _ in range(50):
            fitted = expit(self.log_odds + shift[:, None])
            residuals, information = self.classes - fitted, (fitted * (1 - fitted)).mean(axis=1)
            step = has_both * residuals.mean(axis=1) / information
            if np.abs(step).max() < _TOLERANCE:
                break
            shift += np.clip(step, -1, 1)
        return np.where(has_both, shift + mean(residuals, self.weights) / information, np.nan)
