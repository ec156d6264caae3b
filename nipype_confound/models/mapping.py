"""The second pass over the features: from fits among the subjects to maps, their intervals, and a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.special import ndtri, stdtrit

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.spaces import BlockSpace
from nipype_confound.data.splits import TRAIN, Split
from nipype_confound.models.disclosure import HoldsSubjectsError, without_rare_levels
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.model import FittedModel
from nipype_confound.models.slabs import Slab
from nipype_confound.models.strategies import Strategy
from nipype_confound.models.study import Study, project, voxel_bound
from nipype_confound.models.transforms import FeatureMap, Regressors, Transform
from nipype_confound.numerics import standardised, stream

if TYPE_CHECKING:
    from nipype_confound.models.fitting import SplitFit

MAP_KINDS = ("weight_map", "pattern_map")
N_REDRAWS = 24
_ALMOST_ONE = 1 - 1e-6
_PENALTIES = np.logspace(-3, 3, 25)


def pattern_interval(
    patterns: Sequence[Array], splits: Sequence[Split], units: Array, redrawn: Array | None = None
) -> tuple[Array, Array]:
    """Return a 95% interval for each feature's pattern, which allows for the refitting of the model.

    A pattern is a feature's correlation with the score of a model that was fitted to the same subjects, so
    the usual interval of a correlation leaves out most of its uncertainty: that another cohort would give
    another model. Each split refits the model without some of the subjects, which makes the splits a
    jackknife. A wild bootstrap of a ridge regression stands in where there is one split, and where it shows
    more spread: a weak model's whole pattern can change sign between cohorts, while its splits agree.

    Parameters
    ----------
    patterns : sequence of ndarray of shape (outputs, features)
    splits : sequence of Split
        One for each pattern.
    units : ndarray of shape (subjects,)
    redrawn : ndarray, optional
        The product of `redrawn_duals` with the first split's features. Without it, a single split gets NaN.

    Returns
    -------
    low, high : ndarray of shape (outputs, features)
        Around the mean pattern. No interval is narrower than Fisher's for a fixed model.
    """
    shares = np.array([np.bincount(units, split.roles == TRAIN) / len(split.train) for split in splits])
    mean_shares = shares.mean(axis=0)
    n_units = 1 / (mean_shares @ mean_shares)
    mean = np.asarray(sum(patterns)) / len(patterns)
    centre, fixed = _fisher_z(mean), float(ndtri(0.975) / np.sqrt(max(n_units - 3, 1)))

    refitting = np.full_like(mean, np.nan)
    if redrawn is not None:
        spread = _fisher_z(redrawn).reshape(N_REDRAWS, *mean.shape).std(axis=0, ddof=1)
        refitting = float(stdtrit(N_REDRAWS - 1, 0.975) / np.sqrt(n_units * shares[0] @ shares[0])) * spread

    # If each unit adds its own independent part to a pattern, in proportion to its share of the training set,
    # the mean's variance is to the splits' sum of squares as 1 / n_units is to the trace of `overlaps`.
    overlaps = (shares - mean_shares) @ (shares - mean_shares).T
    if (trace := np.trace(overlaps)) > 1e-9 / n_units:
        squares = np.square(_fisher_z(np.array(patterns)) - centre).sum(axis=0)
        degrees_of_freedom = trace**2 / (overlaps**2).sum()  # Satterthwaite; K - 1 for K equal folds
        jackknife = float(stdtrit(degrees_of_freedom, 0.975) / np.sqrt(n_units * trace)) * np.sqrt(squares)
        margin = np.maximum(fixed, np.fmax(jackknife, refitting))
    else:  # the redraws keep the features as they are, so the two parts add
        margin = np.hypot(fixed, refitting)
    return np.minimum(np.tanh(centre - margin), mean), np.maximum(np.tanh(centre + margin), mean)


def redrawn_duals(components: Components, sample: Cohort, seed: int) -> Array:
    """Return the duals (training subjects, redraws * outputs) of the patterns that other noise would give.

    The targets are a ridge regression's fit plus its residuals, whose signs are drawn for each unit.
    """
    basis, eigenvalues, n = components.basis, components.eigenvalues, len(sample)
    signs = stream(seed, "redrawn patterns").choice([-1.0, 1.0], (N_REDRAWS, n))[:, sample.units]
    shrinkages = eigenvalues / (eigenvalues + _PENALTIES[:, None] * eigenvalues.sum() / n)
    left_free = np.maximum(n - 1 - shrinkages.sum(axis=1), 1e-9)
    scores = []
    for target in standardised(sample.target.coded(sample.target.values[None])[0]):
        along = target @ basis
        unexplained = np.maximum(n - shrinkages @ along**2, 1e-12)
        best = np.argmin((n - 1) * np.log(unexplained) - np.log1p(-shrinkages).sum(axis=1))  # by likelihood
        fitted = basis @ (shrinkages[best] * along)
        residuals = (target - fitted) * n / left_free[best]  # about the size of held-out ones
        scores.append(((fitted + signs * residuals) @ basis * shrinkages[best]) @ basis.T)
    return standardised(np.stack(scores, axis=1).reshape(-1, n)).T / n


def _fisher_z(correlations: Array) -> Array:
    return np.arctanh(np.clip(correlations, -_ALMOST_ONE, _ALMOST_ONE))


@dataclass(frozen=True, eq=False)
class Projection:
    """What the fits' duals give on their training features."""

    maps: xr.Dataset
    """Each condition's mean weight map and activation pattern, with the pattern's interval."""
    loadings: Array
    """(projections, features). This and the rest are of the last fit."""
    regressors: Regressors | None
    feature_maps: list[FeatureMap]
    """Slab by slab, if it has a model."""


def project_fits(study: Study, transform: Transform, fits: Sequence["SplitFit"]) -> Projection:
    """Map every fit from the subjects' space back to the features, in one pass over them."""
    duals = [np.hstack([fit.map_duals, fit.redrawn_duals, fit.model_duals]) for fit in fits]
    maps, loadings, feature_maps = [], [], []
    for number, part in enumerate(study.parts):
        transforms = [study.prepared(transform, fit.split, part) for fit in fits]
        for slab, products in project(transforms, duals, map(Slab, part.blocks())):
            maps.append(_mean_maps(study, fits, products, number)[..., slab.places])
            loadings.append(
                products[-1][len(products[-1]) - fits[-1].model_duals.shape[1] :, slab.places].copy()
            )
            if fits[-1].model:
                feature_maps.append(transforms[-1].apply(slab.raw(), with_test=False)[1].spread(slab.places))
    kinds, dims = (*MAP_KINDS, "pattern_low", "pattern_high"), ("condition", "level", "feature")
    dataset = xr.Dataset(
        {kind: (dims, each) for kind, each in zip(kinds, np.concatenate(maps, -1), strict=True)}
    )
    levels = study.cohort.target.output_levels
    dataset = (
        dataset.assign_coords(level=np.array(levels, dtype=object)) if levels else dataset.squeeze("level")
    )
    return Projection(dataset, np.hstack(loadings), transforms[-1].regressors, feature_maps)


def _mean_maps(study: Study, fits: Sequence["SplitFit"], products: Sequence[Array], block: int) -> Array:
    """(weights, pattern and its two ends; conditions; outputs; features).

    A weight is on a standardised feature, so it includes the factor on its block's kernel.
    """
    weights, patterns, redrawn = {}, {}, {}
    for fit, rows in zip(fits, products, strict=True):
        own, draws, _ = np.split(rows, np.cumsum([fit.map_duals.shape[1], fit.redrawn_duals.shape[1]]))
        weights[fit.split], patterns[fit.split] = float(fit.block_factors[block]) * own[::2], own[1::2]
        redrawn[fit.split] = draws if len(draws) else None
    maps = []
    for splits in study.plan.conditions.values():
        means = (sum(kind[split] for split in splits) / len(splits) for kind in (weights, patterns))
        ends = pattern_interval(
            [patterns[each] for each in splits], splits, study.cohort.units, redrawn[splits[0]]
        )
        maps.append([*means, *ends])
    return np.array(maps, products[0].dtype).swapaxes(0, 1)


def build_model(
    study: Study, strategy: Strategy, fit: "SplitFit", projection: Projection | None, may_hold_subjects: bool
) -> FittedModel:
    """Complete the last fit's model, so that it takes new subjects' raw features.

    Parameters
    ----------
    study : Study
    strategy : Strategy
    fit : SplitFit
        Made for saving.
    projection : Projection or None
        None for a model without features.
    may_hold_subjects : bool

    Returns
    -------
    FittedModel

    Raises
    ------
    HoldsSubjectsError
        If it needs what it may not hold.
    """
    if fit.model is None:
        raise HoldsSubjectsError(fit.withheld)
    model = _with_features(fit.model, study, fit, projection) if projection else fit.model
    return model if may_hold_subjects else _for_sharing(model, study, strategy)


def _with_features(model: FittedModel, study: Study, fit: "SplitFit", projection: Projection) -> FittedModel:
    feature_map = FeatureMap.joined(projection.feature_maps)
    earlier, loadings, scale = study.features.adjustment, projection.loadings, None
    if len(fit.block_factors) > 1:
        scale = study.for_each_feature(np.sqrt(fit.block_factors))
        loadings = (loadings * scale).astype(loadings.dtype)
    bounds = [voxel_bound(len(fit.split.train)) if part.is_bounded else np.inf for part in study.parts]
    common_bound = bounds[0] if np.isfinite(bounds[0]) else None
    return replace(
        model,
        space=study.features.space,
        adjustments=tuple(filter(None, [earlier.regressors if earlier else None, projection.regressors])),
        feature_map=earlier.before(feature_map) if earlier else feature_map,
        bound=study.for_each_feature(bounds) if len(set(bounds)) > 1 else common_bound,
        scale=scale,
        loadings=None if model.loadings is None else loadings,
    )


def _for_sharing(model: FittedModel, study: Study, strategy: Strategy) -> FittedModel:
    """Take out of a model the levels and the features that describe one or two people.

    Voxels and vertices that it does not use go too, as their places would outline one person's lesion.
    """
    split, earlier = study.plan.final, study.features.adjustment
    rows = strategy.transform.fitted_rows(study.cohort, split) if strategy.transform else split.train
    n_earlier = int(earlier.fitted.sum()) if earlier and strategy.uses_features else 0
    model = without_rare_levels(model, study.cohort.take(rows), n_earlier)
    if model.feature_map is None:
        return model
    parts, columns = {}, []
    for name, part, own in model.space.placed_parts():
        is_kept = (model.feature_map.inverse_sd[own] > 0) | bool(len(part.names))
        is_kept |= model.loadings is None  # the readouts then need every column that they were fitted to
        kept = np.flatnonzero(is_kept) if is_kept.any() else np.zeros(1, int)
        parts[name] = part.take(kept)
        columns.append(own.start + kept)
    return model.take(np.concatenate(columns), BlockSpace.of(parts))
