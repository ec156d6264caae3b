"""Scores and tests for three classes, against scikit-learn and a known truth. The data are simulated."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk
from support.toy import cohort_of, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.data.splits import TEST, Plan, Split
from nipype_confound.evaluation.audit import audit
from nipype_confound.evaluation.metrics import Key
from nipype_confound.evaluation.scorer import Scorer, baseline_predictions
from nipype_confound.evaluation.scores import score_condition

NAMES = ("control", "mild", "severe")


def study(n=600, confound="site"):
    """The middle class is the one that the confound marks, so no straight line in the codes shows it."""
    rng = np.random.default_rng(0)
    codes = rng.choice(3, n, p=[0.45, 0.35, 0.2])
    marked = 1.2 * (codes == 1) + rng.normal(size=n)
    variable = levels("site", marked > 0.5) if confound == "site" else Variable("age", marked)
    cohort = cohort_of(Variable("y", 1.0 * codes, NAMES), variable)
    split = Split("observed", 0, np.full(n, TEST))
    return Scorer(cohort, Plan("holdout", (split,), True, False), "observed"), codes, rng


def test_the_scores_equal_scikit_learns():
    scorer, codes, rng = study()
    probabilities, site = (
        softmax(np.eye(3)[codes] + rng.normal(size=(600, 3)), axis=1),
        scorer.cohort.site.codes,
    )
    scores, called = scorer.estimates(probabilities), (probabilities / np.bincount(codes)).argmax(axis=1)
    weights = [np.mean(codes == y) / np.mean(codes[site == c] == y) for y, c in zip(codes, site, strict=True)]
    expected = {
        Key("auc"): sk.roc_auc_score(codes, probabilities, multi_class="ovr"),
        Key("auc", "site", "B"): sk.roc_auc_score(
            codes[site == 1], probabilities[site == 1], multi_class="ovr"
        ),
        Key("population_auc"): sk.roc_auc_score(
            codes, probabilities, multi_class="ovr", sample_weight=weights
        ),
        Key("balanced_accuracy"): sk.balanced_accuracy_score(codes, called),
        Key("brier"): sk.brier_score_loss(codes, probabilities, scale_by_half=True),
        Key("n", "site", "A", "severe"): np.sum((site == 0) & (codes == 2)),
    }
    assert {key: scores[key][0] for key in expected} == pytest.approx(expected, abs=1e-4)
    np.testing.assert_array_equal(
        scorer.confusion(probabilities)["n"], sk.confusion_matrix(codes, called).ravel()
    )


@pytest.mark.parametrize("confound", ["site", "age"])
def test_reading_the_confound_is_found_out(confound):
    scorer, _, rng = study(3000, confound)
    marks = np.outer(scorer.cohort.confounds[0].values - 0.5, [-1, 2, -1])
    probabilities = softmax(marks + 0.3 * rng.normal(size=(3000, 3)), axis=1)
    found = score_condition(scorer, probabilities, 0)
    scores = found.metrics.set_index("metric")
    assert scores["low"]["auc"] > 0.6
    assert scores["value"]["population_auc"] == pytest.approx(0.5, abs=0.02)
    assert found.reliance["p_value"].item() < 0.01
    assert found.reliance["reliability"].item() > 0.9
    assert audit(scorer.cohort, None, 0)["target_p_value"].item() < 0.01


def test_the_baselines_give_each_class_its_share():
    cohort = study()[0].cohort
    split = Split.of(np.arange(600) < 500, np.arange(600) >= 500)
    scorer = Scorer(cohort, Plan("holdout", (split,), True, False), "observed")
    codes, site = cohort.target.codes[:500], cohort.site.codes
    np.testing.assert_allclose(baseline_predictions(scorer, None)[0], np.bincount(codes) / 500)
    by_site = np.array([np.bincount(codes[site[:500] == c]) / np.sum(site[:500] == c) for c in (0, 1)])
    np.testing.assert_allclose(baseline_predictions(scorer, cohort.site), by_site[site[500:]], atol=0.01)
