"""Workers that are not forked, as on macOS."""

import os
import signal
import subprocess
import sys

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from support.harness import PATIENCE, has_ended, wait_for

from nipype_confound.execution.resources import can_fork, plugin_name
from nipype_confound.options.table import ResourceOptions

# It has no guard against being imported, a class of its own, and a module beside it.
SCRIPT = """
import multiprocessing, os, signal, warnings
from sklearn.linear_model import Ridge
from beside import note
from nipype_confound import run_analysis

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
multiprocessing.set_start_method("spawn")
warnings.filterwarnings("ignore", "noisy")
note("started")

class Mine(Ridge):
    def fit(self, X, y):
        warnings.warn("noisy")
        note("fitted")
        return super().fit(X, y)

options = dict(participants="participants.tsv", features="regions.tsv", target="score", confounds=["site"])
options |= dict(strategies=["images-only"], folds=2, permutations=0, estimator=Mine(), quiet=True)
spawned = run_analysis(**options, nprocs=2)
assert os.listdir("fitted") and str(os.getpid()) not in os.listdir("fitted")
assert spawned.metrics.equals(run_analysis(**options, nprocs=1).metrics)
assert os.listdir("started") == [str(os.getpid())]
"""
BESIDE = """
import os, pathlib
HERE = pathlib.Path(__file__).resolve().parent

def note(event):
    (HERE / event).mkdir(exist_ok=True)
    (HERE / event / str(os.getpid())).touch()
"""


@pytest.fixture
def script(data):
    (data / "beside.py").write_text(BESIDE)
    (data / "script.py").write_text(SCRIPT)
    details = {"cwd": data, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return lambda: subprocess.Popen([sys.executable, "script.py"], start_new_session=True, **details)


def test_a_mac_runs_in_parallel_without_forking(monkeypatch):
    monkeypatch.setattr(psutil, "LINUX", False)
    assert plugin_name(ResourceOptions(nprocs=2)) == "MultiProc" and not can_fork()


@pytest.mark.slow
def test_a_script_without_a_guard_runs_once_and_in_silence(script):
    process = script()
    assert (process.communicate(timeout=PATIENCE)[0], process.returncode) == ("", 0)


@pytest.mark.system
@pytest.mark.parametrize("fault", ["Ctrl-C", "worker killed", "parent killed"])
def test_a_fault_while_the_workers_start(script, fault):
    def spawned():
        workers = [
            child
            for child in psutil.Process(process.pid).children()
            if "serve_spawned" in str(child.cmdline())
        ]
        return workers if len(workers) == 2 else None

    process = script()
    workers = wait_for(spawned)
    if fault == "Ctrl-C":
        os.killpg(process.pid, signal.SIGINT)
    else:
        (workers[0] if fault == "worker killed" else process).kill()
    shown = process.communicate(timeout=PATIENCE)[0]
    assert {"Ctrl-C": "KeyboardInterrupt", "worker killed": "A worker process was killed"}.get(
        fault, ""
    ) in shown
    assert process.returncode and "serve_spawned" not in shown, shown
    wait_for(lambda: all(map(has_ended, workers)))


@pytest.mark.system
def test_a_notebook(data):
    (data / "beside.py").write_text(BESIDE)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SCRIPT)])
    NotebookClient(notebook, timeout=PATIENCE, resources={"metadata": {"path": data}}).execute()
    assert notebook.cells[0].outputs == []
