"""What concerns single people: their rescans, the call of their class, and their interval."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score

from nipype_confound import predict
from nipype_confound.analysis import analyse, cohort_of, evaluate
from nipype_confound.data.encoding import Terms
from nipype_confound.data.splits import Plan, Split
from nipype_confound.estimators import (
    ConfoundCorrectedClassifier,
    ConfoundCorrectedRegressor,
    instance_weights,
)
from nipype_confound.evaluation.outside import outside_predictions
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.regression import GroupedGP, fit_gp, held_out_predictions
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import ModelOptions
from nipype_confound.store.model import write_model


def held_out(people, features, train, strategy="images-only", options=None, test=None, **keywords):
    cohort = cohort_of(
        people.rename("sub-{:05d}".format), "y", ["site"], "person" if "person" in people else None
    )
    split = Split.of(train, ~train if test is None else test)
    plan = Plan("holdout", (split,), pooled=True, drawn_by_target=False)
    return cross_predict(features, cohort, plan, strategy, options=options, **keywords)


def rescanned(seed, scans):
    """Return 60 people with so many close scans each, and 200 new people with one."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(260), np.r_[np.resize(scans, 60), np.ones(200, int)])
    target = rng.normal(size=260)
    features = 0.2 * np.outer(target, rng.normal(size=68)) + rng.normal(size=(260, 68))
    people = pd.DataFrame({"y": target[person], "site": np.array(list("ABC"))[person % 3], "person": person})
    return people, features[person] + 0.3 * rng.normal(size=(len(person), 68)), person < 60


@pytest.mark.parametrize("scans", [(3,), (1, 1, 1, 8)], ids=["even", "uneven"])
@pytest.mark.parametrize(
    ("strategy", "kernel"),
    [
        ("images-only", "auto"),
        ("weighted", "linear"),
        ("images-confounds", "linear"),
        ("prior-corrected", "auto"),
    ],
)
def test_rescans_do_not_raise_the_error(strategy, kernel, scans):
    errors, within_sd = [], []
    for seed in range(4):
        people, features, train = rescanned(seed, scans)
        for rows in (train & ~people["person"].duplicated().to_numpy(), train):
            fit = held_out(people, features, rows, strategy, ModelOptions(kernel=kernel), test=~train)
            table = fit.tables["predictions"]
            errors.append(((table["predicted"] - table["observed"]) ** 2).mean())
        within_sd.append(
            ((table["predicted"] - table["observed"]).abs() < 1.96 * table["predicted_sd"]).mean()
        )
    assert np.mean(errors[1::2]) < 1.03 * np.mean(errors[::2])
    assert 0.88 < np.mean(within_sd) < 0.99


def test_the_ready_made_ridge_allows_for_rescans():
    people, features, train = rescanned(1, (3,))
    ridge, errors = STRATEGIES["images-only"].with_estimator("ridge"), []
    for rows in (train & ~people["person"].duplicated().to_numpy(), train):
        errors.append(
            np.var(held_out(people, features, rows, ridge, test=~train).values() - people["y"][~train])
        )
    assert errors[1] < 1.1 * errors[0]  # RidgeCV's own choice makes it 1.8 times as large


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_grouped_gp_is_a_ridge_in_which_copies_share_one_weight(is_weighted):
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(30), np.resize([1, 2, 5], 30))
    features = rng.normal(size=(30, 8))[units]
    targets = (features[:, 0] + rng.normal(size=(3, 30))[:, units]) * [[1], [2], [3]]
    weights = rng.uniform(0.5, 2, targets.shape) if is_weighted else None
    terms, nothing = Terms.bias_only(len(units)), np.empty((len(units), 0))
    fit = GroupedGP(Components.from_features(features, features), terms, units, nothing).fit(targets, weights)
    found = held_out_predictions(fit, terms, targets, units, nothing)
    for row, target in enumerate(targets):
        shares = (1 if weights is None else weights[row]) / np.bincount(units)[units]
        for unit in range(3):
            rest = units != unit
            ridge = Ridge(1 / fit.signal[row]).fit(features[rest], target[rest], shares[rest])
            level = np.average(target, weights=shares) - np.average(target[rest], weights=shares[rest])
            np.testing.assert_allclose(found[row, ~rest], ridge.predict(features[~rest]) + level, rtol=1e-6)


def signals_with_one_rescan(n_people, n_features):
    """Return the signal fitted without a copy of one person, with it undeclared, and with it declared."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n_people, n_features)) / n_features**0.5
    targets = rng.normal(size=(20, n_features)) @ features.T + rng.normal(size=(20, n_people))
    units = np.r_[np.arange(n_people), 0]
    components, terms = Components.from_features(features[units], features), Terms.bias_only(len(units))
    return (
        fit_gp(Components.from_features(features, features), Terms.bias_only(n_people), targets).signal,
        fit_gp(components, terms, targets[:, units]).signal,
        GroupedGP(components, terms, units, np.empty((len(units), 0))).fit(targets[:, units], None).signal,
    )


@pytest.mark.parametrize("n_features", [30, 200])
def test_one_rescan_among_many_people_leaves_the_shrinkage_as_it_was(n_features):
    without, _, declared = signals_with_one_rescan(300, n_features)
    np.testing.assert_allclose(declared, without, rtol=0.05)


def test_one_rescan_is_no_proof_that_wide_features_fit_without_noise():
    _, undeclared, declared = signals_with_one_rescan(60, 400)
    assert declared.max() < 1000 < np.median(undeclared)
    assert 1 / 3 < np.median(declared) < 3  # the truth is 1


def from_file(fit, people, features, folder):
    """Save a fit's model, and predict some people with it."""
    ids = pd.Index(people.index.map("sub-{:05d}".format), name="participant_id")
    features = pd.DataFrame(features, ids, fit.model.space.labels)
    path = write_model(folder / "model.nc", fit.model)
    return predict(path, participants=people.drop(columns="y").set_axis(ids), features=features, quiet=True)


def classes(shares, n=1500):
    rng = np.random.default_rng(0)
    codes = rng.choice(len(shares), n, p=shares)
    people = pd.DataFrame({"y": np.array(list("abc"))[codes], "site": rng.choice(["A", "B"], n)})
    return people, 1.4 * np.eye(5)[codes] * (codes > 0)[:, None] + rng.normal(size=(n, 5)), np.arange(n) < 500


@pytest.mark.parametrize(
    ("shares", "strategy"),
    [([0.88, 0.12], "images-only"), ([0.88, 0.12], "matched"), ([0.8, 0.1, 0.1], "prior-corrected")],
)
def test_a_rare_class_is_called_as_often_as_a_common_one(shares, strategy, tmp_path):
    """The best possible recall is 0.76 for each of two classes, and about 0.65 for each of three."""
    people, features, train = classes(shares)
    fit = held_out(people, features, train, strategy, with_model=True)
    called = from_file(fit, people[~train], features[~train], tmp_path)["predicted_class"].to_numpy()
    observed = people["y"][~train].to_numpy()
    assert pd.Series(called == observed).groupby(observed).mean().min() > 0.55
    scores = evaluate([fit]).metrics.set_index("metric")["value"]
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(observed, called))


def test_the_estimator_calls_a_rare_class():
    people, features, train = classes([0.88, 0.12])
    model = ConfoundCorrectedClassifier(kernel="linear")
    model.fit(features[train], people["y"][train], people[["site"]][train])
    assert model.class_prior_[1] == (people["y"][train] == "b").mean()
    called = model.predict(features[~train], people[["site"]][~train])
    assert balanced_accuracy_score(people["y"][~train], called) > 0.7


@pytest.mark.parametrize("prior", [0.12, 0.5])
def test_outside_probabilities_are_cut_at_the_share_that_they_assume(prior):
    people, features, train = classes([0.88, 0.12])
    fit = held_out(people, features, train)
    odds = prior / (1 - prior) * np.exp(1.4 * features[~train, 1] - 1.4**2 / 2)  # by Bayes' rule
    table = fit.tables["predictions"].assign(predicted=odds / (1 + odds), strategy="theirs")
    scores = evaluate(outside_predictions(table, fit.cohort, fit.plan, permutations=0)).metrics.set_index(
        "metric"
    )
    assert scores.loc[["sensitivity", "specificity"], "value"].between(0.68, 0.84).all()


def test_extreme_weights_are_capped_at_three_times_their_mean_and_others_are_left():
    rng = np.random.default_rng(0)
    age, noise = rng.normal(size=(2, 300))
    raw, capped = (instance_weights(age + 0.7 * noise, age, truncate_weights=q) for q in (1, None))
    assert raw.max() > 10 and (capped.max(), capped.mean()) == pytest.approx((3, 1))
    assert np.ptp((capped / raw)[capped < 2.999]) < 1e-9
    mild = [instance_weights(0.1 * age + noise, age, truncate_weights=q) for q in (1, None)]
    np.testing.assert_allclose(*mild)


@pytest.mark.parametrize(
    ("score", "limits"),
    [
        (lambda z: np.minimum(np.round(27.5 + 2.5 * z), 30), (-np.inf, 30)),
        (lambda z: np.floor(4 * np.exp(z)), (0, np.inf)),
        (lambda z: np.clip(50 + 30 * z, 0, 100), (0, 100)),
        (lambda z: np.round(100 + 15 * z), ()),
        (lambda z: 20 + z.argsort().argsort() // 10, ()),
    ],
    ids=["a ceiling", "a floor", "both", "whole numbers", "whole years"],
)
def test_predictions_and_intervals_stop_where_the_scores_do(score, limits, tmp_path):
    rng = np.random.default_rng(0)
    latent, train = rng.normal(size=400), np.arange(400) < 300
    people = pd.DataFrame({"y": score(latent), "site": ["A", "B"] * 200})
    features = latent[:, None] + rng.normal(size=(400, 4))
    fit = held_out(people, features, train, with_model=True)
    assert fit.model.score_range == limits
    columns = ["predicted_low", "predicted", "predicted_high"]
    found = fit.tables["predictions"][columns].to_numpy()
    np.testing.assert_array_equal(found, np.clip(found, *(limits or (-np.inf, np.inf))))
    np.testing.assert_allclose(from_file(fit, people[~train], features[~train], tmp_path)[columns], found)


def test_the_papers_strategies_and_the_gap_are_not_clipped():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=60)
    people = pd.DataFrame({"y": np.minimum(29 + 3 * latent, 30), "site": ["A", "B"] * 30})
    features, cohort = latent[:, None] + 0.3 * rng.normal(size=(60, 2)), cohort_of(people, "y", ["site"])
    tops = [
        analyse(features, cohort, folds=2, permutations=0, **options).predictions["predicted"].max()
        for options in (
            {"strategies": "images-only"},
            {"strategies": "paper"},
            {"strategies": "images-only", "gap": True},
        )
    ]
    assert tops[0] == 30 < min(tops[1:])


@pytest.mark.parametrize("route", ["holdout", "saved", "estimator"])
def test_an_interval_follows_the_prediction_and_the_site(route, tmp_path):
    """One width for all would cover about 75% of the highest fifth, and 85% at the noisy site."""
    rng = np.random.default_rng(0)
    features, site, train = rng.normal(size=(4000, 2)), rng.choice(list("ABCD"), 4000), np.arange(4000) < 600
    noise = np.exp(0.5 * features[:, 0]) * np.where(site == "D", 2, 1) * rng.normal(size=4000)
    people = pd.DataFrame({"y": 5 * features[:, 0] + noise, "site": site})
    if route == "estimator":
        model = ConfoundCorrectedRegressor(kernel="linear")
        model.fit(features[train], people["y"][train], people[["site"]][train])
        low, high = model.predict_interval(features[~train], people[["site"]][~train]).T
    else:
        fit = held_out(people, features, train, with_model=True)
        table = (
            from_file(fit, people[~train], features[~train], tmp_path)
            if route == "saved"
            else fit.tables["predictions"]
        )
        low, high = table[["predicted_low", "predicted_high"]].to_numpy().T
    covered = people["y"][~train].between(low, high)
    assert 0.93 < covered.mean() < 0.975
    assert covered.groupby(pd.qcut(low + high, 5, labels=False)).mean().min() > 0.9
    assert covered.groupby(site[~train]).mean().min() > 0.9
