"""Protecting the few moments at which stopping would do harm."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends. Only the main thread receives them."""
    caught: list[int] = []
    try:
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    handler = signal.signal(number, lambda number, _: caught.append(number))
                    restore.callback(signal.signal, number, handler or signal.SIG_DFL)
            yield
    finally:
        for received in caught:
            signal.raise_signal(received)
