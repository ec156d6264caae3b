"""The weighted Gaussian process, as a regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler

from nipype_confound.errors import InputError
from nipype_confound.estimators.base import ConfoundEstimator, read_scores
from nipype_confound.estimators.confounds import Columns
from nipype_confound.estimators.weighting import weights_of
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.gp import fit_gp
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import Terms
from nipype_confound.options.analysis import WeightOptions


class WeightedGPRegressor(RegressorMixin, ConfoundEstimator):
    """A linear-kernel GP on standardised features, in which a subject's noise variance is sigma^2 / w.

    Parameters
    ----------
    weighting
        ``"density"`` takes w = P(y) / P(y | confounds), as in Rao 4.2.4. None needs no confounds,
        and takes w from the ``weights`` given to `fit`, or else 1.
    density, truncate_weights
        As for `DensityWeighted`.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    Attributes
    ----------
    coef_ : (features,), in the features' own units
    intercept_ : float
    weights_ : (training subjects,)
    noise_sd_ : float, for a subject of weight 1
    log_marginal_likelihood_ : float
    """

    def __init__(
        self,
        weighting: str | None = "density",
        *,
        density: str = "gaussian",
        truncate_weights: float | None = None,
        confound_columns: Columns = None,
        categorical: Columns = None,
    ):
        self.weighting = weighting
        self.confound_columns = confound_columns
        self.categorical = categorical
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
        features = self._features(X)
        if not return_std:
            return features @ self.coef_ + self.intercept_
        scaled = (features - self._mean) * self._inverse_sd
        return self._readout.predict(
            scaled @ self._loadings, (scaled**2).sum(axis=1), np.ones((len(scaled), 1))
        )

    def _fit_weighted(self, features: Array, target: Array) -> Self:
        scaler = StandardScaler().fit(features)
        self._mean, self._inverse_sd = scaler.mean_, (np.ptp(features, axis=0) > 0) / scaler.scale_
        scaled = (features - self._mean) * self._inverse_sd
        components = Components.from_features(scaled, scaled[:0])
        fit = fit_gp(components, Terms.bias_only(len(target)), target[None], self.weights_[None])
        self._loadings, self._readout = scaled.T @ components.duals(fit.loadings()), fit.readout()
        self.coef_ = self._loadings[:, 0] * self._inverse_sd
        self.intercept_ = float(self._readout.term_coefficients[0] - self._mean @ self.coef_)
        self.noise_sd_ = float(np.sqrt(self._readout.noise_variance))
        self.log_marginal_likelihood_ = float(fit.log_marginal_likelihood[0])
        return self


def _checked(weights: Any, n_subjects: int) -> Array:
    weights = np.ones(n_subjects) if weights is None else np.array(weights, dtype=float)
    is_valid = weights.shape == (n_subjects,) and np.isfinite(weights).all() and (weights >= 0).all()
    if not is_valid or np.count_nonzero(weights) < 2:
        raise InputError(
            f"weights must be {n_subjects} finite numbers, none negative and at least 2 above 0."
        )
    return weights
