"""A design's splits, and the shuffles drawn for them, as they travel between nodes."""

import numpy as np
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import TEST, TRAIN, Plan, Split
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import subject_labels


def write_plan(path: netcdf.StrPath, plan: Plan, cohort: Cohort) -> str:
    """``train`` and ``test`` say who is which, by condition, split and subject."""
    conditions, numbers = list(plan.conditions), sorted({split.number for split in plan.splits})
    roles = np.zeros((len(conditions), len(numbers), len(cohort)), np.int8)
    for split in plan.splits:
        roles[conditions.index(split.condition), numbers.index(split.number)] = split.roles
    dims = ("condition", "split", "subject")
    dataset = xr.Dataset(
        {"train": (dims, roles == TRAIN), "test": (dims, roles == TEST)},
        {"condition": conditions, "split": numbers, "subject": cohort.subjects},
    )
    if plan.trainable is not None:
        dataset["trainable"] = ("subject", plan.trainable)
    meta = {
        "design": plan.design,
        "splits": [(split.condition, split.number) for split in plan.splits],
        "pooled": plan.pooled,
        "drawn_by_target": plan.drawn_by_target,
        "notes": list(map(str, plan.notes)),
    }
    return netcdf.write(path, "splits", netcdf.Stored(dataset, meta=meta, view=subject_labels(cohort)))


@netcdf.decoder
def read_plan(path: netcdf.StrPath, cohort: Cohort | None = None) -> Plan:
    stored = netcdf.read(path, "splits")
    dataset, meta = stored.dataset, stored.meta
    if cohort is not None and not np.array_equal(dataset["subject"].values, cohort.subjects):
        raise InputError(f"{path} splits other subjects than the cohort's.")
    every = (TRAIN * dataset["train"].values + TEST * dataset["test"].values).astype(np.int8)
    conditions, numbers = (dataset.indexes[dim] for dim in ("condition", "split"))
    roles = [every[conditions.get_loc(name), numbers.get_loc(number)] for name, number in meta["splits"]]
    splits = tuple(
        Split(name, number, each) for (name, number), each in zip(meta["splits"], roles, strict=True)
    )
    trainable = dataset["trainable"].values if "trainable" in dataset else None
    return Plan(
        meta["design"], splits, meta["pooled"], meta["drawn_by_target"], tuple(meta["notes"]), trainable
    )


def write_shuffles(path: netcdf.StrPath, shuffles: dict[str, Array], cohort: Cohort, notes: list[str]) -> str:
    """``source`` is the position, along ``subject``, of the one whose target each subject receives."""
    sources = np.array(list(shuffles.values()))
    dataset = xr.Dataset(
        {"source": (("condition", "permutation", "subject"), sources)},
        {"condition": list(shuffles), "permutation": 1 + np.arange(sources.shape[1])},
    )
    meta = {"notes": notes, "conditions": list(shuffles)}
    return netcdf.write(path, "shuffles", netcdf.Stored(dataset, meta=meta, view=subject_labels(cohort)))


def read_shuffles(path: netcdf.StrPath, condition: str, batch: slice) -> Array:
    with netcdf.streaming(path, "shuffles") as (arrays, meta):
        return arrays["source"][meta["conditions"].index(condition), batch]
