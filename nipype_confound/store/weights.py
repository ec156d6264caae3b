"""Instance weights by condition, split and subject, with the recipe that makes them for other targets."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.remedies.weighting import GivenWeights
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import subject_labels
from nipype_confound.store.digest import digest
from nipype_confound.store.integrity import damaged
from nipype_confound.store.views import with_views


def write_weights(
    path: netcdf.StrPath, tables: Mapping[str, pd.DataFrame], cohort: Cohort, recipe: Mapping[str, Any]
) -> str:
    view = with_views(subject_labels(cohort), tables)
    meta = {"recipe": recipe, "content": weights_digest(view["weight"])}
    return netcdf.write(path, "weights", netcdf.Stored(tables=tables, meta=meta, view=view))


@netcdf.decoder
def read_weights(path: netcdf.StrPath) -> GivenWeights:
    """Ours, or ours with other values that a user has saved with xarray."""
    is_ours = netcdf.is_as_written(path)
    if is_ours and not netcdf.meta_of(path, "weights").get("recipe"):
        return GivenWeights(str(path), netcdf.read(path, "weights").dataset["weight"], None, is_changed=False)
    with netcdf.open_with_xarray(path) as opened:
        dataset = opened.load()
    if "weight" not in dataset or set(dataset["weight"].dims) != {"condition", "split", "subject"}:
        raise InputError(
            f"{path} needs the array 'weight' by condition, split and subject, as DensityWeights gives."
        )
    weights = dataset["weight"].transpose("condition", "split", "subject").reset_coords(drop=True)
    meta = json.loads(dataset.attrs.get("meta", "{}"))
    is_changed = meta.get("content") != weights_digest(weights)
    if is_ours and is_changed:
        raise damaged(path, "its weights are not those that were written")
    return GivenWeights(str(path), weights, None if is_changed else meta["recipe"], is_changed)


def weights_digest(weights: xr.DataArray) -> str:
    return digest(weights["subject"].values, np.nan_to_num(weights.values, nan=-1))
