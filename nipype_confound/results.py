"""What an analysis found, in memory and as ``results.nc``."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import pack_cohort, unpack_cohort
from nipype_confound.store.features import FeatureSpace

_STRATUM = "condition strategy metric confound level target_range value"
COLUMNS = {
    "metrics": "condition strategy metric value p_value low high difference difference_low difference_high",
    "strata": f"{_STRATUM} p_value low high",
    "split_metrics": f"split {_STRATUM}",
    "nulls": "condition strategy metric permutation value",
    "predictions": "participant_id condition split strategy observed predicted predicted_sd",
    "fits": "condition split strategy log_marginal_likelihood noise_sd",
    "weights": "participant_id condition split weight",
    "splits": "participant_id condition split role",
    "balance": "condition split confound level measure before after n effective_sample_size",
    "reliance": "condition strategy confound partial_r2 p_value",
    "audit": "variable target_r target_p_value features_r2 features_p_value overlap is_confound verdict",
    "confounding_power": "confound cp cp_low cp_high auc_unbiased auc_same_bias auc_reversed_bias",
    "excluded": "participant_id reason",
}
"""The columns that each table has at least, even when a run leaves it empty."""


def _table(name: str, description: str) -> Any:
    return property(lambda results: results.table(name), doc=description)


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The tables of an analysis as DataFrames, and `dataset`, their labelled xarray view.

    Get one from `run_analysis` or `load_results`. In a notebook it shows itself as HTML.
    """

    _tables: Mapping[str, pd.DataFrame]
    _cohort: Cohort
    _space: FeatureSpace | None
    _maps: xr.Dataset
    provenance: Mapping[str, Any]
    """``command``, ``design``, ``options``, ``sources``, ``versions``, ``notes`` and ``warnings``."""

    metrics = _table(
        "metrics", "Each metric over all splits, with its p-value, interval and paired difference."
    )
    strata = _table("strata", "Metrics for each confound, level and range of the target.")
    split_metrics = _table("split_metrics", "Every metric, overall and by stratum, for each split.")
    nulls = _table("nulls", "The overall metrics under each permutation.")
    predictions = _table("predictions", "Each test subject's prediction; for classes, a probability.")
    fits = _table("fits", "Each fit's marginal likelihood and hyperparameters.")
    weights = _table("weights", "Each training subject's instance weight.")
    splits = _table("splits", "Who trained and who was tested.")
    balance = _table("balance", "The target-confound association before and after weighting.")
    reliance = _table("reliance", "Whether predictions depend on a confound once the target is known.")
    audit = _table("audit", "Whether each variable is a confound.")
    confounding_power = _table("confounding_power", "Ferrari's confounding power, ranked.")
    excluded = _table("excluded", "Everyone who was left out, with the reason.")

    def table(self, name: str) -> pd.DataFrame:
        """A copy of any table, by the name of its TSV file."""
        if name in self._tables:
            return self._tables[name].copy()
        return pd.DataFrame(columns=COLUMNS[name].split())

    @property
    def table_names(self) -> list[str]:
        """The tables that have rows."""
        return [name for name, table in self._tables.items() if len(table)]

    @property
    def warnings(self) -> list[str]:
        return list(self.provenance["warnings"])

    @cached_property
    def dataset(self) -> xr.Dataset:
        """Predictions, metrics and maps by condition, split, strategy, subject and feature."""
        dataset = xr.Dataset(
            {"observed": ("subject", self._cohort.target.values)}, {"subject": self._cohort.subjects}
        )
        views = (
            ("predictions", ["condition", "split", "strategy", "subject"], ["predicted", "predicted_sd"]),
            ("weights", ["condition", "split", "subject"], ["weight"]),
            ("fits", ["condition", "split", "strategy"], ["log_marginal_likelihood", "noise_sd"]),
            ("metrics", ["condition", "strategy", "metric"], ["value", "p_value", "low", "high"]),
        )
        for name, dims, columns in views:
            if name in self.table_names:
                dataset = _with_table(
                    dataset, self._tables[name].rename(columns={"participant_id": "subject"}), dims, columns
                )
        return xr.merge([dataset, self._maps], join="left", compat="no_conflicts")

    def __repr__(self) -> str:
        from nipype_confound.report.text import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from nipype_confound.report.html import notebook_html

        return notebook_html(self)


def write_results(path: netcdf.StrPath, results: Results) -> str:
    """The root of the file is `Results.dataset`; the tables are its groups."""
    cohort = pack_cohort(results._cohort)
    space = results._space.pack() if results._space else netcdf.Stored()
    dataset = xr.merge(
        [results.dataset, _apart(cohort.dataset), space.dataset], join="exact", compat="no_conflicts"
    )
    meta = {"provenance": results.provenance, "cohort": cohort.meta, **space.meta}
    return netcdf.write(path, "results", netcdf.Stored(dataset, results._tables, meta))


def load_results(path: netcdf.StrPath) -> Results:
    """Read the results in an output folder, or a ``results.nc`` itself."""
    path = Path(path).expanduser()
    if path.is_dir():
        if not (path / "group" / "results.nc").exists():
            raise InputError(f"{path} holds no results: it has no group/results.nc.")
        path = path / "group" / "results.nc"
    stored = netcdf.read(path, "results", skip=("predicted", "predicted_sd", "weight"))
    dataset = stored.dataset
    cohort = netcdf.Stored(
        dataset.drop_vars("value", errors="ignore").rename(cohort_value="value"), meta=stored.meta["cohort"]
    )
    return Results(
        stored.tables,
        unpack_cohort(cohort),
        FeatureSpace.unpack(stored) if "space" in stored.meta else None,
        dataset[[name for name in ("weight_map", "pattern_map") if name in dataset]],
        stored.meta["provenance"],
    )


def _apart(cohort: xr.Dataset) -> xr.Dataset:
    return cohort.rename(value="cohort_value")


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
