"""Letting Nipype's cache see all that decides a result: names, companion files and the user's code."""

import hashlib
import io
import os
import pickletools
import re
import sys
import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import cloudpickle

from nipype_confound.io.images.scans import companions
from nipype_confound.store.digest import digest

_CLASS_TAG = re.compile(r"[0-9a-f]{32}")


def file_states(paths: Iterable[str]) -> list[tuple[str, int, int]]:
    """The name, size and time of each file and of its companions."""
    found = (path for named in paths for path in _with_companions(named) if os.path.isfile(path))
    return [(path, (stat := os.stat(path)).st_size, stat.st_mtime_ns) for path in found]


def estimator_digest(estimator: Any) -> str:
    """Of its parameters and its code, where a pickle would hold only the name of its class.

    The user's own modules count by the code that is loaded, and installed packages by their versions. An
    estimator whose code cannot be captured gets a new digest each time, so that it is never taken for known.
    """
    if (pickled := with_its_code(estimator)) is None:
        return uuid.uuid4().hex
    total = hashlib.sha256()
    for opcode, argument, _ in pickletools.genops(io.BytesIO(pickled)):
        if isinstance(argument, str):
            package = sys.modules.get(argument.partition(".")[0])
            # cloudpickle tags each class with a number that is new in every process.
            argument = _CLASS_TAG.sub("", argument) + str(getattr(package, "__version__", ""))
        total.update(repr((opcode.name, argument)).encode())
    return digest(total.hexdigest())


def with_its_code(estimator: Any) -> bytes | None:
    """A pickle that holds what it needs of the user's own modules, so that any process can load it."""
    with ExitStack() as registered:
        for module in filter(_is_users, list(sys.modules.values())):
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(estimator)
        except Exception:  # any object among a module's globals may refuse in a way of its own
            return None


def _with_companions(path: str) -> list[str]:
    """A BIDS sidecar says how a table is read."""
    sidecars = [f"{path.removesuffix('.tsv')}.json"] if path.endswith(".tsv") else []
    return [path, *companions(path), *sidecars]


def _is_users(module: Any) -> bool:
    """Whether a module is neither Python's, nor installed, nor ours."""
    if not isinstance(module, ModuleType) or sys.modules.get(module.__name__) is not module:
        return False
    path, package = vars(module).get("__file__"), module.__name__.partition(".")[0]
    is_known = package in sys.stdlib_module_names or package == "nipype_confound"
    return bool(path) and not is_known and not re.search(r"[/\\](site|dist)-packages[/\\]", str(path))
