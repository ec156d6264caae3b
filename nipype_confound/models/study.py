"""A cohort with its splits and features, and the passes over the features that make its kernels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from nipype_confound.data.features import Features
from nipype_confound.errors import listing
from nipype_confound.methods.models.candidates import Candidates, decompose, made_for
from nipype_confound.methods.models.components import Components, FeatureStack
from nipype_confound.methods.remedies.adjustment import Transform
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.sample.splits import Plan, Split
from nipype_confound.methods.streaming import accumulate, block_width, empty_sum, passes

Kernels = Callable[[Transform, Split, str], Components | Candidates]
"""Gives a split's decomposed kernel of transformed features, or its candidates where there is a choice."""


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """The features that share a kernel: one block of several, or all of them."""

    features: Features
    columns: slice
    is_bounded: bool

    @property
    def n_features(self) -> int:
        """How many it has."""
        return self.columns.stop - self.columns.start

    def blocks(self) -> Iterator[Array]:
        """Start a pass over it, a slab of columns at a time."""
        return self.features.blocks(block_width(self.features.shape[0]), self.columns)


@dataclass(frozen=True, eq=False)
class Study:
    """A cohort with its splits and its features.

    Parameters
    ----------
    cohort : Cohort
    plan : Plan
    features : Features
    spline_df : int
        Columns for each continuous confound, in a transform.
    """

    cohort: Cohort
    plan: Plan
    features: Features
    spline_df: int

    @cached_property
    def parts(self) -> list[FeatureBlock]:
        """The blocks of features, each of which gets a kernel."""
        placed = self.features.space.placed_parts()
        return [
            FeatureBlock(self.features, columns, space.bounds_test_values) for _, space, columns in placed
        ]

    def for_each_feature(self, by_part: Sequence[float] | Array) -> Array:
        """Repeat each block's value for its features."""
        return np.repeat(by_part, [part.n_features for part in self.parts])

    def prepared(self, transform: Transform, split: Split, part: FeatureBlock) -> Transform:
        """Return the transform, ready for one split of one block."""
        ready = transform.prepared(self.cohort, split, self.spline_df, part.blocks)
        if earlier := self.features.adjustment:
            ready.after(earlier.design)
        return ready

    def transformed(self, transform: Transform, split: Split) -> tuple[Array, Array]:
        """Return a split's training and test features, transformed and whole."""
        stack = FeatureStack(len(split.train))
        for part in self.parts:
            accumulate([self.prepared(transform, split, part)], part.blocks, [stack], part.is_bounded)
        return stack.features()

    def kernels(
        self, transforms: Sequence[Transform], splits: Sequence[Split], kernel: str
    ) -> tuple[Kernels, list[str]]:
        """Decompose the kernels of every transform and split, and hold them in memory.

        Returns
        -------
        kernels : callable
        warnings : list of str
            Of test values that lie far outside the training range.
        """
        work, outliers = [(transform, split) for split in splits for transform in transforms], list[str]()
        made, choices = self.decompositions(work, kernel, 1, outliers), made_for(len(self.parts), kernel)
        held = {item: Candidates.held({choice: _by_rows(*next(made)) for choice in choices}) for item in work}

        def kernels(transform: Transform, split: Split, asked: str) -> Components | Candidates:
            return held[transform, split].narrowed(asked)

        return kernels, list(outlying_values(outliers))

    def decompositions(
        self, work: Sequence[tuple[Transform, Split]], kernel: str, memory_gb: float, outliers: list[str]
    ) -> Iterator[tuple[Array, Components]]:
        """Yield each candidate kernel of one transform and split after another, as `decompose` does.

        It takes as few passes over the features as `memory_gb` allows, and names in `outliers` the test
        values that it finds far outside the training range.
        """
        n_features, labels = self.features.shape[1], self.features.space.labels
        for batch in passes([split for _, split in work], n_features, memory_gb / len(self.parts)):
            by_part = []
            for part in self.parts:
                by_part.append(
                    [empty_sum(len(split.train), len(split.test), n_features) for _, split in work[batch]]
                )
                transforms = [self.prepared(transform, split, part) for transform, split in work[batch]]
                for far in accumulate(transforms, part.blocks, by_part[-1], part.is_bounded):
                    outliers.append(
                        f"{labels[part.columns][far.feature]} in {self.cohort.subjects[far.subject]}"
                    )
            while by_part[0]:
                yield from decompose([sums.pop(0) for sums in by_part], kernel)  # type: ignore[arg-type]


def _by_rows(factors: Array, components: Components) -> tuple[Array, Components]:
    """Lay the arrays out as a file gives them, so that both routes round alike."""
    arrays = {item.name: np.ascontiguousarray(getattr(components, item.name)) for item in fields(components)}
    return factors, Components(**arrays)


def outlying_values(outliers: Sequence[str]) -> Iterator[str]:
    """Yield one warning for all the `outliers` of `Study.decompositions`."""
    if outliers:
        yield (
            "Some test values lie far outside the training range and may distort the errors: "
            f"{listing(sorted(set(outliers)))}."
        )
