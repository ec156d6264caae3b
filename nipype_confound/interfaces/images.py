"""Interfaces from images to features, and back."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, OutputMultiObject, TraitedSpec, isdefined, traits

from nipype_confound.interfaces.base import InputSpec, NestedFiles, Step, option_traits
from nipype_confound.io.files import flatten, refuse_files
from nipype_confound.io.maps import write_mask, write_subject_maps
from nipype_confound.io.sources import images as shards
from nipype_confound.io.sources.atlases import atlas_files
from nipype_confound.io.sources.blocks import join_files
from nipype_confound.io.sources.image_files import common_layout
from nipype_confound.io.sources.images import open_stack
from nipype_confound.io.sources.masking import Sampler
from nipype_confound.io.sources.scans import find_scans, image_files, scan_names
from nipype_confound.options.table import MaskOptions
from nipype_confound.store.features import FeatureFile

_MaskSpec: Any = option_traits(MaskOptions)


class _MaskImagesInputSpec(_MaskSpec):
    images = NestedFiles(
        mandatory=True, desc="volumes, surface maps, CIFTI or a stack, in a list of any nesting"
    )
    subject_ids = InputMultiObject(traits.CStr(), hash_files=False, desc="in order (default: from the paths)")
    tissue = traits.Range(
        low=1, desc="the class to use where a segmentation gave several (default: grey matter)"
    )

    def users_files(self) -> Iterable[str]:
        images = image_files(self.images) if isdefined(self.images) else ()
        return [*super().users_files(), *images, *atlas_files(self.atlas)]


class _MaskImagesOutputSpec(TraitedSpec):
    features_file = File(exists=True, desc="subject x feature array")
    mask_file = OutputMultiObject(File(exists=True), desc="the voxels in use, or each hemisphere's vertices")


class MaskImages(Step):
    """Turn images into a labelled subject x feature array.

    The features are the voxels in `mask`, or those whose mean exceeds `mask_threshold`, or else all
    that are not zero in every image. With `atlas` they are region means. A voxel that is NaN in any
    image is left out, and an image on another grid is refused.

    Examples
    --------
    >>> import xarray as xr
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> outputs = MaskImages(images=study.images, mask_threshold=0.1).run(cwd=study.folder).outputs
    >>> features = xr.load_dataset(outputs.features_file).features
    >>> features.sel(subject="sub-003").where(features.x == 4, drop=True).size
    9
    """

    input_spec = _MaskImagesInputSpec
    output_spec = _MaskImagesOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        masking, subjects = self._options(MaskOptions), self._given("subject_ids", [])
        files = image_files(self.inputs.images, self._given("tissue"))
        problems: dict[str, str] = {}
        if stack := open_stack(files, subjects):
            sampler = Sampler.from_options(stack.layout, masking)
            samples = sampler.sample(stack, stack.n_frames)
        else:
            scans = find_scans(files, subjects)
            subjects, paths = scan_names(scans), [scan.files for scan in scans]
            sampler = Sampler.from_options(common_layout(paths), masking)
            samples = shards.sample_scans(
                paths, sampler, problems, self.inputs.num_threads, masking.extracted
            )
        shard = Path(shards.write_shard(folder / "scans.shard", samples))
        try:
            refuse_files(problems)
            path = shards.assemble(folder / "features.nc", [shard], subjects, sampler, masking.mask_threshold)
        finally:
            shard.unlink()
        masks = write_mask(FeatureFile(path).space, folder / "mask")
        return {"features_file": path, "mask_file": [str(mask) for mask in masks]}


class _ScansSpec(_MaskSpec):
    images = traits.List(traits.List(File()), mandatory=True, desc="each subject's checked file or files")

    def users_files(self) -> Iterable[str]:
        return [*super().users_files(), *flatten(self.images or ()), *atlas_files(self.atlas)]


class _SampleImagesInputSpec(_ScansSpec):
    part = traits.Int(0, usedefault=True, desc="which share of the images to read")
    n_parts = traits.Int(1, usedefault=True, desc="the number of shares")


class _SampleImagesOutputSpec(TraitedSpec):
    share = traits.Tuple(File(exists=True), traits.Dict(), desc="a shard, and why some images are not in it")


class SampleImages(Step):
    """Read one share of a cohort's images, for `AssembleFeatures`."""

    input_spec = _SampleImagesInputSpec
    output_spec = _SampleImagesOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        masking, images = self._options(MaskOptions), self.inputs.images
        if not images:
            return {"share": (shards.write_shard(folder / "scans.shard", ()), {})}
        rows = np.array_split(np.arange(len(images)), self.inputs.n_parts)[self.inputs.part]
        sampler = Sampler.from_options(common_layout(images[:1]), masking)
        problems: dict[str, str] = {}
        scans = [images[row] for row in rows]
        samples = shards.sample_scans(scans, sampler, problems, self.inputs.num_threads, masking.extracted)
        return {"share": (shards.write_shard(folder / "scans.shard", samples), problems)}


class _AssembleFeaturesInputSpec(_ScansSpec):
    subject_ids = traits.List(traits.CStr(), mandatory=True, hash_files=False, desc="in the images' order")
    shares = traits.List(traits.Any(), mandatory=True, desc="from SampleImages, in order")
    ready_file = File(exists=True, desc="features that need no extraction, to go before the images' own")
    ready_name = traits.Str("features", usedefault=True, hash_files=False, desc="the name of their block")
    blocks = traits.List(traits.Str(), usedefault=True, hash_files=False, desc="NAME=PATTERN, to regroup by")


class _FeaturesOutputSpec(TraitedSpec):
    features_file = File(exists=True, desc="subject x feature array")
    extracted_file = File(exists=True, desc="the same of the images alone, if there are any")


class AssembleFeatures(Step):
    """Join the shares into one features file, with a mask that is drawn from all of them."""

    input_spec = _AssembleFeaturesInputSpec
    output_spec = _FeaturesOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        if not self.inputs.images:
            return dict.fromkeys(("features_file", "extracted_file"), self.inputs.ready_file)
        masking, shares = self._options(MaskOptions), self.inputs.shares
        refuse_files({path: reason for _, problems in shares for path, reason in problems.items()})
        sampler = Sampler.from_options(common_layout(self.inputs.images[:1]), masking)
        paths, subjects = [shard for shard, _ in shares], self.inputs.subject_ids
        path = joined = shards.assemble(
            folder / "features.nc", paths, subjects, sampler, masking.mask_threshold
        )
        ready = [(self.inputs.ready_name, self.inputs.ready_file)] if self._given("ready_file") else []
        if ready or self.inputs.blocks:
            joined = join_files(folder / "joined.nc", [*ready, ("images", path)], self.inputs.blocks)
        return {"features_file": joined, "extracted_file": path}


class _UnmaskFeaturesInputSpec(InputSpec):
    features_file = File(
        exists=True, mandatory=True, desc="from MaskImages or AdjustConfounds, or your own netCDF file"
    )


class _UnmaskFeaturesOutputSpec(TraitedSpec):
    out_files = traits.List(File(exists=True), desc="each subject's volume, surface maps or table, in order")


class UnmaskFeatures(Step):
    """Write each subject's features in the form that they came in.

    Examples
    --------
    >>> from nipype_confound.interfaces.example import ExampleStudy
    >>> study = ExampleStudy()
    >>> outputs = UnmaskFeatures(features_file=study.features_file).run(cwd=study.folder).outputs
    >>> Path(outputs.out_files[0]).name
    'sub-000_features.nii.gz'
    """

    input_spec = _UnmaskFeaturesInputSpec
    output_spec = _UnmaskFeaturesOutputSpec

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        features = FeatureFile(self.inputs.features_file)
        return {"out_files": [str(path) for path in write_subject_maps(features, folder)]}
