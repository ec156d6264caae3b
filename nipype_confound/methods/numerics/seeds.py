"""Random streams that depend on what is drawn, never on the order or the batching of the work."""

import zlib

import numpy as np


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    """The generator for one purpose, such as ``stream(seed, "shuffle", "biased", 17)``."""
    keys = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=keys))
