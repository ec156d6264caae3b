"""The models that a strategy can fit. Each takes many labellings of one training set at once."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Terms, design_of
from nipype_confound.data.splits import Plan, assign_folds
from nipype_confound.errors import InputError
from nipype_confound.messages import estimators
from nipype_confound.models.base import Part, require_two_classes
from nipype_confound.models.gp.compact import CompactGP
from nipype_confound.models.gp.kernels import Components, Rbf
from nipype_confound.models.gp.regression import (
    GPReadout,
    fit_gp,
    held_out_predictions,
    is_large,
    reweighted_predictions,
)
from nipype_confound.models.gp.ridges import average_ridges
from nipype_confound.models.network import DEFAULT_COST_FACTOR, Network, confound_levels, fit_network
from nipype_confound.models.sklearn_adapter import Constant, EstimatorReadout, as_estimator
from nipype_confound.models.transforms import Removal
from nipype_confound.numerics import batches, stream
from nipype_confound.options.table import ModelOptions

Readout = GPReadout | CompactGP | Network | EstimatorReadout


@dataclass(frozen=True, eq=False)
class SplitData:
    """Everything about one split that stays the same when the targets are shuffled."""

    sample: Cohort
    """The training subjects."""
    features: Any
    """`Components`, or for the user's estimator the (training, test) features themselves."""
    terms: Terms
    test_terms: Terms
    removal: Removal
    options: ModelOptions
    seed: int
    linear: Callable[[], Components] | None = None
    """Where `features` are of a curved kernel, the linear one that they were made from."""
    width: int = 0

    @cached_property
    def inner_folds(self) -> list[tuple[Array, "SplitData"]]:
        """Five splits of the training set, each with its own adjustment, and the mask of who trains in it."""
        return list(self._inner_folds())

    def _inner_folds(self) -> Iterator[tuple[Array, "SplitData"]]:
        is_raw = not isinstance(self.features, Components)
        train = self.features[0] if is_raw else (self.linear() if self.linear else self.features).train_scores
        folds = assign_folds(self.sample, 5, stream(self.seed, "inner"), by_target=False)
        for among in (folds != fold for fold in np.unique(folds)):
            features = self.removal.refitted(train, among)
            parts = features[among], features[~among]
            terms, test_terms = (
                replace(self.terms, columns=self.terms.columns[rows]) for rows in (among, ~among)
            )
            yield (
                among,
                replace(
                    self,
                    sample=self.sample.take(np.flatnonzero(among)),
                    features=parts if is_raw else self._curved(Components.from_features(*parts)),
                    terms=terms,
                    test_terms=test_terms,
                ),
            )

    def _curved(self, linear: Components) -> Components:
        return Rbf(linear, self.width).components() if self.linear else linear


@dataclass(frozen=True, eq=False)
class LearntModel:
    """The model for one labelling, in a form that can be mapped and saved."""

    readout: Readout
    loadings: Array | None = None
    """(components, k): the readout takes ``scores @ loadings``."""
    direction: Array | None = None
    """The score's slope along each component."""
    statistics: dict[str, float] = field(default_factory=dict)
    train_scores: Array | None = None
    """Each training subject's score, from a model that has no `direction`."""
    is_linear: bool = True
    """Whether the score is linear in what the learner was given."""

    @classmethod
    def linear(cls, intercept: float, coefficients: Array, noise_variance: float = 0.0) -> "LearntModel":
        """Describe ``intercept + component scores @ coefficients``, as a GP that is sure of them."""
        readout = GPReadout(
            np.array([intercept]), np.zeros((1, 1)), signal=0.0, noise_variance=noise_variance
        )
        return cls(readout, np.column_stack([coefficients, np.zeros_like(coefficients)]), coefficients)

    def without_variance(self) -> "LearntModel":
        """Without the loadings that only a GP's variance needs."""
        if self.loadings is None or not isinstance(self.readout, GPReadout):
            return self
        return replace(self, loadings=self.loadings[:, : 1 + len(self.readout.term_coefficients)])

    def with_noise(self, variance: float) -> "LearntModel":
        assert isinstance(self.readout, GPReadout)
        statistics = {**self.statistics, "noise_sd": variance**0.5}
        return replace(self, readout=replace(self.readout, noise_variance=variance), statistics=statistics)


class Learner(Part):
    """A model of the target, fitted to many labellings of one training set at once.

    A subclass writes `_learn`, `test_scores`, `held_out_scores` and `describe`. One whose score is linear
    in the features describes itself by `LearntModel.linear`, and is then mapped, saved and adapted.
    """

    takes_kernel: ClassVar[bool] = True
    """Whether `SplitData.features` are `Components`, and not the transformed features themselves."""
    takes_weights: ClassVar[bool] = False
    has_held_out_scores: ClassVar[bool] = True
    is_slow: ClassVar[bool] = False
    """Whether each labelling needs an optimisation of its own."""
    gives_probabilities: bool = False

    def fit(self, data: SplitData, targets: Array, weights: Array | None) -> Self:
        """Return a fitted copy.

        Parameters
        ----------
        data : SplitData
        targets : ndarray of shape (labellings, training subjects)
            Scores, or 0 and 1 for a class.
        weights : ndarray of the same shape, or None
        """
        fitted = copy(self)
        fitted._learn(data, targets, weights)
        return fitted

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        """Fit, and keep in attributes what the other methods need."""
        raise NotImplementedError

    def test_scores(self) -> Array:
        """Return the scores (labellings, test subjects)."""
        raise NotImplementedError

    def held_out_scores(self, units: Array | None = None) -> Array:
        """Return (labellings, training subjects), each from a fit without their unit or one of `units`."""
        raise NotImplementedError

    def describe(self) -> LearntModel:
        """Return the first labelling's model."""
        raise NotImplementedError

    def check_weights(self, cohort: Cohort, strategy: str) -> None:
        """Raise `InputError` if it cannot be fitted with instance weights."""
        if not self.takes_weights:
            raise InputError(f"{strategy} needs a model that takes weights, and {self!r} does not.")

    def fits_confounds_alone(self, sample: Cohort) -> bool:
        """Return whether it can be fitted with no features. Where not, the GP takes its place."""
        return True

    def stand_in(self, n_train: int, rank: int) -> "Learner | None":
        """Return a cheaper learner for weighted permutations of a kernel of this size, if one is needed."""
        return None


class GaussianProcess(Learner):
    """Gaussian process regression, with hyperparameters that maximise the marginal likelihood.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 20-27 and 33-34.
    """

    options, takes_weights = ("kernel",), True

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        self._data, self._targets = data, targets
        self._fit = fit_gp(data.features, data.terms, targets, weights)

    def stand_in(self, n_train: int, rank: int) -> Learner | None:
        return Reweighted() if is_large(n_train, rank) else None

    def test_scores(self) -> Array:
        return self._fit.predict(self._data.features.test_scores, self._data.test_terms)

    def held_out_scores(self, units: Array | None = None) -> Array:
        data = self._data
        units = data.sample.units if units is None else units
        return held_out_predictions(self._fit, data.terms, self._targets, units, data.removal.design)

    def describe(self) -> LearntModel:
        fit, readout = self._fit, self._fit.readout()
        statistics = {
            "log_marginal_likelihood": float(fit.log_marginal_likelihood[0]),
            "noise_sd": float(np.sqrt(readout.noise_variance)),
            "signal_sd": float(np.sqrt(readout.noise_variance * readout.signal)),
            "bias_sd": float(np.sqrt(readout.noise_variance * fit.prior[0, 0, 0])),
            "degrees_of_freedom": float(fit.shrinkage[0].sum()),
        }
        return LearntModel(readout, fit.loadings(), fit.coefficients[0], statistics)


class Reweighted(GaussianProcess):
    """A cheaper stand-in for the weighted GP, for permutation tests in large cohorts.

    Its hyperparameters and its held-out scores are those of the unweighted fit.
    """

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        super()._learn(data, targets, None)
        self._weights = np.ones(targets.shape) if weights is None else weights

    def test_scores(self) -> Array:
        return reweighted_predictions(self._data.features, self._targets, self._weights, self._fit.signal)


class AveragedRidges(Learner):
    """The score of `prior-corrected`. Only the correction that follows knows the size of its errors."""

    options = ("kernel", "spline_df")

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        self._components: Components = data.features
        design = design_of(data.sample.confounds, data.options.spline_df)
        self._fit_by = lambda units: average_ridges(
            data.features, targets, design, units, data.removal.design
        )
        self._fit = self._fit_by(data.sample.units)
        self._level = targets.mean(axis=1)
        self._intercept = self._level - self._fit.coefficients @ self._components.mean_scores

    def test_scores(self) -> Array:
        return self._intercept[:, None] + self._fit.coefficients @ self._components.test_scores.T

    def held_out_scores(self, units: Array | None = None) -> Array:
        return self._level[:, None] + (self._fit if units is None else self._fit_by(units)).held_out

    def describe(self) -> LearntModel:
        return LearntModel.linear(self._intercept[0], self._fit.coefficients[0])


class BiasAware(Learner):
    """Ferrari's cost, on the cells of all the confounds; a continuous one is cut at its median."""

    options = ("cost_factor", "choose_cost_factor", "cost_form")
    gives_probabilities, is_slow, has_held_out_scores = True, True, False

    def check(self, cohort: Cohort, plan: Plan, options: ModelOptions, strategy: str) -> None:
        require_two_classes(cohort, strategy)

    def details(self, options: Mapping[str, Any]) -> Iterator[str]:
        if options.get("choose_cost_factor"):
            yield f"{options.get('cost_form', 'symmetric')} cost with k chosen in each training set"
        elif options.get("cost_factor"):
            yield f"{options.get('cost_form', 'symmetric')} cost with k = {options['cost_factor']:.3g}"

    def _learn(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        sample, options = data.sample, data.options
        self._components: Components = data.features
        levels = confound_levels(sample.confounds)
        cost_factor = None if options.choose_cost_factor else options.cost_factor or DEFAULT_COST_FACTOR
        choices: dict[str, Any] = {"form": options.cost_form, "seed": data.seed, "groups": sample.groups}
        scores = self._components.train_scores
        self._networks = [
            fit_network(scores, row, levels, cost_factor=cost_factor, **choices) for row in targets
        ]

    def test_scores(self) -> Array:
        return np.array([network.probability(self._components.test_scores) for network in self._networks])

    def describe(self) -> LearntModel:
        network = self._networks[0]
        hidden = np.tanh(self._components.train_scores @ network.first_layer + network.hidden_bias)
        direction = network.first_layer @ (network.second_layer * (1 - hidden**2).mean(axis=0))
        return LearntModel(
            network, network.first_layer, direction, {"cost_factor": network.cost_factor}, is_linear=False
        )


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
        if options.kernel != "linear":
            raise InputError(
                f"--kernel is for our Gaussian process, which {name} replaces. Leave one of them out."
            )
        if not isinstance(estimator, BaseEstimator) or not (
            is_regressor(estimator) or is_classifier(estimator)
        ):
            raise InputError(f"estimator must be a scikit-learn regressor or classifier, not {name}.")
        if is_classifier(estimator) and not cohort.target.is_categorical:
            raise InputError(f"{name} is a classifier, but the target is a score.")

    def check_weights(self, cohort: Cohort, strategy: str) -> None:
        from nipype_confound.models.sklearn_adapter import fault_with_weights, part_without_weights

        estimator = self._for(cohort)
        if part := part_without_weights(estimator):
            raise estimators.part_takes_no_weights(type(estimator).__name__, part, strategy)
        if fault := fault_with_weights(estimator):
            raise estimators.fails_with_weights(type(estimator).__name__, fault, strategy)

    def fits_confounds_alone(self, sample: Cohort) -> bool:
        from nipype_confound.models.sklearn_adapter import fits_the_confounds

        return fits_the_confounds(self._for(sample), sample)

    def _for(self, cohort: Cohort) -> Any:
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

    def describe(self) -> LearntModel:
        """Its pattern is of the score that the features give, with any confounds held at their means."""
        readout, n_features = (
            self._fitted(0, np.ones(len(self._train), bool)),
            self._data.features[0].shape[1],
        )
        inputs = self._train
        if inputs.shape[1] > n_features:
            inputs = inputs.copy()
            inputs[:, n_features:] = inputs[:, n_features:].mean(axis=0)
        return LearntModel(
            readout, train_scores=readout.unsquashed(inputs), is_linear=readout.is_linear(inputs)
        )

    def _fitted(self, row: int, among: Array) -> EstimatorReadout:
        from nipype_confound.models.sklearn_adapter import fitted_copy

        data, among = self._data, among & (self._weights[row] > 0)
        targets, weights = self._targets[row, among], self._weights[row, among]
        if np.ptp(targets) == 0:
            return EstimatorReadout(Constant(float(targets[0])), self._train.shape[1])
        model = fitted_copy(
            self._estimator,
            self._train[among],
            targets,
            weights if np.ptp(weights) else None,
            seed=data.seed,
            units=data.sample.units[among],
        )
        return EstimatorReadout(model, self._train.shape[1])


def target_batches(
    n_labellings: int, n_outputs: int, n_train: int, n_columns: int, own_rank: int
) -> list[slice]:
    """`n_columns` counts the confounds' columns. `own_rank` is the kernel's, if each labelling decomposes it.

    Labellings that share a decomposition gain from large products. Those with their own do not, and are
    quicker in batches whose memory is used again than in ones that the system must supply afresh.
    """
    if own_rank:
        return batches(n_labellings, n_outputs * n_train * (4 + n_columns + own_rank), 2**20)
    return batches(n_labellings, n_outputs * (8 * n_train + 8 * n_columns**2), 2**24)
