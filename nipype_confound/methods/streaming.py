"""The two passes over the features: one that builds each split's kernel, and one that maps models back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nipype_confound.methods.models.components import Components, FeatureStack, KernelSum
from nipype_confound.methods.models.learners import LearntModel
from nipype_confound.methods.numerics.regression import batches
from nipype_confound.methods.remedies.adjustment import Blocks, FeatureMap, Transform
from nipype_confound.methods.sample.cohort import Array
from nipype_confound.methods.sample.splits import Split

FAR_OUTSIDE = 10
"""Training standard deviations beyond which a test value is worth a warning."""


def block_width(n_subjects: int) -> int:
    """Small cohorts want blocks that stay in the cache; large ones, few additions to a large kernel.

    Neither width is a power of two: such rows compete for the same cache lines, which can double the time.
    """
    return 2000 if n_subjects <= 1000 else 4000


def voxel_bound(n_train: int) -> float:
    """The largest standardised value of a test voxel: more than any training voxel can reach.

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
    for block in blocks():
        for transform, total in zip(transforms, sums, strict=True):
            rows, split = transform.apply(block)[0], transform.split
            if is_bounded:
                test, bound = rows[len(split.train) :], voxel_bound(len(split.train))
                np.clip(test, -bound, bound, out=test)
            total.add(rows)
            if not is_bounded and split.test.size:
                distances = np.abs(rows[len(split.train) :])
                reach = np.maximum(FAR_OUTSIDE, 2 * np.abs(rows[: len(split.train)]).max(axis=0))
                outliers += [
                    Outlier(
                        int(split.test[distances[:, far].argmax()]),
                        start + int(far),
                        float(distances[:, far].max()),
                    )
                    for far in np.flatnonzero(distances.max(axis=0) > reach)
                ]
        start += block.shape[1]
    return outliers


def empty_sum(n_train: int, n_test: int, n_features: int) -> KernelSum | FeatureStack:
    """Whichever side is smaller."""
    return FeatureStack(n_train) if n_features < n_train else KernelSum(n_train, n_test)


def sum_bytes(n_subjects: int, n_train: int, n_features: int) -> int:
    """The size of one split's sum."""
    return 8 * n_subjects * min(n_train, n_features)


def passes(splits: Sequence[Split], n_features: int, memory_gb: float) -> list[slice]:
    """Group the splits so that the sums of one pass fit in `memory_gb`."""
    largest = max((sum_bytes(len(split.rows), len(split.train), n_features) for split in splits), default=1)
    return batches(len(splits), largest, int(memory_gb * 2**30))


def map_duals(components: Components, learnt: LearntModel) -> Array:
    """(training subjects, 2): what projects the features onto a weight map and an activation pattern.

    The pattern (Haufe et al. 2014) is scaled to be each feature's correlation with the model's score.
    """
    assert learnt.direction is not None
    scores = components.basis @ (np.sqrt(components.eigenvalues) * learnt.direction)
    scores -= scores.mean()
    spread = np.sqrt(len(scores) * (scores @ scores))
    return np.column_stack([components.duals(learnt.direction[:, None]), scores / (spread or np.inf)])


def project(
    transforms: Sequence[Transform], duals: Sequence[Array], blocks: Blocks, n_features: int
) -> tuple[list[Array], FeatureMap]:
    """Each split's ``duals.T @ transformed training features``, and the last split's `FeatureMap`."""
    projected: list[Array] = []
    maps, start = [], 0
    for block in blocks():
        if not projected:
            duals = [np.ascontiguousarray(columns.T, block.dtype) for columns in duals]
            projected = [np.empty((len(rows), n_features), block.dtype) for rows in duals]
        for transform, rows, result in zip(transforms, duals, projected, strict=True):
            train, feature_map = transform.apply(block, with_test=False)
            result[:, start : start + block.shape[1]] = rows @ train
        maps.append(feature_map)
        start += block.shape[1]
    return projected, FeatureMap.joined(maps)
