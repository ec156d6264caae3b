"""Running a workflow for a person: one work folder, a plugin, a progress bar, and errors in plain words."""

import gc
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shutil import which
from typing import Any

from nipype import Workflow
from nipype.pipeline import plugins
from tqdm import TqdmWarning, tqdm

from nipype_confound.errors import InputError
from nipype_confound.execution.local import MultiProc
from nipype_confound.execution.nipype_private import all_nodes
from nipype_confound.execution.nodes import DISK_LAG, TEMPORARY_PREFIX, Failure, Job, wait_for_files
from nipype_confound.execution.resources import (
    core_budget,
    memory_budget,
    plugin_name,
    split_sbatch_args,
    work_path,
)
from nipype_confound.execution.scheduler import quiet_nipype
from nipype_confound.execution.slurm import Slurm, SlurmGraph
from nipype_confound.options.table import ResourceOptions
from nipype_confound.store.locks import Busy, locked

WORKFLOW_NAME, INPUTS_FOLDER = "nipype_confound_wf", "nipype_confound_inputs"
_LOCK = "nipype_confound.lock"
_OUR_FOLDERS = (WORKFLOW_NAME, INPUTS_FOLDER)
# All that the run relies on is set, so that a user's nipype.cfg cannot change it.
_EXECUTION = {
    "crashfile_format": "txt",
    "create_report": False,
    "job_finished_timeout": DISK_LAG,
    "local_hash_check": True,
    "poll_sleep_duration": 2,
    "remove_node_directories": False,
    "remove_unnecessary_outputs": False,
    "stop_on_first_crash": True,
    "stop_on_first_rerun": False,
    "write_provenance": False,
}

_LOCAL = {"Linear": plugins.LinearPlugin, "MultiProc": MultiProc}
_PLUGINS: dict[str, Callable[..., Any]] = {
    **_LOCAL,
    "SLURM": Slurm,
    "SLURMGraph": SlurmGraph,
    **{name: getattr(plugins, f"{name}Plugin") for name in ("SGE", "PBS", "LSF", "OAR", "Condor")},
}


@contextmanager
def work_folder(resources: ResourceOptions, out_dir: str | None) -> Iterator[Path]:
    """Provide a run's work folder, locked against other runs.

    The user's ``work_dir`` is kept. Ours lies beside `out_dir`, and is kept only to resume a failure. With
    neither, the folder is temporary.

    Parameters
    ----------
    resources : ResourceOptions
        The user's options for running.
    out_dir : str or None
        The output folder.

    Yields
    ------
    Path
        The work folder.

    Raises
    ------
    InputError
        If the folder is busy or cannot be written, or the plugin cannot work with it.
    """
    if (folder := work_path(resources, out_dir)) is None:
        check_plugin(resources, None)
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as temporary:
            yield Path(temporary)
        return
    check_plugin(resources, folder)
    if out_dir and folder.resolve().is_relative_to(Path(out_dir).resolve()):
        raise InputError(
            "--work-dir must be outside the output folder: Nipype stores your environment in it."
        )
    with _locked(folder):
        is_resumed = any((folder / name).exists() for name in _OUR_FOLDERS)
        try:
            yield folder
        except InputError:
            if not (resources.work_dir or is_resumed):
                _clear(folder)
            raise
        if not resources.work_dir:
            _clear(folder)


def execute(workflow: Workflow, resources: ResourceOptions, work_dir: Path, last: Path) -> None:
    """Run a workflow to its end, with a progress bar and without Nipype's logs.

    Parameters
    ----------
    workflow : nipype.Workflow
        The workflow, with any that are nested in it.
    resources : ResourceOptions
        The user's options for running.
    work_dir : Path
        The run's work folder.
    last : Path
        The folder of the final node, which always runs again.

    Raises
    ------
    InputError
        If a step refused its input.
    RunError
        If the work could not finish. The same call resumes it.
    """
    folder = work_dir / workflow.name
    workflow.base_dir = str(work_dir)
    workflow.config["execution"] = {
        **_EXECUTION,
        "crashdump_dir": str(folder / "crashes"),
    }
    for stale in (last, folder / "crashes", folder / "batch"):
        shutil.rmtree(stale, ignore_errors=True)
    with quiet_nipype(), _frozen_heap(), _progress(workflow, resources.quiet) as show:
        try:
            folder.mkdir(mode=0o700, exist_ok=True)  # private, because Nipype stores the environment in it
            workflow.run(plugin=_make_plugin(resources, folder, show))
            wait_for_files(last)
        except Exception as error:
            raise Failure.of(error).to_error(work_dir) from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(folder / _LOCK, seconds=1))  # for a killed run's workers to follow it
        except Busy as error:
            raise InputError(str(error)) from None
        except OSError as error:
            raise InputError(f"Cannot work in {folder}: {error.strerror}. Pass another --work-dir.") from None
        yield


def _clear(folder: Path) -> None:
    """Remove what we put in the folder, and the folder itself if that was all."""
    for name in _OUR_FOLDERS:
        shutil.rmtree(folder / name, ignore_errors=True)
    with suppress(OSError):
        (folder / _LOCK).unlink()
        (folder / f"{_LOCK}.held").unlink(missing_ok=True)  # the lock where there is no flock
        folder.rmdir()


@contextmanager
def _progress(workflow: Workflow, quiet: bool) -> Iterator[Callable[[Any, str], None]]:
    """A bar on a terminal or in a notebook, and the status callback that moves it."""
    with warnings.catch_warnings(action="ignore", category=TqdmWarning):  # no ipywidgets: the bar is text
        from tqdm.auto import tqdm as progress_bar

    is_seen = _in_notebook() or sys.stderr.isatty()
    steps = sum(isinstance(node, Job) and not node.run_without_submitting for node in all_nodes(workflow))
    layout = "{bar} {n_fmt}/{total_fmt} steps, {elapsed} so far, about {remaining} left {desc}"

    def show(node: Job, status: str) -> None:
        if status in ("start", "running"):  # this also moves the times on
            bar.set_description_str(node.label)
        elif not node.run_without_submitting:
            bar.update()

    with progress_bar(
        total=steps, disable=quiet or not is_seen, leave=False, smoothing=0, bar_format=layout
    ) as bar:
        yield show


def _in_notebook() -> bool:
    """Whether a Jupyter kernel is running. A script may import its modules without one."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """Hide existing objects from the garbage collector, whose visits would make forked workers copy them."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def check_plugin(resources: ResourceOptions, work_dir: Path | None) -> None:
    """Refuse a plugin that cannot work here. `work_dir` is None where it would be a temporary folder."""
    name = plugin_name(resources)
    if name not in _PLUGINS:
        raise InputError(f"--plugin: '{name}' is not one of {', '.join(_PLUGINS)}.")
    split_sbatch_args(resources.sbatch_args)
    if name in _LOCAL:
        return
    if work_dir is None:
        raise InputError("A cluster needs out_dir or work_dir on a disk that its nodes share.")
    if re.search(r"['%\\\n]", str(work_dir.resolve())):
        raise InputError(f"Job scripts cannot quote {work_dir}. Pass a --work-dir with a plainer name.")
    for program in ("sbatch", "squeue", "scancel") if name.startswith("SLURM") else ():
        if not which(program):
            raise InputError(f"--plugin {name} needs Slurm's {program}, which is not on the PATH.")


def _make_plugin(
    resources: ResourceOptions, folder: Path, status_callback: Callable[[Any, str], None]
) -> Any:
    """The plugin for a workflow whose nodes work in `folder`."""
    arguments = {
        "n_procs": core_budget(resources),
        "memory_gb": memory_budget(resources),
        "max_jobs": resources.max_jobs,
        "sbatch_args": resources.sbatch_args or "",
        "status_callback": status_callback,
        "folder": folder,
        "say": lambda line: resources.quiet or tqdm.write(line, file=sys.stderr),
    }
    return _PLUGINS[plugin_name(resources)](plugin_args=arguments)
