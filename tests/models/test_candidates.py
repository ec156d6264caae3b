"""The choice among kernels: mixtures of several blocks, linear or curved."""

import numpy as np
import pytest
from support.toy import cohort_of, dense_log_likelihood, first_rows_train, levels

from nipype_confound.data.cohort import Variable
from nipype_confound.models.fitting import SplitFitter
from nipype_confound.models.gp.kernels import (
    Components,
    FeatureStack,
    KernelSum,
    Mixtures,
    best_log_likelihood,
    decompose,
    share_grid,
)
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.options.table import ModelOptions

N, N_TRAIN = 120, 90


def blocks_of(sizes, seed=0):
    rng = np.random.default_rng(seed)
    blocks = [rng.normal(size=(N, size)) for size in sizes]
    return [block - block[:N_TRAIN].mean(axis=0) for block in blocks]


def mixtures_of(blocks, wide=True):
    sums = [KernelSum(N_TRAIN, N - N_TRAIN) if wide else FeatureStack(N_TRAIN) for _ in blocks]
    for total, block in zip(sums, blocks, strict=True):
        total.add(block)
    return Mixtures.held(list(decompose(sums)))


def fitter(target, features, name="images-only", **options):
    cohort = cohort_of(Variable("y", target), levels("site", np.arange(N) % 2))
    return SplitFitter(
        cohort, first_rows_train(N, N_TRAIN), STRATEGIES[name], features, ModelOptions(**options), 0
    )


@pytest.mark.parametrize("wide", [True, False])
def test_each_mixture_gives_its_blocks_their_shares_of_the_kernel(wide):
    blocks = blocks_of([3, 40, 10])
    mixtures = mixtures_of(blocks, wide)
    for index, shares in enumerate(share_grid(3)):
        kernels = [
            factor * block @ block.T for factor, block in zip(mixtures.factors[index], blocks, strict=True)
        ]
        traces = np.array([np.trace(kernel[:N_TRAIN, :N_TRAIN]) for kernel in kernels])
        np.testing.assert_allclose(traces / traces.sum(), shares, atol=1e-12)
        found = mixtures.components(index)
        scores = np.vstack([found.train_scores, found.test_scores])
        np.testing.assert_allclose(scores @ found.train_scores.T, sum(kernels)[:, :N_TRAIN], atol=1e-8)


def test_mixtures_are_ranked_by_the_dense_likelihood():
    blocks, rng = blocks_of([4, 200]), np.random.default_rng(1)
    target = (blocks[0].sum(axis=1) / 2 + blocks[1].sum(axis=1) / 14 + rng.normal(size=N))[:N_TRAIN]
    contrasts = np.linalg.svd(np.ones((N_TRAIN, 1)))[0][:, 1:]  # all that is not the mean
    mixtures, differences = mixtures_of(blocks), []
    for choice in range(len(share_grid(2))):
        scores, y = contrasts.T @ mixtures.components(choice).train_scores, contrasts.T @ target
        shapes = [np.eye(len(y)) + signal * scores @ scores.T for signal in np.geomspace(1e-4, 1e3, 100)]
        dense = max(
            dense_log_likelihood(y @ np.linalg.solve(shape, y) / len(y) * shape, y) for shape in shapes
        )
        differences.append(best_log_likelihood(mixtures.components(choice), target[None])[0] - dense)
    assert np.ptp(differences) < 0.05


def test_many_features_of_noise_do_not_drown_a_few_with_signal():
    blocks = blocks_of([4, 2000])
    target = blocks[0].sum(axis=1) + np.random.default_rng(1).normal(size=N)
    together = Components.from_features(*np.split(np.hstack(blocks), [N_TRAIN]))
    mixed, pooled = (fitter(target, features).fit() for features in (mixtures_of(blocks), together))
    errors = [np.mean((fit.predicted - target[N_TRAIN:]) ** 2) for fit in (mixed, pooled)]
    assert errors[0] < errors[1] / 2 and mixed.block_shares[0] >= 0.5


@pytest.mark.parametrize("name", ["images-only", "weighted", "offset-corrected"])
def test_each_labelling_makes_its_own_choice_as_the_true_one_does(name):
    blocks = blocks_of([4, 6])
    noise = np.random.default_rng(1).normal(size=N)
    targets, mixtures = np.array([blocks[i].sum(axis=1) + noise for i in (1, 0, 1)]), mixtures_of(blocks)
    fits = [fitter(target, mixtures, name).fit() for target in targets]
    assert [fit.block_shares.argmax() for fit in fits] == [1, 0, 1]
    together = fitter(targets[0], mixtures, name).predict(targets)
    np.testing.assert_allclose(together, [fit.predicted for fit in fits], atol=1e-4)


def test_auto_takes_a_curved_kernel_only_for_the_labellings_that_need_one():
    (block,), noise = blocks_of([3]), np.random.default_rng(1).normal(size=N)
    targets, candidates = (
        np.array([block.sum(axis=1), (block**2).sum(axis=1)]) + 0.5 * noise,
        mixtures_of([block]),
    )
    fits = [fitter(target, candidates, kernel="auto").fit() for target in targets]
    assert np.isnan(fits[0].width) and fits[1].width > 0
    assert np.mean((fits[1].predicted - targets[1, N_TRAIN:]) ** 2) < 0.2 * targets[1].var()
    together = fitter(targets[0], candidates, kernel="auto").predict(targets)
    np.testing.assert_allclose(together, [fit.predicted for fit in fits], atol=1e-4)
    assert fitter(targets[0], candidates, kernel="rbf").fit().width > 0
