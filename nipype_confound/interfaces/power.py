"""Interfaces for the confounding power and the bias-aware cost of Ferrari et al. (2019)."""

from functools import partial
from pathlib import Path
from typing import Any, get_args

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from nipype_confound.analysis import measure_power
from nipype_confound.data.splits import make_plan
from nipype_confound.errors import InputError
from nipype_confound.evaluation.power.cost_sweep import COST_FACTORS, summarise_sweep, sweep_predictions
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.design import features_of
from nipype_confound.models.network import Form
from nipype_confound.models.study import block_width
from nipype_confound.options.table import DesignOptions, PowerOptions, SeedOptions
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

    References
    ----------
    Ferrari et al. (2019), Proceedings of the ISMRM, abstract 4893.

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


class _BiasAwareNetworkInputSpec(option_traits(DesignOptions, SeedOptions)):  # type: ignore[misc]
    features_file = File(exists=True, mandatory=True, desc="subject x feature array")
    cohort_file = File(exists=True, mandatory=True, desc="two classes and their confounds")
    cost_factors = InputMultiObject(traits.Range(low=1.0), desc="the values of k (default: seven, 1 to 100)")
    cost_form = traits.Enum(*get_args(Form), usedefault=True, desc="which errors are stressed")


class _BiasAwareNetworkOutputSpec(TraitedSpec):
    sweep_file = File(exists=True, desc="the tables cost_sweep and predictions")


class BiasAwareNetwork(Step):
    """Train on the cost of Ferrari et al. (2019) for each k, and find who bears the test errors.

    References
    ----------
    Ferrari et al. (2019), Proceedings of the ISMRM, abstract 4893.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy(target="diagnosis")
    >>> sweep = BiasAwareNetwork(**study.files("features", "cohort"), cost_factors=[1, 10], folds=2)
    >>> xr.load_dataset(sweep.run(cwd=study.folder).outputs.sweep_file).error_share.dims
    ('condition', 'method', 'cost_factor')
    """

    input_spec = _BiasAwareNetworkInputSpec
    output_spec = _BiasAwareNetworkOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort, seed = read_cohort(self.inputs.cohort_file), self._options(SeedOptions).seed
        if not cohort.target.has_two_classes:
            raise InputError(f"The bias-aware cost needs two classes, and '{cohort.target.name}' is a score.")
        features = features_of(cohort, self.inputs.features_file)
        plan = make_plan(cohort, self._options(DesignOptions), seed)
        predictions = sweep_predictions(
            partial(features.blocks, block_width(len(cohort))),
            features.shape[1],
            cohort,
            plan.splits,
            cost_factors=self._given("cost_factors", COST_FACTORS),
            form=self.inputs.cost_form,
            seed=seed,
        )
        tables = {"cost_sweep": summarise_sweep(predictions), "predictions": predictions}
        stored = netcdf.Stored(tables=tables, meta={"notes": list(map(str, plan.notes))})
        return {"sweep_file": netcdf.write(folder / "cost_sweep.nc", "cost sweep", stored)}
