"""Adjusting the features and weighting the subjects, around any estimator."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import MetaEstimatorMixin, OneToOneFeatureMixin, TransformerMixin, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import Encoding
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError
from nipype_confound.estimators.base import (
    Columns,
    ConfoundEstimator,
    Schema,
    as_table,
    read_classes,
    read_scores,
)
from nipype_confound.models.sklearn_adapter import fitted_copy, part_without_weights
from nipype_confound.models.transforms import adjustment_solver
from nipype_confound.models.weights import training_weights
from nipype_confound.options.table import AdjustmentOptions, WeightOptions


class ConfoundAdjuster(OneToOneFeatureMixin, TransformerMixin, ConfoundEstimator):
    """Replace each feature by its residual from a regression on the confounds.

    Parameters
    ----------
    spline_df : int, default: 1
        Spline terms for each continuous confound; 1 is linear.
    confound_columns : sequence of str or int, optional
        Names or positions of the columns of ``X`` that hold the confounds. They are dropped.
    categorical : sequence of str or int, optional
        Names or positions, among the confounds, of numbers that are codes for levels.

    Attributes
    ----------
    mean_ : ndarray of shape (features,)
    effects_ : ndarray of shape (confound terms, features)

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 6.

    Examples
    --------
    >>> ConfoundAdjuster().fit_transform([[1], [3], [11], [13]], confounds=list("AABB")).ravel().round(6)
    array([-1.,  1., -1.,  1.])
    """

    __metadata_request__fit: ClassVar = {"confounds": True, "controls": True}
    __metadata_request__transform: ClassVar = {"confounds": True}

    def __init__(self, spline_df: int = 1, *, confound_columns: Columns = None, categorical: Columns = None):
        self.spline_df = spline_df
        self.confound_columns = confound_columns
        self.categorical = categorical

    def fit(self, X: Any, y: Any = None, confounds: Any = None, controls: Any = None) -> Self:
        """Learn the confounds' effects on each feature.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        y : ignored
        confounds : array-like of shape (subjects, confounds), optional
        controls : array-like of bool, optional
            The subjects to learn from; by default, all.

        Returns
        -------
        self
        """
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
        """Take the learnt effects off the features.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        confounds : array-like of shape (subjects, confounds), optional

        Returns
        -------
        ndarray of shape (subjects, features)
        """
        features, variables = self._new_inputs(X, confounds)
        return features - self.mean_ - self._encoding.design(variables) @ self.effects_

    def fit_transform(self, X: Any, y: Any = None, confounds: Any = None, controls: Any = None) -> Array:
        """Call `fit`, and then `transform` on the same subjects."""
        return self.fit(X, y, confounds, controls).transform(X, confounds)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the features' names, without the `confound_columns`."""
        names = super().get_feature_names_out(input_features)
        return names if self.confound_columns is None else np.delete(names, self._confound_positions)


def instance_weights(
    y: Any,
    confounds: Any,
    *,
    categorical: Columns = None,
    density: str = "gaussian",
    truncate_weights: float | None = None,
) -> Array:
    """Weigh subjects by P(y) / P(y | confounds), so that the target is unrelated to the confounds.

    Parameters
    ----------
    y : array-like of shape (subjects,)
        With two values, it is two classes.
    confounds : array-like of shape (subjects, confounds)
    categorical
        As for `ConfoundAdjuster`.
    density, truncate_weights
        As for `DensityWeighted`.

    Returns
    -------
    ndarray of shape (subjects,)
        With a mean of 1.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 19.

    Examples
    --------
    >>> instance_weights([0, 0, 0, 1, 0, 1, 1, 1], list("AAAABBBB")).round(2)
    array([0.67, 0.67, 0.67, 2.  , 2.  , 0.67, 0.67, 0.67])
    """
    y = np.asarray(y)
    table = as_table(confounds, len(y))
    target = _target(y, y, two_classes=len(np.unique(y)) == 2)
    options = WeightOptions(density=density, truncate_weights=truncate_weights)
    return weights_of(target, Schema.of(table, categorical).variables(table), options)


def weights_of(target: Variable, confounds: tuple[Variable, ...], options: WeightOptions) -> Array:
    """Return the density weights of a target and confounds that are coded already."""
    rows = np.arange(len(target.values))
    return training_weights(Cohort(rows, rows, as_target(target), confounds), target.values[None], options)[0]


def _target(y: Any, features: Array, *, two_classes: bool) -> Variable:
    if not two_classes:
        return Variable("y", read_scores(y, features))
    classes, codes = read_classes(y, features)
    return Variable("y", codes.astype(float), tuple(map(str, classes)))


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.estimator, method)


class DensityWeighted(MetaEstimatorMixin, ConfoundEstimator):
    """Fit a regressor or a two-class classifier with the weights P(y) / P(y | confounds).

    Parameters
    ----------
    estimator : estimator
        It must take ``sample_weight``. In a pipeline, a search, a vote or a stack, each model must.
        It gets a DataFrame if `X` is one, without the `confound_columns`.
    density : {"gaussian", "flexible"}, default: "gaussian"
        Of a continuous target. ``"flexible"`` is for skewed or bounded scores.
    truncate_weights : float, optional
        Cap the weights at this quantile; 1 leaves them as they are. By default the cap is 3 times their mean.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone.
    weights_ : ndarray of shape (training subjects,)

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 19.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = np.arange(8.0)[:, None], [0, 0, 0, 1, 0, 1, 1, 1]
    >>> DensityWeighted(LogisticRegression()).fit(X, y, confounds=list("AAAABBBB")).weights_.round(2)
    array([0.67, 0.67, 0.67, 2.  , 2.  , 0.67, 0.67, 0.67])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        density: str = "gaussian",
        truncate_weights: float | None = None,
        confound_columns: Columns = None,
        categorical: Columns = None,
    ):
        self.estimator = estimator
        self.density = density
        self.truncate_weights = truncate_weights
        self.confound_columns = confound_columns
        self.categorical = categorical

    def fit(self, X: Any, y: Any, confounds: Any = None) -> Self:
        """Weigh the subjects, and fit a clone of the estimator.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        y : array-like of shape (subjects,)
        confounds : array-like of shape (subjects, confounds), optional

        Returns
        -------
        self
        """
        if part := part_without_weights(self.estimator):
            raise InputError(f"{part}.fit takes no sample_weight, so it cannot be weighted.")
        features, variables = self._fit_inputs(X, confounds)
        target = _target(y, features, two_classes=is_classifier(self.estimator))
        self.weights_ = weights_of(target, variables, WeightOptions.pick(vars(self)))
        self.estimator_ = fitted_copy(
            self.estimator, self._named_like(X, features), np.asarray(y).ravel(), self.weights_
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return the fitted estimator's predictions."""
        return self._ask("predict", X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        """Return the fitted estimator's probabilities."""
        return self._ask("predict_proba", X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        """Return the fitted estimator's decision function."""
        return self._ask("decision_function", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fitted estimator's own score, weighted only by any `sample_weight` given here."""
        features = self._named_like(X, self._features(X))
        with config_context(enable_metadata_routing=False):  # or a Pipeline would want a request for them
            return self.estimator_.score(
                features, y, **({} if sample_weight is None else {"sample_weight": sample_weight})
            )

    @property
    def classes_(self) -> Array:
        """The fitted classifier's classes."""
        return self.estimator_.classes_

    def _ask(self, method: str, X: Any) -> Any:
        features = self._named_like(X, self._features(X))
        return getattr(self.estimator_, method)(features)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.target_tags.required = inner.estimator_type, True
        tags.regressor_tags, tags.classifier_tags = inner.regressor_tags, inner.classifier_tags
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_class = tags.classifier_tags.multi_label = False
        return tags
