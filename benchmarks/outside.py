"""The tests of predictions that cannot be refitted, beside mlconfound's. `claims.py --outside` runs this.

Each simulated cohort is predicted by a model of another cohort, or by cross-validation on itself. Where the
features carry no signal, the rate of "beyond the confounds" is the test's level, and otherwise its power.
The same goes for "reliance" and the confounds' effect on the features.
"""

import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scenarios import Scenario
from scipy.spatial.distance import cdist
from scipy.special import expit

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.data.splits import assign_folds
from nipype_confound.evaluation.association import reliance
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.outside import SHARED_TARGETS, cross_fitted, held_fixed, plan_of
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import p_value, spread_out

N_SHUFFLES = 99
Learner = Callable[[Array, Array, Array], Array]
"""From training features, their targets and new features to predictions."""


def ridge(train: Array, target: Array, test: Array) -> Array:
    train, test = train - train.mean(axis=0), test - train.mean(axis=0)
    kernel = train @ train.T + 3 * train.shape[1] * np.eye(len(train))
    return target.mean() + test @ (train.T @ np.linalg.solve(kernel, target - target.mean()))


def selected(train: Array, target: Array, test: Array) -> Array:
    """Ridge on the ten features that follow the training targets best."""
    best = np.argsort(-np.abs((target - target.mean()) @ train / train.std(axis=0)))[:10]
    return ridge(train[:, best], target, test[:, best])


def neighbours(train: Array, target: Array, test: Array) -> Array:
    return target[np.argsort(cdist(test, train))[:, :10]].mean(axis=1)


def forest(train: Array, target: Array, test: Array) -> Array:
    from sklearn.ensemble import RandomForestRegressor

    trees = RandomForestRegressor(20, max_features="sqrt", min_samples_leaf=3, random_state=0)
    return trees.fit(train, target).predict(test)


@dataclass(frozen=True)
class Case:
    name: str
    scenario: Scenario
    learner: Learner = ridge
    folds: int = 5
    """0 for a model of another cohort."""
    tells_folds: bool = True
    is_corrected: bool = False


_SITE = Scenario("", signal=0)
_NOISE, _AGE = replace(_SITE, effect=0), replace(_SITE, cause="age")
_CURVED, _CLASSES = replace(_SITE, cause="curved age"), replace(_SITE, target="classes")
_SIGNAL = replace(_SITE, signal=0.09, effect=0.12)
_BOTH_WAYS = {
    "noise": _NOISE,
    "site only": _SITE,
    "age only": _AGE,
    "curved age only": _CURVED,
    "classes, site only": _CLASSES,
    "signal only": replace(_SITE, signal=0.2, effect=0),
    "skewed, signal only": replace(_SITE, target="skewed", cause="age", signal=0.2, effect=0),
    "weak signal and site": _SIGNAL,
    "weak signal and age": replace(_SIGNAL, cause="age"),
    "classes, weak signal and site": replace(_SIGNAL, target="classes"),
}
CASES = [
    *(Case(f"external: {name}", scenario, folds=0) for name, scenario in _BOTH_WAYS.items()),
    Case("external: site only, corrected", _SITE, folds=0, is_corrected=True),
    Case("external: three classes, site only", replace(_SITE, target="three classes", tie=0.5), folds=0),
    *(Case(f"cross-validated: {name}", scenario) for name, scenario in _BOTH_WAYS.items()),
    Case("cross-validated: site only, corrected", _SITE, is_corrected=True),
    Case("cross-validated: noise, 500 features", replace(_NOISE, n_features=500)),
    Case("cross-validated: noise, 500 features, 2 folds", replace(_NOISE, n_features=500), folds=2),
    Case("cross-validated: noise, 500 features, n = 40", replace(_NOISE, n_features=500, n=40)),
    Case("cross-validated: classes, noise, 500 features", replace(_CLASSES, effect=0, n_features=500)),
    Case("cross-validated: noise, one a fold, not told", replace(_NOISE, n=60), folds=60, tells_folds=False),
    Case("cross-validated: noise, 10 of 500 selected", replace(_NOISE, n_features=500), selected),
    Case("cross-validated: noise, nearest neighbours", _NOISE, neighbours),
    Case("cross-validated: noise, forest", _NOISE, forest),
]
_RIVALLED = {
    "external: site only": ["beyond"],
    "external: curved age only": ["beyond", "reliance"],
    "external: signal only": ["reliance"],
    "external: skewed, signal only": ["reliance"],
    "external: weak signal and site": ["beyond", "reliance"],
    "cross-validated: site only": ["beyond"],
    "cross-validated: noise, 500 features": ["beyond"],
    "cross-validated: weak signal and site": ["beyond"],
}
"""The questions that mlconfound is asked too."""


def predicted_cohort(case: Case, seed: int) -> tuple[Cohort, Array, Array | None]:
    """The subjects, their predictions and any folds."""
    scenario, rng = case.scenario, np.random.default_rng([seed, zlib.crc32(case.name.encode())])
    everyone, features = scenario.study(rng, scenario.n)
    ours, _, others = np.arange(len(everyone)).reshape(3, -1)
    cohort, target = everyone.take(ours), everyone.target
    columns = target.columns(target.values)
    folds = assign_folds(cohort, case.folds, rng, by_target=target.is_categorical) if case.folds else None
    pairs = [(others, ours)] if folds is None else [(ours[folds != k], ours[folds == k]) for k in set(folds)]
    predicted = np.empty((len(ours), columns.shape[1]))
    for train, test in pairs:
        predicted[test] = np.transpose(
            [case.learner(features[train], y[train], features[test]) for y in columns.T]
        )
    if target.gives_probabilities:
        predicted = expit(4 * predicted - 2)
    if target.output_levels:
        return cohort, predicted / predicted.sum(axis=1, keepdims=True), folds
    return cohort, predicted[:, 0], folds


def beyond(case: Case, cohort: Cohort, predicted: Array, folds: Array | None, seed: int) -> dict[str, float]:
    """The p-values of the headline metric, with and without the allowance for cross-validation."""
    plan = plan_of(cohort, folds if case.tells_folds else None, is_external=folds is None)
    scorer, key = Scorer(cohort, plan, "observed"), Key(cohort.target.headline.in_population.name)
    predicted = predicted[scorer.rows]
    if case.is_corrected:
        predicted = cross_fitted(scorer, predicted, seed)
    shuffles = draw_permutations(cohort, plan, "observed", N_SHUFFLES, seed)
    (value,) = scorer.estimates(predicted, strata=False)[key]
    null = scorer.nulls(*held_fixed(scorer, predicted, shuffles), strata=False)[key]
    return {
        "beyond: --external": p_value(key.metric, value, null),
        "beyond: default": p_value(key.metric, value, spread_out(null, SHARED_TARGETS)),
    }


def relies(cohort: Cohort, predicted: Array, seed: int) -> dict[str, float]:
    (test,) = reliance(cohort, predicted, seed).values()
    return {"reliance: ours": test.p_value}


def of_mlconfound(question: str, cohort: Cohort, predicted: Array, seed: int) -> dict[str, float]:
    """Spisak's full or partial confounder test, with its defaults but for the number of permutations."""
    from mlconfound.stats import full_confound_test, partial_confound_test

    target, (confound,) = cohort.target, cohort.confounds
    test = full_confound_test if question == "beyond" else partial_confound_test
    kinds = {"cat_y": target.is_categorical, "cat_c": confound.is_categorical}
    with warnings.catch_warnings(action="ignore"):
        found = test(
            target.values,
            predicted,
            confound.values,
            N_SHUFFLES,
            **kinds,
            random_state=seed,
            progress=False,
            n_jobs=1,
        )
    return {f"{question}: mlconfound": found.p}


def outcomes(case: Case, seeds: range, n_rival: int) -> Iterator[tuple[str, int, str, bool, float]]:
    """mlconfound is slow, and gets only the first `n_rival` cohorts."""
    for count, seed in enumerate(seeds):
        cohort, predicted, folds = predicted_cohort(case, seed)
        tests = [partial(beyond, case, cohort, predicted, folds)]
        tests += [partial(relies, cohort, predicted)] * (not case.is_corrected)
        for question in _RIVALLED.get(case.name, ()) if count < n_rival else ():
            tests.append(partial(of_mlconfound, question, cohort, predicted))
        for test in tests:
            start, p_values = time.process_time(), test(seed)
            seconds = time.process_time() - start
            yield from ((case.name, seed, name, p <= 0.05, seconds) for name, p in p_values.items())


def records_of(case: Case, seeds: range, n_rival: int) -> pd.DataFrame:
    return pd.DataFrame(
        outcomes(case, seeds, n_rival), columns=["case", "seed", "test", "rejects", "seconds"]
    )


def show(records: pd.DataFrame) -> None:
    rejects = records.groupby(["case", "test"], sort=False)["rejects"]
    cells = [
        f"{100 * rate:.1f} ±{100 * error:.1f}"
        for rate, error in zip(rejects.mean(), rejects.sem(), strict=True)
    ]
    table = pd.Series(cells, rejects.mean().index).unstack(fill_value="")
    print("Rejections at 5%, in percent", table.loc[records["case"].unique()].to_string(), sep="\n")
    times = 1000 * records.groupby("test")["seconds"].median()
    print(f"\nMedian milliseconds for one test; 'beyond' and mlconfound's have {N_SHUFFLES + 1} permutations")
    print(times.round(1).to_string())
