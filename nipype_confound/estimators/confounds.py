"""Confounds as scikit-learn's users hold them: a Series, a DataFrame or an array."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.errors import InputError, listing
from nipype_confound.methods.sample.cohort import Variable

Columns = Sequence[Hashable] | None


def as_table(confounds: Any, n_subjects: int) -> pd.DataFrame:
    """One complete row for each subject."""
    table = pd.DataFrame(confounds).infer_objects()
    if len(table) != n_subjects or table.empty:
        raise InputError(f"confounds has shape {table.shape}, but there are {n_subjects} subjects.")
    incomplete = table.columns[(table.isna() | table.isin([np.inf, -np.inf])).any()]
    if len(incomplete):
        raise InputError(
            f"confounds has NaN or inf in column {listing(incomplete)}. Leave out or impute those subjects."
        )
    return table


def positions(wanted: Columns, columns: pd.Index, parameter: str) -> list[int]:
    """Where some columns are, given their names or their positions."""
    found = []
    for column in [wanted] if isinstance(wanted, str | int) else () if wanted is None else wanted:
        if column in columns:
            found.append(list(columns).index(column))
        elif isinstance(column, int | np.integer) and -len(columns) <= column < len(columns):
            found.append(int(column) % len(columns))
        else:
            raise InputError(f"{parameter} names {column!r}, but the columns are {listing(columns)}.")
    return found


@dataclass(frozen=True, eq=False)
class Schema:
    """The confounds that an estimator was fitted on: each one's levels, or None for a number."""

    levels: dict[Hashable, pd.Index | None]

    @classmethod
    def of(cls, table: pd.DataFrame, categorical: Columns) -> "Schema":
        coded = table.columns[positions(categorical, table.columns, "categorical")]
        numeric = table.select_dtypes("number").columns.difference(coded, sort=False)
        return cls(
            {
                name: None
                if name in numeric
                else pd.Categorical(column).remove_unused_categories().categories
                for name, column in table.items()
            }
        )

    def variables(self, table: pd.DataFrame) -> tuple[Variable, ...]:
        if set(table.columns) != set(self.levels):
            raise InputError(
                f"The confounds were {listing(self.levels)} in fit, but are now {listing(table.columns)}."
            )
        return tuple(_variable(table[name], levels) for name, levels in self.levels.items())


def _variable(column: pd.Series, levels: pd.Index | None) -> Variable:
    if levels is None:
        return Variable(str(column.name), column.to_numpy(float))
    codes = levels.get_indexer(pd.Index(column))
    if (codes < 0).any():
        unseen = listing(column[codes < 0].unique())
        message = (
            f"Confound {column.name!r} has levels that fit did not see: {unseen}. They count as average."
        )
        warnings.warn(message, stacklevel=2)
    return Variable(str(column.name), codes, tuple(map(str, levels)))
