"""Choosing a plugin: Nipype's own, or ours where that could hang or end in silence."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from shutil import which
from typing import Any

from nipype.pipeline import plugins
from tqdm import tqdm

from nipype_confound.errors import InputError
from nipype_confound.execution.budget import cores_of, memory_of, plugin_of
from nipype_confound.execution.cluster import Slurm, SlurmGraph
from nipype_confound.execution.multiproc import MultiProc
from nipype_confound.execution.sbatch import parsed
from nipype_confound.options.analysis import ResourceOptions

_LOCAL = {"Linear": plugins.LinearPlugin, "MultiProc": MultiProc}
_PLUGINS: dict[str, Callable[..., Any]] = {
    **_LOCAL,
    "SLURM": Slurm,
    "SLURMGraph": SlurmGraph,
    **{name: getattr(plugins, f"{name}Plugin") for name in ("SGE", "PBS", "LSF", "OAR", "Condor")},
}


def check_plugin(resources: ResourceOptions, work_dir: Path | None) -> None:
    """Refuse a plugin that cannot work here. `work_dir` is None where it would be a temporary folder."""
    name = plugin_of(resources)
    if name not in _PLUGINS:
        raise InputError(f"--plugin: '{name}' is not one of {', '.join(_PLUGINS)}.")
    if resources.sbatch_args and not name.startswith("SLURM"):
        raise InputError("--sbatch-args needs --plugin SLURM or --plugin SLURMGraph.")
    parsed(resources.sbatch_args)
    if name in _LOCAL:
        return
    if work_dir is None:
        raise InputError("A cluster needs out_dir or work_dir on a disk that its nodes share.")
    if re.search(r"['%\\\n]", str(work_dir.resolve())):
        raise InputError(f"Job scripts cannot quote {work_dir}. Pass a --work-dir with a plainer name.")
    for program in ("sbatch", "squeue", "scancel") if name.startswith("SLURM") else ():
        if not which(program):
            raise InputError(f"--plugin {name} needs Slurm's {program}, which is not on the PATH.")


def make_plugin(resources: ResourceOptions, folder: Path, status_callback: Callable[[Any, str], None]) -> Any:
    """The plugin for a workflow whose nodes work in `folder`."""
    arguments = {
        "n_procs": cores_of(resources),
        "memory_gb": memory_of(resources),
        "max_jobs": resources.max_jobs,
        "sbatch_args": resources.sbatch_args or "",
        "status_callback": status_callback,
        "folder": folder,
        "say": lambda line: resources.quiet or tqdm.write(line, file=sys.stderr),
    }
    return _PLUGINS[plugin_of(resources)](plugin_args=arguments)
