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
    """A node raised an error. Making this writes its crash file."""

    def __init__(self, node: Job, failure: Failure) -> None:
        super().__init__(f"{node.label}\n{failure.traceback}")
        self.failure = failure
        with suppress(OSError):  # the fault may be a full disk
            write_crash_file(node, failure.traceback)


class Scheduler(PluginBase):
    """Runs a graph of `Job` nodes, skips those that are cached, and stops at the first fault."""

    def session(self, nodes: list[Job]) -> AbstractContextManager[object]:
        """A block that no process or job outlives."""
        raise NotImplementedError

    def start(self, node: Job, after: Collection[Job]) -> bool:
        """Start a node if there is room. It must follow those `after`, which are still under way."""
        raise NotImplementedError

    def finished(self) -> list[Job]:
        """Wait for news, and return the nodes that have ended since the last call. Raise if one failed."""
        raise NotImplementedError

    def run(self, graph: nx.DiGraph, config: Any, updatehash: bool = False) -> None:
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


def _is_settled_here(node: Job) -> bool:
    """Run a node that is too small to send away, or find its result in the cache."""
    if not node.run_without_submitting:
        return not node.interface.always_run and all(node.is_cached())
    if failure := run_node(node):
        raise NodeFailed(node, failure)
    return True


def python_calling(function: Callable[..., None], *arguments: object) -> list[str]:
    """The command for a new Python that finds the modules that this one does, and calls a function."""
    name = function.__name__
    path = [os.path.abspath(folder) for folder in sys.path]
    code = f"import sys; sys.path[:] = {path!a}; from {function.__module__} import {name}; {name}(*{arguments!a})"
    return [sys.executable, "-c", code]


def run_node(node: Any) -> Failure | None:
    """Return the traceback of a failure. Results stay on disk."""
    try:
        node.run()
    except Exception as error:
        return Failure.of(error)
    return None


@contextmanager
def quiet_nipype() -> Iterator[None]:
    with ExitStack() as restore:
        for name in ("workflow", "interface", "utils"):
            logger = logging.getLogger(f"nipype.{name}")
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
