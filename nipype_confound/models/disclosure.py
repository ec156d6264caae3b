"""What a saved model may hold: what prediction needs, and nothing that describes one or two people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nipype_confound.data.cohort import FEWEST_BEHIND_A_STATISTIC, Array, Cohort, Variable, usual_values
from nipype_confound.data.encoding import Coding, Encoding
from nipype_confound.models.gp.compact import (
    TOLERANCE,
    CompactGP,
    held_out_variances,
    shared_axes,
    synthetic_expansion,
)
from nipype_confound.models.gp.curves import Expansion, QuadraticForm, Rbf
from nipype_confound.models.gp.kernels import Components, share_of_two
from nipype_confound.models.gp.regression import GPReadout
from nipype_confound.models.model import MOST_LOADINGS, FittedModel, Readout
from nipype_confound.models.transforms import FeatureMap, Regressors
from nipype_confound.numerics import stream

if TYPE_CHECKING:
    from nipype_confound.models.learners import Solution, SplitData

_MOST_AXES, _PEOPLE_PER_AXIS = 8, 15
"""Limits on the axes that are kept for the variance."""
_MOST_EXACT_AXES, _PEOPLE_PER_EXACT_AXIS = 30, 4
_NEARLY_ALL, _FEWEST_TO_TELL = 0.9, 20


class HoldsSubjectsError(Exception):
    """A model cannot be saved without its subjects' data. The message says why."""


def saved_form(
    model: FittedModel,
    solutions: Sequence["Solution"],
    data: "SplitData",
    weights: Array | None,
    may_hold_subjects: bool,
) -> tuple[FittedModel, Array]:
    """Reduce the fit of a kernel to what prediction needs.

    Predictions stay exact, but for a squared-exponential kernel's, which stay within `compact.TOLERANCE`.

    Parameters
    ----------
    model : FittedModel
        With the exact readouts.
    solutions : sequence of Solution
        One for each output.
    data : SplitData
    weights : ndarray of shape (training subjects,) or None
        What they were fitted to.
    may_hold_subjects : bool
        Whether the user allows that. A curved model then keeps its exact variance too.

    Returns
    -------
    model : FittedModel
        With the readouts to save, and loadings that have no features yet.
    duals : ndarray of shape (training subjects, projections)
        Their product with the training features gives the loadings.

    Raises
    ------
    HoldsSubjectsError
        If the model needs what it may not hold.
    """
    weights = np.ones(len(data.sample)) if weights is None else weights
    if data.curve and may_hold_subjects:
        duals, expansion = exact_form(solutions, data)
        model = replace(model, expansion=expansion)
    elif data.curve:
        model, duals = _curved(model, solutions, data, weights)
    else:
        readouts, loadings = zip(*(_linear(each, data, weights) for each in solutions), strict=True)
        if not may_hold_subjects:
            _refuse_weights_of_two(data.features, _directions(solutions), data.sample.units)
        model, duals = replace(model, readouts=readouts), data.features.duals(np.hstack(loadings))
    return replace(model, loadings=np.empty((duals.shape[1], 0))), duals


def exact_form(
    solutions: Sequence["Solution"], data: "SplitData"
) -> tuple[Array, Expansion | QuadraticForm | None]:
    """Return the duals and any expansion that repeat a fit exactly, and so hold its subjects."""
    loadings = np.hstack([solution.loadings for solution in solutions])
    return data.curve.exact_form(loadings) if data.curve else (data.features.duals(loadings), None)


def _linear(solution: "Solution", data: "SplitData", weights: Array) -> tuple[Readout, Array]:
    exact, loadings, components = solution.readout, solution.loadings, data.features
    if not isinstance(exact, GPReadout):
        return exact, loadings
    if _needs_no_variance(exact, data):
        return CompactGP.of_the_mean(exact), loadings[:, :1]
    if _is_small_beside_the_cohort(data):
        return exact, loadings
    units = data.sample.units
    most = min(_MOST_AXES, (units.max() + 1) // _PEOPLE_PER_AXIS, MOST_LOADINGS // data.n_features)
    axes = np.equal.outer(np.arange(len(loadings)), shared_axes(components, units, most))
    return _compact(solution, data, weights, components, axes), np.hstack([loadings[:, :1], axes])


def _needs_no_variance(exact: GPReadout, data: "SplitData") -> bool:
    """From the features, that is. A probability's standard deviation follows from the probability."""
    return data.sample.target.is_categorical or exact.signal == 0 or not data.features.eigenvalues.size


def _is_small_beside_the_cohort(data: "SplitData") -> bool:
    """Whether the exact variance holds only the covariance of a few features, to which everyone adds."""
    units, basis = data.sample.units, data.features.basis
    return (
        basis.shape[1] <= min(_MOST_EXACT_AXES, (units.max() + 1) / _PEOPLE_PER_EXACT_AXIS)
        and np.vecdot(basis, basis).max() < _NEARLY_ALL
        and not has_rare_terms(data)
    )


def has_rare_terms(data: "SplitData") -> bool:
    """Return whether a confound among the predictors differs in only one or two people."""
    terms = data.terms.columns
    return bool(np.ptp(terms[:, usual_values(terms, data.sample.units)[0]], axis=0).any())


def _compact(
    solution: "Solution", data: "SplitData", weights: Array, linear: Components, axes: Array
) -> CompactGP:
    exact, loadings = solution.readout, solution.loadings
    assert isinstance(exact, GPReadout)
    used, removed = weights > 0, np.column_stack([np.ones(len(weights)), data.removal.design])
    terms = data.terms.columns[used]
    variances = held_out_variances(
        exact,
        data.features.train_scores[used],
        loadings,
        terms,
        weights[used],
        removed[used],
        data.sample.units[used],
    )
    scores, is_bounded = linear.train_scores[used], isinstance(data.curve, Rbf)
    return CompactGP.fit(exact, variances, scores @ axes, np.vecdot(scores, scores), terms, is_bounded)


def _curved(
    model: FittedModel, solutions: Sequence["Solution"], data: "SplitData", weights: Array
) -> tuple[FittedModel, Array]:
    kernel, directions = data.curve, _directions(solutions)
    assert kernel is not None
    exact = [each.readout for each in solutions if isinstance(each.readout, GPReadout)]
    if _needs_no_variance(exact[0], data):
        readouts = tuple(map(CompactGP.of_the_mean, exact))
    else:
        no_axes = np.empty((len(kernel.linear.eigenvalues), 0))
        readouts = (_compact(solutions[0], data, weights, kernel.linear, no_axes),)
    if not isinstance(kernel, Rbf):
        duals, form = kernel.exact_form(directions)
        straight = kernel.linear.train_scores.T @ duals[:, -len(solutions) :]
        _refuse_weights_of_two(kernel.linear, straight, data.sample.units)
        assert isinstance(form, QuadraticForm)
        return replace(model, readouts=readouts, expansion=replace(form, is_exact=False)), duals
    unrounded, sample = replace(model, readouts=readouts, round_scores=False), data.sample
    spread = sample.target.coded(sample.target.values[None].astype(float))[0].std(axis=1)

    def errors_of(rows: Array, *outputs: Array) -> Array:
        confounds, norms = sample.take(rows).confounds, np.zeros(len(rows))
        first, second = (
            unrounded.predict_projected(np.hsplit(each, len(readouts)), norms, confounds)[0]
            for each in outputs
        )
        return (np.abs(first - second).reshape(len(rows), -1) / np.maximum(spread, 1e-300)).max(axis=1)

    # Averaged ridges have no one penalty, and are checked under a usual one.
    noises = 1 / np.outer(np.maximum(weights, 1e-9), [each.signal or 1 for each in exact])
    found = synthetic_expansion(
        kernel, kernel.expansion(directions), noises, sample.units, data.n_features, errors_of
    )
    if found is None:
        raise HoldsSubjectsError(
            f"its rbf kernel follows single subjects so closely that no form without them predicts within "
            f"{TOLERANCE:.0%} of the target's standard deviation of it (--kernel auto needs no subjects)"
        )
    return replace(model, readouts=readouts, expansion=found[0]), kernel.linear.duals(found[1])


def _directions(solutions: Sequence["Solution"]) -> Array:
    return np.column_stack([solution.direction for solution in solutions])


def _refuse_weights_of_two(components: Components, directions: Array, units: Array) -> None:
    """The weights are a sum of the subjects' features, in which one wild target can drown the rest."""
    scores = components.train_scores
    parts = components.duals(directions) ** 2 * np.vecdot(scores, scores)[:, None]
    if units.max() + 1 >= _FEWEST_TO_TELL and (share_of_two(parts, units) > _NEARLY_ALL).any():
        raise HoldsSubjectsError(
            "its weights are nearly a copy of one or two people's features, as happens when their targets "
            "lie far from everyone else's"
        )


def without_rare_levels(model: FittedModel, sample: Cohort, n_adjusted_earlier: int = 0) -> FittedModel:
    """Make a model forget each level of a confound that only one or two people had.

    Such a level's effect is those people's own features or target. It becomes a level that was not seen.
    Every other level's predictions stay exact, and the means no longer include it, or subtraction would
    bring it back.

    Parameters
    ----------
    model : FittedModel
    sample : Cohort
        The subjects from whom it learnt the confounds' effects.
    n_adjusted_earlier : int
        If its first adjustment was made by `AdjustConfounds`, how many subjects fitted that.

    Returns
    -------
    FittedModel

    Raises
    ------
    HoldsSubjectsError
        If a confound that it uses has no other levels, or is a number that differs in only one or two people.
    """
    variables = {variable.name: variable for variable in (*sample.confounds, *sample.preserved)}
    n_own = len(model.uses) - (len(model.adjustments[0].uses) if n_adjusted_earlier else 0)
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


def _recoded(old: FittedModel, codings: Mapping[Coding, Coding]) -> FittedModel:
    """The same model in other codings. Each design is a linear function of its new form."""

    def recoded(encoding: Encoding) -> Encoding:
        return Encoding(tuple(codings.get(coding, coding) for coding in encoding.codings))

    def readjusted(regressors: Regressors) -> Regressors:
        kept = regressors.preserved
        kept = kept and replace(kept, encoding=recoded(kept.encoding))
        return replace(regressors, encoding=recoded(regressors.encoding), preserved=kept)

    before = old.covariates
    offsets = before.offsets and recoded(before.offsets)
    after = replace(
        before,
        predictors=before.predictors and recoded(before.predictors),
        offsets=offsets,
        population_mean=np.zeros(sum(coding.width for coding in offsets.codings) if offsets else 0),
    )
    new = replace(old, adjustments=tuple(map(readjusted, old.adjustments)), covariates=after)
    made_up = _made_up_subjects(new.uses)
    own, n_rows = made_up[: len(old.confounds)], len(made_up[0].values)
    readouts, output = old.readouts, old.correction
    if before.predictors:
        new_terms, old_terms = (each.terms(own, n_rows).columns for each in (after, before))
        change = np.linalg.lstsq(new_terms, old_terms, rcond=1e-9)[0]
        readouts = tuple(_with_other_terms(readout, change) for readout in readouts)
    if before.offsets:
        constant, change = _affine_map(after.design(own, n_rows), before.design(own, n_rows))
        intercept = output.intercept - output.slope * (output.offsets @ constant)
        output = replace(output, offsets=output.offsets @ change.T, intercept=intercept)
    feature_map = _recoded_map(old, new, made_up) if old.adjustments else old.feature_map
    return replace(new, feature_map=feature_map, readouts=readouts, correction=output)


def _with_other_terms(readout: Readout, change: Array) -> CompactGP:
    assert isinstance(readout, CompactGP)
    return replace(
        readout,
        term_coefficients=change @ readout.term_coefficients,
        term_covariance=change @ readout.term_covariance @ change.T,
    )


def _recoded_map(old: FittedModel, new: FittedModel, made_up: Sequence[Variable]) -> FeatureMap:
    """Its mean is that of the levels that remain, and takes in the `adjusted_mean`."""
    before, last = old.feature_map, old.adjustments[-1]
    old_design, design = (model.design(made_up, len(made_up[0].values))[0] for model in (old, new))
    assert before is not None
    shares, scales, rest = np.zeros(design.shape[1]), before.site_scales, before.adjusted_mean
    if last.site is not None:
        was, now = (each.encoding.codings[last.site] for each in (last, new.adjustments[-1]))
        shares[: len(now.seen)], scales = now.mean, scales[np.append(np.isin(was.seen, now.seen), True)]
    constant, change = _affine_map(design - shares, old_design)
    effects, n_sites = change @ before.effects, len(scales) - 1
    rest = rest - constant[last.kept_columns] @ before.effects[last.kept_columns]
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
