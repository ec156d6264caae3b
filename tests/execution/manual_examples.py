"""The demo, and the manual's Python that needs no data of the reader's. test_versions.py runs this file."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from nipype import IdentityInterface, Node, Workflow

from nipype_confound import run_analysis

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("results", "recipes", "python"))]


@pytest.fixture(scope="module")
def beside_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    demo = [sys.executable, "-m", "nipype_confound", "demo", "demo-output", "--permutations=20", "--nprocs=2"]
    done = subprocess.run(demo, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and "Warning:" not in done.stderr, done.stderr
    return folder


@pytest.fixture
def tables():
    """The simulated `people` and `regions` that the pages take for granted."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "age": rng.uniform(50, 90, 80),
            "site": rng.choice(["A", "B"], 80),
            "sex": rng.choice(["F", "M"], 80),
        },
        pd.Index([f"sub-{number}" for number in range(80)], name="participant_id"),
    )
    regions = pd.DataFrame(rng.normal(people[["age"]] / 10, size=(80, 12)), people.index).add_prefix("region")
    return {"people": people, "regions": regions}


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run_in_order(beside_the_demo, tables, monkeypatch, page):
    monkeypatch.chdir(beside_the_demo)
    blocks = re.findall(r"^```python\n(.*?)^```", (CHECKOUT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    tables |= {"workflow": Workflow("mine"), "smooth": Node(IdentityInterface(["smoothed_files"]), "smooth")}
    with sklearn.config_context():
        for block in blocks:
            exec(block, tables)
    if page == "docs/python.md":
        assert np.isfinite([*tables["scores"]["test_score"], *tables["predicted"]]).all()


def test_one_feature(tables):
    options = {"target": "age", "confounds": ["site"], "folds": 2, "permutations": 5}
    results = run_analysis(participants=tables["people"], features=tables["regions"][["region0"]], **options)
    assert np.isfinite(results.predictions["predicted"]).all()
