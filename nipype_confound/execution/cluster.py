"""Nipype's cluster plugins, such that a lost job is an error and no job outlives the run."""

import sys
import time
from pathlib import Path
from typing import Any

from nipype.pipeline.plugins import SLURMGraphPlugin, SLURMPlugin
from nipype.pipeline.plugins.tools import create_pyscript

from nipype_confound.execution.nodes import Job, expect_whole
from nipype_confound.execution.slurm import POLL_SECONDS, Queue


class _OwnQueue:
    """The work folder has no jobs in Slurm's queue before the run starts, or after it ends."""

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args=plugin_args)  # type: ignore[call-arg]
        self._queue = Queue(plugin_args["folder"], plugin_args["sbatch_args"])

    def run(self, *args: Any, **kwargs: Any) -> None:
        self._queue.empty()
        try:
            super().run(*args, **kwargs)  # type: ignore[misc]
        finally:
            self._queue.empty()


class Slurm(_OwnQueue, SLURMPlugin):
    """Submits each node when its inputs are ready. A node's failure is its job's, as Slurm records it."""

    def _submit_job(self, node: Job, updatehash: bool = False) -> int:
        script = create_pyscript(node, updatehash=updatehash, store_exception=False)
        job = self._queue.submit(node, [sys.executable, script])
        self._pending[job] = node.output_dir()
        return job

    def _send_procs_to_workers(self, *args: Any, **kwargs: Any) -> None:
        """Nipype calls this once in each round of polling, and `_get_result` once for every job."""
        super()._send_procs_to_workers(*args, **kwargs)
        self._queue.refresh()

    def _get_result(self, taskid: int) -> dict[str, None] | None:
        if taskid in self._queue.unfinished:
            return None
        expect_whole(Path(self._pending[taskid]))
        return {"result": None, "traceback": None}


class SlurmGraph(_OwnQueue, SLURMGraphPlugin):
    """Submits every node at once, and waits. Nipype's own returns early, and hides sbatch's refusals."""

    def _submit_graph(self, pyfiles: list[str], dependencies: dict[int, list[int]], nodes: list[Job]) -> None:
        jobs: list[int] = []
        for index, node in enumerate(nodes):
            after = [jobs[earlier] for earlier in dependencies[index]]
            jobs.append(self._queue.submit(node, [sys.executable, pyfiles[index]], after))
        waiting = dict(zip(jobs, nodes, strict=True))
        while waiting:
            time.sleep(POLL_SECONDS)
            self._queue.refresh()
            for job in waiting.keys() - self._queue.unfinished:
                self.plugin_args["status_callback"](waiting.pop(job), "end")
