"""Deciding whose each row or file is, from the ID that its label holds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import quoted

_WORD = re.compile(r"[^\W_]+")
_NOISE = re.compile(
    r"\.(nii|img|hdr|mgh|mgz|gii)(\.gz)?$|(?<=\d)\.0$|(?<![^\W_])ses-|\.long\.[^/]*", re.IGNORECASE
)
_SUB = re.compile(r"^sub[-_ ]|sub-", re.IGNORECASE)
_PREFIX = re.compile(r"((s\d*)?(mw)?(m0?)?w?[mr]?([cp][0-6]r?)?)((?i:sub(j|ject)?))?")
_FRACTION = re.compile(r"[+-]?\d+[.,]\d*[1-9]\d*")
_WARPED_TISSUE = re.compile(r".*w.?[cp]\d")
_PERSON = re.compile(r"sub(j|ject)?|participant|patient|case|id|s|p", re.IGNORECASE)
_COUNTS_OTHER_THINGS = re.compile(
    r"run|echo|row|line|index|frame|roi|region|parcel|node|label|area|network|cluster|component|ic|edge|feature",
    re.IGNORECASE,
)

Key = tuple[str, ...]


class _Hit(NamedTuple):
    """A run of a label's words that spells an ID."""

    start: int
    stop: int
    subjects: tuple[str, ...]
    places: tuple[int, ...]
    """For a bare number, its position among the words from either end; otherwise empty."""
    is_loose: bool = False
    """Whether it is a small number after a word that does not say whose it is, as in 'phantom_3'."""


def match_subjects(subjects: Iterable[str], labels: Sequence[str], source: str) -> list[str | None]:
    """Find the subject whose ID each label holds.

    An ID matches whole words of a label. Case, separators, ``sub-``, SPM's and CAT12's prefixes and
    leading zeros may differ, provided that only one ID fits.

    Parameters
    ----------
    subjects : iterable of str
        The known IDs.
    labels : sequence of str
        File names, or another table's IDs.
    source : str
        What a refusal calls the labels.

    Returns
    -------
    list of str or None
        Each label's subject.

    Examples
    --------
    >>> match_subjects(["sub-1", "IXI002"], ["mwc1IXI002-T1", "sub-10_T1w", "01"], "the images")
    ['IXI002', None, 'sub-1']
    """
    known = set(subjects) - {""}
    inexact = {label for label in labels if label and label not in known and not _FRACTION.fullmatch(label)}
    index = _Index(known if inexact else ())
    hits = {label: index.hits(label) for label in inexact}
    n_loose = sum(bool(found) and all(hit.is_loose for hit in found) for found in hits.values())
    n_others = len(known.intersection(labels)) + sum(
        any(not hit.places for hit in found) for found in hits.values()
    )
    if n_others > n_loose:  # where most labels spell an ID, one that only holds a number is a stranger's
        hits = {label: [hit for hit in found if not hit.is_loose] for label, found in hits.items()}
    places = _likeliest_places(hit for found in hits.values() for hit in found)
    matches = {label: _sole(label, found, places, source) for label, found in hits.items()}
    return [label if label in known else matches.get(label) for label in labels]


def is_spelled(subject: str, label: str) -> bool:
    """Whether a label and the ID that it matches have more in common than a number.

    >>> is_spelled("sub-01", "SUB_1"), is_spelled("IXI002", "mwc1IXI002"), is_spelled("1", "sub-01")
    (True, True, False)
    """
    has_letters = not all(word.isdigit() for word in _words(subject)[0])
    return has_letters or bool(_SUB.search(subject) and _SUB.search(label))


def has_foreign_words(label: str) -> bool:
    """Whether a label holds words that are no number and do not mean 'subject'."""
    return any(
        not word.isdigit() and not _PERSON.fullmatch(word.rstrip("0123456789")) for word in _words(label)[0]
    )


def _words(text: str) -> tuple[list[str], int | None]:
    """The words of an ID or a label, and which of them follows ``sub-``."""
    before, *after = _SUB.split(_NOISE.sub("", text), maxsplit=1)
    words = _WORD.findall(before)
    return (words + _WORD.findall(after[0]), len(words)) if after else (words, None)


def _unpadded(key: Key) -> Key:
    return tuple(word.lstrip("0") or "0" if word.isdigit() else word for word in key)


def _unprefixed(word: str) -> Iterator[str]:
    """The word, then what is left of it without each prefix that it may have."""
    yield word
    for cut in range(1, min(len(word), 16)):
        splits_number = word[cut - 1 : cut + 1].isdigit() and not _WARPED_TISSUE.fullmatch(word[:cut])
        if not splits_number and _PREFIX.fullmatch(word[:cut]):
            yield word[cut:]


class _Index:
    """IDs by their words, with and without leading zeros."""

    def __init__(self, subjects: Iterable[str]) -> None:
        self._spelled: dict[Key, list[str]] = defaultdict(list)
        self._unpadded: dict[Key, list[str]] = defaultdict(list)
        for subject in sorted(subjects):
            key = tuple(word.casefold() for word in _words(subject)[0])
            self._spelled[key].append(subject)
            self._unpadded[_unpadded(key)].append(subject)
        self._lengths = {len(key) for key in self._spelled} - {0}

    def hits(self, label: str) -> list[_Hit]:
        words, anchor = _words(label)
        spans = [(start, start + n) for n in self._lengths for start in range(len(words) - n + 1)]
        hits = []
        for start, stop in spans:
            if anchor is None or start <= anchor < stop:
                key, subjects = self._look_up(words[start:stop])
                is_bare = anchor is None and len(words) > 1 and len(key) == 1 and key[0].isdigit()
                before = words[start - 1] if is_bare and start else ""
                if subjects and not _COUNTS_OTHER_THINGS.fullmatch(before):
                    is_loose = bool(before) and len(key[0].lstrip("0")) < 4 and not _PERSON.fullmatch(before)
                    hits.append(
                        _Hit(start, stop, subjects, (start, start - len(words)) if is_bare else (), is_loose)
                    )
        return hits

    def _look_up(self, words: list[str]) -> tuple[Key, tuple[str, ...]]:
        for first in _unprefixed(words[0]):
            key = tuple(word.casefold() for word in (first, *words[1:]))
            if subjects := self._spelled.get(key) or self._unpadded.get(_unpadded(key)):
                return key, tuple(subjects)
        return (), ()


def _likeliest_places(hits: Iterable[_Hit]) -> set[int]:
    """Where in the labels a bare number is the ID, and not a run or a site: where it names most subjects."""
    named = defaultdict(set)
    for hit in hits:
        for place in hit.places:
            named[place].add(hit.subjects)
    most = max(map(len, named.values()), default=0)
    return {place for place, subjects in named.items() if len(subjects) == most}


def _sole(label: str, hits: list[_Hit], places: set[int], source: str) -> str | None:
    hits = [hit for hit in hits if not hit.places or places.intersection(hit.places)]
    longest = [a for a in hits if not any(b != a and b.start <= a.start and a.stop <= b.stop for b in hits)]
    subjects = sorted({subject for hit in longest for subject in hit.subjects})
    if len(subjects) > 1:
        raise InputError(
            f"In {source}, '{label}' could be any of the subjects {listing(quoted(subjects))}. "
            "Spell the IDs alike on both sides."
        )
    return subjects[0] if subjects else None
