"""The IPython extension and the example notebooks. The data are simulated."""

import html
import re
import subprocess
import sys
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from nbclient import NotebookClient
from nipype import IdentityInterface, Node, Workflow
from support.report_cohorts import tables
from traitlets.config import Config

from nipype_confound.interfaces import AuditConfounds, LoadCohort, LoadTables
from nipype_confound.workflows import init_confound_wf

NOTEBOOKS = sorted((Path(__file__).parents[2] / "examples").glob("*.ipynb"))


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path_factory.mktemp("ipython")))
    shell.run_line_magic("load_ext", "nipype_confound")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def shown(shell, value):
    return shell.display_formatter.format(value)[0].get("text/html")


def heights_of_labels(shell, workflow):
    svg = ElementTree.fromstring(b64decode(re.search('base64,([^"]*)', shown(shell, workflow))[1]))
    return {
        word: float(text.get("y"))
        for text in svg.findall(".//{*}text")
        for word in re.findall(r"\w+", text.text or "")
    }


@pytest.mark.system
def test_a_workflow_is_drawn_in_the_order_of_its_steps(shell, program):
    program("dot")
    workflow = init_confound_wf(target="y", confounds=["site"], strategies=["weighted"], nprocs=1)
    heights = heights_of_labels(shell, workflow)
    steps = ["MakeSplits", "DensityWeights", "WeightedGPR", "StratifiedEvaluation", "CollectResults"]
    assert sorted(steps, key=heights.get) == steps
    assert len({heights[step] for step in steps}) == len(steps)
    assert list(heights_of_labels(shell, Workflow("empty"))) == ["empty"]


def test_without_graphviz_a_workflow_says_what_it_needs(shell, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "Graphviz" in shown(shell, Workflow("mine"))


def test_our_interfaces_show_their_tables_and_others_are_left_alone(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = tables()
    for name in ("participants", "features"):
        data[name].rename(columns={"age": "<i>age"}).to_csv(f"{name}.tsv", sep="\t")
    features = LoadTables(features=["features.tsv"]).run().outputs.features_file
    cohort = LoadCohort(
        features_file=features, participants="participants.tsv", target="y", confounds=["<i>age"]
    )
    audit = AuditConfounds(cohort_file=cohort.run().outputs.cohort_file)
    for result in (audit.run(), Node(audit, "audit", base_dir=tmp_path).run()):
        page = shown(shell, result).replace("<wbr>", "")
        assert all(words in page for words in ("audit.nc", "target_p_value", "&lt;i&gt;age"))
    assert shown(shell, IdentityInterface(fields=["a"], a=1).run()) is None


def test_the_magic_opens_a_report(shell, tmp_path):
    folder = tmp_path / "my results"
    folder.mkdir()
    with pytest.raises(UsageError, match=r"There is no .*my results"):
        shell.run_line_magic("confound_report", str(folder))
    (folder / "report.html").write_text(page := '<p id="a">&lt;Görgen</p>', encoding="utf-8")
    frame = shell.run_line_magic("confound_report", f'"{folder}"').data
    assert html.unescape(re.search('srcdoc="([^"]*)"', frame)[1]) == page


def test_the_notebooks_open_with_a_question_and_hold_no_output():
    assert len(NOTEBOOKS) >= 3
    for path in NOTEBOOKS:
        cells = nbformat.read(path, 4).cells
        assert cells[0].source.splitlines()[0].endswith("?")
        assert not any(cell.get("outputs") for cell in cells)


@pytest.mark.system
def test_the_progress_bar_shows_in_a_kernel_but_not_in_a_script_that_imports_one(program):
    program("jupyter")
    source = (
        "import ipykernel, nipype_confound; from support.report_cohorts import tables\n"
        "nipype_confound.run_audit(**{name: tables()[name] for name in ('participants', 'features')},"
        " target='y', confounds=['age'], plugin='Linear')"
    )
    folder = Path(__file__).parents[1]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    assert " steps, " in str(NotebookClient(notebook, timeout=600).execute(cwd=folder).cells[0].outputs)
    script = subprocess.run([sys.executable, "-c", source], cwd=folder, capture_output=True, check=True)
    assert b" steps, " not in script.stderr
