"""Which remedy helps, and how well one biased sample tells the population's error.

    python benchmarks/remedies.py DATA_FOLDER [--seeds 16]

The folder holds ixi/ (CC BY-SA 3.0) and abide/ (CC BY-NC-SA). Each seed gives 8 biased and 8
unbiased splits of the bias experiment. Takes about ten minutes on one core.

recovery.py measures `prior-corrected`, two classes and a stronger bias.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import Setting, problems, settings

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import Split, make_plan
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.models.corrections import offset_correction
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.options.table import DesignOptions

STRATEGIES = ["images-only", "adjusted", "adjusted-train", "images-confounds", "weighted", "offset-corrected"]
VARIANTS = {
    "whole offset": ("images-only", 1.0, 0.0),
    "whole offset and slope": ("images-only", 1.0, 1.0),
    "0.7 of the offset": ("images-only", 0.7, 0.0),
    "correction after weighted": ("weighted", 0.7, 0.5),
    "correction after adjusted": ("adjusted", 0.7, 0.5),
}
"""The other forms of the offset correction: the model corrected, and the shares of offset and slope."""


def variant(fitted: dict[str, SplitFitter], targets: Array, base: str, *shares: float) -> Array:
    problem, corrected = fitted[base], fitted["offset-corrected"]
    learner = problem._learn(targets, problem._weights(targets))[0]
    output = offset_correction(learner.held_out_scores(), targets, corrected._design, *shares)
    return output.apply(learner.test_scores(), corrected._test_design)[0]


def mean_errors(setting: Setting, n_seeds: int) -> pd.DataFrame:
    rows = []
    for cohort, features, split in setting.experiments(n_seeds):
        fitted, target = problems(cohort, features, split, STRATEGIES), cohort.target.values
        predicted = {name: problem.fit().predicted for name, problem in fitted.items()}
        predicted |= {
            name: variant(fitted, target[split.train][None], *form) for name, form in VARIANTS.items()
        }
        errors = {name: np.mean((values - target[split.test]) ** 2) for name, values in predicted.items()}
        rows.append({"condition": split.condition, **errors})
    return pd.DataFrame(rows).groupby("condition").mean()


def compare_remedies(chosen: list[Setting], n_seeds: int) -> None:
    errors = pd.concat({setting.name: mean_errors(setting, n_seeds) for setting in chosen})
    biased, unbiased = (errors.xs(condition, level=1) for condition in ("biased", "unbiased"))
    penalty = biased["images-only"] - unbiased["images-only"]
    recovered = 100 * biased.rsub(biased["images-only"], axis=0).div(penalty, axis=0)
    recovered = recovered[penalty > 0.01 * unbiased["images-only"]]  # a share of nothing means nothing
    recovered.loc["mean"] = recovered.mean()
    cost = 100 * (unbiased.div(unbiased["images-only"], axis=0) - 1)
    print("\nMSE", errors[STRATEGIES].round(1).to_string(), sep="\n")
    print("\nPenalty recovered, %", recovered.iloc[:, 1:].round().T.to_string(), sep="\n")
    print("\nCost with unbiased training, %", cost.iloc[:, 1:].round(1).T.to_string(), sep="\n")


def estimates(cohort: Cohort, features: Array, split: Split, names: list[str]) -> list[dict]:
    """Cross-validate within the biased sample, and compare with the error on the untouched half."""
    sample, own = cohort.take(split.train), features[split.train]
    plan = make_plan(sample, DesignOptions(), seed=split.number)
    scorer, folds = (
        Scorer(sample, plan, "observed"),
        [problems(sample, own, fold, names) for fold in plan.splits],
    )
    rows = []
    for name, problem in problems(cohort, features, split, names).items():
        truth = np.mean((problem.fit().predicted - cohort.target.values[split.test]) ** 2)
        predicted = np.concatenate([fold[name].fit().predicted for fold in folds])
        scores, row = scorer.resampled(predicted, seed=0, strata=False), {"strategy": name, "truth": truth}
        for key in (Key("mse"), Key("population_mse")):
            low, high = scorer.interval(key, scores[key])
            row |= {key.metric: scores[key].value, f"{key.metric} covers": low <= truth <= high}
        rows.append(row)
    return rows


def check_estimates(chosen: list[Setting], n_seeds: int) -> None:
    rows = [
        {"setting": setting.name, "seed": number // 16, **row}
        for setting in chosen
        for number, (cohort, features, split) in enumerate(setting.experiments(n_seeds))
        if split.condition == "biased"
        for row in estimates(cohort, features, split, [name for name in STRATEGIES if name != "adjusted"])
    ]
    by_seed = pd.DataFrame(rows).groupby(["strategy", "setting", "seed"], sort=False).mean()
    truth, ratios = by_seed.pop("truth"), ["mse", "population_mse"]
    by_seed[ratios] = by_seed[ratios].div(truth.groupby(level=[0, 1]).transform("mean"), axis=0)
    table = by_seed.groupby(level=[0, 1]).agg(["mean", "sem"])
    print(
        "\nEstimate over the error on untouched subjects, and coverage", table.round(3).to_string(), sep="\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=16)
    parser.add_argument("--estimates", action="store_true", help="only check the population's error")
    arguments = parser.parse_args()
    headline, further = settings(arguments.data)
    check_estimates(headline[:4], arguments.seeds)
    for chosen in () if arguments.estimates else (headline, further):
        compare_remedies(chosen, arguments.seeds)
