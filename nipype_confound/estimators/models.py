"""The weighted Gaussian process as a regressor, and Ferrari's network as a classifier."""

from numbers import Real
from typing import Any, Self, get_args

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_consistent_length, check_random_state

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.encoding import Terms
from nipype_confound.errors import InputError
from nipype_confound.estimators.base import Columns, ConfoundEstimator, read_classes, read_scores
from nipype_confound.estimators.transformers import weights_of
from nipype_confound.models.gp.kernels import LINEAR, Candidates, Expansion, FeatureStack, Rbf
from nipype_confound.models.gp.regression import fit_gp
from nipype_confound.models.network import DEFAULT_COST_FACTOR, Form, confound_levels, fit_network
from nipype_confound.options.table import KernelOptions, WeightOptions


class WeightedGPRegressor(RegressorMixin, ConfoundEstimator):
    """A GP on standardised features, in which a subject's noise variance is sigma^2 / w.

    Parameters
    ----------
    weighting
        ``"density"`` takes w = P(y) / P(y | confounds), as in Rao 4.2.4. None needs no confounds,
        and takes w from the ``weights`` given to `fit`, or else 1.
    kernel
        ``"linear"``, ``"rbf"`` with its width chosen by marginal likelihood, or ``"auto"`` for the likeliest.
    density, truncate_weights
        As for `DensityWeighted`.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    Attributes
    ----------
    coef_ : (features,), in the features' own units; only for the linear kernel
    intercept_ : float; likewise
    length_scale_ : float, of the rbf kernel on the standardised features; None for the linear kernel
    signal_sd_, bias_sd_ : float, the amplitudes of the kernel and of the constant
    weights_ : (training subjects,)
    noise_sd_ : float, for a subject of weight 1
    log_marginal_likelihood_ : float
    """

    def __init__(
        self,
        weighting: str | None = "density",
        *,
        kernel: str = "linear",
        density: str = "gaussian",
        truncate_weights: float | None = None,
        confound_columns: Columns = None,
        categorical: Columns = None,
    ):
        self.weighting = weighting
        self.confound_columns = confound_columns
        self.categorical = categorical
        self.kernel = kernel
        self.density = density
        self.truncate_weights = truncate_weights

    def fit(self, X: Any, y: Any, confounds: Any = None, weights: Any = None) -> Self:
        """`weights` are precisions. They are not scikit-learn's ``sample_weight``, which counts repeats."""
        if self.weighting is None:
            features = self._features(X, reset=True)
            target, self.weights_ = read_scores(y, features), _checked(weights, len(features))
        elif self.weighting == "density" and weights is None:
            features, variables = self._fit_inputs(X, confounds)
            target = read_scores(y, features)
            self.weights_ = weights_of(Variable("y", target), variables, WeightOptions.pick(vars(self)))
        else:
            raise InputError("weighting must be 'density' or None, and None if you pass your own weights.")
        return self._fit_weighted(features, target)

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean and, if asked for, the standard deviation with the noise in it."""
        scaled = (self._features(X) - self._mean) * self._inverse_sd
        projections, norms = scaled @ self._loadings, (scaled**2).sum(axis=1)
        if self._expansion:
            projections, norms = self._expansion.projections(projections, norms), np.ones(len(norms))
        mean, spread = self._readout.predict(projections, norms, np.ones((len(scaled), 1)))
        return (mean, spread) if return_std else mean

    def _fit_weighted(self, features: Array, target: Array) -> Self:
        scaler, kernel = StandardScaler().fit(features), KernelOptions(kernel=self.kernel).kernel
        self._mean, self._inverse_sd = scaler.mean_, (np.ptp(features, axis=0) > 0) / scaler.scale_
        scaled, stack = (features - self._mean) * self._inverse_sd, FeatureStack(len(target))
        stack.add(scaled)
        candidates = Candidates.of([stack], kernel)
        (((_, width), _),) = candidates.choose(target[None, None], kernel)
        components = candidates.components((0, width))
        fit = fit_gp(components, Terms.bias_only(len(target)), target[None], self.weights_[None])
        self._readout = readout = fit.readout()
        variances = readout.noise_variance * np.array([1, readout.signal, fit.prior[0, 0, 0]])
        self.noise_sd_, self.signal_sd_, self.bias_sd_ = np.sqrt(variances).tolist()
        self.log_marginal_likelihood_ = float(fit.log_marginal_likelihood[0])
        self._expansion: Expansion | None = None
        self.length_scale_: float | None = None
        if width == LINEAR:
            self._loadings = scaled.T @ components.duals(fit.loadings())
            self.coef_ = self._loadings[:, 0] * self._inverse_sd
            self.intercept_ = float(readout.term_coefficients[0] - self._mean @ self.coef_)
            return self
        curved = Rbf(candidates.components((0, LINEAR)), width)
        self._loadings, self._expansion = (
            scaled[curved.landmarks].T,
            curved.expansion(components, fit.loadings()),
        )
        self.length_scale_ = float(np.sqrt(self._expansion.squared_length / 2))
        for name in ("coef_", "intercept_"):  # those of an earlier fit
            self.__dict__.pop(name, None)
        return self


def _checked(weights: Any, n_subjects: int) -> Array:
    weights = np.ones(n_subjects) if weights is None else np.array(weights, dtype=float)
    is_valid = weights.shape == (n_subjects,) and np.isfinite(weights).all() and (weights >= 0).all()
    if not is_valid or np.count_nonzero(weights) < 2:
        raise InputError(
            f"weights must be {n_subjects} finite numbers, none negative and at least 2 above 0."
        )
    return weights


class BiasAwareClassifier(ClassifierMixin, ConfoundEstimator):
    """A small network on standardised features, trained on the bias-aware cost of Ferrari et al. (2019).

    Parameters
    ----------
    cost_factor
        k, at least 1, which is plain squared loss. ``"auto"`` chooses it by cross-validation inside
        the training set, keeping together any ``groups`` given to `fit`.
    form
        ``"symmetric"`` stresses errors in every under-represented class x level cell. ``"printed"``
        stresses those of the second class at the first level, both in sorted order.
    random_state
        Decides the starting weights and the inner folds.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    Attributes
    ----------
    classes_ : (2,)
    cost_factor_ : float, the k that was used
    network_ : the fitted `Network`, which acts on standardised features
    """

    def __init__(
        self,
        cost_factor: float | str = DEFAULT_COST_FACTOR,
        *,
        form: Form = "symmetric",
        random_state: Any = 0,
        confound_columns: Columns = None,
        categorical: Columns = None,
    ):
        self.cost_factor = cost_factor
        self.form = form
        self.random_state = random_state
        self.confound_columns = confound_columns
        self.categorical = categorical

    def fit(self, X: Any, y: Any, confounds: Any = None, groups: Any = None) -> Self:
        if self.cost_factor != "auto" and not (isinstance(self.cost_factor, Real) and self.cost_factor >= 1):
            raise InputError(f"cost_factor must be 'auto' or at least 1, not {self.cost_factor!r}.")
        if self.form not in get_args(Form):
            raise InputError(f"form must be 'symmetric' or 'printed', not {self.form!r}.")
        features, variables = self._fit_inputs(X, confounds)
        check_consistent_length(features, groups)
        self.classes_, codes = read_classes(y, features)
        self._scaler = StandardScaler().set_output(transform="default").fit(features)
        self.network_ = fit_network(
            self._scaler.transform(features),
            codes,
            confound_levels(variables),
            cost_factor=None if self.cost_factor == "auto" else float(self.cost_factor),
            form=self.form,
            seed=check_random_state(self.random_state).randint(2**31 - 1),
            groups=None if groups is None else np.unique(groups, return_inverse=True)[1],
        )
        self.cost_factor_ = self.network_.cost_factor
        return self

    def predict_proba(self, X: Any) -> Array:
        features = self._features(X)
        probability = self.network_.probability(self._scaler.transform(features))
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
