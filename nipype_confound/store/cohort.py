"""The files of a cohort, its splits, its permutations and its weights."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Array, Cause, Cohort, Population, Reason, Role, Variable
from nipype_confound.data.splits import TEST, TRAIN, Plan, Split
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError
from nipype_confound.models.weights import GivenWeights
from nipype_confound.store import netcdf
from nipype_confound.store.integrity import weights_content
from nipype_confound.store.views import free_name, storable, with_views


def write_cohort(path: netcdf.StrPath, cohort: Cohort) -> str:
    """Write a cohort, and return the file's absolute path."""
    return netcdf.write(path, "cohort", pack_cohort(cohort))


@netcdf.decoder
def read_cohort(path: netcdf.StrPath) -> Cohort:
    """Read a cohort."""
    return unpack_cohort(netcdf.read(path, "cohort"))


def subject_labels(cohort: Cohort, taken: Iterable[str] = ()) -> xr.Dataset:
    """Return the subjects, with the target, the confounds and the user's labels as coordinates."""
    dataset = pack_cohort(cohort, taken).dataset
    return xr.Dataset(coords=dataset.coords)


def pack_cohort(cohort: Cohort, taken: Iterable[str] = ()) -> netcdf.Stored:
    """Lay a cohort out for a file, which uses the names in `taken` for something else."""
    variables = (cohort.target, *cohort.confounds)
    columns = {name: storable(values) for name, values in cohort.coordinates.items()}
    columns = {variable.name: _spelt(variable) for variable in variables} | {
        name: values for name, values in columns.items() if all(name != each.name for each in variables)
    }
    stored_as: dict[str, str] = {}
    for name in columns:
        stored_as[name] = free_name(name, [*taken, *stored_as.values()])
    arrays: dict[str, Any] = {"scan": ("subject", cohort.scans)}
    if cohort.groups is not None:
        arrays["groups"] = ("subject", cohort.groups)
    roles: dict[str, dict[str, Any]] = {}
    for option, role in cohort.roles.items():
        array = free_name(option, [*taken, *stored_as.values()])
        roles[option] = {"array": array}
        if isinstance(role, tuple):
            roles[option]["variables"] = [(variable.name, variable.levels) for variable in role]
            arrays[array] = ((f"{array}_column", "subject"), np.array([each.values for each in role], float))
        else:
            arrays[array] = ("subject", role)
    if cohort.population is not None:
        for variable, member in zip(
            variables, (cohort.population.target, *cohort.population.confounds), strict=True
        ):
            arrays[f"{stored_as[variable.name]}_in_population"] = ("member", _spelt(member))
    coordinates = {stored_as[name]: ("subject", values) for name, values in columns.items()}
    meta = {
        "variables": [variable.name for variable in variables],
        "levels": [variable.levels for variable in variables],
        "limits": [limit if np.isfinite(limit) else None for limit in cohort.target.limits],
        "stored_as": stored_as,
        "roles": roles,
        "site_name": cohort.site_name,
        "excluded": cohort.excluded,
        "excluded_levels": cohort.excluded_levels,
        "notes": cohort.notes,
        "warnings": cohort.warnings,
    }
    return netcdf.Stored(xr.Dataset(arrays, {"subject": cohort.subjects, **coordinates}), meta=meta)


def unpack_cohort(stored: netcdf.Stored) -> Cohort:
    """Return the cohort that `pack_cohort` laid out."""
    dataset, meta = stored.dataset, stored.meta
    stored_as = meta["stored_as"]
    (target, *confounds), members = _variables(stored)
    low, high = meta.get("limits", (None, None))
    target = replace(target, limits=(-np.inf if low is None else low, np.inf if high is None else high))
    return Cohort(
        dataset["subject"].values,
        dataset["scan"].values,
        as_target(target),
        tuple(confounds),
        groups=dataset["groups"].values if "groups" in dataset else None,
        roles={option: _role(dataset, entry) for option, entry in meta["roles"].items()},
        site_name=meta["site_name"],
        population=Population(members[0], tuple(members[1:])) if members else None,
        excluded=tuple((subject, Reason(Cause(cause), text)) for subject, (cause, text) in meta["excluded"]),
        excluded_levels=meta["excluded_levels"],
        notes=tuple(meta["notes"]),
        warnings=tuple(meta["warnings"]),
        coordinates={
            name: dataset[at].values for name, at in stored_as.items() if name not in meta["variables"]
        },
    )


def _role(dataset: xr.Dataset, entry: Mapping[str, Any]) -> Role:
    values = dataset[entry["array"]].values
    if "variables" not in entry:
        return values
    rows = zip(entry["variables"], np.atleast_2d(values), strict=True)
    return tuple(Variable(name, row.astype(float), tuple(levels)) for (name, levels), row in rows)


def _spelt(variable: Variable) -> Array:
    if variable.is_categorical:
        return np.array(variable.levels, dtype=object)[variable.codes]
    return variable.values.astype(float)


def _variables(stored: netcdf.Stored) -> tuple[list[Variable], list[Variable]]:
    """The sample's target and confounds, then the population's, if it has a table."""
    dataset, meta = stored.dataset, stored.meta

    def coded(name: str, levels: list[str], ending: str = "") -> Variable:
        values = dataset[meta["stored_as"][name] + ending].values
        return Variable(
            name, pd.Index(levels).get_indexer(values).astype(float) if levels else values, tuple(levels)
        )

    described = list(zip(meta["variables"], meta["levels"], strict=True))
    members = [coded(*each, "_in_population") for each in described] if "member" in dataset.dims else []
    return [coded(*each) for each in described], members


def write_plan(path: netcdf.StrPath, plan: Plan, cohort: Cohort) -> str:
    """Write a plan, in which ``train`` and ``test`` say who is which, by condition, split and subject."""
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
        "repeats": [split.repeat for split in plan.splits],
        "pooled": plan.pooled,
        "drawn_by_target": plan.drawn_by_target,
        "notes": plan.notes,
        "folds_are_sites": plan.folds_are_sites,
        "folds_are_unknown": plan.folds_are_unknown,
    }
    return netcdf.write(path, "splits", netcdf.Stored(dataset, meta=meta, view=subject_labels(cohort)))


@netcdf.decoder
def read_plan(path: netcdf.StrPath, cohort: Cohort | None = None) -> Plan:
    """Read a plan, refusing one of other subjects than the `cohort`'s."""
    stored = netcdf.read(path, "splits")
    dataset, meta = stored.dataset, stored.meta
    if cohort is not None and not np.array_equal(dataset["subject"].values, cohort.subjects):
        raise InputError(f"{path} splits other subjects than the cohort's.")
    every = (TRAIN * dataset["train"].values + TEST * dataset["test"].values).astype(np.int8)
    conditions, numbers = (dataset.indexes[dim] for dim in ("condition", "split"))
    roles = [every[conditions.get_loc(name), numbers.get_loc(number)] for name, number in meta["splits"]]
    described = zip(meta["splits"], roles, meta.get("repeats", [0] * len(roles)), strict=True)
    splits = tuple(Split(name, number, each, repeat) for (name, number), each, repeat in described)
    trainable = dataset["trainable"].values if "trainable" in dataset else None
    drawn = {
        name: meta[name] for name in ("pooled", "drawn_by_target", "folds_are_sites", "folds_are_unknown")
    }
    return Plan(meta["design"], splits, notes=tuple(meta["notes"]), trainable=trainable, **drawn)


def write_shuffles(path: netcdf.StrPath, shuffles: dict[str, Array], cohort: Cohort, notes: list[str]) -> str:
    """Write permutations. ``source`` is the position of the subject whose target each one receives."""
    sources = np.array(list(shuffles.values()))
    dataset = xr.Dataset(
        {"source": (("condition", "permutation", "subject"), sources)},
        {"condition": list(shuffles), "permutation": 1 + np.arange(sources.shape[1])},
    )
    meta = {"notes": notes, "conditions": list(shuffles)}
    return netcdf.write(path, "shuffles", netcdf.Stored(dataset, meta=meta, view=subject_labels(cohort)))


def read_shuffles(path: netcdf.StrPath, condition: str, batch: slice) -> Array:
    """Read some permutations of one condition."""
    with netcdf.streaming(path, "shuffles") as (arrays, meta):
        return arrays["source"][meta["conditions"].index(condition), batch]


def write_weights(
    path: netcdf.StrPath, tables: Mapping[str, pd.DataFrame], cohort: Cohort, recipe: Mapping[str, Any]
) -> str:
    """Write the tables of weights and balance, with the options that made them."""
    view = with_views(subject_labels(cohort), tables)
    meta = {"recipe": recipe, "content": weights_content(view["weight"])}
    return netcdf.write(path, "weights", netcdf.Stored(tables=tables, meta=meta, view=view))


@netcdf.decoder
def read_weights(path: netcdf.StrPath) -> GivenWeights:
    """Read weights: ours, or ours with other values that a user has saved with xarray."""
    if netcdf.is_as_written(path):
        stored = netcdf.read(path, "weights")
        weights = with_views(xr.Dataset(), stored.tables)["weight"]
        return GivenWeights(str(path), weights, stored.meta["recipe"], is_changed=False)
    with netcdf.open_with_xarray(path) as opened:
        dataset = opened.load()
    if "weight" not in dataset or set(dataset["weight"].dims) != {"condition", "split", "subject"}:
        raise InputError(
            f"{path} needs the array 'weight' by condition, split and subject, as DensityWeights gives."
        )
    weights = dataset["weight"].transpose("condition", "split", "subject").reset_coords(drop=True)
    meta = json.loads(dataset.attrs.get("meta", "{}"))
    is_changed = meta.get("content") != weights_content(weights)
    return GivenWeights(str(path), weights, None if is_changed else meta["recipe"], is_changed)
