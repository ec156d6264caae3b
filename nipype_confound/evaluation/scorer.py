"""Scores over all the splits of a condition: true, permuted and resampled; and the baselines' scores.

Nothing here asks who made the predictions: subjects, folds and values are enough.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cohort, Variable, by_appearance
from nipype_confound.data.encoding import Coding, binned
from nipype_confound.data.splits import Plan, Split, assign_folds
from nipype_confound.evaluation import intervals
from nipype_confound.evaluation.intervals import Estimate, Sampling
from nipype_confound.evaluation.metrics import AUC, METRICS, Folds, Key, Scores, Scoring, Support, TestSet
from nipype_confound.numerics import batches, mean_of_defined, ratio, stream
from nipype_confound.options.table import EvaluationOptions

N_DRAWS = 400
_N_FOLDS = 10
FEWEST_UNITS = 10
"""With fewer independent test units than this, or fewer in a class, no verdict rests on an interval."""
WHOLE_SUPPORT, _LEAST_SUPPORT = 0.9, 0.7
"""Below the first share of the population, its score comes with a proviso; below the second, none is
extrapolated."""

Baselines = dict[str | None, dict[Key, Estimate]]
"""The scores by the confound's name; None stands for the mean."""


class Scorer:
    """Score predictions that are laid end to end, in the order of a condition's splits.

    Each method that takes ``strata`` leaves out the scores by stratum if that is false.

    Parameters
    ----------
    cohort : Cohort
    plan : Plan
    condition : str
        One of the plan's: "observed", or in a bias experiment "biased" or "unbiased".
    options : EvaluationOptions, optional
    with_calibration : bool, default: False
        Measure a continuous target's calibration too.
    priors : ndarray of shape (splits, outputs), optional
        The shares of the classes that each split's model assumes, which are its default thresholds.
        By default, those of its training set.

    Attributes
    ----------
    rows : ndarray of int
        The cohort's row for each prediction that is scored. Where only some may train, it holds only them.
    is_scored : ndarray of bool, or slice
        Picks those from all the condition's predictions.
    """

    def __init__(
        self,
        cohort: Cohort,
        plan: Plan,
        condition: str,
        options: EvaluationOptions | None = None,
        *,
        with_calibration: bool = False,
        priors: Array | None = None,
    ) -> None:
        self.cohort, self.plan, self.options = cohort, plan, options or EvaluationOptions()
        self.splits, self.is_scored = plan.scored.conditions[condition], plan.is_scored(condition)
        self.rows, self._parts = plan.scored.tested(condition), plan.scored.places(condition)
        self._condition, self._with_calibration = condition, with_calibration
        self._folds = np.repeat(np.arange(len(self.splits)), [len(split.test) for split in self.splits])
        self._strata = [binned(confound, self.options.bins) for confound in cohort.confounds]
        target = cohort.target.values
        self._median = float(np.median(target[np.unique(self.rows)]))
        if priors is None:
            priors = np.array(
                [cohort.target.take(s.train if len(s.train) else s.test).prior() for s in self.splits]
            )
        self._cuts = np.broadcast_to(self.options.cut(priors), priors.shape)

    @cached_property
    def test_sets(self) -> list[tuple[slice, TestSet]]:
        """The sets whose scores are averaged, with their places among the predictions."""
        return [(part, self._test_set(part)) for part in self.plan.scored.scoring_sets(self._condition)]

    @cached_property
    def sampling(self) -> Sampling:
        """What would vary between studies of this design, from which the intervals follow."""
        tested, plan = np.unique(self.rows), self.plan
        n_units = self.cohort.target.take(tested).limiting_units(self.cohort.units[tested])
        if not plan.pooled:
            return Sampling(n_units, test_sets=by_appearance(np.array([s.test[:1] for s in self.splits])))
        n_sites = len(self.splits) if plan.folds_are_sites else 0
        return Sampling(n_units, plan.shares_training, n_sites, n_repeats=plan.n_repeats)

    @cached_property
    def support(self) -> Support:
        """How much of the population the test subjects can speak for."""
        each = [scoring.support() for _, scoring in self._scorings]
        return Support(float(np.mean([one.share for one in each])), each[0].leaves_out_the_rest)

    @cached_property
    def overlaps_too_little(self) -> bool:
        """Whether too much of the population is unlike the test subjects for it to be given any score."""
        share = self.support.share
        if self.support.leaves_out_the_rest:
            return share < _LEAST_SUPPORT and self.sampling.n_units * share < FEWEST_UNITS
        return share < _LEAST_SUPPORT

    def estimates(self, predicted: Array, *, strata: bool = True) -> Scores:
        """Return each score of the true targets, as an array of one value."""
        return self._averaged(None, predicted[None], np.ones((1, len(self.rows))), strata)

    def by_split(self, predicted: Array, *, strata: bool = True) -> list[Scores]:
        """Return the `estimates` of each split alone."""
        ones = np.ones((1, len(self.rows)))
        return [self._score(*one, None, predicted[None], ones, strata) for one in self._split_scorings]

    def by_repeat(self, predicted: Array) -> list[Scores]:
        """Return the overall `estimates` of each repeat of a cross-validation."""
        ones = np.ones((1, len(self.rows)))
        return [self._score(*one, None, predicted[None], ones, False) for one in self._scorings]

    def nulls(self, sources: Array, predicted: Array, *, strata: bool = True) -> Scores:
        """Return each score under each permutation. The arrays are those of a `Null`."""
        ones = np.ones((1, len(self.rows)))
        return self._in_batches(
            len(sources), 12, lambda batch: self._averaged(sources[batch], predicted[batch], ones, strata)
        )

    def confusion(self, predicted: Array) -> pd.DataFrame:
        """Count the subjects by observed and called class, over all the splits; repeats are averaged."""
        counts = np.sum([scoring.confusion(predicted[part]) for part, scoring in self._scorings], axis=0)
        if self.plan.n_repeats > 1:
            counts = counts / self.plan.n_repeats
        observed, called = np.array(self.cohort.target.levels, object)[
            np.indices(counts.shape).reshape(2, -1)
        ]
        shares = ratio(counts, counts.sum(axis=1, keepdims=True))
        return pd.DataFrame(
            {"observed": observed, "predicted": called, "n": counts.ravel(), "share": shares.ravel()}
        )

    def draws(self, predicted: Array, seed: int, *, strata: bool = True) -> Scores:
        """Return each score under a Bayesian bootstrap of the units. Models with one seed pair up."""
        units, rng = self.cohort.units, stream(seed, "bootstrap")
        of_sites = stream(seed, "bootstrap", "sites").standard_exponential((N_DRAWS, self.sampling.n_sites))

        def score(batch: slice) -> Scores:
            weights = rng.standard_exponential((batch.stop - batch.start, units.max() + 1))[
                :, units[self.rows]
            ]
            if of_sites.size:
                by_site = np.arange(N_DRAWS)[batch] >= N_DRAWS // 2
                weights[by_site] = of_sites[batch][by_site][:, self._folds]
            return self._averaged(None, predicted[None], weights, strata)

        return self._in_batches(N_DRAWS, 2, score)

    def resampled(self, predicted: Array, seed: int, *, strata: bool = True) -> dict[Key, Estimate]:
        """Return each defined score, with what its interval is made from."""
        draws = self.draws(predicted, seed, strata=strata)
        splits = [] if self.plan.pooled else self.by_split(predicted, strata=strata)
        return {
            key: Estimate(value, draws[key], np.array([part.get(key, [np.nan])[0] for part in splits]))
            for key, (value,) in self.estimates(predicted, strata=strata).items()
            if not np.isnan(value)
        }

    def interval(self, key: Key, estimate: Estimate, n_units: int | None = None) -> tuple[float, float]:
        """Return a score's 95% interval. `n_units` is for one that rests on only some of the test units."""
        shape = METRICS[key.metric].shape
        if shape is None:
            return np.nan, np.nan
        n_units = self._stratum_units.get(key[1:3], self.sampling.n_units) if n_units is None else n_units
        if shape is intervals.share and min(estimate.value, 1 - estimate.value) < 1e-12:
            return intervals.all_or_none(estimate.value, n_units)
        uncertain, folds = self.sampling.uncertain(estimate, n_units), self.test_sets[0][1].folds
        if key == Key(AUC.name) and folds.stay_apart:
            # A bootstrap counts the noise of single pairs three times over, which tells in small folds.
            # Each repeat brings other pairs.
            size = self.plan.n_repeats * len(folds.codes) / (folds.codes.max() + 1)
            uncertain = replace(uncertain, error=uncertain.error * (size / (size + 2)) ** 0.5)
        return uncertain.interval(shape)

    @cached_property
    def _stratum_units(self) -> dict[tuple[str | None, ...], int]:
        tested, units = np.unique(self.rows), self.cohort.units
        counts: dict[tuple[str | None, ...], int] = {}
        for confound in self._strata:
            for code, level in enumerate(confound.levels):
                rows = tested[confound.codes[tested] == code]
                counts[confound.name, level] = self.cohort.target.take(rows).limiting_units(units[rows])
        return counts

    @cached_property
    def _scorings(self) -> list[tuple[slice, Scoring]]:
        return [(part, self.cohort.target.scoring(test)) for part, test in self.test_sets]

    @cached_property
    def _split_scorings(self) -> list[tuple[slice, Scoring]]:
        if len(self._scorings) == len(self._parts):
            return self._scorings
        return [(part, self.cohort.target.scoring(self._test_set(part))) for part in self._parts]

    def _test_set(self, part: slice) -> TestSet:
        rows, folds = self.rows[part], self._folds[part]
        strata = tuple(confound.take(rows) for confound in self._strata)
        models = Folds(folds - folds[0], self.cohort.target.values[rows], self.plan.folds_are_sites)
        return TestSet(
            self.cohort, rows, models, strata, self._median, self._cuts[folds], self._with_calibration
        )

    def _in_batches(self, n_rows: int, width: int, score: Callable[[slice], Scores]) -> Scores:
        largest = max(len(test.rows) for _, test in self.test_sets)
        n_columns = sum(len(confound.levels) for confound in self._strata)
        parts = [score(batch) for batch in batches(n_rows, largest * width + 4 * n_columns**2, 2**23)]
        return {key: np.concatenate(values) for key, values in _collect(parts).items()}

    def _averaged(self, sources: Array | None, predicted: Array, weights: Array, strata: bool) -> Scores:
        parts = [self._score(*one, sources, predicted, weights, strata) for one in self._scorings]
        if len(parts) == 1:
            return parts[0]
        return {key: mean_of_defined(np.array(values)) for key, values in _collect(parts).items()}

    def _score(
        self,
        part: slice,
        scoring: Scoring,
        sources: Array | None,
        predicted: Array,
        weights: Array,
        strata: bool,
    ) -> Scores:
        """Without `sources`, against the true targets."""
        rows = (self.rows[None] if sources is None else sources)[:, part]
        predicted, weights = predicted[:, part], weights[:, part]
        scores = scoring.overall(rows, predicted, weights)
        if self.overlaps_too_little:
            scores = {key: values for key, values in scores.items() if not METRICS[key.metric].as_sampled}
        return scores | (scoring.by_stratum(rows, predicted, weights) if strata else {})


class ClassScorer(Scorer):
    """A `Scorer` of each of several classes against the rest, and of each pair, with the same draws."""

    def table(self, predicted: Array, seed: int) -> pd.DataFrame:
        """Tabulate the AUCs of the true targets.

        Parameters
        ----------
        predicted : ndarray of shape (subjects, classes)
        seed : int

        Returns
        -------
        DataFrame
            ``versus`` is empty for a class against the rest. ``n`` counts the class, or the pair.
        """
        subjects, rows = self.cohort.take(np.unique(self.rows)), []
        members = {level: subjects.target.codes == code for code, level in enumerate(subjects.target.levels)}
        for (metric, _, level, versus), estimate in self.resampled(predicted, seed).items():
            own = members[str(level)]
            other = ~own if versus is None else members[versus]
            n_units = min(len(np.unique(subjects.units[side])) for side in (own, other))
            n = own.sum() + (0 if versus is None else other.sum())
            rows.append(
                (metric, level, versus, n, estimate.value, *self.interval(Key(metric), estimate, n_units))
            )
        return pd.DataFrame(rows, columns=["metric", "level", "versus", "n", "value", "low", "high"])

    def _score(
        self,
        part: slice,
        scoring: Scoring,
        sources: Array | None,
        predicted: Array,
        weights: Array,
        strata: bool,
    ) -> Scores:
        scores = scoring.by_class(predicted[:, part], weights[:, part])
        if self.overlaps_too_little:
            return {key: values for key, values in scores.items() if not METRICS[key.metric].as_sampled}
        return scores


def _collect(parts: Iterable[Scores]) -> Mapping[Key, Sequence[Array]]:
    collected = defaultdict(list)
    for part in parts:
        for key, values in part.items():
            collected[key].append(values)
    return collected


def baseline_predictions(scorer: Scorer, confound: Variable | None) -> Array:
    """Predict from one confound by a regression in each training set; with None, by the training mean.

    A model from elsewhere has no training set here, and the test subjects stand in.
    """
    return np.concatenate(
        [
            _regressed(scorer.cohort, confound, split.train if len(split.train) else split.test, split.test)
            for split in scorer.splits
        ]
    )


def _cross_validated(scorer: Scorer) -> Scorer:
    """The scorer of folds among the test subjects, for regressions beside a model from elsewhere."""
    subjects, folds = scorer.cohort.take(scorer.rows), np.full(len(scorer.cohort), -1)
    if any(len(split.train) for split in scorer.splits) or not scorer.plan.pooled or not subjects.units.max():
        return scorer
    drawn = assign_folds(subjects, _N_FOLDS, stream(0, "baselines"), by_target=False, in_pairs=True)
    folds[scorer.rows] = drawn
    splits = tuple(Split.of((folds >= 0) & (folds != fold), folds == fold, fold) for fold in np.unique(drawn))
    plan = Plan("cross-validation", splits, pooled=True, drawn_by_target=False)
    return Scorer(scorer.cohort, plan, "observed", scorer.options)


def _regressed(cohort: Cohort, confound: Variable | None, train: Array, test: Array) -> Array:
    designs = [np.empty((len(rows), 0)) for rows in (train, test)]
    if confound is not None:
        coding = Coding.fit(confound.take(train), 3 if len(train) >= 50 else 1)
        designs = [coding.standardised(confound.take(rows)) for rows in (train, test)]
    return cohort.target.take(train).regressed(*designs)


def score_baselines(scorer: Scorer, seed: int, of_all: dict[Key, Estimate] | None = None) -> Baselines:
    """Score the prediction of the training mean, and a regression on each confound alone.

    Parameters
    ----------
    scorer : Scorer
    seed : int
    of_all : dict, optional
        The scores of a model of all the confounds. With only one confound, that is its baseline.

    Returns
    -------
    dict
        The scores by the confound's name; None stands for the mean.
    """
    scores: Baselines = {None: scorer.resampled(baseline_predictions(scorer, None), seed, strata=False)}
    confounds, folded = scorer.cohort.confounds, _cross_validated(scorer)
    if of_all and len(confounds) == 1:
        return scores | {confounds[0].name: of_all}
    for confound in confounds:
        scores[confound.name] = folded.resampled(baseline_predictions(folded, confound), seed, strata=False)
    return scores


def baseline_table(scorer: Scorer, baselines: Baselines) -> pd.DataFrame:
    """Return the baselines' scores, with intervals, as the table ``baselines``."""
    rows = [
        (
            "mean" if name is None else "confound",
            name,
            key.metric,
            estimate.value,
            *scorer.interval(key, estimate),
        )
        for name, scores in baselines.items()
        for key, estimate in scores.items()
    ]
    return pd.DataFrame(rows, columns=["baseline", "confound", "metric", "value", "low", "high"])
