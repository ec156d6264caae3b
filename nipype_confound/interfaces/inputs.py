"""Interfaces that load participants and tables of features."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, isdefined, traits

from nipype_confound.errors import InputError, listing
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.hashing import with_files
from nipype_confound.io.files import flatten
from nipype_confound.io.images.scans import image_files
from nipype_confound.io.inputs import cohort_for, gather, gather_tables
from nipype_confound.io.tables.measures import table_sources
from nipype_confound.options.inputs import FeatureOptions, MaskOptions, ParticipantOptions
from nipype_confound.store.cohort import write_cohort
from nipype_confound.store.features import FeatureFile, write_features

_FeatureSpec: Any = option_traits(FeatureOptions)
_ParticipantSpec: Any = option_traits(ParticipantOptions)
_MaskSpec: Any = option_traits(MaskOptions)


class _SourcesSpec(_FeatureSpec):
    """Takes whatever shape an upstream node emits."""

    images = traits.Any(desc="volumes, surface maps or stacks, in a list of any nesting")
    features = traits.Any(desc="tables of region measures")
    freesurfer = traits.Any(desc="a SUBJECTS_DIR, or the same one for each subject")
    aseg_stats = traits.Any(desc="aseg.stats files, as ReconAll gives them")
    aparc_stats = traits.Any(desc="cortical stats files, as ReconAll gives them")

    def feature_options(self) -> FeatureOptions:
        given = {name: value for name, value in self.trait_get().items() if isdefined(value)}
        folders = list(dict.fromkeys(flatten(given.get("freesurfer"))))
        if len(folders) > 1:
            raise InputError(f"Give one SUBJECTS_DIR, not {listing(folders)}; or connect the stats files.")
        tables = list(flatten([given.get(name) for name in ("features", "aseg_stats", "aparc_stats")]))
        return FeatureOptions.pick(
            given | {"features": tables, "freesurfer": folders[0] if folders else None}
        )

    def get_hashval(self, hash_method: str | None = None) -> tuple[Any, str]:
        def find() -> list[str]:
            options = self.feature_options()
            return image_files(options.images) if options.images else list(flatten(table_sources(options)))

        return with_files(super().get_hashval(hash_method), find)


class _LoadInputsInputSpec(_SourcesSpec, _ParticipantSpec, _MaskSpec):
    pass


class _LoadInputsOutputSpec(TraitedSpec):
    cohort_file = File(exists=True, desc="the subjects, their target and their confounds")
    features_file = File(exists=True, desc="for tables and stacks: the subject x feature array")
    images = traits.List(traits.List(File()), desc="for images: each subject's file or files")
    subject_ids = traits.List(traits.Str(), desc="the cohort's IDs, in the order of the images")


class LoadInputs(Step):
    """Match the participants to their tables or images, and check all that can be checked quickly."""

    input_spec = _LoadInputsInputSpec
    output_spec = _LoadInputsOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        inputs = gather(
            self._options(ParticipantOptions), self.inputs.feature_options(), self._options(MaskOptions)
        )
        scans = list(inputs.cohort.scans)
        outputs = {"cohort_file": write_cohort(folder / "cohort.nc", inputs.cohort), "subject_ids": scans}
        if inputs.table is None:
            return outputs | {"images": inputs.images}
        return outputs | {
            "images": [],
            "features_file": write_features(folder / "features.nc", scans, *inputs.table),
        }


class _LoadTablesInputSpec(_SourcesSpec):
    id_column = traits.Str(hash_files=False, desc="the first table's column of IDs")
    na_values = InputMultiObject(traits.CStr(), hash_files=False, desc="further spellings of a missing value")


class _LoadTablesOutputSpec(TraitedSpec):
    features_file = File(exists=True, desc="subject x feature array")


class LoadTables(Step):
    """Join tables of region measures, or FreeSurfer's stats, into the form that `MaskImages` gives.

    Every numeric column is a feature, so leave phenotypes out with `columns` or `exclude_columns`.
    """

    input_spec = _LoadTablesInputSpec
    output_spec = _LoadTablesOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        reading = ParticipantOptions(
            id_column=self._given("id_column"), na_values=self._given("na_values", ())
        )
        subjects, space, values, notes = gather_tables(reading, self.inputs.feature_options())
        return {"features_file": write_features(folder / "features.nc", subjects, space, values, notes)}


class _LoadCohortInputSpec(_ParticipantSpec):
    features_file = File(exists=True, mandatory=True, desc="from MaskImages or LoadTables")


class _LoadCohortOutputSpec(TraitedSpec):
    cohort_file = File(exists=True, desc="the subjects, their target and their confounds")


class LoadCohort(Step):
    """Read the target and the confounds of the subjects in a features file. The target is optional."""

    input_spec = _LoadCohortInputSpec
    output_spec = _LoadCohortOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        cohort = cohort_for(FeatureFile(self.inputs.features_file), self._options(ParticipantOptions))
        return {"cohort_file": write_cohort(folder / "cohort.nc", cohort)}
