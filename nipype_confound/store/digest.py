"""Short checksums of what decides a result."""

import hashlib

import numpy as np


def digest(*parts: object) -> str:
    """Of arrays and plain values. Numbers count by their value, whatever their type.

    >>> digest(np.array([1, 2])) == digest(np.array([1.0, 2.0])) != digest(np.array([2, 1]))
    True
    """
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            total.update(repr(part.shape).encode() + part.astype(float).tobytes())
        else:
            total.update(repr(list(map(str, part)) if isinstance(part, np.ndarray) else part).encode())
    return total.hexdigest()[:16]
