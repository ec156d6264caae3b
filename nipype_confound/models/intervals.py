"""The interval for one person, and the limits at which a score stops.

The half-width of an interval is a typical ``margin`` times a factor for the person's prediction and site.
The factors come from a regression of the held-out errors' size. The margin is then the 95th percentile of
those errors, each divided by its factor, as in normalised conformal prediction.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from nipype_confound.data.cohort import Array, Cohort, repeat_weights

LEVEL = 0.95
_WITH_HEADROOM = 0.96
"""The least share of the sample's own errors that is covered. The factors are estimates, and at exactly
`LEVEL` half of the sites would fall short of it."""
_MOST_WEIGHT, _MOST_SHARE = 5, 1 / 16
"""A weight is capped at the larger of these, or one rare subject's error would set the margin."""
_TRUSTED_OVERLAP = 1 / 5
"""Below this effective share of the sample, weights for the population are drawn towards 1."""
_KNOTS = np.linspace(-2, 2, 5)
"""In standard deviations of the held-out predictions. Beyond the ends, a width stays as it is."""
_TREND, _BEND, _SITE = 0.3, 0.2, 0.5
"""Prior standard deviations of a log width: its slope, its departure from that at a knot, and a site's."""
_DISPERSION = 2.6
"""The variance of a squared error over its squared mean. It is 2 for normal errors."""
_FEWEST_PEOPLE = 5
"""At a site that is to have a width of its own, or at a limit of the score."""


@dataclass(frozen=True, eq=False)
class Widths:
    """How wide a person's interval is, beside the typical one. By default all are as wide.

    Parameters
    ----------
    knots : ndarray
        Predicted values, between which the log factors are interpolated.
    anywhere : ndarray
        The log factor at each knot, for someone whose site is not among `sites`.
    within_site : ndarray
        The same for someone whose site is, to which that site's term is added.
    sites : mapping of str to float
        Those terms, by the site's name in lower case.
    """

    knots: Array = field(default_factory=lambda: np.zeros(1))
    anywhere: Array = field(default_factory=lambda: np.zeros(1))
    within_site: Array = field(default_factory=lambda: np.zeros(1))
    sites: Mapping[str, float] = field(default_factory=dict)

    def of(self, predicted: Array, sites: Array | None = None) -> Array:
        """Return each subject's factor, given their prediction and, if it is known, their site's name."""
        names = [""] * len(predicted) if sites is None else sites
        terms = np.array([self.sites.get(name.casefold(), np.nan) for name in names])
        at_site = np.interp(predicted, self.knots, self.within_site) + terms
        return np.exp(np.where(np.isnan(terms), np.interp(predicted, self.knots, self.anywhere), at_site))

    def relative(self, predicted: Array, reference: float) -> Array:
        """Return the factors within any one site, beside that of the prediction `reference`."""
        logs = np.interp(predicted, self.knots, self.within_site)
        return np.exp(logs - np.interp(reference, self.knots, self.within_site))


def fit_intervals(sample: Cohort, held_out: Array, weights: Array) -> tuple[float, Widths]:
    """Learn how wide each person's 95% interval must be.

    It is wide enough both for people like the sample and for the population, as far as the sample can speak
    for that.

    Parameters
    ----------
    sample : Cohort
        The training subjects.
    held_out : ndarray of shape (subjects,)
        Each one's prediction by a fit without their group.
    weights : ndarray of shape (subjects,)
        Those that make the sample resemble the population.

    Returns
    -------
    margin : float
        The half-width for an average prediction, where the site is not known.
    widths : Widths

    References
    ----------
    Papadopoulos et al. (2011), Journal of Artificial Intelligence Research 40, 815-840.
    Tibshirani et al. (2019), Advances in Neural Information Processing Systems 32.
    """
    errors, units = sample.target.values - held_out, sample.units
    shares = repeat_weights(errors[:, None], units)
    overlap = weights.mean() ** 2 / (weights**2).mean()
    aims = np.ones(len(errors)), weights ** min(1, overlap / _TRUSTED_OVERLAP)
    knots = held_out.mean() + held_out.std() * _KNOTS
    at_knots = np.column_stack([np.full(len(knots), 10.0), _TREND * _KNOTS, _BEND * np.eye(len(knots))])
    curve = np.column_stack([np.interp(held_out, knots, column) for column in at_knots.T])

    def fitted(members: Array) -> tuple[float, Array, Array]:
        design = np.hstack([curve, _SITE * members])
        coefficients, scales = _error_scales(design, errors, shares, units)
        sizes = np.abs(errors) / scales
        own = np.quantile(sizes, _WITH_HEADROOM, weights=shares, method="inverted_cdf")
        margin = max(own, *(conformal_margin(sizes, aim, shares) for aim in aims))
        return margin, at_knots @ coefficients[: curve.shape[1]], _SITE * coefficients[curve.shape[1] :]

    margin, anywhere, _ = fitted(np.empty((len(errors), 0)))
    centre, members = anywhere[len(knots) // 2], _members_of_sites(sample)
    margin_at_sites, within_site, terms = margin, anywhere, np.empty(0)
    if members:
        margin_at_sites, within_site, terms = fitted(np.column_stack(list(members.values())))
    if margin > 0:
        within_site = within_site + np.log(margin_at_sites / margin)
    sites = dict(zip(members, terms.tolist(), strict=True))
    return float(margin * np.exp(centre)), Widths(knots, anywhere - centre, within_site - centre, sites)


def site_names(cohort: Cohort) -> Array | None:
    """Return each subject's site as `Widths` takes it; None if no confound is the site."""
    return None if cohort.site is None else np.array(cohort.site.levels)[cohort.site.codes]


def _members_of_sites(sample: Cohort) -> dict[str, Array]:
    """A mask of the subjects for each site with enough people, unless there is only one site."""
    if (site := sample.site) is None:
        return {}
    masks, units = (
        {name.casefold(): site.codes == code for code, name in enumerate(site.levels)},
        sample.units,
    )
    return {
        name: rows
        for name, rows in masks.items()
        if len(np.unique(units[rows])) >= _FEWEST_PEOPLE and not rows.all()
    }


def _error_scales(design: Array, errors: Array, shares: Array, units: Array) -> tuple[Array, Array]:
    """Fit the log of the errors' size by a gamma regression of their squares, with standard normal priors.

    Beside the coefficients, return each subject's scale as it would be without their own group's errors.
    """
    squares = np.minimum(errors**2, np.quantile(errors**2, 0.99))  # or one wild error would set a site's
    squares = squares / squares.mean() if squares.any() else np.ones(len(squares))
    coefficients, precisions = np.zeros(design.shape[1]), 4 * shares / _DISPERSION
    for _ in range(20):
        ratios = squares / np.exp(2 * design @ coefficients)
        # Half way between Newton's curvature and Fisher's, with which no step overshoots far.
        curvature = design.T * (precisions * (ratios + 1) / 2) @ design + np.eye(len(coefficients))
        coefficients += np.linalg.solve(curvature, design.T @ (precisions * (ratios - 1) / 2) - coefficients)
    leverages = precisions * np.vecdot(design, np.linalg.solve(curvature, design.T).T)
    rest, others = (np.maximum(1 - np.bincount(units, each), 0.3) for each in (leverages * ratios, leverages))
    return coefficients, np.exp(design @ coefficients) * np.sqrt(rest / others)[units]


def conformal_margin(errors: Array, weights: Array, shares: Array | float = 1.0) -> float:
    """Return the half-width of the interval that holds 95% of the population's targets.

    The new person counts as one more error, larger than all, with the weight that a member of the population
    has on average. If that weight alone is over 5%, no held-out error is large enough. The margin is then at
    least that of a t distribution, which assumes normal errors.

    Parameters
    ----------
    errors, weights : ndarray of shape (subjects,)
    shares : ndarray of shape (subjects,), default: 1
        How much of an independent person each error is.

    Returns
    -------
    float

    Examples
    --------
    >>> conformal_margin(np.arange(1.0, 100), np.ones(99))
    95.0
    """
    weights = np.minimum(weights, max(_MOST_WEIGHT * weights.mean(), _MOST_SHARE * np.sum(shares * weights)))
    order, weights = np.argsort(np.abs(errors)), weights / np.sum(shares * weights)
    sizes, masses = np.abs(errors)[order], (shares * weights)[order]
    newcomer = masses @ weights[order]
    rank = np.searchsorted(np.cumsum(masses), LEVEL * (1 + newcomer) - 1e-12)
    if rank < len(sizes):
        return float(sizes[rank])
    normal = stdtrit(1 / newcomer, (1 + LEVEL) / 2) * np.sqrt(masses @ sizes**2)
    return float(max(sizes[-1], normal))


def score_limits(targets: Array, units: Array) -> tuple[Array, Array]:
    """Find a floor and a ceiling at which scores plainly stop, as the MMSE does at 30.

    The highest value is a ceiling if five people and 2% of all have exactly that value, and the scores do not
    merely end there, as whole years of age do. That is so if 15% have it, or twice as many as have the next
    value, or if the median is much nearer to it than to the other end. Likewise for a floor.

    Parameters
    ----------
    targets : ndarray of shape (permutations, subjects)
    units : ndarray of shape (subjects,)
        Codes of people or families, each of which counts once.

    Returns
    -------
    floors, ceilings : ndarray of shape (permutations,)
        Infinite where there is none.

    Examples
    --------
    >>> score_limits(np.array([[21.0, 25, 27, 28, 29, 29, 30, 30, 30, 30, 30]]), np.arange(11))
    (array([-inf]), array([30.]))
    """
    shares, n_people = 1 / np.bincount(units)[units], units.max() + 1

    def ceilings(values: Array) -> Array:
        top = values.max(axis=1)
        is_top = values == top[:, None]
        count = np.round(is_top @ shares, 9)
        if not (is_tied := count >= max(_FEWEST_PEOPLE, 0.02 * n_people)).any():
            return np.full(len(values), np.inf)
        below = values == np.where(is_top, -np.inf, values).max(axis=1, keepdims=True)
        median = np.median(values, axis=1)
        is_crowded = top - median < 2 / 3 * (median - values.min(axis=1))
        is_heap = (count >= 0.15 * n_people) | (count >= 2 * below @ shares)
        return np.where(is_tied & (is_crowded | is_heap), top, np.inf)

    return -ceilings(-targets), ceilings(targets)


def to_score_range(predicted: Array, score_range: tuple[float | Array, ...], round_scores: bool) -> Array:
    """Round predictions and clip them to the score's range, as Rao et al. did for the MMSE."""
    predicted = np.round(predicted) if round_scores else predicted
    return np.clip(predicted, score_range[0], score_range[1]) if score_range else predicted


def interval_columns(
    predicted: Array, margins: Array | None, score_range: tuple[float, ...]
) -> dict[str, Array]:
    """Return the interval's ends as columns of a table. Classes have no margins, and no such columns."""
    if margins is None:
        return {}
    low, high = (to_score_range(predicted + sign * margins, score_range, False) for sign in (-1, 1))
    return {"predicted_low": low, "predicted_high": high}
