"""Nipype workflows to embed in your own."""

from nipype_confound import execution  # noqa: F401  (refuses Windows before Nipype fails there)
from nipype_confound.workflows.base import init_confound_wf, init_confounding_power_wf

__all__ = ["init_confound_wf", "init_confounding_power_wf"]
