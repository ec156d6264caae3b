"""After a fault: a clear message, no hang, earlier results whole, and the same numbers on resuming."""

import errno
import fcntl
import os
import signal
from pathlib import Path

import psutil
import pytest
from support.harness import (
    QUICK,
    Command,
    contents,
    cut_short,
    fill_disk,
    has_ended,
    image_of,
    inputs,
    numbers,
    run,
    wait_for,
)

from nipype_confound.io.bids.derivative import Manifest

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="the hooks reach only forked workers")
LINEAR, MULTIPROC = ("--plugin", "Linear", "--nprocs", 1), ("--plugin", "MultiProc", "--nprocs", 2)
both_plugins = pytest.mark.parametrize("plugin", [LINEAR, MULTIPROC], ids=["Linear", "MultiProc"])


@pytest.fixture
def job(data, out):
    return ["run", out, *inputs(data), *QUICK]


@pytest.fixture
def resumes(out, clean_out):
    """Check that the earlier results are untouched, and that the command goes on from its kernels."""

    def check(*arguments):
        assert contents(out) == contents(clean_out)
        (out / "group" / "metrics.tsv").unlink()
        resumed = run(*arguments).says(0)
        assert "write" in resumed.ran and not {"split", "kernels_0"} & resumed.ran
        assert numbers(out) == numbers(clean_out)
        assert not Path(f"{out}.nipype-work").exists()

    return check


@pytest.mark.parametrize(
    ("plugin", "number"),
    [(LINEAR, signal.SIGINT), (MULTIPROC, signal.SIGINT), (MULTIPROC, signal.SIGTERM)],
    ids=["Ctrl-C under Linear", "Ctrl-C under MultiProc", "SIGTERM"],
)
def test_an_interruption(job, resumes, plugin, number):
    with Command(*job, *plugin, hold="evaluate") as command:
        worker = command.held()
        (os.killpg if number == signal.SIGINT else os.kill)(command.process.pid, number)
        command.finish().says(130, "interrupted")
        assert has_ended(worker)
    resumes(*job, *plugin)


def test_a_killed_worker(job, resumes):
    with Command(*job, *MULTIPROC, hold="evaluate") as command:
        command.held().kill()
        command.finish().says(1, "A worker process was killed", "resumes")
    resumes(*job, *MULTIPROC)


def test_the_workers_of_a_killed_parent_stop_and_free_the_folder(job, resumes):
    with Command(*job, *MULTIPROC, hold="evaluate") as command:
        command.held()
        workers = psutil.Process(command.process.pid).children()
        assert len(workers) >= 2
        command.process.kill()
        wait_for(lambda: all(map(has_ended, workers)))
        resumes(*job, *MULTIPROC)


@both_plugins
def test_a_full_disk_in_the_work_folder(job, resumes, out, plugin):
    run(*job, *plugin, hooks={"evaluate": fill_disk}).says(1, f"{out}.nipype-work is full", "resumes")
    resumes(*job, *plugin)


def test_a_full_disk_in_the_output_folder(job, resumes, out):
    run(*job, *LINEAR, hooks={"write": lambda: fill_disk(50_000)}).says(1, f"{out} is full", "resumes")
    resumes(*job, *LINEAR)


def test_an_unforeseen_error_is_named_and_its_traceback_kept(job, out):
    run(*job, *MULTIPROC, hooks={"split": lambda: 1 / 0}).says(1, "ZeroDivisionError: division by zero")
    (crash,) = Path(f"{out}.nipype-work").rglob("crash-*.txt")
    assert "1 / 0" in crash.read_text()


def test_a_step_that_runs_out_of_memory(job):
    run(*job, *LINEAR, hooks={"split": lambda: bytes(2**60)}).says(1, "ran out of memory")


@both_plugins
def test_a_refusal_inside_a_node_is_a_short_message(data, tmp_path, plugin):
    hooks = {"sample_0": lambda: cut_short(image_of(data, "sub-07"))}  # too late for the first checks
    refused = run("run", tmp_path / "new", *inputs(data, images=True), *QUICK, *plugin, hooks=hooks)
    refused.says(2, image_of(data, "sub-07").name)
    assert os.listdir(tmp_path) == ["data"]


def test_a_second_run_into_the_same_folder_is_refused(job, out, clean_out):
    with Command(*job, *LINEAR, hold="evaluate") as first:
        first.held()
        run(*job, "--seed", 1).says(2, "Another run is using")
        first.release()
        first.finish().says(0)
    assert numbers(out) == numbers(clean_out)


def test_two_runs_with_their_own_work_folders_leave_the_results_of_one(job, out, tmp_path):
    with (
        Command(*job, *LINEAR, "-w", tmp_path / "a", hold="write") as first,
        Command(*job, *LINEAR, "-w", tmp_path / "b", "--strategies", "weighted", hold="write") as second,
    ):
        for step in (Command.held, Command.release, Command.finish):
            step(first), step(second)
        first.says(0), second.says(0)
    manifest = Manifest.read(out)
    assert {name for name in contents(out) if not name.startswith(".nipype")} == set(manifest.files)
    assert not manifest.foreign(out, [])
    assert ("\tweighted\t" in numbers(out)["metrics.tsv"]) == (out / "models" / "weighted.nc").exists()


def test_a_file_system_that_cannot_lock(job, out, clean_out, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", flock)
    (out / "group" / "metrics.tsv").unlink()
    with Command(*job, *MULTIPROC, hold="evaluate") as first:
        first.held()
        run(*job).says(2, "Another run is using", "cannot lock files")
        first.release()
        first.finish().says(0)
    assert numbers(out) == numbers(clean_out)
    assert not Path(f"{out}.nipype-work").exists() and not list(out.glob("*.held"))
