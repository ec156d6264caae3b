"""Reading a fit, with its permutation test, as `Predictions`."""

from collections.abc import Sequence

import numpy as np

from nipype_confound.errors import InputError
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.models.predictions import Null, Predictions
from nipype_confound.store import netcdf
from nipype_confound.store.null import read_null, read_reference
from nipype_confound.store.results import MAPS


def read_fit(path: netcdf.StrPath, cohort: Cohort, plan: Plan, *, with_maps: bool = True) -> Predictions:
    """Read a fit, refusing one of other splits or another target: old files have no lineage to say so."""
    stored = netcdf.read(path, "fit", skip=() if with_maps else MAPS)
    rows, tested = stored.tables["predictions"], np.concatenate([split.test for split in plan.splits])
    if not np.array_equal(rows["participant_id"], cohort.subjects[tested]):
        raise InputError(f"{path} was fitted to other splits than those of the splits_file.")
    if not np.array_equal(rows["observed"], cohort.target.values[tested]):
        raise InputError(f"{path} was fitted to another target than that of the cohort_file.")
    said = {kind: stored.meta.get(kind, ()) for kind in ("notes", "warnings")}
    return Predictions(
        strategy=stored.meta["strategy"],
        cohort=cohort,
        plan=plan,
        tables=stored.tables,
        maps=stored.dataset,
        **said,
    )


def read_nulls(paths: Sequence[netcdf.StrPath], strategy: str, plan: Plan) -> dict[str, Null]:
    """Join the parts of a permutation test, for each condition."""
    return {
        condition: Null(*read_null(paths, strategy, splits), read_reference(paths, splits))
        for condition, splits in plan.conditions.items()
    }
