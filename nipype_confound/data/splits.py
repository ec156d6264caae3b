"""Who trains and who is tested: folds, biased samples and the designs that are made of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.constants import golden
from scipy.linalg import orth
from scipy.special import expit, logit

from nipype_confound.data.cohort import Array, Cohort, by_appearance, unit_means
from nipype_confound.data.encoding import binned, design_of, level_cells
from nipype_confound.errors import InputError, listing
from nipype_confound.numerics import pearson, standardised, stream
from nipype_confound.options.base import refuse_idle
from nipype_confound.options.table import DesignOptions

UNUSED, TRAIN, TEST = 0, 1, 2
_FEWEST_TRAINING = 4
_FEWEST_UNRELATED = 10
_MOST_DRAWS = 100
_FEWEST_SMALL_CELLS = 10


@dataclass(frozen=True, eq=False)
class Split:
    """One training set and its test set.

    Parameters
    ----------
    condition : str
        "observed", or in a bias experiment "biased" or "unbiased".
    number : int
    roles : ndarray of shape (subjects,)
        UNUSED, TRAIN or TEST for each subject of the cohort.
    repeat : int, default: 0
        Its round of a repeated cross-validation. The numbers run on from one round to the next.
    """

    condition: str
    number: int
    roles: Array
    repeat: int = 0

    @classmethod
    def of(cls, train: Array, test: Array, number: int = 0, condition: str = "observed") -> "Split":
        """Make a split from two boolean masks."""
        return cls(condition, number, (TRAIN * train + TEST * test).astype(np.int8))

    def with_sets(self, train: Array, test: Array) -> "Split":
        """Return the same split of the plan, with other members."""
        return replace(self, roles=Split.of(train, test).roles)

    @property
    def key(self) -> str:
        """Its name in files."""
        return f"{self.condition}-{self.number}"

    @property
    def labels(self) -> dict[str, Any]:
        """The columns that name this split in a table."""
        return {"condition": self.condition, "split": self.number}

    @cached_property
    def train(self) -> Array:
        """The cohort's rows that train."""
        return np.flatnonzero(self.roles == TRAIN)

    @cached_property
    def test(self) -> Array:
        """The cohort's rows that are tested."""
        return np.flatnonzero(self.roles == TEST)

    @cached_property
    def rows(self) -> Array:
        """The training rows, then the test rows."""
        return np.concatenate([self.train, self.test])


@dataclass(frozen=True, eq=False)
class Plan:
    """A design's splits, with all that the later steps need to know about how they were drawn.

    Make one with `make_plan`, or with `evaluation.outside.plan_of` for predictions from elsewhere.

    Parameters
    ----------
    design : str
        Its name, for the record. The library asks the other fields, never this.
    splits : tuple of Split
    pooled : bool
        Each subject is tested once in a repeat, so a repeat's test sets are scored together as one.
    drawn_by_target : bool
        The targets decided who went where, so a permutation must keep subjects within their sets.
    notes : tuple of str
    trainable : ndarray of bool, optional
        The only subjects who may train, where not all may.
    folds_are_sites : bool
        Each split tests one site, so subjects are compared within it and whole sites are resampled.
    folds_are_unknown : bool
        The one split stands for a cross-validation, done elsewhere, whose folds were not given.
    """

    design: str
    splits: tuple[Split, ...]
    pooled: bool
    drawn_by_target: bool
    notes: tuple[str, ...] = ()
    trainable: Array | None = None
    folds_are_sites: bool = False
    folds_are_unknown: bool = False

    @property
    def shares_training(self) -> bool:
        """Whether test subjects train the models that predict other test subjects."""
        return len(self.splits) > 1 or self.folds_are_unknown

    @property
    def n_repeats(self) -> int:
        """How many times the cross-validation is done, each time in other folds."""
        return self.splits[-1].repeat + 1

    @property
    def conditions(self) -> dict[str, list[Split]]:
        """The splits of each condition."""
        names = dict.fromkeys(split.condition for split in self.splits)
        return {name: [split for split in self.splits if split.condition == name] for name in names}

    @cached_property
    def final(self) -> Split:
        """What a saved model is fitted on: a single split's training set, or else all who may train."""
        everyone = np.full_like(self.splits[0].roles, TRAIN)
        if self.trainable is not None:
            everyone[~self.trainable] = UNUSED
        return self.splits[0] if len(self.splits) == 1 else Split("final", 0, everyone)

    @cached_property
    def scored(self) -> "Plan":
        """The same plan with only the test subjects who enter the scores: those of the kind trained on."""
        if self.trainable is None:
            return self
        splits = [
            replace(split, roles=np.where(self.trainable, split.roles, UNUSED)) for split in self.splits
        ]
        return replace(self, splits=tuple(split for split in splits if split.test.size))

    def tested(self, condition: str) -> Array:
        """Return the rows of a condition's test subjects, end to end in the order of its splits."""
        return np.concatenate([split.test for split in self.conditions[condition]])

    def places(self, condition: str) -> list[slice]:
        """Return where each of a condition's splits lies among the `tested`."""
        ends = np.cumsum([0, *(len(split.test) for split in self.conditions[condition])])
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def scoring_sets(self, condition: str) -> list[slice]:
        """Return the parts of the `tested` that are scored apart, and whose scores are then averaged."""
        if not self.pooled:
            return self.places(condition)
        splits = self.conditions[condition]
        sizes = np.bincount([split.repeat for split in splits], [len(split.test) for split in splits])
        return [slice(int(start), int(stop)) for start, stop in pairwise(np.cumsum([0, *sizes]))]

    def is_scored(self, condition: str) -> Array | slice:
        """Index those of `tested` who enter the scores."""
        return slice(None) if self.trainable is None else self.trainable[self.tested(condition)]

    def fitted(self, with_final: bool) -> list[Split]:
        """Return every split that needs a fit."""
        return list(dict.fromkeys([*self.splits, self.final] if with_final else self.splits))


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
    design = options.chosen(has_own_split=cohort.in_training is not None)
    check_confounds(cohort)
    if cohort.in_training is not None and design != "holdout":
        raise InputError(f"--split-column belongs to --design holdout, not {design}.")
    refuse_idle([options], options.needs_met(has_own_split=cohort.in_training is not None))
    plan = DESIGNS[design](cohort, options, seed)
    if cohort.trainable is not None:
        check_tested_once(plan, "--train-on")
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


def check_confounds(cohort: Cohort) -> None:
    """Refuse a cohort that has no confound."""
    if not cohort.confounds:
        raise InputError(
            "No confound varies among these subjects. Name at least one that does with --confounds."
        )


def check_tested_once(plan: Plan, option: str) -> None:
    """Refuse an `option` that needs one prediction of each subject, if the plan makes several."""
    if not plan.pooled:
        raise InputError(
            f"{option} cannot be used with --design {plan.design}, which draws training samples of its own "
            "and predicts some subjects many times. Use another design, or select subjects with --query."
        )


def _cross_validation(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Folds stratified by the confounds' levels, and blind to the target.

    Stratifying by class too would give a site's chance excess of patients to its training and test sets
    alike, and the site would then seem to predict. Folds are drawn again only if a training set is left with
    fewer than two of a class.
    """
    n_units = cohort.units.max() + 1
    if n_units < options.folds:
        raise InputError(
            f"{options.folds} folds need as many subjects or groups, not {n_units}. Lower --folds."
        )
    rng = stream(seed, "folds")
    rounds = [_draw_folds(cohort, options.folds, rng) for _ in range(options.repeats)]
    if len(rounds) > 1 and len({by_appearance(folds).tobytes() for folds in rounds}) == 1:
        cause = (
            f"each of the {n_units} subjects or groups is a fold of its own. Lower --folds, or leave"
            if n_units == options.folds
            else "spreading the confounds' levels and the groups evenly leaves no choice of folds. Leave"
        )
        raise InputError(f"--repeats has nothing to repeat: {cause} out --repeats.")
    splits = tuple(
        replace(Split.of(folds != fold, folds == fold, repeat * options.folds + fold), repeat=repeat)
        for repeat, folds in enumerate(rounds)
        for fold in range(options.folds)
    )
    return Plan("cross-validation", splits, pooled=True, drawn_by_target=False)


def _draw_folds(cohort: Cohort, n_folds: int, rng: np.random.Generator) -> Array:
    best = -1
    for _ in range(_MOST_DRAWS):
        drawn = assign_folds(cohort, n_folds, rng, by_target=False, in_pairs=True)
        if (fewest := _fewest_of_a_class(cohort, drawn)) > best:
            folds, best = drawn, fewest
        if best >= 2:
            break
    return folds


def _fewest_of_a_class(cohort: Cohort, folds: Array) -> int:
    """The fewest members that any class has in a training set. A score counts as one class."""
    rows = slice(None) if cohort.trainable is None else cohort.trainable
    classes = cohort.target.values[rows] * cohort.target.is_categorical
    counts = [np.bincount(folds[rows][classes == value]) for value in np.unique(classes)]
    return min((int(count.sum() - count.max()) for count in counts), default=0)


def _leave_one_site_out(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Each site is tested in turn. Relatives of its subjects at other sites do not train."""
    if cohort.site is None:
        raise InputError(
            "leave-one-site-out needs to know which confound is the site. Name it with "
            "--site-column; it must be among the --confounds."
        )
    sites, units = by_appearance(cohort.site.codes), cohort.units
    splits = tuple(
        Split.of(~np.isin(units, units[sites == site]), sites == site, site)
        for site in range(sites.max() + 1)
    )
    for split in splits:
        _refuse_few_unrelated(cohort, split, "leave-one-site-out")
    name = cohort.site.name
    note = f"Each {name} has its own model, so reliance on {name} cannot be tested."
    return Plan(
        "leave-one-site-out", splits, pooled=True, drawn_by_target=False, notes=(note,), folds_are_sites=True
    )


def _holdout(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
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
    related = cohort.subjects[is_related]
    note = f"Marked 'train' but not trained on, being in a test subject's group: {listing(related)}."
    notes = (note,) if len(related) else ()
    return Plan("holdout", (split,), pooled=True, drawn_by_target=cohort.in_training is not None, notes=notes)


def _bias_experiment(cohort: Cohort, options: DesignOptions, seed: int) -> Plan:
    """Rao 4.3: biased and unbiased samples from one half of a population, tested on the other half."""
    members = np.flatnonzero(unrelated_subset(cohort, stream(seed, "population")))
    population = cohort.take(members)
    halves = np.full(len(cohort), -1)
    halves[members] = assign_folds(population, 2, stream(seed, "halves"), by_target=True)
    smaller = min((halves == 0).sum(), (halves == 1).sum())
    size = options.train_size or smaller // 2
    if not _FEWEST_TRAINING <= size < smaller:
        raise InputError(
            f"Target and confounds are unrelated in {len(members)} of the {len(cohort)} subjects, which "
            f"gives halves of {smaller}. --train-size must be below that and at least "
            f"{_FEWEST_TRAINING}, not {size}."
        )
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
            [pearson(cohort.target.values[rows], direction[rows]) for rows in drawn]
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
    "cross-validation": _cross_validation,
    "holdout": _holdout,
    "bias-experiment": _bias_experiment,
    "leave-one-site-out": _leave_one_site_out,
}


def _trained_on(plan: Plan, trainable: Array, units: Array) -> Plan:
    """The others leave the training sets. A single split tests them instead, unless a relative trains."""
    n_units, least = len(np.unique(units[trainable])), _FEWEST_TRAINING + 1
    if n_units < least:
        raise InputError(f"--train-on selects {n_units} subjects or groups, and at least {least} are needed.")
    splits = []
    for split in plan.splits:
        train = (split.roles == TRAIN) & trainable
        test = ~np.isin(units, units[train]) if len(plan.splits) == 1 else split.roles == TEST
        splits.append(split.with_sets(train, test))
    is_predicted = np.any([split.roles == TEST for split in splits], axis=0)
    note = (
        f"Models were trained only among the {trainable.sum():,} subjects of --train-on, and never on "
        f"the other {(~trainable).sum():,}. Those are predicted too, and enter no score."
    )
    if n_unpredicted := (~trainable & ~is_predicted).sum():
        note += f" Of the others, {n_unpredicted:,} have a relative in training and are not predicted."
    return replace(plan, splits=tuple(splits), notes=(*plan.notes, note), trainable=trainable)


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
    splits = [split.with_sets(split.roles == TRAIN, (split.roles == TEST) & kept) for split in plan.splits]
    note = (
        f"{kept.sum()} of {len(tested)} test subjects were kept, so that target and confounds are unrelated."
    )
    splits = [split for split in splits if split.test.size]
    return replace(plan, splits=tuple(splits), drawn_by_target=True, notes=(*plan.notes, note))


def thinned(plan: Plan, cohort: Cohort, share: float, rng: np.random.Generator) -> Plan:
    """Keep a share of each training set, spread evenly over the classes and the confounds' levels.

    Parameters
    ----------
    plan : Plan
    cohort : Cohort
    share : float
        Of the subjects. Groups stay whole.
    rng : numpy.random.Generator
        From the same state, a smaller share lies within a larger one.

    Returns
    -------
    Plan
        With the same test sets.
    """
    units, splits = cohort.units, []
    keys = level_cells(cohort.confounds, len(cohort)), cohort.target.values * cohort.target.is_categorical
    for split in plan.splits:
        _, first, sizes = np.unique(units[split.train], return_index=True, return_counts=True)
        rows = split.train[first]
        order = np.lexsort((rng.random(len(rows)), *(key[rows] for key in keys)))
        # Multiples of the golden ratio take about the same share from every run of that order.
        order = order[np.argsort((np.arange(len(rows)) * golden + rng.random()) % 1)]
        kept = units[rows[order[np.cumsum(sizes[order]) <= round(share * len(split.train))]]]
        splits.append(split.with_sets((split.roles == TRAIN) & np.isin(units, kept), split.roles == TEST))
    return replace(plan, splits=tuple(splits))


def _refuse_few_unrelated(cohort: Cohort, split: Split, design: str) -> None:
    related = cohort.subjects[split.roles == UNUSED]
    if len(related) and len(split.train) < max(_FEWEST_TRAINING, len(related) / 4):
        remedy = "--design cross-validation" + (
            "" if cohort.in_training is None else ", without --split-column,"
        )
        unrelated = "" if cohort.has_sessions else " If they are unrelated, pass --groups none."
        raise InputError(
            f"{design} divides groups between train and test. Without the test subjects' own scans and "
            f"relatives ({listing(related, 4)}), {len(split.train):,} are left to train on. Use {remedy} "
            f"to keep each person or family on one side.{unrelated}"
        )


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


def assign_folds(
    cohort: Cohort, n_folds: int, rng: np.random.Generator, *, by_target: bool, in_pairs: bool = False
) -> Array:
    """Give each subject a fold, keeping units whole and spreading levels, and optionally targets, evenly.

    Parameters
    ----------
    cohort : Cohort
    n_folds : int
    rng : numpy.random.Generator
    by_target : bool
    in_pairs : bool, default: False
        Where there are many small cells of the confounds, such as sites of six, deal their subjects two at a
        time. Scores for the population need subjects who share both a cell and a model.

    Returns
    -------
    ndarray of shape (subjects,)
    """
    units = cohort.units
    first = np.unique(units, return_index=True)[1]
    target = unit_means(cohort.target.values, units) * by_target
    keys = [level_cells(cohort.confounds, len(cohort))[first], target]
    if cohort.target.is_categorical:
        keys.reverse()
    keys.insert(0, -np.bincount(units))
    if cohort.trainable is not None:  # so that the training sets are of one size
        keys.insert(0, -np.bincount(units, cohort.trainable))
    order = np.lexsort((rng.random(len(first)), *keys[::-1]))
    # Deal the sorted units out in rounds, one to each fold.
    rounds = np.tile(rng.permutation(n_folds), (-(-len(order) // n_folds) + 1, 1))
    if by_target and not cohort.target.is_categorical:
        rounds[:-1] = rng.permuted(rounds[:-1], axis=1)
    folds, is_paired = np.empty(len(order), int), np.zeros(len(order), bool)
    if in_pairs and len(order) >= 5 * n_folds:
        is_paired = _paired(by_appearance(np.column_stack(keys)[order]), n_folds)
    places = np.arange(is_paired.sum()) // 2 % n_folds
    folds[order[is_paired]] = rounds[0, places]
    is_free = np.arange(len(rounds))[:, None] >= np.bincount(places, minlength=n_folds)
    folds[order[~is_paired]] = rounds[is_free][: (~is_paired).sum()]
    return folds[units]


def _paired(cells: Array, n_folds: int) -> Array:
    """Mark an even number of each sorted cell that has under two for each fold, and can spare two."""
    sizes = np.bincount(cells)
    is_small = (sizes >= 4) & (sizes < 2 * n_folds)
    is_paired = np.arange(len(cells)) - np.searchsorted(cells, cells) < (sizes // 2 * 2 * is_small)[cells]
    return is_paired & (is_small.sum() >= _FEWEST_SMALL_CELLS)


def unrelated_subset(cohort: Cohort, rng: np.random.Generator) -> Array:
    """Return a mask of subjects among whom the target is unrelated to the confounds.

    The cohort is thinned at random, where the association comes from, until none is left.
    """
    design = design_of(cohort.confounds)
    kept = np.ones(len(cohort), bool)
    while (n_kept := kept.sum()) > 4:
        basis = orth(design[kept] - design[kept].mean(axis=0), rcond=1e-9)
        outputs = cohort.target.coded(cohort.target.values[None, kept])[0]
        target, variances = standardised(outputs).T, outputs.var(axis=1)
        fitted = basis @ (basis.T @ target)
        explained = np.vecdot(fitted.T, fitted.T).max() / n_kept
        # r of 0.02 at most, plus a tenth of what further columns would explain by chance.
        if explained <= 0.02**2 + 0.1 * max(basis.shape[1] - 1, 0) / n_kept:
            break
        blame = np.maximum((fitted * target) @ (variances / variances.max()), 0)  # which spares a rare class
        n_dropped = max(1, int(0.05 * n_kept * np.sqrt(explained)))
        n_dropped = min(n_dropped, int(np.count_nonzero(blame)))
        kept[rng.choice(np.flatnonzero(kept), n_dropped, replace=False, p=blame / blame.sum())] = False
    return kept


def bias_direction(cohort: Cohort) -> Array:
    """Return the score that a biased sample ties to the target: the sum of the standardised confounds.

    Levels alternate between +1 and -1 from the largest down, so their names do not matter.
    """
    parts = []
    for confound in cohort.confounds:
        values = confound.values
        if confound.is_categorical:
            codes = by_appearance(confound.codes)
            ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
            values = 1.0 - 2 * (ranks[codes] % 2)
        parts.append(standardised(values))
    score = parts[0]
    for part in parts[1:]:
        score = score + (part if part @ score >= 0 else -part)  # opposed confounds would cancel
    return standardised(score)


class BiasedSampler:
    """Draw samples that keep the marginals and aim for a given target-confound correlation.

    Inclusion probabilities are as even as those two demands allow (they have maximum entropy).

    Parameters
    ----------
    pool : Cohort
    direction : ndarray of shape (subjects,)
        The confounds as one score, from `bias_direction`.
    size : int
    bias : float
        The correlation to aim for.
    """

    def __init__(self, pool: Cohort, direction: Array, size: int, bias: float) -> None:
        self._pool, self._size = pool, size
        self._target, self._direction = standardised(pool.target.values), standardised(direction)
        quartiles = design_of([binned(pool.target, 4)])
        margins = [np.ones(len(pool)), self._target, self._target**2, quartiles, design_of(pool.confounds, 2)]
        self._margins = orth(np.column_stack(margins), rcond=1e-9)
        self._bias, product = bias, self._target * self._direction
        low, high = -30.0, 30.0
        for _ in range(20):
            tilt = (low + high) / 2
            self._probabilities = self._keeping_margins(tilt * product)
            low, high = (tilt, high) if self._probabilities @ product / size < bias else (low, tilt)

    def draw(self, rng: np.random.Generator) -> Array:
        """Return rows of the pool: the nearest to the aim of a few systematic draws."""
        draws = [self._systematic(rng) for _ in range(10)]
        achieved = [standardised(self._target[rows]) @ standardised(self._direction[rows]) for rows in draws]
        return draws[np.argmin(np.abs(np.array(achieved) / self._size - self._bias))]

    def _systematic(self, rng: np.random.Generator) -> Array:
        pool = self._pool
        strata = (binned(pool.target, 4).codes, level_cells(pool.confounds, len(pool)))
        order = np.lexsort((rng.random(len(pool)), *strata))
        passed = np.floor(np.cumsum(self._probabilities[order]) + rng.random())
        picked = np.diff(passed, prepend=0)
        return np.sort(order[np.argsort(-picked, kind="stable")[: self._size]])

    def _keeping_margins(self, tilt: Array) -> Array:
        margins, share = self._margins, min(self._size / len(self._pool), 1 - 1e-9)
        log_odds = logit(share) + tilt
        for _ in range(100):
            probabilities = expit(log_odds)
            hessian = (margins.T * (probabilities * (1 - probabilities) + 1e-6)) @ margins
            step = margins @ np.linalg.solve(hessian, margins.T @ (share - probabilities))
            if (largest := np.abs(step).max()) < 1e-6:
                break
            log_odds += step / max(largest / 2, 1)
        return probabilities
