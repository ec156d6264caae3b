"""A user's estimator once it is fitted: its scores, and whether they are linear in its inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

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
