"""Nodes that notice a damaged cache and tell a scheduler what they need."""

import hashlib
import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nipype import Node
from nipype.interfaces.utility import IdentityInterface, Merge

from nipype_confound.errors import RunError

DISK_LAG = 60
"""Seconds that a shared disk may take to show what another host wrote."""
_MANIFEST = "_sizes.json"
_HEADROOM_GB = 0.5  # a scheduler kills a job that exceeds its request, and the sizes are estimates
Connection = tuple[Any, Any, list[tuple[Any, str]]]


class Job(Node):
    """A node that runs again if one of its cached files is missing or cut short."""

    def __init__(self, interface: Any, name: str, *, threads: int = 1, mem_gb: float = 0.5) -> None:
        super().__init__(interface, name=name, n_procs=threads, mem_gb=mem_gb)  # n_procs sets num_threads
        # Slurm's plugins ignore n_procs and mem_gb, and SLURMGraph joins this on with no space.
        megabytes = math.ceil((mem_gb + _HEADROOM_GB) * 1024)
        self.plugin_args = {"sbatch_args": f" --cpus-per-task={threads} --mem={megabytes}M"}

    @property
    def label(self) -> str:
        """A short name for people, such as ``weighted.permute_0``."""
        return ".".join(self.fullname.replace("_wf", "").split(".")[-2:])

    def is_cached(self, rm_outdated: bool = False) -> tuple[bool, bool]:
        """Also drop an outdated result, which a cluster plugin would take for that of a job that it lost."""
        folder = Path(self.output_dir())
        if super().is_cached(rm_outdated=rm_outdated) == (True, True) and is_whole(folder):
            return True, True
        (folder / f"result_{self.name}.pklz").unlink(missing_ok=True)
        return False, False

    def _get_hashval(self) -> tuple[Any, str]:
        """Nipype knows a file only by its size and time, which all the images in an archive can share.

        Add the files' paths, and the node's own, since its cached outputs are absolute paths.
        """
        is_new = self._hashvalue is None  # type: ignore[has-type]
        inputs, digest = super()._get_hashval()
        if is_new:
            text = repr((digest, inputs, self.output_dir()))
            self._hashvalue = hashlib.sha256(text.encode()).hexdigest()[:32]
        return inputs, self._hashvalue

    def _run_interface(self, execute: bool = True, updatehash: bool = False) -> Any:
        result = super()._run_interface(execute=execute, updatehash=updatehash)
        if execute:
            folder = Path(self.output_dir())
            files = [path for path in folder.rglob("*") if path.is_file()]
            names = {str(path.relative_to(folder)): path.stat().st_size for path in files}
            # Nipype's own records start with an underscore, and their content is never read back.
            sizes = {name: size for name, size in names.items() if not name.startswith("_")}
            (folder / _MANIFEST).write_text(json.dumps(sizes))
        return result


class Writer(Job):
    """A node that writes to a ``subfolder`` of its own for each value of any upstream ``iterables``."""

    def _get_inputs(self) -> None:
        self.inputs.subfolder = "/".join(map(_folder_name, self.parameterization or ()))
        super()._get_inputs()


def _folder_name(parameter: str) -> str:
    """Nipype's name for an iteration, such as ``_fwhm_4``. One that holds a long path keeps both its ends."""
    name = parameter.lstrip("_")
    if len(name) <= 80:
        return name
    return f"{name[:24]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}_{name[-40:]}"


def is_whole(folder: Path) -> bool:
    """Whether a `Job` finished in this folder, and its files still have the sizes that they had then."""
    try:
        sizes = json.loads((folder / _MANIFEST).read_text())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def expect_whole(folder: Path) -> None:
    """A scheduler's word is not enough: a job that has ended must have left its files."""
    deadline = time.monotonic() + DISK_LAG
    while not is_whole(folder):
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
