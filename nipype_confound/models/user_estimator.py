"""The user's scikit-learn estimator as a strategy's learner.

scikit-learn takes a second to import, so `sklearn_adapter` is imported only where an estimator is at hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Terms
from nipype_confound.data.splits import Plan, assign_folds
from nipype_confound.errors import InputError
from nipype_confound.models.disclosure import HoldsSubjectsError, has_rare_terms
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.regression import GroupedGP
from nipype_confound.models.learners import Learner, Solution, SplitData
from nipype_confound.models.model import FittedModel
from nipype_confound.numerics import standardised, stream
from nipype_confound.options.table import ModelOptions


class UserEstimator(Learner):
    """Any scikit-learn regressor or classifier, cloned for each fit.

    Parameters
    ----------
    estimator : estimator or str
        Or the short name of a ready-made one.
    """

    takes_kernel, takes_weights, is_slow = False, True, True

    def __init__(self, estimator: Any) -> None:
        self._choice = estimator

    @property
    def name(self) -> str:
        """What a message calls it."""
        return self._choice if isinstance(self._choice, str) else type(self._choice).__name__

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions, strategy: str) -> None:
        from sklearn.base import BaseEstimator, is_classifier, is_regressor

        estimator = self._for(cohort)
        name = type(estimator).__name__
        if options.kernel not in (None, "linear"):
            raise InputError(
                f"--kernel is for our Gaussian process, which {name} replaces. Leave one of them out."
            )
        if not isinstance(estimator, BaseEstimator) or not (
            is_regressor(estimator) or is_classifier(estimator)
        ):
            raise InputError(f"estimator must be a scikit-learn regressor or classifier, not {name}.")
        if is_classifier(estimator) and not cohort.target.is_categorical:
            raise InputError(f"{name} is a classifier, but the target is a score.")

    @property
    def part_without_weights(self) -> str | None:
        """What a message calls the model in it that takes no weights, if any. Ready-made ones take them."""
        if isinstance(self._choice, str):
            return None
        from nipype_confound.models.sklearn_adapter import part_without_weights

        part = part_without_weights(self._choice)
        return part if part in (None, self.name) else f"{part}, inside your {self.name},"

    def check_weights(self, cohort: Cohort, strategy: str) -> None:
        from nipype_confound.models.sklearn_adapter import fault_with_weights

        if part := self.part_without_weights:
            raise InputError(
                f"{part} takes no sample_weight, which {strategy} needs. Use a model that does, or name "
                "the other strategies with --strategies."
            )
        if fault := fault_with_weights(self._for(cohort)):
            raise InputError(
                f"{self.name} fails when it is given the sample_weight that {strategy} needs. Use another "
                f"model, or name the other strategies with --strategies. It said: {fault}"
            )

    def fits_confounds_alone(self, sample: Cohort) -> bool:
        from nipype_confound.models.sklearn_adapter import fits_the_confounds

        return fits_the_confounds(self._for(sample), sample)

    def _for(self, cohort: Cohort) -> Any:
        from nipype_confound.models.sklearn_adapter import as_estimator

        return as_estimator(self._choice, cohort.target.is_categorical)

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        self._data, self._targets = data, targets
        self._weights = np.ones(targets.shape) if weights is None else weights
        train, test = data.features
        self._train = np.hstack([train, data.terms.columns[:, 1:]])
        self._test = np.hstack([test, data.test_terms.columns[:, 1:]])
        self._estimator = self._for(data.sample)
        self.gives_probabilities = hasattr(self._estimator, "predict_proba")

    def test_scores(self) -> Array:
        everyone = np.ones(len(self._train), bool)
        return np.array([self._fitted(row, everyone).scores(self._test) for row in range(len(self._targets))])

    def held_out_scores(self, units: Array | None = None) -> Array:
        sample = self._data.sample if units is None else replace(self._data.sample, groups=units)
        folds = assign_folds(
            sample, 5, stream(self._data.seed, "inner"), by_target=sample.target.is_categorical
        )
        scores = np.empty(self._targets.shape)
        for row in range(len(scores)):
            for fold in np.unique(folds):
                scores[row, folds == fold] = self._fitted(row, folds != fold).scores(
                    self._train[folds == fold]
                )
        return scores

    def scores_without_site(self, sites: Array) -> Array | None:
        try:
            return self.held_out_scores(sites)
        except ValueError:  # the other sites may be too few for this estimator
            return None

    def solution(self) -> Solution:
        """Fit the estimator. Its pattern is of the features' score, with any confounds at their means."""
        readout = self._fitted(0, np.ones(len(self._train), bool))
        inputs, n_features = self._train, self._data.features.train_scores.shape[1]
        if inputs.shape[1] > n_features:
            inputs = inputs.copy()
            inputs[:, n_features:] = inputs[:, n_features:].mean(axis=0)
        scores, is_linear = readout.unsquashed(inputs), readout.is_linear(inputs)
        return _EstimatorSolution(readout, np.empty((0, 0)), np.empty(0), {}, is_linear, train_scores=scores)

    def saved_form(
        self,
        model: FittedModel,
        solutions: Sequence[Solution],
        data: SplitData,
        weights: Array | None,
        may_hold_subjects: bool,
    ) -> tuple[FittedModel, Array]:
        """Keep the estimators whole, unless they hold subjects and may not."""
        if not may_hold_subjects:
            _refuse_subjects(model.readouts, data, weights)
        return model, np.empty((len(data.sample), 0))

    def _fitted(self, row: int, among: Array) -> "EstimatorReadout":
        from nipype_confound.models.sklearn_adapter import fitted_copy

        data, among = self._data, among & (self._weights[row] > 0)
        targets, weights = self._targets[row, among], self._weights[row, among]
        if np.ptp(targets) == 0:
            return EstimatorReadout(Constant(float(targets[0])), self._train.shape[1])
        estimator, given = self._estimator, weights if np.ptp(weights) else None
        if self._choice == "ridge" and (grouped := self._grouped(among)):
            from sklearn.linear_model import Ridge

            # RidgeCV leaves out single rows, which their rescans give away.
            signal = grouped.fit(targets[None], weights[None]).signal[0]
            estimator, given = Ridge(1 / max(signal, 1e-12)), weights * grouped.repeat_weights
        model = fitted_copy(
            estimator,
            self._train[among],
            targets,
            given,
            seed=data.seed,
            units=data.sample.units[among],
        )
        return EstimatorReadout(model, self._train.shape[1])

    def _grouped(self, among: Array) -> GroupedGP | None:
        """The GP of some training subjects' inputs, if they come in groups."""
        data, inputs = self._data, self._train[among]
        if data.sample.groups is None:
            return None
        some = replace(
            data,
            sample=data.sample.take(np.flatnonzero(among)),
            terms=Terms.bias_only(len(inputs)),
            removal=replace(data.removal, design=data.removal.design[among]),
        )
        return some.grouped(Components.from_features(inputs - inputs.mean(axis=0), inputs[:0]))


def _refuse_subjects(readouts: Sequence[Any], data: SplitData, weights: Array | None) -> None:
    from nipype_confound.models.sklearn_adapter import keeps_training_rows

    if has_rare_terms(data):
        raise HoldsSubjectsError(
            "your estimator has learnt a level of a confound that one or two people have"
        )
    sample = data.sample
    used = np.ones(len(sample), bool) if weights is None else weights > 0
    inputs = np.hstack([data.features.train_scores, data.terms.columns[:, 1:]])[used]
    outputs = sample.target.coded(sample.target.values[None].astype(float))[0]
    for readout, targets in zip(readouts, outputs, strict=True):
        if keeps_training_rows(readout, inputs, targets[used], sample.units[used]):
            raise HoldsSubjectsError("your estimator keeps rows of its training data")


@dataclass(frozen=True, eq=False)
class _EstimatorSolution(Solution):
    """An estimator has no loadings and no weight map. Its pattern follows from its training scores."""

    train_scores: Array = field(kw_only=True)

    def test_projections(self, features: Any) -> Array:
        return features.test_scores

    def with_noise(self, variance: float) -> Solution:
        return replace(self, statistics={**self.statistics, "noise_sd": variance**0.5})

    def map_duals(self, features: Any, curve: Any) -> Array:
        scores = standardised(self.train_scores)
        return np.column_stack([np.full(len(scores), np.nan), scores / len(scores)])


@dataclass(frozen=True, eq=False)
class EstimatorReadout:
    """A fitted estimator, whose inputs are the transformed features and any confounds that are predictors."""

    kind: ClassVar[str] = "estimator"
    estimator: Any
    n_inputs: int

    def predict(self, projections: Array, norms: Array, terms: Array) -> tuple[Array, Array]:
        """Return the scores, as a `Readout` with no spread."""
        return self.scores(np.hstack([projections, terms[:, 1:]])), np.full(len(norms), np.nan)

    def scores(self, inputs: Array) -> Array:
        """Return the probability of the positive class where there is one, or else the model's number."""
        if not len(inputs):
            return np.empty(0)
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(inputs)[:, 1]
        return self.unsquashed(inputs)

    def unsquashed(self, inputs: Array) -> Array:
        """Return the score before it becomes a probability, as far as the estimator gives that away."""
        if hasattr(self.estimator, "decision_function"):
            return np.ravel(self.estimator.decision_function(inputs))
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(inputs)[:, 1]
        return np.ravel(self.estimator.predict(inputs))

    def is_linear(self, inputs: Array) -> bool:
        """Test whether the score half way between two subjects is always half way between theirs."""
        some = inputs[:: -(-len(inputs) // 50)].astype(float)
        ends, middles = np.split(self.unsquashed(np.vstack([some, (some[1:] + some[:-1]) / 2])), [len(some)])
        bends = np.abs(middles - (ends[1:] + ends[:-1]) / 2)
        return bool(bends.max() <= 1e-3 * ends.std() + 1e-6 * np.abs(ends).max())


@dataclass(frozen=True, eq=False)
class Constant:
    """In the place of an estimator whose training targets were all the same."""

    value: float

    def predict(self, inputs: Array) -> Array:
        """Return the one value for each subject."""
        return np.full(len(inputs), self.value)


@dataclass(frozen=True, eq=False)
class PlainForest:
    """A random forest as arrays over all its nodes.

    scikit-learn's trees follow their indices unchecked, so those from a file must be trusted. These need not.
    """

    roots: Array
    children: Array
    """(nodes, 2). A leaf is its own child."""
    features: Array
    thresholds: Array
    values: Array

    @classmethod
    def of(cls, forest: Any) -> "PlainForest":
        """Copy a fitted forest's trees."""
        trees = [each.tree_ for each in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
        return cls(
            roots,
            np.vstack(children),
            np.concatenate([np.maximum(tree.feature, 0) for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate([tree.value[:, 0, -1] for tree in trees]),
        )

    def predict(self, inputs: Array) -> Array:
        """Return the trees' mean, which for a classifier is the probability of the positive class."""
        inputs, subjects = inputs.astype(np.float32), np.arange(len(inputs))[:, None]  # as the trees round
        nodes = np.tile(self.roots, (len(inputs), 1))
        while True:
            goes_right = inputs[subjects, self.features[nodes]] > self.thresholds[nodes]
            below = self.children[nodes, goes_right.astype(int)]
            if (below < nodes).any():
                raise ValueError("a tree leads back to an earlier node")
            if (below == nodes).all():
                return self.values[nodes].mean(axis=1)
            nodes = below
