"""The cores, memory and disk of a run: what is available, what each step needs, and how they are shared."""

import multiprocessing
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import joblib
import psutil
from threadpoolctl import ThreadpoolController

from nipype_confound.data.splits import Plan
from nipype_confound.errors import InputError
from nipype_confound.models.gp.curves import WIDTHS, most_rank
from nipype_confound.models.gp.kernels import share_grid
from nipype_confound.models.model import MOST_LOADINGS
from nipype_confound.models.strategies import STRATEGIES, strategies_of, transforms_of
from nipype_confound.models.study import block_width, sum_bytes
from nipype_confound.models.transforms import Harmonisation
from nipype_confound.options.settings import Settings
from nipype_confound.options.table import ResourceOptions

_PROCESS = Path("/proc/self")

_GIB = 2**30
_PROCESS_GB = 0.25
"""Python with our libraries loaded."""
_WORKING_GB = 0.25

_MOST_EXTRA_GB = 0.5  # beyond this, a saved pass over the features gains little
_QUICK_BESIDE_FORKS, _QUICK = 10**6, 10**7  # spawned workers import everything again
_LOCAL_PLUGINS = ("Linear", "MultiProc")

# sbatch takes any unambiguous start of a long option, and refuses two forms of a request together.
_MEMORY = re.compile(r"--mem($|=|-p)")
_MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")
_CPUS = re.compile(r"-c|--cpus-per-")
_NOT_ONE_JOB = re.compile(r"(-a|--ar|-W$|--wait$|--wr|--tes|-Q$|--qu)")


def available_cores() -> int:
    """Count the cores that this process may use.

    Returns
    -------
    int
        The machine's, or fewer under an affinity mask, a container's quota or a Slurm allocation.
    """
    cores = joblib.cpu_count()
    return min(cores, _environment_count("SLURM_CPUS_ON_NODE") or cores)


def available_memory() -> int:
    """Find how much memory this process may use.

    Returns
    -------
    int
        Bytes: the least of the machine's, a Slurm allocation's and every enclosing cgroup's.
    """
    megabytes = [
        _environment_count("SLURM_MEM_PER_NODE"),
        _environment_count("SLURM_MEM_PER_CPU")
        * (_environment_count("SLURM_CPUS_ON_NODE") or available_cores()),
        _environment_count("SLURM_MEM_PER_GPU") * _environment_count("SLURM_GPUS_ON_NODE"),
    ]
    limits = [psutil.virtual_memory().total, *(2**20 * count for count in megabytes)]
    for group in _control_groups():
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _limits(group / name)
    return min(limit for limit in limits if limit > 0)


def _control_groups() -> Iterator[Path]:
    """Yield the folders of this process's memory cgroups, of version 1 or 2, and of those around them."""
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


def _environment_count(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else 0


def limited_threads(n_threads: int) -> AbstractContextManager[object]:
    """Limit the threads of BLAS and OpenMP within a block.

    It is `threadpoolctl.threadpool_limits`, but repeats the slow search for libraries only after an import.

    Parameters
    ----------
    n_threads : int
        The most threads.

    Returns
    -------
    context manager
        It restores the earlier limits on leaving.
    """
    return _controller(len(sys.modules)).limit(limits=n_threads)


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    return ThreadpoolController()


@dataclass(frozen=True, eq=False)
class Workload:
    """The sizes of a run, from which its needs are estimated.

    Attributes
    ----------
    settings : Settings
        The run's options.
    plan : Plan
        The splits that will be fitted.
    n_features : int
        The number of features in all blocks.
    n_blocks : int, default=1
        The number of blocks, each of which has its own kernels.
    value_bytes : int, default=8
        The size of one stored value: 4 for images.
    reads_images : bool, default=False
        Whether the features have still to be read from images.
    """

    settings: Settings
    plan: Plan
    n_features: int
    n_blocks: int = 1
    value_bytes: int = 8
    reads_images: bool = False


@dataclass(frozen=True)
class Needs:
    """The memory that each step of a run needs, and the disk that all need together, in GiB.

    Attributes
    ----------
    n_subjects, n_features : int
        The size of the cohort.
    n_sums : int
        The kernels to build: one for each split and feature transform.
    sum_gb : float
        The size of one kernel, over all blocks.
    kernel_gb : float
        For a job that builds one kernel in each pass over the features.
    fit_gb, weighted_fit_gb : float
        For a fit, and for the true fit of a weighted model, which decomposes the kernel again.
    table_gb : float
        For scoring and collecting.
    disk_gb : float
        For the work folder.
    """

    n_subjects: int
    n_features: int
    n_sums: int
    sum_gb: float
    kernel_gb: float
    fit_gb: float
    weighted_fit_gb: float
    table_gb: float
    disk_gb: float

    @property
    def peak_gb(self) -> float:
        """The most that any job needs."""
        return max(self.usual_gb, self.weighted_fit_gb)

    @property
    def usual_gb(self) -> float:
        """The most that any job but a weighted fit needs."""
        return max(self.kernel_gb, self.fit_gb, self.table_gb)


def estimate_needs(work: Workload) -> Needs:
    """Estimate each step's memory, and the run's disk space, from the arrays that they hold.

    Parameters
    ----------
    work : Workload
        The sizes of the run.

    Returns
    -------
    Needs
        The estimates.
    """
    comparison, plan = work.settings.comparison, work.plan
    kernels = (strategy.kernel(work.settings.model.kernel) for strategy in strategies_of(work.settings))
    kernel = next((each for each in kernels if each != "linear"), "linear")
    n_features, n_blocks = work.n_features, work.n_blocks
    has_estimator = work.settings.own_model.loaded is not None
    names, splits = comparison.strategies, plan.fitted(with_final=True)
    n_subjects, n_train = len(plan.final.roles), max(len(split.train) for split in splits)
    transforms, rank = transforms_of(names), most_rank(n_train, n_features, kernel)
    n_weighted = sum(STRATEGIES[name].weighter is not None for name in names)
    n_sums, value = len(splits) * len(transforms), work.value_bytes / _GIB

    one_sum = sum_bytes(n_subjects, n_train, n_features) / _GIB if transforms else 0
    one_kernel = sum_bytes(n_subjects, n_train, rank) / _GIB if transforms else 0
    curves = one_kernel * {"linear": 0, "auto": 1.5 if rank < n_train else 3, "rbf": 3 + len(WIDTHS)}[kernel]
    block = value * n_subjects * min(n_features, block_width(n_subjects))
    blocks = block * (6 if Harmonisation() in transforms else 3 if len(transforms) > 1 else 2)
    nulls = 12 * sum(len(split.test) for split in splits) * comparison.n_shuffles / _GIB
    loadings = min(MOST_LOADINGS, n_features * rank) if kernel != "rbf" else n_features * rank
    model = value * (loadings + 2 * len(splits) * n_features)
    true_fit = 3 * one_sum + 2 * model + max(curves, blocks)
    fit = (
        4 * 8 * n_subjects * n_features / _GIB
        if has_estimator
        else max(true_fit, one_sum + curves + _WORKING_GB + nulls)
    )
    one_weighted = one_kernel if work.settings.model.kernel else one_sum
    refit = 4 * one_weighted if n_weighted and not has_estimator else 0
    mixing = n_blocks + 1 if n_blocks > 1 else 0
    return Needs(
        n_subjects=n_subjects,
        n_features=n_features,
        n_sums=n_sums,
        sum_gb=one_sum * n_blocks,
        kernel_gb=_PROCESS_GB + blocks + one_sum * ((5 if n_features >= n_train else 1) + mixing),
        fit_gb=_PROCESS_GB + fit,
        weighted_fit_gb=_PROCESS_GB + max(fit, true_fit + refit),
        table_gb=_PROCESS_GB + _WORKING_GB + nulls + 16 * n_subjects * len(splits) * len(names) / _GIB,
        disk_gb=2 * value * n_subjects * n_features
        + one_sum * n_sums * len(share_grid(n_blocks))
        + (nulls + 2 * model) * len(names),
    )


@dataclass(frozen=True)
class Budget:
    """How many jobs a step is divided into, and what each may use. Memory is in GiB.

    Attributes
    ----------
    n_jobs, threads : int, default=1
        The jobs of a step that can be divided, and the threads of each.
    kernel_gb, fit_gb, weighted_fit_gb, table_gb : float
        The memory for each kind of job, as in `Needs`.
    kernel_pass_gb : float
        The part of `kernel_gb` that holds the sums of one pass over the features.
    is_large : bool, default=False
        Whether even the unweighted permutations are worth several jobs.
    """

    n_jobs: int = 1
    threads: int = 1
    kernel_gb: float = 2.0
    kernel_pass_gb: float = 0.5
    fit_gb: float = 2.0
    weighted_fit_gb: float = 2.0
    table_gb: float = 1.0
    is_large: bool = False


def plugin_name(resources: ResourceOptions) -> str:
    """Choose the Nipype plugin.

    Parameters
    ----------
    resources : ResourceOptions
        The user's options for running.

    Returns
    -------
    str
        The user's choice, or else ``"MultiProc"`` with several cores. It is ``"Linear"`` with one core, or
        inside a worker of someone else's pool, which may start no processes.
    """
    is_parallel = core_budget(resources) > 1 and not multiprocessing.current_process().daemon
    return resources.plugin or ("MultiProc" if is_parallel else "Linear")


def can_fork() -> bool:
    """Tell whether workers may be forked.

    Returns
    -------
    bool
        False on macOS, where forking is unsafe, in a daemon, and in a program that has chosen ``spawn``.
    """
    is_ruled_out = multiprocessing.get_start_method(allow_none=True) == "spawn"
    return psutil.LINUX and not is_ruled_out and not multiprocessing.current_process().daemon


def work_path(resources: ResourceOptions, out_dir: str | None) -> Path | None:
    """Return the user's work folder, or ours beside `out_dir`. With neither, it would be temporary."""
    return Path(resources.work_dir or f"{out_dir}.nipype-work") if resources.work_dir or out_dir else None


def needs_graph(resources: ResourceOptions, out_dir: str | None) -> bool:
    """Tell whether the user asks for a work folder or a plugin, or another run has a work folder there."""
    folder = work_path(resources, out_dir)
    return bool(resources.work_dir or resources.plugin or (folder and folder.exists()))


def is_quick(work: Workload) -> bool:
    """Tell whether an analysis is so small that a graph, its files and its workers would only slow it.

    Parameters
    ----------
    work : Workload
        The sizes of the run.

    Returns
    -------
    bool
        Never for images that are still to be read, or for the user's own estimator, whose cost is unknown.
    """
    settings, comparison = work.settings, work.settings.comparison
    n_rows = len(comparison.strategies) * sum(len(split.train) for split in work.plan.splits)
    most = _QUICK_BESIDE_FORKS if can_fork() and core_budget(settings.resources) > 1 else _QUICK
    is_known = not work.reads_images and settings.own_model.loaded is None
    return is_known and n_rows * (work.n_features * work.n_blocks**2 + comparison.n_shuffles) < most


def core_budget(resources: ResourceOptions) -> int:
    """Count the cores that a run may use.

    Parameters
    ----------
    resources : ResourceOptions
        The user's options for running.

    Returns
    -------
    int
        ``nprocs``, or else those available, up to 16.
    """
    return resources.nprocs or min(available_cores(), 16)


def memory_budget(resources: ResourceOptions) -> float:
    """Find the memory for all local processes together, or for one job on a cluster.

    Parameters
    ----------
    resources : ResourceOptions
        The user's options for running.

    Returns
    -------
    float
        GiB: ``memory_gb``, or else 80% of what is available locally, or 256 on a cluster.
    """
    is_local = plugin_name(resources) in _LOCAL_PLUGINS
    return resources.memory_gb or (0.8 * available_memory() / _GIB if is_local else 256)


def unsized_budget(resources: ResourceOptions) -> Budget:
    """Share out the cores for a run whose needs are not estimated.

    Parameters
    ----------
    resources : ResourceOptions
        The user's options for running.

    Returns
    -------
    Budget
        The number of jobs, and the threads and memory of each.
    """
    cores = core_budget(resources)
    return Budget(threads=cores) if plugin_name(resources) == "Linear" else Budget(n_jobs=cores)


def embedded_budget(resources: ResourceOptions) -> Budget:
    """Share out the resources for a workflow that the user's own plugin will run.

    That plugin may grant a node no more than one core. The inputs' sizes are unknown, so the steps that grow
    with them claim all of any ``memory_gb``.

    Parameters
    ----------
    resources : ResourceOptions
        The user's options for running.

    Returns
    -------
    Budget
        The number of jobs, and the threads and memory of each.
    """
    budget = unsized_budget(resources) if resources.plugin else Budget(n_jobs=core_budget(resources))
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
    """Share out the resources by a run's needs. Where only a few jobs fit at once, each gets more threads.

    Parameters
    ----------
    resources : ResourceOptions
        The user's options for running.
    needs : Needs
        From `estimate_needs`.

    Returns
    -------
    Budget
        The number of jobs, and the threads and memory of each.

    Raises
    ------
    InputError
        If one job would not fit in the memory.
    """
    budget, memory = unsized_budget(resources), memory_budget(resources)
    if needs.peak_gb > memory:
        raise InputError(
            f"{needs.n_subjects:,} subjects x {needs.n_features:,} features need about "
            f"{needs.peak_gb:.1f} GiB "
            f"in one process, and the budget is {memory:.1f} GiB. Raise --memory-gb, or use fewer subjects "
            "(--query), fewer features (--atlas, --columns), fewer --permutations, or no weighted strategy."
        )
    if plugin_name(resources) == "MultiProc":
        n_jobs = max(1, min(budget.n_jobs, int((memory - _PROCESS_GB) // needs.usual_gb)))
        budget, memory = Budget(n_jobs, budget.n_jobs // n_jobs), (memory - _PROCESS_GB) / n_jobs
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
    """Refuse a run whose work folder has too little room.

    What an earlier attempt left there will be reused or replaced, so it counts as free.

    Parameters
    ----------
    needs : Needs
        From `estimate_needs`.
    work_dir : Path
        The run's work folder.

    Raises
    ------
    InputError
        If the disk is too small.
    """
    cached = sum(path.stat().st_size for path in work_dir.rglob("*.nc"))
    free_gb = (shutil.disk_usage(work_dir).free + cached) / _GIB
    if needs.disk_gb > free_gb:
        raise InputError(
            f"This run needs about {needs.disk_gb:.2f} GiB in {work_dir}, which has {free_gb:.2f} GiB free. "
            "Make room, or pass another --work-dir."
        )


@dataclass(frozen=True)
class Request:
    """What one job asks of Slurm.

    Attributes
    ----------
    threads, megabytes : int
        The CPUs and the memory that the job needs.
    own_args : tuple of str, default=()
        The user's ``sbatch`` arguments for our nodes alone.
    """

    threads: int
    megabytes: int
    own_args: tuple[str, ...] = ()

    def arguments(self, user_args: Sequence[str]) -> list[str]:
        """Spell the request for ``sbatch``, leaving out what the user or the environment already asks for.

        Parameters
        ----------
        user_args : sequence of str
            The user's arguments for every job.

        Returns
        -------
        list of str
            The requests for CPUs and memory that remain, and then `own_args`.
        """
        given, asked = [*user_args, *self.own_args], []
        if not (any(map(_CPUS.match, given)) or os.environ.get("SBATCH_CPUS_PER_GPU")):
            asked.append(f"--cpus-per-task={self.threads}")
        if not (any(map(_MEMORY.match, given)) or any(map(os.environ.get, _MEMORY_VARIABLES))):
            asked.append(f"--mem={self.megabytes}M")
        return [*asked, *self.own_args]


def split_sbatch_args(sbatch_args: str | None) -> list[str]:
    """Split ``--sbatch-args`` as a shell would.

    Parameters
    ----------
    sbatch_args : str or None
        The option's text.

    Returns
    -------
    list of str
        The arguments.

    Raises
    ------
    InputError
        If the quotes do not match, or an argument would stop ``sbatch`` from queuing one job and naming it.
    """
    try:
        arguments = shlex.split(sbatch_args or "")
    except ValueError as error:
        raise InputError(f"--sbatch-args: {error}.") from None
    for argument in filter(_NOT_ONE_JOB.match, arguments):
        raise InputError(f"--sbatch-args: leave out {argument}. Each step must be queued as one plain job.")
    return arguments
