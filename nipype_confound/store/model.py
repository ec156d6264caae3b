"""Saved models. Arrays over features are netCDF variables; the few other numbers are JSON.

Saved models. Arrays over features are netCDF variables; the few other numbers are JSON.

The names here are the stored format, so they are spelt out and do not follow the classes' fields.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from nipype_confound.data.spaces import BlockSpace, FeatureSpace, TableSpace
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError
from nipype_confound.evaluation.brain_age import GapLine
from nipype_confound.models.corrections import ScoreCorrection
from nipype_confound.models.gp.compact import CompactGP
from nipype_confound.models.gp.kernels import Expansion
from nipype_confound.models.gp.regression import GPReadout
from nipype_confound.models.model import Covariates, Model, Predictor
from nipype_confound.models.network import Network
from nipype_confound.models.site_effects import Calibration, FeatureTerms, LocalSite, SiteRecord
from nipype_confound.models.transforms import FeatureMap, Preserved, Regressors
from nipype_confound.store import netcdf
from nipype_confound.store.estimator import pack_estimators, unpack_estimators
from nipype_confound.store.features import (
    pack_encoding,
    pack_space,
    pack_variables,
    unpack_encoding,
    unpack_space,
    unpack_variables,
    with_arrays,
)

_RECORD = (
    *("site_name", "were_left_out", "seen", "anchors", "noise"),
    *("counts", "shifts", "variances", "slopes", "slope_precisions"),
)
_LOCAL = ("column", "level", "n_people", "spread", "gap_shift")
_CALIBRATION = ("shift", "shift_variance", "seen_shift", "centre", "slope", "slope_variance", "margin")


def pack_record(record: SiteRecord | None) -> dict[str, Any] | None:
    return None if record is None else _picked(record, _RECORD)


def unpack_record(stored: dict[str, Any] | None) -> SiteRecord | None:
    return None if stored is None else SiteRecord(**with_arrays(stored))


def pack_local_sites(sites: Sequence[LocalSite]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Their few numbers, and their arrays over features."""
    meta = [
        _picked(site, _LOCAL)
        | {
            "terms": site.terms and _picked(site.terms, ("n_people", "doubt")),
            "calibration": site.calibration and _picked(site.calibration, _CALIBRATION),
        }
        for site in sites
    ]
    terms = [site.terms for site in sites if site.terms]
    arrays = {
        f"local_{name}": (("local_site", "feature"), np.array([getattr(each, name) for each in terms]))
        for name in ("shift", "scale")
        if terms
    }
    return meta, arrays


def unpack_local_sites(meta: Sequence[dict[str, Any]], dataset: xr.Dataset) -> tuple[LocalSite, ...]:
    rows = iter(range(len(meta)))

    def terms(stored: dict[str, Any]) -> FeatureTerms:
        row = next(rows)
        return FeatureTerms(dataset["local_shift"].values[row], dataset["local_scale"].values[row], **stored)

    return tuple(
        LocalSite(
            **{name: site[name] for name in _LOCAL},
            terms=site["terms"] and terms(site["terms"]),
            calibration=site["calibration"] and Calibration(**with_arrays(site["calibration"])),
        )
        for site in meta
    )


def _picked(source: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


_FEATURE_MAP = {
    "mean": ("feature",),
    "effects": ("regressor", "feature"),
    "site_scales": ("site", "feature"),
    "adjusted_mean": ("feature",),
    "inverse_sd": ("feature",),
}
_READOUTS: dict[str, tuple[type, tuple[str, ...]]] = {
    "gp": (GPReadout, ("term_coefficients", "term_covariance", "signal", "noise_variance")),
    "compact gp": (
        CompactGP,
        (
            "term_coefficients",
            "term_covariance",
            "noise_variance",
            "least_variance",
            "slopes",
            "most_variance",
        ),
    ),
    "network": (Network, ("first_layer", "hidden_bias", "second_layer", "output_bias", "cost_factor")),
}


def write_model(path: netcdf.StrPath, model: Model, space: FeatureSpace) -> str:
    """Write a model, with as much of its feature space as it takes to read new subjects alike.

    Parameters
    ----------
    path : path
    model : Model
    space : FeatureSpace
        That of the model's features.

    Returns
    -------
    str
        The file's absolute path.
    """
    packed, predictor = _pack_bare(space) if model.feature_map else netcdf.Stored(), model.predictor
    covariates, output = predictor.covariates, predictor.output
    kind, names = next(
        ((k, names) for k, (cls, names) in _READOUTS.items() if isinstance(predictor.readouts[0], cls)),
        ("estimator", ()),
    )
    meta = {
        **packed.meta,
        "strategy": model.strategy,
        "variables": pack_variables([model.target, *model.confounds]),
        "earlier_variables": pack_variables(model.earlier_confounds),
        "earlier_codings": pack_encoding(model.earlier_encoding),
        "statistics": model.statistics,
        "bound": None if isinstance(model.bound, np.ndarray) else model.bound,
        "threshold": model.threshold,
        "adjustment": model.regressors and _pack_regressors(model.regressors),
        "predictor_codings": pack_encoding(covariates.predictors),
        "offset_codings": pack_encoding(covariates.offsets),
        "population_mean": covariates.population_mean,
        "learner": kind,
        "readouts": [{name: getattr(readout, name) for name in names} for readout in predictor.readouts],
        "output": {
            "offsets": output.offsets,
            "slope": output.slope,
            "intercept": output.intercept,
            "logistic": output.logistic,
            "n_classes": output.n_classes,
        },
        "score_range": predictor.score_range,
        "round_scores": predictor.round_scores,
        "margin": predictor.margin,
        "gap_line": predictor.gap_line and [predictor.gap_line.intercept, predictor.gap_line.slope],
        "n_projections": len(model.loadings),
        "sites": pack_record(model.sites),
        "allows_for_new_sites": model.allows_for_new_sites,
    }
    meta["local_sites"], local_terms = pack_local_sites(model.local_sites)
    dataset = packed.dataset.assign(local_terms)
    if model.feature_map is not None:
        arrays = {name: (dims, getattr(model.feature_map, name)) for name, dims in _FEATURE_MAP.items()}
        arrays = {name: each for name, each in arrays.items() if not _is_neutral(name, each[1])}
        dataset = dataset.assign({**arrays, "loadings": (("projection", "feature"), model.loadings)})
        if model.feature_map.pooled_sd is not None:
            dataset = dataset.assign(pooled_sd=("feature", model.feature_map.pooled_sd))
    for name, values in (("bound", model.bound), ("scale", model.scale)):
        if isinstance(values, np.ndarray):
            dataset = dataset.assign({f"feature_{name}": ("feature", values)})
    if expansion := model.expansion:
        meta["squared_length"] = expansion.squared_length
        dataset = dataset.assign(
            landmark_norms=("landmark", expansion.landmark_norms),
            landmark_loadings=(("landmark", "readout"), expansion.loadings),
        )
        if expansion.points is not None:
            dataset = dataset.assign(landmark_points=(("landmark", "projection"), expansion.points))
    if predictor.takes_features:
        own = pack_estimators(predictor.readouts)
        dataset, meta = dataset.assign(own.dataset.variables), {**meta, **own.meta}
    return netcdf.write(path, "model", netcdf.Stored(dataset, meta=meta))


@netcdf.decoder
def read_model(path: netcdf.StrPath, trust: Collection[str] = ()) -> tuple[Model, FeatureSpace]:
    """`trust` names the further types that a user's estimator may hold."""
    stored = netcdf.read(path, "model")
    meta, dataset = stored.meta, stored.dataset
    target, *confounds = unpack_variables(meta["variables"])
    covariates = Covariates(
        unpack_encoding(meta["predictor_codings"]),
        unpack_encoding(meta["offset_codings"]),
        np.array(meta["population_mean"]),
    )
    predictor = Predictor(
        covariates,
        unpack_estimators(stored, path, trust)
        if meta["learner"] == "estimator"
        else tuple(_READOUTS[meta["learner"]][0](**with_arrays(readout)) for readout in meta["readouts"]),
        ScoreCorrection(**with_arrays(meta["output"])),
        as_target(target),
        tuple(meta["score_range"]),
        meta["round_scores"],
        meta["margin"],
        GapLine(*meta["gap_line"]) if meta["gap_line"] else None,
    )
    regressors = _unpack_regressors(meta["adjustment"]) if meta["adjustment"] else None
    feature_map, loadings = None, np.empty((meta["n_projections"], 0))
    if "loadings" in dataset:
        n_features = dataset.sizes["feature"]
        neutral = {"site_scales": np.ones((1, n_features)), "adjusted_mean": np.zeros(n_features)}
        arrays = {name: dataset[name].values for name in (*_FEATURE_MAP, "pooled_sd") if name in dataset}
        feature_map = FeatureMap(**neutral | arrays)
        loadings = dataset["loadings"].values
    expansion = None
    if "squared_length" in meta:
        expansion = Expansion(
            meta["squared_length"],
            dataset["landmark_norms"].values,
            dataset["landmark_loadings"].values,
            dataset["landmark_points"].values if "landmark_points" in dataset else None,
        )
    model = Model(
        meta["strategy"],
        predictor.target,
        tuple(confounds),
        regressors,
        feature_map,
        loadings,
        predictor,
        meta["statistics"],
        dataset["feature_bound"].values if "feature_bound" in dataset else meta["bound"],
        unpack_variables(meta["earlier_variables"]),
        unpack_encoding(meta["earlier_codings"]),
        dataset["feature_scale"].values if "feature_scale" in dataset else None,
        meta["threshold"],
        expansion,
        sites=unpack_record(meta["sites"]),
        local_sites=unpack_local_sites(meta["local_sites"], dataset),
        allows_for_new_sites=meta["allows_for_new_sites"],
    )
    return model, unpack_space(stored) if "space" in meta else TableSpace(np.empty(0, object))


def is_adapted_model(path: netcdf.StrPath) -> bool:
    try:
        return bool(netcdf.meta_of(path, "model").get("local_sites"))
    except InputError:
        return False


def _pack_bare(space: FeatureSpace) -> netcdf.Stored:
    """Without what only maps need: the cohort's mean image, and each feature's place and further labels."""
    parts = {
        name: replace(
            part, arrays={key: each for key, each in part.arrays.items() if key != "mean"}, own_coordinates={}
        )
        for name, part in space.parts().items()
    }
    packed = pack_space(BlockSpace.of(parts))
    return replace(packed, dataset=packed.dataset.reset_coords(drop=True))


def _is_neutral(name: str, values: np.ndarray) -> bool:
    """Whether an array of the feature map does nothing, and so is left out."""
    return (name == "site_scales" and len(values) == 1) or (name == "adjusted_mean" and not values.any())


def _pack_regressors(regressors: Regressors) -> dict[str, Any]:
    preserved = regressors.preserved
    return {
        "codings": pack_encoding(regressors.encoding),
        "site": regressors.site,
        "on_controls": regressors.on_controls,
        "preserved": preserved
        and {
            "variables": pack_variables(preserved.variables),
            "codings": pack_encoding(preserved.encoding),
            "confounds": preserved.confounds,
        },
    }


def _unpack_regressors(stored: dict[str, Any]) -> Regressors:
    encoding, preserved = unpack_encoding(stored["codings"]), None
    assert encoding is not None
    if (kept := stored["preserved"]) and (own := unpack_encoding(kept["codings"])):
        preserved = Preserved(unpack_variables(kept["variables"]), own, tuple(kept["confounds"]))
    return Regressors(encoding, stored["site"], stored["on_controls"], preserved)
