"""Running a workflow for a person: one work folder, a progress bar, and errors in plain words."""

import gc
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from nipype import Workflow
from tqdm.auto import tqdm

from nipype_confound.errors import InputError, RunError
from nipype_confound.options.analysis import ResourceOptions
from nipype_confound.workflows.budget import plugin_of
from nipype_confound.workflows.nodes import Job, is_whole
from nipype_confound.workflows.plugins import check_plugin, make_plugin

RESUME = "Earlier results are untouched, and the same command resumes the work."


@contextmanager
def work_folder(resources: ResourceOptions, out_dir: str | None) -> Iterator[Path]:
    """The user's folder, which is kept; or ours beside `out_dir`, which is kept only to resume a failure."""
    is_temporary = not (resources.work_dir or out_dir)
    if is_temporary and plugin_of(resources) not in ("Linear", "MultiProc"):
        raise InputError("A cluster needs out_dir or work_dir on a disk that its nodes share.")
    folder = Path(tempfile.mkdtemp() if is_temporary else resources.work_dir or f"{out_dir}.nipype-work")
    is_new = not folder.exists()
    try:
        check_plugin(resources, folder)
        if out_dir and folder.is_relative_to(out_dir):
            raise InputError(
                "--work-dir must be outside the output folder: Nipype stores your environment in it."
            )
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            lock = FileLock(folder / "nipype_confound.lock").acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is using {folder}. Wait for it, or choose other folders."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot work in {folder}: {error.strerror}. Pass another --work-dir.") from None
        with lock:
            try:
                yield folder
            except InputError:
                is_temporary |= is_new and not resources.work_dir
                raise
            is_temporary = not resources.work_dir
    finally:
        if is_temporary:
            shutil.rmtree(folder, ignore_errors=True)


def execute(workflow: Workflow, resources: ResourceOptions, work_dir: Path, last: Path) -> None:
    """Run to the end, or raise `InputError` or `RunError`. `last` is the folder of the final node."""
    crashes, is_local = work_dir / workflow.name / "crashes", plugin_of(resources) in ("Linear", "MultiProc")
    for stale in (crashes, last, work_dir / workflow.name / "batch"):
        shutil.rmtree(stale, ignore_errors=True)
    workflow.base_dir = str(work_dir)
    workflow.config["execution"] = {
        "crashdump_dir": str(crashes),
        "crashfile_format": "txt",
        "stop_on_first_crash": True,
        "remove_unnecessary_outputs": False,
        "create_report": False,
        "poll_sleep_duration": 0.02 if is_local else 1,
    }
    jobs = [
        node
        for node in workflow._get_all_nodes()
        if isinstance(node, Job) and not node.run_without_submitting
    ]
    layout = "{bar:24} {n_fmt}/{total_fmt} steps, {elapsed} {desc}"
    with (
        _quiet_nipype(),
        tqdm(total=len(jobs), disable=resources.quiet or None, leave=False, bar_format=layout) as bar,
    ):

        def show(node: Any, status: str) -> None:
            if status == "start":
                bar.set_description_str(".".join(node.fullname.replace("_wf", "").split(".")[-2:]))
            elif not node.run_without_submitting:
                bar.update()

        gc.freeze()  # Nipype collects garbage at every poll, which would walk all the imported modules
        try:
            workflow.run(plugin=make_plugin(resources, show))
        except RunError:
            raise
        except Exception as error:
            raise explained(f"{type(error).__name__}: {error}", work_dir) from error
        finally:
            gc.unfreeze()
    if not is_whole(last):  # plugins that submit a whole graph raise nothing when a node fails
        logs = sorted((work_dir / workflow.name / "batch").glob("*.[eo]"))
        raise explained("\n\n".join(log.read_text(errors="replace") for log in logs), work_dir)


def explained(traceback: str, work_dir: Path) -> Exception:
    """A node's failure reaches us as text. Recover a refusal, and name the commonest faults."""
    if refusal := re.search(r"nipype_confound\.errors\.InputError: (.*)", traceback, re.DOTALL):
        return InputError(re.sub(r"\n\s*", "\n", refusal[1].split("\n\n")[0]).strip())
    causes = {
        r"No space left|quota exceeded|File too large": "The disk is full. Make room, or pass another --work-dir.",
        r"BrokenProcessPool": "A worker process was killed, perhaps for lack of memory. Lower --nprocs or --memory-gb.",
        r"MemoryError|oom-kill": "A step ran out of memory. Lower --nprocs or --memory-gb.",
    }
    last_line = next(
        reversed(re.findall(r"^\s*([\w.]*(?:Error|Exception)\b.*)", traceback, re.MULTILINE)),
        "a job did not finish",
    )
    unknown = f"A step failed: {last_line}\nThe details are in {work_dir}."
    return RunError(
        f"{next((text for cause, text in causes.items() if re.search(cause, traceback)), unknown)} {RESUME}"
    )


@contextmanager
def _quiet_nipype() -> Iterator[None]:
    loggers = [logging.getLogger(f"nipype.{name}") for name in ("workflow", "interface", "utils")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
