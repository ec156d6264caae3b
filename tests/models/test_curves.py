"""The curved kernels, against scikit-learn and their formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

from nipype_confound.estimators import WeightedGPRegressor
from nipype_confound.models.gp import curves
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
    monkeypatch.setattr(curves, "FEWEST_LANDMARKS", 30)
    rng = np.random.default_rng(0)
    train, test = np.split(rng.normal(size=(120, 6)), [100])
    kernel = curves.Rbf(Components.from_features(train, test), 4)
    found, landmarks, gamma = (
        kernel.components,
        train[kernel.landmarks],
        1 / (4 * (train**2).sum(axis=1).mean()),
    )
    left, right, among = (rbf_kernel(rows, landmarks, gamma=gamma) for rows in (test, train, landmarks))
    assert len(landmarks) == 30
    np.testing.assert_allclose(
        found.test_scores @ found.train_scores.T, left @ np.linalg.solve(among, right.T), atol=1e-8
    )
    loadings = rng.normal(size=(30, 2))
    saved, _ = kernel.expansion(loadings).apply(test @ landmarks.T, (test**2).sum(axis=1))
    np.testing.assert_allclose(saved, found.test_scores @ loadings, atol=1e-8)


def skewed(n_train, p, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.gamma(3, size=(n_train + 20, 3)) @ rng.normal(size=(3, p))
    features += rng.normal(size=features.shape)
    return np.split(features - features[:n_train].mean(axis=0), [n_train])


@pytest.mark.parametrize(("n_train", "p"), [(40, 100), (40, 6), (200, 6)])
def test_the_quadratic_kernel_follows_its_formula_and_its_saved_form_repeats_it(n_train, p):
    train, test = skewed(n_train, p)
    curve = curves.Quadratic(Components.from_features(train, test), np.arange(n_train), p)
    rows = np.vstack([train, test]) / np.sqrt(1.5 * (train**2).sum(axis=1).mean())
    leading = rows @ np.linalg.svd(train)[2][: n_train // 8].T
    lengths = np.sqrt(1 + (rows**2).sum(axis=1))
    expected = (1 + 2 * rows @ rows.T + (leading @ leading.T) ** 2) / np.outer(lengths, lengths)
    found = curve.components
    scores = np.vstack([found.train_scores, found.test_scores])
    np.testing.assert_allclose(scores @ found.train_scores.T, expected[:, :n_train], atol=1e-8)

    loadings = np.random.default_rng(1).normal(size=(len(found.eigenvalues), 2))
    duals, form = curve.exact_form(loadings)
    projections, diagonal = form.apply(test @ train.T @ duals, (test**2).sum(axis=1))
    np.testing.assert_allclose(projections, found.test_scores @ loadings, atol=1e-7)
    np.testing.assert_allclose([diagonal, found.test_norms], [expected.diagonal()[n_train:]] * 2)


@pytest.mark.parametrize("kernel", ["auto", "rbf"])
@pytest.mark.parametrize(("n_train", "p"), [(40, 60), (100, 5)])
def test_the_mean_gradient_is_that_of_finite_differences(kernel, n_train, p):
    train, test = skewed(n_train, p)
    linear = Components.from_features(train, test)
    curve = curves.curves_of(kernel, linear, np.arange(n_train), p)[1]
    direction = np.random.default_rng(1).normal(size=len(curve.components.eigenvalues))
    direction *= np.sqrt(curve.components.eigenvalues)
    duals, expansion = curve.exact_form(direction[:, None])

    def mean_score(rows):
        return expansion.apply(rows @ train.T @ duals, (rows**2).sum(axis=1))[0].mean()

    expected = [(mean_score(train + step) - mean_score(train - step)) / 2e-4 for step in 1e-4 * np.eye(p)]
    found = train.T @ linear.duals(curve.mean_gradient(direction)[:, None])
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-6)


def test_a_quadratic_model_keeps_no_axis_that_is_one_persons():
    train, test = skewed(64, 200)
    train[:2] += 300 * np.random.default_rng(1).normal(size=200)
    train -= train.mean(axis=0)
    units = np.r_[0, np.arange(63)]
    curve = curves.Quadratic(Components.from_features(train, test), units, 200)
    axes = train.T @ curve.exact_form(np.zeros((len(curve.components.eigenvalues), 1)))[0][:, :-1]
    assert 0 < axes.shape[1] < 63 // 8
    assert np.linalg.norm(train[0] @ axes) < 0.05 * np.linalg.norm(train[0])
