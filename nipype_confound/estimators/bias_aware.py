"""Ferrari's network, as a classifier."""

from numbers import Real
from typing import Any, Self, get_args

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_consistent_length, check_random_state

from nipype_confound.errors import InputError
from nipype_confound.estimators.base import ConfoundEstimator, read_classes
from nipype_confound.estimators.confounds import Columns
from nipype_confound.methods.models.bias_cost import Form, confound_levels
from nipype_confound.methods.models.network import DEFAULT_COST_FACTOR, fit_network
from nipype_confound.methods.sample.cohort import Array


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
