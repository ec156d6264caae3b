"""Measure what concerns single people: their rescans, the call of their class, their weight and interval."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import THICKNESS, Sample, Scenario, abide, by_subject, cohort_from, fit_split, ixi, levels
from harness import Estimate, Run, Tables, main
from sklearn.metrics import roc_auc_score

from nipype_confound.data.cohort import Array
from nipype_confound.data.splits import Plan, Split, make_plan
from nipype_confound.models.adaptation import Adapter, LocalSubjects
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.intervals import site_names
from nipype_confound.models.new_sites import TRAINED, UNSEEN, NewSite
from nipype_confound.models.predictions import Predictions
from nipype_confound.options.table import DesignOptions, ModelOptions


@dataclass(frozen=True)
class Rescans:
    """A simulated study in which people have several scans, or families several members."""

    n_groups: int = 60
    sizes: tuple[int, ...] = (3,)
    """The groups take these in turn."""
    n_features: int = 68
    target_likeness: float = 1.0
    noise_likeness: float = 0.9
    """The correlations within a group, of the target and of the rest of the features."""
    signal: float = 0.2

    def draw(self, seed: int, classes: bool) -> tuple[Sample, Array, Array]:
        """Return the groups and then 500 new people, with masks of the groups' rows and their first rows."""
        rng = np.random.default_rng([seed, 5])
        sizes = np.r_[np.resize(self.sizes, self.n_groups), np.ones(500, int)]
        groups = np.repeat(np.arange(len(sizes)), sizes)

        def alike(correlation: float, width: int) -> Array:
            shared, own = rng.normal(size=(len(sizes), width))[groups], rng.normal(size=(len(groups), width))
            return correlation**0.5 * shared + (1 - correlation) ** 0.5 * own

        is_trained, site = groups < self.n_groups, rng.integers(2, size=len(sizes))[groups]
        target = alike(self.target_likeness, 1)[:, 0] + 0.8 * (site - 0.5) * is_trained
        features = np.column_stack([self.signal * target, 0.3 * site]) @ rng.normal(size=(2, self.n_features))
        features += alike(self.noise_likeness, self.n_features)
        cohort = cohort_from(levels(target > 0) if classes else target, groups, site=levels(site, "AB"))
        return (cohort, features), is_trained, is_trained & (np.diff(groups, prepend=-1) > 0)


RESCANS = {
    "three close rescans": Rescans(),
    "two, of 150 features": Rescans(100, (2,), 150, signal=0.12),
    "noisy rescans, of 600 features": Rescans(n_features=600, noise_likeness=0.4, signal=0.1),
    "a fifth have eight scans": Rescans(sizes=(1, 1, 1, 1, 8)),
    "the target drifts": Rescans(target_likeness=0.95),
    "the target swings": Rescans(sizes=(4,), target_likeness=0.5),
    "hardly any signal": Rescans(signal=0.05),
    "families": Rescans(sizes=(1, 2, 3, 4), target_likeness=0.3, noise_likeness=0.2),
    "twelve large groups": Rescans(12, (15,), target_likeness=0.3, noise_likeness=0.2),
}


def error_of(fit: Predictions) -> float:
    """Return the MSE of a score, or 1 - AUC for classes."""
    observed, predicted = fit.tables["predictions"]["observed"], fit.values()
    if fit.cohort.target.is_categorical:
        return 1 - roc_auc_score(observed, predicted)
    return float(np.mean((observed - predicted) ** 2))


def rescans(run: Run) -> Tables:
    """The error after training on all of each group's rows, over that after training on its first."""

    def error(sample: Sample, train: Array, test: Array, strategy: str, kernel: str) -> float:
        return error_of(fit_split(sample, Split.of(train, test), strategy, kernel))

    models = [("images-only", "linear"), ("images-only", "auto"), ("weighted", "linear")]
    models += [
        ("images-confounds", "linear"),
        ("adjusted-train", "linear"),
        ("combat", "linear"),
        ("prior-corrected", "auto"),
    ]
    for classes, title in ((False, "a score, MSE"), (True, "two classes, 1 - AUC")):
        table = {}
        for name, study in run.chosen(RESCANS, ["three close"]):
            rows = []
            for seed in run.seeds(20, first=100):
                sample, every, first = study.draw(seed, classes)
                rows.append(
                    {
                        f"{strategy}, {kernel}": error(sample, every, ~every, strategy, kernel)
                        / error(sample, first, ~every, strategy, kernel)
                        for strategy, kernel in models + [("bias-aware", "linear")] * classes
                    }
                )
            table[name] = {model: Estimate.mean_of(ratios) for model, ratios in pd.DataFrame(rows).items()}
        yield title, table


WEIGHTED = {
    "six sites": Scenario(n=240, cause="sites", tie=0.75),
    "a curved age": Scenario(cause="curved age", tie=0.7),
    "a ceiling": Scenario(target="ceiling", tie=0.7),
    "a skewed score, 400": Scenario(n=400, target="skewed", cause="sites"),
    "a site that the features lack": Scenario(n=300, tie=0.8, effect=0),
    "sex x site, 1000": Scenario(n=1000, cause="sex x site", signal=0.1),
    "a rare class": Scenario(n=400, target="classes", prevalence=0.12, signal=0.15),
    "classes and age": Scenario(n=300, target="classes", cause="age", tie=0.7, signal=0.1),
}
"""None of these was used to choose the cap."""


def weights(run: Run) -> Tables:
    """The population error of `weighted`, with and without its cap, as a percentage of `images-only`'s."""
    table, fits = (
        {},
        {"capped": ("weighted", None), "untruncated": ("weighted", 1), "": ("images-only", None)},
    )
    for name, scenario in run.chosen(WEIGHTED, ["six sites"]):
        rows = []
        for seed in run.seeds(30, first=100):
            cohort, features = scenario.study(np.random.default_rng(seed), 500)
            place = np.arange(len(cohort)) - scenario.n
            plan = Plan("holdout", (Split.of(place < 0, (place >= 0) & (place < 500)),), True, False)
            errors = {
                label: error_of(
                    cross_predict(
                        features, cohort, plan, strategy, options=ModelOptions(truncate_weights=cap)
                    )
                )
                for label, (strategy, cap) in fits.items()
            }
            rows.append(100 * pd.Series(errors).drop("") / errors[""])
        table[name] = {label: Estimate.mean_of(ratios) for label, ratios in pd.DataFrame(rows).items()}
    yield "MSE or 1 - AUC, %", table


def _ages(data: Path) -> dict[str, Sample]:
    """None of these tables was used to choose the intervals' constants."""
    return {
        "IXI ANTs": ixi(data, "ANTs", "age", "site"),
        "IXI FreeSurfer": ixi(data, "FreeSurfer", "age", "site"),
        "ABIDE": abide(data, THICKNESS, "AGE_AT_SCAN", "SITE_ID"),
    }


def _at_training_sites(
    sample: Sample, strategy: str, seed: int, n_folds: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield everyone's intervals from cross-validation, and from models that are saved without their fold."""
    cohort, features = sample
    plan, names = make_plan(cohort, DesignOptions(folds=n_folds), seed), site_names(cohort)
    yield "cross-validation", by_subject(cross_predict(features, cohort, plan, strategy)).reset_index()
    parts = []
    for split in make_plan(cohort, DesignOptions(folds=2), seed).splits:
        model = fit_split(sample, split, strategy, None, with_model=True, save_subjects=True).model
        site, confounds = NewSite(model, model.site_name), model.recoded(cohort.take(split.test).confounds)
        columns = site.predict(features[split.test], confounds, TRAINED, sites=names[split.test])[0]
        parts.append(pd.DataFrame(columns, split.test))
    yield "saved, from half", pd.concat(parts)


def _at_new_sites(
    sample: Sample, strategy: str, seed: int, n_folds: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield everyone's intervals from a model without their site, before and after adapting it to others."""
    (cohort, features), parts = sample, {"unseen site": [], "adapted": []}
    codes = cohort.site.codes
    folds = np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % n_folds
    for fold in np.unique(folds):
        split = Split.of(folds != fold, folds == fold)
        model = fit_split(sample, split, strategy, None, with_model=True, save_subjects=True).model
        site = NewSite(model, model.site_name)
        for rows in (np.flatnonzero(codes == code) for code in np.unique(codes[split.test])):
            own, everyone = cohort.take(rows), np.arange(len(rows))
            confounds = model.recoded(own.confounds, [model.site_name])
            parts["unseen site"].append(
                pd.DataFrame(site.predict(features[rows], confounds, UNSEEN)[0], rows)
            )
            local = LocalSubjects(features[rows], confounds, own.target.values, everyone, everyone >= 0)
            forecast = Adapter(site, local).held_out()[0]
            columns = model.columns_of(forecast.predicted, forecast.spread, forecast.margins)
            parts["adapted"].append(pd.DataFrame(columns, rows))
    for label, tables in parts.items():
        yield label, pd.concat(tables)


def intervals(run: Run) -> Tables:
    """How many people's ages their interval holds: overall, in the worst tenth, and at the worst site."""
    for name, sample in run.chosen(_ages(run.data), ["ANTs"]):
        ages, sites, rows = sample[0].target.values, sample[0].site.codes, []
        for seed, strategy, route in product(
            run.seeds(3, first=20), ("images-only", "prior-corrected"), (_at_training_sites, _at_new_sites)
        ):
            for label, table in route(sample, strategy, seed, run.size(5, 2)):
                low, predicted, high = table.sort_index()[
                    ["predicted_low", "predicted", "predicted_high"]
                ].T.values
                covered = pd.Series(100.0 * ((low <= ages) & (ages <= high)))
                by_site = covered.groupby(sites)
                rows.append(
                    {
                        "case": f"{strategy}, {label}",
                        "overall": covered.mean(),
                        "worst tenth": covered.groupby(pd.qcut(predicted, 10, labels=False)).mean().min(),
                        "worst site": by_site.mean()[by_site.size() >= 30].min(),
                        "width": (high - low).mean(),
                    }
                )
        yield (
            f"{name}, %",
            pd.DataFrame(rows).groupby("case").agg(lambda x: f"{x.min():.1f} to {x.max():.1f}"),
        )


if __name__ == "__main__":
    main(__doc__, [rescans, weights, intervals])
