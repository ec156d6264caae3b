"""The page's numbering and terms, the cohort's tables and the methods' words. The data are simulated."""

import re
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from support.report_cohorts import SCRIPT, SITE, methods_paragraph

from nipype_confound import load_results
from nipype_confound.data.cohort import Cause, Reason
from nipype_confound.evaluation import association
from nipype_confound.evaluation.metrics import METRICS
from nipype_confound.plotting.svg import FigureSpec
from nipype_confound.report.html import assemble, write_report
from nipype_confound.report.parts import Collapsible, Prose
from nipype_confound.report.sections import TERMS, Section, Term, figures_of
from nipype_confound.report.tables import left_out, table_one

EMPTY = b'<svg data-panels="[]" width="9pt"></svg>'


def with_losses(results, levels):
    """Seven subjects left out, five of them at site A."""
    unselected = Reason(Cause.NOT_SELECTED, "not selected by --query")
    lost = [(f"x{i}", unselected if i else Reason(Cause.MISSING, "no value for 'age'")) for i in range(7)]
    known = {name: [*values, *[None] * (7 - len(values))] for name, values in levels.items()}
    return replace(results, cohort=replace(results.cohort, excluded=tuple(lost), excluded_levels=known))


def test_a_term_is_explained_once_where_it_is_first_sure_to_be_seen():
    parts = [
        Prose("No AUCs."),
        Collapsible("More", [Prose("the AUC"), Prose("AUC")]),
        Prose("An AUC."),
        Prose("AUC"),
    ]
    (blocks,) = assemble([Section("A", [lambda _: parts])], None, [Term("AUC", "")], None, "").values()
    assert [len(block.terms) for block in blocks] == [0, 0, 1, 0]
    assert [len(block.terms) for block in blocks[1].inner] == [1, 0]


def test_every_metric_in_a_table_has_its_term(validated, experiment):
    for name in {*validated.metrics["metric"], *experiment.metrics["metric"]}:
        label = METRICS[name].plain.label
        assert label.lower() in [term.name.lower() for term in TERMS if term.position_in(label) == 0]


def test_figures_drawn_elsewhere_are_used_and_everything_is_numbered_in_order(validated, tmp_path):
    names = list(figures_of(validated))
    write_report(validated, tmp_path, dict.fromkeys(names, EMPTY))
    assert {path.read_bytes() for path in tmp_path.glob("figures/*")} == {EMPTY}
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'<figure id="figure-(\d+)" data-name="(.*?)"', text) == [
        (str(number), name) for number, name in enumerate(names, 1)
    ]
    tables = re.findall(r"<strong>Table (\d+)\. (.*?)<", text)
    assert [int(number) for number, _ in tables] == list(range(1, len(tables) + 1))
    assert tables[0][1].startswith("Scores")
    assert re.findall(r'<a href="#(.*?)"', text) == re.findall(r'<section id="(.*?)"', text)

    cell = validated._repr_html_()
    assert re.findall(r"<strong>Table (\d+)\. (.*?)<", cell) == tables
    assert "<button" not in cell
    for name in validated.metrics["strategy"].unique():
        assert cell.index(f"<dt>{name}</dt>") < cell.index("Table 1")


def test_results_of_the_first_format_get_a_page_but_no_advice(tmp_path):
    write_report(load_results(Path(__file__).parents[1] / "formats" / "1" / "results.nc"), tmp_path)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(words in text for words in ("stored before findings were", "Figure 1.", ". The cohort"))
    assert "What should I report" not in text


def test_table_one_agrees_with_pandas(experiment):
    subjects = experiment.cohort
    frame = pd.DataFrame(
        {
            v.name: np.array(v.levels)[v.codes] if v.levels else v.values
            for v in (subjects.target, *subjects.confounds)
        }
    )
    (table,) = table_one(experiment)
    assert table.header == ["group", "n", "y = no", "y = yes", "age"]
    rows = {row[0]: row[1:] for row in table.rows}
    assert list(rows) == ["All", "y", "no", "yes", "site", "A", "B"]
    for level, group in (*frame.groupby("site"), *frame.groupby("y")):
        assert rows[level][0] == str(len(group))
        assert rows[level][3] == f"{group['age'].mean():.1f} ({group['age'].std():.1f})"
    for site, counts in pd.crosstab(frame["site"], frame["y"]).iterrows():
        assert rows[site][1:3] == [f"{count} ({count / counts.sum():.0%})" for count in counts]


def test_those_left_out_are_counted_by_site_and_class_and_all_named(experiment):
    results = with_losses(experiment, {"site": [*"AAAAA", "Gone"], "y": ["yes"] * 4 + ["no"] * 2})
    prose, fold = left_out(results)
    reasons, by_site, names = fold.parts
    assert (
        "Of 247 listed, 7 (2.8%) were left out. The site known to have lost most, 5, is A, and that is 4%"
        in prose.text
    )
    assert [row[1] for row in reasons.rows] == ["6", "1"]
    assert by_site.header[1:] == ["left out", "y = no", "y = yes", "y = unknown"]
    assert by_site.rows[1:] == [
        ["A", "5 (4%)", "1", "4", "0"],
        ["Gone", "1 (100%)", "1", "0", "0"],
        ["unknown", "1", "0", "0", "1"],
    ]
    assert sorted(who for row in names.rows for who in row[-1].split(", ")) == [f"x{i}" for i in range(7)]


def test_losses_without_levels_are_still_listed(validated):
    *_, fold = left_out(with_losses(validated, {}))
    assert fold.parts[-1].header == ["reason", "who"]
    *_, fold = left_out(with_losses(validated, {SITE: [SCRIPT]}))
    assert fold.parts[-1].header == [SITE, "reason", "who"]


def test_the_methods_give_each_test_its_own_count_and_quote_the_selection(validated, altered):
    text = methods_paragraph(altered(with_losses(validated, {}), options={"query": "age >= 18 & qc == 'ok'"}))
    assert text.count(f"{association.N_FLIPS} random sign flips") == 2
    assert "Each score was tested against chance by 20 permutations" in text
    assert """selected by the condition "age >= 18 & qc == 'ok'".""" in text
    assert "we excluded 7: 6 did not meet the selection criteria and 1 had missing values." in text


def test_the_stated_flips_are_those_made_for_many_candidates(validated):
    n_tests, subjects = 12, validated.cohort
    values = np.random.default_rng(0).normal(size=(len(subjects), 1))
    form = association.Form(values, np.empty((len(subjects), 0)))
    smallest = association.association(
        values + 0.1 * values[::-1], [form], subjects.units, 0, n_tests
    ).p_value
    many = replace(validated, tables={**validated.tables, "audit": pd.concat([validated.audit] * 6)})
    assert f"{round(1 / smallest) - 1} random sign flips" in methods_paragraph(many)


def test_the_methods_quote_an_estimator_of_your_own(validated, altered):
    results = altered(
        validated, "fits", log_marginal_likelihood=np.nan, options={"estimator": "SVR(C=2,\n  tol=1)"}
    )
    assert "model was SVR(C=2, tol=1)." in methods_paragraph(results)


def test_a_backend_that_starts_while_a_figure_is_drawn_stays_interactive():
    with matplotlib.rc_context({"interactive": False, "font.size": 20}):
        FigureSpec("any", "", [lambda _, ax: matplotlib.interactive(True)], 1).svg(None)
        assert (matplotlib.is_interactive(), matplotlib.rcParams["font.size"]) == (True, 20)
