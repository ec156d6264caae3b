"""A fitted GP without its training subjects: a summary of its variance, and synthetic inducing points.

The exact variance needs an axis for each training subject, and those axes span the subjects. So it is
replaced by a sum of a few terms, fitted to the exact variances of training subjects when they are held out.

A squared-exponential model is a sum of bumps, one on each subject. Its stand-in is the nearest sum, in the
kernel's own norm, of bumps on points that are nobody. With more features than subjects, the points lie on the
few axes along which the model changes most, since all the axes together would span the subjects.

References
----------
Burges (1996). Simplified support vector decision rules. ICML.
Constantine, Dow and Wang (2014). Active subspace methods in theory and practice. SIAM J Sci Comput 36.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.linalg import orth, pinvh
from scipy.optimize import minimize, nnls

from nipype_confound.data.cohort import Array, by_appearance
from nipype_confound.models.gp.curves import Expansion, Rbf
from nipype_confound.models.gp.kernels import Components, share_of_two
from nipype_confound.models.gp.regression import GPReadout
from nipype_confound.numerics import stream

_FEWEST_FOLDS, _PEOPLE_PER_FOLD = 40, 100


@dataclass(frozen=True, eq=False)
class CompactGP:
    """A GP as a function of a subject's projections: on its weights, and then on a few orthonormal axes."""

    kind: ClassVar[str] = "compact gp"
    term_coefficients: Array
    term_covariance: Array
    noise_variance: float
    """The other variances are multiples of this."""
    least_variance: float
    slopes: Array
    """Of the variance: on the squared length outside the axes, on its square, and on that along each axis."""
    most_variance: float | None = None
    """A squared-exponential kernel's variance stops at its prior."""

    @classmethod
    def of_the_mean(cls, exact: GPReadout) -> "CompactGP":
        """Keep the terms' variance alone, for a model that has no other, or whose variance is not used."""
        return cls(exact.term_coefficients, exact.term_covariance, exact.noise_variance, 0.0, np.zeros(2))

    @classmethod
    def fit(
        cls,
        exact: GPReadout,
        variances: Array,
        projections: Array,
        norms: Array,
        terms: Array,
        is_bounded: bool,
    ) -> "CompactGP":
        """Fit the variance by non-negative least squares on its relative error.

        Parameters
        ----------
        exact : GPReadout
        variances : ndarray of shape (subjects,)
            From `held_out_variances`.
        projections : ndarray of shape (subjects, axes)
        norms : ndarray of shape (subjects,)
            The squared lengths of the transformed features.
        terms : ndarray of shape (subjects, terms)
        is_bounded : bool
            Whether the kernel's diagonal is 1, as a squared-exponential's is.

        Returns
        -------
        CompactGP
        """
        covariance = pinvh(terms.T @ terms, rtol=1e-10)
        leverages = np.vecdot(terms @ covariance, terms)
        columns = np.column_stack([np.ones(len(norms)), leverages, _squares(projections, norms)])
        columns[:, 3] *= is_bounded  # a linear kernel's variance grows no faster than the squared length
        relative, wanted = columns / (1 + variances)[:, None], variances / (1 + variances)
        sizes = np.linalg.norm(relative, axis=0) + 1e-300
        found = nnls(relative / sizes, wanted)[0] / sizes
        ratio = max(float(np.median((1 + variances) / (1 + columns @ found))), 1)  # this fit leans low
        found *= ratio
        least = found[0] + ratio - 1
        most = exact.signal + float(exact.term_covariance[0, 0]) if is_bounded else None
        return cls(
            exact.term_coefficients, found[1] * covariance, exact.noise_variance, least, found[2:], most
        )

    def predict(self, projections: Array, norms: Array, terms: Array) -> tuple[Array, Array]:
        """Return the mean, and the standard deviation with the noise in it."""
        of_features = self.least_variance + _squares(projections[:, 1:], norms) @ self.slopes
        variance = 1 + np.clip(of_features, 0, self.most_variance)
        variance += np.vecdot(terms @ self.term_covariance, terms)
        return projections[:, 0] + terms @ self.term_coefficients, np.sqrt(self.noise_variance * variance)


def shared_axes(components: Components, units: Array, most: int) -> Array:
    """Choose, of the first `most` components, those that new subjects show as training subjects do.

    Each stands well clear of the noise, and no two people make up much of it.

    Returns
    -------
    ndarray of int
        Their positions among the components.
    """
    eigenvalues = components.eigenvalues
    clear = np.flatnonzero(eigenvalues[:most] > 4 * eigenvalues[len(eigenvalues) // 2 :].max(initial=0))
    return clear[share_of_two(components.basis[:, clear] ** 2, units) < 0.25]


def held_out_variances(
    exact: GPReadout,
    scores: Array,
    loadings: Array,
    terms: Array,
    weights: Array,
    removed: Array,
    units: Array,
) -> Array:
    """Return each training subject's exact variance, over the noise's, from a fit without their fold.

    With C the posterior covariance among the weighted subjects and R = I - C, the covariance of a fold when
    it is left out is the inverse of its block of R, less I.

    Parameters
    ----------
    exact : GPReadout
    scores : ndarray of shape (subjects, components)
    loadings : ndarray of shape (components, k)
        As `GPFit.loadings` gives them.
    terms : ndarray of shape (subjects, terms)
    weights : ndarray of shape (subjects,)
        All positive.
    removed : ndarray of shape (subjects, columns)
        What was regressed out of the features, with the intercept. Those residuals sum to zero, so the
        others would give a subject away unless the fit left these columns free.
    units : ndarray of shape (subjects,)

    Returns
    -------
    ndarray of shape (subjects,)
    """
    roots = np.sqrt(weights)[:, None]
    free = orth(roots * removed, rcond=1e-9)
    explained, known = np.hsplit(scores @ loadings[:, 1:], [terms.shape[1]])
    new_terms = terms - explained
    # C is the sum of these products, each between the roots of the weights.
    products: list[tuple[Array, Array | float]] = [
        (scores, exact.signal),
        (known, -exact.signal),
        (new_terms, exact.term_covariance),
    ]
    passed = free - roots * sum(side @ np.dot(middle, side.T @ (roots * free)) for side, middle in products)
    products.append((passed / roots, pinvh(free.T @ passed, rtol=1e-10)))
    variances, folds = np.empty(len(units)), units % max(_FEWEST_FOLDS, len(units) // _PEOPLE_PER_FOLD)
    for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
        sides = ((roots[rows] * side[rows], middle) for side, middle in products)
        with_free = np.sum([np.dot(side, middle) @ side.T for side, middle in sides], axis=0)
        variances[rows] = _inverse_diagonal(with_free) - _inverse_diagonal(free[rows] @ free[rows].T)
    return np.maximum(variances, 0) / weights


def _inverse_diagonal(covariance: Array) -> Array:
    values, vectors = np.linalg.eigh(np.eye(len(covariance)) - covariance)
    return vectors**2 @ (1 / np.maximum(values, 1e-12))


def _squares(projections: Array, norms: Array) -> Array:
    along = projections**2
    outside = np.maximum(norms - along.sum(axis=1), 0)
    return np.column_stack([outside, outside**2, along])


TOLERANCE = 0.02
"""How far a prediction may be from the exact model's, in standard deviations of the target."""
COVERED = 0.98
"""The share of new subjects who must be within it. Next to an isolated subject, only their bump would do."""
_PEOPLE_PER_AXIS, _MOST_AXES = (12, 8, 6), 100
_PEOPLE_PER_POINT, _MOST_FITTED, _N_RANDOM = 2, 200, 1000
_NEAREST_POINT = 0.65
"""No point is nearer to a subject than this share of the way to the subject's nearest neighbour."""
_NEAREST_SPAN, _NEAREST_SPAN_OF_ONE = 0.8, 0.5
"""Subjects' distance from the axes, over that when they are held out: on average, and for any one."""
_N_FOLDS, _ENOUGH_CHECKED = 5, 300
_JITTER = 1e-9
_MOST_LEVERAGE = 0.6
"""The share of any direction among the axes that may be one subject's."""


@dataclass(frozen=True, eq=False)
class _Bumps:
    """A curved model, in units of its kernel's length: ``exp(-|x - centres|^2) @ weights``."""

    centres: Array
    weights: Array
    """(centres, outputs)"""

    def at(self, positions: Array, norms: Array | None = None) -> Array:
        """Return its outputs. `norms` are squared lengths, where those include more than `positions`."""
        return np.exp(-_squared_distances(positions, self.centres, norms)) @ self.weights


@dataclass(frozen=True, eq=False)
class _StandIn:
    """_Bumps on synthetic points, which lie on some orthonormal `axes` (components, k)."""

    axes: Array
    bumps: _Bumps

    @classmethod
    def of(cls, exact: _Bumps, units: Array, n_axes: int | None) -> "_StandIn":
        """Approximate a model whose centres are subjects, on `n_axes` axes or else on all."""
        rng = stream(0, "inducing points")
        axes = np.eye(exact.centres.shape[1]) if n_axes is None else _active_axes(exact, n_axes)
        axes = axes @ np.linalg.qr(rng.standard_normal((axes.shape[1],) * 2))[0]  # none is anyone's own
        inside = exact.centres @ axes
        outside = np.vecdot(exact.centres, exact.centres) - np.vecdot(inside, inside)
        projected = _Bumps(inside, exact.weights * np.exp(-outside)[:, None])

        n_fitted = int(np.clip(len(np.unique(units)) // _PEOPLE_PER_POINT, 1, _MOST_FITTED))
        drawn = _like(inside, n_fitted + _N_RANDOM, rng)
        between = np.where(units[:, None] == units, np.inf, _squared_distances(inside, inside))
        clearances = _NEAREST_POINT**2 * between.min(axis=0) + 1e-12
        points = np.vstack([_fitted_points(projected, drawn[:n_fitted], 1.15 * clearances), drawn[n_fitted:]])
        is_nobody = _squared_distances(points, inside) >= clearances
        points = points[is_nobody.all(axis=1)]
        return cls(
            axes, _Bumps(points, _solved(np.exp(-_squared_distances(points, points)), projected.at(points)))
        )

    def at(self, positions: Array, norms: Array) -> Array:
        """Return its outputs for subjects with these scores on the components, and these squared lengths."""
        return self.bumps.at(positions @ self.axes, norms)

    def distances(self, positions: Array) -> Array:
        """Return how far each subject is from the span of the axes."""
        return np.linalg.norm(positions - positions @ self.axes @ self.axes.T, axis=1)


def synthetic_expansion(
    kernel: Rbf,
    exact: Expansion,
    noises: Array,
    units: Array,
    n_features: int,
    errors_of: Callable[[Array, Array, Array], Array],
) -> tuple[Expansion, Array] | None:
    """Replace a curved model's landmarks by synthetic points, and check the result on held-out subjects.

    The check repeats the fit and its replacement without each fold of the subjects, who are then new to both.

    Parameters
    ----------
    kernel : Rbf
    exact : Expansion
        With a column for each output.
    noises : ndarray of shape (subjects, outputs)
        Each training subject's noise variance, over the kernel's amplitude.
    units : ndarray of shape (subjects,)
    n_features : int
    errors_of : callable
        From some subjects' rows and two sets of their outputs, the difference that each subject's prediction
        shows, in standard deviations of the target.

    Returns
    -------
    expansion : Expansion
    axes : ndarray of shape (components, k)
        What its points lie on. In place of the pair comes None, if no stand-in is near enough.
    """
    length = np.sqrt(exact.squared_length)
    positions, n_people = kernel.linear.train_scores / length, len(np.unique(units))
    norms, whole = np.vecdot(positions, positions), _Bumps(positions[kernel.landmarks], exact.loadings)
    trials = list(_trials(whole, kernel.landmarks, noises, units))
    checked = np.concatenate([rows for *_, rows in trials])
    sizes = (
        [None] if n_features < n_people else [min(_MOST_AXES, 1 + n_people // k) for k in _PEOPLE_PER_AXIS]
    )
    best, least = None, TOLERANCE
    for n_axes in dict.fromkeys(sizes):
        errors, distances = [], []
        for model, own_units, rows in trials:
            trial = _StandIn.of(model, own_units, n_axes)
            errors.append(errors_of(rows, model.at(positions[rows]), trial.at(positions[rows], norms[rows])))
            distances.append(trial.distances(positions[rows]))
        differences, as_new = np.concatenate(errors), np.concatenate(distances)
        if (error := np.quantile(differences, COVERED)) > least:
            continue
        found = _StandIn.of(whole, units[kernel.landmarks], n_axes)
        nearness = (found.distances(positions[checked]) + 1e-6) / (as_new + 1e-6)
        if n_axes is None or (nearness.mean() >= _NEAREST_SPAN and nearness.min() >= _NEAREST_SPAN_OF_ONE):
            best, least = found, error
            if differences.max() <= TOLERANCE:
                break
    if best is None:
        return None
    points = length * best.bumps.centres
    return Expansion(exact.squared_length, np.vecdot(points, points), best.bumps.weights, points), best.axes


def _trials(
    whole: _Bumps, landmarks: Array, noises: Array, units: Array
) -> Iterator[tuple[_Bumps, Array, Array]]:
    """Models like `whole`, each with its centres' units, and the rows of some subjects who are no centre."""
    if len(landmarks) < len(units):
        yield whole, units[landmarks], np.setdiff1d(np.arange(len(units)), landmarks)[: 4 * _ENOUGH_CHECKED]
        return
    among = np.exp(-_squared_distances(whole.centres, whole.centres))
    targets, folds = among @ whole.weights + noises * whole.weights, by_appearance(units) % _N_FOLDS
    for fold in np.unique(folds):
        if np.count_nonzero(folds < fold) >= _ENOUGH_CHECKED:
            return
        kept = folds != fold
        weights = [
            _solved(among[np.ix_(kept, kept)] + np.diag(noise[kept]), target[kept])
            for noise, target in zip(noises.T, targets.T, strict=True)
        ]
        yield _Bumps(whole.centres[kept], np.column_stack(weights)), units[kept], np.flatnonzero(~kept)


def _active_axes(model: _Bumps, n_axes: int) -> Array:
    """The subjects' clear components and the model's slope at their mean, then the axes of its other slopes.

    A subject who would have an axis nearly to themselves is given less say, until nobody has. Until the last
    line, an axis is a column of weights on the subjects.
    """
    centres, at_mean = model.centres, np.exp(-np.vecdot(model.centres, model.centres))
    components = Components.from_features(centres, centres[:0])
    shared = components.basis[:, shared_axes(components, np.arange(len(centres)), n_axes // 2)]
    first = np.hstack([shared, model.weights * at_mean[:, None]])
    known = orth(centres.T @ first)
    rest = centres - centres @ known @ known.T
    bends = np.exp(-_squared_distances(centres, centres)) - np.outer(at_mean, at_mean)
    np.fill_diagonal(bends, 0)  # a new subject sits on no bump
    say, odds = np.ones(len(bends)), 0.8 * _MOST_LEVERAGE / (1 - _MOST_LEVERAGE)
    for _ in range(10):
        slopes = np.vstack([bends * (say * weights) for weights in model.weights.T])
        leading = Components.from_features(slopes @ rest, rest[:0]).basis[:, : n_axes - shared.shape[1]]
        duals = np.hstack([first, slopes.T @ leading])
        leverages = (np.linalg.qr(duals)[0] ** 2).sum(axis=1)
        if leverages.max() <= _MOST_LEVERAGE:
            break
        say *= np.sqrt(np.clip(odds * (1 - leverages) / (leverages + 1e-300), 0.05, 1))
    return np.linalg.qr(centres.T @ duals)[0]


def _like(positions: Array, n_points: int, rng: np.random.Generator) -> Array:
    """Random points with about the subjects' covariance, in which an outlier counts as anyone else."""
    lengths = np.linalg.norm(positions, axis=1, keepdims=True)
    tamed = positions * np.minimum(1, 2 * np.median(lengths) / np.maximum(lengths, 1e-300))
    return rng.standard_normal((n_points, len(tamed))) @ tamed / np.sqrt(len(tamed))


def _fitted_points(model: _Bumps, start: Array, clearances: Array) -> Array:
    """Move the points so that their best sum of bumps comes nearest to the model.

    A penalty keeps them at squared distances of `clearances` from its centres, on which they would settle.
    """
    total = np.vdot(model.weights, model.at(model.centres)) + 1e-300

    def cost(flat: Array) -> tuple[float, Array]:
        points = flat.reshape(start.shape)
        squares = _squared_distances(points, model.centres)
        among, across = np.exp(-_squared_distances(points, points)), np.exp(-squares)
        weights = _solved(among, values := across @ model.weights)
        remainder = max(total - np.vdot(weights, values), 0) + _JITTER * total
        trespass = np.maximum(1 - squares / clearances, 0)
        pulls = across * (weights @ model.weights.T) / remainder - trespass / clearances
        pushes = among * (weights @ weights.T) / remainder
        slope = pushes @ points - pulls @ model.centres + (pulls.sum(1) - pushes.sum(1))[:, None] * points
        return np.log(remainder) + np.vdot(trespass, trespass), 4 * slope.ravel()

    found = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 150})
    return found.x.reshape(start.shape)


def _solved(kernel: Array, values: Array) -> Array:
    return np.linalg.solve(kernel + _JITTER * np.eye(len(kernel)), values)


def _squared_distances(first: Array, second: Array, norms: Array | None = None) -> Array:
    norms = np.vecdot(first, first) if norms is None else norms
    return np.maximum(norms[:, None] + np.vecdot(second, second) - 2 * first @ second.T, 0)
