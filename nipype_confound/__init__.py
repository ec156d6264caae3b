"""Predictive modelling of brain images in the presence of confounds."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from nipype_confound._version import __version__
from nipype_confound.errors import InputError, RunError

# Nipype asks a server for its latest version on import unless this is set.
os.environ.setdefault("NIPYPE_NO_ET", "1")

if TYPE_CHECKING:
    from nipype_confound.api.analysis import run_analysis, run_audit, run_evaluation, run_power
    from nipype_confound.api.saved import adapt, predict
    from nipype_confound.demo import simulate_cohort
    from nipype_confound.results import Results, load_results

__all__ = [
    "InputError",
    "Results",
    "RunError",
    "__version__",
    "adapt",
    "load_results",
    "predict",
    "run_analysis",
    "run_audit",
    "run_evaluation",
    "run_power",
    "simulate_cohort",
]
_HOMES = {
    "api.analysis": ("run_analysis", "run_audit", "run_evaluation", "run_power"),
    "api.saved": ("adapt", "predict"),
    "demo": ("simulate_cohort",),
    "results": ("Results", "load_results"),
    "report.notebook": ("load_ipython_extension",),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that ``--help`` does not wait for Nipype."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
