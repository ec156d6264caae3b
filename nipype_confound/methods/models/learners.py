"""The models that a strategy can fit. Each takes many labellings of one training set at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from nipype_confound.methods.models.bias_cost import confound_levels
from nipype_confound.methods.models.compact import CompactGP
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.gp import GPReadout, fit_gp
from nipype_confound.methods.models.held_out import held_out_predictions
from nipype_confound.methods.models.network import DEFAULT_COST_FACTOR, Network, fit_network
from nipype_confound.methods.models.rbf import Rbf
from nipype_confound.methods.models.reweighted import reweighted_predictions
from nipype_confound.methods.models.ridges import average_ridges
from nipype_confound.methods.models.users import Constant, EstimatorReadout
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.adjustment import Removal
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.encoding import Terms, design_of
from nipype_confound.methods.sample.sampling import assign_folds
from nipype_confound.options.analysis import ModelOptions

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
    estimator: Any = None
    linear: Callable[[], Components] | None = None
    """Where `features` are of a curved kernel, the linear one that they were made from."""
    width: int = 0

    @cached_property
    def inner_folds(self) -> list[tuple[Array, "SplitData"]]:
        """Five splits of the training set, each with its own adjustment, and the mask of who trains in it."""
        return list(self._inner_folds())

    def _inner_folds(self) -> Iterator[tuple[Array, "SplitData"]]:
        is_raw = self.estimator is not None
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

    def without_variance(self) -> "LearntModel":
        """Without the loadings that only a GP's variance needs."""
        if self.loadings is None or not isinstance(self.readout, GPReadout):
            return self
        return replace(self, loadings=self.loadings[:, : 1 + len(self.readout.term_coefficients)])

    def with_noise(self, variance: float) -> "LearntModel":
        assert isinstance(self.readout, GPReadout)
        statistics = {**self.statistics, "noise_sd": variance**0.5}
        return replace(self, readout=replace(self.readout, noise_variance=variance), statistics=statistics)


class Learner(Protocol):
    gives_probabilities: bool

    def __init__(self, data: SplitData, targets: Array, weights: Array | None) -> None: ...

    def test_scores(self) -> Array:
        """(labellings, test subjects)"""

    def held_out_scores(self, units: Array | None = None) -> Array:
        """(labellings, training subjects), each from a fit without their unit, or their one of `units`."""

    def describe(self) -> LearntModel:
        """The first labelling's model."""


class GaussianProcess:
    gives_probabilities = False

    def __init__(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        self._data, self._targets = data, targets
        self._fit = fit_gp(data.features, data.terms, targets, weights)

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

    def __init__(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        super().__init__(data, targets, None)
        self._weights = np.ones(targets.shape) if weights is None else weights

    def test_scores(self) -> Array:
        return reweighted_predictions(self._data.features, self._targets, self._weights, self._fit.signal)


class AveragedRidges:
    """The score of `prior-corrected`. Only the correction that follows knows the size of its errors."""

    gives_probabilities = False

    def __init__(self, data: SplitData, targets: Array, weights: Array | None) -> None:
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
        """As a GP that is sure of its coefficients, and has no noise yet."""
        coefficients = self._fit.coefficients[0]
        readout = GPReadout(self._intercept[:1], np.zeros((1, 1)), signal=0.0, noise_variance=0.0)
        return LearntModel(
            readout, np.column_stack([coefficients, np.zeros_like(coefficients)]), coefficients
        )


class BiasAware:
    """Ferrari's cost, on the cells of all the confounds; a continuous one is cut at its median."""

    gives_probabilities = True

    def __init__(self, data: SplitData, targets: Array, weights: Array | None) -> None:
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

    def held_out_scores(self, units: Array | None = None) -> Array:
        raise NotImplementedError("no strategy corrects the network's output")

    def describe(self) -> LearntModel:
        network = self._networks[0]
        hidden = np.tanh(self._components.train_scores @ network.first_layer + network.hidden_bias)
        direction = network.first_layer @ (network.second_layer * (1 - hidden**2).mean(axis=0))
        return LearntModel(
            network, network.first_layer, direction, {"cost_factor": network.cost_factor}, is_linear=False
        )


class UserEstimator:
    """Any scikit-learn regressor or classifier, cloned for each fit."""

    def __init__(self, data: SplitData, targets: Array, weights: Array | None) -> None:
        self._data, self._targets = data, targets
        self._weights = np.ones(targets.shape) if weights is None else weights
        train, test = data.features
        self._train = np.hstack([train, data.terms.columns[:, 1:]])
        self._test = np.hstack([test, data.test_terms.columns[:, 1:]])
        self.gives_probabilities = hasattr(data.estimator, "predict_proba")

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
        from nipype_confound.methods.models.routing import fitted_copy

        data, among = self._data, among & (self._weights[row] > 0)
        targets, weights = self._targets[row, among], self._weights[row, among]
        if np.ptp(targets) == 0:
            return EstimatorReadout(Constant(float(targets[0])), self._train.shape[1])
        model = fitted_copy(
            data.estimator,
            self._train[among],
            targets,
            weights if np.ptp(weights) else None,
            seed=data.seed,
            units=data.sample.units[among],
        )
        return EstimatorReadout(model, self._train.shape[1])


LEARNERS: dict[str, type[Learner]] = {
    "gp": GaussianProcess,
    "ridges": AveragedRidges,
    "network": BiasAware,
    "user": UserEstimator,
}
