"""``results.nc``: a labelled dataset at the root, and a group for each table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.spaces import FeatureSpace
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import pack_cohort, unpack_cohort
from nipype_confound.store.features import pack_space, unpack_space

Tables = Mapping[str, pd.DataFrame]


def labelled(tables: Tables, cohort: Cohort, space: FeatureSpace | None, maps: xr.Dataset) -> xr.Dataset:
    dataset = xr.Dataset({"observed": ("subject", cohort.target.values)}, {"subject": cohort.subjects})
    views = (
        ("predictions", ["condition", "split", "strategy", "subject"], ["predicted", "predicted_sd"]),
        ("weights", ["condition", "split", "subject"], ["weight"]),
        ("fits", ["condition", "split", "strategy"], ["log_marginal_likelihood", "noise_sd"]),
        ("metrics", ["condition", "strategy", "metric"], ["value", "p_value", "low", "high"]),
    )
    for name, dims, columns in views:
        if len(tables.get(name, ())):
            dataset = _with_table(
                dataset, tables[name].rename(columns={"participant_id": "subject"}), dims, columns
            )
    return xr.merge([dataset, maps], join="left", compat="no_conflicts")


def write_results(
    path: netcdf.StrPath,
    dataset: xr.Dataset,
    tables: Tables,
    cohort: Cohort,
    space: FeatureSpace | None,
    provenance: Mapping[str, Any],
) -> str:
    people, features = pack_cohort(cohort), pack_space(space) if space else netcdf.Stored()
    dataset = xr.merge(
        [dataset, people.dataset.rename(value="cohort_value"), features.dataset],
        join="exact",
        compat="no_conflicts",
    )
    meta = {"provenance": provenance, "cohort": people.meta, **features.meta}
    return netcdf.write(path, "results", netcdf.Stored(dataset, tables, meta))


def read_results(
    path: netcdf.StrPath,
) -> tuple[Tables, Cohort, FeatureSpace | None, xr.Dataset, dict[str, Any]]:
    stored = netcdf.read(path, "results", skip=("predicted", "predicted_sd", "weight"))
    dataset = stored.dataset
    cohort = netcdf.Stored(
        dataset.drop_vars("value", errors="ignore").rename(cohort_value="value"), meta=stored.meta["cohort"]
    )
    return (
        stored.tables,
        unpack_cohort(cohort),
        unpack_space(stored) if "space" in stored.meta else None,
        dataset[[name for name in ("weight_map", "pattern_map") if name in dataset]],
        stored.meta["provenance"],
    )


def _with_table(dataset: xr.Dataset, table: pd.DataFrame, dims: list[str], columns: list[str]) -> xr.Dataset:
    """Add a tidy table's columns as dense arrays, with labels in their order of appearance."""
    dataset = dataset.assign_coords(
        {dim: np.asarray(table[dim].unique()) for dim in dims if dim not in dataset.dims}
    )
    places = tuple(dataset.indexes[dim].get_indexer(pd.Index(table[dim])) for dim in dims)
    for column in columns:
        values = np.full([dataset.sizes[dim] for dim in dims], np.nan)
        values[places] = table[column]
        dataset[column] = (dims, values)
    return dataset
