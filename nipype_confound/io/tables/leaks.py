"""Recognising the target or a confound among the features, under another name and in another coding."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.tables.cells import Column, quoted

_ROUNDING = 1e-4
_FEW_LEVELS = 10
_BEYOND_CHANCE = 20
"""The subjects that it takes before a feature's order, or its levels, could not agree by chance."""


class Known:
    """A column that must not be a feature. Missing values of a feature are passed over throughout."""

    def __init__(self, column: Column) -> None:
        self.name, self._numbers = column.name, column.numbers
        codes, levels = pd.factorize(column.levels())
        self._n_levels = len(set(levels) - {""})
        self._is_quantity = column.is_numeric and self._n_levels > 2
        values = column.numbers if self._is_quantity else codes.astype(float)
        order = np.argsort(values, kind="stable")
        self._order = order[~column.missing[order]]
        self._sorted = values[self._order]

    def is_copied_by(self, feature: Array) -> bool:
        known = ~np.isnan(feature) & ~np.isnan(self._numbers)
        spread = np.ptp(feature[known]) if known.any() else 0
        return bool(spread > 0 and (np.abs(feature - self._numbers)[known] <= _ROUNDING * spread).all())

    def is_recoded_by(self, feature: Array, is_target: bool) -> bool:
        """Whether the feature is a function of the levels, or of a quantity's order, or subdivides classes.

        That covers 1/2 for control/patient, a dummy for one site, age in months, a z-score, bins, and a
        code for each subtype of patient.
        """
        own, values = self._paired(feature)
        steps, is_tie = np.diff(values), np.diff(own) == 0
        if not steps.any():
            return False
        if is_tie.sum() >= 8 and not steps[is_tie].any():
            return bool(
                _n_unusual(values) >= 2 and (not self._is_quantity or _n_unusual(values[1:][is_tie]) >= 4)
            )
        if len(values) < _BEYOND_CHANCE:
            return False
        if self._is_quantity:
            return any(_never_falls(own, sign * values, sign * steps[~is_tie]) for sign in (1, -1))
        return is_target and _subdivides(values, own)

    def is_resembled_by(self, feature: Array) -> bool:
        """Whether the feature follows it more closely than brain measures follow anything."""
        own, values = self._paired(feature)
        if len(values) < _BEYOND_CHANCE or not (self._is_quantity or self._n_levels == 2):
            return False
        own, centred = own - own.mean(), values - values.mean()
        scale = np.sqrt((own @ own) * (centred @ centred))
        correlation = abs(own @ centred) / scale if scale else 0
        if self._is_quantity or correlation < 0.8:
            return bool(correlation > 0.98)
        return bool(correlation > 0.98 or len(np.unique(values)) <= _FEW_LEVELS)

    def _paired(self, feature: Array) -> tuple[Array, Array]:
        values = feature[self._order]
        known = ~np.isnan(values)
        return (self._sorted, values) if known.all() else (self._sorted[known], values[known])


def leak_warnings(variables: Sequence[Column], names: Array, values: Array) -> Iterator[str]:
    """Refuse a feature that gives the target away, and warn of one that recodes a confound.

    Parameters
    ----------
    variables : sequence of Column
        The target, and then the confounds.
    names : ndarray of shape (n_features,)
        Of features that are already in a file, and so cannot be withheld.
    values : ndarray of shape (n_subjects, n_features)

    Yields
    ------
    str
        A warning for each confound that is among the features.
    """
    for position, known in enumerate(map(Known, variables)):
        pairs = zip(names, values.T, strict=True)
        if leaks := [name for name, own in pairs if known.is_recoded_by(own, is_target=not position)]:
            fault = f"The feature {listing(quoted(leaks))} only recodes '{known.name}'."
            if not position:
                raise InputError(f"{fault} Leave it out of the features with exclude_columns.")
            yield f"{fault} If it is not a brain measure, leave it out of the features with exclude_columns."


def _n_unusual(values: Array) -> int:
    """How many differ from the commonest value. A measure that is nearly always 0 can agree with anything."""
    return len(values) - int(np.unique(values, return_counts=True)[1].max())


def _never_falls(own: Array, values: Array, steps: Array) -> bool:
    if (steps < 0).any() or min(_n_unusual(values), _n_unusual(own)) < 5:
        return False
    return bool((np.diff(values[np.lexsort((values, own))]) >= 0).all())


def _subdivides(values: Array, classes: Array) -> bool:
    if not (values % 1 == 0).all():
        return False
    n_values = len(np.unique(values))
    is_few = (
        n_values <= min(_FEW_LEVELS, len(values) / 4) and min(_n_unusual(values), _n_unusual(classes)) >= 5
    )
    return bool(is_few and len(set(zip(values, classes, strict=True))) == n_values)
