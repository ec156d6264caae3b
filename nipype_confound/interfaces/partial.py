"""The interface that tests each feature's association with the target, given the confounds."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.analysis import correlate_features
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.study import FeaturesInputSpec, load_study, shuffles_in
from nipype_confound.io.images.maps import write_partials
from nipype_confound.options.analysis import AdjustmentOptions, ComparisonOptions, SeedOptions
from nipype_confound.store import netcdf
from nipype_confound.store.space import feature_labels

_Options: Any = option_traits(
    AdjustmentOptions, ComparisonOptions, SeedOptions, only=["spline_df", "permutations", "seed"]
)


class _PartialCorrelationsInputSpec(FeaturesInputSpec, _Options):
    shuffles_file = File(exists=True, desc="from DrawShuffles; drawn here if not given")
    write_maps = traits.Bool(True, usedefault=True, desc="also write the maps in the features' own form")


class _PartialCorrelationsOutputSpec(TraitedSpec):
    partial_file = File(exists=True, desc="each feature's partial correlation and family-wise p-value")
    map_files = traits.List(File(exists=True), desc="the same as a table or as images")


class PartialCorrelations(Step):
    """Correlate each feature with the target given the confounds, and correct for all the features.

    The whole cohort takes part. ``p_fwe`` is by the maximum statistic over the restricted shuffles.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> test = PartialCorrelations(**study.files("features", "cohort", "splits"), permutations=100)
    >>> maps = xr.load_dataset(test.run(cwd=study.folder).outputs.partial_file)
    >>> maps.partial_map.shape, maps.p_fwe_map.min().item()
    ((27,), 0.01)
    """

    input_spec = _PartialCorrelationsInputSpec
    output_spec = _PartialCorrelationsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        study = load_study(self.inputs, self._options(AdjustmentOptions).spline_df)
        n_shuffles = ComparisonOptions.pick({"permutations": self._given("permutations")}).n_shuffles
        path, space = self._given("shuffles_file"), study.features.space
        shuffles = shuffles_in(path, study.cohort) if path else None
        maps, maxima = correlate_features(study, n_shuffles, shuffles, self._options(SeedOptions).seed)
        view = feature_labels(space).assign(largest_partial=("permutation", maxima))
        view = view.assign_coords(permutation=1 + np.arange(n_shuffles))
        written = write_partials(maps, space, folder, with_tables=True) if self.inputs.write_maps else []
        return {
            "partial_file": netcdf.write(folder / "partial.nc", "partial", netcdf.Stored(maps, view=view)),
            "map_files": list(map(str, written)),
        }
