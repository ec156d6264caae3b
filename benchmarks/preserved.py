"""How often combat beats chance on simulated noise, when it preserves a covariate tied to target and site.

python benchmarks/preserved.py [--cohorts 150]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from cohorts import cohort_of, problems

from nipype_confound.data.cohort import Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import evaluate
from nipype_confound.options.table import DesignOptions


def p_values(seed: int, role: str) -> pd.Series:
    rng, site = np.random.default_rng(seed), np.arange(150) % 3
    target = site + rng.normal(size=150)
    covariate = Variable("x", target + 0.8 * rng.normal(size=150))
    features = (rng.normal(size=(150, 60)) + rng.normal(size=(3, 60))[site]) * (1 + 0.4 * site[:, None])
    confounds = [Variable("site", site, ("A", "B", "C")), *[covariate] * (role == "preserved confound")]
    cohort = replace(
        cohort_of(Variable("y", target), *confounds), preserved=(covariate,) * (role != "unused")
    )
    plan = make_plan(cohort, DesignOptions(design="holdout", train_size=100), seed)
    (condition,), (split,) = plan.conditions, plan.splits
    shuffles = draw_permutations(cohort, plan, condition, 39, seed)
    predicted = problems(cohort, features, split, ["combat"])["combat"].predict(
        np.vstack([target, target[shuffles]])
    )
    null = shuffles[:, split.test], predicted[1:]
    metrics = evaluate(Scorer(cohort, plan, condition), predicted[0], seed, null).metrics
    return metrics.set_index("metric")["p_value"].dropna()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cohorts", type=int, default=150)
    seeds = range(parser.parse_args().cohorts)
    for role in ("unused", "preserved", "preserved confound"):
        rejected = (pd.DataFrame([p_values(seed, role) for seed in seeds]) <= 0.05).mean()
        print(f"{role}: {(100 * rejected).round(1).to_dict()}", flush=True)
