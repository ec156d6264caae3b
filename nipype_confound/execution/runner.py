"""Running a workflow for a person: one work folder, a progress bar, and errors in plain words."""

import gc
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from nipype import Workflow
from tqdm import TqdmWarning

from nipype_confound.errors import InputError
from nipype_confound.execution.failures import Failure
from nipype_confound.execution.nipype_private import all_nodes
from nipype_confound.execution.nodes import DISK_LAG, Job, expect_whole
from nipype_confound.execution.plugins import check_plugin, make_plugin
from nipype_confound.execution.worker import quiet_nipype
from nipype_confound.options.analysis import ResourceOptions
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


@contextmanager
def work_folder(resources: ResourceOptions, out_dir: str | None) -> Iterator[Path]:
    """The user's folder, which is kept; or ours beside `out_dir`, which is kept only to resume a failure."""
    if not (resources.work_dir or out_dir):
        check_plugin(resources, None)
        with tempfile.TemporaryDirectory(prefix="nipype_confound-") as temporary:
            yield Path(temporary)
        return
    folder = Path(resources.work_dir or f"{out_dir}.nipype-work")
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
    """Run to the end, or raise `InputError` or `RunError`. `last` is the folder of the final node."""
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
            workflow.run(plugin=make_plugin(resources, folder, show))
            expect_whole(last)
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
        from tqdm.auto import tqdm

    is_seen = _in_notebook() or sys.stderr.isatty()
    steps = sum(isinstance(node, Job) and not node.run_without_submitting for node in all_nodes(workflow))
    layout = "{bar} {n_fmt}/{total_fmt} steps, {elapsed} so far, about {remaining} left {desc}"

    def show(node: Job, status: str) -> None:
        if status == "start":
            bar.set_description_str(node.label)
        elif not node.run_without_submitting:
            bar.update()

    with tqdm(total=steps, disable=quiet or not is_seen, leave=False, smoothing=0, bar_format=layout) as bar:
        yield show


def _in_notebook() -> bool:
    """Whether a Jupyter kernel is running. A script may import its modules without one."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """Collecting garbage would walk all the imported modules, and make each forked worker copy them."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
