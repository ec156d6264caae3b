"""The offset correction of finished predictions, learnt for each subject from the others."""

import numpy as np
from scipy.special import softmax

from nipype_confound.methods.evidence.scorer import Scorer
from nipype_confound.methods.numerics.seeds import stream
from nipype_confound.methods.remedies.output import offset_correction, other_classes
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.encoding import Encoding
from nipype_confound.methods.sample.sampling import assign_folds
from nipype_confound.methods.targets import kind_of

N_FOLDS = 10
FEWEST_UNITS = 20
_LEAST_PROBABILITY = 1e-6


def cross_fitted(scorer: Scorer, predicted: Array, seed: int) -> Array:
    """The corrected predictions, in the scorer's order.

    The folds keep groups whole and are drawn without the targets, so a subject's own has no way in. Where
    each site was left out in turn, it is left out here too, and so stays a new site.
    """
    corrected = np.empty(predicted.shape)
    for part, test in scorer.test_sets:
        subjects, ours = test.subjects, predicted[part]
        folds = test.folds.codes
        if not scorer.folds_are_sites:
            folds = assign_folds(subjects, N_FOLDS, stream(seed, "correction"), by_target=False)
        correct = _probabilities if kind_of(subjects).gives_probabilities else _scores
        for fold in np.unique(folds):
            others = np.flatnonzero(~np.isin(subjects.units, subjects.units[folds == fold]))
            sample, design = subjects.take(others), _design(subjects, others)
            corrected[part][folds == fold] = correct(ours, design, sample, others)[folds == fold]
    return corrected


def _design(subjects: Cohort, fitted: Array) -> Array:
    """Everyone's confounds as columns, measured from the population's mean."""
    sample = subjects.take(fitted)
    encoding = Encoding.fit(sample.confounds)
    centre = encoding.design((sample.population or sample).confounds).mean(axis=0)
    return encoding.design(subjects.confounds) - centre


def _scores(predicted: Array, design: Array, sample: Cohort, fitted: Array) -> Array:
    """A model from elsewhere may also be off by a constant, which goes first."""
    targets = sample.target.values.astype(float)
    centred = predicted - (predicted[fitted] - targets).mean()
    correction = offset_correction(centred[None, fitted], targets[None], design[fitted])
    return correction.apply(centred[None], design)[0]


def _probabilities(predicted: Array, design: Array, sample: Cohort, fitted: Array) -> Array:
    """The offsets come off the log odds, which keep their scale and level.

    A level that is refitted in each fold would lean away from that fold's classes, and lower the AUC.
    """
    every = np.column_stack([1 - predicted, predicted]) if predicted.ndim == 1 else predicted
    logs = np.log(np.maximum(every, _LEAST_PROBABILITY)).T
    classes = 1.0 * (sample.target.codes == np.arange(len(logs))[:, None])
    offsets = offset_correction(
        logs[:, fitted], classes, design[fitted], besides=other_classes(classes[None])
    ).offsets
    corrected = softmax(logs - offsets @ design.T, axis=0).T
    return corrected[:, 1] if predicted.ndim == 1 else corrected
