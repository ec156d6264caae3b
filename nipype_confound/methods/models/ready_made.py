"""The estimators that have a short name. They get standardised features, so they scale none themselves."""

from collections.abc import Callable
from typing import Any

import numpy as np


def as_estimator(choice: Any, for_classes: bool) -> Any:
    """A short name's estimator. Anything else is left as it is."""
    return READY_MADE[choice](for_classes) if isinstance(choice, str) else choice


def _ridge(for_classes: bool) -> Any:
    from sklearn.linear_model import RidgeCV

    return RidgeCV(alphas=np.logspace(-1, 7, 17))


def _svr(for_classes: bool) -> Any:
    """C and epsilon are in the target's units, so a score is standardised too."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC, SVR

    return SVC() if for_classes else TransformedTargetRegressor(SVR(), transformer=StandardScaler())


def _logistic(for_classes: bool) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=1000)


def _forest(for_classes: bool) -> Any:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    if for_classes:
        return RandomForestClassifier()
    return RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5)


READY_MADE: dict[str, Callable[[bool], Any]] = {
    "ridge": _ridge,
    "svr": _svr,
    "logistic": _logistic,
    "forest": _forest,
}
