"""A cohort, as it travels between nodes: the target and each confound under its own name, by subject."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.methods.sample.cohort import Array, Cohort, Population, Variable
from nipype_confound.methods.targets import as_target
from nipype_confound.store import netcdf
from nipype_confound.store.views import free_name, storable

_OPTIONAL = ("groups", "in_training", "controls", "trainable")
_FURTHER = ("gap_group", "preserved", "covariate")


def write_cohort(path: netcdf.StrPath, cohort: Cohort) -> str:
    return netcdf.write(path, "cohort", pack_cohort(cohort))


@netcdf.decoder
def read_cohort(path: netcdf.StrPath) -> Cohort:
    return unpack_cohort(netcdf.read(path, "cohort"))


def subject_labels(cohort: Cohort, taken: Iterable[str] = ()) -> xr.Dataset:
    """The subjects, with the target, the confounds and the user's further labels as coordinates."""
    dataset = pack_cohort(cohort, taken).dataset
    return xr.Dataset(coords=dataset.coords)


def pack_cohort(cohort: Cohort, taken: Iterable[str] = ()) -> netcdf.Stored:
    """`taken` are names that the file uses for something else."""
    variables = (cohort.target, *cohort.confounds)
    columns = {name: storable(values) for name, values in cohort.coordinates.items()}
    columns = {variable.name: _spelt(variable) for variable in variables} | {
        name: values for name, values in columns.items() if all(name != each.name for each in variables)
    }
    stored_as: dict[str, str] = {}
    for name in columns:
        stored_as[name] = free_name(name, [*taken, *_OPTIONAL, *_FURTHER, *stored_as.values()])
    arrays: dict[str, Any] = {"scan": ("subject", cohort.scans)}
    for name in _OPTIONAL:
        if getattr(cohort, name) is not None:
            arrays[name] = ("subject", getattr(cohort, name))
    if cohort.preserved:
        arrays["preserved"] = (
            ("covariate", "subject"),
            np.array([c.values for c in cohort.preserved], float),
        )
    if cohort.gap_groups:
        arrays["gap_group"] = ("subject", cohort.gap_groups.codes)
    if cohort.population is not None:
        for variable, member in zip(
            variables, (cohort.population.target, *cohort.population.confounds), strict=True
        ):
            arrays[f"{stored_as[variable.name]}_in_population"] = ("member", _spelt(member))
    coordinates = {stored_as[name]: ("subject", values) for name, values in columns.items()}
    meta = {
        "variables": [variable.name for variable in variables],
        "levels": [variable.levels for variable in variables],
        "stored_as": stored_as,
        "gap_groups": cohort.gap_groups and (cohort.gap_groups.name, cohort.gap_groups.levels),
        "preserved": [(covariate.name, covariate.levels) for covariate in cohort.preserved],
        "site_name": cohort.site_name,
        "excluded": cohort.excluded,
        "excluded_levels": cohort.excluded_levels,
        "notes": cohort.notes,
        "warnings": cohort.warnings,
    }
    return netcdf.Stored(xr.Dataset(arrays, {"subject": cohort.subjects, **coordinates}), meta=meta)


def unpack_cohort(stored: netcdf.Stored) -> Cohort:
    dataset, meta = stored.dataset, stored.meta
    stored_as = meta["stored_as"]
    (target, *confounds), members = _variables(stored)
    optional: dict[str, Any] = {name: dataset[name].values for name in _OPTIONAL if name in dataset}
    if meta.get("gap_groups"):
        name, levels = meta["gap_groups"]
        optional["gap_groups"] = Variable(name, dataset["gap_group"].values.astype(float), tuple(levels))
    optional["preserved"] = tuple(
        Variable(name, dataset["preserved"].values[row], tuple(levels))
        for row, (name, levels) in enumerate(meta.get("preserved", ()))
    )
    return Cohort(
        dataset["subject"].values,
        dataset["scan"].values,
        as_target(target),
        tuple(confounds),
        **optional,
        site_name=meta["site_name"],
        population=Population(members[0], tuple(members[1:])) if members else None,
        excluded=tuple((subject, reason) for subject, reason in meta["excluded"]),
        excluded_levels=meta.get("excluded_levels", {}),
        notes=tuple(meta["notes"]),
        warnings=tuple(meta.get("warnings", ())),
        coordinates={
            name: dataset[at].values for name, at in stored_as.items() if name not in meta["variables"]
        },
    )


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
