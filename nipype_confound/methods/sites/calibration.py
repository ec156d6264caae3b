"""A new site's errors, as one more draw from the sites that training showed.

    error = shift + slope * (position - centre) + noise

The shift has a t prior, so that a few subjects can still establish a shift larger than any in training. The
slope has a normal prior, and the noise variance a log-normal one. Both variances are integrated on a grid.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri, softmax, stdtrit

from nipype_confound.methods.conformal import LEVEL
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sites.record import SiteRecord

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
        """For a model with no record of two or more sites."""
        shift = _IMAGINED_SHIFT**2 * noise
        return cls(noise, _IMAGINED_LOG_VARIANCE**2, shift, _IMAGINED_SITES, 0, _IMAGINED_SLOPE**2)

    @classmethod
    def of(cls, record: SiteRecord) -> Self:
        """Each variance among sites is a moment estimate, less what sampling within the sites explains."""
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
        """With a further source of shift."""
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
        return positions + self.shift + self.slope * (positions - self.centre)

    def margins(self, positions: Array) -> Array:
        from_slope = self.slope_variance * (positions[:, 0] - self.centre) ** 2
        return np.sqrt(self.margin**2 + NORMAL_REACH**2 * from_slope)


def calibrated(
    prior: SitePrior, positions: Array, errors: Array, weights: Array, has_slope: bool
) -> Calibration:
    """The posterior. `weights` add up to 1 over each person's scans, so that a person counts once."""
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
