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
from isal.isal_zlib import crc32

from nipype_confound.data.cohort import Cause, Variable, likeliest_site
from nipype_confound.data.splits import TEST, TRAIN, Split
from nipype_confound.errors import InputError
from nipype_confound.models.predictions import ModelTraits
from nipype_confound.store.hdf5 import values_of
from nipype_confound.store.integrity import ContentError, features_content, weights_content
from nipype_confound.store.views import with_views

if TYPE_CHECKING:
    from nipype_confound.store.netcdf import Stored

Meta = dict[str, Any]
Streamed = tuple[Mapping[str, Any], Meta]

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
    if version == 2 and kind == "weights":
        _verify_weights_2(stored, file)
    if version < 3 and "space" in stored.meta:
        _upgrade_space(stored)
    for last_version, step in _STEPS.get(kind, ()):
        if version <= last_version:
            stored = step(stored)
    return stored


def upgrade_streamed(file: h5py.File, meta: Meta, kind: str, version: int, **known: Any) -> Streamed:
    """Do as `upgrade` does, for the kinds of file whose arrays are read a slice at a time.

    Parameters
    ----------
    file : h5py.File
    meta : dict
        Its JSON attribute.
    kind : {"shuffles", "null", "kernels"}
    version : int
    **known
        What the reader wants of the file: a null's ``strategy``, or a kernel's ``name`` and ``split``.
        Format 1 does not record enough to be upgraded without them.

    Returns
    -------
    arrays : mapping of str to array
        The file itself, unless its layout is an older one.
    meta : dict
    """
    if version < 3 and kind == "null":
        meta = {"references": []} | meta
    return _STREAMED_1[kind](file, meta, **known) if version == 1 else (file, meta)


def upgrade_lineage(lineage: dict[str, str], version: int) -> dict[str, str]:
    """Return a file's lineage in today's marks. Weights were not capped unless their recipe said so."""
    if version >= 3 or "weights" not in lineage:
        return lineage
    return lineage | {"weights": lineage["weights"].replace("truncate_weights=None", "truncate_weights=1.0")}


def verify_features(file: h5py.File, meta: Meta, version: int) -> None:
    """Check features of format 2, which has no checksum of the file, against their own digest."""
    if version == 2:
        checksums = np.array([crc32(row) for row in file["features"]], np.uint32)
        if (
            features_content(values_of(file["subject"]), values_of(file["feature"]), checksums)
            != meta["content"]
        ):
            raise ContentError("its features are not those that were written")


def _verify_weights_2(stored: "Stored", file: h5py.File) -> None:
    subjects = xr.Dataset(coords={"subject": values_of(file["subject"])})
    if weights_content(with_views(subjects, stored.tables)["weight"]) != stored.meta["content"]:
        raise ContentError("its weights are not those that were written")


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
    """Format 1 has no findings, and none can be drawn from its intervals and p-values."""
    stored.meta["provenance"]["warnings"].append(
        "These results were stored before findings were, and are shown as they were computed. Their "
        "intervals omit the training sets, and nothing is corrected for multiplicity. Run again for the "
        "other findings."
    )
    return replace(stored, dataset=_named_variables(stored.dataset, stored.meta["cohort"], "cohort_value"))


def _with_roles(meta: Mapping[str, Any], dataset: xr.Dataset) -> Meta:
    """Formats 1 and 2 have a layout of its own for each role."""
    selections = {"split_column": "in_training", "adjust_on": "controls", "train_on": "trainable"}
    roles: Meta = {
        option: {"array": array} for option, array in selections.items() if array in dataset.data_vars
    }
    if meta.get("preserved"):
        roles["preserve"] = {"array": "preserved", "variables": meta["preserved"]}
    if meta.get("gap_groups"):
        roles["gap_by"] = {"array": "gap_group", "variables": [meta["gap_groups"]]}
    return {"excluded_levels": {}, "warnings": [], **meta, "roles": roles}


_CAUSES: dict[str | tuple[str, ...], Cause] = {
    "not selected by --query": Cause.NOT_SELECTED,
    "no ID in ": Cause.NO_ID,
    ("not in ", "in "): Cause.UNMATCHED,
    ("no value for ", "no prediction in ", "has missing edges"): Cause.MISSING,
    ("--outliers drop", "no measurement: "): Cause.IMPLAUSIBLE,
    ("every feature is zero", "the matrix is zero or NaN"): Cause.EMPTY,
    "trained on, ": Cause.TRAINED_ON,
}
"""By how the sentences of formats 1 and 2 begin."""


def _with_causes(meta: Mapping[str, Any]) -> Meta:
    """Formats 1 and 2 have only a sentence for each subject who was left out."""

    def cause(text: str) -> Cause:
        return next((own for start, own in _CAUSES.items() if text.startswith(start)), Cause.OTHER)

    return {**meta, "excluded": [(subject, (cause(text), text)) for subject, text in meta["excluded"]]}


def _cohort_2(stored: "Stored") -> "Stored":
    return replace(stored, meta=_with_roles(_with_causes(stored.meta), stored.dataset))


def _results_2(stored: "Stored") -> "Stored":
    return replace(
        stored,
        meta={**stored.meta, "cohort": _with_roles(_with_causes(stored.meta["cohort"]), stored.dataset)},
    )


def _traits_2(stored: "Stored") -> "Stored":
    """Formats 1 and 2 know a model only by its name, and had another curve for ``--kernel auto``."""
    provenance = stored.meta["provenance"]
    if provenance["options"].get("kernel") == "auto":
        provenance["auto_curve"] = "squared-exponential"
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


def _weights_1(stored: "Stored") -> "Stored":
    """Format 1 does not say how they were made."""
    return replace(stored, meta={**stored.meta, "recipe": None})


def _weights_2(stored: "Stored") -> "Stored":
    """Weights were not capped unless the recipe said so."""
    recipe = stored.meta["recipe"]
    recipe = recipe and recipe | {"truncate_weights": recipe.get("truncate_weights") or 1.0}
    return replace(stored, meta={**stored.meta, "recipe": recipe})


def _fit_2(stored: "Stored") -> "Stored":
    return replace(stored, meta={"notes": [], "warnings": [], **stored.meta})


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


def _model_parts_2(stored: "Stored") -> "Stored":
    """Formats 1 and 2 keep an earlier adjustment apart from the model's own, and do not name the site."""
    meta = dict(stored.meta)
    confounds, own, adjustments = meta["variables"][1:], meta.pop("adjustment"), []
    earlier = {"variables": meta.pop("earlier_variables"), "codings": meta.pop("earlier_codings")}
    if earlier["codings"]:
        adjustments.append(earlier | {"site": None, "on_controls": False, "preserved": None})
    if own:
        adjustments.append(own | {"variables": confounds})
    if meta["local_sites"]:
        site_name = meta["local_sites"][0]["column"]
    elif meta["sites"]:
        site_name = meta["sites"]["site_name"]
    elif own and own["site"] is not None:
        site_name = confounds[own["site"]]["name"]
    else:
        variables = (Variable(each["name"], np.empty(0), tuple(each["levels"])) for each in confounds)
        site_name = likeliest_site(tuple(variables))
    if meta["learner"] == "estimator":
        meta["n_projections"] = None
    return replace(stored, meta=meta | {"adjustments": adjustments, "site_name": site_name})


_STEPS: dict[str, list[tuple[int, Callable[["Stored"], "Stored"]]]] = {
    "model": [(2, _model_2), (2, _refuse_damaged_model), (2, _model_parts_2)],
    "cohort": [(1, _cohort_1), (2, _cohort_2)],
    "results": [(1, _results_1), (2, _results_2), (2, _traits_2)],
    "splits": [(1, _splits_1), (2, _splits_2)],
    "fit": [(2, _fit_2)],
    "weights": [(1, _weights_1), (2, _weights_2)],
}
"""For each kind of file, its steps in order, each with the last format version that needs it."""


def _shuffles_1(file: h5py.File, meta: Meta) -> Streamed:
    """Format 1 has an array for each condition."""
    conditions = [name for name, item in file.items() if len(item.shape) == 2]
    return {"source": np.array([file[name][...] for name in conditions])}, meta | {"conditions": conditions}


def _null_1(file: h5py.File, meta: Meta, strategy: str) -> Streamed:
    """Format 1 lays the pieces end to end, and has no lineage that would refuse another strategy's."""
    if meta["strategy"] != strategy:
        raise InputError(f"{file.filename} holds permutations of {meta['strategy']}, not of {strategy}.")
    arrays, starts, n_subjects = {}, {}, 0
    for key, _, _, n_columns in meta["pieces"]:
        if key not in starts:
            starts[key], n_subjects = n_subjects, n_subjects + n_columns
    for name in ("sources", "predicted"):
        flat, end = file[name][...], 0
        arrays[name] = whole = np.full((meta["n_shuffles"], n_subjects), -1, flat.dtype)
        for key, first, n_rows, n_columns in meta["pieces"]:
            piece = flat[end : (end := end + n_rows * n_columns)].reshape(n_rows, n_columns)
            whole[first : first + n_rows, starts[key] : starts[key] + n_columns] = piece
    return arrays, meta | {"starts": starts}


def _kernels_1(file: h5py.File, meta: Meta, name: str, split: Split) -> Streamed:
    """Format 1 lays each kernel's parts end to end, and does not say whose rows they are."""
    if name not in meta["shapes"]:
        return {}, meta | {"ranks": {}}
    parts, start = {}, 0
    for part, shape in meta["shapes"][name].items():
        parts[part] = file[name][start : (start := start + math.prod(shape))].reshape(shape)
    rank, n_subjects = len(parts["eigenvalues"]), len(split.roles)
    coordinates, norms = np.zeros((n_subjects, rank)), np.zeros(n_subjects)
    coordinates[split.train], coordinates[split.test] = parts["basis"], parts["test_scores"]
    norms[split.test] = parts["test_norms"]
    arrays = {"coordinate": [coordinates], "eigenvalue": [parts["eigenvalues"]], "test_norm": [norms]}
    return arrays, meta | {"ranks": {name: rank}, "factors": {name: [[1.0]]}}


_STREAMED_1: dict[str, Callable[..., Streamed]] = {
    "shuffles": _shuffles_1,
    "null": _null_1,
    "kernels": _kernels_1,
}
