"""The interface for density-based instance weights."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec

from nipype_confound.analysis import weigh_splits
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.study import SplitsInputSpec
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.options.analysis import AdjustmentOptions, ModelOptions, WeightOptions
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.plan import read_plan
from nipype_confound.store.weights import write_weights


class _DensityWeightsInputSpec(SplitsInputSpec, option_traits(WeightOptions, AdjustmentOptions)):  # type: ignore[misc]
    pass


class _DensityWeightsOutputSpec(TraitedSpec):
    weights_file = File(exists=True, desc="weights and balance, for WeightedGPR and RestrictedPermutation")
    weights_table = File(exists=True, desc="TSV of each training subject's weight")
    balance_table = File(exists=True, desc="TSV of balance before and after, and the effective sample size")


class DensityWeights(Step):
    """Weigh each training set by P(y) / P(y | c) (Rao Eq. 28-30), and measure its balance (Eq. 31-32).

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> outputs = DensityWeights(**study.files("cohort", "splits")).run(cwd=study.folder).outputs
    >>> xr.load_dataset(outputs.weights_file).weight.mean("subject").round(6).values
    array([[1., 1., 1.]])
    """

    input_spec = _DensityWeightsInputSpec
    output_spec = _DensityWeightsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = read_cohort(self.inputs.cohort_file)
        options = ModelOptions(
            **self._options(WeightOptions).values(), **self._options(AdjustmentOptions).values()
        )
        tables = weigh_splits(cohort, read_plan(self.inputs.splits_file, cohort), options).tables
        recipe = options.weights_recipe()
        outputs = {"weights_file": write_weights(folder / "weights.nc", tables, cohort, recipe)}
        for name, table in tables.items():
            outputs[f"{name}_table"] = str(folder / f"{name}.tsv")
            write_tsv(table, folder / f"{name}.tsv")
        return outputs
