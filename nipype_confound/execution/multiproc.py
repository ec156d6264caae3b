"""Nipype's MultiProc, such that a dead worker is an error and no worker outlives the run."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from typing import Any

import psutil
from nipype import Node
from nipype.pipeline.plugins import MultiProcPlugin


class MultiProc(MultiProcPlugin):
    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        context = multiprocessing.get_context("fork" if psutil.LINUX else "spawn")
        self.pool.shutdown()  # type: ignore[has-type]
        self.pool = ProcessPoolExecutor(self.processors, context, _start_worker, (os.getpid(),))

    def run(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().run(*args, **kwargs)
        finally:
            for process in list((self.pool._processes or {}).values()):
                process.terminate()
            self.pool.shutdown(cancel_futures=True)

    def _submit_job(self, node: Node, updatehash: bool = False) -> int:
        self._taskid += 1
        self._task_obj[self._taskid] = self.pool.submit(_run_node, node, updatehash)
        return self._taskid

    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        """Ask the future itself, which raises if its worker died. Nipype's callback would lose that."""
        future = self._task_obj[taskid]
        return {"result": None, "traceback": future.result()} if future.done() else None

    def _send_procs_to_workers(self, *args: Any, **kwargs: Any) -> None:
        """With nothing new to start, sleep until a worker is done: polling would take a core's time."""
        before = self.proc_done.sum()
        super()._send_procs_to_workers(*args, **kwargs)
        if self.proc_done.sum() == before:
            wait(self._task_obj.values(), timeout=1, return_when=FIRST_COMPLETED)

    def _sort_jobs(self, jobids: Any, scheduler: str | None = None) -> list[int]:
        """Start the parts of a fanned-out step first, since they are the longest."""
        return sorted(jobids, key=lambda job: not self.procs[job].name[-1].isdigit())


def _run_node(node: Node, updatehash: bool) -> list[str] | None:
    """Results are on disk. Sending one back would hang the pool if the worker died halfway through it."""
    try:
        node.run(updatehash=updatehash)
    except Exception as error:
        return traceback.format_exception(error)
    return None


def _start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and stop when it does."""

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()
