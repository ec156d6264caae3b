"""One strategy's predictions, hyperparameters and maps."""

from collections.abc import Mapping, Sequence

import pandas as pd
import xarray as xr

from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.spaces import FeatureSpace
from nipype_confound.store import netcdf
from nipype_confound.store.results import labelled


def write_fit(
    path: netcdf.StrPath,
    strategy: str,
    tables: Mapping[str, pd.DataFrame],
    maps: xr.Dataset,
    cohort: Cohort,
    space: FeatureSpace,
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> str:
    """It is labelled as the results are, for this strategy alone. `maps` are by condition and feature."""
    view = labelled(tables, cohort, space, maps).squeeze("strategy")
    meta = {"strategy": strategy, "notes": notes, "warnings": warnings}
    return netcdf.write(path, "fit", netcdf.Stored(maps, tables, meta, view))
