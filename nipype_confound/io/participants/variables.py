"""From a column to a target, a confound or a covariate that ComBat preserves.

- Whole numbers under a name such as ``site`` or ``diagnosis`` are refused until ``--categorical`` or
  ``--continuous`` says which they are. A confound whose values are all among the ``Levels`` of a BIDS sidecar
  is categorical. A constant confound is dropped.
- The site is ``--site-column``; or else the categorical confound that is named like a site, a centre, a
  scanner or a batch, in that order; or else the only one with more than two levels, or the only one at all.
  Sex, diagnosis and the like never count.
- A ``--preserve`` covariate may not be made from the target, or explain over 90% of it. One that is tied to
  both the target and the site must be among the confounds too, since the error in its effect marks each site.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import beta

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.data.encoding import design_of
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.suspects import CODES
from nipype_confound.io.tables.cells import (
    Column,
    count,
    doubtful_pairs,
    fold,
    quoted,
    refuse_missing_codes,
    spelled_like,
    tidy,
)
from nipype_confound.io.tables.expressions import as_argument
from nipype_confound.options.table import ParticipantOptions

_NAMES_A_CODE = re.compile(
    r"(?<![a-z])(site|scanner|cent(er|re)|batch|cohort|study|ethnic|race)", re.IGNORECASE
)
_NAMES_CLASSES = re.compile(
    r"(site|scanner|cent(er|re)|hospital|clinic|institution|location|manufacturer|vendor|protocol|coil"
    r"|dx|dx.?group|diagnosis|^group|subtype|marital(.status)?)[\W_]?(id|code|no|num(ber)?)?$",
    re.IGNORECASE,
)
"""With a few whole values, such a column is more likely a code than a quantity."""
_NAMES_A_TIME = re.compile(r"(?<![a-z])(age|years?|months?|days?|time)(?![a-z])", re.IGNORECASE)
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
    """Read a column as a score, as two classes in the order (negative, positive), or as several."""
    target = _as_levels(column)
    if len(target.levels) == 1:
        raise InputError(
            f"{column} is '{target.levels[0]}' for every subject, so there is nothing to predict."
        )
    if len(target.levels) == 2 and not _is_among(column, options.continuous):
        _check_levels(column, target, options, notes)
        return _two_classes(column, target, options.positive_class, notes)
    if _is_declared(column, options) or not (column.is_numeric or _is_spoiled_number(column, target)):
        _check_levels(column, target, options, notes)
        return _several_classes(column, target, options.positive_class, notes)
    if options.positive_class is not None:
        raise InputError(
            f"{column} is a score with {len(target.levels)} values, so it has no --positive-class."
        )
    if _looks_like_classes(column, target) and not _is_among(column, options.continuous):
        raise _codes_or_quantity(column, target)
    if (
        len(target.levels) <= 5
        and column.is_numeric
        and (column.numbers % 1 == 0).all()
        and not _is_among(column, options.continuous)
    ):
        notes.append(
            f"'{column.name}' has {len(target.levels)} whole values and is read as a score. "
            f"If they are classes, pass --categorical '{column.name}'."
        )
    return _score(column, notes)


def read_confound(column: Column, options: ParticipantOptions, notes: list[str]) -> Variable:
    """Read a column as a quantity or as levels, adding to `notes` how that was decided."""
    coded = _as_levels(column)
    if _is_declared(column, options):
        _check_levels(column, coded, options, notes)
        return coded
    if column.lists_levels and column.is_numeric and not _is_among(column, options.continuous):
        notes.append(
            f"'{column.name}' is read as --categorical, since its JSON sidecar lists Levels. "
            f"If it is a quantity, pass --continuous '{column.name}'."
        )
        _check_levels(column, coded, options, notes)
        return coded
    advice = f"If the values are categories, pass --categorical '{column.name}'."
    if _is_among(column, options.continuous) or _is_spoiled_number(column, coded):
        return _quantity(column, notes, advice)
    if not column.is_numeric:
        _check_levels(column, coded, options, notes)
        return coded
    values, n_levels = column.checked_numbers(), len(coded.levels)
    if n_levels == 2:
        notes.append(
            f"'{column.name}' has two values ({listing(coded.levels)}), and is read as --categorical."
        )
        return coded
    if n_levels > 2 and (values % 1 == 0).all():
        if _NAMES_A_CODE.search(column.name) or _looks_like_classes(column, coded):
            raise _codes_or_quantity(column, coded)
        if n_levels <= min(_FEW_LEVELS, len(values) / 3):
            notes.append(f"'{column.name}' has {n_levels} whole values and is read as a quantity. {advice}")
    return _quantity(column, notes)


def read_plainly(column: Column, options: ParticipantOptions, notes: list[str]) -> Variable:
    """Read a confound of subjects to be predicted, who may be too few to judge its kind by.

    Parameters
    ----------
    column : Column
        One value for each new subject.
    options : ParticipantOptions
        They say which columns the model holds to be categorical.
    notes : list of str
        Receives a note on top-coded values.

    Returns
    -------
    Variable
        Levels keep each of their spellings, since the model's own decide which are one.
    """
    is_text = not column.is_numeric and not _is_among(column, options.continuous)
    if is_text or _is_declared(column, options):
        return _coded(column, column.spellings())
    return _quantity(column, notes)


def read_groups(column: Column, option: str, options: ParticipantOptions, notes: list[str]) -> Variable:
    """Read the groups that an option such as ``--gap-by`` compares, or a quantity in their place.

    Parameters
    ----------
    column : Column
        A column of levels, or a condition. Numbers with more than ten values are a quantity.
    option : str
        How a refusal names the option.
    options : ParticipantOptions
        They say whether doubtful levels are meant as they are.
    notes : list of str
        Receives a note on spellings that were merged.

    Returns
    -------
    Variable
        A subject without a value has the code -1, or NaN in a quantity.
    """
    present = column.take(np.flatnonzero(~column.missing))
    known = _as_levels(present)
    has_many = len(known.levels) > _FEW_LEVELS
    is_quantity = has_many and may_be_quantity(present, options)
    if known.levels[1:] and (_is_among(column, options.continuous) or is_quantity):
        values = np.full(len(column.missing), np.nan)
        values[~column.missing] = _quantity(present, notes).values
        return Variable(column.name, values)
    if not 2 <= len(known.levels) <= _MOST_CLASSES:
        raise InputError(
            f"{option} compares from 2 to {_MOST_CLASSES} groups, and {column} has {len(known.levels)}. "
            f"Name a column of groups or of a quantity, or a condition such as '{column.name} > 0'."
        )
    _check_levels(present, known, options, notes)
    codes = np.full(len(column.missing), -1.0)
    codes[~column.missing] = known.values
    return Variable(column.name, codes, known.levels)


def coded_like(column: Column, variable: Variable) -> Variable:
    """Code another table's column as one of the cohort's variables is coded."""
    if not variable.is_categorical:
        return Variable(variable.name, np.clip(column.checked_numbers(), *variable.limits))
    levels = np.array(spelled_like(column.levels(), variable.levels, variable.name), object)
    codes = pd.Index(variable.levels).get_indexer(pd.Index(levels))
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
    is_code = _NAMES_A_CODE.search(column.name) and (column.numbers[~column.missing] % 1 == 0).all()
    return not (is_code or column.lists_levels or _is_declared(column, options))


def _quantity(column: Column, notes: list[str], advice: str = "") -> Variable:
    if column.is_bound.any():
        values = listing(f"{value:g}" for value in np.unique(column.numbers[column.is_bound]))
        notes.append(f"{_about_bounds(column)}, which is read as {values}.")
    return Variable(column.name, column.checked_numbers(advice))


def _score(column: Column, notes: list[str]) -> Variable:
    """A censored target is predicted up to its bound, which makes it exactly known for every subject.

    Leaving the censored out would select subjects by their target. Exact values beyond the bound are capped
    too, or the target would mean another thing at a site that does not apply it.
    """
    low, high = column.limits
    if column.is_bound.any():
        ends = [
            f"{end:g} means {end:g} or {more}"
            for end, more in ((low, "less"), (high, "more"))
            if np.isfinite(end)
        ]
        notes.append(
            f"{_about_bounds(column)}. So it is capped, and its predictions are too: {' and '.join(ends)}, "
            "and the scores say nothing of errors beyond that."
        )
    return Variable(column.name, np.clip(column.checked_numbers(), low, high), limits=(low, high))


def _about_bounds(column: Column) -> str:
    cells = column.text[column.is_bound]
    spellings = " or ".join(quoted(column.in_order(set(cells))))
    return f"For {count(len(cells), 'subject')}, '{column.name}' is given only as {spellings}"


def _is_among(column: Column, names: Sequence[str]) -> bool:
    return fold(column.name) in map(fold, names)


def _is_declared(column: Column, options: ParticipantOptions) -> bool:
    is_coded = column.is_coded and not _is_among(column, options.continuous)
    return is_coded or _is_among(column, [*options.categorical, options.site_column or ""])


def _as_levels(column: Column) -> Variable:
    column.refuse_two_codings()
    return _coded(column, column.levels())


def _coded(column: Column, cells: Array) -> Variable:
    refuse_missing_codes(str(column), np.where(column.numbers < 0, column.numbers, np.nan))
    levels = column.in_order(set(cells))
    return Variable(column.name, pd.Index(levels).get_indexer(cells).astype(float), tuple(levels))


def _check_levels(column: Column, coded: Variable, options: ParticipantOptions, notes: list[str]) -> None:
    """Refuse levels that may be one or may mean missing, and note the spellings that were merged."""
    folded = {fold(level): level for level in coded.levels}
    pairs = [f"'{folded[a]}' and '{folded[b]}'" for a, b in doubtful_pairs(folded, fold(column.name))]
    if pairs and not _is_among(column, options.categorical):
        raise InputError(
            f"{column} holds levels that may be one: {listing(pairs, 3)}. Spell them alike or, if they "
            f"differ, pass --categorical '{column.name}'."
        )
    if (codes := " ".join(_codes_among_levels(column, coded))) and options.outliers != "keep":
        raise InputError(
            f"{column} has levels that look like codes for a missing value: {codes}. "
            f"Pass --na-values {codes} or, if they are real, --outliers keep."
        )
    spelled = sorted(set(zip(column.spellings(), column.levels(), strict=True)))
    if merged := [f"'{own}' as '{level}'" for own, level in spelled if fold(own) != fold(level)]:
        notes.append(f"'{column.name}' spells a level in several ways. Read {listing(merged)}.")


def _codes_among_levels(column: Column, coded: Variable) -> list[str]:
    """Levels such as -1 or 999 among 1, 2 and 3. A scale of -1 to 1 has none, and a site may be number 9."""
    if not column.is_numeric or column.bounds:
        return []
    numbers = np.array(coded.levels, float)
    highest = 10 * len(numbers) if _NAMES_A_CODE.search(column.name) else 2 * len(numbers)
    is_negative = (numbers < 0) & (numbers[0] != -numbers[-1])
    is_code = np.isin(numbers, list(CODES)) & (is_negative | (numbers > highest))
    rest = numbers[~is_code]
    is_counted = len(rest) >= 2 and (rest < 2 * len(numbers)).all()
    is_code &= (numbers < 0) | (numbers > rest.max(initial=0) + 3)
    return [level for level, own in zip(coded.levels, is_code, strict=True) if own and is_counted]


def _looks_like_classes(column: Column, coded: Variable) -> bool:
    is_few = len(coded.levels) <= min(_FEW_LEVELS, len(column.numbers) / 3)
    is_whole = column.is_numeric and (column.numbers % 1 == 0).all()
    is_named = _NAMES_CLASSES.search(column.name) and not _NAMES_A_TIME.search(column.name)
    return bool(is_few and is_whole and is_named)


def _codes_or_quantity(column: Column, coded: Variable) -> InputError:
    return InputError(
        f"{column} holds whole numbers ({listing(coded.levels, 4)}) that look like codes. "
        f"Pass --categorical '{column.name}', or --continuous '{column.name}' if it is a quantity."
    )


def _is_spoiled_number(column: Column, coded: Variable) -> bool:
    """Whether text is more likely a quantity with '55-60' or '61 y' in it than a set of categories."""
    if column.is_numeric:
        return False
    with_digit = sum(bool(re.match(r"\W*\d", level)) for level in coded.levels)
    is_near = any(map(_ALMOST_A_NUMBER.fullmatch, coded.levels))
    return is_near or bool(np.isfinite(column.numbers).any()) or with_digit > _FEW_LEVELS


def _several_classes(column: Column, target: Variable, positive: str | None, notes: list[str]) -> Variable:
    levels, counts = np.array(target.levels), np.bincount(target.codes)
    as_score = f" If they are labels for numbers, pass --continuous '{column.name}'."
    as_score *= column.is_coded or column.is_numeric
    sizes = np.array([f"'{level}' ({size})" for level, size in zip(levels, counts, strict=True)])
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
            f"pass --target {as_argument('{} == {}', column.name, positive)} in its place."
        )
    notes.append(f"'{target.name}' is read as {len(levels)} classes: {listing(sizes, 20)}.{as_score}")
    return target


def _two_classes(column: Column, target: Variable, positive: str | None, notes: list[str]) -> Variable:
    folded = [fold(level) for level in target.levels]
    if positive is None:
        swap = bool(_NEGATIVE_CLASS.fullmatch(folded[1])) and not _NEGATIVE_CLASS.fullmatch(folded[0])
    else:
        plain = re.sub(r"(?<=\d)\.0+$", "", tidy(positive))
        wanted = fold(spelled_like([plain], target.levels, target.name)[0])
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


_RESTATES = 0.9
"""The share of the target's variance from which covariates count as a copy of it."""
_WHY = (
    "ComBat needs each subject's value of what it keeps, so a test subject's target would enter their own "
    "features. To keep the target's signal, learn the sites from controls with --adjust-on, or use "
    "offset-corrected."
)


def preserved_covariates(
    roster: Roster, options: ParticipantOptions, cohort: Cohort, notes: list[str]
) -> tuple[Variable, ...]:
    """Return those of the cohort's covariates to preserve that vary, refusing any that gives the target."""
    behind_target = set(map(fold, roster.columns_behind(options.target or "")))
    confounds, found = {confound.name: confound for confound in cohort.confounds}, {}
    site = cohort.site
    for name in options.preserve:
        column = roster.column(name)
        if behind_target.intersection(map(fold, roster.columns_behind(name))):
            raise InputError(f"--preserve cannot keep '{column.name}', which gives the target. {_WHY}")
        covariate = next(each for each in cohort.preserved if each.name == column.name)
        if np.ptp(covariate.values) == 0:
            notes.append(f"'{column.name}' is the same for every subject, so there is nothing to preserve.")
        elif site and _explained(covariate, [site]).min() > 1 - 1e-9:
            raise InputError(
                f"--preserve cannot keep '{column.name}': it is the same within each '{site.name}', "
                "so its effect cannot be told from the site's."
            )
        else:
            found[column.name] = covariate
    if found and _explained(cohort.target, list(found.values())).max() > _RESTATES:
        raise InputError(f"--preserve cannot keep {listing(found)}: that all but gives the target. {_WHY}")
    for name, covariate in found.items():
        if (
            name not in confounds
            and site
            and _is_tied(covariate, site)
            and _is_tied(covariate, cohort.target)
        ):
            raise InputError(
                f"'{name}' is tied to both '{cohort.target.name}' and '{site.name}', so by preserving it "
                "combat could beat chance on noise. Add it to --confounds too, so that tests allow for it."
            )
    return tuple(found.values())


def _is_tied(variable: Variable, other: Variable) -> bool:
    """By an F test at the 5% level, which for a variable of levels is shared among them."""
    shares, n_terms = _explained(variable, [other]), design_of([other]).shape[1]
    p_value = beta.sf(shares.max(), n_terms / 2, (len(variable.values) - n_terms - 1) / 2)
    return bool(p_value * max(len(shares) - 1, 1) < 0.05)


def _explained(variable: Variable, others: list[Variable]) -> Array:
    """The share of a variable's variance that others explain; of levels, each one's."""
    is_level = variable.codes == np.unique(variable.codes)[:, None] if variable.is_categorical else None
    rows = variable.values[None] if is_level is None else is_level.astype(float)
    design = np.column_stack([np.ones(rows.shape[1]), design_of(others)])
    residuals = rows.T - design @ np.linalg.lstsq(design, rows.T)[0]
    return 1 - residuals.var(axis=0) / rows.var(axis=1)
