"""How often a verdict or a test is wrong, in simulated cohorts whose truth is known.

Rates are in percent. Constants were chosen on the seeds of --tuning, and are reported on the others.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from cohorts import Sample, Scenario, as_blocks, by_subject, cohort_from, fit_split, levels
from harness import Estimate, Run, Tables, main
from scipy.stats import rankdata, zscore

from nipype_confound.analysis import analyse, audit_confounds, evaluate
from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.data.features import as_features
from nipype_confound.data.splits import Plan, make_plan
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.learners import GaussianProcess, Learner
from nipype_confound.models.predictions import Predictions
from nipype_confound.models.strategies import Strategy, as_strategy
from nipype_confound.numerics import stream
from nipype_confound.options.table import BASELINE, DEFAULT_STRATEGIES, DesignOptions, ModelOptions

N_FRESH = 3000
SCENARIOS = {
    "noise": Scenario(signal=0, effect=0, strategies=DEFAULT_STRATEGIES),
    "site only": Scenario(signal=0),
    "signal only": Scenario(effect=0),
    "signal and site": Scenario(strategies=DEFAULT_STRATEGIES),
    "weak signal and site": Scenario(signal=0.09, effect=0.12, strategies=DEFAULT_STRATEGIES),
    "n = 20": Scenario(n=20),
    "n = 50": Scenario(n=50),
    "n = 1,000": Scenario(n=1000),
    "noise, 21 in 10 folds": Scenario(n=21, folds=10, signal=0, effect=0, strategies=(BASELINE,)),
    "ceiling": Scenario(target="ceiling", effect=0),
    "skewed": Scenario(target="skewed", effect=0),
    "slope by site": Scenario(slope_by_site=0.6),
    "noisy scanner": Scenario(
        noisy_scanner=True, tie=0, effect=0, n=240, strategies=(*Scenario.strategies, "weighted")
    ),
    "curved age only": Scenario(cause="curved age", signal=0),
    "sex x site only": Scenario(cause="sex x site", signal=0),
    "poor overlap": Scenario(cause="age", tie=0.85),
    "three bystanders": Scenario(n_bystanders=3),
    "mismeasured age only": Scenario(cause="age", signal=0, reliability=0.8),
    "new sites": Scenario(cause="sites", tie=0.3, design="leave-one-site-out", n=180),
    "holdout": Scenario(design="holdout", n=240),
    "experiment, inert site": Scenario(
        design="bias-experiment", tie=0, effect=0, n=240, strategies=(BASELINE,)
    ),
    "experiment": Scenario(design="bias-experiment", tie=0, n=240, strategies=(BASELINE, "offset-corrected")),
    "classes, site only": Scenario(target="classes", signal=0),
    "classes, signal and site": Scenario(target="classes", signal=0.12, strategies=DEFAULT_STRATEGIES),
    "classes, rare": Scenario(target="classes", prevalence=0.15, signal=0.12, tie=0.4),
    "classes, far apart in age": Scenario(target="classes", cause="age", tie=0.886, signal=0),
    "classes, noise, one a fold": Scenario(
        n=24, folds=24, target="classes", signal=0, effect=0, strategies=(BASELINE,)
    ),
    "classes, adjusted on controls": Scenario(
        n_features=200,
        target="classes",
        cause="sites",
        signal=0,
        effect=0,
        adjust_on_controls=True,
        strategies=("images-only", "adjusted-train"),
    ),
    "three classes, site only": Scenario(target="three classes", tie=0.5, signal=0),
    "three classes, signal and site": Scenario(target="three classes", tie=0.5, signal=0.15),
    "three classes, age only": Scenario(target="three classes", cause="age", signal=0),
}
Record = tuple[str, float]


@dataclass(frozen=True)
class Truth:
    """The fitted models' MSE or AUC on fresh subjects, by condition and strategy.

    The strategy "mean" predicts the training mean.
    """

    in_population: dict[tuple[str, str], float]
    as_sampled: dict[tuple[str, str], float]

    @property
    def condition(self) -> str:
        """The one that the findings are about."""
        return next(iter(self.in_population))[0]


def findings(run: Run) -> Tables:
    """False and true verdicts of whole analyses, and the coverage of their intervals."""
    seeds = run.seeds(120, first=1_000_000 if run.tuning else 0)
    quick = ("noisy scanner", "new sites", "inert site", "rare", "three classes, age", "mismeasured")
    tables: dict[str, dict[str, dict[str, Estimate]]] = defaultdict(lambda: defaultdict(dict))
    for name, scenario in run.chosen(SCENARIOS, quick):
        records = [(seed, *record) for seed in seeds for record in judged_cohort(name, scenario, seed)]
        for kind, column, estimate in summary(pd.DataFrame(records, columns=["seed", "measure", "value"])):
            tables[kind][name][column] = estimate
    yield from tables.items()


def judged_cohort(name: str, scenario: Scenario, seed: int) -> Iterator[Record]:
    """Analyse one cohort, and yield what was right and wrong in the results."""
    everyone = scenario.study(np.random.default_rng([seed, zlib.crc32(name.encode())]), N_FRESH)
    cohort, features = everyone[0].take(np.arange(scenario.n)), everyone[1][: scenario.n]
    design: dict[str, Any] = {"design": scenario.design}
    design |= {"cross-validation": {"folds": scenario.folds}, "bias-experiment": {"bias": 0.7}}.get(
        scenario.design, {}
    )
    options = {"seed": seed, **design}
    if cohort.target.has_two_classes:
        options["draws"] = 10  # confounding_power.py judges that measure
    results = analyse(features, cohort, strategies=scenario.strategies, permutations=40, **options)
    truth = true_scores(scenario, everyone, make_plan(cohort, DesignOptions(**design), seed), seed)
    yield from about_the_findings(scenario, truth, results.findings)
    yield from about_the_scores(scenario, truth, results.metrics)
    if scenario.prevalence != 0.5:
        for threshold in ("0.5", "prevalence"):
            options |= {"strategies": [BASELINE], "permutations": 0, "threshold": threshold}
            scores = analyse(features, cohort, **options).metrics.set_index("metric")["value"]
            for metric in ("sensitivity", "balanced_accuracy"):
                yield f"thresholds: {metric} at {threshold}", scores[metric]


def true_scores(scenario: Scenario, everyone: Sample, plan: Plan, seed: int) -> Truth:
    """Save each split's model, and score it on the fresh subjects."""
    (people, features), scores = everyone, defaultdict(list)
    own, fresh = people.take(np.arange(scenario.n)), people.take(np.arange(scenario.n, len(people)))
    if scenario.design == "leave-one-site-out":
        fresh = replace(fresh, confounds=(Variable("site", np.zeros(len(fresh)), ("new",)),))
    for split in plan.splits:
        guesses = {"mean": np.full(len(fresh), own.target.values[split.train].mean())}
        for name in scenario.strategies:
            sample = own, features[: scenario.n]
            model = fit_split(sample, split, name, seed=seed, with_model=True, save_subjects=True).model
            confounds = model.recoded(fresh.confounds, may_be_unseen=["site"])
            guesses[name] = model.predict(features[scenario.n :], confounds)[0]
        for name, guess in guesses.items():
            halves = zip(np.split(fresh.target.values, 2), np.split(guess, 2), strict=True)
            scores[split.condition, name].append([true_score(scenario, *half) for half in halves])
    means = {key: np.mean(values, axis=0) for key, values in scores.items()}
    return Truth(*({key: both[side] for key, both in means.items()} for side in (0, 1)))


def true_score(scenario: Scenario, target: Array, predicted: Array) -> float:
    """Return the MSE or the AUC, written out here so that it does not depend on the code under test."""
    if scenario.target == "three classes":
        each = np.broadcast_to(predicted.T, (3, len(target)))
        return np.mean([_auc(target == code, probability) for code, probability in enumerate(each)])
    return (
        _auc(target == 1, predicted) if scenario.target == "classes" else np.mean((predicted - target) ** 2)
    )


def _auc(is_positive: Array, scores: Array) -> float:
    n_positive = is_positive.sum()
    return (rankdata(scores)[is_positive].mean() - (n_positive + 1) / 2) / (len(scores) - n_positive)


def about_the_findings(scenario: Scenario, truth: Truth, table: pd.DataFrame) -> Iterator[Record]:
    """A claim is false in a cohort if any finding of its kind is. Power is of the findings that are true."""
    false: dict[str, bool] = defaultdict(bool)
    for finding in table.itertuples():
        question, verdict = finding.question, finding.verdict
        holds, value = truth_of(finding, scenario, truth)
        if question == "population_score":
            yield "false: withheld", verdict == "not estimable"
        if verdict != "not estimable" and not np.isnan(value) and finding.reason != "same":
            yield f"covers: {question}", finding.low <= value <= finding.high
            if question == "recommendation":
                yield from (("estimate: recommendation", finding.estimate), ("truth: recommendation", value))
            if question == "recommendation" and finding.about != BASELINE:
                yield "estimate: recommended remedy", finding.estimate
                yield "truth: recommended remedy", value
        if holds is not None:
            false[question] |= verdict == "yes" and not holds
            false["any no"] |= verdict == "no" and holds and finding.reason != "same"
            followed = "offset-corrected" if question == "remedy" else BASELINE
            is_followed = finding.strategy == followed or question == "confound"
            if holds and is_followed and question != "recommendation":
                yield f"power: {question}", verdict == "yes"
    yield from ((f"false: {question}", value) for question, value in false.items())


def truth_of(finding: Any, scenario: Scenario, truth: Truth) -> tuple[bool | None, float]:
    """Return whether a yes would be right, and what the interval should cover; None and NaN if unknown."""
    question, about, direction = finding.question, finding.about, 1 if "classes" in scenario.target else -1
    score = {name: value for (which, name), value in truth.in_population.items() if which == truth.condition}
    match question:
        case "population_score":
            return None, score[about]
        case "recommendation":
            return direction * (score[about] - score[BASELINE]) >= 0, score[about]
        case "remedy":
            return direction * (score[about] - score[BASELINE]) > 0, score[about] - score[BASELINE]
        case "beats_mean" | "beats_confounds":
            # Without a signal, a model may beat these, but not for the reason that a reader would suppose.
            value = score[about] - score["mean" if question == "beats_mean" else "confounds-only"]
            return direction * value > 0 and (scenario.signal > 0 or finding.verdict == "no"), value
        case "penalty":
            value = direction * (truth.in_population["unbiased", about] - score[about])
            return (value > 0, value) if scenario.carried else (False, 0.0)
        case "signal":
            return scenario.signal > 0, np.nan
        case "confound":
            return about in scenario.carried and scenario.tie > 0, np.nan
        case "reliance" if finding.strategy == BASELINE and not scenario.noisy_scanner:
            return about in scenario.carried, np.nan
        case "mismeasurement" if finding.strategy == BASELINE and scenario.reliability < 1:
            return None, scenario.reliability
    return None, np.nan


def about_the_scores(scenario: Scenario, truth: Truth, metrics: pd.DataFrame) -> Iterator[Record]:
    """Every estimate counts here, also where the verdicts were withheld."""
    headline, ranking = ("auc", "auc") if "classes" in scenario.target else ("mse", "r")
    for row in metrics[metrics["condition"] == truth.condition].itertuples():
        key = truth.condition, row.strategy
        if row.metric == f"population_{headline}":
            yield f"estimate: {row.strategy}", row.value
            yield f"truth: {row.strategy}", truth.in_population[key]
        if row.metric == headline and row.strategy == BASELINE:
            yield "covers: score as sampled", row.low <= truth.as_sampled[key] <= row.high
        if row.metric == ranking and not (scenario.signal or scenario.effect):
            yield f"noise scores: {row.strategy}", row.value


def summary(records: pd.DataFrame) -> Iterator[tuple[str, str, Estimate]]:
    """Yield one scenario's rates and ratios. Cohorts are the independent units of the Monte Carlo errors."""
    wide = records.astype({"value": float}).pivot_table("value", "seed", "measure", sort=False)
    for measure, column in wide.items():
        values, (kind, _, name) = column.dropna(), measure.partition(": ")
        if kind == "estimate":
            truths = wide[f"truth: {name}"].dropna()
            ratio = values.mean() / truths.mean()
            error = (values - ratio * truths).sem() / truths.mean()
            yield "estimate over truth", name, Estimate(ratio, error)
        elif kind in ("noise scores", "thresholds"):
            yield kind, name, Estimate.mean_of(values)
        elif kind != "truth":
            yield kind, name, Estimate.mean_of(100 * values)


class _AsIfLarge(GaussianProcess):
    """Its weighted permutations get the cheaper fit of large cohorts."""

    def stand_in(self, n_train: int, rank: int) -> Learner | None:
        return super().stand_in(10**6, 10**6)


CHEAPLY_WEIGHTED = replace(as_strategy("weighted"), learner=_AsIfLarge())


@dataclass(frozen=True)
class Null:
    """Cohorts whose target correlates at about 0.6 with the site alone, and 0.85 with age alone."""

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
    strategy: str | Strategy = BASELINE

    def cohort(self, rng: np.random.Generator) -> Cohort:
        """Draw 100 subjects, or 200 for a bias experiment."""
        n = 200 if self.design == "bias-experiment" else 100
        groups = np.repeat(np.arange(n), rng.integers(1, 5, n))[:n] if self.families else np.arange(n)
        site, age = rng.integers(2, size=n)[groups], _related(rng, groups, 1)[:, 0]
        slope = 1.6 * self.age * (site if self.interaction else 1)
        tie = 0 if self.design == "bias-experiment" else 1.5 * self.site * site + slope * age
        score = tie + _related(rng, groups, 1)[:, 0]
        if self.ceiling:
            score = np.clip(np.round(31 - np.exp(0.7 + 0.5 * score)), 0, 30)
        target = levels(score > np.median(score), ("no", "yes")) if self.classes else score
        confounds = {"site": levels(site, "AB")} if self.site else {}
        if self.age:
            confounds["age"] = age
        return cohort_from(target, groups if self.families else None, **confounds)


NULLS = {
    "categorical": Null(),
    "continuous": Null(site=False, age=True),
    "both": Null(age=True),
    "families": Null(families=True),
    "families, both": Null(age=True, families=True),
    "weighted": Null(strategy="weighted"),
    "weighted, cheaper fit": Null(strategy=CHEAPLY_WEIGHTED),
    "diagnosis, both, cheaper fit": Null(age=True, classes=True, strategy=CHEAPLY_WEIGHTED),
    "offset-corrected, both": Null(age=True, strategy="offset-corrected"),
    "diagnosis": Null(classes=True),
    "diagnosis, both": Null(age=True, classes=True),
    "ceiling, continuous": Null(site=False, age=True, ceiling=True),
    "interaction": Null(age=True, interaction=True),
    "diagnosis, interaction": Null(age=True, interaction=True, classes=True),
    "decorrelated, continuous": Null(site=False, age=True, decorrelate_test=True),
    "bias experiment": Null(design="bias-experiment"),
    "bias experiment, continuous": Null(site=False, age=True, design="bias-experiment"),
    "bias experiment, ceiling": Null(site=False, age=True, ceiling=True, design="bias-experiment"),
}


def _related(rng: np.random.Generator, groups: Array, n_columns: int) -> Array:
    """Standard normal values, of which relatives share 70% of the variance."""
    shared, own = rng.normal(size=(2, len(groups), n_columns))
    return np.sqrt(0.7) * shared[groups] + np.sqrt(0.3) * own


def _features_from(causes: Array, cohort: Cohort, rng: np.random.Generator) -> Array:
    return causes @ rng.normal(size=(causes.shape[1], 30)) * 0.5 + _related(rng, cohort.units, 30)


def rejections(predictions: Predictions, seed: int, *metrics: str) -> pd.Series:
    """Return 100 for each metric whose permutation test rejects at 5% in the first condition, or else 0."""
    table = evaluate([predictions], seed=seed).metrics
    first = table[table["condition"] == predictions.plan.splits[0].condition].set_index("metric")
    p_values = first.loc[list(metrics), "p_value"]
    return (100.0 * (p_values <= 0.05)).where(p_values.notna())


def permutations(run: Run) -> Tables:
    """The permutation test's level, where the features carry the confounds and nothing else."""

    def rejected(null: Null, seed: int) -> dict[str, float]:
        rng = np.random.default_rng(seed)
        cohort = null.cohort(rng)
        plan = make_plan(
            cohort, DesignOptions(design=null.design, decorrelate_test=null.decorrelate_test), seed
        )
        causes = design_of(cohort.confounds)
        features = _features_from(
            np.c_[causes, causes.prod(axis=1)] if null.interaction else causes, cohort, rng
        )
        found = cross_predict(features, cohort, plan, null.strategy, permutations=100, seed=seed)
        metrics = ("auc", "balanced_accuracy") if null.classes else ("mse", "balanced_mse")
        return dict(zip(("plain metric", "balanced metric"), rejections(found, seed, *metrics), strict=True))

    cases = run.chosen(NULLS, ("families, both", "both, cheaper fit", "decorrelated", "experiment, ceiling"))
    rows = {name: pd.DataFrame(rejected(null, seed) for seed in run.seeds(400)) for name, null in cases}
    yield "rejections", {name: dict(own.mean(skipna=False)) for name, own in rows.items()}


def audit(run: Run) -> Tables:
    """The audit's level, where the features carry the target and nothing else."""

    def p_value(null: Null, seed: int) -> float:
        rng = np.random.default_rng([seed, 1])
        cohort = null.cohort(rng)
        features = as_features(_features_from(zscore(cohort.target.values)[:, None], cohort, rng), cohort)
        return audit_confounds(cohort, features, seed).tables["audit"]["features_p_value"].iloc[-1]

    found = {name: [p_value(null, seed) for seed in run.seeds(1000)] for name, null in run.chosen(NULLS)}
    yield "rejections", {name: {"audit": 100 * np.mean(np.less_equal(p, 0.05))} for name, p in found.items()}


def cheaper_fit(run: Run) -> Tables:
    """The level of the cheaper weighted test, with two blocks and --kernel auto."""

    def rejected(seed: int) -> float:
        rng, site = np.random.default_rng(seed), np.arange(80) % 2
        cohort = cohort_from(1.2 * site + rng.normal(size=80), site=levels(site, "AB"))
        blocks = [np.outer(site, rng.normal(size=size)) + rng.normal(size=(80, size)) for size in (5, 100)]
        features, plan = as_blocks(blocks, cohort), make_plan(cohort, DesignOptions(folds=2), seed)
        options = ModelOptions(kernel="auto")
        found = cross_predict(
            features, cohort, plan, CHEAPLY_WEIGHTED, options=options, permutations=20, seed=seed
        )
        assert found.has_cheaper_null
        return rejections(found, seed, "mse").item()

    yield "rejections", {"site only": {"mse": Estimate.mean_of(pd.Series(map(rejected, run.seeds(300))))}}


def preserved(run: Run) -> Tables:
    """How often combat beats chance on noise, if it preserves a covariate tied to target and site."""

    def rejected(role: str, seed: int) -> pd.Series:
        rng, site = np.random.default_rng(seed), np.arange(150) % 3
        target = site + rng.normal(size=150)
        cohort = cohort_from(target, site=levels(site, "ABC"), x=target + 0.8 * rng.normal(size=150))
        features = (rng.normal(size=(150, 60)) + rng.normal(size=(3, 60))[site]) * (1 + 0.4 * site[:, None])
        if role != "not used":
            cohort = cohort.with_roles(preserve=cohort.confounds[1:])
        if role != "preserved, and a confound":
            cohort = replace(cohort, confounds=cohort.confounds[:1])
        plan = make_plan(cohort, DesignOptions(design="holdout", train_size=100), seed)
        found = cross_predict(features, cohort, plan, "combat", permutations=40, seed=seed)
        return rejections(found, seed, "mse", "r2", "population_mse", "population_r2")

    roles = ("not used", "preserved", "preserved, and a confound")
    rows = {role: pd.DataFrame(rejected(role, seed) for seed in run.seeds(150)) for role in roles}
    yield "rejections", {role: dict(own.mean(skipna=False)) for role, own in rows.items()}


_SHAPE = (200, 20)
NOISES = {
    "normal, with a site's shift": lambda rng, site: rng.normal(size=_SHAPE) + site[:, None],
    "twice as spread at one site": lambda rng, site: rng.normal(size=_SHAPE) * (1 + site[:, None]),
    "counts, alike at both sites": lambda rng, site: 1.0 * rng.poisson(1, _SHAPE),
}


def adjusted_leak(run: Run) -> Tables:
    """What models read back out of adjusted noise, when the target is tied to the site."""

    def predictions(noise: str, model: str, seed: int, n_permutations: int = 0) -> Predictions:
        rng, site = stream(seed, noise), np.arange(_SHAPE[0]) % 2
        cohort = cohort_from(2.5 * site + rng.normal(size=len(site)), site=levels(site))
        return cross_predict(
            NOISES[noise](rng, site),
            cohort,
            make_plan(cohort, DesignOptions(folds=3), seed),
            as_strategy("adjusted-train").with_estimator(None if model in ("gp", "rbf") else model),
            options=ModelOptions(kernel="rbf" if model == "rbf" else "linear"),
            permutations=n_permutations,
            seed=seed,
        )

    def correlation(noise: str, model: str) -> Estimate:
        tables = (by_subject(predictions(noise, model, seed)) for seed in seeds)
        return Estimate.mean_of(pd.Series(table["observed"].corr(table["predicted"]) for table in tables))

    seeds, models = run.seeds(20), run.size(("gp", "ridge", "rbf", "svr", "forest"), ("rbf", "svr"))
    rows = {noise: {model: correlation(noise, model) for model in models} for noise, _ in run.chosen(NOISES)}
    yield "r of held-out predictions and the target", rows
    noise, seeds = "twice as spread at one site", range(run.size(10, 1) * len(seeds))
    rejected = pd.Series(
        rejections(predictions(noise, "svr", seed, 20), seed, "mse").item() for seed in seeds
    )
    yield "rejections", {noise: {"svr": Estimate.mean_of(rejected)}}


if __name__ == "__main__":
    main(
        __doc__,
        [findings, permutations, audit, cheaper_fit, preserved, adjusted_leak],
        tuning={
            "action": "store_true",
            "help": "findings: use the seeds that are kept for choosing constants",
        },
    )
