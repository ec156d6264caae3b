"""From fits in the subjects' space back to the features: maps with their intervals, and a model.

A 95% interval for each feature's pattern, which allows for the refitting of the model.

A pattern is a feature's correlation with the score of a model that was fitted to the same subjects, so the
usual interval of a correlation leaves out most of its uncertainty: that another cohort would give another
model. Each split refits the model without some of the subjects, which makes the splits a jackknife. A wild
bootstrap of a ridge regression stands in where there is one split, and where it shows more spread: a weak
model's whole pattern can change sign between cohorts, while all the splits of one cohort agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.special import ndtri, stdtrit

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.spaces import BlockSpace, FeatureSpace
from nipype_confound.data.splits import TRAIN, Split
from nipype_confound.models.disclosure import HoldsSubjectsError, saved_form, without_rare_levels
from nipype_confound.models.fitting import Fitted
from nipype_confound.models.gp.kernels import LINEAR, Components, Expansion
from nipype_confound.models.learners import LearntModel
from nipype_confound.models.model import Model
from nipype_confound.models.sklearn_adapter import EstimatorReadout
from nipype_confound.models.strategies import Strategy
from nipype_confound.models.study import Study, map_duals, project, voxel_bound
from nipype_confound.models.transforms import FeatureMap, Regressors, Transform
from nipype_confound.numerics import standardised, stream

N_REDRAWS = 24
_ALMOST_ONE = 1 - 1e-6
_PENALTIES = np.logspace(-3, 3, 25)


def pattern_interval(
    patterns: Sequence[Array], splits: Sequence[Split], units: Array, redrawn: Array | None = None
) -> tuple[Array, Array]:
    """The low and high ends around the mean of the splits' `patterns`, each of which is (outputs, features).

    `redrawn` is the product of `redrawn_duals` with the first split's features. Without it, a single split
    gets NaN. No interval is narrower than Fisher's for a fixed model.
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
        squares = sum((_fisher_z(pattern) - centre) ** 2 for pattern in patterns)
        degrees_of_freedom = trace**2 / (overlaps**2).sum()  # Satterthwaite; K - 1 for K equal folds
        jackknife = float(stdtrit(degrees_of_freedom, 0.975) / np.sqrt(n_units * trace)) * np.sqrt(squares)
        margin = np.maximum(fixed, np.fmax(jackknife, refitting))
    else:  # the redraws keep the features as they are, so the two parts add
        margin = np.hypot(fixed, refitting)
    return np.minimum(np.tanh(centre - margin), mean), np.maximum(np.tanh(centre + margin), mean)


def redrawn_duals(components: Components, sample: Cohort, seed: int) -> Array:
    """(training subjects, redraws x outputs): what projects the features onto patterns for other noise.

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


@dataclass(frozen=True, eq=False)
class Projection:
    """Every fit's duals on the features, and how the last fit transformed them."""

    rows: list[Array]
    """For each fit, (columns of its duals, features)."""
    regressors: Regressors | None
    feature_map: FeatureMap


def kept_fit(
    study: Study, strategy: Strategy, split: Split, fitted: Fitted, is_saved: bool, may_hold_subjects: bool
) -> SplitFit:
    """Reduce a fit to what its maps need and, if it `is_saved`, what its model does."""
    data, saved, withheld, n_redrawn = fitted.data, None, "", 0
    assert data is not None
    if is_saved:
        try:
            saved = saved_form(fitted, study.features.shape[1], may_hold_subjects)
        except HoldsSubjectsError as error:
            withheld = str(error)
    is_users, duals = fitted.predictor.takes_features, None
    if strategy.uses_features:
        columns = [
            _pattern_duals(each) if is_users else map_duals(data.features, each) for each in fitted.learnt
        ]
        if split in [own[0] for own in study.plan.conditions.values()]:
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


def project_fits(study: Study, transform: Transform, fits: Sequence[SplitFit]) -> Projection:
    """Map every fit from the subjects' space back to the features, in one pass over them."""
    duals, by_part = [fit.duals for fit in fits if fit.duals is not None], []
    for part in study.parts:
        transforms = [study.prepared(transform, fit.split, part) for fit in fits]
        by_part.append(project(transforms, duals, part.blocks, part.n_features))
    projected, feature_maps = zip(*by_part, strict=True)
    joined = [rows[0] if len(rows) == 1 else np.hstack(rows) for rows in zip(*projected, strict=True)]
    return Projection(joined, transforms[-1].regressors, FeatureMap.joined(feature_maps))


def build_model(
    study: Study, strategy: Strategy, fit: SplitFit, projection: Projection | None, may_hold_subjects: bool
) -> tuple[Model, FeatureSpace]:
    """Turn the last fit into a model that stands alone.

    Parameters
    ----------
    study : Study
    strategy : Strategy
    fit : SplitFit
    projection : Projection or None
        None for a model without features.
    may_hold_subjects : bool

    Returns
    -------
    model : Model
    space : FeatureSpace
        Of the features that it uses.

    Raises
    ------
    HoldsSubjectsError
        If it needs what it may not hold.
    """
    if fit.withheld:
        raise HoldsSubjectsError(fit.withheld)
    last, nobody, n_train = fit.fitted, study.cohort.take(np.empty(0, int)), len(fit.split.train)
    model = Model(
        strategy=strategy.name,
        target=nobody.target,
        confounds=nobody.confounds,
        regressors=None,
        feature_map=None,
        loadings=np.empty((0 if last.predictor.takes_features else len(last.learnt), 0)),
        predictor=last.predictor,
        statistics={**last.statistics, "n_train": n_train},
        bound=None,
        expansion=fit.expansion,
        sites=last.sites,
    )
    if projection:
        model = _with_features(model, study, fit, projection)
    return (model, study.features.space) if may_hold_subjects else _for_sharing(model, study, strategy)


def _with_features(model: Model, study: Study, fit: SplitFit, projection: Projection) -> Model:
    loadings = projection.rows[-1][len(MAP_KINDS) * len(fit.fitted.learnt) + fit.n_redrawn :]
    model = replace(
        model, regressors=projection.regressors, feature_map=projection.feature_map, loadings=loadings
    )
    if earlier := study.features.adjustment:
        model = replace(
            model,
            feature_map=earlier.before(projection.feature_map),
            earlier_confounds=earlier.confounds,
            earlier_encoding=earlier.encoding,
        )
    if len(fit.fitted.block_factors) > 1:
        scale = study.for_each_feature(np.sqrt(fit.fitted.block_factors))
        model = replace(model, scale=scale, loadings=(loadings * scale).astype(loadings.dtype))
    bounds = [voxel_bound(len(fit.split.train)) if part.is_bounded else np.inf for part in study.parts]
    if len(set(bounds)) > 1:
        return replace(model, bound=study.for_each_feature(bounds))
    return replace(model, bound=bounds[0] if np.isfinite(bounds[0]) else None)


def _for_sharing(model: Model, study: Study, strategy: Strategy) -> tuple[Model, FeatureSpace]:
    """Take out of a model the levels and the features that describe one or two people.

    Voxels and vertices that it does not use go too, as their places would outline one person's lesion.
    """
    split, space, earlier = study.plan.final, study.features.space, study.features.adjustment
    rows = strategy.transform.fitted_rows(study.cohort, split) if strategy.transform else split.train
    n_earlier = int(earlier.fitted.sum()) if earlier else 0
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


def average_maps(study: Study, fits: Sequence[SplitFit], projection: Projection) -> xr.Dataset:
    """Return each condition's mean weight map and activation pattern, with the pattern's interval.

    A weight is on a standardised feature, so it includes the factor on its block's kernel. A curved kernel
    has no weights.
    """
    by_split, redrawn = {}, {}
    for fit, rows in zip(fits, projection.rows, strict=True):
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
