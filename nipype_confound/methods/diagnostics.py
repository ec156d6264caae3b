"""Facts about a run that its user should know. `report.cautions` puts them into words."""

import numpy as np
import pandas as pd

from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.models.strategies import STRATEGIES, Strategy


def unseen_levels(cohort: Cohort, plan: Plan, strategy: Strategy) -> list[tuple[str, str]]:
    """Each confound and level that is tested in some split where the strategy could not learn it."""
    if not strategy.needs_confounds:
        return []
    unseen = set()
    for split in plan.splits:
        fitted = strategy.transform.fitted_rows(cohort, split) if strategy.transform else split.train
        for confound in (confound for confound in cohort.confounds if confound.is_categorical):
            codes = np.setdiff1d(confound.codes[split.test], confound.codes[fitted])
            unseen |= {(confound.name, confound.levels[code]) for code in codes}
    return sorted(unseen)


def extreme_weights(balance: pd.DataFrame) -> pd.Series | None:
    """The row with the smallest effective share of its subjects, if any weights are extreme."""
    if balance.empty:
        return None
    worst = balance.iloc[int(np.argmin(balance["effective_sample_size"] / balance["n"]))]
    is_extreme = worst["effective_sample_size"] < worst["n"] / 3 or balance["largest_weight"].max() > 20
    return worst if is_extreme else None


def inert_weights(fits: pd.DataFrame) -> Array:
    """For each fit with density weights, whether it passes through every training subject."""
    weighted = fits[fits["strategy"].map(lambda name: STRATEGIES[name].has_density_weights)]
    if "degrees_of_freedom" not in weighted:
        return np.empty(0, bool)
    return (weighted["degrees_of_freedom"] > 0.99 * (weighted["n_train"] - 1)).to_numpy()


def adjusted_on_some(cohort: Cohort, strategies: list[str]) -> list[str]:
    """The strategies whose adjustment saw only a chosen part of each training set."""
    return [
        name
        for name in strategies
        if cohort.controls is not None and name in STRATEGIES and STRATEGIES[name].uses_option("adjust_on")
    ]


def uncompared(scorer: Scorer) -> Array:
    """The cohort's rows that r or the AUC leaves out: their fold has one value of the target."""
    parts = [test.rows[~test.folds.varied] for _, test in scorer.test_sets if test.folds.stay_apart]
    return np.unique(np.concatenate([np.empty(0, int), *parts]))
