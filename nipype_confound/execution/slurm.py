"""One run's jobs in Slurm's queue: submitting, watching and cancelling them."""

import hashlib
import os
import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from nipype_confound.errors import InputError, RunError
from nipype_confound.execution.nodes import Job

POLL_SECONDS = 2
_ENDINGS = {
    "FAILED": "failed.",
    "CANCELLED": "was cancelled.",
    "OUT_OF_MEMORY": "ran out of memory. Ask for more, as in --sbatch-args='--mem=16G'.",
    "TIMEOUT": "reached its time limit. Ask for more, as in --sbatch-args='--time=240'.",
    "DEADLINE": "missed its deadline.",
    "PREEMPTED": "was preempted.",
    "NODE_FAIL": "lost its host.",
    "BOOT_FAIL": "lost its host.",
}


class JobFailed(Exception):
    """A job's program raised an error. The message is the job's log."""


class Queue:
    """The jobs that work in `folder`. They carry a mark made from its path, so a later run can find them."""

    def __init__(self, folder: Path, sbatch_args: str) -> None:
        self._logs = folder / "batch"
        self._mark = f"nipype_confound-{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]}"
        try:
            self._arguments = shlex.split(sbatch_args)
        except ValueError as error:
            raise InputError(f"--sbatch-args: {error}.") from None
        self._labels: dict[int, str] = {}
        self.unfinished: set[int] = set()

    def submit(self, node: Job, command: Sequence[str], after: Sequence[int] = ()) -> int:
        """Queue a node's command with its needs, which the user's own arguments override."""
        options = [f"--job-name={node.label}", *node.plugin_args["sbatch_args"].split(), *self._arguments]
        options += [f"--comment={self._mark}", f"--output={self._logs}/%j.log"]
        if after:
            options += [f"--dependency=afterok:{':'.join(map(str, after))}", "--kill-on-invalid-dep=yes"]
        answer = _call("sbatch", "--parsable", *options, f"--wrap=exec {shlex.join(command)}")
        job = int(answer.split()[-1].split(";")[0])
        self._labels[job] = node.label
        self.unfinished.add(job)
        return job

    def refresh(self) -> None:
        """Update `unfinished` with one question to Slurm, and raise if a job has ended badly."""
        states = {job: state for job, state in self._states().items() if job in self.unfinished}
        self.unfinished = {job for job, state in states.items() if state != "COMPLETED"}
        if failed := [job for job, state in states.items() if state in _ENDINGS]:
            # Slurm cancels the jobs that waited for the one at fault, and those were submitted after it.
            first = min(failed)
            raise self._failure(first, states[first])

    def empty(self) -> None:
        """Cancel the folder's jobs, also any that a killed run left, and wait until they have stopped."""
        while live := [job for job, state in self._states().items() if state not in ("COMPLETED", *_ENDINGS)]:
            _call("scancel", "--quiet", *map(str, live), tries=3)
            time.sleep(POLL_SECONDS)

    def _states(self) -> dict[int, str]:
        listed = _call(
            "squeue",
            "--all",
            "--noheader",
            "--states=all",
            f"--user={os.getuid()}",
            "--format=%i %T %k",
            tries=5,
        )
        rows = [line.split() for line in listed.splitlines() if line.endswith(self._mark)]
        return {int(job): state for job, state, _ in rows}

    def _failure(self, job: int, state: str) -> Exception:
        log = self._logs / f"{job}.log"
        text = log.read_text(errors="replace") if log.exists() else ""
        if state == "FAILED" and "Traceback" in text:
            return JobFailed(f"job {job}\n{text}")
        where = f" Its log is {log}." if text else ""
        return RunError(f"Slurm job {job} ({self._labels[job]}) {_ENDINGS[state]}{where}")


def _call(*command: str, tries: int = 1) -> str:
    """Run one of Slurm's commands. A busy controller times out now and then, so questions are repeated."""
    for attempt in range(tries):
        time.sleep(attempt * POLL_SECONDS)
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
        if done.returncode == 0:
            return done.stdout
    raise RunError(f"{command[0]} failed: {' '.join(done.stderr.split()).rstrip('.')}.")
