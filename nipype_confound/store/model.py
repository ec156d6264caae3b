"""Saved models. Arrays over features are netCDF variables; the few other numbers are JSON.

The names here are the stored format, so they are spelt out and do not follow the classes' fields.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from nipype_confound.data.spaces import BlockSpace, FeatureSpace
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError
from nipype_confound.evaluation.brain_age import GapLine
from nipype_confound.models.corrections import ScoreCorrection
from nipype_confound.models.gp.compact import CompactGP
from nipype_confound.models.gp.curves import Expansion, QuadraticForm
from nipype_confound.models.gp.regression import GPReadout
from nipype_confound.models.intervals import Widths
from nipype_confound.models.model import Covariates, FittedModel, Readout
from nipype_confound.models.network import Network
from nipype_confound.models.predictions import Predictions
from nipype_confound.models.site_effects import Calibration, FeatureTerms, LocalSite, SiteRecord
from nipype_confound.models.transforms import FeatureMap, Preserved, Regressors
from nipype_confound.store import netcdf
from nipype_confound.store.estimator import UnsavableError, pack_estimators, types_to_trust, unpack_estimators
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
_WIDTHS = ("knots", "anywhere", "within_site", "sites")
_LOCAL = ("column", "level", "n_people", "spread", "gap_shift")
_CALIBRATION = ("shift", "shift_variance", "seen_shift", "centre", "slope", "slope_variance", "margin")


_FEATURE_MAP = {
    "mean": ("feature",),
    "effects": ("regressor", "feature"),
    "site_scales": ("site", "feature"),
    "adjusted_mean": ("feature",),
    "inverse_sd": ("feature",),
    "pooled_sd": ("feature",),
}
_CORRECTION = ("offsets", "slope", "intercept", "logistic", "n_classes")
_PLAIN = (
    "strategy",
    "site_name",
    "statistics",
    "threshold",
    "round_scores",
    "margin",
    "allows_for_new_sites",
)
"""The model's fields that JSON holds as they are."""


@dataclass(frozen=True)
class _Numbers:
    """The stored form of readouts that are a few named numbers."""

    cls: type
    names: tuple[str, ...]

    def pack(self, readouts: Sequence[Readout]) -> netcdf.Stored:
        return netcdf.Stored(meta={"readouts": [_picked(readout, self.names) for readout in readouts]})

    def unpack(
        self, stored: netcdf.Stored, path: netcdf.StrPath, trust: Collection[str]
    ) -> tuple[Readout, ...]:
        return tuple(self.cls(**with_arrays(readout)) for readout in stored.meta["readouts"])

    def types_to_trust(self, readouts: Sequence[Readout]) -> list[str]:
        return []


class _Estimators:
    """The stored form of a user's estimators."""

    pack = staticmethod(pack_estimators)
    unpack = staticmethod(unpack_estimators)
    types_to_trust = staticmethod(types_to_trust)


_TERMS = ("term_coefficients", "term_covariance", "noise_variance")
_FORMS: dict[str, _Numbers | _Estimators] = {
    "gp": _Numbers(GPReadout, (*_TERMS, "signal")),
    "compact gp": _Numbers(CompactGP, (*_TERMS, "least_variance", "slopes", "most_variance")),
    "network": _Numbers(
        Network, ("first_layer", "hidden_bias", "second_layer", "output_bias", "cost_factor")
    ),
    "estimator": _Estimators(),
}
"""For each `Readout.kind`."""


def write_model(path: netcdf.StrPath, model: FittedModel) -> str:
    """Write a model, with as much of its feature space as it takes to read new subjects alike.

    Parameters
    ----------
    path : path
    model : FittedModel

    Returns
    -------
    str
        The file's absolute path.
    """
    kind, covariates = model.readouts[0].kind, model.covariates
    features, readouts = _pack_features(model), _FORMS[kind].pack(model.readouts)
    local_sites, local_terms = _pack_local_sites(model.local_sites)
    meta = {
        **features.meta,
        **readouts.meta,
        **_picked(model, _PLAIN),
        "variables": pack_variables([model.target, *model.confounds]),
        "adjustments": list(map(_pack_regressors, model.adjustments)),
        "predictor_codings": pack_encoding(covariates.predictors),
        "offset_codings": pack_encoding(covariates.offsets),
        "population_mean": covariates.population_mean,
        "learner": kind,
        "output": _picked(model.correction, _CORRECTION),
        "score_range": model.score_range,
        "widths": _picked(model.widths, _WIDTHS),
        "gap_line": model.gap_line and [model.gap_line.intercept, model.gap_line.slope],
        "sites": model.sites and _picked(model.sites, _RECORD),
        "local_sites": local_sites,
    }
    dataset = features.dataset.assign(local_terms).assign(readouts.dataset.variables)
    return netcdf.write(path, "model", netcdf.Stored(dataset, meta=meta))


@netcdf.decoder
def read_model(path: netcdf.StrPath, trust: Collection[str] = ()) -> FittedModel:
    """Read a model of any format version.

    Parameters
    ----------
    path : path
    trust : collection of str
        The further types that a user's estimator may hold.

    Returns
    -------
    FittedModel
    """
    stored = netcdf.read(path, "model")
    meta = stored.meta
    target, *confounds = unpack_variables(meta["variables"])
    return FittedModel(
        **{name: meta[name] for name in _PLAIN},
        **_unpack_features(stored),
        target=as_target(target),
        confounds=tuple(confounds),
        adjustments=tuple(map(_unpack_regressors, meta["adjustments"])),
        covariates=Covariates(
            unpack_encoding(meta["predictor_codings"]),
            unpack_encoding(meta["offset_codings"]),
            np.array(meta["population_mean"]),
        ),
        readouts=_FORMS[meta["learner"]].unpack(stored, path, trust),
        correction=ScoreCorrection(**with_arrays(meta["output"])),
        score_range=tuple(meta["score_range"]),
        widths=Widths(**with_arrays(meta.get("widths", {}))),
        gap_line=GapLine(*meta["gap_line"]) if meta["gap_line"] else None,
        sites=meta["sites"] and SiteRecord(**with_arrays(meta["sites"])),
        local_sites=_unpack_local_sites(meta["local_sites"], stored.dataset),
    )


def with_storable_model(fit: Predictions) -> Predictions:
    """Drop, with a warning, a fit's model that cannot be stored; or note what opening it will need."""
    if fit.model is None:
        return fit
    try:
        types = _FORMS[fit.model.readouts[0].kind].types_to_trust(fit.model.readouts)
    except UnsavableError as error:
        return replace(fit, model=None, warnings=[*fit.warnings, str(error)])
    note = f"To use the saved models, predict will need --trust {' '.join(types)}"
    return replace(fit, notes=[*fit.notes, note]) if types else fit


def write_saved_model(fit: Predictions, folder: Path) -> list[str]:
    """Write a fit's model under its strategy's name, and return the file; none if it has no model."""
    return [write_model(folder / f"{fit.model.strategy}.nc", fit.model)] if fit.model else []


def is_adapted_model(path: netcdf.StrPath) -> bool:
    """Return whether a file is a model that `adapt` wrote."""
    try:
        return bool(netcdf.meta_of(path, "model").get("local_sites"))
    except InputError:
        return False


def _pack_features(model: FittedModel) -> netcdf.Stored:
    """Pack the parts that take a subject's features to what the readouts take."""
    meta: dict[str, Any] = {
        "bound": None if isinstance(model.bound, np.ndarray) else model.bound,
        "n_projections": None if model.loadings is None else len(model.loadings),
    }
    if model.feature_map is None:
        return netcdf.Stored(meta=meta)
    arrays = {name: (dims, getattr(model.feature_map, name)) for name, dims in _FEATURE_MAP.items()}
    arrays |= {
        "loadings": (("projection", "feature"), model.loadings),
        "feature_bound": (("feature",), model.bound),
        "feature_scale": (("feature",), model.scale),
    }
    if isinstance(expansion := model.expansion, QuadraticForm):
        meta |= {"squared_length": expansion.squared_length, "has_exact_variance": expansion.is_exact}
        arrays |= {
            "intercepts": (("readout",), expansion.intercepts),
            "curvatures": (("readout", "first_axis", "second_axis"), expansion.curvatures),
        }
    elif expansion:
        meta["squared_length"] = expansion.squared_length
        arrays |= {
            "landmark_norms": (("landmark",), expansion.landmark_norms),
            "landmark_loadings": (("landmark", "readout"), expansion.loadings),
            "landmark_points": (("landmark", "projection"), expansion.points),
        }
    needed = {
        name: (dims, values)
        for name, (dims, values) in arrays.items()
        if isinstance(values, np.ndarray) and not _is_neutral(name, values)
    }
    space = _pack_bare(model.space)
    return netcdf.Stored(space.dataset.assign(needed), meta={**space.meta, **meta})


def _unpack_features(stored: netcdf.Stored) -> dict[str, Any]:
    """Return those parts, as keywords of `FittedModel`."""
    meta, arrays = stored.meta, {name: array.values for name, array in stored.dataset.items()}
    n_projections = meta["n_projections"]
    if "mean" not in arrays and "loadings" not in arrays:  # a model of the confounds alone
        return {"loadings": None if n_projections is None else np.empty((n_projections, 0))}
    n_features = len(arrays["mean"])
    neutral = {"site_scales": np.ones((1, n_features)), "adjusted_mean": np.zeros(n_features)}
    parts = {
        "space": unpack_space(stored),
        "feature_map": FeatureMap(
            **neutral | {name: arrays[name] for name in _FEATURE_MAP if name in arrays}
        ),
        "loadings": None if n_projections is None else arrays["loadings"],
        "bound": arrays.get("feature_bound", meta["bound"]),
        "scale": arrays.get("feature_scale"),
    }
    if "intercepts" in arrays:
        terms = arrays["intercepts"], arrays["curvatures"]
        parts["expansion"] = QuadraticForm(meta["squared_length"], *terms, meta["has_exact_variance"])
    elif "squared_length" in meta:
        landmarks = arrays["landmark_norms"], arrays["landmark_loadings"], arrays.get("landmark_points")
        parts["expansion"] = Expansion(meta["squared_length"], *landmarks)
    return parts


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
        "variables": pack_variables(regressors.confounds),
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
    return Regressors(
        unpack_variables(stored["variables"]), encoding, stored["site"], stored["on_controls"], preserved
    )


def _pack_local_sites(sites: Sequence[LocalSite]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the sites' few numbers, and their arrays over features."""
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


def _unpack_local_sites(meta: Sequence[dict[str, Any]], dataset: xr.Dataset) -> tuple[LocalSite, ...]:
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
