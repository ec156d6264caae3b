"""What is refused or dropped before anything is fitted."""

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import design_of
from nipype_confound.data.splits import Plan, make_plan
from nipype_confound.messages import gap
from nipype_confound.messages.notes import RepeatedConfound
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
        raise gap.gap_of_classes(cohort.target.name, cohort.target.noun)
    if not plan.pooled:
        raise gap.in_a_bias_experiment("--gap")


def repeated_confounds(cohort: Cohort) -> dict[int, RepeatedConfound]:
    """The confounds that only restate an earlier one, by position."""
    designs = [design_of([confound]) for confound in cohort.confounds]
    repeats: dict[int, RepeatedConfound] = {}
    for index, design in enumerate(designs):
        for earlier in range(index):
            if (
                earlier not in repeats
                and designs[earlier].shape == design.shape
                and _spans(designs[earlier], design)
            ):
                repeats[index] = RepeatedConfound(
                    cohort.confounds[index].name, cohort.confounds[earlier].name
                )
                break
    return repeats


def without_repeats(cohort: Cohort) -> Cohort:
    """Drop them, and note it."""
    repeats = repeated_confounds(cohort)
    kept = [index for index in range(len(cohort.confounds)) if index not in repeats]
    return cohort.with_confounds(kept, list(map(str, repeats.values())))


def _spans(first: Array, second: Array) -> bool:
    return bool(np.allclose(first @ np.linalg.lstsq(first, second)[0], second, atol=1e-8))
