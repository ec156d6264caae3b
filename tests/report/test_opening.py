"""The five answers claim no more than the findings support, wherever they appear. The data are simulated."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from nipype_confound import load_results
from nipype_confound.evaluation.findings import Finding, findings_table
from nipype_confound.report import answers
from nipype_confound.report.html import write_report
from nipype_confound.report.sections import figures_of
from nipype_confound.report.summary import short_answers

FIVE = ["confounded?", "report?", "beat chance and the confounds?", "rely on a confound?", "explain it?"]
EMPTY = b'<svg data-panels="[]" width="9pt"></svg>'


def having(results, *findings):
    return replace(results, tables={**results.tables, "findings": findings_table(findings)})


def about(question, name, verdict="yes", reason=None, numbers=(2.0, 1.0, 3.0, 0.05), strategy=None):
    return Finding(question, name, verdict, *numbers, "population_mse", strategy or name, reason)


def relying(model, confound, share, verdict="yes"):
    return about("reliance", confound, verdict, numbers=(share, 0, share + 0.01, 0.01), strategy=model)


CHOSEN = about("recommendation", "adjusted", reason="helps", numbers=(6.25, 6.0, 9.0, None))


def test_the_terminal_the_notebook_and_the_page_give_the_same_five_answers(validated, tmp_path):
    write_report(validated, tmp_path, dict.fromkeys(figures_of(validated), EMPTY))
    pages = (tmp_path / "report.html").read_text(encoding="utf-8"), validated._repr_html_()
    page, cell = (BeautifulSoup(text, "html.parser").select_one(".lead") for text in pages)
    assert page == cell
    assert all(end in heading.text for end, heading in zip(FIVE, page.select("h3"), strict=True))
    assert " ".join(page.text.split()) in " ".join(repr(validated).split())
    assert len(repr(replace(validated, provenance=validated.provenance | {"warnings": []})).splitlines()) < 32


@pytest.mark.parametrize("folder", ["2", "2-confounds-only", "2-sites-and-gap", "2-three-classes"])
def test_results_of_the_second_format_get_the_answers_too(folder):
    results = load_results(Path(__file__).parents[1] / "formats" / folder / "results.nc")
    said = short_answers(results)
    assert all(each.question.endswith(end) for end, each in zip(FIVE, said[:5], strict=True))
    assert results.headline in said[1].verdict + " ".join(said[1].answer)


@pytest.mark.parametrize(
    ("age", "site", "verdict"),
    [
        (("yes", None), ("unclear", "shared"), "Yes, by age."),
        (("no", "no bias"), ("unclear", "shared"), "Possibly, by site."),
        (("unclear", "no features"), ("no", "no bias"), "Possibly, by age."),
        (("no", "no bias"), ("unclear", "several tested"), "No sign of it."),
        (("no", "no bias"), ("no", "no bias"), "No."),
    ],
)
def test_the_first_answer_names_only_what_confounds(validated, age, site, verdict):
    said = answers.confounded(
        having(validated, about("confound", "age", *age), about("confound", "site", *site))
    )
    assert said.verdict == verdict
    assert all(" ".join(said.answer).count(name) == 1 for name in ("age", "site"))


def test_without_features_a_variable_confounds_if_it_shows_in_the_predictions(validated):
    candidate = about("confound", "age", "unclear", "no features")
    assert (
        answers.confounded(having(validated, candidate, relying("weighted", "age", 0.3))).verdict
        == "Yes, by age."
    )


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("no bias", "must also go with y in the sample"),
        ("not in features", "safer"),
        ("several tested", "safer"),
    ],
)
def test_a_variable_that_is_used_but_is_no_confound_is_explained(validated, reason, words):
    findings = CHOSEN, about("confound", "age", "unclear", reason)
    for verdict in ("yes", "unclear"):
        said = answers.confounded(having(validated, *findings, relying("adjusted", "age", 0.14, verdict)))
        assert (words in " ".join(said.more)) == (verdict == "yes")


def test_the_number_to_report_is_the_headline_s_and_no_other_model_s(validated):
    others = (
        about("population_score", "images-only"),
        about("remedy", "adjusted"),
        about("remedy", "weighted"),
    )
    said = answers.to_report(having(validated, CHOSEN, *others))
    assert said.verdict == "The population MSE of adjusted: 6.25 (95% interval 6.00 to 9.00)."
    assert "its square root, 2.50, is a typical error" in said.answer[0]
    assert said.answer[1] == "It beat images-only, as did weighted, which may be as good."
    refusal = replace(CHOSEN, verdict="not estimable", reason="poor overlap")
    assert answers.to_report(having(validated, refusal)).verdict.startswith("No score")


def test_chance_is_beaten_only_when_every_test_bears_it_out(validated):
    for signal, mean, confounds in product(("yes", "unclear"), *[("yes", "no", "unclear")] * 2):
        asked = {"signal": signal, "beats_mean": mean, "beats_confounds": confounds}
        findings = [about(question, "adjusted", verdict) for question, verdict in asked.items()]
        said = answers.chance(having(validated, CHOSEN, about("signal", "weighted"), *findings))
        text = " ".join(said.answer)
        assert (said.verdict == "Yes.") == (signal == mean == confounds == "yes") != said.is_cautious
        assert ("It predicts y beyond the confounds as measured" in text) == (signal == "yes")
        assert ("does worse" in text) == ("no" in (mean, confounds))
        assert ("did find more than that for weighted" in text) == (signal == "unclear")
        assert ("could still be as good as 1.00" in text) == (signal == "unclear")


def test_every_model_from_elsewhere_has_its_reliance_given(validated):
    traits = {name: own | {"fitted_here": False} for name, own in validated.provenance["traits"].items()}
    outside = replace(validated, provenance=validated.provenance | {"traits": traits})
    rest = relying("weighted", "site", 0.6), relying("images-only", "site", 0.4)
    said = answers.reliance(having(outside, CHOSEN, relying("adjusted", "site", 0.26), *rest))
    assert said.verdict == "Yes, on site (26%)."
    assert "weighted relies on site (60%); images-only relies on site (40%)" in said.answer[-1]
    said = answers.reliance(having(outside, CHOSEN, relying("adjusted", "site", 0.02, "unclear"), *rest))
    assert (said.verdict, "at most 3.0%" in said.answer[0]) == ("No sign of it.", True)


@pytest.mark.parametrize(
    ("verdict", "numbers", "words", "bound"),
    [
        ("yes", (0.2, 0.1, 0.3), "It costs 0.20 in population AUC.", "between 0.10 and 0.30"),
        ("no", (-0.2, -0.3, -0.1), "Nothing: it did better.", "between 0.10 and 0.30"),
        ("unclear", (-0.79, -1.9, 0.3), "No cost was shown.", "could be up to 0.30"),
    ],
)
def test_a_bias_experiment_opens_with_the_cost_and_the_bias(
    experiment, altered, verdict, numbers, words, bound
):
    values = dict(zip(("estimate", "low", "high"), numbers, strict=True))
    cost, *rest = short_answers(
        altered(experiment, "findings", "question == 'penalty'", verdict=verdict, **values)
    )
    assert (cost.verdict, bound in cost.answer[1]) == (words, True)
    imposed = cost.answer[0].removesuffix(".").split()[-1]
    assert f"correlation is {imposed} when biased" in " ".join(experiment.provenance["notes"])
    assert (rest[2].verdict, rest[2].answer) == ("Not tested.", ["No permutations were run."])
