"""What a job asks of ``sbatch``, such that whatever the user asks for comes first."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from nipype_confound.errors import InputError

# sbatch takes any unambiguous start of a long option, and refuses two forms of a request together.
_MEMORY = re.compile(r"--mem($|=|-p)")
_MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")
_CPUS = re.compile(r"-c|--cpus-per-")
_NOT_ONE_JOB = re.compile(r"(-a|--ar|-W$|--wait$|--wr|--tes|-Q$|--qu)")


@dataclass(frozen=True)
class Request:
    threads: int
    megabytes: int
    further: tuple[str, ...] = ()
    """The user's arguments for our nodes alone."""

    def arguments(self, users: Sequence[str]) -> list[str]:
        """Ask for the CPUs and the memory, unless the `users` arguments or the environment already do."""
        given, asked = [*users, *self.further], []
        if not (any(map(_CPUS.match, given)) or os.environ.get("SBATCH_CPUS_PER_GPU")):
            asked.append(f"--cpus-per-task={self.threads}")
        if not (any(map(_MEMORY.match, given)) or any(map(os.environ.get, _MEMORY_VARIABLES))):
            asked.append(f"--mem={self.megabytes}M")
        return [*asked, *self.further]


def parsed(sbatch_args: str | None) -> list[str]:
    """Split ``--sbatch-args`` as a shell would, and refuse what would not queue one job and name it."""
    try:
        arguments = shlex.split(sbatch_args or "")
    except ValueError as error:
        raise InputError(f"--sbatch-args: {error}.") from None
    for argument in filter(_NOT_ONE_JOB.match, arguments):
        raise InputError(f"--sbatch-args: leave out {argument}. Each step must be queued as one plain job.")
    return arguments


def clusters_in(arguments: Sequence[str]) -> str | None:
    """The clusters that ``sbatch`` would choose among, where the user has named any."""
    clusters = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
    for argument, following in zip(arguments, [*arguments[1:], None], strict=False):
        if named := re.fullmatch(r"(?:-M|--clusters?(?:=|$))(.*)", argument):
            clusters = named[1] or following
    return clusters
