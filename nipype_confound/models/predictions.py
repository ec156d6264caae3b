"""What the steps of an analysis hand on: predictions of test subjects, and tables about them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.features import Features
from nipype_confound.data.missing import Gaps, about_filling
from nipype_confound.data.spaces import FeatureSpace
from nipype_confound.data.splits import Plan
from nipype_confound.evaluation.brain_age import groups_of
from nipype_confound.models.model import FittedModel
from nipype_confound.models.strategies import STRATEGIES, Strategy
from nipype_confound.models.study import block_width
from nipype_confound.models.transforms import PooledAdjustment, Transform
from nipype_confound.options.table import CORRECTED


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
    spread: float = 1.0
    """As in `Null`."""


@dataclass(frozen=True)
class ModelTraits:
    """What the findings and warnings need to know about how a model's predictions were made.

    They travel with the predictions, as the table ``traits``. So a declared strategy, one made by hand and
    a model from elsewhere are judged alike.

    Parameters
    ----------
    uses_features : bool
        A model that does not is only a yardstick: it is never a remedy, and is not tested for signal.
    sees_confounds : bool
        Whether a subject's own confounds enter their prediction.
    adjusted_on_controls : bool
        Whether its adjustment is fitted on the controls alone, where the cohort names any.
    adjusted_with_tests : bool
        Whether its adjustment is fitted on the test subjects too, and so knows their levels.
    has_density_weights : bool
        Whether its training subjects are weighted by P(y) / P(y | c).
    fitted_here : bool
        A model that is not may be off in level or scale, so its calibration is judged too.
    """

    uses_features: bool = True
    sees_confounds: bool = False
    adjusted_on_controls: bool = False
    adjusted_with_tests: bool = False
    has_density_weights: bool = False
    fitted_here: bool = True

    @classmethod
    def of(cls, strategy: Strategy, earlier: Transform | None = None) -> "ModelTraits":
        """Return a strategy's traits, allowing for an `earlier` adjustment of its features."""
        transforms = (earlier, strategy.transform) if strategy.uses_features else ()
        adjustments = [each for each in transforms if each and each.adjusts]
        return cls(
            uses_features=strategy.uses_features,
            sees_confounds=strategy.needs_confounds or bool(adjustments),
            adjusted_on_controls=any("adjust_on" in each.options for each in adjustments),
            adjusted_with_tests=set(adjustments) == {PooledAdjustment()},
            has_density_weights=strategy.has_density_weights,
        )

    @classmethod
    def named(cls, name: str, *, fitted_here: bool = True) -> "ModelTraits":
        """Return the traits that a name implies, where nothing else is known: of a table, or an old file."""
        if name in STRATEGIES:
            return replace(cls.of(STRATEGIES[name]), fitted_here=fitted_here)
        return cls(sees_confounds=name.endswith(CORRECTED), fitted_here=fitted_here)

    @classmethod
    def recorded(cls, tables: Mapping[str, pd.DataFrame], name: str) -> "ModelTraits":
        """Return a model's row of the table ``traits``; without one, what its name implies."""
        rows: dict = tables["traits"].set_index("strategy").to_dict("index") if "traits" in tables else {}
        return cls(**rows[name]) if name in rows else cls.named(name)

    def table(self, name: str) -> pd.DataFrame:
        """Return them as the named model's row of the table ``traits``."""
        return pd.DataFrame([{"strategy": name, **vars(self)}])


Traits = Mapping[str, ModelTraits]


def traits_in(tables: Mapping[str, pd.DataFrame]) -> Traits:
    """Return the traits of each model that the table ``metrics`` scores, in its order."""
    return {name: ModelTraits.recorded(tables, name) for name in tables["metrics"]["strategy"].unique()}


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
        ``predictions`` has a row for each test subject of each split, in the plan's order, and ``traits``
        one row. A model that was fitted here adds ``fits`` and, where they apply, ``blocks`` and
        ``group_gaps``.
    nulls : mapping of str to Null
        By condition. Without them nothing is tested.
    space : FeatureSpace, optional
        What the features of `maps` are.
    model : FittedModel, optional
        The fit to all who may train, for new subjects.
    """

    strategy: str
    cohort: Cohort
    plan: Plan
    nulls: Mapping[str, Null] = field(default_factory=dict)
    space: FeatureSpace | None = None
    model: FittedModel | None = None

    @property
    def traits(self) -> ModelTraits:
        """How the predictions were made."""
        return ModelTraits.recorded(self.tables, self.strategy)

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


def count_missing(cohort: Cohort, features: Features) -> StepResult:
    """Count the missing values that each training set fills in.

    Parameters
    ----------
    cohort : Cohort
    features : Features
        In the cohort's order.

    Returns
    -------
    StepResult
        With the table ``filled`` and a note, if any are missing.
    """
    if not features.may_have_gaps:
        return StepResult()
    gaps = Gaps.of(features.blocks(block_width(len(cohort))), len(cohort))
    table = gaps.table(cohort.subjects, features.space.labels)
    notes = about_filling(gaps.by_subject, features.shape[1])
    return StepResult(tables={"filled": table} if notes else {}, notes=notes)


_OWN_COLUMNS = re.compile(
    r"participant_id|subject|variable|condition|split|repeat|strategy|observed|scored|(corrected_)?gap"
    r"|predicted(_(sd|low|high|class))?",
    re.IGNORECASE,
)


def with_subjects(predictions: pd.DataFrame, cohort: Cohort) -> pd.DataFrame:
    """Add each subject's confounds and groups to a table of predictions.

    Parameters
    ----------
    predictions : DataFrame
    cohort : Cohort

    Returns
    -------
    DataFrame
        With a column for each confound, for ``gap_by`` or else who was trained on (``group``), and for
        the number of each family or person with several rows (``unit``). A name that such a table can
        have already is marked with an underscore.
    """
    rows = pd.Index(cohort.subjects).get_indexer(pd.Index(predictions["participant_id"]))
    variables, groups = list(cohort.confounds), groups_of(cohort)
    if groups and not (cohort.gap_groups and any(groups.name == each.name for each in variables)):
        variables.append(groups)
    columns = [
        (each.name, np.array([*each.levels, None], object)[each.codes] if each.levels else each.values)
        for each in variables
    ]
    if cohort.groups is not None:
        columns.append(("unit", cohort.units))
    table = predictions.copy()
    for name, values in columns:
        free = f"_{name}" if name.casefold().startswith("probability_") else name
        while _OWN_COLUMNS.fullmatch(free) or free.casefold() in map(str.casefold, table):
            free += "_"
        table[free] = values[rows]
    return table


def stacked(steps: Sequence[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Stack the tables of each name, in order of appearance."""
    names = dict.fromkeys(name for tables in steps for name in tables)
    return {
        name: pd.concat([tables[name] for tables in steps if name in tables], ignore_index=True)
        for name in names
    }
