"""The two ways in which a run stops short."""

from collections.abc import Iterable


class InputError(ValueError):
    """An input is refused. The message says what is wrong, where, and what to do."""


class RunError(RuntimeError):
    """The inputs were accepted but the work could not finish. The same call resumes it."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, counting those that do not fit.

    >>> listing("abcd", most=2)
    'a, b and 2 more'
    """
    names = [str(item) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
