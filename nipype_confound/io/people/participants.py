"""The cohort that a roster and the user's options describe."""

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.io.people import variables
from nipype_confound.io.people.roster import Roster
from nipype_confound.io.tables.cells import count, fold, quoted
from nipype_confound.io.tables.table import read_table
from nipype_confound.methods.sample.cohort import Array, Cohort, Population, Variable, by_appearance
from nipype_confound.methods.targets import as_target
from nipype_confound.options.inputs import ParticipantOptions

_ROLES = {"train": True, "training": True, "test": False, "testing": False}


def needed_columns(options: ParticipantOptions, need_target: bool) -> list[str]:
    """The columns in which every subject must have a value."""
    if need_target and not options.target:
        raise InputError("Name the column to predict with --target.")
    target = options.target if need_target else None
    if target and fold(target) in map(fold, options.confounds):
        raise InputError(f"'{target}' is the target, so it cannot also be a confound.")
    return [name for name in (target, *options.confounds, options.groups, options.split_column) if name]


def make_cohort(
    roster: Roster, options: ParticipantOptions, need_target: bool, scans: Array | None = None
) -> Cohort:
    """Describe the roster's entries. Without `need_target` they are new subjects, however few or alike."""
    roster.refuse_duplicates()
    notes: list[str] = []
    columns = list({column.name: column for column in map(roster.column, options.confounds)}.values())
    if need_target:
        for name in (*options.categorical, *options.continuous):
            roster.column(name)
        target = variables.read_target(roster.column(options.target or ""), options, notes)
        confounds = _varying([variables.read_confound(column, options, notes) for column in columns], notes)
    else:
        target = Variable(options.target or "target", np.full(len(roster), np.nan))
        confounds = tuple(variables.read_plainly(column, options) for column in columns)
    controls = roster.satisfying(options.adjust_on, "--adjust-on") if options.adjust_on else None
    has_population = need_target and options.population is not None
    population = _population(options, target, confounds, notes) if has_population else None
    groups = _groups(roster, options.groups, notes)
    return Cohort(
        subjects=roster.ids,
        scans=roster.ids if scans is None else scans,
        target=as_target(target),
        confounds=confounds,
        groups=groups,
        in_training=_in_training(roster, options.split_column, groups) if options.split_column else None,
        controls=controls,
        site_name=_site_name(roster, options),
        population=population,
        excluded=tuple(roster.excluded),
        notes=(*roster.notes, *notes),
    )


def _varying(confounds: list[Variable], notes: list[str]) -> tuple[Variable, ...]:
    constant = [confound.name for confound in confounds if np.ptp(confound.values) == 0]
    notes += [
        f"'{name}' is the same for every subject, so it is dropped from the confounds." for name in constant
    ]
    return tuple(confound for confound in confounds if confound.name not in constant)


def _site_name(roster: Roster, options: ParticipantOptions) -> str | None:
    if options.site_column is None:
        return None
    name = roster.column(options.site_column).name
    if fold(name) not in map(fold, options.confounds):
        raise InputError(f"--site-column '{name}' must also be among the --confounds.")
    return name


def _groups(roster: Roster, name: str | None, notes: list[str]) -> Array | None:
    people = pd.factorize(roster.people)[0]
    n_people = people.max() + 1
    if n_people < len(roster):
        notes.append(
            f"{len(roster):,} scans of {count(n_people, 'subject')}; one subject's scans stay together."
        )
    if name is None:
        return people if n_people < len(roster) else None
    column = roster.column(name)
    groups = by_appearance(pd.factorize(column.levels())[0])
    divided = pd.Series(groups).groupby(roster.people).nunique().loc[lambda n: n > 1]
    if len(divided):
        raise InputError(f"{column} puts the scans of {listing(quoted(divided.index))} in different groups.")
    return groups


def _in_training(roster: Roster, name: str, groups: Array | None) -> Array:
    column = roster.column(name)
    roles = [fold(cell) for cell in column.text]
    if unknown := sorted(set(roles) - set(_ROLES)):
        raise InputError(f"{column} must hold 'train' or 'test', not {listing(quoted(unknown))}.")
    in_training = np.array([_ROLES[role] for role in roles])
    if in_training.all() or not in_training.any():
        raise InputError(f"{column} must mark some subjects 'train' and some 'test'; all are '{roles[0]}'.")
    if groups is not None and (shared := np.isin(groups, groups[in_training]) & ~in_training).any():
        raise InputError(
            f"{column} tests {listing(quoted(roster.ids[shared]))} after training on the same person "
            "or group. Keep each on one side."
        )
    return in_training


def _population(
    options: ParticipantOptions, target: Variable, confounds: tuple[Variable, ...], notes: list[str]
) -> Population:
    table = read_table(options.population, "population", options.na_values)
    columns = [table.column(variable.name) for variable in (target, *confounds)]
    complete = np.flatnonzero(~np.any([column.missing for column in columns], axis=0))
    if not len(complete):
        raise InputError(f"{table.name} has no row with the target and all the confounds.")
    if len(complete) < len(table):
        notes.append(
            f"{table.name}: left out {count(len(table) - len(complete), 'row')} with missing values."
        )
    pairs = zip(columns, (target, *confounds), strict=True)
    first, *rest = (variables.coded_like(column.take(complete), variable) for column, variable in pairs)
    return Population(first, tuple(rest))
