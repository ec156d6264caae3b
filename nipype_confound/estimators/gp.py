"""The weighted Gaussian process, as a regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler

from nipype_confound.errors import InputError
from nipype_confound.estimators.base import ConfoundEstimator, read_scores
from nipype_confound.estimators.confounds import Columns
from nipype_confound.estimators.weighting import weights_of
from nipype_confound.methods.models.candidates import LINEAR, Candidates
from nipype_confound.methods.models.components import FeatureStack
from nipype_confound.methods.models.gp import fit_gp
from nipype_confound.methods.models.rbf import Expansion, Rbf
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import Terms
from nipype_confound.options.analysis import KernelOptions, WeightOptions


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
