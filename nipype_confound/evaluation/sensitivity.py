"""How strong a confound that was not measured would have to be to explain a model's predictions.

The signal is the partial correlation of the target and the prediction, given the named confounds. A hidden
confound's strength is two partial R²: with the target, and with the prediction given the target. Each named
confound is a yardstick for both. In the paper's terms, the target is the treatment and the prediction the
outcome.

A corrected model's predictions hide the named confounds, and would not hide another. So the second R² is the
most that a model of the features could have: their `readability`. Without features it is measured in the
predictions if those plainly lean on the confound, and is otherwise taken at its worst.

References
----------
Cinelli and Hazlett (2020), Journal of the Royal Statistical Society, Series B 82, 39-67.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import ndtri, stdtrit

from nipype_confound.data.cohort import Array, Cohort, Variable, members_by_size
from nipype_confound.data.encoding import design_of
from nipype_confound.data.interactions import ConfoundColumns
from nipype_confound.evaluation.intervals import LEVEL
from nipype_confound.evaluation.scorer import FEWEST_UNITS, Scorer
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.predictions import Traits
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.numerics import batches, standardised, stream, sums_by
from nipype_confound.options.table import BASELINE, CORRECTED

N_DRAWS = 1000
READABILITY = ["readable_r2", "readable_r2_error"]
WORST_CASE = "worst case"
MOST_MULTIPLE = 100.0
"""Larger multiples are given as this."""
_PENALTIES = 3.0 ** np.arange(-4, 5)
"""Of a ridge regression, for each standardised feature."""
_CHANCE_OF_TRAINING = 3
"""The factor on the variance where predictions are the yardstick. Of two confounds that are alike, a model
leans more on one by chance, which no resampling of its predictions shows. The other bounds are loose."""
_LEAST_SHARE = 0.01
_LEAST_READABILITY = 0.1
"""Given the target, a confound that the features lack can be read this well through one that they carry."""
_LEAST_PROBABILITY = 1e-4
_SPLINE_DF, _SUBJECTS_FOR_A_SPLINE = 3, 20
_TINY = 1e-9
Share = Array | float


def hidden_strength(
    target_r2: Share, prediction_r2: Share, multiple: Share = 1.0, *, in_features: bool = False
) -> tuple[Array, Array]:
    """Bound the strength of a hidden confound that is some multiple of a named one (the paper's Section 4.4).

    Parameters
    ----------
    target_r2 : float or ndarray
        The named confound's partial R² with the target, given the other confounds.
    prediction_r2 : float or ndarray
        Its partial R² with the prediction, given those and the target.
    multiple : float or ndarray, default: 1
    in_features : bool, default: False
        Whether `prediction_r2` is a `readability`. Its ratio of signal to noise is then what is multiplied.

    Returns
    -------
    target_r2, prediction_r2 : ndarray
        The hidden confound's, given all the named ones. They stop just short of 1.

    Examples
    --------
    >>> np.round(hidden_strength(0.2, 0.1), 3)
    array([0.25 , 0.185])
    """
    with_target = _below_one(multiple * target_r2 / (1 - target_r2))
    if in_features:
        return with_target, _below_one(multiple * prediction_r2 / (1 + (multiple - 1) * prediction_r2))
    # Among subjects with the same target, two independent causes of it are correlated.
    induced = _below_one(with_target * target_r2 / np.maximum(1 - multiple * target_r2, _TINY))
    factor = (np.sqrt(multiple) + np.sqrt(induced)) ** 2 / (1 - induced)
    return with_target, _below_one(factor * prediction_r2 / (1 - _below_one(prediction_r2)))


def share_left(partial_r: Share, target_r2: Share, prediction_r2: Share) -> Array:
    """Return the least share of the prediction's slope on the target that a hidden confound would leave.

    Parameters
    ----------
    partial_r : float or ndarray
        Of the target and the prediction, given the named confounds.
    target_r2, prediction_r2 : float or ndarray
        The hidden confound's strength, as from `hidden_strength`.

    Returns
    -------
    ndarray
        At most 0 where it would explain the whole slope.
    """
    bias = np.sqrt(prediction_r2 * target_r2 / (1 - target_r2))
    return 1 - (bias + _TINY) / np.maximum(_cohen_f(partial_r), _TINY)


def robustness_value(partial_r: Share) -> Array:
    """Return the partial R² with both the target and the prediction that would leave no correlation.

    Examples
    --------
    >>> float(robustness_value(0.5).round(3))
    0.434
    """
    squared = _cohen_f(np.maximum(partial_r, 0)) ** 2
    return (np.sqrt(squared**2 + 4 * squared) - squared) / 2


def explaining_multiple(
    partial_r: Array, target_r2: Array, prediction_r2: Array, *, in_features: bool = False
) -> Array:
    """Find the multiple of a named confound's strength at which a hidden one would leave no correlation.

    Parameters
    ----------
    partial_r : ndarray
        As for `share_left`.
    target_r2, prediction_r2, in_features
        Of the named confound, as for `hidden_strength`.

    Returns
    -------
    ndarray
        From 0 to `MOST_MULTIPLE`.
    """
    low, high = np.zeros(len(partial_r)), np.full(len(partial_r), MOST_MULTIPLE)
    for _ in range(40):
        middle = (low + high) / 2
        strength = hidden_strength(target_r2, prediction_r2, middle, in_features=in_features)
        survives = share_left(partial_r, *strength) > 0
        low, high = np.where(survives, middle, low), np.where(survives, high, middle)
    return high.round(8)


def _below_one(share: Share) -> Array:
    return np.clip(share, 0, 1 - _TINY)


def _cohen_f(r: Share) -> Array:
    return r / np.sqrt(1 - _below_one(r**2))


def readability(cohort: Cohort, features: Array) -> pd.DataFrame:
    """Measure how well the features tell each confound, among subjects with the same target.

    What is told is the confound's own effect on the target, so that any number of levels make one quantity.
    A hidden confound that acted on the same features would blur the reading, so what the features say of the
    target is held fixed too.

    Parameters
    ----------
    cohort : Cohort
    features : ndarray of shape (subjects, features)

    Returns
    -------
    DataFrame
        For each confound, the held-out ``readable_r2`` and its standard error, ``readable_r2_error``.
    """
    regressions, features = _Regressions(cohort, cohort.units, []), standardised(features.T).T
    target = np.column_stack([np.ones(len(cohort)), cohort.target.columns(cohort.target.values)])
    left, givens, effects = regressions.full.variables[0], [], []
    for confound in cohort.confounds:
        others = [design_of([each]) for each in cohort.confounds if each is not confound]
        givens.append(np.hstack([target, *others]))
        effects.append(_beside(givens[-1], regressions.without(confound).variables[0] - left))
    (signal,) = _held_out(features, regressions.design(cohort.confounds), [left], cohort.units)
    readings, rows = _held_out(features, target, effects, cohort.units), []
    for given, effect, reading in zip(givens, effects, readings, strict=True):
        before, after = (
            np.bincount(cohort.units, (_beside(np.hstack(columns), reading) ** 2).sum(axis=1)) + _TINY
            for columns in ([given, signal], [given, signal, effect])
        )
        share = after.sum() / before.sum()
        rows.append((1 - share, np.linalg.norm(after - share * before) / before.sum()))
    return pd.DataFrame(rows, columns=READABILITY)


def _held_out(features: Array, fixed: Array, outcomes: Sequence[Array], units: Array) -> list[Array]:
    """What the features add to the `fixed` columns' prediction of each outcome, with each unit left out.

    Each outcome gets the ridge penalty that suits it best. An infinite one makes its predictions 0.
    """
    known, told = orth(fixed, rcond=1e-9), np.hstack(outcomes)
    components = Components.from_features(_beside(known, features), features[:0])
    basis, sizes, errors = np.hstack([known, components.basis]), components.eigenvalues, []
    for penalty in (np.inf, *(_PENALTIES * features.shape[1])):
        shrunk = basis * np.r_[np.ones(known.shape[1]), sizes / (sizes + penalty)]
        left = told - shrunk @ (basis.T @ told)
        for members in members_by_size(units):
            unfollowed = (1 + 1e-6) * np.eye(members.shape[1]) - shrunk[members] @ basis[members].mT
            left[members] = np.linalg.solve(unfollowed, left[members])
        errors.append(left)
    by_outcome = np.split(np.array(errors), len(outcomes), axis=2)
    return [each[0] - each[(each**2).sum(axis=(1, 2)).argmin()] for each in by_outcome]


def sensitivity_table(
    tables: Mapping[str, pd.DataFrame], name: str, traits: Traits, scorer: Scorer, seed: int
) -> pd.DataFrame:
    """Measure a model's signal against each named confound as the yardstick for a hidden one.

    A confound's tie to the target is measured in the whole cohort, since a design may have balanced the test
    subjects for the named confounds, and not for a hidden one.

    Parameters
    ----------
    tables : mapping of str to DataFrame
        ``predictions`` and, if there is one, the ``audit``.
    name : str
        The model that is judged.
    traits : mapping of str to ModelTraits
    scorer : Scorer
    seed : int

    Returns
    -------
    DataFrame
        A row for each confound, the strongest first, with 90% intervals. There are none if the subjects are
        too few, or the confounds leave nothing of the target or the predictions.
    """
    cohort, tested = scorer.cohort, np.unique(scorer.rows)
    audit = tables.get("audit", pd.DataFrame()).reindex(columns=["variable", *READABILITY]).dropna()
    readable = {variable: pair for variable, *pair in audit.itertuples(index=False)}
    uncorrected = None if readable else _uncorrected(name, traits)
    scores = [_scores(tables["predictions"], each, scorer) for each in filter(None, [name, uncorrected])]
    everyone = np.arange(len(cohort)) if cohort.trainable is None else np.flatnonzero(cohort.trainable)
    in_test = in_cohort = _Regressions(cohort.take(tested), cohort.units[tested], scores)
    if scorer.sampling.n_units < FEWEST_UNITS or not in_test.has_room:
        return pd.DataFrame()
    if len(everyone) > len(tested):
        in_cohort = _Regressions(cohort.take(everyone), cohort.units[everyone], [])

    bootstrap = _Bootstrap(scorer, seed, _CHANCE_OF_TRAINING if uncorrected else 1)
    partial_r, yardsticks = bootstrap.correlation(in_test.full), []
    for confound in (each for each in cohort.confounds if np.ptp(each.values)):
        yardstick = _Yardstick(confound, bootstrap.share(in_cohort.without(confound), in_cohort.full))
        if confound.name in readable:
            shown = bootstrap.normal(*readable[confound.name])
            shows = _is_clear(shown - _LEAST_READABILITY)
            yardstick = replace(yardstick, shown=shown, measured_in="features", shows=shows)
        elif uncorrected and not (scorer.plan.folds_are_sites and confound is cohort.site):
            reduced, full = in_test.without(confound), in_test.full
            shown = bootstrap.share(reduced.given_the_target(), full.given_the_target())
            if _is_clear(shown) and reduced.slope > full.slope:  # or else it may have been corrected for
                yardstick = replace(yardstick, shown=shown, measured_in="predictions")
        yardsticks.append(yardstick)
    if not any(each.is_usable for each in yardsticks):
        yardsticks = [_Yardstick(each.confound, each.with_target, shows=False) for each in yardsticks]
    signal = _summary("partial_r", partial_r) | _summary("robustness", robustness_value(partial_r))
    rows = [{"strategy": name, **each.row(partial_r), **signal} for each in yardsticks]
    return pd.DataFrame(sorted(rows, key=lambda row: row["multiple"]))


def _uncorrected(name: str, traits: Traits) -> str | None:
    """The model itself, or the one that it corrects; None if it is known to have dealt with the confounds."""
    if name.removesuffix(CORRECTED) in traits:
        name = name.removesuffix(CORRECTED)
    is_unknown = not traits[name].fitted_here and name not in STRATEGIES
    return name if (name == BASELINE or is_unknown) and not traits[name].sees_confounds else None


def _scores(predictions: pd.DataFrame, name: str, scorer: Scorer) -> Array:
    """Each scored subject's mean prediction. Probabilities become log odds, to which causes add."""
    target = scorer.cohort.target
    is_own = (predictions["strategy"] == name) & (predictions["condition"] == scorer.splits[0].condition)
    scores = target.predictions_in(predictions[is_own]).reshape(is_own.sum(), -1).astype(float)
    if target.gives_probabilities:
        every = scores if target.output_levels else np.hstack([1 - scores, scores])
        logs = np.log(np.maximum(every, _LEAST_PROBABILITY))
        scores = (logs - logs.mean(axis=1, keepdims=True))[:, -scores.shape[1] :]
    position = np.unique(scorer.rows, return_inverse=True)[1]
    return (sums_by(position, scores[scorer.is_scored].T) / np.bincount(position)).T


def _beside(columns: Array, values: Array) -> Array:
    basis = orth(columns, rcond=1e-9)
    return values - basis @ (basis.T @ values)


@dataclass(frozen=True, eq=False)
class _Residuals:
    """What a regression leaves of some variables, each of shape (subjects, outputs).

    They are the target, then any predictions, of which the last are the uncorrected ones. The outputs of
    several classes are pooled, as further rows of one regression.
    """

    variables: Sequence[Array]
    freedom: int
    units: Array

    def products(self, first: int, second: int) -> Array:
        return (self.variables[first] * self.variables[second]).sum(axis=1)

    @property
    def slope(self) -> float:
        return self.products(0, -1).sum() / self.products(0, 0).sum()

    def given_the_target(self) -> "_Residuals":
        return _Residuals([self.variables[-1] - self.slope * self.variables[0]], self.freedom - 1, self.units)


class _Regressions:
    """The target and some predictions, regressed on all the confounds or on all but one."""

    def __init__(self, subjects: Cohort, units: Array, scores: Sequence[Array]) -> None:
        self._subjects, self._units = subjects, units
        variables = [subjects.target.columns(subjects.target.values), *scores]
        self._variables = [(each - each.mean(axis=0)) / (each.std() or 1) for each in variables]
        self.full = self._on(subjects.confounds)
        self.has_room = self.full.freedom >= FEWEST_UNITS and all(
            each.var() > _TINY for each in self.full.variables
        )

    def without(self, confound: Variable) -> _Residuals:
        return self._on([each for each in self._subjects.confounds if each.name != confound.name])

    def design(self, confounds: Sequence[Variable]) -> Array:
        if not confounds:
            return np.ones((len(self._subjects), 1))
        is_large = len(self._subjects) >= _SUBJECTS_FOR_A_SPLINE * len(self._subjects.confounds)
        return ConfoundColumns(confounds, self._variables[0], _SPLINE_DF if is_large else 1, LEVEL).design

    def _on(self, confounds: Sequence[Variable]) -> _Residuals:
        basis = orth(self.design(confounds), rcond=1e-9)
        left = _beside(basis, np.hstack(self._variables))
        return _Residuals(np.hsplit(left, len(self._variables)), len(basis) - basis.shape[1], self._units)


class _Bootstrap:
    """A Bayesian bootstrap of the units. Each method returns the estimate, followed by its draws.

    A sum of squares is least at the fitted coefficients, so the regressions need no refitting. The draws are
    spread for Student's t, and by a `factor` on their variance.
    """

    def __init__(self, scorer: Scorer, seed: int, factor: float) -> None:
        self._n_units, self._seed = scorer.cohort.units.max() + 1, seed
        self._spread = stdtrit(scorer.sampling.n_units - 1, LEVEL) / ndtri(LEVEL) * np.sqrt(factor)

    def normal(self, share: float, error: float) -> Array:
        deviates = stream(self._seed, "sensitivity", "readability").standard_normal(N_DRAWS)
        return _below_one(share + self._spread * error * np.r_[0, deviates])

    def correlation(self, left: _Residuals) -> Array:
        both, target, predicted = self._sums(
            left, [left.products(*pair) for pair in ((0, 1), (0, 0), (1, 1))]
        )
        fisher = np.arctanh(both / np.sqrt(target * predicted) * (1 - _TINY))
        stretch = self._spread * np.sqrt(len(left.units) / left.freedom)
        return np.tanh(fisher[0] + stretch * (fisher - fisher[0]))

    def share(self, reduced: _Residuals, full: _Residuals) -> Array:
        """The partial R² of the first variable, less what chance would give. Its root is nearly normal."""
        before, after = self._sums(full, [reduced.products(0, 0), full.products(0, 0)])
        shares = 1 - after / before
        root = np.sqrt(max(shares[0], _TINY))
        roots = np.clip(root + self._spread * (shares - shares[0]) / (2 * root), 0, 1)
        return _below_one(1 - (1 - roots**2) * reduced.freedom / full.freedom)

    def _sums(self, left: _Residuals, products: Sequence[Array]) -> Array:
        by_unit = np.column_stack([np.bincount(left.units, each, self._n_units) for each in products])
        rng, sums = stream(self._seed, "sensitivity"), [by_unit.sum(axis=0)]
        for batch in batches(N_DRAWS, self._n_units):
            sums.append(rng.standard_exponential((batch.stop - batch.start, self._n_units)) @ by_unit)
        return np.vstack(sums).T


@dataclass(frozen=True, eq=False)
class _Yardstick:
    """A named confound's two partial R², each with its draws. By default the second is at its worst."""

    confound: Variable
    with_target: Array
    shown: Array = field(default_factory=lambda: np.ones(1))
    measured_in: str | None = None
    shows: bool = True
    """Whether it shows in the features, or might."""

    @property
    def is_usable(self) -> bool:
        return self.shows and _is_clear(self.with_target)

    def row(self, partial_r: Array) -> dict[str, Any]:
        in_features = self.measured_in == "features"
        multiples = explaining_multiple(partial_r, self.with_target, self.shown, in_features=in_features)
        multiple, low, high = _summary("multiple", multiples).values()
        return {
            "confound": self.confound.name,
            "multiple": multiple,
            "low": low,
            "high": high,
            "target_r2": self.with_target[0],
            "prediction_r2": self.shown[0],
            "measured_in": self.measured_in or WORST_CASE,
            "too_weak": "no" if self.is_usable else "features" if _is_clear(self.with_target) else "target",
        }


def _summary(name: str, values: Array) -> dict[str, float]:
    low, high = np.quantile(values[1:], [LEVEL, 1 - LEVEL])
    return {name: values[0], f"{name}_low": min(low, values[0]), f"{name}_high": max(high, values[0])}


def _is_clear(shares: Array) -> bool:
    return bool(shares[0] >= _LEAST_SHARE and np.quantile(shares[1:], LEVEL) > 0)
