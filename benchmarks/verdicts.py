"""How often a verdict or a test is wrong, in simulated cohorts whose truth is known.

Rates are in percent. Constants were chosen on the seeds of --tuning, and are reported on the others.
"""

import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cohorts import Sample, Scenario, as_blocks, by_subject, cohort_from, fit_split, levels
from harness import Estimate, Rate, Run, Tables, main
from scipy.stats import rankdata, zscore

from nipype_confound.analysis import analyse, audit_confounds, correlate_features, evaluate
from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.data.features import as_features
from nipype_confound.data.splits import Plan, Split, make_plan
from nipype_confound.errors import InputError
from nipype_confound.evaluation.association import reliance
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import p_value_table
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.learners import GaussianProcess, Learner
from nipype_confound.models.predictions import Predictions
from nipype_confound.models.strategies import Strategy, as_strategy
from nipype_confound.models.study import Study
from nipype_confound.numerics import stream
from nipype_confound.options.table import BASELINE, DEFAULT_STRATEGIES, DesignOptions, ModelOptions
from nipype_confound.results import Results

N_FRESH, N_PERMUTATIONS = 3000, 20
LIMITS = {"false": (0, 7.5), "p <= 0.05 with no signal": (0, 7.5), "covers": (90, 98)}
_CURVED = Scenario(n=200, n_features=20, cause="four curved", tie=0.75, effect=0.5, signal=0)
_ON_CONTROLS = Scenario(n_features=100, target="classes", cause="sites", tie=0.8, adjust_on_controls=True)
_PRESERVED = Scenario(n_features=300, tie=0, preserved=True, strategies=(*DEFAULT_STRATEGIES[:2], "combat"))
SCENARIOS = {
    "noise": Scenario(signal=0, effect=0),
    "site only": Scenario(signal=0),
    "signal only": Scenario(effect=0),
    "signal and site": Scenario(),
    "weak signal and site": Scenario(signal=0.09, effect=0.12),
    "n = 20": Scenario(n=20),
    "n = 50": Scenario(n=50),
    "n = 1,000": Scenario(n=1000),
    "ceiling": Scenario(target="ceiling", effect=0),
    "skewed": Scenario(target="skewed", effect=0),
    "slope by site": Scenario(slope_by_site=0.6),
    "noisy scanner": Scenario(noisy_scanner=True, tie=0, effect=0, n=240),
    "curved age only": Scenario(cause="curved age", signal=0),
    "curved age and signal": Scenario(cause="curved age"),
    "sex x site only": Scenario(cause="sex x site", signal=0),
    "12 sites x sex only": Scenario(n=360, cause="12 sites x sex", signal=0),
    "four curved only, n = 200": _CURVED,
    "four curved only, n = 800": replace(_CURVED, n=800),
    "four curved and signal": replace(_CURVED, signal=0.1),
    "four curved, absent from the features": replace(_CURVED, signal=0.2, effect=0),
    "extreme weights": Scenario(cause="age", tie=0.75),
    "poor overlap": Scenario(cause="age", tie=0.85),
    "three bystanders": Scenario(n_bystanders=3),
    "three scans of each": Scenario(n=180, n_scans=3),
    "preserved covariate only": replace(_PRESERVED, signal=0),
    "preserved covariate and signal": replace(_PRESERVED, signal=0.06),
    "mismeasured age only": Scenario(cause="age", signal=0, reliability=0.8),
    "new sites": Scenario(cause="sites", tie=0.3, design="leave-one-site-out", n=180),
    "holdout": Scenario(design="holdout", n=240),
    "experiment, inert site": Scenario(design="bias-experiment", tie=0, effect=0, n=240),
    "experiment": Scenario(design="bias-experiment", tie=0, n=240),
    "classes, site only": Scenario(target="classes", signal=0),
    "classes, signal and site": Scenario(target="classes", signal=0.12),
    "classes, n = 50": Scenario(target="classes", n=50),
    "classes, rare": Scenario(target="classes", prevalence=0.15, signal=0.12, tie=0.4),
    "classes, far apart in age": Scenario(target="classes", cause="age", tie=0.886, signal=0),
    "classes, noise, one a fold": Scenario(n=24, folds=24, target="classes", signal=0, effect=0),
    "classes, 20 unrelated sites": Scenario(n=400, target="classes", cause="20 sites", tie=0, signal=0),
    "classes, 12 sites x sex only": Scenario(n=360, target="classes", cause="12 sites x sex", signal=0),
    "classes, 12 sites x age only": Scenario(n=360, target="classes", cause="12 sites x age", signal=0),
    "classes, 2,000 features": Scenario(n=120, n_features=2000, target="classes", cause="sites", signal=0.06),
    "classes, four curved only, n = 200": replace(_CURVED, target="classes"),
    "classes, four curved only, n = 800": replace(_CURVED, target="classes", n=800),
    "classes, four curved and signal": replace(_CURVED, target="classes", signal=0.12),
    "classes, adjusted on controls, noise": replace(_ON_CONTROLS, signal=0, effect=0),
    "classes, adjusted on controls, signal": replace(_ON_CONTROLS, signal=0.07),
    "three classes, site only": Scenario(target="three classes", tie=0.5, signal=0),
    "three classes, signal and site": Scenario(target="three classes", tie=0.5, signal=0.15),
    "three classes, age only": Scenario(target="three classes", cause="age", signal=0),
    # These were written down before any of their results was seen. Choose no constant on them.
    "unseen: heavy tails, unequal sites": Scenario(n=200, target="heavy-tailed", cause="unequal sites"),
    "unseen: classes, siblings, puberty only": Scenario(
        n=200, target="classes", prevalence=0.3, cause="puberty", families=True, signal=0
    ),
    "unseen: counts, drifting scanners only": Scenario(
        n=240, target="count", cause="drift", tie=0.5, lognormal=True, signal=0
    ),
}
CORE = (
    *("noise", "site only", "signal and site", "n = 50", "sex x site only", "three scans of each"),
    *("classes, rare", "classes, 20 unrelated sites"),
    *("classes, 12 sites x sex only", "classes, 12 sites x age only"),
    *(name for name in SCENARIOS if name.startswith("unseen")),
)
"""The scenarios that the manual reports. They too were chosen before their results were seen."""
Record = tuple[str, float]
Judge = Callable[[str, Scenario, int], Iterator[Record]]
"""Gives the measures of one cohort, from its scenario's name, the scenario and its seed."""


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
    quick = ("noisy scanner", "new sites", "inert site", "covariate only", "three classes, age", "siblings")
    scenarios = {name: SCENARIOS[name] for name in CORE} if run.core else SCENARIOS
    yield from _tabulated(run, "findings", judged_cohort, dict(run.chosen(scenarios, quick)), 200)


def p_values(run: Run) -> Tables:
    """The level and the power of each uncorrected p-value in the hardest scenarios, at far less cost."""
    hard = ("four curved", "preserved", "on controls", "unseen", "weak signal", "curved age")
    chosen = {name: each for name, each in SCENARIOS.items() if any(text in name for text in hard)}
    quick = ("absent", "controls, noise")
    yield from _tabulated(run, "p-values", tested_cohort, dict(run.chosen(chosen, quick)), 200)


def _tabulated(
    run: Run, part: str, judge: Judge, scenarios: Mapping[str, Scenario], n_cohorts: int
) -> Tables:
    """Judge the cohorts that the file of --save lacks, and tabulate all that it has of the scenarios."""
    folder = run.save or run.scratch
    folder.mkdir(parents=True, exist_ok=True)
    stem = part + ("-tuning" if run.tuning else "") + (f"-{run.folds}-folds" if run.folds else "")
    path, columns = folder / f"{stem}.tsv", ["scenario", "seed", "measure", "value"]
    scenarios = {name: replace(each, folds=each.folds or run.folds) for name, each in scenarios.items()}
    path.touch()
    done = set(pd.read_table(path, names=columns)[columns[:2]].itertuples(index=False, name=None))
    for seed in run.seeds(n_cohorts, first=1_000_000 * run.tuning):  # so a stopped run has some of each
        for name in (name for name in scenarios if (name, seed) not in done):
            start = time.process_time()
            records = [
                *judge(name, scenarios[name], seed),
                ("cost: CPU seconds", time.process_time() - start),
            ]
            lines = "".join(f"{name}\t{seed}\t{measure}\t{float(value)}\n" for measure, value in records)
            with path.open("ab", buffering=0) as file:  # in one write, so that runs can share the file
                file.write(lines.encode())

    saved = pd.read_table(path, names=columns)
    tables: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    for name in scenarios:
        records = saved[saved["scenario"] == name]
        for kind, column, estimate in summary(records):
            tables[kind][name]["cohorts"] = records["seed"].nunique()
            tables[kind][name][column] = estimate
    yield from tables.items()


def _drawn(name: str, scenario: Scenario, seed: int, n_fresh: int) -> tuple[Sample, Sample, DesignOptions]:
    """The study's subjects, the same followed by the fresh ones, and the design."""
    people, features = scenario.study(np.random.default_rng([seed, zlib.crc32(name.encode())]), n_fresh)
    design = DesignOptions(design=scenario.design, **_design_options(scenario))
    return (people.take(np.arange(scenario.n)), features[: scenario.n]), (people, features), design


def _design_options(scenario: Scenario) -> dict[str, Any]:
    if scenario.design == "bias-experiment":
        return {"bias": 0.7}
    return {"folds": scenario.folds} if scenario.folds and scenario.design == "cross-validation" else {}


def judged_cohort(name: str, scenario: Scenario, seed: int) -> Iterator[Record]:
    """Analyse one cohort as `run` would, but for fewer permutations, and yield what was right and wrong."""
    (cohort, features), everyone, design = _drawn(name, scenario, seed, N_FRESH)
    options = {"design": scenario.design, "strategies": scenario.strategies, **_design_options(scenario)}
    if cohort.target.has_two_classes:
        options["draws"] = 10  # confounding_power.py judges that measure
    try:
        results = analyse(features, cohort, permutations=N_PERMUTATIONS, seed=seed, **options)
    except InputError:
        yield "withheld: refused", True
        return
    yield "withheld: refused", False
    headline = results.findings.query("question == 'recommendation'")["about"].item()
    truth = true_scores(scenario, everyone, make_plan(cohort, design, seed), seed)
    yield from about_the_findings(scenario, truth, results.findings, headline)
    yield from about_the_scores(scenario, truth, results, headline)


def tested_cohort(name: str, scenario: Scenario, seed: int) -> Iterator[Record]:
    """Yield whether each p-value of one cohort is at most 0.05, for the models that are at most risk."""
    (cohort, features), _, design = _drawn(name, scenario, seed, 20)
    plan, headline = make_plan(cohort, design, seed), cohort.target.headline
    kind = "power" if scenario.signal else "p <= 0.05 with no signal"
    strategy = "combat" if scenario.preserved else "adjusted-train" if scenario.adjust_on_controls else None
    strategy = strategy or DEFAULT_STRATEGIES[0]
    found = cross_predict(features, cohort, plan, strategy, permutations=N_PERMUTATIONS, seed=seed)
    table = p_value_table(Scorer(cohort, plan, "observed"), found.values(), found.nulls["observed"])
    for metric, label in ((headline, "plain score"), (headline.in_population, "population score")):
        yield from ((f"{kind}: {label}", p <= 0.05) for p in table["p_value"][table["metric"] == metric.name])
    study = Study(cohort, plan, as_features(features, cohort), ModelOptions().spline_df)
    maps = correlate_features(study, N_PERMUTATIONS - 1, seed=seed)[0]
    yield f"{kind}: any p_fwe", (maps["p_fwe_map"] <= 0.05).any().item()
    if scenario.signal and not scenario.carried:
        audited = audit_confounds(cohort, study.features, seed).tables["audit"]
        for column in ("features_p_value", "own_p_value"):
            yield f"false: audit's {column}", (audited[column] <= 0.05).mean()
        curved = cross_predict(features, cohort, plan, options=ModelOptions(kernel="rbf"))
        tests = reliance(cohort, by_subject(curved)["predicted"].to_numpy(), seed)
        yield "false: reliance", np.mean([test.p_value <= 0.05 for test in tests.values()])


def true_scores(scenario: Scenario, everyone: Sample, plan: Plan, seed: int) -> Truth:
    """Score on the fresh subjects each model that a run saves; in an experiment, those of every sample."""
    (people, features), scores = everyone, defaultdict(list)
    sample = people.take(np.arange(scenario.n)), features[: scenario.n]
    fresh = people.take(np.arange(scenario.n, len(people)))
    if scenario.design == "leave-one-site-out":
        fresh = replace(fresh, confounds=(Variable("site", np.zeros(len(fresh)), ("new",)),))
    for split in [Split("observed", 0, plan.final.roles)] if plan.pooled else plan.splits:
        guesses = {"mean": np.full(len(fresh), people.target.values[split.train].mean())}
        for name in scenario.strategies:
            model = fit_split(sample, split, name, None, seed=seed, with_model=True, save_subjects=True).model
            confounds = model.recoded((*fresh.confounds, *fresh.preserved), may_be_unseen=["site"])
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


def about_the_findings(
    scenario: Scenario, truth: Truth, table: pd.DataFrame, headline: str
) -> Iterator[Record]:
    """A claim is false in a cohort if any finding of its kind is. Power is of the findings that are true."""
    false: dict[str, bool] = defaultdict(bool)
    for finding in table.itertuples():
        question, verdict = finding.question, finding.verdict
        holds, value = truth_of(finding, scenario, truth, headline)
        if question == "recommendation":
            yield "withheld: score", verdict == "not estimable"
        is_widened = question in ("remedy", "beats_headline")  # for their number, so no longer of 95%
        if verdict != "not estimable" and not np.isnan(value) and not is_widened:
            yield f"covers: {question}", finding.low <= value <= finding.high
        if holds is not None:
            false[question] |= verdict == "yes" and not holds
            # That a hidden confound would be enough does not deny a signal.
            denies = verdict == "no" and question != "sensitivity" and finding.reason != "same"
            false["any no"] |= denies and holds
            if holds and (finding.strategy == headline or question in ("confound", "reliance", "penalty")):
                yield f"power: {question}", verdict == "yes"
    yield from ((f"false: {question}", value) for question, value in false.items())


def truth_of(finding: Any, scenario: Scenario, truth: Truth, headline: str) -> tuple[bool | None, float]:
    """Return whether a yes would be right, and what the interval should cover; None and NaN if unknown."""
    question, about, direction = finding.question, finding.about, 1 if "classes" in scenario.target else -1
    score = {name: value for (which, name), value in truth.in_population.items() if which == truth.condition}
    match question:
        case "recommendation":
            return None, score[about]
        case "remedy" | "beats_headline":
            value = score[about] - score[BASELINE if question == "remedy" else headline]
            return direction * value > 0, value
        case "beats_mean" | "beats_confounds":
            # Without a signal, a model may beat these, but not for the reason that a reader would suppose.
            value = score[about] - score["mean" if question == "beats_mean" else "confounds-only"]
            return direction * value > 0 and (scenario.signal > 0 or finding.verdict == "no"), value
        case "penalty":
            value = direction * (truth.in_population["unbiased", about] - score[about])
            return (value > 0, value) if scenario.carried else (False, 0.0)
        case "signal" | "sensitivity":
            return scenario.signal > 0, np.nan
        case "confound":
            return about in scenario.carried and scenario.tie > 0, np.nan
        case "reliance" if finding.strategy == BASELINE and not (
            scenario.noisy_scanner or scenario.preserved
        ):
            return about in scenario.carried, np.nan
    return None, np.nan


def about_the_scores(scenario: Scenario, truth: Truth, results: Results, headline: str) -> Iterator[Record]:
    """Judge the table of metrics, and the maps. Every estimate counts, also where verdicts were withheld."""
    score, ranking = ("auc", "auc") if "classes" in scenario.target else ("mse", "r")
    for row in results.metrics[results.metrics["condition"] == truth.condition].itertuples():
        key, is_tested = (truth.condition, row.strategy), not scenario.signal and np.isfinite(row.p_value)
        if row.metric == f"population_{score}":
            yield f"estimate: {row.strategy}", row.value
            yield f"truth: {row.strategy}", truth.in_population[key]
            if row.strategy != headline:
                yield "covers: the others' scores", row.low <= truth.in_population[key] <= row.high
            if row.strategy != "confounds-only" and row.difference_low < row.difference_high:
                gain = truth.in_population[key] - truth.in_population[truth.condition, BASELINE]
                yield "covers: remedy", row.difference_low <= gain <= row.difference_high
            if is_tested:
                yield f"p <= 0.05 with no signal: {row.strategy}", row.p_value <= 0.05
        if row.metric == score and row.strategy == headline:
            yield "covers: plain score", row.low <= truth.as_sampled[key] <= row.high
        if row.metric == score and is_tested:
            yield "p <= 0.05 with no signal: plain scores", row.p_value <= 0.05
        if row.metric == ranking and not (scenario.signal or (scenario.effect and scenario.tie)):
            yield f"noise scores: {row.strategy}", row.value
    kind = "power" if scenario.signal else "p <= 0.05 with no signal"
    yield f"{kind}: any p_fwe", (results.maps["p_fwe_map"] <= 0.05).any().item()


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
        elif kind in ("noise scores", "cost"):
            yield kind, name, Estimate.mean_of(values)
        elif kind != "truth":
            yield kind, name, Rate(100 * values.mean(), 100 * values.sem(), LIMITS.get(kind, (0, 100)))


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
        [findings, p_values, permutations, audit, cheaper_fit, adjusted_leak],
        save={
            "type": Path,
            "metavar": "FOLDER",
            "help": "findings, p-values: keep each cohort's results here. "
            "A later run adds only the cohorts that are missing, so use a new folder for new code",
        },
        core={"action": "store_true", "help": "findings: the scenarios that the manual reports"},
        folds={
            "type": int,
            "metavar": "K",
            "help": "findings, p-values: in place of a run's ten. The time is nearly in proportion",
        },
        tuning={
            "action": "store_true",
            "help": "findings, p-values: use the seeds that are kept for choosing constants",
        },
    )
