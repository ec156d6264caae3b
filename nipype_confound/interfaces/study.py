"""A cohort with its splits and its features, as the modelling interfaces load them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, traits

from nipype_confound.errors import InputError
from nipype_confound.interfaces.base import InputSpec
from nipype_confound.methods.models.candidates import decompose, made_for, most_rank
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.remedies.adjustment import TRANSFORMS, Transform
from nipype_confound.methods.remedies.earlier import EarlierAdjustment
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Plan, Split
from nipype_confound.methods.streaming import accumulate, block_width, empty_sum, passes
from nipype_confound.store.adjustment import read_adjustment
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile
from nipype_confound.store.kernels import write_kernels
from nipype_confound.store.plan import read_plan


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


@dataclass(frozen=True, eq=False)
class Part:
    """The features that share a kernel: one block of a file, or all of it."""

    features: FeatureFile
    columns: slice
    is_bounded: bool

    @property
    def n_features(self) -> int:
        return self.columns.stop - self.columns.start

    def blocks(self) -> Iterator[Array]:
        return self.features.blocks(block_width(self.features.shape[0]), self.columns)


@dataclass(frozen=True, eq=False)
class Study:
    cohort: Cohort
    plan: Plan
    features: FeatureFile
    spline_df: int

    @classmethod
    def load(cls, inputs: Any, spline_df: int) -> "Study":
        cohort = read_cohort(inputs.cohort_file)
        return cls(
            cohort,
            read_plan(inputs.splits_file, cohort),
            features_of(cohort, inputs.features_file),
            spline_df,
        )

    @cached_property
    def parts(self) -> list[Part]:
        placed = self.features.space.placed_parts()
        return [Part(self.features, columns, space.bounds_test_values) for _, space, columns in placed]

    def for_each_feature(self, by_part: Sequence[float] | Array) -> Array:
        return np.repeat(by_part, [part.n_features for part in self.parts])

    @cached_property
    def earlier(self) -> EarlierAdjustment | None:
        """What `AdjustConfounds` has done to the features."""
        return read_adjustment(self.features)

    def transform(self, name: str, split: Split, part: Part) -> Transform:
        transform = TRANSFORMS[name](self.cohort, split, self.spline_df, part.blocks)
        if self.earlier:
            transform.after(self.earlier.design)
        return transform

    def build_kernels(
        self, path: Path, work: Sequence[tuple[str, Split]], kernel: str, memory_gb: float = 1
    ) -> str:
        """Decompose each transform and split, in as few passes over the features as memory allows."""
        notes: list[str] = []
        kernels = self._kernels(work, kernel, memory_gb, notes)
        most = max([1, *(most_rank(len(split.train), self.features.shape[1], kernel) for _, split in work)])
        write_kernels(
            path, work, kernels, self.cohort.subjects, made_for(len(self.parts), kernel), most, notes
        )
        return str(path)

    def _kernels(
        self, work: Sequence[tuple[str, Split]], kernel: str, memory_gb: float, notes: list[str]
    ) -> Iterator[tuple[Array, Components]]:
        """Each candidate kernel, for one transform and split after another."""
        n_features, labels = self.features.shape[1], self.features.space.labels
        for batch in passes([split for _, split in work], n_features, memory_gb / len(self.parts)):
            by_part = []
            for part in self.parts:
                by_part.append(
                    [empty_sum(len(split.train), len(split.test), n_features) for _, split in work[batch]]
                )
                transforms = [self.transform(name, split, part) for name, split in work[batch]]
                for far in accumulate(transforms, part.blocks, by_part[-1], part.is_bounded):
                    notes.append(
                        f"{labels[part.columns][far.feature]} in {self.cohort.subjects[far.subject]}"
                    )
            while by_part[0]:
                yield from decompose([sums.pop(0) for sums in by_part], kernel)  # type: ignore[arg-type]
