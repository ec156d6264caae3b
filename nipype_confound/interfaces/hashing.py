"""Letting Nipype's cache see the files behind a glob or a folder, and their names."""

import hashlib
import os
from collections.abc import Callable, Iterable
from typing import Any

from nipype_confound.errors import InputError


def with_files(hashed: tuple[list[Any], str], find: Callable[[], Iterable[str]]) -> tuple[list[Any], str]:
    """Extend an input spec's hash with the name, size and time of each file that `find` gives."""
    values, digest = hashed
    try:
        states = [
            (path, (stat := os.stat(path)).st_size, stat.st_mtime_ns)
            for path in find()
            if os.path.exists(path)
        ]
    except (InputError, TypeError):  # the node says what is wrong when it runs
        states = []
    digest = hashlib.md5(repr((digest, states)).encode(), usedforsecurity=False).hexdigest()
    return [*values, ("files_found", digest)], digest
