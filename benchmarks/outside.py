"""The tests of predictions that cannot be refitted, beside mlconfound's.

Each simulated cohort is predicted by a model of another cohort, or by cross-validation on itself. Where the
features carry no signal, the rate of "beyond the confounds" is the test's level, and otherwise its power.
The same goes for "reliance" and the confounds' effect on the features.
"""

import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from cohorts import Scenario
from harness import Estimate, Run, Tables, is_installed, main
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor

from nipype_confound.analysis import evaluate
from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.splits import assign_folds
from nipype_confound.evaluation.outside import outside_predictions, plan_of

N_PERMUTATIONS, N_RIVALLED = 100, 120
"""mlconfound is slow, and gets only the first cohorts."""
Learner = Callable[[Array, Array, Array], Array]
"""From training features, their targets and new features to predictions."""


def ridge(train: Array, target: Array, test: Array) -> Array:
    """Ridge regression with a fixed penalty."""
    train, test = train - train.mean(axis=0), test - train.mean(axis=0)
    kernel = train @ train.T + 3 * train.shape[1] * np.eye(len(train))
    return target.mean() + test @ (train.T @ np.linalg.solve(kernel, target - target.mean()))


def selected(train: Array, target: Array, test: Array) -> Array:
    """Ridge on the ten features that follow the training targets best."""
    best = np.argsort(-np.abs((target - target.mean()) @ train / train.std(axis=0)))[:10]
    return ridge(train[:, best], target, test[:, best])


def neighbours(train: Array, target: Array, test: Array) -> Array:
    """The mean of the ten nearest training subjects."""
    return target[np.argsort(cdist(test, train))[:, :10]].mean(axis=1)


def forest(train: Array, target: Array, test: Array) -> Array:
    """A small random forest."""
    trees = RandomForestRegressor(20, max_features="sqrt", min_samples_leaf=3, random_state=0)
    return trees.fit(train, target).predict(test)


@dataclass(frozen=True)
class Case:
    """Simulated cohorts, and the model that predicts them."""

    scenario: Scenario
    learner: Learner = ridge
    folds: int = 5
    """0 for a model of another cohort."""
    tells_folds: bool = True
    is_corrected: bool = False


_SITE = Scenario(signal=0)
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
CASES = {
    **{f"external: {name}": Case(scenario, folds=0) for name, scenario in _BOTH_WAYS.items()},
    "external: site only, corrected": Case(_SITE, folds=0, is_corrected=True),
    "external: three classes, site only": Case(replace(_SITE, target="three classes", tie=0.5), folds=0),
    **{f"cross-validated: {name}": Case(scenario) for name, scenario in _BOTH_WAYS.items()},
    "cross-validated: site only, corrected": Case(_SITE, is_corrected=True),
    "cross-validated: noise, 500 features": Case(replace(_NOISE, n_features=500)),
    "cross-validated: noise, 500 features, 2 folds": Case(replace(_NOISE, n_features=500), folds=2),
    "cross-validated: noise, 500 features, n = 40": Case(replace(_NOISE, n_features=500, n=40)),
    "cross-validated: classes, noise, 500 features": Case(replace(_CLASSES, effect=0, n_features=500)),
    "cross-validated: noise, one a fold, not told": Case(replace(_NOISE, n=60), folds=60, tells_folds=False),
    "cross-validated: noise, 10 of 500 selected": Case(replace(_NOISE, n_features=500), selected),
    "cross-validated: noise, nearest neighbours": Case(_NOISE, neighbours),
    "cross-validated: noise, forest": Case(_NOISE, forest),
}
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


def predicted_cohort(case: Case, rng: np.random.Generator) -> tuple[Cohort, Array, Array | None]:
    """Return the subjects, their predictions and any folds."""
    everyone, features = case.scenario.study(rng, case.scenario.n)
    ours, _, others = np.arange(len(everyone)).reshape(3, -1)
    cohort, target = everyone.take(ours), everyone.target
    columns = np.eye(3)[target.codes] if target.output_levels else target.values[:, None]
    folds = assign_folds(cohort, case.folds, rng, by_target=target.is_categorical) if case.folds else None
    pairs = [(others, ours)] if folds is None else [(ours[folds != k], ours[folds == k]) for k in set(folds)]
    predicted = np.empty((len(ours), columns.shape[1]))
    for train, test in pairs:
        predicted[test] = np.transpose(
            [case.learner(features[train], y[train], features[test]) for y in columns.T]
        )
    if target.is_categorical:
        predicted = expit(4 * predicted - 2)
    if target.output_levels:
        return cohort, predicted / predicted.sum(axis=1, keepdims=True), folds
    return cohort, predicted[:, 0], folds


def ours(
    case: Case, cohort: Cohort, predicted: Array, folds: Array | None, seed: int
) -> Iterator[tuple[str, float]]:
    """Yield the population metric's p-value with ``--external`` and without, then that of reliance."""
    metric = "population_auc" if cohort.target.is_categorical else "population_mse"
    options = {"permutations": N_PERMUTATIONS, "correct_offset": case.is_corrected, "seed": seed}
    plans = {
        "--external": plan_of(cohort, None, is_external=True),
        "default": plan_of(cohort, folds if case.tells_folds else None, is_external=False),
    }
    for name, plan in plans.items():
        parts = []
        for split in plan.splits:
            labels = {"participant_id": cohort.subjects[split.test], **split.labels, "strategy": "model"}
            values = cohort.target.table_columns(predicted[split.test], np.full(len(split.test), np.nan))
            parts.append(pd.DataFrame({**labels, "observed": cohort.target.values[split.test], **values}))
        results = evaluate(outside_predictions(pd.concat(parts), cohort, plan, **options)[-1:], seed=seed)
        yield f"beyond: {name}", results.metrics.set_index("metric").loc[metric, "p_value"]
    if not case.is_corrected:
        yield "reliance: ours", results.reliance["p_value"].item()


def of_mlconfound(question: str, cohort: Cohort, predicted: Array, seed: int) -> float:
    """Return the p-value of Spisak's full or partial confounder test, with its defaults."""
    from mlconfound.stats import full_confound_test, partial_confound_test

    target, (confound,) = cohort.target, cohort.confounds
    test = full_confound_test if question == "beyond" else partial_confound_test
    kinds = {"cat_y": target.is_categorical, "cat_c": confound.is_categorical}
    with warnings.catch_warnings(action="ignore"):
        found = test(
            target.values,
            predicted,
            confound.values,
            N_PERMUTATIONS - 1,
            **kinds,
            random_state=seed,
            progress=False,
            n_jobs=1,
        )
    return found.p


def rejections(run: Run) -> Tables:
    """How often each test rejects at the 5% level, in percent."""
    has_rival, table = is_installed("mlconfound"), {}
    quick = (
        "weak signal and site",
        "corrected",
        "three classes",
        "not told",
        "selected",
        "neighbours",
        "forest",
    )
    for name, case in run.chosen(CASES, quick):
        rows = []
        for seed in run.seeds(480):
            cohort, predicted, folds = predicted_cohort(
                case, np.random.default_rng([seed, zlib.crc32(name.encode())])
            )
            rows.append(dict(ours(case, cohort, predicted, folds, seed)))
            if has_rival and seed < N_RIVALLED:
                for question in _RIVALLED.get(name, ()):
                    rows[-1][f"{question}: mlconfound"] = of_mlconfound(question, cohort, predicted, seed)
        p_values = pd.DataFrame(rows)
        table[name] = {test: Estimate.mean_of(100.0 * (p.dropna() <= 0.05)) for test, p in p_values.items()}
    yield f"{N_PERMUTATIONS} permutations", table


if __name__ == "__main__":
    main(__doc__, [rejections])
