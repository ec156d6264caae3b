"""The sentences claim what the tables show, and no more. The data are simulated."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from support.report_cohorts import methods_paragraph

from nipype_confound import InputError, load_results, plotting
from nipype_confound.report import answers, further_answers
from nipype_confound.report.tables import blocks
from nipype_confound.wording import number


def in_full(answer):
    return " ".join([answer.verdict, *answer.answer, *answer.more])


def remedies(results):
    return in_full(next(further_answers.remedies(results)))


def score(results, metric, strategy="images-only"):
    rows = results.metrics.set_index(["condition", "strategy", "metric"])
    return rows.loc[("observed", strategy, metric), "value"]


@pytest.mark.parametrize(
    ("verdict", "reason", "sentence", "word"),
    [
        ("yes", None, "weighted helps: the difference in population MSE is +1.0 [-2.0, +4.0]", "better"),
        ("no", None, "weighted hurts", "worse"),
        ("no", "same", "weighted scored the same", "same"),
        (
            "unclear",
            None,
            "weighted cannot be told apart from images-only: it could improve the population MSE by up to "
            "2.0",
            "unclear",
        ),
    ],
)
def test_the_findings_alone_decide_the_prose_and_the_table(
    validated, altered, verdict, reason, sentence, word
):
    values = {"verdict": verdict, "reason": reason, "estimate": 1.0, "low": -2.0, "high": 4.0}
    results = altered(validated, "findings", "question == 'remedy' and about == 'weighted'", **values)
    assert sentence in remedies(results)
    assert remedies(results).count("weighted") == 1
    row = next(line for line in repr(results).splitlines() if line.startswith("weighted"))
    assert row.endswith(word) and "[-2.0, +4.0]" in row
    drawn = plotting.plot_differences(results, ax=Figure().subplots()).collections[0].get_segments()
    assert [-2, 4] in [line[:, 0].tolist() for line in drawn if len(line)]


def test_the_confounds_alone_are_no_remedy(validated):
    assert "confounds-only" not in remedies(validated)
    assert "better than the confounds alone" in in_full(answers.chance(validated))


def test_the_population_leads_and_a_guess_is_named(validated, altered):
    def with_share(share, verdict, reason):
        values = {"estimate": share, "verdict": verdict, "reason": reason}
        return in_full(answers.to_report(altered(validated, "findings", "question == 'overlap'", **values)))

    text = with_share(1.0, "yes", None)
    assert f"population MSE of weighted: {number(score(validated, 'population_mse', 'weighted'))} (" in text
    assert f"the MSE of weighted is {number(score(validated, 'mse', 'weighted'))} [" in text
    assert "guess" not in text
    assert "For the 20% of the population" in with_share(0.8, "no", "extrapolated")
    assert "describes the 80% of the population" in with_share(0.8, "no", "left out")


def test_results_without_findings_still_show_their_tables_and_audit():
    results = load_results(Path(__file__).parents[1] / "formats" / "1" / "results.nc")
    assert results.findings.empty
    for text in (" ".join(repr(results).split()), results._repr_html_()):
        assert results.audit["verdict"][0] in text
        assert "stored before findings were" in text


def test_a_folder_of_several_results_names_them(tmp_path):
    for name in ("fwhm_4", "fwhm_8"):
        (tmp_path / name / "group").mkdir(parents=True)
        (tmp_path / name / "group" / "results.nc").touch()
    with pytest.raises(InputError, match="Name one of its folders: fwhm_4, fwhm_8"):
        load_results(tmp_path)


def test_the_summary_is_aligned_and_cannot_steer_a_terminal(validated, altered):
    text = repr(altered(validated, options={"title": "Simulated\x1b[2J\x9b\r"}))
    lines = text.splitlines()
    assert lines[0] == r"Simulated\x1b[2J\x9b\r"
    assert all(line.isprintable() and len(line) <= 110 for line in lines)
    header, _, first = lines[
        (at := next(i for i, line in enumerate(lines) if line.startswith("strategy"))) : at + 3
    ]
    assert first[header.index("population MSE") :].startswith(number(score(validated, "population_mse")))


def test_the_methods_follow_the_run(validated, experiment, altered):
    first, second = methods_paragraph(validated), methods_paragraph(experiment)
    for words in ("120 subjects", "3-fold", "20 permutations", "Berrett", "adjusted ("):
        assert words in first
        assert words not in second
    for words in ("2 biased and 2 unbiased training samples of 40", "yes against no", "Ferrari", "AUC"):
        assert words in second
        assert words not in first
    assert f"NumPy {validated.provenance['versions']['numpy']}" in first


def test_the_methods_name_only_the_options_that_had_an_effect(validated, altered):
    options = {"truncate_weights": 0.9, "spline_df": 3, "score_range": [0, 30], "adjust_on": "age > 40"}
    text = methods_paragraph(altered(validated, options=options))
    assert all(words in text for words in ("0.9 quantile", "3 spline terms", "range 0 to 30"))
    assert "age > 40" not in text


def test_blocks_get_a_table_and_a_sentence(validated):
    shares = {(0, "edges"): 0.2, (0, "thickness"): 0.8, (1, "edges"): 0.4, (1, "thickness"): 0.6}
    rows = [("observed", split, "images-only", block, 6, share) for (split, block), share in shares.items()]
    table = pd.DataFrame(rows, columns=validated.blocks.columns)
    results = replace(validated, tables={**validated.tables, "blocks": table})
    assert next(blocks(results)).rows == [["images-only", "30% [20%, 40%]", "70% [60%, 80%]"]]
    assert "(edges and thickness) had its own kernel" in methods_paragraph(results)
    assert "own kernel" not in methods_paragraph(validated)
