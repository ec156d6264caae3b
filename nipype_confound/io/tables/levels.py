"""Which spellings in a column of levels are one level, which may be, and which only mark a missing value.

Every function takes text that `cells.fold` has folded.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations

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
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_NAMES_SEX = re.compile(r"(?<![a-z])(pt)?(sex|gender)(?![a-z])")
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
    >>> meanings(["m", "male", "nyu 1", "nyu_1", "nyu_2", "a", "ab"])
    {'m': 'male', 'male': 'male', 'nyu 1': 'nyu1', 'nyu_1': 'nyu1', 'nyu_2': 'nyu2', 'a': 'a', 'ab': 'ab'}
    """
    bare = {spelling: _bare(spelling) for spelling in spellings}
    words = {word for word in bare.values() if len(word) > 1}
    standard = {word: level[0] for level in _ROLES for word in level}
    for vocabulary in () if _NAMES_A_PLACE.search(name) else _VOCABULARIES:
        own = {word: level[0] for level in vocabulary for word in level}
        is_shown = words & own.keys() and len(set(bare.values()) - own.keys()) <= _MOST_OTHER_LEVELS
        if is_shown or (vocabulary is _SEX and _NAMES_SEX.search(name)):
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
    is_sex = bool({"male", "female"} & keys or _NAMES_SEX.search(name))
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


def numbers_among_words(spellings: Collection[str], name: str = "") -> list[str]:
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
    numbers = set(filter(_NUMBER.fullmatch, spellings))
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
