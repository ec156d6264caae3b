"""Designs: each is a function from the cohort to a plan of splits."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nipype_confound.errors import InputError
from nipype_confound.messages import gap, notes, refusals
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.balance import correlation
from nipype_confound.methods.sample.cohort import Array, Cohort, by_appearance
from nipype_confound.methods.sample.sampling import (
    BiasedSampler,
    assign_folds,
    bias_direction,
    unrelated_subset,
)
from nipype_confound.methods.sample.splits import TEST, TRAIN, UNUSED, Plan, Split
from nipype_confound.options.analysis import DesignOptions

_FEWEST_TRAINING = 4
_FEWEST_UNRELATED = 10


def make_plan(cohort: Cohort, options: DesignOptions | None = None, seed: int = 0) -> Plan:
    """Split a cohort into training and test sets, refusing a design that it cannot support.

    Parameters
    ----------
    cohort : Cohort
    options : DesignOptions, default: ten-fold cross-validation
    seed : int

    Returns
    -------
    Plan
    """
    options = options or DesignOptions()
    design = options.design or ("cross-validation" if cohort.in_training is None else "holdout")
    if not cohort.confounds:
        raise refusals.no_confound()
    if cohort.in_training is not None and design != "holdout":
        raise refusals.split_column_outside_holdout(design)
    if options.train_size and (
        cohort.in_training is not None or design not in ("holdout", "bias-experiment")
    ):
        raise refusals.idle_train_size()
    if cohort.trainable is not None and design == "bias-experiment":
        raise gap.in_a_bias_experiment("--train-on")
    plan = DESIGNS[design](cohort, options, seed)
    if cohort.trainable is not None:
        plan = _trained_on(plan, cohort.trainable, cohort.units)
    if options.decorrelate_test:
        plan = _decorrelated(plan, cohort, seed)
    for split in plan.splits:
        _check(split, cohort)
    if plan.trainable is not None and sum(len(split.test) for split in plan.scored.splits) < 2:
        raise InputError(
            "The test set has fewer than two subjects of the kind that --train-on selects, so the model's "
            "own error cannot be measured. Put some of them in the test set, or use cross-validation."
        )
    return plan


def cross_validation(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Folds stratified by the confounds' levels, and by class. A score is not used, so shuffles are free."""
    n_units = cohort.units.max() + 1
    if n_units < options.folds:
        raise refusals.too_many_folds(options.folds, n_units)
    by_class = cohort.target.is_categorical
    folds = assign_folds(cohort, options.folds, stream(seed, "folds"), by_target=by_class)
    splits = tuple(Split.of(folds != fold, folds == fold, fold) for fold in range(options.folds))
    return Plan("cross-validation", splits, pooled=True, drawn_by_target=by_class)


def leave_one_site_out(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Each site is tested in turn. Relatives of its subjects at other sites do not train."""
    if cohort.site is None:
        raise refusals.no_site("leave-one-site-out")
    sites, units = by_appearance(cohort.site.codes), cohort.units
    splits = tuple(
        Split.of(~np.isin(units, units[sites == site]), sites == site, site)
        for site in range(sites.max() + 1)
    )
    for split in splits:
        _refuse_few_unrelated(cohort, split, "leave-one-site-out")
    note = notes.ModelForEachSite(cohort.site.name)
    return Plan("leave-one-site-out", splits, pooled=True, drawn_by_target=False, notes=(note,))


def holdout(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """The user's own split, which may have been drawn by the target, or a random one.

    Those who turn out to be a test subject's rescan or relative do not train.
    """
    train, units = cohort.in_training, cohort.units
    if train is None:
        sizes = np.bincount(units, cohort.trainable)
        size = options.train_size or round(0.75 * sizes.sum())
        order = stream(seed, "holdout").permutation(units.max() + 1)
        train = np.isin(units, order[np.cumsum(sizes[order]) <= size])
    is_related = train & np.isin(units, units[~train])
    split = Split.of(train & ~is_related, ~train)
    _refuse_few_unrelated(cohort, split, "--split-column")
    said = (notes.RelativesUntrained(tuple(cohort.subjects[is_related])),) if is_related.any() else ()
    return Plan("holdout", (split,), pooled=True, drawn_by_target=cohort.in_training is not None, notes=said)


def bias_experiment(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Rao 4.3: biased and unbiased samples from one half of a population, tested on the other half."""
    members = np.flatnonzero(unrelated_subset(cohort, stream(seed, "population")))
    population = cohort.take(members)
    halves = np.full(len(cohort), -1)
    halves[members] = assign_folds(population, 2, stream(seed, "halves"), by_target=True)
    smaller = min((halves == 0).sum(), (halves == 1).sum())
    size = options.train_size or smaller // 2
    if not _FEWEST_TRAINING <= size < smaller:
        raise refusals.train_size_unfit(size, _FEWEST_TRAINING, smaller, len(members), len(cohort))
    direction = np.zeros(len(cohort))
    direction[members] = bias_direction(population)

    splits: list[Split] = []
    achieved: dict[str, Any] = {}
    for condition, bias in (("biased", options.bias), ("unbiased", 0.0)):
        for half in (0, 1):
            pool = np.flatnonzero(halves == half)
            sampler = BiasedSampler(cohort.take(pool), direction[pool], size, bias)
            for number in range(half * options.samples, (half + 1) * options.samples):
                chosen = pool[sampler.draw(stream(seed, condition, number))]
                splits.append(
                    Split.of(np.isin(np.arange(len(cohort)), chosen), halves == 1 - half, number, condition)
                )
        drawn = [split.train for split in splits if split.condition == condition]
        achieved[condition] = np.mean(
            [correlation(cohort.target.values[rows], direction[rows]) for rows in drawn]
        )

    note = notes.BiasAchieved(len(members), len(cohort), size, options.bias, **achieved)
    return Plan("bias-experiment", tuple(splits), pooled=False, drawn_by_target=True, notes=(note,))


DESIGNS: dict[str, Callable[[Cohort, DesignOptions, int], Plan]] = {
    "cross-validation": cross_validation,
    "holdout": holdout,
    "bias-experiment": bias_experiment,
    "leave-one-site-out": leave_one_site_out,
}


def _trained_on(plan: Plan, trainable: Array, units: Array) -> Plan:
    """The others leave the training sets. A single split tests them instead, unless a relative trains."""
    if (n_units := len(np.unique(units[trainable]))) <= _FEWEST_TRAINING:
        raise gap.too_few_trainable(n_units, _FEWEST_TRAINING + 1)
    splits = []
    for split in plan.splits:
        train = (split.roles == TRAIN) & trainable
        test = ~np.isin(units, units[train]) if len(plan.splits) == 1 else split.roles == TEST
        splits.append(Split.of(train, test, split.number, split.condition))
    is_predicted = np.any([split.roles == TEST for split in splits], axis=0)
    note = gap.TrainedOnSome(
        *(int(rows.sum()) for rows in (trainable, ~trainable, ~trainable & ~is_predicted))
    )
    return replace(plan, splits=tuple(splits), notes=(*plan.notes, note), trainable=trainable)


def _decorrelated(plan: Plan, cohort: Cohort, seed: int) -> Plan:
    tested = np.unique(np.concatenate([split.test for split in plan.splits]))
    kept = np.zeros(len(cohort), bool)
    if tested.size:
        kept[tested] = unrelated_subset(cohort.take(tested), stream(seed, "decorrelate"))
    if kept.sum() < _FEWEST_UNRELATED or np.ptp(cohort.target.values[kept]) == 0:
        raise refusals.no_unrelated_subset(cohort.target.name, len(tested))
    splits = [
        Split.of(s.roles == TRAIN, (s.roles == TEST) & kept, s.number, s.condition) for s in plan.splits
    ]
    note = notes.TestsThinned(int(kept.sum()), len(tested))
    splits = [split for split in splits if split.test.size]
    return replace(plan, splits=tuple(splits), drawn_by_target=True, notes=(*plan.notes, note))


def _refuse_few_unrelated(cohort: Cohort, split: Split, design: str) -> None:
    related = cohort.subjects[split.roles == UNUSED]
    if len(related) and len(split.train) < max(_FEWEST_TRAINING, len(related) / 4):
        raise refusals.divided_groups(design, related, len(split.train))


def _check(split: Split, cohort: Cohort) -> None:
    if len(split.train) < _FEWEST_TRAINING or not len(split.test):
        raise refusals.split_too_small(split.number, len(split.train), len(split.test), _FEWEST_TRAINING)
    if np.ptp(cohort.target.values[split.train]) == 0:
        raise refusals.constant_in_training(cohort.target.name, split.number)
