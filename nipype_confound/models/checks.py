"""What is refused or dropped before anything is fitted."""

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import design_of
from nipype_confound.data.splits import Plan, check_tested_once, make_plan, thinned
from nipype_confound.errors import InputError, listing
from nipype_confound.evaluation.comparison import headline_strategy
from nipype_confound.models.strategies import (
    STRATEGIES,
    Strategy,
    as_strategy,
    defaults_left_out,
    strategies_of,
    strategy_names,
    strategy_options,
)
from nipype_confound.numerics import stream
from nipype_confound.options.base import Need, flag, no_effect, refuse_idle
from nipype_confound.options.settings import Settings
from nipype_confound.options.table import ModelOptions

_N_SMALLER, _FEWEST_FITS = 5, 10
_SMALLEST_SHARES = (1 / 5, 1 / 3, 1 / 2)
_FEWEST_UNITS, _FEWEST_IN_A_CLASS = 12, 4


def checked_plan(cohort: Cohort, settings: Settings) -> Plan:
    """Return a run's splits, having refused a design or strategy that these subjects cannot support."""
    check_strategy_options(settings)
    refuse_idle([settings.given_model, settings.evaluation, settings.power], needs_met_by(cohort))
    plan = make_plan(cohort, settings.design, settings.seed)
    for strategy in strategies_of(settings):
        strategy.check(cohort, plan, settings.model)
    if settings.gap.gap:
        check_gap(cohort, plan)
    if settings.curve.learning_curve:
        curve_plans(cohort, plan, headline_strategy(strategies_of(settings)), settings.model, settings.seed)
    return plan


def curve_plans(
    cohort: Cohort, plan: Plan, strategy: Strategy, options: ModelOptions, seed: int
) -> list[list[Plan]]:
    """Thin a plan's training sets for a learning curve, to as little as a fifth if the strategy can bear it.

    Parameters
    ----------
    cohort : Cohort
    plan : Plan
    strategy : Strategy
    options : ModelOptions
    seed : int

    Returns
    -------
    list of list of Plan
        For each of five smaller sizes, enough plans to make ten fits.

    Raises
    ------
    InputError
        If even half of a training set is too little.
    """
    check_tested_once(plan, "--learning-curve")
    draws = range(-(-_FEWEST_FITS // len(plan.splits)))
    for smallest in _SMALLEST_SHARES:
        plans = [
            [thinned(plan, cohort, share, stream(seed, "curve", draw)) for draw in draws]
            for share in np.geomspace(smallest, 1, _N_SMALLER + 1)[:-1]
        ]
        try:
            for each in plans[0]:  # the larger sets hold these
                _check_enough(cohort, each)
                strategy.check(cohort, each, options)
        except InputError as error:
            cause = error
        else:
            return plans
    raise InputError(
        f"--learning-curve must fit {strategy.name} to half of each training set, and cannot, so leave it "
        f"out. {cause}"
    )


def _check_enough(cohort: Cohort, plan: Plan) -> None:
    target, units = cohort.target, cohort.units
    for train in (split.train for split in plan.splits):
        if (count := len(np.unique(units[train]))) < _FEWEST_UNITS:
            raise InputError(f"A half has {count} subjects or groups, and {_FEWEST_UNITS} are needed.")
        for code, level in enumerate(target.levels):
            if (count := len(np.unique(units[train[target.values[train] == code]]))) < _FEWEST_IN_A_CLASS:
                raise InputError(f"A half has {count} of '{level}', and {_FEWEST_IN_A_CLASS} are needed.")
        if np.ptp(target.values[train]) == 0:
            raise InputError(f"'{target.name}' has only one value in a half.")


def needs_met_by(cohort: Cohort) -> dict[Need, bool]:
    """Return what a cohort provides of the options' needs, for `refuse_idle`."""
    return {
        Need.SCORE: not cohort.target.is_categorical,
        Need.TWO_CLASSES: cohort.target.has_two_classes,
        Need.CONTINUOUS: not all(each.is_categorical for each in (*cohort.confounds, *cohort.preserved)),
    }


def check_strategy_options(settings: Settings) -> list[str]:
    """Refuse an option that no part of any chosen strategy uses.

    Returns
    -------
    list of str
        A warning for each default strategy that is left out, and for each option of an adjustment that
        some of the chosen adjustments do not use.
    """
    chosen, refusals = [as_strategy(name) for name in strategy_names(settings)], []
    warnings = [f"{name} is left out, because {why}." for name, why in defaults_left_out(settings).items()]
    for option in settings.given_model.given() | settings.participants.given():
        if option not in strategy_options():
            continue
        using = [strategy for strategy in STRATEGIES.values() if strategy.uses_option(option)]
        names = listing((strategy.name for strategy in using), len(using))
        if not any(strategy.uses_option(option) for strategy in chosen):
            refusals.append(no_effect(option, f"--strategies {names}"))
        elif all(strategy.adjusts_features for strategy in using):
            others = [each.name for each in chosen if each.adjusts_features and not each.uses_option(option)]
            if others:
                warnings.append(f"{flag(option)} has no effect on {listing(others)}. It applies to {names}.")
    if refusals:
        raise InputError("\n".join(refusals))
    return warnings


def check_gap(cohort: Cohort, plan: Plan) -> None:
    """Refuse the brain-age gap for classes, or for a design that predicts a subject several times."""
    if cohort.target.is_categorical:
        raise InputError(
            f"--gap is for a score such as age, and '{cohort.target.name}' has {cohort.target.noun}."
        )
    bounds = [(sign, end) for sign, end in zip("><", cohort.target.limits, strict=True) if np.isfinite(end)]
    if bounds:
        query = " and ".join(f"`{cohort.target.name}` {sign} {end:g}" for sign, end in bounds)
        raise InputError(
            f"--gap needs each subject's exact '{cohort.target.name}', and some have only a bound. "
            f"Leave those out with --query '{query}'."
        )
    check_tested_once(plan, "--gap")


def _repeated_confounds(cohort: Cohort) -> dict[int, str]:
    """Return a note on each confound that only restates an earlier one, by position."""
    designs = [design_of([confound]) for confound in cohort.confounds]
    names = [confound.name for confound in cohort.confounds]
    repeats: dict[int, str] = {}
    for index, design in enumerate(designs):
        for earlier in range(index):
            if (
                earlier not in repeats
                and designs[earlier].shape == design.shape
                and _spans(designs[earlier], design)
            ):
                repeats[index] = f"'{names[index]}' repeats '{names[earlier]}' and was dropped."
                break
    return repeats


def without_repeats(cohort: Cohort) -> Cohort:
    """Return the cohort without the confounds that restate an earlier one, and with a note on each."""
    repeats = _repeated_confounds(cohort)
    kept = [index for index in range(len(cohort.confounds)) if index not in repeats]
    return cohort.with_confounds(kept, list(repeats.values()))


def _spans(first: Array, second: Array) -> bool:
    return bool(np.allclose(first @ np.linalg.lstsq(first, second)[0], second, atol=1e-8))
