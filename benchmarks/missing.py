"""Missing features: what filling them in costs, and whether missingness can pass for signal."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from cohorts import ANATOMY, Sample, abide, cohort_from, ixi, levels
from harness import Estimate, Run, Tables, main
from scipy.special import expit

from nipype_confound.analysis import evaluate
from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.missing import usable
from nipype_confound.data.splits import make_plan
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.numerics import stream
from nipype_confound.options.table import DesignOptions

HEADLINE = "prior-corrected"


def squared_error(cohort: Cohort, features: Array, strategy: str) -> float:
    """Return the mean squared error in five folds, which are the same for any features."""
    rows = cross_predict(features, cohort, make_plan(cohort, DesignOptions(folds=5)), strategy).tables
    return float(((rows["predictions"]["predicted"] - rows["predictions"]["observed"]) ** 2).mean())


def cost(run: Run) -> Tables:
    """The rise in the error of age when 1% of the cells are blanked at random."""
    cohorts: dict[str, Callable[[], Sample]] = {
        "IXI, ANTs": lambda: ixi(run.data, "ANTs", "age", "site"),
        "IXI, FreeSurfer": lambda: ixi(run.data, "FreeSurfer", "age", "site"),
        "ABIDE I": lambda: abide(run.data, ANATOMY, "AGE_AT_SCAN", "SITE_ID"),
    }
    rows = {}
    for name, read in run.chosen(cohorts, ["ANTs"]):
        cohort, features = read()
        masks = [stream(seed, "blanks").random(features.shape) < 0.01 for seed in run.seeds(3, 2)]
        rows[name] = {
            "subjects": len(cohort),
            "complete": float(np.mean([(~mask.any(axis=1)).sum() for mask in masks])),
            "kept": int(min(usable(mask)[0].sum() for mask in masks)),
        }
        for strategy in (HEADLINE, "adjusted-train"):
            whole = squared_error(cohort, features, strategy)
            errors = [squared_error(cohort, np.where(mask, np.nan, features), strategy) for mask in masks]
            rows[name][strategy] = Estimate.mean_of(100 * (pd.Series(errors) / whole - 1))
    yield "percent rise in the MSE", rows


SHARES = {
    "One site lacks five features": lambda site: (site[:, None] == 3) & (np.arange(30) < 5),
    "0 to 18% of a site's cells": lambda site: 0.06 * site[:, None],
}
"""Each cell's chance of being missing."""


def by_site(run: Run) -> Tables:
    """False verdicts of signal, where the site decides both the target and what is missing."""
    rows = {}
    for name, share in run.chosen(SHARES, ["five"]):
        verdicts = []
        for seed in run.seeds(150, 2):
            rng = stream(seed, "missing by site")
            site = rng.permutation(np.repeat(np.arange(4), [36, 32, 30, 22]))
            is_case = rng.random(120) < expit(site - 1.5)
            cohort = cohort_from(
                levels(is_case) if seed % 2 else site + rng.normal(size=120), site=levels(site)
            )
            features = rng.normal(size=(120, 30)) + rng.normal(size=(4, 30))[site]
            features[rng.random(features.shape) < share(site)] = np.nan
            plan = make_plan(cohort, DesignOptions(folds=5), seed)
            fit = cross_predict(features, cohort, plan, HEADLINE, permutations=run.size(100, 20), seed=seed)
            findings = evaluate([fit], seed=seed).findings
            verdicts.append(findings.query("question == 'signal'")["verdict"].item() == "yes")
        rows[name] = {
            "cohorts": len(verdicts),
            "false verdicts": Estimate.mean_of(100.0 * pd.Series(verdicts)),
        }
    yield "percent of cohorts", rows


if __name__ == "__main__":
    main(__doc__, [cost, by_site])
