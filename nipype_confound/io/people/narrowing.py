"""A cohort that loses subjects after it was made, and must still be fit to analyse."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nipype_confound.data.cohort import Cohort, Population, Variable, by_appearance
from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import quoted

LARGE_SHARE = 0.2
"""Of the subjects who are in both the table and the features: losing this many is a warning."""


def without(cohort: Cohort, reasons: Mapping[str, str]) -> Cohort:
    """Leave out the subjects in `reasons`, and then the levels and confounds that nobody is left to have."""
    if not reasons:
        return cohort
    left = cohort.take(np.flatnonzero(~np.isin(cohort.subjects, list(reasons))))
    _refuse_unfit(left, f"Without {listing(quoted(reasons), 4)}")
    is_large = len(reasons) >= LARGE_SHARE * len(cohort)
    warning = f"{len(reasons):,} of {len(cohort):,} subjects were left out for suspect values."
    left = replace(
        _without_unused_levels(left),
        groups=None if left.groups is None else by_appearance(left.groups),
        excluded=(*left.excluded, *sorted(reasons.items())),
        excluded_levels=_with_levels_of(cohort, sorted(reasons)),
        warnings=(*left.warnings, warning) if is_large else left.warnings,
    )
    return left if np.isnan(left.target.values).all() else varying_only(left)


def varying_only(cohort: Cohort) -> Cohort:
    """Drop the confounds that are the same for every subject, and say so."""
    is_constant = [np.ptp(confound.values) == 0 for confound in cohort.confounds]
    notes = [
        f"'{confound.name}' is the same for every subject, so it is dropped from the confounds."
        for confound, constant in zip(cohort.confounds, is_constant, strict=True)
        if constant
    ]
    return cohort.with_confounds([i for i, constant in enumerate(is_constant) if not constant], notes)


def _with_levels_of(cohort: Cohort, lost: Sequence[str]) -> dict[str, Sequence[str]]:
    """The cohort's `excluded_levels`, and those of the subjects who are about to be left out."""
    levels: dict[str, Sequence[str]] = {}
    for variable in (cohort.target, *cohort.confounds):
        if variable.is_categorical:
            own = dict(zip(cohort.subjects, np.array(variable.levels, object)[variable.codes], strict=True))
            earlier = cohort.excluded_levels.get(variable.name, [""] * len(cohort.excluded))
            levels[variable.name] = [*earlier, *(own.get(subject, "") for subject in lost)]
    return levels


def _refuse_unfit(left: Cohort, opening: str) -> None:
    if not len(left):
        raise InputError(f"{opening}, no subject is left.")
    if np.ptp(left.target.values) == 0:
        raise InputError(f"{opening}, '{left.target.name}' has one value, so there is nothing to predict.")
    if left.in_training is not None and (left.in_training.all() or not left.in_training.any()):
        raise InputError(f"{opening}, --split-column leaves nobody to train on or nobody to test.")
    if left.controls is not None and not left.controls.any():
        raise InputError(f"{opening}, --adjust-on selects nobody.")
    if left.trainable is not None and not left.trainable.any():
        raise InputError(f"{opening}, --train-on selects nobody.")


def _without_unused_levels(cohort: Cohort) -> Cohort:
    """Members of the population who have such a level go with it, as nothing can be said of them."""

    def recoded(variable: Variable, own: Variable) -> Variable:
        if not own.is_categorical:
            return variable
        used = np.unique(own.codes)
        codes = np.where(np.isin(variable.codes, used), np.searchsorted(used, variable.codes), np.nan)
        return replace(variable, values=codes, levels=tuple(own.levels[code] for code in used))

    population = cohort.population
    if population is not None:
        confounds = list(map(recoded, population.confounds, cohort.confounds))
        known = np.flatnonzero(
            ~np.isnan([population.target.values, *(c.values for c in confounds)]).any(axis=0)
        )
        if not len(known):
            raise InputError("No row of --population has the levels of the subjects who are left.")
        population = Population(population.target.take(known), tuple(c.take(known) for c in confounds))
    own = tuple(recoded(confound, confound) for confound in cohort.confounds)
    return replace(cohort, confounds=own, population=population)
