"""Options for drawing regions on a brain."""

import os
from dataclasses import dataclass
from typing import Any

from nipype_confound.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class AnatomyOptions(Options):
    """anatomy"""

    annot: tuple[Any, ...] = option(
        (),
        "labels on fsaverage by which to draw the regions on the cortex, such as lh.aparc.a2009s.annot; the "
        "other hemisphere's file must lie beside it (default: Desikan-Killiany, and FreeSurfer's own)",
        kind=os.PathLike,
        metavar="FILE",
    )
