"""Running nodes as Slurm jobs, such that a lost job is an error and no job outlives the run.

A job leaves a file when it ends. Slurm is asked only to learn of the jobs that could not: those that were
killed, or that cannot start.

- A job asks for its CPUs, and for its estimated memory plus 0.5 GiB. ``--sbatch-args`` and ``SBATCH_``
  variables come first. ``--array``, ``--wait``, ``--wrap``, ``--test-only`` and ``--quiet`` are refused.
- A limit on submitted jobs, or a failing ``squeue``, is waited out for up to 30 minutes. A job that can never
  start stops the run, and so does one that neither ``squeue`` nor ``sacct`` shows for a minute.
- If the command is killed, its jobs go on until the next Slurm run cancels them.
"""

import json
import os
import pickle
import re
import secrets
import shlex
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nipype_confound.errors import RunError
from nipype_confound.execution.nodes import DISK_LAG, Failure, Job, wait_for_files
from nipype_confound.execution.resources import split_sbatch_args
from nipype_confound.execution.scheduler import NodeFailed, Scheduler, python_command, run_node

_FAULTS = {
    "FAILED": "failed.",
    "CANCELLED": "was cancelled.",
    "OUT_OF_MEMORY": "ran out of memory. Ask for more, as in --sbatch-args='--mem=16G'.",
    "TIMEOUT": "reached its time limit. Ask for more, as in --sbatch-args='--time=240'.",
    "DEADLINE": "missed its deadline.",
    "PREEMPTED": "was preempted.",
    "NODE_FAIL": "lost its host.",
    "BOOT_FAIL": "lost its host.",
}
_NEVER_STARTS = {
    "PartitionTimeLimit|.*MaxWallDurationPerJob.*": "Give a shorter --time in --sbatch-args.",
    "(QOS|Assoc)(Max.*Per(Job|Node)(Limit)?|Min.*)": "Ask for what your limits allow, with --sbatch-args.",
    "BadConstraints|(Account|QOS)NotAllowed|DependencyNeverSatisfied": "Correct --sbatch-args.",
}
_UNREACHABLE = re.compile(
    "timed out|unable to contact|connection (failure|refused|reset)|zero bytes|standby|try again"
    "|temporarily|not available at the moment",
    re.IGNORECASE,
)
_FULL = re.compile(r"(Max|Grp)Submit|queue full")
# These would hide jobs from squeue and scancel, or make sbatch do other than queue one job.
_UNWANTED = ("SQUEUE_", "SCANCEL_", "SACCT_", "SBATCH_ARRAY_INX=", "SBATCH_WAIT=")
_ANSWER_SECONDS = 300

_QUICKEST, _SLOWEST = 2, 60
"""Seconds between questions to Slurm, which by default remembers an ended job for 300."""
_PATIENCE = 1800
"""Seconds for which Slurm may fail, or refuse jobs while it has none of ours."""
_STOPPING = 120
"""Seconds that cancelled jobs get to stop."""
_USUAL_REASONS = ("Priority", "Resources", "Prolog", "WaitingForScheduling")


class _Unreachable(RunError):
    """Slurm did not answer. It may have done what was asked all the same."""


class _QueueFull(RunError):
    """Slurm takes no more of this user's jobs for now."""


@dataclass(frozen=True)
class _QueueEntry:
    """A job, as ``squeue`` shows it."""

    number: int
    cluster: str | None
    state: str
    partitions: str
    reason: str
    script: Path

    @property
    def is_over(self) -> bool:
        """Whether the job has ended, well or badly."""
        return self.state == "COMPLETED" or self.state in _FAULTS

    @property
    def remedy(self) -> str | None:
        """What to do if the job can never start. Of several partitions, the reason may concern only one."""
        if self.state != "PENDING" or "," in self.partitions:
            return None
        return next(
            (remedy for name, remedy in _NEVER_STARTS.items() if re.fullmatch(name, self.reason)), None
        )


def _submit(script: Path, arguments: Sequence[str]) -> tuple[int, str | None]:
    """Return the job's number, and its cluster if that was chosen. A site's wrapper may print more."""
    answer = _call("sbatch", "--parsable", *arguments, str(script))
    found = re.findall(r"^(\d+)(?:;(\S+))?\s*$", answer, re.MULTILINE)
    if not found:
        raise RunError(f"sbatch gave no job number, but said: {' '.join(answer.split()) or 'nothing'}.")
    return int(found[-1][0]), found[-1][1] or None


def _list_jobs(folder: Path, clusters: str | None) -> list[_QueueEntry]:
    """The user's jobs whose scripts are in `folder`. Slurm forgets a job some minutes after its end."""
    options = ["--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%P|%r|%o"]
    jobs, cluster = [], None
    for line in _call("squeue", *_cluster_options(clusters), *options).splitlines():
        if line.startswith("CLUSTER: "):
            cluster = line.split()[1]
        elif row := re.fullmatch(rf"(\d+)\|(\w+)\|(.*?)\|(.*)\|({re.escape(str(folder))}/[^/]+?)\s*", line):
            jobs.append(_QueueEntry(int(row[1]), cluster, row[2], row[3], row[4], Path(row[5])))
    return jobs


def _recorded_state(number: int, cluster: str | None) -> str | None:
    """The state of a job that ``squeue`` has forgotten, where the site keeps accounts."""
    options = ["--allocations", "--noheader", "--parsable2", "--format=State", f"--jobs={number}"]
    try:
        return next(iter(_call("sacct", *_cluster_options(cluster), *options).split()), None)
    except RunError:
        return None


def _cancel(numbers: Iterable[int], cluster: str | None) -> None:
    _call("scancel", *_cluster_options(cluster), "--quiet", *map(str, numbers))


def _cluster_options(clusters: str | None) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def _call(*command: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not f"{name}=".startswith(_UNWANTED)}
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise _Unreachable(f"{command[0]} gave no answer in {_ANSWER_SECONDS} s.") from None
    except OSError as error:
        raise RunError(f"{command[0]} could not be started: {error.strerror}.") from None
    if done.returncode == 0:
        return done.stdout
    said = " ".join(done.stderr.split()).rstrip(".")
    kind = _QueueFull if _FULL.search(said) else _Unreachable if _UNREACHABLE.search(said) else RunError
    raise kind(f"{command[0]} failed: {said}.")


class _BackOff:
    """When to ask again: each wait is half as long again as the last."""

    def __init__(self) -> None:
        self.wait: float = _QUICKEST
        self.due = self.began = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.due

    @property
    def age(self) -> float:
        return time.monotonic() - self.began

    def postpone(self) -> None:
        self.due = time.monotonic() + self.wait
        self.wait = min(1.5 * self.wait, _SLOWEST)


@dataclass
class _Submitted:
    number: int
    script: Path
    submitted: float
    gone_since: float | None = None
    """When Slurm first failed to list the job as waiting or running."""
    could_not_start: bool = False


class Slurm(Scheduler):
    """A Nipype plugin that submits each node as a Slurm job once its inputs are ready.

    Parameters
    ----------
    plugin_args : dict
        What `runner.execute` gives every plugin: ``n_procs``, ``memory_gb``, ``max_jobs``, ``sbatch_args``,
        the workflow's ``folder``, a ``status_callback``, and ``say``, which prints a line.
    """

    submits_ahead = False

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        self._batch: Path = plugin_args["folder"].resolve() / "batch"
        self._arguments = split_sbatch_args(plugin_args["sbatch_args"])
        self._cluster: str | None = None
        """Where the first job went, if there was a choice. Dependencies hold only within one cluster."""
        self._jobs: dict[Job, _Submitted] = {}
        self._ended: set[int] = set()
        self._said: set[str] = set()
        self._polling = _BackOff()
        self._outage: _BackOff | None = None
        self._refusals: _BackOff | None = None

    @contextmanager
    def session(self, nodes: list[Job]) -> Iterator[None]:
        """Open a block that cancels an earlier run's jobs at its start, and this run's at its end.

        Parameters
        ----------
        nodes : list of Job
            Those that may be started in the block.
        """
        self._batch.mkdir(parents=True, exist_ok=True)
        self._cancel_orphans()
        self._polling.postpone()
        try:
            yield
        finally:
            self._cancel_ours()

    def start(self, node: Job, after: Collection[Job]) -> bool:
        """Submit a node, unless the queue is full or Slurm has lately refused.

        Parameters
        ----------
        node : Job
            The node.
        after : collection of Job
            The nodes that it must follow, which are still under way.

        Returns
        -------
        bool
            Whether it was started.
        """
        is_full = len(self._jobs) >= self.plugin_args["max_jobs"]
        if (after and not self.submits_ahead) or is_full or (self._refusals and not self._refusals.is_due):
            return False
        script = self._write_script(node)
        try:
            number, cluster = _submit(script, self._options(node, script, after))
        except (_QueueFull, _Unreachable) as error:
            found = self._accepted_anyway(script) if isinstance(error, _Unreachable) else None
            if not found:
                script.with_suffix(".pickle").unlink()  # should the job turn up later, it can do nothing
                script.unlink()
                self._refused(error)
                return False
            number, cluster = found.number, found.cluster
        self._jobs[node], self._refusals = _Submitted(number, script, time.monotonic()), None
        if cluster and not self._cluster:
            self._cluster = cluster
            self._cluster_file.write_text(cluster)
        self._polling.wait = _QUICKEST
        self._polling.due = min(self._polling.due, time.monotonic() + _SLOWEST / 6)
        return True

    def finished(self) -> list[Job]:
        """Look for the files of ended jobs, and now and then ask Slurm about the others.

        Returns
        -------
        list of Job
            The nodes that have ended since the last call.
        """
        time.sleep(_QUICKEST / 4)
        # Slurm is asked first, so that a job which it calls ended has already left its word.
        listed = self._poll() if self._jobs and self._polling.is_due else None
        words = set(self._batch.glob("*.ended"))
        ended = [node for node, job in self._jobs.items() if job.script.with_suffix(".ended") in words]
        for node in ended:
            job = self._jobs.pop(node)
            self._ended.add(job.number)
            if failure := job.script.with_suffix(".ended").read_text():
                raise NodeFailed(node, Failure(**json.loads(failure)))
            wait_for_files(Path(node.output_dir()))
            self._refusals = None
        # In the order of submission, since Slurm cancels the jobs that waited for the one at fault.
        if listed is not None:
            for node, job in self._jobs.items():
                self._check(node, job, listed.get(job.number))
                if job.gone_since:
                    break
        return ended

    @property
    def _clusters(self) -> str | None:
        return self._cluster or named_clusters(self._arguments)

    @property
    def _cluster_file(self) -> Path:
        return self._batch.with_name("slurm_cluster")

    def _write_script(self, node: Job) -> Path:
        """Write a node's script. Its path marks the job as ours, which leaves the job's name to the user."""
        script = self._batch / f"{node.label}-{secrets.token_hex(4)}.sh"
        script.with_suffix(".pickle").write_bytes(pickle.dumps(node))
        command = python_command(run_job, str(script.with_suffix(".pickle")))
        script.write_text(f"#!/bin/sh\nexec {shlex.join(command)}\n")
        return script

    def _options(self, node: Job, script: Path, after: Collection[Job]) -> list[str]:
        """List a job's ``sbatch`` options. Of two values the later counts, so the user's follow ours."""
        options = [f"--job-name={node.label}", f"--output={script.with_suffix('.log')}"]
        node.ask_for(self.plugin_args["memory_gb"])
        options += [*node.request.arguments(self._arguments), *self._arguments]
        if self._cluster:
            options.append(f"--clusters={self._cluster}")
        if after:
            numbers = ":".join(str(self._jobs[earlier].number) for earlier in after)
            options += [f"--dependency=afterok:{numbers}", "--kill-on-invalid-dep=yes"]
        return options

    def _accepted_anyway(self, script: Path) -> _QueueEntry | None:
        """Find a job that a busy controller queued though it timed out, lest the job run twice."""
        time.sleep(_QUICKEST)
        return next((job for job in self._listing(self._clusters) if job.script == script), None)

    def _refused(self, error: RunError) -> None:
        self._refusals = self._refusals or _BackOff()
        if self._refusals.age > _PATIENCE and not self._jobs:
            raise RunError(f"{error} It has done so for {_PATIENCE // 60} minutes.")
        self._refusals.postpone()
        self._say(f"{error} Waiting, to submit again.")

    def _poll(self) -> dict[int, _QueueEntry] | None:
        """List our jobs by number, or return None while Slurm does not answer. The run goes on meanwhile."""
        try:
            listed = _list_jobs(self._batch, self._clusters)
        except RunError as error:
            self._outage = self._outage or _BackOff()
            if self._outage.age > _PATIENCE:
                raise
            self._say(f"{error} Waiting, to ask again.")
            return None
        finally:
            self._polling.postpone()
        self._outage = None
        return {job.number: job for job in listed}

    def _listing(self, clusters: str | None) -> list[_QueueEntry]:
        """Ask until Slurm answers."""
        tries = _BackOff()
        while True:
            try:
                return _list_jobs(self._batch, clusters)
            except _Unreachable as error:
                if tries.age > _PATIENCE:
                    raise
                self._say(f"{error} Waiting, to ask again.")
            time.sleep(tries.wait)
            tries.postpone()

    def _check(self, node: Job, job: _Submitted, listed: _QueueEntry | None) -> None:
        """Raise if a job that has left no file never will."""
        name, now = f"Slurm job {job.number} ({node.label})", time.monotonic()
        state = listed.state if listed else _recorded_state(job.number, self._cluster)
        if listed and state == "PENDING":
            if listed.remedy and job.could_not_start:
                raise RunError(f"{name} can never start: {listed.reason}. {listed.remedy}")
            is_news = listed.reason not in _USUAL_REASONS or now - job.submitted > _SLOWEST
            if is_news and not listed.remedy and listed.reason not in ("None", "Dependency"):
                self._say(f"Slurm keeps jobs waiting. Its reason: {listed.reason}.")
        job.could_not_start = bool(listed and listed.remedy)
        if state in _FAULTS and state != "FAILED":
            raise RunError(f"{name} {_FAULTS[state]}{_describe_log(job)}")
        if state not in (None, "COMPLETED", "FAILED"):
            job.gone_since = None
            return
        # Its word may be slow to show on a shared disk, and one reply without a job proves nothing.
        job.gone_since = job.gone_since or now
        if now - job.gone_since <= DISK_LAG:
            self._polling.due = min(self._polling.due, now + DISK_LAG / 2)
            return
        if state is None:
            raise RunError(f"{name} has left Slurm's queue without finishing.{_describe_log(job)}")
        if state == "FAILED" and _describe_log(job):
            raise RunError(f"{name} failed.{_describe_log(job)}")
        raise RunError(f"{name} ended, but left no files in {self._batch}. Do all hosts share that disk?")

    def _cancel_orphans(self) -> None:
        """Cancel a killed run's jobs, which would write in the same folders as this run's."""
        earlier = self._cluster_file.read_text() if self._cluster_file.exists() else self._clusters
        for clusters in {earlier, self._clusters}:
            if left := self._cancel_listed(self._listing(clusters), clusters):
                raise RunError(f"Slurm job {left[0]} of an earlier run in this work folder has not stopped.")

    def _cancel_ours(self) -> None:
        """Cancel this run's jobs: by number first, since an unlisted one may be running all the same."""
        numbers = [job.number for job in self._jobs.values()]
        try:
            if numbers:
                _cancel(reversed(numbers), self._cluster)
            self._cancel_listed(_list_jobs(self._batch, self._clusters), self._clusters)
        except RunError as error:
            if numbers:
                self._say(f"{error} These jobs may still be queued: {' '.join(map(str, numbers))}.")

    def _cancel_listed(self, listed: list[_QueueEntry], clusters: str | None) -> list[int]:
        """Cancel and wait, and return the jobs that would not stop."""
        tries = _BackOff()
        while live := [job for job in listed if not job.is_over and job.number not in self._ended]:
            if tries.age > _STOPPING:
                break
            with suppress(_Unreachable):
                for cluster in {job.cluster for job in live}:
                    _cancel([job.number for job in live if job.cluster == cluster], cluster)
            time.sleep(tries.wait)
            tries.postpone()
            with suppress(_Unreachable):
                listed = _list_jobs(self._batch, clusters)
        return [job.number for job in live]

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.plugin_args["say"](line)


class SlurmGraph(Slurm):
    """A `Slurm` plugin that submits nodes ahead of their inputs, as jobs that depend on one another."""

    submits_ahead = True


def _describe_log(job: _Submitted) -> str:
    """A sentence on the job's log, with its last line, where it has any."""
    log = job.script.with_suffix(".log")
    if not log.exists():
        return ""
    lines = log.read_text(errors="replace").strip().splitlines()
    return f" Its log, {log}, ends: {lines[-1].rstrip('.')}." if lines else " Its log is empty."


def run_job(node_file: str) -> None:
    """Run a pickled node inside a Slurm job, and exit with its status.

    It leaves an ``.ended`` file, which is empty or holds the `Failure` as JSON. That outlasts Slurm's own
    record.

    Parameters
    ----------
    node_file : str
        The path of the pickle.
    """
    path = Path(node_file)
    node = pickle.loads(path.read_bytes())
    failure = run_node(node)
    print(failure.traceback if failure else "", end="", file=sys.stderr)
    path.with_suffix(".partial").write_text(json.dumps(asdict(failure)) if failure else "")
    path.with_suffix(".partial").replace(path.with_suffix(".ended"))
    sys.exit(1 if failure else 0)


def named_clusters(arguments: Sequence[str]) -> str | None:
    """Find the clusters that ``sbatch`` would choose among.

    Parameters
    ----------
    arguments : sequence of str
        The user's ``sbatch`` arguments, which override the environment.

    Returns
    -------
    str or None
        The names with commas between, or None if the user has named none.
    """
    clusters = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
    for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
        if named := re.fullmatch(r"(?:-M|--clusters?(?:=|$))(.*)", argument):
            clusters = named[1] or following
    return clusters
