"""The squared-exponential kernel, against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

from nipype_confound.estimators import WeightedGPRegressor
from nipype_confound.models.gp import kernels as rbf
from nipype_confound.models.gp.kernels import Components


@given(st.integers(0, 1000), st.sampled_from([4, 90]), st.booleans())
def test_it_predicts_as_scikit_learns_gp_with_the_same_hyperparameters(seed, p, weighted):
    rng = np.random.default_rng(seed)
    features = 3 + rng.normal(size=(80, 3)) @ rng.normal(size=(3, p)) + 0.3 * rng.normal(size=(80, p))
    target = 10 + np.sin(features[:60, 0]) + 0.3 * rng.normal(size=60)
    weights = rng.lognormal(sigma=0.5 * weighted, size=60)
    ours = WeightedGPRegressor(None, kernel="rbf").fit(features[:60], target, weights=weights)
    kernel = ConstantKernel(ours.signal_sd_**2) * RBF(ours.length_scale_) + ConstantKernel(
        ours.bias_sd_**2 + 1e-300
    )
    scaled = StandardScaler().fit(features[:60]).transform(features)
    theirs = GaussianProcessRegressor(kernel, alpha=ours.noise_sd_**2 / weights, optimizer=None).fit(
        scaled[:60], target
    )
    (mean, spread), (their_mean, their_spread) = (
        ours.predict(features[60:], True),
        theirs.predict(scaled[60:], True),
    )
    np.testing.assert_allclose(mean, their_mean, atol=1e-5)
    np.testing.assert_allclose(spread**2, their_spread**2 + ours.noise_sd_**2, rtol=1e-4)
    assert ours.log_marginal_likelihood_ == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-4)
    assert not hasattr(ours, "coef_")


def test_the_low_rank_form_is_nystroms_and_a_saved_expansion_repeats_it(monkeypatch):
    monkeypatch.setattr(rbf, "FEWEST_LANDMARKS", 30)
    rng = np.random.default_rng(0)
    train, test = np.split(rng.normal(size=(120, 6)), [100])
    kernel = rbf.Rbf(Components.from_features(train, test), 4)
    found, landmarks, gamma = (
        kernel.components(),
        train[kernel.landmarks],
        1 / (4 * (train**2).sum(axis=1).mean()),
    )
    left, right, among = (rbf_kernel(rows, landmarks, gamma=gamma) for rows in (test, train, landmarks))
    assert len(landmarks) == 30
    np.testing.assert_allclose(
        found.test_scores @ found.train_scores.T, left @ np.linalg.solve(among, right.T), atol=1e-8
    )
    loadings = rng.normal(size=(30, 2))
    saved = kernel.expansion(found, loadings).projections(test @ landmarks.T, (test**2).sum(axis=1))
    np.testing.assert_allclose(saved, found.test_scores @ loadings, atol=1e-8)
