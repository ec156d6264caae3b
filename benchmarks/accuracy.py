"""How well the strategies and kernels predict, on IXI, ABIDE, AOMIC and simulated cohorts.

The remedies are compared in bias experiments, where each seed gives 8 biased and 8 unbiased splits.
"""

import io
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from cohorts import (
    ANATOMY,
    SIZES,
    Sample,
    abide,
    abide_connectomes,
    abide_edges,
    abide_modalities,
    aomic,
    as_blocks,
    by_subject,
    cohort_from,
    curved_signal,
    factor_model,
    fit_split,
    ixi,
    levels,
    spread_signal,
    unscreened_abide,
    unscreened_ixi,
    with_population,
)
from harness import Estimate, Run, Tables, is_installed, main
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import mean_squared_error, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from nipype_confound import run_analysis
from nipype_confound.analysis import evaluate
from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import BiasedSampler, Split, bias_direction, make_plan
from nipype_confound.models.corrections import OffsetCorrection, ScoreCorrection, offset_correction
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.gp import kernels as gp_kernels
from nipype_confound.models.strategies import STRATEGIES, Strategy, as_strategy
from nipype_confound.options.table import BASELINE, DesignOptions, ModelOptions

Load = Callable[[Path, int], Sample]
"""From the folder of public data and a seed, which only a simulation uses."""


@dataclass(frozen=True)
class Setting:
    """A cohort for bias experiments."""

    load: Load
    train_size: int
    bias: float = 0.55

    def experiments(self, run: Run, seeds: range, samples: int = 4) -> Iterator[tuple[int, Sample, Split]]:
        """Yield each seed's cohort with each of its splits: `samples` for each half and condition."""
        sizes = {"train_size": self.train_size, "samples": run.size(samples, 1)}
        options = DesignOptions(design="bias-experiment", bias=self.bias, **sizes)
        for seed in seeds:
            sample = self.load(run.data, seed)
            splits = make_plan(sample[0], options, seed).conditions.values()
            yield from ((seed, sample, split) for own in splits for split in own[: run.size(None, 1)])


AGE, SITE, MOTION = "AGE_AT_SCAN", "SITE_ID", "func_mean_fd"
OLDER, NYU_UM, NYU_USM = (
    "age > 47 and site != 'IOP'",
    "SITE_ID in ['NYU', 'UM_1']",
    "SITE_ID in ['NYU', 'USM']",
)


def _ixi(pipeline: str, *columns: str, query: str = "site != 'IOP'") -> Load:
    return lambda data, seed: ixi(data, pipeline, *columns, query=query)


def _abide(tables: Sequence[str], *columns: str, query: str = "AGE_AT_SCAN < 40") -> Load:
    return lambda data, seed: abide(data, tables, *columns, query=query)


def _edges(*columns: str, **options: str) -> Load:
    def load(data: Path, seed: int) -> Sample:
        cohort, edges = _abide(ANATOMY, *columns, **options)(data, seed)[0], abide_edges(data)
        cohort = cohort.take(np.flatnonzero(pd.Index(cohort.subjects).isin(edges.index)))
        return cohort, edges.loc[cohort.subjects].to_numpy()

    return load


def _aomic(*columns: str) -> Load:
    return lambda data, seed: aomic(data, *columns)


def _simulated(draw: Callable[..., Sample], *parameters: float) -> Load:
    return lambda data, seed: draw(seed, *parameters)


def _halved(load: Load) -> Load:
    """The same subjects, with the target cut into two classes at its median."""

    def cut(data: Path, seed: int) -> Sample:
        cohort, features = load(data, seed)
        is_high = cohort.target.values > np.median(cohort.target.values)
        return replace(cohort, target=cohort_from(levels(is_high, ("low", "high"))).target), features

    return cut


_ants, _classic, _freesurfer = (partial(_ixi, name) for name in ("ANTs", "classic ANTs", "FreeSurfer"))
_anatomy, _sizes = partial(_abide, ANATOMY), partial(_abide, SIZES)

HEADLINE = {
    "IXI, ANTs, over 47": Setting(_ants("age", "site", query=OLDER), 74),
    "IXI, FreeSurfer, over 47": Setting(_freesurfer("age", "site", query=OLDER), 74),
    "IXI, ANTs, all ages": Setting(_ants("age", "site"), 100),
    "IXI, FreeSurfer, all ages": Setting(_freesurfer("age", "site"), 100),
    "ABIDE, age, NYU and UM_1": Setting(_anatomy(AGE, SITE, query=NYU_UM), 50),
    "simulated, 30,000 voxels": Setting(_simulated(factor_model, 30_000), 100),
}
FURTHER = {
    "IXI, classic ANTs, all ages": Setting(_classic("age", "site"), 100),
    "IXI, ANTs, sex as confound": Setting(_ants("age", "sex"), 100),
    "ABIDE, age, NYU and USM": Setting(_anatomy(AGE, SITE, query=NYU_USM), 40),
    "ABIDE, age, 20 sites, sex as confound": Setting(_anatomy(AGE, "SEX"), 150, 0.35),
    "ABIDE, IQ, age as confound": Setting(_anatomy("FIQ", AGE), 150),
    "simulated, 100 regions, weak signal": Setting(_simulated(factor_model, 100, 0.6), 100),
}
"""These guard against choosing the offset correction's form for the headline's settings alone."""

TUNING = {
    "IXI ANTs: age | site, over 47": Setting(_ants("age", "site", query=OLDER), 60),
    "IXI ANTs: age | site": Setting(_ants("age", "site"), 80),
    "IXI ANTs: age | sex": Setting(_ants("age", "sex"), 80),
    "IXI ANTs: age | site, sex": Setting(_ants("age", "site", "sex"), 80),
    "ABIDE anatomy: age | site": Setting(_anatomy(AGE, SITE, query=NYU_UM), 40),
    "ABIDE anatomy: age | 20 sites": Setting(_anatomy(AGE, SITE), 100),
    "ABIDE anatomy: IQ | age": Setting(_anatomy("FIQ", AGE), 120),
    "simulated, 5,000 voxels: score | site": Setting(_simulated(factor_model, 5000), 80),
    "IXI ANTs: sex | site": Setting(_ants("sex", "site"), 80),
    "IXI ANTs: sex | age": Setting(_ants("sex", "age"), 80),
    "IXI ANTs: older half | site": Setting(_halved(_ants("age", "site")), 80),
    "ABIDE anatomy: autism | age": Setting(_anatomy("DX_GROUP", AGE), 120),
    "ABIDE anatomy: older half | site": Setting(_halved(_anatomy(AGE, SITE, query=NYU_UM)), 40),
    "simulated, 5,000 voxels: class | site": Setting(_halved(_simulated(factor_model, 5000)), 80),
    "IXI FreeSurfer: age | site, over 47": Setting(_freesurfer("age", "site", query=OLDER), 60),
    "IXI FreeSurfer: age | site": Setting(_freesurfer("age", "site"), 80),
    "IXI FreeSurfer: age | sex": Setting(_freesurfer("age", "sex"), 80),
    "IXI classic ANTs: age | site": Setting(_classic("age", "site"), 80),
    "ABIDE connectivity: age | site": Setting(_edges(AGE, SITE, query=NYU_UM), 40),
    "ABIDE connectivity: age | motion": Setting(_edges(AGE, MOTION), 100),
    "ABIDE connectivity: IQ | age": Setting(_edges("FIQ", AGE), 100),
    "simulated, 100 regions: score | site": Setting(_simulated(factor_model, 100, 0.6), 80),
    "IXI FreeSurfer: sex | age": Setting(_freesurfer("sex", "age"), 80),
    "IXI FreeSurfer: older half | site": Setting(_halved(_freesurfer("age", "site")), 80),
    "IXI classic ANTs: sex | site": Setting(_classic("sex", "site"), 80),
    "ABIDE connectivity: autism | site": Setting(_edges("DX_GROUP", SITE, query=NYU_UM), 50),
    "ABIDE connectivity: autism | age": Setting(_edges("DX_GROUP", AGE), 100),
    "simulated, 100 regions: class | site": Setting(_halved(_simulated(factor_model, 100)), 80),
}
"""Those on which the form and the constants of `prior-corrected` were chosen."""
HELD_OUT = {
    "ABIDE areas and volumes: age | site": Setting(_sizes(AGE, SITE, query=NYU_UM), 40),
    "ABIDE areas and volumes: age | motion": Setting(_sizes(AGE, MOTION), 120),
    "ABIDE areas and volumes: age | IQ": Setting(_sizes(AGE, "FIQ"), 120),
    "ABIDE areas and volumes: IQ | age": Setting(_sizes("FIQ", AGE), 120),
    "AOMIC: Raven's score | sex": Setting(_aomic("raven_score", "sex"), 40),
    "AOMIC: BMI | sex": Setting(_aomic("BMI", "sex"), 40),
    "simulated, curved: score | 4 sites": Setting(_simulated(curved_signal, 4), 100),
    "simulated, curved: score | age": Setting(_simulated(curved_signal), 100),
    "ABIDE areas and volumes: older half | site": Setting(_halved(_sizes(AGE, SITE, query=NYU_UM)), 40),
    "ABIDE areas and volumes: older half | IQ": Setting(_halved(_sizes(AGE, "FIQ")), 120),
    "ABIDE areas and volumes: higher IQ | age": Setting(_halved(_sizes("FIQ", AGE)), 120),
    "AOMIC: sex | BMI": Setting(_aomic("sex", "BMI"), 40),
    "simulated, curved: class | 4 sites": Setting(_halved(_simulated(curved_signal, 4)), 100),
    "simulated, curved: class | age": Setting(_halved(_simulated(curved_signal)), 100),
}
"""These share no features with the rest."""
LIMITS = {
    "simulated, 30 telling features: score | site": Setting(_simulated(spread_signal, 30, 0.3), 80),
    "simulated, hidden signal: score | site": Setting(_simulated(spread_signal, 40, 0.6, 1.5), 100),
    "simulated, hardly any noise: score | site": Setting(_simulated(spread_signal, 10, 0.05), 80),
    "ABIDE anatomy: age | motion, 300": Setting(_anatomy(AGE, MOTION), 300),
    "simulated, hidden signal: class | site": Setting(_halved(_simulated(spread_signal, 40, 0.6, 1.5)), 100),
    "ABIDE anatomy: autism | age, 300": Setting(_anatomy("DX_GROUP", AGE), 300),
}
"""Larger, or with an evenly spread signal. They ruled out forms that suit only small samples of brains."""
AGE_AT_TWO_SITES = {
    name: setting
    for name, setting in (TUNING | HELD_OUT).items()
    if name.endswith(("age | site", "age | site, over 47"))
}


def tested(sample: Sample, split: Split, strategy: str | Strategy, kernel: str = "linear") -> pd.DataFrame:
    """Return the table of one split's predictions."""
    return fit_split(sample, split, strategy, kernel).tables["predictions"]


def error_of(table: pd.DataFrame, cohort: Cohort) -> float:
    """Return the MSE of a score, or 1 - AUC for classes."""
    pair = table["observed"], table["predicted"]
    return 1 - roc_auc_score(*pair) if cohort.target.is_categorical else mean_squared_error(*pair)


def is_covered(table: pd.DataFrame) -> pd.Series:
    """Return 100 for each subject whose interval holds their target, or else 0."""
    return 100.0 * table["observed"].between(table["predicted_low"], table["predicted_high"])


class _WithShares(OffsetCorrection):
    """The offset correction of a score, with other shares of the offset and the slope."""

    def __init__(self, *shares: float) -> None:
        self._shares = shares

    def fit(self, held_out: Callable[[], Array], targets: Array, *_: Any) -> tuple[ScoreCorrection, None]:
        return offset_correction(held_out(), targets, self._design, *self._shares), None


REMEDIES = (BASELINE, "adjusted", "adjusted-train", "images-confounds", "weighted", "offset-corrected")
OTHER_FORMS = {
    "whole offset": replace(as_strategy(BASELINE), correction=_WithShares(1, 0)),
    "whole offset and slope": replace(as_strategy(BASELINE), correction=_WithShares(1, 1)),
    "0.7 of the offset": replace(as_strategy(BASELINE), correction=_WithShares(0.7, 0)),
    "correction after weighted": replace(as_strategy("weighted"), correction=OffsetCorrection()),
    "correction after adjusted": replace(as_strategy("adjusted"), correction=OffsetCorrection()),
}


def remedies(run: Run) -> Tables:
    """Which remedy helps, and how the other forms of the offset correction do."""

    def mean_errors(setting: Setting) -> pd.DataFrame:
        rows = [
            {name: error_of(tested(sample, split, OTHER_FORMS.get(name, name)), sample[0]) for name in names}
            | {"condition": split.condition}
            for _, sample, split in setting.experiments(run, run.seeds(16))
        ]
        return pd.DataFrame(rows).groupby("condition").mean()

    names = [*REMEDIES, *OTHER_FORMS]
    for group, settings in (("first", HEADLINE), ("further", FURTHER)):
        if not (chosen := {name: mean_errors(each) for name, each in run.chosen(settings, ["IQ, age"])}):
            continue
        errors = pd.concat(chosen)
        biased, unbiased = (errors.xs(condition, level=1) for condition in ("biased", "unbiased"))
        yield f"{group} settings, MSE", errors[list(REMEDIES)]
        cost = 100 * (unbiased.div(unbiased[BASELINE], axis=0) - 1)
        yield f"{group} settings, cost with unbiased training, %", cost.iloc[:, 1:].round(1).T
        penalty = biased[BASELINE] - unbiased[BASELINE]
        recovered = 100 * biased.rsub(biased[BASELINE], axis=0).div(penalty, axis=0)
        if len(recovered := recovered[penalty > 0.01 * unbiased[BASELINE]]):  # or it is a share of nothing
            recovered.loc["mean"] = recovered.mean()
            yield f"{group} settings, penalty recovered, %", recovered.iloc[:, 1:].round().T


def estimates(run: Run) -> Tables:
    """How well cross-validation in one biased sample tells the error on the untouched half."""

    def compared(sample: Sample, split: Split, strategy: str) -> dict[str, float]:
        cohort, features = sample[0].take(split.train), sample[1][split.train]
        plan = make_plan(cohort, DesignOptions(folds=run.size(10, 2)), split.number)
        metrics = evaluate([cross_predict(features, cohort, plan, strategy)]).metrics.set_index("metric")
        truth = error_of(tested(sample, split, strategy), cohort)
        row = {"truth": truth}
        for name, metric in metrics.loc[["mse", "population_mse"]].iterrows():
            row |= {
                name: metric["value"],
                f"{name} covers, %": 100.0 * (metric["low"] <= truth <= metric["high"]),
            }
        return row

    table, settings = {}, {name: setting for name, setting in HEADLINE.items() if name.startswith("IXI")}
    for name, setting in run.chosen(settings, ["ANTs, all"]):
        biased = [each for each in setting.experiments(run, run.seeds(16)) if each[2].condition == "biased"]
        for strategy in run.size([each for each in REMEDIES if each != "adjusted"], [BASELINE]):
            rows = pd.DataFrame(compared(*each, strategy) | {"seed": seed} for seed, *each in biased)
            by_seed = rows.groupby("seed").mean()
            by_seed[["mse", "population_mse"]] /= by_seed.pop("truth").mean()
            table[f"{name}: {strategy}"] = {key: Estimate.mean_of(values) for key, values in by_seed.items()}
    yield "estimate over the error on untouched subjects, and coverage", table


BIASES, FIRST_SEED = (0.55, 0.75), 100
"""Lower seeds were used to choose the constants of `prior-corrected`."""
CORRECTED = (BASELINE, "offset-corrected", "prior-corrected")


def by_bias(run: Run, setting: Setting, seeds: range) -> Iterator[tuple[float, int, Sample, Split]]:
    """Yield the biased splits at each of the `BIASES`, and the unbiased ones once, as a bias of 0."""
    for bias in BIASES:
        for seed, sample, split in replace(setting, bias=bias).experiments(run, seeds):
            if split.condition == "biased" or bias == BIASES[0]:
                yield bias if split.condition == "biased" else 0.0, seed, sample, split


def in_related_population(sample: Sample, split: Split, correlation: float) -> tuple[Sample, Split]:
    """Test on a draw with that correlation, and give the model a table of such a draw from other people."""
    (cohort, features), rng = sample, np.random.default_rng(split.number)
    direction, rows = bias_direction(cohort), np.arange(len(cohort))
    test, listed = (
        pool[BiasedSampler(cohort.take(pool), direction[pool], len(pool) // 2, correlation).draw(rng)]
        for pool in (split.test, np.setdiff1d(rows, split.test))
    )
    split = Split.of(np.isin(rows, split.train), np.isin(rows, test), split.number, split.condition)
    return (with_population(cohort, cohort.take(listed)), features), split


def recovery(run: Run) -> Tables:
    """How much of the penalty prior-corrected recovers, and how often a person's interval holds."""

    def scored(setting: Setting) -> Iterator[dict[str, Any]]:
        for bias, seed, sample, split in by_bias(run, setting, run.seeds(8, 2, FIRST_SEED)):
            if run.population:
                sample, split = in_related_population(sample, split, run.population)
            for strategy in CORRECTED:
                table, has_classes = (
                    tested(sample, split, strategy, run.kernel),
                    sample[0].target.is_categorical,
                )
                row = {"kind": "classes" if has_classes else "scores", "error": error_of(table, sample[0])}
                if not has_classes:
                    is_near = (table["predicted"] - table["observed"]).abs() <= 1.96 * table["predicted_sd"]
                    row |= {
                        "interval covers": is_covered(table).mean(),
                        "1.96 sd covers": 100 * is_near.mean(),
                    }
                yield row | {"seed": seed, "bias": bias, "strategy": strategy}

    quick = ("ABIDE connectivity: autism | age", "AOMIC: BMI")
    for group, settings in (("tuning", TUNING), ("held out", HELD_OUT), ("limits", LIMITS)):
        rows = [row | {"setting": name} for name, each in run.chosen(settings, quick) for row in scored(each)]
        for kind, own in pd.DataFrame(rows).groupby("kind") if rows else ():
            title = f"{group}, {kind}"
            yield f"{title}, error in % of the unbiased {BASELINE}", _relative_errors(own).round(1)
            if not run.population:
                yield f"{title}, % of the penalty", _shares_with_errors(own)
            if kind == "scores":
                for column in ("interval covers", "1.96 sd covers"):
                    yield f"{title}, {column}, %", own.pivot_table(column, "setting", ["bias", "strategy"])


def _relative_errors(rows: pd.DataFrame) -> pd.DataFrame:
    errors = rows.pivot_table("error", "setting", ["bias", "strategy"], sort=False).sort_index(axis=1)
    return 100 * errors.div(errors[0.0, BASELINE], axis=0)


def _shares(rows: pd.DataFrame) -> pd.Series:
    """The sum of gains over the sum of penalties. "Net" leaves out what is gained without any bias too."""
    total, found = _relative_errors(rows).sum(), {}
    for bias in BIASES:
        penalty, gain = total[bias, BASELINE] - total[0.0, BASELINE], total[bias, BASELINE] - total[bias]
        recovered = 100 * gain / penalty
        found[bias, "recovered"] = recovered
        found[bias, "over offset"] = recovered - recovered["offset-corrected"]
        found[bias, "net"] = 100 * (gain - (total[0.0, BASELINE] - total[0.0])) / penalty
    found[0.0, "cost"] = 100 * (total[0.0] / total[0.0, BASELINE] - 1)
    return pd.concat(found)


def _shares_with_errors(rows: pd.DataFrame) -> pd.DataFrame:
    """The Monte Carlo errors are from a jackknife over the seeds."""
    each = pd.DataFrame([_shares(rows[rows["seed"] != seed]) for seed in rows["seed"].unique()])
    errors = each.std(ddof=0) * np.sqrt(len(each) - 1)
    return _shares(rows).astype(object).combine(errors, Estimate).unstack().drop(columns=BASELINE)


def intervals(run: Run) -> Tables:
    """How often a person's interval holds: at the worst site, at the range's end, and by strategy."""
    cohort, features = _anatomy(AGE, SITE)(run.data, 0)
    age, table = cohort.target.values, {}
    cases = {
        "cross-validation": (cohort, "cross-validation"),
        "as its own population": (with_population(cohort, cohort), "cross-validation"),
        "and at new sites": (with_population(cohort, cohort), "leave-one-site-out"),
    }
    for name, (own, design) in run.chosen(cases, ["own"]):
        found = cross_predict(features, own, make_plan(own, DesignOptions(design=design)))
        covered = is_covered(by_subject(found))
        table[name] = {
            "everyone": covered.mean(),
            "worst site": covered.groupby(cohort.site.codes).mean().min(),
            "oldest tenth": covered[age > np.quantile(age, 0.9)].mean(),
        }
    yield "age in ABIDE under 40, % covered", table

    of_scores = [name for name in STRATEGIES if name not in ("matched", "bias-aware")]
    settings = [setting for name, setting in AGE_AT_TWO_SITES.items() if name.startswith("IXI")]
    rows = [
        {"strategy": name, "bias": bias, "covered": is_covered(tested(sample, split, name)).mean()}
        for setting in run.size(settings, settings[1:2])
        for bias, _, sample, split in by_bias(run, setting, run.seeds(2, 1, FIRST_SEED))
        for name in of_scores
    ]
    yield "age in IXI, % covered", pd.DataFrame(rows).pivot_table("covered", "strategy", "bias", sort=False)


def _residualised(sample: Sample, train: Array) -> Array:
    sites, features = pd.get_dummies(sample[0].site.codes).to_numpy(float), sample[1]
    return features - LinearRegression().fit(sites[train], features[train]).predict(sites)


def _harmonised(sample: Sample, train: Array, keeps: Sequence[str] = ()) -> Array:
    """Test subjects' targets are unknown, so they get the training mean, as in `neuroCombatFromTraining`."""
    from neuroCombat import neuroCombat

    cohort, features = sample
    features, sites = features[:, np.ptp(features[train], axis=0) > 0], cohort.site.codes
    covariates = pd.DataFrame({"site": sites[train], "target": cohort.target.values[train]})
    with redirect_stdout(io.StringIO()):
        fit = neuroCombat(features[train].T, covariates, "site", continuous_cols=list(keeps))
    found, batch = fit["estimates"], np.searchsorted(np.unique(sites[train]), sites)
    mean = found["stand.mean"][:, 0] + found["mod.mean"].mean(axis=1)
    shifts = np.asarray(found["gamma.star"])[batch] * np.sqrt(found["var.pooled"]).T
    result = mean + (features - mean - shifts) / np.sqrt(np.asarray(found["delta.star"])[batch])
    result[train] = fit["data"].T
    return result


def _ridge(n_features: int) -> RidgeCV:
    """Smaller penalties only hurt: after residualising, leave-one-out errors favour them by a leak."""
    return RidgeCV(alphas=n_features * np.logspace(-2, 2, 17))


def _svr(n_features: int) -> GridSearchCV:
    grid = [
        {"kernel": ["linear"], "C": np.array([0.1, 0.3, 1, 3]) / n_features},
        {"kernel": ["rbf"], "C": [1, 3, 10], "gamma": np.array([0.1, 0.5]) / n_features},
    ]
    folds = KFold(5, shuffle=True, random_state=0)
    return GridSearchCV(SVR(), grid, scoring="neg_mean_squared_error", cv=folds)


def alternatives(run: Run) -> Tables:
    """Our strategies beside scikit-learn's ridge and SVR, plain, residualised and after neuroCombat."""

    def ours(strategy: str, kernel: str, sample: Sample, split: Split) -> Array:
        return tested(sample, split, strategy, kernel)["predicted"].to_numpy()

    def theirs(
        model: Callable[[int], Any], adjust: Callable[..., Array], sample: Sample, split: Split
    ) -> Array:
        features, target = adjust(sample, split.train), sample[0].target.values[split.train]
        features = StandardScaler().fit(features[split.train]).transform(features)
        fitted = model(features.shape[1]).fit(features[split.train], (target - target.mean()) / target.std())
        return target.mean() + target.std() * fitted.predict(features[split.test])

    adjustments = {"plain": lambda sample, train: sample[1], "residualised": _residualised}
    if is_installed("neuroCombat"):
        keeping = partial(_harmonised, keeps=["target"])
        adjustments |= {"neuroCombat": _harmonised, "neuroCombat keeping the target": keeping}
    methods = {
        f"{name}, {kernel}": partial(ours, name, kernel)
        for kernel in ("linear", "auto")
        for name in CORRECTED
    }
    for label, model in (("ridge", _ridge), ("SVR", _svr)):
        methods |= {
            f"{label}, {name}": partial(theirs, model, adjust) for name, adjust in adjustments.items()
        }

    records = []
    for name, setting in run.chosen(AGE_AT_TWO_SITES, ["IXI classic"]):
        for seed, sample, split in setting.experiments(run, run.seeds(6, 1, FIRST_SEED), samples=2):
            for method, predict in methods.items():
                start = time.process_time()
                error = mean_squared_error(sample[0].target.values[split.test], predict(sample, split))
                records.append((name, seed, split.condition, method, error, time.process_time() - start))
    rows = pd.DataFrame(records, columns=["setting", "seed", "condition", "method", "mse", "seconds"])
    for condition, own in rows.groupby("condition"):
        errors = own.pivot_table("mse", "method", "setting", sort=False)
        by_seed = own.pivot_table("mse", "method", ["seed", "setting"], sort=False)
        excess = (by_seed - by_seed.iloc[0]).div(errors.iloc[0], level="setting").T.groupby("seed").mean()
        errors["% over the first"] = [Estimate.mean_of(100 * excess[method]) for method in errors.index]
        yield f"MSE in the population after {condition} training", errors
    times = rows.pivot_table("seconds", "method", "setting", aggfunc="median", sort=False)
    yield "CPU milliseconds for one split", (1000 * times).round()


def validated(run: Run, cohort: Cohort, blocks: Sequence[Array], kernel: str = "linear") -> dict[str, float]:
    """Return the MSE or the AUC of ten-fold cross-validation, and any first block's share, over two seeds."""
    errors, shares = [], []
    for seed in run.seeds(2):
        plan, options = (
            make_plan(cohort, DesignOptions(folds=run.size(10, 2)), seed),
            ModelOptions(kernel=kernel),
        )
        tables = cross_predict(as_blocks(blocks, cohort), cohort, plan, options=options).tables
        errors += [error_of(fold, cohort) for _, fold in tables["predictions"].groupby("split")]
        if len(blocks) > 1:
            shares.append(tables["blocks"].groupby("split")["share"].first().mean())
    score = 1 - np.mean(errors) if cohort.target.is_categorical else np.mean(errors)
    return {"score": score, "share": np.mean(shares or [1])}


def _at_sites(target: Any, sites: pd.Series) -> Cohort:
    return cohort_from(target, site=levels(pd.factorize(sites)[0]))


def kernels(run: Run) -> Tables:
    """What the curved kernel gains, in the MSE of age."""
    cases = {
        "IXI, ANTs": (partial(unscreened_ixi, run.data, "ANTs"), "age", "site"),
        "IXI, FreeSurfer": (partial(unscreened_ixi, run.data, "FreeSurfer"), "age", "site"),
        "ABIDE, thickness and volume": (
            partial(unscreened_abide, run.data, "thickness", "volume"),
            AGE,
            SITE,
        ),
    }
    table = {}
    for name, (read, age, site) in run.chosen(cases, ["FreeSurfer"]):
        people, regions = read()
        cohort, features = (
            _at_sites(people[age].to_numpy(), people[site]),
            regions.loc[people.index].to_numpy(float),
        )
        row = {
            kernel: validated(run, cohort, [features], kernel)["score"]
            for kernel in ("linear", "rbf", "auto")
        }
        table[f"{name} {features.shape}"] = row | {"auto over linear": row["auto"] / row["linear"]}
    yield "MSE of age", table


def blocks(run: Run) -> Tables:
    """What ABIDE's thicknesses and edges gain from a kernel each."""
    people, thickness, edges = (each[:: run.size(1, 8)] for each in abide_modalities(run.data))
    targets = {
        "age, MSE": people[AGE].to_numpy(),
        "autism, AUC": levels(people["DX_GROUP"] == 1, ("control", "autism")),
    }
    ways = {
        "thickness": [thickness],
        "edges": [edges],
        "one table": [np.hstack([thickness, edges])],
        "two blocks": [thickness, edges],
    }
    table = {}
    for name, target in run.chosen(targets, ["autism"]):
        found = {way: validated(run, _at_sites(target, people[SITE]), parts) for way, parts in ways.items()}
        table[name] = {way: each["score"] for way, each in found.items()}
        table[name]["thickness's share"] = found["two blocks"]["share"]
    yield f"{len(people)} subjects", table


def low_rank(run: Run) -> Tables:
    """What Nystrom's approximation loses, on simulated mixtures of ten factors with a curved target."""
    rng, n_train = np.random.default_rng(0), run.size(4000, 300)
    factors, rows = rng.normal(size=(2 * n_train, 10)), np.arange(2 * n_train)
    features = factors @ rng.normal(size=(10, 100)) + 2 * rng.normal(size=(len(rows), 100))
    target = factors[:, 0] + np.abs(factors[:, 1]) + factors[:, 2] * factors[:, 3] / 2
    cohort = cohort_from(target + 0.5 * rng.normal(size=len(rows)), site=levels(rows % 2, "AB"))

    def error(kernel: str) -> float:
        return error_of(
            tested((cohort, features), Split.of(rows < n_train, rows >= n_train), BASELINE, kernel), cohort
        )

    row = {"linear": error("linear")}
    for name, n_landmarks in (("low-rank", run.size(gp_kernels.FEWEST_LANDMARKS, 100)), ("exact", n_train)):
        with patch.object(gp_kernels, "FEWEST_LANDMARKS", n_landmarks):
            row[name] = error("rbf")
    yield "MSE", {f"{n_train:,} x 100": row}


def motion(run: Run) -> Tables:
    """Whether ABIDE's connectome model reads autism, or head motion."""
    strategies = [BASELINE, "adjusted-train", "offset-corrected", "confounds-only"]
    results = run_analysis(
        **abide_connectomes(run.data, run.scratch, step=run.size(1, 6)),
        confounds=[MOTION, SITE],
        strategies=run.size(strategies, strategies[:1]),
        **run.size({}, {"permutations": 5, "folds": 2, "draws": 10, "nprocs": 1}),
        quiet=True,
    )
    metrics = results.metrics.set_index(["metric", "strategy"]).loc[["auc", "population_auc"]]
    yield f"{len(results.cohort)} subjects", metrics[["value", "low", "high", "p_value"]]
    yield "reliance", results.reliance.set_index(["strategy", "confound"])[["partial_r2", "p_value"]]
    yield "audit", results.audit.set_index("variable")[["target_r", "features_r2", "is_confound"]]


if __name__ == "__main__":
    main(
        __doc__,
        [remedies, estimates, recovery, intervals, alternatives, kernels, blocks, low_rank, motion],
        kernel={"default": "linear", "help": "recovery: the kernel of every strategy"},
        population={"type": float, "help": "recovery: the population's correlation of target and confound"},
    )
