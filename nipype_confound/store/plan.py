"""A design's splits, and the shuffles drawn for them, as they travel between nodes."""

import numpy as np
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Plan, Split
from nipype_confound.store import netcdf


def write_plan(path: netcdf.StrPath, plan: Plan, cohort: Cohort) -> str:
    roles = np.array([split.roles for split in plan.splits])
    dataset = xr.Dataset({"role": (("split", "subject"), roles)}, coords={"subject": cohort.subjects})
    meta = {**vars(plan), "splits": [(split.condition, split.number) for split in plan.splits]}
    meta.pop("final", None)
    return netcdf.write(path, "splits", netcdf.Stored(dataset, meta=meta))


def read_plan(path: netcdf.StrPath, cohort: Cohort) -> Plan:
    stored = netcdf.read(path, "splits")
    if not np.array_equal(stored.dataset["subject"].values, cohort.subjects):
        raise InputError(f"{path} splits other subjects than the cohort's.")
    meta = stored.meta
    named = zip(meta["splits"], stored.dataset["role"].values, strict=True)
    splits = tuple(Split(condition, number, roles) for (condition, number), roles in named)
    return Plan(meta["design"], splits, meta["pooled"], meta["drawn_by_target"], tuple(meta["notes"]))


def write_shuffles(path: netcdf.StrPath, shuffles: dict[str, Array], notes: list[str]) -> str:
    """For each condition, (shuffles, subjects): the row whose target each subject receives."""
    dataset = xr.Dataset({condition: (("shuffle", "subject"), rows) for condition, rows in shuffles.items()})
    return netcdf.write(path, "shuffles", netcdf.Stored(dataset, meta={"notes": notes}))


def read_shuffles(path: netcdf.StrPath, condition: str, batch: slice) -> Array:
    with netcdf.opening(path, "shuffles") as file:
        return file[condition][batch]
