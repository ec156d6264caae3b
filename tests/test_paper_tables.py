"""The AUC by class, the gap of outside predictions, and the columns of `predictions`. All is simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from nipype_confound import InputError, run_evaluation
from nipype_confound.report import tables
from nipype_confound.report.methods_text import methods_paragraphs

RNG, N = np.random.default_rng(0), 120
PEOPLE = pd.DataFrame(
    {
        "age": RNG.uniform(20, 80, N),
        "site": RNG.choice(["A", "B"], N),
        "stage": RNG.choice(["early", "late", "none"], N),
        "score": RNG.normal(50, 10, N),
    }
).rename("sub-{:03d}".format)
AGES = pd.DataFrame({"net": 15 + 0.7 * PEOPLE["age"] + 0.3 * (PEOPLE["score"] - 50) + RNG.normal(0, 4, N)})
QUICK = {"external": True, "permutations": 0, "quiet": True}


def test_the_auc_of_each_class_and_pair_is_scikit_learns():
    members = pd.get_dummies(PEOPLE["stage"])
    chances = softmax(members * [1.0, 0.3, 2.0] + np.random.default_rng(1).normal(size=(N, 3)), axis=1)
    chances = pd.DataFrame(chances, PEOPLE.index, members.columns)
    results = run_evaluation(
        predictions=chances.add_prefix("net_"), participants=PEOPLE, target="stage", confounds="site", **QUICK
    )
    table, overall = results.class_auc, results.metrics.set_index("metric")["value"]
    assert (
        len(table) == 12 and (table["low"] < table["value"]).all() and (table["value"] < table["high"]).all()
    )
    means = table[table["versus"].isna()].groupby("metric")["value"].mean()
    np.testing.assert_allclose(means, overall[means.index])
    sampled = table.query("metric == 'auc'")
    for row in sampled[sampled["versus"].isna()].itertuples():
        assert row.value == pytest.approx(roc_auc_score(members[row.level], chances[row.level]))
    by_pairs = roc_auc_score(PEOPLE["stage"], chances, multi_class="ovo")
    assert sampled.dropna()["value"].mean() == pytest.approx(by_pairs)
    (shown,) = tables.class_auc(results)
    assert [row[0] for row in shown.rows][2:4] == ["none against the rest", "early against late"]


def test_the_gap_of_outside_predictions_is_set_against_a_quantity():
    people = PEOPLE.assign(score=PEOPLE["score"].mask(np.arange(N) < 5))
    given = {"predictions": AGES, "participants": people, "target": "age", "confounds": "site", **QUICK}
    results = run_evaluation(**given, gap=True, gap_by="score")
    rows, (found,) = results.predictions, results.group_gaps.itertuples()
    np.testing.assert_allclose(rows["gap"], AGES["net"] - PEOPLE["age"])
    np.testing.assert_allclose(rows["score"], people["score"])
    assert rows["corrected_gap"].corr(rows["observed"]) == pytest.approx(0, abs=1e-9)
    assert found.n == N - 5 and found.low < 0.3 < found.high and found.effect_low < 0.6 < found.effect_high
    assert "The gap rises with score" in repr(results)
    assert "partial correlation as the effect size" in " ".join(methods_paragraphs(results))
    with pytest.raises(InputError, match="needs --gap"):
        run_evaluation(**given, gap_by="score")


def test_predictions_hold_the_confounds_and_groups_under_names_that_are_free():
    people = PEOPLE.rename(columns={"site": "Split", "score": "gap"}).assign(kin=np.arange(N) // 2)
    given = {"participants": people, "target": "age", "confounds": ["Split", "gap"], **QUICK}
    results = run_evaluation(predictions=AGES, groups="kin", gap=True, gap_by="stage", **given)
    rows = results.predictions.set_index("participant_id")
    for ours, theirs in {"Split_": "Split", "gap_": "gap", "stage": "stage", "unit": "kin"}.items():
        assert list(rows[ours]) == list(people[theirs])
    assert results.group_gaps["effect_size"].notna().tolist() == [False, True, True]
    again = run_evaluation(predictions=results.predictions, **given)
    np.testing.assert_allclose(again.predictions["predicted"], AGES["net"])
