"""What a saved model may hold: what prediction needs, and nothing that describes one or two people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nipype_confound.data.cohort import FEWEST_BEHIND_A_STATISTIC, Array, Cohort, Variable, usual_values
from nipype_confound.data.encoding import Coding, Encoding
from nipype_confound.models.fitting import Fitted
from nipype_confound.models.gp.compact import (
    TOLERANCE,
    CompactGP,
    held_out_variances,
    share_of_two,
    shared_axes,
    synthetic_expansion,
)
from nipype_confound.models.gp.kernels import Components, Expansion, Rbf
from nipype_confound.models.gp.regression import GPReadout
from nipype_confound.models.learners import Readout, SplitData
from nipype_confound.models.model import MOST_LOADINGS, Model
from nipype_confound.models.sklearn_adapter import EstimatorReadout, keeps_training_rows
from nipype_confound.models.transforms import FeatureMap
from nipype_confound.numerics import stream

_MOST_AXES, _PEOPLE_PER_AXIS = 8, 15
"""Limits on the axes that are kept for the variance."""
_MOST_EXACT_AXES, _PEOPLE_PER_EXACT_AXIS = 30, 4
_NEARLY_ALL, _FEWEST_TO_TELL = 0.9, 20


class HoldsSubjectsError(Exception):
    """A model cannot be saved without its subjects' data. The message says why."""


@dataclass(frozen=True, eq=False)
class SavedForm:
    """A fit's readouts as they are saved, and the weights on the training subjects that give its loadings."""

    readouts: tuple[Readout, ...]
    duals: Array
    """(training subjects, loadings)"""
    expansion: Expansion | None = None


def saved_form(fitted: Fitted, n_features: int, may_hold_subjects: bool) -> SavedForm:
    """Reduce a fit to what prediction needs.

    A linear model's predictions stay exact. A curved one's stay within `inducing.TOLERANCE`.

    Parameters
    ----------
    fitted : Fitted
        With its `data`.
    n_features : int
    may_hold_subjects : bool
        Whether the user allows that. A curved model is then saved exactly.

    Returns
    -------
    SavedForm

    Raises
    ------
    HoldsSubjectsError
        If the model needs what it may not hold.
    """
    data = fitted.data
    assert data is not None
    if fitted.predictor.takes_features:
        if not may_hold_subjects:
            _refuse_estimator_with_subjects(fitted, data)
        return SavedForm(fitted.predictor.readouts, np.empty((len(data.sample), 0)))
    if data.linear:
        kernel = Rbf(data.linear(), data.width)
        return (
            _exact_curved(fitted, data, kernel)
            if may_hold_subjects
            else _curved(fitted, data, kernel, n_features)
        )
    readouts, loadings = zip(
        *(_linear(fitted, data, k, n_features) for k in range(len(fitted.learnt))), strict=True
    )
    if not may_hold_subjects:
        directions = np.column_stack([each.direction for each in fitted.learnt if each.direction is not None])
        _refuse_weights_of_two(data.features, directions, data.sample.units)
    return SavedForm(readouts, data.features.duals(np.hstack(loadings)))


def _linear(fitted: Fitted, data: SplitData, output: int, n_features: int) -> tuple[Readout, Array]:
    exact, loadings, components = fitted.learnt[output].readout, fitted.learnt[output].loadings, data.features
    assert loadings is not None
    if not isinstance(exact, GPReadout):
        return exact, loadings
    if _needs_no_variance(exact, data):
        return CompactGP.of_the_mean(exact), loadings[:, :1]
    if _is_small_beside_the_cohort(data):
        return exact, loadings
    units = data.sample.units
    most = min(_MOST_AXES, (units.max() + 1) // _PEOPLE_PER_AXIS, MOST_LOADINGS // n_features)
    axes = np.equal.outer(np.arange(len(loadings)), shared_axes(components, units, most))
    return _compact(fitted, data, components, axes), np.hstack([loadings[:, :1], axes])


def _needs_no_variance(exact: GPReadout, data: SplitData) -> bool:
    """From the features, that is. A probability's standard deviation follows from the probability."""
    return data.sample.target.is_categorical or exact.signal == 0 or not data.features.eigenvalues.size


def _is_small_beside_the_cohort(data: SplitData) -> bool:
    """Whether the exact variance holds only the covariance of a few features, to which everyone adds."""
    units, basis = data.sample.units, data.features.basis
    return (
        basis.shape[1] <= min(_MOST_EXACT_AXES, (units.max() + 1) / _PEOPLE_PER_EXACT_AXIS)
        and np.vecdot(basis, basis).max() < _NEARLY_ALL
        and not _has_rare_terms(data)
    )


def _has_rare_terms(data: SplitData) -> bool:
    terms = data.terms.columns
    return bool(np.ptp(terms[:, usual_values(terms, data.sample.units)[0]], axis=0).any())


def _compact(fitted: Fitted, data: SplitData, linear: Components, axes: Array) -> CompactGP:
    exact, loadings = fitted.learnt[0].readout, fitted.learnt[0].loadings
    assert isinstance(exact, GPReadout) and loadings is not None
    weights = np.ones(len(data.sample)) if fitted.weights is None else fitted.weights
    used, removed = weights > 0, np.column_stack([np.ones(len(weights)), data.removal.design])
    terms, scores = data.terms.columns[used], linear.train_scores[used]
    variances = held_out_variances(
        exact,
        data.features.train_scores[used],
        loadings,
        terms,
        weights[used],
        removed[used],
        data.sample.units[used],
    )
    return CompactGP.fit(exact, variances, scores @ axes, np.vecdot(scores, scores), terms, bool(data.linear))


def _exact_curved(fitted: Fitted, data: SplitData, kernel: Rbf) -> SavedForm:
    loadings = np.hstack([each.loadings for each in fitted.learnt if each.loadings is not None])
    landmarks = np.arange(len(data.sample))[:, None] == kernel.landmarks
    return SavedForm(fitted.predictor.readouts, landmarks, kernel.expansion(data.features, loadings))


def _curved(fitted: Fitted, data: SplitData, kernel: Rbf, n_features: int) -> SavedForm:
    exact = [each.readout for each in fitted.learnt if isinstance(each.readout, GPReadout)]
    if _needs_no_variance(exact[0], data):
        readouts = tuple(map(CompactGP.of_the_mean, exact))
    else:
        readouts = (_compact(fitted, data, kernel.linear, np.empty((len(kernel.linear.eigenvalues), 0))),)
    predictor, sample = replace(fitted.predictor, readouts=readouts, round_scores=False), data.sample
    spread = sample.target.coded(sample.target.values[None].astype(float))[0].std(axis=1)

    def errors_of(rows: Array, *outputs: Array) -> Array:
        confounds = sample.take(rows).confounds
        first, second = (predictor.predict(each, np.zeros(len(rows)), confounds)[0] for each in outputs)
        return (np.abs(first - second).reshape(len(rows), -1) / np.maximum(spread, 1e-300)).max(axis=1)

    directions = np.column_stack([each.direction for each in fitted.learnt if each.direction is not None])
    weights = np.ones(len(sample)) if fitted.weights is None else np.maximum(fitted.weights, 1e-9)
    # Averaged ridges have no one penalty, and are checked under a usual one.
    noises = 1 / np.outer(weights, [each.signal or 1 for each in exact])
    found = synthetic_expansion(
        kernel, kernel.expansion(data.features, directions), noises, sample.units, n_features, errors_of
    )
    if found is None:
        raise HoldsSubjectsError(
            f"its curved kernel follows single subjects so closely that no form without them predicts within "
            f"{TOLERANCE:.0%} of the target's standard deviation of it (a linear kernel needs no subjects)"
        )
    return SavedForm(readouts, kernel.linear.duals(found[1]), found[0])


def _refuse_weights_of_two(components: Components, directions: Array, units: Array) -> None:
    """The weights are a sum of the subjects' features, in which one wild target can drown the rest."""
    scores = components.train_scores
    parts = components.duals(directions) ** 2 * np.vecdot(scores, scores)[:, None]
    if units.max() + 1 >= _FEWEST_TO_TELL and (share_of_two(parts, units) > _NEARLY_ALL).any():
        raise HoldsSubjectsError(
            "its weights are nearly a copy of one or two people's features, as happens when their targets "
            "lie far from everyone else's"
        )


def _refuse_estimator_with_subjects(fitted: Fitted, data: SplitData) -> None:
    if _has_rare_terms(data):
        raise HoldsSubjectsError(
            "your estimator has learnt a level of a confound that one or two people have"
        )
    used = np.ones(len(data.sample), bool) if fitted.weights is None else fitted.weights > 0
    inputs = np.hstack([data.features[0], data.terms.columns[:, 1:]])[used]
    outputs = data.sample.target.coded(data.sample.target.values[None].astype(float))[0]
    for readout, targets in zip(fitted.predictor.readouts, outputs, strict=True):
        assert isinstance(readout, EstimatorReadout)
        if keeps_training_rows(readout, inputs, targets[used], data.sample.units[used]):
            raise HoldsSubjectsError("your estimator keeps rows of its training data")


def without_rare_levels(model: Model, sample: Cohort, n_adjusted_earlier: int = 0) -> Model:
    """Make a model forget each level of a confound that only one or two people had.

    Such a level's effect is those people's own features or target. It becomes a level that was not seen.
    Every other level's predictions stay exact, and the means no longer include it, or subtraction would
    bring it back.

    Parameters
    ----------
    model : Model
    sample : Cohort
        The subjects from whom it learnt the confounds' effects.
    n_adjusted_earlier : int
        How many subjects fitted any earlier adjustment.

    Returns
    -------
    Model

    Raises
    ------
    HoldsSubjectsError
        If a confound that it uses has no other levels, or is a number that differs in only one or two people.
    """
    variables = {variable.name: variable for variable in (*sample.confounds, *sample.preserved)}
    n_own = len(model.uses) - len(model.earlier_confounds)
    common: dict[Coding, Coding] = {}
    for position, (known, coding) in enumerate(model.uses):
        if position < n_own:
            people = _people_behind(variables[known.name], coding, sample.units)
        else:
            people = np.round(coding.mean * n_adjusted_earlier)[: len(coding.seen)]
        is_common = people >= FEWEST_BEHIND_A_STATISTIC
        if not is_common.all():
            if not is_common.any():
                raise HoldsSubjectsError(f"its effects of '{known.name}' rest on one or two people")
            shares = coding.mean[is_common] / coding.mean[is_common].sum()
            spread = np.where(shares < 1, np.sqrt(shares * (1 - shares)), np.inf)
            common[coding] = Coding(coding.seen[is_common], coding.knots, shares, spread)
    return _recoded(model, common) if common else model


def _people_behind(variable: Variable, coding: Coding, units: Array) -> Array:
    """For each level that was seen. A number has one count, and only if it is too small."""
    if variable.is_categorical:
        return np.array([len(np.unique(units[variable.codes == code])) for code in coding.seen])
    is_rare = np.ptp(variable.values) > 0 and len(usual_values(variable.values[:, None], units)[0])
    return np.zeros(int(is_rare))


def _recoded(old: Model, codings: Mapping[Coding, Coding]) -> Model:
    """The same model in other codings. Each design is a linear function of its new form."""

    def recoded(encoding: Encoding) -> Encoding:
        return Encoding(tuple(codings.get(coding, coding) for coding in encoding.codings))

    regressors, before = old.regressors, old.predictor.covariates
    if regressors:
        kept = regressors.preserved
        kept = kept and replace(kept, encoding=recoded(kept.encoding))
        regressors = replace(regressors, encoding=recoded(regressors.encoding), preserved=kept)
    offsets = before.offsets and recoded(before.offsets)
    after = replace(
        before,
        predictors=before.predictors and recoded(before.predictors),
        offsets=offsets,
        population_mean=np.zeros(sum(coding.width for coding in offsets.codings) if offsets else 0),
    )
    new = replace(
        old,
        regressors=regressors,
        earlier_encoding=old.earlier_encoding and recoded(old.earlier_encoding),
        predictor=replace(old.predictor, covariates=after),
    )
    made_up = _made_up_subjects(new.uses)
    own, n_rows = made_up[: len(old.confounds)], len(made_up[0].values)
    readouts, output = old.predictor.readouts, old.predictor.output
    if before.predictors:
        new_terms, old_terms = (each.terms(own, n_rows).columns for each in (after, before))
        change = np.linalg.lstsq(new_terms, old_terms, rcond=1e-9)[0]
        readouts = tuple(_with_other_terms(readout, change) for readout in readouts)
    if before.offsets:
        constant, change = _affine_map(after.design(own, n_rows), before.design(own, n_rows))
        intercept = output.intercept - output.slope * (output.offsets @ constant)
        output = replace(output, offsets=output.offsets @ change.T, intercept=intercept)
    return replace(
        new,
        feature_map=_recoded_map(old, new, made_up) if old.removed_variables else old.feature_map,
        predictor=replace(new.predictor, readouts=readouts, output=output),
    )


def _with_other_terms(readout: Readout, change: Array) -> CompactGP:
    assert isinstance(readout, CompactGP)
    return replace(
        readout,
        term_coefficients=change @ readout.term_coefficients,
        term_covariance=change @ readout.term_covariance @ change.T,
    )


def _recoded_map(old: Model, new: Model, made_up: Sequence[Variable]) -> FeatureMap:
    """Its mean is that of the levels that remain, and takes in the `adjusted_mean`."""
    before, design = old.feature_map, new.design(made_up)[0]
    assert before is not None
    shares, scales, rest = np.zeros(design.shape[1]), before.site_scales, before.adjusted_mean
    if old.regressors and new.regressors and (site := new.regressors.site) is not None:
        was, now = (each.encoding.codings[site] for each in (old.regressors, new.regressors))
        shares[: len(now.seen)], scales = now.mean, scales[np.append(np.isin(was.seen, now.seen), True)]
    constant, change = _affine_map(design - shares, old.design(made_up)[0])
    effects, n_sites = change @ before.effects, len(scales) - 1
    if old.regressors:
        rest = rest - constant[old.regressors.kept_columns] @ before.effects[old.regressors.kept_columns]
    mean = before.mean + constant @ before.effects - shares @ effects
    effects[:n_sites] += scales[:n_sites] * rest
    centre = shares @ effects if n_sites else rest
    effects[:n_sites] -= centre
    return replace(before, mean=mean + centre, effects=effects, site_scales=scales, adjusted_mean=0 * rest)


def _affine_map(columns: Array, wanted: Array) -> tuple[Array, Array]:
    solution = np.linalg.lstsq(np.column_stack([np.ones(len(columns)), columns]), wanted, rcond=1e-9)[0]
    return solution[0], solution[1:]


def _made_up_subjects(uses: Sequence[tuple[Variable, Coding]]) -> list[Variable]:
    """Every level, and every stretch of a spline, in so many combinations that no two columns are tied."""
    rng, n_rows = stream(0, "made-up subjects"), 50 + 10 * sum(len(coding.mean) for _, coding in uses)

    def values(coding: Coding) -> Array:
        if coding.seen.size:
            return coding.seen
        return np.r_[coding.knots, coding.mean[0] + np.nan_to_num(coding.spread[0], posinf=1) * np.r_[-1, 1]]

    return [
        replace(known, values=rng.permutation(np.resize(values(coding), n_rows))) for known, coding in uses
    ]
