"""A node's failure as data, since Nipype keeps only the text of an exception."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from traceback import format_exception, format_exception_only
from typing import Any, Literal

from nipype_confound.errors import InputError, RunError

_RESUME = "Earlier results are untouched, and the same command resumes the work."
_DISK_FULL = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


@dataclass(frozen=True)
class Failure:
    """An exception as plain data, which can pass between processes and hosts.

    Attributes
    ----------
    kind : {"interrupted", "input", "run", "disk", "memory", "unforeseen"}
        What went wrong. ``"input"`` and ``"run"`` stand for `InputError` and `RunError`.
    message : str
        The exception's message. For an error that is not one of ours, it starts with the type.
    traceback : str
        The full traceback, for a crash file.
    """

    kind: Literal["interrupted", "input", "run", "disk", "memory", "unforeseen"]
    message: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Classify an exception.

        Parameters
        ----------
        error : BaseException
            Any exception. One that has a ``failure`` attribute only passes on a node's.

        Returns
        -------
        Failure
            What went wrong in the first place.
        """
        if isinstance(carried := getattr(error, "failure", None), Failure):
            return carried
        traceback, chain = "".join(format_exception(error)), list(_chain(error))
        if any(isinstance(each, KeyboardInterrupt) for each in chain):
            return cls("interrupted", "", traceback)
        if isinstance(error, InputError | RunError):
            return cls("input" if isinstance(error, InputError) else "run", str(error), traceback)
        message = "".join(format_exception_only(error)).strip()
        if any(words in str(each) for each in chain for words in _DISK_FULL):  # HDF5 may set no errno
            return cls("disk", message, traceback)
        is_memory = any(isinstance(each, MemoryError) for each in chain)
        return cls("memory" if is_memory else "unforeseen", message, traceback)

    def to_error(self, work_dir: Path) -> BaseException:
        """Make the exception that the user sees.

        Parameters
        ----------
        work_dir : Path
            The run's work folder, which some messages name.

        Returns
        -------
        KeyboardInterrupt, InputError or RunError
            A `RunError` says how to resume.
        """
        if self.kind == "interrupted":
            return KeyboardInterrupt()
        if self.kind == "input":
            return InputError(self.message)
        causes = {
            "run": self.message,
            "disk": f"The disk that holds {work_dir} is full. Make room, or pass another --work-dir.",
            "memory": "A step ran out of memory. Lower --nprocs or --memory-gb.",
            "unforeseen": f"A step failed: {self.message}\nThe details are in {work_dir}.",
        }
        return RunError(f"{causes[self.kind]} {_RESUME}")


@contextmanager
def recording_failure(runtime: Any) -> Iterator[None]:
    """Keep a block's exception as ``runtime.failure``, and let it go on.

    Parameters
    ----------
    runtime : nipype.interfaces.base.Bunch
        An interface's record of its run. Nipype saves it with the node's result, even after an error.
    """
    try:
        yield
    except BaseException as error:  # a node swallows even Ctrl-C
        runtime.failure = Failure.of(error)
        raise


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and each that was being handled when it was raised."""
    while error is not None:
        yield error
        error = error.__context__


def explained(message: str, work_dir: Path) -> BaseException:
    """Make the error that the user sees for a file that could not be written."""
    return Failure.of(OSError(message)).to_error(work_dir)
