"""How often the inference on patterns is wrong, in simulated cohorts. Rates are in percent."""

import time
from dataclasses import dataclass

import numpy as np
from cohorts import Sample, cohort_from, levels
from harness import Run, Tables, main

from nipype_confound.analysis import correlate_features
from nipype_confound.data.cohort import Array
from nipype_confound.data.features import as_features
from nipype_confound.data.splits import make_plan
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.study import Study
from nipype_confound.options.table import DesignOptions, ModelOptions

N_TRUE = 5


@dataclass(frozen=True)
class Scenario:
    """The first five features carry the target. All carry the confounds, and share some of their noise."""

    n: int = 150
    p: int = 60
    signal: float = 0.35
    n_sites: int = 3
    age: str = ""
    """Its effect on both the target and the features: linear, curved or a step."""
    unequal_noise: bool = False
    n_classes: int = 0
    families: bool = False
    tells_families: bool = True
    reliability: float = 1.0

    def draw(self, rng: np.random.Generator) -> Sample:
        """Simulate one cohort."""
        units = np.repeat(np.arange(self.n), rng.integers(1, 4, self.n) if self.families else 1)[: self.n]

        def noise(*shape: int) -> Array:
            own, shared = rng.normal(size=(2, self.n, *shape))
            return (0.6 * own + 0.8 * shared[units]) if self.families else own

        site, age = (rng.permutation(units[-1] + 1) % self.n_sites)[units], rng.normal(size=self.n)
        ageing = {"": 0 * age, "linear": age, "curved": age**2 - 1, "step": 2.0 * (age > 0.5)}[self.age]
        scale = 1 + self.unequal_noise * (site % 2 + 0.5 * np.abs(age) * bool(self.age))
        own = scale * noise()
        score = 1.2 * (site % 2) + 0.8 * ageing + own
        fixed = np.random.default_rng(0)  # the same population for every cohort
        features = fixed.normal(0, 0.6, (self.n_sites, self.p))[site]
        features += np.outer(ageing, fixed.normal(0, 0.6, self.p))
        features += scale[:, None] * (0.85 * noise(self.p) + 0.5 * noise(1))
        target = score
        if self.n_classes:
            cuts = np.quantile(score, np.arange(1, self.n_classes) / self.n_classes)
            target = levels(np.digitize(score, cuts))
        features[:, :N_TRUE] += self.signal * own[:, None]

        measured = age + rng.normal(size=self.n) * np.sqrt(1 / self.reliability - 1)
        confounds = {"site": levels(site), "age": measured} if self.age else {"site": levels(site)}
        return cohort_from(
            target, units if self.families and self.tells_families else None, **confounds
        ), features


ERRORS = {
    "sites": Scenario(),
    "sites, 40 subjects": Scenario(n=40),
    "20 sites, unequal noise": Scenario(n_sites=20, unequal_noise=True),
    "1,000 features": Scenario(p=1000),
    "sites and age": Scenario(age="linear"),
    "a curve in age, unequal noise": Scenario(age="curved", unequal_noise=True),
    "a step in age": Scenario(age="step"),
    "two classes, age": Scenario(age="linear", n_classes=2),
    "three classes, age": Scenario(age="linear", n_classes=3),
    "families": Scenario(families=True),
    "families, age, two classes": Scenario(families=True, age="linear", n_classes=2),
    "families not declared": Scenario(families=True, tells_families=False),
    "age measured with reliability 0.8": Scenario(age="linear", reliability=0.8),
    "no true feature, sites": Scenario(signal=0),
    "no true feature, age": Scenario(signal=0, age="linear"),
    "no true feature, families, classes": Scenario(signal=0, families=True, n_classes=3),
}
HOLDOUT, EXPERIMENT = {"design": "holdout"}, {"design": "bias-experiment", "train_size": 60}
COVERAGE = {
    "10 folds": (Scenario(), {}, "images-only"),
    "5 folds": (Scenario(), {"folds": 5}, "images-only"),
    "3 folds": (Scenario(), {"folds": 3}, "images-only"),
    "1,000 features": (Scenario(n=100, p=1000), {}, "images-only"),
    "adjusted": (Scenario(age="linear"), {}, "adjusted"),
    "adjusted, no signal": (Scenario(signal=0, p=20), {}, "adjusted"),
    "weighted, two classes": (Scenario(n_classes=2), {}, "weighted"),
    "families": (Scenario(families=True), {}, "images-only"),
    "six sites, each left out": (Scenario(n_sites=6), {"design": "leave-one-site-out"}, "images-only"),
    "bias experiment": (Scenario(n=300, n_sites=2), EXPERIMENT, "images-only"),
    "holdout": (Scenario(), HOLDOUT, "images-only"),
    "holdout, adjusted": (Scenario(age="linear"), HOLDOUT, "adjusted"),
    "holdout, 1,000 features": (Scenario(n=100, p=1000), HOLDOUT, "images-only"),
    "holdout, adjusted, no signal": (Scenario(signal=0, p=20), HOLDOUT, "adjusted"),
}


def p_fwe(sample: Sample, n_permutations: int, seed: int) -> Array:
    """Return each feature's least p-value over the classes, by the step of `analyse` that gives it."""
    cohort, features = sample
    study = Study(cohort, make_plan(cohort), as_features(features, cohort), ModelOptions().spline_df)
    maps, _ = correlate_features(study, n_permutations - 1, seed=seed)
    return np.atleast_2d(maps["p_fwe_map"]).min(axis=0)


def errors(run: Run) -> Tables:
    """The family-wise error rate of p_fwe, and its power."""
    table = {}
    for name, scenario in run.chosen(ERRORS):
        rng = np.random.default_rng([3, list(ERRORS).index(name)])
        p_values = np.array([p_fwe(scenario.draw(rng), 40, seed) for seed in run.seeds(1000)])
        found = np.where(np.isnan(p_values), np.nan, 100.0 * (p_values <= 0.05))
        true, false = np.hsplit(found, [N_TRUE if scenario.signal else 0])
        table[name] = {"any false finding": false.max(axis=1).mean()}
        if scenario.signal:
            table[name]["true features found"] = true.mean()
    yield "p_fwe <= 0.05", table


def coverage(run: Run) -> Tables:
    """How often a pattern's interval holds its mean over the other cohorts."""
    table = {}
    for name, (scenario, design, strategy) in run.chosen(COVERAGE):
        rng, rows = np.random.default_rng([4, list(COVERAGE).index(name)]), []
        for seed in run.seeds(100, 2):
            cohort, features = scenario.draw(rng)
            maps = cross_predict(
                features, cohort, make_plan(cohort, DesignOptions(**design), seed), strategy
            ).maps
            rows.append([maps[f"pattern_{kind}"].isel(condition=0) for kind in ("map", "low", "high")])
        value, low, high = np.swapaxes(rows, 0, 1)
        truth = (value.sum(axis=0) - value) / (len(value) - 1)
        held = 100 * ((low <= truth) & (truth <= high))
        table[name] = {
            "covered": held.mean(),
            "true features": held[:, :N_TRUE].mean(),
            "width": np.mean(high - low),
        }
    yield "95% intervals", table


def speed(run: Run) -> Tables:
    """The test's time, as a ratio to its matrix products alone."""
    table = {}
    for n, p in run.size([(400, 157_026), (50_000, 500)], [(200, 5000)]):
        rng = np.random.default_rng(0)
        cohort, features = Scenario(n=n, p=N_TRUE).draw(rng)[0], rng.random((n, p), np.float32)
        start = time.process_time()
        p_fwe((cohort, features), 500, 0)
        middle = time.process_time()
        np.ones((499, n), np.float32) @ features
        ours, products = middle - start, time.process_time() - middle
        table[f"{n:,} x {p:,}"] = {"CPU seconds": ours, "over the products": ours / products}
    yield "500 permutations", table


if __name__ == "__main__":
    main(__doc__, [errors, coverage, speed])
