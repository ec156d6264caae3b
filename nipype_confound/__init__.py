"""Predictive modelling of brain images in the presence of confounds."""

import os

from nipype_confound._version import __version__
from nipype_confound.errors import InputError

# Nipype asks a server for its latest version on import unless this is set.
os.environ.setdefault("NIPYPE_NO_ET", "1")

__all__ = ["InputError", "__version__"]
