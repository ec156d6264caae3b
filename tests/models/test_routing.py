"""Weights reach every model inside an estimator. The expected fits are weighted by hand, part by part."""

from dataclasses import replace

import numpy as np
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, StackingRegressor, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVR
from support.toy import first_rows_train, levels, simulate

from nipype_confound.data.splits import Plan
from nipype_confound.errors import InputError
from nipype_confound.estimators import DensityWeighted
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.learners import PlainFeatures
from nipype_confound.models.sklearn_adapter import fitted_copy, part_without_weights
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import ModelOptions

COHORT, FEATURES = simulate(n=80, p=6)
X, NEW, Y = FEATURES[:60], FEATURES[60:], COHORT.target.values[:60]
SPLIT, ALPHAS = first_rows_train(80, 60), [0.01, 0.1, 0.3, 1, 3]


def piped(alpha=0.3):
    return make_pipeline(MinMaxScaler(), Ridge(alpha))


def pipeline_by_hand(x, y, w, new, alpha=0.3):
    scaler = MinMaxScaler().fit(x)
    return Ridge(alpha).fit(scaler.transform(x), y, w).predict(scaler.transform(new))


def both_by_hand(x, y, w, new):
    return np.column_stack([pipeline_by_hand(x, y, w, new), SVR().fit(x, y, w).predict(new)])


def search_errors(w):
    def error(alpha, a, b):
        return np.average((pipeline_by_hand(X[a], Y[a], w[a], X[b], alpha) - Y[b]) ** 2, weights=w[b])

    return [np.mean([error(alpha, a, b) for a, b in KFold(3).split(X)]) for alpha in ALPHAS]


def stack_by_hand(x, y, w, new):
    held_out = np.vstack([both_by_hand(x[a], y[a], w[a], x[b]) for a, b in KFold(3).split(x)])
    return LinearRegression().fit(held_out, y, w).predict(both_by_hand(x, y, w, new))


BOTH = [("ridge", piped()), ("svr", SVR())]
SEARCH = GridSearchCV(piped(), {"ridge__alpha": ALPHAS}, cv=3, scoring="neg_mean_squared_error")
CASES = {
    "pipeline": (piped(), pipeline_by_hand),
    "nested": (make_pipeline("passthrough", piped()), pipeline_by_hand),
    "search": (
        SEARCH,
        lambda x, y, w, new: pipeline_by_hand(x, y, w, new, ALPHAS[np.argmin(search_errors(w))]),
    ),
    "voting": (VotingRegressor(BOTH), lambda *data: both_by_hand(*data).mean(axis=1)),
    "stacking": (StackingRegressor(BOTH, make_pipeline(LinearRegression()), cv=3), stack_by_hand),
    "boosting": (
        make_pipeline(AdaBoostRegressor(n_estimators=3, random_state=0)),
        lambda x, y, w, new: AdaBoostRegressor(n_estimators=3, random_state=0).fit(x, y, w).predict(new),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_weighted_strategy_equals_a_fit_weighted_by_hand(case):
    estimator, by_hand = CASES[case]
    fitter = SplitFitter(
        COHORT,
        SPLIT,
        STRATEGIES["weighted"].with_estimator(estimator),
        PlainFeatures(X, NEW),
        ModelOptions(),
        0,
    )
    fitted = fitter.fit()
    np.testing.assert_allclose(fitted.predicted, by_hand(X, Y, fitted.weights, NEW))
    np.testing.assert_allclose(fitter.predict(COHORT.target.values[None])[0], fitted.predicted)
    assert np.abs(fitted.predicted - by_hand(X, Y, np.ones(60), NEW)).max() > 0.05


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_density_weighted_equals_a_fit_weighted_by_hand(case, routing):
    estimator, by_hand = CASES[case]
    with sklearn.config_context(enable_metadata_routing=routing):
        model = DensityWeighted(estimator).fit(X, Y, confounds=COHORT.confounds[1].values[:60])
        predicted = model.predict(NEW)
        assert np.isfinite(model.score(X, Y))
    np.testing.assert_allclose(predicted, by_hand(X, Y, model.weights_, NEW))


def test_a_search_scores_with_the_weights_and_keeps_plain_pipelines():
    weights = np.random.default_rng(0).exponential(size=60)
    search = fitted_copy(SEARCH, X, Y, weights)
    np.testing.assert_allclose(-search.cv_results_["mean_test_score"], search_errors(weights))
    assert type(search.best_estimator_) is type(search.estimator) is type(SEARCH.estimator) is Pipeline


def test_a_transformer_is_weighted_only_if_it_asks():
    weights = np.random.default_rng(0).exponential(size=60)
    with sklearn.config_context(enable_metadata_routing=True):
        asking = StandardScaler().set_fit_request(sample_weight=True)
    for scaler, used in ((asking, weights), (StandardScaler(), None)):
        model = fitted_copy(make_pipeline(scaler, Ridge()), X, Y, weights)
        np.testing.assert_allclose(model[0].mean_, np.average(X, axis=0, weights=used))


def test_a_search_by_groups_gets_the_families():
    units, search = np.arange(60) // 4, GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=GroupKFold(3))
    model = fitted_copy(make_pipeline(search), X, Y, units=units)
    assert model[0].best_score_ == search.fit(X, Y, groups=units).best_score_


class Swallows(RegressorMixin, BaseEstimator):
    def fit(self, X, y, **ignored):
        return self

    def predict(self, X):
        return np.zeros(len(X))


class Breaks(Swallows):
    def fit(self, X, y, sample_weight=None):
        if sample_weight is not None:
            raise NotImplementedError("not yet")
        return self


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(KNeighborsRegressor()), "KNeighborsRegressor, inside your Pipeline, takes no"),
        (VotingRegressor([*BOTH, ("near", KNeighborsRegressor())]), "KNeighborsRegressor, inside"),
        (StackingRegressor(BOTH, KNeighborsRegressor()), "KNeighborsRegressor, inside"),
        (GridSearchCV(piped(), {"ridge": [SVR(), KNeighborsRegressor()]}), "KNeighborsRegressor, inside"),
        (FrozenEstimator(Ridge().fit(X, Y)), "FrozenEstimator takes no"),
        (Swallows(), "Swallows takes no"),
        (Breaks(), "fails when it is given the sample_weight.*not yet"),
    ],
)
def test_an_estimator_that_weights_would_not_reach_is_refused(estimator, message):
    plan = Plan("holdout", (SPLIT,), True, False)
    STRATEGIES["images-only"].with_estimator(estimator).check(COHORT, plan, ModelOptions())
    with pytest.raises(InputError, match=message):
        STRATEGIES["weighted"].with_estimator(estimator).check(COHORT, plan, ModelOptions())


def test_wrappers_are_judged_by_what_they_do_with_the_weights():
    assert part_without_weights(CalibratedClassifierCV(KNeighborsClassifier())) == "KNeighborsClassifier"
    assert part_without_weights(BaggingRegressor(KNeighborsRegressor())) is None
    assert (
        part_without_weights(GridSearchCV(make_pipeline("passthrough"), {"passthrough": [Ridge()]})) is None
    )


def test_a_site_too_small_to_train_on_does_not_cost_the_fit():
    cohort = replace(COHORT, confounds=(levels("site", np.arange(80) < 2),))
    fitter = SplitFitter(
        cohort,
        SPLIT,
        STRATEGIES["images-only"].with_estimator(SEARCH),
        PlainFeatures(X, NEW),
        ModelOptions(),
        0,
    )
    assert not fitter.fit(for_saving=True, may_hold_subjects=True).model.sites.were_left_out
