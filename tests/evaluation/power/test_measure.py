"""The confounding power itself, on simulated data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale
from support.cells import as_files, cohort_of, four_cells, shifted, site

from nipype_confound.data.cohort import Variable
from nipype_confound.evaluation.power.cells import Cells
from nipype_confound.evaluation.power.measure import (
    RIDGE,
    Experiment,
    confounding_power,
    linear_kernel,
    measure_power,
)
from nipype_confound.options.table import PowerOptions
from nipype_confound.store import netcdf
from nipype_confound.workflows.analysis import init_power_wf

CLASSES, LEVELS = four_cells(60, 60, 60, 60)
QUICK = PowerOptions(draws=20, max_cell_size=20)


def tables(features, cohort, **options):
    return confounding_power([features], features.shape[1], cohort, replace(QUICK, **options), seed=0)


def power(features, classes=CLASSES, levels=LEVELS, draws=20, size=20):
    cells = Cells(np.arange(len(classes)), 2 * classes + levels, np.zeros_like(classes))
    kernel = linear_kernel([features], features.shape)
    return measure_power(kernel, cells, min(size, cells.size), draws, np.random.default_rng(0))


@pytest.mark.parametrize("shape", [(30, 50), (4001, 6)])
def test_kernel_is_that_of_the_standardised_features(shape):
    features = np.random.default_rng(0).normal(size=shape) * np.logspace(-3, 3, shape[1])
    blocks, rows = [features[:, :4], np.full((shape[0], 2), 0.1), features[:, 4:]], np.array([7, 2, 20])
    expected = scale(features)[rows] @ scale(features)[rows].T / shape[1]
    np.testing.assert_allclose(linear_kernel(blocks, shape)(rows), expected)


def test_aucs_match_scikit_learn_fold_by_fold():
    classes, levels = four_cells(15, 15, 15, 15)
    features, experiment = shifted(classes, levels) / 3, Experiment(15, (0, 0.5, 1))
    for trains, found in zip(experiment.train, experiment.aucs(features @ features.T), strict=True):
        expected = []
        for pairing, folds in enumerate(trains):
            for train, held in zip(folds, experiment.held, strict=True):
                scores = Ridge(RIDGE).fit(features[train], classes[train]).predict(features)
                favoured = (classes ^ levels)[held] == pairing
                subsets = held, held[favoured], held[~favoured]
                expected.append([roc_auc_score(classes[rows], scores[rows]) for rows in subsets])
        np.testing.assert_allclose(found, np.mean(expected, axis=0))


@given(st.integers(3, 60))
def test_training_sets_have_their_bias_one_size_and_no_validation_subject(size):
    experiment = Experiment(size, (0, 0.3, 0.8, 1))
    classes, levels = four_cells(size, size, size, size)
    assert experiment.biases[[0, -1]].tolist() == [0, 1]
    for bias, pairings in zip(experiment.biases, experiment.train, strict=True):
        for sign, folds in zip((1, -1), pairings, strict=True):
            for train, held in zip(folds, experiment.held, strict=True):
                assert len(set(train) - set(held)) == experiment.train_size == 2 * classes[train].sum()
                assert np.corrcoef(classes[train], levels[train])[0, 1] == pytest.approx(sign * bias)


@given(st.integers(0, 1000), st.integers(1, 12))
def test_draws_and_halves_keep_cells_and_strata_equal(seed, n_strata):
    rng = np.random.default_rng(seed)
    cells = Cells(np.arange(150), rng.integers(4, size=150), rng.integers(n_strata, size=150))
    assume(cells.size > 1)
    halves = cells.halves(rng)
    assert sorted(np.concatenate([half.rows for half in halves])) == list(cells.rows)
    for part, size in [(cells, cells.size), *((half, cells.size // 2) for half in halves)]:
        drawn = part.draw(size, rng)
        assert len(set(drawn.ravel())) == 4 * size
        assert (cells.cells[drawn] == np.arange(4)[:, None]).all()
        assert (cells.strata[drawn] == cells.strata[drawn[0]]).all()


def test_power_rises_with_the_confounds_effect_and_falls_with_the_classs():
    by_confound = [power(shifted(CLASSES, effect * LEVELS)).cp for effect in (0, 1, 2, 4)]
    by_class = [power(shifted(effect * CLASSES, 2 * LEVELS)).cp for effect in (0, 1, 2, 4)]
    assert (np.diff(by_confound) > 0).all() and (np.diff(by_class) < 0).all()
    assert abs(by_confound[0]) < 0.15 and by_class[0] > 1


def test_swapping_labels_changes_it_by_sampling_noise_alone():
    features = shifted(CLASSES, 1.5 * LEVELS)
    codings = [(CLASSES, LEVELS), (1 - CLASSES, LEVELS), (CLASSES, 1 - LEVELS)]
    powers = [power(features, *coding, draws=60) for coding in codings]
    assert np.ptp([each.cp for each in powers]) < (powers[0].cp_high - powers[0].cp) / 2


def test_interval_covers_zero_for_a_coin_toss_without_being_idly_wide():
    classes, levels = four_cells(15, 15, 15, 15)
    powers = pd.DataFrame(power(shifted(classes, seed=seed), classes, levels) for seed in range(100))
    assert ((powers["cp_low"] < 0) & (powers["cp_high"] > 0)).mean() >= 0.89  # 95% less 2.75 standard errors
    assert (powers["cp_high"] - powers["cp"]).mean() < 1.5 * 1.96 * powers["cp"].std()


def test_more_draws_cannot_stand_in_for_more_subjects():
    def width(per_cell, draws):
        classes, levels = four_cells(*[per_cell] * 4)
        measured = power(shifted(classes, levels), classes, levels, draws)
        return measured.cp_high - measured.cp_low

    assert width(20, 200) > 0.6 * width(20, 20)
    assert width(200, 200) < 0.6 * width(20, 200)


def test_balancing_keeps_age_from_being_mistaken_for_site():
    classes, levels = four_cells(150, 150, 150, 150)
    age = 1.5 * levels + np.random.default_rng(5).normal(size=600)
    cohort = cohort_of(classes, site(levels), Variable("age", age))
    features = shifted(classes / 2, 3 * age, 3 * age)
    crude = tables(features, cohort).confounding_power.set_index("confound")
    balanced = tables(features, cohort, balance_on="age").confounding_power.set_index("confound")
    assert crude.loc["site", "cp_low"] > 0.3
    assert balanced.loc["site", "cp_low"] < 0 < balanced.loc["site", "cp_high"] < 0.3
    assert balanced.loc["age", "cp"] == crude.loc["age", "cp"]


def test_power_grows_with_distance_and_the_aucs_part_with_bias():
    age, classes = np.linspace(10, 50, 800), np.arange(800) % 2
    features, cohort = shifted(classes, age / 12), cohort_of(classes, Variable("age", age))
    found = tables(features, cohort, intervals="age=10,8,4")
    curve, by_bias = found.power_by_distance, found.auc_by_bias
    assert found.confounding_power.loc[0, ["first", "second"]].tolist() == ["10 to <18", "22 to <30"]
    assert curve["distance"].tolist() == [0, 4, 8, 12, 16, 24]
    assert curve["cp"].iloc[-1] > curve["cp_high"].iloc[0]
    assert (np.diff(by_bias["auc_same_bias"] - by_bias["auc_reversed_bias"]) > 0).all()


def test_pairs_single_out_the_level_that_differs():
    classes, levels = np.arange(220) % 2, np.repeat([0, 1, 2, 3], [80, 70, 60, 10])
    found = tables(shifted(classes, 3 * (levels == 2)), cohort_of(classes, site(levels, "ABCD")))
    pairs = (found.power_by_pair["first"] + found.power_by_pair["second"]).tolist()
    assert sorted(pairs[:2]) == ["AC", "BC"] and pairs[2:] == ["AB"]
    assert "ranked by A against B" in str(found.notes[0]) and "against C)" in str(found.notes[0])


@pytest.mark.parametrize("least", [10, 100])
def test_workflow_ranks_candidates_and_notes_those_it_skips(tmp_path, least):
    coin = Variable("coin", np.arange(240) % 2, ("heads", "tails"))
    rare = Variable("rare", (np.arange(240) % 30 == 0).astype(int), ("no", "yes"))
    features, cohort = shifted(CLASSES, 2 * LEVELS), cohort_of(CLASSES, coin, rare, site(LEVELS))
    workflow = init_power_wf(power=replace(QUICK, min_cell_size=least), seed=0, is_optional=True)
    workflow.base_dir = str(tmp_path)
    workflow.config["execution"]["remove_unnecessary_outputs"] = False
    workflow.inputs.inputnode.trait_set(**as_files(tmp_path, features, cohort))
    (node,) = workflow.run().nodes
    stored = netcdf.read(node.result.outputs.power_file, "power")
    ranking = stored.tables["confounding_power"]
    assert any("'rare' cannot be measured" in note for note in stored.meta["notes"])
    assert ranking["confound"].tolist() == (["site", "coin"] if least == 10 else [])
    if least == 10:
        alone = tables(features, cohort_of(CLASSES, site(LEVELS))).confounding_power
        assert ranking.loc[0, "cp"] == pytest.approx(alone.loc[0, "cp"])
