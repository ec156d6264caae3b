"""How often the verdict on a hidden confound is false, and how often a real signal earns it.

The cohorts are simulated, and rates are in percent. Constants were chosen on other seeds than are reported.
"""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from cohorts import Sample, cohort_from, levels
from harness import Estimate, Run, Tables, main
from scipy.special import ndtri

from nipype_confound.data.cohort import Array
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.findings import Finding, about_sensitivity
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.sensitivity import readability, sensitivity_table
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.predictions import ModelTraits
from nipype_confound.options.table import BASELINE, DEFAULT_STRATEGIES, DesignOptions


@dataclass(frozen=True)
class Case:
    """A named and a hidden confound that are alike, and independent. All noise has a size of 1."""

    n: int = 300
    n_features: int = 30
    tie: float = 0.5
    """The target's slope on each confound, before it is cut into classes."""
    effect: float = 0.3
    signal: float = 0.0
    """The standard deviations of the features' slopes on each confound, and on the target."""
    has_hidden: bool = True
    overlap: float = 0.0
    """The correlation of two continuous confounds' patterns in the features."""
    reliability: float = 1.0
    """Of the named confound's measurement."""
    n_sites: int = 0
    """Both confounds have this many levels, and each level its own pattern. With 0 they are continuous."""
    n_classes: int = 0
    n_scans: int = 1
    design: str = "cross-validation"
    strategy: str = DEFAULT_STRATEGIES[0]
    from_elsewhere: bool = False
    """Only the predictions are known, as in `evaluate`."""

    def sample(self, rng: np.random.Generator) -> Sample:
        """Draw a cohort, which records only the named confound."""
        n = self.n // self.n_scans
        common = np.sqrt(self.overlap) * rng.normal(size=self.n_features)
        named, of_target, of_features = self._confound(rng, n, common)
        if self.reliability < 1:
            named = named + np.sqrt(1 / self.reliability - 1) * rng.normal(size=n)
        if self.has_hidden:
            _, on_target, on_features = self._confound(rng, n, common)
            of_target, of_features = of_target + on_target, of_features + on_features
        target = severity = self.tie * of_target + rng.normal(size=n)
        if self.n_classes:
            codes = np.searchsorted(
                ndtri(np.arange(1, self.n_classes) / self.n_classes), target / target.std()
            )
            target, severity = levels(codes), (codes - codes.mean()) / codes.std()
        features = self.effect * of_features + rng.normal(size=(n, self.n_features))
        features += np.outer(severity, self.signal * rng.normal(size=self.n_features))
        person = np.repeat(np.arange(n), self.n_scans)
        features = features[person] + 0.3 * (self.n_scans > 1) * rng.normal(size=(self.n, self.n_features))
        confounds = {"site" if self.n_sites else "age": named[person]}
        return cohort_from(target[person], person if self.n_scans > 1 else None, **confounds), features

    def _confound(self, rng: np.random.Generator, n: int, common: Array) -> tuple[Any, Array, Array]:
        """Its column, and its effects of unit variance on the target and on each feature."""
        if not self.n_sites:
            values, own = rng.normal(size=n), np.sqrt(1 - self.overlap) * rng.normal(size=self.n_features)
            return values, values, np.outer(values, common + own)
        site, patterns = rng.permutation(n) % self.n_sites, rng.normal(size=(self.n_sites, self.n_features))
        patterns = (patterns - patterns.mean(axis=0)) * np.sqrt(self.n_sites / (self.n_sites - 1))
        return levels(site), (site - site.mean()) / site.std(), patterns[site]


_WEAK = Case(signal=0.15)
CASES = {
    "hidden only, n = 300": Case(),
    "hidden only, fainter": Case(tie=0.4, effect=0.15),
    "hidden only, stronger": Case(tie=0.7, effect=0.5),
    "hidden only, like patterns": Case(overlap=0.6),
    "hidden only, n = 100": Case(n=100),
    "hidden only, two classes": Case(n_classes=2, n_sites=2),
    "hidden only, three classes": Case(n_classes=3),
    "hidden only, ten sites": Case(n_sites=10, effect=0.7),
    "hidden only, three scans of each": Case(n_scans=3),
    "hidden only, holdout": Case(design="holdout"),
    "hidden only, new sites": Case(n_sites=4, effect=0.5, design="leave-one-site-out"),
    "hidden only, bias experiment": Case(design="bias-experiment"),
    "hidden only, as a reliability of 0.5": Case(has_hidden=False, tie=0.7, effect=0.4, reliability=0.5),
    "hidden only, from elsewhere and plain": Case(strategy=BASELINE, from_elsewhere=True),
    "hidden only, from elsewhere and adjusted": Case(strategy="adjusted-train", from_elsewhere=True),
    "hidden only, from elsewhere and offset": Case(strategy="offset-corrected", from_elsewhere=True),
    "weak signal and hidden": _WEAK,
    "weak signal alone": replace(_WEAK, has_hidden=False),
    "weak signal, two classes": replace(_WEAK, n_classes=2, n_sites=2),
    "weak signal, from elsewhere": replace(_WEAK, strategy=BASELINE, from_elsewhere=True),
    "strong signal alone": Case(signal=0.3, has_hidden=False),
}


def judged(case: Case, sample: Sample, seed: int) -> Finding:
    """Return one cohort's finding. A run's also needs the permutation test, which is left out for speed."""
    (cohort, features), folds = sample, {"folds": 5} if case.design == "cross-validation" else {}
    plan = make_plan(cohort, DesignOptions(design=case.design, **folds), seed)
    made = cross_predict(features, cohort, plan, case.strategy, seed=seed)
    tables, name, traits = dict(made.tables), made.strategy, made.traits
    if case.from_elsewhere:
        name, traits = "model", ModelTraits(fitted_here=False)
        tables["predictions"] = tables["predictions"].assign(strategy=name)
    else:
        tables["audit"] = readability(cohort, features).assign(variable=cohort.confounds[0].name)
    scorer = Scorer(cohort, plan, plan.splits[0].condition)
    return about_sensitivity(sensitivity_table(tables, name, {name: traits}, scorer, seed))


def verdicts(run: Run) -> Tables:
    """The share of each verdict. A yes is false in the cases that are named 'hidden only'."""
    rows = {}
    for name, case in run.chosen(CASES, ("three classes", "weak signal, from")):
        found = pd.DataFrame(
            vars(judged(case, case.sample(np.random.default_rng([seed, zlib.crc32(name.encode())])), seed))
            for seed in run.seeds(400, first=1_000_000 * run.tuning)
        )
        rows[name] = {
            "yes": Estimate.mean_of(100 * (found["verdict"] == "yes")),
            "no": 100 * (found["verdict"] == "no").mean(),
            **{why: 100 * (found["reason"] == why).mean() for why in ("weak yardstick", "worst case")},
            "median multiple": found["estimate"].median(),
        }
    yield "verdicts", rows


if __name__ == "__main__":
    main(__doc__, [verdicts], tuning={"action": "store_true", "help": "use the seeds that are kept for that"})
