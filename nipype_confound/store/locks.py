"""One process at a time in a folder, also on a file system that has no ``flock``."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from nipype_confound.errors import RunError

_PATIENCE_WITHOUT_FLOCK = 120


class Busy(RunError):
    """Another process holds the lock."""


@contextmanager
def locked(path: Path, seconds: float | None = None) -> Iterator[None]:
    """Hold the lock file `path`, after waiting up to `seconds` for it, or as long as its holder lives.

    Without ``flock``, as on many Lustre and NFS mounts, the lock is the existence of a second file. Nothing
    shows that its holder on another host has died, so the wait is limited.
    """
    remedy = "Wait for it, or choose other folders."
    if _has_flock(path):
        lock = FileLock(path, timeout=-1 if seconds is None else seconds)
    else:
        lock = SoftFileLock(f"{path}.held", timeout=_PATIENCE_WITHOUT_FLOCK if seconds is None else seconds)
        remedy += f" If that run was killed, delete {lock.lock_file}: this file system cannot lock files."
    try:
        held = lock.acquire()
    except Timeout:
        raise Busy(f"Another run is using {path.parent}. {remedy}") from None
    with held:
        yield


def _has_flock(path: Path) -> bool:
    if os.name == "nt":  # where FileLock has other means
        return True
    import fcntl

    with path.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:  # each file system declines with a code of its own
            return isinstance(error, BlockingIOError | PermissionError)
    return True
