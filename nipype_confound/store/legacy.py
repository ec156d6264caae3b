"""Files of formats 1 and 2, brought to today's layout as they are read, so that no reader need know them.

They have no checksum. What damage can be seen in their content is refused here.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import xarray as xr

from nipype_confound.data.splits import TEST, TRAIN
from nipype_confound.evaluation.comparison import ModelTraits
from nipype_confound.store.hdf5 import values_of
from nipype_confound.store.integrity import ContentError
from nipype_confound.store.views import with_views

if TYPE_CHECKING:
    from nipype_confound.store.netcdf import Stored

Meta = dict[str, Any]

_MODEL_ENTRIES = {
    *("space", "strategy", "variables", "earlier_variables", "earlier_codings", "statistics", "bound"),
    *("threshold", "adjustment", "predictor_codings", "offset_codings", "population_mean", "learner"),
    *("readouts", "output", "score_range", "round_scores", "margin", "gap_line", "n_projections"),
    *("sites", "local_sites", "squared_length", "estimator", "allows_for_new_sites"),
}


def upgrade(stored: "Stored", file: h5py.File, kind: str, version: int) -> "Stored":
    """Return a file's content as the current format would hold it.

    Parameters
    ----------
    stored : Stored
        What was read from the file. It may be changed.
    file : h5py.File
        The file, still open.
    kind : str
        Its kind, such as ``"model"``.
    version : int
        Its format version.

    Returns
    -------
    Stored
        The same content, in today's layout.
    """
    if version == 1:
        _spell_tables(stored, file)
    if version < 3 and "space" in stored.meta:
        _upgrade_space(stored)
    for last_version, step in _STEPS.get(kind, ()):
        if version <= last_version:
            stored = step(stored)
    return stored


def flat_kernel(flat: h5py.Dataset, shapes: Mapping[str, list[int]]) -> dict[str, np.ndarray]:
    """Return the parts of a kernel of format 1, which lie end to end.

    `upgrade` cannot lay them out by subject, since the file does not say whose rows they are.
    """
    parts, start = {}, 0
    for part, shape in shapes.items():
        parts[part] = flat[start : (start := start + math.prod(shape))].reshape(shape)
    return parts


def _spell_tables(stored: "Stored", file: h5py.File) -> None:
    """Format 1 has a column of text as codes, beside their labels."""
    for name, table in stored.tables.items():
        for column in table.columns:
            if f"{column}_labels" in file[name]:
                labels = np.append(values_of(file[name][f"{column}_labels"]), np.array([None]))
                table[column] = labels[table[column].to_numpy()]


def _upgrade_space(stored: "Stored") -> None:
    space = stored.meta["space"]
    if "feature" not in stored.dataset.coords:
        raise ContentError("its features have no labels")
    for part in (space, *space.get("blocks", ())):
        part.setdefault("own_coordinates", {})
        if part["kind"] == "table" and "regions" in part["arrays"]:
            part["kind"] = "atlas"


def _named_variables(dataset: xr.Dataset, meta: Meta, array: str) -> xr.Dataset:
    """Format 1 has the target and the confounds as codes, in one array over a ``variable`` dimension."""
    names = list(dataset["variable"].values)
    meta |= {"variables": names, "stored_as": {name: f"variable_{row}" for row, name in enumerate(names)}}
    for source, dim, ending in ((array, "subject", ""), ("population", "member", "_in_population")):
        if source in dataset:
            for name, values, levels in zip(names, dataset[source].values, meta["levels"], strict=True):
                spelt = np.array(levels, dtype=object)[values.astype(int)] if levels else values
                dataset = dataset.assign({meta["stored_as"][name] + ending: (dim, spelt)})
    return dataset


def _cohort_1(stored: "Stored") -> "Stored":
    meta = dict(stored.meta)
    return replace(stored, dataset=_named_variables(stored.dataset, meta, "value"), meta=meta)


def _results_1(stored: "Stored") -> "Stored":
    return replace(stored, dataset=_named_variables(stored.dataset, stored.meta["cohort"], "cohort_value"))


def _with_roles(meta: Meta, dataset: xr.Dataset) -> Meta:
    """Formats 1 and 2 have a layout of its own for each role."""
    selections = {"split_column": "in_training", "adjust_on": "controls", "train_on": "trainable"}
    roles: Meta = {
        option: {"array": array} for option, array in selections.items() if array in dataset.data_vars
    }
    if meta.get("preserved"):
        roles["preserve"] = {"array": "preserved", "variables": meta["preserved"]}
    if meta.get("gap_groups"):
        roles["gap_by"] = {"array": "gap_group", "variables": [meta["gap_groups"]]}
    return {**meta, "roles": roles}


def _cohort_2(stored: "Stored") -> "Stored":
    return replace(stored, meta=_with_roles(stored.meta, stored.dataset))


def _results_2(stored: "Stored") -> "Stored":
    return replace(stored, meta={**stored.meta, "cohort": _with_roles(stored.meta["cohort"], stored.dataset)})


def _traits_2(stored: "Stored") -> "Stored":
    """Formats 1 and 2 know a model only by its name."""
    provenance = stored.meta["provenance"]
    if "metrics" in stored.tables:
        provenance["traits"] = {
            name: vars(ModelTraits.named(name, fitted_here="baseline" not in provenance))
            for name in stored.tables["metrics"]["strategy"].unique()
        }
    return stored


def _splits_1(stored: "Stored") -> "Stored":
    """Format 1 has a row of roles for each split."""
    keys, roles = stored.meta["splits"], stored.dataset["role"].values
    conditions, numbers = (list(dict.fromkeys(part)) for part in zip(*keys, strict=True))
    every = np.zeros((len(conditions), len(numbers), roles.shape[1]), np.int8)
    for (condition, number), row in zip(keys, roles, strict=True):
        every[conditions.index(condition), numbers.index(number)] = row
    dims = ("condition", "split", "subject")
    dataset = xr.Dataset(
        {"train": (dims, every == TRAIN), "test": (dims, every == TEST)},
        {"condition": conditions, "split": numbers, "subject": stored.dataset["subject"].values},
    )
    return replace(stored, dataset=dataset)


def _splits_2(stored: "Stored") -> "Stored":
    """Formats 1 and 2 leave the kind of fold to the design's name."""
    design, n_splits = stored.meta["design"], len(stored.meta["splits"])
    folds = {
        "folds_are_sites": design == "leave-one-site-out",
        "folds_are_unknown": design == "cross-validation" and n_splits == 1,
    }
    return replace(stored, meta={**stored.meta, **folds})


def _shuffles_1(stored: "Stored") -> "Stored":
    """Format 1 has an array for each condition."""
    conditions = list(stored.dataset.data_vars)
    sources = np.array([stored.dataset[condition].values for condition in conditions])
    dataset = xr.Dataset({"source": (("condition", "permutation", "subject"), sources)})
    return replace(stored, dataset=dataset, meta={**stored.meta, "conditions": conditions})


def _null_1(stored: "Stored") -> "Stored":
    """Format 1 lays the pieces end to end, and has no lineage to say whose they are."""
    meta, starts, n_subjects = stored.meta, {}, 0
    for key, _, _, n_columns in meta["pieces"]:
        if key not in starts:
            starts[key], n_subjects = n_subjects, n_subjects + n_columns
    dataset = xr.Dataset()
    for name in ("sources", "predicted"):
        flat, end = stored.dataset[name].values, 0
        whole = np.full((meta["n_shuffles"], n_subjects), -1, flat.dtype)
        for key, first, n_rows, n_columns in meta["pieces"]:
            piece = flat[end : (end := end + n_rows * n_columns)].reshape(n_rows, n_columns)
            whole[first : first + n_rows, starts[key] : starts[key] + n_columns] = piece
        dataset[name] = (("permutation", "subject"), whole)
    return replace(stored, dataset=dataset, meta={**meta, "starts": starts, "lacks_lineage": True})


def _weights_1(stored: "Stored") -> "Stored":
    """Format 1 has the tables alone."""
    return replace(stored, dataset=with_views(xr.Dataset(), stored.tables))


def _model_2(stored: "Stored") -> "Stored":
    """Fill in what models did not record at first, with the values that make them predict as they did."""
    meta = dict(stored.meta)
    if "readout" in meta:
        meta["readouts"] = [meta.pop("readout")]
    if meta["adjustment"]:
        meta["adjustment"] = {"preserved": None, "on_controls": False} | meta["adjustment"]
    defaults: Meta = {
        "margin": None if meta["variables"][0]["levels"] else np.nan,
        "gap_line": None,
        "earlier_variables": [],
        "earlier_codings": None,
        "threshold": 0.5,
        "sites": None,
        "local_sites": [],
        "allows_for_new_sites": False,
    }
    return replace(stored, meta=defaults | meta)


def _refuse_damaged_model(stored: "Stored") -> "Stored":
    """Look for what no fit gives: an unknown entry, a gap, or a stretch of zeros among the weights."""
    meta, dataset = stored.meta, stored.dataset
    if unknown := set(meta) - _MODEL_ENTRIES:
        raise ContentError(f"no model has the entry {min(unknown)!r}")
    for name in ("mean", "effects", "adjusted_mean", "inverse_sd", "loadings"):
        if name in dataset and not np.isfinite(dataset[name].values).all():
            raise ContentError(f"its '{name}' has missing values")
    if meta["learner"] != "gp" or "loadings" not in dataset or "squared_length" in meta:
        return stored
    is_used = (dataset["inverse_sd"] * dataset.get("feature_scale", 1)).values != 0
    is_odd = (dataset["loadings"].values[0] != 0) != is_used
    has_signal = meta["readouts"][0]["signal"] > 0
    # Where subjects are given no weight, a feature that only they have can cancel exactly.
    has_stretch = (is_odd[1:] & is_odd[:-1]).any() and meta["strategy"] != "matched"
    if has_signal and (is_odd.all() or has_stretch):
        raise ContentError("some of its weights are wiped out")
    return stored


_STEPS: dict[str, list[tuple[int, Callable[["Stored"], "Stored"]]]] = {
    "model": [(2, _model_2), (2, _refuse_damaged_model)],
    "cohort": [(1, _cohort_1), (2, _cohort_2)],
    "results": [(1, _results_1), (2, _results_2), (2, _traits_2)],
    "splits": [(1, _splits_1), (2, _splits_2)],
    "shuffles": [(1, _shuffles_1)],
    "null": [(1, _null_1)],
    "weights": [(1, _weights_1)],
}
"""For each kind of file, its steps in order, each with the last format version that needs it."""
