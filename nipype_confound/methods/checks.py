"""What is refused or dropped before anything is fitted."""

from typing import Any

import numpy as np

from nipype_confound.messages import estimators, gap, refusals
from nipype_confound.messages.notes import RepeatedConfound
from nipype_confound.methods.models.ready_made import as_estimator
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.adjustment import adjustment_rows
from nipype_confound.methods.remedies.matching import FEWEST_PAIRS, match
from nipype_confound.methods.remedies.output import to_score_range
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.designs import make_plan
from nipype_confound.methods.sample.encoding import design_of
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.options.analysis import ModelOptions
from nipype_confound.options.settings import Settings
from nipype_confound.options.strategies import STRATEGIES, Strategy


def checked_plan(cohort: Cohort, settings: Settings) -> Plan:
    """The splits of a run, having refused a design or any strategy that these subjects cannot support."""
    plan = make_plan(cohort, settings.design, settings.seed)
    for name in settings.comparison.strategies:
        check_strategy(cohort, plan, STRATEGIES[name], settings.model, settings.own_model.loaded)
    if settings.gap.gap:
        check_gap(cohort, plan)
    return plan


def check_strategy(
    cohort: Cohort, plan: Plan, strategy: Strategy, options: ModelOptions, estimator: Any = None
) -> None:
    """Refuse a strategy that these subjects cannot support."""
    target = cohort.target
    strategy.refuse_unsuited(target, cohort.site is not None)
    if target.is_categorical and (options.score_range or options.round_scores):
        raise refusals.range_for_classes(target.name, target.noun)
    if (
        options.score_range
        and (to_score_range(target.values, options.score_range, False) != target.values).any()
    ):
        raise refusals.outside_score_range(target.name, target.values.min(), target.values.max())
    if estimator is not None:
        estimator = as_estimator(estimator, target.is_categorical)
        if options.kernel != "linear":
            raise refusals.kernel_of_an_estimator(type(estimator).__name__)
        _check_estimator(estimator, strategy, target.is_categorical)
    for split in plan.splits:
        if strategy.heeds("adjust_on"):
            adjustment_rows(cohort, split.train)
        if strategy.weights == "matching":
            sample = cohort.take(split.train)
            n_pairs = match(sample, sample.target.values[None], options.caliper, stream(0)).sum() // 2
            if n_pairs < FEWEST_PAIRS:
                raise refusals.too_few_pairs(strategy.name, n_pairs, split.number)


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


def _check_estimator(estimator: Any, strategy: Strategy, two_classes: bool) -> None:
    from sklearn.base import BaseEstimator, is_classifier, is_regressor

    from nipype_confound.methods.models.routing import part_without_weights
    from nipype_confound.methods.models.trial import fault_with_weights

    name = type(estimator).__name__
    if not isinstance(estimator, BaseEstimator) or not (is_regressor(estimator) or is_classifier(estimator)):
        raise refusals.not_an_estimator(name)
    if is_classifier(estimator) and not two_classes:
        raise refusals.classifier_for_a_score(name)
    strategy.refuse_estimator(name)
    if strategy.weights == "density":
        if part := part_without_weights(estimator):
            raise estimators.part_takes_no_weights(name, part, strategy.name)
        if fault := fault_with_weights(estimator):
            raise estimators.fails_with_weights(name, fault, strategy.name)
