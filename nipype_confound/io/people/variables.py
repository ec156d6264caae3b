"""From a column to a target or a confound: deciding between a quantity and levels."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.suspects.values import CODES
from nipype_confound.io.tables.cells import Column, fold, natural, quoted, refuse_missing_codes, tidy
from nipype_confound.methods.sample.cohort import Variable
from nipype_confound.options.inputs import ParticipantOptions

_NAMES_A_CODE = re.compile(
    r"(?<![a-z])(site|scanner|cent(er|re)|batch|cohort|study|ethnic|race)", re.IGNORECASE
)
_ALMOST_A_NUMBER = re.compile(
    r"[<>\u2264\u2265~=$']*\s*[+-]?\d[\d.,'\u2019\s]*(\+|%|([-\u2013/]|to)[\d.,\s]+)?"
)
_NEGATIVE_CLASS = re.compile(
    r"""(.*[\W_]|healthy|normal)?(controls?|controle|kontrollen?|comparisons?|volunteers?|normal|unimpaired)
    ([\W_](group|subjects?|participants?))?
    | healthy.* | typical(ly.?develop.*)? | neurotypical | cognitively.?(normal|unimpaired|intact|healthy)
    | c(n?trl?|tl|nt|on|ont|o)s? | hcs? | nc | cn | cu | nl | hv | hs | nt | td | tdc | typ | ncs | wt
    | no | n | false | neg(ative)? | absent | never.* | none | sham | placebo | stable.* | smci
    | non.+ | (no|not|without)[\W_].+ | un(affected|checked|exposed|treated|impaired)""",
    re.VERBOSE,
)
_FEW_LEVELS = 10
_MOST_CLASSES, _FEWEST_IN_A_CLASS = 20, 5


def read_target(column: Column, options: ParticipantOptions, notes: list[str]) -> Variable:
    """A score, two classes in the order (negative, positive), or several classes."""
    target = _as_levels(column)
    if len(target.levels) == 1:
        raise InputError(
            f"{column} is '{target.levels[0]}' for every subject, so there is nothing to predict."
        )
    if len(target.levels) == 2 and not _is_among(column, options.continuous):
        return _two_classes(column, target, options.positive_class, notes)
    if _is_declared(column, options) or not (column.is_numeric or _is_spoiled_number(column, target)):
        return _several_classes(column, target, options.positive_class, notes)
    if options.positive_class is not None:
        raise InputError(
            f"{column} is a score with {len(target.levels)} values, so it has no --positive-class."
        )
    if (
        len(target.levels) <= 5
        and (column.numbers % 1 == 0).all()
        and not _is_among(column, options.continuous)
    ):
        notes.append(
            f"'{column.name}' has {len(target.levels)} whole values and is read as a score. "
            f"If they are classes, pass --categorical '{column.name}'."
        )
    return _quantity(column)


def read_confound(column: Column, options: ParticipantOptions, notes: list[str]) -> Variable:
    coded = _as_levels(column)
    if _is_declared(column, options):
        notes += _likely_unknowns(coded)
        return coded
    if column.lists_levels and column.is_numeric and not _is_among(column, options.continuous):
        notes.append(
            f"'{column.name}' is read as --categorical, since its JSON sidecar lists Levels. "
            f"If it is a quantity, pass --continuous '{column.name}'."
        )
        notes += _likely_unknowns(coded)
        return coded
    advice = f"If the values are categories, pass --categorical '{column.name}'."
    if _is_among(column, options.continuous) or _is_spoiled_number(column, coded):
        return _quantity(column, advice)
    if not column.is_numeric:
        notes += _likely_respellings(coded)
        return coded
    values, n_levels = column.checked_numbers(), len(coded.levels)
    if n_levels == 2:
        notes.append(
            f"'{column.name}' has two values ({listing(coded.levels)}), and is read as --categorical."
        )
        return coded
    if n_levels > 2 and (values % 1 == 0).all():
        if _NAMES_A_CODE.search(column.name):
            raise InputError(
                f"{column} holds whole numbers ({listing(coded.levels, 4)}) that look like codes. "
                f"Pass --categorical '{column.name}', or --continuous '{column.name}' if it is a quantity."
            )
        if n_levels <= min(_FEW_LEVELS, len(values) / 3):
            notes.append(f"'{column.name}' has {n_levels} whole values and is read as a quantity. {advice}")
    return _quantity(column)


def read_plainly(column: Column, options: ParticipantOptions) -> Variable:
    """A confound of subjects to be predicted, who may be too few to judge its kind by."""
    is_text = not column.is_numeric and not _is_among(column, options.continuous)
    if is_text or _is_declared(column, options):
        return _as_levels(column)
    return Variable(column.name, column.checked_numbers())


def read_groups(column: Column, option: str) -> Variable:
    """Groups to compare. A subject without a value has the code -1."""
    known = _as_levels(column.take(np.flatnonzero(~column.missing)))
    if not 2 <= len(known.levels) <= _MOST_CLASSES:
        raise InputError(
            f"{option} compares from 2 to {_MOST_CLASSES} groups, and {column} has {len(known.levels)}. "
            f"Name a column of groups, or a condition such as '{column.name} > 0'."
        )
    codes = np.full(len(column.missing), -1.0)
    codes[~column.missing] = known.values
    return Variable(column.name, codes, known.levels)


def coded_like(column: Column, variable: Variable) -> Variable:
    """Another table's column, in the terms of one of the cohort's variables."""
    if not variable.is_categorical:
        return Variable(variable.name, column.checked_numbers())
    levels = column.levels()
    codes = pd.Index(map(fold, variable.levels)).get_indexer(pd.Index(map(fold, levels)))
    if (codes < 0).any():
        raise InputError(
            f"{column} holds {listing(quoted(sorted(set(levels[codes < 0]))))}, which no participant has. "
            f"Their levels are {listing(variable.levels)}."
        )
    return Variable(variable.name, codes.astype(float), variable.levels)


def may_be_quantity(column: Column, options: ParticipantOptions) -> bool:
    """Whether a column is numbers that nothing marks as levels."""
    if not column.is_numeric or _is_among(column, options.continuous):
        return column.is_numeric
    is_code = _NAMES_A_CODE.search(column.name) and (column.numbers % 1 == 0).all()
    return not (is_code or column.lists_levels or _is_declared(column, options))


def _quantity(column: Column, advice: str = "") -> Variable:
    return Variable(column.name, column.checked_numbers(advice))


def _is_among(column: Column, names: Sequence[str]) -> bool:
    return fold(column.name) in map(fold, names)


def _is_declared(column: Column, options: ParticipantOptions) -> bool:
    is_coded = column.is_coded and not _is_among(column, options.continuous)
    return is_coded or _is_among(column, [*options.categorical, options.site_column or ""])


def _as_levels(column: Column) -> Variable:
    refuse_missing_codes(str(column), np.where(column.numbers < 0, column.numbers, np.nan))
    cells = column.levels()
    levels = sorted(set(cells), key=float) if column.is_numeric else sorted(set(cells), key=natural)
    return Variable(column.name, pd.Index(levels).get_indexer(cells).astype(float), tuple(levels))


def _likely_respellings(coded: Variable) -> list[str]:
    """Notes on levels such as 'M' and 'male', or "Guy's" and 'Guys', which only the user can merge."""
    letters = {level: re.sub(r"[\W_]", "", fold(level)) for level in coded.levels[:100]}
    return [
        f"'{coded.name}': '{first}' and '{second}' count as two levels. If they are one, spell them alike."
        for (first, a), (second, b) in itertools.combinations(letters.items(), 2)
        if a == b or a == b[:1]
    ][:3]


def _likely_unknowns(coded: Variable) -> list[str]:
    """A note on levels such as -1 or 999 among 1, 2, 3."""
    numbers = pd.to_numeric(pd.Series(coded.levels), errors="coerce")
    is_code = numbers.isin(CODES) & ((numbers < 0) | (numbers > 10 * len(numbers)))
    if not is_code.any() or (~is_code).sum() < 2 or not (numbers[~is_code] < 2 * len(numbers)).all():
        return []
    codes = " ".join(np.array(coded.levels)[is_code])
    return [
        f"'{coded.name}' has a level for each of {codes}. If that means missing, pass --na-values {codes}."
    ]


def _is_spoiled_number(column: Column, coded: Variable) -> bool:
    """Whether text is more likely a quantity with '89+' or '61 y' in it than a set of categories."""
    if column.is_numeric:
        return False
    with_digit = sum(bool(re.match(r"\W*\d", level)) for level in coded.levels)
    is_near = any(map(_ALMOST_A_NUMBER.fullmatch, coded.levels))
    return is_near or bool(np.isfinite(column.numbers).any()) or with_digit > _FEW_LEVELS


def _several_classes(column: Column, target: Variable, positive: str | None, notes: list[str]) -> Variable:
    levels, counts = np.array(target.levels), np.bincount(target.codes)
    as_score = f" If they are labels for numbers, pass --continuous '{column.name}'."
    as_score *= column.is_coded or column.is_numeric
    sizes = np.array([f"'{level}' ({count})" for level, count in zip(levels, counts, strict=True)])
    if len(levels) > _MOST_CLASSES:
        raise InputError(
            f"{column} has {len(levels)} classes ({listing(levels)}), and a target can have {_MOST_CLASSES}. "
            f"Choose some with --query.{as_score}"
        )
    if (is_small := counts < _FEWEST_IN_A_CLASS).any():
        raise InputError(
            f"{column} has {len(levels)} classes, and fewer than {_FEWEST_IN_A_CLASS} subjects in "
            f"{listing(sizes[is_small])}. Correct their spelling, or leave them out with --query or "
            f"--na-values.{as_score}"
        )
    if positive is not None:
        raise InputError(
            f"{column} has {len(levels)} classes, so it has no --positive-class. For one against the rest, "
            f"pass --target \"{column.name} == '{positive}'\"."
        )
    notes.append(f"'{target.name}' is read as {len(levels)} classes: {listing(sizes, 20)}.{as_score}")
    notes += _likely_respellings(target) + _likely_unknowns(target)
    return target


def _two_classes(column: Column, target: Variable, positive: str | None, notes: list[str]) -> Variable:
    folded = [fold(level) for level in target.levels]
    if positive is None:
        swap = bool(_NEGATIVE_CLASS.fullmatch(folded[1])) and not _NEGATIVE_CLASS.fullmatch(folded[0])
    else:
        wanted = fold(re.sub(r"(?<=\d)\.0+$", "", tidy(positive)))
        spelled = dict(zip(map(fold, column.text), target.codes, strict=True)) | {folded[0]: 0, folded[1]: 1}
        if wanted not in spelled:
            raise InputError(
                f"--positive-class: {column} has no '{positive}', only {listing(target.levels)}."
            )
        swap = spelled[wanted] == 0
    if swap:
        target = Variable(target.name, 1 - target.values, target.levels[::-1])
    advice = "" if positive else " Change that with --positive-class."
    notes.append(
        f"'{target.name}': the positive class is '{target.levels[1]}', against '{target.levels[0]}'.{advice}"
    )
    return target
