"""A cohort, as it travels between nodes."""

from typing import Any

import xarray as xr

from nipype_confound.methods.sample.cohort import Cohort, Population, Variable
from nipype_confound.methods.targets import as_target
from nipype_confound.store import netcdf

_OPTIONAL = ("groups", "in_training", "controls")


def write_cohort(path: netcdf.StrPath, cohort: Cohort) -> str:
    return netcdf.write(path, "cohort", pack_cohort(cohort))


def read_cohort(path: netcdf.StrPath) -> Cohort:
    return unpack_cohort(netcdf.read(path, "cohort"))


def pack_cohort(cohort: Cohort) -> netcdf.Stored:
    """The target is the first of the ``variable`` dimension, and the confounds follow."""
    variables = (cohort.target, *cohort.confounds)
    arrays: dict[str, Any] = {
        "subject": cohort.subjects,
        "variable": [variable.name for variable in variables],
        "scan": ("subject", cohort.scans),
        "value": (("variable", "subject"), [variable.values.astype(float) for variable in variables]),
    }
    for name in _OPTIONAL:
        if getattr(cohort, name) is not None:
            arrays[name] = ("subject", getattr(cohort, name))
    if cohort.population is not None:
        members = (cohort.population.target, *cohort.population.confounds)
        arrays["population"] = (("variable", "member"), [member.values.astype(float) for member in members])
    meta = {
        "levels": [variable.levels for variable in variables],
        "site_name": cohort.site_name,
        "excluded": cohort.excluded,
        "notes": cohort.notes,
        "warnings": cohort.warnings,
    }
    return netcdf.Stored(xr.Dataset(arrays), meta=meta)


def unpack_cohort(stored: netcdf.Stored) -> Cohort:
    dataset, meta = stored.dataset, stored.meta

    def variables(array: str) -> tuple[Variable, tuple[Variable, ...]]:
        parts = zip(dataset["variable"].values, dataset[array].values, meta["levels"], strict=True)
        target, *confounds = (Variable(name, values, tuple(levels)) for name, values, levels in parts)
        return target, tuple(confounds)

    target, confounds = variables("value")
    optional: dict[str, Any] = {name: dataset[name].values for name in _OPTIONAL if name in dataset}
    return Cohort(
        dataset["subject"].values,
        dataset["scan"].values,
        as_target(target),
        confounds,
        **optional,
        site_name=meta["site_name"],
        population=Population(*variables("population")) if "population" in dataset else None,
        excluded=tuple((subject, reason) for subject, reason in meta["excluded"]),
        notes=tuple(meta["notes"]),
        warnings=tuple(meta.get("warnings", ())),
    )
