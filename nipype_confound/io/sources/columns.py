"""Which columns of a table are features, and which are IDs, covariates or the target in disguise.

- Never features: the target and the confounds, their copies and other codings, and, with 20 subjects or more,
  a column that puts the subjects in exactly the order of one of them or subdivides the classes.
- Features only if ``--columns`` names them in full: identifiers, dates, counters, common phenotypes such as
  ``sex`` and ``MMSE``, and a column that nearly repeats the target.
"""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError, listing
from nipype_confound.io.participants.joining import LinkedTable
from nipype_confound.io.participants.roster import Roster
from nipype_confound.io.sources import freesurfer
from nipype_confound.io.tables import table as naming
from nipype_confound.io.tables.cells import Column, count, fold, quoted
from nipype_confound.io.tables.table import Table
from nipype_confound.options.base import nearest
from nipype_confound.options.table import FeatureOptions

_ROUNDING = 1e-4
_FEW_LEVELS = 10
_BEYOND_CHANCE = 20
"""The subjects that it takes before a feature's order, or its levels, could not agree by chance."""


class ReservedColumn:
    """A target or a confound, to be recognised among the features. Missing values are passed over."""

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
        """Whether the feature holds the same numbers, apart from rounding."""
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

    def is_unrelated_to(self, features: Array) -> Array:
        """Which of some complete features plainly pass all three tests above, judged together for speed."""
        values, is_tie = features[self._order], np.diff(self._sorted) == 0
        steps = np.diff(values, axis=0)
        own, centred = self._sorted - self._sorted.mean(), values - values.mean(axis=0)
        is_loose = (own @ centred) ** 2 < 0.5 * (own @ own) * (centred**2).sum(axis=0)
        if is_tie.sum() >= 8:
            is_loose &= (np.abs(steps[is_tie]) > 2 * _ROUNDING * np.ptp(values, axis=0)).any(axis=0)
        if not self._is_quantity:
            return is_loose & (is_tie.sum() >= 8)
        return is_loose & (steps[~is_tie] > 0).any(axis=0) & (steps[~is_tie] < 0).any(axis=0)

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
    for position, known in enumerate(map(ReservedColumn, variables)):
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


_NAMES_A_LABEL = re.compile(
    r"[\W_]id$|^(exam|scan|visit|birth)?date$|^date[\W_]|[\W_]date$|^dob$", re.IGNORECASE
)
_PHENOTYPE = re.compile(
    r"(interview|pt)?(age|sex|gender)(atscan|years|months)?|dx|dxgroup|diagnosis|group|site|scanner|[fvp]?iq|ses"
    r"|educ(ation)?|mmse|moca|cdr|handedness"
)


class ColumnSelector:
    """Decides which columns are features: by name in `wanted`, and then by their values in `admits`."""

    def __init__(
        self,
        roster: Roster,
        linked: Sequence[LinkedTable],
        options: FeatureOptions,
        reserved: Sequence[str],
        target: str | None,
    ) -> None:
        self._roster, self._linked, self._options = roster, linked, options
        self._reserved = {
            fold(own): ReservedColumn(roster.column(own))
            for name in reserved
            for own in (name, *roster.columns_behind(name))
        }
        self._target = self._reserved.get(fold(target)) if target else None
        self._named = set(map(fold, options.columns))
        self._describing: list[str] = []
        self._labels: list[str] = []
        self._recoding: list[str] = []
        self._unusable: list[str] = []
        self._resembling: list[str] = []
        self._whole_brain: list[str] = []

    def wanted(self, columns: Mapping[str, tuple[str, Table]]) -> list[str]:
        """Return the features that the options choose. Each is given with its column's name and table."""
        options = self._options
        usual = {key for key, (name, table) in columns.items() if name not in table.extras}
        chosen = set(_matching(options.columns, columns, "--columns")) or usual
        chosen -= set(_matching(options.exclude_columns, columns, "--exclude-columns"))
        wanted = []
        for key, (name, table) in columns.items():
            if key not in chosen:
                continue
            is_named = fold(name) in self._named
            is_label = (
                name in table.id_columns
                or _NAMES_A_LABEL.search(name)
                or _PHENOTYPE.fullmatch(naming.squeezed(name))
            )
            if fold(name) in self._reserved or (is_label and not is_named):
                (self._describing if fold(name) in self._reserved else self._labels).append(name)
            elif options.regions_only and freesurfer.is_whole_brain(name) and not is_named:
                self._whole_brain.append(name)
            else:
                wanted.append(key)
        return wanted

    def plainly_admits(self, features: Array) -> Array:
        """Mark the columns that need no closer look by `admits`: fractions, unlike any target or confound."""
        is_plain = np.isfinite(features).all(axis=0) & (features != features.round()).any(axis=0)
        for known in self._reserved.values():
            is_plain &= known.is_unrelated_to(features)
        return is_plain

    def admits(self, name: str, values: Array, table: Table) -> bool:
        """Whether a column's values can be a feature: they are no IDs, and repeat no target or confound."""
        is_anatomy = table.form == freesurfer.FORM and name not in table.extras
        if np.isnan(values).all():
            self._unusable.append(name)
        elif is_anatomy and not any(known.is_copied_by(values) for known in self._reserved.values()):
            return True
        elif fold(name) not in self._named and _identifies(name, values):
            self._labels.append(name)
        elif any(known.is_copied_by(values) for known in self._reserved.values()):
            self._describing.append(name)
        elif recoded := [k for k in self._reserved.values() if k.is_recoded_by(values, k is self._target)]:
            self._recoding.append(f"'{name}' ({recoded[0].name})")
        else:
            if self._target and fold(name) not in self._named and self._target.is_resembled_by(values):
                self._resembling.append(name)
            return True
        return False

    def near_copies(self, admitted: Sequence[str]) -> list[str]:
        """Withhold the few features that follow the target more closely than a brain measure can.

        Parameters
        ----------
        admitted : sequence of str
            All the features that `admits` let through.

        Returns
        -------
        list of str
            Those to withhold. If many features are so close, the signal is simply strong.
        """
        n_close = len(self._resembling)
        if not (self._target and 0 < n_close <= max(2, len(admitted) / 10) and n_close < len(admitted) / 2):
            return []
        self._roster.warnings.append(
            f"The column {listing(quoted(self._resembling))} nearly repeats '{self._target.name}', "
            "so it is not a feature. If it is a brain measure, name it in full in --columns, as in "
            f"--columns '*' '{self._resembling[0]}'."
        )
        return self._resembling

    def explain(self, used: Sequence[str]) -> None:
        """Note what was withheld, and what was used but may not be a brain measure."""
        notes = self._roster.notes
        if not used:
            withheld = listing([*self._recoding, *self._describing, *self._labels])
            raise InputError(
                f"{self._linked[0].table.name} has no column of numbers that could be a feature."
                + (f" These describe the subjects: {withheld}." if withheld else "")
            )
        for source in self._linked:
            notes += _unnamed(source.table)
        for names, why in (
            (self._describing + self._labels, "they describe the subjects"),
            (self._recoding, "they only recode the target or a confound"),
            (self._unusable, "they hold no numbers"),
            (self._whole_brain, "--regions-only leaves them out"),
        ):
            if names:
                notes.append(f"Not used as features, since {why}: {listing(dict.fromkeys(names), 12)}.")
        notes += self._on_phenotypes(used) + self._on_whole_brain(used)

    def _on_phenotypes(self, used: Sequence[str]) -> list[str]:
        table, advice = self._roster.table, "choose with --columns or --exclude-columns"
        own = set(map(fold, table.frame.columns))
        if (shared := [name for name in used if fold(name) in own]) and not self._options.columns:
            return [
                f"Used as features: {count(len(shared), 'column')} of {table.name} ({listing(shared)}). "
                f"If some are not brain measures, {advice}."
            ]
        return []

    def _on_whole_brain(self, used: Sequence[str]) -> list[str]:
        """FreeSurfer's stats files and the tables made from them differ here, and each says so."""
        if whole := [
            name for name in used if freesurfer.is_whole_brain(name) and fold(name) not in self._named
        ]:
            return [
                f"Whole-brain measures are among the features ({listing(whole, 5)}), which they would not be "
                "with --freesurfer. --regions-only leaves them out."
            ]
        if (
            any(source.table.form == freesurfer.FORM for source in self._linked)
            and not self._options.regions_only
        ):
            return [
                "Whole-brain measures, such as eTIV and SurfaceHoles, are not features. Tables from "
                "*stats2table give the same features with --regions-only."
            ]
        return []


def _matching(patterns: Sequence[str], names: Mapping[str, object], option: str) -> Iterator[str]:
    """Brackets stand for themselves, as in '*[mm3]', unless no column has them."""
    folded_names = {name: fold(name) for name in names} if patterns else {}
    for pattern in patterns:
        folded = fold(freesurfer.current_name(pattern))
        for form in (folded.replace("[", "[[]"), folded):
            found = [
                name for name, own in folded_names.items() if own == folded or fnmatch.fnmatchcase(own, form)
            ]
            if found:
                yield from found
                break
        else:
            raise InputError(f"{option}: no column matches '{pattern}'. Nearest: {nearest(pattern, names)}.")


def _identifies(name: str, values: Array) -> bool:
    """Whole numbers under a name such as IMAGEUID, or a count of the rows under a name such as X."""
    known = values[~np.isnan(values)]
    if not (known % 1 == 0).all():
        return False
    is_counter = len(known) >= 10 and len(np.unique(known)) == len(known)
    return naming.names_an_identifier(name) or (
        is_counter
        and (naming.names_a_row_number(name) or (known.min() in (0, 1) and np.ptp(known) < len(known)))
    )


def _unnamed(table: Table) -> Iterator[str]:
    for position, name in enumerate(table.frame.columns):
        if (
            position
            and naming.is_unnamed(name)
            and np.isfinite(table.notation.numbers(table.frame.iloc[:, position])).any()
        ):
            yield f"{table.name}: column {position + 1} has no name, so it is not a feature."
