"""How the cores and the memory are shared out into jobs, and the refusal of a run that would not fit."""

import multiprocessing
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from nipype_confound.errors import InputError
from nipype_confound.execution.machine import cores_here, memory_here
from nipype_confound.execution.needs import GIB, PROCESS_GB, Needs, Work
from nipype_confound.options.analysis import ResourceOptions

_MOST_EXTRA_GB = 0.5  # beyond this, a saved pass over the features gains little
_SMALL_TO_FORK, _SMALL_TO_SPAWN = 10**6, 10**7  # spawned workers import everything again
_LOCAL_PLUGINS = ("Linear", "MultiProc")


@dataclass(frozen=True)
class Budget:
    """The jobs that a step fans out into, and what each may use. Memory is in GiB."""

    n_jobs: int = 1
    threads: int = 1
    kernel_gb: float = 2.0
    kernel_pass_gb: float = 0.5
    """The part of `kernel_gb` that holds the sums of one pass over the features."""
    fit_gb: float = 2.0
    weighted_fit_gb: float = 2.0
    table_gb: float = 1.0
    is_large: bool = False
    """Whether even the unweighted permutations are worth several jobs."""


def plugin_of(resources: ResourceOptions) -> str:
    """A worker in somebody's pool of processes starts none of its own unasked."""
    is_parallel = cores_of(resources) > 1 and not multiprocessing.current_process().daemon
    return resources.plugin or ("MultiProc" if is_parallel else "Linear")


def can_fork() -> bool:
    """Forking is unsafe on macOS, and a program that has chosen ``spawn`` may have its own reasons."""
    is_ruled_out = multiprocessing.get_start_method(allow_none=True) == "spawn"
    return psutil.LINUX and not is_ruled_out and not multiprocessing.current_process().daemon


def suited_to(work: Work) -> ResourceOptions:
    """Keep a small analysis in this process, unless the user has said how to run it."""
    resources, comparison = work.settings.resources, work.settings.comparison
    n_rows = len(comparison.strategies) * sum(len(split.train) for split in work.plan.splits)
    size = n_rows * (work.n_features + comparison.n_shuffles)
    is_small = size < (_SMALL_TO_FORK if can_fork() else _SMALL_TO_SPAWN) and not work.reads_images
    if resources.plugin or resources.nprocs or not is_small:
        return resources
    return replace(resources, plugin="Linear", nprocs=1)


def cores_of(resources: ResourceOptions) -> int:
    return resources.nprocs or min(cores_here(), 16)


def memory_of(resources: ResourceOptions) -> float:
    """The budget for all local processes together, or for one job on a cluster."""
    is_local = plugin_of(resources) in _LOCAL_PLUGINS
    return resources.memory_gb or (0.8 * memory_here() / GIB if is_local else 256)


def unsized_budget(resources: ResourceOptions) -> Budget:
    """For a run whose needs are not estimated."""
    cores = cores_of(resources)
    return Budget(threads=cores) if plugin_of(resources) == "Linear" else Budget(n_jobs=cores)


def embedded_budget(resources: ResourceOptions) -> Budget:
    """For a workflow that another's plugin will run, which may grant a node no more than one core.

    Its inputs' sizes are unknown, so the steps that grow with them claim all of any ``memory_gb``.
    """
    budget = unsized_budget(resources) if resources.plugin else Budget(n_jobs=cores_of(resources))
    if not resources.memory_gb:
        return budget
    each = resources.memory_gb / (budget.n_jobs if resources.plugin == "MultiProc" else 1)
    return replace(
        budget,
        kernel_gb=each,
        kernel_pass_gb=min(each / 4, _MOST_EXTRA_GB),
        fit_gb=each,
        weighted_fit_gb=each,
        table_gb=each,
    )


def sized_budget(resources: ResourceOptions, needs: Needs) -> Budget:
    """Refuse a run in which one job would not fit. Where only a few fit at once, each gets more threads."""
    budget, memory = unsized_budget(resources), memory_of(resources)
    if needs.peak_gb > memory:
        raise InputError(
            f"{needs.n_subjects:,} subjects x {needs.n_features:,} features need about "
            f"{needs.peak_gb:.1f} GiB "
            f"in one process, and the budget is {memory:.1f} GiB. Raise --memory-gb, or use fewer subjects "
            "(--query), fewer features (--atlas, --columns), fewer --permutations, or no weighted strategy."
        )
    if plugin_of(resources) == "MultiProc":
        n_jobs = max(1, min(budget.n_jobs, int((memory - PROCESS_GB) // needs.usual_gb)))
        budget, memory = Budget(n_jobs, budget.n_jobs // n_jobs), (memory - PROCESS_GB) / n_jobs
    further_sums = needs.sum_gb * (-(-needs.n_sums // budget.n_jobs) - 1)
    extra = max(0, min(memory - needs.kernel_gb, further_sums, _MOST_EXTRA_GB))
    return replace(
        budget,
        kernel_gb=needs.kernel_gb + extra,
        kernel_pass_gb=1.001 * needs.sum_gb + extra,
        fit_gb=needs.fit_gb,
        weighted_fit_gb=needs.weighted_fit_gb,
        table_gb=needs.table_gb,
        is_large=needs.sum_gb > 0.01,
    )


def check_disk(needs: Needs, work_dir: Path) -> None:
    """What an earlier attempt left in the work folder will be reused or replaced, so it counts as free."""
    cached = sum(path.stat().st_size for path in work_dir.rglob("*.nc"))
    free_gb = (shutil.disk_usage(work_dir).free + cached) / GIB
    if needs.disk_gb > free_gb:
        raise InputError(
            f"This run needs about {needs.disk_gb:.2f} GiB in {work_dir}, which has {free_gb:.2f} GiB free. "
            "Make room, or pass another --work-dir."
        )
