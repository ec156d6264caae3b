"""Nipype's plugins, mended so that a run neither hangs nor ends in silence."""

import getpass
import multiprocessing
import os
import re
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from shutil import which
from typing import Any

import psutil
from nipype.pipeline import plugins

from nipype_confound.errors import InputError, RunError
from nipype_confound.options.analysis import ResourceOptions
from nipype_confound.options.base import nearest
from nipype_confound.workflows.budget import cores_of, memory_of, plugin_of


class _MultiProc(plugins.MultiProcPlugin):
    """A dead worker is an error, and no worker outlives the run."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        context = multiprocessing.get_context("fork" if psutil.LINUX else "spawn")
        self.pool.shutdown()
        self.pool = ProcessPoolExecutor(self.processors, context, _start_worker, (os.getpid(),))

    def run(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().run(*args, **kwargs)
        finally:
            for process in list((self.pool._processes or {}).values()):
                process.kill()
            self.pool.shutdown(cancel_futures=True)

    def _async_callback(self, args: Any) -> None:
        """Nipype's own loses a failure of the worker itself; `_get_result` asks the future instead."""

    def _get_result(self, taskid: int) -> Any:
        future = self._task_obj[taskid]
        return future.result() if future.done() else None

    def _sort_jobs(self, jobids: Any, scheduler: str | None = None) -> list[int]:
        """Start the parts of a fanned-out step first, since they are the longest."""
        return sorted(jobids, key=lambda job: not self.procs[job].name[-1].isdigit())


def _start_worker(parent: int) -> None:
    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()


class _OwnJobs:
    """Marks this run's Slurm jobs, to wait for them, and to cancel them if the run is stopped."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        self._mark = f"nipype_confound-{uuid.uuid4().hex}"
        marked = f"--comment={self._mark} --kill-on-invalid-dep=yes {plugin_args['sbatch_args']}"
        super().__init__(plugin_args={**plugin_args, "sbatch_args": marked.strip()})  # type: ignore[call-arg]

    def run(self, *args: Any, **kwargs: Any) -> None:
        os.environ.setdefault("LOGNAME", getpass.getuser())
        try:
            super().run(*args, **kwargs)  # type: ignore[misc]
            while self._queued():
                time.sleep(2)
        finally:
            if jobs := self._queued():
                subprocess.run(["scancel", *jobs], check=False)

    def _queued(self) -> list[str]:
        command = ["squeue", "--noheader", "--user", getpass.getuser(), "--format", "%i %k"]
        listed = subprocess.run(command, capture_output=True, text=True, check=False)
        if listed.returncode:
            raise RunError(f"squeue failed: {listed.stderr.strip()}")
        return [line.split()[0] for line in listed.stdout.splitlines() if line.endswith(self._mark)]


class _Slurm(_OwnJobs, plugins.SLURMPlugin):
    pass


class _SlurmGraph(_OwnJobs, plugins.SLURMGraphPlugin):
    pass


_MENDED: dict[str, Callable[..., Any]] = {"MultiProc": _MultiProc, "SLURM": _Slurm, "SLURMGraph": _SlurmGraph}


def check_plugin(resources: ResourceOptions, work_dir: Path) -> None:
    name = plugin_of(resources)
    known = [item.removesuffix("Plugin") for item in dir(plugins) if item.endswith("Plugin")]
    if name not in known:
        raise InputError(f"Nipype has no plugin '{name}'. Nearest: {nearest(name, known)}.")
    if name.startswith("SLURM"):
        if not which("sbatch"):
            raise InputError(f"--plugin {name} needs Slurm's sbatch, which is not on the PATH.")
        if not re.fullmatch(r"[\w@%+=:,./-]+", str(work_dir)):
            raise InputError(
                f"Nipype puts {work_dir} into Slurm's scripts unquoted. Pass a --work-dir with no spaces or symbols."
            )


def make_plugin(resources: ResourceOptions, status_callback: Callable[[Any, str], None]) -> Any:
    name = plugin_of(resources)
    arguments = {
        "n_procs": cores_of(resources),
        "memory_gb": memory_of(resources),
        "raise_insufficient": False,
        "sbatch_args": resources.sbatch_args or "",
        "status_callback": status_callback,
    }
    return _MENDED.get(name, getattr(plugins, f"{name}Plugin"))(plugin_args=arguments)
