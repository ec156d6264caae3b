"""The option that names a scikit-learn estimator to stand in for the Gaussian process."""

import os
import pkgutil
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nipype_confound.errors import InputError
from nipype_confound.options.base import Options, option

SHORT_NAMES = {
    "ridge": "ridge regression, with its penalty chosen by leave-one-out error within each training set",
    "svr": "a support vector machine with a radial basis kernel and C = 1",
    "logistic": "logistic regression with a ridge penalty and C = 1",
    "forest": "a random forest of 100 trees",
}
"""As a methods paragraph describes them. `models.sklearn_adapter` builds them."""


@dataclass(frozen=True, kw_only=True)
class EstimatorOptions(Options):
    """your own model"""

    estimator: Any = option(
        None,
        f"a scikit-learn estimator to replace the GP: {', '.join(SHORT_NAMES)}, module:object or "
        "file.py:object; in Python, also the estimator itself",
        kind=object,
        metavar="NAME",
    )
    save_subjects: bool = option(
        False,
        "save a model even if its file must hold training subjects' measurements, as those of svr and of "
        "some curved kernels must; share such a file only as you would the data",
        kind=bool,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.estimator, str):
            _check_name(self.estimator)

    @cached_property
    def loaded(self) -> Any:
        """None, an estimator, or a short name, whose estimator depends on the kind of target."""
        return imported(self.estimator) if isinstance(self.estimator, str) else self.estimator

    def record(self) -> dict[str, str]:
        """For a run's provenance: a short name, or an estimator with its parameters."""
        if self.loaded is None:
            return {}
        is_short = isinstance(self.loaded, str)
        return {"estimator": self.loaded if is_short else " ".join(repr(self.loaded).split())}


def imported(name: str) -> Any:
    """The estimator that a name stands for. A class or a function is called; a short name stays as it is."""
    _check_name(name)
    if name in SHORT_NAMES:
        return name
    module, _, attribute = name.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        path = os.path.abspath(os.path.expanduser(module))
        if not os.path.isfile(path):
            raise InputError(f"--estimator {name}: there is no file {path}.")
        folder, module = os.path.split(path.removesuffix(".py"))
    look_for_modules_in(folder)
    try:
        found = pkgutil.resolve_name(f"{module}:{attribute}")
        is_instance = hasattr(found, "fit") and not isinstance(found, type)
        estimator = found if is_instance or not callable(found) else found()
    except Exception as error:  # the user's module may fail in any way
        raise InputError(f"--estimator {name} cannot be loaded. {type(error).__name__}: {error}") from None
    if not hasattr(estimator, "fit"):
        raise InputError(f"--estimator {name} gives a {type(estimator).__name__}, which is not an estimator.")
    return estimator


def look_for_modules_in(folder: str) -> None:
    """After the installed ones, so that no file there can pass for a package."""
    if folder not in sys.path:
        sys.path.append(folder)


def _check_name(name: str) -> None:
    module, _, attribute = name.rpartition(":")
    if name not in SHORT_NAMES and not (module and attribute):
        raise InputError(
            f"--estimator: '{name}' is not one of {', '.join(SHORT_NAMES)}, nor of the form module:object, "
            "as in sklearn.linear_model:Lasso or my_models.py:pipeline."
        )
