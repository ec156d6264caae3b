"""scikit-learn's estimators: routing weights through them, trying them out, and finding subjects in them.

Searches, votes, stacks and boosting hand ``sample_weight`` on to the models that they hold. Only a `Pipeline`
does not, so each one is lent a `fit` that does. Metadata routing would need a request on every part, and
AdaBoost refuses it.

- Weights reach a pipeline's last step, and earlier ones that request them; a search's fits and its score; and
  every member of a vote or a stack. A ``fit`` that takes only ``**kwargs`` is refused.
- A ``random_state`` of None is set from ``--seed``. A search whose ``cv`` splits by group is given the
  groups.
- Corrections, intervals, and the probabilities of a classifier that has none, come from five folds within the
  training set. Several classes are each fitted against the rest.
"""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
from scipy import sparse
from scipy.linalg import orth
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier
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

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Encoding
from nipype_confound.models.user_estimator import EstimatorReadout
from nipype_confound.numerics import stream


def keeps_training_rows(readout: EstimatorReadout, inputs: Array, targets: Array, units: Array) -> bool:
    """Tell whether a fitted estimator holds its training subjects, from its contents and not from its class.

    It does if any table in it, however deep,

    - has a row that is some subject's, as they enter it or any step inside it (support vectors);
    - has a row for each subject, and one fewer when it is fitted without one of them (neighbours, scores); or
    - spans much of the subjects, and little else (nearly all their principal axes).

    Parameters
    ----------
    readout : EstimatorReadout
    inputs : ndarray of shape (subjects, inputs)
    targets, units : ndarray of shape (subjects,)
        What it was fitted to.

    Returns
    -------
    bool
    """

    tables, n_rows = _tables_in(readout.estimator), len(inputs)
    if any(_spans(table, inputs) for table in tables) or _share_a_row(tables, _steps_of(readout, inputs)):
        return True
    if not any(n_rows in table.shape for table in tables):
        return False
    kept = np.arange(n_rows) != np.argmax(targets == np.sort(targets)[n_rows // 2])
    with warnings.catch_warnings(action="ignore"):
        fewer = fitted_copy(readout.estimator, inputs[kept], targets[kept], seed=0, units=units[kept])
    before, after = (sum(each.shape.count(n_rows - 1) for each in own) for own in (tables, _tables_in(fewer)))
    return after > before


def _as_table(value: Any) -> Array | None:
    """Numbers in rows and columns, however they are held."""
    if sparse.issparse(value):
        value = value.toarray()
    elif isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple | np.ndarray):
        with suppress(ValueError, TypeError):  # ragged
            value = np.array(value)
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or value.ndim < 2 or not value.size:
        return None
    return np.asarray(value).reshape(-1, value.shape[-1])


def _tables_in(estimator: Any) -> list[Array]:
    """Pickling visits everything that a saved copy would hold."""
    tables = []

    class Visitor(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if (table := _as_table(value)) is None:
                return None
            tables.append(table)
            return len(tables)

    with suppress(Exception):  # what cannot be pickled is refused when it is saved, with the reason
        Visitor(io.BytesIO()).dump(estimator)
    return tables


def _steps_of(readout: EstimatorReadout, inputs: Array) -> list[Array]:
    """The subjects in each form that a function is given or returns while they are scored.

    The two classes' probabilities are no form of them, and match a tree's leaves.
    """
    from joblib import parallel_config

    found = {id(inputs): inputs}

    def note(frame: Any, event: str, returned: Any) -> None:
        for value in (returned, *frame.f_locals.values()) if event == "return" else ():
            is_array = isinstance(value, np.ndarray) or sparse.issparse(value)
            if is_array and value.ndim == 2 and value.shape[0] == len(inputs) and value.shape[1] > 1:
                found[id(value)] = value

    previous = sys.getprofile()
    with parallel_config("sequential"):
        sys.setprofile(note)
        try:
            readout.scores(inputs)
        finally:
            sys.setprofile(previous)
    tables = (table for table in map(_as_table, found.values()) if table is not None)
    return [each for each in tables if each.shape[1] != 2 or not np.allclose(each.sum(axis=1), each[0].sum())]


def _share_a_row(tables: list[Array], steps: list[Array]) -> bool:
    """A row that three subjects have is nobody's own. Rows are matched by a few random sums of them."""
    from scipy.spatial import KDTree

    for step in steps:
        alike = [each for table in tables for each in (table, table.T) if each.shape[1] == step.shape[1]]
        if not alike or not np.isfinite(step).all():
            continue
        mixing = stream(0, "rows").standard_normal((step.shape[1], 4))
        sums, stored = step @ mixing, np.vstack([each @ mixing for each in alike])
        stored = stored[np.isfinite(stored).all(axis=1)]
        counts = KDTree(sums).query_ball_point(stored, 1e-5 * sums.std(axis=0).max(), return_length=True)
        if np.count_nonzero((counts > 0) & (counts < 3)) > 1:
            return True
    return False


def _spans(table: Array, inputs: Array) -> bool:
    rows = table if table.shape[1] == inputs.shape[1] else table.T
    if rows.shape[1] != inputs.shape[1] or not len(inputs) / 4 < len(rows) <= len(inputs) < rows.shape[1]:
        return False
    axes = orth(np.nan_to_num(rows).T)
    own = axes - (subjects := orth(inputs.T)) @ (subjects.T @ axes)
    return bool(axes.shape[1] > len(inputs) / 4 and (own**2).sum() < 0.01 * axes.shape[1])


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
    """Fit a clone. `seed` fills each unset ``random_state``, and a search by groups gets `units`."""
    model, keywords = clone(estimator), {}
    for part in _parts(model):
        if seed is not None and vars(part).get("random_state", seed) is None:
            part.random_state = seed % 2**32  # scikit-learn takes no larger one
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
    """Return the name of a model in the estimator that weights would not reach, if there is one.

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


def as_estimator(choice: Any, for_classes: bool) -> Any:
    """Return the estimator of a short name. Anything else is left as it is."""
    return READY_MADE[choice](for_classes) if isinstance(choice, str) else choice


def _ridge(for_classes: bool) -> Any:
    from sklearn.linear_model import RidgeCV

    return RidgeCV(alphas=np.logspace(-1, 7, 17))


def _svr(for_classes: bool) -> Any:
    """C and epsilon are in the target's units, so a score is standardised too."""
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


_SMALL = (100, 50)


def fault_with_weights(estimator: Any) -> str | None:
    """Return the error that weights cause in a small fit which succeeds without them, if any."""
    fault = _fault(estimator, weighted=True)
    return fault if fault and not _fault(estimator, weighted=False) else None


def fits_the_confounds(estimator: Any, sample: Cohort) -> bool:
    """Try it on the confounds alone, where one made for many features, as with ``PCA(10)``, may fail."""
    columns = Encoding.fit(sample.confounds).terms(sample.confounds).columns[:, 1:]
    try:
        with warnings.catch_warnings(action="ignore"):
            targets = sample.target.coded(sample.target.values[None].astype(float))[0, 0]
            fitted_copy(estimator, columns, targets, seed=0, units=sample.units)
    except Exception:  # the estimator's own code may fail in any way
        return False
    return True


def _fault(estimator: Any, *, weighted: bool) -> str | None:
    rng, rows = stream(0, "trial"), np.arange(_SMALL[0])
    features = rng.standard_normal(_SMALL)
    targets = rows % 2.0 if is_classifier(estimator) else rng.standard_normal(_SMALL[0])
    weights = rng.uniform(0.5, 1.5, _SMALL[0]) if weighted else None
    try:
        with warnings.catch_warnings(action="ignore"):
            model = fitted_copy(estimator, features, targets, weights, seed=0, units=rows)
            EstimatorReadout(model, _SMALL[1]).scores(features[: _SMALL[0] // 10])
    except Exception as error:  # the estimator's own code may fail in any way
        return f"{type(error).__name__}: {str(error).strip().splitlines()[-1] if str(error).strip() else ''}"
    return None
