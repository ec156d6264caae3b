"""The cohort that a roster and the user's options describe."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from nipype_confound.data.cohort import Array, Cohort, Population, Role, Variable, is_among, likeliest_site
from nipype_confound.data.targets import as_target
from nipype_confound.errors import InputError, listing
from nipype_confound.evaluation.brain_age import OTHERS, TRAINED_ON
from nipype_confound.io.participants import variables
from nipype_confound.io.participants.groups import declared_column, declared_groups, with_named_groups
from nipype_confound.io.participants.roster import Roster, varying_only
from nipype_confound.io.participants.variables import preserved_covariates
from nipype_confound.io.screening import apply_outlier_policy
from nipype_confound.io.suspects import Suspect, in_variable
from nipype_confound.io.tables.cells import Column, count, fold, quoted, refuse_missing_codes, spelled_like
from nipype_confound.io.tables.expressions import classes_of, columns_of
from nipype_confound.io.tables.formats import Request
from nipype_confound.io.tables.reading import read_table
from nipype_confound.options.base import RoleKind, flag
from nipype_confound.options.table import ParticipantOptions

_TRAINS = {"train": True, "training": True, "test": False, "testing": False}


def needed_columns(options: ParticipantOptions, need_target: bool) -> list[str]:
    """List the columns in which every subject must have a value."""
    if need_target and not options.target:
        raise InputError("Name the column to predict with --target.")
    target = options.target if need_target else None
    if target and fold(target) in map(fold, options.confounds):
        raise InputError(f"'{target}' is the target, so it cannot also be a confound.")
    covariates, splits = options.named_as(RoleKind.COVARIATES), options.named_as(RoleKind.SPLIT)
    named = (target, *options.confounds, *covariates, declared_column(options), *splits)
    return [name for name in named if name]


def request_of(options: ParticipantOptions, sheet: str | None, option: str | None = "--sheet") -> Request:
    """Collect what a reader of tables needs to know of the options. `option` is what chooses the sheet."""
    covariates = (*options.confounds, *options.named_as(RoleKind.COVARIATES))
    wanted = tuple(filter(None, (options.target, *columns_of(options.target or ""), *covariates)))
    labels = (
        options.id_column,
        options.session_column,
        declared_column(options),
        *options.named_as(RoleKind.SPLIT),
    )
    return Request(
        options.na_values, (*filter(None, labels), *wanted), wanted, options.continuous, sheet, option
    )


def screen_variables(roster: Roster, options: ParticipantOptions) -> list[Suspect]:
    """Deal with suspect values before a column's kind is decided: 0, 1 and -3 may be two classes."""
    roster.refuse_duplicates()
    named = (options.target or "", *options.confounds, *options.named_as(RoleKind.COVARIATES))
    behind = [roster.columns_behind(name) for name in named]
    if shared := set(map(fold, behind[0])) & set(map(fold, options.confounds)):
        raise InputError(f"The target is made from '{min(shared)}', so that cannot also be a confound.")
    names = dict.fromkeys(roster.column(name).name for own in behind for name in own)
    quantities = [
        column for column in map(roster.column, names) if variables.may_be_quantity(column, options)
    ]
    for column in quantities:
        refuse_missing_codes(str(column), column.numbers, roster.ids)
    suspects = [
        suspect for column in quantities for suspect in in_variable(column.name, column.numbers, roster.ids)
    ]
    suspects += _codes_in_conditions(roster, options, names)
    ruling = apply_outlier_policy(suspects, options.outliers)
    roster.notes += ruling.notes
    roster.warnings += ruling.warnings
    is_dropped = is_among(roster.ids, ruling.dropped)
    roster.drop(is_dropped, [ruling.dropped[name] for name in roster.ids[is_dropped]])
    return suspects


def make_cohort(roster: Roster, options: ParticipantOptions, need_target: bool) -> Cohort:
    """Make the cohort of a roster's entries.

    Parameters
    ----------
    roster : Roster
    options : ParticipantOptions
    need_target : bool
        If False they are new subjects, who may be few or alike, and whose target is NaN.

    Returns
    -------
    Cohort
        With its target, confounds, groups, site and population.
    """
    roster.refuse_duplicates()
    roster.refuse_shared_scans()
    notes: list[str] = []
    columns = list({column.name: column for column in map(roster.column, options.confounds)}.values())
    if need_target:
        for name in (*options.categorical, *options.continuous):
            roster.column(name)
        target = variables.read_target(roster.column(options.target or ""), options, notes)
        confounds = tuple(variables.read_confound(column, options, notes) for column in columns)
    else:
        target = Variable(options.target or "target", np.full(len(roster), np.nan))
        confounds = tuple(variables.read_plainly(column, options, notes) for column in columns)
    groups = declared_groups(roster, options, notes)
    roles = _read_roles(roster, options, confounds, groups, notes)
    cohort = Cohort(
        subjects=roster.ids,
        scans=roster.ids,
        target=as_target(target),
        confounds=confounds,
        groups=groups,
        roles=roles,
        site_name="",
        excluded=tuple(roster.excluded),
        excluded_levels={
            variable.name: _levels_of_excluded(roster, variable)
            for variable in (target, *confounds)
            if variable.is_categorical
        },
        notes=(*roster.notes, *notes),
        warnings=(*roster.large_losses(), *roster.warnings),
    )
    cohort = with_named_groups(cohort, roster, options)
    if not need_target:
        return cohort
    cohort, notes = varying_only(cohort), []
    population = None if options.population is None else _population(options, target, cohort.confounds, notes)
    site_name = _site_name(roster, options, cohort.confounds, notes)
    cohort = replace(cohort, population=population, site_name=site_name)
    preserved = preserved_covariates(roster, options, cohort, notes)
    return replace(cohort.with_roles(preserve=preserved), notes=(*cohort.notes, *notes))


def _read_roles(
    roster: Roster,
    options: ParticipantOptions,
    confounds: tuple[Variable, ...],
    groups: Array | None,
    notes: list[str],
) -> dict[str, Role]:
    """Read each given option that has a role, as its kind says."""
    roles: dict[str, Role] = {}
    known = {confound.name: confound for confound in confounds}
    for option, kind in options.roles().items():
        if not (given := getattr(options, option)):
            continue
        if kind is RoleKind.SPLIT:
            roles[option] = _in_training(roster, given, groups)
        elif kind is RoleKind.CONDITION:
            roles[option] = roster.satisfying(given, flag(option))
        elif kind is RoleKind.GROUPS:
            roles[option] = (variables.read_groups(roster.column(given), flag(option), options, notes),)
        else:
            columns = {column.name: column for column in map(roster.column, given)}
            roles[option] = tuple(
                known.get(name) or variables.read_confound(column, options, notes)
                for name, column in columns.items()
            )
    if options.train_on and not options.gap_by:
        truth = roster.truth_of(options.train_on, "--train-on")
        if truth.isna().any():  # those of whom it is unknown belong to neither group
            roles["gap_by"] = (
                Variable("group", (~truth).to_numpy(float, na_value=-1), (TRAINED_ON, OTHERS)),
            )
    return roles


def _codes_in_conditions(
    roster: Roster, options: ParticipantOptions, screened: Iterable[str]
) -> list[Suspect]:
    """A code for a missing value would satisfy 'CDR != 0'. A condition that names it is dealing with it."""
    conditions = filter(None, (options.query, *options.named_as(RoleKind.CONDITION, RoleKind.GROUPS)))
    names = {
        roster.column(name).name
        for condition in conditions
        for name in columns_of(condition)
        if roster.has(name)
    }
    columns = map(roster.column, sorted(names.difference(screened)))
    named = set(map(float, re.findall(r"(?<![\w.])-?\d+(?![\w.])", options.selections)))
    return [
        suspect
        for column in columns
        if variables.may_be_quantity(column, options)
        for suspect in in_variable(column.name, column.numbers, roster.ids)
        if suspect.code and suspect.code not in named
    ]


def _levels_of_excluded(roster: Roster, variable: Variable) -> list[str]:
    """Spelt as the cohort's own levels, although the whole table may prefer another spelling."""
    return spelled_like(roster.levels_of_excluded(variable.name), variable.levels, variable.name)


def _site_name(
    roster: Roster, options: ParticipantOptions, confounds: tuple[Variable, ...], notes: list[str]
) -> str:
    """The confound that is the site, whatever their order; empty if that cannot be told."""
    if options.site_column is not None:
        name = roster.column(options.site_column).name
        if fold(name) not in map(fold, options.confounds):
            raise InputError(f"--site-column '{name}' must also be among the --confounds.")
        return name
    name = likeliest_site(confounds)
    if name and sum(confound.is_categorical for confound in confounds) > 1:
        notes.append(f"'{name}' is taken to be the site. Change that with --site-column.")
    return name


def _in_training(roster: Roster, name: str, groups: Array | None) -> Array:
    column = roster.column(name)
    roles = [fold(cell) for cell in column.text]
    if unknown := sorted(set(roles) - set(_TRAINS)):
        raise InputError(f"{column} must hold 'train' or 'test', not {listing(quoted(unknown))}.")
    in_training = np.array([_TRAINS[role] for role in roles])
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
    table = read_table(options.population, "population", request_of(options, sheet=None, option=None))
    columns = [
        classes_of(name, table.column)[0] if columns_of(name) and not table.find(name) else table.column(name)
        for name in (variable.name for variable in (target, *confounds))
    ]
    complete = np.flatnonzero(~np.any([column.missing for column in columns], axis=0))
    if not len(complete):
        raise InputError(f"{table.name} has no row with the target and all the confounds.")
    if len(complete) < len(table):
        notes.append(
            f"{table.name}: left out {count(len(table) - len(complete), 'row')} with missing values."
        )
    pairs = list(zip(columns, (target, *confounds), strict=True))
    quantities = [column.take(complete) for column, variable in pairs if not variable.is_categorical]
    complete = complete[_unsuspected(quantities, complete, options.outliers, notes)]
    first, *rest = (variables.coded_like(column.take(complete), variable) for column, variable in pairs)
    return Population(first, tuple(rest))


def _unsuspected(columns: list[Column], rows: Array, outliers: str | None, notes: list[str]) -> Array:
    """Which of the population's rows ``--outliers`` leaves. One age of 1965 would shift every estimate."""
    names = np.array([f"row {row + 1} of --population" for row in rows], object)
    suspects = [suspect for column in columns for suspect in in_variable(column.name, column.numbers, names)]
    ruling = apply_outlier_policy(suspects, outliers)
    notes += [*ruling.warnings, *ruling.notes]
    return ~is_among(names, ruling.dropped)
