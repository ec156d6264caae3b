"""The evaluation of predictions that cannot be refitted to shuffled targets.

The targets are shuffled as for the refitting test, and the predictions stay as they are. For a model that
never saw these subjects, that is exact: if the predictions tell nothing of the target beyond the confounds,
the true labelling is one shuffle among others.

Cross-validated predictions are not like that. Subject i's target shaped j's prediction, and j's shaped i's,
so one chance likeness between the two counts twice in the true score and once in a shuffle's.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.calibration import LinearCalibration
from nipype_confound.methods.evidence.errors import ErrorScoring
from nipype_confound.methods.evidence.metrics import Key, Scores
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.evidence.scoring import Scoring, TestSet
from nipype_confound.methods.remedies.crossfit import cross_fitted
from nipype_confound.methods.sample.cohort import Array, Cohort, by_appearance
from nipype_confound.methods.sample.shuffles import draw_all_shuffles, frozen_shuffles
from nipype_confound.methods.sample.splits import Plan, Split
from nipype_confound.methods.targets import Score, kind_of
from nipype_confound.models.predictions import Null, Predictions
from nipype_confound.options.outside import CORRECTED

EXTERNAL = "external"
"""The design of models that never saw any of the subjects."""
SHARED_TARGETS = 2**0.5
"""How much wider a cross-validated score's null distribution can be than that of fixed predictions.

With residual targets e and predictions H e, where H is 0 within a fold, the score rests on e' H e. Its
variance is tr(H H') + tr(H H), and shuffling against fixed predictions shows only the first term. The second
is never the larger. That bounds any model that is linear in its targets; others are measured.
"""


def plan_of(cohort: Cohort, folds: Array | None, is_external: bool) -> Plan:
    """The splits that predictions imply, from each subject's fold if that is known."""
    everyone = np.ones(len(cohort), bool)
    if folds is None or not np.ptp(folds):
        design = EXTERNAL if is_external else "cross-validation"
        return Plan(design, (Split.of(~everyone, everyone),), pooled=True, drawn_by_target=False)
    splits = tuple(Split.of(folds != fold, folds == fold, int(fold)) for fold in np.unique(folds))
    site = cohort.site
    are_sites = site is not None and np.array_equal(by_appearance(folds), by_appearance(site.codes))
    design = "leave-one-site-out" if are_sites else "cross-validation"
    return Plan(design, splits, pooled=True, drawn_by_target=False)


def outside_predictions(
    table: pd.DataFrame,
    cohort: Cohort,
    plan: Plan,
    *,
    permutations: int = 500,
    correct_offset: bool = False,
    seed: int = 0,
) -> list[Predictions]:
    """Prepare predictions that were made elsewhere for `evaluate`.

    Parameters
    ----------
    table : DataFrame
        As ``Results.predictions``: each model's rows follow the plan's test subjects.
    cohort : Cohort
    plan : Plan
        From `plan_of`.
    permutations : int
        The size of the test, counting the true targets. The predictions stay fixed under each.
    correct_offset : bool
        Follow each model with its cross-fitted offset correction.
    seed : int

    Returns
    -------
    list of Predictions
    """
    spread = 1.0 if plan.design == EXTERNAL else SHARED_TARGETS
    shuffles = draw_all_shuffles(cohort, plan, permutations - 1, seed) if permutations > 1 else {}
    sources = {name: rows[:, plan.tested(name)] for name, rows in shuffles.items()}
    warnings = list(frozen_shuffles(shuffles, cohort, plan))

    def held_fixed(name: str, rows: pd.DataFrame) -> Predictions:
        made = Predictions(
            strategy=name, cohort=cohort, plan=plan, tables={"predictions": rows}, fitted_here=False
        )
        nulls = {}
        for condition, given in sources.items():
            values = made.values(condition)
            nulls[condition] = Null(
                given, np.broadcast_to(values, (len(given), *values.shape)), spread=spread
            )
        return replace(made, nulls=nulls, warnings=warnings)

    models = []
    for name, rows in table.groupby("strategy", sort=False):
        models.append(held_fixed(str(name), rows))
        if correct_offset:
            models.append(held_fixed(f"{name}{CORRECTED}", _offset_corrected(models[-1], seed)))
    return models


def _offset_corrected(model: Predictions, seed: int) -> pd.DataFrame:
    """A person's interval was the model's own, and says nothing of the corrected prediction."""
    cohort, plan, rows = model.cohort, model.plan, model.tables["predictions"]
    corrected = [
        cross_fitted(Scorer(cohort, plan, name), model.values(name), seed) for name in plan.conditions
    ]
    columns = cohort.target.table_columns(np.concatenate(corrected), np.full(len(rows), np.nan))
    rows = rows.drop(columns=["predicted_low", "predicted_high"], errors="ignore")
    return rows.assign(strategy=model.strategy + CORRECTED, **columns)


def with_calibration(cohort: Cohort) -> Cohort:
    """A cohort whose scores include calibration. Those of classes always do.

    A model that is fitted here is centred on these subjects, and one from elsewhere need not be.
    """
    target = kind_of(cohort)
    if target.gives_probabilities:
        return cohort
    return replace(cohort, target=_CalibratedScore(target.name, target.values))


class _CalibratedScore(Score):
    def scoring(self, test: TestSet) -> Scoring:
        return _CalibratedScoring(test)


class _CalibratedScoring(ErrorScoring):
    def __init__(self, test: TestSet) -> None:
        super().__init__(test)
        self._observed = test.cohort.target.values.astype(float)

    def overall(self, sources: Array, predicted: Array, weights: Array) -> Scores:
        line = LinearCalibration(self._observed[sources], predicted, weights)
        added = {
            Key(each.name): each.formula(line) for each in (metrics.CALIBRATION_SLOPE, metrics.MEAN_ERROR)
        }
        return super().overall(sources, predicted, weights) | added
