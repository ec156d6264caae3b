"""Models of age: how often the comparison of brain-age gaps errs, and how a model fares at a new site.

Gaps are of models trained on the controls in five folds. Beside our test stand Welch's t tests of the raw
gap and of the corrected one. With no effect, each should find a difference in 5% of cohorts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import ANATOMY, THICKNESS, Sample, abide, by_subject, cohort_from, ixi, levels
from harness import Run, Tables, main
from matplotlib import rc_context
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import ttest_ind, zscore

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.brain_age import compare_gaps
from nipype_confound.models.adaptation import Adapter, LocalSubjects
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.new_sites import NewSite
from nipype_confound.models.predictions import Predictions
from nipype_confound.models.strategies import as_strategy
from nipype_confound.numerics import stream
from nipype_confound.options.table import BASELINE, DesignOptions


@dataclass(frozen=True)
class Scenario:
    """Simulated controls and patients."""

    older: float = 12
    """Years by which the patients are older. Age has a standard deviation of 12 in each group."""
    n_controls: int = 150
    n_patients: int = 60
    n_features: int = 30
    signal: float = 0.25
    curved: bool = False
    site_share: float = 0.5
    """Of the patients, at the second site. Half of the controls are there."""
    site_slope: float = 0
    patient_noise: float = 1
    family_size: int = 1
    effect: float = 0
    """Years by which the patients' brains are older than they are."""
    estimator: str | None = None


SCENARIOS = {
    "Groups of the same age": Scenario(older=0),
    "Patients 12 years older": Scenario(),
    "24 years older; ageing is curved": Scenario(older=24, curved=True),
    "85% of patients at one site": Scenario(site_share=0.85),
    "12 patients, twice as noisy": Scenario(n_patients=12, patient_noise=2),
    "Families of three": Scenario(family_size=3),
    "60 controls, 300 features": Scenario(n_controls=60, n_features=300, signal=0.1),
    "Features are noise": Scenario(signal=0),
    "Support vector machine": Scenario(estimator="svr"),
    "85% at a site where ageing shows half as much": Scenario(site_share=0.85, site_slope=-0.5),
    "Patients' brains 5 years older": Scenario(effect=5),
}


def simulate(scenario: Scenario, rng: np.random.Generator) -> Sample:
    """Draw one cohort, in which only the controls may train."""
    is_patient = np.repeat([False, True], [scenario.n_controls, scenario.n_patients])
    n, family = len(is_patient), np.arange(len(is_patient)) // scenario.family_size
    age = 45 + 12 * rng.normal(size=n) + scenario.older * is_patient
    site = (rng.random(n) < np.where(is_patient, scenario.site_share, 0.5))[family * scenario.family_size]
    own_ageing = 4 * rng.normal(size=n)[family]
    brain = (age + own_ageing + scenario.effect * is_patient - 45) / 12
    brain = (2 * np.expm1(brain / 3) if scenario.curved else brain) * (1 + scenario.site_slope * site)
    effects = rng.normal(size=(2, scenario.n_features))
    noise = rng.normal(size=(2, n, scenario.n_features))
    noise = (noise[0] + noise[1][family]) / 2**0.5 * np.where(is_patient, scenario.patient_noise, 1)[:, None]
    features = np.column_stack([scenario.signal * brain, 0.5 * site]) @ effects + noise
    return cohort_from(age, family, site=levels(site)).with_roles(train_on=~is_patient), features


def with_gaps(sample: Sample, seed: int, estimator: str | None = None) -> Predictions:
    """Predict age in five folds, with each subject's gap."""
    (cohort, features), strategy = sample, as_strategy(BASELINE).with_estimator(estimator)
    return cross_predict(
        features, cohort, make_plan(cohort, DesignOptions(folds=5), seed), strategy, gap=True
    )


def verdicts(predictions: Predictions) -> dict[str, float]:
    """Return 100 for each test that finds a difference between the two groups, or else 0."""
    gaps, controls = by_subject(predictions)[["gap", "corrected_gap"]], predictions.cohort.trainable
    raw, corrected = ttest_ind(gaps[controls], gaps[~controls], equal_var=False).pvalue
    patients = predictions.tables["group_gaps"].iloc[1]
    return {
        "raw t, %": 100.0 * (raw < 0.05),
        "corrected t, %": 100.0 * (corrected < 0.05),
        "ours, %": np.nan if np.isnan(patients["p_value"]) else 100.0 * (patients["p_value"] < 0.05),
        "no verdict, %": 100.0 * np.isnan(patients["p_value"]),
        "difference": patients["difference"],
    }


def gap(run: Run) -> Tables:
    """How often a difference in the gap is found between simulated groups."""
    table = {}
    for name, scenario in run.chosen(SCENARIOS):
        samples = ((seed, simulate(scenario, stream(seed, name))) for seed in run.seeds(400))
        rows = [verdicts(with_gaps(sample, seed, scenario.estimator)) for seed, sample in samples]
        table[name] = dict(pd.DataFrame(rows).mean())
    yield "p < 0.05", table


def public_gap(run: Run) -> Tables:
    """The age bias in IXI and ABIDE, and sham patients who are drawn at random but for their age."""
    cohorts = {
        "IXI, ANTs": partial(ixi, run.data, "ANTs", "age", "site", "sex"),
        "IXI, FreeSurfer": partial(ixi, run.data, "FreeSurfer", "age", "site", "sex"),
        "ABIDE controls": partial(
            abide, run.data, THICKNESS, "AGE_AT_SCAN", "SITE_ID", "SEX", query="DX_GROUP == 2"
        ),
    }
    biases, shams = {}, {}
    for name, read in run.chosen(cohorts):
        cohort, features = read(outliers="drop")
        ages, gaps, rows = cohort.target.values, by_subject(with_gaps((cohort, features), 0)), []
        biases[name] = {"n": len(ages), **gaps[["gap", "corrected_gap"]].corrwith(gaps["observed"])}
        for seed in run.seeds(200):
            is_patient = stream(seed, "sham").random(len(ages)) < expit(1.5 * zscore(ages) - 1)
            found = verdicts(with_gaps((cohort.with_roles(train_on=~is_patient), features), seed))
            rows.append(found | {"years older": ages[is_patient].mean() - ages[~is_patient].mean()})
        shams[name] = dict(pd.DataFrame(rows).mean())
    yield "correlation with age", biases
    yield "sham patients, p < 0.05", shams


SIZES, FEWEST_TESTED = (5, 10, 15, 20), 5
"""A site takes part if some subjects are left after the largest size, so that all sizes share the sites."""
OTHER_CASES = (
    (BASELINE, "younger half"),
    (BASELINE, "no record"),
    ("offset-corrected", "random"),
    ("combat", "random"),
    ("combat", "no target"),
    ("adjusted-train", "random"),
    ("adjusted-train", "no target"),
)


def effect_size(run: Run) -> Tables:
    """How often the intervals of Cohen's d and of the partial correlation hold the true value."""
    rows = {}
    for n, effect in run.size([(60, 0), (60, 0.6), (200, 0), (200, 0.6)], [(60, 0.6)]):
        covered = []
        for seed in run.seeds(500, 2):
            rng = stream(seed, "effect sizes")
            age, site, own = rng.normal(size=n), rng.integers(2, size=n), rng.exponential(size=n)
            is_patient, noise = rng.random(n) < expit(age - 1), age**2 + site + rng.normal(size=n)
            cohort = cohort_from(50 + 12 * age, site=levels(site))
            cases = (
                (Variable("group", 1.0 * is_patient, ("a", "b")), is_patient, effect),
                (Variable("score", own + age + site), own, effect / np.hypot(1, effect)),
            )
            for by, cause, truth in cases:
                row = compare_gaps(cohort, by, *[noise + effect * cause] * 2).iloc[-1]
                truth *= -1 if row["group"] == "a" else 1
                covered.append(100.0 * (row["effect_low"] <= truth <= row["effect_high"]))
        by_kind = np.reshape(covered, (-1, 2)).mean(axis=0)
        rows[f"{n} subjects, effect {effect}"] = dict(zip(("d", "partial r"), by_kind, strict=True))
    yield "percent of simulated cohorts", rows


def new_site(run: Run) -> Tables:
    """How a saved model fares at each site of IXI and ABIDE in turn, after adapting to a few subjects."""
    cohorts = {
        "IXI, ANTsXNet": partial(ixi, run.data, "ANTs", "age", "site"),
        "ABIDE": partial(abide, run.data, ANATOMY, "AGE_AT_SCAN", "SITE_ID"),
        "IXI, classic ANTs": partial(ixi, run.data, "classic ANTs", "age", "site"),
        "IXI, FreeSurfer": partial(ixi, run.data, "FreeSurfer", "age", "site"),
        "IXI, over 47": partial(ixi, run.data, "classic ANTs", "age > 47", "site"),
        "ABIDE, autism": partial(abide, run.data, ANATOMY, "DX_GROUP == 1", "SITE_ID"),
    }
    curves = {}
    for title, read in run.chosen(cohorts, ("ANTsXNet", "over 47")):
        sample, draws = read(outliers="keep"), run.seeds(100 if title.startswith("IXI") else 20)
        is_headline = title in ("IXI, ANTsXNet", "ABIDE")
        tables = {
            (BASELINE, "random"): trials(sample, BASELINE, "random", SIZES if is_headline else [10], draws)
        }
        if is_headline:
            curves[title] = tables[BASELINE, "random"]
            tables |= {case: trials(sample, *case, [10], draws) for case in OTHER_CASES}
        elif sample[0].target.is_categorical:
            tables[BASELINE, "controls"] = trials(sample, BASELINE, "controls", [10], draws)
        yield title, pd.concat(tables).round(3)
    if curves:
        draw(curves, run.figure or run.scratch / "new_site.svg")


def left_out(sample: Sample, strategy: str, how: str) -> Iterator[tuple[int, Adapter, Array]]:
    """Yield each site's code, its subjects ready to adapt the other sites' saved model, and their targets."""
    cohort, features = sample
    for code in np.flatnonzero(np.bincount(cohort.site.codes) >= max(SIZES) + FEWEST_TESTED):
        is_new = cohort.site.codes == code
        own, others = cohort.take(is_new), cohort.take(~is_new)
        plan = make_plan(others, DesignOptions(folds=2))
        model = cross_predict(features[~is_new], others, plan, strategy, with_model=True).model
        confounds = list(own.with_unknown_site().confounds) if model.uses else []
        targets = None if how == "no target" else own.target.values
        site = NewSite(replace(model, sites=None) if how == "no record" else model, cohort.site.name)
        subjects = LocalSubjects(features[is_new], confounds, targets, own.units, np.ones(len(own), bool))
        yield code, Adapter(site, subjects), own.target.values


def trials(sample: Sample, strategy: str, how: str, sizes: Sequence[int], draws: range) -> pd.DataFrame:
    """Return means over draws, then over sites. The error is the MAE, or for classes the Brier score."""
    rows, power = [], 2 if sample[0].target.is_categorical else 1
    for code, adapter, targets in left_out(sample, strategy, how):
        rng, model, everyone = np.random.default_rng(code), adapter.site.model, np.arange(len(targets))
        raw = model.predict(*adapter.subjects.of(everyone))[0]
        pools = {"younger half": targets <= np.median(targets), "controls": targets == 0}
        pool = everyone[pools.get(how, slice(None))]
        for size in (size for size in sizes if size <= len(pool) for _ in draws):
            learnt = rng.choice(pool, size, replace=False)
            tested = np.setdiff1d(everyone, learnt)
            forecast, true = adapter.tried(learnt, tested), targets[tested]
            guesses = {
                "unadapted": raw[tested],
                "adapted": forecast.predicted,
                "local mean": targets[learnt].mean(),
            }
            errors = {name: np.abs(true - guess) for name, guess in guesses.items()}
            row = {name: (error**power).mean() for name, error in errors.items()}
            if forecast.margins is not None:
                row["cover, unadapted"] = (errors["unadapted"] <= model.margin).mean()
                row["cover, as average"] = (errors["unadapted"] <= adapter.unadapted.margins[tested]).mean()
                row["cover"] = (errors["adapted"] <= forecast.margins).mean()
            rows.append(row | {"site": code, "n": size})
    by_site = pd.DataFrame(rows).groupby(["n", "site"]).mean()
    table = (
        by_site.groupby("n").mean().join(by_site.filter(like="cover").groupby("n").min().add_prefix("worst "))
    )
    return table.assign(ratio=table["adapted"] / table["unadapted"], sites=by_site.groupby("n").size())


def draw(curves: dict[str, pd.DataFrame], path: Path) -> None:
    """Plot each cohort's MAE against the number of local subjects."""
    figure = Figure((7.2, 2.9), layout="constrained")
    (axes,) = figure.subplots(1, len(curves), squeeze=False)
    for ax, (title, curve) in zip(axes, curves.items(), strict=True):
        start = curve["unadapted"].mean()
        ax.axhline(start, color="#D55E00", linewidth=1, label="unadapted")
        ax.plot([0, *curve.index], [start, *curve["adapted"]], "o-", color="#0072B2", label="adapted")
        ax.plot(curve.index, curve["local mean"], "s--", color="0.5", label="local mean")
        ax.set(title=title, xlabel="Local subjects", ylabel="MAE, years", xticks=[0, *curve.index])
        ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="lower left")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "new_site"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    main(
        __doc__,
        [gap, public_gap, effect_size, new_site],
        figure={"type": Path, "help": "new-site: where to draw the curves, as an SVG file"},
    )
