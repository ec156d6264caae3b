"""What concerns single people: their rescans, the call of their class, and their interval."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from nipype_confound.analysis import cohort_of
from nipype_confound.data.encoding import Terms
from nipype_confound.data.splits import Plan, Split
from nipype_confound.models.cross_predict import cross_predict
from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.regression import GroupedGP, held_out_predictions
from nipype_confound.options.table import ModelOptions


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
@pytest.mark.parametrize(("strategy", "kernel"), [("images-only", "auto"), ("images-confounds", "linear")])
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
