"""The stacked regressions and products equal one plain problem at a time."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from nipype_confound import numerics as products
from nipype_confound.numerics import least_squares_beside, logistic_regression


@pytest.mark.parametrize("most_pairs", [0, 10**6])
@pytest.mark.parametrize(("n_stacked", "n_weights"), [(1, 1), (1, 3), (1, 9), (3, 3), (3, 1)])
def test_weighted_products_by_every_route(monkeypatch, most_pairs, n_stacked, n_weights):
    monkeypatch.setattr(products, "_MOST_PAIRS", most_pairs)
    rng = np.random.default_rng(0)
    columns, weights = rng.normal(size=(n_stacked, 5, 20)), rng.random((n_weights, 20))
    expected = np.einsum("...in,...jn,...n->...ij", columns, columns, weights)
    np.testing.assert_allclose(products.Products(columns).weighted(weights), expected)


@pytest.mark.parametrize("is_determined", [False, True])
def test_least_squares_beside_shared_columns_is_the_smallest_best_fit(is_determined):
    rng = np.random.default_rng(1)
    shared, own, response = rng.normal(size=(40, 4)), rng.normal(size=(3, 2, 40)), rng.normal(size=(3, 40))
    if is_determined:
        own[:, 0] = shared[:, 1] - shared[:, 2]
    of_shared, of_own, residuals = least_squares_beside(shared, own, response)
    for row in range(3):
        design = np.hstack([shared, own[row].T])
        expected = np.linalg.lstsq(design, response[row], rcond=1e-9)[0]
        np.testing.assert_allclose(np.r_[of_shared[row], of_own[row]], expected, atol=1e-5)
        np.testing.assert_allclose(residuals[row], response[row] - design @ expected, atol=1e-5)


def test_logistic_regressions_on_one_design_agree_with_scikit_learn():
    rng = np.random.default_rng(2)
    design, weights = rng.normal(size=(80, 3)), rng.uniform(0.5, 2, (4, 80))
    outcomes = 1.0 * (design[:, 0] + rng.normal(size=(4, 80)) > 0)
    found = logistic_regression(design[None], outcomes, weights, ridge=0.5)
    for ours, outcome, weight in zip(found, outcomes, weights, strict=True):
        theirs = LogisticRegression(C=2, fit_intercept=False, tol=1e-10).fit(design, outcome, weight)
        np.testing.assert_allclose(ours, theirs.coef_[0], atol=1e-5)
