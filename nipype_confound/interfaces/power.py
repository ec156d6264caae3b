"""Ranking candidate confounds by their confounding power."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.analysis import measure_power
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.study import features_of
from nipype_confound.options.analysis import SeedOptions
from nipype_confound.options.power import PowerOptions
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort


class _ConfoundingPowerInputSpec(option_traits(PowerOptions, SeedOptions)):  # type: ignore[misc]
    features_file = File(exists=True, mandatory=True, desc="subject x feature array")
    cohort_file = File(exists=True, mandatory=True, desc="two classes, and the candidates as its confounds")
    skip_small = traits.Bool(
        False, usedefault=True, desc="leave out, with a note, a candidate whose cells are too small"
    )
    skip_scores = traits.Bool(
        False, usedefault=True, desc="give no output, and no refusal, unless there are two classes"
    )


class _ConfoundingPowerOutputSpec(TraitedSpec):
    power_file = File(
        exists=True, desc="the tables confounding_power, power_by_pair, power_by_distance and auc_by_bias"
    )


class ConfoundingPower(Step):
    """Measure how far each confound could mislead a classifier of the target (Ferrari et al. 2019).

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy(target="diagnosis")
    >>> power = ConfoundingPower(**study.files("features", "cohort"), min_cell_size=6, draws=10)
    >>> xr.load_dataset(power.run(cwd=study.folder).outputs.power_file).cp.confound.item()
    'site'
    """

    input_spec = _ConfoundingPowerInputSpec
    output_spec = _ConfoundingPowerOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = read_cohort(self.inputs.cohort_file)
        if self.inputs.skip_scores and not cohort.target.has_two_classes:
            return {}
        features = features_of(cohort, self.inputs.features_file)
        options, seed = self._options(PowerOptions), self._options(SeedOptions).seed
        power = measure_power(cohort, features, options, seed, skip_small=self.inputs.skip_small)
        stored = netcdf.Stored(tables=power.tables, meta={"notes": power.notes})
        return {"power_file": netcdf.write(folder / "power.nc", "power", stored)}
