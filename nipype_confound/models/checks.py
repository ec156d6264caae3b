"""What is refused or dropped before anything is fitted."""

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import design_of
from nipype_confound.data.splits import Plan, check_tested_once, make_plan
from nipype_confound.errors import InputError
from nipype_confound.models.strategies import strategies_of
from nipype_confound.options.settings import Settings


def checked_plan(cohort: Cohort, settings: Settings) -> Plan:
    """The splits of a run, having refused a design or any strategy that these subjects cannot support."""
    plan = make_plan(cohort, settings.design, settings.seed)
    for strategy in strategies_of(settings):
        strategy.check(cohort, plan, settings.model)
    if settings.gap.gap:
        check_gap(cohort, plan)
    return plan


def check_gap(cohort: Cohort, plan: Plan) -> None:
    if cohort.target.is_categorical:
        raise InputError(
            f"--gap is for a score such as age, and '{cohort.target.name}' has {cohort.target.noun}."
        )
    check_tested_once(plan, "--gap")


def repeated_confounds(cohort: Cohort) -> dict[int, str]:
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
    """Drop them, and note it."""
    repeats = repeated_confounds(cohort)
    kept = [index for index in range(len(cohort.confounds)) if index not in repeats]
    return cohort.with_confounds(kept, list(repeats.values()))


def _spans(first: Array, second: Array) -> bool:
    return bool(np.allclose(first @ np.linalg.lstsq(first, second)[0], second, atol=1e-8))
