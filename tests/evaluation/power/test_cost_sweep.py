"""The sweep over k, on simulated data."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from support.cells import as_files, cohort_of, four_cells, shifted, site

from nipype_confound import InputError
from nipype_confound.data.cohort import Variable
from nipype_confound.data.targets import Score
from nipype_confound.interfaces.power import BiasAwareNetwork
from nipype_confound.models.network import confound_levels, fit_network, representation
from nipype_confound.store import netcdf

CLASSES, LEVELS = np.hstack([four_cells(90, 10, 10, 90), four_cells(100, 100, 100, 100)])
FEATURES = shifted(1.5 * CLASSES, 3 * LEVELS)
COHORT = cohort_of(CLASSES, site(LEVELS)).with_roles(split_column=np.arange(600) < 200)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    result = BiasAwareNetwork(**as_files(folder, FEATURES, COHORT), cost_factors=[30, 1, 3]).run(cwd=folder)
    return netcdf.read(result.outputs.sweep_file, "cost sweep").tables


def test_cost_and_weights_both_spread_the_errors(tables):
    sweep = tables["cost_sweep"]
    assert sweep["method"].tolist() == ["bias-aware"] * 3 + ["weighted"]
    assert (sweep["subject_share"] == 0.5).all()
    plain, mild, strong, weighted = sweep["error_share"]
    assert plain > mild > strong > 0.4
    assert plain > weighted + 0.1


def test_a_row_matches_one_network_scored_by_hand(tables):
    scaled = StandardScaler().fit(FEATURES[:200]).transform(FEATURES)
    network = fit_network(scaled[:200], CLASSES[:200], LEVELS[:200], cost_factor=3, form="symmetric", seed=0)
    probability, classes = network.probability(scaled[200:]), CLASSES[200:]
    wrong, row = (probability >= 0.5) != classes, tables["cost_sweep"].iloc[1]
    assert row["auc"] == pytest.approx(roc_auc_score(classes, probability), abs=1e-3)
    assert row["error_share"] == pytest.approx((wrong & (classes != LEVELS[200:])).sum() / wrong.sum())


def test_representation_of_cells_that_training_lacks():
    classes, levels = np.array([0, 1, 1, 0]), np.array([0, 1, 0, 2])
    assert representation(classes, levels, among=np.array([0, 1])).tolist() == [2, 2, 0, 1]


def test_levels_keep_their_order_and_numbers_are_halved():
    age = Variable("age", np.array([70.0, 60, 20, 30]))
    assert confound_levels([site([1, 0, 1, 0]), age]).tolist() == [3, 1, 2, 0]


def test_a_score_is_refused(tmp_path):
    files = as_files(tmp_path, FEATURES, replace(COHORT, target=Score("mmse", FEATURES[:, 0])))
    with pytest.raises(InputError, match="'mmse' is a score"):
        BiasAwareNetwork(**files).run(cwd=tmp_path)
