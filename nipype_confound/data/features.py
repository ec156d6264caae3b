"""Subject x feature arrays, in memory or streamed from disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.missing import refuse_unfillable
from nipype_confound.data.spaces import FeatureSpace, TableSpace
from nipype_confound.errors import InputError, listing

if TYPE_CHECKING:
    from nipype_confound.models.transforms import EarlierAdjustment


class Features(Protocol):
    """A cohort's features, in its order of subjects. `FeatureArray` is in memory, `FeatureFile` on disk."""

    @property
    def space(self) -> FeatureSpace:
        """What the features are."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of subjects and of features."""

    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about how they were read."""

    @property
    def may_have_gaps(self) -> bool:
        """False if it is known that no value is missing."""

    @property
    def adjustment(self) -> "EarlierAdjustment | None":
        """The regression of which they are the residuals, if they are not raw."""

    def blocks(self, width: int, columns: slice = ...) -> Iterator[Array]:
        """Yield (subjects, `width`) arrays from the first of the `columns` to the last."""


@dataclass(frozen=True, eq=False)
class FeatureArray:
    """`Features` that are in memory.

    Parameters
    ----------
    values : ndarray of shape (subjects, features)
    space : FeatureSpace
    notes : sequence of str
    adjustment : EarlierAdjustment, optional
    """

    values: Array
    space: FeatureSpace
    notes: Sequence[str] = ()
    adjustment: "EarlierAdjustment | None" = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of subjects and of features."""
        return len(self.values), len(self.space.labels)

    @property
    def may_have_gaps(self) -> bool:
        """Whether any value is missing."""
        return bool(np.isnan(self.values).any())

    def blocks(self, width: int, columns: slice = slice(None)) -> Iterator[Array]:
        """Yield (subjects, `width`) arrays from the first of the `columns` to the last."""
        values = self.values[:, columns]
        for start in range(0, values.shape[1], width):
            yield np.ascontiguousarray(values[:, start : start + width])


def as_features(features: Features | pd.DataFrame | xr.DataArray | Array, cohort: Cohort) -> Features:
    """Align features with a cohort.

    Parameters
    ----------
    features : Features, DataFrame, DataArray or ndarray
        Subjects by features. Labelled rows are matched to ``cohort.scans``; others are taken in order.
        NaN is a missing value, which each training set fills in.
    cohort : Cohort

    Returns
    -------
    Features
        With one row for each subject of the cohort.
    """
    if isinstance(features, np.ndarray):
        features = FeatureArray(features, TableSpace(np.arange(features.shape[1]).astype(str).astype(object)))
    elif isinstance(features, pd.DataFrame | xr.DataArray):
        table = pd.DataFrame(features.to_pandas()) if isinstance(features, xr.DataArray) else features
        if absent := [scan for scan in cohort.scans if scan not in table.index]:
            raise InputError(f"There are no features for {listing(absent)}.")
        names = np.array(table.columns.astype(str), object)
        features = FeatureArray(table.loc[list(cohort.scans)].to_numpy(float), TableSpace(names))
    if features.shape[0] != len(cohort):
        raise InputError(f"The features have {features.shape[0]} rows for {len(cohort)} subjects.")
    if isinstance(features, FeatureArray):
        refuse_unfillable(features.values, cohort.subjects, features.space.labels, "the features")
        if len(empty := cohort.subjects[np.isnan(features.values).mean(axis=1) > 0.5]):
            raise InputError(f"Most features of {listing(empty)} are missing values. Drop those subjects.")
    return features
