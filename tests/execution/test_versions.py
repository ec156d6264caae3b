"""The demo and the manual's examples, on the lowest versions that setup.cfg allows and on the newest.

NEWEST_PYTHON may name a later Python than this one, for which later libraries exist.
"""

import configparser
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from packaging.version import Version

pytestmark = pytest.mark.system
CHECKOUT = Path(__file__).resolve().parents[2]
PYTHONS = {"lowest-direct": sys.executable, "highest": os.environ.get("NEWEST_PYTHON", sys.executable)}
EXAMPLES = ["execution/manual_examples.py", "docs/test_tutorial.py", "workflows/test_examples.py"]


def call(*command):
    environment = {"UV_SYSTEM_CERTS": "1", **os.environ, "PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, timeout=1800
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed_and_tried(resolution, folder):
    """Return the versions that were installed."""
    uv, python = [sys.executable, "-m", "uv"], folder / "bin" / "python"
    call(*uv, "venv", "--python", PYTHONS[resolution], folder)
    install = [*uv, "pip", "install", "--python", python]
    call(*install, "--resolution", resolution, "--editable", ".")
    call(*install, "pytest", "hypothesis", "openpyxl")
    options = ["-k", "not mediator", "-p", "no:cacheprovider", f"--basetemp={folder}/tests"]
    call(python, "-m", "pytest", *options, *(f"tests/{name}" for name in EXAMPLES))
    listed = json.loads(call(*uv, "pip", "list", "--python", python, "--format=json"))
    return {package["name"]: Version(package["version"]) for package in listed}


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    with ThreadPoolExecutor() as pool:
        return {
            name: pool.submit(installed_and_tried, name, tmp_path_factory.mktemp(name)) for name in PYTHONS
        }


@pytest.fixture
def bounds():
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    pairs = (line.split(">=") for line in setup["options"]["install_requires"].split())
    return {name: Version(bound) for name, bound in pairs}


def test_each_lower_bound_is_a_version_that_works(trials, bounds):
    installed = trials["lowest-direct"].result()
    assert {name: installed[name] for name in bounds} == bounds


def test_the_newest_versions_work(trials, bounds):
    assert trials["highest"].result()["numpy"] > bounds["numpy"]
