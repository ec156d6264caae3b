"""Getting instance weights to every model inside a scikit-learn estimator.

Searches, votes, stacks and boosting hand ``sample_weight`` on to the models that they hold. Only a `Pipeline`
does not, so each one is lent a `fit` that does. Metadata routing would need a request on every part, and
AdaBoost refuses it.
"""

from collections.abc import Iterator
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from nipype_confound.methods.sample.cohort import Array

_SEARCH = GridSearchCV.__base__
_HAND_ON = (
    *(_SEARCH, TransformedTargetRegressor),
    *(StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor),
)
"""Their `fit` takes any keyword, and gives it to their models. Another such `fit` might drop it unseen."""


class _WeightedPipeline(Pipeline):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **others: Any) -> Any:
        """The weights go to the last step, and to an earlier one that has asked for them."""
        if sample_weight is not None:
            asking = [name for name, step in self.steps[:-1] if _asks_for_weights(step)]
            others |= {f"{name}__sample_weight": sample_weight for name in (*asking, self.steps[-1][0])}
        return super().fit(X, y, **others)


def fitted_copy(
    estimator: Any,
    features: Array,
    targets: Array,
    weights: Array | None = None,
    *,
    seed: int | None = None,
    units: Array | None = None,
) -> Any:
    """A fitted clone. `seed` fills each unset ``random_state``. A search by groups gets `units`."""
    model, keywords = clone(estimator), {}
    for part in _parts(model):
        if seed is not None and vars(part).get("random_state", seed) is None:
            part.random_state = seed
        if weights is not None and type(part) is Pipeline:
            part.__class__ = _WeightedPipeline
    if weights is not None:
        keywords["sample_weight"] = weights
    if units is not None:
        keywords |= dict.fromkeys(_group_keywords(model), units)
    with config_context(enable_metadata_routing=False):
        model.fit(features, targets, **keywords)
    for part in _parts(model) if weights is not None else ():
        if type(part) is _WeightedPipeline:
            part.__class__ = Pipeline
    return model


def part_without_weights(estimator: Any) -> str | None:
    """The name of a model that weights would not reach, if there is one.

    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> part_without_weights(Pipeline([("last", KNeighborsRegressor())]))
    'KNeighborsRegressor'
    """
    if isinstance(estimator, BaggingClassifier | BaggingRegressor):  # it draws its samples by the weights
        return None
    hands_on = type(estimator) in (Pipeline, RFE) or isinstance(estimator, _HAND_ON)
    if not hands_on and not has_fit_parameter(estimator, "sample_weight"):
        return type(estimator).__name__
    return next(filter(None, map(part_without_weights, _models_in(estimator))), None)


def _models_in(estimator: Any) -> list[Any]:
    """The models that it fits itself: for a search, in each form that the candidates give them."""
    if isinstance(estimator, Pipeline):
        return [estimator.steps[-1][1]]
    if isinstance(estimator, _SEARCH):
        return [
            clone(estimator.estimator).set_params(**clone(each, safe=False)) for each in _swaps(estimator)
        ]
    held = estimator.get_params(deep=False).values() if hasattr(estimator, "get_params") else ()
    return [part for part in _outermost(list(held)) if hasattr(part, "fit") and _is_model(part)]


def _swaps(search: Any) -> Iterator[dict[str, Any]]:
    """A search's candidates, with only the parameters whose values hold estimators."""
    grids = getattr(search, "param_grid", getattr(search, "param_distributions", {}))
    for grid in [grids] if isinstance(grids, dict) else grids:
        yield from ParameterGrid(
            {
                name: values
                for name, values in grid.items()
                if any(isinstance(part, BaseEstimator) for part in _outermost(values))
            }
        )


def _is_model(part: Any) -> bool:
    """As against a transformer. A stack has no `predict` until it is fitted."""
    return hasattr(part, "predict") or isinstance(part, _HAND_ON)


def _asks_for_weights(step: Any) -> bool:
    return bool(get_routing_for_object(step).consumes("fit", ["sample_weight"]))


def _group_keywords(model: Any) -> list[str]:
    if isinstance(model, Pipeline):
        return [f"{model.steps[-1][0]}__{name}" for name in _group_keywords(model.steps[-1][1])]
    if isinstance(model, _SEARCH) and get_routing_for_object(model.cv).consumes("split", ["groups"]):
        return ["groups"]
    return []


def _parts(value: Any) -> Iterator[Any]:
    """Every estimator and splitter within, among the parameters and among the fitted attributes."""
    pending, seen = list(_outermost(value)), set()
    while pending:
        if id(part := pending.pop()) not in seen:
            seen.add(id(part))
            yield part
            pending += _outermost(vars(part))


def _outermost(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _outermost(item)
    elif not isinstance(value, type) and (hasattr(value, "get_params") or hasattr(value, "get_n_splits")):
        yield value
