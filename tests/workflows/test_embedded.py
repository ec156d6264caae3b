"""`init_confound_wf` in another's workflow, under Nipype's own plugins, beside `run_analysis`."""

import importlib
import os
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import pytest
from nipype import IdentityInterface, Node, Workflow
from sklearn.linear_model import Ridge
from support.nodes import write_study

from nipype_confound import load_results, run_analysis
from nipype_confound.interfaces.base import estimator_digest
from nipype_confound.workflows import init_confound_wf

QUICK = {"target": "y", "strategies": ["images-only"], "folds": 2, "permutations": 0, "nprocs": 1}


pytestmark = pytest.mark.usefixtures("no_report")


def parent(folder):
    workflow = Workflow("parent", str(folder))
    workflow.config["execution"].update(crashdump_dir=str(folder), poll_sleep_duration=0.01)
    return workflow


def mse(results):
    return results.metrics.query("metric == 'mse' and strategy == 'images-only'")["value"].item()


@pytest.mark.parametrize(("classes", "estimator"), [(True, None), (False, Ridge(3))])
def test_embedded_and_standalone_results_are_equal(tmp_path, classes, estimator):
    people, regions = write_study(tmp_path, n=80, classes=classes)
    pd.read_csv(people, sep="\t").assign(centre=lambda rows: rows["site"] + "1").to_csv(
        people, sep="\t", index=False
    )
    options = QUICK | {"participants": people, "confounds": ["site", "centre", "age"], "estimator": estimator}
    options |= {"permutations": 4} | ({"min_cell_size": 6, "draws": 10} if classes else {})
    source, workflow = Node(IdentityInterface(["table"]), "source"), parent(tmp_path)
    source.inputs.table = str(regions)
    workflow.connect(
        source, "table", init_confound_wf(**options, out_dir=tmp_path / "out"), "inputnode.features"
    )
    workflow.run()
    embedded, standalone = load_results(tmp_path / "out"), run_analysis(**options, features=regions)

    assert embedded.table_names == standalone.table_names
    assert ("confounding_power" in embedded.table_names) == classes
    for name in standalone.table_names:
        pd.testing.assert_frame_equal(embedded.table(name), standalone.table(name), check_exact=True)
    assert embedded.provenance == standalone.provenance
    assert embedded.provenance["sources"] == [str(people), str(regions)]
    assert "'centre' repeats 'site' and was dropped." in embedded.provenance["notes"]


@pytest.mark.slow
def test_each_iteration_gets_its_own_folder(tmp_path):
    people, first = write_study(tmp_path)
    (deep := tmp_path / ("long" * 20)).mkdir()
    tables = [str(first), str(write_study(deep, seed=1)[1])]
    source, workflow = (
        Node(IdentityInterface(["table"]), "source", iterables=("table", tables)),
        parent(tmp_path),
    )
    options = QUICK | {"participants": people, "confounds": ["site"]}
    workflow.connect(
        source, "table", init_confound_wf(**options, out_dir=tmp_path / "out"), "inputnode.features"
    )
    workflow.run()
    written = [load_results(folder) for folder in (tmp_path / "out").iterdir()]
    found = {results.provenance["sources"][1]: mse(results) for results in written}
    assert found == {table: mse(run_analysis(**options, features=table)) for table in tables}


def test_off_linux_no_node_asks_for_more_than_one_core(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    workflow = init_confound_wf(participants=tmp_path / "people.tsv", target="y", confounds=["site"])
    assert {node.n_procs for node in workflow._get_all_nodes()} == {1}


@pytest.mark.parametrize("named", [".img", ".hdr"])
def test_the_cache_sees_both_files_of_an_image_pair(tmp_path, named):
    people, regions = write_study(tmp_path, p=8)
    values = pd.read_csv(regions, sep="\t", index_col=0)
    for subject, row in values.iterrows():
        nib.save(
            nib.Nifti1Pair(np.float32(row.to_numpy().reshape(2, 2, 2)), np.eye(4)),
            tmp_path / f"{subject}.img",
        )
    options = QUICK | {"participants": people, "confounds": ["site"], "images": tmp_path / f"sub-*{named}"}
    before = mse(run_analysis(**options, work_dir=tmp_path / "work"))
    if named == ".img":
        with (tmp_path / "sub-000.hdr").open("r+b") as header:
            header.seek(112)
            header.write(np.array([1.1, 0], "<f4").tobytes())  # the scale factor
    else:
        (tmp_path / "sub-000.img").write_bytes((tmp_path / "sub-001.img").read_bytes())
    assert before != mse(run_analysis(**options, work_dir=tmp_path / "work")) == mse(run_analysis(**options))


MINE = """
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge

def alpha():
    return {}

class Mine(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.model_ = Ridge(alpha()).fit(X, y)
        return self

    def predict(self, X):
        return self.model_.predict(X)
"""


@pytest.fixture(params=["notebook", "module"])
def define(request, tmp_path, monkeypatch):
    """Define the class Mine again, as in a notebook's cell or in a module that is reloaded."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def again(alpha):
        if request.param == "notebook":
            exec(MINE.format(alpha), cell := {"__name__": "__main__"})
            return cell["Mine"]()
        (tmp_path / "my_estimators.py").write_text(MINE.format(alpha))
        return importlib.reload(importlib.import_module("my_estimators")).Mine()

    yield again
    sys.modules.pop("my_estimators", None)


@pytest.mark.slow
def test_the_cache_sees_the_code_of_a_users_estimator(tmp_path, define):
    people, regions = write_study(tmp_path)
    options = QUICK | {"participants": people, "features": regions, "confounds": ["site"]}
    for alpha in (1e6, 1):
        found = run_analysis(**options, estimator=define(alpha), work_dir=tmp_path / "work")
        assert mse(found) == mse(run_analysis(**options, estimator=Ridge(alpha)))
    assert estimator_digest(define(2)) == estimator_digest(define(2)) != estimator_digest(define(3))
