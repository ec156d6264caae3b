"""What an analysis found: its tables, subjects and maps."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Cohort
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.models.predictions import ModelTraits, Traits
from nipype_confound.options.table import BASELINE
from nipype_confound.store import results as results_file
from nipype_confound.store.netcdf import StrPath

_STRATUM = "condition strategy metric confound level target_range value"
COLUMNS = {
    "metrics": "condition strategy metric value p_value low high difference difference_low difference_high",
    "baselines": "condition baseline confound metric value low high",
    "findings": "question about verdict estimate low high p_value metric strategy reason n_needed",
    "strata": f"{_STRATUM} p_value low high",
    "split_metrics": f"split {_STRATUM}",
    "repeat_metrics": "condition strategy repeat metric value",
    "learning_curve": "n_train value low high fitted is_forecast change change_low change_high "
    "strategy metric",
    "nulls": "condition strategy metric permutation value",
    "predictions": "participant_id condition split strategy observed predicted predicted_sd",
    "fits": "condition split strategy log_marginal_likelihood noise_sd",
    "weights": "participant_id condition split weight",
    "splits": "participant_id condition split role",
    "balance": "condition split confound level measure before after n effective_sample_size",
    "reliance": "condition strategy confound partial_r2 p_value",
    "sensitivity": "condition strategy confound multiple low high target_r2 prediction_r2 measured_in "
    "too_weak partial_r partial_r_low partial_r_high robustness robustness_low robustness_high",
    "confusion": "condition strategy observed predicted n share",
    "blocks": "condition split strategy block n_features share",
    "peaks": "condition strategy name value low high partial p_fwe",
    "group_gaps": "condition strategy group n observed mae gap corrected_gap difference low high p_value "
    "overlap effect_size effect_low effect_high",
    "class_auc": "condition strategy metric level versus n value low high",
    "filled": "participant_id n_filled share features",
    "audit": "variable target_r target_p_value features_r2 features_p_value overlap is_confound verdict",
    "confounding_power": "confound cp cp_low cp_high auc_unbiased auc_same_bias auc_reversed_bias",
    "excluded": "participant_id reason",
}
"""The columns that each table has at least, even when a run leaves it empty."""


def _table(name: str, description: str) -> Any:
    return property(lambda results: results.table(name), doc=description)


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """What an analysis found: its tables as DataFrames, and `dataset`, their labelled xarray view.

    Get one from `run_analysis` or `load_results`. It prints as a summary, and shows itself as HTML in a
    notebook. Each table is a property, such as `metrics` or `findings`, that returns a copy.

    Parameters
    ----------
    tables : mapping of str to pandas.DataFrame
        By the names of their TSV files.
    cohort : Cohort
        The subjects who were analysed, and those who were left out.
    space : FeatureSpace or None
        What the features are, if there are any.
    maps : xarray.Dataset
        Patterns, weights and partial correlations, by feature.
    provenance : mapping
        ``command``, ``design``, ``options``, ``sources``, ``versions``, ``notes`` and ``warnings``; each
        model's ``traits``; and ``cheaper_nulls``, the strategies whose permutation test used a cheaper fit.
        Predictions made elsewhere add their ``baseline``.

    Examples
    --------
    >>> results = load_results("out")  # doctest: +SKIP
    >>> results.metrics.query("metric == 'population_mse'")  # doctest: +SKIP
    """

    tables: Mapping[str, pd.DataFrame]
    cohort: Cohort
    space: FeatureSpace | None
    maps: xr.Dataset
    provenance: Mapping[str, Any]

    metrics = _table(
        "metrics", "Each metric over all splits, with its p-value, interval and paired difference."
    )
    findings = _table(
        "findings", "Each verdict with its estimate and interval, from which the prose is written."
    )
    baselines = _table("baselines", "The scores of predicting the mean, and of each confound alone.")
    strata = _table("strata", "Metrics for each confound, level and range of the target.")
    split_metrics = _table("split_metrics", "Every metric, overall and by stratum, for each split.")
    repeat_metrics = _table("repeat_metrics", "The overall metrics in each repeat of the cross-validation.")
    learning_curve = _table(
        "learning_curve", "The headline's population score by training size, measured and then forecast."
    )
    nulls = _table("nulls", "The overall metrics under each permutation.")
    predictions = _table(
        "predictions", "Each test subject's prediction or probability, with their confounds and group."
    )
    fits = _table("fits", "Each fit's marginal likelihood and hyperparameters.")
    weights = _table("weights", "Each training subject's instance weight.")
    splits = _table("splits", "Who trained and who was tested.")
    balance = _table("balance", "The target-confound association before and after weighting.")
    reliance = _table("reliance", "Whether predictions depend on a confound once the target is known.")
    sensitivity = _table(
        "sensitivity", "How strong a hidden confound would have to be, as a multiple of each named one."
    )
    confusion = _table("confusion", "The test subjects of each class, by the class that they were called.")
    blocks = _table("blocks", "Each block of features' share of the kernel, where there are several.")
    peaks = _table(
        "peaks", "The regions, edges or places where each pattern is strongest, with their inference."
    )
    group_gaps = _table(
        "group_gaps", "Each group's brain-age gap against the first's, or the gap's slope on a quantity."
    )
    class_auc = _table(
        "class_auc", "Among several classes, the AUC of each against the rest and of each pair."
    )
    filled = _table("filled", "The subjects whose few missing features were filled in.")
    audit = _table("audit", "Whether each variable is a confound.")
    confounding_power = _table("confounding_power", "Ferrari's confounding power, ranked.")
    excluded = _table("excluded", "Everyone who was left out, with the reason.")

    def table(self, name: str) -> pd.DataFrame:
        """Return a copy of any table.

        Parameters
        ----------
        name : str
            The name of its TSV file, such as ``"metrics"``.

        Returns
        -------
        pandas.DataFrame
            With its columns but no rows, if the run did not fill it.
        """
        if name in self.tables:
            return self.tables[name].copy()
        return pd.DataFrame(columns=COLUMNS[name].split())

    @property
    def table_names(self) -> list[str]:
        """The names of the tables that have rows."""
        return [name for name, table in self.tables.items() if len(table)]

    @property
    def warnings(self) -> list[str]:
        """What to check before relying on these results."""
        return list(self.provenance["warnings"])

    @property
    def baseline(self) -> str:
        """The strategy that the others are compared with."""
        return self.provenance.get("baseline", BASELINE)

    @property
    def headline(self) -> str | None:
        """The model to use and report, which the findings recommend. None where nothing was predicted."""
        findings = self.table("findings")
        return next(iter(findings.loc[findings["question"] == "recommendation", "about"]), None)

    @property
    def is_outside(self) -> bool:
        """Whether the predictions were made elsewhere, so that there are no features, fits or maps."""
        return "baseline" in self.provenance

    @property
    def traits(self) -> Traits:
        """How each model's predictions were made, such as whether it uses the features."""
        return {name: ModelTraits(**stored) for name, stored in self.provenance.get("traits", {}).items()}

    @cached_property
    def dataset(self) -> xr.Dataset:
        """Predictions, metrics and maps by condition, split, strategy, subject and feature."""
        return results_file.labelled(self.tables, self.cohort, self.space, self.maps)

    def write(self, path: StrPath) -> str:
        """Write everything to one netCDF file, which `load_results` reads.

        Parameters
        ----------
        path : str or path-like

        Returns
        -------
        str
            The file's path.
        """
        return results_file.write_results(
            path, self.dataset, self.tables, self.cohort, self.space, self.provenance
        )

    @classmethod
    def read(cls, path: StrPath) -> Self:
        """Read a ``results.nc`` of any format version. `load_results` also takes an output folder."""
        return cls(*results_file.read_results(path))

    def __repr__(self) -> str:
        from nipype_confound.report.summary import summary  # only here, because the report builds on results

        return summary(self)

    def _repr_html_(self) -> str:
        from nipype_confound.report.html import notebook_html

        return notebook_html(self)


def load_results(path: str | os.PathLike[str]) -> Results:
    """Read the results of an earlier run.

    Parameters
    ----------
    path : str or path-like
        An output folder, or a ``results.nc`` itself.

    Returns
    -------
    Results

    Raises
    ------
    InputError
        If there are no results there, or the file is damaged.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        if not (path / "group" / "results.nc").exists():
            inner = sorted(found.parents[1].name for found in path.glob("*/group/results.nc"))
            advice = f" Name one of its folders: {listing(inner, 20)}." if inner else ""
            raise InputError(f"{path} holds no results: it has no group/results.nc.{advice}")
        path = path / "group" / "results.nc"
    return Results.read(path)
