"""The warnings that follow from a run's design and tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import Plan
from nipype_confound.errors import listing
from nipype_confound.evaluation.audit import POOR_OVERLAP
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.models.predictions import Traits, traits_in
from nipype_confound.options.table import EvaluationOptions
from nipype_confound.wording import counted, series

Sentences = Iterator[str]


def about_the_fits(scorer: Scorer, plan: Plan, tables: Mapping[str, pd.DataFrame]) -> Sentences:
    """Yield the warnings about how the models were fitted and what their scores rest on.

    Parameters
    ----------
    scorer : Scorer
        Of the plan's first condition.
    plan : Plan
    tables : mapping of str to DataFrame
        The stacked tables of every step.
    """
    cohort = scorer.cohort
    ours = {name: model for name, model in traits_in(tables).items() if model.fitted_here}
    yield from _unseen_levels(cohort, plan, ours)
    yield from _adjusted_on_controls(cohort, ours)
    if weighted := [name for name, model in ours.items() if model.has_density_weights]:
        yield from _extreme_weights(tables.get("balance", pd.DataFrame()))
        yield from _inert_weights(tables["fits"][tables["fits"]["strategy"].isin(weighted)])
    yield from _lone_levels(cohort)
    yield from _uncompared(scorer)
    yield from _threshold(cohort, scorer.options)
    yield from _empty_cells(tables["strata" if plan.pooled else "split_metrics"])


def cheaper_nulls(strategies: Sequence[str]) -> Sentences:
    """Yield a note on the strategies whose permutation test used a cheaper fit, if there are any."""
    if strategies:
        yield (
            f"For {series(strategies)}, the permutation test compared a cheaper fit of the true labelling "
            "and of each shuffle, whose hyperparameters came from the unweighted likelihood."
        )


def scored_with_tests(traits: Traits) -> Sentences:
    """Yield a note on the strategies whose adjustment saw the test subjects, if there are any."""
    if names := [name for name, model in traits.items() if model.fitted_here and model.adjusted_with_tests]:
        yield (
            f"The scores of {series(names)} are of an adjustment that saw the test subjects, as in Rao et "
            "al. (2017). They describe no model for new subjects, so none is saved under that name: run "
            "adjusted-train for one."
        )


def poor_overlap(audit: pd.DataFrame) -> Sentences:
    """Yield a warning for each variable of the audit across which the target overlaps poorly."""
    for row in audit.itertuples():
        if row.gaps or row.overlap < POOR_OVERLAP:
            yield (
                f"The target overlaps poorly across {row.variable}{f' ({row.gaps})' if row.gaps else ''}, "
                "so the sample can say little about some kinds of people."
            )


def _unseen_levels(cohort: Cohort, plan: Plan, traits: Traits) -> Sentences:
    affected: dict[str, list[str]] = {}
    for name, model in traits.items():
        if model.sees_confounds and not model.adjusted_with_tests:
            controls = cohort.controls if model.adjusted_on_controls else None
            if unseen := _absent_from_training(cohort, plan, controls):
                affected.setdefault(listing(map(" ".join, unseen), 20), []).append(name)
    for levels, names in affected.items():
        yield (
            f"{listing(names)} cannot learn the effect of a level that is tested but absent from training: "
            f"{levels}. Those subjects are treated as average, with no correction for their level."
        )


def _absent_from_training(cohort: Cohort, plan: Plan, controls: Array | None) -> list[tuple[str, str]]:
    """Each confound and level that some split tests, and that its training subjects or controls lack."""
    unseen = set()
    for split in plan.splits:
        fitted = split.train if controls is None else split.train[controls[split.train]]
        for confound in (confound for confound in cohort.confounds if confound.is_categorical):
            codes = np.setdiff1d(confound.codes[split.test], confound.codes[fitted])
            unseen |= {(confound.name, confound.levels[code]) for code in codes}
    return sorted(unseen)


def _adjusted_on_controls(cohort: Cohort, traits: Traits) -> Sentences:
    names = [name for name, model in traits.items() if model.adjusted_on_controls]
    if names and cohort.controls is not None:
        headline = cohort.target.headline
        yield (
            f"With --adjust-on, the plain {headline.label} of {listing(names)} can beat chance on pure "
            "noise: the adjustment's own error marks each level of a confound, and the model can learn "
            f"those marks. Judge it by its p-value and its {headline.in_population.label}."
        )


def _extreme_weights(balance: pd.DataFrame) -> Sentences:
    if balance.empty:
        return
    worst = balance.iloc[int(np.argmin(balance["effective_sample_size"] / balance["n"]))]
    if worst["effective_sample_size"] < worst["n"] / 3 or balance["largest_weight"].max() > 20:
        yield (
            f"The weights are extreme: up to {balance['largest_weight'].max():.0f} times the mean, with an "
            f"effective sample size as low as {worst['effective_sample_size']:.0f} of {worst['n']}. "
            "Without --truncate-weights or --strategies paper they are capped."
        )


def _inert_weights(fits: pd.DataFrame) -> Sentences:
    if "degrees_of_freedom" not in fits:
        return
    if (inert := fits["degrees_of_freedom"] > 0.99 * (fits["n_train"] - 1)).any():
        yield (
            f"The weights are inert in {inert.sum()} of {len(inert)} splits: the fitted noise is near zero, "
            "so the model passes through every training subject whatever their weight, as images-only does."
        )


def _lone_levels(cohort: Cohort) -> Sentences:
    lone = [f"{c.name} {level}" for c in cohort.confounds for level in cohort.target.lone_levels(c)]
    if lone and cohort.population is None:
        yield f"The population metrics leave out the levels that lack a class: {listing(lone)}."


def _uncompared(scorer: Scorer) -> Sentences:
    """The subjects whom r or the AUC leaves out, because their site has one value of the target."""
    parts = [test.rows[~test.folds.varied] for _, test in scorer.test_sets if test.folds.stay_apart]
    rows, cohort = np.unique(np.concatenate([np.empty(0, int), *parts])), scorer.cohort
    if rows.size and scorer.plan.folds_are_sites and (site := cohort.site):
        levels = (site.levels[code] for code in sorted(set(site.codes[rows])))
        yield (
            f"The {cohort.target.ranking.label} compares subjects within each {site.name}, and so rests on "
            f"{len(scorer.rows) - len(rows):,} of {counted(len(scorer.rows), 'test subject')}: "
            f"{cohort.target.name} has only one value at {listing(levels)}."
        )


def _threshold(cohort: Cohort, options: EvaluationOptions) -> Sentences:
    target, is_default = cohort.target, options.threshold == EvaluationOptions().threshold
    if not is_default and not target.has_two_classes:
        yield f"--threshold has no effect: it is for two classes, and {target.name} is {target.noun}."


def _empty_cells(strata: pd.DataFrame) -> Sentences:
    counts = strata.query("metric == 'n' and value == 0")
    cells = counts["confound"] + " " + counts["level"] + " (" + counts["target_range"] + ")"
    if len(cells):
        yield (
            "Some strata have no test subject, and stratified scores use the others: "
            f"{listing(cells.unique())}."
        )
