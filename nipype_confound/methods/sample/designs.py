"""Designs: each is a function from the cohort to a plan of splits."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.balance import correlation
from nipype_confound.methods.sample.cohort import Cohort, by_appearance
from nipype_confound.methods.sample.sampling import (
    BiasedSampler,
    assign_folds,
    bias_direction,
    unrelated_subset,
)
from nipype_confound.methods.sample.splits import TEST, TRAIN, Plan, Split
from nipype_confound.options.analysis import DesignOptions

_FEWEST_TRAINING = 4
_FEWEST_UNRELATED = 10


def make_plan(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Split the cohort, refusing a design that it cannot support."""
    design = options.design or ("cross-validation" if cohort.in_training is None else "holdout")
    if not cohort.confounds:
        raise InputError("No confound varies among the subjects. Name at least one with --confounds.")
    if cohort.in_training is not None and design != "holdout":
        raise InputError(f"--split-column belongs to --design holdout, not {design}.")
    if options.train_size and (
        cohort.in_training is not None or design not in ("holdout", "bias-experiment")
    ):
        raise InputError("--train-size belongs to bias-experiment, and to holdout without --split-column.")
    plan = DESIGNS[design](cohort, options, seed)
    if options.decorrelate_test:
        plan = _decorrelated(plan, cohort, seed)
    for split in plan.splits:
        _check(split, cohort)
    return plan


def cross_validation(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Folds stratified by the confounds' levels, and by class. A score is not used, so shuffles are free."""
    n_units = cohort.units.max() + 1
    if n_units < options.folds:
        raise InputError(
            f"{options.folds} folds need as many subjects or groups, not {n_units}. Lower --folds."
        )
    by_class = cohort.target.is_categorical
    folds = assign_folds(cohort, options.folds, stream(seed, "folds"), by_target=by_class)
    splits = tuple(Split.of(folds != fold, folds == fold, fold) for fold in range(options.folds))
    return Plan("cross-validation", splits, pooled=True, drawn_by_target=by_class)


def leave_one_site_out(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Each site is tested in turn. Relatives of its subjects at other sites do not train."""
    if cohort.site is None:
        raise InputError("leave-one-site-out needs a categorical confound, such as the site.")
    sites, units = by_appearance(cohort.site.codes), cohort.units
    splits = tuple(
        Split.of(~np.isin(units, units[sites == site]), sites == site, site)
        for site in range(sites.max() + 1)
    )
    note = f"Each {cohort.site.name} has its own model, so reliance on {cohort.site.name} cannot be tested."
    return Plan("leave-one-site-out", splits, pooled=True, drawn_by_target=False, notes=(note,))


def holdout(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """The user's own split, which may have been drawn by the target, or a random one."""
    train, units = cohort.in_training, cohort.units
    if train is None:
        size = options.train_size or round(0.75 * len(cohort))
        order = stream(seed, "holdout").permutation(units.max() + 1)
        train = np.isin(units, order[np.cumsum(np.bincount(units)[order]) <= size])
    divided = np.isin(units, units[train]) & np.isin(units, units[~train])
    if divided.any():
        raise InputError(
            f"--split-column divides groups between train and test: {listing(cohort.subjects[divided])}."
        )
    return Plan(
        "holdout", (Split.of(train, ~train),), pooled=True, drawn_by_target=cohort.in_training is not None
    )


def bias_experiment(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Rao 4.3: biased and unbiased samples from one half of a population, tested on the other half."""
    members = np.flatnonzero(unrelated_subset(cohort, stream(seed, "population")))
    population = cohort.take(members)
    halves = np.full(len(cohort), -1)
    halves[members] = assign_folds(population, 2, stream(seed, "halves"), by_target=True)
    smaller = min((halves == 0).sum(), (halves == 1).sum())
    size = options.train_size or smaller // 2
    if not _FEWEST_TRAINING <= size < smaller:
        raise InputError(
            f"Target and confounds are unrelated in {len(members)} of the {len(cohort)} subjects, "
            "which gives "
            f"halves of {smaller}. --train-size must be below that and at least {_FEWEST_TRAINING}, "
            f"not {size}."
        )
    direction = np.zeros(len(cohort))
    direction[members] = bias_direction(population)

    splits: list[Split] = []
    achieved = {}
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

    note = (
        f"The population is {len(members)} of the {len(cohort)} subjects. In training samples of {size}, the "
        f"target-confound correlation is {achieved['biased']:.2f} when biased and "
        f"{achieved['unbiased']:z.2f} when not."
    )
    if abs(achieved["biased"] - options.bias) > 0.03:
        note += f" That falls short of --bias {options.bias:g}; a smaller --train-size allows more."
    return Plan("bias-experiment", tuple(splits), pooled=False, drawn_by_target=True, notes=(note,))


DESIGNS: dict[str, Callable[[Cohort, DesignOptions, int], Plan]] = {
    "cross-validation": cross_validation,
    "holdout": holdout,
    "bias-experiment": bias_experiment,
    "leave-one-site-out": leave_one_site_out,
}


def _decorrelated(plan: Plan, cohort: Cohort, seed: int) -> Plan:
    tested = np.unique(np.concatenate([split.test for split in plan.splits]))
    kept = np.zeros(len(cohort), bool)
    if tested.size:
        kept[tested] = unrelated_subset(cohort.take(tested), stream(seed, "decorrelate"))
    if kept.sum() < _FEWEST_UNRELATED or np.ptp(cohort.target.values[kept]) == 0:
        raise InputError(
            f"--decorrelate-test finds no usable subset of the {len(tested)} test subjects in which "
            f"'{cohort.target.name}' is unrelated to the confounds: they are too few, or overlap too little."
        )
    splits = [
        Split.of(s.roles == TRAIN, (s.roles == TEST) & kept, s.number, s.condition) for s in plan.splits
    ]
    note = (
        f"{kept.sum()} of {len(tested)} test subjects were kept, so that target and confounds are unrelated."
    )
    splits = [split for split in splits if split.test.size]
    return replace(plan, splits=tuple(splits), drawn_by_target=True, notes=(*plan.notes, note))


def _check(split: Split, cohort: Cohort) -> None:
    if len(split.train) < _FEWEST_TRAINING or not len(split.test):
        raise InputError(
            f"Split {split.number} has {len(split.train)} training and {len(split.test)} test subjects; "
            f"it needs at least {_FEWEST_TRAINING} and 1."
        )
    if np.ptp(cohort.target.values[split.train]) == 0:
        raise InputError(
            f"'{cohort.target.name}' has only one value in the training set of split {split.number}."
        )
