"""New subjects' suspect values. They may be too few to compare, so the training sample is the yardstick."""

from collections.abc import Iterator, Sequence

import numpy as np

from nipype_confound.io.suspects import scans
from nipype_confound.io.suspects.base import Gravity, Suspect, spelled
from nipype_confound.io.suspects.values import ALWAYS_DECISIVE, CODES, DECISIVE, is_thickness
from nipype_confound.methods.model import Model
from nipype_confound.methods.sample.cohort import Array, Variable

_REMOTE_IN_LOGS = 7
_FAR_FOR_A_CODE = 4


def in_new_features(model: Model, names: Array, values: Array, subjects: Array) -> Iterator[Suspect]:
    """`names` is empty for voxels and vertices, whose single values the model bounds."""
    if model.feature_map is None:
        return
    used = model.feature_map.inverse_sd > 0
    mean, spread = model.feature_map.mean[used], 1 / model.feature_map.inverse_sd[used]
    has_level = np.abs(mean) > 2 * spread
    noun = "the row of features" if len(names) else "the image"
    for subject, row in zip(subjects, values[:, used], strict=True):
        distance = np.median(np.abs(row - mean) / spread) if len(row) >= scans.FEWEST_FEATURES else 0
        enough = has_level.sum() >= scans.FEWEST_FEATURES
        ratio = np.median(np.abs(row[has_level] / mean[has_level])) if enough else 1
        if not 1 / scans.OTHER_UNITS < ratio < scans.OTHER_UNITS:
            yield scans.other_units(subject, noun, ratio)
        elif distance > 2 * scans.UNLIKE:
            yield scans.unlike(subject, noun, distance)
        elif len(names):
            reach = np.clip(10 * np.sqrt(len(row)), DECISIVE, ALWAYS_DECISIVE)
            for i in np.flatnonzero(np.abs(row - mean) > _FAR_FOR_A_CODE * spread):
                yield from _judged(subject, names[used][i], row[i], mean[i], spread[i], reach)


def in_new_confounds(model: Model, confounds: Sequence[Variable], subjects: Array) -> Iterator[Suspect]:
    """`confounds` are coded as `Model.recoded` gives them."""
    covariates = model.predictor.covariates
    encoding = model.regressors.encoding if model.regressors else covariates.predictors or covariates.offsets
    for confound, coding in zip(confounds, encoding.codings if encoding else (), strict=False):
        if not confound.is_categorical:
            for subject, value in zip(subjects, confound.values, strict=True):
                yield from _judged(subject, confound.name, value, coding.mean[0], coding.spread[0], DECISIVE)


def _judged(
    subject: str, name: str, value: float, mean: float, spread: float, reach: float
) -> Iterator[Suspect]:
    """One value, which decides a prediction if it is `reach` standard deviations out."""
    distance = abs(value - mean) / spread
    is_remote = distance > 10 and not _is_in_a_skewed_tail(value, mean, spread)
    is_code = distance > _FAR_FOR_A_CODE and value in CODES and (value < 0 < mean or value > 2 * mean + 9)
    is_absent = value == 0 and distance > (_FAR_FOR_A_CODE if is_thickness(name) else 7)
    if is_remote or is_code or is_absent:
        is_impossible = is_code or is_absent
        gravity = Gravity.IMPOSSIBLE if is_impossible else Gravity.UNUSUAL
        yield Suspect(
            (subject,),
            f"'{name}' is {spelled(value)}",
            f"in training it had a mean of {spelled(mean)} and a standard deviation of {spelled(spread)}",
            Gravity.DECISIVE if distance > (DECISIVE if is_impossible else reach) else gravity,
        )


def _is_in_a_skewed_tail(value: float, mean: float, spread: float) -> bool:
    """Whether a log-normal measure of that mean and spread could reach the value."""
    if not 0 < mean < value or spread > 30 * mean or value > mean + 10 * ALWAYS_DECISIVE * spread:
        return False
    sigma = np.sqrt(np.log1p((spread / mean) ** 2))
    return bool(np.log(value / mean) / sigma + sigma / 2 < _REMOTE_IN_LOGS)
