"""Running a graph: its budget of cores and memory, its plugin, its cache and its failures.

Import this before Nipype, which on Windows fails for want of a Unix module.
"""

import sys

from nipype_confound.errors import RunError


class Unsupported(RunError, ImportError):
    """This part of the package cannot be used on this operating system."""


if sys.platform == "win32":
    raise Unsupported(
        "Nipype, which runs the analysis, does not work on Windows itself. Install the Windows Subsystem for "
        "Linux (WSL) with `wsl --install`, and install nipype_confound there: "
        "https://learn.microsoft.com/windows/wsl/install"
    )
