"""ComBat (Johnson et al. 2007): each site's shift and scale, shrunk towards those of the other features."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.data.missing import filled


@dataclass(frozen=True, eq=False)
class _Estimates:
    """Each feature's own estimates. Shifts and variances are (sites, features), in pooled units."""

    covariate_effects: Array
    pooled_sd: Array
    shifts: Array
    variances: Array
    counts: Array
    """Of the subjects behind each, which broadcasts to the same shape."""

    def sums(self) -> Array:
        """Over the features that vary: (powers 1 and 2, shifts and variances, sites, 1)."""
        varying = np.stack([self.shifts, self.variances])[:, :, self.pooled_sd > 0]
        return np.stack([varying, varying**2]).sum(axis=3, keepdims=True)


@dataclass(frozen=True, eq=False)
class _Priors:
    """The moments, across features, of each site's shifts and then of its variances."""

    means: Array
    variances: Array

    @classmethod
    def of_sums(cls, sums: Array, n_features: int) -> "_Priors":
        means = sums[0] / max(n_features, 1)
        return cls(means, np.maximum((sums[1] - n_features * means**2) / max(n_features - 1, 1), 1e-12))

    def shrunk(self, estimates: _Estimates) -> tuple[Array, Array]:
        """Each site's shifts, in the features' own units, and its scales."""
        (mean_shift, mean_variance), (shift_spread, variance_spread) = self.means, self.variances
        shape = 2 + mean_variance**2 / variance_spread  # an inverse gamma with those two moments
        rate = mean_variance * (shape - 1)
        variances, counts = estimates.variances, estimates.counts
        own_squares = np.maximum(counts - 1, 0) * variances
        for _ in range(30):
            trust = shift_spread * counts / (shift_spread * counts + variances)
            shifts = mean_shift + trust * (estimates.shifts - mean_shift)
            squares = own_squares + counts * (estimates.shifts - shifts) ** 2
            variances = np.maximum((squares / 2 + rate) / (counts / 2 + shape - 1), 1e-12)
        return shifts * estimates.pooled_sd, np.sqrt(variances)


class ComBat:
    """The priors are learnt from all features, in one pass over blocks of the training rows.

    `sites` is one-hot (subjects, sites), and `covariates` (subjects, k) is centred.
    """

    def __init__(self, sites: Array, covariates: Array, blocks: Iterable[Array]) -> None:
        self._sites, self._counts = sites, sites.sum(axis=0)[:, None]
        self._design = np.hstack([sites, covariates])
        self._solver = np.linalg.pinv(self._design, rcond=1e-9)
        sums, n_features = np.zeros((2, 2, sites.shape[1], 1)), 0
        for block in blocks:
            whole = filled(block, design=self._design)
            estimates = self._estimate(whole, None if whole is block else np.isnan(block))
            sums += estimates.sums()
            n_features += int(np.count_nonzero(estimates.pooled_sd))
        self._priors = _Priors.of_sums(sums, n_features)

    def fit(self, block: Array, gaps: Array | None = None) -> tuple[Array, Array, Array]:
        """Return a block's effects to subtract (sites + k, features), scales to divide by, and pooled SD.

        `gaps` marks the values that were `filled`, which say nothing of a site's spread.
        """
        estimates = self._estimate(block, gaps)
        shifts, scales = self._priors.shrunk(estimates)
        return np.vstack([shifts, estimates.covariate_effects]), scales, estimates.pooled_sd

    def _estimate(self, block: Array, gaps: Array | None) -> _Estimates:
        counts = self._counts if gaps is None else self._sites.T @ ~gaps
        centred = block - block.mean(axis=0, dtype=float)
        effects = self._solver @ centred
        squares = self._sites.T @ (centred - self._design @ effects) ** 2
        pooled_sd = np.sqrt(squares.sum(axis=0) / np.maximum(counts.sum(axis=0), 1))
        pooled_sd *= (np.ptp(block, axis=0) > 0) & (pooled_sd > 1e-6 * centred.std(axis=0))
        unit, n_sites = np.where(pooled_sd > 0, pooled_sd, np.inf), len(self._counts)
        variances = np.where(counts > 1, squares / unit**2 / np.maximum(counts - 1, 1), 1)
        return _Estimates(effects[n_sites:], pooled_sd, effects[:n_sites] / unit, variances, counts)


def terms_of_a_further_site(residuals: Array, pooled_sd: Array) -> tuple[Array, Array]:
    """Return a new site's shift and scale, from features less the training mean and covariates' effects."""
    standard = filled(residuals / np.where(pooled_sd > 0, pooled_sd, np.inf))
    counts = (~np.isnan(residuals)).sum(axis=0, keepdims=True)
    variances = np.where(counts > 1, standard.var(axis=0) * len(standard) / np.maximum(counts - 1, 1), 1)
    estimates = _Estimates(residuals[:0], pooled_sd, standard.mean(axis=0)[None], variances, counts)
    shifts, scales = _Priors.of_sums(estimates.sums(), int((pooled_sd > 0).sum())).shrunk(estimates)
    return shifts[0], scales[0]
