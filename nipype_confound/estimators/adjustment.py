"""Regressing the confounds out of the features, as a transformer."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from nipype_confound.errors import InputError
from nipype_confound.estimators.base import ConfoundEstimator
from nipype_confound.estimators.confounds import Columns
from nipype_confound.methods.remedies.adjustment import adjustment_solver
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.encoding import Encoding
from nipype_confound.options.analysis import AdjustmentOptions


class ConfoundAdjuster(OneToOneFeatureMixin, TransformerMixin, ConfoundEstimator):
    """Replace each feature by its residual from a regression on the confounds (Rao Eq. 6).

    Parameters
    ----------
    spline_df
        Spline terms for each continuous confound; 1 is linear.
    confound_columns
        Names or positions of the columns of ``X`` that hold the confounds. They are dropped.
    categorical
        Names or positions, among the confounds, of numbers that are codes for levels.

    Attributes
    ----------
    mean_ : (features,)
    effects_ : (confound terms, features)
    """

    __metadata_request__fit: ClassVar = {"confounds": True, "controls": True}
    __metadata_request__transform: ClassVar = {"confounds": True}

    def __init__(self, spline_df: int = 1, *, confound_columns: Columns = None, categorical: Columns = None):
        self.spline_df = spline_df
        self.confound_columns = confound_columns
        self.categorical = categorical

    def fit(self, X: Any, y: Any = None, confounds: Any = None, controls: Any = None) -> Self:
        """Fit on every row, or on those where `controls` is True. `y` is never read."""
        features, variables = self._fit_inputs(X, confounds)
        if controls is not None:
            controls = np.asarray(controls)
            if controls.dtype != bool or controls.shape != (len(features),) or controls.sum() < 3:
                raise InputError("controls must be True or False for each subject, and True for at least 3.")
            features, variables = features[controls], tuple(variable.take(controls) for variable in variables)
        self._encoding = Encoding.fit(variables, AdjustmentOptions(spline_df=self.spline_df).spline_df)
        self.mean_ = features.mean(axis=0)
        self.effects_ = adjustment_solver(self._encoding.design(variables)) @ (features - self.mean_)
        return self

    def transform(self, X: Any, confounds: Any = None) -> Array:
        features, variables = self._new_inputs(X, confounds)
        return features - self.mean_ - self._encoding.design(variables) @ self.effects_

    def fit_transform(self, X: Any, y: Any = None, confounds: Any = None, controls: Any = None) -> Array:
        return self.fit(X, y, confounds, controls).transform(X, confounds)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        names = super().get_feature_names_out(input_features)
        return names if self.confound_columns is None else np.delete(names, self._confound_positions)
