"""How well the default model predicts, beside our other strategies and what users would build themselves.

The cohorts are IXI, ABIDE, AOMIC and the stroke lesions of SOOP. In a bias experiment each seed halves a
cohort, and draws a biased and an unbiased training set from each half. The other half is the population.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from alternatives import ALTERNATIVES, predictions_of
from cohorts import (
    ANATOMY,
    SIZES,
    THICKNESS,
    Sample,
    abide,
    abide_connectomes,
    abide_edges,
    abide_modalities,
    aomic,
    as_blocks,
    cohort_from,
    curved_signal,
    factor_model,
    fit_split,
    ixi,
    levels,
    soop,
    spread_signal,
    unscreened_abide,
    unscreened_ixi,
    with_population,
)
from harness import Estimate, Run, Tables, main
from joblib import Memory
from matplotlib.figure import Figure
from sklearn.metrics import mean_squared_error, roc_auc_score

from nipype_confound import run_analysis
from nipype_confound.analysis import evaluate
from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import BiasedSampler, Split, bias_direction, make_plan
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.gp import curves
from nipype_confound.models.strategies import Strategy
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


def _lesions(confound: str) -> Load:
    return lambda data, seed: soop(data, confound)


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
_anatomy, _sizes, _thickness = (partial(_abide, tables) for tables in (ANATOMY, SIZES, THICKNESS))

IXI_AGE = {
    "IXI, ANTs, over 47": Setting(_ants("age", "site", query=OLDER), 74),
    "IXI, FreeSurfer, over 47": Setting(_freesurfer("age", "site", query=OLDER), 74),
    "IXI, ANTs, all ages": Setting(_ants("age", "site"), 100),
    "IXI, FreeSurfer, all ages": Setting(_freesurfer("age", "site"), 100),
}
TUNING = {
    "IXI ANTs: age | site": Setting(_ants("age", "site"), 100),
    "IXI ANTs: age | site, over 47": Setting(_ants("age", "site", query=OLDER), 60),
    "IXI FreeSurfer: age | sex": Setting(_freesurfer("age", "sex"), 100),
    "ABIDE thickness: age | 20 sites": Setting(_thickness(AGE, SITE), 150),
    "ABIDE anatomy: age | motion": Setting(_anatomy(AGE, MOTION), 250),
    "ABIDE anatomy: age | site": Setting(_anatomy(AGE, SITE, query=NYU_UM), 40),
    "ABIDE edges: age | site": Setting(_edges(AGE, SITE, query=NYU_UM), 40),
    "ABIDE anatomy: IQ | age": Setting(_anatomy("FIQ", AGE), 150),
    "AOMIC: BMI | sex": Setting(_aomic("BMI", "sex"), 40),
    "lesions: NIHSS | age": Setting(_lesions("age"), 90),
    "IXI ANTs: sex | age": Setting(_ants("sex", "age"), 100),
    "IXI FreeSurfer: older half | site": Setting(_halved(_freesurfer("age", "site")), 100),
    "ABIDE edges: autism | age": Setting(_edges("DX_GROUP", AGE), 150),
    "ABIDE anatomy: older half | site": Setting(_halved(_anatomy(AGE, SITE, query=NYU_UM)), 40),
    "ABIDE anatomy: sex | IQ": Setting(_anatomy("SEX", "FIQ"), 150),
    "lesions: severer half | sex": Setting(_halved(_lesions("sex")), 90),
}
"""Those on which the form and the constants of the default model were chosen, with seeds below 100."""
HELD_OUT = {
    "IXI FreeSurfer: age | site": Setting(_freesurfer("age", "site"), 100),
    "IXI classic ANTs: age | site": Setting(_classic("age", "site"), 100),
    "IXI classic ANTs: age | site, sex": Setting(_classic("age", "site", "sex"), 100),
    "ABIDE thickness: age | site": Setting(_thickness(AGE, SITE, query=NYU_USM), 40),
    "ABIDE sizes: age | site": Setting(_sizes(AGE, SITE, query=NYU_UM), 40),
    "ABIDE sizes: IQ | age": Setting(_sizes("FIQ", AGE), 150),
    "ABIDE edges: age | motion": Setting(_edges(AGE, MOTION), 150),
    "ABIDE edges: IQ | age": Setting(_edges("FIQ", AGE), 150),
    "AOMIC: Raven's score | sex": Setting(_aomic("raven_score", "sex"), 40),
    "lesions: NIHSS | sex": Setting(_lesions("sex"), 90),
    "IXI classic ANTs: sex | site": Setting(_classic("sex", "site"), 100),
    "IXI classic ANTs: older half | site": Setting(_halved(_classic("age", "site")), 100),
    "ABIDE edges: autism | site": Setting(_edges("DX_GROUP", SITE, query=NYU_UM), 50),
    "ABIDE sizes: older half | site": Setting(_halved(_sizes(AGE, SITE, query=NYU_UM)), 40),
    "AOMIC: sex | BMI": Setting(_aomic("sex", "BMI"), 40),
    "lesions: severer half | age": Setting(_halved(_lesions("age")), 90),
}
"""Other targets, confounds or measures, but from the same four cohorts."""
SIMULATED = {
    "30 telling features: score | site": Setting(_simulated(spread_signal, 30, 0.3), 80),
    "hidden signal: score | site": Setting(_simulated(spread_signal, 40, 0.6, 1.5), 100),
    "hardly any noise: score | site": Setting(_simulated(spread_signal, 10, 0.05), 80),
    "5,000 voxels: score | site": Setting(_simulated(factor_model, 5000), 80),
    "curved: score | 4 sites": Setting(_simulated(curved_signal, 4), 100),
    "hidden signal: class | site": Setting(_halved(_simulated(spread_signal, 40, 0.6, 1.5)), 100),
    "curved: class | age": Setting(_halved(_simulated(curved_signal)), 100),
}
"""These guard against a form that suits only small samples of brains."""
GROUPS = {"held out": HELD_OUT, "tuning": TUNING, "simulated": SIMULATED}


def tested(sample: Sample, split: Split, strategy: str | Strategy, kernel: str | None = None) -> pd.DataFrame:
    """Return the table of one split's predictions."""
    return fit_split(sample, split, strategy, kernel).tables["predictions"]


def error_of(table: pd.DataFrame, cohort: Cohort) -> float:
    """Return the MSE of a score, or 1 - AUC for classes."""
    pair = table["observed"], table["predicted"]
    return 1 - roc_auc_score(*pair) if cohort.target.is_categorical else mean_squared_error(*pair)


DEFAULT = "prior-corrected"
DEFAULTS = (DEFAULT, BASELINE, "adjusted-train", "weighted", "confounds-only")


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

    table = {}
    for name, setting in run.chosen(IXI_AGE, ["ANTs, all"]):
        biased = [each for each in setting.experiments(run, run.seeds(16)) if each[2].condition == "biased"]
        for strategy in run.size(DEFAULTS, [BASELINE]):
            rows = pd.DataFrame(compared(*each, strategy) | {"seed": seed} for seed, *each in biased)
            by_seed = rows.groupby("seed").mean()
            by_seed[["mse", "population_mse"]] /= by_seed.pop("truth").mean()
            table[f"{name}: {strategy}"] = {key: Estimate.mean_of(values) for key, values in by_seed.items()}
    yield "estimate over the error on untouched subjects, and coverage", table


BIASES, FIRST_SEED = (0.55, 0.75), 100
UNCORRECTED = f"{BASELINE}, curved"
OURS = {
    DEFAULT: (DEFAULT, None),
    UNCORRECTED: (BASELINE, "auto"),
    **{name: (name, None) for name in (BASELINE, "adjusted-train", "weighted", "offset-corrected")},
}


def by_bias(run: Run, setting: Setting, seeds: range) -> Iterator[tuple[float, int, Sample, Split]]:
    """Yield the biased splits at each of the `BIASES`, and the unbiased ones once, as a bias of 0."""
    for bias in BIASES:
        for seed, sample, split in replace(setting, bias=bias).experiments(run, seeds, samples=1):
            if split.condition == "biased" or bias == BIASES[0]:
                yield bias if split.condition == "biased" else 0.0, seed, sample, split


def _their_errors(setting: str, seed: int, train: Array, test: Array, sample: Sample) -> dict[str, float]:
    """The arguments before the sample identify it, for the cache."""
    observed = sample[0].target.values[test]
    return {
        name: error_of(pd.DataFrame({"observed": observed, "predicted": predicted}), sample[0])
        for name, predicted in predictions_of(sample, train, test).items()
    }


def alternatives(run: Run) -> Tables:
    """The default beside our other strategies, scikit-learn's models and neuroCombat, on the same splits."""
    theirs = Memory(run.scratch / "alternatives", verbose=0).cache(_their_errors, ignore=["sample"])
    for group, settings in GROUPS.items():
        rows = []
        for name, setting in run.chosen(settings, ["AOMIC: Raven", "AOMIC: sex"]):
            for bias, seed, sample, split in by_bias(run, setting, run.seeds(6, 1, FIRST_SEED)):
                errors = {own: error_of(tested(sample, split, *how), sample[0]) for own, how in OURS.items()}
                errors |= theirs(name, seed, split.train, split.test, sample)
                kind = "classes" if sample[0].target.is_categorical else "scores"
                rows.append({"kind": kind, "setting": name, "bias": bias, "seed": seed, **errors})
        if rows:
            table = pd.DataFrame(rows)
            table.to_csv(run.scratch / f"alternatives, {group}.csv", index=False)
            if run.figure and settings is HELD_OUT:
                _draw(table, run.figure)
            yield from ((f"{group}: {title}", each) for title, each in _compared(table))


def _draw(rows: pd.DataFrame, path: Path) -> None:
    """Plot each method's error in each setting, as a percentage of the default's."""
    methods = [name for name in (BASELINE, "adjusted-train", "weighted", *ALTERNATIVES) if name in rows]
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    for ax, is_biased in zip(figure.subplots(1, 2, sharex=True, sharey=True), (True, False), strict=True):
        errors = rows[(rows["bias"] > 0) == is_biased].groupby("setting")[[DEFAULT, *methods]].mean()
        relative = 100 * errors[methods].div(errors[DEFAULT], axis=0)
        for place, name in enumerate(methods):
            ax.plot(relative[name], [place] * len(relative), "o", color="0.6", markersize=4, alpha=0.6)
        ax.plot(relative.mean(), range(len(methods)), "D", color="#0072B2", label="mean over the settings")
        ax.axvline(100, color="#D55E00", label=f"the default, {DEFAULT}")
        ax.set(title=f"{'Biased' if is_biased else 'Unbiased'} training sets", xscale="log")
        ax.set_xticks(ticks := [90, 100, 125, 150, 200], map(str, ticks))
        ax.set_yticks(range(len(methods)), methods)
        ax.minorticks_off()
        ax.spines[["top", "right"]].set_visible(False)
    ax.invert_yaxis()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    figure.supxlabel("Error in the population (MSE or 1 - AUC), % of the default's", size="medium")
    figure.savefig(path, dpi=130)


def _compared(rows: pd.DataFrame) -> Tables:
    rows = rows.assign(training=np.where(rows["bias"] > 0, "biased", "unbiased"))
    methods = [name for name in (*OURS, *ALTERNATIVES) if name in rows]

    def excesses(own: pd.DataFrame) -> pd.DataFrame:
        errors = own.groupby(["training", "setting"], sort=False)[methods].mean()
        best = errors.filter(ALTERNATIVES).min(axis=1)
        return 100 * (errors.div(best, axis=0) - 1)

    excess = excesses(rows)
    means = excess.groupby("training").agg(["mean", "max"]).stack().T
    yield "error over the best, %", means.round(1)
    over_linear = 100 * ((100 + excess[DEFAULT]) / (100 + excess[BASELINE]) - 1)
    by_setting = {"over the best": excess[DEFAULT], f"over {BASELINE}": over_linear}
    yield "the default in each setting, %", pd.DataFrame(by_setting).unstack("training", sort=False).round(1)
    yield (
        "the default, on average",
        {
            "over the best, %": _jackknifed(
                lambda own: excesses(own)[DEFAULT].groupby("training").mean(), rows
            ),
            "penalty recovered, %": _jackknifed(_recovered, rows),
        },
    )


def _recovered(rows: pd.DataFrame) -> pd.Series:
    """The sum of gains over the sum of penalties at the stronger bias, on the same kernel."""
    errors = rows.groupby(["bias", "kind", "setting"])[[DEFAULT, UNCORRECTED]].mean()
    total = errors.loc[BIASES[-1]].div(errors.loc[0.0, UNCORRECTED], axis=0).sub(1).groupby("kind").sum()
    return 100 * (1 - total[DEFAULT] / total[UNCORRECTED])


def _jackknifed(statistic: Callable[[pd.DataFrame], pd.Series], rows: pd.DataFrame) -> dict[str, Estimate]:
    seeds, whole = rows["seed"].unique(), statistic(rows)
    if len(seeds) == 1:
        return {name: Estimate(value, np.nan) for name, value in whole.items()}
    each = pd.DataFrame([statistic(rows[rows["seed"] != seed]) for seed in seeds])
    errors = each.std(ddof=0) * np.sqrt(len(seeds) - 1)
    return {name: Estimate(value, errors[name]) for name, value in whole.items()}


WHOLE = {
    "IXI ANTs: age | site, sex": _ants("age", "site", "sex", query="age > 0"),
    "IXI FreeSurfer: age | site, sex": _freesurfer("age", "site", "sex", query="age > 0"),
    "IXI classic ANTs: sex | site, age": _classic("sex", "site", "age", query="age > 0"),
    "ABIDE thickness: age | site, sex": _thickness(AGE, SITE, "SEX"),
    "ABIDE sizes: IQ | site, age": _sizes("FIQ", SITE, AGE),
    "ABIDE thickness: autism | site, sex, age": _thickness("DX_GROUP", SITE, "SEX", AGE),
    "ABIDE edges: autism | site, motion": _edges("DX_GROUP", SITE, MOTION),
    "ABIDE edges: age | site": _edges(AGE, SITE),
    "lesions: NIHSS | age": _lesions("age"),
}


def whole_cohorts(run: Run) -> Tables:
    """The default beside linear images-only, as a run would score them, also at sites left out."""
    table = {}
    for name, load in run.chosen(WHOLE, ["IXI classic"]):
        cohort, features = load(run.data, 0)
        for design in ("cross-validation", "leave-one-site-out")[: 2 if cohort.site else 1]:
            plan = make_plan(cohort, DesignOptions(design=design), FIRST_SEED)
            found = evaluate([cross_predict(features, cohort, plan, each) for each in (DEFAULT, BASELINE)])
            scores, row = found.metrics.pivot_table("value", "metric", "strategy"), {}
            for metric in scores.index.intersection(["auc", "population_auc", "mse", "population_mse"]):
                errors = 1 - scores.loc[metric] if "auc" in metric else scores.loc[metric]
                kind = "population" if "population" in metric else "plain"
                row[kind] = scores.loc[metric, DEFAULT]
                row[f"{kind}, % over {BASELINE}"] = round(100 * (errors[DEFAULT] / errors[BASELINE] - 1), 1)
            table[f"{name}, {design}"] = row
    yield "the default's MSE or AUC, and its error", table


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


def population(run: Run) -> Tables:
    """What a table is worth, of a population in which age and site correlate at 0.4."""
    settings = {name: each for name, each in (TUNING | HELD_OUT).items() if name.endswith(": age | site")}
    rows, compared = [], (BASELINE, "offset-corrected", DEFAULT)
    for name, setting in run.chosen(settings, ["IXI classic"]):
        for bias, _, sample, split in by_bias(run, setting, run.seeds(6, 1, FIRST_SEED)):
            related = in_related_population(sample, split, 0.4)
            errors = {each: error_of(tested(*related, each), sample[0]) for each in compared}
            rows.append({"setting": name, "bias": bias, **errors})
    errors = pd.DataFrame(rows).groupby(["bias", "setting"]).mean()
    yield f"MSE over that of {BASELINE}", errors.div(errors.pop(BASELINE), axis=0).groupby("bias").mean().T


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
        table[f"{name} {features.shape}"] = row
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
    for name, n_landmarks in (("low-rank", run.size(curves.FEWEST_LANDMARKS, 100)), ("exact", n_train)):
        with patch.object(curves, "FEWEST_LANDMARKS", n_landmarks):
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
        [alternatives, whole_cohorts, population, estimates, kernels, blocks, low_rank, motion],
        figure={"type": Path, "help": "alternatives: draw the held-out settings in this file"},
    )
