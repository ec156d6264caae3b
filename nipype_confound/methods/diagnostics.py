"""What the user should be told about a run: warnings from its tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from nipype_confound.errors import listing
from nipype_confound.methods.evidence.audit import POOR_OVERLAP
from nipype_confound.methods.remedies.adjustment import adjustment_rows
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.options.strategies import STRATEGIES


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
