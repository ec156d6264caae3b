"""Signs, in the other columns of two joined tables, that the join is wrong."""

from collections.abc import Iterator

import pandas as pd

from nipype_confound.errors import InputError
from nipype_confound.io.people.roster import Roster
from nipype_confound.io.tables.cells import fold
from nipype_confound.io.tables.names import hints_at_a_session, named
from nipype_confound.io.tables.table import Table


def contradictions(roster: Roster, table: Table, link: int) -> Iterator[str]:
    """Where both tables say what a subject's sex or site is, a wrong join shows as disagreement.

    It is refused, except for a site that mostly agrees: some subjects are recruited and scanned at two.
    """
    for name in named(table.frame.columns, ("sex", "gender", "site", "siteid")):
        if roster.table.find(name) is None:
            continue
        own, its = roster.column(name), table.column(name).take(roster.positions(link))
        known = ~own.missing & ~its.missing
        if known.sum() < 10:
            continue
        # The two may code the levels differently, so each level stands for the one that it mostly meets.
        counts = pd.crosstab(own.levels()[known], its.levels()[known])
        n_odd = known.sum() - max(counts.max(axis=0).sum(), counts.max(axis=1).sum())
        by_chance = known.sum() - max(counts.sum(axis=0).max(), counts.sum(axis=1).max())
        if n_odd <= max(2, min(0.1 * known.sum(), by_chance / 2)):
            continue
        fault = (
            f"{roster.table.name} and {table.name} disagree about '{name}' for at least {n_odd:,} "
            f"of {known.sum():,} subjects. Check that their IDs mean the same people."
        )
        if n_odd > by_chance / 2 or not fold(name).startswith("site"):
            raise InputError(f"{fault} If they do, remove or rename the column in {table.name}.")
        yield fault


def other_occasions(roster: Roster, table: Table, session_column: str | None) -> Iterator[str]:
    """A column that is not surely a session, but says that the two tables are of different occasions."""
    for name in filter(hints_at_a_session, table.frame.columns):
        if name != session_column and roster.table.find(name):
            own, its = (set(each.column(name).levels()) - {""} for each in (roster.table, table))
            if len(own) == len(its) == 1 and fold(min(own)) != fold(min(its)):
                yield (
                    f"'{name}' is '{min(own)}' in {roster.table.name} and '{min(its)}' in "
                    f"{table.name}. They are joined by ID alone. "
                    "If that is meant, pass --session-column none."
                )
