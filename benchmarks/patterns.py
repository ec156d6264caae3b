"""How often the inference on patterns is wrong, in simulated cohorts.

python benchmarks/patterns.py errors      the family-wise error rate of p_fwe, and its power
python benchmarks/patterns.py coverage    how often low to high holds the pattern's mean over cohorts
python benchmarks/patterns.py speed       the test's time, as a ratio to its matrix products alone
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np

from nipype_confound.data.cohort import Cohort, Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import Plan, make_plan
from nipype_confound.data.targets import as_target
from nipype_confound.evaluation.maps import partial_correlations
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.mapping import pattern_interval, redrawn_duals
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.models.study import map_duals
from nipype_confound.models.transforms import TRANSFORMS
from nipype_confound.options.table import DesignOptions, ModelOptions

WHOLE = Plan("cross-validation", (), pooled=True, drawn_by_target=False)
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

    def draw(self, rng):
        units = np.repeat(np.arange(self.n), rng.integers(1, 4, self.n) if self.families else 1)[: self.n]

        def noise(*shape):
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
        target = Variable("y", score)
        if self.n_classes:
            cuts = np.quantile(score, np.arange(1, self.n_classes) / self.n_classes)
            target = Variable("y", 1.0 * np.digitize(score, cuts), tuple("abcdef"[: self.n_classes]))
        features[:, :N_TRUE] += self.signal * own[:, None]

        measured = age + rng.normal(size=self.n) * np.sqrt(1 / self.reliability - 1)
        confounds = [Variable("site", 1.0 * site, tuple(map(str, range(self.n_sites))))]
        confounds += [Variable("age", measured)] * bool(self.age)
        names = np.array([f"sub-{number:05d}" for number in range(self.n)], object)
        groups = units if self.families and self.tells_families else None
        return Cohort(names, names, as_target(target), tuple(confounds), groups=groups), features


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


def tested(cohort, features, n_shuffles, seed):
    def blocks(width):
        return (features[:, start : start + width] for start in range(0, features.shape[1], width))

    shuffles = draw_permutations(cohort, WHOLE, "observed", n_shuffles, seed)
    return partial_correlations(cohort, blocks, shuffles.__getitem__, n_shuffles)


def errors(n_cohorts, only=""):
    for number, (name, scenario) in enumerate(ERRORS.items()):
        if only not in name:
            continue
        rng = np.random.default_rng([3, number])
        found = [tested(*scenario.draw(rng), 39, seed).p_fwe.min(axis=0) <= 0.05 for seed in range(n_cohorts)]
        true, false = np.hsplit(np.array(found), [N_TRUE if scenario.signal else 0])
        power = f"   true features found {true.mean():4.0%}" if true.size else ""
        print(f"{name:36} any false finding {false.any(axis=1).mean():6.1%}{power}", flush=True)


def pattern_of(cohort, features, split, name, is_first):
    strategy = STRATEGIES[name]
    transform = TRANSFORMS[strategy.transform](cohort, split, 1, lambda: [features])
    train, test = np.split(transform.apply(features)[0], [len(split.train)])
    components = Components.from_features(train, test)
    fitted = SplitFitter(cohort, split, strategy, components, ModelOptions(), 0).fit()
    redrawn = redrawn_duals(components, cohort.take(split.train), 0).T @ train if is_first else None
    return map_duals(components, fitted.learnt[0])[:, 1] @ train, redrawn


def coverage(n_cohorts, only=""):
    for number, (name, (scenario, design, strategy)) in enumerate(COVERAGE.items()):
        if only not in name:
            continue
        rng, rows = np.random.default_rng([4, number]), []
        for seed in range(n_cohorts):
            cohort, features = scenario.draw(rng)
            splits = next(iter(make_plan(cohort, DesignOptions(**design), seed).conditions.values()))
            fits = [pattern_of(cohort, features, split, strategy, split is splits[0]) for split in splits]
            patterns, redrawn = zip(*fits, strict=True)
            rows.append(
                [np.mean(patterns, axis=0), *pattern_interval(patterns, splits, cohort.units, redrawn[0])]
            )
        value, low, high = np.swapaxes(rows, 0, 1)
        truth = (value.sum(axis=0) - value) / (n_cohorts - 1)  # from the other cohorts
        held = (low <= truth) & (truth <= high)
        print(
            f"{name:30} covered {held.mean():6.1%}   true features {held[:, :N_TRUE].mean():6.1%}   "
            f"width {np.mean(high - low):.2f}",
            flush=True,
        )


def speed(*_):
    for n, p in ((400, 157_026), (50_000, 500)):
        rng = np.random.default_rng(0)
        cohort, features = Scenario(n=n, p=N_TRUE).draw(rng)[0], rng.random((n, p), np.float32)
        start = time.process_time()
        tested(cohort, features, 499, 0)
        middle = time.process_time()
        np.ones((499, n), np.float32) @ features
        ours, products = middle - start, time.process_time() - middle
        print(f"{n:,} x {p:,}: {ours:.2f} CPU-seconds in all, {ours / products:.1f} times the products")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["errors", "coverage", "speed"])
    parser.add_argument("--cohorts", type=int)
    parser.add_argument("--only", default="", help="the scenarios whose names hold this text")
    arguments = parser.parse_args()
    measure, default = {"errors": (errors, 1000), "coverage": (coverage, 100), "speed": (speed, 0)}[
        arguments.what
    ]
    measure(arguments.cohorts or default, arguments.only)
