"""What a table's cells mean: numbers, levels and missing values.

The functions that compare spellings of levels take text that `fold` has normalised.

- Decimal commas and thousands separators are read. Since ``1,234`` could be either, a file in which every
  such number has three digits after the comma must be separated by semicolons. Both decimal marks in one
  column are refused, as is other text among numbers.
- Empty, ``n/a``, ``NA``, ``NaN``, ``#N/A``, ``NULL`` and ``.`` are missing. Among levels, so are ``unknown``,
  ``not reported``, ``?``, ``#REF!``, and -9 or 999 among words. To keep such subjects as a level, rename it.
- A bound such as ``89+`` or ``<5``, at either end of a column, is read as its number. It caps a target and
  its predictions, and rules out ``--gap``. One that over a fifth of the distinct values pass is refused.
- Levels ignore case, accents and separators, and ``M`` and ``male`` or ``Y`` and ``yes`` are one. Those that
  may be one, such as ``HC`` and ``CN`` or ``S01`` and ``S1``, are refused until they are spelled alike, or
  ``--categorical`` says that they differ. ``M`` and ``F`` beside 1 and 2 are refused.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing

_SEPARATORS = re.compile(r"(?<=[^\W_])[\s_.'\u2019\u2013-]+(?=[^\W_])")
_MARK = re.compile(
    r"""\?+ | _+ | \.* | n/?a | n/d | nan | null | \#(n/a|\w+[!?]|div/0!)
    | unk(n|n?own?)? | missing(data|value)? | undisclosed | unreported | unavailable
    | no(data|answer|info(rmation)?) | blank | (declined?|refused)to(answer|state) | do(not|nt)know
    | not(available|applicable|known|reported|recorded|specified|provided|collected|assessed|stated|given)
    | prefer(red)?notto(say|answer) | unknown(/|or)notreported | unbekannt | inconnue? | desconocido""",
    re.VERBOSE,
)
_DASHES = re.compile(r"[\u2013\u2014\u2212-]+")
_CODE = re.compile(r"-\d+|77+|88+|99+[78]?")
_NUMERIC_LEVEL = re.compile(r"[+-]?\d+(\.\d*)?")
NAMES_SEX = re.compile(r"(?<![a-z])(pt)?(sex|gender)(?![a-z])")
_NAMES_A_PLACE = re.compile(r"(?<![a-z])(site|scanner|cent(er|re))")

_SEX = (
    ("male", "m", "males", "man", "men", "boy", "mannlich", "homme", "masculin", "masculino"),
    (
        "female",
        "f",
        "w",
        "females",
        "fem",
        "woman",
        "women",
        "girl",
        "weiblich",
        "femme",
        "feminin",
        "femenino",
    ),
)
_ANSWERS = (("yes", "y", "true", "t"), ("no", "n", "false", "f"))
_SIDES = (("left", "l", "lefthanded"), ("right", "r", "righthanded"), ("ambidextrous", "a", "ambi"))
_VOCABULARIES = (_SEX, _ANSWERS, _SIDES, (("positive", "pos", "+"), ("negative", "neg", "-")))
"""Each holds the spellings of the levels of one kind of column."""
_MOST_OTHER_LEVELS = 3
"""A column with more, or a column of sites, is not of that kind."""
_ROLES = (
    ("control", "controls", "ctrl", "ctl", "cntrl"),
    ("healthycontrol", "healthycontrols", "hc", "hcs"),
    ("patient", "patients"),
    ("case", "cases"),
)
_LIKELY_SYNONYMS = (
    {
        "control",
        "con",
        "healthycontrol",
        "hc",
        "healthy",
        "normal",
        "nc",
        "cn",
        "nl",
        "cu",
        "hv",
        "td",
        "tdc",
    },
    {"ad", "alzheimer", "alzheimers", "alzheimersdisease"},
    {"asd", "autism"},
    {"sz", "scz", "schz", "schizophrenia"},
)
"""Diagnoses that most studies mean alike, and some tell apart."""


def meanings(spellings: Collection[str], name: str = "") -> dict[str, str]:
    """Give each spelling a key, which it shares with those that are certainly the same level.

    Accents and the separators within a level are ignored. A letter stands for a word, as 'm' does for
    'male', only if the column has a word of that vocabulary or is named for it.

    Parameters
    ----------
    spellings : collection of str
        The distinct cells of one column.
    name : str, optional
        The column's name.

    Returns
    -------
    dict of str to str
        The key of each spelling.

    Examples
    --------
    >>> meanings(["m", "male", "f"])
    {'m': 'male', 'male': 'male', 'f': 'female'}
    >>> meanings(["nyu 1", "nyu_1", "a", "ab"])
    {'nyu 1': 'nyu1', 'nyu_1': 'nyu1', 'a': 'a', 'ab': 'ab'}
    """
    bare = {spelling: _bare(spelling) for spelling in spellings}
    words = {word for word in bare.values() if len(word) > 1}
    standard = {word: level[0] for level in _ROLES for word in level}
    for vocabulary in () if _NAMES_A_PLACE.search(name) else _VOCABULARIES:
        own = {word: level[0] for level in vocabulary for word in level}
        is_shown = words & own.keys() and len(set(bare.values()) - own.keys()) <= _MOST_OTHER_LEVELS
        if is_shown or (vocabulary is _SEX and NAMES_SEX.search(name)):
            standard = own | standard
    return {spelling: standard.get(word, word) for spelling, word in bare.items()}


def missing_marks(spellings: Collection[str], name: str = "") -> set[str]:
    """Find the spellings that only say that a value is missing.

    Parameters
    ----------
    spellings : collection of str
        The distinct cells of one column.
    name : str, optional
        The column's name.

    Returns
    -------
    set of str
        Words such as 'unknown', codes such as -9 among words, and dashes that do not mean 'negative'.
        'none' is a level, as of a medication, except of a sex or a site.

    Examples
    --------
    >>> sorted(missing_marks(["m", "f", "?", "not reported", "-9"])), missing_marks(["+", "-"])
    (['-9', '?', 'not reported'], set())
    """
    marks = {spelling for spelling in spellings if _MARK.fullmatch(_bare(spelling).strip("()[]<>"))}
    dashes = set(filter(_DASHES.fullmatch, spellings))
    codes = set(filter(_CODE.fullmatch, spellings))
    others = set(spellings) - marks - dashes - codes
    keys = set(meanings(others, name).values())
    is_sex = bool({"male", "female"} & keys or NAMES_SEX.search(name))
    if is_sex or (len(keys) > 1 and not keys & {"+", "positive"}):
        marks |= dashes
    if others and all(re.match(r"[^\W\d]", spelling) for spelling in others):
        marks |= codes
    if is_sex:
        marks |= others & {"u", "none", "unspecified", "undetermined", "declined"}
    if is_sex or len(keys) > 2:
        marks |= others & {"refused"}
    if _NAMES_A_PLACE.search(name):
        marks |= others & {"none", "unspecified"}
    return marks


def doubtful_pairs(spellings: Collection[str], name: str = "") -> Iterator[tuple[str, str]]:
    """Find the pairs of levels that may be one, though only the user can say.

    Parameters
    ----------
    spellings : collection of str
        The distinct levels of one column.
    name : str, optional
        The column's name.

    Yields
    ------
    tuple of str
        A word and its initial or plural, two names for one diagnosis, or labels that differ by leading zeros.

    Examples
    --------
    >>> list(doubtful_pairs(["p", "patient", "hc", "cn", "a", "ab"]))
    [('p', 'patient'), ('hc', 'cn')]
    """
    keys = meanings(spellings, name)
    by_initial, by_stem = defaultdict(list), defaultdict(list)
    for spelling, key in keys.items():
        if key.isalpha() and (len(key) >= 4 or key in ("yes", "no")):
            by_initial[key[0]].append(spelling)
        stem = re.sub(r"(?<!\d)0+(?=\d)|(?<=[a-z]{4})s$", "", key)
        by_stem[next((min(names) for names in _LIKELY_SYNONYMS if key in names), stem)].append(spelling)
    pairs = [(spelling, word) for spelling, key in keys.items() for word in by_initial.get(key, ())]
    pairs += [pair for alike in by_stem.values() for pair in combinations(alike, 2)]
    return ((first, second) for first, second in pairs if keys[first] != keys[second])


def _numbers_among_words(spellings: Collection[str], name: str = "") -> list[str]:
    """Find the numbers in a column that also has the sexes, or yes and no, in words.

    Parameters
    ----------
    spellings : collection of str
        The distinct levels of one column.
    name : str, optional
        The column's name.

    Returns
    -------
    list of str
        Codes from a second coding, of which nothing says what they stand for.
    """
    numbers = set(filter(_NUMERIC_LEVEL.fullmatch, spellings))
    keys = set(meanings(set(spellings) - numbers - {""}, name).values())
    is_coded_twice = {"male", "female"} & keys or keys in ({"m", "f"}, {"yes", "no"})
    return sorted(numbers) if is_coded_twice else []


def _bare(spelling: str) -> str:
    """Strip accents and separators, but keep '1.5t' from '15t' and '1-11' from '11-1'."""

    def kept(separator: re.Match[str]) -> str:
        around = separator.string[separator.start() - 1] + separator.string[separator.end()]
        if not around.isdigit():
            return ""
        return "." if separator[0] == "." else "-"

    unaccented = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", spelling))
    return _SEPARATORS.sub(kept, unaccented)


_FAILED_FORMULAS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
MISSING = ("", "n/a", "N/A", "NA", "NaN", "nan", "#N/A", "<NA>", "NULL", ".", *_FAILED_FORMULAS)
_FOLDED_MISSING = frozenset(spelling.casefold() for spelling in MISSING)
_AS_ASCII = {0x2212: "-"} | {0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)}  # full-width forms
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,'\u2019 ])\d{3}(\1\d{3})*(\.\d*)?", re.ASCII)
_SEPARATED = re.compile(r"[+-]?\d+([.,'\u2019\s]\d+)+")
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d)|\d\d?[-/.]\w{1,3}[-/.](\d{4}|\d\d)(?!\d)|\d\d?:\d\d")
_WITH_A_UNIT = re.compile(r"[<>~$'+-]*\d[\d.,'\u2019\s]*[^\d_]*\d?")
_MISSING_CODES = (-999999, -99999, -9999, -999, -888, -777, -99, -9, 999, 9999, 99999, 999999)


def tidy(cell: object) -> str:
    """Return a cell's text without stray spaces. A whole number has no decimal point."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return " ".join(unicodedata.normalize("NFC", str(cell)).replace("\u200b", "").split())


def fold(cell: object) -> str:
    """Normalise a name or a level for comparison, ignoring case, spacing and a final full stop."""
    return unicodedata.normalize("NFKC", tidy(cell)).casefold().rstrip(".")


def natural(text: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts sub-2 before sub-10."""
    parts = re.split(r"(\d+)", text.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text


_VALUE = r"(?P<value>[+\u2212-]?[\d.,]*\d)"
_UNIT = r"(\s?(y|yo|yrs?|years?|months?|days?)(\s(old|of\sage))?)?"
_BOUNDS = {
    (1, True): rf"(>|over|above|(older|more|greater|higher)\sthan)\s?{_VALUE}{_UNIT}",
    (-1, True): rf"(<|under|below|(younger|less|fewer|lower)\sthan)\s?{_VALUE}{_UNIT}",
    (1, False): rf"""(?P<before>(>=|=>|\u2265|at\sleast)\s?)?{_VALUE}{_UNIT}
        (?(before)|\s?(\+|plus|(or|and|&)\s?(older|over|above|more|greater|higher|up)){_UNIT})""",
    (-1, False): rf"""(?P<before>(<=|=<|\u2264|at\smost|up\sto)\s?)?{_VALUE}{_UNIT}
        (?(before)|\s?(or|and|&)\s?(younger|under|below|less|fewer|lower){_UNIT})""",
}
"""The spellings of a bound, by its side and by whether it is strict."""
_MOST_BEYOND = 0.2
"""Of a column's distinct values, the share that may pass a bound, as where only some sites apply it."""


class Bound(NamedTuple):
    """All that a top-coded or bottom-coded cell, such as '89+' or '<5', tells of its value."""

    value: float
    side: int
    """1 if the true value is above, and -1 if it is below."""
    is_strict: bool


@dataclass(frozen=True)
class Notation:
    """How one table writes numbers and missing values."""

    decimal: str = "."
    na_values: tuple[str, ...] = ()
    is_grouped: bool = False
    """Whether the other mark is known to separate thousands. Spaces and apostrophes always do."""

    def numbers(self, cells: pd.Series) -> Array:
        """Read cells as numbers, with NaN for a missing cell and infinity for text."""
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan)
        else:
            codes, distinct = pd.factorize(cells)
            values = np.array([*map(self._number, distinct), np.nan])[codes]
        return np.where(np.isin(values, self._codes), np.nan, values) if self._codes else values

    def bound(self, cell: str) -> Bound | None:
        """Read a cell that gives only a bound.

        >>> Notation().bound("90 or older"), Notation().bound("55-60")
        (Bound(value=90.0, side=1, is_strict=False), None)
        """
        for (side, is_strict), pattern in _BOUNDS.items():
            found = re.fullmatch(pattern, fold(cell), re.VERBOSE)
            if found and math.isfinite(value := self._number(found["value"])):
                return Bound(value, side, is_strict)
        return None

    def _number(self, cell: object) -> float:
        if isinstance(cell, int | float | np.number) and not isinstance(cell, bool):
            return float(cell)
        text = tidy(cell).casefold().translate(_AS_ASCII)
        if text in self._missing:
            return math.nan
        if self.decimal == ",":
            text = text.translate({ord(","): ".", ord("."): ","})
        if _NUMBER.fullmatch(text):
            return float(text)
        grouped = _GROUPED.fullmatch(text)
        if grouped and (self.is_grouped or grouped[1] != ","):
            return float(text.replace(grouped[1], ""))
        return math.inf

    @cached_property
    def _missing(self) -> frozenset[str]:
        return _FOLDED_MISSING | {tidy(value).casefold() for value in self.na_values}

    @cached_property
    def _codes(self) -> list[float]:
        return [float(value) for value in self.na_values if _NUMBER.fullmatch(value)]


def texts(cells: pd.Series) -> Array:
    """Read cells as tidy text, which is empty for a missing cell."""
    codes, distinct = pd.factorize(cells)
    spelled = ["" if text.casefold() in _FOLDED_MISSING else text for text in map(tidy, distinct)]
    return np.array([*spelled, ""], dtype=object)[codes]


@dataclass(frozen=True, eq=False)
class Column:
    """One column, read both as text and as numbers."""

    source: str
    name: str
    text: Array
    numbers: Array
    """As `Notation.numbers` gives them."""
    is_coded: bool = False
    """Whether its data type says that it is categorical."""
    lists_levels: bool = False
    """Whether a BIDS sidecar lists its values as Levels, as it may for a rating too."""
    bounds: Mapping[str, Bound] = field(default_factory=dict)
    """The cells that give only a bound, by their text. Their number is that bound."""

    def __str__(self) -> str:
        return f"{self.source}: column '{self.name}'"

    @property
    def missing(self) -> Array:
        """Which cells are missing."""
        return np.isnan(self.numbers)

    @property
    def is_numeric(self) -> bool:
        """Whether every cell is a number or missing."""
        return not np.isinf(self.numbers).any()

    def take(self, rows: Array) -> "Column":
        """Return some rows. Row -1 gives a missing cell."""
        return replace(
            self, text=np.append(self.text, "")[rows], numbers=np.append(self.numbers, np.nan)[rows]
        )

    def filled_from(self, other: "Column") -> "Column":
        """Return the column with its missing cells taken from another."""
        return replace(
            self,
            text=np.where(self.missing, other.text, self.text),
            numbers=np.where(self.missing, other.numbers, self.numbers),
            bounds={**other.bounds, **self.bounds},
        )

    def without_marks(self) -> "Column":
        """Return the column with words such as 'unknown' as missing values. Their text stays."""
        if self.is_numeric:
            return self
        folded = {text: fold(text) for text in set(self.text[~self.missing])}
        marks = missing_marks(set(folded.values()), fold(self.name))
        is_mark = np.array([folded.get(text) in marks for text in self.text], bool)
        return replace(self, numbers=np.where(is_mark, np.nan, self.numbers))

    def with_bounds(self, notation: Notation) -> "Column":
        """Return the column as numbers, if its only text is bounds such as '89+' at its range's ends."""
        bounds = {}
        for text in dict.fromkeys(self.text[np.isinf(self.numbers)]):
            if (bound := notation.bound(text)) is None:
                return self
            bounds[text] = bound
        if not bounds:
            return self
        cells = zip(self.text, self.numbers, strict=True)
        numbers = np.array([bounds[text].value if text in bounds else number for text, number in cells])
        distinct, bounded = np.unique(numbers[~self.missing]), replace(self, numbers=numbers, bounds=bounds)
        shares_beyond = [np.mean(own.side * (distinct - own.value) > 0) for own in bounds.values()]
        return bounded if max(shares_beyond) <= _MOST_BEYOND and np.less(*bounded.limits) else self

    @property
    def is_bound(self) -> Array:
        """Which cells give only a bound."""
        return np.isin(self.text, list(self.bounds))

    @property
    def limits(self) -> tuple[float, float]:
        """The range within which every cell's value is known exactly."""
        held = [self.bounds[text] for text in set(self.text[self.is_bound])]
        return (
            max((own.value for own in held if own.side < 0), default=-math.inf),
            min((own.value for own in held if own.side > 0), default=math.inf),
        )

    def in_order(self, levels: Iterable[str]) -> list[str]:
        """Sort some of the column's levels, by their values if it is numeric."""
        levels = sorted(levels, key=natural)
        if not self.is_numeric:
            return levels
        return sorted(levels, key=lambda own: self.bounds[own][:2] if own in self.bounds else (float(own), 0))

    def spellings(self) -> Array:
        """Return each cell as it is written, except that '1.0' is '1' and a missing cell is empty."""
        cells = zip(self.text, self.numbers, strict=True)
        spelled = [
            tidy(number) if math.isfinite(number) and text not in self.bounds else text
            for text, number in cells
        ]
        return np.where(self.missing, "", np.array(spelled, object))

    def levels(self) -> Array:
        """Return each cell's level, in its commonest spelling: 'M', 'm' and 'male' are one."""
        spelled = self.spellings()
        counts = Counter(spelled)
        keys = level_keys(counts, self.name)
        commonest = {keys[own]: own for own in sorted(counts, key=lambda s: (-counts[s], s))[::-1]}
        return np.array([commonest[keys[own]] for own in spelled], object)

    def refuse_two_codings(self) -> None:
        """Refuse 1 and 2 beside 'M' and 'F', since nothing says which is which."""
        if numbers := _numbers_among_words({fold(own) for own in set(self.spellings())}, fold(self.name)):
            raise InputError(
                f"{self} holds numbers ({listing(numbers, 4)}) as well as words, and nothing says what they "
                "stand for. Write each level in one way, or pass a number that means missing to --na-values."
            )

    def checked_numbers(self, advice: str = "") -> Array:
        """Return the numbers, having refused text and missing-value codes."""
        if not self.is_numeric:
            raise not_a_number(str(self), self.text[np.isinf(self.numbers)], advice)
        refuse_missing_codes(str(self), self.numbers)
        return self.numbers


def level_keys(spellings: Iterable[str], name: str) -> dict[str, str]:
    """Give each spelling a key that it shares with the other spellings of its level.

    Parameters
    ----------
    spellings : iterable of str
        Cells of one column, and any levels that they are to be matched with.
    name : str
        The column's name.

    Returns
    -------
    dict of str to str
        The key of each spelling.
    """
    folded = {spelling: fold(spelling) for spelling in spellings}
    keys = meanings(set(folded.values()), fold(name))
    return {spelling: keys[own] for spelling, own in folded.items()}


def spelled_like(levels: Iterable[str], known: Sequence[str], name: str) -> list[str]:
    """Spell levels as another table, or a saved model, spells them.

    Parameters
    ----------
    levels : iterable of str
        The levels to respell.
    known : sequence of str
        The spellings to use.
    name : str
        The column's name.

    Returns
    -------
    list of str
        Each level as in `known`, or unchanged if it is none of those.

    Examples
    --------
    >>> spelled_like(["male", "f", "X"], ["F", "M"], "sex")
    ['M', 'F', 'X']
    """
    levels = list(levels)
    keys = level_keys({*levels, *known}, name)
    by_case, by_key = {fold(own): own for own in known}, {keys[own]: own for own in known}
    return [by_case.get(fold(level), by_key.get(keys[level], level)) for level in levels]


def is_malformed_number(cell: str) -> bool:
    """Whether text is a number with something wrong, such as '2.5 mm', and not a date or a label."""
    return bool(_WITH_A_UNIT.fullmatch(cell)) and not DATE.match(cell)


def not_a_number(where: str, cells: Sequence[str] | Array, advice: str = "") -> InputError:
    """Make the error for cells that should have been numbers."""
    found = f"{where} holds '{cells[0]}'" + (
        f" and {len(cells) - 1} more such cells" if len(cells) > 1 else ""
    )
    if _SEPARATED.fullmatch(cells[0]):
        return InputError(
            f"{found}, where a separator could mark decimals or thousands. "
            "Save the table with one decimal mark throughout and no thousands separators."
        )
    remedy = "Correct it, or pass it to --na-values if it means missing."
    return InputError(f"{found}, which is not a number. {remedy} {advice}".strip())


def missing_codes(values: Array) -> list[float]:
    """Find the customary codes for a missing value that lie far from a column's other values."""
    if not (values == values.round()).any() or not (is_code := np.isin(values, _MISSING_CODES)).any():
        return []
    rest = values[~is_code & np.isfinite(values)]
    return [code for code in np.unique(values[is_code]) if _stands_apart(code, rest)]


def _stands_apart(code: float, rest: Array) -> bool:
    if code <= -999 and (rest >= 0).all():
        return True
    spread = np.ptp(rest) if len(rest) >= 10 else 0
    return spread > 0 and np.abs(rest - code).min() > 3 * spread


def refuse_missing_codes(where: str, values: Array, subjects: Array | None = None) -> None:
    """Refuse a column that holds a code such as -9999, and point to ``--na-values``."""
    for code in missing_codes(values):
        who = "" if subjects is None else f" ({listing(quoted(subjects[values == code]), 3)})"
        raise InputError(
            f"{where} holds {code:.0f} for {count(int((values == code).sum()), 'subject')}{who}, which looks "
            f"like a missing-value code. Pass --na-values {code:.0f} to leave them out."
        )


def count(number: int, noun: str) -> str:
    """Spell a number with its noun, as in '1 subject' or '1,200 subjects'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(names: Iterable[object]) -> list[str]:
    """Put each name in single quotation marks."""
    return [f"'{name}'" for name in names]
