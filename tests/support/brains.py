"""Results with made-up maps, and the labels that put them on a brain."""

from dataclasses import replace

import numpy as np
import xarray as xr

from nipype_confound.anatomy.peaks import peaks_table
from nipype_confound.data.spaces import TableSpace


def table_of(names):
    return TableSpace(np.array(list(names), object))


def with_maps(results, space, patterns, partial=None, p_fwe=None, **options):
    """`patterns` has each strategy's, which serves as its weights too."""
    dims, values = ("condition", "strategy", "feature"), np.array([list(patterns.values())], float)
    arrays = {"pattern_map": (dims, values), "weight_map": (dims, values)}
    if partial is not None:
        arrays |= {"pattern_low": (dims, values - 0.1), "pattern_high": (dims, values + 0.1)}
        arrays |= {"partial_map": ("feature", partial), "p_fwe_map": ("feature", p_fwe)}
    maps = xr.Dataset(arrays, {"condition": ["observed"], "strategy": list(patterns)})
    provenance = {**results.provenance, "options": results.provenance["options"] | options}
    tables = {**results.tables, "peaks": peaks_table(maps, space)}
    return replace(results, tables=tables, space=space, maps=maps, provenance=provenance)


def without_freesurfer(monkeypatch, folder):
    """Whatever this machine has installed, the tests see only the packages' data."""
    monkeypatch.delenv("FREESURFER_HOME", raising=False)
    monkeypatch.delenv("SUBJECTS_DIR", raising=False)
    monkeypatch.setenv("NILEARN_DATA", str(folder))
