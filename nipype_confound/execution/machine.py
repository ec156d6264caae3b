"""The cores and memory that this process may use: the machine's, or less in a container or a Slurm job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import joblib
import psutil

_PROCESS = Path("/proc/self")


def cores_here() -> int:
    cores = joblib.cpu_count()
    return min(cores, _variable("SLURM_CPUS_ON_NODE") or cores)


def memory_here() -> int:
    """In bytes."""
    megabytes = [
        _variable("SLURM_MEM_PER_NODE"),
        _variable("SLURM_MEM_PER_CPU") * (_variable("SLURM_CPUS_ON_NODE") or cores_here()),
        _variable("SLURM_MEM_PER_GPU") * _variable("SLURM_GPUS_ON_NODE"),
    ]
    limits = [psutil.virtual_memory().total, *(2**20 * count for count in megabytes)]
    for group in _control_groups():
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _limits(group / name)
    return min(limit for limit in limits if limit > 0)


def _control_groups() -> Iterator[Path]:
    """The folders of this process's cgroups, of version 1 or 2, and of those that enclose and limit them."""
    groups = [line.split(":", 2) for line in _lines(_PROCESS / "cgroup")]
    paths = {name: Path(path) for _, names, path in groups for name in names.split(",")}
    for line in _lines(_PROCESS / "mountinfo"):
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        is_first_version = kind == "cgroup" and "memory" in options.split(",")
        if (kind == "cgroup2" or is_first_version) and (
            path := paths.get("memory" if is_first_version else "")
        ):
            # A container may see only a branch of the hierarchy.
            below = path.relative_to(root) if path.is_relative_to(root) else Path()
            yield from (mount / level for level in (below, *below.parents))


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape").splitlines()
    return []


def _limits(path: Path) -> list[int]:
    """Read a cgroup's limit. None is written as ``max``, and gives an empty list."""
    return [int(line) for line in _lines(path) if line.isdigit()]


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0
