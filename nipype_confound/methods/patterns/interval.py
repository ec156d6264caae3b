"""A 95% interval for each feature's pattern, which allows for the refitting of the model.

A pattern is a feature's correlation with the score of a model that was fitted to the same subjects, so the
usual interval of a correlation leaves out most of its uncertainty: that another cohort would give another
model. Each split refits the model without some of the subjects, which makes the splits a jackknife. A wild
bootstrap of a ridge regression stands in where there is one split, and where it shows more spread: a weak
model's whole pattern can change sign between cohorts, while all the splits of one cohort agree.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri, stdtrit

from nipype_confound.methods.models.components import Components
from nipype_confound.methods.numerics.regression import standardised
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import TRAIN, Split

N_REDRAWS = 24
_ALMOST_ONE = 1 - 1e-6
_PENALTIES = np.logspace(-3, 3, 25)


def pattern_interval(
    patterns: Sequence[Array], splits: Sequence[Split], units: Array, redrawn: Array | None = None
) -> tuple[Array, Array]:
    """The low and high ends around the mean of the splits' `patterns`, each of which is (outputs, features).

    `redrawn` is the product of `redrawn_duals` with the first split's features. Without it, a single split
    gets NaN. No interval is narrower than Fisher's for a fixed model.
    """
    shares = np.array([np.bincount(units, split.roles == TRAIN) / len(split.train) for split in splits])
    mean_shares = shares.mean(axis=0)
    n_units = 1 / (mean_shares @ mean_shares)
    mean = np.asarray(sum(patterns)) / len(patterns)
    centre, fixed = _fisher_z(mean), float(ndtri(0.975) / np.sqrt(max(n_units - 3, 1)))

    refitting = np.full_like(mean, np.nan)
    if redrawn is not None:
        spread = _fisher_z(redrawn).reshape(N_REDRAWS, *mean.shape).std(axis=0, ddof=1)
        refitting = float(stdtrit(N_REDRAWS - 1, 0.975) / np.sqrt(n_units * shares[0] @ shares[0])) * spread

    # If each unit adds its own independent part to a pattern, in proportion to its share of the training set,
    # the mean's variance is to the splits' sum of squares as 1 / n_units is to the trace of `overlaps`.
    overlaps = (shares - mean_shares) @ (shares - mean_shares).T
    if (trace := np.trace(overlaps)) > 1e-9 / n_units:
        squares = sum((_fisher_z(pattern) - centre) ** 2 for pattern in patterns)
        degrees_of_freedom = trace**2 / (overlaps**2).sum()  # Satterthwaite; K - 1 for K equal folds
        jackknife = float(stdtrit(degrees_of_freedom, 0.975) / np.sqrt(n_units * trace)) * np.sqrt(squares)
        margin = np.maximum(fixed, np.fmax(jackknife, refitting))
    else:  # the redraws keep the features as they are, so the two parts add
        margin = np.hypot(fixed, refitting)
    return np.minimum(np.tanh(centre - margin), mean), np.maximum(np.tanh(centre + margin), mean)


def redrawn_duals(components: Components, sample: Cohort, seed: int) -> Array:
    """(training subjects, redraws x outputs): what projects the features onto patterns for other noise.

    The targets are a ridge regression's fit plus its residuals, whose signs are drawn for each unit.
    """
    basis, eigenvalues, n = components.basis, components.eigenvalues, len(sample)
    signs = stream(seed, "redrawn patterns").choice([-1.0, 1.0], (N_REDRAWS, n))[:, sample.units]
    shrinkages = eigenvalues / (eigenvalues + _PENALTIES[:, None] * eigenvalues.sum() / n)
    left_free = np.maximum(n - 1 - shrinkages.sum(axis=1), 1e-9)
    scores = []
    for target in standardised(sample.target.coded(sample.target.values[None])[0]):
        along = target @ basis
        unexplained = np.maximum(n - shrinkages @ along**2, 1e-12)
        best = np.argmin((n - 1) * np.log(unexplained) - np.log1p(-shrinkages).sum(axis=1))  # by likelihood
        fitted = basis @ (shrinkages[best] * along)
        residuals = (target - fitted) * n / left_free[best]  # about the size of held-out ones
        scores.append(((fitted + signs * residuals) @ basis * shrinkages[best]) @ basis.T)
    return standardised(np.stack(scores, axis=1).reshape(-1, n)).T / n


def _fisher_z(correlations: Array) -> Array:
    return np.arctanh(np.clip(correlations, -_ALMOST_ONE, _ALMOST_ONE))
