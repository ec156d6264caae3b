"""A cohort with its splits and its features, as the modelling interfaces load them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, traits

from nipype_confound.errors import InputError
from nipype_confound.interfaces.base import InputSpec
from nipype_confound.methods.models.candidates import made_for, most_rank
from nipype_confound.methods.remedies.adjustment import Transform
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.shuffles import Shuffles
from nipype_confound.methods.sample.splits import Split
from nipype_confound.models.study import Study
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.kernels import write_kernels
from nipype_confound.store.plan import read_plan, read_shuffles


class SplitsInputSpec(InputSpec):
    cohort_file = File(exists=True, mandatory=True, desc="the subjects, from LoadCohort")
    splits_file = File(exists=True, mandatory=True, desc="the splits, from MakeSplits")


class FeaturesInputSpec(SplitsInputSpec):
    features_file = File(
        exists=True,
        mandatory=True,
        desc="from MaskImages, LoadTables or AdjustConfounds, or your own netCDF file",
    )


class PartInputSpec(InputSpec):
    part = traits.Range(low=0, value=0, usedefault=True, desc="which share of the work to do, from 0")
    n_parts = traits.Range(low=1, value=1, usedefault=True, desc="how many nodes share the work")


def share(work: Sequence[Any], part: int, n_parts: int, *, in_turn: bool = False) -> Sequence[Any]:
    """One of `n_parts` runs of nearly equal length, or else every item whose turn it is."""
    if part >= n_parts:
        raise InputError(f"part counts from 0, so it must be below n_parts, which is {n_parts}.")
    if in_turn:
        return work[part::n_parts]
    return work[part * len(work) // n_parts : (part + 1) * len(work) // n_parts]


def features_of(cohort: Cohort, path: str) -> FeatureFile:
    """The cohort's rows of a features file, which need not be the one that it was loaded from."""
    features = FeatureFile(path, cohort.scans)
    names = {str(name).casefold() for name in features.space.names}
    for variable in (cohort.target, *cohort.confounds):
        if variable.name.casefold() in names:
            raise InputError(f"'{variable.name}' is also among the features in {path}. Leave it out of them.")
    return features


def load_study(inputs: Any, spline_df: int) -> Study:
    """Read the `cohort_file`, `splits_file` and `features_file` among a node's inputs."""
    cohort = read_cohort(inputs.cohort_file)
    return Study(
        cohort, read_plan(inputs.splits_file, cohort), features_of(cohort, inputs.features_file), spline_df
    )


def shuffles_in(path: str, cohort: Cohort) -> Shuffles:
    """Return the reader of a file of shuffles, which refuses those of another size."""

    def read(condition: str, batch: slice) -> Array:
        shuffles = read_shuffles(path, condition, batch)
        if shuffles.shape != (batch.stop - batch.start, len(cohort)):
            raise InputError(f"{path} was drawn for other subjects or fewer permutations.")
        return shuffles

    return read


def build_kernels(
    study: Study, path: Path, work: Sequence[tuple[Transform, Split]], kernel: str, memory_gb: float = 1
) -> str:
    """Decompose the kernels of each transform and split into a file, one after another."""
    outliers: list[str] = []
    kernels = study.decompositions(work, kernel, memory_gb, outliers)
    most = max([1, *(most_rank(len(split.train), study.features.shape[1], kernel) for _, split in work)])
    write_kernels(
        path, work, kernels, study.cohort.subjects, made_for(len(study.parts), kernel), most, outliers
    )
    return str(path)
