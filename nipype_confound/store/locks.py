"""One process at a time in a folder, also on a file system that has no ``flock``."""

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
    shows that its holder on another host has died, so the wait is limited. filelock's own fallback would
    not do: it misses NFS's error, and takes a lock file that an earlier run left for a holder.
    """
    busy = f"Another run is using {path.parent}. Wait for it, or choose other folders."
    try:
        held = FileLock(path, fallback_to_soft=False).acquire(-1 if seconds is None else seconds)
    except Timeout:
        raise Busy(busy) from None
    except (OSError, NotImplementedError):
        try:
            held = SoftFileLock(f"{path}.held").acquire(
                seconds if seconds is not None else _PATIENCE_WITHOUT_FLOCK
            )
        except Timeout:
            raise Busy(
                f"{busy} If that run was killed, delete {path}.held: this file system cannot lock files."
            ) from None
    with held:
        yield
