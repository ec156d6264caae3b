"""Nodes that notice a damaged cache and tell a scheduler what they need."""

import json
import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from nipype import Node
from nipype.interfaces.utility import IdentityInterface, Merge

_MANIFEST = "_sizes.json"
Connection = tuple[Any, Any, list[tuple[Any, str]]]


class Job(Node):
    """A node that runs again if one of its cached files is missing or cut short."""

    def __init__(self, interface: Any, name: str, *, threads: int = 1, mem_gb: float = 0.5) -> None:
        super().__init__(interface, name=name, n_procs=threads, mem_gb=mem_gb)  # n_procs sets num_threads
        # Slurm's plugins ignore n_procs and mem_gb, and SLURMGraph joins this on with no space.
        self.plugin_args = {"sbatch_args": f" --cpus-per-task={threads} --mem={math.ceil(mem_gb * 1024)}M"}

    def is_cached(self, rm_outdated: bool = False) -> tuple[bool, bool]:
        cached, current = super().is_cached(rm_outdated=rm_outdated)
        if cached and not is_whole(Path(self.output_dir())):
            if rm_outdated:
                shutil.rmtree(self.output_dir())
            return False, False
        return cached, current

    def _run_interface(self, execute: bool = True, updatehash: bool = False) -> Any:
        result = super()._run_interface(execute=execute, updatehash=updatehash)
        if execute:
            folder = Path(self.output_dir())
            files = [path for path in folder.rglob("*") if path.is_file()]
            names = {str(path.relative_to(folder)): path.stat().st_size for path in files}
            sizes = {name: size for name, size in names.items() if not name.startswith("_")}
            (folder / _MANIFEST).write_text(json.dumps(sizes))
        return result


def is_whole(folder: Path) -> bool:
    """Whether a `Job` finished in this folder, and its files still have the sizes that they had then."""
    try:
        sizes = json.loads((folder / _MANIFEST).read_text())
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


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
