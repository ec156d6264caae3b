"""What more subjects and more repeats would do, against what was said of them. Rates are in percent."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cohorts import ANATOMY, THICKNESS, Sample, Scenario, abide, ixi
from harness import Run, Tables, main

from nipype_confound.analysis import audit_confounds, evaluate, learning_curve
from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.features import as_features
from nipype_confound.data.splits import Plan, make_plan
from nipype_confound.evaluation.metrics import METRICS, Key
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import p_value_table
from nipype_confound.models.cross_predict import StrategyFitter, cross_predict
from nipype_confound.models.predictions import Predictions
from nipype_confound.models.strategies import as_strategy
from nipype_confound.models.study import Study
from nipype_confound.options.table import BASELINE, DEFAULT_STRATEGIES, DesignOptions, ModelOptions

HEADLINE = DEFAULT_STRATEGIES[0]
PUBLIC: dict[str, Callable[[Path], Sample]] = {
    "IXI, age": lambda data: ixi(data, "FreeSurfer", "age", "site", "sex"),
    "IXI, sex": lambda data: ixi(data, "ANTs", "sex", "site", "age"),
    "ABIDE, age": lambda data: abide(data, THICKNESS, "AGE_AT_SCAN", "SITE_ID"),
    "ABIDE, autism": lambda data: abide(data, ANATOMY, "DX_GROUP", "SITE_ID", positive_class="1"),
}
SIMULATED = {
    "simulated score": Scenario(n=240, signal=0.15),
    "simulated score, 200 features": Scenario(n=240, n_features=200, signal=0.1, effect=0.15),
    "simulated classes": Scenario(n=240, target="classes", signal=0.15),
    "simulated classes, site only": Scenario(n=240, target="classes", signal=0),
}


def _rng(name: str, seed: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def _rows(sample: Sample, rows: Array) -> Sample:
    return sample[0].take(rows), sample[1][rows]


def _key(cohort: Cohort) -> Key:
    return Key(cohort.target.headline.in_population.name)


def _fitter(sample: Sample, plan: Plan, seed: int = 0, strategy: str = HEADLINE) -> StrategyFitter:
    (cohort, features), options = sample, ModelOptions()
    study = Study(cohort, plan, as_features(features, cohort), options.spline_df)
    return StrategyFitter.of(study, as_strategy(strategy), options, seed)


def _score(sample: Sample, plan: Plan) -> float:
    predicted = _fitter(sample, plan).on_plan(plan)
    return Scorer(sample[0], plan, "observed").estimates(predicted, strata=False)[_key(sample[0])][0]


def _halved(sample: Sample, whole: float, rng: np.random.Generator, seed: int) -> dict[str, float]:
    """Forecast from a random half, at the training size of the whole cohort's cross-validation."""
    n_subjects = len(sample[0])
    cohort, features = half = _rows(sample, np.sort(rng.permutation(n_subjects)[: n_subjects // 2]))
    plan = make_plan(cohort, seed=seed)
    predictions = cross_predict(features, cohort, plan, HEADLINE, seed=seed)
    curve = learning_curve(_fitter(half, plan, seed=seed), predictions).tables["learning_curve"]
    value, low, high = (
        np.interp(0.9 * n_subjects, curve["n_train"], curve[c]) for c in ("value", "low", "high")
    )
    now, last = curve[~curve["is_forecast"]].iloc[-1], curve.iloc[-1]
    direction = METRICS[last["metric"]].direction
    return {
        "half": now["value"],
        "forecast": value,
        "whole": whole,
        "width": high - low,
        "covers": 100.0 * (low <= whole <= high),
        "says more help": 100.0 * (min(direction * last[["change_low", "change_high"]]) > 0),
    }


def forecast(run: Run) -> Tables:
    """The learning curve of half of IXI or ABIDE, against the whole cohort's score."""
    rows = {}
    for name, read in run.chosen(PUBLIC if run.data.exists() else {}, ["IXI, age"]):
        sample = read(run.data)
        sample = _rows(sample, np.arange(0, len(sample[0]), run.size(1, 4)))
        whole = _score(sample, make_plan(sample[0]))
        rows[name] = pd.DataFrame(_halved(sample, whole, _rng(name, n), n) for n in run.seeds(12)).mean()
    for name, scenario in run.chosen(SIMULATED, [] if rows else ["200"]):
        draws = []
        for seed in run.seeds(8):
            rng = _rng(name, seed)
            sample = _rows(scenario.study(rng, 10), np.arange(scenario.n))
            draws.append(_halved(sample, _score(sample, make_plan(sample[0])), rng, seed))
        rows[name] = pd.DataFrame(draws).mean()
    yield "means over the draws", pd.DataFrame(rows).T


REPEATED = {
    "score": Scenario(n=100, n_features=20),
    "score, site only": Scenario(n=100, n_features=20, signal=0),
    "classes": Scenario(n=100, n_features=20, target="classes", signal=0.2),
    "classes, site only": Scenario(n=100, n_features=20, target="classes", signal=0),
}
_N_FRESH = 1000


def _true_score(everyone: Sample, plan: Plan, n_subjects: int) -> float:
    """The mean plain score of a plan's models, on fresh subjects of the population."""
    is_fresh = np.arange(n_subjects + _N_FRESH) >= n_subjects
    cohort, _ = sample = _rows(everyone, np.arange(len(is_fresh)))
    splits = tuple(
        each.with_sets(np.isin(np.arange(len(is_fresh)), each.train), is_fresh) for each in plan.splits
    )
    fresh = replace(plan, splits=splits)
    predicted = _fitter(sample, fresh, strategy=BASELINE).on_plan(fresh).reshape(len(splits), -1)
    observed = cohort.target.values[is_fresh]
    if not cohort.target.is_categorical:
        return float(np.mean((predicted - observed) ** 2))
    ranks = predicted.argsort(axis=1).argsort(axis=1)[:, observed == 1]
    return float((ranks.mean() - (observed.sum() - 1) / 2) / (observed == 0).sum())


def _repeated(name: str, scenario: Scenario, seed: int) -> dict[str, float]:
    everyone = scenario.study(_rng(name, seed), _N_FRESH)
    cohort, features = _rows(everyone, np.arange(scenario.n))
    plan, key = make_plan(cohort, DesignOptions(folds=5, repeats=4), seed), _key(cohort)
    fit = cross_predict(
        features, cohort, plan, BASELINE, permutations=0 if scenario.signal else 20, seed=seed
    )
    scorer = Scorer(cohort, plan, "observed")
    estimate = scorer.resampled(fit.values(), seed, strata=False)[key]
    low, high = scorer.interval(key, estimate)
    # One repeat's models stand for them all, since the truth hardly depends on the folds.
    truth = _true_score(everyone, replace(plan, splits=plan.splits[:5]), scenario.n)
    row = {"covers": 100.0 * (low <= truth <= high), "width": high - low}
    row["SD of one repeat"] = np.std([each[key][0] for each in scorer.by_repeat(fit.values())], ddof=1)
    for null in fit.nulls.values():
        p_values = p_value_table(scorer, fit.values(), null).set_index("metric")["p_value"]
        row["p <= 0.05"] = 100.0 * (p_values[key.metric] <= 0.05)
    return row


def repeats(run: Run) -> Tables:
    """The coverage of images-only's interval and the level of its test, with four repeats of five folds."""
    rows = {
        name: pd.DataFrame(_repeated(name, scenario, seed) for seed in run.seeds(50)).mean().to_dict()
        for name, scenario in run.chosen(REPEATED, ["classes, site only"])
    }
    yield "simulated cohorts of 100", rows


UNCLEAR = {
    "score": Scenario(n=80, n_features=20, signal=0.1, effect=0.12, tie=0.25),
    "classes": Scenario(n=80, n_features=20, target="classes", signal=0.12, effect=0.15, tie=0.3),
    "site only": Scenario(n=80, n_features=20, signal=0, effect=0.2, tie=0.4),
}


def _findings(sample: Sample, seed: int) -> pd.DataFrame:
    cohort, features = sample
    plan = make_plan(cohort, DesignOptions(folds=5), seed)
    fits: list[Predictions] = [
        cross_predict(features, cohort, plan, name, permutations=40 * (name == HEADLINE), seed=seed)
        for name in (HEADLINE, BASELINE)
    ]
    audit = audit_confounds(cohort, as_features(features, cohort), seed)
    table = evaluate(fits, seed=seed, others=[audit]).findings
    return table[table["strategy"] != BASELINE].set_index("question")


def settling(run: Run) -> Tables:
    """How often a new study, of the size that was asked for, settles an unclear verdict."""
    rows: list[dict[str, Any]] = []
    for name, scenario in run.chosen(UNCLEAR, ["score"]):
        sizes = scenario.n * np.array(run.size([1, 2.5, 8, 25], [1, 2]))
        for seed in run.seeds(8, first=1_000_000 * run.tuning):
            pool = replace(scenario, n=int(sizes.sum())).study(_rng(name, seed), 10)
            parts = np.split(np.arange(int(sizes.sum())), np.cumsum(sizes[:-1]).astype(int))
            first, *larger = (_findings(_rows(pool, part), seed) for part in parts)
            for question, needed in first["n_needed"].dropna().items():
                settled = [0, *(each["verdict"][question] in ("yes", "no") for each in larger)]
                at = np.interp(np.log(needed * np.array([1 / 3, 1])), np.log(sizes), 100 * np.array(settled))
                rows.append({"scenario": name, "question": question, "times": needed / scenario.n})
                rows[-1] |= {"settled": at[1], "settled at a third": at[0]}
    table = pd.DataFrame(rows)
    measures = {"verdicts": ("times", "size"), "median times": ("times", "median")}
    measures |= {name: (name, "mean") for name in ("settled", "settled at a third")}
    yield "simulated cohorts of 80", table.groupby("scenario").agg(**measures)
    yield "those with signal", table[table["scenario"] != "site only"].groupby("question").agg(**measures)


if __name__ == "__main__":
    main(
        __doc__,
        [forecast, repeats, settling],
        tuning={"action": "store_true", "help": "the seeds on which constants were chosen"},
    )
