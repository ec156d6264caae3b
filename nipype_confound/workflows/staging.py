"""Inputs that were checked in memory, as files for the first nodes."""

import filecmp
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nipype_confound.execution.runner import INPUTS_FOLDER
from nipype_confound.interfaces.inputs import loaded
from nipype_confound.io.inputs import Inputs


def stage_inputs(inputs: Inputs, work_dir: Path) -> dict[str, Any]:
    """Put what was read into the work folder. Nodes then re-run exactly when its content changes."""
    folder = work_dir / INPUTS_FOLDER
    folder.mkdir(exist_ok=True)

    def save(name: str, write: Callable[[Path], str]) -> str:
        write(fresh := folder / "fresh")
        filecmp.clear_cache()
        if (folder / name).exists() and filecmp.cmp(fresh, folder / name, shallow=False):
            fresh.unlink()
        else:
            fresh.replace(folder / name)
        return str(folder / name)

    return loaded(inputs, save, named={})
