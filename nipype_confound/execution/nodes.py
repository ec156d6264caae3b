"""Nodes that notice a damaged cache, ask for their resources and report their failures as data.

Tables are compared by content, and an image by its path, size and modification time, with its companions'. A
user's estimator counts as changed with its parameters, its code or its packages' versions. Each file that a
step makes has a checksum, and the step runs again if that fails. Another version of this package, or another
path of the work folder, runs everything again.
"""

import errno
import hashlib
import json
import math
import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import format_exception, format_exception_only
from typing import Any, Literal

from isal.isal_zlib import crc32
from nipype import Node, Workflow
from nipype.interfaces.utility import IdentityInterface, Merge
from nipype.pipeline.engine.nodes import NodeExecutionError

from nipype_confound.errors import InputError, RunError
from nipype_confound.execution.nipype_private import HookedNode, all_nodes
from nipype_confound.execution.resources import Request, split_sbatch_args
from nipype_confound.options.table import ResourceOptions

DISK_LAG = 60
"""Seconds that a shared disk may take to show what another host wrote."""
_HEADROOM_GB = 0.5  # a scheduler kills a job that exceeds its request, and the sizes are estimates
Connection = tuple[Any, Any, list[tuple[Any, str]]]

TEMPORARY_PREFIX = "nipype_confound-temporary-"
"""Of the name of a work folder that does not outlast its run."""
_RESUME = "Earlier results are untouched, and the same command resumes the work."
_DISK_FULL = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))

_RECORD = "_files.json"


class Job(HookedNode):
    """A Nipype node that states what it needs, and runs again if a cached file is missing or damaged.

    Parameters
    ----------
    interface : nipype.interfaces.base.Interface
        What the node runs.
    name : str
        The node's name.
    threads : int, default=1
        The cores that it may use.
    mem_gb : float, default=0.5
        Its estimated memory in GiB.
    """

    def __init__(self, interface: Any, name: str, *, threads: int = 1, mem_gb: float = 0.5) -> None:
        super().__init__(interface, name=name, n_procs=threads, mem_gb=mem_gb)  # n_procs sets num_threads
        self.ask_for()

    def ask_for(self, most_gb: float = math.inf, sbatch_args: Sequence[str] = ()) -> None:
        """Set the node's `request` to Slurm, since Nipype's plugins send neither ``n_procs`` nor ``mem_gb``.

        Parameters
        ----------
        most_gb : float, default=inf
            A limit on the memory, in GiB.
        sbatch_args : sequence of str, default=()
            The user's arguments. A request for CPUs or memory among them replaces the node's own.
        """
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
        """Run the node as Nipype does. If it fails, the error's ``failure`` is the step's own `Failure`.

        Parameters
        ----------
        updatehash : bool, default=False
            As for `nipype.Node.run`.

        Returns
        -------
        nipype.interfaces.base.InterfaceResult
            The interface's result.
        """
        try:
            return super().run(updatehash=updatehash)
        except NodeExecutionError as error:
            error.failure = getattr(self.result.runtime, "failure", None)
            raise

    def is_cached(self, rm_outdated: bool = False) -> tuple[bool, bool]:
        """Look for an intact, current result, and drop any other.

        A cluster plugin would take an outdated result for that of a job that it lost.

        Parameters
        ----------
        rm_outdated : bool, default=False
            As for `nipype.Node.is_cached`.

        Returns
        -------
        tuple of bool
            Whether the result is cached, and whether it is up to date. The two are always equal.
        """
        if super().is_cached(rm_outdated=rm_outdated) == (True, True) and _is_intact(Path(self.output_dir())):
            return True, True
        self.result_file.unlink(missing_ok=True)
        return False, False

    def digest(self, nipypes_digest: str, inputs: Any) -> str:
        """Add the input files' paths and the node's own to Nipype's hash.

        Nipype knows a file only by its size and time, which all the images in an archive can share. The
        cached outputs are absolute paths, so a moved node must run again.

        Parameters
        ----------
        nipypes_digest : str
            Nipype's hash of the inputs.
        inputs : list
            The inputs as Nipype hashed them.

        Returns
        -------
        str
            32 hexadecimal digits.
        """
        return hashlib.sha256(repr((nipypes_digest, inputs, self.output_dir())).encode()).hexdigest()[:32]

    def after_work(self) -> None:
        """Record the size and checksum of each file that the node wrote."""
        _record_files(Path(self.output_dir()))


class Writer(Job):
    """A `Job` that writes to a ``subfolder`` of its own for each value of any upstream ``iterables``."""

    def before_inputs(self) -> None:
        """Name the subfolder after the node's iteration."""
        self.inputs.subfolder = "/".join(map(_folder_name, self.parameterization or ()))


def _folder_name(parameter: str) -> str:
    """Shorten Nipype's name for an iteration, such as ``_fwhm_4``. A long path keeps both its ends."""
    name = parameter.lstrip("_")
    if len(name) <= 80:
        return name
    return f"{name[:24]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}_{name[-40:]}"


def apply_resources(workflow: Workflow, resources: ResourceOptions) -> None:
    """Give the user's ``memory_gb`` and ``sbatch_args`` to our nodes, where any plugin can read them.

    Parameters
    ----------
    workflow : nipype.Workflow
        The workflow, with any that are nested in it.
    resources : ResourceOptions
        The user's options for running.
    """
    for node in all_nodes(workflow):
        if isinstance(node, Job):
            node.ask_for(resources.memory_gb or math.inf, split_sbatch_args(resources.sbatch_args))


def wait_for_files(folder: Path) -> None:
    """Wait until a finished node's files show, which on a shared disk can take a while.

    Parameters
    ----------
    folder : Path
        The node's folder.

    Raises
    ------
    RunError
        If they are still missing after `DISK_LAG` seconds.
    """
    deadline = time.monotonic() + DISK_LAG
    while not _is_complete(folder):
        if time.monotonic() > deadline:
            raise RunError(
                f"A job ended without leaving its files in {folder}. Do all hosts share that disk?"
            )
        time.sleep(1)


def boundary(name: str, *fields: str) -> Node:
    """Make a workflow's ``inputnode`` or ``outputnode``.

    Parameters
    ----------
    name : str
        The node's name.
    *fields : str
        The fields that it passes through, none of them mandatory.

    Returns
    -------
    nipype.Node
        An identity node.
    """
    return Node(IdentityInterface(fields=list(fields), mandatory_inputs=False), name=name)


def fan_out(
    make: Callable[[int], Job], n_parts: int, output: str, name: str
) -> tuple[list[Job], Node, list[Connection]]:
    """Divide a step into separate nodes, and gather their outputs in a list.

    A MapNode would do under most plugins, but SLURMGraph runs all of its parts in one job.

    Parameters
    ----------
    make : callable
        From a part's number to its `Job`.
    n_parts : int
        The number of parts.
    output : str
        The output to gather.
    name : str
        The name of the gathering node.

    Returns
    -------
    parts : list of Job
        The parts.
    merge : nipype.Node
        The node whose ``out`` is the list.
    connections : list
        For `nipype.Workflow.connect`.
    """
    parts = [make(part) for part in range(n_parts)]
    return parts, *merge_node(parts, output, name)


def merge_node(sources: Sequence[Any], output: str, name: str) -> tuple[Node, list[Connection]]:
    """Make a node that gathers one output of several nodes or workflows in a list.

    Parameters
    ----------
    sources : sequence of nipype.Node or nipype.Workflow
        In the order of the list.
    output : str
        The output to gather.
    name : str
        The new node's name.

    Returns
    -------
    merge : nipype.Node
        The node whose ``out`` is the list.
    connections : list
        For `nipype.Workflow.connect`.
    """
    merge = Job(Merge(len(sources)), name, mem_gb=0.3)
    merge.run_without_submitting = True
    return merge, [(source, merge, [(output, f"in{i}")]) for i, source in enumerate(sources, start=1)]


def same(*fields: str, out_of: str = "", into: str = "") -> list[tuple[Any, str]]:
    """Pair fields of the same name, for `nipype.Workflow.connect`.

    Parameters
    ----------
    *fields : str
        The fields to connect.
    out_of, into : str, optional
        The node that holds them, where the source or the destination is a workflow.

    Returns
    -------
    list of tuple
        The source and destination of each field.
    """
    return [(f"{out_of}.{field}".lstrip("."), f"{into}.{field}".lstrip(".")) for field in fields]


@dataclass(frozen=True)
class Failure:
    """An exception as plain data, which can pass between processes and hosts.

    Attributes
    ----------
    kind : {"interrupted", "input", "run", "disk", "memory", "unforeseen"}
        What went wrong. ``"input"`` and ``"run"`` stand for `InputError` and `RunError`.
    message : str
        The exception's message. For an error that is not one of ours, it starts with the type.
    traceback : str
        The full traceback, for a crash file.
    """

    kind: Literal["interrupted", "input", "run", "disk", "memory", "unforeseen"]
    message: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Classify an exception.

        Parameters
        ----------
        error : BaseException
            Any exception. One that has a ``failure`` attribute only passes on a node's.

        Returns
        -------
        Failure
            What went wrong in the first place.
        """
        if isinstance(carried := getattr(error, "failure", None), Failure):
            return carried
        traceback, chain = "".join(format_exception(error)), list(_chain(error))
        if any(isinstance(each, KeyboardInterrupt) for each in chain):
            return cls("interrupted", "", traceback)
        if isinstance(error, InputError | RunError):
            return cls("input" if isinstance(error, InputError) else "run", str(error), traceback)
        message = "".join(format_exception_only(error)).strip()
        if any(words in str(each) for each in chain for words in _DISK_FULL):  # HDF5 may set no errno
            return cls("disk", message, traceback)
        is_memory = any(isinstance(each, MemoryError) for each in chain)
        return cls("memory" if is_memory else "unforeseen", message, traceback)

    def to_error(self, work_dir: Path) -> BaseException:
        """Make the exception that the user sees.

        Parameters
        ----------
        work_dir : Path
            The run's work folder, which some messages name.

        Returns
        -------
        KeyboardInterrupt, InputError or RunError
            A `RunError` says how to resume.
        """
        if self.kind == "interrupted":
            return KeyboardInterrupt()
        if self.kind == "input":
            return InputError(self.message)
        causes = {
            "run": self.message,
            "disk": f"The disk that holds {work_dir} is full. Make room, or pass another --work-dir.",
            "memory": "A step ran out of memory. Lower --nprocs or --memory-gb.",
            "unforeseen": f"A step failed: {self.message}\n",
        }
        cause = causes[self.kind]
        if work_dir.name.startswith(TEMPORARY_PREFIX):
            return RunError(f"{cause.rstrip()}\nPass --work-dir to keep the details, and to resume the work.")
        if self.kind == "unforeseen":
            cause += f"The details are in {work_dir}."
        return RunError(f"{cause} {_RESUME}")


@contextmanager
def recording_failure(runtime: Any) -> Iterator[None]:
    """Keep a block's exception as ``runtime.failure``, and let it go on.

    Parameters
    ----------
    runtime : nipype.interfaces.base.Bunch
        An interface's record of its run. Nipype saves it with the node's result, even after an error.
    """
    try:
        yield
    except BaseException as error:  # a node swallows even Ctrl-C
        runtime.failure = Failure.of(error)
        raise


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and each that was being handled when it was raised."""
    while error is not None:
        yield error
        error = error.__context__


def _record_files(folder: Path) -> None:
    """Save each file's size and checksum. Nipype's own records start with an underscore, and are left out."""
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    record = {name: [path.stat().st_size, _checksum(path)] for name, path in files.items() if name[0] != "_"}
    (folder / _RECORD).write_text(json.dumps(record))


def _is_complete(folder: Path) -> bool:
    """Whether a node finished here, and its files have their sizes. This reads none of them."""
    return _every_file(folder, lambda path, size, checksum: path.stat().st_size == size)


def _is_intact(folder: Path) -> bool:
    """Whether the files also have their content. Damage on a disk changes no date, so each is read."""
    return _is_complete(folder) and _every_file(
        folder, lambda path, size, checksum: _checksum(path) == checksum
    )


def _every_file(folder: Path, is_right: Callable[[Path, int, int], bool]) -> bool:
    try:
        record = json.loads((folder / _RECORD).read_text())
        return all(is_right(folder / name, size, checksum) for name, (size, checksum) in record.items())
    except (OSError, ValueError):
        return False


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**18):  # small enough to stay in the processor's cache
            checksum = crc32(block, checksum)
    return checksum
