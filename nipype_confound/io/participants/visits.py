"""Tables with a row for each visit: which column tells the visits apart, and values spread over rows.

- A file's session is its ``ses-`` entity, or the word after the ID. A table's is ``--session-column``; or
  else a column named like ``visit`` or ``VISCODE``; or else one that both tables have, and that tells a
  person's rows apart.
- If no session agrees, the input is refused. But one row and one scan for each person are joined with a
  warning, even as ``bl`` and ``ses-01``.
- REDCap has a row for each event. A confound that never shares a row with the target is taken from the
  person's other rows, if they hold one value.
"""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import fold, quoted
from nipype_confound.io.tables.table import SESSIONS, Table, hints_at_a_session, named, squeezed

NO_SESSIONS = "none"
_MOST_SESSIONS = 30
_NO_VISIT = re.compile(
    r"site|cent(er|re)|cohort|study$|dataset|sex|gender|group|dx|diagnos|hemi", re.IGNORECASE
)


def session_key(session: str) -> str:
    """Normalise a session's label, so that its spellings compare equal.

    >>> session_key("ses-01"), session_key("Baseline")
    ('1', 'baseline')
    """
    return re.sub(r"(?<![\d.])0+(?=\d)", "", re.sub(r"^ses[-_]|(?<=\d)\.0+$", "", fold(session)))


def sessions_in(labels: Sequence[str]) -> list[str]:
    """Return each label's ``ses-`` entity, or ''."""
    found = (re.search(r"(?<![^\W_])ses-((?:[^\W_]|\+)+)", label) for label in labels)
    return [match[1] if match else "" for match in found]


def with_sessions(people: Sequence[str] | Array, sessions: Sequence[str] | Array) -> Array:
    """Join people and sessions into IDs such as ``sub-01_ses-2``."""
    pairs = zip(people, (session.removeprefix("ses-") for session in sessions), strict=True)
    return np.array([f"{who}_ses-{when}" if who and when else who for who, when in pairs], dtype=object)


def find_session(table: Table, id_column: str, asked: str | None, known: Collection[str] = ()) -> str | None:
    """Find the column of sessions: the one asked for, or a customary one whose values bear it out.

    `known` are the sessions of the other side of the join.
    """
    if asked is not None and fold(asked) == NO_SESSIONS:
        return None
    if asked is not None and (own := table.find(asked)):
        return own
    names = [name for name in named(table.frame.columns, SESSIONS) if name != id_column]
    hinted = _with_few_values(table, filter(hints_at_a_session, table.frame.columns))
    if (telling := distinguishing_column(table, id_column, [*names, *hinted])) is not None:
        return telling
    return next((name for name in names if _may_hold_one_session_each(table, name, known)), None)


def shared_session(first: Table, first_id: str, second: Table, second_id: str) -> str | None:
    """Find a column that both tables have, and that tells a person's rows apart in one of them."""
    for table, id_column, other in ((first, first_id, second), (second, second_id, first)):
        if not table.frame[id_column].is_unique and find_session(table, id_column, None) is None:
            theirs = set(map(fold, other.frame.columns))
            shared = [
                name
                for name in table.frame.columns[:50]
                if fold(name) in theirs and not _NO_VISIT.search(name)
            ]
            if telling := distinguishing_column(table, id_column, _with_few_values(table, shared)):
                return telling
    return None


def _with_few_values(table: Table, names: Iterable[str]) -> list[str]:
    """A date or an age tells visits apart too, but does not name them."""
    once = [name for name in names if name and table.frame[name].ndim == 1]
    return [name for name in once if table.frame[name].nunique() <= min(_MOST_SESSIONS, len(table) / 4)]


def distinguishing_column(table: Table, id_column: str, names: Sequence[str]) -> str | None:
    """Return the column that best distinguishes one ID's rows, if it distinguishes most of them."""
    ids = table.column(id_column).text
    has_id = ids != ""
    n_people = len(set(ids[has_id]))
    if n_people == has_id.sum():
        return None
    gains = {name: len(set(zip(ids[has_id], table.column(name).text[has_id], strict=True))) for name in names}
    best = max(gains, key=gains.__getitem__, default=None)
    return best if best and 2 * (gains[best] - n_people) > has_id.sum() - n_people else None


def _may_hold_one_session_each(table: Table, name: str, known: Collection[str]) -> bool:
    """SES is as often a socioeconomic status, so it needs more than its name."""
    if squeezed(name) != "ses":
        return True
    values = set(table.column(name).text) - {""}
    is_spelled = all(value.casefold().startswith("ses-") for value in values)
    are_known = set(map(session_key, values)) <= set(map(session_key, known))
    return bool(values) and (is_spelled or (name.islower() and (are_known or len(values) == 1)))


def with_events_merged(table: Table, id_column: str, needed: Sequence[str], asked: Sequence[str]) -> Table:
    """Bring to the rows of the first `needed` column those that are only ever filled in other rows.

    REDCap exports a row for each event, with each form's values in the event at which it was given.
    `asked` are further columns to treat alike, where they can be.
    """
    names = [own for name in needed if (own := table.find(name))]
    ids = pd.Series(table.column(id_column).text)
    if not names or ids.is_unique:
        return table
    is_anchor = ~table.column(names[0]).missing
    frame, moved = table.frame.copy(), []
    for name in dict.fromkeys([*names[1:], *filter(None, map(table.find, asked))]):
        column = table.column(name)
        is_source = ~column.missing & (ids != "") & ids.isin(ids[is_anchor])
        if not is_source.any() or not column.missing[is_anchor].all():
            continue
        n_values = pd.Series(column.levels())[is_source].groupby(ids).nunique()
        if (n_values > 1).any():
            raise InputError(
                f"{table.name}: a subject's values are spread over several rows. '{name}' is never in a "
                f"row with '{names[0]}', and {listing(quoted(n_values.index[n_values > 1]), 3)} have more "
                "than one value of it. Put each subject's values in one row."
            )
        frame[name] = ids.map(frame[name][is_source].groupby(ids).first())
        moved.append(name)
    if not moved:
        return table
    is_spare = ~is_anchor & (ids.isin(ids[is_anchor]) | (ids.duplicated() & (ids != "")))
    return table.changed(
        frame[~is_spare],
        f"each subject's values are spread over several rows, so {listing(quoted(moved))} "
        f"are taken into the rows that hold '{names[0]}'.",
    )
