"""The test that needs no refitting, and the calibration of a score."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import linregress
from support.toy import cohort_of, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.data.permutations import draw_permutations
from nipype_confound.evaluation.comparison import Comparison
from nipype_confound.evaluation.findings import about_calibration
from nipype_confound.evaluation.metrics import METRICS, Key
from nipype_confound.evaluation.outside import SHARED_TARGETS, outside_predictions, plan_of
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.evaluation.scores import score
from nipype_confound.models.predictions import ModelTraits


def scorer_of(target):
    cohort = cohort_of(Variable("y", target), levels("site", np.arange(len(target)) % 2))
    return Scorer(cohort, plan_of(cohort, None, True), "observed", with_calibration=True)


def test_cross_validation_widens_the_true_scores_null_by_the_stated_factor():
    """Ridge on noise. The true labelling refits; a shuffle meets the predictions of another."""
    rng, folds = np.random.default_rng(0), np.arange(100) % 5
    features, smoother = rng.normal(size=(100, 300)), np.zeros((100, 100))
    kernel = features @ features.T
    for fold in range(5):
        test, train = folds == fold, folds != fold
        inverse = np.linalg.inv(kernel[np.ix_(train, train)] + 3000 * np.eye(80))
        smoother[np.ix_(test, train)] = kernel[np.ix_(test, train)] @ inverse
    targets = rng.normal(size=(4000, 100))
    predicted = targets @ smoother.T
    true, shuffled = ((each * predicted).sum(axis=1) for each in (targets, rng.permuted(targets, axis=1)))
    assert true.std() / shuffled.std() == pytest.approx(SHARED_TARGETS, rel=0.05)


def test_p_values_are_those_of_a_loop_over_the_shuffles():
    rng = np.random.default_rng(1)
    target = np.arange(60) % 2 + rng.normal(size=60)
    predicted, scorer = 0.2 * target + np.arange(60) % 2 + rng.normal(size=60), scorer_of(target)
    shuffles = draw_permutations(scorer.cohort, plan_of(scorer.cohort, None, True), "observed", 199, 0)
    errors, seen = np.array([np.mean((predicted - target[rows]) ** 2) for rows in shuffles]), []
    for is_external, spread in ((True, 1), (False, 2**0.5)):
        plan = plan_of(scorer.cohort, None, is_external)
        table = pd.DataFrame({"condition": "observed", "strategy": "mine", "predicted": predicted})
        (model,) = outside_predictions(table, scorer.cohort, plan, permutations=200)
        rows = score(model).tables["metrics"].set_index("metric")
        null = errors.mean() + spread * (errors - errors.mean())
        seen.append(rows["p_value"]["mse"])
        assert seen[-1] == (1 + (null <= np.mean((predicted - target) ** 2)).sum()) / 200
    assert seen[0] < seen[1]
    assert rows["value"]["calibration_slope"] == pytest.approx(linregress(predicted, target).slope)
    assert rows["value"]["mean_error"] == pytest.approx(np.mean(predicted - target))


def test_a_calibrated_model_is_seldom_called_miscalibrated():
    rng, verdicts = np.random.default_rng(2), []
    for seed in range(100):
        predicted = rng.normal(size=40)
        scorer = scorer_of(predicted + rng.normal(size=40))
        estimates = scorer.resampled(predicted, seed, strata=False)
        compared = {
            name: Comparison(
                METRICS[name], {"cnn": estimates[Key(name)]}, {}, scorer.sampling, {"cnn": ModelTraits()}
            )
            for name in ("calibration_slope", "mean_error")
        }
        found = list(about_calibration(compared, "cnn"))
        for each, ideal in zip(found, (1, 0), strict=True):
            assert (each.verdict == "yes") == (not each.low <= ideal <= each.high) == (each.p_value < 0.05)
        verdicts.append(any(each.verdict == "yes" for each in found))
    assert np.mean(verdicts) <= 0.11  # 5%, and 2.7 standard errors
