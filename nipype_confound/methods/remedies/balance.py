"""How related the target and a confound are, before and after weighting (Rao Eq. 31-32)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nipype_confound.methods.sample.cohort import Array, Cohort, Variable


def effective_sample_size(weights: Array) -> float:
    """Kish's measure: the size of an unweighted sample that would be as precise."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def standardised_difference(values: Array, first: Array, weights: Array) -> float:
    """Eq. 31, of the rows in the mask `first` against the rest; NaN where it is undefined."""
    (mean, variance), (other_mean, other_variance) = (
        _moments(values[m], weights[m]) for m in (first, ~first)
    )
    pooled = (variance + other_variance) / 2
    return (mean - other_mean) / np.sqrt(pooled) if pooled > 0 else np.nan


def correlation(first: Array, second: Array, weights: Array | None = None) -> float:
    """Pearson's r, taken as 0 where either side is constant."""
    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    covariance = np.cov(first, second, aweights=weights, ddof=0)
    spread = np.sqrt(covariance[0, 0] * covariance[1, 1])
    return float(covariance[0, 1] / spread) if spread > 0 else 0.0


def balance_table(sample: Cohort, weights: Array) -> pd.DataFrame:
    """A row for each level against the rest (the first of two), and for each continuous confound.

    Of several classes, a row is about the one that is most out of balance before weighting.
    """
    outputs, ones = sample.target.coded(sample.target.values[None])[0], np.ones(len(sample))
    rows = [
        {
            "confound": confound.name,
            "level": level,
            "measure": "correlation" if level is None else "standardised_difference",
            "before": _imbalance(target, column, ones),
            "after": _imbalance(target, column, weights),
            "correlation_before": correlation(target, column.astype(float)),
            "correlation_after": correlation(target, column.astype(float), weights),
            "n": len(sample),
            "effective_sample_size": effective_sample_size(weights),
            "largest_weight": weights.max(),
        }
        for confound in sample.confounds
        for level, column in _contrasts(confound)
        for target in [max(outputs, key=lambda output: abs(correlation(output, column.astype(float))))]
    ]
    return pd.DataFrame(rows)


def _contrasts(confound: Variable) -> Iterator[tuple[str | None, Array]]:
    if not confound.is_categorical:
        yield None, confound.values
    for code, level in enumerate(confound.levels[:1] if len(confound.levels) == 2 else confound.levels):
        yield level, confound.codes == code


def _imbalance(target: Array, column: Array, weights: Array) -> float:
    measure = standardised_difference if column.dtype == bool else correlation
    return measure(target, column, weights)


def _moments(values: Array, weights: Array) -> tuple[float, float]:
    total = weights.sum()
    if total == 0:
        return np.nan, np.nan
    mean, pairs = weights @ values / total, total**2 - weights @ weights
    # Eq. 32, with the sum of the weights on top; as printed it would change with the weights' scale.
    return mean, total / pairs * (weights @ (values - mean) ** 2) if pairs > 0 else 0.0
