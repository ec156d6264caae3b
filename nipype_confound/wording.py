"""How numbers, names and users' text are written, wherever they appear."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd


def percent(share: float) -> str:
    """A whole percentage, unless that would pass a few for none, or nearly all for all.

    >>> [percent(share) for share in (0, 0.003, 0.143, 0.998, 1)]
    ['0%', '0.3%', '14%', '99.8%', '100%']
    """
    from_an_end = min(share, 1 - share)
    decimals = int(-np.floor(np.log10(100 * from_an_end))) if 1e-6 < from_an_end <= 0.005 else 0
    return f"{share:.{decimals}%}"


_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    r"""Spell out the characters that would steer a terminal or break an SVG file.

    >>> print(printable("site\x1b[2J"))
    site\x1b[2J
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def number(value: float, digits: int = 3, sign: str = "") -> str:
    """At least `digits` significant digits, with an exponent only at the extremes.

    >>> [number(value) for value in (0.62, 29.04, 39912.3, 2e-7)]
    ['0.620', '29.0', '39912', '2.00e-07']
    """
    if not np.isfinite(value):
        return "n/a"
    if value == 0:
        return "0"
    magnitude = int(np.floor(np.log10(abs(value))))
    if not -5 < magnitude < 7:
        return f"{value:{sign}.{digits - 1}e}"
    return f"{value:{sign}.{max(digits - 1 - magnitude, 0)}f}"


def estimate(value: float, low: float, high: float, digits: int = 3, sign: str = "") -> str:
    """A value, and its interval where it has one."""
    value_text, low_text, high_text = (number(part, digits, sign) for part in (value, low, high))
    return value_text if np.isnan(low) else f"{value_text} [{low_text}, {high_text}]"


def p_text(p_value: float) -> str:
    """Write a p-value to three significant digits, or "n/a" if there is none."""
    return "n/a" if pd.isna(p_value) else f"{p_value:.3g}"


def series(items: Iterable[object], last: str = "and") -> str:
    """
    >>> series("abc")
    'a, b and c'
    """
    names = [str(item) for item in items]
    return f" {last} ".join([", ".join(names[:-1]), names[-1]] if len(names) > 2 else names)


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1,027 subjects"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def without_ids(texts: Iterable[str], subjects: Iterable[str]) -> list[str]:
    """Take the subjects' IDs out of the names of files, for a page that may be shared.

    Parameters
    ----------
    texts : iterable of str
        Sentences that may name files.
    subjects : iterable of str
        The IDs. One is also found without its ``sub-``, in another case, or with other leading zeros.

    Returns
    -------
    list of str
        The sentences, with ``*`` for each ID in a file's name or path.

    Examples
    --------
    >>> without_ids(["sub-007_mask.nii.gz has 7 voxels."], ["7"])
    ['sub-*_mask.nii.gz has 7 voxels.']
    """
    cores = {re.sub(r"^(sub-)?0*(?=.)|_ses-.*", "", subject.lower()) for subject in subjects}

    def masked(match: re.Match[str]) -> str:
        name = match[0]
        for core in sorted((core for core in cores if core in name.lower()), key=len, reverse=True):
            before, after = (r"\d" if end.isdigit() else "[a-z]" for end in (core[0], core[-1]))
            name = re.sub(f"(?<!{before})0*{re.escape(core)}(?!{after})", "*", name, flags=re.IGNORECASE)
        return name

    return [re.sub(r"[^\s'(]+\.[a-zA-Z]\w*", masked, text) for text in texts]
