"""How numbers are written, wherever they appear."""

import numpy as np


def percent(share: float) -> str:
    """A whole percentage, unless that would pass a few for none, or nearly all for all.

    >>> [percent(share) for share in (0, 0.003, 0.143, 0.998, 1)]
    ['0%', '0.3%', '14%', '99.8%', '100%']
    """
    from_an_end = min(share, 1 - share)
    decimals = int(-np.floor(np.log10(100 * from_an_end))) if 1e-6 < from_an_end <= 0.005 else 0
    return f"{share:.{decimals}%}"
