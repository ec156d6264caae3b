"""A fitted GP in the form that is saved: its exact mean, and a variance from a few summaries of a subject.

The exact variance needs an axis for each training subject, and those axes span the subjects. So it is
replaced by a sum of a few terms, fitted to the exact variances of training subjects when they are held out.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth, pinvh
from scipy.optimize import nnls

from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.gp import GPReadout
from nipype_confound.methods.sample.cohort import Array

_FEWEST_FOLDS, _PEOPLE_PER_FOLD = 40, 100


@dataclass(frozen=True, eq=False)
class CompactGP:
    """A GP as a function of a subject's projections: on its weights, and then on a few orthonormal axes."""

    term_coefficients: Array
    term_covariance: Array
    noise_variance: float
    """The other variances are multiples of this."""
    least_variance: float
    slopes: Array
    """Of the variance: on the squared length outside the axes, on its square, and on that along each axis."""
    most_variance: float | None = None
    """A curved kernel's variance stops at its prior."""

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
        is_curved: bool,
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
        is_curved : bool

        Returns
        -------
        CompactGP
        """
        covariance = pinvh(terms.T @ terms, rtol=1e-10)
        leverages = np.vecdot(terms @ covariance, terms)
        columns = np.column_stack([np.ones(len(norms)), leverages, _squares(projections, norms)])
        columns[:, 3] *= is_curved  # a linear kernel's variance grows no faster than the squared length
        relative, wanted = columns / (1 + variances)[:, None], variances / (1 + variances)
        sizes = np.linalg.norm(relative, axis=0) + 1e-300
        found = nnls(relative / sizes, wanted)[0] / sizes
        ratio = max(float(np.median((1 + variances) / (1 + columns @ found))), 1)  # this fit leans low
        found *= ratio
        least = found[0] + ratio - 1
        most = exact.signal + float(exact.term_covariance[0, 0]) if is_curved else None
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


def share_of_two(parts: Array, units: Array) -> Array:
    """Return the share of each column's sum that is due to the two people who add most to it."""
    totals = np.zeros((units.max() + 1, parts.shape[1]))
    np.add.at(totals, units, parts)
    return np.sort(totals, axis=0)[-2:].sum(axis=0) / (totals.sum(axis=0) + 1e-300)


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
    scores, free = roots * scores, orth(roots * removed, rcond=1e-9)
    explained, known = np.hsplit(scores @ loadings[:, 1:], [terms.shape[1]])
    new_terms = roots * terms - explained
    left = np.hstack([exact.signal * scores, -exact.signal * known, new_terms @ exact.term_covariance])
    right = np.hstack([scores, known, new_terms])
    passed = free - left @ (right.T @ free)
    left = np.hstack([left, passed @ pinvh(free.T @ passed, rtol=1e-10)])
    right = np.hstack([right, passed])
    variances, folds = np.empty(len(units)), units % max(_FEWEST_FOLDS, len(units) // _PEOPLE_PER_FOLD)
    for rows in (folds == fold for fold in np.unique(folds)):
        with_free, free_alone = (
            _inverse_diagonal(a[rows] @ b[rows].T) for a, b in ((left, right), (free, free))
        )
        variances[rows] = with_free - free_alone
    return np.maximum(variances, 0) / weights


def _inverse_diagonal(covariance: Array) -> Array:
    values, vectors = np.linalg.eigh(np.eye(len(covariance)) - covariance)
    return vectors**2 @ (1 / np.maximum(values, 1e-12))


def _squares(projections: Array, norms: Array) -> Array:
    along = projections**2
    outside = np.maximum(norms - along.sum(axis=1), 0)
    return np.column_stack([outside, outside**2, along])
