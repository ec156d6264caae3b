"""The ``check`` command: all that a run does with its inputs, short of fitting."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import psutil

from nipype_confound.data.cohort import Array
from nipype_confound.io.files import refuse_files
from nipype_confound.io.inputs import Inputs, gather, summary_lines
from nipype_confound.io.participants.groups import with_lookalikes
from nipype_confound.io.screening import KEPT, SuspectValuesError, rule_on, suspects_in_table
from nipype_confound.io.sources.image_files import common_layout
from nipype_confound.io.sources.images import sample_scans
from nipype_confound.io.sources.masking import Sampler, select_features
from nipype_confound.models.checks import checked_plan, without_repeats
from nipype_confound.models.strategies import unheeded
from nipype_confound.options.settings import Settings


def check(options: Mapping[str, Any]) -> Iterator[str]:
    """The summary of the inputs of `run`, line by line. What `run` would refuse is raised after it."""
    settings = Settings.of("run", options)
    outliers = settings.participants.outliers
    try:
        inputs = gather(settings.participants, settings.features, settings.masking)
    except SuspectValuesError:  # raised again below, after the summary
        inputs = gather(replace(settings.participants, outliers="keep"), settings.features, settings.masking)
    if inputs.images is not None:
        inputs = _with_images_read(inputs, settings, outliers)
    cohort = without_repeats(inputs.cohort)
    warnings = tuple(warning for warning in cohort.warnings if outliers or not warning.startswith(KEPT))
    yield from summary_lines(replace(inputs, cohort=replace(cohort, warnings=warnings)))
    yield from unheeded([name for name, value in options.items() if value], settings.comparison.strategies)
    rule_on(inputs.suspects, outliers)
    yield from checked_plan(cohort, settings).notes
    yield "The inputs can be analysed. Nothing was fitted or written."


def _with_images_read(inputs: Inputs, settings: Settings, outliers: str | None) -> Inputs:
    """Read every scan, as a run would, but keep only what it takes to compare them."""
    scans, masking = inputs.images or [], settings.masking
    sampler = Sampler.from_options(common_layout(scans[:1]), masking)
    threads = settings.resources.nprocs or min(8, psutil.cpu_count() or 1)
    region_means: dict[int, Array] = {}

    def samples() -> Iterator[Array]:
        problems: dict[str, str] = {}
        for row, values in enumerate(sample_scans(scans, sampler, problems, threads, masking.extracted)):
            if sampler.atlas is not None:
                region_means[row] = _region_means(values, sampler.atlas)
            yield values
        refuse_files(problems)

    selection = select_features(sampler, samples, masking.mask_threshold)
    subjects, space = inputs.cohort.subjects, selection.space
    if sampler.atlas is None:
        suspects = selection.sketches.suspects(subjects)
    else:
        regions = np.unique(sampler.atlas[selection.columns])
        suspects = suspects_in_table(space.names, np.array([*region_means.values()])[:, regions], subjects)
    cohort = replace(inputs.cohort, notes=inputs.cohort.notes + selection.notes)
    n_features = len(space.labels) + (len(inputs.table[0].labels) if inputs.table else 0)
    read = replace(inputs, cohort=cohort, n_features=n_features)
    try:
        read = read.screened(suspects, outliers)
    except SuspectValuesError:
        read = read.screened(suspects, "keep")

    def features(columns: Array) -> Array:
        """A second pass, since the voxels to compare were not known in the first."""
        kept = sample_scans(read.images or [], sampler, {}, threads, masking.extracted)
        return np.array([selection.features(values)[columns] for values in kept])

    return replace(read, cohort=with_lookalikes(read.cohort, settings.participants, space, features))


def _region_means(values: Array, atlas: Array) -> Array:
    """By the atlas's value, over all of a region's voxels, since the mask is not yet known."""
    known = np.isfinite(values)
    return np.bincount(atlas, np.where(known, values, 0)) / np.maximum(np.bincount(atlas, known), 1)
