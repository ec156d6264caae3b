"""Running nodes in worker processes, such that a dead worker is an error and none outlives the run.

Workers never import the user's script.
"""

import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import psutil

from nipype_confound.errors import RunError
from nipype_confound.execution.nodes import Job
from nipype_confound.execution.resources import can_fork
from nipype_confound.execution.scheduler import NodeFailed, Scheduler, python_command, quiet_nipype, run_node

_KILLED = "A worker process was killed, perhaps for lack of memory. If so, lower --nprocs or --memory-gb."


class MultiProc(Scheduler):
    """A Nipype plugin that runs each node in a worker process, once its threads and memory are free.

    Unlike Nipype's own, it does not poll, and a dead worker is an error. Workers start when a node first
    needs one.

    Parameters
    ----------
    plugin_args : dict
        What `runner.execute` gives every plugin: ``n_procs``, ``memory_gb``, ``max_jobs``, ``sbatch_args``,
        the workflow's ``folder``, a ``status_callback``, and ``say``, which prints a line.
    """

    def __init__(self, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args)
        self._workers: dict[Connection, int] = {}
        self._running: dict[Connection, Job] = {}

    @contextmanager
    def session(self, nodes: list[Job]) -> Iterator[None]:
        """Open a block at whose end the workers are killed.

        Parameters
        ----------
        nodes : list of Job
            Those that may be started in the block.
        """
        self._nodes = nodes
        # An interface names the slow modules that it imports as it runs, for workers to import while idle.
        late = (name for node in nodes for name in getattr(node.interface, "late_imports", ()))
        self._ahead = list(dict.fromkeys(late))
        with ExitStack() as self._cleanup:
            yield

    def start(self, node: Job, after: Collection[Job]) -> bool:
        """Send a node to an idle worker, if its inputs are ready and it fits beside those that run.

        Parameters
        ----------
        node : Job
            The node.
        after : collection of Job
            The nodes that it must follow, which are still under way.

        Returns
        -------
        bool
            Whether it was started.
        """
        together = [node, *self._running.values()]
        is_room = (
            sum(each.n_procs for each in together) <= self.plugin_args["n_procs"]
            and sum(each.mem_gb for each in together) <= self.plugin_args["memory_gb"]
        )
        if after or (self._running and not is_room):
            return False
        while len(self._workers) < min(self.plugin_args["n_procs"], len(self._nodes)):
            self._add_worker()
        idle = next(connection for connection in self._workers if connection not in self._running)
        with _raising_if_killed():
            idle.send(node)
        self._running[idle] = node
        return True

    def finished(self) -> list[Job]:
        """Wait up to a second for the workers' answers.

        Returns
        -------
        list of Job
            The nodes that have ended since the last call.
        """
        answered = wait(list(self._running), timeout=1)
        # The children of a dead worker can hold its connection open.
        if not answered and not all(_is_alive(self._workers[busy]) for busy in self._running):
            raise RunError(_KILLED)
        ended = []
        for connection in [busy for busy in self._running if busy in answered]:
            ended.append(self._running.pop(connection))
            with _raising_if_killed():
                failure = connection.recv()
            if failure:
                raise NodeFailed(ended[-1], failure)
        return ended

    def _add_worker(self) -> None:
        ours, theirs = Pipe()
        self._cleanup.callback(ours.close)
        with theirs, _blocking_sigint():
            self._workers[ours] = self._fork(theirs) if can_fork() else self._spawn(ours, theirs)

    def _fork(self, theirs: Connection) -> int:
        arguments = (theirs, os.getpid(), self._ahead)
        process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        process.start()
        self._cleanup.callback(process.join)
        self._cleanup.callback(process.kill)
        return process.pid or 0

    def _spawn(self, ours: Connection, theirs: Connection) -> int:
        """Start a worker as a new Python. Those that `multiprocessing` spawns would run the user's script."""
        modules = sorted({type(node.interface).__module__ for node in self._nodes})
        threads = max(node.n_procs for node in self._nodes)
        process = subprocess.Popen(
            python_command(_serve_spawned, theirs.fileno(), os.getpid(), modules, self._ahead),
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env={"VECLIB_MAXIMUM_THREADS": str(threads), **os.environ},  # Apple's BLAS heeds nothing else
        )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        # The worker might be unable to import other kinds of warning.
        ours.send(
            [rule for rule in warnings.filters if rule[2].__module__.startswith(("builtins", "sklearn."))]
        )
        return process.pid


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def _raising_if_killed() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise RunError(_KILLED) from None


@contextmanager
def _blocking_sigint() -> Iterator[None]:
    """Block Ctrl-C. A process that starts now inherits this, and cannot be interrupted before it is ready."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(connection: Connection, parent: int, ahead: list[str]) -> None:
    """Run each node that arrives, and answer with its `Failure` or None. When idle, import `ahead`."""
    _exit_with_parent(parent)
    _run_nodes(connection, ahead)


def _serve_spawned(descriptor: int, parent: int, modules: list[str], ahead: list[str]) -> None:
    """`_serve` in a new Python, which first catches up with what a forked one inherits."""
    _exit_with_parent(parent)
    with warnings.catch_warnings(action="ignore"):  # the parent has shown these
        for name in modules:
            importlib.import_module(name)
    connection = Connection(descriptor)
    with suppress(EOFError), quiet_nipype():
        filters = connection.recv()
        warnings.resetwarnings()
        warnings.filters.extend(filters)  # type: ignore[attr-defined]
        _run_nodes(connection, ahead)


def _run_nodes(connection: Connection, ahead: list[str]) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            while ahead and not connection.poll(0.05):
                with suppress(Exception), warnings.catch_warnings(action="ignore"):  # its node would say
                    importlib.import_module(ahead.pop(0))
            failure = run_node(connection.recv())
            with suppress(OSError, AttributeError):  # what a user's estimator printed
                sys.stdout.flush()
            connection.send(failure)


def _exit_with_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and stop when it does."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow, daemon=True).start()
