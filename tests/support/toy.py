"""Small simulated cohorts, and slow, obvious versions of the fast code."""

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Cohort, Variable
from nipype_confound.data.splits import Split
from nipype_confound.data.targets import as_target
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import ModelOptions

FOR_SCORES = [name for name in STRATEGIES if name not in ("matched", "bias-aware")]
EVERY_CASE = [(name, False) for name in FOR_SCORES] + [(name, True) for name in STRATEGIES]


def cohort_of(target, *confounds, **others):
    subjects = np.array([f"sub-{number:03d}" for number in range(len(target.values))], dtype=object)
    return Cohort(subjects, subjects, as_target(target), confounds, **others)


def levels(name, codes):
    return Variable(name, np.asarray(codes, float), tuple("ABCDEFGH"[: int(max(codes)) + 1]))


def simulate(seed=0, n=80, p=12, n_sites=2, classes=False, age=True, signal=1.0, families=False):
    """A cohort whose target is tied to site and age, and features that carry all three."""
    rng = np.random.default_rng(seed)
    site, years = rng.permutation(n) % n_sites, rng.normal(size=n)
    score = 0.9 * (site % 2) + 0.3 * years + rng.normal(size=n)
    causes = np.column_stack([signal * score, np.eye(n_sites)[site], 0.5 * years])
    features = 0.6 * causes @ rng.normal(size=(causes.shape[1], p)) + rng.normal(size=(n, p)) + 5
    target = Variable("y", 1.0 * (score > 0.45), ("no", "yes")) if classes else Variable("y", 20 + 3 * score)
    confounds = [levels("site", site)] + [Variable("age", 50 + 8 * years)] * age
    groups = np.repeat(np.arange(n), rng.integers(1, 4, n))[:n] if families else None
    return cohort_of(target, *confounds, groups=groups), features


def frames(cohort, features):
    """The same cohort as the two DataFrames that a user would pass."""
    columns = {
        v.name: np.array(v.levels)[v.codes] if v.is_categorical else v.values
        for v in (cohort.target, *cohort.confounds)
    }
    index = pd.Index(cohort.subjects, name="participant_id")
    names = [f"region_{number}" for number in range(features.shape[1])]
    return pd.DataFrame(columns, index), pd.DataFrame(features, index, names)


def first_rows_train(n, n_train):
    return Split.of(np.arange(n) < n_train, np.arange(n) >= n_train)


def fitter_of(cohort, features, split, name, seed=0, **options):
    strategy, options = STRATEGIES[name], ModelOptions(**options)
    components = Components.empty(len(split.train), len(split.test))
    if strategy.transform:
        transform = strategy.transform.prepared(cohort, split, options.spline_df, lambda: [features])
        components = Components.from_features(*np.split(transform.apply(features)[0], [len(split.train)]))
    return SplitFitter(cohort, split, strategy, components, options, seed)


def dense_log_likelihood(covariance, target):
    quadratic = target @ np.linalg.solve(covariance, target)
    return -0.5 * (quadratic + np.linalg.slogdet(covariance)[1] + len(target) * np.log(2 * np.pi))
