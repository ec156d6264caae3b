"""A cohort with its splits and features, and the passes over the features that make kernels and maps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.features import Features
from nipype_confound.data.splits import Plan, Split
from nipype_confound.errors import listing
from nipype_confound.models.gp.kernels import (
    Components,
    FeatureStack,
    KernelSum,
    Mixtures,
    decompose,
    share_grid,
)
from nipype_confound.models.slabs import Forms, PlainSum, Slab
from nipype_confound.models.transforms import Blocks, Transform
from nipype_confound.numerics import batches

FAR_OUTSIDE = 10
"""Training standard deviations beyond which a test value is worth a warning."""


def block_width(n_subjects: int) -> int:
    """Return how many features to read at once: few for the cache, or many for a large kernel.

    Neither width is a power of two: such rows compete for the same cache lines, which can double the time.
    """
    return 2000 if n_subjects <= 1000 else 4000


def voxel_bound(n_train: int) -> float:
    """Return the limit on a test voxel's standardised value: more than any training voxel can reach.

    At the brain's edge a voxel is nearly always empty, and one new subject with tissue there can lie
    a million standard deviations out, which alone would decide the prediction.
    """
    return max(FAR_OUTSIDE, n_train**0.5)


@dataclass(frozen=True)
class Outlier:
    """A test value far outside the training range."""

    subject: int
    feature: int
    distance: float


def accumulate(
    transforms: Sequence[Transform],
    blocks: Blocks,
    sums: Sequence[KernelSum | FeatureStack],
    is_bounded: bool,
) -> list[Outlier]:
    """Add every block, transformed for each split, to that split's sum.

    A table's outlying test values are returned, for the user to check. Those of images are bounded.
    """
    outliers, start = [], 0
    limits = [voxel_bound(len(each.split.train)) if is_bounded else FAR_OUTSIDE for each in transforms]
    plain_sums = [
        PlainSum(total, form) if isinstance(total, KernelSum) and (form := transform.linear_form()) else None
        for transform, total in zip(transforms, sums, strict=True)
    ]
    forms = Forms([each.form if each else None for each in plain_sums], limits)
    for block in blocks():
        slab = Slab(block, as_it_is=not all(isinstance(total, KernelSum) for total in sums))
        for transform, total, plain_sum, limit, plain in zip(
            transforms, sums, plain_sums, limits, forms.of(slab), strict=True
        ):
            if plain_sum:
                plain_sum.add(slab, plain)
            if not plain.others.size:
                continue
            rows, split = transform.apply(slab.raw(plain.others))[0], transform.split
            train, test = np.split(rows, [len(split.train)])
            if is_bounded:
                np.clip(test, -limit, limit, out=test)
            elif test.size:
                distances, distinct = np.abs(test), np.arange(len(slab.counts))[slab.places]
                is_far = distances.max(axis=0) > np.maximum(limit, 2 * np.abs(train).max(axis=0))
                outliers += [
                    Outlier(int(split.test[each.argmax()]), start + int(feature), float(each.max()))
                    for each, column in zip(distances.T[is_far], plain.others[is_far], strict=True)
                    for feature in np.flatnonzero(distinct == column)
                ]
            total.add(rows * np.sqrt(slab.counts[plain.others]) if slab.is_sparse else rows)
        start += block.shape[1]
    for plain_sum in filter(None, plain_sums):
        plain_sum.finish()
    return outliers


def empty_sum(n_train: int, n_test: int, n_features: int) -> KernelSum | FeatureStack:
    """Return an empty kernel, or an empty stack of features where they are fewer than the subjects."""
    return FeatureStack(n_train) if n_features < n_train else KernelSum(n_train, n_test)


def sum_bytes(n_subjects: int, n_train: int, n_features: int) -> int:
    """Return the size of one split's sum."""
    return 8 * n_subjects * min(n_train, n_features)


def passes(splits: Sequence[Split], n_features: int, memory_gb: float) -> list[slice]:
    """Group the splits so that the sums of one pass fit in `memory_gb`."""
    largest = max((sum_bytes(len(split.rows), len(split.train), n_features) for split in splits), default=1)
    return batches(len(splits), largest, int(memory_gb * 2**30))


def project(
    transforms: Sequence[Transform], duals: Sequence[Array], slabs: Iterable[Slab]
) -> Iterator[tuple[Slab, list[Array]]]:
    """Yield each slab with every split's ``duals.T @ transformed training features``, by distinct column."""
    linear = [each.linear_form() for each in transforms]
    duals = [np.ascontiguousarray(each.T) for each in duals]
    on_raw = [form.on_raw(rows) if form else None for form, rows in zip(linear, duals, strict=True)]
    forms = Forms(linear, [np.inf] * len(linear))
    for slab in slabs:
        products, dtype = [], slab.counts.dtype
        for transform, rows, weights, plain in zip(transforms, duals, on_raw, forms.of(slab), strict=True):
            found = np.empty((len(rows), len(slab.counts)), dtype)
            if weights is not None:
                found = weights[:, slab.rows].astype(dtype) @ slab.values * plain.inverse_sd
            if plain.others.size:
                train = transform.apply(slab.raw(plain.others), with_test=False)[0]
                found[:, plain.others] = rows.astype(dtype) @ train
            products.append(found)
        yield slab, products


Kernels = Callable[[Transform, Split], Components | Mixtures]
"""Gives a split's decomposed kernel of transformed features, or its mixtures where there are blocks."""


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

    def kernels(self, transforms: Sequence[Transform], splits: Sequence[Split]) -> tuple[Kernels, list[str]]:
        """Decompose the kernels of every transform and split, and hold them in memory.

        Returns
        -------
        kernels : callable
        warnings : list of str
            Of test values that lie far outside the training range.
        """
        work, outliers = [(transform, split) for split in splits for transform in transforms], list[str]()
        made, mixtures = self.decompositions(work, 1, outliers), share_grid(len(self.parts))
        held = {item: Mixtures.held([_by_rows(*next(made)) for _ in mixtures]).narrowed() for item in work}
        return lambda transform, split: held[transform, split], list(outlying_values(outliers))

    def decompositions(
        self,
        work: Sequence[tuple[Transform, Split]],
        memory_gb: float,
        outliers: list[str],
    ) -> Iterator[tuple[Array, Components]]:
        """Yield the kernels of one transform and split after another, as `decompose` does.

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
                yield from decompose([sums.pop(0) for sums in by_part])  # type: ignore[arg-type]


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
