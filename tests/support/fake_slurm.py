"""Stand-ins for Slurm's commands and the clock, to try in a moment the faults that take a cluster hours."""

import itertools
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nipype_confound.execution import slurm


@dataclass
class FakeJob:
    options: dict
    script: Path
    due: float
    state: str = "PENDING"
    reason: str = "None"

    @property
    def is_live(self):
        return self.state in ("PENDING", "RUNNING")


@dataclass
class FakeSlurm:
    """A job runs in this process, `seconds` after it was submitted.

    `faults` maps a command to a function of the call's number. That returns None for the usual answer, or
    an exit status and the text to give.
    """

    seconds: float = 1
    cluster: str | None = None
    now: float = 1
    jobs: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)
    faults: dict = field(default_factory=dict)
    on_submit: object = None
    most_live: int = 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < 50_000, "the run hangs"
        for job in self.live():
            after = job.options.get("dependency", "").split(":")[1:]
            if self.now >= job.due and all(self.jobs[int(each)].state == "COMPLETED" for each in after):
                job.state = "FAILED"
                with suppress(FileNotFoundError):
                    try:
                        slurm.run_job(str(job.script.with_suffix(".pickle")))
                    except SystemExit as ending:
                        job.state = "FAILED" if ending.code else "COMPLETED"

    def live(self):
        return [job for job in self.jobs.values() if job.is_live]

    def times(self, name):
        return [time for called, time in self.calls if called == name]

    def run(self, command, env, **details):
        name, *arguments = command
        self.calls.append((name, self.now))
        self.arguments, self.environment = arguments, env
        fault = self.faults.get(name, lambda call: None)(len(self.times(name)))
        status, text = fault or (0, getattr(self, name)())
        return subprocess.CompletedProcess(command, status, *(("", text) if status else (text, "")))

    def sbatch(self):
        job = FakeJob(self._options(), Path(self.arguments[-1]), self.now + self.seconds)
        self.jobs[number := len(self.jobs) + 1] = job
        self.most_live = max(self.most_live, len(self.live()))
        if self.on_submit:
            self.on_submit(job)
        return f"{number};{self.cluster}\n" if self.cluster else f"{number}\n"

    def squeue(self):
        assert self._options()["user"] == str(os.getuid())
        rows = [f"{n}|{job.state}|main|{job.reason}|{job.script}" for n, job in self.jobs.items()]
        is_seen = self._reaches_the_jobs() and "SQUEUE_PARTITION" not in self.environment
        heading = [f"CLUSTER: {self.cluster}"] if self.cluster and is_seen else []
        return "\n".join([*heading, "JOBID|STATE|PARTITION|REASON|COMMAND", *(rows if is_seen else [])])

    def scancel(self):
        for number in itertools.filterfalse(lambda argument: argument.startswith("-"), self.arguments):
            if self._reaches_the_jobs() and self.jobs[int(number)].is_live:
                self.jobs[int(number)].state = "CANCELLED"
        return ""

    def sacct(self):
        return ""

    def _reaches_the_jobs(self):
        return self.cluster in self._options().get("clusters", "").split(",") or not self.cluster

    def _options(self):
        return dict(each[2:].partition("=")[::2] for each in self.arguments if each.startswith("--"))
