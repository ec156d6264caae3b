"""What can be predicted without the features: the training mean, and each confound alone."""

import numpy as np
import pandas as pd

from nipype_confound.methods.evidence.intervals import Estimate
from nipype_confound.methods.evidence.metrics import Key
from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.methods.sample.encoding import Coding
from nipype_confound.methods.targets import kind_of

Baselines = dict[str | None, dict[Key, Estimate]]
"""The scores by the confound's name; None stands for the mean."""


def baseline_predictions(scorer: Scorer, confound: Variable | None) -> Array:
    """A regression on the confound in each training set, curved where there are the subjects for that."""
    target, parts = kind_of(scorer.cohort), []
    for split in scorer.splits:
        designs = [np.empty((len(rows), 0)) for rows in (split.train, split.test)]
        if confound is not None:
            coding = Coding.fit(confound.take(split.train), 3 if len(split.train) >= 50 else 1)
            designs = [coding.standardised(confound.take(rows)) for rows in (split.train, split.test)]
        parts.append(target.take(split.train).regressed(*designs))
    return np.concatenate(parts)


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
