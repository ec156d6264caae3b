"""What the functions tell their user as they work."""

import sys
from collections.abc import Iterable

from nipype_confound.options.settings import Settings
from nipype_confound.wording import printable


def say(lines: Iterable[str], settings: Settings) -> None:
    for line in () if settings.resources.quiet else lines:
        print(printable(line), file=sys.stderr)
