"""Inputs that were checked in memory, as files for the first nodes."""

import filecmp
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nipype_confound.errors import InputError
from nipype_confound.execution.runner import INPUTS_FOLDER
from nipype_confound.io.inputs import Inputs
from nipype_confound.store.cohort import write_cohort
from nipype_confound.store.features import write_features


def stage_inputs(inputs: Inputs, estimator: Any, work_dir: Path) -> dict[str, str]:
    """Put what was read into the work folder. Nodes then re-run exactly when its content changes."""
    cohort, table = inputs.cohort, inputs.table
    writers: dict[str, Callable[[Path], object]] = {"cohort_file": lambda path: write_cohort(path, cohort)}
    if table is not None:
        writers["features_file"] = lambda path: write_features(path, list(cohort.scans), *table)
    if estimator is not None:
        writers["estimator_file"] = lambda path: path.write_bytes(_pickled(estimator))
    folder = work_dir / INPUTS_FOLDER
    folder.mkdir(exist_ok=True)
    paths = {
        name: folder / (name.removesuffix("_file") + (".pkl" if name == "estimator_file" else ".nc"))
        for name in writers
    }
    for name, write in writers.items():
        write(fresh := folder / "fresh")
        filecmp.clear_cache()
        if paths[name].exists() and filecmp.cmp(fresh, paths[name], shallow=False):
            fresh.unlink()
        else:
            fresh.replace(paths[name])
    return {name: str(path) for name, path in paths.items()}


def _pickled(estimator: Any) -> bytes:
    try:
        return pickle.dumps(estimator)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"The estimator cannot be sent to the workflow's nodes: {error}") from None
