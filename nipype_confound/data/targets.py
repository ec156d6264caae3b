"""The kinds of target: a score, two classes or several. Each knows how it is predicted and scored."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, log_softmax, ndtri

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.encoding import Terms
from nipype_confound.evaluation import metrics
from nipype_confound.evaluation.classification import ClassScoring
from nipype_confound.evaluation.metrics import Metric, Scoring, TestSet
from nipype_confound.evaluation.regression import ErrorScoring
from nipype_confound.models.corrections import ScoreCorrection, calibrate, calibrate_together
from nipype_confound.models.gp.regression import fit_gp, levels_as_kernel
from nipype_confound.numerics import logistic_regression

Threshold = float | Sequence[float]
"""The probability from which the positive class is called; or, for several classes, one for each."""
_ANOTHER_PRIOR = 1.5
"""Probabilities assume other shares of the classes than the sample's if the odds differ by this factor."""


class Target(Variable):
    """What is predicted. Each kind of target says how it is learnt, calibrated, tabulated and scored.

    Make one with `as_target`. To add a kind, subclass this and choose it there.

    An argument ``targets`` has shape (permutations, subjects): each row holds the true values, or a
    permutation of them.

    Parameters
    ----------
    name : str
    values : ndarray of shape (subjects,)
        Scores, or positions in `levels`.
    levels : tuple of str
        The classes, if any.

    Attributes
    ----------
    noun : str
        What messages call this kind, such as "two classes".
    has_two_classes : bool
        Whether the methods that exist only for two classes apply.
    gives_probabilities : bool
        Whether a prediction is a probability.
    headline : Metric
        The metric whose population form the verdicts rest on.
    ranking : Metric
        The metric that compares subjects within a site, where each is left out in turn.
    population_method : {"regression", "weighting"}
        How scores are carried from the sample to the population.
    """

    noun: ClassVar[str]
    has_two_classes: ClassVar[bool] = False
    gives_probabilities: ClassVar[bool]
    headline: ClassVar[Metric]
    ranking: ClassVar[Metric]
    population_method: ClassVar[str]

    @property
    def output_levels(self) -> tuple[str, ...]:
        """The names of a model's outputs, where it has several."""
        return ()

    @property
    def contrast(self) -> tuple[str, ...]:
        """The classes that are told apart, the positive one first where there is one."""
        return ()

    # Learning

    def coded(self, targets: Array) -> Array:
        """Return the numbers that a model learns, as (permutations, outputs, subjects)."""
        return targets[:, None]

    def decoded(self, outputs: Array) -> Array:
        """Return predictions (permutations, subjects[, classes]) from a row for each coded output."""
        return outputs

    def columns(self, values: Array) -> Array:
        """Return one set of values coded as (subjects, outputs): what a perfect model would predict."""
        return self.coded(values[None])[0].T.astype(float)

    def for_density(self, targets: Array, reference: Array, shape: str) -> tuple[Array, Array]:
        """Return the sample's and the population's targets on the scale that suits a density's `shape`."""
        return targets, reference

    def log_density(self, terms: Terms, targets: Array, new_terms: Terms, new_targets: Array) -> Array:
        """Return log P(new targets | new terms), by a model of `targets` given `terms`."""
        raise NotImplementedError

    def calibrated(
        self,
        correction: ScoreCorrection,
        held_out: Callable[[], Array],
        targets: Array,
        weights: Array | None,
    ) -> ScoreCorrection:
        """Extend a correction, so that it turns a model's score into a prediction of this target."""
        raise NotImplementedError

    def regressed(self, design: Array, new_design: Array) -> Array:
        """Predict new subjects by a plain regression on some columns; with none, by the mean."""
        raise NotImplementedError

    # Tables

    def spread(self, predicted: Array, model_spread: Array) -> Array:
        """Return each prediction's standard deviation."""
        raise NotImplementedError

    def table_columns(self, predicted: Array, spread: Array, threshold: Threshold = 0.5) -> dict[str, Any]:
        """Return predictions as the columns of a table. Only several classes need the `threshold`."""
        return {"predicted": predicted, "predicted_sd": spread}

    def predictions_in(self, rows: pd.DataFrame) -> Array:
        """Return the predictions from a table that has the `table_columns`."""
        return rows["predicted"].to_numpy()

    def decisions(self, predicted: Array, threshold: Threshold) -> dict[str, Array]:
        """Return the columns that a threshold adds to a table of new subjects' predictions."""
        return {}

    @property
    def prior_columns(self) -> list[str]:
        """The names of the `prior` in the table of fits."""
        return []

    def prior(self, predicted: Array | None = None) -> Array:
        """Return the shares of the classes that a model's probabilities assume, which are fair thresholds.

        A class is then called where the features make it likelier than it was before they were seen, which
        gives the best balanced accuracy however rare it is.

        Parameters
        ----------
        predicted : ndarray of shape (subjects[, classes]), optional
            A model's held-out predictions of these subjects.

        Returns
        -------
        ndarray of shape (outputs,)
            The shares among these subjects, unless the predictions plainly assume others, as those of a model
            that was trained on matched pairs do. Empty for a score.
        """
        return np.empty(0)

    # Scoring

    def scoring(self, test: TestSet) -> Scoring:
        """Return what computes this kind's metrics on a test set."""
        raise NotImplementedError

    def limiting_units(self, units: Array) -> int:
        """Count the independent units that limit a score's precision: for classes, the rarest one's."""
        raise NotImplementedError

    def lone_levels(self, confound: Variable) -> list[str]:
        """Return the confound's levels that lack a class, which the population's scores leave out."""
        return []


class Score(Target):
    """A continuous target, such as age or a clinical score."""

    noun = "a score"
    headline, ranking = metrics.MSE, metrics.WITHIN_SITE_R
    population_method = "regression"
    gives_probabilities = False

    def for_density(self, targets: Array, reference: Array, shape: str) -> tuple[Array, Array]:
        """A flexible density works on mid-ranks mapped to a normal shape, which leaves a ratio unchanged."""
        if shape != "flexible":
            return targets, reference
        both = np.hstack([targets, reference])
        scores = np.empty(both.shape)
        for row, (values, ordered) in enumerate(zip(both, np.sort(both), strict=True)):
            ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
            scores[row] = ndtri(ranks / (2 * len(values)))
        return scores[:, : targets.shape[1]], scores[:, targets.shape[1] :]

    def log_density(self, terms: Terms, targets: Array, new_terms: Terms, new_targets: Array) -> Array:
        """The predictive density (Rao Eq. 22) of a GP on the terms alone, up to a constant."""
        components, terms, new_terms = levels_as_kernel(terms, new_terms)
        fit = fit_gp(components, terms, targets)
        errors = new_targets - fit.predict(components.test_scores, new_terms)
        variance = fit.variance(components, new_terms)
        return -0.5 * (np.log(variance) + errors**2 / variance)

    def calibrated(
        self,
        correction: ScoreCorrection,
        held_out: Callable[[], Array],
        targets: Array,
        weights: Array | None,
    ) -> ScoreCorrection:
        return correction

    def spread(self, predicted: Array, model_spread: Array) -> Array:
        return model_spread

    def scoring(self, test: TestSet) -> Scoring:
        return ErrorScoring(test)

    def limiting_units(self, units: Array) -> int:
        return len(np.unique(units))

    def regressed(self, design: Array, new_design: Array) -> Array:
        centre = self.values.mean()
        return centre + new_design @ np.linalg.lstsq(design, self.values - centre, rcond=1e-9)[0]


class Classes(Target):
    """What two classes and several have in common."""

    headline = ranking = metrics.AUC
    population_method = "weighting"
    gives_probabilities = True

    def limiting_units(self, units: Array) -> int:
        present = np.unique(self.values)
        return min((len(np.unique(units[self.values == value])) for value in present), default=0)

    @property
    def prior_columns(self) -> list[str]:
        return [f"prior_{level}" for level in self.output_levels or self.levels[1:]]

    def prior(self, predicted: Array | None = None) -> Array:
        n_classes, n_outputs = len(self.levels), len(self.prior_columns)
        shares = assumed = np.bincount(self.codes, minlength=n_classes) / len(self.codes)
        if not shares.all():
            return np.full(n_outputs, 1 / n_classes)
        if predicted is not None:
            # Moved from the shares that they assume to the sample's, probabilities average the sample's.
            every = predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])
            for _ in range(50):
                moved = every * shares / assumed
                assumed = assumed * (moved / moved.sum(axis=1, keepdims=True)).mean(axis=0) / shares
                assumed = np.maximum(assumed / assumed.sum(), shares / 100)
        is_another = np.ptp(np.log(assumed / shares)) > np.log(_ANOTHER_PRIOR)
        return (assumed if is_another else shares)[-n_outputs:]

    def lone_levels(self, confound: Variable) -> list[str]:
        counts = (len(np.unique(self.values[confound.codes == code])) for code in range(len(confound.levels)))
        return [
            level
            for level, count in zip(confound.levels, counts, strict=True)
            if 0 < count < len(self.levels)
        ]

    def _against_the_rest(self, design: Array, new_design: Array) -> Array:
        """(new subjects, k): a logistic regression for each of the `columns`."""
        members = self.columns(self.values)
        if not design.size:
            return np.tile(members.mean(axis=0), (len(new_design), 1))
        ours, theirs = (np.column_stack([np.full(len(part), 100.0), part]) for part in (design, new_design))
        # The ridge tames small levels, and the long first column keeps it off the intercept.
        return expit(theirs @ logistic_regression(ours[None], members.T, ridge=1.0).T)


_SCORED = (
    metrics.AUC,
    metrics.BALANCED_ACCURACY,
    metrics.SENSITIVITY,
    metrics.SPECIFICITY,
    metrics.BRIER,
    metrics.CALIBRATION_SLOPE,
    metrics.CALIBRATION_INTERCEPT,
)


class TwoClasses(Classes):
    """The values 0 and 1 stand for the levels (negative, positive). A prediction is the probability of 1."""

    noun = "two classes"
    has_two_classes = True

    def log_density(self, terms: Terms, targets: Array, new_terms: Terms, new_targets: Array) -> Array:
        log_odds = logistic_regression(terms.columns[None], targets) @ new_terms.columns.T
        return log_expit((2 * new_targets - 1) * log_odds)

    def calibrated(
        self,
        correction: ScoreCorrection,
        held_out: Callable[[], Array],
        targets: Array,
        weights: Array | None,
    ) -> ScoreCorrection:
        slope, intercept = calibrate(held_out(), targets, weights)
        return ScoreCorrection(correction.offsets, slope, intercept, logistic=True)

    def spread(self, predicted: Array, model_spread: Array) -> Array:
        return np.sqrt(predicted * (1 - predicted))

    def decisions(self, predicted: Array, threshold: Threshold) -> dict[str, Array]:
        return {"predicted_class": np.array(self.levels)[(predicted >= threshold).astype(int)]}

    def scoring(self, test: TestSet) -> Scoring:
        return ClassScoring(test, _SCORED, lambda predicted: (predicted >= test.cuts[:, 0]).astype(int))

    def regressed(self, design: Array, new_design: Array) -> Array:
        return self._against_the_rest(design, new_design)[:, 0]

    @property
    def contrast(self) -> tuple[str, ...]:
        return self.levels[::-1]


_SCORED_BY_CLASS = (metrics.AUC, metrics.BALANCED_ACCURACY, metrics.BRIER, metrics.CALIBRATION_SLOPE)


class SeveralClasses(Classes):
    """The values are positions in `levels`. A prediction is a probability for each class, along a last axis.

    A model learns each class against the rest, and a softmax of those scores gives the probabilities.
    """

    noun = "several classes"

    @property
    def output_levels(self) -> tuple[str, ...]:
        return self.levels

    def coded(self, targets: Array) -> Array:
        return (targets[:, None] == np.arange(len(self.levels))[:, None]).astype(float)

    def decoded(self, outputs: Array) -> Array:
        shape = len(outputs) // len(self.levels), len(self.levels), outputs.shape[1]
        probabilities = np.maximum(outputs.reshape(shape).mT, 1e-300)
        return probabilities / probabilities.sum(axis=2, keepdims=True)

    def log_density(self, terms: Terms, targets: Array, new_terms: Terms, new_targets: Array) -> Array:
        """By a logistic regression of each class against the rest, scaled to add up to 1."""
        coefficients = logistic_regression(terms.columns[None], self._rows(targets))
        each = log_expit(coefficients @ new_terms.columns.T).reshape(len(targets), len(self.levels), -1)
        return np.take_along_axis(log_softmax(each, axis=1), new_targets[:, None].astype(np.intp), axis=1)[
            :, 0
        ]

    def calibrated(
        self,
        correction: ScoreCorrection,
        held_out: Callable[[], Array],
        targets: Array,
        weights: Array | None,
    ) -> ScoreCorrection:
        classes = self.coded(targets)
        slope, intercept = calibrate_together(held_out().reshape(classes.shape), classes, weights)
        n_classes = len(self.levels)
        return replace(correction, slope=slope.ravel(), intercept=intercept.ravel(), n_classes=n_classes)

    def spread(self, predicted: Array, model_spread: Array) -> Array:
        return np.full(len(predicted), np.nan)

    def table_columns(self, predicted: Array, spread: Array, threshold: Threshold = 0.5) -> dict[str, Any]:
        """``predicted`` is the position of the class that is called."""
        called = (predicted / np.asarray(threshold)).argmax(axis=1)
        return {
            "predicted": called.astype(float),
            "predicted_sd": spread,
            "predicted_class": np.array(self.levels, dtype=object)[called],
            **dict(zip(self._probability_columns, predicted.T, strict=True)),
        }

    def predictions_in(self, rows: pd.DataFrame) -> Array:
        return rows[self._probability_columns].to_numpy()

    def scoring(self, test: TestSet) -> Scoring:
        return ClassScoring(test, _SCORED_BY_CLASS, lambda predicted: (predicted / test.cuts).argmax(axis=-1))

    def regressed(self, design: Array, new_design: Array) -> Array:
        each = self._against_the_rest(design, new_design)
        return each / each.sum(axis=1, keepdims=True)

    @property
    def contrast(self) -> tuple[str, ...]:
        return self.levels

    @property
    def _probability_columns(self) -> list[str]:
        return [f"probability_{level}" for level in self.levels]

    def _rows(self, targets: Array) -> Array:
        return self.coded(targets).reshape(-1, targets.shape[1])


def as_target(variable: Variable) -> Target:
    """Return a variable as the kind of target that its levels make it.

    Parameters
    ----------
    variable : Variable

    Returns
    -------
    Target
        A `Score`, `TwoClasses` or `SeveralClasses`.

    Examples
    --------
    >>> as_target(Variable("diagnosis", np.array([0.0, 1.0]), ("control", "patient"))).noun
    'two classes'
    """
    kind = SeveralClasses if len(variable.levels) > 2 else TwoClasses if variable.levels else Score
    return kind(variable.name, variable.values, variable.levels, variable.limits)
