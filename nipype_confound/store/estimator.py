"""A user's fitted estimator in skops' format, whose loading builds only the types that are trusted.

Boosted trees, a forest inside another estimator and nearest neighbours' trees need ``--trust``: scikit-learn
follows a tree's indices unchecked, so a forged one could crash Python. The file keeps the model's scores for
five made-up subjects, and is refused if another version of the code no longer repeats them. An estimator that
holds a ``lambda`` cannot be saved.
"""

import io
import json
import os
import warnings
import zipfile
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from nipype_confound.data.cohort import Array
from nipype_confound.errors import InputError
from nipype_confound.models.user_estimator import Constant, EstimatorReadout, PlainForest
from nipype_confound.options.table import look_for_modules_in
from nipype_confound.store import netcdf

_OURS: dict[str, type] = {"forest": PlainForest, "constant": Constant}
"""Stored as their plain fields, under these names."""
_INERT = (
    "sklearn.utils._bunch.Bunch",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._MultimetricScorer",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
)
"""Parts of scikit-learn's searches, ensembles and selectors, which skops does not list."""
_READS_FILES = "sklearn.feature_extraction.text."
"""skops trusts these, and with ``input="filename"`` they open whatever path a pipeline hands them."""


class UnsavableError(Exception):
    """An estimator cannot be stored. The message is a warning for the user."""


def pack_estimators(readouts: Sequence[Any]) -> netcdf.Stored:
    """Pack estimators with their scores for a few made-up subjects, by which loading checks them."""
    from skops.io import dumps

    data = dumps([_plain(readout.estimator) for readout in readouts], compression=zipfile.ZIP_DEFLATED)
    n_inputs = readouts[0].n_inputs
    meta = {"n_inputs": n_inputs, "probe_scores": [each.scores(_probes(n_inputs)) for each in readouts]}
    stored = netcdf.Stored(meta={"estimator": meta})
    stored.dataset["estimator"] = ("estimator_byte", np.frombuffer(data, np.uint8))
    return stored


def unpack_estimators(
    stored: netcdf.Stored, path: netcdf.StrPath, trust: Collection[str] = ()
) -> tuple[EstimatorReadout, ...]:
    """Load estimators, allowing the types in `trust` beyond those that are known to be harmless."""
    other_version = ""
    try:
        other_version = _about_other_version(stored)
        if unknown := [name for name in _types_to_trust(stored) if name not in trust]:
            raise InputError(
                f"{path} holds an estimator with types that are not known to be safe, and loading it would "
                f"run their code. {other_version}If you trust where the file came from, pass --trust "
                + " ".join(unknown)
            )
        if trust:
            look_for_modules_in(os.getcwd())
        return _loaded(stored, trust)
    except InputError:
        raise
    except Exception as error:  # the estimator's own code may fail in any way
        raise InputError(
            f"{path}: its estimator cannot be used here. {type(error).__name__}: {error}. {other_version}"
            "It needs the modules with which it was trained."
        ) from None


def types_to_trust(readouts: Sequence[Any]) -> list[str]:
    """Try saving and loading estimators that were fitted here, and return what a later loading must trust."""
    try:
        stored = pack_estimators(readouts)
        names = _types_to_trust(stored)
        if not any("<" in name for name in names):
            _loaded(stored, names)
            return names
        reason = "it holds a lambda, or something else that is defined inside a function"
    except Exception as error:  # each object that refuses does so in its own way
        reason = f"{type(error).__name__}: {error}".rstrip(".")
    raise UnsavableError(
        f"Your {type(readouts[0].estimator).__name__} could not be saved ({reason}), so there is no file for "
        "it in models/. The results are not affected. To save it, define each of its classes and functions "
        "at the top level of a module."
    )


def _contents(stored: netcdf.Stored) -> list[dict[str, Any]]:
    """Every entry in the archive's list of contents. Nothing is built."""
    nodes: list[dict[str, Any]] = []

    def listed(node: dict[str, Any]) -> dict[str, Any]:
        nodes.append(node)
        return node

    with zipfile.ZipFile(io.BytesIO(stored.dataset["estimator"].values.tobytes())) as archive:
        json.loads(archive.read("schema.json"), object_hook=listed)
    return nodes


def _about_other_version(stored: netcdf.Stored) -> str:
    """Name the scikit-learn that saved the estimator, unless it is the one here."""
    import sklearn

    saved = (node["_sklearn_version"]["content"] for node in _contents(stored) if "_sklearn_version" in node)
    version = json.loads(next(saved, "null"))
    if version in (None, sklearn.__version__):
        return ""
    return (
        f"It was saved by scikit-learn {version}, and may not load in {sklearn.__version__}, which is here: "
        f"install scikit-learn=={version}, or train it again. "
    )


def _types_to_trust(stored: netcdf.Stored) -> list[str]:
    from skops.io import get_untrusted_types

    data = stored.dataset["estimator"].values.tobytes()
    types = {f"{node.get('__module__')}.{node.get('__class__')}" for node in _contents(stored)}
    file_readers = {name for name in types if name.startswith(_READS_FILES)}
    return sorted((set(get_untrusted_types(data=data)) - _harmless()) | file_readers)


def _loaded(stored: netcdf.Stored, trust: Collection[str]) -> tuple[EstimatorReadout, ...]:
    from sklearn.exceptions import InconsistentVersionWarning
    from skops.io import loads

    meta = stored.meta["estimator"]
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):  # the probes decide
        plain = loads(stored.dataset["estimator"].values.tobytes(), trusted=[*_harmless(), *trust])
    readouts = tuple(
        EstimatorReadout(_OURS[kind](**content) if kind in _OURS else content, meta["n_inputs"])
        for kind, content in plain
    )
    scores, expected = [each.scores(_probes(each.n_inputs)) for each in readouts], meta["probe_scores"]
    if not np.allclose(scores, expected, rtol=1e-5, atol=1e-4 * np.ptp(expected), equal_nan=True):
        raise ValueError("once loaded, it does not repeat the predictions that it made when it was saved")
    return readouts


def _plain(estimator: Any) -> tuple[str, Any]:
    from sklearn import ensemble

    forests = (
        *(ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
        *(ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier),
    )
    if type(estimator) in forests:
        estimator = PlainForest.of(estimator)
    ours = ((kind, vars(estimator)) for kind, cls in _OURS.items() if isinstance(estimator, cls))
    return next(ours, ("scikit-learn", estimator))


def _harmless() -> set[str]:
    """Also scikit-learn's own splitters and metrics, which a fitted search keeps."""
    from sklearn import metrics, model_selection

    splitters = [each for each in vars(model_selection).values() if hasattr(each, "get_n_splits")]
    scores = [each for name, each in vars(metrics).items() if name.endswith(("_score", "_error", "_loss"))]
    return {*_INERT, *(f"{each.__module__}.{each.__name__}" for each in (*splitters, *scores))}


def _probes(n_inputs: int) -> Array:
    """Part of the stored format. They are spread as standardised features are."""
    return np.sin(np.outer(np.arange(1, 6), np.arange(1, n_inputs + 1)))
