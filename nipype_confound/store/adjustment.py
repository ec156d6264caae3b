"""The adjustments that a features file has had, which a model of those features must repeat."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from nipype_confound.methods.remedies.earlier import EarlierAdjustment
from nipype_confound.methods.sample.cohort import Variable
from nipype_confound.methods.sample.encoding import Coding, Encoding
from nipype_confound.store import netcdf
from nipype_confound.store.features import FeatureFile

_ARRAYS = {
    "offset": ("feature",),
    "effects": ("regressor", "feature"),
    "design": ("subject", "regressor"),
    "fitted": ("subject",),
}


def pack_adjustment(adjustment: EarlierAdjustment) -> netcdf.Stored:
    arrays = {f"adjustment_{name}": (dims, getattr(adjustment, name)) for name, dims in _ARRAYS.items()}
    meta = {
        "variables": pack_variables(adjustment.confounds),
        "codings": pack_encoding(adjustment.encoding),
        "on_controls": adjustment.on_controls,
    }
    return netcdf.Stored(xr.Dataset(arrays), meta={"adjustment": meta})


def read_adjustment(features: FeatureFile) -> EarlierAdjustment | None:
    """For the file's chosen subjects. A file that a user has saved again is taken as raw features."""
    if not features.is_adjusted:
        return None
    stored = netcdf.read(features.path, "features", skip=("features",))
    dataset, meta = stored.dataset.isel(subject=features.positions), stored.meta["adjustment"]
    encoding = unpack_encoding(meta["codings"])
    assert encoding is not None
    arrays = {name: dataset[f"adjustment_{name}"].values for name in _ARRAYS}
    return EarlierAdjustment(unpack_variables(meta["variables"]), encoding, meta["on_controls"], **arrays)


def pack_variables(variables: Sequence[Variable]) -> list[dict[str, Any]]:
    """Their names and levels, without any subject's values."""
    return [{"name": variable.name, "levels": variable.levels} for variable in variables]


def unpack_variables(stored: Sequence[dict[str, Any]]) -> tuple[Variable, ...]:
    return tuple(Variable(each["name"], np.empty(0), tuple(each["levels"])) for each in stored)


def pack_encoding(encoding: Encoding | None) -> list[dict[str, Any]] | None:
    if encoding is None:
        return None
    return [{"seen": c.seen, "knots": c.knots, "mean": c.mean, "spread": c.spread} for c in encoding.codings]


def unpack_encoding(codings: list[dict[str, Any]] | None) -> Encoding | None:
    return None if codings is None else Encoding(tuple(Coding(**with_arrays(coding)) for coding in codings))


def with_arrays(values: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in values.items()}
