"""Who is not independent of whom: the rows of one person or family, which no split may part.

The evidence is pooled: ``--groups``, IDs and paths that differ only in a session or a run, columns of people
or families, and features that are too alike. Rows that any of them links are one group.

- Features alone miss more than 12 scans of one person, and need 12 rows and 3 features.
- Under leave-one-site-out or ``--split-column``, a row that is linked to a test subject does not train. A
  ``--split-column`` that parts declared groups is refused.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nipype_confound.data.cohort import Array, Cohort, by_appearance
from nipype_confound.data.encoding import design_of
from nipype_confound.data.lookalikes import compared_columns, find_lookalikes
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.tables import table as naming
from nipype_confound.io.tables.cells import Column, count, fold, quoted
from nipype_confound.options.table import ParticipantOptions
from nipype_confound.store.features import FeatureFile

NO_GROUPS = "none"
_WAY_OUT = f"If they are unrelated, pass --groups {NO_GROUPS}."
_SLAB_VALUES = 8_000_000

_ENTITY = r"(?:ses|run|task|acq|rec|dir|echo|ce|trc|space|desc)-[a-z0-9+]+"
_BIDS = re.compile(rf"(.*?(?<![^\W_])[a-z0-9]*sub-[a-z0-9+]+)[_/]{_ENTITY}")
_LONGITUDINAL = re.compile(r"\.long\.([^/]+)")
_OCCASION = re.compile(
    rf"(?:[\W_]|(?<=\d)|^)(?:{_ENTITY}"
    r"|(?:session|sess?|visit|run|scan|mri?|timepoint|time|tp|wave|fu|followup|year|month|week|day|[dmtvwy])"
    r"[-_]?\d+[a-z]?"
    r"|(?:session|sess?|visit|run|scan)[-_]?[a-z]"
    r"|baseline|bl|follow[-_]?up|fu|pre|post|(?:re)?test|(?:re)?scan|repeat"
    r"|(?<=[\W_])(?:19|20)\d\d-?(?:0[1-9]|1[0-2])-?[0-3]\d"
    r")(?![^\W_])"
)
_ID = r"(?:u?id|no|nr|num|number|code|key|label)"
_PERSON = re.compile(rf"(?:person|individual|animal|volunteer|sub|base){_ID}?|guid")
_FAMILY = re.compile(
    rf".*(?:fam|family|household|pedigree|kindred|sibship|twinpair|litter){_ID}?|fid|(?:pair|hh|kin){_ID}"
)
_RELATIVE = re.compile(
    rf"(?:co)?(?:twin|sib|sibling|mother|father|parent|maternal|paternal|proband)(?:subject)?{_ID}?"
)


def declared_column(options: ParticipantOptions) -> str | None:
    """Return the column that ``--groups`` names.

    Parameters
    ----------
    options : ParticipantOptions

    Returns
    -------
    str or None
        None if the option is not given, or says that there are no groups.
    """
    return options.groups if _may_infer(options) else None


def declared_groups(roster: Roster, options: ParticipantOptions, notes: list[str]) -> Array | None:
    """Group the rows as ``--groups`` and ``--repeated-scans`` say.

    Parameters
    ----------
    roster : Roster
    options : ParticipantOptions
    notes : list of str
        Receives what the user should know.

    Returns
    -------
    ndarray of int or None
        A code for each entry of the roster; None if nothing is declared.
    """
    people = pd.factorize(roster.people)[0]
    n_people = people.max() + 1
    if n_people < len(roster):
        notes.append(
            f"{len(roster):,} scans of {count(n_people, 'subject')}; one subject's scans stay together."
        )
    if (name := declared_column(options)) is None:
        return people if n_people < len(roster) else None
    column = roster.column(name)
    groups = by_appearance(pd.factorize(column.levels())[0])
    divided = pd.Series(groups).groupby(roster.people).nunique().loc[lambda n: n > 1]
    if len(divided):
        raise InputError(f"{column} puts the scans of {listing(quoted(divided.index))} in different groups.")
    return groups


def with_named_groups(cohort: Cohort, roster: Roster, options: ParticipantOptions) -> Cohort:
    """Keep together the rows whose IDs, files or columns name the same person or family.

    Parameters
    ----------
    cohort : Cohort
        With a row for each entry of the roster.
    roster : Roster
    options : ParticipantOptions

    Returns
    -------
    Cohort
        With its groups joined, and a note for each piece of evidence that joined some.
    """
    for labels in (roster.people, *roster.scan_labels()):
        if _may_infer(options) or options.repeated_scans:
            cohort = _joined(
                cohort, _sharing(_people_in(labels)), "their names differ only in a session or run"
            )
    if not _may_infer(options):
        return cohort
    modelled = {fold(variable.name) for variable in (cohort.target, *cohort.confounds)}
    for column, pairs in _linking_columns(roster):
        if fold(column.name) not in modelled:
            cohort = _joined(cohort, pairs, f"{column} links them")
    return cohort


def with_lookalikes(
    cohort: Cohort, options: ParticipantOptions, space: FeatureSpace, read: Callable[[Array], Array]
) -> Cohort:
    """Keep together the rows whose features are as alike as those of rescans or twins.

    Each block of voxels, vertices or edges is judged alone, and all other features together.

    Parameters
    ----------
    cohort : Cohort
    options : ParticipantOptions
    space : FeatureSpace
    read : callable
        Given ascending positions in the space, returns the cohort's values there.

    Returns
    -------
    Cohort
        With its groups joined, and a note if any were.
    """
    if not _may_infer(options):
        return cohort
    categories = [confound for confound in cohort.confounds if confound.is_categorical]
    levels = design_of(categories) if categories else None
    positions = np.arange(len(space.labels))
    parts = [(part.bounds_test_values, positions[columns]) for _, part, columns in space.placed_parts()]
    sets = [columns for is_map, columns in parts if is_map]
    if measures := [columns for is_map, columns in parts if not is_map]:
        sets.append(np.concatenate(measures))
    pairs = [
        find_lookalikes(read(columns[compared_columns(len(cohort), len(columns))]), levels)
        for columns in sets
    ]
    return _joined(cohort, np.concatenate(pairs), "their features are as alike as those of rescans or twins")


def with_stored_lookalikes(cohort: Cohort, options: ParticipantOptions, path: str) -> Cohort:
    """Apply `with_lookalikes` to features that are on disk.

    Parameters
    ----------
    cohort : Cohort
    options : ParticipantOptions
    path : str
        A features file, which may hold other subjects, and in any order.

    Returns
    -------
    Cohort
    """
    features = FeatureFile(path, cohort.scans)

    def read(columns: Array) -> Array:
        slabs = columns // max(1, _SLAB_VALUES // len(cohort))
        runs = np.split(columns, np.flatnonzero(np.diff(slabs)) + 1)
        return np.hstack([features.read(slice(run[0], run[-1] + 1))[:, run - run[0]] for run in runs])

    return with_lookalikes(cohort, options, features.space, read)


def _may_infer(options: ParticipantOptions) -> bool:
    return fold(options.groups or "") != NO_GROUPS


def _joined(cohort: Cohort, pairs: Array, why: str) -> Cohort:
    """The cohort in which the groups of each pair of rows are one."""
    units = cohort.units
    pairs = pairs[units[pairs[:, 0]] != units[pairs[:, 1]]]
    if not len(pairs):
        return cohort
    links = coo_array((np.ones(len(pairs)), tuple(units[pairs].T)), shape=(units.max() + 1,) * 2)
    groups = by_appearance(connected_components(links, directed=False)[1][units])
    rows = np.unique(pairs)
    examples = listing((" with ".join(quoted(pair)) for pair in cohort.subjects[pairs]), 3)
    note = (
        f"{len(rows):,} rows are kept together in {count(len(np.unique(groups[rows])), 'group')}, "
        f"since {why}: {examples}. {_WAY_OUT}"
    )
    return replace(cohort, groups=groups, notes=(*cohort.notes, note))


def _sharing(keys: Sequence[str] | Array) -> Array:
    """Pairs of rows: the first that holds a key, with each later one. An empty key links nobody."""
    first: dict[str, int] = {}
    pairs = [(first[key], row) for row, key in enumerate(keys) if key and first.setdefault(key, row) != row]
    return np.array(pairs, int).reshape(-1, 2)


def _people_in(labels: Array) -> Array:
    """Each ID or path without its sessions and runs, or '' where what is left is not a person's name.

    >>> _people_in(np.array(["sub-01_ses-A", "OAS1_07_MR2", "OAS1_07_MR1"])).tolist()
    ['sub-01', 'oas1_07', 'oas1_07']
    """
    folded = pd.Series(labels, dtype=object).str.casefold()
    stated = folded.str.extract(_LONGITUDINAL)[0].combine_first(folded.str.extract(_BIDS)[0])
    guessed = folded.str.replace(_OCCASION, "", regex=True)
    is_person = ~guessed.isin(_impersonal_stems(folded, guessed))
    return stated.combine_first(guessed.where(is_person, "")).where(~folded.duplicated(), "").to_numpy(object)


def _impersonal_stems(labels: pd.Series, stems: pd.Series) -> list[str]:
    """Return the shared stems that name no person. A stem is a label without what looks like an occasion.

    In 'scan_07' or 'MaxMun_d_0051329' that part is the person, and the stem a site or a study. Such a stem
    has more rows than there are repeated stems, or opens several other stems ('MaxMun_a_0051318'), or has
    lost its only number, which was as long as those that identify the others.
    """
    n_scans = labels.groupby(stems).nunique()
    repeated = n_scans[n_scans > 1]
    if repeated.empty:
        return []
    words = _distinctive_words(list(n_scans.index))
    n_opened = Counter(own[:end] for own in words.values() for end in range(1, len(own)))
    widths = {stem: max(_widths("_".join(own)), default=0) for stem, own in words.items()}
    usual = int(stems.map(widths).median())
    lost = labels[stems.map(widths) == 0].str.findall(_OCCASION).str.join("_")
    numbered = {stems[row] for row, text in lost.items() if usual in _widths(text)}
    return [
        str(stem)
        for stem, n in repeated.items()
        if n > max(3, len(repeated)) or n_opened[words[str(stem)]] >= 3 or stem in numbered
    ]


def _distinctive_words(labels: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Each label's words, without those that all begin or end with, such as a folder or an extension."""
    words = [re.findall(r"[^\W_]+", label) for label in labels]
    start = _n_shared(words)
    n_last = _n_shared([own[start:][::-1] for own in words])
    return {label: tuple(own[start : len(own) - n_last]) for label, own in zip(labels, words, strict=True)}


def _n_shared(lists: Sequence[list[str]]) -> int:
    """How many words all the lists begin with."""
    return sum(1 for _ in itertools.takewhile(lambda nth: len(set(nth)) == 1, zip(*lists, strict=False)))


def _widths(text: str) -> list[int]:
    return [len(number) for number in re.findall(r"\d+", text)]


def _linking_columns(roster: Roster) -> Iterator[tuple[Column, Array]]:
    """The columns whose name and content both say who is one person or one family, with their pairs."""
    names = roster.column_names()
    sexes = [roster.column(name).levels() for name in naming.named(names, ("sex", "gender"))[:1]]
    has_twins = any(re.search("twin|zygos", name.casefold()) for name in names)
    for name in names:
        word = naming.squeezed(name)
        is_person = naming.names_a_person(name) or _PERSON.fullmatch(word)
        is_relative = _RELATIVE.fullmatch(word)
        is_family = has_twins if word.startswith("pair") else True
        is_family &= word == "pair" or bool(_FAMILY.fullmatch(word))
        if not (is_person or is_relative or is_family):
            continue
        column = roster.column(name)
        keys = _identifiers(column)
        pairs = _sharing(keys)
        if is_relative and (not len(pairs) or not column.is_numeric):  # it may hold other subjects' own IDs
            rows = {person: row for row, person in enumerate(roster.people)}
            named = [(row, rows[cell]) for row, cell in enumerate(column.text) if keys[row] and cell in rows]
            pairs = np.vstack([pairs, np.array(named, int).reshape(-1, 2)])
        # Where each site numbers its subjects from 1, those who share a number differ in sex.
        if is_person and len(pairs) and any(np.mean(np.not_equal(*sex[pairs.T])) > 0.25 for sex in sexes):
            continue
        yield column, pairs


def _identifiers(column: Column) -> Array:
    """A column's values if they can be IDs, and are not answers, counts or scores; otherwise ''."""
    keys = pd.Series(column.levels())
    sizes = keys[keys != ""].value_counts()
    if len(sizes) > 1 and sizes.iloc[0] > max(8, 3 * sizes.iloc[1]):  # a mark for 'no family', such as 0
        sizes = sizes.iloc[1:]
    is_named = naming.names_an_identifier(column.name)
    are_many = len(sizes) >= max(sizes.max(), 3) or (is_named and len(sizes) >= 5)
    has_fractions = column.is_numeric and (column.numbers % 1 > 0).any()
    return keys.where(keys.isin(sizes.index) & (are_many and not has_fractions), "").to_numpy(object)
