"""What a user would do without this package, beside our strategies, on the same splits.

    python benchmarks/alternatives.py DATA_FOLDER [--seeds 6] [--bias 0.55]

scikit-learn's ridge and SVR are tuned within each training set. They get the features plain, after regressing
the site out, and after neuroCombat, without and with the target as a covariate. Every adjustment is fitted on
training rows. Times are CPU seconds for one split, from the raw features to the predictions.
"""

import argparse
import io
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from neuroCombat import neuroCombat
from recovery import FIRST_SEED, fits
from recovery_settings import setting_groups
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import Split, make_plan
from nipype_confound.options.table import DesignOptions

Method = Callable[[Cohort, Array, Split], Array]


def plain(cohort: Cohort, features: Array, train: Array) -> Array:
    return features


def residualised(cohort: Cohort, features: Array, train: Array) -> Array:
    sites = pd.get_dummies(cohort.site.codes).to_numpy(float)
    return features - LinearRegression().fit(sites[train], features[train]).predict(sites)


def harmonised(cohort: Cohort, features: Array, train: Array, keeps_target: bool = False) -> Array:
    """Test subjects' targets are unknown, so they get the training mean, as in `neuroCombatFromTraining`."""
    features, sites = features[:, np.ptp(features[train], axis=0) > 0], cohort.site.codes
    covariates = pd.DataFrame({"site": sites[train], "target": cohort.target.values[train]})
    with redirect_stdout(io.StringIO()):
        fit = neuroCombat(features[train].T, covariates, "site", continuous_cols=["target"] * keeps_target)
    estimates, batch = fit["estimates"], np.searchsorted(np.unique(sites[train]), sites)
    mean = estimates["stand.mean"][:, 0] + estimates["mod.mean"].mean(axis=1)
    shifts = np.asarray(estimates["gamma.star"])[batch] * np.sqrt(estimates["var.pooled"]).T
    result = mean + (features - mean - shifts) / np.sqrt(np.asarray(estimates["delta.star"])[batch])
    result[train] = fit["data"].T
    return result


def ridge(n_features: int) -> RidgeCV:
    """Smaller penalties only hurt: after residualising, leave-one-out errors favour them by a leak."""
    return RidgeCV(alphas=n_features * np.logspace(-2, 2, 17))


def svr(n_features: int) -> GridSearchCV:
    grid = [
        {"kernel": ["linear"], "C": np.array([0.1, 0.3, 1, 3]) / n_features},
        {"kernel": ["rbf"], "C": [1, 3, 10], "gamma": np.array([0.1, 0.5]) / n_features},
    ]
    return GridSearchCV(
        SVR(), grid, scoring="neg_mean_squared_error", cv=KFold(5, shuffle=True, random_state=0)
    )


def theirs(model: Callable, adjust: Callable, cohort: Cohort, features: Array, split: Split) -> Array:
    features, target = adjust(cohort, features, split.train), cohort.target.values[split.train]
    features = StandardScaler().fit(features[split.train]).transform(features)
    fitted = model(features.shape[1]).fit(features[split.train], (target - target.mean()) / target.std())
    return target.mean() + target.std() * fitted.predict(features[split.test])


def ours(name: str, kernel: str, cohort: Cohort, features: Array, split: Split) -> Array:
    return fits(cohort, features, split, [name], kernel)[name].predicted


ADJUSTMENTS = {
    "plain": plain,
    "residualised": residualised,
    "neuroCombat": harmonised,
    "neuroCombat keeping the target": partial(harmonised, keeps_target=True),
}
METHODS: dict[str, Method] = {
    **{
        f"{name}, {kernel}": partial(ours, name, kernel)
        for kernel in ("linear", "auto")
        for name in ("images-only", "offset-corrected", "prior-corrected")
    },
    **{
        f"{model.__name__}, {name}": partial(theirs, model, adjust)
        for model in (ridge, svr)
        for name, adjust in ADJUSTMENTS.items()
    },
}


def measure(data: Path, n_seeds: int, bias: float) -> pd.DataFrame:
    """On the real cohorts whose target is age and whose one confound is a pair of sites."""
    every = [setting for group in setting_groups(data).values() for setting in group]
    rows = []
    for setting in (each for each in every if each.name.endswith(("age | site", "age | site, over 47"))):
        options = DesignOptions(design="bias-experiment", train_size=setting.train_size, bias=bias, samples=2)
        for seed in range(FIRST_SEED, FIRST_SEED + n_seeds):
            cohort, features = setting.load(seed)
            for split in make_plan(cohort, options, seed).splits:
                for name, method in METHODS.items():
                    start = time.process_time()
                    error = np.mean((method(cohort, features, split) - cohort.target.values[split.test]) ** 2)
                    labels = {"setting": setting.name, "seed": seed, "condition": split.condition}
                    rows.append(
                        {**labels, "method": name, "mse": error, "seconds": time.process_time() - start}
                    )
    return pd.DataFrame(rows)


def report(rows: pd.DataFrame) -> None:
    for condition, own in rows.groupby("condition"):
        errors = own.pivot_table("mse", "method", "setting", sort=False)
        by_seed = own.pivot_table("mse", "method", ["seed", "setting"], sort=False)
        excess = (by_seed - by_seed.iloc[0]).div(errors.iloc[0], level="setting").T.groupby("seed").mean()
        table = errors.assign(**{"% over the first": 100 * excess.mean(), "±": 100 * excess.sem()})
        print(f"\nMSE in the population after {condition} training", table.round(1).to_string(), sep="\n")
    seconds = rows.pivot_table("seconds", "method", "setting", aggfunc="median", sort=False)
    print("\nCPU seconds for one split", seconds.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--bias", type=float, default=0.55)
    arguments = parser.parse_args()
    report(measure(arguments.data, arguments.seeds, arguments.bias))
