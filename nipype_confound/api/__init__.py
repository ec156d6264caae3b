"""The functions behind the commands."""

import sys
from collections.abc import Iterable

from nipype_confound import execution  # noqa: F401  (refuses Windows before anything fails there)
from nipype_confound.options.settings import Settings
from nipype_confound.wording import printable


def say(lines: Iterable[str], settings: Settings) -> None:
    """Print lines to the standard error, unless ``quiet`` is set."""
    if not settings.resources.quiet:
        for line in lines:
            print(printable(line), file=sys.stderr)
