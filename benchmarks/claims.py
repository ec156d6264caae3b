"""How often each verdict is false, how often a true one is reached, and how often intervals cover.

    python benchmarks/claims.py [--cohorts 120] [--only TEXT ...] [--tuning] [--records FILE] [--outside]

Every cohort is simulated, and is analysed by the functions that the workflow's nodes call. The truth is the
score of the same fitted models on fresh subjects from the population. Rates are in percent, with their Monte
Carlo standard errors. Constants were chosen on the seeds of --tuning, and are reported on the others.
"""

import argparse
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import outside
import pandas as pd
from scenarios import SCENARIOS, Scenario
from scipy.stats import rankdata

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import TEST, UNUSED, Plan, Split, make_plan
from nipype_confound.evaluation.audit import audit
from nipype_confound.evaluation.findings import Finding, conclude, findings_in
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import Null, evaluate
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.strategies import BASELINE, STRATEGIES, transforms_of
from nipype_confound.models.transforms import TRANSFORMS
from nipype_confound.options.table import DesignOptions, EvaluationOptions, ModelOptions

N_FRESH, N_SHUFFLES = 3000, 39
Record = tuple[str, float]


@dataclass(frozen=True, eq=False)
class Study:
    """One cohort with its fits. The dictionaries are by condition and strategy."""

    cohort: Cohort
    features: Array
    plan: Plan
    predicted: dict[tuple[str, str], Array]
    nulls: dict[tuple[str, str], Null]
    truths: dict[tuple[str, str], float]
    """The headline metric in the population; "mean" stands for predicting the training mean."""
    truths_as_sampled: dict[tuple[str, str], float]


def fitted_study(scenario: Scenario, seed: int) -> Study:
    rng = np.random.default_rng([seed, zlib.crc32(scenario.name.encode())])
    everyone, features = scenario.study(rng, N_FRESH)
    cohort, fresh = everyone.take(np.arange(scenario.n)), np.arange(scenario.n, len(everyone)).reshape(2, -1)
    options = DesignOptions(design=scenario.design, folds=scenario.folds, bias=0.7)
    plan, target = make_plan(cohort, options, seed), everyone.target.values
    predicted, truths, nulls = defaultdict(list), defaultdict(list), {}
    for place, (condition, splits) in enumerate(plan.conditions.items()):
        shuffles = draw_permutations(cohort, plan, condition, N_SHUFFLES, seed)[: N_SHUFFLES * (place == 0)]
        labellings = np.vstack([cohort.target.values, target[shuffles]])
        for split in splits:
            if scenario.design == "leave-one-site-out":  # to this split's models, the fresh sites are new
                everyone.site.values[fresh] = everyone.site.values[split.test[0]]
            guesses = {"mean": np.full(fresh.size, target[split.train].mean())}
            for name, fitter in fitters(everyone, features, split, scenario.strategies).items():
                own, theirs = np.split(fitter.predict(labellings), [len(split.test)], axis=1)
                predicted[condition, name].append(own)
                guesses[name] = theirs[0]
            for name, guess in guesses.items():
                pairs = zip(target[fresh], np.split(guess, 2), strict=True)
                truths[condition, name].append([true_score(scenario, *pair) for pair in pairs])
        sources = shuffles[:, np.concatenate([split.test for split in splits])]
        for name in scenario.strategies if len(shuffles) else ():
            nulls[condition, name] = sources, np.hstack(predicted[condition, name])[1:]
    means = {key: np.mean(values, axis=0) for key, values in truths.items()}
    return Study(
        cohort,
        features[: scenario.n],
        plan,
        {key: np.hstack(parts)[0] for key, parts in predicted.items()},
        nulls,
        *({key: both[side] for key, both in means.items()} for side in (0, 1)),
    )


def fitters(everyone: Cohort, features: Array, split: Split, names: Sequence[str]) -> dict[str, SplitFitter]:
    """The split's fits, which also predict the fresh subjects as a saved model would."""
    n_own, n_fresh = len(split.roles), len(everyone) - len(split.roles)
    own, wider = (replace(split, roles=np.r_[split.roles, np.full(n_fresh, role)]) for role in (UNUSED, TEST))
    components = {None: Components.empty(len(wider.train), len(wider.test))}
    for name in transforms_of(names):
        transform = TRANSFORMS[name](everyone, own, 1, lambda: [features])
        rows, mapping = transform.apply(features)
        design = transform.regressors.of(everyone.confounds)[0] if transform.regressors else features[:, :0]
        rows = np.vstack([rows, mapping.apply(features[n_own:], design[n_own:], None)])
        components[name] = Components.from_features(*np.split(rows, [len(split.train)]))
    chosen = [STRATEGIES[name] for name in names]
    return {
        s.name: SplitFitter(everyone, wider, s, components[s.transform], ModelOptions(), 0) for s in chosen
    }


def true_score(scenario: Scenario, target: Array, predicted: Array) -> float:
    """The MSE or the AUC, written out here so that it does not depend on the code under test."""
    if scenario.target == "three classes":
        each = np.broadcast_to(predicted.T, (3, len(target)))
        return np.mean([_auc(target == code, probability) for code, probability in enumerate(each)])
    return (
        _auc(target == 1, predicted) if scenario.target == "classes" else np.mean((predicted - target) ** 2)
    )


def _auc(is_positive: Array, scores: Array) -> float:
    n_positive = is_positive.sum()
    return (rankdata(scores)[is_positive].mean() - (n_positive + 1) / 2) / (len(scores) - n_positive)


def analysed(study: Study, seed: int) -> dict[str, pd.DataFrame]:
    scorers = {name: Scorer(study.cohort, study.plan, name) for name in study.plan.conditions}
    parts = defaultdict(list)
    for (condition, strategy), predicted in study.predicted.items():
        null = study.nulls.get((condition, strategy))
        for name, table in vars(evaluate(scorers[condition], predicted, seed, null)).items():
            parts[name].append(table.assign(condition=condition, strategy=strategy))
    tables = {name: pd.concat(pieces, ignore_index=True) for name, pieces in parts.items()}
    tables["audit"] = audit(study.cohort, study.features, seed)
    return tables | conclude(tables, scorers, seed)


def judged(scenario: Scenario, study: Study, tables: dict[str, pd.DataFrame]) -> Iterator[Record]:
    """A claim is false in a cohort if any finding of its kind is. Power is of the findings that are true."""
    false = defaultdict(bool)
    for finding in findings_in(tables["findings"]):
        question, verdict = finding.question, finding.verdict
        holds, value = truth_of(finding, scenario, study)
        if question == "population_score":
            yield "withheld", verdict == "not estimable"
        if verdict != "not estimable" and not np.isnan(value) and finding.reason != "same":
            yield f"covers: {question}", finding.low <= value <= finding.high
            if question == "recommendation":
                for name in (question, "recommended remedy")[: 1 + (finding.about != BASELINE)]:
                    yield from ((f"estimate: {name}", finding.estimate), (f"truth: {name}", value))
        if holds is not None:
            false[question] |= verdict == "yes" and not holds
            false["any no"] |= verdict == "no" and holds and finding.reason != "same"
            followed = "offset-corrected" if question == "remedy" else BASELINE
            if (
                holds
                and question != "recommendation"
                and (finding.strategy == followed or question == "confound")
            ):
                yield f"power: {question}", verdict == "yes"
    yield from ((f"false: {question}", value) for question, value in false.items())
    yield from about_the_scores(scenario, study, tables["metrics"])


def truth_of(finding: Finding, scenario: Scenario, study: Study) -> tuple[bool | None, float]:
    """Whether a yes would be right, and what the interval should cover; None and NaN where unknown."""
    question, about, condition = finding.question, finding.about, next(iter(study.plan.conditions))
    truth = {name: value for (which, name), value in study.truths.items() if which == condition}
    direction = study.cohort.target.headline.direction
    match question:
        case "population_score":
            return None, truth[about]
        case "recommendation":
            return direction * (truth[about] - truth[BASELINE]) >= 0, truth[about]
        case "remedy":
            return direction * (truth[about] - truth[BASELINE]) > 0, truth[about] - truth[BASELINE]
        case "beats_mean" | "beats_confounds":
            # Without a signal, a model may beat these, but not for the reason that a reader would suppose.
            value = truth[about] - truth["mean" if question == "beats_mean" else "confounds-only"]
            return direction * value > 0 and (scenario.signal > 0 or finding.verdict == "no"), value
        case "penalty":
            value = direction * (study.truths["unbiased", about] - truth[about]) * bool(scenario.carried)
            return value > 0, value
        case "signal":
            return scenario.signal > 0, np.nan
        case "confound":
            return about in scenario.carried and scenario.tie > 0, np.nan
        case "reliance" if finding.strategy == BASELINE and not scenario.noisy_scanner:
            return about in scenario.carried, np.nan
        case "mismeasurement" if finding.strategy == BASELINE and scenario.reliability < 1:
            return None, scenario.reliability
    return None, np.nan


def about_the_scores(scenario: Scenario, study: Study, metrics: pd.DataFrame) -> Iterator[Record]:
    """Every estimate counts here, also where the verdicts were withheld."""
    target, condition = study.cohort.target, next(iter(study.plan.conditions))
    for row in metrics[metrics["condition"] == condition].itertuples():
        key = condition, row.strategy
        if row.metric == target.headline.in_population.name:
            yield from (
                (f"estimate: {row.strategy}", row.value),
                (f"truth: {row.strategy}", study.truths[key]),
            )
        if row.metric == target.headline.name and row.strategy == BASELINE:
            yield "covers: score as sampled", row.low <= study.truths_as_sampled[key] <= row.high
        if row.metric == target.ranking.name and not (scenario.signal or scenario.effect):
            yield f"noise scores: {row.strategy}", row.value
    for threshold in ("0.5", "prevalence") if scenario.prevalence != 0.5 else ():
        scorer = Scorer(study.cohort, study.plan, condition, EvaluationOptions(threshold=threshold))
        scores = scorer.estimates(study.predicted[condition, BASELINE], strata=False)
        for name in ("sensitivity", "balanced_accuracy"):
            yield f"thresholds: {name} at {threshold}", scores[Key(name)][0]


def records_of(scenario: Scenario, seeds: range) -> pd.DataFrame:
    rows = []
    for seed in seeds:
        study = fitted_study(scenario, seed)
        rows += [(scenario.name, seed, *record) for record in judged(scenario, study, analysed(study, seed))]
    return pd.DataFrame(rows, columns=["scenario", "seed", "measure", "value"]).astype({"value": float})


def summary(records: pd.DataFrame) -> pd.Series:
    """One scenario's rates and ratios. Cohorts are the independent units of the Monte Carlo errors."""
    wide, cells = records.pivot_table("value", "seed", "measure", sort=False), {}
    for measure, values in wide.items():
        values, (kind, _, name) = values.dropna(), measure.partition(": ")
        if kind == "estimate":
            truths = wide[f"truth: {name}"].dropna()
            ratio = values.mean() / truths.mean()
            cells[f"estimate over truth: {name}"] = (
                f"{ratio:.2f} ±{(values - ratio * truths).sem() / truths.mean():.2f}"
            )
        elif kind in ("noise scores", "thresholds"):
            cells[measure] = f"{values.mean():.2f} ±{values.sem():.2f}"
        elif kind != "truth":
            cells[measure] = f"{100 * values.mean():.1f} ±{100 * values.sem():.1f}"
    return pd.Series(cells)


def show(records: pd.DataFrame) -> None:
    table = pd.DataFrame({name: summary(part) for name, part in records.groupby("scenario", sort=False)}).T
    table = table.loc[records["scenario"].unique()].fillna("")
    print(
        records.groupby("scenario", sort=False)["seed"]
        .nunique()
        .rename("cohorts")
        .to_frame()
        .join(table["withheld"])
    )
    for kind in ("false", "power", "covers", "estimate over truth", "noise scores", "thresholds"):
        part = table.filter(like=f"{kind}: ").rename(columns=lambda name: name.partition(": ")[2])
        if not part.empty:
            print(f"\n{kind.capitalize()}", part[(part != "").any(axis=1)].to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cohorts", type=int, default=120, help="for each scenario")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run the scenarios whose name has such a text"
    )
    parser.add_argument(
        "--tuning", action="store_true", help="use the seeds that are kept for choosing constants"
    )
    parser.add_argument("--records", help="also write every cohort's outcomes to this TSV file")
    parser.add_argument(
        "--outside",
        action="store_true",
        help="measure the tests of `evaluate` instead, on four times the cohorts; this needs mlconfound",
    )
    arguments = parser.parse_args()
    first = 1_000_000 if arguments.tuning else 0
    seeds, measured, display = range(first, first + arguments.cohorts), records_of, show
    if arguments.outside:
        seeds, display = range(first, first + 4 * arguments.cohorts), outside.show
        measured = partial(outside.records_of, n_rival=arguments.cohorts)
    cases = outside.CASES if arguments.outside else SCENARIOS
    records = pd.concat(
        [measured(case, seeds) for case in cases if any(t in case.name for t in arguments.only)]
    )
    if arguments.records:
        records.to_csv(arguments.records, sep="\t", index=False)
    display(records)
