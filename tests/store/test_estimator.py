"""A user's estimator comes back as it was saved, and nothing in the file is loaded without trust."""

import sys

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, QuantileTransformer
from sklearn.svm import SVR

from nipype_confound.errors import InputError
from nipype_confound.models.sklearn_adapter import (
    as_estimator,
    fitted_copy,
    keeps_training_rows,
)
from nipype_confound.models.user_estimator import EstimatorReadout, PlainForest
from nipype_confound.options.table import imported
from nipype_confound.store import netcdf
from nipype_confound.store.estimator import UnsavableError, pack_estimators, types_to_trust, unpack_estimators

X, NEW = np.random.default_rng(0).normal(size=(2, 40, 4)).round(1)  # so that values meet thresholds
Y, WEIGHTS = 1.0 * (X[:, 0] + X[:, 1] ** 2 > 0.7), np.linspace(0.5, 2, 40)
PIPELINE = make_pipeline(SelectKBest(f_regression, k=2), Ridge())
MODULE = """
from pathlib import Path
from sklearn.linear_model import Ridge

Path("was_imported").touch()

class Mine(Ridge):
    def predict(self, X):
        return super().predict(X) + {}
"""


def readout(estimator):
    return EstimatorReadout(fitted_copy(estimator, X, Y, WEIGHTS, seed=0), 4)


def saved(folder, fitted):
    return netcdf.read(netcdf.write(folder / "model.nc", "model", pack_estimators([fitted])), "model")


@pytest.mark.parametrize(
    ("estimator", "is_linear"),
    [
        (as_estimator("ridge", False), True),
        (as_estimator("logistic", True), True),
        (as_estimator("svr", False), False),
        (as_estimator("svr", True), False),
        (as_estimator("forest", False).set_params(n_estimators=5), False),
        (as_estimator("forest", True).set_params(n_estimators=5), False),
        (GridSearchCV(PIPELINE, {"ridge__alpha": [1, 9]}, cv=KFold(2), scoring="r2"), True),
        (ensemble.VotingRegressor([("a", PIPELINE), ("b", SVR(kernel="linear"))]), True),
        (ensemble.StackingRegressor([("a", PIPELINE), ("b", SVR())], cv=2), False),
    ],
)
def test_usual_estimators_load_without_trust_and_know_their_shape(tmp_path, estimator, is_linear):
    fitted = readout(estimator)
    (loaded,) = unpack_estimators(saved(tmp_path, fitted), "model.nc")
    np.testing.assert_allclose(loaded.scores(NEW), fitted.scores(NEW))
    assert fitted.is_linear(X) == is_linear


def test_an_estimator_that_can_open_files_needs_trust(tmp_path):
    fitted = readout(Ridge())
    fitted.estimator.reader_ = CountVectorizer(input="filename")
    with pytest.raises(InputError, match=r"--trust sklearn\.feature_extraction\.text\.CountVectorizer"):
        unpack_estimators(saved(tmp_path, fitted), "model.nc")


def test_other_trees_need_trust(tmp_path):
    fitted = readout(ensemble.GradientBoostingRegressor(n_estimators=2))
    stored, types = saved(tmp_path, fitted), types_to_trust([fitted])
    with pytest.raises(InputError, match=r"--trust sklearn\.tree\._tree\.Tree$"):
        unpack_estimators(stored, "model.nc")
    np.testing.assert_array_equal(unpack_estimators(stored, "", types)[0].scores(NEW), fitted.scores(NEW))


def test_a_users_module_runs_only_when_trusted_and_must_not_have_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module, mark = tmp_path / "saved_by_a_user.py", tmp_path / "was_imported"
    module.write_text(MODULE.format(1))
    fitted = readout(imported("saved_by_a_user.py:Mine"))
    stored = saved(tmp_path, fitted)
    del sys.modules[module.stem]
    mark.unlink()
    with pytest.raises(InputError, match=r"--trust saved_by_a_user\.Mine"):
        unpack_estimators(stored, "model.nc", ["saved_by_a_user.Other"])
    assert not mark.exists()
    (loaded,) = unpack_estimators(stored, "model.nc", ["saved_by_a_user.Mine"])
    np.testing.assert_array_equal(loaded.scores(NEW), fitted.scores(NEW))
    assert mark.exists()

    del sys.modules[module.stem]
    module.write_text(MODULE.format(2))
    with pytest.raises(InputError, match="does not repeat the predictions"):
        unpack_estimators(stored, "model.nc", ["saved_by_a_user.Mine"])
    del sys.modules[module.stem]


def test_the_version_that_saved_it_is_named_before_trust_is_asked_for(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sklearn.base.__version__", "1.0.2")
        stored = saved(tmp_path, readout(ensemble.GradientBoostingRegressor(n_estimators=2)))
    with pytest.raises(InputError, match=r"install scikit-learn==1\.0\.2.*--trust"):
        unpack_estimators(stored, "model.nc")


def test_a_lambda_cannot_be_saved():
    with pytest.raises(UnsavableError, match="lambda"):
        types_to_trust([readout(make_pipeline(FunctionTransformer(lambda x: x), Ridge()))])


def test_a_damaged_forest_stops():
    looping = PlainForest(
        np.array([0]), np.array([[1, 1], [0, 0]]), np.zeros(2, int), np.zeros(2), np.zeros(2)
    )
    with pytest.raises(ValueError, match="leads back"):
        looping.predict(NEW)


class Hoarder(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.kept_ = {"rows": (3 * X + 1).tolist()}
        return self

    def predict(self, X):
        return X[:, 0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "keeps"),
    [
        (as_estimator("svr", True), True),
        (make_pipeline(PCA(3), MinMaxScaler(), SVR(epsilon=0.4)), True),
        (make_pipeline(SelectKBest(f_regression, k=1), KNeighborsRegressor()), True),
        (GridSearchCV(KernelRidge(), {"alpha": [1, 9]}, cv=2), True),
        (GaussianProcessRegressor(), True),
        (make_pipeline(Nystroem(n_components=5), Ridge()), True),
        (ensemble.BaggingRegressor(SVR(), n_estimators=2, max_features=0.5, max_samples=0.5), True),
        (make_pipeline(PCA(0.9), Ridge()), True),
        (make_pipeline(QuantileTransformer(n_quantiles=40), Ridge()), True),
        (PLSRegression(), True),
        (Hoarder(), True),
        (as_estimator("ridge", False), False),
        (as_estimator("logistic", True), False),
        (as_estimator("forest", True).set_params(n_estimators=5), False),
        (ensemble.GradientBoostingRegressor(n_estimators=40, max_features=2), False),
        (make_pipeline(MinMaxScaler(), PCA(5), Ridge()), False),
        (make_pipeline(RBFSampler(n_components=40), Ridge()), False),
        (LassoCV(alphas=40, cv=2, tol=0.1), False),
        (MLPRegressor(hidden_layer_sizes=(40,), max_iter=5), False),
    ],
)
def test_an_estimator_that_keeps_its_rows_is_known_by_its_contents(estimator, keeps):
    wide = np.random.default_rng(1).normal(size=(40, 60))
    fitted = EstimatorReadout(fitted_copy(estimator, wide, Y, seed=0), 60)
    assert keeps_training_rows(fitted, wide, Y, np.arange(40)) == keeps
