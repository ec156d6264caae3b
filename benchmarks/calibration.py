"""How often each test rejects a true null at the 5% level, in simulated cohorts of 100 subjects.

    python benchmarks/calibration.py [--cohorts 400] [--only TEXT] [--audit]

For the permutation test the features carry the confounds and nothing of the target. For the
reliance test and the audit they carry the target and nothing of the confounds.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from cohorts import cohort_of, problems

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.association import given_the_target
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import p_value, reliance_table
from nipype_confound.numerics import standardised
from nipype_confound.options.table import DesignOptions

N_FEATURES, N_SHUFFLES = 30, 99


@dataclass(frozen=True)
class Null:
    name: str
    site: bool = True
    age: bool = False
    families: bool = False
    classes: bool = False
    ceiling: bool = False
    """The target is skewed and bounded, like the MMSE."""
    interaction: bool = False
    """Age acts at one site only, on the target and on the features."""
    decorrelate_test: bool = False
    design: str = "cross-validation"
    strategy: str = "images-only"
    quickly: bool = False
    """The cheaper fit that large cohorts get for a weighted model."""

    def cohort(self, rng: np.random.Generator) -> Cohort:
        """The target's correlation is about 0.6 with the site alone and 0.85 with age alone."""
        n = 200 if self.design == "bias-experiment" else 100
        groups = np.repeat(np.arange(n), rng.integers(1, 5, n))[:n] if self.families else np.arange(n)
        site, age = rng.integers(2, size=n)[groups], related(rng, groups, 1)[:, 0]
        slope = 1.6 * self.age * (site if self.interaction else 1)
        tie = 0 if self.design == "bias-experiment" else 1.5 * self.site * site + slope * age
        score = tie + related(rng, groups, 1)[:, 0]
        if self.ceiling:
            score = np.clip(np.round(31 - np.exp(0.7 + 0.5 * score)), 0, 30)
        target = (
            Variable("y", 1.0 * (score > np.median(score)), ("no", "yes"))
            if self.classes
            else Variable("y", score)
        )
        confounds = [Variable("site", site, ("A", "B"))] * self.site + [Variable("age", age)] * self.age
        return cohort_of(target, *confounds, groups=groups if self.families else None)


NULLS = [
    Null("categorical"),
    Null("continuous", site=False, age=True),
    Null("both", age=True),
    Null("families", families=True),
    Null("families, both", age=True, families=True),
    Null("weighted", strategy="weighted"),
    Null("weighted, cheaper fit", strategy="weighted", quickly=True),
    Null("diagnosis, both, cheaper fit", age=True, classes=True, strategy="weighted", quickly=True),
    Null("offset-corrected, both", age=True, strategy="offset-corrected"),
    Null("diagnosis", classes=True),
    Null("diagnosis, both", age=True, classes=True),
    Null("ceiling, continuous", site=False, age=True, ceiling=True),
    Null("interaction", age=True, interaction=True),
    Null("diagnosis, interaction", age=True, interaction=True, classes=True),
    Null("decorrelated, continuous", site=False, age=True, decorrelate_test=True),
    Null("bias experiment", design="bias-experiment"),
    Null("bias experiment, continuous", site=False, age=True, design="bias-experiment"),
    Null("bias experiment, ceiling", site=False, age=True, ceiling=True, design="bias-experiment"),
]


def related(rng: np.random.Generator, groups: Array, n_columns: int) -> Array:
    """Standard normal values, of which relatives share 70% of the variance."""
    shared, own = rng.normal(size=(2, len(groups), n_columns))
    return np.sqrt(0.7) * shared[groups] + np.sqrt(0.3) * own


def features_from(causes: Array, cohort: Cohort, rng: np.random.Generator) -> Array:
    return causes @ rng.normal(size=(causes.shape[1], N_FEATURES)) * 0.5 + related(
        rng, cohort.units, N_FEATURES
    )


def one_cohort(null: Null, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    cohort = null.cohort(rng)
    target, plan = (
        cohort.target.values,
        make_plan(cohort, DesignOptions(design=null.design, decorrelate_test=null.decorrelate_test), seed),
    )
    condition, splits = next(iter(plan.conditions.items()))
    scorer, shuffles = (
        Scorer(cohort, plan, condition),
        draw_permutations(cohort, plan, condition, N_SHUFFLES, seed),
    )

    def predict(features: Array, strategy: str, labellings: Array, quickly: bool = False) -> Array:
        fitted = (problems(cohort, features, split, [strategy])[strategy] for split in splits)
        return np.hstack([problem.predict(labellings, quickly=quickly) for problem in fitted])

    causes = design_of(cohort.confounds)
    confounded = features_from(
        np.c_[causes, causes.prod(axis=1)] if null.interaction else causes, cohort, rng
    )
    predicted = predict(confounded, null.strategy, np.vstack([target, target[shuffles]]), null.quickly)
    scores, nulls = scorer.estimates(predicted[0]), scorer.nulls(shuffles[:, scorer.rows], predicted[1:])
    metrics = (
        ("auc", "balanced_accuracy", "population_auc")
        if null.classes
        else ("mse", "balanced_mse", "population_mse")
    )
    p_values = {
        column: p_value(metric, scores[Key(metric)][0], nulls[Key(metric)])
        for column, metric in zip(("plain", "balanced", "population"), metrics, strict=True)
    }
    clean = features_from(standardised(target)[:, None], cohort, rng)
    relied = reliance_table(scorer, predict(clean, "images-only", target[None])[0], seed)
    p_values["reliance"] = relied["p_value"].iloc[-1]
    p_values["audit"] = given_the_target(clean, cohort.confounds[-1], cohort, seed).p_value
    rejected = {name: 100.0 * (value <= 0.05) for name, value in p_values.items()}
    return {**rejected, "plain r or AUC": scores[Key("auc" if null.classes else "r")][0]}


def audit_alone(null: Null, seed: int) -> dict[str, float]:
    """The audit fits no model, so it can be measured on many more cohorts."""
    rng = np.random.default_rng([seed, 1])
    cohort = null.cohort(rng)
    clean = features_from(standardised(cohort.target.values)[:, None], cohort, rng)
    return {"audit": 100.0 * (given_the_target(clean, cohort.confounds[-1], cohort, seed).p_value <= 0.05)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cohorts", type=int, default=400)
    parser.add_argument("--only", default="", help="run the nulls whose name has this text")
    parser.add_argument("--audit", action="store_true", help="the audit alone, on other cohorts")
    arguments = parser.parse_args()
    test = audit_alone if arguments.audit else one_cohort
    print("Rejections in %, by the permutation test on three metrics, the reliance test and the audit")
    for null in (null for null in NULLS if arguments.only in null.name):
        rates = pd.DataFrame([test(null, seed) for seed in range(arguments.cohorts)]).mean()
        print(f"{null.name:28}", *(f"{name} {rate:5.2f} " for name, rate in rates.items()), flush=True)
