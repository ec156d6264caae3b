"""What the steps of an analysis hand on: predictions of test subjects, and tables about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.data.splits import Plan
from nipype_confound.models.model import FittedModel


@dataclass(frozen=True, eq=False, kw_only=True)
class StepResult:
    """What one step adds to the results of an analysis.

    Parameters
    ----------
    tables : mapping of str to DataFrame
        Tidy tables, named as in `Results`. Those of one name from several steps are stacked.
    maps : xarray.Dataset
        Arrays with a ``feature`` dimension.
    notes, warnings : sequence of str
    """

    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    maps: xr.Dataset = field(default_factory=xr.Dataset)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Null:
    """One condition's predictions under permuted targets. Test subjects lie end to end, split by split.

    Parameters
    ----------
    sources : ndarray of shape (permutations, test subjects)
        The cohort's row whose target each test subject received.
    predicted : ndarray of shape (permutations, test subjects[, classes])
    reference : ndarray, optional
        The true targets' predictions by the permutations' own fit, where that is a cheaper one.
    spread : float
        The factor by which the null scores must be spread about their mean, where no model was refitted.
    """

    sources: Array
    predicted: Array
    reference: Array | None = None
    spread: float = 1.0


@dataclass(frozen=True, eq=False)
class NullPiece:
    """Predictions of one split under some permutations. Both arrays are (permutations, test subjects)."""

    split_key: str
    first: int
    sources: Array
    """The cohort's row whose target each test subject received."""
    predicted: Array
    """For several classes, this has a last axis of their probabilities."""
    reference: Array | None = None
    """The true targets' predictions, where a cheaper fit than the strategy's own made these."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictions(StepResult):
    """One model's predictions of subjects that it was not trained on, made here or elsewhere.

    Parameters
    ----------
    strategy : str
        The model's name in the results.
    cohort : Cohort
    plan : Plan
    tables : mapping of str to DataFrame
        ``predictions`` has a row for each test subject of each split, in the plan's order. A model that was
        fitted here adds ``fits`` and, where they apply, ``blocks`` and ``group_gaps``.
    nulls : mapping of str to Null
        By condition. Without them nothing is tested.
    space : FeatureSpace, optional
        What the features of `maps` are.
    model : FittedModel, optional
        The fit to all who may train, for new subjects.
    fitted_here : bool
        A model that was is centred on these subjects. Any other has its calibration scored too.
    """

    strategy: str
    cohort: Cohort
    plan: Plan
    nulls: Mapping[str, Null] = field(default_factory=dict)
    space: FeatureSpace | None = None
    model: FittedModel | None = None
    fitted_here: bool = True

    @property
    def has_cheaper_null(self) -> bool:
        """Whether a cheaper fit stood in for the model in its permutation test."""
        return any(null.reference is not None for null in self.nulls.values())

    def values(self, condition: str = "observed") -> Array:
        """Return a condition's predictions: scores, probabilities, or rows of the classes' probabilities."""
        table = self.tables["predictions"]
        return self.cohort.target.predictions_in(table[table["condition"] == condition])


def labelled(table: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    """Return the table with the `labels` as constant columns in front."""
    return table.assign(**labels)[[*labels, *table.columns]]


def stacked(steps: Sequence[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Stack the tables of each name, in order of appearance."""
    names = dict.fromkeys(name for tables in steps for name in tables)
    return {
        name: pd.concat([tables[name] for tables in steps if name in tables], ignore_index=True)
        for name in names
    }
