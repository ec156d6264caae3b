"""What a run refuses before it starts, and the ``check`` command, which goes no further."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from nipype_confound.anatomy.atlases import check_annot
from nipype_confound.data.cohort import Array
from nipype_confound.data.splits import check_confounds
from nipype_confound.evaluation.power.cells import plan_power
from nipype_confound.execution.resources import Workload, estimate_needs, sized_budget
from nipype_confound.io.bids.derivative import check_folder
from nipype_confound.io.files import refuse_files
from nipype_confound.io.inputs import Inputs, gather, summary_lines
from nipype_confound.io.participants.groups import with_lookalikes
from nipype_confound.io.screening import KEPT, SuspectValuesError, apply_outlier_policy, suspects_in_table
from nipype_confound.io.sources.image_files import common_layout
from nipype_confound.io.sources.images import sample_scans
from nipype_confound.io.sources.masking import Sampler, select_features
from nipype_confound.models.checks import check_strategy_options, checked_plan, without_repeats
from nipype_confound.options.settings import Settings, StrPath


def checked_folder(out_dir: StrPath | None, command: str) -> str | None:
    """Return the absolute path of an output folder, refusing one that the command may not write."""
    if out_dir is None:
        return None
    out_dir = os.path.abspath(os.path.expanduser(out_dir))
    check_folder(out_dir, command)
    return out_dir


def check_before_reading(settings: Settings) -> list[str]:
    """Refuse options that no subjects could make right, and return any warnings about the others."""
    check_annot(settings.anatomy.annot)
    return check_strategy_options(settings)


def checked_work(settings: Settings, inputs: Inputs) -> Workload | None:
    """Make every refusal that the nodes would make, and return the size of any fitting that is asked for."""
    cohort = inputs.cohort
    check_confounds(cohort)
    if settings.command == "power":
        plan_power(cohort, settings.power)
    if settings.command != "run":
        return None
    plan = checked_plan(cohort, settings)
    if cohort.target.has_two_classes:
        plan_power(cohort, settings.power, skip_small=True)
    is_double = inputs.images is None and inputs.table is not None and inputs.table[1].itemsize == 8
    sizes = inputs.n_features, inputs.n_blocks, 8 if is_double else 4
    return Workload(settings, plan, *sizes, inputs.images is not None)


def check(options: Mapping[str, Any], out_dir: StrPath | None = None) -> Iterator[str]:
    """Show how the inputs of `run_analysis` would be read, without fitting or writing anything.

    Parameters
    ----------
    options : mapping
        The keywords of `run_analysis`.
    out_dir : path-like, optional
        The folder that the run would write.

    Yields
    ------
    str
        The summary, line by line.

    Raises
    ------
    InputError
        Whatever the run would refuse; after the summary, if the inputs can be read at all.
    """
    settings = Settings.of("run", options)
    out_dir = checked_folder(out_dir, settings.command)
    doubts = check_before_reading(settings)
    if settings.resources.plugin:
        from nipype_confound.execution.runner import check_plugin  # it imports Nipype

        check_plugin(settings.resources, Path(settings.resources.work_dir or out_dir or ""))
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
    yield from doubts
    apply_outlier_policy(inputs.suspects, outliers)
    work = checked_work(settings, replace(inputs, cohort=cohort))
    assert work is not None
    yield from work.plan.notes
    sized_budget(settings.resources, estimate_needs(work))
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
    read = replace(inputs, cohort=cohort, space=space)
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
