"""The interface that regresses confounds out of the features, for use on its own."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.errors import InputError, listing
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.study import features_of
from nipype_confound.io.images.maps import write_subject_maps
from nipype_confound.methods.remedies.adjustment import adjustment_rows
from nipype_confound.methods.remedies.earlier import EarlierAdjustment
from nipype_confound.methods.sample.cohort import Array, Cohort
from nipype_confound.methods.streaming import block_width
from nipype_confound.options.analysis import AdjustmentOptions
from nipype_confound.store.adjustment import pack_adjustment
from nipype_confound.store.cohort import read_cohort
from nipype_confound.store.features import FeatureFile, creating_features
from nipype_confound.store.lineage import Lineage, only
from nipype_confound.store.plan import read_plan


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
    """Replace each feature by its residual from a regression on the confounds (Rao Eq. 4 and 6).

    The target is never used. The file records the regression, so a model that is fitted on it can repeat it
    for new subjects. To fit it on each fold's training rows alone, use the strategy ``adjusted-train``.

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
