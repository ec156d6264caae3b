"""Whole runs in which something must be withheld or pointed out. The data are simulated."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from support.report_cohorts import tables

from nipype_confound import plotting, run_analysis
from nipype_confound.data.splits import make_plan
from nipype_confound.evaluation.cautions import about_the_fits
from nipype_confound.evaluation.scorer import Scorer
from nipype_confound.report.tables import baselines

_QUICK = {"nprocs": 1, "quiet": True, "target": "y", "permutations": 0, "draws": 10}


@pytest.fixture(scope="module")
def by_site():
    """A rare class that one site lacks, with an adjustment on the other class."""
    data = tables(n=320, classes=True, n_sites=4)
    people = data["participants"]
    people.loc[(people["site"] == "C") | (np.arange(320) % 2 == 0), "y"] = "no"
    options = {"strategies": ["images-only", "adjusted-train"], "adjust_on": "y == 'no'"}
    return run_analysis(**data, **_QUICK | {"permutations": 20}, **options, design="leave-one-site-out")


@pytest.mark.parametrize(
    "words",
    [
        "rests on 240 of 320 test subjects: y has only one value at C",
        "the plain AUC of adjusted-train can beat chance on pure noise",
    ],
)
def test_the_warnings_say_what_a_score_rests_on(by_site, words):
    assert words in " ".join(by_site.warnings)


def test_the_thinned_population_is_named(by_site):
    (share,) = by_site.findings.query("question == 'overlap'")["estimate"]
    assert 0.6 < share <= 0.75
    assert f"describes the {share:.0%} of the population" in " ".join(repr(by_site).split())


def test_the_roc_curve_its_legend_and_the_table_agree(by_site):
    ax = plotting.plot_roc(by_site, ax=Figure().subplots())
    for line, value in zip(ax.lines[:-1], by_site.metrics.query("metric == 'auc'")["value"], strict=True):
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(value, abs=0.002)
        assert line.get_label().endswith(f"(AUC {value:.2f})")


def test_the_model_that_reads_a_site_equal_to_the_diagnosis_gets_no_verdict():
    data = tables(n=60, classes=True, signal=0) | {"confounds": ["site"]}
    data["participants"]["site"] = data["participants"]["y"].map({"no": "A", "yes": "B"})
    strategies = ["images-only", "images-confounds"]
    results = run_analysis(**data, **_QUICK, strategies=strategies, folds=3, threshold="prevalence")
    assert set(results.findings.query("question != 'confound'")["verdict"]) == {"not estimable"}
    text = " ".join(repr(results).split())
    assert "No score for the population can be trusted" in text
    assert "The confounds determine the target" in text
    assert not {"better", "helps:"} & set(text.split())
    assert "<table" in results._repr_html_()


def test_extreme_weights_are_a_warning_only_where_a_strategy_uses_them(validated):
    balance = validated.balance.assign(effective_sample_size=3.0, largest_weight=50.0)
    plan, tables = make_plan(validated.cohort), {**validated.tables, "balance": balance}
    scorer, unweighted = (
        Scorer(validated.cohort, plan, "observed"),
        validated.metrics.query("strategy != 'weighted'"),
    )
    assert "extreme" in " ".join(about_the_fits(scorer, plan, tables))
    assert "extreme" not in " ".join(about_the_fits(scorer, plan, tables | {"metrics": unweighted}))


def test_only_folds_that_repeat_the_mix_of_classes_put_a_caution_on_the_plain_auc(by_site, validated):
    crossed = run_analysis(**tables(classes=True), **_QUICK, strategies=["images-only"], folds=3)
    assert "mix of classes within site, chance differences included" in next(baselines(crossed)).note
    assert not next(baselines(by_site)).note and not next(baselines(validated)).note
