"""What can be predicted without the features: the training mean, and each confound alone."""

import numpy as np
import pandas as pd

from nipype_confound.methods.evidence.intervals import Estimate
from nipype_confound.methods.evidence.metrics import Key
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.sample.cohort import Array, Cohort, Variable
from nipype_confound.methods.sample.encoding import Coding
from nipype_confound.methods.sample.sampling import assign_folds
from nipype_confound.methods.targets import kind_of

_N_FOLDS = 10
Baselines = dict[str | None, dict[Key, Estimate]]
"""The scores by the confound's name; None stands for the mean."""


def baseline_predictions(scorer: Scorer, confound: Variable | None) -> Array:
    """A regression on the confound in each training set, curved where there are the subjects for that."""
    return np.concatenate(
        [
            _regressed(scorer.cohort, confound, split.train, split.test)
            if len(split.train)
            else _without_training(scorer.cohort, confound, split.test)
            for split in scorer.splits
        ]
    )


def _without_training(cohort: Cohort, confound: Variable | None, rows: Array) -> Array:
    """For a model from elsewhere. The test subjects' own mean, or a regression cross-validated among them."""
    fitted, subjects = _regressed(cohort, confound, rows, rows), cohort.take(rows)
    if confound is not None and np.ptp(confound.values) and subjects.units.max() > 0:
        folds = assign_folds(subjects, _N_FOLDS, stream(0, "baselines"), by_target=True)
        for fold in np.unique(folds):
            fitted[folds == fold] = _regressed(cohort, confound, rows[folds != fold], rows[folds == fold])
    return fitted


def _regressed(cohort: Cohort, confound: Variable | None, train: Array, test: Array) -> Array:
    designs = [np.empty((len(rows), 0)) for rows in (train, test)]
    if confound is not None:
        coding = Coding.fit(confound.take(train), 3 if len(train) >= 50 else 1)
        designs = [coding.standardised(confound.take(rows)) for rows in (train, test)]
    return kind_of(cohort).take(train).regressed(*designs)


def score_baselines(scorer: Scorer, seed: int) -> Baselines:
    confounds = [(None, None), *((confound.name, confound) for confound in scorer.cohort.confounds)]
    return {
        name: scorer.resampled(baseline_predictions(scorer, confound), seed, strata=False)
        for name, confound in confounds
    }


def baseline_table(scorer: Scorer, baselines: Baselines) -> pd.DataFrame:
    rows = [
        (
            "mean" if name is None else "confound",
            name,
            key.metric,
            estimate.value,
            *scorer.interval(key, estimate),
        )
        for name, scores in baselines.items()
        for key, estimate in scores.items()
    ]
    return pd.DataFrame(rows, columns=["baseline", "confound", "metric", "value", "low", "high"])
