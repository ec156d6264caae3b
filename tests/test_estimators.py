"""The scikit-learn estimators, on simulated data."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import logit
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from nipype_confound import InputError
from nipype_confound.analysis import analyse, cohort_of
from nipype_confound.estimators import (
    BiasAwareClassifier,
    ConfoundAdjuster,
    ConfoundCorrectedClassifier,
    ConfoundCorrectedRegressor,
    DensityWeighted,
    WeightedGPRegressor,
    instance_weights,
)

ESTIMATORS = [
    ConfoundAdjuster(),
    WeightedGPRegressor(),
    DensityWeighted(Ridge()),
    DensityWeighted(LogisticRegression()),
    BiasAwareClassifier(),
    ConfoundCorrectedRegressor(),
    ConfoundCorrectedClassifier(),
]


def simulate(n=120, bias=1.5, seed=0):
    """A score that differs by site, and features that carry the score, the site and age."""
    rng = np.random.default_rng(seed)
    at_b, age = np.arange(n) % 2, rng.uniform(20, 80, n)
    score = 25 + bias * (at_b - 0.5) + rng.normal(size=n)
    values = rng.normal(size=(n, 6))
    values[:, :3] += np.column_stack([score, 4 * at_b, age / 20])
    features = pd.DataFrame(values, columns=[f"region{i}" for i in range(6)])
    return features, score, pd.DataFrame({"site": np.array(["A", "B"])[at_b], "age": age})


X, SCORE, CONFOUNDS = simulate()
DIAGNOSIS = np.where(SCORE > 25, "patient", "control")


def target_for(estimator):
    return DIAGNOSIS if sklearn.base.is_classifier(estimator) else SCORE


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


# The checks pass no metadata, so the confound is a column of their X.
@parametrize_with_checks(
    [*(clone(each).set_params(confound_columns=[0]) for each in ESTIMATORS), WeightedGPRegressor(None)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_routed_and_column_confounds_match_a_loop_over_folds(estimator, routing):
    def pipeline(step):
        return make_pipeline(step, Ridge()) if hasattr(step, "transform") else make_pipeline(step)

    y, folds, expected = target_for(estimator), KFold(3), []
    for train, test in folds.split(X):
        fitted = clone(estimator).fit(X.iloc[train], y[train], confounds=CONFOUNDS.iloc[train])
        if hasattr(fitted, "transform"):
            adjusted = fitted.transform(X, CONFOUNDS)
            expected.append(Ridge().fit(adjusted[train], y[train]).score(adjusted[test], y[test]))
        elif isinstance(fitted, ConfoundCorrectedRegressor | ConfoundCorrectedClassifier):
            expected.append(fitted.score(X.iloc[test], y[test], confounds=CONFOUNDS.iloc[test]))
        else:
            expected.append(fitted.score(X.iloc[test], y[test]))
    routed = cross_validate(pipeline(estimator), X, y, cv=folds, params={"confounds": CONFOUNDS})
    by_column = pipeline(clone(estimator).set_params(confound_columns=["site", "age"]))
    np.testing.assert_allclose(routed["test_score"], expected)
    np.testing.assert_allclose(
        cross_validate(by_column, CONFOUNDS.join(X), y, cv=folds)["test_score"], expected
    )


def test_searches_and_named_scorers(routing):
    model = make_pipeline(StandardScaler(), BiasAwareClassifier())
    search = GridSearchCV(model, {"biasawareclassifier__cost_factor": [1, "auto"]}, scoring="roc_auc", cv=2)
    assert search.fit(X, DIAGNOSIS, confounds=CONFOUNDS["site"]).best_score_ > 0.7
    with pytest.raises(InputError, match="confound_columns"):
        cross_val_predict(
            make_pipeline(ConfoundAdjuster(), Ridge()), X, SCORE, params={"confounds": CONFOUNDS}
        )


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize(
    ("settings", "confounds", "message"),
    [
        ({}, None, "needs confounds"),
        ({}, CONFOUNDS[:-1], "there are 120 subjects"),
        ({}, CONFOUNDS.assign(site=CONFOUNDS["site"].shift()), "NaN or inf in column site"),
        ({}, CONFOUNDS[::-1], "different orders"),
        ({"categorical": ["sex"]}, CONFOUNDS, "the columns are site, age"),
        ({"confound_columns": [0]}, CONFOUNDS, "Keep one"),
    ],
)
def test_missing_or_misaligned_confounds_are_refused(estimator, settings, confounds, message):
    with pytest.raises(InputError, match=message):
        clone(estimator).set_params(**settings).fit(X, target_for(estimator), confounds=confounds)


@pytest.mark.parametrize(
    ("estimator", "metadata", "message"),
    [
        (DensityWeighted(KNeighborsRegressor()), {}, "takes no sample_weight"),
        (DensityWeighted(Ridge(), density="kernel"), {}, "gaussian, flexible"),
        (WeightedGPRegressor(), {"weights": np.ones(120)}, "your own weights"),
        (WeightedGPRegressor(None), {"weights": -np.ones(120)}, "none negative"),
        (ConfoundAdjuster(), {"controls": np.arange(120) % 2}, "True or False"),
        (BiasAwareClassifier(0.5), {}, "at least 1"),
        (BiasAwareClassifier(form="paper"), {}, "'symmetric' or 'printed'"),
    ],
)
def test_wrong_settings_are_refused(estimator, metadata, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, target_for(estimator), confounds=CONFOUNDS, **metadata)


@given(st.integers(0, 1000), st.integers(20, 120))
def test_adjuster_gives_the_residuals_of_a_regression_on_the_controls(seed, n_controls):
    features, _, confounds = simulate(seed=seed)
    confounds["site"] = np.arange(120) % 3
    controls, design = (
        np.arange(120) < n_controls,
        pd.get_dummies(confounds, columns=["site"], drop_first=True),
    )
    expected = features - LinearRegression().fit(design[controls], features[controls]).predict(design)
    adjuster = ConfoundAdjuster(categorical=["site"]).set_output(transform="pandas")
    pd.testing.assert_frame_equal(adjuster.fit_transform(features, None, confounds, controls), expected)


def test_adjuster_matches_confounds_by_name_and_warns_of_a_new_site():
    adjuster = ConfoundAdjuster().fit(X, confounds=CONFOUNDS)
    np.testing.assert_array_equal(
        adjuster.transform(X, CONFOUNDS[["age", "site"]]), adjuster.transform(X, CONFOUNDS)
    )
    with pytest.warns(UserWarning, match="did not see: C"):
        unseen = adjuster.transform(X, CONFOUNDS.assign(site="C"))
    known = [adjuster.transform(X, CONFOUNDS.assign(site=site)) for site in "AB"]
    np.testing.assert_allclose(unseen, np.mean(known, axis=0))
    with pytest.raises(InputError, match="were site, age in fit"):
        adjuster.transform(X, CONFOUNDS["age"])


def test_gp_matches_a_dense_gp_with_numerically_fitted_hyperparameters():
    model = WeightedGPRegressor().fit(X[:100], SCORE[:100], confounds=CONFOUNDS[:100])
    scaled, y = StandardScaler().fit(X[:100]).transform(X), SCORE[:100]
    precisions = np.r_[instance_weights(y, CONFOUNDS[:100]), np.ones(20)]

    def covariance(logs):
        signal, bias, noise = np.exp(logs)
        return signal * scaled @ scaled.T + bias + np.diag(noise / precisions)

    best = minimize(lambda logs: -multivariate_normal(cov=covariance(logs)[:100, :100]).logpdf(y), [-2, 6, 0])
    joint = covariance(best.x)
    gain = np.linalg.solve(joint[:100, :100], joint[:100, 100:]).T
    mean, sd = model.predict(X[100:], return_std=True)
    assert model.log_marginal_likelihood_ == pytest.approx(-best.fun, abs=1e-3)
    assert model.noise_sd_ == pytest.approx(np.exp(best.x[2] / 2), rel=1e-2)
    np.testing.assert_allclose([mean, model.predict(X[100:])], [gain @ y] * 2, atol=5e-3)
    np.testing.assert_allclose(sd**2, np.diag(joint[100:, 100:] - gain @ joint[:100, 100:]), rtol=1e-2)


def test_class_weights_are_those_of_the_contingency_table():
    table = pd.crosstab(DIAGNOSIS, CONFOUNDS["site"], normalize="columns", margins=True)
    pairs = zip(DIAGNOSIS, CONFOUNDS["site"], strict=True)
    expected = [table.loc[label, "All"] / table.loc[label, site] for label, site in pairs]
    np.testing.assert_allclose(instance_weights(DIAGNOSIS, CONFOUNDS["site"]), expected, rtol=1e-2)
    model = DensityWeighted(LogisticRegression()).fit(scale(X), DIAGNOSIS, CONFOUNDS["site"])
    direct = LogisticRegression().fit(scale(X), DIAGNOSIS, sample_weight=expected)
    np.testing.assert_allclose(model.predict_proba(scale(X)), direct.predict_proba(scale(X)), atol=5e-3)


def test_classifier_does_better_than_squared_loss_where_the_bias_is_reversed():
    features, score, confounds = simulate(400, bias=2.5)
    new_features, new_score, _ = simulate(1000, bias=-2.5, seed=1)
    plain, aware = (
        BiasAwareClassifier(k)
        .fit(features, score > 25, confounds["site"])
        .score(new_features, new_score > 25)
        for k in (1, "auto")
    )
    assert aware > plain + 0.1


@pytest.mark.parametrize("estimator", [None, Ridge()], ids=repr)
def test_corrected_regressor_is_the_headline_of_a_run(estimator):
    cohort = cohort_of(CONFOUNDS.assign(y=SCORE), "y", ["site", "age"])
    results = analyse(X, cohort, strategies="prior-corrected", estimator=estimator, folds=2, permutations=0)
    rows = results.predictions.query("split == 0")
    test = rows["participant_id"].astype(int).to_numpy()
    train = np.setdiff1d(np.arange(len(X)), test)
    model = ConfoundCorrectedRegressor(estimator).fit(X.iloc[train], SCORE[train], CONFOUNDS.iloc[train])
    np.testing.assert_allclose(model.predict(X.iloc[test], CONFOUNDS.iloc[test]), rows["predicted"])


def test_correction_helps_any_estimator_where_the_bias_is_reversed(routing):
    features, score, confounds = simulate(300, bias=2.5)
    new_features, new_score, new_confounds = simulate(1000, bias=-2.5, seed=1)
    plain = LogisticRegression().fit(scale(features), score > 25).score(scale(new_features), new_score > 25)
    model = make_pipeline(StandardScaler(), ConfoundCorrectedClassifier(LogisticRegression()))
    search = GridSearchCV(model, {"confoundcorrectedclassifier__estimator__C": [0.1, 1]}, cv=2)
    best = search.fit(features, score > 25, confounds=confounds).best_estimator_
    assert best.score(new_features, new_score > 25, confounds=new_confounds) > plain + 0.1
    with pytest.warns(UserWarning, match="did not see: C"):
        unseen = best.predict_proba(new_features, confounds=new_confounds.assign(site="C"))[:, 1]
    known = [best.predict_proba(new_features, confounds=new_confounds.assign(site=s))[:, 1] for s in "AB"]
    np.testing.assert_allclose(logit(unseen), logit(known).mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("is_among_columns", [False, True])
def test_a_weighted_pipeline_can_select_columns_by_name(is_among_columns):
    table = pd.DataFrame(np.asarray(X)[:, :3], columns=["insula", "cuneus", "pole"])
    site, score = np.asarray(CONFOUNDS["site"]), table["pole"] + table["insula"]
    inner = make_pipeline(make_column_transformer(("passthrough", ["pole"])), Ridge())
    model = DensityWeighted(inner, confound_columns=["site"] if is_among_columns else None)
    given = table.assign(site=site) if is_among_columns else table
    model.fit(given, score, None if is_among_columns else site)
    alone = Ridge().fit(table[["pole"]], score, model.weights_)
    assert model.predict(given) == pytest.approx(alone.predict(table[["pole"]]))
    assert model.score(given, score) == pytest.approx(alone.score(table[["pole"]], score))
