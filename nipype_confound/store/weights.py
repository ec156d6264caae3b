"""Instance weights by condition, split and subject, with the recipe that makes them for other targets."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Split
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import subject_labels
from nipype_confound.store.digest import digest
from nipype_confound.store.integrity import damaged
from nipype_confound.store.views import with_views


@dataclass(frozen=True, eq=False)
class WeightsFile:
    path: netcdf.StrPath
    weights: xr.DataArray
    recipe: Mapping[str, Any] | None
    """The options that estimated them. None where a user has changed them, and in version 1."""
    is_changed: bool

    def of_split(self, split: Split, subjects: Array) -> Array:
        """The training subjects' weights. For the whole cohort, each subject's mean over the splits."""
        if split.condition == "final":
            weights = self.weights.mean(["condition", "split"]).fillna(1)
        else:
            weights = self.weights.reindex(condition=[split.condition], split=[split.number])[0, 0]
        values = weights.reindex(subject=subjects[split.train]).values
        if not (values >= 0).all() or not np.isfinite(values).all() or not values.any():
            raise InputError(
                f"{self.path} lacks a weight of 0 or more, in the split {split.key}, for "
                f"{listing(subjects[split.train][~(np.isfinite(values) & (values > 0))])}."
            )
        return values


def write_weights(
    path: netcdf.StrPath, tables: Mapping[str, pd.DataFrame], cohort: Cohort, recipe: Mapping[str, Any]
) -> str:
    view = with_views(subject_labels(cohort), tables)
    meta = {"recipe": recipe, "content": weights_digest(view["weight"])}
    return netcdf.write(path, "weights", netcdf.Stored(tables=tables, meta=meta, view=view))


@netcdf.decoder
def read_weights(path: netcdf.StrPath) -> WeightsFile:
    """Ours, or ours with other values that a user has saved with xarray."""
    is_ours = netcdf.is_as_written(path)
    if is_ours and not netcdf.meta_of(path, "weights").get("recipe"):
        return WeightsFile(path, netcdf.read(path, "weights").dataset["weight"], None, is_changed=False)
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
    return WeightsFile(path, weights, None if is_changed else meta["recipe"], is_changed)


def weights_digest(weights: xr.DataArray) -> str:
    return digest(weights["subject"].values, np.nan_to_num(weights.values, nan=-1))
