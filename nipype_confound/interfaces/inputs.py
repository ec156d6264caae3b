"""Interfaces that load participants and tables of features."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, isdefined, traits

from nipype_confound.errors import InputError, listing
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.traits import NestedFiles
from nipype_confound.io.files import flatten
from nipype_confound.io.images.scans import image_files
from nipype_confound.io.images.surface_atlas import atlas_files
from nipype_confound.io.inputs import Inputs, cohort_for, gather, gather_tables
from nipype_confound.io.matrices.motion import side_files
from nipype_confound.io.matrices.sources import matrix_files
from nipype_confound.io.people.groups import with_stored_lookalikes
from nipype_confound.io.screening import screen_extracted
from nipype_confound.io.tables.measures import table_sources
from nipype_confound.methods.checks import without_repeats
from nipype_confound.options.inputs import LISTED_AS_SOURCES, FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.store.cohort import read_cohort, write_cohort
from nipype_confound.store.features import FeatureFile, write_features
from nipype_confound.store.lineage import COHORT_SOURCE, Lineage

_FeatureSpec: Any = option_traits(FeatureOptions)
_ParticipantSpec: Any = option_traits(ParticipantOptions)
_MaskSpec: Any = option_traits(MaskOptions)


class _SourcesSpec(_FeatureSpec):
    """Takes whatever shape an upstream node emits."""

    images = NestedFiles(desc="volumes, surface maps or stacks, in a list of any nesting")
    features = NestedFiles(desc="tables of region measures, or CAT12's files of them")
    matrices = NestedFiles(desc="region x region matrices")
    timeseries = NestedFiles(desc="time x region tables")
    freesurfer = NestedFiles(desc="a SUBJECTS_DIR, or the same one for each subject")
    aseg_stats = NestedFiles(desc="aseg.stats files, as ReconAll gives them")
    aparc_stats = NestedFiles(desc="cortical stats files, as ReconAll gives them")

    def feature_options(self) -> FeatureOptions:
        given = {name: value for name, value in self.trait_get().items() if isdefined(value)}
        folders = list(dict.fromkeys(flatten(given.get("freesurfer"))))
        if len(folders) > 1:
            raise InputError(f"Give one SUBJECTS_DIR, not {listing(folders)}; or connect the stats files.")
        tables = list(flatten([given.get(name) for name in ("features", "aseg_stats", "aparc_stats")]))
        return FeatureOptions.pick(
            given | {"features": tables, "freesurfer": folders[0] if folders else None}
        )

    def users_files(self) -> Iterable[str]:
        options = self.feature_options()
        images = image_files(options.images) if options.images else []
        matrices = matrix_files([options.matrices, options.timeseries])
        found = [
            images,
            table_sources(options),
            matrices,
            side_files(matrices),
            atlas_files(getattr(self, "atlas", None)),
        ]
        return [*super().users_files(), *flatten(found)]


class _LoadInputsInputSpec(_SourcesSpec, _ParticipantSpec, _MaskSpec):
    warnings = traits.List(traits.Str(), usedefault=True, hash_files=False, desc="about the other options")
    command = traits.Enum("run", "power", usedefault=True, desc="what the inputs are for")


class _LoadInputsOutputSpec(TraitedSpec):
    cohort_file = File(exists=True, desc="the subjects, their target and their confounds")
    features_file = File(exists=True, desc="for tables, matrices and stacks: the subject x feature array")
    images = traits.List(traits.List(File()), desc="for images: each subject's file or files")
    subject_ids = traits.List(traits.Str(), desc="the cohort's IDs, in the order of the images")
    ready_name = traits.Str(desc="what to call the features file's block, beside the images")
    blocks = traits.List(traits.Str(), desc="patterns that wait for the images' features")
    record = traits.Str(desc="JSON of the sources, and of the options that name them")


class LoadInputs(Step):
    """Match the participants to their features, and check all that can be checked quickly."""

    input_spec = _LoadInputsInputSpec
    output_spec = _LoadInputsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        people, features = self._options(ParticipantOptions), self.inputs.feature_options()
        inputs = checked_inputs(
            people, features, self._options(MaskOptions), self.inputs.warnings, self.inputs.command
        )
        named = {
            name: value
            for name, value in (people.values() | features.values()).items()
            if name not in LISTED_AS_SOURCES
        }
        return loaded(inputs, lambda name, write: write(folder / name), named)


def checked_inputs(
    participants: ParticipantOptions,
    features: FeatureOptions,
    masking: MaskOptions,
    warnings: Sequence[str] = (),
    command: str = "run",
) -> Inputs:
    """What `LoadInputs` reads. `run_analysis` calls this itself, since its tables may be in memory."""
    inputs = gather(
        participants, features, masking, need_features=command != "audit", may_be_adjusted=command != "run"
    )
    cohort = without_repeats(inputs.cohort)
    return replace(inputs, cohort=replace(cohort, warnings=(*cohort.warnings, *warnings)))


def loaded(
    inputs: Inputs, save: Callable[[str, Callable[[Path], str]], str], named: Mapping[str, Any]
) -> dict[str, Any]:
    """The outputs of `LoadInputs`. `save` takes a file's name and its writer, and gives its path."""
    scans = list(inputs.cohort.scans)
    outputs = {
        "cohort_file": save("cohort.nc", lambda path: write_cohort(path, inputs.cohort)),
        "subject_ids": scans,
        "images": inputs.images or [],
        "ready_name": inputs.table_name,
        "blocks": list(inputs.blocks),
        "record": json.dumps({"options": named, "sources": inputs.sources}),
    }
    if (table := inputs.table) is not None:
        outputs["features_file"] = save("features.nc", lambda path: write_features(path, scans, *table))
    return outputs


class _ScreenScansInputSpec(option_traits(ParticipantOptions, only=["outliers", "groups"])):  # type: ignore[misc]
    cohort_file = File(exists=True, mandatory=True, desc="from LoadInputs")
    features_file = File(exists=True, mandatory=True, desc="the images' features")
    images = traits.List(
        mandatory=True, hash_files=False, desc="none for tables, which were screened as they were read"
    )


class _CohortOutputSpec(TraitedSpec):
    cohort_file = File(exists=True, desc="the subjects, their target and their confounds")


class ScreenScans(Step):
    """Look for scans that would decide the result, and for rescans, now that the images have been read."""

    input_spec = _ScreenScansInputSpec
    output_spec = _CohortOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = screened = read_cohort(self.inputs.cohort_file)
        if self.inputs.images:
            options = ParticipantOptions(outliers=self._given("outliers"), groups=self._given("groups"))
            screened = screen_extracted(cohort, FeatureFile(self.inputs.features_file), options)
            screened = with_stored_lookalikes(screened, options, self.inputs.features_file)
        if (len(screened), screened.notes, screened.warnings) == (len(cohort), cohort.notes, cohort.warnings):
            return {"cohort_file": self.inputs.cohort_file}  # what depends on the cohort alone stays cached
        return {"cohort_file": write_cohort(folder / "cohort.nc", screened)}


_ReadingSpec: Any = option_traits(
    ParticipantOptions, only=("id_column", "na_values", "session_column", "sheet")
)


class _LoadTablesInputSpec(_SourcesSpec, _ReadingSpec):
    images = NestedFiles(desc="refused: images are for MaskImages")
    matrices = NestedFiles(desc="refused: matrices are for LoadMatrices")
    timeseries = NestedFiles(desc="refused: time series are for LoadMatrices")


class _LoadTablesOutputSpec(TraitedSpec):
    features_file = File(exists=True, desc="subject x feature array")


class LoadTables(Step):
    """Join tables of region measures, or FreeSurfer's stats, into the form that `MaskImages` gives.

    Every numeric column is a feature, so leave phenotypes out with `columns` or `exclude_columns`.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> outputs = LoadTables(features=study.regions, columns="region_1*").run(cwd=study.folder).outputs
    >>> dict(xr.load_dataset(outputs.features_file).features.sizes)
    {'subject': 60, 'feature': 11}
    """

    input_spec = _LoadTablesInputSpec
    output_spec = _LoadTablesOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        if self._given("images"):
            raise InputError("LoadTables reads tables and FreeSurfer's stats. Give images to MaskImages.")
        if self._given("matrices") or self._given("timeseries"):
            raise InputError("LoadTables reads tables and FreeSurfer's stats. Give matrices to LoadMatrices.")
        reading = ParticipantOptions.pick(self.inputs.get_traitsfree())
        subjects, space, values, notes = gather_tables(reading, self.inputs.feature_options())
        return {"features_file": write_features(folder / "features.nc", subjects, space, values, notes)}


class _LoadCohortInputSpec(_ParticipantSpec):
    features_file = File(
        exists=True, mandatory=True, desc="from a node that makes features, or your own netCDF file"
    )


class LoadCohort(Step):
    """Read the target and the confounds of the subjects in a features file. The target is optional.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> people = {"participants": study.participants, "target": "score", "confounds": ["site"]}
    >>> outputs = LoadCohort(features_file=study.features_file, **people).run(cwd=study.folder).outputs
    >>> xr.load_dataset(outputs.cohort_file).site.sel(subject="sub-003").item()
    'North'
    """

    input_spec = _LoadCohortInputSpec
    output_spec = _CohortOutputSpec

    def _handed_on(self, lineage: Lineage) -> Lineage:
        return {COHORT_SOURCE: lineage["features"]}

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = cohort_for(FeatureFile(self.inputs.features_file), self._options(ParticipantOptions))
        return {"cohort_file": write_cohort(folder / "cohort.nc", without_repeats(cohort))}
