"""Simulated inputs, and results with the maps of other kinds of feature."""

from dataclasses import replace

import numpy as np
import xarray as xr
from support.toy import frames, simulate

from nipype_confound.report.methods_text import methods_paragraphs

SITE = "_site $^$"  # not valid as mathematics, and hidden from a legend by default
SCRIPT = "<script>document.title='run'</script>"
CONTROL = "\x1b[2JNorth"


def tables(awkward=False, **options):
    participants, features = frames(*simulate(**{"n": 120} | options))
    if awkward:
        participants[SITE] = participants.pop("site").map({"A": SCRIPT, "B": CONTROL})
        features = features.rename(columns={"region_0": "<img src=x> $^$ " + "long " * 30 + "name"})
    return {
        "participants": participants,
        "features": features,
        "confounds": [SITE if awkward else "site", "age"],
    }


def with_map(results, space, values):
    """The same results, as if images-only had found this pattern and these weights."""
    maps = xr.DataArray(
        np.asarray(values, float)[None, None],
        {"condition": ["observed"], "strategy": ["images-only"], "feature": space.labels},
    )
    return replace(results, space=space, maps=xr.Dataset({"pattern_map": maps, "weight_map": maps}))


def methods_paragraph(results):
    return " ".join(methods_paragraphs(results))
