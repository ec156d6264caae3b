"""A cohort with its splits and features, and the passes over the features that make its kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nipype_confound.data.features import Features
from nipype_confound.methods.models.candidates import decompose
from nipype_confound.methods.models.components import Components
from nipype_confound.methods.remedies.adjustment import TRANSFORMS, Transform
from nipype_confound.methods.remedies.earlier import EarlierAdjustment
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Plan, Split
from nipype_confound.methods.streaming import accumulate, block_width, empty_sum, passes


@dataclass(frozen=True, eq=False)
class Part:
    """The features that share a kernel: one block of a file, or all of it."""

    features: Features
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
    features: Features
    spline_df: int

    @cached_property
    def parts(self) -> list[Part]:
        placed = self.features.space.placed_parts()
        return [Part(self.features, columns, space.bounds_test_values) for _, space, columns in placed]

    def for_each_feature(self, by_part: Sequence[float] | Array) -> Array:
        return np.repeat(by_part, [part.n_features for part in self.parts])

    @property
    def earlier(self) -> EarlierAdjustment | None:
        """What `AdjustConfounds` has done to the features."""
        return self.features.adjustment

    def transform(self, name: str, split: Split, part: Part) -> Transform:
        transform = TRANSFORMS[name](self.cohort, split, self.spline_df, part.blocks)
        if self.earlier:
            transform.after(self.earlier.design)
        return transform

    def decompositions(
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
