"""The headline model, or its correction around any estimator, as a regressor and a classifier."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from nipype_confound.data.cohort import Array, Cohort, Variable, likeliest_site
from nipype_confound.data.splits import Plan, Split
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError
from nipype_confound.estimators.base import Columns, ConfoundEstimator, read_scores
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.new_sites import TRAINED, UNSEEN, NewSite
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import ModelOptions

_WANTS_CONFOUNDS = {"confounds": True}


class _ConfoundCorrected(ConfoundEstimator):
    """The strategy ``prior-corrected``, fitted as the model that a run saves."""

    __metadata_request__predict: ClassVar = _WANTS_CONFOUNDS
    __metadata_request__score: ClassVar = _WANTS_CONFOUNDS

    def __init__(
        self,
        estimator: Any = None,
        *,
        kernel: str | None = None,
        spline_df: int = ModelOptions.spline_df,
        random_state: Any = 0,
        confound_columns: Columns = None,
        categorical: Columns = None,
    ):
        self.estimator = estimator
        self.kernel = kernel
        self.spline_df = spline_df
        self.random_state = random_state
        self.confound_columns = confound_columns
        self.categorical = categorical

    def fit(self, X: Any, y: Any, confounds: Any = None, groups: Any = None) -> Self:
        """Fit the model, and learn its correction from held-out predictions of the same subjects.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        y : array-like of shape (subjects,)
        confounds : array-like of shape (subjects, confounds), optional
        groups : array-like of shape (subjects,), optional
            Families, or people who were scanned more than once. They are held out together.

        Returns
        -------
        self
        """
        features, variables = self._fit_inputs(X, confounds)
        check_consistent_length(features, groups)
        rows = np.arange(len(features))
        units = None if groups is None else np.unique(column_or_1d(groups), return_inverse=True)[1]
        target = as_target(self._target(y, features))
        site = "" if target.is_categorical else likeliest_site(variables)
        cohort = Cohort(rows.astype(str), rows, target, variables, units, {}, site)
        everyone = Plan("holdout", (Split.of(rows >= 0, rows < 0),), pooled=False, drawn_by_target=False)
        is_seed = isinstance(self.random_state, int)
        model = cross_predict(
            features,
            cohort,
            everyone,
            STRATEGIES["prior-corrected"].with_estimator(self.estimator),
            options=ModelOptions(kernel=self.kernel, spline_df=self.spline_df),
            seed=self.random_state if is_seed else check_random_state(self.random_state).randint(2**31 - 1),
            with_model=True,
            save_subjects=True,
        ).model
        assert model is not None
        self._model = model
        return self

    def _target(self, y: Any, features: Array) -> Variable:
        raise NotImplementedError

    def _predicted(self, X: Any, confounds: Any) -> Array:
        features, variables = self._new_inputs(X, confounds)
        by_name = {variable.name: variable for variable in variables}
        return self._model.predict(features, [by_name[used.name] for used, _ in self._model.uses])[0]


class ConfoundCorrectedRegressor(RegressorMixin, _ConfoundCorrected):
    """Predict a score, and take the confounds' effect off the prediction.

    This is the headline model of `run_analysis`, ``prior-corrected``. Held-out predictions of the training
    subjects show how far each confound moves the prediction *given the target*. That much is taken off, so
    the target's own signal stays, and a new subject needs only features and confounds. It aims at a
    population in which target and confounds are unrelated.

    Parameters
    ----------
    estimator : regressor, optional
        In place of the built-in model. It gets the standardised features, and is fitted to everyone, to
        five inner folds, and to up to five folds of the sites.
    kernel : {"linear", "rbf", "auto"}, optional
        Of the built-in model, whose own is ``"auto"``.
    spline_df : int, default: 3
        How much a continuous confound's effect may curve; 1 is a straight line.
    random_state : int, RandomState or None, default: 0
        Decides the inner folds, and fills an unset ``random_state`` of `estimator`.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 13.

    Examples
    --------
    On simulated subjects:

    >>> X, site = np.random.default_rng(0).normal(size=(60, 3)), ["A", "B"] * 30
    >>> model = ConfoundCorrectedRegressor().fit(X, 2 * X[:, 0], confounds=site)
    >>> model.predict([[1, 0, 0]], confounds=["A"]).round(1).tolist()
    [2.0]
    """

    def predict(self, X: Any, confounds: Any = None) -> Array:
        """Return each subject's predicted score, given their features and confounds."""
        return self._predicted(X, confounds)

    def predict_interval(self, X: Any, confounds: Any = None) -> Array:
        """Return each subject's 95% interval, as `predict` gives it for a saved model.

        Its width follows the prediction and the site, and allows for a site that `fit` did not see.

        Parameters
        ----------
        X : array-like of shape (subjects, features)
        confounds : array-like of shape (subjects, confounds), optional

        Returns
        -------
        ndarray of shape (subjects, 2)
            The lower and the upper end.
        """
        features, variables = self._new_inputs(X, confounds)
        model, by_name = self._model, {variable.name: variable for variable in variables}
        site, ends = by_name.get(model.site_name), np.empty((len(features), 2))
        places = (
            np.full(len(features), TRAINED) if site is None else np.where(site.codes < 0, UNSEEN, TRAINED)
        )
        for place in np.unique(places):
            rows = np.flatnonzero(places == place)
            own = [by_name[used.name].take(rows) for used, _ in model.uses]
            names = None if site is None else np.array(site.levels)[site.codes[rows]]
            columns = NewSite(model, model.site_name).predict(features[rows], own, place, sites=names)[0]
            ends[rows] = np.column_stack([columns["predicted_low"], columns["predicted_high"]])
        return ends

    def score(self, X: Any, y: Any, sample_weight: Any = None, confounds: Any = None) -> float:
        """Return the R² on these subjects as sampled, which is no score for the population."""
        return r2_score(y, self.predict(X, confounds), sample_weight=sample_weight)

    def _target(self, y: Any, features: Array) -> Variable:
        return Variable("y", read_scores(y, features))


class ConfoundCorrectedClassifier(ClassifierMixin, _ConfoundCorrected):
    """Predict two or more classes, and take the confounds' effect off their calibrated probabilities.

    This is `ConfoundCorrectedRegressor` for classes.

    Parameters
    ----------
    estimator : classifier or regressor, optional
        In place of the built-in model. With several classes, one is fitted for each against the rest.
    kernel, spline_df, random_state
        As for `ConfoundCorrectedRegressor`.
    confound_columns, categorical
        As for `ConfoundAdjuster`.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)

    Examples
    --------
    On simulated subjects:

    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> model = ConfoundCorrectedClassifier().fit(X, X[:, 0] > 0, confounds=["A", "B"] * 30)
    >>> model.predict([[2, 0, 0], [-2, 0, 0]], confounds=["A", "A"]).tolist()
    [True, False]
    """

    __metadata_request__predict_proba: ClassVar = _WANTS_CONFOUNDS

    def predict_proba(self, X: Any, confounds: Any = None) -> Array:
        """Return the probabilities (subjects, classes) of `classes_`, given features and confounds."""
        predicted = self._predicted(X, confounds)
        return predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])

    def predict(self, X: Any, confounds: Any = None) -> Array:
        """Return each subject's class: that whose probability is the largest multiple of `class_prior_`."""
        called = (self.predict_proba(X, confounds) / self.class_prior_).argmax(axis=1)
        return self.classes_[called]

    @property
    def class_prior_(self) -> Array:
        """The shares of `classes_` that the probabilities assume: as a rule, those in training."""
        threshold = self._model.threshold
        return np.array([1 - threshold, threshold] if isinstance(threshold, float) else threshold)

    def score(self, X: Any, y: Any, sample_weight: Any = None, confounds: Any = None) -> float:
        """Return the accuracy on these subjects as sampled, which is no score for the population."""
        return accuracy_score(y, self.predict(X, confounds), sample_weight=sample_weight)

    def _target(self, y: Any, features: Array) -> Variable:
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(features, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class.")
        return Variable("y", codes.astype(float), tuple(map(str, self.classes_)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.confound_columns is not None  # it forgoes what those tell
        return tags
