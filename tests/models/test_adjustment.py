import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler
from support.toy import cohort_of, first_rows_train, simulate

from nipype_confound import InputError
from nipype_confound.data.cohort import Variable
from nipype_confound.models.combat import ComBat
from nipype_confound.models.strategies import STRATEGIES, transforms_of

TRANSFORMS = {transform.name: transform for transform in transforms_of(STRATEGIES)}

SPLIT = first_rows_train(80, 60)


def transformed(kind, cohort, features, spline_df=1, split=SPLIT):
    return TRANSFORMS[kind].prepared(cohort, split, spline_df, lambda: np.array_split(features, 3, axis=1))


@pytest.mark.parametrize(
    ("kind", "controls", "fitted"),
    [
        ("pooled", None, slice(None)),
        ("training", None, slice(60)),
        ("training", np.arange(80) % 2 == 0, slice(0, 60, 2)),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_adjustment_equals_scikit_learns_residuals(kind, controls, fitted, dtype, tolerance):
    cohort, features = simulate(n_sites=3)
    design = np.column_stack([np.eye(3)[cohort.confounds[0].codes][:, 1:], cohort.confounds[1].values])
    residuals = features - LinearRegression().fit(design[fitted], features[fitted]).predict(design)
    expected = StandardScaler().fit(residuals[:60]).transform(residuals)
    found = transformed(kind, cohort.with_roles(adjust_on=controls), features).apply(features.astype(dtype))[
        0
    ]
    np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("kind", ["pooled", "training", "combat"])
def test_the_stored_map_repeats_the_transform_for_any_subset(kind):
    cohort, features = simulate(n_sites=3)
    transform = transformed(kind, cohort, features, spline_df=3)
    rows, feature_map = transform.apply(features)
    one_site = np.flatnonzero(cohort.confounds[0].codes == 1)
    again = feature_map.apply(features[one_site], *transform.regressors.of(cohort.take(one_site).confounds))
    np.testing.assert_allclose(again, rows[one_site], atol=1e-10)


def test_splines_remove_a_curved_effect_that_a_line_leaves():
    rng = np.random.default_rng(0)
    age = rng.uniform(-2, 2, 80)
    features = age[:, None] ** 2 + 0.2 * rng.normal(size=(80, 3))
    cohort = cohort_of(Variable("y", rng.normal(size=80)), Variable("age", age))
    line, spline = (
        1 / transformed("training", cohort, features, df).apply(features)[1].inverse_sd for df in (1, 4)
    )
    np.testing.assert_allclose(line, np.std(age[:60] ** 2), rtol=0.1)
    np.testing.assert_allclose(spline, 0.2, rtol=0.3)  # only the noise is left


def test_too_few_controls_are_refused():
    cohort, features = simulate()
    with pytest.raises(InputError, match="--adjust-on leaves 2"):
        transformed("training", cohort.with_roles(adjust_on=np.arange(80) < 2), features)


def test_combat_equals_neurocombat():
    cohort, features = simulate(n=90, p=40, n_sites=3)
    site, age = cohort.confounds[0].codes, cohort.confounds[1].values
    features *= 1 + 0.3 * site[:, None]
    covariates = pd.DataFrame({"site": site, "age": age})
    expected = neuroCombat(features.T, covariates, "site", continuous_cols=["age"])["data"].T

    sites, centred_age = np.eye(3)[site], (age - age.mean())[:, None]
    effects, scales, _ = ComBat(sites, centred_age, np.array_split(features, 3, axis=1)).fit(features)
    kept = features.mean(axis=0) + centred_age @ effects[3:]
    np.testing.assert_allclose(
        (features - kept - sites @ effects[:3]) / scales[site] + kept, expected, atol=1e-3
    )


@pytest.mark.parametrize("kind", list(TRANSFORMS))
def test_a_feature_too_small_to_square_is_dropped(kind):
    cohort, features = simulate(n_sites=3)
    features = np.float32(features * np.r_[1e-20, np.ones(11)])
    rows = transformed(kind, cohort, features).apply(features)[0]
    assert np.isfinite(rows).all() and not rows[:, 0].any() and rows[:, 1:].all()
