"""One model, fixed before the data are seen, gives the one answer. The data are simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nipype_confound import InputError, load_results, predict, run_analysis, run_evaluation
from nipype_confound.analysis import analyse, cohort_of

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"site": np.tile(["A", "B", "C"], 50), "age": RNG.uniform(20, 80, 150)})
PEOPLE = PEOPLE.assign(y=(PEOPLE["site"] == "A") + RNG.normal(size=150)).rename("sub-{:03d}".format)
SOURCES = np.column_stack([PEOPLE["y"], PEOPLE["site"] == "A", (PEOPLE["age"] / 30 - 1.7) ** 2])
FEATURES = pd.DataFrame(SOURCES @ RNG.normal(size=(3, 8)) + 2 * RNG.normal(size=(150, 8)), PEOPLE.index)
FEATURES = FEATURES.add_prefix("region_")
STUDY = {"participants": PEOPLE, "target": "y", "confounds": ["site", "age"], "nprocs": 1, "quiet": True}


def analysed(confounds=("site", "age"), **options):
    return analyse(FEATURES, cohort_of(PEOPLE, "y", confounds), folds=2, permutations=0, **options)


def reported(results):
    """The recommendation, and its model's row of the metrics."""
    finding = results.findings.set_index("question").loc["recommendation"]
    return finding, results.metrics.set_index(["strategy", "metric"]).loc[finding.about, finding.metric]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("headline") / "out"
    options = {"strategies": ["images-only", "adjusted", "prior-corrected"], "folds": 2, "permutations": 0}
    run_analysis(**STUDY, **options, features=FEATURES, query="site != 'C'", out_dir=folder)
    return folder


@pytest.mark.parametrize("estimator", [None, "ridge"])
def test_the_number_to_report_is_the_headlines_own_row(estimator):
    results = analysed(estimator=estimator)
    finding, row = reported(results)
    assert results.headline == finding.about == "prior-corrected"
    assert list(finding[["estimate", "low", "high"]]) == list(row[["value", "low", "high"]])
    assert "selection_bias" not in results.metrics


def test_each_strategy_has_its_own_kernel_unless_one_is_given():
    def predicted(**options):
        table = analysed(strategies=["prior-corrected", "images-only"], **options).predictions
        return table.groupby("strategy")["predicted"].agg(list)

    own, linear, auto, curved = (predicted(kernel=each) for each in (None, "linear", "auto", "rbf"))
    assert own["images-only"] == linear["images-only"] != curved["images-only"]
    assert own["prior-corrected"] == auto["prior-corrected"]
    assert linear["prior-corrected"] != curved["prior-corrected"]


def test_paper_is_raos_four_with_straight_confounds_and_whole_weights():
    four = ["images-only", "adjusted", "images-confounds", "weighted"]
    paper, spelt = analysed(strategies="paper"), analysed(strategies=four, spline_df=1, truncate_weights=1)
    pd.testing.assert_frame_equal(paper.predictions, spelt.predictions)
    assert paper.headline == "weighted"
    assert analysed(strategies="paper", spline_df=3).provenance["options"]["spline_df"] == 3
    assert list(analysed(["site"], strategies="paper").metrics["strategy"].unique()) == four


def test_adjusted_lends_its_score_to_no_saved_model(out):
    assert {path.stem for path in (out / "models").glob("*.nc")} == {"images-only", "prior-corrected"}
    assert any("run adjusted-train for one" in note for note in load_results(out).provenance["notes"])


def test_an_output_folder_predicts_with_its_headline(out, tmp_path):
    subjects = {"features": FEATURES, "participants": PEOPLE, "query": "site == 'A'", "quiet": True}
    expected = predict(out / "models" / "prior-corrected.nc", **subjects)
    pd.testing.assert_frame_equal(predict(out, **subjects), expected)
    with pytest.raises(InputError, match="holds no results"):
        predict(tmp_path, **subjects)


def test_the_headline_predicts_at_a_new_site_unasked_and_less_surely(out):
    def predicted(site, **options):
        table = predict(out, features=FEATURES, participants=PEOPLE.assign(site=site), quiet=True, **options)
        return table["predicted"], table["predicted_high"] - table["predicted_low"]

    (new, wide), (at_a, narrow), (at_b, _) = map(predicted, "CAB")
    np.testing.assert_allclose(new, (at_a + at_b) / 2, atol=1e-6)
    np.testing.assert_allclose(wide, predicted("C", unseen_level="average")[1])
    assert (wide > narrow).all()


def test_a_choice_among_models_from_elsewhere_has_its_allowance():
    errors = np.random.default_rng(1).normal(size=(150, 3)) * [2, 1, 1]
    guesses = pd.DataFrame(PEOPLE[["y"]].to_numpy() + errors, PEOPLE.index, ["old", "new", "newer"])
    results = run_evaluation(**STUDY, predictions=guesses, permutations=0)
    finding, row = reported(results)
    assert finding.about != "old" and row["selection_bias"] > 0
    assert finding.estimate == row["corrected_estimate"] == row["value"] + row["selection_bias"]
    assert "allows for the luck of being chosen" in " ".join(repr(results).split())


def test_older_results_keep_the_model_that_they_chose():
    results = load_results(Path(__file__).parent / "formats" / "2-curved-blocks" / "results.nc")
    assert results.headline == "images-only" and "prior-corrected" in set(results.metrics["strategy"])
    assert "fixed in advance" not in " ".join(repr(results).split())


def test_a_table_without_the_confounds_is_told_what_the_headline_needs(out):
    with pytest.raises(InputError, match=r"needs each subject's site, age\. Give them with --participants"):
        predict(out, features=FEATURES)


@pytest.mark.parametrize(("kernel", "is_said"), [(None, True), ("auto", False)])
def test_a_gain_is_not_credited_to_the_correction_when_only_the_headline_is_curved(kernel, is_said):
    squared = PEOPLE.assign(y=PEOPLE["y"] / 10 + (FEATURES["region_0"] / FEATURES["region_0"].std()) ** 2)
    options = {"strategies": ["prior-corrected", "images-only"], "kernel": kernel, "permutations": 0}
    results = analyse(FEATURES, cohort_of(squared, "y", ["site"]), folds=3, **options)
    assert ("may be from its curved kernel" in " ".join(repr(results).split())) == is_said
