"""Slurm's commands, and what their answers mean."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nipype_confound.errors import RunError

FAULTS = {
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


class Unreachable(RunError):
    """Slurm did not answer. It may have done what was asked all the same."""


class QueueFull(RunError):
    """Slurm takes no more of this user's jobs for now."""


@dataclass(frozen=True)
class Listed:
    """A job, as ``squeue`` shows it."""

    number: int
    cluster: str | None
    state: str
    partitions: str
    reason: str
    script: Path

    @property
    def is_over(self) -> bool:
        return self.state == "COMPLETED" or self.state in FAULTS

    @property
    def cure(self) -> str | None:
        """What to do if the job can never start. Of several partitions, the reason may concern only one."""
        if self.state != "PENDING" or "," in self.partitions:
            return None
        return next((cure for name, cure in _NEVER_STARTS.items() if re.fullmatch(name, self.reason)), None)


def submit(script: Path, arguments: Sequence[str]) -> tuple[int, str | None]:
    """Return the job's number, and its cluster if that was chosen. A site's wrapper may print more."""
    answer = _call("sbatch", "--parsable", *arguments, str(script))
    found = re.findall(r"^(\d+)(?:;(\S+))?\s*$", answer, re.MULTILINE)
    if not found:
        raise RunError(f"sbatch gave no job number, but said: {' '.join(answer.split()) or 'nothing'}.")
    return int(found[-1][0]), found[-1][1] or None


def jobs_in(folder: Path, clusters: str | None) -> list[Listed]:
    """The user's jobs whose scripts are in `folder`. Slurm forgets a job some minutes after its end."""
    options = ["--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%P|%r|%o"]
    jobs, cluster = [], None
    for line in _call("squeue", *_on(clusters), *options).splitlines():
        if line.startswith("CLUSTER: "):
            cluster = line.split()[1]
        elif row := re.fullmatch(rf"(\d+)\|(\w+)\|(.*?)\|(.*)\|({re.escape(str(folder))}/[^/]+?)\s*", line):
            jobs.append(Listed(int(row[1]), cluster, row[2], row[3], row[4], Path(row[5])))
    return jobs


def recorded_state(number: int, cluster: str | None) -> str | None:
    """The state of a job that ``squeue`` has forgotten, where the site keeps accounts."""
    options = ["--allocations", "--noheader", "--parsable2", "--format=State", f"--jobs={number}"]
    try:
        return next(iter(_call("sacct", *_on(cluster), *options).split()), None)
    except RunError:
        return None


def cancel(numbers: Iterable[int], cluster: str | None) -> None:
    _call("scancel", *_on(cluster), "--quiet", *map(str, numbers))


def _on(clusters: str | None) -> list[str]:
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
        raise Unreachable(f"{command[0]} gave no answer in {_ANSWER_SECONDS} s.") from None
    except OSError as error:
        raise RunError(f"{command[0]} could not be started: {error.strerror}.") from None
    if done.returncode == 0:
        return done.stdout
    said = " ".join(done.stderr.split()).rstrip(".")
    kind = QueueFull if _FULL.search(said) else Unreachable if _UNREACHABLE.search(said) else RunError
    raise kind(f"{command[0]} failed: {said}.")
