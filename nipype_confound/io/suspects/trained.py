"""New subjects' suspect values. They may be too few to compare, so the training sample is the yardstick."""

from collections.abc import Iterator, Sequence

import numpy as np

from nipype_confound.io.suspects import scans
from nipype_confound.io.suspects.base import Gravity, Suspect, spelled
from nipype_confound.io.suspects.values import ALWAYS_DECISIVE, CODES, DECISIVE, is_thickness
from nipype_confound.methods.model import Model
from nipype_confound.methods.sample.cohort import Array, Variable
from nipype_confound.spaces import FeatureSpace

_REMOTE_IN_LOGS = 7
_FAR_FOR_A_CODE = 4


def in_new_subjects(
    model: Model,
    space: FeatureSpace,
    values: Array,
    confounds: Sequence[Variable],
    subjects: Array,
    harmonised: Array | None = None,
) -> Iterator[Suspect]:
    """`confounds` are coded as `Model.recoded` gives them. `harmonised` are the values at an adapted site.

    Each block is judged apart. Single voxels, vertices and edges are not judged, as the model bounds them.
    """
    found = [
        suspect
        for confound, coding in zip(confounds, model.codings, strict=True)
        if not confound.is_categorical
        for subject, value in zip(subjects, confound.values, strict=True)
        for suspect in _judged(
            subject,
            confound.name,
            value,
            coding.mean[0],
            abs(value - coding.mean[0]) / coding.spread[0],
            DECISIVE,
        )
    ]
    yield from {(suspect.subjects, suspect.what): suspect for suspect in found}.values()
    if model.feature_map is None:
        return
    # A wrong confound makes every adjusted feature look wrong too.
    named = {suspect.subjects[0] for suspect in found if suspect.gravity is Gravity.DECISIVE}
    standardised = model.standardised(values if harmonised is None else harmonised, confounds)
    for _, part, columns in space.placed_parts():
        used = columns.start + np.flatnonzero(model.feature_map.inverse_sd[columns] > 0)
        mean, spread = model.feature_map.mean[used], 1 / model.feature_map.inverse_sd[used]
        names = part.names[:0] if part.bounds_test_values else part.names[used - columns.start]
        for subject, row, scores in zip(subjects, values[:, used], standardised[:, used], strict=True):
            if subject not in named:
                yield from _in_row(subject, part.row_noun, names, row, scores, mean, spread)


def _in_row(
    subject: str, noun: str, names: Array, row: Array, scores: Array, mean: Array, spread: Array
) -> Iterator[Suspect]:
    distance = np.median(np.abs(scores)) if len(row) >= scans.FEWEST_FEATURES else 0
    has_level = np.abs(mean) > 2 * spread
    ratio = (
        np.median(np.abs(row[has_level] / mean[has_level])) if has_level.sum() >= scans.FEWEST_FEATURES else 1
    )
    if distance > 1 and not 1 / scans.OTHER_UNITS < ratio < scans.OTHER_UNITS:
        yield scans.other_units(subject, noun, ratio)
    elif distance > 2 * scans.UNLIKE:
        yield scans.unlike(subject, noun, distance)
    elif len(names):
        reach = np.clip(10 * np.sqrt(len(row)), DECISIVE, ALWAYS_DECISIVE)
        for i in np.flatnonzero(np.abs(scores) > _FAR_FOR_A_CODE):
            yield from _judged(subject, names[i], row[i], mean[i], abs(scores[i]), reach)


def _judged(
    subject: str, name: str, value: float, mean: float, distance: float, reach: float
) -> Iterator[Suspect]:
    """One value, `distance` standard deviations out. At `reach` it decides a prediction."""
    is_remote = distance > 10 and not _is_in_a_skewed_tail(value, mean, abs(value - mean) / distance)
    is_code = distance > _FAR_FOR_A_CODE and value in CODES and (value < 0 < mean or value > 2 * mean + 9)
    is_absent = value == 0 and distance > (_FAR_FOR_A_CODE if is_thickness(name) else 7)
    if is_remote or is_code or is_absent:
        is_impossible = is_code or is_absent
        gravity = Gravity.IMPOSSIBLE if is_impossible else Gravity.UNUSUAL
        yield Suspect(
            (subject,),
            f"'{name}' is {spelled(value)}",
            f"{spelled(round(distance))} standard deviations out; the training mean is {spelled(mean)}",
            Gravity.DECISIVE if distance > (DECISIVE if is_impossible else reach) else gravity,
        )


def _is_in_a_skewed_tail(value: float, mean: float, spread: float) -> bool:
    """Whether a log-normal measure of that mean and spread could reach the value."""
    if not 0 < mean < value or spread > 30 * mean or value > mean + 10 * ALWAYS_DECISIVE * spread:
        return False
    sigma = np.sqrt(np.log1p((spread / mean) ** 2))
    return bool(np.log(value / mean) / sigma + sigma / 2 < _REMOTE_IN_LOGS)
