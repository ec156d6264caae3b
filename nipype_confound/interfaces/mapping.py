"""From fits in the subjects' space back to the features: maps, and a model that stands alone."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from nipype_confound.interfaces.modelling import StrategyFitter
from nipype_confound.interfaces.study import Study
from nipype_confound.methods.disclosure import HoldsSubjectsError, saved_form, without_rare_levels
from nipype_confound.methods.fitting import Fitted
from nipype_confound.methods.model import Model
from nipype_confound.methods.models.candidates import LINEAR
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.models.learners import LearntModel
from nipype_confound.methods.models.rbf import Expansion
from nipype_confound.methods.models.users import EstimatorReadout
from nipype_confound.methods.numerics.regression import standardised
from nipype_confound.methods.patterns.interval import pattern_interval, redrawn_duals
from nipype_confound.methods.remedies.adjustment import FeatureMap, Regressors, adjustment_rows
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.splits import Split
from nipype_confound.methods.streaming import map_duals, project, voxel_bound
from nipype_confound.spaces import BlockSpace, FeatureSpace

MAP_KINDS = ("weight_map", "pattern_map")


@dataclass(frozen=True, eq=False)
class SplitFit:
    """What is kept of a fit once its kernel is out of memory."""

    split: Split
    fitted: Fitted
    duals: Array | None
    """(training subjects, columns): each output's two maps, redrawn patterns, a saved model's loadings."""
    expansion: Expansion | None = None
    n_redrawn: int = 0
    withheld: str = ""
    """Why a fit that was to be saved is not."""


def kept_fit(
    fitter: StrategyFitter, split: Split, is_saved: bool, may_hold_subjects: bool = False
) -> SplitFit:
    """Fit one split, and keep what its maps need and, if it `is_saved`, what its model does."""
    fitted = fitter.fit(split, fitter.on(split), for_saving=is_saved)
    data, saved, withheld, n_redrawn = fitted.data, None, "", 0
    assert data is not None
    if is_saved:
        try:
            saved = saved_form(fitted, fitter.study.features.shape[1], may_hold_subjects)
        except HoldsSubjectsError as error:
            withheld = str(error)
    is_users, duals = fitted.predictor.takes_features, None
    if fitter.strategy.uses_features:
        columns = [
            _pattern_duals(each) if is_users else map_duals(data.features, each) for each in fitted.learnt
        ]
        if split in [own[0] for own in fitter.study.plan.conditions.values()]:
            components = Components.from_features(*data.features) if is_users else data.features
            columns.append(redrawn_duals(components, data.sample, seed=0))
            n_redrawn = columns[-1].shape[1]
        duals = np.hstack([*columns, saved.duals] if saved else columns)
    if saved:
        fitted = replace(fitted, predictor=replace(fitted.predictor, readouts=saved.readouts))
    elif is_users:
        fitted = _without_estimators(fitted)
    light = replace(fitted, learnt=tuple(replace(each, loadings=None) for each in fitted.learnt), data=None)
    return SplitFit(split, light, duals, saved.expansion if saved else None, n_redrawn, withheld)


def _pattern_duals(learnt: LearntModel) -> Array:
    """As `map_duals`, for a user's estimator, which has no weight map."""
    assert learnt.train_scores is not None
    scores = standardised(learnt.train_scores)
    return np.column_stack([np.full(len(scores), np.nan), scores / len(scores)])


def _without_estimators(fitted: Fitted) -> Fitted:
    """Each may be as large as its training features."""
    emptied = EstimatorReadout(None, 0)
    light = tuple(replace(learnt, readout=emptied) for learnt in fitted.learnt)
    return replace(fitted, learnt=light, predictor=replace(fitted.predictor, readouts=(emptied,)))


def mapped_back(
    fitter: StrategyFitter, fits: list[SplitFit], threshold: float | None
) -> tuple[xr.Dataset, Model | None]:
    """Each condition's mean maps and, given its `threshold`, the last fit as a model."""
    study, last = fitter.study, fits[-1].fitted
    maps, regressors, feature_map, earlier = xr.Dataset(), None, None, None
    if fitter.strategy.transform:
        projected, regressors, feature_map = _projected(study, fitter.strategy.transform, fits)
        n_maps = len(MAP_KINDS) * len(last.learnt)
        maps, loadings = _mean_maps(study, fits, projected), projected[-1][n_maps + fits[-1].n_redrawn :]
        if earlier := study.earlier:
            feature_map = earlier.before(feature_map)
    else:
        loadings = np.empty((0 if last.predictor.takes_features else len(last.learnt), 0))
    if threshold is None or fits[-1].withheld:
        return maps, None

    nobody, n_train, scale = study.cohort.take(np.empty(0, int)), len(fits[-1].split.train), None
    bounds = [voxel_bound(n_train) if part.is_bounded else np.inf for part in study.parts]
    bound = (
        study.for_each_feature(bounds)
        if len(set(bounds)) > 1
        else bounds[0]
        if np.isfinite(bounds[0])
        else None
    )
    if len(last.block_factors) > 1:
        scale = study.for_each_feature(np.sqrt(last.block_factors))
        loadings *= scale
    return maps, Model(
        fitter.name,
        nobody.target,
        nobody.confounds,
        regressors,
        feature_map,
        loadings,
        last.predictor,
        {**last.statistics, "n_train": n_train},
        bound if feature_map else None,
        earlier.confounds if earlier else (),
        earlier.encoding if earlier else None,
        scale,
        threshold,
        fits[-1].expansion,
        sites=last.sites,
    )


def for_sharing(model: Model, fitter: StrategyFitter) -> tuple[Model, FeatureSpace]:
    """Take out of a model the levels and the features that describe one or two people.

    Returns
    -------
    model : Model
    space : FeatureSpace
        Of its features. Voxels and vertices that it does not use are gone, as their places would outline
        the lesions that only one person has.

    Raises
    ------
    HoldsSubjectsError
        If it cannot do without them.
    """
    study, split, space = fitter.study, fitter.study.plan.final, fitter.study.features.space
    rows = split.rows if fitter.strategy.transform == "pooled" else split.train
    if model.regressors and model.regressors.on_controls:
        rows = adjustment_rows(study.cohort, split.train)
    n_earlier = int(study.earlier.fitted.sum()) if study.earlier else 0
    model = without_rare_levels(model, study.cohort.take(rows), n_earlier)
    if model.feature_map is None:
        return model, space
    parts, columns = {}, []
    for name, part, own in space.placed_parts():
        is_kept = (model.feature_map.inverse_sd[own] > 0) | bool(len(part.names))
        is_kept |= model.predictor.takes_features  # an estimator needs the columns that it was fitted to
        kept = np.flatnonzero(is_kept) if is_kept.any() else np.zeros(1, int)
        parts[name] = part.take(kept)
        columns.append(own.start + kept)
    return model.take(np.concatenate(columns)), BlockSpace.of(parts)


def _projected(
    study: Study, transform: str, fits: list[SplitFit]
) -> tuple[list[Array], Regressors | None, FeatureMap]:
    """Each fit's duals on the features, and how the last fit transformed them."""
    duals, by_part = [fit.duals for fit in fits if fit.duals is not None], []
    for part in study.parts:
        transforms = [study.transform(transform, fit.split, part) for fit in fits]
        by_part.append(project(transforms, duals, part.blocks, part.n_features))
    projected, feature_maps = zip(*by_part, strict=True)
    joined = [rows[0] if len(rows) == 1 else np.hstack(rows) for rows in zip(*projected, strict=True)]
    return joined, transforms[-1].regressors, FeatureMap.joined(feature_maps)


def _mean_maps(study: Study, fits: list[SplitFit], projected: list[Array]) -> xr.Dataset:
    """A weight is on a standardised feature, so it includes the factor on its block's kernel.

    A curved kernel has no weights.
    """
    by_split, redrawn = {}, {}
    for fit, rows in zip(fits, projected, strict=True):
        n_maps = len(MAP_KINDS) * len(fit.fitted.learnt)
        by_split[fit.split] = rows[:n_maps].reshape(-1, len(MAP_KINDS), rows.shape[1])
        redrawn[fit.split] = rows[n_maps : n_maps + fit.n_redrawn] if fit.n_redrawn else None
        if len(fit.fitted.block_factors) > 1:
            by_split[fit.split][:, 0] *= study.for_each_feature(fit.fitted.block_factors)
        if fit.fitted.width != LINEAR:
            by_split[fit.split][:, 0] = np.nan
    means = np.array(
        [sum(by_split[split] for split in splits) / len(splits) for splits in study.plan.conditions.values()]
    )
    maps = xr.Dataset(
        {kind: (("condition", "level", "feature"), means[:, :, i]) for i, kind in enumerate(MAP_KINDS)}
    )
    ends = np.array(
        [
            pattern_interval(
                [by_split[each][:, 1] for each in splits], splits, study.cohort.units, redrawn[splits[0]]
            )
            for splits in study.plan.conditions.values()
        ]
    )
    dims = maps["pattern_map"].dims
    maps = maps.assign(pattern_low=(dims, ends[:, 0]), pattern_high=(dims, ends[:, 1]))
    levels = study.cohort.target.output_levels
    return maps.assign_coords(level=np.array(levels, dtype=object)) if levels else maps.squeeze("level")
