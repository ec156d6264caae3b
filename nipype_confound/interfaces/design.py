"""Interfaces that prepare an analysis: splits, weights, permutations, adjusted features and kernels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from nipype_confound.analysis import weigh_splits
from nipype_confound.data.cohort import Array, Cohort
from nipype_confound.data.permutations import (
    PermutationReader,
    draw_all_permutations,
    weak_permutation_warnings,
)
from nipype_confound.data.splits import Plan, Split, make_plan
from nipype_confound.errors import InputError, listing
from nipype_confound.interfaces.base import InputSpec, Step, option_traits
from nipype_confound.io.maps import write_subject_maps
from nipype_confound.io.tables.table import write_tsv
from nipype_confound.models.checks import needs_met_by
from nipype_confound.models.gp.kernels import share_grid
from nipype_confound.models.strategies import STRATEGIES, transforms_of
from nipype_confound.models.study import Study, block_width
from nipype_confound.models.transforms import EarlierAdjustment, Transform, adjustment_rows
from nipype_confound.options.base import refuse_idle
from nipype_confound.options.table import (
    AdjustmentOptions,
    DesignOptions,
    EvaluationOptions,
    ModelOptions,
    PowerOptions,
    SeedOptions,
    WeightOptions,
)
from nipype_confound.store.cohort import (
    read_cohort,
    read_plan,
    read_shuffles,
    write_plan,
    write_shuffles,
    write_weights,
)
from nipype_confound.store.features import FeatureFile, creating_features, pack_adjustment
from nipype_confound.store.fits import write_kernels
from nipype_confound.store.lineage import Lineage, only, spline_mark


class SplitsInputSpec(InputSpec):
    """The inputs of a step that takes a cohort and its splits."""

    cohort_file = File(exists=True, mandatory=True, desc="the subjects, from LoadCohort")
    splits_file = File(exists=True, mandatory=True, desc="the splits, from MakeSplits")


class FeaturesInputSpec(SplitsInputSpec):
    """The inputs of a step that takes their features too."""

    features_file = File(
        exists=True,
        mandatory=True,
        desc="from MaskImages, LoadTables or AdjustConfounds, or your own netCDF file",
    )


class PartInputSpec(InputSpec):
    """The inputs of a step whose work several nodes may share."""

    part = traits.Range(low=0, value=0, usedefault=True, desc="which share of the work to do, from 0")
    n_parts = traits.Range(low=1, value=1, usedefault=True, desc="how many nodes share the work")


def share(work: Sequence[Any], part: int, n_parts: int, *, in_turn: bool = False) -> Sequence[Any]:
    """Return one of `n_parts` runs of the work or, `in_turn`, every item whose turn it is."""
    if part >= n_parts:
        raise InputError(f"part counts from 0, so it must be below n_parts, which is {n_parts}.")
    if in_turn:
        return work[part::n_parts]
    return work[part * len(work) // n_parts : (part + 1) * len(work) // n_parts]


def features_of(cohort: Cohort, path: str) -> FeatureFile:
    """Open the cohort's rows of a features file, which need not be the one that it was loaded from."""
    features = FeatureFile(path, cohort.scans)
    names = {str(name).casefold() for name in features.space.names}
    for variable in (cohort.target, *cohort.confounds):
        if variable.name.casefold() in names:
            raise InputError(f"'{variable.name}' is also among the features in {path}. Leave it out of them.")
    return features


def load_study(inputs: Any, spline_df: int) -> Study:
    """Read the `cohort_file`, `splits_file` and `features_file` among a node's inputs."""
    cohort = read_cohort(inputs.cohort_file)
    return Study(
        cohort, read_plan(inputs.splits_file, cohort), features_of(cohort, inputs.features_file), spline_df
    )


def permutations_in(path: str, cohort: Cohort) -> PermutationReader:
    """Return the reader of a file of shuffles, which refuses those of another size."""

    def read(condition: str, batch: slice) -> Array:
        shuffles = read_shuffles(path, condition, batch)
        if shuffles.shape != (batch.stop - batch.start, len(cohort)):
            raise InputError(f"{path} was drawn for other subjects or fewer permutations.")
        return shuffles

    return read


def build_kernels(
    study: Study, path: Path, work: Sequence[tuple[Transform, Split]], memory_gb: float = 1
) -> str:
    """Decompose the kernel of each transform and split into a file, one after another."""
    outliers: list[str] = []
    kernels, n_mixtures = study.decompositions(work, memory_gb, outliers), len(share_grid(len(study.parts)))
    most = max([1, *(min(len(split.train), study.features.shape[1]) for _, split in work)])
    write_kernels(path, work, kernels, study.cohort.subjects, n_mixtures, most, outliers)
    return str(path)


_DEPEND_ON_THE_COHORT = (ModelOptions, EvaluationOptions, PowerOptions)


class _CheckOptionsInputSpec(option_traits(*_DEPEND_ON_THE_COHORT)):  # type: ignore[misc]
    cohort_file = File(exists=True, mandatory=True, desc="the subjects, from LoadInputs")


class CheckOptions(Step):
    """Refuse options that have no effect on a cohort, which an embedded workflow sees only as it runs."""

    input_spec = _CheckOptionsInputSpec
    output_spec = TraitedSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = read_cohort(self.inputs.cohort_file)
        refuse_idle(map(self._options, _DEPEND_ON_THE_COHORT), needs_met_by(cohort))
        return {}


class _MakeSplitsInputSpec(option_traits(DesignOptions, SeedOptions)):  # type: ignore[misc]
    cohort_file = File(exists=True, mandatory=True, desc="the subjects, from LoadCohort")


class _MakeSplitsOutputSpec(TraitedSpec):
    splits_file = File(exists=True, desc="who trains and who is tested in each split")


class MakeSplits(Step):
    """Split a cohort by cross-validation, holdout, leave-one-site-out or Rao's bias experiment.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Section 4.3.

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


class PermutationsInputSpec(SplitsInputSpec, option_traits(SeedOptions)):  # type: ignore[misc]
    """The inputs of a step that draws permutations."""

    permutations = traits.Range(
        low=2, high=100_000, value=500, usedefault=True, desc="labellings, counting the true one"
    )


class _DrawShufflesOutputSpec(TraitedSpec):
    shuffles_file = File(exists=True, desc="for each condition, the shuffles that all its splits share")


class DrawShuffles(Step):
    """Draw the restricted shuffles once, for several `RestrictedPermutation` nodes to share.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Section 4.3.4.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> draw = DrawShuffles(**study.files("cohort", "splits"), permutations=100)
    >>> xr.load_dataset(draw.run(cwd=study.folder).outputs.shuffles_file).source.shape
    (1, 99, 60)
    """

    input_spec = PermutationsInputSpec
    output_spec = _DrawShufflesOutputSpec

    def _own_marks(self) -> Lineage:
        return permutations_mark(self.inputs.permutations, self._options(SeedOptions).seed)

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort, seed = read_cohort(self.inputs.cohort_file), self._options(SeedOptions).seed
        plan = read_plan(self.inputs.splits_file, cohort)
        return {"shuffles_file": permutations_into(folder, cohort, plan, self.inputs.permutations - 1, seed)}


def permutations_mark(permutations: int, seed: int) -> Lineage:
    """Return the lineage that tells one draw of permutations from another."""
    return {"shuffles": f"{permutations} from seed {seed}"}


def permutations_into(folder: Path, cohort: Cohort, plan: Plan, n_shuffles: int, seed: int) -> str:
    """Draw every condition's permutations into a file in `folder`, and return its path."""
    shuffles = draw_all_permutations(cohort, plan, n_shuffles, seed)
    notes = list(weak_permutation_warnings(shuffles, cohort, plan))
    return write_shuffles(folder / "shuffles.nc", shuffles, cohort, notes)


_KernelSpec: Any = option_traits(AdjustmentOptions)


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
        return {"kernel_file": build_kernels(study, folder / "kernels.nc", ours, inputs.memory_gb)}


class _DensityWeightsInputSpec(SplitsInputSpec, option_traits(WeightOptions, AdjustmentOptions)):  # type: ignore[misc]
    pass


class _DensityWeightsOutputSpec(TraitedSpec):
    weights_file = File(exists=True, desc="weights and balance, for WeightedGPR and RestrictedPermutation")
    weights_table = File(exists=True, desc="TSV of each training subject's weight")
    balance_table = File(exists=True, desc="TSV of balance before and after, and the effective sample size")


class DensityWeights(Step):
    """Weigh each training set by P(y) / P(y | c), and measure its balance.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 28-32.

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


class _AdjustConfoundsInputSpec(option_traits(AdjustmentOptions)):  # type: ignore[misc]
    features_file = File(
        exists=True, mandatory=True, desc="from MaskImages or LoadTables, or your own netCDF file"
    )
    cohort_file = File(exists=True, mandatory=True, desc="the subjects, from LoadCohort")
    fit_on = traits.Enum(
        "all",
        "train",
        "subset",
        usedefault=True,
        desc="the rows that fit the regression; LoadCohort's adjust_on names a subset, and narrows train",
    )
    splits_file = File(exists=True, desc="for fit_on='train': one split; or use LoadCohort's split_column")
    write_images = traits.Bool(
        False, usedefault=True, desc="also write each subject in the form they came in"
    )


class _AdjustConfoundsOutputSpec(TraitedSpec):
    features_file = File(exists=True, desc="the residuals, in the features' own units")
    images = traits.List(File(exists=True), desc="the same, subject by subject")


class AdjustConfounds(Step):
    """Replace each feature by its residual from a regression on the confounds.

    The target is never used. The file records the regression, so a model that is fitted on it can repeat it
    for new subjects. To fit it on each fold's training rows alone, use the strategy ``adjusted-train``.

    References
    ----------
    Rao et al. (2017), NeuroImage 150, 23-49, Eq. 4 and 6.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> outputs = AdjustConfounds(**study.files("features", "cohort")).run(cwd=study.folder).outputs
    >>> bool(abs(xr.load_dataset(outputs.features_file).features.mean("subject")).max() < 1e-5)
    True
    """

    input_spec = _AdjustConfoundsInputSpec
    output_spec = _AdjustConfoundsOutputSpec

    def _handed_on(self, lineage: Lineage) -> Lineage:
        rows = {"all": [], "subset": ["adjust_on"], "train": ["adjust_on", "split_column", "splits"]}
        return only(lineage, ["subjects", "confounds", *rows[self.inputs.fit_on]])

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = read_cohort(self.inputs.cohort_file)
        features, fitted = features_of(cohort, self.inputs.features_file), self._fitted_rows(cohort)
        for confound in (c for c in cohort.confounds if c.is_categorical):
            if unseen := [
                confound.levels[code] for code in np.setdiff1d(confound.codes, confound.codes[fitted])
            ]:
                raise InputError(
                    f"No fitted row has {confound.name} {listing(unseen)}, so its effect is unknown."
                )
        adjustment = EarlierAdjustment.fit(
            cohort.confounds,
            fitted,
            self._options(AdjustmentOptions).spline_df,
            on_controls=self.inputs.fit_on != "all" and cohort.controls is not None,
            blocks=features.blocks(width := block_width(len(cohort))),
        )
        earlier, path = features.adjustment, folder / "adjusted.nc"
        record = pack_adjustment(earlier.then(adjustment) if earlier else adjustment)
        with creating_features(
            path, list(cohort.scans), features.space, features.space.dtype, features.notes, record
        ) as array:
            for index, block in enumerate(features.blocks(width)):
                columns = slice(index * width, index * width + block.shape[1])
                array[:, columns] = adjustment.residuals(block, columns)
        images = write_subject_maps(FeatureFile(path), folder) if self.inputs.write_images else []
        return {"features_file": str(path), "images": list(map(str, images))}

    def _fitted_rows(self, cohort: Cohort) -> Array:
        everyone = np.arange(len(cohort))
        if not cohort.confounds:
            raise InputError("The cohort has no confound that varies, so there is nothing to adjust for.")
        if self.inputs.fit_on == "all":
            return everyone
        if self.inputs.fit_on == "subset":
            if cohort.controls is None:
                raise InputError(
                    "fit_on='subset' needs LoadCohort's adjust_on, such as \"group == 'control'\"."
                )
            return adjustment_rows(cohort, everyone)
        if path := self._given("splits_file"):
            splits = read_plan(path, cohort).splits
            if len(splits) > 1:
                raise InputError(
                    f"{path} has {len(splits)} splits, and one adjusted file can serve only one."
                )
            return adjustment_rows(cohort, splits[0].train)
        if cohort.in_training is None:
            raise InputError("fit_on='train' needs a splits_file, or LoadCohort's split_column.")
        return adjustment_rows(cohort, everyone[cohort.in_training])
