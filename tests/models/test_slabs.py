"""Both passes over the features, against transforming each split's features whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.toy import cohort_of

from nipype_confound.data.cohort import Variable
from nipype_confound.data.splits import Split
from nipype_confound.models.gp.kernels import KernelSum
from nipype_confound.models.slabs import Forms, Slab
from nipype_confound.models.study import accumulate, project, voxel_bound
from nipype_confound.models.transforms import Harmonisation, PooledAdjustment, TrainingAdjustment, Transform

N, P = 60, 300


class Squashing(Transform):
    def apply(self, block, **options):
        return super().apply(np.tanh(block / 200), **options)


def awkward(rng, kind, site):
    """Lesions, smoothed lesions or dense maps; with constant, rare, wild and wholly confounded features."""
    if kind == "dense":
        features = 100 + rng.normal(size=(N, P)) + site[:, None] * rng.exponential(size=P)
        features[:, 4], features[:, 5] = site, 1e3 * site + rng.normal(size=N)
        features[rng.integers(N), 6] = np.nan
    else:
        features = np.repeat(rng.random((N, P // 3)) < rng.random(P // 3) / 3, 3, axis=1).astype(float)
        features *= rng.normal(size=(N, 1)) ** 5 if kind == "smoothed" else 1
        features[rng.random(N) < 0.4] = 0
    features[:, 1], features[:, 2] = 7, np.arange(N) < 2
    features[rng.integers(N), 3] = 1e4
    return features


def prepared(rng, transform, kind, dtype, families=False):
    site = rng.permutation(N) % 3
    confounds = Variable("site", 1.0 * site, ("a", "b", "c")), Variable("age", rng.normal(size=N))
    cohort = cohort_of(
        Variable("y", rng.normal(size=N)), *confounds, groups=np.arange(N) // 2 if families else None
    )
    features = awkward(rng, kind, site).astype(dtype)
    roles = [rng.permutation(N) for _ in range(3)]
    splits = [Split.of(each < 40, each >= 45) for each in roles]
    return features, [transform.prepared(cohort, split, 1, lambda: [features]) for split in splits]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**16),
    transform=st.sampled_from(
        [Transform(), TrainingAdjustment(), PooledAdjustment(), Harmonisation(), Squashing()]
    ),
    kind=st.sampled_from(["dense", "lesions", "smoothed"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    families=st.booleans(),
)
def test_kernels_and_maps_are_those_of_the_transformed_features(seed, transform, kind, dtype, families):
    rng = np.random.default_rng(seed)
    features, transforms = prepared(rng, transform, kind, dtype, families)
    sums, duals = [KernelSum(40, 15) for _ in transforms], rng.normal(size=(3, 40, 2))

    def blocks():
        return np.hsplit(features, 2)

    accumulate(transforms, blocks, sums, is_bounded=True)
    projected = project(transforms, duals, map(Slab, blocks()))
    slabs = [[each[:, slab.places] for each in products] for slab, products in projected]
    tolerance = 1e-3 if dtype is np.float32 else 1e-8
    for transform, total, own, found in zip(transforms, sums, duals, np.concatenate(slabs, 2), strict=True):
        rows = transform.apply(features)[0].astype(float)
        train, test = rows[:40], rows[40:].clip(-voxel_bound(40), voxel_bound(40))
        kernel = np.vstack([total._train, total._test])
        np.testing.assert_allclose(kernel, np.vstack([train, test]) @ train.T, atol=tolerance * P)
        np.testing.assert_allclose(total._norms, np.vecdot(test, test), rtol=tolerance)
        np.testing.assert_allclose(found, own.T @ train, atol=40 * tolerance)


@pytest.mark.parametrize("kind", ["dense", "lesions"])
def test_few_features_need_a_transformed_copy(kind):
    features, transforms = prepared(np.random.default_rng(0), Transform(), kind, np.float32)
    slab = Slab(features[:, 10:])
    assert (
        len(slab.counts) == P - 10
        if kind == "dense"
        else len(slab.counts) < P / 3 and len(slab.rows) < 0.8 * N
    )
    for plain in Forms([each.linear_form() for each in transforms], [10] * 3).of(slab):
        assert not plain.others.size and plain.inverse_sd.any()


@pytest.mark.parametrize("transform", [Transform(), TrainingAdjustment()])
def test_a_splits_kernel_does_not_depend_on_which_others_share_its_job(transform):
    features, transforms = prepared(np.random.default_rng(0), transform, "dense", np.float32)

    def first_kernel(sharing):
        sums = [KernelSum(40, 15) for _ in sharing]
        accumulate(sharing, lambda: [features], sums, is_bounded=True)
        return sums[0].components().eigenvalues

    np.testing.assert_allclose(first_kernel(transforms[:1]), first_kernel(transforms), rtol=1e-10)
