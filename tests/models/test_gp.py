import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg.lapack import dsyevd_lwork
from scipy.optimize import approx_fprime, minimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, WhiteKernel
from support.toy import dense_log_likelihood, simulate

from nipype_confound import numerics as optimise
from nipype_confound.data.encoding import Encoding, Terms, design_of
from nipype_confound.models.gp.kernels import _LARGEST_EVD, Components, KernelSum
from nipype_confound.models.gp.likelihood import _Search, _similarity
from nipype_confound.models.gp.regression import fit_gp, held_out_predictions, levels_as_kernel
from nipype_confound.numerics import maximise_on_grid, maximise_smooth

N = 40
seeds, widths = st.integers(0, 10_000), st.sampled_from([3, 12, 39, 90])


def case(seed, p, n_sites=2):
    cohort, features = simulate(seed, n=N + 10, p=p, n_sites=n_sites)
    features = (features - features[:N].mean(axis=0)) / features[:N].std(axis=0)
    terms = Encoding.fit(cohort.take(np.arange(N)).confounds).terms(cohort.confounds)
    weights = np.random.default_rng(seed).uniform(0.2, 3, N)
    return cohort, features, terms, weights


def fit(cohort, features, terms, weights):
    components = Components.from_features(features[:N], features[N:])
    train_terms = Terms(terms.columns[:N], terms.block_sizes)
    return (
        components,
        train_terms,
        fit_gp(components, train_terms, cohort.target.values[None, :N], weights[None]),
    )


def dense_kernel(fitted, features, terms):
    prior = terms.columns @ fitted.prior[0] @ terms.columns.T
    return fitted.terms.noise_variance[0] * (fitted.signal[0] * features @ features.T + prior)


@given(seeds, widths, st.sampled_from([2, 4]))
def test_mean_variance_and_likelihood_equal_the_dense_equations(seed, p, n_sites):
    cohort, features, terms, weights = case(seed, p, n_sites)
    components, _, fitted = fit(cohort, features, terms, weights)
    kernel, noise, target = (
        dense_kernel(fitted, features, terms),
        fitted.terms.noise_variance[0],
        cohort.target.values[:N],
    )
    covariance = kernel[:N, :N] + np.diag(noise / weights)
    gain = np.linalg.solve(covariance, kernel[:N, N:]).T
    variance = np.diag(kernel[N:, N:] - gain @ kernel[:N, N:]) + noise

    projections = components.test_scores @ fitted.loadings()
    mean, sd = fitted.readout().predict(projections, components.test_norms, terms.columns[N:])
    np.testing.assert_allclose(mean, gain @ target, atol=1e-4)
    np.testing.assert_allclose(sd, np.sqrt(variance), rtol=1e-4)
    assert fitted.log_marginal_likelihood[0] == pytest.approx(
        dense_log_likelihood(covariance, target), abs=1e-4
    )


@pytest.mark.parametrize("p", [3, 12, 90])
@pytest.mark.parametrize("seed", range(3))
def test_no_general_optimiser_finds_a_better_likelihood(seed, p):
    cohort, features, terms, weights = case(seed, p)
    parts = [
        features[:N] @ features[:N].T / p,
        np.diag(1 / weights),
        *(np.outer(z, z) for z in terms.columns[:N].T),
    ]

    def loss(logs):
        return -dense_log_likelihood(np.tensordot(np.exp(logs), parts, 1), cohort.target.values[:N])

    starts = np.random.default_rng(seed).normal(1, 2, (3, len(parts)))
    best = min(minimize(loss, start, bounds=[(-12, 10)] * len(parts)).fun for start in starts)
    assert fit(cohort, features, terms, weights)[2].log_marginal_likelihood[0] >= -best - 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_many_levels_reach_the_optimum_of_a_dense_squared_exponential(seed):
    cohort, features, terms, weights = case(seed, 12, n_sites=4)
    linear, one_hot = terms.columns[:N, :2], terms.columns[:N, 2:]
    parts = [features[:N] @ features[:N].T / 12, np.diag(1 / weights), *(np.outer(z, z) for z in linear.T)]

    def loss(logs):
        levels = np.exp(logs[4]) * RBF(np.exp(logs[5:]))(one_hot)
        return -dense_log_likelihood(
            np.tensordot(np.exp(logs[:4]), parts, 1) + levels, cohort.target.values[:N]
        )

    best = minimize(loss, np.r_[1, 1, 6, 0, 0, np.zeros(4)], bounds=[(-10, 10)] * 9).fun
    assert fit(cohort, features, terms, weights)[2].log_marginal_likelihood[0] >= -best - 0.02


def test_the_level_prior_is_the_ard_squared_exponential_of_one_hot_rows():
    scales = np.array([0.4, 1.0, 3.0])
    angles = np.arccos(np.exp(-1 / (4 * scales**2)))
    np.testing.assert_allclose(_similarity(angles[None], np.ones(1))[0], RBF(scales)(np.eye(3)))


@pytest.mark.parametrize("p", [0, 3, 12])
def test_both_sides_of_the_level_search_give_one_likelihood_and_its_gradient(p):
    rng = np.random.default_rng(p)
    sites, scanners = np.eye(6)[np.arange(N) % 6], np.eye(3)[rng.integers(3, size=N)]
    terms = Terms(np.column_stack([np.ones(N), rng.normal(size=N), sites, scanners]), (6, 3))
    features = rng.normal(size=(N + 1, p))
    components = Components.from_features(features[:N], features[N:]) if p else Components.empty(N, 1)
    fitted = fit_gp(
        components, terms, 3 + rng.normal(size=(1, N)), rng.uniform(0.5, 2, (1, N)) if p else None
    )
    search = _Search(fitted.rotated, 2, (6, 3))
    assert (search.means is None) == (p == 12)
    point, rows = rng.uniform(0.2, 1.2, (1, 14)), np.array([0])
    value, gradient = search.evaluate(point, rows)
    numeric = approx_fprime(point[0], lambda x: search.evaluate(x[None], rows)[0][0], 1e-6)
    np.testing.assert_allclose(gradient[0], numeric, atol=1e-3)
    search.means = None
    np.testing.assert_allclose(search.evaluate(point, rows)[0], value, rtol=1e-10)


def test_a_hundred_levels_are_fitted_as_well_as_with_the_whole_curvature(monkeypatch):
    rng = np.random.default_rng(0)
    sites = np.arange(500) % 100
    terms = Terms(np.column_stack([np.ones(500), np.eye(100)[sites]]), (100,))
    target = (sites / 50 + rng.normal(size=500))[None]
    recent = fit_gp(Components.empty(500, 0), terms, target)
    monkeypatch.setattr(optimise, "MOST_FOR_BFGS", 1000)
    whole = fit_gp(Components.empty(500, 0), terms, target)
    assert recent.log_marginal_likelihood == pytest.approx(whole.log_marginal_likelihood, abs=0.01)
    np.testing.assert_allclose(
        *(fit.predict(np.empty((500, 0)), terms) for fit in (recent, whole)), atol=0.02
    )


@pytest.mark.parametrize("p", [0, 2, 40])
@pytest.mark.parametrize("n_sites", [3, 4, 10])
def test_levels_that_determine_the_target_are_fitted_exactly(n_sites, p):
    rng, sites = np.random.default_rng(n_sites), np.eye(n_sites)[np.arange(N) % n_sites]
    terms, features = Terms(np.column_stack([np.ones(N), sites]), (n_sites,)), rng.normal(size=(N, p))
    components = Components.from_features(features, features) if p else Components.empty(N, N)
    targets = (rng.choice([0, 30], (40, 1)) + rng.normal(size=(40, n_sites))) @ sites.T
    predicted = fit_gp(components, terms, targets).predict(components.test_scores, terms)
    np.testing.assert_allclose(predicted, targets, atol=1e-3)


def test_agrees_with_scikit_learn():
    cohort, features, _, _ = case(1, 12)
    target, components = cohort.target.values[:N], Components.from_features(features[:N], features[N:])
    kernel = ConstantKernel(0.1) * DotProduct(0, "fixed") + ConstantKernel(100) + WhiteKernel()
    theirs = GaussianProcessRegressor(kernel).fit(features[:N], target)
    ours = fit_gp(components, Terms.bias_only(N), target[None])
    assert ours.log_marginal_likelihood[0] == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-5)
    predicted = ours.predict(components.test_scores, Terms.bias_only(10))[0]
    np.testing.assert_allclose(predicted, theirs.predict(features[N:]), atol=1e-3)


@given(seeds, widths)
def test_a_weight_of_zero_leaves_the_subject_out(seed, p):
    cohort, features, _, _ = case(seed, p)
    kept, target, test_terms = np.arange(N) % 3 > 0, cohort.target.values[:N], Terms.bias_only(10)
    whole = Components.from_features(features[:N], features[N:])
    part = Components.from_features(features[:N][kept], features[N:])
    weighted = fit_gp(whole, Terms.bias_only(N), target[None], 1.0 * kept[None])
    alone = fit_gp(part, Terms.bias_only(kept.sum()), target[None, kept])
    assert weighted.log_marginal_likelihood == pytest.approx(alone.log_marginal_likelihood, abs=1e-3)
    np.testing.assert_allclose(
        weighted.predict(whole.test_scores, test_terms),
        alone.predict(part.test_scores, test_terms),
        atol=1e-2,
    )


@pytest.mark.parametrize("p", [5, 90])
@pytest.mark.parametrize("units", [np.arange(N), np.repeat(np.arange(N), [1, 2, 3, 2] * 10)[:N]])
def test_held_out_predictions_equal_refitting_without_the_unit(p, units):
    cohort, features, terms, weights = case(2, p)
    _, train_terms, fitted = fit(cohort, features, terms, weights)
    target, kernel = cohort.target.values[:N], dense_kernel(fitted, features, terms)[:N, :N] + 1e7
    covariance, expected = kernel + np.diag(fitted.terms.noise_variance[0] / weights), np.empty(N)
    for unit in np.unique(units):
        out, rest = units == unit, units != unit
        predicted = kernel[out][:, rest] @ np.linalg.solve(covariance[rest][:, rest], target[rest])
        expected[out] = (
            predicted - np.average(target[rest], weights=weights[rest]) + np.average(target, weights=weights)
        )
    found = held_out_predictions(fitted, train_terms, target[None], units, np.empty((N, 0)))[0]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_held_out_predictions_do_not_recover_the_target_through_the_adjustment():
    cohort, _ = simulate(3, n=N)
    design = design_of(cohort.confounds)
    basis = np.linalg.qr(np.column_stack([np.ones(N), design]))[0]
    noise, target = np.random.default_rng(0).normal(size=(N, 2000)), np.random.default_rng(1).normal(size=N)
    noise, target = noise - basis @ (basis.T @ noise), target - basis @ (basis.T @ target)
    terms = Terms.bias_only(N)
    fitted = fit_gp(Components.from_features(noise, noise[:0]), terms, target[None])
    honest, leaky = (
        held_out_predictions(fitted, terms, target[None], np.arange(N), removed)[0]
        for removed in (design, design[:, :0])
    )
    assert np.corrcoef(leaky, target)[0, 1] > 0.9
    assert np.mean((honest - target) ** 2) > 0.9 * target.var()


@given(seeds)
def test_a_float32_kernel_summed_in_blocks_equals_the_whole(seed):
    _, features, _, _ = case(seed, 90)
    total = KernelSum(N, 10)
    for block in np.array_split(features.astype(np.float32), 4, axis=1):
        total.add(block)
    components = total.components()
    assert len(components.eigenvalues) == N - 1
    np.testing.assert_allclose(
        components.test_scores @ components.train_scores.T, features[N:] @ features[:N].T, atol=1e-3
    )


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=5))
def test_both_optimisers_find_each_rows_own_peak(peaks):
    peaks = np.array(peaks)
    found = maximise_on_grid(lambda x: -((x - peaks) ** 2), np.linspace(-2, 2, 5))
    np.testing.assert_allclose(found, np.clip(peaks, -2, 2), atol=1e-4)

    def bowl(points, rows):
        gaps = (points - peaks[rows, None]) * [1, 5]
        return -(gaps**2).sum(axis=1), -2 * gaps * [1, 5]

    np.testing.assert_allclose(maximise_smooth(bowl, np.zeros((len(peaks), 2))).T, [peaks, peaks], atol=5e-3)


def test_the_usual_solver_is_used_only_while_lapack_can_size_its_workspace():
    assert dsyevd_lwork(_LARGEST_EVD)[0] >= 2 * _LARGEST_EVD**2


@pytest.mark.parametrize("p", [12, 90])
def test_the_solver_for_huge_kernels_reproduces_the_kernel(p, monkeypatch):
    monkeypatch.setattr("nipype_confound.models.gp.kernels._LARGEST_EVD", 0)
    features = case(0, p)[1]
    components = Components.from_features(features[:N], features[N:])
    scores = np.vstack([components.train_scores, components.test_scores])
    np.testing.assert_allclose(scores @ components.train_scores.T, features @ features[:N].T, atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_many_levels_share_the_likeliest_variance_as_a_kernel_or_as_terms(weighted):
    rng = np.random.default_rng(0)
    sites, age = np.arange(200) % 40, rng.normal(size=200)
    terms = Terms(np.column_stack([np.ones(200), age, np.eye(40)[sites]]), (40,))
    targets = 3 + age + rng.normal(size=(2, 40))[:, sites] + rng.normal(size=(2, 200))
    weights = rng.uniform(0.5, 2, targets.shape) if weighted else None
    components, others, _ = levels_as_kernel(terms, terms)
    quick = fit_gp(components, others, targets, weights)
    searched = fit_gp(Components.empty(200, 0), terms, targets, weights)
    predicted = quick.predict(components.test_scores, others)
    np.testing.assert_allclose(predicted, searched.predict(np.empty((200, 0)), terms), atol=0.01)

    restored = quick.with_levels_as_terms(terms, targets)
    mean, sd = restored.readout().predict(np.zeros((200, 43)), np.zeros(200), terms.columns)
    noise = np.diag(1 / weights[0]) if weighted else np.eye(200)
    prior = terms.columns @ restored.prior[0] @ terms.columns.T
    np.testing.assert_allclose([mean, predicted[0]], [prior @ np.linalg.solve(prior + noise, targets[0])] * 2)
    if not weighted:
        expected = 1 + np.diag(prior - prior @ np.linalg.solve(prior + noise, prior))
        np.testing.assert_allclose(sd**2, quick.terms.noise_variance[0] * expected)
        np.testing.assert_allclose(quick.variance(components, others)[0], sd**2)
