import json
import os
import shutil
import subprocess
import sysconfig

import pytest
from support.harness import PATIENCE, QUICK, inputs, run, simulate


@pytest.fixture
def data(tmp_path):
    """A simulated study of the test's own, which it may damage."""
    return simulate(tmp_path / "data")


@pytest.fixture(scope="session")
def clean_out(tmp_path_factory):
    """The output of an undisturbed run on the study's table, not to be changed."""
    folder = tmp_path_factory.mktemp("clean")
    run("run", folder / "out", *inputs(simulate(folder / "data")), *QUICK, "--nprocs", 1).says(0)
    return folder / "out"


@pytest.fixture
def out(clean_out, tmp_path):
    """An output folder that already holds results."""
    return shutil.copytree(clean_out, tmp_path / "out")


@pytest.fixture
def scripts_on_path(monkeypatch):
    """Find this Python's commands, even where its environment has not been activated."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pytest.fixture
def validate(program, scripts_on_path):
    """List the errors that the BIDS validator finds in a folder."""
    validator = program("bids-validator-deno")

    def errors(folder):
        done = subprocess.run([validator, folder, "--format", "json"], capture_output=True, timeout=PATIENCE)
        return [
            issue for issue in json.loads(done.stdout)["issues"]["issues"] if issue["severity"] == "error"
        ]

    return errors
