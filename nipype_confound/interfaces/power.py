"""Ranking candidate confounds by their confounding power."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.methods.power.measure import confounding_power
from nipype_confound.methods.streaming import block_width
from nipype_confound.options.analysis import SeedOptions
from nipype_confound.options.power import PowerOptions
from nipype_confound.store import netcdf
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile


class _ConfoundingPowerInputSpec(option_traits(PowerOptions, SeedOptions)):  # type: ignore[misc]
    features_file = File(exists=True, mandatory=True, desc="subject x feature array")
    cohort_file = File(exists=True, mandatory=True, desc="two classes, and the candidates as its confounds")
    skip_small = traits.Bool(
        False, usedefault=True, desc="leave out, with a note, a candidate whose cells are too small"
    )


class _ConfoundingPowerOutputSpec(TraitedSpec):
    power_file = File(
        exists=True, desc="the tables confounding_power, power_by_pair, power_by_distance and auc_by_bias"
    )


class ConfoundingPower(Step):
    """Measure how far each confound could mislead a classifier of the target (Ferrari et al. 2019)."""

    input_spec = _ConfoundingPowerInputSpec
    output_spec = _ConfoundingPowerOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = read_cohort(self.inputs.cohort_file)
        features = FeatureFile(self.inputs.features_file, cohort.scans)
        power = confounding_power(
            features.blocks(block_width(len(cohort))),
            features.shape[1],
            cohort,
            self._options(PowerOptions),
            seed=self._options(SeedOptions).seed,
            skip_small=self.inputs.skip_small,
        )
        stored = netcdf.Stored(tables=power.tables, meta={"notes": power.notes})
        return {"power_file": netcdf.write(folder / "power.nc", "power", stored)}
