"""The sentences claim what the tables show, and no more. The data are simulated."""

import subprocess
import sys
from dataclasses import replace

import pytest
from support.report_cohorts import SITE

from nipype_confound.report.findings import findings
from nipype_confound.report.paragraph import methods_paragraph
from nipype_confound.report.wording import number


def answer(results, word):
    (finding,) = (finding for finding in findings(results) if word in finding.question)
    return " ".join(finding.answer)


def score(results, metric, condition="observed"):
    rows = results.metrics.set_index(["condition", "strategy", "metric"])
    return rows.loc[(condition, "images-only", metric), "value"]


@pytest.mark.parametrize(
    ("low", "high", "for_errors", "for_auc"),
    [
        (-0.2, -0.1, "weighted helps", "weighted hurts"),
        (0.1, 0.2, "weighted hurts", "weighted helps"),
        (-0.2, 0.01, "weighted cannot be told apart", "weighted cannot be told apart"),
        (0.1, 0.1, "weighted cannot be told apart", "weighted cannot be told apart"),  # one test subject
        (-3e-14, -1e-14, "weighted scored the same", "weighted scored the same"),
    ],
)
def test_only_the_paired_interval_decides(validated, experiment, altered, low, high, for_errors, for_auc):
    interval = {"difference": (low + high) / 2, "difference_low": low, "difference_high": high}
    for results, expected in ((validated, for_errors), (experiment, for_auc)):
        where = "strategy == 'weighted' and metric in ('population_mse', 'population_auc')"
        text = answer(altered(results, "metrics", where, **interval), "remedy")
        assert expected in text
        assert text.count("weighted") == 1


def test_the_confounds_alone_are_no_remedy(validated, altered):
    better = {"difference": -2.0, "difference_low": -3.0, "difference_high": -1.0}
    text = answer(altered(validated, "metrics", "strategy == 'confounds-only'", **better), "remedy")
    assert "images-only does worse than the confounds alone" in text
    assert "confounds-only helps" not in text


def test_the_population_leads_and_an_extrapolation_is_named(validated, altered):
    text = answer(altered(validated, "audit", overlap=1.0, gaps=""), "population")
    assert f"population MSE is {number(score(validated, 'population_mse'))} [" in text
    assert f"the MSE is {number(score(validated, 'mse'))} [" in text
    assert "extrapolation" not in text
    assert "extrapolation" in answer(altered(validated, "audit", overlap=0.7), "population")


def test_a_small_test_set_is_named(validated, altered):
    assert "too narrow" not in answer(validated, "population")
    few = altered(validated, "splits", "participant_id >= 'sub-012'", role="train")
    assert "With only 12 test subjects" in answer(few, "population")


def test_chance_is_judged_by_the_population_metric(validated, experiment, altered):
    results = altered(validated, "metrics", p_value=1 - 19 / 20)  # a hair above 0.05
    results = altered(
        results, "metrics", "strategy == 'adjusted' and metric == 'population_mse'", p_value=0.1
    )
    expected = "Yes for images-only and weighted (p = 0.05). Not shown for adjusted (p = 0.1)."
    assert answer(results, "chance") == expected
    assert answer(experiment, "chance").startswith("Not tested")


def test_too_few_permutations_are_not_a_negative_result(validated):
    few = replace(validated, tables={**validated.tables, "nulls": validated.nulls.query("permutation < 10")})
    assert answer(few, "chance").startswith("Cannot tell: with 10 permutations")


def test_reliance_names_only_what_was_found(validated, altered):
    results = altered(validated, "reliance", p_value=0.002)
    text = answer(
        altered(results, "reliance", "confound == 'age' or strategy == 'adjusted'", p_value=0.4), "rely"
    )
    assert f"depend on {SITE} (" in text
    assert "For images-only, no dependence on age" in text
    assert "For adjusted, no dependence on any" in text


@pytest.mark.parametrize(("biased", "expected"), [(0.6, "penalty of 0.20"), (0.9, "no confounding penalty")])
def test_a_bias_experiment_opens_with_the_penalty(experiment, altered, biased, expected):
    results = altered(
        altered(experiment, "metrics", value=0.8), "metrics", "condition == 'biased'", value=biased
    )
    assert expected in findings(results)[0].answer[0]


def test_the_summary_is_aligned_and_cannot_steer_a_terminal(validated, altered):
    text = repr(altered(validated, options={"title": "Simulated\x1b[2J\x9b\r"}))
    lines = text.splitlines()
    assert lines[0] == r"Simulated\x1b[2J\x9b\r"
    assert all(line.isprintable() and len(line) <= 110 for line in lines)
    header, _, first = lines[
        (at := next(i for i, line in enumerate(lines) if line.startswith("strategy"))) : at + 3
    ]
    assert first[header.index("population MSE") :].startswith(number(score(validated, "population_mse")))


def test_the_summary_does_not_wait_for_matplotlib():
    code = "import sys, nipype_confound.report.text; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_methods_follow_the_run(validated, experiment, altered):
    first, second = methods_paragraph(validated), methods_paragraph(experiment)
    for words in ("120 subjects", "3-fold", "20 permutations", "Berrett", "adjusted ("):
        assert words in first
        assert words not in second
    for words in ("2 biased and 2 unbiased training samples of 40", "yes against no", "Ferrari", "AUC"):
        assert words in second
        assert words not in first
    assert f"numpy {validated.provenance['versions']['numpy']}" in first


def test_the_methods_name_only_the_options_that_had_an_effect(validated, altered):
    options = {"truncate_weights": 0.9, "spline_df": 3, "score_range": [0, 30], "adjust_on": "age > 40"}
    text = methods_paragraph(altered(validated, options=options))
    assert all(words in text for words in ("0.9 quantile", "3 spline terms", "range 0 to 30"))
    assert "age > 40" not in text
