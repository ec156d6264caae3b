"""The squared-exponential kernel, which follows from the linear one with no second pass over the features.

    k(a, b) = exp(-|a - b|^2 / (width * m))        m: the training subjects' mean squared length

It is exact for a few thousand subjects. Beyond that it is the Nystrom form on some of them, the landmarks.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import pinvh

from nipype_confound.methods.models.components import Components
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array

WIDTHS = (2, 4, 8, 32)
FEWEST_LANDMARKS = 1000


def n_landmarks(n_train: int, linear_rank: int) -> int:
    """Everyone, unless that would take several times the room of the linear kernel."""
    enough = max(FEWEST_LANDMARKS, linear_rank)
    return n_train if n_train <= 2 * enough else enough


@dataclass(frozen=True, eq=False)
class Expansion:
    """From a subject's products with the landmarks to what a readout takes."""

    squared_length: float
    landmark_norms: Array
    loadings: Array
    """(landmarks, k)"""
    points: Array | None = None
    """(landmarks, axes): synthetic landmarks, on some axes. The products given are then with those axes."""

    def projections(self, products: Array, norms: Array) -> Array:
        products = products if self.points is None else products @ self.points.T
        return _kernel(products, norms, self.landmark_norms, self.squared_length) @ self.loadings


class Rbf:
    """One width's kernel on a split, from the split's linear kernel."""

    def __init__(self, linear: Components, width: float) -> None:
        self.linear, self._scores = linear, linear.train_scores
        self._norms = np.vecdot(self._scores, self._scores)
        self._squared_length = width * (float(self._norms.mean()) or 1.0)
        n_train = len(self._norms)
        chosen = stream(0, "landmarks").permutation(n_train)[: n_landmarks(n_train, len(linear.eigenvalues))]
        self.landmarks = np.sort(chosen)

    def components(self) -> Components:
        among, linear = self._among_landmarks(), self.linear
        tested, ones = (
            self._with_landmarks(linear.test_scores, linear.test_norms),
            np.ones(len(linear.test_norms)),
        )
        if len(among) == len(self._norms):
            return Components.from_kernel(among, tested, ones)
        whitened = Components.from_kernel(among, tested, ones)
        axes = whitened.basis / np.sqrt(whitened.eigenvalues)
        train = np.empty((len(self._norms), axes.shape[1]))
        for rows in batches(len(train), len(axes)):
            train[rows] = self._with_landmarks(self._scores[rows], self._norms[rows]) @ axes
        found = Components.from_features(train, whitened.test_scores)
        return Components(found.basis, found.eigenvalues, found.test_scores, ones)

    def expansion(self, components: Components, loadings: Array) -> Expansion:
        """For new subjects, the equivalent of ``components.test_scores @ loadings``."""
        if len(self.landmarks) == len(self._norms):
            weights = components.duals(loadings)
        else:
            at_landmarks = components.basis[self.landmarks] * np.sqrt(components.eigenvalues) @ loadings
            weights = pinvh(self._among_landmarks(), rtol=1e-12) @ at_landmarks
        return Expansion(self._squared_length, self._norms[self.landmarks], weights)

    def _among_landmarks(self) -> Array:
        return self._with_landmarks(self._scores[self.landmarks], self._norms[self.landmarks])

    def _with_landmarks(self, scores: Array, norms: Array) -> Array:
        products = scores @ self._scores[self.landmarks].T
        return _kernel(products, norms, self._norms[self.landmarks], self._squared_length)


def _kernel(products: Array, norms: Array, landmark_norms: Array, squared_length: float) -> Array:
    return np.exp(np.minimum(2 * products - norms[:, None] - landmark_norms, 0) / squared_length)
