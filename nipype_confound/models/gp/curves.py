"""Curved kernels. Each follows from a split's linear kernel, with no further pass over the features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import pinvh

from nipype_confound.data.cohort import Array
from nipype_confound.models.gp.kernels import Components, share_of_two
from nipype_confound.numerics import batches, stream

WIDTHS = (2, 4, 8, 32)
"""Those of the squared-exponential kernel."""
FEWEST_LANDMARKS = 1000
_MOST_AXES, _PEOPLE_PER_AXIS, _MOST_VALUES = 32, 8, 2**16
"""Limits on the axes whose products are terms. A saved model holds them, with a value for each feature."""


class Curve(ABC):
    """A curved kernel of one training set.

    Parameters
    ----------
    linear : Components
        The linear kernel.
    width : float
        Its squared length scale, in multiples of the training subjects' mean squared length.
    """

    log_prior = 0.0
    """Its log odds against the linear kernel, where both are candidates."""

    def __init__(self, linear: Components, width: float) -> None:
        self.linear, self.width = linear, width
        self._norms = np.einsum("ij,ij,j->i", linear.basis, linear.basis, linear.eigenvalues)
        self._squared_length = width * (float(self._norms.mean()) or 1.0)

    @cached_property
    def components(self) -> Components:
        """The decomposed kernel."""
        return self._decomposed()

    @abstractmethod
    def _decomposed(self) -> Components: ...

    @abstractmethod
    def mean_gradient(self, direction: Array) -> Array:
        """Return the mean slope, along each linear component, of the score ``train_scores @ direction``."""

    @abstractmethod
    def exact_form(self, loadings: Array) -> tuple[Array, "Expansion | QuadraticForm"]:
        """Return what gives new subjects the equivalent of ``components.test_scores @ loadings``.

        Returns
        -------
        duals : ndarray of shape (training subjects, projections)
            Their product with the training features gives the directions that a subject is projected on.
        expansion : Expansion or QuadraticForm
            It takes those projections.
        """


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """From a subject's projections, on some axes and then on each output's weights, to a readout's."""

    squared_length: float
    intercepts: Array
    """(k,)"""
    curvatures: Array
    """(k, axes, axes)"""
    is_exact: bool = True
    """Whether the readout has the GP's exact variance, which takes the kernel's own diagonal."""

    def apply(self, products: Array, norms: Array) -> tuple[Array, Array]:
        """Return a readout's projections and norms, from subjects' products and their squared lengths."""
        on_axes, straight = np.hsplit(products, [self.curvatures.shape[1]])
        on_axes, lengths = on_axes / np.sqrt(self.squared_length), norms / self.squared_length
        curved = np.vecdot(on_axes @ self.curvatures, on_axes).T
        projections = (self.intercepts + straight + curved) / np.sqrt(1 + lengths)[:, None]
        return projections, _diagonal(on_axes, lengths) if self.is_exact else norms


class Quadratic(Curve):
    """A kernel of straight terms in all the features, and of products of their leading components.

    ``k(a, b) = (1 + 2 a.b + (Pa.Pb)^2) / sqrt((1 + |a|^2) (1 + |b|^2))``, in units of the length scale, where
    P projects on those components. Far from the training subjects its straight terms level off and its
    products grow in a straight line. It predicts about as well as the squared-exponential kernel, and its
    model is a few sums over all the subjects, so it can be saved exactly without any one of them.

    Parameters
    ----------
    linear : Components
    units : ndarray of shape (training subjects,)
        A component that is mostly two people's is not used in products.
    n_features : int
    """

    log_prior = 1.0

    def __init__(self, linear: Components, units: Array, n_features: int) -> None:
        super().__init__(linear, width=1.5)
        most = min(_MOST_AXES, (units.max() + 1) // _PEOPLE_PER_AXIS, _MOST_VALUES // n_features)
        self._axes = np.flatnonzero(share_of_two(linear.basis[:, :most] ** 2, units) < 0.5)
        self._length = np.sqrt(self._squared_length)
        self._on_axes = linear.basis[:, self._axes] * np.sqrt(linear.eigenvalues[self._axes])
        self._damping = 1 / np.sqrt(1 + self._norms / self._squared_length)

    def _decomposed(self) -> Components:
        basis, scale = self.linear.basis, np.sqrt(self.linear.eigenvalues) / self._length
        test, lengths = self.linear.test_scores / self._length, self.linear.test_norms / self._squared_length
        damping, diagonal = 1 / np.sqrt(1 + lengths), _diagonal(test[:, self._axes], lengths)
        if (n_terms := 1 + len(scale) + len(self._axes) * (len(self._axes) + 1) // 2) < len(basis):
            terms = np.empty((len(basis), n_terms))
            for rows in batches(*terms.shape):
                terms[rows] = self._terms(basis[rows] * scale, self._damping[rows])
            found = Components.from_features(terms, self._terms(test, damping), in_place=True)
            return Components(found.basis, found.eigenvalues, found.test_scores, diagonal)
        train = basis * scale

        def kernel(rows: Array, own_damping: Array) -> Array:
            products = rows[:, self._axes] @ train[:, self._axes].T
            return own_damping[:, None] * (1 + 2 * (rows @ train.T) + products**2) * self._damping

        return Components.from_kernel(kernel(train, self._damping), kernel(test, damping), diagonal)

    def _terms(self, positions: Array, damping: Array) -> Array:
        """The columns whose linear kernel this is."""
        on_axes = positions[:, self._axes]
        products = [np.sqrt(2) * on_axes[:, :axis] * on_axes[:, [axis]] for axis in range(len(self._axes))]
        terms = np.column_stack([np.ones(len(damping)), np.sqrt(2) * positions, on_axes**2, *products])
        terms *= damping[:, None]
        return terms

    def exact_form(self, loadings: Array) -> tuple[Array, QuadraticForm]:
        weights = self.components.duals(loadings) * self._damping[:, None]
        on_axes = self._on_axes / self._length
        curvatures = np.array([(on_axes.T * column) @ on_axes for column in weights.T])
        axes = self.linear.basis[:, self._axes] / np.sqrt(self.linear.eigenvalues[self._axes])
        duals = np.hstack([axes, 2 * weights / self._squared_length])
        return duals, QuadraticForm(self._squared_length, weights.sum(axis=0), curvatures)

    def mean_gradient(self, direction: Array) -> Array:
        duals, form = self.exact_form(direction[:, None])
        scores = self.components.basis @ (np.sqrt(self.components.eigenvalues) * direction)
        pulls = duals[:, -1] * self._damping.sum() - scores * self._damping**2 / self._squared_length
        total, on_axes = (
            pulls @ self.linear.basis * np.sqrt(self.linear.eigenvalues),
            self._damping @ self._on_axes,
        )
        total[self._axes] += 2 * form.curvatures[0] @ on_axes / self._squared_length
        return total / len(scores)


def _diagonal(on_axes: Array, lengths: Array) -> Array:
    return (1 + 2 * lengths + np.vecdot(on_axes, on_axes) ** 2) / (1 + lengths)


@dataclass(frozen=True, eq=False)
class Expansion:
    """From a subject's products with the landmarks to what a readout takes."""

    squared_length: float
    landmark_norms: Array
    loadings: Array
    """(landmarks, k)"""
    points: Array | None = None
    """(landmarks, axes): synthetic landmarks, on some axes. The products given are then with those axes."""

    def apply(self, products: Array, norms: Array) -> tuple[Array, Array]:
        """Return a readout's projections and norms, from subjects' products and their squared lengths."""
        products = products if self.points is None else products @ self.points.T
        projections = _bumps(products, norms, self.landmark_norms, self.squared_length) @ self.loadings
        return projections, np.ones(len(norms)) if self.points is None else norms


class Rbf(Curve):
    """The squared-exponential kernel, ``k(a, b) = exp(-|a - b|^2)`` in units of the length scale.

    It is exact for a few thousand subjects. Beyond that it is the Nystrom form on some, the landmarks.
    """

    def __init__(self, linear: Components, width: float) -> None:
        super().__init__(linear, width)
        self._scores = linear.train_scores
        n_train = len(self._norms)
        chosen = stream(0, "landmarks").permutation(n_train)[: _n_landmarks(n_train, len(linear.eigenvalues))]
        self.landmarks = np.sort(chosen)

    def _decomposed(self) -> Components:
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

    def exact_form(self, loadings: Array) -> tuple[Array, Expansion]:
        return np.arange(len(self._norms))[:, None] == self.landmarks, self.expansion(loadings)

    def expansion(self, loadings: Array) -> Expansion:
        """Return the second part of `exact_form`."""
        components = self.components
        if len(self.landmarks) == len(self._norms):
            weights = components.duals(loadings)
        else:
            at_landmarks = components.basis[self.landmarks] * np.sqrt(components.eigenvalues) @ loadings
            weights = pinvh(self._among_landmarks(), rtol=1e-12) @ at_landmarks
        return Expansion(self._squared_length, self._norms[self.landmarks], weights)

    def mean_gradient(self, direction: Array) -> Array:
        weights, pulls = self.expansion(direction[:, None]).loadings[:, 0], np.zeros(len(self._norms))
        for rows in batches(len(pulls), len(weights)):
            bumps = self._with_landmarks(self._scores[rows], self._norms[rows]) * weights
            pulls[rows] -= bumps.sum(axis=1)
            pulls[self.landmarks] += bumps.sum(axis=0)
        return 2 * pulls @ self._scores / (len(pulls) * self._squared_length)

    def _among_landmarks(self) -> Array:
        return self._with_landmarks(self._scores[self.landmarks], self._norms[self.landmarks])

    def _with_landmarks(self, scores: Array, norms: Array) -> Array:
        products = scores @ self._scores[self.landmarks].T
        return _bumps(products, norms, self._norms[self.landmarks], self._squared_length)


def _bumps(products: Array, norms: Array, landmark_norms: Array, squared_length: float) -> Array:
    return np.exp(np.minimum(2 * products - norms[:, None] - landmark_norms, 0) / squared_length)


def _n_landmarks(n_train: int, linear_rank: int) -> int:
    """Count the landmarks: everyone, unless that takes several times the room of the linear kernel."""
    enough = max(FEWEST_LANDMARKS, linear_rank)
    return n_train if n_train <= 2 * enough else enough


def curves_of(kernel: str, linear: Components, units: Array, n_features: int) -> list[Curve | None]:
    """List the candidates of a ``--kernel``, with None for the linear kernel itself."""
    if kernel == "linear" or not linear.eigenvalues.size:
        return [None]
    if kernel == "rbf":
        return [Rbf(linear, width) for width in WIDTHS]
    return [None, Quadratic(linear, units, n_features)]


def most_rank(n_train: int, n_features: int, kernel: str) -> int:
    """Return the most components that any candidate of a ``--kernel`` has."""
    linear = min(n_train, n_features)
    n_axes = min(linear, _MOST_AXES)
    quadratic = min(n_train, 1 + linear + n_axes * (n_axes + 1) // 2)
    return {"linear": linear, "auto": quadratic, "rbf": _n_landmarks(n_train, linear)}[kernel]
