"""Interfaces that load connectivity, and join several kinds of features into blocks."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, isdefined, traits

from nipype_confound.errors import InputError
from nipype_confound.interfaces.base import Step, option_traits
from nipype_confound.interfaces.traits import NestedFiles
from nipype_confound.io.images.scans import scan_names
from nipype_confound.io.joined_files import join_files
from nipype_confound.io.matrices.features import edge_features
from nipype_confound.io.matrices.motion import side_files
from nipype_confound.io.matrices.sources import matrix_files, matrix_sources
from nipype_confound.options.inputs import MATRIX_OPTIONS, FeatureOptions
from nipype_confound.store.features import FeatureFile, write_features
from nipype_confound.store.lineage import Lineage

_MatrixSpec: Any = option_traits(FeatureOptions, only=(*MATRIX_OPTIONS, "subject_ids"))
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

    Regions are aligned by name, and correlations get Fisher's z. Of the subjects who lack some edges and
    the edges that some subjects lack, the smaller share is left out, unless `missing_edges` chooses.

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
        if not (sources := matrix_sources(options)):
            raise InputError("Give LoadMatrices matrices or timeseries.")
        names = scan_names(sources[0].scans)
        edges = edge_features(sources[0], range(len(names)), options)
        subjects = [name for row, name in enumerate(names) if row not in edges.losses]
        notes = [*edges.notes, *(f"Left out {names[row]}: {reason}." for row, reason in edges.losses.items())]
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
