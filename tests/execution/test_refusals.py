"""Work that cannot fit is refused before it starts, by a process that has little memory and time."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from support.harness import PATIENCE, QUICK, inputs, run

CAPPED = """
import resource, shutil, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
usage = shutil.disk_usage(".")._replace(free=int(sys.argv[1]))
shutil.disk_usage = lambda path: usage
from nipype_confound.cli import main
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the cap on memory")
@pytest.mark.parametrize(
    ("free", "memory_gb", "phrases"),
    [
        (2**50, 2, ["4,000 subjects", "budget is 2.0 GiB", "--memory-gb"]),
        (2**30, 1000, ["1.00 GiB free", "--work-dir"]),
    ],
    ids=["memory", "disk"],
)
def test_a_run_that_would_not_fit_is_refused_with_the_figures(tmp_path, free, memory_gb, phrases):
    values = np.random.default_rng(0).normal(size=(4000, 3))
    index = pd.Index([f"sub-{n}" for n in range(4000)], name="participant_id")
    pd.DataFrame({"score": values[:, 0], "site": ["A", "B"] * 2000}, index).to_csv(
        tmp_path / "participants.tsv", sep="\t"
    )
    pd.DataFrame(values[:, 1:], index, ["left", "right"]).to_csv(tmp_path / "regions.tsv", sep="\t")
    arguments = [
        free,
        "run",
        tmp_path / "out",
        *inputs(tmp_path),
        "--permutations",
        100_000,
        "--memory-gb",
        memory_gb,
        "--quiet",
    ]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *map(str, arguments)],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 2, done.stderr
    assert all(phrase in done.stderr for phrase in phrases) and len(done.stderr.splitlines()) == 1, (
        done.stderr
    )
    assert sorted(os.listdir(tmp_path)) == ["participants.tsv", "regions.tsv"]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--plugin", "SGEGraph"], "is not one of Linear, MultiProc, SLURM"),
        (["--plugin", "SLURM"], "sbatch, which is not on the PATH"),
        (["--plugin", "SLURM", "-w", "it's"], "cannot quote"),
        (["--plugin", "SLURMGraph", "-w", "100%"], "cannot quote"),
        (["--sbatch-args=--time=5"], "needs --plugin SLURM"),
        (["-w", "data/regions.tsv/work"], "Cannot work in"),
    ],
)
def test_resources_that_cannot_work_are_refused(data, tmp_path, monkeypatch, options, phrase):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    run("run", "out", *inputs(data), *QUICK, *options).says(2, phrase)
    assert os.listdir(tmp_path) == ["data"]
