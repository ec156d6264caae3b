"""A user's estimator tried on noise, to learn before a run whether it can be weighted."""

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


def _fault(estimator: Any, *, weighted: bool) -> str | None:
    rng, rows = stream(0, "trial"), np.arange(_SMALL[0])
    features = rng.standard_normal(_SMALL)
    targets = rows % 2.0 if is_classifier(estimator) else rng.standard_normal(_SMALL[0])
    weights = rng.uniform(0.5, 1.5, _SMALL[0]) if weighted else None
    try:
        with warnings.catch_warnings(action="ignore"):
            model = fitted_copy(estimator, features, targets, weights, seed=0, units=rows)
            EstimatorReadout(model, _SMALL[1]).scores(features[: _SMALL[0] // 10])
    except Exception as error:  # the estimator's own code may fail in any way
        return f"{type(error).__name__}: {str(error).strip().splitlines()[-1] if str(error).strip() else ''}"
    return None
