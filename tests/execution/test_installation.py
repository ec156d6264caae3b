"""The package as a new user meets it: installed from a wheel or from git, and following the README."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nipype_confound import load_results

pytestmark = pytest.mark.system
CHECKOUT = Path(__file__).resolve().parents[2]


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_of(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A new virtual environment. The installations share it, so the dependencies are fetched once."""
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", ".", cwd=folder)
    return folder


@pytest.fixture
def install(environment, tmp_path):
    """Install a requirement in place of any earlier one, and return the package's folder."""

    def installed(requirement):
        python = environment / "bin" / "python"
        call(python, "-m", "pip", "uninstall", "--yes", "nipype_confound", cwd=tmp_path)
        call(python, "-m", "pip", "install", "--no-compile", requirement, cwd=tmp_path)
        (package,) = environment.glob("lib/*/site-packages/nipype_confound")
        return package

    return installed


def test_a_wheel_holds_every_file_and_runs_the_demo(environment, install, validate, tmp_path):
    source = tmp_path / "source"  # a copy, since a checkout's earlier builds can hide a file left out
    shutil.copytree(CHECKOUT / "nipype_confound", source / "nipype_confound")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    call(sys.executable, "-m", "build", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    assert files_of(install(wheel)) == files_of(source / "nipype_confound")

    shown = call(environment / "bin" / "nipype-confound", "demo", "out", cwd=tmp_path)
    assert "report.html" in shown and "simulated" in (tmp_path / "out" / "report.html").read_text().lower()
    assert validate(tmp_path / "out") == []


def test_an_installation_from_git_runs_the_demo(environment, install, program, tmp_path):
    program("git")
    install(f"git+{CHECKOUT.as_uri()}")
    quick = ["--strategies", "images-only", "--permutations", "0"]
    call(environment / "bin" / "nipype-confound", "demo", "out", *quick, cwd=tmp_path)
    assert set(load_results(tmp_path / "out").metrics.strategy) == {"images-only"}


def test_the_commands_in_the_readme_run_in_order(scripts_on_path, tmp_path):
    """Those that call nipype-confound, and the shell variables that they use."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (CHECKOUT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    lines = [
        line.strip().removeprefix(".venv/bin/") for line in "".join(blocks).replace("\\\n", " ").splitlines()
    ]
    commands = [line for line in lines if re.match(r"nipype-confound |\w+=", line)]
    assert any(command.startswith("nipype-confound demo") for command in commands)
    call("bash", "-eux", "-c", "\n".join(commands), cwd=tmp_path)
    assert (tmp_path / "demo-output" / "report.html").exists()
