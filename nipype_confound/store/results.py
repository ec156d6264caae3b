"""``results.nc``: a labelled dataset at the root, and a group for each table."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Cohort
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import pack_cohort, subject_labels, unpack_cohort
from nipype_confound.store.features import feature_labels, pack_space, unpack_space
from nipype_confound.store.views import VIEWED, with_views

Tables = Mapping[str, pd.DataFrame]
PATTERN_COLUMNS = {
    "value": "pattern_map",
    "low": "pattern_low",
    "high": "pattern_high",
    "partial": "partial_map",
    "p_fwe": "p_fwe_map",
}
"""The columns of a pattern's table, and the arrays that they come from."""
MAPS = ("weight_map", *PATTERN_COLUMNS.values())


def labelled(tables: Tables, cohort: Cohort, space: FeatureSpace | None, maps: xr.Dataset) -> xr.Dataset:
    """Return the tables' main columns and the maps as one labelled dataset."""
    features = feature_labels(space) if space else xr.Dataset()
    dataset = subject_labels(cohort, _names_in(features)).assign(observed=("subject", cohort.target.values))
    dataset = with_views(dataset, tables).assign_coords(features.coords)
    if (levels := cohort.target.output_levels) and "predicted" in dataset:
        rows = tables["predictions"]
        each = [
            {"predictions": rows.assign(predicted=column)} for column in cohort.target.predictions_in(rows).T
        ]
        probabilities = [with_views(dataset, one)["predicted"] for one in each]
        dataset["probability"] = xr.concat(probabilities, pd.Index(levels, dtype=object, name="level"))
    return xr.merge([dataset, maps], join="left", compat="no_conflicts")


def write_results(
    path: netcdf.StrPath,
    dataset: xr.Dataset,
    tables: Tables,
    cohort: Cohort,
    space: FeatureSpace | None,
    provenance: Mapping[str, Any],
) -> str:
    """Write an analysis's results, with the `dataset` from `labelled` at the root."""
    features = pack_space(space) if space else netcdf.Stored()
    people = pack_cohort(cohort, _names_in(features.dataset))
    dataset = dataset.assign({**people.dataset.data_vars, **features.dataset.data_vars})
    meta = {"provenance": provenance, "cohort": people.meta, **features.meta}
    return netcdf.write(path, "results", netcdf.Stored(dataset, tables, meta))


@netcdf.decoder
def read_results(
    path: netcdf.StrPath,
) -> tuple[Tables, Cohort, FeatureSpace | None, xr.Dataset, dict[str, Any]]:
    """Read results of any format version: tables, cohort, feature space, maps and provenance."""
    stored = netcdf.read(path, "results", skip=(*VIEWED, "probability"))
    dataset = stored.dataset
    return (
        stored.tables,
        unpack_cohort(netcdf.Stored(dataset, meta=stored.meta["cohort"])),
        unpack_space(stored) if "space" in stored.meta else None,
        dataset[[name for name in MAPS if name in dataset]].reset_coords(drop=True),
        stored.meta["provenance"],
    )


def _names_in(dataset: xr.Dataset) -> list[str]:
    return [str(name) for name in dataset.coords]
