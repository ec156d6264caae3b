from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from support.toy import cohort_of, levels, simulate

from nipype_confound.data.cohort import Population, Variable
from nipype_confound.evaluation.audit import balance_table, effective_sample_size, standardised_difference
from nipype_confound.models.weights import density_weights, match
from nipype_confound.numerics import pearson
from nipype_confound.options.table import WeightOptions


def weights_of(cohort, **options):
    return density_weights(cohort, cohort.target.values[None], WeightOptions(**options))[0]


def tied(rng, n, slope, share=0.5):
    site = 1.0 * (rng.random(n) < share)
    return Variable("y", 10 + slope * site + rng.normal(size=n)), levels("site", site)


def test_in_a_large_sample_the_weights_are_the_ratio_of_two_normal_densities():
    target, site = tied(np.random.default_rng(0), 20_000, 0.8)
    expected = norm.pdf(target.values, 10.4, np.sqrt(1.16)) / norm.pdf(target.values, 10 + 0.8 * site.values)
    ratios = weights_of(cohort_of(target, site)) / (expected / expected.mean())
    assert np.quantile(np.abs(ratios - 1), 0.95) < 0.03


@pytest.mark.parametrize("n_sites", [2, 5])
def test_weights_balance_many_levels_and_a_number_together(n_sites):
    cohort, _ = simulate(n=3000, n_sites=n_sites)
    table = balance_table(cohort, weights_of(cohort))
    assert len(table) == (1 if n_sites == 2 else 5) + 1
    assert (table["before"].abs() > 0.2).all()
    assert (table["after"].abs() < 0.1).all()


@given(st.integers(0, 1000))
def test_class_weights_are_the_ratio_of_frequencies(seed):
    cohort, _ = simulate(seed, n=200, n_sites=3, classes=True, age=False)
    classes, site = cohort.target.values, cohort.confounds[0].codes
    expected = np.array(
        [np.mean(classes == y) / np.mean(classes[site == c] == y) for y, c in zip(classes, site, strict=True)]
    )
    np.testing.assert_allclose(weights_of(cohort), expected / expected.mean(), rtol=2e-3)


@pytest.mark.parametrize("density", ["gaussian", "flexible"])
def test_a_population_table_sets_both_the_association_and_the_shares(density):
    rng = np.random.default_rng(0)
    (target, site), (their_target, their_site) = tied(rng, 8000, 1.0), tied(rng, 8000, 0.4, share=0.3)
    cohort = replace(cohort_of(target, site), population=Population(their_target, (their_site,)))
    weights = weights_of(cohort, density=density)
    assert np.average(site.values, weights=weights) == pytest.approx(0.3, abs=0.02)
    expected = pearson(their_target.values, their_site.values)
    assert pearson(target.values, site.values, weights) == pytest.approx(expected, abs=0.03)


def test_the_flexible_density_balances_a_skewed_score_with_a_ceiling():
    latent, site = tied(np.random.default_rng(0), 4000, 1.0)
    mmse = np.clip(np.round(30.5 - np.exp(11.5 - latent.values)), 0, 30)
    cohort = cohort_of(Variable("mmse", mmse), site)
    gaussian, flexible = (weights_of(cohort, density=density) for density in ("gaussian", "flexible"))
    before, after_gaussian, after = (
        abs(pearson(latent.values, site.values, w)) for w in (None, gaussian, flexible)
    )
    assert after < 0.15 * before
    assert after < after_gaussian


def test_truncation_caps_the_top_weights_and_keeps_the_mean():
    cohort, _ = simulate(n=200)
    plain, capped = weights_of(cohort), weights_of(cohort, truncate_weights=0.9)
    assert capped.mean() == pytest.approx(1)
    assert np.isclose(capped, capped.max()).sum() == 20
    assert effective_sample_size(capped) > effective_sample_size(plain)


@given(st.integers(0, 1000), st.floats(1e-3, 1e3))
def test_the_standardised_difference_uses_unbiased_variances_at_any_scale_of_weights(seed, scale):
    rng = np.random.default_rng(seed)
    values, weights, first = rng.normal(size=20), rng.uniform(0.1, 2, 20), np.arange(20) < 8
    means = [np.average(values[rows], weights=weights[rows]) for rows in (first, ~first)]
    variances = [np.cov(values[rows], aweights=weights[rows]) for rows in (first, ~first)]
    expected = (means[0] - means[1]) / np.sqrt(np.mean(variances))
    assert standardised_difference(values, first, scale * weights) == pytest.approx(expected)


@given(st.integers(0, 1000), st.booleans())
def test_matching_pairs_the_classes_within_each_level_and_caliper(seed, age):
    cohort, _ = simulate(seed, classes=True, age=age)
    classes, site = cohort.target.values, cohort.confounds[0].codes
    matched = match(cohort, classes[None], 0.2, np.random.default_rng(0))[0]
    for level in (0, 1):
        cases, controls = ((site == level) & (classes == value) for value in (1, 0))
        assert (matched & cases).sum() == (matched & controls).sum() > 0
        if age:
            years = cohort.confounds[1].values
            gaps = np.sort(years[matched & cases]) - np.sort(years[matched & controls])
            assert np.abs(gaps).max() <= 0.2 * years.std()
        else:
            assert (matched & cases).sum() == min(cases.sum(), controls.sum())


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("other", ["sex", "age"])
def test_weights_undo_a_tie_to_an_interaction_of_many_sites(other, classes):
    rng, site = np.random.default_rng(0), np.arange(2400) % 12
    values = rng.choice([-1.0, 1.0], 2400) if other == "sex" else rng.uniform(-1.7, 1.7, 2400)
    cause = (-1) ** site * values
    target = 0.5 * cause + rng.normal(size=2400)
    cohort = cohort_of(
        Variable("y", 1.0 * (target > 0), ("no", "yes")) if classes else Variable("y", target),
        Variable("site", 1.0 * site, tuple(map(str, range(12)))),
        levels("sex", values > 0) if other == "sex" else Variable("age", values),
    )
    weights = density_weights(cohort, cohort.target.values[None], WeightOptions())[0]
    assert pearson(cohort.target.values, cause) > 0.3
    assert pearson(cohort.target.values, cause, weights) == pytest.approx(0, abs=0.05)
