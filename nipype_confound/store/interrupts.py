"""Protecting the few moments at which stopping would do harm."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_PUTTING_OFF = threading.Lock()
"""Held by the outermost block, so that those within it cost nothing."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends. Only the main thread receives them."""
    if threading.current_thread() is not threading.main_thread() or _PUTTING_OFF.locked():
        yield
        return
    caught: list[int] = []
    try:
        with ExitStack() as restore:
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.signal(number, lambda number, _: caught.append(number))
                restore.callback(signal.signal, number, handler or signal.SIG_DFL)
            with _PUTTING_OFF:
                yield
    finally:
        for received in caught:
            signal.raise_signal(received)
