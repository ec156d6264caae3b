"""What users would build themselves from scikit-learn and neuroCombat, for accuracy.py.

Each is fitted and tuned on the training rows alone, and none is given a test subject's target.
"""

import io
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from cohorts import Sample
from harness import is_installed
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import mean_squared_error, roc_auc_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.encoding import Encoding

ALTERNATIVES = (
    "RidgeCV",
    "SVM",
    "SVM, unscaled",
    "boosting",
    "neuroCombat keeping the target, SVM",
    "least squares given the target, SVM",
)
_HAS_COMBAT = is_installed("neuroCombat")
_MOST_FOR_BOOSTING = 1000


@config_context(assume_finite=True, skip_parameter_validation=True)
def predictions_of(sample: Sample, train: Array, test: Array) -> dict[str, Array]:
    """Return the test subjects' scores from each of the `ALTERNATIVES` that applies.

    Unscaled features are for voxels and edges, which share a unit. neuroCombat needs a categorical confound
    and features that vary within its levels, which lesion masks do not.
    """
    rows, n_train = np.r_[train, test], len(train)
    cohort, features = sample[0].take(rows), sample[1][rows].astype(float)
    features, target = features[:, np.ptp(features[:n_train], axis=0) > 0], cohort.target.values[:n_train]

    def scaled(values: Array) -> Array:
        return StandardScaler().fit(values[:n_train]).transform(values)

    def svm(values: Array) -> Array:
        return tuned_svm(values - values[:n_train].mean(axis=0), target, cohort.target.is_categorical)

    standard, is_wide = scaled(features), features.shape[1] > _MOST_FOR_BOOSTING
    ridge = RidgeCV(alphas=features.shape[1] * np.logspace(-3, 2, 21)).fit(standard[:n_train], target)
    few = PCA(30, random_state=0).fit(features[:n_train]).transform(features) if is_wide else features
    boosting = HistGradientBoostingRegressor(
        learning_rate=0.05, max_depth=3, min_samples_leaf=5, max_features=0.3, max_bins=32, random_state=0
    )
    found = {
        "RidgeCV": ridge.predict(standard[n_train:]),
        "SVM": svm(standard),
        "boosting": boosting.fit(few[:n_train], target).predict(few[n_train:]),
        "least squares given the target, SVM": svm(scaled(_given_the_target(cohort, features, n_train))),
    }
    if is_wide:
        found["SVM, unscaled"] = svm(features)
    if _HAS_COMBAT and cohort.confounds[0].is_categorical and len(np.unique(features[:n_train])) > 2:
        found["neuroCombat keeping the target, SVM"] = svm(scaled(_harmonised(cohort, features, n_train)))
    return found


def tuned_svm(features: Array, target: Array, has_classes: bool) -> Array:
    """An SVR or SVC, the best of ten linear and curved forms by five folds."""
    train = features[: len(target)]
    mean_square, distances = (
        np.vecdot(train, train).mean(),
        euclidean_distances(features, train, squared=True),
    )
    forms = [(features @ train.T / mean_square, (0.1, 0.3, 1, 3))]
    forms += [(np.exp(-gamma * distances / mean_square), (1, 3, 10)) for gamma in (0.1, 0.5)]
    centre, scale = (0, 1) if has_classes else (target.mean(), target.std())
    target = (target - centre) / scale

    def scores(kernel: Array, cost: float, fitted: Array, scored: Array) -> Array:
        model = (SVC if has_classes else SVR)(kernel="precomputed", C=cost)
        model.fit(kernel[np.ix_(fitted, fitted)], target[fitted])
        return (model.decision_function if has_classes else model.predict)(kernel[np.ix_(scored, fitted)])

    splitter = (StratifiedKFold if has_classes else KFold)(5, shuffle=True, random_state=0)
    folds = list(splitter.split(train, target))

    def error(form: tuple[Array, float]) -> float:
        pairs = [(target[fold[1]], scores(*form, *fold)) for fold in folds]
        return np.mean(
            [-roc_auc_score(*pair) if has_classes else mean_squared_error(*pair) for pair in pairs]
        )

    best = min(((kernel, cost) for kernel, costs in forms for cost in costs), key=error)
    return centre + scale * scores(*best, np.arange(len(target)), np.arange(len(target), len(features)))


def _given_the_target(cohort: Cohort, features: Array, n_train: int) -> Array:
    """Take off each feature's confound effects, as a regression that also has the target finds them."""
    design = Encoding.fit(cohort.take(np.arange(n_train)).confounds).design(cohort.confounds)
    columns = np.column_stack([cohort.target.values, design])[:n_train]
    return features - design @ LinearRegression().fit(columns, features[:n_train]).coef_[:, 1:].T


def _harmonised(cohort: Cohort, features: Array, n_train: int) -> Array:
    """Test subjects' targets are unknown, so they get the training mean, as in `neuroCombatFromTraining`."""
    from neuroCombat import neuroCombat

    levels = cohort.confounds[0].codes
    seen, counts = np.unique(levels[:n_train], return_counts=True)
    levels = np.where(np.isin(levels, seen[counts > 1]), levels, seen[counts.argmax()])  # it needs pairs
    covariates = pd.DataFrame({"level": levels, "target": cohort.target.values})[:n_train]
    with redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        fit = neuroCombat(features[:n_train].T, covariates, "level", continuous_cols=["target"])
    found, batch = fit["estimates"], np.searchsorted(np.unique(levels[:n_train]), levels)
    mean = found["stand.mean"][:, 0] + found["mod.mean"].mean(axis=1)
    shifts = np.asarray(found["gamma.star"])[batch] * np.sqrt(found["var.pooled"]).T
    result = mean + (features - mean - shifts) / np.sqrt(np.asarray(found["delta.star"])[batch])
    result[:n_train] = fit["data"].T
    return result
