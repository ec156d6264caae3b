"""The cheap weighted fit, against scikit-learn's weighted ridge and the exact GP."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from support.toy import first_rows_train, fitter_of, simulate

from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.regression import reweighted_predictions
from nipype_confound.models.learners import Reweighted


@given(st.integers(0, 1000), st.sampled_from([5, 80]), st.floats(-4, 2), st.booleans())
def test_it_solves_the_weighted_ridge_problem(seed, p, log_signal, matched):
    rng = np.random.default_rng(seed)
    features, targets = rng.normal(size=(50, p)), 3 + rng.normal(size=(3, 40))
    features -= features[:40].mean(axis=0)
    weights = 1.0 * (rng.random((3, 40)) < 0.7) if matched else rng.lognormal(size=(3, 40))
    components, signal = Components.from_features(features[:40], features[40:]), np.full(3, 10**log_signal)
    found = reweighted_predictions(components, targets, weights, signal)
    for row, target, weight in zip(found, targets, weights, strict=True):
        ridge = Ridge(1 / signal[0]).fit(features[:40], target, sample_weight=weight)
        # Where subjects of weight 0 leave directions to the ridge alone, those converge last.
        np.testing.assert_allclose(row, ridge.predict(features[40:]), atol=0.005)
    alone = reweighted_predictions(components, targets[1:2], weights[1:2], signal[1:2])
    np.testing.assert_allclose(alone[0], found[1], atol=1e-3)


@pytest.mark.parametrize("classes", [False, True])
def test_it_stays_near_the_exact_fit_and_feels_the_weights(classes):
    cohort, features = simulate(n=200, p=30, classes=classes, signal=0.3)
    weighted, plain = (
        fitter_of(cohort, features, first_rows_train(200, 150), name) for name in ("weighted", "images-only")
    )
    quick = weighted.predict(cohort.target.values[None], Reweighted())[0]
    assert np.std(quick - weighted.fit().predicted) < np.std(quick - plain.fit().predicted) / 2
