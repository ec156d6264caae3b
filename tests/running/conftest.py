import shutil

import pytest
from running.harness import QUICK, inputs, run, simulate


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
