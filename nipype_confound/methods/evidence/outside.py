"""The evaluation of predictions that cannot be refitted to shuffled targets.

The targets are shuffled as for the refitting test, and the predictions stay as they are. For a model that
never saw these subjects, that is exact: if the predictions tell nothing of the target beyond the confounds,
the true labelling is one shuffle among others.

Cross-validated predictions are not like that. Subject i's target shaped j's prediction, and j's shaped i's,
so one chance likeness between the two counts twice in the true score and once in a shuffle's.
"""

from dataclasses import replace

import numpy as np

from nipype_confound.methods.evidence import metrics
from nipype_confound.methods.evidence.calibration import LinearCalibration
from nipype_confound.methods.evidence.errors import ErrorScoring
from nipype_confound.methods.evidence.evaluation import Evaluation, Null, evaluate
from nipype_confound.methods.evidence.metrics import Key, Scores
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.evidence.scoring import Scoring, TestSet
from nipype_confound.methods.sample.cohort import Array, Cohort, by_appearance
from nipype_confound.methods.sample.splits import Plan, Split
from nipype_confound.methods.targets import Score, kind_of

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


def evaluate_outside(
    scorer: Scorer, predicted: Array, seed: int, shuffles: Array, is_external: bool
) -> Evaluation:
    """`shuffles` are those of `draw_shuffles`; with none, nothing is tested."""
    null = held_fixed(scorer, predicted, shuffles) if len(shuffles) else None
    return evaluate(scorer, predicted, seed, null, null_spread=1.0 if is_external else SHARED_TARGETS)


def held_fixed(scorer: Scorer, predicted: Array, shuffles: Array) -> Null:
    """The same predictions under every shuffle."""
    return shuffles[:, scorer.rows], np.broadcast_to(predicted, (len(shuffles), *predicted.shape))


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
