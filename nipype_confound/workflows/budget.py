"""How much memory and disk a run needs, and how it is shared out into jobs."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil

from nipype_confound.errors import InputError
from nipype_confound.methods.model import MOST_LOADINGS
from nipype_confound.methods.splits import Plan
from nipype_confound.methods.streaming import block_width, sum_bytes
from nipype_confound.options.analysis import ResourceOptions
from nipype_confound.options.settings import Settings
from nipype_confound.options.strategies import STRATEGIES, transforms_of

_GIB = 2**30
_PROCESS_GB = 0.3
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
    table_gb: float = 1.0
    disk_gb: float = 0.0
    is_large: bool = False
    """Whether even the unweighted permutations are worth several jobs."""

    @property
    def peak_gb(self) -> float:
        return max(self.kernel_gb, self.fit_gb, self.table_gb)


def plugin_of(resources: ResourceOptions) -> str:
    """Where processes cannot be forked, they would import the user's script again, so threads are used."""
    return resources.plugin or ("MultiProc" if psutil.LINUX and cores_of(resources) > 1 else "Linear")


def cores_of(resources: ResourceOptions) -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return resources.nprocs or min(available, 16)


def memory_of(resources: ResourceOptions) -> float:
    """The budget for all local processes together, or for one job on a cluster."""
    is_local = plugin_of(resources) in _LOCAL_PLUGINS
    return resources.memory_gb or (0.8 * psutil.virtual_memory().total / _GIB if is_local else 256)


def unsized_budget(resources: ResourceOptions) -> Budget:
    """For a workflow whose subjects are not known when it is built."""
    cores = cores_of(resources)
    return Budget(threads=cores) if plugin_of(resources) == "Linear" else Budget(n_jobs=cores)


def estimate(
    settings: Settings, plan: Plan, n_features: int, is_table: bool, has_estimator: bool = False
) -> Budget:
    """Size the jobs from the arrays that each holds, and refuse a run in which one job would not fit."""
    names, shuffles = settings.comparison.strategies, settings.comparison.n_shuffles
    splits = plan.fitted(with_final=True)
    n_subjects, n_train = len(plan.final.roles), max(len(split.train) for split in splits)
    n_tested, transforms = sum(len(split.test) for split in splits), transforms_of(names)
    value_bytes = 8 if is_table else 4
    one_sum = sum_bytes(n_subjects, n_train, n_features) / _GIB if transforms else 0
    blocks = (
        (5 if "combat" in transforms else 2)
        * value_bytes
        * n_subjects
        * min(n_features, block_width(n_subjects))
        / _GIB
    )
    weighted = any(STRATEGIES[name].weights for name in names)
    nulls = 12 * n_tested * shuffles / _GIB
    model = (
        value_bytes
        * (min(MOST_LOADINGS, n_features * min(n_features, n_train)) + 2 * len(splits) * n_features)
        / _GIB
    )

    one_kernel = _PROCESS_GB + blocks + one_sum * (4 if n_features >= n_train else 2)
    fit_gb = _PROCESS_GB + max(one_sum * (7 if weighted else 3) + 2 * model + blocks, one_sum + 0.2 + nulls)
    if has_estimator:
        fit_gb = _PROCESS_GB + 4 * 8 * n_subjects * n_features / _GIB
    shape, memory = unsized_budget(settings.resources), memory_of(settings.resources)
    is_local = plugin_of(settings.resources) in _LOCAL_PLUGINS
    spare = memory / (shape.n_jobs if is_local else 1) - one_kernel
    all_sums = one_sum * -(-len(splits) * len(transforms) // shape.n_jobs)
    extra = max(0, min(spare, all_sums - one_sum, 0.75))
    features_gb = 2 * value_bytes * n_subjects * n_features / _GIB
    budget = Budget(
        n_jobs=shape.n_jobs,
        threads=shape.threads,
        kernel_gb=one_kernel + extra,
        kernel_pass_gb=1.001 * one_sum + extra,
        fit_gb=fit_gb,
        table_gb=_PROCESS_GB + 0.2 + nulls + 16 * n_subjects * len(splits) * len(names) / _GIB,
        disk_gb=features_gb + one_sum * len(splits) * len(transforms) + (nulls + 2 * model) * len(names),
        is_large=one_sum > 0.01,
    )
    if budget.peak_gb > memory:
        raise InputError(
            f"{n_subjects:,} subjects x {n_features:,} features need about {budget.peak_gb:.1f} GiB "
            "in one process, "
            f"and the budget is {memory:.1f} GiB. Raise --memory-gb, or use fewer subjects (--query), fewer "
            "features (--atlas, --columns), fewer --permutations, or no weighted strategy."
        )
    return budget


def check_disk(budget: Budget, work_dir: Path) -> None:
    """What an earlier attempt left in the work folder will be reused or replaced, so it counts as free."""
    cached = sum(path.stat().st_size for path in work_dir.rglob("*.nc"))
    free_gb = (shutil.disk_usage(work_dir).free + cached) / _GIB
    if budget.disk_gb > free_gb:
        raise InputError(
            f"This run needs about {budget.disk_gb:.2f} GiB in {work_dir}, which has {free_gb:.2f} GiB free. "
            "Make room, or pass another --work-dir."
        )
