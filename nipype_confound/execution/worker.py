"""What runs in a worker process or a cluster's job. Neither imports the user's script."""

import importlib
import json
import logging
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from nipype_confound.execution.failures import Failure


def python_calling(function: str, *arguments: object) -> list[str]:
    """The command for a new Python that finds the modules that this one does, and calls a function here."""
    path = [os.path.abspath(folder) for folder in sys.path]
    code = (
        f"import sys; sys.path[:] = {path!a}; from {__name__} import {function}; {function}(*{arguments!a})"
    )
    return [sys.executable, "-c", code]


def run_node(node: Any) -> Failure | None:
    """Return the traceback of a failure. Results stay on disk."""
    try:
        node.run()
    except Exception as error:
        return Failure.of(error)
    return None


def serve(connection: Connection, parent: int, ahead: list[str]) -> None:
    """Run each node that arrives, and answer with its `Failure` or None. When idle, import `ahead`."""
    _follow(parent)
    _answer(connection, ahead)


def serve_spawned(descriptor: int, parent: int, modules: list[str], ahead: list[str]) -> None:
    """`serve` in a new Python, which first catches up with what a forked one inherits."""
    _follow(parent)
    with warnings.catch_warnings(action="ignore"):  # the parent has shown these
        for name in modules:
            importlib.import_module(name)
    connection = Connection(descriptor)
    with suppress(EOFError), quiet_nipype():
        filters = connection.recv()
        warnings.resetwarnings()
        warnings.filters.extend(filters)  # type: ignore[attr-defined]
        _answer(connection, ahead)


def run_job(node_file: str) -> None:
    """Run a pickled node, and leave word of the outcome beside it, which outlasts the scheduler's."""
    path = Path(node_file)
    node = pickle.loads(path.read_bytes())
    failure = run_node(node)
    print(failure.traceback if failure else "", end="", file=sys.stderr)
    path.with_suffix(".partial").write_text(json.dumps(asdict(failure)) if failure else "")
    path.with_suffix(".partial").replace(path.with_suffix(".ended"))
    sys.exit(1 if failure else 0)


@contextmanager
def quiet_nipype() -> Iterator[None]:
    with ExitStack() as restore:
        for name in ("workflow", "interface", "utils"):
            logger = logging.getLogger(f"nipype.{name}")
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _answer(connection: Connection, ahead: list[str]) -> None:
    with suppress(EOFError, ConnectionError):
        while True:
            while ahead and not connection.poll(0.05):
                with suppress(Exception), warnings.catch_warnings(action="ignore"):  # its node would say
                    importlib.import_module(ahead.pop(0))
            failure = run_node(connection.recv())
            with suppress(OSError, AttributeError):  # what a user's estimator printed
                sys.stdout.flush()
            connection.send(failure)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and stop when it does."""

    def follow() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow, daemon=True).start()
