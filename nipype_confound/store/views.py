"""Tables as labelled arrays, and users' own labels as coordinates, for the root of a file.

- ``features.nc`` has ``features``; ``cohort.nc`` the target and each confound; ``splits.nc`` ``train`` and
  ``test``; and ``weights.nc`` ``weight``.
- ``fit.nc`` has ``predicted`` with its ``_sd``, ``_low`` and ``_high``, and ``weight_map``, ``pattern_map``,
  ``pattern_low`` and ``pattern_high``. ``partial.nc`` has ``partial_map`` and ``p_fwe_map``.
- ``null.nc`` has ``predicted`` and ``sources``, and ``shuffles.nc`` ``source``: the number of the subject
  whose target each subject was given. ``kernels.nc`` has ``coordinate`` and ``eigenvalue``.
- ``evaluation.nc`` has ``value``, ``p_value``, ``low``, ``high`` and ``null_value``. ``curve.nc`` has
  ``curve_value``, ``curve_low`` and ``curve_high``.

A value is NaN where a subject had no such role in a split. Several classes add the dimension ``level``. A
user's variable whose name is taken, such as a confound ``weight``, gains an underscore.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Array

_FIT = ("condition", "split", "strategy")
_SCORE = ("condition", "strategy", "metric")
_VIEWS: tuple[tuple[str, tuple[str, ...], str], ...] = (
    ("predictions", (*_FIT, "subject"), "predicted predicted_sd predicted_low predicted_high"),
    ("predictions", (*_FIT, "subject"), "gap corrected_gap"),
    ("predictions", ("condition", "split", "method", "cost_factor", "subject"), "predicted"),
    ("weights", ("condition", "split", "subject"), "weight"),
    ("blocks", (*_FIT, "block"), "share"),
    ("fits", _FIT, "log_marginal_likelihood noise_sd"),
    ("metrics", _SCORE, "value p_value low high"),
    ("nulls", (*_SCORE, "permutation"), "value:null_value"),
    ("reliance", ("condition", "strategy", "confound"), "partial_r2 p_value:reliance_p_value"),
    ("audit", ("confound",), "target_r target_p_value features_r2 features_p_value overlap"),
    ("confounding_power", ("confound",), "cp cp_low cp_high"),
    ("learning_curve", ("n_train",), "value:curve_value low:curve_low high:curve_high"),
    ("cost_sweep", ("condition", "method", "cost_factor"), "auc error_rate error_share subject_share"),
)
"""A table, the columns that become dimensions, and those that become arrays, as ``column[:array]``."""
_DIMENSION_OF = {"participant_id": "subject", "variable": "confound"}
VIEWED = frozenset(entry.split(":")[-1] for _, _, entries in _VIEWS for entry in entries.split())
_OURS = VIEWED | {dim for _, dims, _ in _VIEWS for dim in dims} | {
    *("feature", "features", "member", "observed", "scan", "groups", "in_training", "controls"),
    *("weight_map", "pattern_map", "as_written", "train", "test", "mean", "level", "probability"),
    *("pattern_low", "pattern_high", "partial_map", "p_fwe_map", "trainable", "gap_groups"),
    # A table is a group beside the coordinates.
    *(name for name, _, _ in _VIEWS),
    *("baselines", "findings", "strata", "split_metrics", "splits", "balance", "confusion", "excluded"),
    *("peaks", "sensitivity", "group_gaps", "class_auc", "filled", "repeat_metrics"),
}  # fmt: skip


def with_views(dataset: xr.Dataset, tables: Mapping[str, pd.DataFrame]) -> xr.Dataset:
    """Add the tables' main columns as dense arrays. New labels come in their order of appearance."""
    shown = [
        (table, dims, [entry for entry in entries.split() if entry.split(":")[0] in table])
        for name, dims, entries in _VIEWS
        if name in tables
        and len(table := tables[name].rename(columns=_DIMENSION_OF))
        and set(dims) <= set(table)
    ]
    labels = dict(dataset.indexes)
    for dim in dict.fromkeys(dim for _, dims, _ in shown for dim in dims if dim not in labels):
        labels[dim] = pd.Index(
            np.concatenate([table[dim].unique() for table, dims, _ in shown if dim in dims])
        ).unique()
    arrays = {}
    for table, dims, entries in shown:
        places = tuple(labels[dim].get_indexer(pd.Index(table[dim])) for dim in dims)
        for entry in entries:
            values = np.full([len(labels[dim]) for dim in dims], np.nan)
            values[places] = table[entry.split(":")[0]]
            arrays[entry.split(":")[-1]] = (dims, values)
    coordinates = {dim: np.asarray(index) for dim, index in labels.items() if dim not in dataset.indexes}
    return dataset.assign(xr.Dataset(arrays, coordinates).variables)


def free_name(name: str, taken: Iterable[str] = ()) -> str:
    """Make a user's name fit for a coordinate. One that we use too gets an underscore at its end.

    >>> [free_name(name) for name in ("site", "weight", "volume / eTIV")]
    ['site', 'weight_', 'volume_eTIV']
    """
    name, used = re.sub(r"[\s/]+|^\W+", "_", name) or "_", _OURS | set(taken)
    while name in used:
        name += "_"
    return name


def storable(labels: Array) -> Array:
    """Return labels that netCDF can hold: numbers stay numbers, and any other becomes text."""
    labels = np.asarray(labels)
    return labels if labels.dtype.kind in "biuf" else np.array([str(label) for label in labels], dtype=object)
