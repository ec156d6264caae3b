"""A user's estimator once it is fitted: its scores, whether they are linear, and if it keeps its rows."""

import io
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from scipy import sparse
from scipy.linalg import orth

from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array


@dataclass(frozen=True, eq=False)
class EstimatorReadout:
    """It takes the transformed features themselves, followed by any confounds that are predictors."""

    estimator: Any
    n_inputs: int

    def scores(self, inputs: Array) -> Array:
        """The probability of the positive class where there is one, or else the model's own number."""
        if not len(inputs):
            return np.empty(0)
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(inputs)[:, 1]
        return self.unsquashed(inputs)

    def unsquashed(self, inputs: Array) -> Array:
        """The score before it becomes a probability, as far as the estimator gives that away."""
        if hasattr(self.estimator, "decision_function"):
            return np.ravel(self.estimator.decision_function(inputs))
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(inputs)[:, 1]
        return np.ravel(self.estimator.predict(inputs))

    def is_linear(self, inputs: Array) -> bool:
        """Whether the score half way between two of these subjects is always half way between theirs."""
        some = inputs[:: -(-len(inputs) // 50)].astype(float)
        ends, middles = np.split(self.unsquashed(np.vstack([some, (some[1:] + some[:-1]) / 2])), [len(some)])
        bends = np.abs(middles - (ends[1:] + ends[:-1]) / 2)
        return bool(bends.max() <= 1e-3 * ends.std() + 1e-6 * np.abs(ends).max())


@dataclass(frozen=True, eq=False)
class Constant:
    """In the place of an estimator whose training targets were all the same."""

    value: float

    def predict(self, inputs: Array) -> Array:
        return np.full(len(inputs), self.value)


@dataclass(frozen=True, eq=False)
class PlainForest:
    """A random forest as arrays over all its nodes.

    scikit-learn's trees follow their indices unchecked, so those from a file must be trusted. These need not.
    """

    roots: Array
    children: Array
    """(nodes, 2). A leaf is its own child."""
    features: Array
    thresholds: Array
    values: Array

    @classmethod
    def of(cls, forest: Any) -> "PlainForest":
        trees = [each.tree_ for each in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            pairs = np.column_stack([tree.children_left, tree.children_right])
            children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
        return cls(
            roots,
            np.vstack(children),
            np.concatenate([np.maximum(tree.feature, 0) for tree in trees]),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate([tree.value[:, 0, -1] for tree in trees]),
        )

    def predict(self, inputs: Array) -> Array:
        """For a classifier, the probability of the positive class."""
        inputs, subjects = inputs.astype(np.float32), np.arange(len(inputs))[:, None]  # as the trees round
        nodes = np.tile(self.roots, (len(inputs), 1))
        while True:
            goes_right = inputs[subjects, self.features[nodes]] > self.thresholds[nodes]
            below = self.children[nodes, goes_right.astype(int)]
            if (below < nodes).any():
                raise ValueError("a tree leads back to an earlier node")
            if (below == nodes).all():
                return self.values[nodes].mean(axis=1)
            nodes = below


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
    from nipype_confound.methods.models.routing import fitted_copy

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
