"""What a saved model remembers of its training sites: how its errors differed among them."""

from dataclasses import dataclass

import numpy as np

from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.units import FEWEST_BEHIND_A_STATISTIC
from nipype_confound.methods.sites.scales import scale_of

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
    """From predictions of the training subjects, made without their own unit or without their whole site.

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
