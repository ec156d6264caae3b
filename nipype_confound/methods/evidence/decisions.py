"""The scores of predicted probabilities of classes: overall, by stratum and in the population.

Each probability is a contest of one class against the rest. Two classes make one, and several one each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.averages import mean, ratio, sums_by
from nipype_confound.methods.evidence.calibration import Calibration
from nipype_confound.methods.evidence.class_weights import ClassWeights
from nipype_confound.methods.evidence.metrics import Key, Metric, Scores
from nipype_confound.methods.evidence.scoring import Support, TestSet
from nipype_confound.methods.sample.cohort import Array


@dataclass(frozen=True, eq=False)
class Contest:
    is_member: Array
    probability: Array
    ranked: Array
    blocks: Array


@dataclass(frozen=True, eq=False)
class Decisions:
    """What the formulas of `metrics` take for classes."""

    observed: Array
    right: Array
    weights: Array
    contests: Sequence[Contest]
    all_errors: Array
    """The weight of the wrong decisions in the whole test set."""

    @property
    def brier(self) -> Array:
        """Half the sum over all classes, which for two is the usual score."""
        total = sum(mean((c.probability - c.is_member) ** 2, self.weights) for c in self.contests)
        return np.asarray(total) / min(len(self.contests), 2)

    @cached_property
    def recalls(self) -> Array:
        """(class, row): the share of each class that is called right."""
        classes = (1.0 * (self.observed == code) for code in range(max(len(self.contests), 2)))
        return np.array(
            [ratio(mean(self.right * part, self.weights), mean(part, self.weights)) for part in classes]
        )

    @property
    def blame(self) -> Array:
        return ratio(((1 - self.right) * self.weights).sum(axis=1), self.all_errors)

    @property
    def calibrations(self) -> list[Calibration]:
        return [
            Calibration(c.is_member, logit(np.clip(c.probability, 1e-6, 1 - 1e-6)), self.weights)
            for c in self.contests
        ]


class ClassScoring:
    """`call` gives the codes of the classes that some predictions call."""

    def __init__(self, test: TestSet, scored: Sequence[Metric], call: Callable[[Array], Array]) -> None:
        self._test, self._metrics, self._call = test, scored, call
        self._target, self._levels = test.cohort.target.values.astype(float), test.cohort.target.levels
        self._by_level = [metric for metric in scored if metric.has_population_form]
        self._towards_population = ClassWeights(test.subjects)

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed = self._target[sources]
        right, contests = 1.0 * (self._call(predicted) == observed), self._contests(observed, predicted)
        sampled = Decisions(observed, right, weights, contests, ((1 - right) * weights).sum(axis=1))
        population = replace(sampled, weights=weights * self._towards_population.of(observed, weights))
        views = [(metric, sampled) for metric in self._by_level]
        views += [(metric.in_population, population) for metric in self._by_level]
        views += [(metric, sampled) for metric in self._metrics if metric not in self._by_level]
        return {Key(metric.name): metric.formula(view) for metric, view in views}

    def by_stratum(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        observed, scores = self._target[sources], {}
        right = 1.0 * (self._call(predicted) == observed)
        all_errors = ((1 - right) * weights).sum(axis=1)
        by_class = [weights * (observed == code) for code in range(len(self._levels))]
        for confound in self._test.strata:
            counts = [sums_by(confound.codes, part, len(confound.levels)) for part in by_class]
            for code, level in enumerate(confound.levels):
                for name, count in zip(self._levels, counts, strict=True):
                    scores[Key(metrics.COUNT.name, confound.name, level, name)] = count[:, code]
                if (rows := np.flatnonzero(confound.codes == code)).size:
                    contests = self._contests(observed[:, rows], predicted[:, rows], rows)
                    within = Decisions(
                        observed[:, rows], right[:, rows], weights[:, rows], contests, all_errors
                    )
                    for metric in (*self._by_level, metrics.SHARE_OF_ERRORS):
                        scores[Key(metric.name, confound.name, level)] = metric.formula(within)
        return scores

    def confusion(self, predicted: Array) -> Array:
        counts = np.zeros((len(self._levels), len(self._levels)), int)
        np.add.at(counts, (self._test.subjects.target.codes, self._call(predicted[None])[0]), 1)
        return counts

    def support(self) -> Support:
        return self._towards_population.support()

    def _contests(self, observed: Array, predicted: Array, stratum: Array | None = None) -> list[Contest]:
        probabilities, contests = np.moveaxis(np.atleast_3d(predicted), 2, 0), []
        for code, probability in enumerate(probabilities, len(self._levels) - len(probabilities)):
            is_member = 1.0 * (observed == code)
            contests.append(
                Contest(is_member, probability, *self._test.folds.comparable(is_member, probability, stratum))
            )
        return contests
