"""Interfaces that load participants, tables and connectivity, and join features into blocks."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, isdefined, traits

from nipype_confound.errors import InputError, listing
from nipype_confound.interfaces.base import NestedFiles, Step, option_traits
from nipype_confound.io.files import flatten
from nipype_confound.io.inputs import Inputs, checked_inputs, cohort_for, gather_tables
from nipype_confound.io.participants.groups import with_stored_lookalikes
from nipype_confound.io.screening import screen_extracted
from nipype_confound.io.sources.atlases import atlas_files
from nipype_confound.io.sources.blocks import join_files
from nipype_confound.io.sources.edges import MatrixSource
from nipype_confound.io.sources.matrices import find_matrices, matrix_files
from nipype_confound.io.sources.matrix_files import side_files
from nipype_confound.io.sources.scans import image_files, scan_names
from nipype_confound.io.sources.tables import table_sources
from nipype_confound.models.checks import without_repeats
from nipype_confound.options.base import Need
from nipype_confound.options.table import (
    LISTED_AS_SOURCES,
    MATRIX_OPTIONS,
    FeatureOptions,
    MaskOptions,
    ParticipantOptions,
)
from nipype_confound.store.cohort import read_cohort, write_cohort
from nipype_confound.store.features import FeatureFile, write_features
from nipype_confound.store.lineage import COHORT_SOURCE, Lineage

_FOR_TABLES = [
    name for name, each in FeatureOptions.declarations().items() if each.needs in (Need.TABLES, Need.STATS)
]
_TableOptionsSpec: Any = option_traits(FeatureOptions, only=[*_FOR_TABLES, "blocks"])
_FeatureSpec: Any = option_traits(FeatureOptions)
_ParticipantSpec: Any = option_traits(ParticipantOptions)
_MaskSpec: Any = option_traits(MaskOptions)


class _TablesSpec(_TableOptionsSpec):
    """Takes whatever shape an upstream node emits."""

    features = NestedFiles(desc="tables of region measures, or CAT12's files of them")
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
        tables = table_sources(options)
        found = [
            images,
            tables,
            matrices,
            side_files([*matrices, *(item for item in tables if isinstance(item, str))]),
            atlas_files(getattr(self, "atlas", None)),
        ]
        return [*super().users_files(), *flatten(found)]


class _LoadInputsInputSpec(_TablesSpec, _FeatureSpec, _ParticipantSpec, _MaskSpec):
    images = NestedFiles(desc="volumes, surface maps or stacks, in a list of any nesting")
    matrices = NestedFiles(desc="region x region matrices")
    timeseries = NestedFiles(desc="time x region tables")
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


class _LoadTablesInputSpec(_TablesSpec, _ReadingSpec):
    pass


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


_MatrixSpec: Any = option_traits(FeatureOptions, only=(*MATRIX_OPTIONS, "subject_ids", "feature_sheets"))
_BlocksSpec: Any = option_traits(FeatureOptions, only=("blocks",))


class _LoadMatricesInputSpec(_MatrixSpec):
    matrices = NestedFiles(xor=["timeseries"], desc="region x region matrices, in a list of any nesting")
    timeseries = NestedFiles(xor=["matrices"], desc="time x region tables, in a list of any nesting")

    def users_files(self) -> Iterable[str]:
        given = [items for items in (self.matrices, self.timeseries) if isdefined(items)]
        files = matrix_files(given)
        return [*super().users_files(), *files, *side_files(files)]


class _FeaturesOutputSpec(TraitedSpec):
    features_file = File(exists=True, desc="subject x feature array")


class LoadMatrices(Step):
    """Turn connectivity `matrices`, or regions' `timeseries`, into a labelled subject x edge array.

    Regions are aligned by name, and correlations get Fisher's z. Subjects and edges that lack many values
    are left out. Other missing edges stay NaN for each fit to fill in, unless `missing_edges` drops them.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> for number, series in enumerate(np.random.default_rng(0).normal(size=(60, 5, 100))):
    ...     np.savetxt(study.folder / f"sub-{number:03d}_r.txt", np.corrcoef(series))
    >>> outputs = LoadMatrices(matrices=study.folder / "sub-*_r.txt").run(cwd=study.folder).outputs
    >>> features = xr.load_dataset(outputs.features_file).features
    >>> features.shape, features.feature[0].item()
    ((60, 10), 'region-1 -- region-2')
    """

    input_spec = _LoadMatricesInputSpec
    output_spec = _FeaturesOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        options = FeatureOptions.pick(self.inputs.get_traitsfree())
        if not (sources := find_matrices(options)):
            raise InputError("Give LoadMatrices matrices or timeseries.")
        names = scan_names(sources[0].scans)
        edges = MatrixSource(sources[0], options).read(range(len(names)))
        subjects = [name for row, name in enumerate(names) if row not in edges.excluded]
        notes = [
            *edges.notes,
            *(f"Left out {names[row]}: {reason.text}." for row, reason in edges.excluded.items()),
        ]
        return {
            "features_file": write_features(
                folder / "features.nc", subjects, edges.space, edges.values, notes
            )
        }


class _JoinFeaturesInputSpec(_BlocksSpec):
    features_files = InputMultiObject(
        File(exists=True), mandatory=True, desc="from MaskImages, LoadTables or LoadMatrices, or your own"
    )
    names = InputMultiObject(
        traits.Str(), hash_files=False, desc="of each file's block (default: its kind, such as 'matrix')"
    )


class JoinFeatures(Step):
    """Join features files into one, in which each is a block with a kernel of its own.

    The subjects are those who are in every file. `blocks` regroups named features by pattern.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces import LoadTables
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> regions = LoadTables(features=study.regions).run(cwd=study.folder).outputs.features_file
    >>> join = JoinFeatures(features_files=[regions, study.features_file], names=["regions", "voxels"])
    >>> features = xr.load_dataset(join.run(cwd=study.folder).outputs.features_file).features
    >>> features.feature_block.to_series().value_counts().to_dict()
    {'regions': 27, 'voxels': 27}
    """

    input_spec = _JoinFeaturesInputSpec
    output_spec = _FeaturesOutputSpec

    def _lineage(self) -> Lineage:
        return {}  # the files are meant to differ, and unadjusted features are made from no other node's file

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        paths, names = list(self.inputs.features_files), self._given("names")
        if names is None:
            kinds = [FeatureFile(path).space.kind.replace(" ", "-") for path in paths]
            names = [kind if kinds.count(kind) == 1 else f"{kind}-{i + 1}" for i, kind in enumerate(kinds)]
        if len(names) != len(paths):
            raise InputError(
                f"There are {len(names)} names for {len(paths)} features_files. Give one for each."
            )
        sources = list(zip(names, paths, strict=True))
        return {"features_file": join_files(folder / "joined.nc", sources, self._given("blocks", ()))}
