from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import t
from support.toy import cohort_of, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.models.site_effects import SitePrior, calibrated, record_sites, scale_of

PRIOR = SitePrior(4.0, 0.3, shift_variance=2.0, shift_df=5, slope=-0.1, slope_variance=0.05)


def drawn(rng, n_sites):
    """The noise's standard deviation, the shift and the slope of sites from `PRIOR`."""
    noise = np.sqrt(PRIOR.noise * np.exp(np.sqrt(PRIOR.log_noise_variance) * rng.normal(size=n_sites)))
    shifts = np.sqrt(PRIOR.shift_variance) * t.rvs(PRIOR.shift_df, size=n_sites, random_state=rng)
    return noise, shifts, rng.normal(PRIOR.slope, np.sqrt(PRIOR.slope_variance), n_sites)


def test_the_posterior_equals_that_of_importance_sampling():
    rng = np.random.default_rng(0)
    positions = rng.normal(50, 4, 6)
    deviations = positions - positions.mean()
    errors = 3 + 0.3 * deviations + rng.normal(0, 2, 6)
    noise, shifts, slopes = drawn(rng, 400_000)
    misfit = (errors - shifts[:, None] - slopes[:, None] * deviations) / noise[:, None]
    shares = softmax(-0.5 * (misfit**2).sum(axis=1) - 6 * np.log(noise))
    found = calibrated(PRIOR, positions[:, None], errors[:, None], np.ones(6), has_slope=True)
    assert (found.shift[0], found.slope) == pytest.approx((shares @ shifts, shares @ slopes), abs=0.02)
    assert found.shift_variance == pytest.approx(shares @ (shifts - found.shift) ** 2, rel=0.05)
    further = shifts + noise * rng.normal(size=len(noise))
    assert shares @ (np.abs(further - found.shift) <= found.margin) == pytest.approx(0.95, abs=0.006)


def test_intervals_cover_further_subjects():
    rng, covered = np.random.default_rng(1), []
    for noise, shift, slope in zip(*drawn(rng, 200), strict=True):
        positions = rng.normal(50, 6, (55, 1))
        errors = shift + slope * (positions - positions[:5].mean()) + noise * rng.normal(size=(55, 1))
        found = calibrated(PRIOR, positions[:5], errors[:5], np.ones(5), has_slope=True)
        misses = np.abs(positions + errors - found.applied(positions))[5:, 0]
        covered.append(misses <= found.margins(positions[5:]))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_repeated_scans_count_once_and_units_do_not_matter():
    positions, errors = np.random.default_rng(2).normal(3, 2, (2, 6, 1))
    once = calibrated(PRIOR, positions, errors, np.ones(6), True)
    months = replace(PRIOR, noise=144 * PRIOR.noise, shift_variance=144 * PRIOR.shift_variance)
    twice = calibrated(months, 12 * positions.repeat(2, 0), 12 * errors.repeat(2, 0), np.full(12, 0.5), True)
    assert (twice.shift[0], twice.margin, twice.slope) == pytest.approx(
        (12 * once.shift[0], 12 * once.margin, once.slope)
    )


def test_the_prior_recovers_how_simulated_sites_vary():
    rng = np.random.default_rng(3)
    noise, shifts, slopes = drawn(rng, 300)
    codes, predicted = np.arange(300).repeat(30), rng.normal(50, 6, 9000)
    target = (
        predicted + shifts[codes] + slopes[codes] * (predicted - 50) + noise[codes] * rng.normal(size=9000)
    )
    sample = cohort_of(Variable("y", target), Variable("site", codes, tuple(map(str, range(300)))))
    found = SitePrior.of(record_sites(sample, target, predicted, None))
    assert (found.noise, found.shift_variance) == pytest.approx((PRIOR.noise, shifts.var()), rel=0.15)
    assert (found.slope, found.slope_variance) == pytest.approx((slopes.mean(), slopes.var()), rel=0.15)
    assert found.log_noise_variance == pytest.approx(np.log(noise**2).var(), rel=0.2)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_shift_of_the_odds_is_found_from_one_class_alone(n_classes):
    rng, classes = np.random.default_rng(4), np.arange(600) % n_classes
    sample = cohort_of(levels("y", classes), levels("site", np.arange(600) // 200))
    scale, shift = scale_of(sample.target), np.array([1.5, 0, -1.5])

    def probabilities(codes, shift):
        scores = 2 * np.eye(3)[codes] + rng.normal(size=(len(codes), 3)) + shift
        return softmax(scores, axis=1) if n_classes == 3 else expit(scores[:, 1] - scores[:, 0])

    record, controls = record_sites(sample, probabilities(classes, 0), None, None), np.zeros(200, int)
    positions = scale.positions(probabilities(controls, shift))
    errors = scale.aims(controls, record.anchors) - positions
    found = calibrated(SitePrior.of(record), positions, errors, np.ones(200), scale.has_slope)
    np.testing.assert_allclose(found.shift, -shift if n_classes == 3 else 1.5, atol=0.3)
    assert found.slope == 0
    plain = probabilities(classes, 0)
    np.testing.assert_allclose(scale.predictions(scale.positions(plain), np.zeros(600)), plain)


def test_doubt_gives_the_mean_probability():
    scale, draws = (
        scale_of(cohort_of(levels("y", [0, 1])).target),
        np.random.default_rng(5).normal(size=100_000),
    )
    found = scale.predictions(scale.positions(np.array([0.9])), np.array([2.25]))
    assert found[0] == pytest.approx(expit(logit(0.9) + 1.5 * draws).mean(), abs=0.01)
