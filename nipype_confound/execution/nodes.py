"""Nodes that notice a damaged cache and tell a scheduler what they need."""

import hashlib
import math
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nipype import Node, Workflow
from nipype.interfaces.utility import IdentityInterface, Merge
from nipype.pipeline.engine.nodes import NodeExecutionError

from nipype_confound.errors import RunError
from nipype_confound.execution.checksums import is_complete, is_intact, record_files
from nipype_confound.execution.nipype_private import HookedNode, all_nodes
from nipype_confound.execution.sbatch import Request, parsed
from nipype_confound.options.analysis import ResourceOptions

DISK_LAG = 60
"""Seconds that a shared disk may take to show what another host wrote."""
_HEADROOM_GB = 0.5  # a scheduler kills a job that exceeds its request, and the sizes are estimates
Connection = tuple[Any, Any, list[tuple[Any, str]]]


class Job(HookedNode):
    """A node that runs again if one of its cached files is missing or damaged."""

    def __init__(self, interface: Any, name: str, *, threads: int = 1, mem_gb: float = 0.5) -> None:
        super().__init__(interface, name=name, n_procs=threads, mem_gb=mem_gb)  # n_procs sets num_threads
        self.ask_for()

    def ask_for(self, most_gb: float = math.inf, sbatch_args: Sequence[str] = ()) -> None:
        """Set the `request` to Slurm. Nipype's own plugins send neither ``n_procs`` nor ``mem_gb``."""
        self.set_memory(min(self.mem_gb, most_gb))
        megabytes = math.ceil(min(self.mem_gb + _HEADROOM_GB, most_gb) * 1024)
        self.request = Request(self.n_procs, megabytes, tuple(sbatch_args))
        # Nipype's SLURMGraph joins this to the plugin's own arguments with no space.
        self.plugin_args = {"sbatch_args": " " + shlex.join(self.request.arguments([]))}

    @property
    def label(self) -> str:
        """A short name for people, such as ``weighted.permute_0``."""
        return ".".join(self.fullname.replace("_wf", "").split(".")[-2:])

    def run(self, updatehash: bool = False) -> Any:
        """Run the node as Nipype does. If it fails, the error carries the step's own `Failure`."""
        try:
            return super().run(updatehash=updatehash)
        except NodeExecutionError as error:
            error.failure = getattr(self.result.runtime, "failure", None)
            raise

    def is_cached(self, rm_outdated: bool = False) -> tuple[bool, bool]:
        """Also drop an outdated result, which a cluster plugin would take for that of a job that it lost."""
        if super().is_cached(rm_outdated=rm_outdated) == (True, True) and is_intact(Path(self.output_dir())):
            return True, True
        self.result_file.unlink(missing_ok=True)
        return False, False

    def digest(self, nipypes_digest: str, inputs: Any) -> str:
        """Nipype knows a file only by its size and time, which all the images in an archive can share.

        Add the files' paths, and the node's own, since its cached outputs are absolute paths.
        """
        return hashlib.sha256(repr((nipypes_digest, inputs, self.output_dir())).encode()).hexdigest()[:32]

    def after_work(self) -> None:
        record_files(Path(self.output_dir()))


class Writer(Job):
    """A node that writes to a ``subfolder`` of its own for each value of any upstream ``iterables``."""

    def before_inputs(self) -> None:
        self.inputs.subfolder = "/".join(map(_folder_name, self.parameterization or ()))


def _folder_name(parameter: str) -> str:
    """Nipype's name for an iteration, such as ``_fwhm_4``. One that holds a long path keeps both its ends."""
    name = parameter.lstrip("_")
    if len(name) <= 80:
        return name
    return f"{name[:24]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}_{name[-40:]}"


def hold_to(workflow: Workflow, resources: ResourceOptions) -> None:
    """Give the user's ``memory_gb`` and ``sbatch_args`` to our nodes, for another's plugin to read there."""
    for node in all_nodes(workflow):
        if isinstance(node, Job):
            node.ask_for(resources.memory_gb or math.inf, parsed(resources.sbatch_args))


def expect_whole(folder: Path) -> None:
    """A scheduler's word is not enough: a job that has ended must have left its files."""
    deadline = time.monotonic() + DISK_LAG
    while not is_complete(folder):
        if time.monotonic() > deadline:
            raise RunError(
                f"A job ended without leaving its files in {folder}. Do all hosts share that disk?"
            )
        time.sleep(1)


def boundary(name: str, *fields: str) -> Node:
    """A workflow's ``inputnode`` or ``outputnode``."""
    return Node(IdentityInterface(fields=list(fields), mandatory_inputs=False), name=name)


def fan_out(
    make: Callable[[int], Job], n_parts: int, output: str, name: str
) -> tuple[list[Job], Node, list[Connection]]:
    """Make the parts of a step as separate nodes, and one that lists their `output` as ``out``.

    A MapNode would do under most plugins, but SLURMGraph runs all of its parts in one job.
    """
    parts = [make(part) for part in range(n_parts)]
    return parts, *merged(parts, output, name)


def merged(sources: Sequence[Any], output: str, name: str) -> tuple[Node, list[Connection]]:
    """A node that lists the `output` of several nodes or workflows as ``out``, and its connections."""
    merge = Job(Merge(len(sources)), name, mem_gb=0.3)
    merge.run_without_submitting = True
    return merge, [(source, merge, [(output, f"in{i}")]) for i, source in enumerate(sources, start=1)]


def same(*fields: str, out_of: str = "", into: str = "") -> list[tuple[Any, str]]:
    """Connections between fields of the same name, on the given nodes of sub-workflows."""
    return [(f"{out_of}.{field}".lstrip("."), f"{into}.{field}".lstrip(".")) for field in fields]
