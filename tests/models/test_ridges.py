import numpy as np
import pytest
from scipy.linalg import null_space
from sklearn.kernel_ridge import KernelRidge
from support.toy import dense_log_likelihood

from nipype_confound.models.gp.kernels import Components
from nipype_confound.models.gp.ridges import Ridges, ScoreLikelihood

N = 30


def fits_at(signal, components, targets, *others):
    scores = components.train_scores
    return next(
        Ridges(components, *others, signals=np.array([signal * scores.var(axis=0).sum()])).fits(targets)
    )


def problem(p, families):
    """The last subject is alone at a level of the confounds."""
    rng = np.random.default_rng([p, families])
    design = np.column_stack([rng.normal(size=(N, 2)), np.arange(N) == N - 1])
    features = rng.normal(size=(N, p)) + design @ rng.normal(size=(3, p)) + 2
    targets = rng.normal(size=(2, N)) + features[:, 0] + 10
    units = np.repeat(np.arange(N), rng.integers(1, 4, N))[:N] if families else np.arange(N)
    return features, targets, design - design.mean(axis=0), units


def ridge_weights(features, target, fixed, signal):
    """By least squares on the features' side, with a penalty on them alone."""
    p = features.shape[1]
    system = np.block([[features, fixed], [np.eye(p) / signal**0.5, np.zeros((p, fixed.shape[1]))]])
    return np.linalg.lstsq(system, np.r_[target, np.zeros(p)])[0][:p]


@pytest.mark.parametrize("p", [4, 80])
@pytest.mark.parametrize("families", [False, True])
@pytest.mark.parametrize("n_removed", [0, 1, 2])
def test_held_out_scores_are_those_of_refitting_without_each_unit(p, families, n_removed):
    features, targets, design, units = problem(p, families)
    free = np.column_stack([np.ones(N), design[:, :n_removed]])

    components = Components.from_features(features, features)
    fits = fits_at(0.3, components, targets, design, units, design[:, :n_removed])
    for fit, fixed in zip(fits, (free, np.column_stack([free, design])), strict=True):
        expected = np.empty(N)
        for out in (units == unit for unit in np.unique(units)):
            adjusted = features - free @ np.linalg.lstsq(free[~out], features[~out])[0]
            expected[out] = adjusted[out] @ ridge_weights(features[~out], targets[1, ~out], fixed[~out], 0.3)
        np.testing.assert_allclose(fit.held_out[1], expected, atol=1e-7)
        weights = ridge_weights(features, targets[1], fixed, 0.3)
        np.testing.assert_allclose(
            components.test_scores @ fit.coefficients[1], features @ weights, atol=1e-7
        )


@pytest.mark.parametrize("p", [4, 80])
def test_the_weights_follow_the_likelihood_of_what_the_confounds_leave(p):
    features, targets, design, units = problem(p, False)
    components = Components.from_features(features, features)
    contrasts = null_space(np.column_stack([np.ones(N), design]).T).T
    rest, kernel = contrasts @ targets[0], contrasts @ features @ features.T @ contrasts.T
    found, expected = [], []
    for signal in (0.01, 0.3, 20):
        covariance = np.eye(len(rest)) + signal * kernel
        noise = rest @ np.linalg.solve(covariance, rest) / len(rest)
        expected.append(dense_log_likelihood(noise * covariance, rest))
        found.append(fits_at(signal, components, targets, design, units, design[:, :0])[1].log_weight[0])
    np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=1e-7)


def test_without_confounds_it_is_scikit_learns_kernel_ridge():
    features, targets, _, units = problem(80, False)
    features, nothing = features - features.mean(axis=0), np.empty((N, 0))
    components = Components.from_features(features, features[:5] + 1)
    plain, _ = fits_at(0.1, components, targets, nothing, units, nothing)
    found = plain.coefficients @ components.test_scores.T
    expected = KernelRidge(alpha=10).fit(features, targets.T - targets.mean(axis=1)).predict(features[:5] + 1)
    np.testing.assert_allclose(found, expected.T, atol=1e-8)


@pytest.mark.parametrize("p", [4, 80])
def test_whole_sites_are_left_out_as_by_refitting(p):
    rng = np.random.default_rng(0)
    sites = np.repeat(np.arange(4), [60, 60, 120, 5])
    design = np.column_stack([np.eye(4)[sites, 1:], rng.normal(size=len(sites))])
    features = rng.normal(size=(len(sites), p)) + design @ rng.normal(size=(4, p))
    target, ones = features[:, 0] + rng.normal(size=len(sites)), np.ones((len(sites), 1))
    fits = fits_at(
        0.3, Components.from_features(features, features), target[None], design, sites, design[:, :0]
    )
    for fit, fixed in zip(fits, (ones, np.hstack([ones, design])), strict=True):
        for out in (sites == site for site in range(4)):
            weights = ridge_weights(features[~out], target[~out], fixed[~out], 0.3)
            expected = (features[out] - features[~out].mean(axis=0)) @ weights
            np.testing.assert_allclose(fit.held_out[0, out], expected, atol=1e-4)


def test_the_features_origin_and_common_scale_change_nothing():
    features, targets, design, units = problem(4, True)

    def scores(values):
        components = Components.from_features(values, values)
        fit = Ridges(components, design, units, np.empty((N, 0))).averaged(targets)
        return np.hstack(
            [fit.coefficients @ (components.test_scores - components.mean_scores).T, fit.held_out]
        )

    np.testing.assert_allclose(scores(300 * features + 1000), scores(features), atol=1e-6)


def test_the_likelihood_recovers_planted_effects_from_a_biased_sample():
    rng = np.random.default_rng(0)
    site = rng.choice([-1.0, 1.0], (5000, 1))
    target = site[:, 0] + rng.normal(size=5000)
    found = ScoreLikelihood.of(
        (0.7 * target - 0.9 * site[:, 0] + rng.normal(0, 0.3, 5000))[None], target[None], site
    )
    np.testing.assert_allclose(
        [found.by_target, found.offsets[0], found.noise_variance], [[0.7], [-0.9], [0.09]], atol=0.015
    )
