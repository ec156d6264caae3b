"""Rescans and twins among simulated features."""

import numpy as np
import pytest

from nipype_confound.data.lookalikes import find_lookalikes


def same_person(people):
    return np.argwhere(np.triu(people[:, None] == people, 1)).tolist()


@pytest.mark.parametrize(("n_rows", "n_columns", "size"), [(40, 68, 2), (90, 68, 3), (120, 10_000, 6)])
def test_everyones_scans_are_found_beneath_head_size_and_in_any_units(n_rows, n_columns, size):
    rng, people = np.random.default_rng(0), np.arange(n_rows) // size
    stable = rng.normal(size=(n_rows, n_columns)) + 3 * rng.normal(size=(n_rows, 1))
    features = (stable[people] + 0.3 * rng.normal(size=stable.shape)) * rng.lognormal(0, 5, n_columns)
    assert sorted(find_lookalikes(features).tolist()) == same_person(people)


@pytest.mark.parametrize("shape", [(100, 4), (6000, 120)])
def test_one_copied_row_is_found(shape):
    features = np.random.default_rng(0).normal(size=shape)
    features[-1] = features[7]
    assert [7, shape[0] - 1] in find_lookalikes(features).tolist()


UNRELATED = {
    "three features": lambda rng: rng.normal(size=(200, 3)).round(1),
    "one count": lambda rng: rng.integers(0, 60, (100, 1)),
    "answers": lambda rng: rng.random((200, 8)) < 0.5,
    "sparse": lambda rng: rng.random((200, 100)) < 0.02,
    "age": lambda rng: np.outer(rng.uniform(0, 50, 100), rng.normal(size=500)) + rng.normal(size=(100, 500)),
    "sites": lambda rng: 5 * rng.normal(size=(4, 300))[np.arange(100) % 4] + rng.normal(size=(100, 300)),
    "constant": lambda rng: np.ones((30, 5)),
}


@pytest.mark.parametrize("kind", UNRELATED)
def test_unrelated_people_are_left_alone(kind):
    assert not any(len(find_lookalikes(UNRELATED[kind](np.random.default_rng(seed)))) for seed in range(5))


def test_small_sites_are_no_families_once_they_are_named():
    rng, sites = np.random.default_rng(0), np.arange(120) // 5
    features = 2 * rng.normal(size=(24, 300))[sites] + rng.normal(size=(120, 300))
    assert len(find_lookalikes(features))
    assert not len(find_lookalikes(features, np.eye(24)[sites]))
    rows = np.r_[0:40:5, 40:120]  # eight sites of one subject
    assert not len(find_lookalikes(features[rows], np.eye(24)[sites[rows]]))
