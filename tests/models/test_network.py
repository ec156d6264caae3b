"""The bias-aware cost and its network, on simulated data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, minimize
from scipy.stats import ortho_group
from support.cells import four_cells, shifted

from nipype_confound.models.network import (
    Training,
    bias_aware_cost,
    continuous_cost,
    fit_network,
    inner_folds,
    protected,
)

counts = st.lists(st.integers(1, 30), min_size=4, max_size=4)
CLASSES, LEVELS = four_cells(90, 10, 10, 90)
FEATURES = shifted(1.5 * CLASSES, 3 * LEVELS)


def fit(cost_factor, features=FEATURES, levels=LEVELS, form="symmetric", **options):
    return fit_network(features, CLASSES, levels, cost_factor=cost_factor, form=form, seed=0, **options)


def reversed_error_rate(network):
    classes, levels = four_cells(0, 500, 500, 0)
    return np.mean((network.probability(shifted(1.5 * classes, 3 * levels, seed=1)) >= 0.5) != classes)


@given(st.floats(0, 1), st.integers(0, 1), st.integers(0, 1), st.floats(1, 100))
def test_printed_cost_is_the_papers_formula(output, label, level, k):
    factor = k if abs(output - label) >= 0.5 and label - level > 0 else 1
    factors = np.where(protected(np.array([label]), np.array([level]), "printed"), k, 1)
    assert bias_aware_cost(np.array([output - label]), factors) == pytest.approx(
        factor * (output - label) ** 2
    )


def test_factor_of_one_is_squared_loss():
    errors = np.linspace(-1, 1, 41)
    np.testing.assert_array_equal(bias_aware_cost(errors, np.ones(41)), errors**2)
    np.testing.assert_array_equal(continuous_cost(errors, np.ones(41), 0.1), [errors**2, 2 * errors])
    np.testing.assert_array_equal(fit(1).first_layer, fit(1, levels=np.zeros_like(LEVELS)).first_layer)


def test_continuous_cost_has_the_printed_slope_and_no_jump():
    errors, factors = np.linspace(-0.99, 0.99, 100), np.full(100, 7.0)
    slopes = (bias_aware_cost(errors + 1e-6, factors) - bias_aware_cost(errors - 1e-6, factors)) / 2e-6
    np.testing.assert_allclose(continuous_cost(errors, factors, 1e-3)[1], slopes, rtol=1e-6)
    np.testing.assert_allclose(
        continuous_cost(np.array([0.5 - 1e-9, 0.5 + 1e-9]), factors[:2], 1e-12)[0], 0.25
    )


@given(st.integers(0, 1000), st.floats(1, 30))
def test_back_propagation_matches_finite_differences(seed, k):
    rng = np.random.default_rng(seed)
    training = Training(FEATURES / 3, CLASSES, CLASSES != LEVELS, rng.uniform(0.5, 2, len(CLASSES)))
    parameters = training.start(seed) + rng.normal(size=training.start(seed).shape) / 2
    numerical = approx_fprime(parameters, lambda at: training.objective(at, k, 0.05)[0], 1e-7)
    np.testing.assert_allclose(training.objective(parameters, k, 0.05)[1], numerical, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("k", [3, 30, 300])
def test_fit_reaches_the_optimum_that_a_patient_search_finds(k):
    training = Training(FEATURES / 4, CLASSES, CLASSES != LEVELS, np.ones(len(CLASSES)))
    best = training.start(1)
    for ramp in np.logspace(1, -4, 6):
        best = minimize(training.objective, best, (k, ramp), "BFGS", jac=True).x
    hidden = np.tanh(training.inputs @ best[:40].reshape(10, 4) + best[40:44])
    expected = 1 / (1 + np.exp(-hidden @ best[44:48] - best[48]))
    np.testing.assert_allclose(training.fit(k, seed=0).probability(training.inputs), expected, atol=0.02)


@given(counts)
def test_symmetric_form_marks_the_rarer_diagonal_however_it_is_coded(counts):
    classes, levels = four_cells(*counts)
    odds = counts[0] * counts[3] - counts[1] * counts[2]
    expected = (classes != levels) if odds > 0 else (classes == levels) & (odds < 0)
    for coding in [(classes, levels), (1 - classes, levels), (classes, 1 - levels)]:
        np.testing.assert_array_equal(protected(*coding, "symmetric"), expected)


def test_larger_factor_helps_where_the_bias_is_reversed():
    plain, mild, strong = (reversed_error_rate(fit(k)) for k in (1, 3, 30))
    assert plain > mild > strong
    assert strong < plain - 0.15


def test_printed_form_depends_on_the_coding_of_the_levels():
    def change(form):
        networks = fit(10, form=form), fit(10, form=form, levels=1 - LEVELS)
        return np.ptp([network.probability(FEATURES) for network in networks], axis=0).max()

    assert change("symmetric") == 0
    assert change("printed") > 0.1


def test_weights_shift_the_fit_whatever_their_scale():
    weights = np.where(CLASSES == LEVELS, 1.0, 9.0)
    weighted = fit(1, sample_weight=weights)
    assert reversed_error_rate(weighted) < reversed_error_rate(fit(1)) - 0.15
    np.testing.assert_allclose(fit(1, sample_weight=8 * weights).first_layer, weighted.first_layer)


@pytest.mark.parametrize("n_features", [10, 250])
def test_fit_ignores_rotation_scale_and_origin(n_features):
    features = shifted(1.5 * CLASSES, 3 * LEVELS, n_features=n_features)
    moved = 40 * features @ ortho_group.rvs(n_features, random_state=0) + 7
    np.testing.assert_allclose(
        fit(3, moved).probability(moved), fit(3, features).probability(features), atol=1e-3
    )


def test_constant_features_give_the_base_rate():
    classes, levels = four_cells(30, 30, 10, 10)
    network = fit_network(np.ones((80, 3)), classes, levels, cost_factor=1, form="symmetric", seed=0)
    np.testing.assert_allclose(network.probability(np.ones((1, 3))), 0.25, atol=1e-3)


def test_automatic_factor_answers_the_bias():
    chosen = fit(None)
    assert chosen.cost_factor > 1
    np.testing.assert_array_equal(chosen.first_layer, fit(chosen.cost_factor).first_layer)
    assert fit(None, levels=np.arange(len(CLASSES)) % 2).cost_factor == 1


@given(counts, st.integers(0, 100))
def test_inner_folds_spread_cells_and_keep_groups_whole(counts, seed):
    cells = np.repeat(np.arange(4), counts)
    folds = inner_folds(cells, None, seed)
    assert all(np.ptp(np.bincount(folds[cells == cell], minlength=3)) <= 1 for cell in range(4))
    groups = np.random.default_rng(seed).integers(10, size=len(cells))
    folds = inner_folds(cells, groups, seed)
    assert all(np.ptp(folds[groups == group]) == 0 for group in set(groups))
