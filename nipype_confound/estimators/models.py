"""The weighted Gaussian process as a regressor, and Ferrari's network as a classifier."""

from numbers import Real
from typing import Any, Self, get_args

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_consistent_length, check_random_state

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import Terms
from nipype_confound.data.splits import Split
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError
from nipype_confound.estimators.base import Columns, ConfoundEstimator, read_classes, read_scores
from nipype_confound.estimators.transformers import weights_of
from nipype_confound.models.disclosure import exact_form
from nipype_confound.models.gp.kernels import FeatureStack
from nipype_confound.models.learners import GaussianProcess, SplitData
from nipype_confound.models.model import FittedModel
from nipype_confound.models.network import DEFAULT_COST_FACTOR, Form, confound_levels, fit_network
from nipype_confound.models.transforms import Removal, Transform
from nipype_confound.options.table import ModelOptions, WeightOptions


class _Standardising(Transform):
    """The strategies' standardising, less their dropping of rare features, which is for shared models."""

    def _rare_features(self, train: Array, ranges: Array) -> Array:
        return np.empty(0, int)


class WeightedGPRegressor(RegressorMixin, ConfoundEstimator):
    """Gaussian process regression on standardised features, in which a subject's noise is sigma^2 / w.

    Parameters
    ----------
    weighting : "density" or None, default: "density"
        ``"density"`` takes w = P(y) / P(y | confounds). None needs no confounds, and takes w from the
        ``weights`` given to `fit`, or else 1.
    kernel : {"linear", "rbf", "auto"}, default: "linear"
        The width of ``"rbf"`` is chosen by marginal likelihood, and ``"auto"`` is linear or quadratic.
    density, truncate_weights
        As for `DensityWeighted`.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    Attributes
    ----------
    coef_ : ndarray of shape (features,)
        In the features' own units. Only for the linear kernel.
    intercept_ : float
        Only for the linear kernel.
    length_scale_ : float or None
        Of the rbf kernel, on the standardised features.
    signal_sd_, bias_sd_ : float
        The amplitudes of the kernel and of the constant.
    noise_sd_ : float
        For a subject of weight 1.
    weights_ : ndarray of shape (training subjects,)
    log_marginal_likelihood_ : float

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Section 4.2.4.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> model = WeightedGPRegressor().fit(X, 2 * X[:, 0], confounds=["A", "B"] * 20)
    >>> model.coef_[0].round(1).item()
    2.0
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

    def fit(self, X: Any, y: Any, confounds: Any = None, weights: Any = None, groups: Any = None) -> Self:
        """Weigh the subjects, and fit the GP.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        y : array-like of shape (subjects,)
        confounds : array-like of shape (subjects, confounds), optional
        weights : array-like of shape (subjects,), optional
            Precisions. They are not scikit-learn's ``sample_weight``, which counts repeats.
        groups : array-like of shape (subjects,), optional
            Families, or people who were scanned more than once. The noise then allows for them.

        Returns
        -------
        self
        """
        if self.weighting is None:
            features = self._features(X, reset=True)
            target, self.weights_ = read_scores(y, features), _checked(weights, len(features))
        elif self.weighting == "density" and weights is None:
            features, variables = self._fit_inputs(X, confounds)
            target = read_scores(y, features)
            self.weights_ = weights_of(Variable("y", target), variables, WeightOptions.pick(vars(self)))
        else:
            raise InputError("weighting must be 'density' or None, and None if you pass your own weights.")
        check_consistent_length(features, groups)
        units = None if groups is None else np.unique(groups, return_inverse=True)[1]
        return self._fit_weighted(features, target, units)

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict the target.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        return_std : bool, default: False

        Returns
        -------
        mean : ndarray of shape (subjects,)
            The posterior mean.
        std : ndarray of shape (subjects,)
            The standard deviation, with the noise in it. Only with `return_std`.
        """
        features = self._features(X)
        mean, spread = self._model.predict(features, ())
        return (mean, spread) if return_std else mean

    def _fit_weighted(self, features: Array, target: Array, units: Array | None) -> Self:
        options, stack = ModelOptions(kernel=self.kernel), FeatureStack(len(target))
        rows = np.arange(len(target))
        sample, everyone = (
            Cohort(rows, rows, as_target(Variable("y", target)), (), units),
            Split.of(rows >= 0, rows < 0),
        )
        transform = _Standardising().prepared(sample, everyone, options.spline_df, lambda: [features])
        scaled, feature_map = transform.apply(features)
        stack.add(scaled)
        kernels = stack.components()
        terms, removal = Terms.bias_only(len(target)), Removal.of_nothing(len(target))
        data = SplitData(
            sample, kernels, terms, Terms.bias_only(0), removal, options, 0, features.shape[1], self.kernel
        )
        ((data, _),) = data.by_kernel(target[None])
        solution = GaussianProcess().fit(data, target[None], self.weights_[None]).solution()
        duals, expansion = exact_form([solution], data)
        loadings = duals.T @ scaled
        self._model = FittedModel(
            strategy="weighted",
            target=sample.target.take(np.empty(0, int)),
            feature_map=feature_map,
            loadings=loadings,
            expansion=expansion,
            readouts=(solution.readout,),
        )
        statistics = solution.statistics
        self.noise_sd_, self.signal_sd_ = statistics["noise_sd"], statistics["signal_sd"]
        self.bias_sd_, self.log_marginal_likelihood_ = (
            statistics["bias_sd"],
            statistics["log_marginal_likelihood"],
        )
        self.length_scale_ = float(np.sqrt(expansion.squared_length / 2)) if expansion else None
        for name in ("coef_", "intercept_"):  # those of an earlier fit
            self.__dict__.pop(name, None)
        if expansion is None:
            self.coef_ = loadings[0] * feature_map.inverse_sd
            at_the_mean = self._model.predict(feature_map.mean[None], ())[0][0]
            self.intercept_ = float(at_the_mean - feature_map.mean @ self.coef_)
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
    """A small network on standardised features, trained on a bias-aware cost.

    Parameters
    ----------
    cost_factor : float or "auto", default: 10
        k, at least 1, which is plain squared loss. ``"auto"`` chooses it by cross-validation inside
        the training set, keeping together any ``groups`` given to `fit`.
    form : {"symmetric", "printed"}, default: "symmetric"
        ``"symmetric"`` stresses errors in every under-represented class x level cell. ``"printed"``
        stresses those of the second class at the first level, both in sorted order.
    random_state : int, RandomState or None, default: 0
        Decides the starting weights and the inner folds.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    cost_factor_ : float
        The k that was used.
    threshold_ : float
        The second class's share of the training subjects.
    network_ : Network
        It acts on standardised features.

    References
    ----------
    Ferrari et al. (2019), Proceedings of the ISMRM, abstract 4893.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> model = BiasAwareClassifier().fit(X, X[:, 0] > 0, confounds=["A", "B"] * 30)
    >>> model.predict([[2, 0, 0], [-2, 0, 0]]).tolist()
    [True, False]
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
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        y : array-like of shape (subjects,)
            Of two classes.
        confounds : array-like of shape (subjects, confounds), optional
        groups : array-like of shape (subjects,), optional
            Families, or people who were scanned more than once.

        Returns
        -------
        self
        """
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
        self.cost_factor_, self.threshold_ = self.network_.cost_factor, float(codes.mean())
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities (subjects, 2) of `classes_`."""
        features = self._features(X)
        probability = self.network_.probability(self._scaler.transform(features))
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> Array:
        """Return each subject's class: the second where its probability reaches `threshold_`."""
        is_second = self.predict_proba(X)[:, 1] >= self.threshold_
        return self.classes_[is_second.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
