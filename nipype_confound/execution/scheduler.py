"""The part of a Nipype plugin that is the same for workers and for a cluster: what may start, and when."""

import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import networkx as nx
from nipype.pipeline.plugins.base import PluginBase

from nipype_confound.execution.nipype_private import write_crash_file
from nipype_confound.execution.nodes import Failure, Job


class NodeFailed(Exception):
    """A node raised an error. Making this exception writes the node's crash file.

    Parameters
    ----------
    node : Job
        The node.
    failure : Failure
        What went wrong in it.
    """

    def __init__(self, node: Job, failure: Failure) -> None:
        super().__init__(f"{node.label}\n{failure.traceback}")
        self.failure = failure
        with suppress(OSError):  # the fault may be a full disk
            write_crash_file(node, failure.traceback)


class Scheduler(PluginBase):
    """Base of our Nipype plugins: run `Job` nodes in order, skip the cached and stop at the first fault.

    A subclass says where they run, in `session`, `start` and `finished`.

    Parameters
    ----------
    plugin_args : dict
        What `runner.execute` gives every plugin: ``n_procs``, ``memory_gb``, ``max_jobs``, ``sbatch_args``,
        the workflow's ``folder``, a ``status_callback``, and ``say``, which prints a line.
    """

    def session(self, nodes: list[Job]) -> AbstractContextManager[object]:
        """Open a block that no process or job outlives.

        Parameters
        ----------
        nodes : list of Job
            Those that may be started in it.

        Returns
        -------
        context manager
            On leaving, it stops whatever still runs.
        """
        raise NotImplementedError

    def start(self, node: Job, after: Collection[Job]) -> bool:
        """Start a node if there is room.

        Parameters
        ----------
        node : Job
            The node.
        after : collection of Job
            The nodes that it must follow, which are still under way.

        Returns
        -------
        bool
            Whether it was started. If not, it will be offered again.
        """
        raise NotImplementedError

    def finished(self) -> list[Job]:
        """Wait briefly for running nodes to end.

        Returns
        -------
        list of Job
            Those that have ended since the last call.

        Raises
        ------
        NodeFailed
            If one of them raised an error.
        """
        raise NotImplementedError

    def run(self, graph: nx.DiGraph, config: Any, updatehash: bool = False) -> None:
        """Run a graph to its end. `nipype.Workflow.run` calls this.

        Parameters
        ----------
        graph : networkx.DiGraph
            The expanded graph, of `Job` nodes.
        config, updatehash : object
            Part of Nipype's protocol, and unused.
        """
        # The parts of a fanned-out step go first, since they are the longest.
        waiting = list(
            nx.lexicographical_topological_sort(graph, key=lambda node: not node.name[-1].isdigit())
        )
        started: set[Job] = set()
        done: set[Job] = set()
        uncached: set[Job] = set()
        tell = self.plugin_args["status_callback"]

        def advance(node: Job) -> None:
            after = graph.pred[node].keys() - done
            if not after and node not in uncached:
                if _is_settled_here(node):
                    done.add(node)
                    tell(node, "end")
                    return
                uncached.add(node)
            if after <= started and self.start(node, after):
                started.add(node)
                tell(node, "start")

        with self.session([node for node in waiting if not node.run_without_submitting]):
            while len(done) < len(graph):
                for node in waiting:
                    advance(node)
                waiting = [node for node in waiting if node not in started and node not in done]
                for node in self.finished() if len(done) < len(graph) else ():
                    done.add(node)
                    tell(node, "end")
                if running := started - done:
                    tell(min(running, key=lambda node: node.fullname), "running")


def _is_settled_here(node: Job) -> bool:
    """Run a node that is too small to send away, or find its result in the cache."""
    if not node.run_without_submitting:
        return not node.interface.always_run and all(node.is_cached())
    if failure := run_node(node):
        raise NodeFailed(node, failure)
    return True


def python_command(function: Callable[..., None], *arguments: object) -> list[str]:
    """Make the command for a new Python that has this one's ``sys.path``, and calls a function.

    Parameters
    ----------
    function : callable
        A function at the top level of a module.
    *arguments : object
        Its arguments, which must be literals.

    Returns
    -------
    list of str
        The command and its arguments.
    """
    module, name = function.__module__, function.__name__
    path = [os.path.abspath(folder) for folder in sys.path]
    code = f"import sys; sys.path[:] = {path!a}; from {module} import {name}; {name}(*{arguments!a})"
    return [sys.executable, "-c", code]


def run_node(node: Any) -> Failure | None:
    """Run a node in this process. Its results stay on disk.

    Parameters
    ----------
    node : Job
        The node.

    Returns
    -------
    Failure or None
        What went wrong, if anything did.
    """
    try:
        node.run()
    except Exception as error:
        return Failure.of(error)
    return None


@contextmanager
def quiet_nipype() -> Iterator[None]:
    """Silence Nipype's loggers within a block."""
    with ExitStack() as restore:
        for name in ("workflow", "interface", "utils"):
            logger = logging.getLogger(f"nipype.{name}")
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
