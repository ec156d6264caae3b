"""A small neural network trained on the bias-aware cost of Ferrari et al. (2019)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
from scipy.special import expit

from nipype_confound.data.cohort import Array, Variable, by_appearance, repeat_weights
from nipype_confound.data.encoding import binned

Form = Literal["symmetric", "printed"]


def confound_levels(confounds: Sequence[Variable]) -> Array:
    """Return one code for each combination of levels, with a continuous confound cut at its median.

    The codes follow the order of the levels, because the printed form singles out code 0.
    """
    codes = np.column_stack([binned(confound, 2).codes for confound in confounds])
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def representation(classes: Array, levels: Array, among: Array | slice = slice(None)) -> Array:
    """Return the size of each subject's class x level cell, over its size were the two unrelated.

    Sizes are counted `among` some rows, such as the training set. A level that is absent there gets 1.

    >>> representation(np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.array([0, 0, 0, 0, 1, 1, 1, 1]))
    array([1.5, 1.5, 1.5, 0.5, 0.5, 1.5, 1.5, 1.5])
    """
    cells = (2 * levels + classes).astype(np.intp)
    counts = np.bincount(cells[among], minlength=cells.max() // 2 * 2 + 2).reshape(-1, 2)
    margins = np.outer(counts.sum(axis=1), counts.sum(axis=0))
    return np.where(margins > 0, counts.sum() * counts / np.maximum(margins, 1), 1).ravel()[cells]


def protected(classes: Array, levels: Array, form: Form) -> Array:
    """Mark the subjects whose misclassification costs k times as much.

    The printed condition, ``class - level > 0``, marks class 1 at level 0 however many they are.
    The symmetric form marks every under-represented cell, and so ignores how either is coded.
    """
    if form == "printed":
        return classes > levels
    return representation(classes, levels) < 1


def bias_aware_cost(errors: Array, factors: Array) -> Array:
    """Return each subject's MSLF_c from output - class. `factors` is k for the protected, and else 1.

    >>> bias_aware_cost(np.array([0.25, -0.5, 0.75]), np.array([4, 4, 1]))
    array([0.0625, 1.    , 0.5625])
    """
    return np.where(np.abs(errors) >= 0.5, factors, 1) * errors**2


def continuous_cost(errors: Array, factors: Array, ramp: float) -> tuple[Array, Array]:
    """Return MSLF_c less its jump at an error of one half, and the derivative that the two share.

    Back-propagation cannot see the jump, (k - 1) / 4, so this is the function that gradient descent
    on MSLF_c really lowers. A corner is left, at which a line search would stall. So the factor
    climbs from 1 to k as the squared error goes from 1/4 to 1/4 + `ramp`, which should be small.
    """
    excess = np.maximum(errors**2 - 0.25, 0)
    climbed = np.minimum(excess / ramp, 1)
    added = (factors - 1) * climbed
    return errors**2 + added * (excess - climbed * ramp / 2), 2 * (1 + added) * errors


DEFAULT_COST_FACTOR = 10.0
CANDIDATE_COST_FACTORS = (1.0, 3.0, 10.0, 30.0)
_HIDDEN_UNITS = 4
_WEIGHT_DECAY = 1.0
_SUBJECTS_PER_COMPONENT = 4
_STAGES = ((1e-2, 50), (5e-4, 100))
"""The cost's corner is sharpened in stages: its ramp as a multiple of k, and the most iterations."""
_INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Network:
    """One layer of tanh units under a logistic output."""

    kind: ClassVar[str] = "network"
    first_layer: Array
    """Feature x hidden unit."""
    hidden_bias: Array
    second_layer: Array
    output_bias: float
    cost_factor: float
    """The k with which it was trained."""

    def probability(self, features: Array) -> Array:
        """Return the probability of class 1, for each row."""
        return self._from_projections(features @ self.first_layer)

    def predict(self, projections: Array, norms: Array, terms: Array) -> tuple[Array, Array]:
        """Return that probability from ``features @ first_layer``, as a `Readout` with no spread."""
        return self._from_projections(projections), np.full(len(norms), np.nan)

    def _from_projections(self, projections: Array) -> Array:
        return expit(np.tanh(projections + self.hidden_bias) @ self.second_layer + self.output_bias)


@dataclass(frozen=True, eq=False)
class Training:
    """A training set, and the objective that a network is to minimise on it."""

    inputs: Array
    classes: Array
    is_protected: Array
    weights: Array

    def take(self, rows: Array) -> "Training":
        """Return the problem of some subjects."""
        return Training(self.inputs[rows], self.classes[rows], self.is_protected[rows], self.weights[rows])

    def objective(self, parameters: Array, cost_factor: float, ramp: float) -> tuple[float, Array]:
        """Return the summed cost plus weight decay, and its gradient by back-propagation."""
        network = _unpack(parameters, cost_factor)
        first, second = network.first_layer, network.second_layer
        hidden = np.tanh(self.inputs @ first + network.hidden_bias)
        output = expit(hidden @ second + network.output_bias)
        factors = np.where(self.is_protected, cost_factor, 1)
        costs, slopes = continuous_cost(output - self.classes, factors, ramp)

        at_output = self.weights * slopes * output * (1 - output)
        at_hidden = np.outer(at_output, second) * (1 - hidden**2)
        gradient = _pack(
            self.inputs.T @ at_hidden + 2 * _WEIGHT_DECAY * first,
            at_hidden.sum(axis=0),
            hidden.T @ at_output + 2 * _WEIGHT_DECAY * (second - 1),
            at_output.sum(),
        )
        # Were both layers drawn towards 0, a weak signal would leave a network whose output is constant.
        decay = np.sum(first**2) + np.sum((second - 1) ** 2)
        return self.weights @ costs + _WEIGHT_DECAY * decay, gradient

    def fit(self, cost_factor: float, seed: int) -> Network:
        """Minimise the objective, from seeded starting weights."""
        from scipy.optimize import minimize  # slow to import, and most runs fit no network

        parameters = self.start(seed)
        for ramp, iterations in _STAGES:
            cost, limits = (cost_factor, ramp * cost_factor), {"maxiter": iterations}
            parameters = minimize(self.objective, parameters, cost, "L-BFGS-B", jac=True, options=limits).x
        return _unpack(parameters, cost_factor)

    def start(self, seed: int) -> Array:
        """Random parameters. The first layer mixes subjects, so it turns with the features' axes."""
        rng = np.random.default_rng(seed)
        mixture = rng.normal(size=(len(self.inputs), _HIDDEN_UNITS)) / np.sqrt(len(self.inputs))
        return _pack(self.inputs.T @ mixture, np.zeros(_HIDDEN_UNITS), np.ones(_HIDDEN_UNITS), 0.0)


def fit_network(
    features: Array,
    classes: Array,
    levels: Array,
    *,
    cost_factor: float | None,
    form: Form,
    seed: int,
    groups: Array | None = None,
    sample_weight: Array | None = None,
) -> Network:
    """Train on subject x feature values, `classes` of 0 and 1, and integer codes of the confound's `levels`.

    A `cost_factor` of 1 is plain squared loss. With None it is chosen by cross-validation within
    these subjects, keeping `groups` together, whose rows count by their `repeat_weights`. The features
    should share a scale.
    """
    centre = features.mean(axis=0)
    weights = np.ones(len(classes)) if groups is None else repeat_weights(features, by_appearance(groups))
    axes = _leading_axes(features - centre, round(weights.sum()))
    if sample_weight is not None:
        weights *= sample_weight / np.mean(sample_weight)
    training = Training((features - centre) @ axes, classes, protected(classes, levels, form), weights)
    if cost_factor is None:
        cost_factor = _choose_cost_factor(training, levels, groups, seed)
    network = training.fit(cost_factor, seed)
    first_layer = axes @ network.first_layer
    return replace(network, first_layer=first_layer, hidden_bias=network.hidden_bias - centre @ first_layer)


def _leading_axes(centred: Array, n_independent: int) -> Array:
    """Feature x component: the leading principal axes, scaled so that the scores' variances sum to 1.

    k acts on training errors alone. A network with as many inputs as subjects makes none, and k
    would be inert, so it is given far fewer.
    """
    n_subjects, n_features = centred.shape
    is_wide = n_features > n_subjects
    spread, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    leading = np.flatnonzero(spread > 1e-10 * spread[-1])[-max(2, n_independent // _SUBJECTS_PER_COMPONENT) :]
    spread, vectors = spread[leading], vectors[:, leading]
    axes = centred.T @ vectors / np.sqrt(spread) if is_wide else vectors
    return axes / np.sqrt(spread.sum() / n_subjects)


def _choose_cost_factor(training: Training, levels: Array, groups: Array | None, seed: int) -> float:
    """The k with the least held-out squared error, weighted as if class and level were unrelated."""
    folds = inner_folds(2 * by_appearance(levels) + training.classes, groups, seed)
    if folds.max() == 0 or not training.is_protected.any():
        return 1.0
    importance = 1 / representation(training.classes, levels)

    def held_out_error(cost_factor: float) -> float:
        output = np.empty(len(folds))
        for fold in np.unique(folds):
            network = training.take(folds != fold).fit(cost_factor, seed)
            output[folds == fold] = network.probability(training.inputs[folds == fold])
        return float(importance @ (output - training.classes) ** 2)

    return min(CANDIDATE_COST_FACTORS, key=held_out_error)


def inner_folds(cells: Array, groups: Array | None, seed: int) -> Array:
    """Deal the groups out to folds, a cell at a time, so that each fold has its share of the rare cells."""
    units = np.arange(len(cells)) if groups is None else by_appearance(groups)
    first_rows = np.unique(units, return_index=True)[1]
    order = np.lexsort((np.random.default_rng(seed).random(len(first_rows)), cells[first_rows]))
    return (np.argsort(order) % _INNER_FOLDS)[units]


def _pack(first_layer: Array, hidden_bias: Array, second_layer: Array, output_bias: float) -> Array:
    return np.concatenate([first_layer.ravel(), hidden_bias, second_layer, [output_bias]])


def _unpack(parameters: Array, cost_factor: float) -> Network:
    rows = parameters[:-1].reshape(-1, _HIDDEN_UNITS)
    return Network(rows[:-2], rows[-2], rows[-1], float(parameters[-1]), cost_factor)
