"""What is refused or dropped before anything is fitted."""

from typing import Any

import numpy as np

from nipype_confound.errors import InputError
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.adjustment import adjustment_rows
from nipype_confound.methods.remedies.matching import FEWEST_PAIRS, match
from nipype_confound.methods.remedies.output import to_score_range
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.encoding import design_of
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.options.analysis import ModelOptions
from nipype_confound.options.strategies import Strategy


def check_strategy(
    cohort: Cohort, plan: Plan, strategy: Strategy, options: ModelOptions, estimator: Any = None
) -> None:
    """Refuse a strategy that these subjects cannot support."""
    target = cohort.target
    strategy.refuse_unsuited(target, cohort.site is not None)
    if target.is_categorical and (options.score_range or options.round_scores):
        raise InputError(
            f"--score-range and --round-scores are for a score, and '{target.name}' has two classes."
        )
    if (
        options.score_range
        and (to_score_range(target.values, options.score_range, False) != target.values).any()
    ):
        raise InputError(
            f"'{target.name}' runs from {target.values.min():g} to {target.values.max():g}, outside "
            "--score-range."
        )
    if estimator is not None:
        _check_estimator(estimator, strategy, target.is_categorical)
    for split in plan.splits:
        if strategy.transform == "training":
            adjustment_rows(cohort, split.train)
        if strategy.weights == "matching":
            sample = cohort.take(split.train)
            n_pairs = match(sample, sample.target.values[None], options.caliper, stream(0)).sum() // 2
            if n_pairs < FEWEST_PAIRS:
                raise InputError(
                    f"{strategy.name} finds {n_pairs} pairs in split {split.number}: the classes do "
                    "not overlap in the confounds. Widen --caliper, or leave this strategy out."
                )


def without_repeats(cohort: Cohort) -> Cohort:
    """Drop a confound that only restates an earlier one, and say so."""
    designs = [design_of([confound]) for confound in cohort.confounds]
    kept: list[int] = []
    notes = []
    for index, design in enumerate(designs):
        same = [k for k in kept if designs[k].shape == design.shape and _spans(designs[k], design)]
        if same:
            notes.append(
                f"'{cohort.confounds[index].name}' repeats '{cohort.confounds[same[0]].name}' and "
                "was dropped."
            )
        else:
            kept.append(index)
    return cohort.with_confounds(kept, notes) if notes else cohort


def _spans(first: Array, second: Array) -> bool:
    return bool(np.allclose(first @ np.linalg.lstsq(first, second)[0], second, atol=1e-8))


def _check_estimator(estimator: Any, strategy: Strategy, two_classes: bool) -> None:
    from sklearn.base import BaseEstimator, is_classifier, is_regressor
    from sklearn.utils.validation import has_fit_parameter

    name = type(estimator).__name__
    if not isinstance(estimator, BaseEstimator) or not (is_regressor(estimator) or is_classifier(estimator)):
        raise InputError(f"estimator must be a scikit-learn regressor or classifier, not {name}.")
    if is_classifier(estimator) and not two_classes:
        raise InputError(f"{name} is a classifier, but the target is a score.")
    strategy.refuse_estimator(name, has_fit_parameter(estimator, "sample_weight"))
