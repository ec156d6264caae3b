"""What the user should be told about a run: refusals before it starts, and warnings from its tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.evidence.audit import POOR_OVERLAP
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.adjustment import adjustment_rows
from nipype_confound.methods.remedies.matching import FEWEST_PAIRS, match
from nipype_confound.methods.remedies.output import to_score_range
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.encoding import design_of
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.options.analysis import ModelOptions
from nipype_confound.options.strategies import STRATEGIES, Strategy


def check_strategy(
    cohort: Cohort, plan: Plan, strategy: Strategy, options: ModelOptions, estimator: Any = None
) -> None:
    """Refuse a strategy that these subjects cannot support."""
    target = cohort.target
    if strategy.two_classes_only and not target.is_categorical:
        raise InputError(f"{strategy.name} needs a target of two classes, and '{target.name}' is a score.")
    if strategy.needs_site and cohort.site is None:
        raise InputError(
            f"{strategy.name} needs a categorical confound, such as the site. See --categorical."
        )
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


def about_the_fits(cohort: Cohort, plan: Plan, tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    """Warnings that follow from a run's tables."""
    yield from unseen_levels(cohort, plan, list(tables["fits"]["strategy"].unique()))
    yield from troubled_weights(tables["balance"], tables["fits"])
    yield from one_class_levels(cohort)
    yield from empty_cells(tables["strata" if plan.pooled else "split_metrics"])


def one_class_levels(cohort: Cohort) -> Iterator[str]:
    lone = [
        f"{confound.name} {level}"
        for confound in cohort.confounds
        for code, level in enumerate(confound.levels)
        if cohort.target.is_categorical and len(np.unique(cohort.target.values[confound.codes == code])) == 1
    ]
    if lone and cohort.population is None:
        yield f"The population metrics leave out the levels that have only one class: {listing(lone)}."


def unseen_levels(cohort: Cohort, plan: Plan, strategies: Sequence[str]) -> Iterator[str]:
    """Test subjects at a level that a strategy had no subject to learn from."""
    affected: dict[str, list[str]] = {}
    for strategy in (STRATEGIES[name] for name in strategies):
        if not strategy.needs_confounds or strategy.transform == "pooled":
            continue
        unseen = set()
        for split in plan.splits:
            fitted = adjustment_rows(cohort, split.train) if strategy.transform == "training" else split.train
            for confound in (c for c in cohort.confounds if c.is_categorical):
                codes = np.setdiff1d(confound.codes[split.test], confound.codes[fitted])
                unseen |= {f"{confound.name} {confound.levels[code]}" for code in codes}
        if unseen:
            affected.setdefault(listing(sorted(unseen), 20), []).append(strategy.name)
    for levels, names in affected.items():
        yield (
            f"{listing(names)} cannot learn the effect of a level that is tested but absent from training: "
            f"{levels}. Those subjects are treated as average, with no correction for their level."
        )


def frozen_shuffles(condition: str, shuffles: Array, cohort: Cohort, plan: Plan) -> Iterator[str]:
    """A permutation test has little power when few targets can change places."""
    used = np.unique(np.concatenate([split.rows for split in plan.conditions[condition]]))
    moved = np.mean(cohort.target.values[shuffles[:50, used]] != cohort.target.values[used])
    possible = 1 - ((np.unique(cohort.target.values[used], return_counts=True)[1] / len(used)) ** 2).sum()
    if moved < 0.25 * possible:
        yield (
            f"A shuffle changes only {moved:.0%} of the targets in the {condition} samples, because "
            "few subjects "
            "share their confounds, group size and sets. The permutation test has little power."
        )


def poor_overlap(audit: pd.DataFrame, n_subjects: int) -> Iterator[str]:
    for row in audit.itertuples():
        if row.gaps or row.overlap < POOR_OVERLAP:
            yield (
                "The target overlaps poorly across "
                f"{row.variable}{f' ({row.gaps})' if row.gaps else ''}. The sample "
                f"covers {row.overlap:.0%} of the population, with an effective sample size of "
                f"{row.effective_sample_size:.0f} of {n_subjects}, so estimates for the population "
                "are an extrapolation."
            )


def troubled_weights(balance: pd.DataFrame, fits: pd.DataFrame) -> Iterator[str]:
    if len(balance):
        worst = balance.loc[(balance["effective_sample_size"] / balance["n"]).idxmin()]
        if worst["effective_sample_size"] < worst["n"] / 3 or balance["largest_weight"].max() > 20:
            yield (
                f"The weights are extreme: up to {balance['largest_weight'].max():.0f} times the "
                "mean, with an effective "
                f"sample size as low as {worst['effective_sample_size']:.0f} of {worst['n']}. "
                "Consider --truncate-weights."
            )
    weighted = fits[fits["strategy"].map(lambda name: STRATEGIES[name].weights == "density")]
    if "degrees_of_freedom" in weighted:
        inert = weighted["degrees_of_freedom"] > 0.99 * (weighted["n_train"] - 1)
        if inert.any():
            yield (
                f"The weights are inert in {inert.sum()} of {len(inert)} splits: the fitted noise "
                "is near zero, so the "
                "model passes through every training subject whatever their weight, as images-only does."
            )


def empty_cells(strata: pd.DataFrame) -> Iterator[str]:
    counts = strata.query("metric == 'n' and value == 0")
    cells = counts["confound"] + " " + counts["level"] + " (" + counts["target_range"] + ")"
    if len(cells):
        yield (
            "Some strata have no test subject, and stratified scores use the others: "
            f"{listing(cells.unique())}."
        )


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
    if strategy.learner != "gp":
        raise InputError(
            f"{strategy.name} has its own model and cannot use {name}. Leave it out of strategies."
        )
    if strategy.weights == "density" and not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(
            f"{name} takes no sample_weight, which {strategy.name} needs. Leave it out of strategies."
        )
