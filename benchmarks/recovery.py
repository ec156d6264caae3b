"""How much of the confounding penalty `prior-corrected` recovers, and how often a person's interval holds.

    python benchmarks/recovery.py DATA_FOLDER [--seeds 8] [--group held-out] [--population 0.4]

The folder holds ixi/ (CC BY-SA 3.0) and abide/ (CC BY-NC-SA). Each seed gives 8 splits of the bias
experiment for each strength of bias. The error is the MSE for a score, and 1 - AUC for classes.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import Setting, components_of
from recovery_settings import setting_groups

from nipype_confound.data.cohort import Array, Cohort, Population
from nipype_confound.data.splits import BiasedSampler, Split, bias_direction, make_plan
from nipype_confound.evaluation.metrics import auc
from nipype_confound.models.fitting import Fitted, SplitFitter
from nipype_confound.models.gp.kernels import LINEAR, Candidates, Rbf
from nipype_confound.models.strategies import BASELINE, STRATEGIES
from nipype_confound.options.table import DesignOptions, ModelOptions

NAMES = [BASELINE, "offset-corrected", "prior-corrected"]
BIASES = (0.55, 0.75)
FIRST_SEED = 100
"""Lower seeds were used to choose the strategy's constants."""


def experiments(setting: Setting, n_seeds: int) -> Iterator[tuple[int, float, Cohort, Array, Split]]:
    for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
        cohort, features = setting.load(seed)
        for bias in BIASES:
            options = DesignOptions(design="bias-experiment", train_size=setting.train_size, bias=bias)
            for split in make_plan(cohort, options, seed).splits:
                if split.condition == "biased":
                    yield seed, bias, cohort, features, split
                elif bias == BIASES[0]:
                    yield seed, 0.0, cohort, features, split


def in_related_population(cohort: Cohort, split: Split, correlation: float) -> tuple[Cohort, Split]:
    """Test on a draw with that correlation, and give the model a table of such a draw from other people."""
    direction, rng = bias_direction(cohort), np.random.default_rng(split.number)
    others = np.setdiff1d(np.arange(len(cohort)), split.test)
    tested, listed = (
        pool[BiasedSampler(cohort.take(pool), direction[pool], len(pool) // 2, correlation).draw(rng)]
        for pool in (split.test, others)
    )
    table, rows = cohort.take(listed), np.arange(len(cohort))
    return (
        replace(cohort, population=Population(table.target, table.confounds)),
        Split.of(np.isin(rows, split.train), np.isin(rows, tested), split.number, split.condition),
    )


def fits(cohort: Cohort, features: Array, split: Split, names: list[str], kernel: str) -> dict[str, Fitted]:
    def candidates(transform: str | None):
        linear = components_of(cohort, features, split, transform)
        if kernel == "linear" or transform is None:
            return linear
        return Candidates(
            np.ones((1, 1)), lambda c: linear if c[1] == LINEAR else Rbf(linear, c[1]).components()
        )

    made = {transform: candidates(transform) for transform in {STRATEGIES[name].transform for name in names}}
    options = ModelOptions(kernel=kernel)
    return {
        name: SplitFitter(cohort, split, STRATEGIES[name], made[STRATEGIES[name].transform], options, 0).fit()
        for name in names
    }


def scored(fitted: Fitted, observed: Array) -> dict[str, object]:
    if fitted.margin is None:
        area = auc(observed[None], fitted.predicted[None], np.ones((1, len(observed))))[0]
        return {"kind": "classes", "error": 1 - area, "brier": np.mean((fitted.predicted - observed) ** 2)}
    errors = np.abs(fitted.predicted - observed)
    return {
        "kind": "scores",
        "error": np.mean(errors**2),
        "interval covers": 100 * np.mean(errors <= fitted.margin),
        "1.96 sd covers": 100 * np.mean(errors <= 1.96 * fitted.predicted_sd),
        "margin over needed": fitted.margin / np.quantile(errors, 0.95),
    }


def measure(chosen: list[Setting], arguments: argparse.Namespace) -> pd.DataFrame:
    """A row for each strategy on each split."""
    rows = []
    for setting in chosen:
        for seed, bias, cohort, features, split in experiments(setting, arguments.seeds):
            if arguments.population:
                cohort, split = in_related_population(cohort, split, arguments.population)
            labels = {"setting": setting.name, "seed": seed, "bias": bias}
            rows += [
                {**labels, "strategy": name, **scored(fitted, cohort.target.values[split.test])}
                for name, fitted in fits(
                    cohort, features, split, arguments.strategies, arguments.kernel
                ).items()
            ]
    return pd.DataFrame(rows)


def relative_errors(rows: pd.DataFrame) -> pd.DataFrame:
    """For each setting, in percent of the baseline's error after unbiased training."""
    errors = rows.pivot_table("error", "setting", ["bias", "strategy"], sort=False)
    return 100 * errors.div(errors[0.0, BASELINE], axis=0)


def shares(rows: pd.DataFrame) -> pd.Series:
    """The sum of gains over the sum of penalties. "Net" leaves out what is gained without any bias too."""
    total, found = relative_errors(rows).sum(), {}
    for bias in BIASES:
        penalty, gain = total[bias, BASELINE] - total[0.0, BASELINE], total[bias, BASELINE] - total[bias]
        recovered = 100 * gain / penalty
        found[bias, "recovered"] = recovered
        found[bias, "over offset"] = recovered - recovered["offset-corrected"]
        found[bias, "net"] = 100 * (gain - (total[0.0, BASELINE] - total[0.0])) / penalty
    found[0.0, "cost"] = 100 * (total[0.0] / total[0.0, BASELINE] - 1)
    return pd.concat(found)


def with_errors(rows: pd.DataFrame) -> pd.DataFrame:
    """`shares`, with Monte Carlo standard errors by a jackknife over seeds."""
    each = pd.DataFrame([shares(rows[rows["seed"] != seed]) for seed in rows["seed"].unique()])
    errors = each.std(ddof=0) * np.sqrt(len(each) - 1)
    return shares(rows).combine(errors, "{:.1f} ± {:.1f}".format).unstack().drop(columns=BASELINE)


def report(group: str, rows: pd.DataFrame, has_penalty: bool) -> None:
    for kind, own in rows.groupby("kind"):
        print(f"\n{group}, {kind}: error in percent of the unbiased {BASELINE}")
        print(relative_errors(own).sort_index(axis=1).round(1).to_string())
        if has_penalty:
            print(with_errors(own).to_string())
    for column in ("brier", "interval covers", "1.96 sd covers", "margin over needed"):
        if column in rows:
            table = rows.pivot_table(column, "setting", ["bias", "strategy"], sort=False).sort_index(axis=1)
            print(f"\n{group}: {column}", table.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--group", choices=["tuning", "held-out", "limits"], help="all, unless you name one")
    parser.add_argument("--only", default="", help="the settings whose names contain this")
    parser.add_argument("--strategies", nargs="+", default=NAMES)
    parser.add_argument("--kernel", default="linear")
    parser.add_argument("--population", type=float, help="the target-confound correlation in the population")
    parser.add_argument("--save", type=Path, help="a folder for each group's rows, as TSV")
    arguments = parser.parse_args()
    for group, chosen in setting_groups(arguments.data).items():
        chosen = [setting for setting in chosen if arguments.only in setting.name]
        if chosen and arguments.group in (None, group):
            rows = measure(chosen, arguments)
            if arguments.save:
                rows.to_csv(arguments.save / f"{group}.tsv", sep="\t", index=False)
            report(group, rows, has_penalty=not arguments.population)
