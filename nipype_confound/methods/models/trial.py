"""A user's estimator tried on noise, to learn before a run whether it can be weighted, and how slow it is."""

import time
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from nipype_confound.methods.models.routing import fitted_copy
from nipype_confound.methods.models.users import EstimatorReadout
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.methods.sample.encoding import Encoding
from nipype_confound.methods.targets import kind_of

_SMALL = (100, 50)
_LONGEST_TRIAL = 0.5
"""Seconds. Past this no larger fit is tried, and the time is scaled up."""
_MOST_VALUES = 2**23


def fault_with_weights(estimator: Any) -> str | None:
    """The error that weights cause in a small fit which succeeds without them."""
    fault = _fault(estimator, weighted=True)
    return fault if fault and not _fault(estimator, weighted=False) else None


def fits_the_confounds(estimator: Any, sample: Cohort) -> bool:
    """One that was made for many features, as with ``PCA(10)``, may fail on a few confounds alone."""
    columns = Encoding.fit(sample.confounds).terms(sample.confounds).columns[:, 1:]
    try:
        with warnings.catch_warnings(action="ignore"):
            targets = kind_of(sample).coded(sample.target.values[None].astype(float))[0, 0]
            fitted_copy(estimator, columns, targets, seed=0, units=sample.units)
    except Exception:  # the estimator's own code may fail in any way
        return False
    return True


def seconds_for_a_fit(estimator: Any, n_train: int, n_features: int) -> float | None:
    """Roughly, or None if it cannot be fitted to noise. A shuffled target is much like noise.

    Trials grow towards the real size while they are quick. The rest of the way, time is taken to grow as the
    number of values does, which is too little for a kernel method.
    """
    size, seconds, tried = (min(n_train, _SMALL[0]), min(n_features, _SMALL[1])), None, 1
    while True:
        start = time.perf_counter()
        if not _fault(estimator, size=size):
            seconds, tried = time.perf_counter() - start, size[0] * size[1]
        larger = min(n_train, 2 * size[0]), min(n_features, 3 * size[1])
        if larger == size or (seconds or 0) > _LONGEST_TRIAL or larger[0] * larger[1] > _MOST_VALUES:
            return None if seconds is None else seconds * n_train * n_features / tried
        size = larger


def _fault(estimator: Any, *, weighted: bool = False, size: tuple[int, int] = _SMALL) -> str | None:
    rng, rows = stream(0, "trial"), np.arange(size[0])
    features = rng.standard_normal(size)
    targets = rows % 2.0 if is_classifier(estimator) else rng.standard_normal(size[0])
    weights = rng.uniform(0.5, 1.5, size[0]) if weighted else None
    try:
        with warnings.catch_warnings(action="ignore"):
            model = fitted_copy(estimator, features, targets, weights, seed=0, units=rows)
            EstimatorReadout(model, size[1]).scores(features[: size[0] // 10])
    except Exception as error:  # the estimator's own code may fail in any way
        return f"{type(error).__name__}: {str(error).strip().splitlines()[-1] if str(error).strip() else ''}"
    return None
