"""The main job on a real Slurm, and what happens when its jobs go wrong."""

import os
import signal
import sys
from contextlib import ExitStack

import pandas as pd
import pytest
from conftest import skip_or_fail
from support.harness import PATIENCE, change_a_score, contents, cut_short, image_of, inputs, run, wait_for
from support.slurm import PROGRAMS, running_cluster

from nipype_confound import load_results
from nipype_confound.execution.nodes import Job
from nipype_confound.interfaces.design import MakeSplits

pytestmark = pytest.mark.system
both_plugins = pytest.mark.parametrize("plugin", ["SLURM", "SLURMGraph"])
HOLD = "--sbatch-args=--hold"


@pytest.fixture(scope="module")
def cluster(program):
    for name in PROGRAMS:
        program(name)
    if os.geteuid():
        skip_or_fail("starting Slurm needs root")
    with running_cluster() as started:
        yield started


@pytest.fixture
def submit(cluster, tmp_path):
    """Start the command where it can reach the cluster, in an empty current folder."""
    (here := tmp_path / "here").mkdir()
    with ExitStack() as stack:

        def start(*arguments):
            command = stack.enter_context(
                cluster.start(sys.executable, "-m", "nipype_confound", *arguments, cwd=here)
            )
            stack.callback(command.terminate)
            return command

        yield start
    assert not cluster.queued() and not os.listdir(here)


def ends(command, status, *phrases):
    shown = command.communicate(timeout=3 * PATIENCE)[0]
    assert command.returncode == status and "Traceback" not in shown, shown
    assert all(phrase in shown for phrase in phrases), shown


@both_plugins
def test_the_main_job_fans_out_and_gives_the_numbers_of_linear(cluster, submit, data, tmp_path, plugin):
    options = [*inputs(data, images=True), "--strategies", "weighted", "--folds", 2, "--permutations", 20]
    out, earlier = tmp_path / "my results", cluster.jobs()
    ends(submit("run", out, *options, "--plugin", plugin, "--nprocs", 2, "--sbatch-args=--time=30"), 0)
    run("run", tmp_path / "linear", *options, "--plugin", "Linear", "--nprocs", 1).says(0)

    found, expected = load_results(out), load_results(tmp_path / "linear")
    assert found.table_names == expected.table_names and "nulls" in found.table_names
    for name in expected.table_names:
        pd.testing.assert_frame_equal(found.table(name), expected.table(name), rtol=1e-9, atol=1e-12)
    jobs = {job["JobName"]: job for number, job in cluster.jobs().items() if number not in earlier}
    for step in ("images.sample", "comparison.kernels", "weighted.permute"):
        for job in jobs[f"{step}_0"], jobs[f"{step}_1"]:
            assert (job["JobState"], job["NumCPUs"], job["TimeLimit"]) == ("COMPLETED", "1", "00:30:00")
            assert 500 < int(job["MinMemoryNode"].removesuffix("M")) < 2000
    assert jobs["images.sample_0"]["MinMemoryNode"] != jobs["weighted.permute_0"]["MinMemoryNode"]


def test_a_node_asks_for_its_threads(cluster):
    """The command's own jobs have one thread each, which is also what Slurm gives unasked."""
    needs = Job(MakeSplits(), "split", threads=2, mem_gb=1.1).plugin_args["sbatch_args"].split()
    number = int(cluster.ask("sbatch", "--parsable", "--hold", *needs, "--wrap=true"))
    job = cluster.jobs()[number]
    cluster.ask("scancel", number)
    assert (job["NumCPUs"], job["MinMemoryNode"]) == ("2", "1639M")


@both_plugins
def test_a_node_that_fails_gives_its_own_message(cluster, submit, data, tmp_path, plugin):
    command = submit(
        "audit", tmp_path / "out", *inputs(data, images=True), "--plugin", plugin, "--nprocs", 1, HOLD
    )
    wait_for(cluster.queued)
    cut_short(image_of(data, "sub-07"))
    while command.poll() is None:
        for number in cluster.queued():
            cluster.ask("scontrol", "release", number)
        wait_for(lambda: command.poll() is not None or "JobHeld" in cluster.ask("squeue", "--format=%r"))
    ends(command, 2, image_of(data, "sub-07").name)


@both_plugins
def test_a_cancelled_job_is_an_error_even_with_an_earlier_result_in_its_place(
    cluster, submit, data, tmp_path, plugin
):
    job = ["audit", tmp_path / "out", *inputs(data), "-w", tmp_path / "work"]
    run(*job).says(0)
    before = contents(tmp_path / "out")
    change_a_score(data)
    command = submit(*job, "--plugin", plugin, HOLD)
    number = wait_for(cluster.queued)[0]
    cluster.ask("scancel", number)
    ends(command, 1, f"Slurm job {number} (analysis.audit) was cancelled", "resumes")
    assert contents(tmp_path / "out") == before


@both_plugins
def test_a_refusal_by_sbatch_is_shown(submit, data, tmp_path, plugin):
    command = submit(
        "audit", tmp_path / "out", *inputs(data), "--plugin", plugin, "--sbatch-args=--partition=absent"
    )
    ends(command, 1, "invalid partition")


def test_the_users_memory_comment_and_squeue_settings_do_no_harm(
    cluster, submit, data, tmp_path, monkeypatch
):
    earlier, theirs = cluster.jobs(), "--sbatch-args=--mem-per-cpu=2G --comment=mine"
    with monkeypatch.context() as patch:
        patch.setenv("SQUEUE_PARTITION", "elsewhere")
        patch.setenv("SCANCEL_PARTITION", "elsewhere")
        command = submit("audit", tmp_path / "out", *inputs(data), "--plugin", "SLURM", f"{theirs} --time=61")
    ends(command, 1, "can never start: PartitionTimeLimit", "--time")
    (job,) = (job for number, job in cluster.jobs().items() if number not in earlier)
    assert (job["MinMemoryCPU"], job["Comment"], job["JobState"]) == ("2G", "mine", "CANCELLED")


def test_the_budget_within_a_job(cluster, tmp_path):
    code = "from nipype_confound.execution.resources import *; "
    code += "print(available_memory() / 2**20, available_cores())"
    asked = ["--mem-per-cpu=1000M", "--cpus-per-task=2", f"--output={tmp_path}/said"]
    cluster.ask("sbatch", *asked, f"--wrap={sys.executable} -c '{code}'")
    wait_for(lambda: not cluster.queued())
    assert (tmp_path / "said").read_text() == "2000.0 2\n"


def test_a_killed_runs_jobs_are_cancelled_by_the_next_and_ctrl_c_cancels_its_own(
    cluster, submit, data, tmp_path
):
    job = ["audit", tmp_path / "out", *inputs(data), "--plugin", "SLURMGraph", HOLD]
    stranger = int(cluster.ask("sbatch", "--parsable", "--hold", "--wrap=true"))
    killed = submit(*job)
    wait_for(lambda: len(cluster.queued()) == 4)  # the stranger, audit, collect and write
    orphans = set(cluster.queued()) - {stranger}
    killed.kill()

    command = submit(*job)
    wait_for(lambda: len(set(cluster.queued()) - orphans) == 4)
    assert not orphans & set(cluster.queued())
    command.send_signal(signal.SIGTERM)
    ends(command, 130, "interrupted")
    assert cluster.queued() == [stranger]
    cluster.ask("scancel", stranger)
