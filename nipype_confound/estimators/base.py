"""What the estimators share: telling features from confounds, and checking both."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nipype_confound.data.cohort import Array, Variable
from nipype_confound.errors import InputError, listing

Columns = Sequence[Hashable] | None


def as_table(confounds: Any, n_subjects: int) -> pd.DataFrame:
    """Return the confounds as a table, refusing any but one complete row for each subject."""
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
    """Find some columns, given their names or their positions."""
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
        """Learn the levels of the columns that are text, or are named as `categorical`."""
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
        """Code a table of confounds by those levels."""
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


class ConfoundEstimator(BaseEstimator):
    """An estimator that asks for ``confounds`` in `fit`, with no call to ``set_fit_request``."""

    __metadata_request__fit: ClassVar = {"confounds": True}
    confound_columns: Columns
    categorical: Columns

    def _fit_inputs(self, X: Any, confounds: Any) -> tuple[Array, tuple[Variable, ...]]:
        features, columns = self._separate(X, reset=True)
        table = self._confound_table(X, columns, confounds, len(features))
        self._schema = Schema.of(table, self.categorical)
        return features, self._schema.variables(table)

    def _new_inputs(self, X: Any, confounds: Any) -> tuple[Array, tuple[Variable, ...]]:
        features, columns = self._separate(X, reset=False)
        return features, self._schema.variables(self._confound_table(X, columns, confounds, len(features)))

    def _features(self, X: Any, *, reset: bool = False) -> Array:
        return self._separate(X, reset=reset)[0]

    def _named_like(self, X: Any, features: Array) -> Any:
        """The features as the columns of `X`, with their names and types, if that is a DataFrame."""
        if not isinstance(X, pd.DataFrame):
            return features
        confounds = [] if self.confound_columns is None else self._confound_positions
        return X.iloc[:, np.delete(np.arange(X.shape[1]), confounds)]

    def _separate(self, X: Any, *, reset: bool) -> tuple[Array, pd.DataFrame | None]:
        """The features, and the `confound_columns` if there are any."""
        if not reset:
            check_is_fitted(self)
        checks: dict[str, Any] = {"dtype": np.float64, "ensure_min_samples": 2 if reset else 1}
        if self.confound_columns is None:
            return validate_data(self, X, reset=reset, **checks), None
        # A DataFrame's confounds may be text, so its values are checked once those are out.
        is_table = isinstance(X, pd.DataFrame)
        table = pd.DataFrame(validate_data(self, X, reset=reset, skip_check_array=is_table, **checks))
        if reset:
            self._confound_positions = positions(self.confound_columns, table.columns, "confound_columns")
        rest = np.delete(np.arange(table.shape[1]), self._confound_positions)
        if not rest.size:
            raise InputError(f"X has {table.shape[1]} feature(s), and all of them are confound_columns.")
        features = check_array(table.iloc[:, rest], estimator=self, input_name="X", **checks)
        return features, table.iloc[:, self._confound_positions]

    def _confound_table(
        self, X: Any, columns: pd.DataFrame | None, confounds: Any, n_rows: int
    ) -> pd.DataFrame:
        name = type(self).__name__
        if columns is not None and confounds is not None:
            raise InputError(f"{name} was given both confounds and confound_columns. Keep one.")
        if columns is None and confounds is None:
            raise InputError(
                f"{name} needs confounds. Pass confounds=..., after "
                "sklearn.set_config(enable_metadata_routing=True) if it is inside a Pipeline or a search. "
                "Named scorers and cross_val_predict pass none to the test set; for those, put the "
                "confounds in X and name them with confound_columns."
            )
        table = as_table(confounds if columns is None else columns, n_rows)
        if isinstance(X, pd.DataFrame) and isinstance(confounds, pd.DataFrame | pd.Series):
            _refuse_reordered(X.index, table.index)
        return table


def _refuse_reordered(features: pd.Index, confounds: pd.Index) -> None:
    if not features.equals(confounds) and set(features) == set(confounds):
        raise InputError(
            "X and confounds list the same subjects in different orders. Use confounds.loc[X.index]."
        )


def read_scores(y: Any, features: Array) -> Array:
    """Return a continuous target, checked against the features."""
    return check_array(_one_column(y, features), ensure_2d=False, dtype=np.float64, input_name="y")


def read_classes(y: Any, features: Array) -> tuple[Array, Array]:
    """Return the two classes in sorted order, and each subject's position among them."""
    y = check_array(_one_column(y, features), ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) != 2:
        raise InputError(f"Only binary classification is supported. y has {len(classes)} class(es).")
    return classes, codes


def _one_column(y: Any, features: Array) -> Array:
    y = column_or_1d(y, warn=True)
    check_consistent_length(features, y)
    return y
