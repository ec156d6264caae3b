"""How a model's errors differ among sites, and what that says of a new one.

A new site's errors are one more draw from the sites that training showed::

    error = shift + slope * (position - centre) + noise

The shift has a t prior, so that a few subjects can still establish a shift larger than any in training. The
slope has a normal prior, and the noise variance a log-normal one. Both variances are integrated on a grid.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri, softmax, stdtrit

from nipype_confound.data.cohort import FEWEST_BEHIND_A_STATISTIC, Array, Cohort
from nipype_confound.data.targets import Target
from nipype_confound.models.intervals import LEVEL

_SUREST = 1e-9


class Scale:
    """The scale on which a site shifts predictions; for a score, its own. Positions are (subjects, axes)."""

    has_slope: ClassVar[bool] = True

    def positions(self, predicted: Array) -> Array:
        """Put predictions on the scale."""
        return predicted[:, None]

    def predictions(self, positions: Array, doubt: Array) -> Array:
        """Turn positions back into predictions, where each is uncertain by the variance `doubt`."""
        return positions[:, 0]

    def anchors(self, positions: Array, target: Target) -> Array:
        """Return what `aims` must know of the training sample."""
        return np.empty((0, 1))

    def aims(self, targets: Array, anchors: Array) -> Array:
        """Return where subjects with these targets lie on average, at a site that shifts nothing."""
        return targets[:, None]


class _LogOdds(Scale):
    """Two classes. A subject is compared with the training subjects of the same class.

    The mix of classes among the local subjects then moves nothing, and they may all be controls.
    """

    has_slope = False

    def positions(self, predicted: Array) -> Array:
        return logit(np.clip(predicted, _SUREST, 1 - _SUREST))[:, None]

    def predictions(self, positions: Array, doubt: Array) -> Array:
        return expit(_moderated(positions, doubt))[:, 0]

    def anchors(self, positions: Array, target: Target) -> Array:
        members = (target.codes == code for code in range(len(target.levels)))
        return np.array([positions[rows if rows.any() else ~rows].mean(axis=0) for rows in members])

    def aims(self, targets: Array, anchors: Array) -> Array:
        return anchors[targets.astype(np.intp)]


class _CentredLogs(_LogOdds):
    """Several classes: each log probability, less the mean of them all."""

    def positions(self, predicted: Array) -> Array:
        logs = np.log(np.maximum(predicted, _SUREST))
        return logs - logs.mean(axis=1, keepdims=True)

    def predictions(self, positions: Array, doubt: Array) -> Array:
        return softmax(_moderated(positions, 2 * doubt), axis=1)  # log odds are differences of two


def scale_of(target: Target) -> Scale:
    """Return the scale that suits a kind of target."""
    if not target.is_categorical:
        return Scale()
    return _LogOdds() if target.has_two_classes else _CentredLogs()


def _moderated(log_odds: Array, variance: Array) -> Array:
    """The log odds of the mean probability, by the probit approximation."""
    return log_odds / np.sqrt(1 + np.pi * variance[:, None] / 8)


FEWEST_AT_A_SITE = 5
"""Fewer subjects tell little about their site, and their mean would tell much about them."""


@dataclass(frozen=True, eq=False)
class SiteRecord:
    """Summaries of held-out errors, on the target's `Scale`. Nothing in it describes one subject."""

    site_name: str
    """Empty if no confound was the site."""
    were_left_out: bool
    """Whether each site was predicted by a fit to the other sites, and not only to the other subjects."""
    seen: Array
    """The codes of the sites in training."""
    anchors: Array
    noise: float
    """The variance of an error within a site, over all sites."""
    counts: Array
    """This and the arrays below have a row for each site of some size."""
    shifts: Array
    """(sites, dimensions): the mean of observed less predicted."""
    variances: Array
    """What neither the shift nor the slope explains."""
    slopes: Array
    """Of the error on the prediction."""
    slope_precisions: Array


def record_sites(
    sample: Cohort, held_out: Array | None, site_held_out: Array | None, weights: Array | None
) -> SiteRecord | None:
    """Summarise each site's errors, from predictions made without a subject's unit or whole site.

    The second are far more telling: a model learns to undo the shifts of the sites that it has seen.
    """
    if held_out is None:
        return None
    used = np.flatnonzero(np.ones(len(sample)) if weights is None else weights > 0)
    sample, scale = sample.take(used), scale_of(sample.target)
    anchors = scale.anchors(scale.positions(held_out[used]), sample.target)
    positions = scale.positions((held_out if site_held_out is None else site_held_out)[used])
    errors = scale.aims(sample.target.values, anchors) - positions
    codes = np.zeros(len(sample), int) if sample.site is None else sample.site.codes
    sites = [codes == code for code in np.unique(codes)]
    units = sample.units
    large = [
        rows
        for rows in sites
        if rows.sum() >= FEWEST_AT_A_SITE and len(np.unique(units[rows])) >= FEWEST_BEHIND_A_STATISTIC
    ]
    squares = sum(rows.sum() * errors[rows].var(axis=0).mean() for rows in large)
    noise = squares / sum(rows.sum() - 1 for rows in large) if large else errors.var(axis=0).mean()
    noise = max(float(noise), 1e-12 * (1 + float(sample.target.values.var())))
    large = large if len(sites) > 1 else []  # one site shows nothing of how sites differ
    deviations = [positions[rows, 0] - positions[rows, 0].mean() for rows in large]
    spreads = np.array([each @ each for each in deviations])
    products = np.array([each @ errors[rows, 0] for each, rows in zip(deviations, large, strict=True)])
    counts = np.array([rows.sum() for rows in large], int)
    slopes = products / np.maximum(spreads, 1e-9 * noise) * scale.has_slope
    scatters = counts * np.array([errors[rows].var(axis=0).mean() for rows in large]) - slopes * products
    variances = np.maximum(scatters / (counts - 1 - scale.has_slope), 1e-3 * noise)
    return SiteRecord(
        site_name="" if sample.site is None else sample.site.name,
        were_left_out=site_held_out is not None,
        seen=np.unique(codes),
        anchors=anchors,
        noise=noise,
        counts=counts,
        shifts=np.array([errors[rows].mean(axis=0) for rows in large]).reshape(-1, errors.shape[1]),
        variances=variances,
        slopes=slopes,
        slope_precisions=spreads / variances,
    )


NORMAL_REACH = float(ndtri((1 + LEVEL) / 2))
"""Standard deviations to each end of an interval."""

# Two or three training sites say little of how sites vary, so they are joined by some imagined ones.
_IMAGINED_SITES = 3
_IMAGINED_SHIFT, _IMAGINED_SLOPE, _IMAGINED_LOG_VARIANCE = 1.0, 0.2, 0.6
"""Standard deviations among those: the first in units of the noise."""
_MOST_SHIFT_DF = 8
"""However many sites agreed, the next scanner may be unlike them all."""
_SLOPES = (-0.9, 2.0)
"""The order of the predictions is always kept."""


@dataclass(frozen=True)
class SitePrior:
    """What is expected of a site before any of its subjects is seen."""

    noise: float
    """The variance of an error at a typical site."""
    log_noise_variance: float
    shift_variance: float
    """The squared scale of a t distribution."""
    shift_df: float
    slope: float
    slope_variance: float

    @classmethod
    def imagined(cls, noise: float) -> Self:
        """Return the prior of a model with no record of two or more sites."""
        shift = _IMAGINED_SHIFT**2 * noise
        return cls(noise, _IMAGINED_LOG_VARIANCE**2, shift, _IMAGINED_SITES, 0, _IMAGINED_SLOPE**2)

    @classmethod
    def of(cls, record: SiteRecord) -> Self:
        """Estimate each variance among sites by moments, less what sampling within the sites explains."""
        imagined, n_sites = cls.imagined(record.noise), len(record.counts)
        if not n_sites:
            return imagined

        def pooled(supposed: float, seen: float, df: int) -> float:
            return float(_IMAGINED_SITES * supposed + df * max(seen, 0)) / (_IMAGINED_SITES + df)

        shifts = ((record.shifts**2).mean(axis=1) - record.variances / record.counts).mean()
        logs = np.log(record.variances) + 1 / (record.counts - 1)
        log_spread = _excess_variance(logs, (record.counts - 1) / 2)
        slope_spread = _excess_variance(record.slopes, record.slope_precisions)
        slope_variance = pooled(imagined.slope_variance, slope_spread, n_sites - 1)
        trusts = record.slope_precisions / (1 + slope_variance * record.slope_precisions)
        return cls(
            noise=float(np.exp(logs.mean())),
            log_noise_variance=pooled(imagined.log_noise_variance, log_spread, n_sites - 1),
            shift_variance=pooled(imagined.shift_variance, shifts, n_sites),
            shift_df=min(_IMAGINED_SITES + n_sites, _MOST_SHIFT_DF),
            slope=float(trusts @ record.slopes / (trusts.sum() + _IMAGINED_SITES / slope_variance)),
            slope_variance=slope_variance,
        )

    def less_sure(self, variance: float) -> Self:
        """Return the prior with a further source of shift."""
        return replace(self, shift_variance=self.shift_variance + variance)

    @property
    def reach(self) -> float:
        """How far 95% of sites shift."""
        return float(stdtrit(self.shift_df, (1 + LEVEL) / 2) * np.sqrt(self.shift_variance))


@dataclass(frozen=True, eq=False)
class Calibration:
    """What local subjects have shown of one site's errors."""

    shift: Array
    """One for each dimension of the scale."""
    shift_variance: float
    seen_shift: Array
    """The local subjects' mean of observed less predicted, before any shrinkage."""
    centre: float
    slope: float
    slope_variance: float
    margin: float
    """Half the width of the interval of a subject at the centre."""

    def applied(self, positions: Array) -> Array:
        """Return the calibrated positions."""
        return positions + self.shift + self.slope * (positions - self.centre)

    def margins(self, positions: Array) -> Array:
        """Return the half-width of each subject's interval, which grows away from the centre."""
        from_slope = self.slope_variance * (positions[:, 0] - self.centre) ** 2
        return np.sqrt(self.margin**2 + NORMAL_REACH**2 * from_slope)


def calibrated(
    prior: SitePrior, positions: Array, errors: Array, weights: Array, has_slope: bool
) -> Calibration:
    """Return the posterior of a site's errors. `weights` add up to 1 over each person's scans."""
    n_people, n_dimensions = weights.sum(), errors.shape[1]
    centre, seen = weights @ positions[:, 0] / n_people, weights @ errors / n_people
    deviations = (positions[:, 0] - centre) * has_slope
    spread = weights @ deviations**2
    rest = errors - seen - prior.slope * deviations[:, None]
    product, squares = weights @ (deviations * rest[:, 0]), weights @ (rest**2).sum(axis=1)
    free = max(n_dimensions - 1, 1) / n_dimensions  # the logs of several classes add up to 0

    # The rows of the grid are noise variances, and its columns the variances of a normal shift.
    noise = _log_grid(prior.noise, squares / n_people)[:, None]
    between = _log_grid(prior.shift_variance, (seen**2).mean())
    log_prior = -(np.log(noise / prior.noise) ** 2) / (2 * prior.log_noise_variance)
    log_prior = log_prior - prior.shift_df / 2 * (np.log(between) + prior.shift_variance / between)
    slope_variance = 1 / (1 / prior.slope_variance + spread / noise)
    total = between + noise / n_people
    deviance = n_dimensions * ((n_people - 1) * np.log(noise) + np.log(total)) + seen @ seen / total
    deviance += squares / noise - slope_variance * (product / noise) ** 2 - np.log(slope_variance)
    posterior = softmax(log_prior - free * deviance / 2)

    trusts, slopes = between / total, prior.slope + slope_variance * product / noise
    trust, slope = (posterior * trusts).sum(), (posterior * slopes).sum()
    doubts, biases = trusts * noise / n_people, (trusts - trust) * np.sqrt((seen**2).mean())
    return Calibration(
        shift=trust * seen,
        shift_variance=float((posterior * (doubts + biases**2)).sum()),
        seen_shift=seen,
        centre=float(centre),
        slope=float(np.clip(slope, *_SLOPES)) * has_slope,
        slope_variance=float((posterior * (slope_variance + (slopes - slope) ** 2)).sum()) * has_slope,
        margin=_margin(posterior, biases, np.sqrt(noise + doubts)),
    )


def _log_grid(expected: float, seen: float) -> Array:
    return np.geomspace(expected / 300, 300 * max(expected, seen), 48)


def _margin(shares: Array, means: Array, deviations: Array) -> float:
    """How far from 0 a mixture of normal distributions has 95% of its mass."""
    from scipy.optimize import brentq

    def excess(margin: float) -> float:
        return (
            shares * (ndtr((margin - means) / deviations) - ndtr((-margin - means) / deviations))
        ).sum() - LEVEL

    root_mean_square = np.sqrt((shares * (means**2 + deviations**2)).sum())
    return float(brentq(excess, 0, 5 * root_mean_square, xtol=1e-9 * root_mean_square))  # by Chebyshev


def _excess_variance(values: Array, precisions: Array) -> float:
    """The variance among the true values, by the estimate of DerSimonian and Laird."""
    total = precisions.sum()
    if np.count_nonzero(precisions > 1e-9) < 2:
        return 0
    scatter = precisions @ (values - precisions @ values / total) ** 2
    return float((scatter - (len(values) - 1)) / (total - precisions @ precisions / total))


@dataclass(frozen=True, eq=False)
class FeatureTerms:
    """A site's effect on each feature, beside that of an average site."""

    shift: Array
    scale: Array
    n_people: int
    doubt: float = 0
    """The variance that the shift's own error adds to a prediction."""


@dataclass(frozen=True, eq=False)
class LocalSite:
    """What a model has learnt of one site by adapting to it."""

    column: str
    level: str
    """Empty where the local subjects' table named no site."""
    n_people: int
    terms: FeatureTerms | None
    """For a model that takes the site's effect off the features."""
    calibration: Calibration | None
    """Where the local subjects' targets were known."""
    spread: float
    """The standard deviation of their predictions before the calibration."""
    gap_shift: float = 0
    """What the site adds to a corrected gap, for a model that has one."""
