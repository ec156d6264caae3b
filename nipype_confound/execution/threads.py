"""Holding BLAS and OpenMP to a node's share of the cores."""

import sys
from contextlib import AbstractContextManager
from functools import lru_cache

from threadpoolctl import ThreadpoolController


def limited_threads(n_threads: int) -> AbstractContextManager[object]:
    """As `threadpool_limits`, but the search for libraries is repeated only after an import."""
    return _controller(len(sys.modules)).limit(limits=n_threads)


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    return ThreadpoolController()
