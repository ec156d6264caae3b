"""Interfaces that prepare an analysis: splits, shuffles and kernels."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.study import (
    FeaturesInputSpec,
    PartInputSpec,
    SplitsInputSpec,
    build_kernels,
    load_study,
    share,
)
from nipype_confound.methods.sample.cohort import Cohort
from nipype_confound.methods.sample.designs import make_plan
from nipype_confound.methods.sample.shuffles import draw_all_shuffles, frozen_shuffles
from nipype_confound.methods.sample.splits import Plan
from nipype_confound.models.strategies import STRATEGIES, transforms_of
from nipype_confound.options.analysis import AdjustmentOptions, DesignOptions, KernelOptions, SeedOptions
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.lineage import Lineage, spline_mark
from nipype_confound.store.plan import read_plan, write_plan, write_shuffles


class _MakeSplitsInputSpec(option_traits(DesignOptions, SeedOptions)):  # type: ignore[misc]
    cohort_file = File(exists=True, mandatory=True, desc="the subjects, from LoadCohort")


class _MakeSplitsOutputSpec(TraitedSpec):
    splits_file = File(exists=True, desc="who trains and who is tested in each split")


class MakeSplits(Step):
    """Split a cohort by cross-validation, holdout, leave-one-site-out or Rao's bias experiment.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> outputs = MakeSplits(cohort_file=study.cohort_file, folds=5).run(cwd=study.folder).outputs
    >>> xr.load_dataset(outputs.splits_file).test.sum("subject").values
    array([[12, 12, 12, 12, 12]])
    """

    input_spec = _MakeSplitsInputSpec
    output_spec = _MakeSplitsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = read_cohort(self.inputs.cohort_file)
        plan = make_plan(cohort, self._options(DesignOptions), self._options(SeedOptions).seed)
        return {"splits_file": write_plan(folder / "splits.nc", plan, cohort)}


class ShufflesInputSpec(SplitsInputSpec, option_traits(SeedOptions)):  # type: ignore[misc]
    permutations = traits.Range(
        low=2, high=100_000, value=500, usedefault=True, desc="labellings, counting the true one"
    )


class _DrawShufflesOutputSpec(TraitedSpec):
    shuffles_file = File(exists=True, desc="for each condition, the shuffles that all its splits share")


class DrawShuffles(Step):
    """Draw the restricted shuffles once, for several `RestrictedPermutation` nodes to share.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> draw = DrawShuffles(**study.files("cohort", "splits"), permutations=100)
    >>> xr.load_dataset(draw.run(cwd=study.folder).outputs.shuffles_file).source.shape
    (1, 99, 60)
    """

    input_spec = ShufflesInputSpec
    output_spec = _DrawShufflesOutputSpec

    def _own_marks(self) -> Lineage:
        return shuffles_mark(self.inputs.permutations, self._options(SeedOptions).seed)

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort, seed = read_cohort(self.inputs.cohort_file), self._options(SeedOptions).seed
        plan = read_plan(self.inputs.splits_file, cohort)
        return {"shuffles_file": shuffles_into(folder, cohort, plan, self.inputs.permutations - 1, seed)}


def shuffles_mark(permutations: int, seed: int) -> Lineage:
    return {"shuffles": f"{permutations} from seed {seed}"}


def shuffles_into(folder: Path, cohort: Cohort, plan: Plan, n_shuffles: int, seed: int) -> str:
    shuffles = draw_all_shuffles(cohort, plan, n_shuffles, seed)
    notes = list(frozen_shuffles(shuffles, cohort, plan))
    return write_shuffles(folder / "shuffles.nc", shuffles, cohort, notes)


_KernelSpec: Any = option_traits(AdjustmentOptions, KernelOptions)


class _BuildKernelsInputSpec(FeaturesInputSpec, PartInputSpec, _KernelSpec):
    strategies = InputMultiObject(traits.Enum(*STRATEGIES), mandatory=True, desc="what the kernels are for")
    with_final = traits.Bool(True, usedefault=True, desc="include the fit that a saved model needs")
    memory_gb = traits.Range(
        low=0.0, value=1.0, usedefault=True, nohash=True, desc="room for the kernels of one pass"
    )


class _BuildKernelsOutputSpec(TraitedSpec):
    kernel_file = File(exists=True, desc="the eigendecomposition for each transform and split")


class BuildKernels(Step):
    """Stream the features once, and decompose the kernel of every split for several strategies.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> build = BuildKernels(**study.files("features", "cohort", "splits"), strategies=["adjusted"])
    >>> xr.load_dataset(build.run(cwd=study.folder).outputs.kernel_file).coordinate.dims
    ('kernel', 'subject', 'component')
    """

    input_spec = _BuildKernelsInputSpec
    output_spec = _BuildKernelsOutputSpec

    def _own_marks(self) -> Lineage:
        return spline_mark([STRATEGIES[name] for name in self.inputs.strategies], self.inputs.spline_df)

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        study = load_study(inputs, self._options(AdjustmentOptions).spline_df)
        splits = study.plan.fitted(inputs.with_final)
        work = [(transform, split) for split in splits for transform in transforms_of(inputs.strategies)]
        ours = share(work, inputs.part, inputs.n_parts)
        return {
            "kernel_file": build_kernels(study, folder / "kernels.nc", ours, inputs.kernel, inputs.memory_gb)
        }
