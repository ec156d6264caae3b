"""The cores and memory that this process may use: the machine's, or less in a container or a Slurm job."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_PROCESS = Path("/proc/self")


def cores_here() -> int:
    cores = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    cores.append(_variable("SLURM_CPUS_ON_NODE"))
    for group in _control_groups("cpu"):
        quota = _numbers(group / "cpu.max") or _numbers(
            group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        )
        if quota:
            cores.append(math.ceil(quota[0] / quota[1]))
    return min(count for count in cores if count > 0)


def memory_here() -> int:
    """In bytes."""
    megabytes = [
        _variable("SLURM_MEM_PER_NODE"),
        _variable("SLURM_MEM_PER_CPU") * (_variable("SLURM_CPUS_ON_NODE") or cores_here()),
        _variable("SLURM_MEM_PER_GPU") * _variable("SLURM_GPUS_ON_NODE"),
    ]
    limits = [psutil.virtual_memory().total, *(2**20 * count for count in megabytes)]
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return min(limit for limit in limits if limit > 0)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups, of version 1 or 2, and of those that enclose and limit them."""
    groups = [line.split(":", 2) for line in _lines(_PROCESS / "cgroup")]
    paths = {name: Path(path) for _, names, path in groups for name in names.split(",")}
    for line in _lines(_PROCESS / "mountinfo"):
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        is_first_version = kind == "cgroup" and controller in options.split(",")
        if (kind == "cgroup2" or is_first_version) and (path := paths.get(controller * is_first_version)):
            # A container may see only a branch of the hierarchy.
            below = path.relative_to(root) if path.is_relative_to(root) else Path()
            yield from (mount / level for level in (below, *below.parents))


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="surrogateescape").splitlines()
    return []


def _numbers(*paths: Path) -> list[int]:
    """No limit is written as ``max`` or -1, and gives no numbers."""
    words = [word for path in paths for line in _lines(path) for word in line.split()]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0
