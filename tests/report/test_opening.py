"""The opening advises no more than the findings support, and explains conflicts. The data are simulated."""

from dataclasses import replace
from itertools import product

import pytest

from nipype_confound.evaluation.findings import Finding, findings_table
from nipype_confound.report.recommendation import lead, recommendation, reconciled

METRIC = "population_mse"


def having(results, *findings):
    return replace(results, tables={**results.tables, "findings": findings_table(findings)})


def about(question, name, verdict="yes", reason=None, numbers=(2.0, 1.0, 3.0, 0.05), strategy=None):
    return Finding(question, name, verdict, *numbers, METRIC, strategy or name, reason)


def said(results):
    (opening,) = lead(results)
    return opening, " ".join(opening.sentences)


def test_the_numbers_are_the_findings_own_with_their_units(validated):
    opening, text = said(
        having(
            validated,
            about("recommendation", "adjusted", reason="helps", numbers=(7.25, 6.0, 9.0, None)),
            about("remedy", "adjusted", numbers=(-1.5, -2.5, -0.5, 2e-9)),
            about("signal", "adjusted"),
        )
    )
    score, gain, test = opening.facts
    assert opening.headline == "Use adjusted"
    assert (score.label, score.value, score.units) == ("Population MSE", "7.25", "y²")
    assert score.aside == "95% interval 6.00 to 9.00; lower is better"
    assert (gain.label, gain.value) == ("Difference from images-only", "\N{MINUS SIGN}1.5")
    assert gain.aside.endswith("corrected p < 0.0001")
    assert (test.value, test.aside) == ("p = 0.05", "corrected, the least that 20 permutations allow")
    assert "the only remedy that was shown" in text


def test_one_of_several_remedies_that_help_is_not_called_the_winner(validated):
    helpful = [about("remedy", name) for name in ("adjusted", "weighted")]
    _, text = said(having(validated, about("recommendation", "adjusted", reason="helps"), *helpful))
    assert "so did weighted" in text
    assert "not tested against one another" in text


@pytest.mark.parametrize(("name", "reason"), [("adjusted", "helps"), ("images-only", "none helps")])
def test_advice_is_plain_only_when_every_test_bears_it_out(validated, name, reason):
    for signal, mean, confounds in product(("yes", "unclear"), *[("yes", "no", "unclear")] * 2):
        results = having(
            validated,
            about("recommendation", name, reason=reason),
            about("signal", name, signal),
            about("beats_mean", name, mean),
            about("beats_confounds", name, confounds),
        )
        opening, is_sound = said(results)[0], signal == mean == confounds == "yes"
        assert opening.headline.startswith(("Use", "Keep")) == is_sound != opening.is_cautious
        assert ("If you report a score" in recommendation(results).answer[0]) != is_sound
        assert ("no remedy was shown to help" in opening.headline) == (is_sound and name == "images-only")
        assert opening.headline.startswith("No model was shown") == (signal == "unclear")


def test_signal_in_another_strategy_is_not_denied(validated):
    signals = about("signal", "images-only", "unclear"), about("signal", "adjusted")
    opening, text = said(
        having(validated, about("recommendation", "images-only", reason="none helps"), *signals)
    )
    assert opening.headline == "images-only was not shown to predict y beyond the confounds"
    assert "did find more than that for adjusted" in text


def test_without_permutations_or_a_score_it_says_so(validated, experiment):
    opening, text = said(experiment)
    assert opening.is_cautious
    assert "no permutations were run" in text
    assert not any(fact.value.startswith("p ") for fact in opening.facts)
    assert any("penalty" in fact.label for fact in opening.facts)

    refusal = about("recommendation", "images-only", "not estimable", "poor overlap")
    opening, text = said(having(validated, refusal))
    assert (opening.headline, opening.facts) == ("No strategy can be recommended", ())


@pytest.mark.parametrize(
    ("verdict", "reason", "words"),
    [
        ("unclear", "no bias", "must also go with y in the sample"),
        ("unclear", "not in features", "safer to treat age as a confound"),
        ("unclear", "several tested", "after the correction"),
        ("yes", None, None),
    ],
)
def test_a_variable_that_is_used_but_is_no_confound_is_explained(validated, verdict, reason, words):
    candidate = about("confound", "age", verdict, reason)
    relied = about("reliance", "age", numbers=(0.14, 0.1, 0.2, 0.01), strategy="images-only")
    power = about("confounding_power", "age", numbers=(1.6, 1.4, 1.7, 0))
    text = " ".join(
        s for each in reconciled(having(validated, candidate, relied, power)) for s in each.answer
    )
    assert all(part in text for part in (words, "14%", "power of 1.6")) if words else not text
    assert not reconciled(having(validated, candidate, replace(relied, verdict="unclear")))


@pytest.mark.parametrize(
    ("signal", "reason", "words"),
    [("yes", None, "without being shown to beat the mean"), ("unclear", "no signal", "The claim needs both")],
)
def test_a_test_and_an_interval_that_disagree_are_explained(validated, signal, reason, words):
    chosen = about("recommendation", "images-only", reason="none helps")
    findings = about("signal", "images-only", signal), about("beats_mean", "images-only", "unclear", reason)
    ((text,),) = (each.answer for each in reconciled(having(validated, chosen, *findings)))
    assert words in text
